"""The groups that one or more columns define."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Ints
from ssdist.data.columns import LevelReader, PreprocessingCounts
from ssdist.data.values import level_key, make_sort_key

MAX_GROUP_COUNT = 10_000
# The action under which `PreprocessingCounts` lists a group that no labeled row has
UNLABELED_GROUP = "unlabeled group"


@dataclass(frozen=True)
class GroupReader:
    """Numbers the groups of the labeled rows from 0, in the order of their levels.

    Any other group gets a hash of its levels, on which all blocks of a stream agree.

    Attributes
    ----------
    codes : (groups, columns)
        Each labeled group's code in each column's reader.
    """

    readers: tuple[LevelReader, ...]
    codes: Ints

    @classmethod
    def learn(cls, names: Sequence[str], labeled: pd.DataFrame) -> GroupReader:
        readers = tuple(LevelReader.learn(name, labeled[name], keep_order=True) for name in names)
        for reader in readers:
            keys = pd.Series([level_key(level) for level in reader.levels], dtype=object)
            is_repeated = keys.map(str.casefold).duplicated(keep=False)
            if is_repeated.any():
                raise ValueError(
                    f"levels of {reader.name!r} differ only in case: "
                    f"{keys[is_repeated].tolist()[:6]}; rename them"
                )
        columns = [_read_levels(reader, labeled, PreprocessingCounts()) for reader in readers]
        codes = _find_distinct_rows([column.codes for column in columns])[1]
        check_group_count(len(codes), names)
        return cls(readers, codes[np.lexsort(codes.T[::-1])])

    @property
    def names(self) -> list[str]:
        """The columns that define the groups."""
        return [reader.name for reader in self.readers]

    @cached_property
    def levels(self) -> list[tuple[Any, ...]]:
        """Each labeled group's level in each column."""
        return [
            tuple(reader.levels[code] for reader, code in zip(self.readers, codes, strict=True))
            for codes in self.codes
        ]

    def read(self, frame: pd.DataFrame, preprocessing_counts: PreprocessingCounts) -> Ints:
        """Each row's group."""
        columns = [_read_levels(reader, frame, preprocessing_counts) for reader in self.readers]
        position, distinct = _find_distinct_rows([column.codes for column in columns])
        check_group_count(len(distinct), self.names)
        numbers = np.array([self._numbers.get(tuple(c), -1) for c in distinct.tolist()], np.int64)
        categories = [column.categories.tolist() for column in columns]
        for index in np.flatnonzero(numbers < 0):
            levels = tuple(c[code] for c, code in zip(categories, distinct[index], strict=True))
            numbers[index] = _hash_levels(levels)
            preprocessing_counts[UNLABELED_GROUP, "", levels] += 1  # type: ignore[index]
        return numbers[position]

    def list_groups(self, preprocessing_counts: PreprocessingCounts) -> dict[int, tuple[Any, ...]]:
        """Every group's number and levels, in order, including those that the pool revealed."""
        found: list[Any] = [key[2] for key in preprocessing_counts if key[0] == UNLABELED_GROUP]
        groups = dict(enumerate(self.levels)) | {_hash_levels(levels): levels for levels in found}
        if not found:
            return groups
        check_group_count(len(groups), self.names)
        ranks = [
            _rank_levels(reader, column)
            for reader, column in zip(self.readers, zip(*groups.values(), strict=True), strict=True)
        ]
        items = list(groups.items())
        return dict(items[index] for index in np.lexsort(ranks[::-1]))

    @cached_property
    def _numbers(self) -> dict[tuple[int, ...], int]:
        return {tuple(codes): number for number, codes in enumerate(self.codes.tolist())}


def check_group_count(count: int, names: Sequence[str]) -> None:
    """Raise ValueError past the limit, which a continuous column or an identifier reaches."""
    if count > MAX_GROUP_COUNT:
        raise ValueError(
            f"{list(names)} defines at least {count:,} groups, and the limit is "
            f"{MAX_GROUP_COUNT:,}; merge levels, or bin a numeric column with pandas.cut"
        )


def _read_levels(
    reader: LevelReader, frame: pd.DataFrame, preprocessing_counts: PreprocessingCounts
) -> pd.Categorical:
    if reader.name not in frame.columns:
        raise ValueError(f"the group column {reader.name!r} is absent; every row needs it")
    counts = PreprocessingCounts()
    levels = reader.read(frame[reader.name], counts)
    if (levels.codes < 0).any():
        raise ValueError(
            f"the group column {reader.name!r} has {(levels.codes < 0).sum()} missing values; "
            "give them a level, such as 'unknown', or drop those rows"
        )
    preprocessing_counts.update({key: n for key, n in counts.items() if key[0] == "respelled"})
    return levels


def _find_distinct_rows(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Each row's index among the distinct rows of these code columns, and those rows."""
    position = np.zeros(len(columns[0]), dtype=np.int64)
    for codes in columns:
        position = pd.factorize(position * (int(codes.max(initial=0)) + 1) + codes)[0]
    example = np.empty(position.max(initial=-1) + 1, dtype=np.intp)
    example[position] = np.arange(len(position))
    return position, np.column_stack([codes[example] for codes in columns])


def _rank_levels(reader: LevelReader, levels: Sequence[Any]) -> Ints:
    """Each level's position in the column's declared order, or else in sorted order."""
    declared = [] if reader.declared_dtype is None else list(reader.declared_dtype.categories)
    keys = dict.fromkeys(map(level_key, [*declared, *sorted(levels, key=make_sort_key)]))
    return pd.Index(list(keys)).get_indexer([level_key(level) for level in levels])


def _hash_levels(levels: Sequence[Any]) -> int:
    key = repr([level_key(level) for level in levels])
    return int(pd.util.hash_array(np.array([key], dtype=object))[0] >> 2) + 2**62
