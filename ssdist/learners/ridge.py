"""Ridge regression of several targets, with its design and penalty chosen by leave-one-out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ssdist._types import Floats

# These trade fit time against precision. benchmarks/metrics.py sets them.
_PENALTIES_PER_ROW = np.geomspace(1e-3, 1e2, 6)
_MIN_LEAVE_ONE_OUT_GAIN = 0.005


def compute_loo_residuals(residuals: Floats, leverage: Floats, max_leverage: float = 0.8) -> Floats:
    """The leave-one-out residuals of a linear smoother: ``residuals / (1 - leverage)``."""
    return residuals / (1 - np.minimum(leverage, max_leverage))


@dataclass(frozen=True)
class RidgeFit:
    """A fit to the first ``len(coef)`` columns of a design, and its leave-one-out predictions."""

    intercept: Floats
    coef: Floats
    held_out: Floats

    def predict(self, design: Floats) -> Floats:
        return design[:, : len(self.coef)] @ self.coef + self.intercept


class RidgeSolver:
    """One eigendecomposition, which serves every centered target and every penalty."""

    def __init__(self, design: Floats) -> None:
        self._center = design.mean(axis=0)
        self._centered = Z = design - self._center
        is_wide = Z.shape[1] > len(Z)
        values, vectors = np.linalg.eigh(Z @ Z.T if is_wide else Z.T @ Z)
        is_kept = values > 1e-8 * len(Z)
        self._values = values[is_kept]
        vectors = vectors[:, is_kept]
        self._left = vectors if is_wide else Z @ (vectors / np.sqrt(self._values))

    def iterate_held_out(self, targets: Floats) -> Iterator[tuple[float, Floats]]:
        """Yield each penalty, and the leave-one-out predictions of ``targets`` under it."""
        projections = self._left.T @ targets
        squares = self._left**2
        for penalty in _PENALTIES_PER_ROW * len(targets):
            shrinkage = (self._values / (self._values + penalty))[:, None]
            residuals = targets - self._left @ (shrinkage * projections)
            leverage = squares @ shrinkage + 1 / len(targets)
            held_out = targets - compute_loo_residuals(residuals, leverage, 1 - 1e-6)
            # The targets are centered, so a left-out row also moves the others' mean.
            yield penalty, held_out + targets / (len(targets) - 1)

    def solve(self, targets: Floats, penalty: float) -> tuple[Floats, Floats]:
        """The intercepts and slopes."""
        dual = self._left @ (self._left.T @ targets / (self._values + penalty)[:, None])
        coef = self._centered.T @ dual
        return -self._center @ coef, coef


def fit_best_ridge(solvers: Sequence[RidgeSolver], targets: Floats) -> RidgeFit | None:
    """The fit with the least leave-one-out error; None unless it beats a constant."""
    targets = targets - targets.mean(axis=0)
    least_error = (1 - _MIN_LEAVE_ONE_OUT_GAIN) * np.vdot(targets, targets)
    best = None
    for solver in solvers:
        for penalty, held_out in solver.iterate_held_out(targets):
            if (error := ((targets - held_out) ** 2).sum()) < least_error:
                least_error = error
                best = RidgeFit(*solver.solve(targets, penalty), held_out)
    return best
