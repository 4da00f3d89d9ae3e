"""Estimates and intervals for U-statistics of any degree."""

from collections.abc import Callable

import numpy as np

from ssdist._types import warn
from ssdist.estimands.distribution import Distribution
from ssdist.estimands.ustatistics import (
    average_all_tuples,
    average_sampled_tuples,
    compute_hoeffding_projection,
    vectorize_kernel,
)
from ssdist.inference.functionals import estimate_smooth_functional
from ssdist.inference.linearized import LinearizedEstimates
from ssdist.inference.numerical_influence import interpolate_influence

# These three trade time (benchmarks/speed.py) for Monte Carlo variance.
MAX_EXACT_TUPLES = 30_000_000
MAX_SAMPLED_TUPLES = 2_000_000
MAX_TUPLES_PER_ROW = 1000
# A multiple of the projection's expected variance under degeneracy. A larger one flags more
# degenerate kernels, and more regular ones on few labels.
DEGENERACY_THRESHOLD = 8.0


def estimate_u_statistic(
    distribution: Distribution, kernel: Callable[..., object], degree: int, name: str, seed: int
) -> LinearizedEstimates:
    """The weighted U-statistic, with φ(y) the sum over positions of E h(..., y, ...)."""
    # Tied rows share their value's mass; a value without rows acts as one row.
    support = distribution.support
    unlabeled_atoms = np.flatnonzero(support.mass == 0)
    atom = np.append(support.atom, unlabeled_atoms)
    atom_fraction = np.append(
        distribution.row_weights / support.mass[support.atom], np.ones(len(unlabeled_atoms))
    )
    y = distribution.values[atom]
    weights = atom_fraction * distribution.weights[atom]
    n = len(atom)
    if 2 * degree > n:
        raise ValueError(f"a kernel of degree {degree} needs at least {2 * degree} labels")
    generator = np.random.default_rng(seed)
    function, slowdown = vectorize_kernel(kernel, y[generator.integers(n, size=(degree, 7))])
    partner_count = 1 / float(weights @ weights)  # how many tuples φ is an average of
    if n**degree <= MAX_EXACT_TUPLES // slowdown or degree == 1:
        result = average_all_tuples(function, y, weights, degree)
    else:
        max_tuple_count = MAX_SAMPLED_TUPLES // slowdown
        partners = generator.choice(
            y, (degree - 1, max(max_tuple_count // (1000 * degree), 200)), p=weights
        )
        phi = interpolate_influence(
            distribution,
            lambda indices: compute_hoeffding_projection(
                function, distribution.values[indices], partners
            ),
        )[atom, 0]
        tuples = min(max_tuple_count, MAX_TUPLES_PER_ROW * n)
        result = average_sampled_tuples(function, y, weights, phi, degree, tuples, generator)
        partner_count = min(partner_count, partners.shape[1])
    if not np.isfinite(result.value) or not np.isfinite(result.phi).all():
        raise ValueError("the kernel is NaN or infinite for some labeled values")

    phi = np.bincount(atom, atom_fraction * result.phi)
    extra_variance = result.sampling_variance
    projection_variance = weights @ (result.phi - weights @ result.phi) ** 2
    # Under degeneracy this is at most about 2 * degree / partner_count of the kernel's variance.
    threshold = degree * min(2 * DEGENERACY_THRESHOLD / partner_count, 0.15)
    if degree > 1 and projection_variance < threshold * result.kernel_variance:
        warn(
            "the kernel looks degenerate: its average given one argument hardly varies. The "
            "statistic then has no normal limit, and its interval is only a conservative guide."
        )
        extra_variance += degree**2 * result.kernel_variance * float(weights @ weights) ** 2
    return estimate_smooth_functional(
        distribution, [name], (result.value, phi), monte_carlo_error=np.sqrt([[extra_variance]])
    )
