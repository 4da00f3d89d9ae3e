import pickle

import numpy as np
import pytest
from scipy.stats import norm

from ssdist import datasets
from ssdist.learners.boosted_lss import BoostedLSS


def true_location(X):
    return 2 * np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2]


def true_scale(X):
    return 0.5 * np.exp(0.6 * X[:, 3])


def compute_mse(G, truth):
    return np.mean((G - truth) ** 2)


@pytest.fixture
def additive():
    generator = np.random.default_rng(0)
    X, new = generator.normal(size=(2, 1000, 10))
    y = generator.normal(true_location(X), true_scale(X))
    return X, y, new, np.quantile(y, np.linspace(0.02, 0.98, 25))


def test_recovers_curves_and_a_varying_scale(additive):
    X, y, new, grid = additive
    truth = norm.cdf(grid, true_location(new)[:, None], true_scale(new)[:, None])
    learner = pickle.loads(pickle.dumps(BoostedLSS().fit(X, y)))
    assert compute_mse(learner.cdf(new, grid), truth) < 0.004
    assert compute_mse(BoostedLSS(splines=False).fit(X, y).cdf(new, grid), truth) > 0.05
    assert compute_mse(BoostedLSS(max_steps=1).fit(X, y).cdf(new, grid), truth) > 0.02


@pytest.mark.parametrize(("p", "limit"), [(100, 0.002), (500, 0.008)])
@pytest.mark.parametrize("transform", [np.positive, np.exp])
def test_is_near_the_oracle_on_the_linear_design(p, limit, transform):
    study = datasets.linear(900, 1000, p=p)
    X, y = study.data.drop(columns="y").to_numpy(), study.data["y"].to_numpy()
    G = BoostedLSS().fit(X[:900], transform(y[:900])).cdf(X[900:], transform(study.grid))
    assert compute_mse(G, study.oracle.cdf(X[900:], study.grid)) < limit


def test_stops_before_fitting_noise(additive):
    X, _, new, _ = additive
    y = np.random.default_rng(1).normal(size=len(X))
    assert BoostedLSS().fit(X, y).cdf(new, np.array([-1.0, 0, 1])).std(axis=0).max() < 0.02


def test_a_point_mass_does_not_collapse_the_scale(additive):
    X, _, new, _ = additive
    y = np.maximum(np.random.default_rng(1).normal(X[:, 0] - 1.5, 0.5), 0)
    truth = norm.cdf(0, new[:, :1] - 1.5, 0.5)
    assert compute_mse(BoostedLSS().fit(X, y).cdf(new, np.zeros(1)), truth) < truth.var() / 4


def test_column_order_and_units_do_not_matter(additive):
    X, y, new, grid = additive
    expected = BoostedLSS().fit(X, y).cdf(new, grid)
    np.testing.assert_allclose(BoostedLSS().fit(X[:, ::-1], y).cdf(new[:, ::-1], grid), expected)
    G = BoostedLSS().fit(X + 1e9, y * 1e-12).cdf(new + 1e9, grid * 1e-12)
    assert compute_mse(G, expected) < 1e-6


@pytest.mark.parametrize("options", [{"learning_rate": 0}, {"max_steps": 0}])
def test_invalid_option_raises_with_its_name(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        BoostedLSS(**options)
