"""Totals over a ``population=`` frame, which includes the labeled units."""

from dataclasses import replace

from ssdist._types import Floats
from ssdist.data.blocks import Block
from ssdist.design.domain import Domain
from ssdist.design.totals import DomainTotals
from ssdist.estimation.control_variate import ControlVariate


def compute_in_sample_offsets(
    control: ControlVariate, labeled: Block, out_of_fold: Floats, fold_count: int
) -> Floats:
    """Each labeled row's out-of-fold control variate, minus its mean over all folds' models.

    The frame does not identify the labeled units, so most meet a model that was trained on them.
    Adding these offsets to the frame's total removes that overfitting, in expectation.
    """
    in_sample = sum(control.evaluate(labeled, fold) for fold in range(fold_count))
    return out_of_fold - in_sample / fold_count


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
