"""Propensity scores for the arms of an observational study."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from ssdist._types import Floats, Ints
from ssdist.data.blocks import Block
from ssdist.design.overlap import Readers, find_overlap_gap
from ssdist.design.propensity import (
    MAX_LOW_PROPENSITY_FRACTION,
    MIN_RELATIVE_PROPENSITY,
    estimate_log_odds,
)


def estimate_assignment_prob(
    readers: Readers, rows: Block, fold: Ints, label_count: int, names: Sequence[str]
) -> Floats:
    """The cross-fitted probability of its own arm, for each of the first ``label_count`` rows.

    The rows are the labeled ones and then a sample of the others. Raises ValueError if some arm
    has almost no rows in a material part of the population.
    """
    X = rows.X
    arm = rows.group
    weights = rows.weights / rows.weights.mean()
    numbers = range(1, 2) if len(names) == 2 else range(len(names))
    odds = [estimate_log_odds(X, arm == number, fold, weights) for number in numbers]
    probability = expit([-odds[0], odds[0]] if len(names) == 2 else odds)
    probability /= probability.sum(axis=0)  # one arm against the rest, normalized
    shares = probability @ weights / len(weights)
    low_fractions = (probability < MIN_RELATIVE_PROPENSITY * shares[:, None]) @ weights / len(X)
    for number, name in enumerate(names):
        gap = find_overlap_gap(readers, rows, arm == number, probability[number], label_count)
        problem = f"no row is in the group {name} where {gap}"
        if gap is None and low_fractions[number] > MAX_LOW_PROPENSITY_FRACTION:
            problem = (
                f"{low_fractions[number]:.0%} of the rows have a probability near 0 of being in "
                f"the group {name}, given the formula's covariates"
            )
        elif gap is None:
            continue
        raise ValueError(
            f"poor overlap: {problem}, so adjust=True cannot estimate their outcome there. "
            "Restrict the data to covariate values that occur in every group, and remove "
            "covariates that only determine or follow from the group."
        )
    arm = arm[:label_count]
    # Truncation bounds each inverse-probability weight, as for labeling probabilities.
    floor = shares / np.sqrt(np.bincount(arm)) / 2
    return np.maximum(probability[arm, np.arange(label_count)], floor[arm])
