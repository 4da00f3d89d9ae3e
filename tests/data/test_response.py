import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ssdist

GRADES = ["low", "mid", "high"]


@pytest.fixture(scope="module")
def graded():
    y = pd.Categorical(np.repeat(GRADES, [30, 50, 20]), GRADES, ordered=True)
    x = np.random.default_rng(0).normal(size=100)
    return pd.DataFrame({"y": y, "x": x, "arm": np.arange(100) % 2})


@pytest.fixture(scope="module")
def res(graded):
    return ssdist.fit("y ~ 1", graded)


@pytest.mark.parametrize(
    "call",
    [
        lambda res: res.mean(),
        lambda res: res.total(),
        lambda res: res.gini(),
        lambda res: res.iqr(),
        lambda res: res.lorenz_band(),
        lambda res: res.poverty_rate(),
        lambda res: res.median() + 1,
        lambda res: res.median().cov_params(),
        lambda res: res.median().transform(np.exp),
        lambda res: res.quantile([0.1, 0.9]).pairwise(),
        lambda res: ssdist.joint(res.median(), res.probability(upper="low")),
    ],
)
def test_arithmetic_on_levels_raises(res, call):
    with pytest.raises(ValueError, match="needs numbers, and 'y' has the levels 'low'"):
        call(res)


@pytest.mark.parametrize(
    "call",
    [
        lambda data: ssdist.regress("y ~ x", data, auxiliary="1"),
        lambda data: ssdist.kernel_regression("y ~ x", data),
        lambda data: ssdist.conformal("y ~ 1", data, prediction="x"),
        lambda data: ssdist.compare("y ~ 1", data, group="arm").median(),
        lambda data: ssdist.fit("y ~ 1", data, by="arm").mean(),
    ],
)
def test_no_entry_point_takes_codes_as_values(graded, call):
    with pytest.raises(ValueError, match="needs numbers"):
        call(graded)


def test_callables_get_the_levels_in_their_order(res):
    scores = {"low": 0, "mid": 1, "high": 10}
    assert float(res.expect(lambda y: y == "low")) == pytest.approx(0.3)
    assert float(res.expect(lambda y: y >= "mid")) == pytest.approx(0.7)
    assert float(res.expect(scores.get)) == pytest.approx(2.5)
    assert float(res.functional(lambda y, w: w @ (y > "mid"))) == pytest.approx(0.2)
    both_above_low = res.ustat(lambda a, b: (a > "low") & (b > "low"))
    assert float(both_above_low) == pytest.approx(70 * 69 / (100 * 99))
    assert res.kstest({"low": 0.4, "mid": 0.8, "high": 1}.get).statistic == pytest.approx(0.1)
    with pytest.raises(ValueError, match="not a scipy distribution"):
        res.kstest(stats.randint(0, 3))


def test_tables_show_no_statistic_of_the_codes(res, graded):
    assert res.median().bse.isna().all()
    assert "median = mid" in str(res.median().test("mid"))
    assert "nan" not in str(res.summary()).lower()
    table = ssdist.compare("y ~ 1", graded, group="arm").summary_frame()
    assert table.index.tolist() == ["P(y <= low)", "P(y <= mid)"]


def test_number_means_the_level_that_spells_it():
    levels = ["10", "20", "30", "40"]
    res = ssdist.fit("y ~ 1", {"y": pd.Categorical(levels * 10, levels, ordered=True)})
    assert res.cdf([20, "30"]) == pytest.approx([0.5, 0.75])
    with pytest.raises(ValueError, match="not among the response's levels"):
        res.cdf(1)


def test_logistic_summary_names_the_modeled_level(graded):
    answer = pd.Categorical(np.where(graded["arm"], "Yes", "Never"), ["Yes", "Never"], ordered=True)
    fit = ssdist.regress("y ~ x", graded.assign(y=answer), auxiliary="1", family="binomial")
    assert "y counts as 1 for Never" in str(fit.summary())


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "float64"])
def test_thresholds_are_compared_at_the_labels_precision(dtype):
    y = pd.Series(np.repeat([0.7, 1.9, 2.15, 3.3, 7.3], 20)).astype(dtype)
    res = ssdist.fit("y ~ 1", {"y": y})
    for points in ([0.7, 2.15], np.float32([0.7, 2.15]), y[[0, 40]].tolist(), [0.1 * 7, 2.15]):
        assert res.cdf(points) == pytest.approx([0.2, 0.6])
    assert float(res.poverty_rate(1.9)) == pytest.approx(0.2)
    assert float(res.probability(0.7, 2.15)) == pytest.approx(0.4)
    assert float(ssdist.fit("I(y <= 2.15) ~ 1", {"y": y}).mean()) == pytest.approx(0.6)


def test_label_on_a_computed_poverty_line_is_not_below_it():
    res = ssdist.fit("y ~ 1", {"y": np.repeat([6.18, 10.30], [30, 70])})
    assert 0.6 * 10.30 > 6.18
    for line in (None, 0.6 * 10.30, 0.6 * res.median()):
        assert float(res.poverty_rate(line)) == 0


def test_thresholds_may_be_times():
    waits = pd.to_timedelta(np.arange(1, 21), unit="h")
    res = ssdist.fit("y ~ 1", {"y": waits})
    assert (
        res.cdf(pd.Timedelta(hours=5)) == res.cdf(np.timedelta64(300, "m")) == pytest.approx(0.25)
    )
    times = ssdist.fit("y ~ 1", {"y": pd.Timestamp("2024") + waits})
    assert times.cdf("2024-01-01 10:00") == pytest.approx(0.5)
    with pytest.raises(TypeError, match="the response is not"):
        times.cdf(pd.Timedelta(hours=5))


def test_callables_that_modify_their_arguments_change_nothing():
    def subtract_in_place(a, b):
        a -= 1
        return a + 1 + 0 * b

    def average_in_place(values, weights):
        weights *= values
        return weights.sum()

    y = np.random.default_rng(0).normal(size=50)
    res = ssdist.fit("y ~ 1", {"y": y})
    for estimate in (res.ustat(subtract_in_place), res.functional(average_in_place), res.mean()):
        assert float(estimate) == pytest.approx(y.mean())
        assert estimate.bse.iloc[0] == pytest.approx(stats.sem(y), rel=0.05)


def test_scores_mapped_from_levels_are_numbers(graded):
    res = ssdist.fit("y.map({'low': 9, 'mid': 2, 'high': 5}) ~ 1", graded)
    assert float(res.mean()) == pytest.approx(0.3 * 9 + 0.5 * 2 + 0.2 * 5)


def test_score_that_modifies_the_response_changes_nothing(graded):
    def compute_score_in_place(beta, X, y):
        y -= X @ beta
        return X * y[:, None]

    actual = ssdist.regress("x ~ arm", graded, auxiliary="1", score=compute_score_in_place)
    expected = ssdist.regress("x ~ arm", graded, auxiliary="1")
    assert actual.params.tolist() == pytest.approx(expected.params.tolist())


@pytest.mark.parametrize(
    "values", [np.arange(1, 40) * 0.1, [0.3, 0.1 + 0.2, 0.7], 2.0**51 + np.arange(8) / 2]
)
def test_results_list_the_labels_exactly(values):
    res = ssdist.fit("y ~ 1", {"y": np.repeat(values, 10)})
    assert res.masses.index.tolist() == res.band().index[1:].tolist() == list(values)
    assert res.cdf(values) == pytest.approx(res.masses.cumsum().to_numpy())


def test_threshold_matches_a_label_with_rounding_error():
    res = ssdist.fit("y ~ 1", {"y": np.repeat([0.1 + 0.2, 0.7 + 0.1, 2], 10)})
    assert (res.cdf(0.3), float(res.poverty_rate(0.8))) == pytest.approx((1 / 3, 1 / 3))


def test_text_threshold_for_a_numeric_response_is_named():
    res = ssdist.fit("y ~ 1", {"y": np.arange(20.0)})
    with pytest.raises(ValueError, match="a threshold must be a number; got 'y'"):
        res.cdf("y")
