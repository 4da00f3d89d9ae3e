import dataclasses
import pickle
import subprocess
import sys
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ssdist
from ssdist.estimands.log_linear import LogLinearModel

FORMULA = "y ~ x + region + count"


@pytest.mark.parametrize("grid", [np.linspace(-1, 2, 7), np.linspace(-9, 9, 401)])
def test_untuned_cdf_equals_closed_form(frame, fixed_learner, grid):
    res = ssdist.fit("y ~ x", frame, learner=fixed_learner, grid=grid, tune=False)
    G = fixed_learner.cdf(frame[["x"]].to_numpy(), grid)
    Q = frame["y"].to_numpy()[:200, None] <= grid
    expected = G.mean(axis=0) + (Q - G[:200]).mean(axis=0)
    assert_allclose(res.cdf(grid, rearrange=False), expected, rtol=0, atol=1e-10)


def test_covariance_equals_closed_form(frame, fixed_learner):
    grid = np.array([-0.5, 0.4, 1.5])
    res = ssdist.fit("y ~ x", frame, learner=fixed_learner, grid=grid, tune=False)
    Q = frame["y"].to_numpy()[:200, None] <= grid
    G = fixed_learner.cdf(frame[["x"]].to_numpy()[:200], grid)
    expected = (0.2 * np.cov(Q.T) + 0.8 * np.cov((Q - G).T)) / 200
    assert_allclose(res.probability(upper=grid).cov_params(), expected, rtol=1e-7)
    band = res.band(grid, kind="pointwise")
    assert_allclose(band[["lower", "upper"]], res.probability(upper=grid).conf_int(), rtol=1e-6)


def test_predictions_are_out_of_fold(frame):
    predicted = []

    class LeakageCheckingLearner:
        def fit(self, X, y):
            self.training_values = set(X[:, 0])
            return self

        def cdf(self, X, grid):
            assert not self.training_values & set(X[:, 0])
            predicted.extend(X[:, 0])
            return stats.norm.cdf(grid, X[:, :1])

    ssdist.fit("y ~ x", frame, learner=LeakageCheckingLearner())
    assert sorted(predicted) == sorted(frame["x"])


@pytest.mark.parametrize(("formula", "row_count"), [(FORMULA, 200), ("y ~ 1", 1000)])
def test_fit_equals_ecdf_without_covariates_or_unlabeled_rows(frame, formula, row_count):
    res = ssdist.fit(formula, frame[:row_count])
    points = np.r_[frame["y"][:200], -5:5:50j]
    assert_allclose(res.cdf(points), stats.ecdf(frame["y"][:200]).cdf.evaluate(points), atol=1e-12)
    assert res.effective_n == pytest.approx(200)
    assert "this is the ECDF" in str(res.summary())


def test_ecdf_band_matches_kolmogorov_critical_value():
    res = ssdist.fit("y ~ 1", {"y": np.random.default_rng(0).normal(size=5000)})
    for alpha in (0.1, 0.05, 0.001):
        width = res.band(alpha=alpha)["upper"].iloc[0]
        assert width == pytest.approx(stats.kstwo.isf(alpha, 5000), rel=0.04)


def test_cdf_and_band_outside_the_sample_range(frame):
    res = ssdist.fit(FORMULA, frame)
    assert_array_equal(res.cdf([-np.inf, -1e9, np.nan, 1e9, np.inf]), [0, 0, np.nan, 1, 1])
    assert res.sf(0.3) == 1 - res.cdf(0.3)
    assert isinstance(res.cdf(0), float)
    assert res.band().index[0] == -np.inf
    for kind in ("constant", "studentized", "pointwise"):
        band = res.band([1e9, -1e9], kind=kind)
        assert band["estimate"].tolist() == [1, 0]
        assert (band["upper"] - band["lower"]).between(0.005, 0.05).all()


def test_quantiles_of_three_values():
    res = ssdist.fit("y ~ 1", {"y": np.repeat([0, 1, 2], [30, 40, 30])})
    quantiles = res.quantile([0.3, 0.4, 0.7, 0.71])
    assert quantiles.params.tolist() == [0, 1, 1, 2]
    assert set(quantiles.conf_int().to_numpy().ravel()) <= {0, 1, 2}


def test_results_depend_on_rng_and_not_on_n_jobs(frame):
    first, repeated, other = (
        ssdist.fit(FORMULA, frame, rng=rng, n_jobs=jobs) for rng, jobs in [(0, 1), (0, 2), (1, 1)]
    )
    pd.testing.assert_frame_equal(first.band(), repeated.band(), check_exact=True)
    assert not first.band().equals(other.band())


def test_results_are_immutable_and_pickle_without_the_unlabeled_rows(frame):
    formula = "y ~ bs(x, df=4) + C(region)"
    res = ssdist.fit(formula, frame)
    copy = pickle.loads(pickle.dumps(res))
    assert str(copy.summary()) == str(res.summary())
    assert float(pickle.loads(pickle.dumps(res.mean())) - copy.mean()) == 0
    larger = ssdist.fit(formula, frame, unlabeled=pd.concat([frame[200:]] * 50))
    assert len(pickle.dumps(larger)) < 1.1 * len(pickle.dumps(res))
    with pytest.raises(dataclasses.FrozenInstanceError):
        res.n_labeled = 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "forrest"}, "learner must be one of"),
        ({"learner": []}, "empty list"),
        ({"folds": 1}, "folds must be a whole number of at least 2"),
        ({"grid": [0, np.nan]}, "grid must list"),
        ({"grid": 50}, "grid must list"),
        ({"population": True}, "population must be one of"),
        ({"weights": "cuont"}, "weights= names 'cuont'.*Did you mean 'count'"),
    ],
)
def test_errors_name_the_invalid_option(frame, options, message):
    with pytest.raises(ValueError, match=message):
        ssdist.fit("y ~ x", frame, **options)


def test_fewer_than_ten_labels_raise(frame):
    for rows in (frame[191:], frame[200:]):
        with pytest.raises(ValueError, match="at least 10 labeled rows"):
            ssdist.fit(FORMULA, rows)
    assert ssdist.fit(FORMULA, frame[190:]).n_labeled == 10


def test_confidence_level_passed_as_alpha_raises(frame):
    res = ssdist.fit("y ~ 1", frame)
    for call in (res.band, res.summary, res.mean().conf_int, res.plot):
        with pytest.raises(ValueError, match=r"pass alpha=0\.05"):
            call(alpha=0.95)


def test_importing_loads_no_heavy_library():
    heavy = ["sklearn", "statsmodels", "matplotlib", "torch", "dask", "scipy.stats"]
    code = f"import sys, ssdist; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@st.composite
def generate_frames(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n = draw(st.sampled_from([12, 40, 170]))
    x = rng.normal(size=(4 * n, 3))
    z = x[:, 0] + x[:, 0] * x[:, 1] + draw(st.sampled_from([0, 0.3, 3])) * rng.normal(size=4 * n)
    y = draw(st.sampled_from([z, np.exp(z), np.round(z), np.maximum(z - 2, 0), z > 0, 0 * z]))
    return pd.DataFrame(x).add_prefix("x").assign(y=np.where(np.arange(4 * n) < n, y, np.nan))


@given(generate_frames(), st.sampled_from(["constant", "studentized", "pointwise"]))
def test_bands_are_monotone_bounded_and_nested(frame, kind):
    res = ssdist.fit("y ~ .", frame, folds=3)
    narrow, wide = (res.band(alpha=alpha, kind=kind) for alpha in (0.1, 0.002))
    ordered_limits = [
        0 * wide["lower"],
        wide["lower"],
        narrow["lower"],
        narrow["estimate"],
        narrow["upper"],
        wide["upper"],
    ]
    assert (np.diff(ordered_limits, axis=0) >= 0).all()
    assert wide["upper"].max() == narrow["estimate"].iloc[-1] == 1
    assert narrow["estimate"].is_monotonic_increasing


@given(generate_frames())
def test_intervals_are_nested(frame):
    res = ssdist.fit("y ~ .", frame, folds=3)
    table = ssdist.joint(
        res.mean(), res.std(), res.quantile([0.01, 0.5]), res.iqr(), res.probability(0)
    )
    narrow, wide = table.conf_int(0.3), table.conf_int(0.01)
    ordered_limits = np.array(
        [wide["lower"], narrow["lower"], table.params, narrow["upper"], wide["upper"]]
    )
    assert (ordered_limits[:-1] <= ordered_limits[1:]).all()
    assert narrow.loc["mean", "upper"] > narrow.loc["mean", "lower"]


@given(generate_frames(), st.sampled_from([(1e-12, 0), (1e12, 0), (1, 1e9), (3, -7)]))
def test_equivariance_and_column_order(frame, change):
    scale, shift = change
    assume(set(frame["y"].dropna()) - {0, 1})  # 0/1 labels imply bounds, and rescaled ones do not
    frame = frame.round(3) if shift > 1e6 else frame  # so that the shift itself merges no values
    # A multiplicative model depends on the origin.
    without_log_linear = patch.object(LogLinearModel, "from_labels", return_value=None)
    with without_log_linear if shift else nullcontext():
        base = ssdist.fit("y ~ .", frame, folds=3)
        transformed = ssdist.fit("y ~ .", (frame * scale + shift).iloc[:, ::-1], folds=3)
    tolerance = 1e-5 + 0.02 * base.mean().bse.iloc[0]
    assert_allclose(
        (transformed.mean().conf_int() - shift) / scale, base.mean().conf_int(), atol=tolerance
    )
    assert_allclose(transformed.band(), base.band(), atol=2e-3)
