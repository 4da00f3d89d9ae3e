"""Rounding of one variable to bins that are narrow where it is dense, and in its tails."""

from dataclasses import dataclass

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.numerics.splines import compute_chebyshev_levels

_SORTED_CHUNK_SIZE = 2**14  # fits in the CPU cache


@dataclass(frozen=True)
class QuantileBins:
    """Bin j holds the values in ``(edges[j - 1], edges[j]]``, and is represented by its center."""

    centers: Floats
    edges: Floats

    @classmethod
    def from_values(cls, x: Floats, max_count: int) -> QuantileBins:
        """Centers at Chebyshev-spaced quantiles, or at every value if there are few."""
        centers = np.unique(x)
        if len(centers) > min(max_count, len(x) // 2):
            levels = compute_chebyshev_levels(max_count)
            centers = np.unique(np.interp(levels, np.linspace(0, 1, len(x)), np.sort(x)))
        return cls(centers, centers[:-1] + np.diff(centers) / 2)

    def assign(self, x: Floats) -> Ints:
        """The bin of each value."""
        return self.edges.searchsorted(x)

    def sum_weights(self, x: Floats, weights: Floats) -> Floats:
        """The total weight in each bin."""
        if not len(x) or weights.min() != weights.max():
            return np.bincount(self.assign(x), weights, len(self.centers))
        # NumPy's vectorized sort is several times faster than a binary search for each value.
        chunks = np.array_split(x, 1 + len(x) // _SORTED_CHUNK_SIZE)
        ends = np.sum([np.sort(c).searchsorted(self.edges, side="right") for c in chunks], axis=0)
        return weights[0] * np.diff(np.concatenate([[0], ends, [len(x)]]))
