"""Levels and ranges of a covariate in which an event, such as a treatment, never occurs.

A smooth propensity model fills such a gap with small probabilities, and hides it.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ssdist._types import Bools, Floats, Ints
from ssdist.data.blocks import Block
from ssdist.data.columns import LevelReader, NumberReader
from ssdist.data.values import format_examples
from ssdist.design.balance import BALANCE_TEST_ALPHA
from ssdist.design.groups import is_material

type Readers = Mapping[str, NumberReader | LevelReader]


def join_sample(labeled: Block, sample: Block, sampled_fraction: float, is_census: bool) -> Block:
    """The labeled rows and then a random fraction of the others, weighted to represent all rows."""
    weights = labeled.weights * (not is_census), sample.weights / sampled_fraction
    blocks = [
        Block(block.X, block.covariates, w, block.group, block.cluster, None, block.row_hashes)
        for block, w in zip((labeled, sample), weights, strict=True)
    ]
    if labeled.cluster is not None and sample.cluster is None:  # a census does not name clusters
        blocks[1] = replace(blocks[1], cluster=sample.row_hashes)
    return Block.join(blocks)


def find_overlap_gap(
    readers: Readers, rows: Block, is_event: Bools, probability: Floats, label_count: int
) -> str | None:
    """Describe a material part of ``rows`` that has no event, beyond chance; None if none does.

    The fitted ``probability`` counts as one more covariate, which shows gaps in a combination.
    """
    alpha = BALANCE_TEST_ALPHA / (len(readers) + 1)
    shares = rows.weights / rows.weights.sum()
    score = NumberReader("the propensity score")
    for reader, values in zip(
        [*readers.values(), score], [*rows.covariates, probability], strict=True
    ):
        kept = _list_independent_rows(values, is_event, rows.cluster)
        if isinstance(reader, NumberReader):
            is_inside = _find_empty_range(values, is_event, kept, alpha)
        else:
            is_inside = _find_empty_levels(values, is_event, kept, alpha)
        if is_material(fraction := float(shares @ is_inside), label_count):
            return f"{_describe_values(reader, values[is_inside])} ({fraction:.0%} of the rows)"
    return None


def _list_independent_rows(values: Floats, is_event: Bools, cluster: Ints | None) -> Ints:
    """The rows in random order, where those that repeat one of their cluster count once.

    A cluster whose rows all have the event, or all lack it, counts as one row.
    """
    rows = np.random.default_rng(0).permutation(len(values))
    if cluster is None:
        return rows
    is_mixed = pd.Series(is_event).groupby(cluster).transform("nunique") > 1
    keys = pd.DataFrame({"value": is_mixed * values, "event": is_event, "cluster": cluster})
    return rows[~keys.take(rows).duplicated()]


def _find_empty_levels(values: Floats, is_event: Bools, kept: Ints, alpha: float) -> Bools:
    """The rows of levels that are too large to have no event at the overall rate."""
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    counts = np.bincount(codes[kept])
    is_improbable = (1 - is_event[kept].mean()) ** counts < alpha / len(counts)
    return (is_improbable & (np.bincount(codes, is_event) == 0))[codes]


def _find_empty_range(values: Floats, is_event: Bools, kept: Ints, alpha: float) -> Bools:
    """The rows of the longest range without an event, if the rate drops abruptly at its edge.

    Under a constant rate, each event in the range or in as many adjacent rows is equally likely to
    be in either. A rate that only decays toward the range leaves few events in both.
    """
    is_missing = np.isnan(values)
    is_gap = _find_empty_levels(is_missing, is_event, kept, alpha)
    kept = kept[~is_missing[kept]]
    if is_gap.any() or not is_event[kept].any():
        return is_gap
    kept = kept[np.argsort(values[kept], kind="stable")]
    ordered = values[kept]
    events = is_event[kept]
    cuts = np.unique(values[is_event & ~is_missing])
    starts = np.append(0, np.searchsorted(ordered, cuts, side="right"))
    stops = np.append(np.searchsorted(ordered, cuts), len(ordered))
    longest = np.argmax(stops - starts)
    start = starts[longest]
    stop = stops[longest]
    length = stop - start
    adjacent_count = max(
        events[max(start - length, 0) : start].sum(), events[stop : stop + length].sum()
    )
    if not length or 0.5**adjacent_count * len(ordered) > alpha * length:
        return is_gap
    return (values >= ordered[start]) & (values <= ordered[stop - 1])


def _describe_values(reader: NumberReader | LevelReader, values: Floats) -> str:
    if isinstance(reader, LevelReader):
        levels = [*reader.levels, "(a level without labels)", "(missing)"]
        codes = np.unique(np.minimum(values.astype(np.intp), len(reader.levels)))
        return f"{reader.name} is {format_examples([levels[code] for code in codes])}"
    if np.isnan(values).all():
        return f"{reader.name} is missing"
    return f"{reader.name} is between {np.nanmin(values):.4g} and {np.nanmax(values):.4g}"
