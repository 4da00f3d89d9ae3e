"""The groups that a pass over the pool found, and which of them have too few labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssdist.data.columns import PreprocessingCounts
from ssdist.data.dataset import Dataset
from ssdist.design.groups import MIN_UNIT_COUNT, count_units
from ssdist.design.totals import ControlTotals


@dataclass(frozen=True)
class Group:
    """One group's identity and counts.

    Attributes
    ----------
    number : int
        Its value in ``Block.group``. For a group with labels, also the index of its domain.
    level : hashable
        Its value in the group column, or a tuple of them for several columns.
    name : str
        Such as ``"region = North"``.
    unit_count : int
        The number of its labeled rows or clusters.
    """

    number: int
    level: Any
    name: str
    labeled_count: int
    unlabeled_count: int
    unit_count: int

    @property
    def has_few_labels(self) -> bool:
        """Whether it has too few labeled units for an interval."""
        return self.unit_count < MIN_UNIT_COUNT

    @property
    def is_synthetic(self) -> bool:
        """Whether it gets the synthetic estimate (Gonzalez 1973), from the working model alone."""
        return self.labeled_count < min(MIN_UNIT_COUNT, self.unlabeled_count)


def list_groups(
    dataset: Dataset, pool_counts: PreprocessingCounts, totals: ControlTotals
) -> list[Group]:
    """All groups in the order of their levels; none if the call has no group column."""
    reader = dataset.reader.group
    labeled = dataset.labeled
    if reader is None:
        return []
    label_counts = dict(enumerate(np.bincount(labeled.group).tolist()))
    unit_counts = dict(enumerate(count_units(labeled, labeled.group).tolist()))

    def count_unlabeled(number: int) -> int:
        if dataset.reader.has_census:  # its rows may be cells, and include the labeled units
            return round(totals.select(number).weight) - label_counts.get(number, 0)
        return totals.select(number).row_count

    return [
        Group(
            number=number,
            level=levels if len(levels) > 1 else levels[0],
            name=", ".join(f"{a} = {b}" for a, b in zip(reader.names, levels, strict=True)),
            labeled_count=label_counts.get(number, 0),
            unlabeled_count=count_unlabeled(number),
            unit_count=unit_counts.get(number, 0),
        )
        for number, levels in reader.list_groups(pool_counts).items()
    ]
