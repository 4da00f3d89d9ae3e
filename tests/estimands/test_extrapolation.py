"""The calibrated mean, and the mass beyond the extreme labels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import OLSInfluence

import ssdist
from ssdist.estimands.mean_model import _fit_line, _Sample
from ssdist.estimation.knots import merge_empty_cells

ROW_COUNT, LABEL_COUNT = 4000, 200


def draw_sizes(seed=1):
    """A lognormal covariate and a standard normal error."""
    log_size, error = np.random.default_rng(seed).normal(size=(2, ROW_COUNT))
    return np.exp(1.5 * log_size), error


def make_frame(y, label_count=LABEL_COUNT, **columns):
    return pd.DataFrame({"y": np.where(np.arange(len(y)) < label_count, y, np.nan), **columns})


def fit_amounts(y, x, label_count=LABEL_COUNT, **options):
    return ssdist.fit("y ~ x", make_frame(y, label_count, x=x), folds=3, **options)


def get_values(res):
    """The values that have mass."""
    return res.masses.index[res.masses > 0].to_numpy()


@pytest.mark.parametrize("label_count", [12, 30, 200])
@pytest.mark.parametrize("transform", [np.positive, np.negative, np.log])
def test_flawless_ledger_has_exact_mean(transform, label_count):
    x = transform(draw_sizes()[0])
    res = fit_amounts(x, x, label_count, population="finite")
    assert float(res.mean()) == pytest.approx(x.mean(), abs=1e-9)


def test_flawless_ledger_has_exact_group_means_and_sum_of_columns():
    first, second = draw_sizes(1)[0], draw_sizes(2)[0]
    group = np.arange(ROW_COUNT) % 5
    frame = make_frame(first + second, first=first, second=second, group=group)
    res = ssdist.fit("y ~ first + second", frame, by="group", folds=3)
    assert_allclose(res.mean().params, pd.Series(first + second).groupby(group).mean(), rtol=1e-8)


def test_functionals_agree_with_masses():
    x, error = draw_sizes()
    y = x * np.exp(0.1 * error)
    res = fit_amounts(y, x)
    values, masses = res.masses.index.to_numpy(), res.masses.to_numpy()
    mean = masses @ values
    assert get_values(res).max() > 3 * y[:LABEL_COUNT].max()
    assert masses.min() >= 0
    assert_allclose([masses.sum(), float(res.mean())], [1, mean])
    assert_allclose(
        float(res.gini()), masses @ np.abs(values - values[:, None]) @ masses / mean / 2
    )
    top_masses = np.diff(np.minimum(masses[::-1].cumsum(), 0.01), prepend=0)
    assert_allclose(float(res.top_share(0.01)), top_masses @ values[::-1] / mean)


def test_band_and_probabilities_have_one_standard_error():
    x, error = draw_sizes()
    res = fit_amounts(x * np.exp(0.5 * error), x)
    points = res.quantile([0.1, 0.5, 0.8]).params.to_numpy()
    band = res.band(points, kind="pointwise", alpha=0.05)
    assert_allclose(band[["lower", "upper"]], res.probability(upper=points).conf_int(), rtol=1e-6)


def test_lognormal_design_error_and_coverage():
    errors, quantile_errors, covered = [], [], []
    for seed in range(40):
        x, error = draw_sizes(seed)
        y = x * np.exp(0.1 * error)
        res = fit_amounts(y, x, population="finite")
        mean, results = res.mean(), (res, res.labeled_only)
        lower, upper = mean.conf_int(0.1).iloc[0]
        covered.append(lower <= y.mean() <= upper)
        errors.append([float(mean) - y.mean(), y[:LABEL_COUNT].mean() - y.mean()])
        quantile_errors.append([float(r.quantile(0.999)) / np.quantile(y, 0.999) for r in results])
    mse, labeled_only_mse = np.mean(np.square(errors), axis=0)
    assert mse < 0.02 * labeled_only_mse
    mse, labeled_only_mse = np.mean(np.log(quantile_errors) ** 2, axis=0)
    assert mse < 0.25 * labeled_only_mse
    assert np.mean(covered) >= 0.8  # two Monte Carlo errors below 0.90


def test_multiplicative_response_is_extrapolated():
    (x, error), rate = draw_sizes(1), np.log(draw_sizes(2)[0]) / 1.5
    y = x * np.exp(rate + 0.05 * error)
    res = ssdist.fit("y ~ x + rate", make_frame(y, x=x, rate=rate), folds=3)
    assert float(res.mean()) == pytest.approx(y.mean(), rel=0.03)
    assert y[:LABEL_COUNT].mean() != pytest.approx(y.mean(), rel=0.1)


def test_concave_response_is_not_extrapolated_linearly():
    x, error = draw_sizes()
    y = 8 + np.log(x) + 0.1 * error
    res = fit_amounts(y, x)
    assert float(res.mean()) == pytest.approx(y.mean(), abs=0.03)
    assert float(res.quantile(0.999)) < y.max() + 1


@pytest.mark.parametrize("step", [1, 5, 0.25])
def test_values_stay_on_the_labels_lattice(step):
    x = draw_sizes()[0]
    y = step * np.random.default_rng(0).poisson(3 * x).astype(float)
    values = get_values(fit_amounts(y, x))
    assert values.max() > y[:LABEL_COUNT].max()
    assert values.min() == 0
    assert_allclose(values / step, np.round(values / step))


def test_no_value_passes_a_point_mass_a_bound_or_a_rating_scale():
    x, error = draw_sizes()
    y = x * np.exp(0.1 * error)
    assert get_values(fit_amounts(np.minimum(y, 10), x)).max() == 10
    limit = 1.5 * y[:LABEL_COUNT].max()
    res = fit_amounts(np.minimum(y, limit), x, bounds=(0, limit))
    assert get_values(res).max() == limit
    assert float(res.mean()) == pytest.approx(np.minimum(y, limit).mean(), rel=0.06)
    ratings = np.minimum(np.round(10 * y / y[:LABEL_COUNT].max()), 10)
    assert set(get_values(fit_amounts(ratings, x))) <= set(ratings[:LABEL_COUNT])


def test_groups_take_only_labeled_values_of_a_rating():
    x, error = draw_sizes()
    y = np.clip(np.round(3 + np.log(x) + 0.5 * error), 1, 5)
    frame = make_frame(y, x=np.log(x), group=np.arange(ROW_COUNT) % 20)
    res = ssdist.fit("y ~ x", frame, by="group", folds=3)
    assert {value for group in res.groups.values() for value in get_values(group)} <= set(y)


def test_miscoded_covariate_in_the_pool_barely_moves_the_mean():
    x, error = draw_sizes()
    x = np.log(x)
    expected = fit_amounts(x + error, x).mean()
    actual = fit_amounts(x + error, np.append(x[:-1], 999_999)).mean()
    assert float(actual) == pytest.approx(float(expected), abs=0.3 * expected.bse.iloc[0])


def test_stream_gives_the_same_tail():
    x, error = draw_sizes()
    frame = make_frame(x * np.exp(0.3 * error), x=x)
    expected = ssdist.fit("y ~ x", frame, folds=3).masses
    chunks = (frame.iloc[start : start + 500] for start in range(LABEL_COUNT, ROW_COUNT, 500))
    actual = ssdist.fit("y ~ x", frame.iloc[:LABEL_COUNT], unlabeled=chunks, folds=3).masses
    assert_allclose(actual.index, expected.index, rtol=0.05)
    assert actual @ actual.index == pytest.approx(expected @ expected.index, rel=0.01)


@settings(max_examples=10)
@given(st.integers(0, 100), st.sampled_from([1e-9, -1, 1e9]))
def test_skewed_fit_is_equivariant_under_scaling_of_the_covariate(seed, factor):
    x, error = draw_sizes(seed)
    y = x * np.exp(0.3 * error) - 1
    expected, actual = (fit_amounts(y, column).mean() for column in (x, factor * x))
    assert float(actual) == pytest.approx(float(expected), abs=0.05 * expected.bse.iloc[0])


@pytest.mark.parametrize("grid", [np.geomspace(1, 1e8, 40), np.linspace(-100, 1000, 23), [1e9]])
def test_grid_points_carry_no_mass(grid):
    x, error = draw_sizes()
    y = np.exp(0.3 * np.log(x) + 0.3 * error)
    assert not set(get_values(fit_amounts(y, x, grid=grid))) & set(grid)


def test_merge_empty_cells_keeps_one_knot_between_labels():
    knots = np.array([-5, 1, 1.5, 1.8, 2.5, 4, 9])
    assert merge_empty_cells(knots, np.array([4, 1, 2, 2.0])).tolist() == [1.5, 2.5]


def test_line_has_the_regression_estimators_weights_and_deleted_residuals():
    rng = np.random.default_rng(0)
    Z, y, shift = rng.lognormal(size=(30, 2)), rng.normal(size=30), np.array([0.5, -0.2])
    sample = _Sample(np.ones(30), np.zeros(30, dtype=int), np.array([30]), None)
    Z, y = sample.center(Z), sample.center(y)
    line = _fit_line(sample, y, Z, Z, shift[None])
    reference = sm.OLS(y, sm.add_constant(Z)).fit()
    deleted = OLSInfluence(reference).resid_press * 29 / 30
    g_weights = 30 * np.append(1, shift) @ np.linalg.pinv(reference.model.exog)
    assert_allclose(line.slopes, reference.params[1:])
    assert_allclose(line.residuals, sample.center(deleted))
    assert_allclose(line.jackknife_residuals, sample.center(g_weights * deleted))


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "weight"},
        {"cluster": "site"},
        {"strata": "stratum", "weights": "weight"},
        {"label_prob": "prob", "population": "finite"},
    ],
    ids=str,
)
def test_flawless_ledger_is_exact_under_every_design(options):
    x, rng = draw_sizes()[0], np.random.default_rng(0)
    prob = np.clip(0.02 * x, 0.02, 1) if "label_prob" in options else np.full(ROW_COUNT, 0.05)
    frame = pd.DataFrame({"y": np.where(rng.random(ROW_COUNT) < prob, x, np.nan), "x": x})
    frame = frame.assign(
        prob=prob,
        weight=rng.uniform(1, 3, ROW_COUNT),
        site=frame.index // 8,
        stratum=frame.index % 3,
    )
    res = ssdist.fit("y ~ x", frame, folds=3, **options)
    expected = np.average(x, weights=frame["weight"] if "weights" in options else None)
    assert float(res.mean()) == pytest.approx(expected, rel=1e-9)
    assert get_values(res).max() == pytest.approx(x.max(), rel=0.3)


def test_population_frame_extrapolates_a_survey():
    x = draw_sizes()[0]
    survey = pd.DataFrame({"y": x, "x": x, "weight": ROW_COUNT / LABEL_COUNT}).head(LABEL_COUNT)
    res = ssdist.fit("y ~ x", survey, weights="weight", population=pd.DataFrame({"x": x}), folds=3)
    assert float(res.mean()) == pytest.approx(x.mean(), rel=1e-9)
    assert get_values(res).max() == pytest.approx(x.max(), rel=0.1)


def test_standard_error_grows_with_the_total_beyond_the_labels():
    x, error = draw_sizes()
    y, is_pool = x * np.exp(0.3 * error), np.arange(ROW_COUNT) >= LABEL_COUNT
    largest = x[:LABEL_COUNT].max()
    within, beyond = (
        fit_amounts(y, np.where(is_pool, np.minimum(x, limit), x), population="finite").mean()
        for limit in (largest, np.inf)
    )
    assert 1.05 * within.bse.iloc[0] < beyond.bse.iloc[0]


def test_steep_line_stops_at_the_bounds():
    x = np.append(np.linspace(0, 0.2, 30), np.tile([0.0, 0.05, 0.1, 0.15, 1.0], 200))
    y = 1.0 * (x > 0.1)
    res = fit_amounts(y, x, 30, label_prob="uniform")
    assert float(res.mean()) == pytest.approx(y.mean(), abs=0.1)
