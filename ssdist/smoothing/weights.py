"""Gaussian kernel weights between targets and bins, defined at any distance from the data.

Matrices are targets by bins. Row t holds the weights that target t puts on the bins' means,
and sums to one.
"""

from collections.abc import Iterator

import numpy as np
lazy from scipy.spatial import KDTree
lazy from scipy.spatial.distance import cdist

from ssdist._types import Floats, Ints
from ssdist.smoothing.binning import BinnedPoints

_MIN_EXPONENT = -150.0  # subnormal numbers make arithmetic very slow
_MAX_SCALED_DISTANCE = 1e6  # bandwidths; beyond it, rounding makes the distances to all bins equal
# In squared bandwidths. Variance against bias of local linear fits where rows are sparse:
# benchmarks/kernel.py --only defaults.
_MIN_LOCAL_VARIANCE = 0.02
_BLOCK_ENTRIES = 2**17


def iterate_blocks(
    target_count: int, bin_count: int, entries: int = _BLOCK_ENTRIES
) -> Iterator[slice]:
    """Slices of targets whose weights fit in the processor's cache."""
    size = max(entries // bin_count, 1)
    return (slice(start, min(start + size, target_count)) for start in range(0, target_count, size))


def compute_squared_distances(targets: Floats, points: Floats, h: Floats) -> Floats:
    """Squared distances in bandwidths, targets by points."""
    return cdist(*_scale_by_bandwidth(targets, points, h), "sqeuclidean")


def find_nearest_points(targets: Floats, points: Floats, h: Floats, k: int) -> tuple[Floats, Ints]:
    """Distances in bandwidths to the k nearest points, and their indices: targets by k."""
    targets, points = _scale_by_bandwidth(targets, points, h)
    return KDTree(points).query(targets, np.arange(min(k, len(points))) + 1)


def compute_neighborhood_radii(
    targets: Floats, bins: BinnedPoints, h: Floats, row_count: int
) -> Floats:
    """The distance in bandwidths within which each target has ``row_count`` rows."""
    distances, neighbors = find_nearest_points(targets, bins.points, h, row_count)
    last = (bins.counts[neighbors].cumsum(axis=1) < row_count).sum(axis=1)
    return distances[np.arange(len(last)), np.minimum(last, distances.shape[1] - 1)]


def _scale_by_bandwidth(targets: Floats, points: Floats, h: Floats) -> tuple[Floats, Floats]:
    origin = points[len(points) // 2]
    clipped = np.clip(
        targets,
        points.min(axis=0) - _MAX_SCALED_DISTANCE * h,
        points.max(axis=0) + _MAX_SCALED_DISTANCE * h,
    )
    return (clipped - origin) / h, (points - origin) / h


def normalize_kernel_weights(squared_distances: Floats, counts: Floats) -> Floats:
    """Turn squared distances, in place, into weights proportional to count times kernel.

    The minimum distance is subtracted, so the sum cannot underflow to 0/0. An infinite
    distance gives a weight far below rounding error.
    """
    squared_distances -= squared_distances.min(axis=1, keepdims=True)
    squared_distances *= -0.5
    np.exp(
        np.maximum(squared_distances, _MIN_EXPONENT, out=squared_distances), out=squared_distances
    )
    squared_distances *= counts
    squared_distances *= 1 / squared_distances.sum(axis=1, keepdims=True)
    return squared_distances


def compute_nw_weights(targets: Floats, bins: BinnedPoints, h: Floats) -> Floats:
    """Nadaraya-Watson weights."""
    return normalize_kernel_weights(compute_squared_distances(targets, bins.points, h), bins.masses)


def compute_loo_weights(bins: BinnedPoints, bin_slice: slice, h: Floats) -> Floats:
    """Nadaraya-Watson weights at ``bin_slice``, each with one of the bin's rows removed."""
    squared_distances = compute_squared_distances(bins.points[bin_slice], bins.points, h)
    counts = bins.counts[bin_slice]
    # A count of (n - 1) in place of n is the same as this much extra distance.
    with np.errstate(divide="ignore"):
        np.fill_diagonal(squared_distances[:, bin_slice], -2 * np.log1p(-1 / counts))
    return normalize_kernel_weights(squared_distances, bins.counts)


def compute_local_linear_weights(
    weights: Floats, targets: Floats, bins: BinnedPoints, h: Floats
) -> Floats:
    """Turn Nadaraya-Watson weights into local linear ones."""
    center = bins.lattice.center
    unit = np.minimum(h, bins.lattice.scale)
    features = ((bins.points - center) / unit).T
    return compute_regression_weights(weights, features, (targets - center) / unit)


def compute_regression_weights(
    weights: Floats, features: Floats, target_features: Floats
) -> Floats:
    """Turn Nadaraya-Watson weights into those of weighted least squares with an intercept.

    ``features`` is features by bins, with a leading axis if it differs between targets, in units
    of the bandwidth. Where the nearby bins have almost no variance in some direction, the slope
    along it shrinks to zero instead of diverging.
    """
    mean = (features @ weights[:, :, None])[:, :, 0]
    deviations = features - mean[:, :, None]  # targets by features by bins
    weighted = deviations * weights[:, None, :]
    spread, axes = np.linalg.eigh(weighted @ deviations.transpose(0, 2, 1))
    offset = np.clip(target_features - mean, -_MAX_SCALED_DISTANCE, _MAX_SCALED_DISTANCE)
    slope_factor = (offset[:, None, :] @ axes) / np.maximum(spread, _MIN_LOCAL_VARIANCE)[:, None, :]
    return weights + (slope_factor @ axes.transpose(0, 2, 1) @ weighted)[:, 0]
