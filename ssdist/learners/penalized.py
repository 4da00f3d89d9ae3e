"""Ridge regression with one penalty for each group of columns, and a learned response scale."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import inv

from ssdist._types import Floats
from ssdist.learners.ridge import compute_loo_residuals
from ssdist.learners.transformation import Transformation

# These trade fit time against convergence. benchmarks/efficiency.py sets them.
_MAX_ITERATIONS = 7
_DF_TOLERANCE = 0.5


class PenalizedFit:
    """A fit that alternates between the penalties (MacKay's updates) and the transformation.

    The arguments ``increments`` and ``penalty`` are starting values. ``weights`` have mean 1.

    Attributes
    ----------
    increments, knot_values : (knots - 1,) and (knots,)
        The transformed response's increments, and its values at the transformation's knots.
    response, fitted : (n,)
        The transformed response, and its fitted values.
    coef, effective_df, penalty : (groups,)
        The coefficients, the effective degrees of freedom and the ridge penalty of each group.
    """

    def __init__(
        self,
        bases: Sequence[Floats],
        transformation: Transformation,
        increments: Floats,
        penalty: Floats,
        weights: Floats,
    ) -> None:
        group = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
        p = len(group)
        n = len(weights)
        columns = np.empty((p + len(increments), n))  # row-major whatever the order of the bases
        np.concatenate([*(basis.T for basis in bases), transformation.ramps], out=columns)
        root_weights = np.sqrt(weights)
        means = columns @ weights / n
        columns -= means[:, None]
        columns *= root_weights
        moments = columns @ columns.T
        gram = moments[:p, :p]
        cross = moments[:p, p:]
        response_gram = moments[p:, p:]
        effective_df = np.zeros(len(bases))
        for step in range(_MAX_ITERATIONS):
            penalized_gram = gram + np.diag(penalty[group])
            inverse = inv(penalized_gram, check_finite=False, assume_a="pos")
            solved = inverse @ cross
            if step in (1, 3):
                # With collinear columns, this form has second-order rounding error in ``inverse``.
                explained = solved.T @ (2 * cross - penalized_gram @ solved)
                explained = (explained + explained.T) / 2
                increments = transformation.maximize_likelihood(
                    response_gram, explained, increments
                )
            increments = increments / np.sqrt(increments @ response_gram @ increments / n)
            coef = solved @ increments
            previous_df = effective_df
            effective_df = np.bincount(group, 1 - penalty[group] * inverse.diagonal(), len(bases))
            rss = n - 2 * coef @ cross @ increments + coef @ gram @ coef
            noise_variance = max(rss, 1e-8 * n) / max(n - 1 - effective_df.sum(), 1)
            squared_norm = np.bincount(group, coef**2, len(bases))
            penalty = effective_df * noise_variance / (squared_norm + 1e-300)
            penalty = penalty.clip(1e-6 * n**0.5, 1e3 * n)
            if step and np.abs(effective_df - previous_df).sum() < _DF_TOLERANCE:
                break
        self.increments = increments
        self.knot_values = np.append(0, increments.cumsum()) - means[p:] @ increments
        self.intercept = -means[:p] @ coef
        self.coef = [coef[group == index] for index in range(len(bases))]
        self.response = increments @ columns[p:] / root_weights
        self.fitted = coef @ columns[:p] / root_weights
        self.effective_df = effective_df
        self.penalty = penalty
        self._weights = weights
        self._design = columns[:p]
        self._inverse = inverse

    @cached_property
    def loo_residuals(self) -> Floats:
        """Each row's transformed response minus its leave-one-out prediction."""
        leverage = np.einsum("ij,ij->j", self._inverse @ self._design, self._design)
        leverage += self._weights / len(self._weights)
        return compute_loo_residuals(self.response - self.fitted, leverage)
