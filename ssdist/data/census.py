"""A ``population=`` frame: one row for each unit, or for each cell with its count."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Bools, Floats
from ssdist.data.blocks import BlockReader, read_weights
from ssdist.data.columns import NumberReader, PreprocessingCounts
from ssdist.data.pool import Pool
from ssdist.data.survey_columns import read_strata

# Weights estimate the population size with error; these ratios are beyond it in any usable survey.
_MATCH_RATIO = 1.5
_MISMATCH_RATIO = 4.0


def attach_census(pool: Pool, census: Any, label_prob: Floats | None) -> Pool:
    """Replace the pool's rows by ``census``, which includes the rows of ``data``.

    Its ``weights`` column holds cell counts, except in a sampling frame that has the weight each
    unit would get if drawn: see `_holds_design_weights`.
    """
    name = pool.reader.design.weights
    if isinstance(census, pd.DataFrame):
        census = pool.blank_filter.apply(census, PreprocessingCounts())
        if name is not None and name in census:
            values = NumberReader(name).read(census[name])
            total = np.nansum(values)
            weights = pool.labeled.weights
            size = np.sum(weights if label_prob is None else weights / label_prob)
            if _holds_design_weights(len(census), total, weights, size):
                if _is_near(total, size) and not (values % 1 > 0).any():
                    raise ValueError(
                        f"population's column {name!r} may hold cell counts or design weights, as "
                        "the weights in data sum to about its total and also to about its row "
                        "count. Drop that column, and repeat each row that is a cell by its count."
                    )
                name = None
    return replace(
        pool,
        reader=replace(pool.reader, has_census=True, cell_counts=name),
        unlabeled_mask=np.zeros_like(pool.unlabeled_mask),
        unlabeled=census,
        checks_overlap=False,
    )


def check_census_size(
    name: str | None, row_count: int, total: float, weights: Floats, survey_weights: Floats
) -> None:
    """Raise ValueError if the size of the frame contradicts the survey's weights.

    ``survey_weights`` are the labeled rows' ``weights`` over their labeling probabilities.
    """
    size = survey_weights.sum()
    if _holds_design_weights(row_count, total, weights, size):
        raise ValueError(
            f"population's column {name!r} was read as cell counts, which sum to {total:,.0f}, but "
            f"the weights in data sum to {size:,.0f}, near its {row_count:,} rows. "
            "Drop that column from population."
        )
    if size > _MISMATCH_RATIO * total:
        raise ValueError(
            f"the weights in data sum to {size:,.0f}, but population has only "
            f"{total:,.0f} units. If its rows are cells, put their counts in the column that "
            "weights= names. If it is a sample, pass it as unlabeled=, with weights on one scale."
        )


def compute_response_rates(reader: BlockReader, data: pd.DataFrame, is_labeled: Bools) -> Floats:
    """For each labeled row, the fraction of its stratum's weight in ``data`` that is labeled."""
    weights = read_weights(data, reader.design.weights)
    stratum = read_strata(data, reader.design.strata, reader.strata)
    rates = np.bincount(stratum, weights * is_labeled) / np.bincount(stratum, weights)
    return rates[stratum[is_labeled]]


def _holds_design_weights(row_count: int, total: float, weights: Floats, size: float) -> bool:
    """Whether a frame's column with this ``total`` has the weights of a survey of its rows.

    The survey then estimates the row count by ``size``, and its ``weights`` are about as large.
    """
    is_expanded = weights.mean() > 1.01 and total != row_count  # unlike weights that average 1
    is_as_large = total * _MATCH_RATIO > weights.mean() * row_count
    return bool(is_expanded and is_as_large and _is_near(row_count, size))


def _is_near(first: float, second: float) -> bool:
    return max(first, second) < _MATCH_RATIO * min(first, second)
