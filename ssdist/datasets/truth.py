"""True CDFs of the simulation designs that have no closed form, tabulated on first use."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ssdist._types import Floats


def _make_normal_quadrature(count: int) -> tuple[Floats, Floats]:
    """Equispaced nodes and weights; unlike Gauss-Hermite, they resolve oscillating integrands."""
    nodes = np.linspace(-7, 7, count)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


@cache
def _tabulate_nonlinear_cdf() -> tuple[Floats, Floats]:
    log_scales, weights = _make_normal_quadrature(57)
    errors = 0.01 * np.sinh(np.linspace(-12, 12, 12_001))
    error_cdf = ndtr(3 * errors[:, None] / np.exp(log_scales)) @ weights
    y = 4 * np.sinh(np.linspace(-6, 6, 16_001))
    cdf = np.zeros(len(y))
    nodes, weights = _make_normal_quadrature(2000)
    for node, weight in zip(nodes[1000:], 2 * weights[1000:], strict=True):  # cos is even
        cdf += weight * np.interp(y - 3 * np.cos(np.sqrt(3) * node), errors, error_cdf)
    return y, np.minimum(cdf, 1)


def nonlinear_cdf(y: ArrayLike) -> Floats:
    """The CDF of ``3 cos(√3 A) + exp(B) C / 3`` for independent standard normal A, B and C."""
    return np.interp(np.asarray(y, dtype=float), *_tabulate_nonlinear_cdf(), left=0, right=1)


@cache
def _tabulate_untreated_cdf() -> tuple[Floats, Floats]:
    """Invert the characteristic function by Gil-Pelaez's formula and the midpoint rule."""
    x, weights = _make_normal_quadrature(1001)
    k = np.arange(160) + 0.5
    t = 0.05 * k
    nonlinear_term = np.exp(1j * np.outer(t, x + np.sin(x) + x**2)) @ weights
    characteristic = nonlinear_term**2 * (1 - 2j * t) ** -1.5 * np.exp(-(t**2) / 2)
    y = np.linspace(-10, 70, 8001)
    cdf = 0.5 - (np.exp(-1j * np.outer(y, t)) @ (characteristic / (np.pi * k))).imag
    return y, np.maximum.accumulate(np.clip(cdf, 0, 1))


def untreated_cdf(y: ArrayLike) -> Floats:
    """The CDF of the experiment's response without treatment."""
    return np.interp(np.asarray(y, dtype=float), *_tabulate_untreated_cdf(), left=0, right=1)
