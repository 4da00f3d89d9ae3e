"""Interval methods against closed forms, and their level where Wald's interval fails."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import ssdist

Z = stats.norm.ppf(0.975)


def fit_labels(y, **options):
    return ssdist.fit("y ~ 1", {"y": np.asarray(y)}, **options)


def get_limits(estimates, alpha=0.05, **options):
    return estimates.conf_int(alpha, **options).to_numpy().squeeze()


def make_quantiles(distribution, count):
    return distribution.ppf((np.arange(count) + 0.5) / count)


def compare_counts(first, second, size):
    y = np.r_[np.arange(size) < first, np.arange(size) < second]
    return ssdist.compare("y ~ 1", {"y": y, "arm": np.repeat([0, 1], size)}, group="arm")


@pytest.fixture(scope="module")
def res():
    return fit_labels(np.random.default_rng(0).gamma(2, size=200))


class TestRareDiscrepancies:
    @pytest.mark.parametrize("count", [0, 1, 17, 60])
    def test_binary_mean_has_wilson_limits(self, count):
        result = fit_labels(np.arange(60) < count)
        for estimates in (result.mean(), result.expect(lambda y: y > 0.5), result.probability(0)):
            expected = proportion_confint(count, 60, method="wilson")
            assert_allclose(get_limits(estimates), expected, atol=1e-3)

    def test_proxy_that_matches_every_label_may_still_err(self):
        proxy = np.arange(5000) % 2.0
        data = {"x": proxy, "y": np.where(np.arange(5000) < 100, proxy, np.nan)}
        result = ssdist.fit("y ~ x", data, population="finite", folds=2)
        zero_count_limit = proportion_confint(0, 50, method="wilson")[1] / 2
        assert_allclose(np.abs(get_limits(result.mean()) - 0.5), zero_count_limit, rtol=0.05)
        assert result.effective_n < 5000
        assert get_limits(result.quantile([0.48, 0.4])).tolist() == [[0, 1], [0, 0]]

    def test_ledger_without_errors_may_have_some(self):
        book_value = np.random.default_rng(0).lognormal(6, 1, 2000)
        data = {"x": book_value, "y": np.where(np.arange(2000) < 100, book_value, np.nan)}
        mean = ssdist.fit("y ~ x", data, population="finite", folds=3).mean()
        lower, labeled_lower = get_limits(mean)[0], get_limits(mean.labeled_only)[0]
        assert lower < 0.97 * book_value.mean()  # the rule of three
        assert float(mean) - lower < float(mean.labeled_only) - labeled_lower

    def test_constant_labels_need_bounds(self):
        unbounded, bounded = (fit_labels(np.zeros(100), bounds=x) for x in (None, (0, 500)))
        assert get_limits(unbounded.mean()).tolist() == [-np.inf, np.inf]
        assert "bounds=" in str(unbounded.summary())
        assert "bounds=" not in str(bounded.summary())
        assert_allclose(get_limits(bounded.mean()), [0, 500 * Z**2 / (100 + Z**2)], rtol=0.02)
        assert get_limits(bounded.quantile(0.999)).tolist() == [0, 500]

    def test_census_has_no_error(self):
        for y in (np.zeros(30), np.arange(30) < 1, np.arange(30.0) ** 3):
            result = fit_labels(y, population="finite")
            estimates = ssdist.joint(result.mean(), result.var())
            assert_allclose(get_limits(estimates).T, [estimates.params] * 2)

    def test_few_skewed_errors_are_covered(self):
        generator = np.random.default_rng(0)
        errors = generator.lognormal(0, 1.3, (150, 100)) * (generator.random((150, 100)) < 0.05)
        lower, upper = np.transpose([get_limits(fit_labels(y).mean(), 0.1) for y in errors])
        truth = 0.05 * np.exp(1.3**2 / 2)
        assert np.mean((lower <= truth) & (truth <= upper)) > 0.87  # Monte Carlo error 0.025


class TestTails:
    def test_heavy_tail_leaves_higher_moments_unbounded_unless_bounds_are_given(self):
        y = make_quantiles(stats.lognorm(1), 400)
        assert get_limits(fit_labels(y).kurtosis())[1] == np.inf
        assert get_limits(fit_labels(y).expect(lambda v: v**4))[1] == np.inf
        assert get_limits(fit_labels(-y).skew())[0] == -np.inf
        assert np.isfinite(get_limits(fit_labels(y).mean())).all()
        assert np.isfinite(get_limits(fit_labels(y, bounds=(0, 30)).kurtosis())).all()

    def test_light_tail_bounds_every_moment(self):
        result = fit_labels(make_quantiles(stats.norm, 400))
        assert np.isfinite(get_limits(ssdist.joint(result.var(), result.kurtosis()))).all()

    def test_quantile_in_a_fully_labeled_tail_is_bounded(self):
        y = np.arange(1000.0)
        is_labeled, label_prob = (y >= 950) | (y % 19 == 0), np.where(y >= 950, 1, 1 / 19)
        data = {"y": np.where(is_labeled, y, np.nan), "p": label_prob}
        result = ssdist.fit("y ~ 1", data, label_prob="p", population="finite")
        assert np.isfinite(get_limits(result.quantile([0.01, 0.99]))).tolist() == [
            [False, True],
            [True, True],
        ]

    def test_kurtosis_lowers_the_degrees_of_freedom(self):
        y = np.r_[-15, make_quantiles(stats.norm, 198), 15]
        mean = fit_labels(y, bounds=(-15, 15)).mean()  # the bounds remove the tail correction
        df = 2 * len(y) / (stats.kurtosis(y) + 2)  # Satterthwaite
        assert get_limits(mean)[1] == pytest.approx(stats.t.ppf(0.975, df) * stats.sem(y), rel=0.03)

    def test_band_simulated_on_few_points_has_kolmogorov_width(self):
        width = fit_labels(np.arange(20_000.0)).band(alpha=0.5)["upper"].iloc[0]
        # It is 5% narrower without the discretization correction.
        assert width == pytest.approx(stats.kstwo.ppf(0.5, 20_000), rel=0.02)


class TestFunctionsOfEstimates:
    @given(st.sampled_from(["mean", "gini", "median", "var"]), st.sampled_from([0.1, 0.05, 0.01]))
    def test_monotone_function_maps_the_limits(self, res, name, alpha):
        estimates = getattr(res, name)()
        limits = get_limits(estimates, alpha)
        assert_allclose(get_limits(estimates.transform(math.log), alpha), np.log(limits))
        assert_allclose(get_limits(3 - 1 / estimates, alpha), 3 - 1 / limits)
        assert_allclose(get_limits(-estimates, alpha), -limits[::-1])

    @pytest.mark.parametrize("counts", [(0, 0), (0, 5), (12, 30), (80, 78)])
    def test_risk_difference_is_near_newcombe(self, counts):
        expected = confint_proportions_2indep(counts[1], 80, counts[0], 80, method="newcomb")
        assert_allclose(get_limits(compare_counts(*counts, 80).mean()), expected, atol=0.012)

    def test_conditional_probability_is_near_wilson(self):
        for missed_count in (0, 3, 20):
            cells = fit_labels(np.repeat([0, 1, 2], [400, missed_count, 20]))
            fractions = cells.expect(lambda y: np.equal.outer(y, [1, 2]))
            limits = get_limits(fractions.transform(lambda missed, hit: hit / (missed + hit)))
            expected = proportion_confint(20, 20 + missed_count, method="wilson")
            assert_allclose(limits, expected, atol=0.03)
            assert limits[1] <= 1

    def test_events_that_agree_on_every_label_may_differ(self):
        both = fit_labels(np.repeat([0, 2], 100)).probability(upper=[0, 1])
        assert_allclose(get_limits(both[1] - both[0]), [-(Z**2) / 200, Z**2 / 200], rtol=0.1)

    @pytest.mark.parametrize("denominator_z", [1.5, 2.5, 10])
    def test_ratio_has_fieller_limits(self, denominator_z):
        noise = make_quantiles(stats.norm, 2000)
        means = np.array([denominator_z, 4]) * stats.sem(noise)
        data = {"y": np.add.outer(means, noise).ravel(), "arm": np.repeat([0, 1], 2000)}
        groups = ssdist.compare("y ~ 1", data, group="arm").groups
        limits = get_limits(groups[1].mean() / groups[0].mean())
        if denominator_z < Z:
            assert limits.tolist() == [-np.inf, np.inf]
        else:
            roots = np.roots([denominator_z**2 - Z**2, -8 * denominator_z, 16 - Z**2])
            assert_allclose(limits, np.sort(roots), rtol=0.02)

    def test_limit_outside_the_domain_of_the_function(self, res):
        small = res.mean() - (float(res.mean()) - 0.05)
        assert get_limits(small.transform(math.log))[0] == -np.inf
        assert get_limits(small.transform(np.sqrt))[0] == pytest.approx(0, abs=1e-6)

    def test_only_linear_maps_keep_the_null_of_zero(self):
        difference = compare_counts(12, 30, 80).mean()
        assert_allclose((100 * difference).pvalues, difference.pvalues, rtol=0.02)
        assert "pvalue" in (-difference / 2).summary_frame()
        for estimates in (difference.transform(np.exp), difference + 1, 1 / difference):
            assert "pvalue" not in estimates.summary_frame()

    def test_estimated_poverty_line(self):
        result = fit_labels(make_quantiles(stats.expon, 2000))
        rate = result.poverty_rate(0.5 * result.mean())
        # Under an exponential, the influence function is 1{y < 1/2} + y * exp(-1/2) / 2.
        phi = stats.expon.expect(
            lambda y: ((y < 0.5) + y * np.exp(-0.5) / 2) ** 2, points=[0.5], ub=50
        )
        variance = phi - (1 - np.exp(-0.5) / 2) ** 2
        assert float(rate) == pytest.approx(1 - np.exp(-0.5), abs=1e-3)
        assert_allclose(rate.bse, np.sqrt(variance / 2000), rtol=0.02)
        with pytest.raises(ValueError, match="same fit"):
            result.poverty_rate(fit_labels(np.arange(20)).mean())


class TestEstimates:
    def test_wald_limits(self, res):
        estimates = ssdist.joint(res.mean(), res.median(), res.probability(3))
        expected = np.outer(estimates.bse, [-Z, Z]) + estimates.params.to_numpy()[:, None]
        assert_allclose(get_limits(estimates, method="wald"), expected)
        with pytest.raises(ValueError, match="method"):
            estimates.conf_int(method="exact")

    @pytest.mark.parametrize("alpha", [0.2, 0.03, 0.001])
    def test_simultaneous_pvalues_invert_simultaneous_limits(self, res, alpha):
        estimates = ssdist.joint(res.mean(), res.gini(), res.probability(3), res.std())
        null = get_limits(estimates, alpha, simultaneous=True)[:, 0]
        assert_allclose(
            estimates.summary_frame(simultaneous=True, null=null)["pvalue"], alpha, 1e-3
        )

    def test_indexing_and_vector_operands(self, res):
        estimates = res.lorenz([0.2, 0.5, 0.8])
        pd.testing.assert_series_equal(estimates[1:].params, estimates.params[1:])
        assert len(estimates[estimates.params > 0.1]) == 2
        factors = np.array([1, 2, 3])
        for product in (estimates * factors, pd.Series(factors) * estimates):
            restored = pickle.loads(pickle.dumps(product))
            assert_allclose(get_limits(restored), get_limits(estimates) * factors[:, None])
        with pytest.raises(ValueError, match="3 values with 2"):
            estimates * [1, 2]
        with pytest.raises(TypeError, match="got '2'"):
            estimates * "2"


def test_compliers_are_covered_under_a_weak_instrument():
    hits = []
    for seed in range(60):
        generator = np.random.default_rng(seed)
        z, rank = np.arange(200) < 101, generator.random(200)
        treated = (rank < 0.4) | (z & (rank > 0.98))
        y = generator.normal(size=200) + 8 * (rank < 0.4) + treated
        result = ssdist.compare("y ~ 1", {"y": y, "d": treated, "z": z}, group="d", instrument="z")
        lower, upper = get_limits(result.mean(), 0.1)
        band = result.band([4], alpha=0.1, kind="pointwise").iloc[0]
        hits.append([lower <= 1 <= upper, band["lower"] <= 0 <= band["upper"]])
    assert (np.mean(hits, axis=0) > 0.85).all()  # Monte Carlo error 0.04
