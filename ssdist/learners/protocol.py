"""The interface of a working model, and validated calls to it."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ssdist._types import Floats
from ssdist.learners.tabulated import TabulatedLearner

CHUNK_ROWS = 8192  # rows per call of cdf: bounds memory, at the cost of call overhead


class Learner(Protocol):
    """A model for the conditional distribution of the response.

    ``X`` is a float array, the design matrix without its intercept. Each fold fits its own
    copy of the learner. Two additions are optional: ``sum_cdf(X, grid, weights)``, a faster
    way to ``weights @ cdf(X, grid)``, and a ``name`` for summaries.

    Examples
    --------
    >>> import numpy as np, ssdist
    >>> from scipy.stats import norm
    >>> class FirstColumn:
    ...     def fit(self, X, y):
    ...         self.spread = np.std(y - X[:, 0])
    ...         return self
    ...
    ...     def cdf(self, X, grid):
    ...         return norm.cdf(grid, X[:, :1], self.spread)
    >>> df = ssdist.datasets.linear(200, 2000, p=2).data
    >>> ssdist.fit("y ~ .", df, learner=FirstColumn()).effective_n > 300
    True
    """

    def fit(self, X: Floats, y: Floats) -> Any:
        """Fit to the training rows and return the learner."""

    def cdf(self, X: Floats, grid: Floats) -> Floats:
        """Return P(Y <= grid[j] | X[i]) as an array of rows by grid points."""


def get_learner_name(learner: object) -> str:
    """The name under which a learner appears in summaries and errors."""
    return str(getattr(learner, "name", type(learner).__name__))


def _copy_inputs(learner: Learner, *arrays: Floats) -> Sequence[Floats]:
    """Copies that the learner may overwrite. The tabulated learners are known not to."""
    return arrays if isinstance(learner, TabulatedLearner) else [a.copy(order="K") for a in arrays]


def evaluate_cdf(learner: Learner, X: Floats, grid: Floats) -> Floats:
    """Call ``learner.cdf``; raise ValueError unless the result is finite, rows by grid points."""
    if not len(X):
        return np.empty((0, len(grid)))
    G = np.asarray(learner.cdf(*_copy_inputs(learner, X, grid)), dtype=float)
    if G.shape != (len(X), len(grid)):
        raise ValueError(
            f"cdf(X, grid) returned shape {G.shape}, not rows by grid points {len(X), len(grid)}"
        )
    if not np.isfinite(G).all():
        raise ValueError("cdf(X, grid) returned NaN or infinite values")
    return G


def sum_cdf(learner: Learner, X: Floats, grid: Floats, weights: Floats) -> Floats:
    """``weights @ learner.cdf(X, grid)`` without holding rows by grid points in memory."""
    if hasattr(learner, "sum_cdf"):
        total = np.asarray(learner.sum_cdf(*_copy_inputs(learner, X, grid, weights)), dtype=float)
        if total.shape != grid.shape or not np.isfinite(total).all():
            raise ValueError("sum_cdf(X, grid, weights) must return one finite sum per grid point")
        return total
    total = np.zeros(len(grid))
    for start in range(0, len(X), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        total += weights[rows] @ evaluate_cdf(learner, X[rows], grid)
    return total


def project_cdf(learner: Learner, X: Floats, grid: Floats, coefficients: Floats) -> Floats:
    """``learner.cdf(X, grid) @ coefficients`` without holding rows by grid points in memory."""
    if isinstance(learner, TabulatedLearner) and type(learner).cdf is TabulatedLearner.cdf:
        return learner.project_cdf(X, grid, coefficients)
    chunks = np.split(X, range(CHUNK_ROWS, len(X), CHUNK_ROWS))
    return np.concatenate([evaluate_cdf(learner, chunk, grid) @ coefficients for chunk in chunks])
