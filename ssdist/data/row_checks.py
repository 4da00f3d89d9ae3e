"""Rows that are not units of the population: blank ones, and copies of the labeled rows."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Ints
from ssdist.data.columns import PreprocessingCounts
from ssdist.data.values import is_blank

# Past this many unlabeled rows for each label, counting the labeled rows twice is negligible.
MAX_OVERLAP_RATIO = 20
_OVERLAP_TEST_ALPHA = 1e-9
_MIN_UNIQUE_MATCH_COUNT = 8


@dataclass(frozen=True)
class BlankRowFilter:
    """Removes rows in which every cell is missing, as spreadsheets and joins leave them.

    If a labeled row is blank apart from its response, an unlabeled unit can be wholly blank.
    Removing those would bias the estimate, so all are kept.

    Attributes
    ----------
    columns : collection of str
        The columns that the call reads.
    applies_to_full, applies_to_projected : bool
        Whether to filter frames that have further columns, and those that do not.
    """

    columns: Collection[str]
    applies_to_full: bool
    applies_to_projected: bool

    @classmethod
    def from_labeled(
        cls, labeled: pd.DataFrame, columns: Collection[str], response_columns: Collection[str]
    ) -> BlankRowFilter:
        """Decide from the labeled rows whether a blank row can be a unit."""
        others = [name for name in labeled.columns.tolist() if name not in response_columns]
        has_blank_row = _find_blank_rows(labeled, [name for name in others if name in columns]).size
        if not has_blank_row:
            return cls(columns, True, True)
        return cls(columns, not _find_blank_rows(labeled, others).size, False)

    def apply(self, frame: pd.DataFrame, counts: PreprocessingCounts) -> pd.DataFrame:
        """Return ``frame`` without its blank rows, and count them."""
        names = frame.columns.tolist()
        is_full = any(name not in self.columns for name in names)
        if not names or not (self.applies_to_full if is_full else self.applies_to_projected):
            return frame
        blank = _find_blank_rows(frame, names)
        if not len(blank):
            return frame
        counts["blank", "", ""] += len(blank)
        return frame.take(np.delete(np.arange(len(frame)), blank))


def _find_blank_rows(frame: pd.DataFrame, names: list[str]) -> Ints:
    """The indices of the rows that are missing in all the columns ``names``."""
    dtypes = dict(zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True))
    if any(isinstance(dtypes[name], np.dtype) and dtypes[name].kind in "biu" for name in names):
        return np.empty(0, dtype=np.intp)
    rows = None
    # Numeric columns are the cheapest to test, and the response tends to come first.
    for name in sorted(reversed(names), key=lambda name: dtypes[name].kind not in "biuf"):
        if rows is None:
            rows = np.flatnonzero(is_blank(frame[name]))
        else:
            rows = rows[is_blank(frame[name].take(rows))]
        if not len(rows):
            break
    return np.arange(len(frame)) if rows is None else rows


def hash_covariates(covariates: list[Any]) -> Ints:
    """A 64-bit hash of each row's covariates."""
    hashes = np.zeros(len(covariates[0]), dtype=np.uint64)
    for values in covariates:
        # In single precision, so that a round trip through text leaves the hash unchanged
        with np.errstate(over="ignore"):
            hashes += values.astype(np.float32).view(np.uint32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes


def check_overlap(labeled_hashes: Ints, pool_hashes: Ints) -> None:
    """Raise ValueError if every labeled row recurs in the pool, and chance cannot explain it.

    A new row has no match in the pool with probability about the fraction of pool rows that are
    unique (Good 1953, "The population frequencies of species").
    """
    if not all(value in pool_hashes for value in labeled_hashes[:3]):  # spares the sorting
        return
    distinct, counts = np.unique(pool_hashes, return_counts=True)
    patterns = np.unique(labeled_hashes)
    match_counts = counts[np.isin(distinct, patterns)]
    if len(match_counts) < len(patterns) or np.sum(match_counts == 1) < _MIN_UNIQUE_MATCH_COUNT:
        return
    match_probability = 1 - np.sum(counts == 1) / (len(pool_hashes) + 1)
    if match_probability ** len(patterns) < _OVERLAP_TEST_ALPHA:
        raise ValueError(
            f"the covariates of all {len(labeled_hashes):,} labeled rows recur among the "
            f"{len(pool_hashes):,} unlabeled rows, so those units would be counted twice. Remove "
            "them from unlabeled, or pass the table that includes them as population=."
        )
