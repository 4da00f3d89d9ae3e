"""What an estimand found in each group and overall, from which results build their tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from ssdist._types import warnings_enabled
from ssdist.estimation.groups import Group
from ssdist.inference.linearized import LinearizedEstimates
from ssdist.results.estimates import Estimates
from ssdist.results.metadata import FitMetadata
from ssdist.results.row_index import append_level, build_level_index, format_label


@dataclass(frozen=True)
class DomainTable[Item]:
    """An item for each of ``groups``, if there are any, and last one for the whole population.

    Attributes
    ----------
    labeled_only : sequence or None
        The same from the labels alone; None if that is no different.
    columns : sequence of str
        The columns that define the groups.
    """

    semi_supervised: Sequence[Item]
    labeled_only: Sequence[Item] | None
    groups: Sequence[Group]
    columns: Sequence[str]
    metadata: FitMetadata

    @property
    def index(self) -> pd.Index | None:
        """The groups' levels."""
        levels = [group.level for group in self.groups]
        return build_level_index(levels, self.columns) if levels else None

    def select(self, position: int) -> DomainTable[Item]:
        """One group alone, or for -1 the whole population."""
        metadata = self.metadata
        if position >= 0:
            group = self.groups[position]
            unlabeled_count = group.unlabeled_count if metadata.n_unlabeled else 0
            metadata = metadata.select_group(group.name, group.labeled_count, unlabeled_count)
        labeled_only = self.labeled_only and [self.labeled_only[position]]
        return DomainTable([self.semi_supervised[position]], labeled_only, (), (), metadata)

    def split(self) -> dict[object, DomainTable[Item]]:
        """Each group alone, by its level."""
        if not self.groups:
            raise AttributeError("there are no groups without by=")
        return {group.level: self.select(position) for position, group in enumerate(self.groups)}

    def drop_unlabeled(self) -> DomainTable[Item]:
        """The table from the labels alone."""
        if self.labeled_only is None:
            return self
        metadata = self.metadata.labeled_only()
        return replace(
            self, semi_supervised=self.labeled_only, labeled_only=None, metadata=metadata
        )

    def list_items(self) -> Sequence[Item]:
        """The items that a table has rows for: each group's, or else the only one."""
        return self.semi_supervised[: len(self.groups) or 1]

    def tabulate(
        self, compute: Callable[[Item], LinearizedEstimates], labels: pd.Index, title: str
    ) -> Estimates:
        """The estimates, which ``labels`` name, in each group."""
        index = labels if (outer := self.index) is None else append_level(outer, labels)
        names = tuple(map(format_label, index))

        def join_items(table: DomainTable[Item]) -> LinearizedEstimates:
            parts = [compute(item) for item in table.list_items()]
            return replace(LinearizedEstimates.join(parts), names=names)

        semi_supervised = join_items(self)
        with warnings_enabled.set(False):  # the line above has issued them
            labeled_only = join_items(self.drop_unlabeled()) if self.labeled_only else None
        title += f" by {', '.join(self.columns)}" * bool(self.columns)
        metadata = replace(self.metadata, levels=None)
        return Estimates(semi_supervised, labeled_only, metadata, title, _index=index)
