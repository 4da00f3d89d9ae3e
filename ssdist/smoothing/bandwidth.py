"""Choose bandwidths by leave-one-out error."""

from functools import cache

import numpy as np

from ssdist._types import Floats
from ssdist.smoothing.binning import MAX_BIN_COUNT, BinnedPoints, BinnedResponses
from ssdist.smoothing.leave_one_out import compute_cv_error
from ssdist.smoothing.smoother import make_smoother

_MAX_BANDWIDTH = 4.0  # standard deviations; the fit is then nearly constant, or nearly linear
_MIN_RELATIVE_GAIN = 1e-9  # a smaller reduction of the error is rounding error

# Search time against the MSE of the chosen bandwidth: benchmarks/kernel.py --only defaults.
_LOG2_STEPS = (1.0, 0.5, 0.25)
_MIN_SEARCH_BIN_COUNT = 256
_ROWS_PER_SEARCH_BIN = 4
_MIN_BINS_PER_BANDWIDTH = 2


def compute_search_range(labeled: BinnedResponses) -> tuple[Floats, Floats]:
    """The minimum and maximum h considered, for each covariate."""
    bins = labeled.bins
    dimension = bins.points.shape[1]
    spacing = 4 / 2**dimension * bins.row_count ** (-1 / dimension) * bins.lattice.scale
    covariance = np.cov((bins.points - bins.lattice.center).T, aweights=bins.counts, ddof=0)
    spread = np.maximum(np.sqrt(np.atleast_2d(covariance).diagonal()), bins.lattice.scale)
    max_h = _MAX_BANDWIDTH * spread
    return np.minimum(np.maximum(spacing, bins.resolution / 2), max_h), max_h


def choose_bandwidth(
    method: str,
    labeled: BinnedResponses,
    unlabeled: BinnedPoints | None = None,
    mixing: float | None = None,
) -> Floats:
    """The h with the least leave-one-out error, one entry for each covariate.

    With one covariate, the search first runs on coarser bins. Its result is accepted if h is at
    least `_MIN_BINS_PER_BANDWIDTH` bin widths.
    """
    if labeled.bins.points.shape[1] == 1:
        limit = max(_MIN_SEARCH_BIN_COUNT, labeled.bins.row_count // _ROWS_PER_SEARCH_BIN)
        merged = labeled.coarsen(limit)
        unlabeled_bins = None if unlabeled is None else unlabeled.coarsen(limit)
        h = _search_bandwidth(method, merged, unlabeled_bins, mixing)
        resolution = max(bins.resolution[0] for bins in (merged.bins, unlabeled_bins) if bins)
        if limit >= MAX_BIN_COUNT or h[0] >= _MIN_BINS_PER_BANDWIDTH * resolution:
            return h
    return _search_bandwidth(method, labeled, unlabeled, mixing)


def _search_bandwidth(
    method: str, labeled: BinnedResponses, unlabeled: BinnedPoints | None, mixing: float | None
) -> Floats:
    """Grid search over log2(h), as the error can have several minima, then coordinate descent."""
    scale = labeled.bins.lattice.scale
    low, high = (np.log2(limit / scale) for limit in compute_search_range(labeled))

    @cache
    def compute_error(log2_h: tuple[float, ...]) -> float:
        h = scale * np.exp2(log2_h)
        return compute_cv_error(make_smoother(method, labeled, unlabeled, h, mixing=mixing))

    def select_best(best: Floats, candidate: Floats) -> Floats:
        candidate = np.clip(candidate, low, high)
        threshold = compute_error(tuple(best)) * (1 - _MIN_RELATIVE_GAIN)
        return candidate if compute_error(tuple(candidate)) < threshold else best

    best = high
    for exponent in np.arange(np.ceil(high.max() - 0.5) - 1, low.min() - 0.5, -1):
        best = select_best(best, np.full(len(scale), exponent))
    axes = np.eye(len(scale))
    for step in _LOG2_STEPS:
        start = None
        while best is not start:
            start = best
            for direction in np.concatenate([axes, -axes]):
                best = select_best(best, best + step * direction)
    return scale * np.exp2(best)
