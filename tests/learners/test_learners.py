import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ssdist
from ssdist.learners import Forest, LocationScale
from ssdist.learners.index import _fit_antitonic
from ssdist.learners.protocol import sum_cdf
from ssdist.learners.registry import LEARNER_REGISTRY
from ssdist.numerics.scaling import Standardizer
from ssdist.numerics.selection import select_columns

LEARNERS = {name: make for name, make in LEARNER_REGISTRY.items() if name != "engression"}
LEARNERS |= {
    "forest": lambda: Forest(trees=8),
    "normal": lambda: LocationScale("normal"),
    "t": lambda: LocationScale("t", "normal_scores"),
}


def make_degenerate_datasets():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(160, 4))
    y = X[:, 0] + 0.5 * rng.normal(size=160)
    return {
        "regular": (X, y),
        "collinear": (np.c_[X, X[:, 0], X.sum(axis=1), np.ones(160)], y),
        "constant columns": (np.ones((160, 2)), y),
        "separation": (X, 1.0 * (X[:, 0] > 0)),
        "exact": (X, X[:, 0]),
        "constant y": (X, np.full(160, 3.0)),
        "one nonzero": (X, 1.0 * (np.arange(160) == 7)),
        "wide": (np.c_[X, rng.normal(size=(160, 400))], y),
        "tiny": (X[:9], y[:9]),
        "heavy tails": (X**7, np.exp(6 * y)),
        "extreme scales": (X * [1e-12, 1e12, 1, 1] + [0, 0, 1e9, 0], 1e-12 * y),
    }


@pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
def test_every_learner_gives_a_cdf_that_is_a_fixed_function_of_the_row(make):
    for name, (X, y) in make_degenerate_datasets().items():
        learner = pickle.loads(pickle.dumps(make().fit(X, y)))
        grid = np.unique([y.min() - 1, *np.percentile(y, [10, 50, 90]), y.max() + 1])
        rows = np.vstack([X[:8], 50 * X[:2]])
        G = learner.cdf(rows, grid)
        assert ((G > -1e-9) & (G < 1 + 1e-9)).all(), name
        assert (np.diff(G) > -1e-9).all(), name
        assert_allclose(learner.cdf(rows[3:5], grid), G[3:5], atol=1e-9, err_msg=name)
        weights = np.arange(10.0)
        assert_allclose(sum_cdf(learner, rows, grid, weights), weights @ G, atol=1e-7, err_msg=name)


@pytest.mark.filterwarnings("ignore::ssdist.InferenceWarning")
@pytest.mark.parametrize(
    ("X", "y"), make_degenerate_datasets().values(), ids=make_degenerate_datasets()
)
def test_auto_fits_degenerate_inputs(X, y):
    X, y = np.tile(X, (2, 1)), np.tile(y, 2)
    frame = pd.DataFrame(X).add_prefix("x")
    res = ssdist.fit("y ~ .", frame.assign(y=y), unlabeled=frame, folds=3)
    assert_allclose(res.cdf(y), stats.ecdf(y).cdf.evaluate(y), atol=0.15)
    # A constant response gives its interval no scale.
    assert np.isfinite(res.mean().conf_int()).all(axis=None) == bool(np.ptp(y))


@pytest.mark.parametrize(
    "learner",
    [
        *(make() for make in LEARNERS.values()),
        make_pipeline(StandardScaler(), Ridge()),
        RandomForestRegressor(10, min_samples_leaf=5),
        ["auto", "logit_grid", Ridge()],
    ],
    ids=[*LEARNERS, "pipeline", "unseeded forest", "stack"],
)
def test_every_learner_gains_reproducibly(learner):
    study = ssdist.datasets.linear(400, 4000, p=3)
    first, second = (
        ssdist.fit("y ~ .", study.data, learner=learner, folds=4, n_jobs=n) for n in (1, 2)
    )
    bound = ssdist.fit("y ~ .", study.data, learner=study.oracle).effective_n
    assert first.effective_n == second.effective_n
    assert 0.75 * bound < first.effective_n < 1.03 * bound


@pytest.mark.parametrize(
    "study",
    [ssdist.datasets.linear(p=500, n_unlabeled=3000), ssdist.datasets.nonlinear()],
    ids=["wide", "nonlinear"],
)
def test_auto_reaches_88_percent_of_oracle_efficiency(study):
    auto, oracle = (ssdist.fit("y ~ .", study.data, learner=x) for x in ("auto", study.oracle))
    assert auto.effective_n > 0.88 * oracle.effective_n


@pytest.mark.parametrize(
    ("signal", "p", "member", "gain"),
    [
        (lambda X: np.sign(X[:, 0] * X[:, 1]) * (X[:, 2] > 0), 4, "trees", 1.3),
        (lambda X: X.sum(axis=1) / 20, 400, "ridge", 1.15),
    ],
)
def test_auto_selects_trees_and_ridge(signal, p, member, gain):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, p))
    y = np.where(np.arange(4000) < 500, signal(X) + 0.2 * rng.normal(size=4000), np.nan)
    res = ssdist.fit("y ~ .", pd.DataFrame(X).add_prefix("x").assign(y=y), folds=5)
    assert res.learner_weights[member] > 0.3
    assert res.effective_n > gain * 500
    assert set(ssdist.fit("y ~ .", ssdist.datasets.linear(500, 500, p=4).data).models) == {
        "additive",
        "index",
    }


@pytest.mark.parametrize("p", [1, 2])
def test_one_extreme_label_does_not_remove_the_gain(p):
    frame = ssdist.datasets.linear(500, 5000, p=p).data
    expected = ssdist.fit("y ~ .", frame).effective_n
    frame.loc[0, "y"] = 1e12
    assert ssdist.fit("y ~ .", frame).effective_n > 0.9 * expected


def test_uninformative_learner_gets_zero_weight(frame, fixed_learner):
    frame["noise"] = np.random.default_rng(5).normal(size=1000)
    res = ssdist.fit("y ~ noise", frame, learner=fixed_learner)
    assert res.effective_n == pytest.approx(200)
    assert ssdist.fit("y ~ noise", frame, learner=fixed_learner, tune=False).effective_n < 150


def test_the_tuned_weight_is_covariance_over_variance(fixed_learner):
    frame = ssdist.datasets.linear(2000, 2000, p=1, noise=1).data
    grid = np.linspace(-2, 2, 9)
    Q = frame["y"].to_numpy()[:2000, None] <= grid
    G = fixed_learner.cdf(frame[["x1"]].to_numpy()[:2000], grid)
    weight = np.sum((Q - Q.mean(axis=0)) * G) / np.sum(2000 * G.var(axis=0))
    res = ssdist.fit("y ~ x1", frame, learner=fixed_learner, grid=grid)
    assert res.learner_weights.iloc[0] == pytest.approx(weight, rel=0.005)


@pytest.mark.parametrize(
    ("cdf", "message"),
    [
        (lambda X, grid: np.full((len(X), len(grid)), np.nan), "NaN"),
        (lambda X, grid: np.zeros(len(X)), "shape"),
        (lambda X, grid: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_learner_error_names_learner_and_fold(frame, cdf, message):
    broken = type("Custom", (), {"fit": lambda self, X, y: self, "cdf": staticmethod(cdf)})
    with pytest.raises(ValueError, match=f"learner 'Custom' failed in fold 1: .*{message}"):
        ssdist.fit("y ~ x", frame, learner=broken())
    with pytest.raises(TypeError, match="not a class"):
        ssdist.fit("y ~ x", frame, learner=broken)


def test_location_scale_exposes_statsmodels_results():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    y = 1 + 2 * X[:, 0] + np.exp(0.5 * X[:, 1]) * rng.normal(size=4000)
    learner = LocationScale("normal").fit(X, y)
    assert_allclose(learner.mean_model.params, [1, 2, 0], atol=0.06)
    assert learner.scale_model.params["x2"] == pytest.approx(0.5, abs=0.04)
    location, scale = learner._predict_location_scale(X)
    assert_allclose(location, learner.mean_model.predict(sm.add_constant(X)))
    assert_allclose(scale, learner.scale_model.fittedvalues, rtol=2e-3)
    grid = np.array([-1.0, 1, 4])
    truth = stats.norm.cdf(grid, 1 + 2 * X[:, :1], np.exp(0.5 * X[:, 1:]))
    assert np.abs(learner.cdf(X, grid) - truth).mean() < 0.01
    assert "WLS" in str(learner.summary())


def test_selection_finds_a_sparse_signal_among_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3000))
    selected = select_columns(
        Standardizer.fit(X)(X), X[:, 10:15].sum(axis=1) + rng.normal(size=200)
    )
    assert set(range(10, 15)) <= set(selected)
    assert len(selected) <= 7


def test_isotonic_fit_equals_scikit_learns():
    rng = np.random.default_rng(0)
    totals, fractions = rng.uniform(1, 5, 20), rng.random((20, 3))
    expected = [
        IsotonicRegression(increasing=False).fit_transform(
            np.arange(20), column, sample_weight=totals
        )
        for column in fractions.T
    ]
    assert_allclose(_fit_antitonic(fractions * totals[:, None], totals).T, expected)
