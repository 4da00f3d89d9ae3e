"""Stepwise selection of columns, for any number of columns and rows."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from ssdist._types import Floats, Ints

_MAX_CANDIDATE_COUNT = 2000  # after marginal screening: bounds the Gram matrix at 32 MB
_COLLINEARITY_TOLERANCE = 1e-7  # on the fraction of a column's variance outside the selected span
_TIE_RATIO = 1 - 1e-9  # ties go to the first column, whatever the rounding error


def select_columns(Z: Floats, target: Floats, *, keep_all: bool = False) -> Ints:
    """Stepwise selection with F-to-enter 2 log(p / k) + 1 and F-to-remove 2 log(p / k) + 4.

    The thresholds fall with the number k of selected columns, as in false discovery rate control
    (Benjamini and Gavrilov, 2009). ``Z`` has centered columns. With ``keep_all`` only collinear
    columns are left out.
    """
    n, p = Z.shape
    target = target - target.mean()
    cross = target @ Z
    candidates = np.arange(p)
    if p > _MAX_CANDIDATE_COUNT:
        candidates = np.sort(
            np.argpartition(-np.abs(cross), _MAX_CANDIDATE_COUNT)[:_MAX_CANDIDATE_COUNT]
        )
        Z = Z[:, candidates]
        cross = cross[candidates]
    search = _StepwiseSearch(Z.T @ Z, cross, float(target @ target), n, p)
    if keep_all:
        return candidates[np.sort(np.array(search.add_columns([], -np.inf), dtype=np.intp))]
    active: list[int] = []
    for _ in range(3):
        previous = active
        extended = search.add_columns(active, 1.0)
        active = search.remove_columns(extended, 4.0)
        if len(extended) - len(active) < 5 or set(active) == set(previous):
            break
    return candidates[np.sort(np.array(active, dtype=np.intp))]


def least_squares(Z: Floats, target: Floats, weights: Floats) -> Floats:
    """The intercept and slopes of a weighted regression on independent columns."""
    design = np.column_stack([np.ones(len(Z)), Z])
    weighted = design.T * weights
    return np.linalg.solve(weighted @ design, weighted @ target)


@dataclass(frozen=True)
class _StepwiseSearch:
    gram: Floats
    cross: Floats
    total_sum_squares: float
    n: int
    p: int

    def _compute_f_threshold(self, size: int, margin: float) -> float:
        return 2 * np.log(self.p / size) + margin

    def add_columns(self, start: list[int], margin: float) -> list[int]:
        active = list(start)
        max_count = min(len(self.cross), max(self.n // 3, 1))
        basis = np.empty((max_count, len(self.cross)))  # coordinates in the selected span
        size = self.gram.diagonal()
        residual_norms = size.copy()
        cross = self.cross.copy()
        rss = self.total_sum_squares
        if active:
            cholesky = np.linalg.cholesky(self.gram[np.ix_(active, active)])
            coordinates = basis[: len(active)] = solve_triangular(
                cholesky, self.gram[active], lower=True
            )
            fitted = solve_triangular(cholesky, self.cross[active], lower=True)
            residual_norms = residual_norms - (coordinates**2).sum(0)
            cross = cross - fitted @ coordinates
            rss = rss - fitted @ fitted
        while len(active) < max_count:
            k = len(active)
            usable = residual_norms > _COLLINEARITY_TOLERANCE * size
            gain = np.where(usable, cross**2 / np.maximum(residual_norms, 1e-100), -1)
            best = int((gain >= gain.max() * _TIE_RATIO).argmax())
            noise = max(rss - gain[best], 1e-12 * self.total_sum_squares, 1e-300) / max(
                self.n - k - 2, 1
            )
            if not usable[best] or gain[best] / noise <= self._compute_f_threshold(k + 1, margin):
                break
            row = basis[k] = (self.gram[best] - basis[:k, best] @ basis[:k]) / np.sqrt(
                residual_norms[best]
            )
            cross -= row * (cross[best] / row[best])
            residual_norms -= row**2
            rss -= gain[best]
            active.append(best)
        return active

    def remove_columns(self, active: list[int], margin: float) -> list[int]:
        if not active:
            return active
        inverse = np.linalg.inv(self.gram[active][:, active])
        slopes = inverse @ self.cross[active]
        rss = max(
            self.total_sum_squares - slopes @ self.cross[active], 1e-12 * self.total_sum_squares
        )
        kept = np.ones(len(active), dtype=bool)
        for size in range(len(active), 0, -1):
            loss = np.divide(
                slopes**2, inverse.diagonal(), out=np.full(len(kept), np.inf), where=kept
            )
            worst = int(loss.argmin())
            if loss[worst] * max(self.n - size - 1, 1) > rss * self._compute_f_threshold(
                size, margin
            ):
                break
            column = inverse[worst] / inverse[worst, worst]
            slopes -= column * slopes[worst]
            inverse -= column[:, None] * inverse[worst]
            rss += loss[worst]
            kept[worst] = False
        return [column for column, keep in zip(active, kept, strict=True) if keep]
