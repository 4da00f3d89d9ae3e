"""Settings and fixtures for the tests and the doctests."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from scipy.stats import norm
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")
threadpool_limits(1)  # the tests already run one process for each core
settings.register_profile("quick", max_examples=15, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--full-matrix", action="store_true", help="run every cell of tests/matrix, not a subset"
    )


class FixedNormalLearner:
    """Y is normal with mean X[:, 0] and standard deviation ``scale``; fit is a no-op."""

    def __init__(self, scale=0.5):
        self.scale = scale

    def fit(self, X, y):
        return self

    def cdf(self, X, grid):
        return norm.cdf(grid, X[:, :1], self.scale)


@pytest.fixture
def fixed_learner():
    return FixedNormalLearner()


@pytest.fixture
def frame():
    """200 labeled rows of 1,000, with covariates of several kinds."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=1000)
    region = rng.choice(["East", "North", "South"], 1000)
    count = rng.integers(0, 30, 1000)
    y = x + (region == "North") + 0.03 * count + 0.5 * rng.normal(size=1000)
    y[200:] = np.nan
    return pd.DataFrame({"y": y, "x": x, "region": region, "count": count})


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
