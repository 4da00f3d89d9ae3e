"""Control variates, and the sums that one block of unlabeled rows contributes to them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd

from ssdist._types import Floats, Ints
from ssdist.data.blocks import Block
from ssdist.design.strata import get_strata, sum_by_stratum
from ssdist.design.totals import SKETCH_BUCKET_COUNT, ControlTotals, KeyedSums
from ssdist.estimation.detached import Fences
from ssdist.estimation.folds import Folds
from ssdist.learners.protocol import CHUNK_ROWS
from ssdist.numerics.keyed_sums import split_by_key

# With more groups in a block, evaluating every row beats one `aggregate` call for each group
# and fold (benchmarks/speed.py).
_MIN_ROWS_PER_AGGREGATE = 300
ALL_FOLDS = -1
_MAX_CLUSTER_SUM_COUNT = 50_000_000  # the variance estimators make several copies of the table


class ControlVariate(Protocol):
    """A vector b that is known on every row, labeled or not, and is fixed within a fold.

    An optional ``sum_statistics(block, fold)`` returns further sums over the rows, such as a Gram
    matrix, which are not control variates and are not kept by group or cluster.

    An optional ``extrapolated_columns`` lists the columns of X in which b is unbounded.

    If an optional ``averages_folds`` is true, ``fold=ALL_FOLDS`` gives the mean of b over the
    folds. Unlabeled rows without clusters then get that, and need not be split by fold.
    """

    @property
    def width(self) -> int:
        """The length of b."""

    @property
    def unbounded_width(self) -> int:
        """How many trailing entries of b have their second moments taken over the pool.

        They should be roughly centered, as raw moments of a large offset lose precision.
        """

    def evaluate(self, block: Block, fold: int) -> Floats:
        """b for each row, (rows, width)."""

    def aggregate(self, block: Block, fold: int) -> tuple[Floats, Floats]:
        """``block.weights @ b``, and the unbounded columns of b, by the fastest way."""


@dataclass(frozen=True)
class PoolTotals:
    """The totals of several control variates.

    Attributes
    ----------
    statistics : list of arrays
        The ``sum_statistics`` of the control variates that have it.
    strata : KeyedSums or None
        `sum_by_stratum`, if the design needs it.
    exact_clusters : Index or None
        The clusters that `KeyedSums.sketch` must keep apart, or None for all.
    weightless_counts : (strata,) or 0
        The number of rows of weight 0, unless they are in clusters.
    deferred : tuple of Block
        The rows beyond the fences, which the sums leave out until all of them are known.
    """

    controls: Sequence[ControlTotals]
    statistics: Sequence[Floats]
    strata: KeyedSums | None = None
    exact_clusters: pd.Index | None = None
    weightless_counts: Ints | int = 0
    deferred: tuple[Block, ...] = ()

    def __add__(self, other: PoolTotals) -> PoolTotals:
        controls = [a + b for a, b in zip(self.controls, other.controls, strict=True)]
        controls = [
            replace(part, by_cluster=_merge_clusters([part.by_cluster], self.exact_clusters))
            for part in controls
        ]
        _check_table_size(controls)
        return PoolTotals(
            controls,
            list(map(np.add, self.statistics, other.statistics, strict=True)),
            KeyedSums.merge_present([self.strata, other.strata]),
            self.exact_clusters,
            self.weightless_counts + other.weightless_counts,
            self.deferred + other.deferred,
        )


@dataclass(frozen=True)
class BlockAggregator:
    """Reduces a block to totals by group, for each control variate."""

    controls: Sequence[ControlVariate]
    folds: Folds
    counts_strata: bool = False
    stratum_count: int = 0  # 0 if rows of weight 0 are not sampled units, as in a census
    fences: Fences | None = None

    def __call__(self, block: Block) -> PoolTotals:
        block = replace(block, covariates=[])
        if self.fences is None or not (is_outside := self.fences.find_outside(block.X)).any():
            return self.sum_rows(block)
        inside, outside = block.split([np.flatnonzero(~is_outside), np.flatnonzero(is_outside)])
        return replace(self.sum_rows(inside), deferred=(outside,))

    def sum_rows(self, block: Block) -> PoolTotals:
        """The totals of all rows, whatever the fences."""
        totals, statistics = [], []
        for control in self.controls:
            averages_folds = block.cluster is None and getattr(control, "averages_folds", False)
            parts: Iterable[tuple[int, Block, bool]] = self._split(block, averages_folds)
            if hasattr(control, "sum_statistics"):
                parts = list(parts)
                sums = [control.sum_statistics(rows, fold) for fold, rows, _ in parts]
                statistics.append(np.sum(sums, axis=0))
            totals.append(self._aggregate(control, block, parts))
            _check_table_size(totals)
        strata = sum_by_stratum(block) if self.counts_strata else None
        weightless_counts: Ints | int = 0
        if self.stratum_count and block.cluster is None and not block.weights.all():
            weightless_counts = np.bincount(
                get_strata(block), block.weights == 0, self.stratum_count
            )
        return PoolTotals(totals, statistics, strata, self._exact_clusters, weightless_counts)

    @property
    def _exact_clusters(self) -> pd.Index | None:
        """The labeled clusters; with strata, every cluster is needed for centering."""
        clusters = self.folds.clusters
        return None if clusters is None or self.counts_strata else clusters.index

    def _aggregate(
        self, control: ControlVariate, block: Block, parts: Iterable[tuple[int, Block, bool]]
    ) -> ControlTotals:
        width = 2 + control.width + (1 + control.unbounded_width) ** 2
        by_group = [KeyedSums(block.group[:0], None, np.empty((0, width)))]
        by_cluster: list[KeyedSums | None] = []
        by_replicate = None
        for fold, part, is_one_group in parts:
            if is_one_group:
                total, unbounded = control.aggregate(part, fold)
                scaled = _weight_columns(part, unbounded)
                sums = np.r_[len(part), part.weights.sum(), total, (scaled.T @ scaled).ravel()]
                by_group.append(KeyedSums(part.group[:1], None, sums[None]))
                continue
            b = np.column_stack([np.ones(len(part)), control.evaluate(part, fold)])
            if part.replicate_weights is not None:
                by_replicate = KeyedSums.merge_present([by_replicate, _sum_replicates(part, b)])
            b *= part.weights[:, None]
            # Cluster totals already hold what the products would tell of the pool's variance.
            scaled = b[:, np.r_[0, b.shape[1] - control.unbounded_width : b.shape[1]]]
            if part.cluster is None:
                products = (scaled[:, :, None] * scaled[:, None]).reshape(len(part), -1)
            else:
                products = np.empty((len(part), 0))
                by_cluster.append(KeyedSums.from_rows(part.group, part.cluster, b))
                if len(by_cluster) * CHUNK_ROWS > 4 * SKETCH_BUCKET_COUNT:
                    by_cluster = [_merge_clusters(by_cluster, self._exact_clusters)]
            rows = np.column_stack([np.ones(len(part)), b, products])
            table = KeyedSums.from_rows(part.group, None, rows)
            padding = (0, 0), (0, width - rows.shape[1])
            by_group.append(replace(table, sums=np.pad(table.sums, padding)))
        clusters = _merge_clusters(by_cluster, self._exact_clusters)
        return ControlTotals(control.width, KeyedSums.merge(by_group), clusters, by_replicate)

    def _split(self, block: Block, averages_folds: bool) -> Iterator[tuple[int, Block, bool]]:
        """Yield (fold, rows of that fold, whether they can be summed in one call)."""
        fold_count = 1 if averages_folds else self.folds.count
        position, group_count = _number_groups(block.group)
        needs_rows = block.cluster is not None or block.replicate_weights is not None
        by_group = not needs_rows and (
            group_count == 1 or len(block) > _MIN_ROWS_PER_AGGREGATE * fold_count * group_count
        )
        if averages_folds and by_group and group_count == 1 and len(block):
            yield ALL_FOLDS, block, True
            return
        keys = np.zeros(len(block), np.uint8) if averages_folds else self.folds.assign(block)
        if by_group and group_count > 1:
            keys = keys + fold_count * position
        folds, chunks = [], []
        for key, rows in enumerate(split_by_key(keys, fold_count)):
            step = max(len(rows), 1) if by_group else CHUNK_ROWS
            for start in range(0, len(rows), step):
                folds.append(ALL_FOLDS if averages_folds else key % fold_count)
                chunks.append(rows[start : start + step])
        for fold, part in zip(folds, block.split(chunks), strict=True):
            yield fold, part, by_group


def _merge_clusters(
    parts: Sequence[KeyedSums | None], exact_clusters: pd.Index | None
) -> KeyedSums | None:
    table = parts[0] if len(parts) == 1 else KeyedSums.merge_present(parts)
    return table if table is None or exact_clusters is None else table.sketch(exact_clusters)


def _number_groups(group: Ints) -> tuple[Ints, int]:
    if not len(group) or group.min() == group.max():
        return group, 1
    position, distinct = pd.factorize(group)
    return position, len(distinct)


def _sum_replicates(block: Block, values: Floats) -> KeyedSums:
    """Each group's flattened (replicates, columns) sums of ``values``."""
    assert block.replicate_weights is not None
    position, groups = pd.factorize(block.group)
    sums = [
        (block.replicate_weights[rows].T @ values[rows]).ravel()
        for rows in split_by_key(position, len(groups))
    ]
    return KeyedSums(groups, None, np.array(sums))


def _weight_columns(block: Block, columns: Floats) -> Floats:
    """The weights, followed by the weights times each column."""
    scaled = np.empty((len(block), 1 + columns.shape[1]), order="F")
    scaled[:, 0] = block.weights
    np.multiply(columns, block.weights[:, None], out=scaled[:, 1:])
    return scaled


def _check_table_size(controls: Sequence[ControlTotals]) -> None:
    tables = [control.by_cluster.sums for control in controls if control.by_cluster]
    if sum(table.size for table in tables) > _MAX_CLUSTER_SUM_COUNT:
        width = sum(table.shape[1] for table in tables)
        raise ValueError(
            f"with strata=, fpc= or groups, cluster= keeps {width} sums for each cluster in each "
            f"group, and the limit is {_MAX_CLUSTER_SUM_COUNT // width:,} clusters; pass a shorter "
            "grid= or fewer unlabeled rows"
        )
