import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ssdist
from ssdist.numerics.histograms import HistogramCells

NEW = pd.DataFrame({"x": [-1.0, 0, 1], "z": 0.0}, index=list("abc"))


def make_frame(transform=np.asarray, labeled_count=1000, unlabeled_count=1000, noise=0.5):
    rng = np.random.default_rng(0)
    x, z, errors = rng.normal(size=(3, labeled_count + unlabeled_count))
    y = transform(x + noise * errors)[:labeled_count]
    return pd.DataFrame({"x": x, "z": z}).assign(y=pd.Series(y))


@pytest.mark.parametrize(
    ("formula", "unlabeled_count", "options"),
    [
        ("y ~ x", 1000, {}),
        ("y ~ x + z", 1000, {"grid": [0.0]}),
        ("y ~ x + z", 0, {}),
        ("y ~ x", 0, {"learner": "location_scale", "tune": False}),
    ],
)
def test_predictions_match_the_true_conditional_distribution(formula, unlabeled_count, options):
    res = ssdist.fit(formula, make_frame(np.asarray, 3000, unlabeled_count), **options)
    truth = stats.norm(NEW[["x"]].to_numpy(), 0.5)
    predictions = pickle.loads(pickle.dumps(res)).predict(NEW, q=[0.1, 0.9])
    assert list(predictions.columns) == ["mean", "std", 0.1, 0.9]
    assert list(predictions.index) == list("abc")
    expected = np.hstack([truth.mean(), truth.std(), truth.ppf([0.1, 0.9])])
    assert_allclose(predictions, expected, atol=0.1)
    assert_allclose(res.predict_cdf(NEW, [-1, 0, 1]), truth.cdf([-1, 0, 1]), atol=0.05)


def test_sharp_model_has_a_small_standard_deviation():
    res = ssdist.fit("y ~ x", make_frame(noise=0.03))
    assert_allclose(res.predict(NEW)["std"], 0.03, rtol=0.25)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ z"])
def test_uninformative_model_predicts_the_marginal_distribution(formula):
    res = ssdist.fit(formula, make_frame())
    assert_allclose(res.predict_cdf(NEW, [-1, 1]), [res.cdf([-1, 1])] * 3, atol=0.005)


def test_point_mass_and_binary_response_keep_their_jumps():
    expected = stats.norm.cdf(0, NEW["x"], 0.5)
    for transform in (lambda y: np.maximum(y, 0), lambda y: 1.0 * (y > 0)):
        res = ssdist.fit("y ~ x", make_frame(transform))
        below, at_zero = res.predict_cdf(NEW, [-1e-12, 0]).T
        assert_array_equal(below, 0)
        assert_allclose(at_zero, expected, atol=0.06)
        assert res.predict(NEW)[0.5]["a"] == 0
    assert_allclose(res.predict(NEW)["mean"], 1 - at_zero)


def test_ordered_response_is_predicted_as_levels():
    levels = ["low", "middle", "high"]
    frame = make_frame(lambda y: pd.cut(y, [-9, -0.5, 0.5, 9], labels=levels))
    res = ssdist.fit("y ~ x", frame)
    assert res.predict(NEW, q=0.5)[0.5].tolist() == levels
    assert_array_equal(res.predict_cdf(NEW, "high"), 1)


class ImproperLearner:
    def fit(self, X, y):
        return self

    def cdf(self, X, grid):
        return 1.3 * stats.norm.cdf(grid - X) + 0.2 * np.sin(9 * grid)


def test_improper_learner_gives_proper_cdfs():
    res = ssdist.fit("y ~ x", make_frame(), learner=ImproperLearner(), tune=False)
    G = res.predict_cdf(NEW, np.r_[-np.inf, np.linspace(-9, 9, 500), np.inf])
    assert (np.diff(G) >= 0).all()
    assert_array_equal(G[:, [0, 1, -2, -1]], [[0, 0, 1, 1]] * 3)


def test_later_changes_to_a_learner_do_not_reach_the_results():
    learner = ssdist.learners.LocationScale()
    res = ssdist.fit("y ~ x", make_frame(), learner=learner, folds=2)
    learner.set_params(transform="log")  # which fails on negative labels
    assert_allclose(res.predict(NEW)["mean"], NEW["x"], atol=0.15)


def test_each_arm_of_a_comparison_predicts_with_its_own_model():
    frame = make_frame(unlabeled_count=0).assign(arm=np.arange(1000) % 2)
    res = ssdist.compare("y ~ x", frame.assign(y=frame["y"] + 2 * frame["arm"]), group="arm")
    assert_allclose(res.groups[1].predict(NEW)["mean"], NEW["x"] + 2, atol=0.15)


@pytest.mark.parametrize(("formula", "slope"), [("y ~ x", 1), ("y ~ 1", 0)])
def test_groups_predict_with_the_shared_model(formula, slope):
    frame = make_frame().assign(kind=["u", "v"] * 1000)
    res = ssdist.fit(formula, frame.assign(y=frame["y"] + 2 * (frame.index % 2)), by="kind")
    new = NEW.assign(kind=["v", "u", "v"])
    assert_allclose(res.predict(new)["mean"], slope * NEW["x"] + [2, 0, 2], atol=0.2)
    assert_array_equal(res.predict_cdf(new, 1)[::2], res.groups["v"].predict_cdf(NEW[::2], 1))
    assert res.groups["v"].labeled_only.predict(NEW).shape == (3, 5)


def test_new_rows_are_validated_and_changes_are_reported():
    frame = make_frame(labeled_count=100).assign(kind=["u", "v"] * 550)
    res = ssdist.fit("y ~ x + kind", frame, folds=3)
    assert res.predict(frame[:0]).shape == (0, 5)
    assert np.isnan(res.predict_cdf(frame[:1], np.nan)).all()
    with pytest.warns(ssdist.InferenceWarning, match=r"In newdata.*without labels \(w\)"):
        res.predict({"x": [0.0], "kind": ["w"]})
    with pytest.raises(ValueError, match=r"\['kind'\] are absent"):
        res.predict(NEW)
    with pytest.raises(ValueError, match=r"q must.*got 90"):
        res.predict(frame, q=90)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 900), st.integers(0, 4))
def test_histogram_quantiles_invert_the_cdf_and_average_to_the_mean(seed, size, decimals):
    rng = np.random.default_rng(seed)
    cells = HistogramCells.from_values(np.maximum(rng.normal(size=size), -0.5).round(decimals))
    cumulative = rng.dirichlet(np.ones(len(cells.lower)), 1).cumsum(axis=1)
    cumulative[:, -1] = 1
    levels = (np.arange(100) + 0.5) / 100
    quantiles = np.concatenate([cells.compute_quantile(cumulative, q) for q in levels])
    assert (cells.evaluate_cdf(cumulative, quantiles) >= levels - 1e-9).all()
    assert (cells.evaluate_cdf(cumulative, quantiles - 1e-7) < levels).all()
    assert_allclose(cells.compute_moments(cumulative)[0], quantiles.mean(), atol=0.03)
