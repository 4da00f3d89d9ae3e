"""Each correction for unequal probabilities, clusters and leverage, on data that need it.

A test with a fixed seed and one sample is a regression test: the correction decides its outcome.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import ssdist

ALPHA = 0.1


def get_limits(estimates):
    return estimates.conf_int(ALPHA).to_numpy()[0]


def is_covered(estimates, expected):
    lower, upper = get_limits(estimates)
    return lower <= expected <= upper


def make_quantiles(distribution, count):
    return distribution.ppf((np.arange(count) + 0.5) / count)


def fit_with_certain_tail(tail):
    """Label all of ``tail``, and a tenth of 900 smaller values."""
    y = np.append(make_quantiles(stats.uniform, 900), tail)
    probability = np.where(np.arange(len(y)) < 900, 0.1, 1)
    is_labeled = (np.arange(len(y)) % 10 == 5) | (probability == 1)
    data = {"y": np.where(is_labeled, y, np.nan), "p": probability}
    return ssdist.fit("y ~ 1", data, label_prob="p", population="finite"), y


class TestUnequalProbabilities:
    def test_tail_labeled_with_certainty_adds_no_upper_allowance(self):
        result, y = fit_with_certain_tail(10 * make_quantiles(stats.pareto(1), 20))
        lower, upper = get_limits(result.mean())
        assert 0 < upper - y.mean() < 1.2 * (y.mean() - lower)

    def test_quantile_in_a_tail_labeled_with_certainty_is_bounded(self):
        result, y = fit_with_certain_tail(10 * make_quantiles(stats.pareto(1), 40))
        lower, upper = get_limits(result.quantile(0.99))
        assert lower <= np.quantile(y, 0.99, method="inverted_cdf") <= upper < y.max()

    def test_error_free_monetary_unit_sample_is_within_twice_the_stringer_bound(self):
        rng = np.random.default_rng(0)
        amount = rng.lognormal(0, 1, 2000)
        probability = np.minimum(100 * amount / amount.sum(), 1)
        is_labeled = rng.random(2000) < probability
        data = {"x": amount, "y": np.where(is_labeled, amount, np.nan), "p": probability}
        result = ssdist.fit("y ~ x", data, label_prob="p", population="finite", folds=2)
        stringer_bound = 1 - (ALPHA / 2) ** (1 / is_labeled.sum())
        assert 0 < 1 - get_limits(result.mean())[0] / amount.mean() < 2 * stringer_bound


class TestEstimatedProbabilities:
    def test_label_with_a_tiny_propensity_does_not_dominate(self):
        rng = np.random.default_rng(0)
        x, y = rng.normal(size=(2, 1500))
        is_labeled = rng.random(1500) < expit(x - 2)
        x[0], y[0], is_labeled[0] = -5, 3, True
        data = {"x": x, "y": np.where(is_labeled, y, np.nan)}
        result = ssdist.fit("y ~ x", data, label_prob="estimate", folds=3)
        assert result.masses[3] < 0.2
        assert abs(float(result.mean())) < 0.5

    def test_treated_row_with_a_tiny_propensity_does_not_dominate(self):
        rng = np.random.default_rng(0)
        x = rng.normal(size=400)
        is_treated = rng.random(400) < expit(x)
        y = is_treated + rng.normal(size=400)
        x[0], y[0], is_treated[0] = -7, 4, True
        data = {"x": x, "y": y, "treated": is_treated}
        effect = ssdist.compare("y ~ x", data, group="treated", adjust=True, folds=3).mean()
        assert 0 < get_limits(effect)[0] < 1 < get_limits(effect)[1]


class TestClusters:
    def test_error_free_clusters_allow_for_a_whole_misclassified_cluster(self):
        cluster = np.repeat(np.arange(80), 20)
        prediction = np.arange(len(cluster)) % 2
        data = {"y": np.where(cluster < 10, prediction, np.nan), "p": prediction, "c": cluster}
        result = ssdist.evaluate("y ~ 1", pd.DataFrame(data), prediction="p", cluster="c")
        expected = stats.binomtest(10, 10).proportion_ci(1 - ALPHA, method="wilson").low
        assert result.conf_int(ALPHA).loc["accuracy"].iloc[0] == pytest.approx(expected, abs=0.03)

    @pytest.mark.parametrize("seed", [7, 49])
    def test_mean_is_covered_when_it_depends_on_heavy_tailed_cluster_sizes(self, seed):
        rng = np.random.default_rng(seed)
        sizes = np.ceil(3 * np.exp(rng.normal(size=30))).astype(int)
        cluster = np.repeat(np.arange(30), sizes)
        y = (np.log(sizes) + 0.5 * rng.normal(size=30))[cluster] + rng.normal(size=len(cluster))
        population_sizes = np.ceil(3 * make_quantiles(stats.lognorm(1), 20_000))
        expected = np.average(np.log(population_sizes), weights=population_sizes)
        assert is_covered(ssdist.fit("y ~ 1", {"y": y, "c": cluster}, cluster="c").mean(), expected)

    def test_auxiliary_that_is_constant_in_clusters_leaves_the_between_cluster_error(self):
        rng = np.random.default_rng(1)
        cluster = np.repeat(np.arange(60), 25)
        x = rng.random(len(cluster))
        effects = rng.normal(size=60)
        y = np.sin(3 * x) + effects[cluster] + 0.2 * rng.normal(size=len(cluster))
        y[np.arange(len(y)) % 25 >= 3] = np.nan
        data = pd.DataFrame({"x": x, "y": y, "u": effects[cluster], "c": cluster})
        result = ssdist.kernel_regression("y ~ x", data, auxiliary="u", cluster="c", folds=2)
        prediction = result.predict(pd.DataFrame({"x": [0.5]}), alpha=ALPHA).iloc[0]
        # Even labels on all rows would leave the error of the mean of the clusters' effects.
        min_width = np.ptp(stats.norm.interval(1 - ALPHA, scale=stats.sem(effects)))
        assert prediction["upper"] - prediction["lower"] > min_width


def test_high_leverage_in_the_pool_does_not_inflate_a_slopes_standard_error():
    x, auxiliary, error = np.random.default_rng(0).normal(size=(3, 1000))
    y = x + auxiliary + 0.5 * error
    y[100:] = np.nan
    x[100:110] *= 30
    auxiliary[100:110] *= 30
    result = ssdist.regress("y ~ x", {"x": x, "y": y, "u": auxiliary}, auxiliary="x + u", folds=3)
    assert result.bse["x"] < 1.1 * result.labeled_only.bse["x"]
