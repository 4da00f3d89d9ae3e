"""Totals over a ``population=`` frame, which includes the labeled units."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ssdist._types import Floats
from ssdist.data.blocks import Block
from ssdist.design.domain import Domain
from ssdist.design.totals import DomainTotals
from ssdist.estimation.sufficient_statistics import ControlVariate, PoolTotals


@dataclass(frozen=True)
class CellSplitter:
    """Divides each large cell among the folds, as its units would be if they were rows."""

    aggregate: Callable[[Block], PoolTotals]
    fold_count: int

    def __call__(self, block: Block) -> PoolTotals:
        copies = np.where(block.weights >= self.fold_count, self.fold_count, 1)
        if copies.max() == 1:
            return self.aggregate(block)
        rows = np.arange(len(block)).repeat(copies)
        block = replace(block, covariates=[]).take(rows)
        # Consecutive hashes fall in distinct folds.
        hashes = np.where(copies[rows] > 1, np.arange(len(rows), dtype=np.uint64), block.row_hashes)
        return self.aggregate(
            replace(block, weights=block.weights / copies[rows], row_hashes=hashes)
        )


def compute_in_sample_offsets(
    control: ControlVariate, labeled: Block, out_of_fold: Floats, fold_count: int
) -> Floats:
    """Each labeled row's out-of-fold control variate, minus its mean over all folds' models.

    The frame does not identify the labeled units, so most meet a model that was trained on them.
    Adding these offsets to the frame's total removes that overfitting, in expectation.
    """
    offsets = out_of_fold.copy()
    for fold in range(fold_count * bool(control.width)):
        offsets -= control.evaluate(labeled, fold) / fold_count
    return offsets


def correct_census_totals(totals: DomainTotals, domain: Domain, offsets: Floats) -> DomainTotals:
    """Add the domain's offsets, and count the units without a label."""
    rows = domain.population_rows
    if totals.weight < len(rows):
        raise ValueError(
            f"population has {totals.weight:,.0f} units where data has {len(rows):,} labeled rows; "
            "it must include the labeled units, in every group. If its rows are cells, put their "
            "counts in the column that weights= names."
        )
    return replace(
        totals,
        row_count=round(totals.weight) - len(rows),
        control=totals.control + offsets[rows].sum(axis=0),
    )
