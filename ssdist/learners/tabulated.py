"""Learners whose conditional CDF depends on a row only through a few rounded numbers.

Rounding costs no validity, since every row goes through the same function, and it lets a
million rows share a few thousand evaluations of the CDF.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Floats, Ints
from ssdist.learners.base import BaseLearner

# These trade table size against rounding error. benchmarks/efficiency.py sets them.
_ERROR_GRID = np.linspace(-16, 16, 4097)
_LOCATION_BINS = 8192
_BINS_PER_SCALE = 16
_LOG_SCALE_STEP = 0.1
_SCALE_LEVELS = 40  # on each side of the typical scale


class TabulatedLearner(BaseLearner):
    """Base of learners that assign rows to cells, with one CDF for each cell."""

    def _assign_cells(self, X: Floats) -> Ints:
        raise NotImplementedError

    def _compute_table(self, cells: Ints, grid: Floats) -> Floats:
        raise NotImplementedError

    def cdf(self, X: Floats, grid: Floats) -> Floats:
        """Return P(Y <= grid[j] | X[i]) as an array of rows by grid points."""
        position, cells = pd.factorize(self._assign_cells(np.asarray(X, dtype=float)))
        return self._compute_table(cells, np.asarray(grid, dtype=float))[position]

    def sum_cdf(self, X: Floats, grid: Floats, weights: Floats) -> Floats:
        """Return ``weights @ cdf(X, grid)``."""
        position, cells = pd.factorize(self._assign_cells(X))
        return np.bincount(position, weights) @ self._compute_table(cells, grid)

    def project_cdf(self, X: Floats, grid: Floats, coefficients: Floats) -> Floats:
        """Return ``cdf(X, grid) @ coefficients``."""
        position, cells = pd.factorize(self._assign_cells(X))
        return (self._compute_table(cells, grid) @ coefficients)[position]


class LocationScaleLearner(TabulatedLearner):
    """Base of models ``transform(Y) = location(X) + scale(X) * error``.

    A subclass defines `_predict_location_scale` and `_transform`, and ends its ``fit`` with
    `_build_lookup_table`.
    """

    _transform: Callable[..., Any]

    def _predict_location_scale(self, X: Floats) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def _build_lookup_table(
        self, response: Floats, scale: Floats, error_cdf: Callable[[Floats], Floats]
    ) -> None:
        """Fix the rounding from the training rows' transformed response and fitted scale."""
        spread = float(np.ptp(response)) or 1.0
        self._center = float(response.min()) + spread / 2
        self._typical_scale = max(float(np.sort(scale)[len(scale) // 2]), spread * 1e-5)
        levels = np.arange(-_SCALE_LEVELS, _SCALE_LEVELS + 1)
        self._scales = self._typical_scale * np.exp(_LOG_SCALE_STEP * levels)
        self._steps = np.maximum(self._scales / _BINS_PER_SCALE, 2 * spread / _LOCATION_BINS)
        self._error_table = error_cdf(_ERROR_GRID)

    def _assign_cells(self, X: Floats) -> Ints:
        location, scale = self._predict_location_scale(X)
        scale = np.clip(scale, self._scales[0], self._scales[-1])
        level = (np.log(scale / self._scales[0]) / _LOG_SCALE_STEP + 0.5).astype(np.intp)
        position = (location - self._center) / self._steps[level] + (_LOCATION_BINS / 2 + 0.5)
        return level * _LOCATION_BINS + np.clip(position, 0, _LOCATION_BINS - 1).astype(np.intp)

    def _compute_table(self, cells: Ints, grid: Floats) -> Floats:
        level, position = np.divmod(cells, _LOCATION_BINS)
        location = (position - _LOCATION_BINS / 2) * self._steps[level]
        entry = (self._transform(grid) - self._center) - location[:, None]
        entry /= self._scales[level, None] * (_ERROR_GRID[1] - _ERROR_GRID[0])
        entry += len(_ERROR_GRID) / 2
        np.clip(entry, 0, len(_ERROR_GRID) - 1, out=entry)
        return self._error_table[entry.astype(np.intp)]


def fit_error_cdf(residuals: Floats) -> Callable[[Floats], Floats]:
    """The CDF of standardized residuals, smoothed by a normal kernel that keeps their spread."""
    lower, upper = np.sort(residuals)[[len(residuals) // 4, 3 * len(residuals) // 4]]
    spread = max(float(residuals.std()), 1e-3)
    bandwidth = max(min(spread, (upper - lower) / 1.35), spread / 10) * len(residuals) ** -0.25
    shrunk = residuals.mean() + (residuals - residuals.mean()) / np.hypot(1, bandwidth / spread)
    coarse = _ERROR_GRID[::8]
    step = coarse[1] - coarse[0]
    bins = np.clip((shrunk - coarse[0]) / step + 0.5, 0, len(coarse) - 1).astype(np.intp)
    half_width = min(int(4 * bandwidth / step) + 1, len(coarse) // 2)
    kernel = np.exp(-0.5 * (np.arange(-half_width, half_width + 1) * step / bandwidth) ** 2)
    mass = np.convolve(np.bincount(bins, minlength=len(coarse)), kernel, mode="same")
    cumulative = np.minimum((np.cumsum(mass) - mass / 2) / mass.sum(), 1)
    return lambda errors: np.interp(errors, coarse, cumulative)
