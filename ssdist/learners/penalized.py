"""Ridge regression with one penalty for each group of columns, and a learned response scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import inv

from ssdist._types import Floats
from ssdist.numerics.splines import compute_quantile_knots

# These trade fit time against convergence. benchmarks/efficiency.py sets them.
_MAX_ITERATIONS = 7
_DF_TOLERANCE = 0.5


@dataclass(frozen=True)
class PenalizedFit:
    """A fitted regression.

    Attributes
    ----------
    knot_values : (knots,)
        The transformed response at the transformation's knots.
    response, fitted : (n,)
        The transformed response, and its fitted values.
    effective_df, penalty : (groups,)
        The effective degrees of freedom and the ridge penalty of each group.
    weighted_design, inverse : (p, n) and (p, p)
        The centered columns times the root weights, and the inverse of their penalized Gram matrix.
    """

    knot_values: Floats
    intercept: float
    coef: list[Floats]
    response: Floats
    fitted: Floats
    effective_df: Floats
    penalty: Floats
    weights: Floats
    weighted_design: Floats
    inverse: Floats

    @cached_property
    def held_out(self) -> Floats:
        """Each row's leave-one-out prediction of the transformed response."""
        design = self.weighted_design
        leverage = np.einsum("ij,ij->j", self.inverse @ design, design)
        leverage += self.weights / len(self.weights)
        return self.response - (self.response - self.fitted) / (1 - np.minimum(leverage, 0.8))


class Transformation:
    """Increasing piecewise linear functions of the response."""

    def __init__(self, y: Floats) -> None:
        self.knots = compute_quantile_knots(y, int(np.clip(np.sqrt(len(y)) / 2.5, 2, 16)))
        self.ramps = ((y - self.knots[:-1, None]) / np.diff(self.knots)[:, None]).clip(0, 1)
        # A value on a knot counts half in each adjacent segment.
        ordered = np.sort(y)
        below = sum(ordered.searchsorted(self.knots[1:-1], side) for side in ("left", "right")) / 2
        self.counts = np.diff(np.concatenate([[0], below, [len(y)]]))

    def maximize_likelihood(self, residual_gram: Floats, start: Floats) -> Floats:
        """Return the increments that maximize the normal likelihood with its Jacobian (convex)."""
        increments = start * np.sqrt(self.counts.sum() / (start @ residual_gram @ start))
        for _ in range(30):
            gradient = residual_gram @ increments - self.counts / increments
            step = np.linalg.solve(residual_gram + np.diag(self.counts / increments**2), gradient)
            relative_step = (step / increments).max()
            increments = increments - step / max(2 * relative_step, 1)
            if np.abs(step / increments).max() < 1e-2:
                break
        return increments


def fit_penalized(
    bases: Sequence[Floats],
    transformation: Transformation,
    knot_values: Floats,
    penalty: Floats,
    weights: Floats | None = None,
) -> PenalizedFit:
    """Alternate between the penalties (MacKay's evidence updates) and the transformation.

    ``knot_values`` and ``penalty`` are starting values. ``weights`` have mean 1.
    """
    sizes = [basis.shape[1] for basis in bases]
    group = np.repeat(np.arange(len(bases)), sizes)
    p = len(group)
    n = transformation.ramps.shape[1]
    columns = np.empty((p + len(transformation.ramps), n))
    np.concatenate([*(basis.T for basis in bases), transformation.ramps], out=columns)
    row_weights = np.ones(n) if weights is None else weights
    root_weights = np.sqrt(row_weights)
    means = columns @ row_weights / n
    columns -= means[:, None]
    if weights is not None:
        columns *= root_weights
    moments = columns @ columns.T
    gram = moments[:p, :p]
    cross = moments[:p, p:]
    response_gram = moments[p:, p:]
    jitter = 1e-8 * np.diag(response_gram.diagonal())
    increments = np.diff(knot_values)
    effective_df = np.zeros(len(bases))
    for step in range(_MAX_ITERATIONS):
        diagonal = penalty[group]
        inverse = inv(gram + np.diag(diagonal), check_finite=False, assume_a="pos")
        solved = inverse @ cross
        if step in (1, 3):
            # With collinear columns, rounding error in ``inverse`` is of second order in this form.
            fitted_gram = solved.T @ (2 * cross - (gram + np.diag(diagonal)) @ solved)
            residual_gram = response_gram - (fitted_gram + fitted_gram.T) / 2 + jitter
            increments = transformation.maximize_likelihood(residual_gram, increments)
        increments = increments / np.sqrt(increments @ response_gram @ increments / n)
        coef = solved @ increments
        previous_df = effective_df
        effective_df = np.bincount(group, 1 - diagonal * inverse.diagonal(), len(bases))
        rss = n - 2 * coef @ cross @ increments + coef @ gram @ coef
        noise_variance = max(rss, 1e-8 * n) / max(n - 1 - effective_df.sum(), 1)
        squared_norm = np.bincount(group, coef**2, len(bases))
        penalty = effective_df * noise_variance / (squared_norm + 1e-300)
        penalty = penalty.clip(1e-6 * n**0.5, 1e3 * n)
        if step and np.abs(effective_df - previous_df).sum() < _DF_TOLERANCE:
            break
    return PenalizedFit(
        knot_values=np.append(0, np.cumsum(increments)) - means[p:] @ increments,
        intercept=-float(means[:p] @ coef),
        coef=[coef[group == index] for index in range(len(bases))],
        response=increments @ columns[p:] / root_weights,
        fitted=coef @ columns[:p] / root_weights,
        effective_df=effective_df,
        penalty=penalty,
        weights=row_weights,
        weighted_design=columns[:p],
        inverse=inverse,
    )
