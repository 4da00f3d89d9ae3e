"""The values of the response at which a working model is evaluated."""

import numpy as np

from ssdist._types import Floats

MAX_GRID = 2000
# More knots follow the working model more closely, and cost time and within-cell degrees of
# freedom (benchmarks/efficiency.py and benchmarks/bands.py).
_MAX_KNOT_COUNT = 100
_MIN_KNOT_COUNT = 10
_ROWS_PER_CELL = 5
_MIN_CELL_ROW_COUNT = 3
# Labels times knots; a fit holds several such matrices, within 6 GB (benchmarks/limits.py).
_MAX_PREDICTION_COUNT = 50_000_000
_DEFAULT_PREDICTION_COUNT = 40_000_000
_MAX_LABEL_COUNT = 2_000_000


def compute_default_knots(y: Floats) -> Floats:
    """Points midway between labels, at even quantiles and more densely in the tails."""
    values, counts = np.unique(y, return_counts=True)
    n = len(y)
    cells = int(np.clip(n // _ROWS_PER_CELL, _MIN_KNOT_COUNT, _MAX_KNOT_COUNT))
    tail = _MIN_CELL_ROW_COUNT * 2.0 ** np.arange(np.log2(n / cells / _MIN_CELL_ROW_COUNT) - 0.5)
    ranks = np.concatenate([tail, np.arange(1, cells) * n / cells, n - tail])
    cumulative_counts = counts.cumsum()
    last = np.searchsorted(cumulative_counts, ranks.round())
    # A value with more rows than an average cell gets its own cell.
    last = np.union1d(last, np.flatnonzero(counts > n / cells) - 1)
    last = last[(last >= 0) & (last < len(values) - 1)]
    last = last[
        (cumulative_counts[last] >= _MIN_CELL_ROW_COUNT)
        & (cumulative_counts[last] <= n - _MIN_CELL_ROW_COUNT)
    ]
    max_count = max(_DEFAULT_PREDICTION_COUNT // n, _MIN_KNOT_COUNT)
    if len(last) > max_count:
        last = last[(np.arange(0.5, max_count) * len(last) / max_count).astype(int)]
    middle = values[last] + (values[last + 1] - values[last]) / 2
    return np.where(middle < values[last + 1], middle, values[last])


def check_prediction_count(label_count: int, knot_count: int) -> None:
    """Raise ValueError if the out-of-fold predictions would not fit in memory."""
    if label_count > _MAX_LABEL_COUNT:
        raise ValueError(
            f"data has {label_count:,} labeled rows; the limit for a working model is "
            f"{_MAX_LABEL_COUNT:,}. Fit 'y ~ 1', or a random sample of the labels."
        )
    if label_count * knot_count > _MAX_PREDICTION_COUNT:
        raise ValueError(
            f"the working model would be evaluated at {knot_count:,} points on {label_count:,} "
            f"labeled rows; the limit is {_MAX_PREDICTION_COUNT:,} in all. Pass a shorter grid=, "
            "or fit 'y ~ 1'."
        )


def merge_empty_cells(knots: Floats, y: Floats) -> Floats:
    """Keep one of the increasing ``knots`` between each two labels, and none beyond them."""
    gaps, first, counts = np.unique(
        np.searchsorted(np.sort(y), knots, side="right"), return_index=True, return_counts=True
    )
    return knots[(first + (counts - 1) // 2)[(gaps > 0) & (gaps < len(y))]]
