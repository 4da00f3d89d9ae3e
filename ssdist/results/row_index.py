"""The index of a table of estimates by group: (group levels..., statistic)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Ints
from ssdist.report.layout import format_name

STATISTIC = "statistic"


def build_level_index(levels: Sequence[Any], columns: Sequence[str]) -> pd.Index:
    """The groups' levels, which are tuples if there are several ``columns``."""
    if len(columns) > 1:
        return pd.MultiIndex.from_tuples(levels, names=columns)
    return pd.Index(levels, name=columns[0], tupleize_cols=False)


def append_level(index: pd.Index, labels: pd.Index) -> pd.MultiIndex:
    """Every entry of ``index`` with every one of ``labels``."""
    outer = index.repeat(len(labels))
    inner = labels[np.tile(np.arange(len(labels)), len(index))]
    arrays = [x.get_level_values(level) for x in (outer, inner) for level in range(x.nlevels)]
    return pd.MultiIndex.from_arrays(arrays)


def select_rows(index: pd.Index, key: Any) -> tuple[Ints, pd.Index]:
    """The positions and the index of the rows that a key selects.

    A key is a slice, a mask, a label or a list of labels. A label is looked up in the whole
    index, then in each of its levels, and last as a position.
    """
    if isinstance(key, slice) or (np.ndim(key) and np.asarray(key).dtype == bool):
        rows = np.arange(len(index))[key]
    elif np.ndim(key) and not (isinstance(key, tuple) and index.nlevels > 1):
        rows = np.array([row for label in key for row in select_rows(index, label)[0]], np.intp)
    else:
        return _locate_label(index, key)
    if not len(rows):
        raise IndexError(f"the key selects none of the {len(index)} estimates")
    return rows, index[rows]


def split_statistics(index: pd.Index) -> list[Ints]:
    """The rows of each statistic, which are the ones that can be compared with each other."""
    if not _has_statistics(index):
        return [np.arange(len(index))]
    codes = pd.factorize(index.get_level_values(-1))[0]
    return [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]


def format_pair_names(index: pd.Index, pairs: Ints) -> list[str]:
    """Such as ``"B - A"``, or ``"median: B - A"`` if there are several statistics."""
    prefixes = [""] * len(index)
    if _has_statistics(index):
        prefixes = [f"{name}: " for name in index.get_level_values(-1)]
        index = index.droplevel(-1)
    labels = [f"({format_name(x)})" if isinstance(x, tuple) else str(x) for x in index]
    return [f"{prefixes[a]}{labels[a]} - {labels[b]}" for a, b in pairs.T.tolist()]


def _has_statistics(index: pd.Index) -> bool:
    return index.nlevels > 1 and index.names[-1] == STATISTIC


def _locate_label(index: pd.Index, label: Any) -> tuple[Ints, pd.Index]:
    label = label.item() if isinstance(label, np.generic) else label
    for level in [None, *range(index.nlevels if index.nlevels > 1 else 0)]:
        entries = index if level is None else index.get_level_values(level)
        rows = np.flatnonzero([entry == label for entry in entries])
        if len(rows):
            return rows, index[rows] if level is None else index[rows].droplevel(level)
    if not isinstance(label, int):
        raise KeyError(f"{label!r} is not among {index[:20].tolist()}")
    rows = np.arange(len(index))[[label]]
    return rows, index[rows]
