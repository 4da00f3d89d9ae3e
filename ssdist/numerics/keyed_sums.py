"""Sums of rows by key."""

import numpy as np
from scipy import sparse

from ssdist._types import Floats, Ints

_MAX_SCANNED_KEY_COUNT = 16  # up to here, one scan for each key is faster than a sort


def build_summation_matrix(
    keys: Ints, weights: Floats, key_count: int | None = None
) -> sparse.csc_array:
    """The (keys, rows) matrix that adds ``weights`` times each row to the row's key."""
    shape = int(keys.max(initial=-1)) + 1 if key_count is None else key_count, len(keys)
    return sparse.csc_array((weights, keys, np.arange(len(keys) + 1)), shape=shape)


def split_by_key(keys: Ints, key_count: int) -> list[Ints]:
    """The increasing indices of the rows with each key from 0 to ``key_count - 1``."""
    key_count = max(key_count, int(keys.max()) + 1) if len(keys) else key_count
    if key_count <= _MAX_SCANNED_KEY_COUNT:
        return [np.flatnonzero(keys == key) for key in range(key_count)]
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.bincount(keys, minlength=key_count).cumsum()[:-1])
