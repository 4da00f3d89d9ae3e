import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import ssdist
from ssdist.estimation import crossfit
from ssdist.estimation.stacking import compute_stack_weights
from ssdist.learners.univariate import UnivariateSpline
from ssdist.numerics.quantile_bins import QuantileBins


def test_spline_recovers_a_curve_with_a_varying_scale():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 2000, 1))
    y = np.exp(rng.normal(np.sin(2 * x), 0.3 * np.exp(x / 2)))[:, 0]
    grid = np.quantile(y, np.linspace(0.05, 0.95, 19))
    truth = stats.norm.cdf(np.log(grid), np.sin(2 * new), 0.3 * np.exp(new / 2))
    assert np.mean((UnivariateSpline().fit(x, y).cdf(new, grid) - truth) ** 2) < 0.001


def make_degenerate_columns():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    is_first = np.arange(500) < 3
    return {
        "constant x": (np.ones(500), noise),
        "one nonzero x": (1.0 * (np.arange(500) == 0), noise),
        "binary x and y": (1.0 * (x > 0), 1.0 * (x > 0)),
        "rare y": (x, 1.0 * is_first),
        "exact": (x, x),
        "heavy tails": (x**15, np.exp(20 * (x + noise))),
        "extreme scales": (1e9 + 1e-3 * x, 1e-12 * (x + noise)),
    }


@pytest.mark.filterwarnings("ignore::ssdist.InferenceWarning")
@pytest.mark.parametrize("name", make_degenerate_columns())
def test_auto_fits_one_degenerate_column(name):
    x, y = make_degenerate_columns()[name]
    res = ssdist.fit("y ~ x", {"x": x, "y": y}, unlabeled={"x": x[::2]}, folds=3)
    assert set(res.models) == {"spline", "index"}
    assert_allclose(res.cdf(y), stats.ecdf(y).cdf.evaluate(y), atol=0.04)
    assert np.isfinite(res.predict({"x": x})).all(axis=None)


def test_lookup_table_equals_the_learners_it_tabulates():
    frame = ssdist.datasets.linear(500, 3000, p=1).data
    frame["x1"] = frame["x1"].round().clip(-2, 2)  # so that the bins are exact
    grid, X = np.linspace(-1.5, 1.5, 7), frame[["x1"]].to_numpy()
    res = ssdist.fit("y ~ x1", frame, grid=grid, tune=False, folds=3)
    G = np.mean([m.cdf(X, grid) for models in res.models.values() for m in models], axis=0)
    held_out = np.empty((500, len(grid)))
    for row, fold in enumerate(res._conditional.fitter.folds.labeled):
        held_out[row] = np.mean([m[fold].cdf(X[[row]], grid) for m in res.models.values()], axis=0)
    population_mean = np.vstack([held_out, G[500:]]).mean(axis=0)
    expected = res.labeled_only.cdf(grid) + population_mean - held_out.mean(axis=0)
    assert_allclose(res.cdf(grid, rearrange=False), expected)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(0, 3), st.booleans())
def test_bin_totals_equal_sums_over_the_assigned_rows(seed, decimals, has_equal_weights):
    rng = np.random.default_rng(seed)
    bins = QuantileBins.from_values(rng.normal(size=200).round(decimals), 30)
    x = np.append(2 * rng.normal(size=100).round(decimals), bins.edges)
    weights = np.full(len(x), 2.0) if has_equal_weights else rng.random(len(x))
    expected = weights @ (bins.assign(x)[:, None] == np.arange(len(bins.centers)))
    assert_allclose(bins.sum_weights(x, weights), expected)


@pytest.mark.parametrize(
    ("labeled_count", "p", "options", "fold_count"),
    [
        (499, 1, {}, 10),
        (500, 1, {}, 5),
        (4000, 1, {}, 3),
        (500, 1, {"cluster": "site"}, 10),
        (500, 1, {"folds": 4}, 4),
        (500, 1, {"learner": "location_scale"}, 10),
        (500, 101, {}, 10),
    ],
)
def test_default_fold_count(labeled_count, p, options, fold_count):
    frame = ssdist.datasets.linear(labeled_count, 200, p=p).data
    res = ssdist.fit("y ~ . - site", frame.assign(site=frame.index // 2), **options)
    assert {len(models) for models in res.models.values()} == {fold_count}


@pytest.mark.parametrize("p", [1, 2])
def test_tuning_on_a_subsample_leaves_the_other_rows_predicted(monkeypatch, p):
    frame = ssdist.datasets.linear(1000, 3000, p=p).data
    expected = ssdist.fit("y ~ .", frame, folds=2).effective_n
    monkeypatch.setattr(crossfit, "_MAX_TUNING_ROW_COUNT", 400)
    assert ssdist.fit("y ~ .", frame, folds=2).effective_n == pytest.approx(expected, rel=0.02)


def test_stack_ignores_differences_between_groups():
    groups, weights = np.arange(400) % 2, np.ones(400)
    targets = groups[:, None] + np.random.default_rng(0).normal(size=(400, 3)) / 4
    group_means = pd.DataFrame(targets).groupby(groups).transform("mean").to_numpy()
    assert compute_stack_weights(targets, [group_means], weights) == pytest.approx(1, abs=0.01)
    assert compute_stack_weights(targets, [group_means], weights, groups) == 0
