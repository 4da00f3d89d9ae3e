"""The local variance of the labels, from a smoother's residuals."""

from dataclasses import dataclass

import numpy as np

from ssdist._types import Floats
from ssdist.smoothing.binning import BinnedPoints, BinnedResponses
from ssdist.smoothing.local_quadratic import LocalQuadraticSmoother
from ssdist.smoothing.smoother import Smoother
from ssdist.smoothing.weights import (
    compute_neighborhood_radii,
    compute_squared_distances,
    normalize_kernel_weights,
)

# The pooling bandwidth grows until it contains this many rows. Locality against the degrees of
# freedom of each variance: benchmarks/kernel.py --only defaults.
_MIN_NEIGHBOR_COUNT = 10


@dataclass(frozen=True)
class ResidualVariance:
    """A variance estimator for any responses at the labeled rows.

    ``hat_matrix`` is the smoother at its own bins. ``residual_df`` is the expected sum of squared
    residuals at each bin if every label had variance one, which corrects for leverage.
    ``pooling_weights`` turns the bins' sums of squares into variances.
    """

    labeled: BinnedResponses
    hat_matrix: Floats
    residual_df: Floats
    pooling_weights: Floats

    @classmethod
    def from_smoother(
        cls, smoother: Smoother | LocalQuadraticSmoother, bandwidth: Floats
    ) -> ResidualVariance:
        """Pool the squared residuals of ``smoother`` over at most ``bandwidth``, if rows allow."""
        bins = smoother.labeled.bins
        hat_matrix = np.concatenate(
            [weights for _, weights in smoother.iterate_weights(bins.points)]
        )
        squared_residual_weights = np.square(np.eye(len(hat_matrix)) - hat_matrix) @ (
            1 / bins.counts
        )
        residual_df = bins.counts - 1 + bins.counts * squared_residual_weights
        # A linear curve has a very large bandwidth, but its residual variance may still vary.
        pooling_bandwidth = np.minimum(bandwidth, bins.reference_bandwidth)
        pooling_weights = _compute_pooling_weights(bins, pooling_bandwidth)
        pooling_weights /= np.maximum(pooling_weights @ residual_df, np.finfo(float).tiny)[:, None]
        return cls(smoother.labeled, hat_matrix, residual_df, pooling_weights)

    def compute_residuals(self, y: Floats) -> Floats:
        """Rows by columns, for responses of the same shape."""
        means = self.labeled.sum_by_bin(y) / self.labeled.bins.counts[:, None]
        return y - (self.hat_matrix @ means)[self.labeled.bin_index]

    def compute_variances(self, y: Floats) -> Floats:
        """The variance of one label at each bin, for each column of ``y``."""
        return self.pooling_weights @ self.labeled.sum_by_bin(self.compute_residuals(y) ** 2)


def _compute_pooling_weights(bins: BinnedPoints, bandwidth: Floats) -> Floats:
    radius = compute_neighborhood_radii(bins.points, bins, bandwidth, _MIN_NEIGHBOR_COUNT)
    squared_distances = compute_squared_distances(bins.points, bins.points, bandwidth)
    squared_distances /= np.maximum(radius, 1)[:, None] ** 2
    return normalize_kernel_weights(squared_distances, np.ones(len(squared_distances)))
