"""The training rows of a learner whose time or memory is bounded by a number of rows."""

import numpy as np

from ssdist._types import Ints


def subsample_rows(row_count: int, max_row_count: int) -> Ints | slice:
    """Index a seeded random subset of at most ``max_row_count`` rows, in their order.

    A stride, or the first rows, would miss some groups of an ordered table.
    """
    if row_count <= max_row_count:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(row_count, max_row_count, replace=False))
