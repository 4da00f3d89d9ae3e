"""The rows among which labels are chosen: one table in memory, or a Dask frame."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Bools, Floats, Ints
from ssdist.data.blocks import read_numbers
from ssdist.data.columns import LevelReader, PreprocessingCounts, hash_ids
from ssdist.data.dataset import SELECTION_COLUMNS, check_design_columns
from ssdist.data.formula import missing_column, parse_right_side, split_formula
from ssdist.data.groups import GroupReader
from ssdist.data.response import LeftSide
from ssdist.data.survey_columns import nest_clusters, read_strata
from ssdist.data.tables import as_frame, is_dask_frame

_CHUNK_CELL_COUNT = 2**21
_MIN_TYPO_SIMILARITY = 0.75


@dataclass(frozen=True)
class Candidates:
    """All rows. Only the labeled ones and the design columns need to fit in memory.

    Attributes
    ----------
    source : pandas or Dask frame
    design : DataFrame
        The columns that options name, on all rows, with the index of ``source``.
    labeled : DataFrame
        The labeled rows, indexed by position.
    first_covariate : (rows,)
        The formula's first numeric column, or zeros.
    """

    source: Any
    design: pd.DataFrame
    is_labeled: Bools
    labeled: pd.DataFrame
    first_covariate: Floats

    @classmethod
    def read(
        cls,
        formula: str,
        data: Any,
        namespace: Mapping[str, Any],
        options: Mapping[str, str | None],
        groups: Sequence[str],
    ) -> Candidates:
        """``options`` and ``groups`` name columns. The response's column may be absent."""
        source = data if is_dask_frame(data) else as_frame("data", data)
        header = as_frame("data", source.head(0)) if is_dask_frame(source) else source
        columns = header.columns.tolist()
        names = check_design_columns(options, columns)
        names = names.union(*(check_design_columns({"by": name}, columns) for name in groups))
        sides, right_text = _read_left_side(formula, header, namespace)
        excluded = names.union(SELECTION_COLUMNS, *(side.columns for side in sides))
        right = parse_right_side(right_text, columns, [c for c in columns if c not in excluded])
        factors = [factor.name for term in right.terms for factor in term if factor.is_column]
        numeric = [name for name in factors if header[name].dtype.kind in "biuf"][:1]
        kept = [name for name in columns if name in {*names, *numeric, *SELECTION_COLUMNS}]

        designs, masks, labeled = [], [], []
        for start, chunk in iterate_chunks(source):
            mask = np.full(len(chunk), bool(sides))
            for side in sides:
                mask &= side.find_labeled(chunk)
            positions = np.flatnonzero(mask)
            labeled.append(chunk.take(positions).set_axis(start + positions))
            designs.append(chunk[kept].copy() if is_dask_frame(source) else None)
            masks.append(mask)
        if not masks:
            raise ValueError("data has no rows")
        design = pd.concat(designs) if is_dask_frame(source) else source[kept]
        first = np.zeros(len(design))
        if numeric:
            first = design[numeric[0]].to_numpy(float, na_value=np.nan)
        return cls(source, design, np.concatenate(masks), pd.concat(labeled), first)

    def __len__(self) -> int:
        return len(self.is_labeled)

    def iterate_unlabeled(self) -> Iterator[pd.DataFrame]:
        """Yield the unlabeled rows in chunks."""
        for start, chunk in iterate_chunks(self.source):
            yield chunk[~self.is_labeled[start : start + len(chunk)]]

    def read_numbers(
        self, option: str, name: str, lower: float = -np.inf, upper: float = np.inf
    ) -> Floats:
        """The column that ``option`` names, which must lie between the limits on every row."""
        values = read_numbers(self.design, name, option)
        if (is_outside := (values < lower) | (values > upper)).any():
            raise ValueError(
                f"the {option} column {name!r} must lie in [{lower:g}, {upper:g}]; "
                f"{is_outside.sum():,} rows have values such as {values[is_outside][0]:g}"
            )
        return values

    def read_groups(self, names: Sequence[str]) -> Ints:
        """Each row's group, from 0."""
        if not names:
            return np.zeros(len(self), dtype=np.int8)
        return GroupReader.learn(names, self.design).read(self.design, PreprocessingCounts())

    def read_strata(self, name: str | None) -> Ints:
        """Each row's stratum, from 0."""
        if name is None:
            return np.zeros(len(self), dtype=np.int8)
        return read_strata(LevelReader.learn(name, self.design[name]), self.design[name])

    def read_clusters(self, name: str, stratum: Ints) -> Ints:
        """Each row's cluster, from 0 in order of appearance."""
        return pd.factorize(nest_clusters(hash_ids(name, self.design[name]), stratum))[0]

    def count_pending_rows(self) -> int:
        """The number of unlabeled rows that an earlier round marked as selected."""
        column = self.design.get(SELECTION_COLUMNS[0])
        if column is None or column.dtype.kind != "b":
            return 0
        return int(np.count_nonzero(column.to_numpy(bool, na_value=False) & ~self.is_labeled))


def iterate_chunks(source: Any) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield the position of each chunk's first row, and the chunk."""
    parts = (part.compute() for part in source.to_delayed()) if is_dask_frame(source) else [source]
    start = 0
    for part in parts:
        frame = as_frame("data", part)
        step = max(_CHUNK_CELL_COUNT // max(frame.shape[1], 8), 1)
        for first in range(0, len(frame), step):
            yield start + first, frame.iloc[first : first + step]
        start += len(frame)


def _read_left_side(
    formula: str, header: pd.DataFrame, namespace: Mapping[str, Any]
) -> tuple[list[LeftSide], str]:
    """The responses, or none if no column of theirs exists yet, and the right side's text."""
    columns = header.columns.tolist()
    left_text, _, right_text = str(formula).partition("~")
    left_text = left_text.strip()
    is_mentioned = (
        name in left_text and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.(])", left_text)
        for name in columns
    )
    if any(is_mentioned) or not (left_text and right_text.strip()):
        left, right_text = split_formula(formula, columns)
        return [LeftSide(factor, header, namespace) for factor in left], right_text
    by_folded_name = {name.casefold(): name for name in columns}
    for similar in difflib.get_close_matches(
        left_text.casefold(), by_folded_name, cutoff=_MIN_TYPO_SIMILARITY
    ):
        if header[by_folded_name[similar]].isna().any():  # it is probably the response
            raise missing_column(left_text, columns)
    return [], right_text
