"""The groups that one or more columns define."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Ints
from ssdist.data.columns import LevelReader, PreprocessingCounts, check_complete
from ssdist.data.values import make_level_key, make_sort_key

MAX_GROUP_COUNT = 10_000
# The action under which `PreprocessingCounts` lists a group that no labeled row has
UNLABELED_GROUP = "unlabeled group"

Levels = tuple[Any, ...]  # a group's level, or its code, in each column


@dataclass(frozen=True)
class GroupReader:
    """Numbers the groups of the labeled rows from 0, in the order of their levels.

    Any other group gets a hash of its levels, on which all blocks of a stream agree.

    Attributes
    ----------
    levels : list of tuple
        Each labeled group's level in each column.
    numbers : dict
        Each labeled group's number, by its code in each column's reader.
    """

    readers: list[LevelReader]
    levels: list[Levels]
    numbers: dict[Levels, int]

    @classmethod
    def learn(cls, names: Sequence[str], labeled: pd.DataFrame) -> GroupReader:
        """Find the groups that the columns ``names`` define in the labeled rows."""
        readers = [LevelReader.learn(labeled[name], keep_order=True) for name in names]
        for reader in readers:
            keys = pd.Series(map(make_level_key, reader.levels), dtype=object)
            if repeated := list(keys[keys.map(str.casefold).duplicated(keep=False)]):
                raise ValueError(
                    f"levels of {reader.name!r} differ only in case: {repeated[:6]}; rename them"
                )
        _, groups = _factorize_groups(readers, labeled, PreprocessingCounts())
        numbers = {codes: number for number, codes in enumerate(sorted(groups))}
        return cls(readers, [groups[codes] for codes in numbers], numbers)

    @property
    def names(self) -> list[str]:
        """The columns that define the groups."""
        return [reader.name for reader in self.readers]

    def read(self, frame: pd.DataFrame, counts: PreprocessingCounts | None = None) -> Ints:
        """Each row's group. Groups without labels are added to ``counts``."""
        counts = PreprocessingCounts() if counts is None else counts
        index, groups = _factorize_groups(self.readers, frame, counts)
        numbers = []
        for codes, levels in groups.items():
            if codes in self.numbers:
                numbers.append(self.numbers[codes])
            else:
                numbers.append(_hash_levels(levels))
                counts[UNLABELED_GROUP, "", levels] += 1  # type: ignore[index]
        return np.array(numbers, np.int64)[index]

    def list_groups(self, counts: PreprocessingCounts) -> dict[int, Levels]:
        """Every group's number and levels, in order, including those that `read` counted."""
        unlabeled: list[Any] = [levels for action, _, levels in counts if action == UNLABELED_GROUP]
        groups = dict(enumerate(self.levels)) | {_hash_levels(x): x for x in unlabeled}
        if not unlabeled:
            return groups
        _check_group_count(len(groups), self.readers)
        ranks = list(
            map(_rank_levels, self.readers, zip(*groups.values(), strict=True), strict=True)
        )
        items = list(groups.items())
        return dict(items[index] for index in np.lexsort(ranks[::-1]))


def _check_group_count(count: int, readers: list[LevelReader]) -> None:
    """Raise ValueError past the limit, which a continuous column or an identifier reaches."""
    if count > MAX_GROUP_COUNT:
        raise ValueError(
            f"{[reader.name for reader in readers]} defines at least {count:,} groups, and the "
            f"limit is {MAX_GROUP_COUNT:,}; merge levels, or bin a numeric column with pandas.cut"
        )


def _factorize_groups(
    readers: list[LevelReader], frame: pd.DataFrame, counts: PreprocessingCounts
) -> tuple[Ints, dict[Levels, Levels]]:
    """Each row's index among the frame's groups, and each of these groups' levels by its codes."""
    columns = []
    index = np.zeros(len(frame), dtype=np.int64)
    for reader in readers:
        subject = f"the group column {reader.name!r}"
        if reader.name not in frame:
            raise ValueError(f"{subject} is absent; every row needs it")
        column = reader.read(frame[reader.name], counts)
        remedy = "give them a level, such as 'unknown', or drop those rows"
        check_complete(column.isna(), subject, remedy)
        columns.append(column)
        index, distinct = pd.factorize(index * len(column.categories) + column.codes)
    _check_group_count(len(distinct), readers)
    rows = np.empty(len(distinct), dtype=np.intp)  # one row of each group
    rows[index] = np.arange(len(frame))
    codes = zip(*(column.codes[rows].tolist() for column in columns), strict=True)
    levels = zip(*(column[rows].tolist() for column in columns), strict=True)
    return index, dict(zip(codes, levels, strict=True))


def _rank_levels(reader: LevelReader, levels: Levels) -> Ints:
    """Each level's position in the column's declared order, or else in sorted order."""
    declared = [] if reader.declared_dtype is None else reader.declared_dtype.categories
    keys = pd.Index(map(make_level_key, [*declared, *sorted(levels, key=make_sort_key)])).unique()
    return keys.get_indexer(list(map(make_level_key, levels)))


def _hash_levels(levels: Levels) -> int:
    key = repr(list(map(make_level_key, levels)))
    return int(pd.util.hash_array(np.array([key], dtype=object))[0] >> 2) + 2**62
