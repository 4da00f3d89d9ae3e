import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from ssdist.numerics.descriptive import compute_centered_ranks, compute_skewness
from ssdist.numerics.tilting import compute_mass_derivative, tilt_masses


@given(st.integers(0, 1000), st.floats(0, 1), st.sampled_from([1e-100, 1, 1e100]))
def test_tilt_reaches_any_mean_within_the_values(seed, fraction, scale):
    rng = np.random.default_rng(seed)
    values = scale * np.sort(rng.lognormal(sigma=3, size=20))
    masses = rng.dirichlet(np.ones(20)) * np.append(1, rng.random(19) < 0.7)
    target_mean = values[0] + fraction * np.ptp(values)
    tilted = tilt_masses(masses / masses.sum(), values, np.sqrt(values), target_mean)
    assert tilted.min() >= 0
    assert_allclose(tilted.sum(), 1)
    assert_allclose(tilted @ values, target_mean, atol=1e-12 * values[-1])


def test_tilted_binomial_is_binomial():
    values = np.arange(11.0)
    tilted = tilt_masses(stats.binom.pmf(values, 10, 0.3), values, values, 6)
    assert_allclose(tilted, stats.binom.pmf(values, 10, 0.6), rtol=1e-9)


def test_unreachable_mean_gives_the_nearest_value():
    masses, values = np.full(3, 1 / 3), np.array([1.0, 2, 5])
    assert tilt_masses(masses, values, values, 9).tolist() == [0, 0, 1]
    assert tilt_masses(masses, values, values, -9).tolist() == [1, 0, 0]


def test_mass_derivative_equals_finite_difference():
    masses, values = np.array([0.5, 0.3, 0.2]), np.array([1.0, 2, 7])
    above, below = (
        tilt_masses(masses, values, values**2, masses @ values + h) for h in (1e-5, -1e-5)
    )
    assert_allclose(
        compute_mass_derivative(masses, values, values**2), (above - below) / 2e-5, rtol=1e-6
    )


def test_ranks_and_skewness_equal_scipys():
    values = np.random.default_rng(0).poisson(2, 50).astype(float)
    assert_allclose(compute_centered_ranks(values), (stats.rankdata(values) - 25.5) / 50)
    assert_allclose(compute_skewness(values), stats.skew(values))
