"""Each correction of the mean's line and of the modeled tail, on data that need it.

A test with a fixed seed and one sample is a regression test: the correction decides its outcome.
"""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import ssdist

ROW_COUNT = 2000
LABEL_COUNT = 100
ALPHA = 0.1


def draw_amounts(seed, sigma=1.0, noise=0.1, power=1.0):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, sigma, ROW_COUNT)
    return x, x**power * rng.lognormal(0, noise, ROW_COUNT)


def fit_population(y, label_count=LABEL_COUNT, *, options=None, **covariates):
    labels = np.where(np.arange(len(y)) < label_count, y, np.nan)
    formula = "y ~ " + " + ".join(covariates)
    data = covariates | {"y": labels}
    return ssdist.fit(formula, data, folds=2, population="finite", **(options or {}))


def get_limits(estimates):
    return estimates.conf_int(ALPHA).to_numpy()[0]


def is_covered(estimates, expected):
    lower, upper = get_limits(estimates)
    return lower <= expected <= upper


class TestModeledValues:
    def test_four_labels_at_a_top_code_end_the_tail(self):
        x, uncapped = draw_amounts(0, noise=0.2)
        top_code = np.sort(uncapped[:LABEL_COUNT])[-4]
        res = fit_population(np.minimum(uncapped, top_code), x=x)
        assert float(res.quantile(0.999)) == top_code

    def test_tail_of_a_top_coded_response_shrinks_toward_the_top_code(self):
        x, uncapped = draw_amounts(0, noise=0.2)
        top_code = np.sort(uncapped[:LABEL_COUNT])[-3]
        estimate = float(fit_population(np.minimum(uncapped, top_code), x=x).quantile(0.999))
        assert estimate < (top_code + np.quantile(uncapped, 0.999)) / 2

    def test_tail_of_counts_is_on_the_integers(self):
        x, _ = draw_amounts(0)
        y = np.random.default_rng(1).poisson(2 * x)
        values = fit_population(y, x=x).masses.index.to_numpy(dtype=float)
        assert values.max() > y[:LABEL_COUNT].max()
        assert_allclose(values, values.round())

    @pytest.mark.parametrize("seed", range(3))
    def test_additive_errors_do_not_grow_with_the_prediction(self, seed):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(0, 1.5, 3000)
        y = x + rng.normal(size=3000)
        assert fit_population(y, x=x).masses.index.max() == pytest.approx(y.max(), rel=0.06)

    def test_tail_that_the_line_does_not_explain_has_only_labeled_values(self):
        x, y = draw_amounts(0)
        y[np.argsort(x[:LABEL_COUNT])[:3]] = [40, 50, 60]
        y[LABEL_COUNT::33] = 50
        assert np.isin(fit_population(y, x=x).masses.index, y[:LABEL_COUNT]).all()

    def test_largest_labels_absorb_more_of_the_mean_shift_than_under_a_linear_tilt(self):
        rng = np.random.default_rng(1)
        x, error = rng.normal(size=(2, 4000))
        result = fit_population(np.exp(0.45 * x + 0.22 * error), 400, x=x)
        values = result.masses.index.to_numpy()
        raw_masses = np.diff(result.cdf(values, rearrange=False), prepend=0)
        deviations = values - raw_masses @ values
        shifts = (result.masses.to_numpy() - raw_masses) * deviations
        # A tilt that is linear in y divides the shift in proportion to the variance's terms.
        variance_terms = raw_masses * deviations**2
        linear_share = variance_terms[-6:].sum() / variance_terms.sum()
        assert shifts[-6:].sum() / shifts.sum() > 1.3 * linear_share


class TestMeanEstimate:
    def test_plane_stops_at_the_bound(self):
        first, second = np.random.default_rng(0).lognormal(0, 1.5, (2, ROW_COUNT))
        bound = 1.05 * (first + second)[:LABEL_COUNT].max()
        y = np.minimum(first + second, bound)
        result = fit_population(y, first=first, second=second, options={"bounds": (0, bound)})
        assert float(result.mean()) == pytest.approx(y.mean(), rel=0.005)

    def test_outlying_large_label_moves_the_mean_less_than_least_squares(self):
        errors = []
        for seed in range(8):
            x, y = draw_amounts(seed)
            y[x[:LABEL_COUNT].argmax()] *= 4
            line = np.polynomial.Polynomial.fit(x[:LABEL_COUNT], y[:LABEL_COUNT], 1)
            errors.append([float(fit_population(y, x=x).mean()), line(x.mean())] - y.mean())
        error_norm, least_squares_error_norm = np.linalg.norm(errors, axis=0)
        assert error_norm < 0.8 * least_squares_error_norm


class TestUncertainty:
    @pytest.mark.parametrize("seed", [10, 13])
    def test_mean_of_a_convex_response_is_covered(self, seed):
        x, y = draw_amounts(seed, power=1.4)
        assert is_covered(fit_population(y, x=x).mean(), y.mean())

    @pytest.mark.parametrize("seed", range(3))
    def test_mean_is_covered_under_a_cap_beyond_the_labels(self, seed):
        x, y = draw_amounts(seed, sigma=1.5, noise=0.05)
        y = np.minimum(y, 1.2 * y[:LABEL_COUNT].max())
        assert is_covered(fit_population(y, x=x).mean(), y.mean())

    def test_mean_is_covered_when_a_detached_covariate_value_is_real(self):
        x, y = draw_amounts(0, sigma=0.5)
        x[-1] = y[-1] = 2000
        assert is_covered(fit_population(y, x=x).mean(), y.mean())

    def test_accurate_predictions_remove_most_of_the_allowance_for_a_long_tail(self):
        x, y = draw_amounts(3, noise=0.02)
        mean = fit_population(y, x=x).mean()
        assert is_covered(mean, y.mean())
        assert np.ptp(get_limits(mean)) < np.ptp(get_limits(mean.labeled_only)) / 4

    def test_standard_error_is_that_of_the_line_at_the_population_mean(self):
        x, error = np.random.default_rng(1).normal(size=(2, 3000))
        x[:40] += 1.5
        y = x + error
        mean = fit_population(y, 40, x=x, options={"label_prob": "uniform"}).mean()
        line = sm.OLS(y[:40], sm.add_constant(x[:40])).fit(cov_type="HC3")
        assert_allclose(mean.bse, line.t_test([1, x.mean()]).sd.item(), rtol=0.1)

    def test_variance_of_probabilities_matches_their_error_under_accurate_predictions(self):
        points = np.linspace(-1.5, 1.5, 13)
        variances = []
        errors = []
        for rng in map(np.random.default_rng, range(20)):
            x = rng.normal(size=3000)
            y = x + 0.05 * rng.normal(size=3000)
            estimates = fit_population(y, 30, x=x).probability(upper=points)
            variances.append(estimates.bse**2)
            errors.append(estimates.params - (y[:, None] <= points).mean(axis=0))
        assert np.mean(variances) == pytest.approx(np.mean(np.square(errors)), rel=0.25)
