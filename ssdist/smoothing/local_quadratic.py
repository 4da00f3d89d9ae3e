"""Local quadratic regression on bins that are about as wide as the bandwidth.

A bin's mean response is regressed on the bin's mean of each monomial, not on the monomial at its
centroid. The fit is then unbiased for a quadratic curve at any bin width, apart from the
covariances between covariates within a bin.
"""

from dataclasses import dataclass

import numpy as np

from ssdist._types import Floats
from ssdist.smoothing.binning import BinnedResponses
from ssdist.smoothing.weights import (
    compute_neighborhood_radii,
    compute_regression_weights,
    map_blocks,
    normalize_kernel_weights,
)

# Bias against the conditioning of the local fit, which needs three bins along each covariate:
# benchmarks/kernel.py --only covariates.
_MIN_BANDWIDTH_IN_BINS = 0.6


@dataclass(frozen=True)
class LocalQuadraticSmoother:
    """Weights of the local quadratic fit with bandwidth ``h``, increased where bins are wider.

    It also grows until ``min_row_count`` rows are within 1.5 bandwidths. Where it more than
    doubles, the fit shrinks to a local constant, since a quadratic diverges at isolated rows.
    """

    labeled: BinnedResponses
    h: Floats
    min_row_count: int = 1

    def predict(self, targets: Floats) -> Floats:
        """The estimate, targets by response columns. It is constant beyond the bins' range."""
        points = self.labeled.bins.points
        targets = np.clip(targets, points.min(0), points.max(0))
        return map_blocks(
            lambda block: self.labeled.average(self.compute_weights(block)), targets, len(points)
        )

    def compute_weights(self, targets: Floats) -> Floats:
        """The weights on the bins' means, (targets, bins)."""
        # A target has about dimension² features at each bin.
        return map_blocks(self._compute_block, targets, self.labeled.bins.points.size * len(self.h))

    def _compute_block(self, targets: Floats) -> Floats:
        bins = self.labeled.bins
        factors = np.ones((len(targets), 1))
        if self.min_row_count > 1:
            radii = compute_neighborhood_radii(targets, bins, self.h, self.min_row_count)
            factors = np.maximum(radii / 1.5, 1)[:, None]
        widths = bins.resolution * bins.lattice.compute_width_ratios(targets)
        h = np.maximum(factors * self.h, _MIN_BANDWIDTH_IN_BINS * widths)[:, :, None]
        differences = bins.points.T - targets[:, :, None]  # targets by covariates by bins
        kernel = normalize_kernel_weights(((differences / h) ** 2).sum(axis=1), bins.masses)
        unit = np.minimum(h, np.maximum(bins.lattice.scale, widths)[:, :, None])
        linear = differences / unit
        first, second = np.triu_indices(len(self.h))
        quadratic = linear[:, first] * linear[:, second]
        quadratic[:, first == second] += bins.variances.T / unit**2
        features = np.concatenate([linear, quadratic], axis=1)
        weights = compute_regression_weights(kernel, features, np.zeros(features.shape[:2]))
        return kernel + (weights - kernel) * np.minimum(2 / factors, 1) ** 2
