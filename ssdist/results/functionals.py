"""The functionals that a fit and a comparison both offer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ssdist._checks import check_choice, check_count, check_fractions
from ssdist._types import Floats, warnings_enabled
from ssdist.estimands import functionals
from ssdist.estimands.distribution import Distribution
from ssdist.inference.functionals import (
    estimate_expectation,
    estimate_mean,
    estimate_smooth_functional,
    estimate_standard_deviation,
    estimate_standardized_moment,
    estimate_total,
    estimate_variance,
)
from ssdist.inference.intervals import UNBOUNDED, Bounds
from ssdist.inference.linearized import LinearizedEstimates
from ssdist.inference.numerical_influence import estimate_user_functional
from ssdist.inference.poverty import (
    estimate_poverty,
    estimate_poverty_at,
    estimate_relative_poverty,
)
from ssdist.inference.quantile_integrals import estimate_mean_between, estimate_share
from ssdist.inference.quantiles import estimate_probabilities, estimate_quantiles
from ssdist.inference.ustatistics import estimate_u_statistic
from ssdist.results.estimates import Estimates
from ssdist.results.levels import adapt_to_codes, convert_to_levels, requires_numbers
from ssdist.results.metadata import FitMetadata
from ssdist.results.proportions import ProportionMethods, index_by_class, list_classes

Compute = Callable[[Distribution], LinearizedEstimates]
_NONNEGATIVE = (0.0, np.inf)


class Functionals(ProportionMethods):
    """Questions about a distribution. Each returns `Estimates`.

    On a comparison, each gives the difference between the groups.

    Examples
    --------
    >>> import numpy as np, ssdist
    >>> res = ssdist.fit("price ~ carat", ssdist.datasets.diamonds(300))
    >>> round(float(res.gini()), 1)
    0.5
    >>> res.quantile([0.1, 0.9]).conf_int().shape
    (2, 2)
    >>> own = res.functional(lambda values, weights: weights @ np.log(values))
    >>> bool(np.isclose(own.bse.iloc[0], res.expect(np.log).bse.iloc[0]))
    True
    """

    _metadata: FitMetadata

    def _estimate(
        self, compute: Compute, *, linear: bool = False, coded: bool = False
    ) -> Estimates:
        """``linear``: an expectation. ``coded``: the values are values of the response."""
        raise NotImplementedError

    def _get_population(self) -> Functionals:
        """The whole population's results, whose median sets a relative poverty line."""
        raise NotImplementedError

    def _estimate_smooth(
        self,
        name: str,
        linearize: Callable[[Distribution], functionals.Linearized],
        bounds: Bounds = UNBOUNDED,
    ) -> Estimates:
        return self._estimate(
            lambda distribution: estimate_smooth_functional(
                distribution, [name], linearize(distribution), bounds
            )
        )

    @requires_numbers
    def mean(self) -> Estimates:
        """The mean."""
        return self._estimate(estimate_mean, linear=True)

    @requires_numbers
    def total(self) -> Estimates:
        """The mean times the population size: the sum of the weights, or else the row count."""
        return self._estimate(estimate_total)

    @requires_numbers
    def var(self) -> Estimates:
        """The variance of the estimated distribution, like NumPy's with ``ddof=0``."""
        return self._estimate(estimate_variance)

    @requires_numbers
    def std(self) -> Estimates:
        """The standard deviation."""
        return self._estimate(estimate_standard_deviation)

    @requires_numbers
    def skew(self) -> Estimates:
        """The third standardized moment."""
        return self._estimate(lambda distribution: estimate_standardized_moment(distribution, 3))

    @requires_numbers
    def kurtosis(self) -> Estimates:
        """The excess kurtosis, which is 0 for a normal distribution."""
        return self._estimate(lambda distribution: estimate_standardized_moment(distribution, 4))

    def expect(self, g: Callable[[Any], Any], *, name: str = "E[g(Y)]") -> Estimates:
        """The expectation of ``g(Y)``, where ``g`` gives a number or a vector for each value.

        For an ordered response, ``g`` gets the levels, as do `functional` and `ustat`.
        """
        g = adapt_to_codes(g, self._metadata.levels)
        return self._estimate(
            lambda distribution: estimate_expectation(distribution, g, name), linear=True
        )

    def probability(
        self, lower: ArrayLike | None = None, upper: ArrayLike | None = None
    ) -> Estimates:
        """P(lower < Y <= upper), with Wilson's interval. Either limit may be left out."""
        ends = [
            np.atleast_1d(default if end is None else self._metadata.encode_levels(end))
            for end, default in ((lower, -np.inf), (upper, np.inf))
        ]
        low, high = np.broadcast_arrays(*ends)
        if low.ndim != 1 or not (low < high).all() or (lower is None and upper is None):
            raise ValueError("probability needs lower, upper or both, with lower below upper")
        names = [self._format_event(a, b) for a, b in zip(low, high, strict=True)]

        def compute(distribution: Distribution) -> LinearizedEstimates:
            events = (distribution.values[:, None] > low) & (distribution.values[:, None] <= high)
            return estimate_probabilities(distribution, names, events.astype(float))

        return self._estimate(compute, linear=True)

    def proportions(self) -> Estimates:
        """The proportion of each level, or of each value of a response that has few."""
        population: Any = self._get_population()
        classes, values = list_classes(self._metadata, population._semi_supervised)
        names = list(map(str, classes))

        def compute(distribution: Distribution) -> LinearizedEstimates:
            events = distribution.values[:, None] == values
            return estimate_probabilities(distribution, names, events.astype(float))

        return index_by_class(self._estimate(compute, linear=True), classes)

    def quantile(self, q: ArrayLike) -> Estimates:
        """The smallest values at which the CDF reaches ``q``.

        A limit is infinite where the labels cannot bound the quantile.
        """
        levels = check_fractions("q", q)
        names = [f"quantile {level:g}" for level in levels]
        return self._estimate(
            lambda distribution: estimate_quantiles(distribution, names, levels), coded=True
        )

    def median(self) -> Estimates:
        """The 0.5 quantile."""
        return self._estimate(
            lambda distribution: estimate_quantiles(distribution, ["median"], np.array([0.5])),
            coded=True,
        )

    @requires_numbers
    def iqr(self) -> Estimates:
        """The interquartile range."""
        return self._estimate_from_quantiles("IQR", 0.25, 0.75, lambda pair: pair[1:] - pair[0])

    @requires_numbers
    def quantile_ratio(self, upper: float = 0.9, lower: float = 0.1) -> Estimates:
        """One quantile over another; the 90/10 ratio by default."""
        name = f"quantile ratio {upper:g}/{lower:g}"
        return self._estimate_from_quantiles(name, lower, upper, lambda pair: pair[1:] / pair[0])

    @requires_numbers
    def trimmed_mean(self, proportion: float = 0.1) -> Estimates:
        """The mean without ``proportion`` of the mass at each end."""
        cut = _check_open_fractions("proportion", proportion, 0.5)
        names = [f"trimmed mean {part:g}" for part in cut]
        return self._estimate(
            lambda distribution: estimate_mean_between(distribution, names, cut, 1 - cut)
        )

    @requires_numbers
    def expected_shortfall(self, q: ArrayLike = 0.95, *, tail: str = "upper") -> Estimates:
        """The mean above the ``q`` quantile, or with ``tail="lower"`` below it."""
        check_choice("tail", tail, ("upper", "lower"))
        levels = _check_open_fractions("q", q, 1)
        ends = (levels, np.ones_like(levels)) if tail == "upper" else (0 * levels, levels)
        names = [f"mean {'above' if tail == 'upper' else 'below'} quantile {x:g}" for x in levels]
        return self._estimate(
            lambda distribution: estimate_mean_between(distribution, names, *ends)
        )

    @requires_numbers
    def gini(self) -> Estimates:
        """The Gini coefficient."""

        def compute(distribution: Distribution) -> LinearizedEstimates:
            bounds = (0, 1) if distribution.values[0] >= 0 else _NONNEGATIVE
            return estimate_smooth_functional(
                distribution, ["Gini"], functionals.gini(distribution), bounds
            )

        return self._estimate(compute)

    @requires_numbers
    def gini_mean_difference(self) -> Estimates:
        """The mean distance between two independent draws."""
        return self._estimate_smooth(
            "Gini mean difference", functionals.gini_mean_difference, _NONNEGATIVE
        )

    @requires_numbers
    def theil(self) -> Estimates:
        """Theil's T index."""
        return self._estimate_smooth("Theil", functionals.theil, _NONNEGATIVE)

    @requires_numbers
    def atkinson(self, epsilon: float = 0.5) -> Estimates:
        """Atkinson's index with inequality aversion ``epsilon``."""
        if not 0 < epsilon < np.inf:
            raise ValueError(f"epsilon must be positive, not {epsilon!r}")
        return self._estimate_smooth(
            f"Atkinson {epsilon:g}",
            lambda distribution: functionals.atkinson(distribution, epsilon),
            (0, 1),
        )

    @requires_numbers
    def top_share(self, fraction: ArrayLike = 0.1) -> Estimates:
        """The share of the total that the top ``fraction`` holds."""
        tops = _check_open_fractions("fraction", fraction, 1)
        names = [f"top {100 * top:g}% share" for top in tops]
        return self._estimate(
            lambda distribution: estimate_share(distribution, names, tops, top=True)
        )

    @requires_numbers
    def lorenz(self, p: ArrayLike) -> Estimates:
        """The share of the total that the bottom ``p`` holds."""
        levels = check_fractions("p", p)
        names = [f"Lorenz {level:g}" for level in levels]
        return self._estimate(
            lambda distribution: estimate_share(distribution, names, levels, top=False)
        )

    @requires_numbers
    def poverty_rate(
        self, line: float | Estimates | None = None, *, relative: float = 0.6
    ) -> Estimates:
        """The fraction strictly below ``line``, by default ``relative`` times the median.

        ``line`` may be an estimate from this fit, such as ``0.5 * res.mean()``; its error counts.
        """
        return self._estimate_poverty("poverty rate", line, relative, gap=False)

    @requires_numbers
    def poverty_gap(
        self, line: float | Estimates | None = None, *, relative: float = 0.6
    ) -> Estimates:
        """The mean shortfall from the line as a share of it, counting 0 for those above."""
        return self._estimate_poverty("poverty gap", line, relative, gap=True)

    def functional(
        self, f: Callable[[Floats, Floats], Any], *, name: str = "functional"
    ) -> Estimates:
        """Your own functional, with a delta-method standard error.

        Parameters
        ----------
        f : callable
            ``f(values, weights)`` returns a number or a vector. The values are distinct and
            increasing; the weights are non-negative and sum to 1. It may contain quantiles.
        name : str
        """
        levels = self._metadata.levels

        def evaluate(values: Any, weights: Floats) -> Any:
            return f(
                values if levels is None else convert_to_levels(values, levels), weights.copy()
            )

        return self._estimate(
            lambda distribution: estimate_user_functional(
                distribution, evaluate, name, self._metadata.seed
            )
        )

    def ustat(
        self, kernel: Callable[..., Any], degree: int = 2, *, name: str = "U-statistic"
    ) -> Estimates:
        """The expectation of ``kernel(Y_1, ..., Y_degree)`` over independent draws.

        The kernel need not be symmetric, and is fastest when it works on arrays. Past 30
        million tuples a random part of them is used, and the standard error counts that.
        """
        degree = check_count("degree", degree, 1)
        kernel = adapt_to_codes(kernel, self._metadata.levels, degree)
        return self._estimate(
            lambda distribution: estimate_u_statistic(
                distribution, kernel, degree, name, self._metadata.seed
            )
        )

    def _estimate_from_quantiles(
        self, name: str, first: float, second: float, function: Callable[[Floats], Floats]
    ) -> Estimates:
        levels = check_fractions("the quantile levels", [first, second])

        def compute(distribution: Distribution) -> LinearizedEstimates:
            with np.errstate(all="ignore"):
                return estimate_quantiles(distribution, ["", ""], levels).transform(
                    function, [name], self._metadata.seed
                )

        return self._estimate(compute)

    def _estimate_poverty(
        self, name: str, line: float | Estimates | None, relative: float, *, gap: bool
    ) -> Estimates:
        if isinstance(line, Estimates):
            return self._estimate_poverty_at(
                f"{name} at {line._semi_supervised.names[0]}", line, gap=gap
            )
        if line is not None and self._metadata.levels is None:
            line = float(self._metadata.encode_levels(line))
        if not relative > 0 or (line is not None and not np.isfinite(line)):
            raise ValueError("line must be finite, and relative a positive multiple of the median")
        if line is None:
            name += f" at {100 * relative:g}% of median"
            if (population := self._get_population()) is not self:
                return self._estimate_poverty_at(name, relative * population.median(), gap=gap)
            return self._estimate(
                partial(estimate_relative_poverty, name=name, relative=relative, gap=gap)
            )
        compute = partial(estimate_poverty, name=f"{name} at {line:g}", line=line, gap=gap)
        return self._estimate(compute, linear=True)

    def _estimate_poverty_at(self, name: str, line: Estimates, *, gap: bool) -> Estimates:
        if len(line) != 1 or line._metadata.fit_id != self._metadata.fit_id:
            raise ValueError(
                "line must be a number, or one estimate from the same fit such as "
                "0.5 * res.mean(); float(line) treats another fit's estimate as exact"
            )
        compute = partial(estimate_poverty_at, name=name, seed=self._metadata.seed, gap=gap)
        result = self._estimate(partial(compute, line=line._semi_supervised))
        if result._labeled_only is None:
            return result
        with warnings_enabled.set(False):
            baseline = self._estimate(partial(compute, line=line.labeled_only._semi_supervised))
        return replace(result, _labeled_only=baseline._labeled_only)

    def _format_event(self, low: float, high: float) -> str:
        shown = self._metadata.decode_levels(np.array([low, high]))
        a, b = (f"{end:g}" if isinstance(end, float) else end for end in shown)
        y = self._metadata.response
        if low == -np.inf:
            return f"P({y} <= {b})"
        return f"P({y} > {a})" if high == np.inf else f"P({a} < {y} <= {b})"


def _check_open_fractions(name: str, values: ArrayLike, limit: float) -> Floats:
    fractions = check_fractions(name, values)
    if fractions.max() >= limit or (limit == 1 and fractions.min() == 0):
        raise ValueError(f"{name} must lie between 0 and {limit:g}, not {values!r}")
    return fractions
