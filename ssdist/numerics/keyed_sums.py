"""Sums and subsets of rows by key."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ssdist._types import Floats, Ints

_MAX_SCANNED_KEY_COUNT = 16  # up to here, one scan for each key is faster than a sort


def build_summation_matrix(
    keys: Ints, weights: Floats | None = None, key_count: int | None = None
) -> sparse.csc_array:
    """The (keys, rows) matrix that adds ``weights``, or 1, times each row to the row's key."""
    if weights is None:
        weights = np.ones(len(keys))
    if key_count is None:
        key_count = int(keys.max(initial=-1)) + 1
    return sparse.csc_array((weights, keys, np.arange(len(keys) + 1)), (key_count, len(keys)))


def split_by_key(keys: Ints, key_count: int = 1) -> list[Ints]:
    """The increasing indices of the rows with each key, for at least ``key_count`` keys from 0."""
    key_count = max(key_count, int(keys.max(initial=0)) + 1)
    if key_count <= _MAX_SCANNED_KEY_COUNT:
        return [np.flatnonzero(keys == key) for key in range(key_count)]
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.bincount(keys, minlength=key_count).cumsum()[:-1])


def split_into_chunks(keys: Ints, chunk_size: int) -> Iterator[tuple[int, Ints]]:
    """Yield a key and the indices of at most ``chunk_size`` of its rows, until all are yielded."""
    for key, rows in enumerate(split_by_key(keys)):
        for start in range(0, len(rows), chunk_size):
            yield key, rows[start : start + chunk_size]


def renumber(keys: Ints) -> Ints:
    """Number the distinct ``keys`` from 0, in increasing order."""
    return np.unique(keys, return_inverse=True)[1]
