import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import ssdist


def make_population(rng, row_count=2000):
    """Costly covariates with proxies. The topic's proxy errs more often where y is large."""
    z, x, noise, error = rng.normal(size=(4, row_count))
    topic = rng.choice(["a", "b", "c"], row_count)
    y = x + z + (topic == "c") + error
    is_wrong = rng.uniform(size=row_count) < np.where(y > 1, 0.3, 0.03)
    columns = {"topic_guess": np.where(is_wrong, "a", topic), "x_guess": x + 0.3 * noise}
    columns["y_guess"] = y + 0.3 * rng.normal(size=row_count)
    return pd.DataFrame({"y": y, "x": x, "z": z, "topic": topic, **columns})


def mask_labels(population, names, label_count=250):
    return population.assign(**{name: population[name][:label_count] for name in names})


@pytest.fixture
def population():
    return make_population(np.random.default_rng(0))


@pytest.mark.parametrize(
    ("formula", "masked", "listed"),
    [
        ("y ~ x * z", ["x"], "x"),
        ("I(y - z) ~ x * z", ["x", "y"], ["x"]),
        ("y ~ topic + np.exp(x / 4) + z", ["topic", "x"], ["topic", "x"]),
        ("y ~ topic + x", ["topic", "x", "y"], ["topic", "x", "y"]),
    ],
)
def test_estimates_move_toward_the_fully_labeled_fit(population, formula, masked, listed):
    frame, options = (
        mask_labels(population, masked),
        {"auxiliary": "x_guess + topic_guess + y_guess"},
    )
    result = ssdist.regress(formula, frame, label_columns=listed, folds=3, **options)
    assert_allclose(result.labeled_only.params, smf.ols(formula, population[:250]).fit().params)
    assert (abs(result.params - smf.ols(formula, population).fit().params) < 3 * result.bse).all()
    assert (result.bse / result.labeled_only.bse).mean() < 0.75
    assert pickle.loads(pickle.dumps(result)).params.equals(result.params)


def test_intervals_cover_when_proxy_errors_depend_on_the_response():
    coverages = []
    for seed in range(15):
        frame = mask_labels(make_population(np.random.default_rng(seed), 1000), ["topic"], 140)
        result = ssdist.regress(
            "y ~ topic + x + z", frame, label_columns=["topic"], auxiliary="topic_guess", folds=2
        )
        lower, upper = result.conf_int(0.1).to_numpy().T
        coverages.append((lower <= [0, 0, 1, 1, 1]) & (upper >= [0, 0, 1, 1, 1]))
    assert 0.8 < np.mean(coverages) < 0.98  # the Monte Carlo error is 0.04


def test_streams_and_scattered_labels_are_read(population):
    frame, options = mask_labels(population, ["x"]), {"label_columns": ["x"], "folds": 3}
    expected = ssdist.regress("y ~ x + z", frame, auxiliary="x_guess", **options)
    chunks = (frame[start : start + 350].drop(columns="x") for start in range(250, 2000, 350))
    streamed = ssdist.regress("y ~ x + z", frame[:250], auxiliary=".", unlabeled=chunks, **options)
    shuffled = frame.sample(frac=1, random_state=0)
    scattered = ssdist.regress("y ~ x + z", shuffled, auxiliary="x_guess", **options)
    for result in (streamed, scattered):
        assert (abs(result.params - expected.params) < expected.bse).all()
        assert_allclose(result.bse, expected.bse, rtol=0.2)


def test_labeling_may_depend_on_a_text_response(population):
    is_case = population["y"] > 2
    probability = np.where(is_case, 1, 0.1)
    population["status"] = np.where(is_case, "yes", "no")
    is_labeled = np.random.default_rng(1).uniform(size=len(population)) < probability
    frame = population.assign(x=population["x"].where(is_labeled), p=probability)
    options = {"label_columns": ["x"], "auxiliary": "x_guess", "label_prob": "p", "folds": 3}
    result = ssdist.regress("status ~ x + z", frame, family="binomial", **options)
    expected = smf.logit("I(1 * (y > 2)) ~ x + z", population).fit(disp=False)
    assert (abs(result.params - expected.params) < 2 * result.bse).all()
    assert result.bse["x"] < 0.9 * result.labeled_only.bse["x"]


def test_rows_with_part_of_a_label_are_counted(population):
    frame = mask_labels(population, ["x"]).assign(y=population["y"][:300])
    with pytest.raises(ValueError, match=r"missing on 1700 rows.*label_columns=\['x', 'y'\]"):
        ssdist.regress("y ~ x", frame, label_columns=["x"])
    result = ssdist.regress("y ~ x", frame, label_columns=["x", "y"])
    assert "50 rows have only some of x, y" in str(result.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "label_columns="),
        ({"label_columns": ["w"]}, "label_columns=.*'w'"),
        ({"label_columns": ["x", "topic"]}, "'topic', which the formula does not use"),
        ({"label_columns": ["x"], "auxiliary": "I(x**2)"}, "auxiliary uses 'x'"),
    ],
)
def test_invalid_label_columns_raise(population, options, message):
    with pytest.raises(ValueError, match=message):
        ssdist.regress("y ~ x", mask_labels(population, ["x"]), **options)
