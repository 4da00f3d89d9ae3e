import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import norm

from ssdist.learners.engression import Engression

GRID = np.linspace(-2, 2, 9)


@pytest.fixture
def sample():
    pytest.importorskip("engression")
    generator = np.random.default_rng(0)
    X = generator.normal(size=(900, 10))
    return X, generator.normal(X[:, 0] * X[:, 1], 0.5)


def test_learns_an_interaction_silently(sample, capfd):
    X, y = sample
    G = Engression().fit(X[:600], y[:600]).cdf(X[600:], GRID)
    truth = norm.cdf(GRID, X[600:, :1] * X[600:, 1:2], 0.5)
    assert np.mean((G - truth) ** 2) < truth.var(axis=0).mean() / 5
    assert capfd.readouterr() == ("", "")


def test_a_row_gets_the_same_cdf_in_any_batch(sample):
    X, y = sample
    learner = Engression(steps=50, penalty=0).fit(X, y)
    G = learner.cdf(X, GRID)
    restored = pickle.loads(pickle.dumps(learner))
    np.testing.assert_array_equal(restored.cdf(X[::-1], GRID), G[::-1])
    np.testing.assert_array_equal(restored.cdf(X[700:701], GRID), G[700:701])


def test_threads_change_neither_the_fit_nor_the_global_generator(sample):
    import torch

    def fitted_cdf(rng):
        return Engression(steps=30, penalty=0, rng=rng).fit(*sample).cdf(sample[0], GRID)

    state = torch.get_rng_state()
    serial = fitted_cdf(1)
    with ThreadPoolExecutor(3) as pool:
        first, other, repeated = pool.map(fitted_cdf, [1, 2, 1])
    np.testing.assert_array_equal(first, serial)
    np.testing.assert_array_equal(repeated, serial)
    assert not np.array_equal(other, serial)
    assert torch.equal(torch.get_rng_state(), state)


def test_import_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "engression.models", None)
    with pytest.raises(ImportError, match=r'ssdist\[engression\].*pip install "\.\[engression\]"'):
        Engression().fit(np.zeros((20, 1)), np.arange(20.0))


@pytest.mark.parametrize("options", [{"num_layer": 1}, {"learning_rate": 0}, {"penalty": -1}])
def test_invalid_option_raises_with_its_name(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        Engression(**options)
