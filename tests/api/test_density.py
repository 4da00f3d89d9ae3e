import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ssdist
from ssdist.estimands.density import _choose_bandwidth
from ssdist.inference.density_intervals import compute_density_limits
from ssdist.numerics.point_masses import find_point_masses

LEVELS = (np.arange(2000) + 0.5) / 2000


def fit_labels(y, **options):
    return ssdist.fit("y ~ 1", {"y": y}, **options)


@pytest.mark.parametrize(
    "distribution",
    [stats.norm(1e9, 3), stats.lognorm(1.5), stats.t(1), stats.expon(), stats.uniform(2, 1e-6)],
    ids=["normal", "lognormal", "cauchy", "exponential", "uniform"],
)
def test_density_of_exact_quantiles_is_near_the_truth(distribution):
    res = fit_labels(distribution.ppf(LEVELS))
    points = distribution.ppf([0.03, 0.2, 0.5, 0.8, 0.97])
    assert_allclose(res.pdf(points), distribution.pdf(points), rtol=0.08)
    assert_allclose(res.pdf([-np.inf, np.nan, np.inf]), [0, np.nan, 0])


def test_interior_density_equals_scipys_kernel_estimate():
    y = stats.norm.ppf(LEVELS)
    bandwidth = _choose_bandwidth(y, len(y))
    assert bandwidth == pytest.approx((4 / 3 / len(y)) ** 0.2, rel=0.08)  # optimal for a normal
    expected = stats.gaussian_kde(y, bandwidth)([-2, 0, 1])
    assert_allclose(fit_labels(y).pdf([-2, 0, 1]), expected, rtol=0.003)


def test_density_is_zero_outside_bounds_and_integrates_to_one():
    res = fit_labels(1 + np.random.default_rng(0).beta(2, 1, 300), bounds=(1, 2))
    grid = np.linspace(1, 2, 2001)
    assert np.trapezoid(res.pdf(grid), grid) == pytest.approx(1, abs=0.002)
    assert res.pdf([0.999, 2.001]).tolist() == [0, 0]
    assert res.pdf(2) == pytest.approx(2, rel=0.2)


def test_point_masses_are_not_smoothed():
    res = fit_labels(np.clip(stats.norm.ppf(LEVELS), -0.5, 2))
    grid = np.linspace(-0.499, 1.999, 20)
    assert_allclose(res.pdf(grid), stats.norm.pdf(grid), rtol=0.05)
    assert res.pdf([-0.51, 2.01]).tolist() == [0, 0]


def test_rounded_values_are_not_point_masses():
    y = np.random.default_rng(0).poisson(15, 5000)
    assert not find_point_masses(np.unique(y, return_counts=True)[1]).any()
    assert_allclose(fit_labels(y).pdf([14, 14.5, 15]), 0.1, rtol=0.1)


@pytest.mark.parametrize(
    "y",
    [
        np.arange(100) % 2,
        np.ones(100),
        pd.Categorical(np.arange(100) % 20, range(19, -1, -1), True),
    ],
)
def test_discrete_response_has_no_density(y):
    with pytest.raises(ValueError, match="use masses"):
        fit_labels(y).pdf(0)


def test_intervals_cover_the_density():
    """The Monte Carlo error of the coverage is about 0.02."""
    rng, truth, covered = np.random.default_rng(0), stats.lognorm(1), []
    points = truth.ppf([0.02, 0.25, 0.5, 0.75, 0.98])
    for _ in range(50):
        x, noise = rng.normal(size=(2, 1000))
        frame = pd.DataFrame({"x": x}).assign(y=pd.Series(np.exp(0.96 * x + 0.28 * noise)[:200]))
        res = ssdist.fit("y ~ x", frame, folds=2)
        lower, upper = compute_density_limits(res._density, points, 0.1)
        covered.append((lower <= truth.pdf(points)) & (truth.pdf(points) <= upper))
    assert 0.86 < np.mean(covered) < 0.96


def test_plot_draws_both_densities_and_the_point_mass():
    frame = ssdist.datasets.linear(300, 1000, p=1).data
    res = ssdist.fit("y ~ x1", frame.assign(y=frame["y"].clip(0)))
    ax = res.plot_density()
    for line, expected in zip(ax.lines, (res.labeled_only, res), strict=False):
        assert_allclose(line.get_ydata(), expected.pdf(line.get_xdata()))
    assert ax.get_legend_handles_labels()[1] == [
        "labels only, pointwise 95% intervals",
        "semi-supervised, pointwise 95% intervals",
        f"point mass {res.cdf(0):.3g} at 0",
    ]
    plt.close(ax.figure)
