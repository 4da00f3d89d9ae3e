"""Each finite-sample correction of an interval, a band or a test, on data that need it.

A test with a fixed seed and one sample is a regression test: the correction decides its outcome.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ssdist

ALPHA = 0.1


def fit_labels(y, **options):
    return ssdist.fit("y ~ 1", {"y": np.asarray(y)}, **options)


def get_limits(estimates, alpha=ALPHA):
    return estimates.conf_int(alpha).to_numpy()[0]


def is_covered(estimates, expected, alpha=ALPHA):
    lower, upper = get_limits(estimates, alpha)
    return lower <= expected <= upper


def make_quantiles(distribution, count):
    return distribution.ppf((np.arange(count) + 0.5) / count)


class TestUnobservedTail:
    def test_mean_is_covered_when_the_labels_miss_a_lognormal_tail(self):
        y = np.random.default_rng(31).lognormal(0, 1.5, 100)
        assert is_covered(fit_labels(y).mean(), stats.lognorm(1.5).mean(), alpha=0.05)

    @pytest.mark.parametrize("seed", [1, 10, 11])
    def test_variance_is_covered_when_the_labels_miss_a_lognormal_tail(self, seed):
        y = np.random.default_rng(seed).lognormal(0, 1, 100)
        assert is_covered(fit_labels(y).var(), stats.lognorm(1).var())

    def test_infinite_pareto_moments_have_no_upper_limit(self):
        assert get_limits(fit_labels(make_quantiles(stats.pareto(1.5), 300)).var())[1] == np.inf
        assert get_limits(fit_labels(make_quantiles(stats.pareto(2.5), 300)).skew())[1] == np.inf

    def test_mean_of_sparse_audit_errors_has_nominal_coverage(self):
        rng = np.random.default_rng(0)
        errors = rng.lognormal(0, 1.3, (40, 100)) * (rng.random((40, 100)) < 0.05)
        expected = 0.05 * stats.lognorm(1.3).mean()
        assert np.mean([is_covered(fit_labels(y).mean(), expected) for y in errors]) >= 1 - ALPHA

    def test_gini_of_zero_inflated_amounts_has_nominal_coverage(self):
        expected = 0.7 + 0.3 * (2 * stats.norm.cdf(np.sqrt(0.5)) - 1)
        covered = []
        for rng in map(np.random.default_rng, range(40)):
            y = rng.lognormal(0, 1, 100) * (rng.random(100) < 0.3)
            covered.append(is_covered(fit_labels(y).gini(), expected))
        assert np.mean(covered) >= 1 - ALPHA

    @pytest.mark.parametrize("seed", [2, 4, 5])
    def test_correlation_with_an_exponential_is_covered(self, seed):
        y = np.random.default_rng(seed).normal(size=50)
        result = ssdist.fit("a + b ~ 1", pd.DataFrame({"a": y, "b": np.exp(y)}))
        assert is_covered(result.corr(), 1 / np.sqrt(np.e - 1))


class TestHigherOrderTerms:
    """``bounds`` at the extreme labels leave no allowance for an unobserved tail."""

    def test_heavy_tails_give_satterthwaite_degrees_of_freedom(self):
        y = make_quantiles(stats.t(2), 40)
        df = 2 / (2 / (len(y) - 1) + stats.kurtosis(y) / len(y))
        limits = get_limits(fit_labels(y, bounds=(y.min(), y.max())).mean())
        assert_allclose(limits, stats.t.interval(1 - ALPHA, df, scale=stats.sem(y)), rtol=0.015)

    def test_skewed_mean_has_the_bootstrap_t_limits(self):
        y = make_quantiles(stats.expon, 60)
        resamples = np.random.default_rng(0).choice(y, (20_000, len(y)))
        pivots = (resamples.mean(axis=1) - y.mean()) / stats.sem(resamples, axis=1)
        expected = -np.quantile(pivots, [1 - ALPHA / 2, ALPHA / 2])
        limits = get_limits(fit_labels(y, bounds=(y.min(), y.max())).mean())
        assert_allclose((limits - y.mean()) / stats.sem(y), expected, rtol=0.05)

    def test_one_outlier_does_not_establish_skewness(self):
        y = np.append(make_quantiles(stats.norm, 99), 8)
        assert is_covered(fit_labels(y).skew(), 0)


class TestUnobservedDiscrepancies:
    def test_constant_labels_have_wilsons_limit_for_a_zero_count(self):
        limits = get_limits(fit_labels(np.zeros(100), bounds=(0, 500)).mean())
        expected = stats.binomtest(0, 100).proportion_ci(1 - ALPHA, method="wilson")
        assert_allclose(limits / 500, expected, rtol=0.02)

    def test_frequent_discrepancies_give_nearly_students_width(self):
        ratings = np.where(np.arange(100) < 15, 2, 3)
        width = np.ptp(get_limits(fit_labels(ratings, bounds=(0, 10)).mean()))
        expected = np.ptp(stats.t.interval(1 - ALPHA, 99, scale=stats.sem(ratings)))
        assert expected < width < 1.3 * expected


class TestQuantileFunctionals:
    @pytest.mark.parametrize(("label_count", "level"), [(60, 0.9), (150, 0.97)])
    def test_extreme_quantile_has_the_exact_binomial_ranks(self, label_count, level):
        ranks = np.arange(1.0, label_count + 1)
        expected = stats.binom.ppf([ALPHA / 2, 1 - ALPHA / 2], label_count, level)
        expected[1] += 1
        assert_allclose(get_limits(fit_labels(ranks).quantile(level)), expected)

    @pytest.mark.parametrize(("mean", "label_count", "level"), [(4, 50, 0.03), (3, 30, 0.06)])
    def test_lorenz_share_is_covered_when_no_label_is_zero(self, mean, label_count, level):
        y = np.maximum(make_quantiles(stats.poisson(mean), label_count), 1)
        expected = (level - stats.poisson.pmf(0, mean)) / mean
        assert is_covered(fit_labels(y).lorenz(level), expected)

    def test_lorenz_share_just_above_a_point_mass_is_covered(self):
        # The bottom 43% are 40% zeros and 3% from the interval (1, 1.05). The mean is 0.9.
        expected = 0.03 * 1.025 / 0.9
        covered = []
        for rng in map(np.random.default_rng, range(40)):
            y = rng.uniform(1, 2, 100) * (rng.random(100) < 0.6)
            covered.append(is_covered(fit_labels(y).lorenz(0.43), expected))
        assert np.mean(covered) > 0.8  # Monte Carlo error 0.05

    @pytest.mark.parametrize("seed", [16, 32])
    def test_expected_shortfall_just_above_a_gap_is_covered(self, seed):
        rng = np.random.default_rng(seed)
        y = rng.random(100) + 10 * (rng.random(100) < 0.12)
        # The top 10% are uniform on (10 + 1/6, 11).
        assert is_covered(fit_labels(y).expected_shortfall(0.9), 10 + 7 / 12)


class TestBands:
    @pytest.mark.parametrize(
        ("label_count", "kind", "tolerance"),
        [(30, "constant", 0.005), (30, "studentized", 0.005), (2000, "studentized", 0.02)],
    )
    def test_band_has_nominal_coverage_on_the_whole_line(self, label_count, kind, tolerance):
        # Without covariates the limits depend only on ranks, so one band serves all samples.
        band = fit_labels(make_quantiles(stats.uniform, label_count)).band(alpha=ALPHA, kind=kind)
        shape = min(20_000, 6_000_000 // label_count), label_count
        samples = np.sort(np.random.default_rng(0).random(shape), axis=1)
        lower, upper = band["lower"].to_numpy()[1:], band["upper"].to_numpy()[:-1]
        coverage = ((lower <= samples) & (samples <= upper)).all(axis=1).mean()
        assert coverage > 1 - ALPHA - tolerance

    def test_band_of_tied_labels_allows_for_mass_elsewhere(self):
        band = fit_labels(np.zeros(100)).band(alpha=ALPHA)
        exact_limit = stats.binomtest(0, 100).proportion_ci(1 - ALPHA).high
        assert_allclose([band["upper"].iloc[0], 1 - band["lower"].iloc[-1]], exact_limit, rtol=0.05)


class TestGoodnessOfFit:
    def test_zero_count_does_not_reject_a_rare_bernoulli_null(self):
        null = stats.bernoulli(0.02)
        assert fit_labels(np.zeros(100)).kstest(null).pvalue >= null.pmf(0) ** 100

    def test_steps_of_a_precise_estimate_do_not_reject_a_true_null(self):
        rng = np.random.default_rng(6)
        x = rng.normal(size=6000)
        y = x + 0.05 * rng.normal(size=6000)
        y[30:] = np.nan
        result = ssdist.fit("y ~ x", {"x": x, "y": y}, folds=3)
        assert result.cramervonmises(stats.norm()).pvalue > ALPHA
