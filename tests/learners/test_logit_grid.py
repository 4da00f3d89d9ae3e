import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

from ssdist import datasets
from ssdist.learners.logit_grid import LogitGrid

LINKS = {
    "logit": sm.families.links.Logit,
    "probit": sm.families.links.Probit,
    "cloglog": sm.families.links.CLogLog,
}


@pytest.fixture
def sample():
    generator = np.random.default_rng(0)
    X = generator.normal([0, 50, -3], [1, 10, 0.1], size=(600, 3))
    return X, X @ [1, 0.05, 0] + generator.logistic(size=600)


@pytest.mark.parametrize("link", LINKS)
def test_without_a_penalty_equals_glm_of_statsmodels(sample, link):
    X, y = sample
    learner = LogitGrid(link, penalty=0).fit(X, y)
    threshold = learner.thresholds_[8]
    family = sm.families.Binomial(LINKS[link]())
    expected = sm.GLM(y <= threshold, sm.add_constant(X), family).fit(tol=1e-12)
    model = learner.model(threshold)
    np.testing.assert_allclose((model.params - expected.params) / expected.bse, 0, atol=2e-3)
    np.testing.assert_allclose(model.bse, expected.bse, rtol=1e-3)
    assert model.llf == pytest.approx(expected.llf)


def test_a_given_penalty_is_ridge_on_standardized_columns(sample):
    from sklearn.linear_model import LogisticRegression

    X, y = sample
    Z, binary = (X - X.mean(axis=0)) / X.std(axis=0), y > 2.5
    expected = LogisticRegression(alpha=40, tol=1e-10).fit(Z, binary).predict_proba(Z)[:, :1]
    G = LogitGrid(penalty=40).fit(X, binary).cdf(X, np.array([0.5]))
    np.testing.assert_allclose(G, expected, atol=1e-4)


def test_glm_results_match_predictions(sample):
    X, y = sample
    learner = LogitGrid()
    learner.feature_names = ["constant", "age", "income", "noise"]
    X = np.column_stack([np.ones(len(X)), X])
    learner = pickle.loads(pickle.dumps(learner.fit(X, y)))
    model = learner.model(2.5)
    assert list(model.params.index[:3]) == ["Intercept", "age", "income"]
    assert "income" in model.summary().as_text()
    G = learner.cdf(X, np.array([2.5]))[:, 0]
    # Only rows whose regressions cross are rearranged.
    assert np.isclose(G, model.fittedvalues).mean() > 0.9
    with pytest.raises(ValueError, match="both sides"):
        learner.model(y.max())


def test_finds_a_sparse_signal_among_many_columns():
    study = datasets.linear(900, 1000, p=100)
    X, y = study.data.drop(columns="y").to_numpy(), study.data["y"].to_numpy()
    G = LogitGrid().fit(X[:900], y[:900]).cdf(X[900:], study.grid)
    assert np.mean((G - study.oracle.cdf(X[900:], study.grid)) ** 2) < 0.0015


def test_slopes_may_change_sign_across_thresholds():
    generator = np.random.default_rng(0)
    X = np.column_stack([generator.integers(2, size=3000), generator.normal(size=(3000, 5))])
    y = np.where(X[:, 0] == 1, 3, 1) * generator.logistic(size=3000)
    rows, grid = np.eye(2, 6), np.array([-3.0, -1, 1, 3])
    np.testing.assert_allclose(
        LogitGrid().fit(X, y).cdf(rows, grid), expit(grid / [[3], [1]]), atol=0.04
    )


def test_without_covariates_equals_ecdf(sample):
    X, y = sample
    grid = np.linspace(y.min() - 1, y.max() + 1, 200)
    G = LogitGrid().fit(X[:, :0], y).cdf(X[:1, :0], grid)
    np.testing.assert_allclose(G[0], (y[:, None] <= grid).mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("penalty", [None, 0])
def test_separated_collinear_data_give_a_sharp_monotone_cdf(sample, link, penalty):
    x = sample[0][:, 0]
    learner = LogitGrid(link, penalty=penalty).fit(np.column_stack([x, x, -x]), x)
    rows = np.array([-1e6, -0.5, 0.5, 1e6])[:, None] * [1, 1, -1]
    G = learner.cdf(rows, np.linspace(-10, 10, 401))
    assert (np.diff(G) >= -1e-12).all()
    np.testing.assert_allclose(G[:, [0, 200, 400]], [[0, 1, 1]] * 2 + [[0, 0, 1]] * 2, atol=0.01)


@pytest.mark.parametrize("options", [{"link": "log"}, {"thresholds": 1}, {"penalty": -1}])
def test_invalid_option_raises_with_its_name(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        LogitGrid(**options)
