import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from statsmodels.stats.proportion import proportion_confint

import ssdist

NAMES = np.array(["news", "rare", "sport"])
FREQUENCIES = np.array([0.6, 0.02, 0.38])


def draw_topics(seed=0, label_count=150, row_count=1500, separation=3.0):
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, row_count, p=FREQUENCIES)
    evidence = separation * np.eye(3)[truth] + rng.normal(size=(row_count, 3))
    P = softmax(separation * evidence + np.log(FREQUENCIES), axis=1)
    frame = pd.DataFrame(P, columns=[f"p_{name}" for name in NAMES])
    frame = frame.assign(predicted=NAMES[P.argmax(axis=1)], g=np.arange(row_count) % 3)
    return frame.assign(topic=pd.Series(NAMES[truth])[:label_count])


def test_labels_alone_give_frequencies_wilson_intervals_and_pearson_tests():
    frame = draw_topics(label_count=600, row_count=600)
    counts = frame["topic"].value_counts().sort_index()
    res = ssdist.fit("topic ~ predicted", frame)
    assert res.proportions().params.to_dict() == pytest.approx((counts / 600).to_dict())
    expected = np.transpose(proportion_confint(counts.to_numpy(), 600, method="wilson"))
    assert_allclose(res.proportions().conf_int(), expected, atol=1e-6)
    for null in (FREQUENCIES, np.array([0.1, 0.3, 0.6])):
        test = res.chisquare(dict(zip(NAMES[::-1], null[::-1], strict=True)))
        assert_allclose(tuple(test), stats.chisquare(counts, 600 * null), rtol=1e-4)
    expected = stats.chi2_contingency(pd.crosstab(frame["g"], frame["topic"]))
    for grouped in (
        ssdist.fit("topic ~ 1", frame, by="g"),
        ssdist.compare("topic ~ 1", frame, group="g"),
    ):
        assert grouped.chisquare().statistic == pytest.approx(expected.statistic, rel=1e-4)
        assert grouped.chisquare().pvalue == pytest.approx(expected.pvalue, abs=0.01)
    table = pd.crosstab(frame["g"], frame["topic"], normalize="index")
    assert_allclose(grouped.proportions()["2 - 0"].params, table.loc[2] - table.loc[0])


def test_untuned_classifier_gives_the_difference_estimator():
    class Echo(LogisticRegression):
        def predict_proba(self, X):
            return X

    frame = draw_topics()
    res = ssdist.fit(
        "topic ~ p_news + p_rare + p_sport", frame, learner=Echo(), tune=False, folds=2
    )
    P = frame.filter(like="p_").to_numpy()
    expected = P.mean(axis=0) + (pd.get_dummies(frame["topic"][:150]) - P[:150]).mean()
    assert_allclose(res.proportions().params, expected)


@pytest.mark.parametrize(
    ("formula", "learner"),
    [
        ("predicted", "auto"),
        ("a + b + c", "auto"),
        ("p_rare + p_news + p_sport", "auto"),
        ("a", "index"),
    ],
)
def test_predictions_reduce_the_variance(formula, learner):
    frame = draw_topics()
    frame[["a", "b", "c"]] = frame[["p_sport", "p_news", "p_rare"]]
    res = ssdist.fit(f"topic ~ {formula}", frame, learner=learner, folds=3)
    assert res.effective_n > 400


def test_class_without_labels_is_estimated_from_its_predictions():
    frame = draw_topics(separation=8.0)
    frame = frame[frame["topic"] != "rare"]
    res = ssdist.fit("topic ~ predicted", frame)
    row = res.proportions().summary_frame().loc["rare"]
    assert row["estimate"] == pytest.approx((frame["predicted"] == "rare").mean(), abs=0.003)
    assert row["labeled_estimate"] == 0
    assert row["lower"] < 0.02 < row["upper"] < 0.06
    assert res.proportions().params.sum() == pytest.approx(1)


def test_streams_and_dask_agree_with_a_frame():
    frame = draw_topics()
    labeled, pool = frame[:150], frame[150:].drop(columns="topic")
    expected = ssdist.fit("topic ~ predicted", frame, by="g", folds=3).summary_frame()
    for source, tolerance in ([pool[:500], pool[500:]], 1e-10), (dd.from_pandas(pool, 2), 0.01):
        res = ssdist.fit("topic ~ predicted", labeled, unlabeled=source, by="g", folds=3)
        assert_allclose(pickle.loads(pickle.dumps(res)).summary_frame(), expected, atol=tolerance)
    stream = [pool.assign(predicted=pool["predicted"].mask(pool.index > 1495, "weather"))]
    estimates = ssdist.fit("topic ~ predicted", labeled, unlabeled=stream, folds=3).proportions()
    assert 0.02 < estimates.conf_int().loc["weather", "upper"] < 0.03


def test_group_without_labels_gets_the_models_estimate():
    frame = draw_topics()
    frame.loc[(frame.index > 1400) & (frame["predicted"] == "sport"), "g"] = 3
    res = ssdist.fit("topic ~ predicted", frame, by="g", folds=3)
    row = res.groups[3].summary_frame().loc["sport"]
    assert row["estimate"] > 0.9
    assert (row["lower"], row["upper"]) == (0, 1)
    assert "3 of 4 groups" in res.chisquare().null


@pytest.mark.parametrize("row_count", [150, 450])
def test_randomized_arms_share_covariates(row_count):
    frame = draw_topics(label_count=row_count, row_count=row_count)
    res = ssdist.compare("topic ~ predicted", frame, group="g", randomized=True, folds=3)
    differences = res.proportions()["news"]
    assert (differences.bse < 0.6 * differences.labeled_only.bse).all()
    calibration = res.groups[0].diagnostics().calibration
    assert calibration["share"] @ (calibration["predicted"] - calibration["observed"]).abs() < 0.1


def test_yes_and_no_are_zero_and_one(frame):
    flags = (frame["y"] > 1).astype("boolean").mask(frame["y"].isna())
    text = ssdist.fit("y ~ x", frame.assign(y=flags.map({True: "yes", False: "no"})), folds=3)
    numbers = ssdist.fit("y ~ x", frame.assign(y=flags), folds=3)
    assert_allclose(text.proportions()["yes"].conf_int(), numbers.mean().conf_int())
    assert text.summary_frame().index.tolist() == ["P(y = yes)"]
    assert numbers.summary_frame().index.tolist() == ["P(y = 1)"]


def test_summary_and_bars_show_every_class():
    res = ssdist.fit("topic ~ predicted", draw_topics(), by="g", folds=2)
    assert all(name in str(res.overall.summary()) for name in NAMES)
    widths = [bar.get_width() for bar in res.plot().patches]
    assert_allclose(widths, res.proportions().params)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1.5", "2", "3.25", "n/a"], "not numbers: 'n/a'"),
        (pd.Categorical(["1", "2", "2", "unsure"]), "not numbers"),
        (["yes", "no", "n/a", "n/a"], "may mean missing"),
        (["yes", "no", "Yes", "no"], "differ only in case"),
    ],
)
def test_ambiguous_text_raises(values, message):
    with pytest.raises(ValueError, match=message):
        ssdist.fit("y ~ 1", {"y": pd.Series(values).repeat(10).reset_index(drop=True)})


def test_invalid_requests_raise():
    frame = draw_topics()
    res = ssdist.fit("topic ~ 1", frame)
    for null, message in (
        ([0.5, 0.5], "3 classes"),
        ([1, 2, 3], "sum of 1"),
        ({"news": 1}, "'rare'"),
    ):
        with pytest.raises(ValueError, match=message):
            res.chisquare(null)
    with pytest.raises(ValueError, match="no order"):
        ssdist.regress("topic ~ p_news", frame)


def test_rare_class_and_chi_square_hold_their_levels():
    run_count, rows = 60, []
    for seed in range(run_count):
        frame = draw_topics(seed, 80, 600, separation=4.0)
        frame["topic"] = pd.Categorical(frame["topic"], NAMES)
        res = ssdist.fit("topic ~ predicted", frame, folds=2, rng=seed)
        lower, upper = res.proportions().conf_int(0.1).loc["rare"]
        rows.append([lower <= 0.02 <= upper, res.chisquare(FREQUENCIES).pvalue > 0.1])
    assert (np.mean(rows, axis=0) > 0.9 - 2 * np.sqrt(0.09 / run_count)).all()
