"""Intervals for proportions and ratios of the means of g(Y, X)."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ssdist._types import Bools, Floats
from ssdist.estimands.moments import Moments, Statistics
from ssdist.inference.discrepancies import compute_rare_weight, count_discrepancies
from ssdist.inference.intervals import MAX_INVERSE_DF
from ssdist.inference.linearized import LinearizedEstimates

# Maps (means, cases) linearly to numerators and denominators, each (ratios, cases)
RatioFunction = Callable[[Floats], tuple[Floats, Floats]]

_MIN_DF = 1 / MAX_INVERSE_DF


def build_proportions(
    names: Sequence[str],
    statistics: Statistics,
    moments: Moments,
    sizes: Floats | float = 1.0,
    denominators: Floats | float = 1.0,
) -> LinearizedEstimates:
    """Wilson's intervals for statistics in [0, 1]. One label changes φ by up to ``sizes``.

    A statistic that rests on the fraction ``denominators`` of the labels has that fraction of
    their degrees of freedom (Korn and Graubard 1998).
    """
    row_count = len(moments.g)
    unit_count = moments.means.domain_unit_count
    weights = np.full(len(names), moments.label_weight)
    if row_count > unit_count:
        sources = statistics.phi, statistics.residuals
        counts = np.minimum(*(count_discrepancies(values, sizes / 2) for values in sources))
        weights = np.maximum(weights, compute_rare_weight(weights, row_count, unit_count, counts))
    df = np.minimum(np.maximum(unit_count * denominators, _MIN_DF), unit_count - 1)
    return LinearizedEstimates.from_proportions(
        names,
        statistics.values,
        statistics.influence,
        weights * sizes,
        row_count=row_count,
        df=df,
    )


def estimate_ratios(
    names: Sequence[str],
    moments: Moments,
    term: int,
    function: RatioFunction,
    point: Floats,
    has_known_denominator: Bools | bool = False,
) -> LinearizedEstimates:
    """Fractions of one total among another. ``point`` is as in `Moments.estimate_plug_in`.

    Where the covariates tell which rows are in a denominator, only their weights count.
    """
    statistics = moments.estimate_plug_in(term, lambda m: np.divide(*function(m)), point)
    sizes = 1 / np.maximum(function(point[:, None])[1][:, 0], 1e-12)
    if np.any(has_known_denominator):
        weights = moments.means.weights
        members = function(moments.get_terms(term).T)[1]
        totals = members @ weights
        relative = members @ weights**2 / np.maximum(totals, 1e-300) / (weights @ weights)
        sizes *= np.where(has_known_denominator & (totals > 0), relative, 1)
    return build_proportions(names, statistics, moments, sizes, 1 / sizes)


def estimate_class_proportions(moments: Moments, names: Sequence[str]) -> LinearizedEstimates:
    """The means of class indicators. Names beyond those are classes that nothing predicted."""
    point = np.maximum(moments.get_values(0), 0)
    padding = (0, len(names) - len(point)), (0, 0)
    statistics = moments.estimate_plug_in(
        0, partial(np.pad, pad_width=padding), point / point.sum()
    )
    return build_proportions(names, statistics, moments)
