"""Standardization of columns, and normal scores."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ssdist._types import Floats, Ints


@dataclass(frozen=True)
class Standardizer:
    """Centers and scales the columns that vary, and clips new rows to the training range."""

    columns: Ints
    center: Floats
    scale: Floats
    low: Floats
    high: Floats

    @classmethod
    def fit(cls, X: Floats) -> Standardizer:
        low = X.min(axis=0)
        high = X.max(axis=0)
        columns = np.flatnonzero(high - low > 1e-14 * np.maximum(high, -low))
        varying = X[:, columns]
        return cls(columns, varying.mean(axis=0), varying.std(axis=0), low[columns], high[columns])

    def subset(self, kept: Ints) -> Standardizer:
        """Return the standardizer of the output columns ``kept``."""
        return Standardizer(*(field[kept] for field in vars(self).values()))

    def __call__(self, X: Floats, *, clip: bool = True) -> Floats:
        Z = X.T[self.columns].T
        if clip:
            np.maximum(Z, self.low, out=Z)
            np.minimum(Z, self.high, out=Z)
        Z -= self.center
        Z /= self.scale
        return Z


def compute_normal_scores(y: Floats, offset: float = 0.5) -> tuple[Floats, Floats]:
    """Return the distinct values, and the normal quantile of each one's mid-rank.

    The plotting position is ``(rank - offset) / (n + 1 - 2 * offset)``: rankits by default, and
    van der Waerden scores with ``offset=0``.
    """
    values, counts = np.unique(y, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return values, ndtri((ranks - offset) / (len(y) + 1 - 2 * offset))
