"""Sums of a control variate b over the unlabeled rows, which add over blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Floats, Ints
from ssdist.numerics.keyed_sums import build_summation_matrix, split_by_key

_KEY_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so distinct groups stay distinct
# The variance from a sketch of the unlabeled clusters has relative error sqrt(2 / bucket count).
SKETCH_BUCKET_COUNT = 2**15


@dataclass(frozen=True)
class KeyedSums:
    """Row ``i`` of ``sums`` belongs to ``group[i]``, and to ``cluster[i]`` if there are any."""

    group: Ints
    cluster: Ints | None
    sums: Floats

    @classmethod
    def from_rows(
        cls, group: Ints, cluster: Ints | None, values: Floats, weights: Floats | None = None
    ) -> KeyedSums:
        """Add up ``weights`` times the rows of ``values`` that have the same key."""
        keys = group if cluster is None else cluster + group.astype(np.uint64) * _KEY_MULTIPLIER
        position, distinct = pd.factorize(keys)
        example = np.empty(len(distinct), dtype=np.intp)
        example[position] = np.arange(len(keys))
        sums = build_summation_matrix(position, weights) @ values
        return cls(group[example], None if cluster is None else cluster[example], sums)

    @classmethod
    def merge(cls, tables: Sequence[KeyedSums]) -> KeyedSums:
        """The sums of all ``tables``."""
        if len(tables) == 1:
            return tables[0]
        clusters = [table.cluster for table in tables if table.cluster is not None]
        group = np.concatenate([table.group for table in tables])
        sums = np.concatenate([table.sums for table in tables])
        if not clusters and len(group) and (group == group[0]).all():  # needs no sparse matrix
            return cls(group[:1], None, sums.sum(axis=0, keepdims=True))
        return cls.from_rows(group, np.concatenate(clusters) if clusters else None, sums)

    @property
    def is_sketch(self) -> bool:
        """Whether some keys are `sketch`'s buckets, which are smaller than any cluster's hash."""
        return self.cluster is not None and bool((self.cluster < SKETCH_BUCKET_COUNT).any())

    def sketch(self, exact_clusters: pd.Series) -> KeyedSums:
        """If there are many clusters, add them to buckets, with random signs.

        This CountSketch (Charikar, Chen and Farach-Colton 2002) keeps cross products unbiased, and
        adds over blocks in any order. The clusters in the index of ``exact_clusters`` stay apart.
        """
        if self.cluster is None or not (len(self.sums) > 2 * SKETCH_BUCKET_COUNT or self.is_sketch):
            return self
        is_exact = exact_clusters.index.get_indexer(self.cluster) >= 0
        # A bucket's own key has sign +1 and maps to itself.
        signs = np.where(is_exact | (self.cluster >> 63 == 0), 1.0, -1.0)
        keys = np.where(is_exact, self.cluster, self.cluster % SKETCH_BUCKET_COUNT)
        return self.from_rows(self.group, keys, self.sums, signs)

    def select(self, group: int | None) -> KeyedSums:
        """The rows of one group, or for None their sums over the groups."""
        if group is None:
            if len(self._rows_by_group) == 1:
                return self
            return self.from_rows(np.zeros_like(self.group), self.cluster, self.sums)
        rows = self._rows_by_group.get(group, np.arange(0))
        cluster = None if self.cluster is None else self.cluster[rows]
        return KeyedSums(self.group[rows], cluster, self.sums[rows])

    @cached_property
    def _rows_by_group(self) -> dict[int, Ints]:
        position, groups = pd.factorize(self.group)
        return dict(zip(groups.tolist(), split_by_key(position), strict=False))


def merge_sums(
    tables: Sequence[KeyedSums | None], exact_clusters: pd.Series | None = None
) -> KeyedSums | None:
    """The sums of the ``tables`` that are not None, sketched if ``exact_clusters`` is given."""
    present = [table for table in tables if table]
    if not present:
        return None
    merged = KeyedSums.merge(present)
    return merged if exact_clusters is None else merged.sketch(exact_clusters)


@dataclass(frozen=True)
class DomainTotals:
    """Sums over one domain's unlabeled rows, which have weights w.

    Attributes
    ----------
    weight : float
        The sum of w.
    control : (q,)
        The sum of w·b.
    products : (1 + u, 1 + u)
        The sum of w²·v·v', where v is 1 followed by the last u columns of b, the unbounded ones.
    by_cluster : KeyedSums or None
        The sum of w·(1, b) in each cluster.
    by_replicate : (replicates, 1 + q) or None
        The same over all rows, with each replicate's weights.
    """

    row_count: int
    weight: float
    control: Floats
    products: Floats
    by_cluster: KeyedSums | None
    by_replicate: Floats | None

    def without_control(self) -> DomainTotals:
        """The totals for an estimate from the labels alone."""
        return replace(
            self,
            control=self.control[:0],
            products=self.products[:1, :1],
            by_cluster=self.by_cluster
            and replace(self.by_cluster, sums=self.by_cluster.sums[:, :1]),
            by_replicate=None if self.by_replicate is None else self.by_replicate[:, :1],
        )

    def sum_squared_weights(self) -> float:
        """The sum of the squared weights of the rows, or of the clusters."""
        if self.by_cluster is not None:
            return float(np.sum(self.by_cluster.sums[:, 0] ** 2))
        return float(self.products[0, 0])


@dataclass(frozen=True)
class ControlTotals:
    """`DomainTotals` for every group.

    Attributes
    ----------
    by_group : KeyedSums
        Its columns are the row count, the weight, the control, and the flattened products.
    by_replicate : KeyedSums or None
        Each group's flattened `DomainTotals.by_replicate`.
    statistics : object
        The sum of the control variate's ``sum_statistics``.
    exact_clusters : Series or None
        As in `KeyedSums.sketch`; None if no cluster may be sketched.
    """

    width: int
    by_group: KeyedSums
    by_cluster: KeyedSums | None
    by_replicate: KeyedSums | None
    statistics: Any
    exact_clusters: pd.Series | None

    def __add__(self, other: ControlTotals) -> ControlTotals:
        return replace(
            self,
            by_group=KeyedSums.merge([self.by_group, other.by_group]),
            by_cluster=merge_sums([self.by_cluster, other.by_cluster], self.exact_clusters),
            by_replicate=merge_sums([self.by_replicate, other.by_replicate]),
            statistics=self.statistics + other.statistics,
        )

    def select(self, group: int | None) -> DomainTotals:
        """The totals of one group, or for None of all groups."""
        sums = self.by_group.select(group).sums.sum(axis=0)
        control = sums[2 : 2 + self.width]
        products = sums[2 + self.width :]
        products = products.reshape(round(len(products) ** 0.5), -1)
        by_cluster = self.by_cluster and self.by_cluster.select(group)
        by_replicate = None
        if self.by_replicate is not None:
            by_replicate = self.by_replicate.select(group).sums.sum(axis=0)
            by_replicate = by_replicate.reshape(-1, 1 + self.width)
        return DomainTotals(round(sums[0]), sums[1], control, products, by_cluster, by_replicate)
