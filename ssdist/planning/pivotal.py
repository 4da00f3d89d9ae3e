"""Sampling with unequal probabilities and a fixed total cost."""

from collections.abc import Sequence

import numpy as np

from ssdist._types import Bools, Floats, Ints

_TOLERANCE = 1e-6


def draw_pivotal_sample(
    prob: Floats, costs: Floats, strata: Sequence[Ints], key: Floats, generator: np.random.Generator
) -> Bools:
    """Draw each unit with its ``prob``, by the pivotal method of Deville and Tillé (1998).

    Neighbors in ``key`` exchange expected cost until one of them is decided, first within each
    stratum. So the sample is spread over ``key``, and its cost, overall and in each stratum, is
    within one unit's of the expectation. With equal costs and a whole expectation it is exact.

    ``strata`` are nested partitions, the finest first, whose codes sort alike.
    """
    order = generator.permutation(len(prob))  # ties must not follow the order of the rows
    order = order[np.argsort(key[order])]
    partitions = [stratum for stratum in strata if stratum.any()]
    if partitions:
        order = order[np.argsort(partitions[0][order], kind="stable")]
    is_selected = prob >= 1
    order = order[~is_selected[order] & (prob[order] > 0)]
    capacity = costs[order]
    mass = prob[order] * capacity
    while len(order) > 1:
        first = _list_pairs(partitions[0][order]) if partitions else np.arange(0, len(order) - 1, 2)
        if not len(first):
            del partitions[0]
            continue
        second = first + 1
        gain = np.minimum(capacity[first] - mass[first], mass[second])
        loss = np.minimum(capacity[second] - mass[second], mass[first])
        step = np.where(generator.random(len(first)) * (gain + loss) < loss, gain, -loss)
        mass[first] += step
        mass[second] -= step
        is_full = mass >= capacity * (1 - 1e-12)
        is_selected[order[is_full]] = True
        undecided = np.flatnonzero(~is_full & (mass > 0))
        order = order[undecided]
        mass = mass[undecided]
        capacity = capacity[undecided]
    # At most one unit is undecided. The tolerance absorbs the rounding error of a whole total.
    is_selected[order] = mass / capacity > generator.uniform(_TOLERANCE, 1 - _TOLERANCE)
    return is_selected


def _list_pairs(stratum: Ints) -> Ints:
    """The first index of each disjoint pair of neighbors that share their sorted ``stratum``."""
    rank = np.arange(len(stratum)) - np.searchsorted(stratum, stratum)
    return np.flatnonzero((rank[:-1] % 2 == 0) & (stratum[:-1] == stratum[1:]))
