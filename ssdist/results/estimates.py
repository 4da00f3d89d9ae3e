"""Estimates with intervals, in statsmodels' vocabulary."""

import inspect
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdist._checks import check_alpha, check_choice
from ssdist._types import Bools, Floats, Ints
from ssdist.inference.functionals import make_indexed_names
from ssdist.inference.goodness_of_fit import SIDES
from ssdist.inference.groups import compute_ranks, list_pairs
from ssdist.inference.linearized import LinearizedEstimates
from ssdist.report import plots, summaries
from ssdist.results.hypothesis_test import HypothesisTest
from ssdist.results.metadata import FitMetadata
from ssdist.results.row_index import name_pairs, select_rows, split_statistics
lazy from ssdist.report.plots import Axes
lazy from ssdist.report.tables import Summary

MAX_PAIR_COUNT = 500_000
_OPERATORS = {
    np.add: (operator.add, "+"),
    np.subtract: (operator.sub, "-"),
    np.multiply: (operator.mul, "*"),
    np.divide: (operator.truediv, "/"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """One or more estimates with a joint covariance.

    Estimates from one fit combine with ``+ - * /``, `transform` and `ssdist.joint`.

    Notes
    -----
    Intervals are not ``params ± z * bse``. They correct for skewness and heavy tails, and a
    quantile's inverts the CDF's. P-values agree with the intervals.

    Examples
    --------
    >>> import ssdist
    >>> res = ssdist.fit("price ~ carat", ssdist.datasets.diamonds(300))
    >>> ratio = res.mean() / res.median()
    >>> list(ratio.summary_frame().columns[:4])
    ['estimate', 'std_err', 'lower', 'upper']
    >>> ratio.test(1).pvalue < 0.001
    True
    """

    _semi_supervised: LinearizedEstimates
    _labeled_only: LinearizedEstimates | None
    _metadata: FitMetadata
    _title: str = "Estimates"
    _tested: bool = field(default=False, kw_only=True)  # the summary shows p-values for 0
    _coded: bool = field(default=False, kw_only=True)  # the values are values of the response
    _index: pd.Index | None = field(default=None, kw_only=True)  # by default, the names

    _subject: str = field(default="", kw_only=True)  # the labels that selections took off the index

    __pandas_priority__ = 5000  # pandas operands then defer to the reflected operators

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._make_series(self._decode(self._semi_supervised.values), "estimate")

    @property
    def bse(self) -> pd.Series:
        """The standard errors. A quantile's is from the width of Woodruff's interval, as in R.

        A quantile that is a level of an ordered response has none: it is NaN.
        """
        se = self._semi_supervised.se
        return self._make_series(se * np.nan if self._holds_levels else se, "std_err")

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for each parameter being 0."""
        return self._compute_pvalues(0.0)

    @property
    def labeled_only(self) -> Estimates:
        """The same estimates from the labels alone."""
        if self._labeled_only is None:
            return self
        return replace(
            self,
            _semi_supervised=self._labeled_only,
            _labeled_only=None,
            _metadata=self._metadata.labeled_only(),
        )

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the estimates."""
        self._check_arithmetic("cov_params()")
        return pd.DataFrame(self._semi_supervised.covariance, self._row_index, self._row_index)

    def conf_int(
        self, alpha: float = 0.05, *, simultaneous: bool = False, method: str = "auto"
    ) -> pd.DataFrame:
        """Confidence intervals, as the columns ``lower`` and ``upper``.

        Parameters
        ----------
        alpha : float
            The error rate.
        simultaneous : bool
            Make ``alpha`` the probability that any of the intervals misses.
        method : {"auto", "wald"}
            ``"wald"`` gives ``params ± z * bse``, for checking against other software.
        """
        check_choice("method", method, ("auto", "wald"))
        if method == "wald":
            self._check_arithmetic('method="wald"')
        limits = self._semi_supervised.limits(
            check_alpha(alpha),
            simultaneous=simultaneous,
            seed=self._metadata.seed,
            wald=method == "wald",
        )
        is_undefined = np.isnan(self._semi_supervised.values)[:, None]
        limits = np.where(is_undefined, limits, self._decode(limits))
        return pd.DataFrame(limits, self.params.index, ["lower", "upper"])

    def summary_frame(
        self, alpha: float = 0.05, *, simultaneous: bool = False, null: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Estimates, standard errors and intervals, then the same from the labels alone.

        With ``null``, a column ``pvalue`` tests each parameter against it. With
        ``simultaneous``, the p-values are adjusted to agree with the intervals.
        """
        parts = [self.params, self.bse, self.conf_int(alpha, simultaneous=simultaneous)]
        if null is not None or self._tested:
            parts.append(
                self._compute_pvalues(0.0 if null is None else null, simultaneous=simultaneous)
            )
        frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        frame.index = self.params.index
        if self._labeled_only is not None:
            labeled_only = self.labeled_only.summary_frame(
                alpha, simultaneous=simultaneous, null=null
            )
            for name, column in labeled_only.items():
                frame[f"labeled_{name}"] = column.to_numpy()
        return frame

    def summary(
        self, alpha: float = 0.05, *, simultaneous: bool = False, null: ArrayLike | None = None
    ) -> Summary:
        """`summary_frame` as a table for text, HTML, Markdown, LaTeX or CSV."""
        frame = self.summary_frame(alpha, simultaneous=simultaneous, null=null)
        subject = "intervals and p-values" if "pvalue" in frame else "intervals"
        notes = [f"The {subject} are simultaneous."] * simultaneous
        if null is not None:
            notes.append(f"The p-values test against {np.asarray(null).tolist()}.")
        notes += [*self._metadata.format_coding_notes() * (not self._coded), *self._metadata.notes]
        title = ": ".join(filter(None, [self._title, self._subject]))
        return summaries.summarize_estimates(
            title, self._metadata.format_header_rows(), frame, alpha, notes
        )

    def test(self, null: ArrayLike = 0.0, *, alternative: str = "two-sided") -> HypothesisTest:
        """Test that every parameter equals its null value.

        Parameters
        ----------
        null : float or array_like
        alternative : {"two-sided", "greater", "less"}
            How some parameter differs from its null.
        """
        check_choice("alternative", alternative, SIDES)
        values = self._check_null(null)
        statistic, pvalue = self._semi_supervised.test(
            values, SIDES[alternative], self._metadata.seed
        )
        claims = [
            f"{name} = {x:g}" if isinstance(x, float) else f"{name} = {x}"
            for name, x in zip(self._semi_supervised.names, self._decode(values), strict=True)
        ]
        differs = {"two-sided": "differs from", "greater": "exceeds", "less": "is below"}
        subject = "it" if len(claims) == 1 else "at least one"
        labeled_only = (
            self.labeled_only.test(null, alternative=alternative) if self._labeled_only else None
        )
        return HypothesisTest(
            "Normal-score test",
            statistic,
            pvalue,
            ", ".join(claims),
            f"{subject} {differs[alternative]} that value",
            labeled_only,
        )

    def transform(
        self, function: Callable[..., Any], name: str | Sequence[str] = "function"
    ) -> Estimates:
        """A smooth function of the parameters, which it gets as positional arguments.

        A function of one argument, such as ``np.exp``, is applied to each row. Its limits come from
        theirs: a monotone function of one parameter maps its limits.
        """
        self._check_arithmetic("transform()")
        if len(self) > 1 and _takes_one_argument(function):
            return self._transform_rows(function, name)
        with np.errstate(all="ignore"):
            count = np.size(function(*self._semi_supervised.values))
        names = make_indexed_names(name, count) if isinstance(name, str) else name
        names = _check_names(names, count)

        def evaluate_case(case: Floats) -> Floats:
            try:
                return np.ravel(function(*case))
            except ArithmeticError, ValueError:  # such as math.log at a negative limit
                return np.full(count, np.nan)

        def evaluate(cases: Floats) -> Floats:
            return np.array([evaluate_case(case) for case in cases.T], dtype=float).T

        return self._derive(lambda part: part.transform(evaluate, names, self._metadata.seed))

    def rename(self, *names: str) -> Estimates:
        """The same estimates under new names, one for each."""
        renamed = self._map(lambda part: replace(part, names=_check_names(names, len(self))))
        return replace(renamed, _index=None)

    def pairwise(self) -> Estimates:
        """All differences between rows, each later one minus each earlier one.

        In a table of several statistics by group, only the same statistic is compared. Use
        ``conf_int(simultaneous=True)`` for intervals that hold for all pairs together.
        """
        self._check_arithmetic("pairwise()")
        pairs = self._list_pairs(split_statistics(self._row_index))
        differences = self._subtract(pairs, name_pairs(self._row_index, pairs))
        title = f"{self._title}: pairwise differences"
        return replace(differences, _title=title, _subject=self._subject, _tested=True)

    def rank(self, alpha: float = 0.05, *, ascending: bool | None = None) -> pd.DataFrame:
        """Each row's ``rank``, with limits ``lower`` and ``upper`` that hold for all rows together.

        Parameters
        ----------
        alpha : float
            The probability that any true rank is outside its limits.
        ascending : bool, optional
            Whether rank 1 is the smallest estimate. By default it is the largest, or for the
            metrics of `evaluate` the best.
        """
        return self._rank_within(split_statistics(self._row_index), alpha, ascending)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        label: str | None = None,
        color: Any = None,
    ) -> Axes:
        """Draw each interval beside the labels-only one, and return the axes.

        The arguments are `DistributionResults.plot`'s. On a shared ``ax``, rows match by name.
        """
        frame = replace(self, _coded=False).summary_frame(alpha)
        levels = self._metadata.levels if self._coded else None
        style = {"x_levels": levels, "label": label, "color": color}
        return plots.plot_intervals(frame, alpha, self._subject or "estimate", ax, **style)

    def __len__(self) -> int:
        return len(self._semi_supervised.names)

    def __iter__(self) -> Iterator[Estimates]:
        return (self[row : row + 1] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Estimates:
        """Select rows by label, by one level of the index, or else by position."""
        rows, index = select_rows(self._row_index, key)
        subject = self._subject
        if index.nlevels < self._row_index.nlevels:
            subject = ", ".join(filter(None, [subject, str(key)]))
        return replace(self._take(rows, index), _subject=subject)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        if ufunc in _OPERATORS:
            return _combine(operands[0], operands[1], *_OPERATORS[ufunc])
        return self._transform_rows(ufunc, "function") if ufunc.nin == 1 else NotImplemented

    def __float__(self) -> float:
        if len(self) != 1:
            raise TypeError(f"float() needs one estimate, and there are {len(self)}; use .params")
        self._check_arithmetic("float()")
        return float(self.params.iloc[0])

    def __add__(self, other: Estimates | ArrayLike) -> Estimates:
        return _combine(self, other, operator.add, "+")

    def __sub__(self, other: Estimates | ArrayLike) -> Estimates:
        return _combine(self, other, operator.sub, "-")

    def __mul__(self, other: Estimates | ArrayLike) -> Estimates:
        return _combine(self, other, operator.mul, "*")

    def __truediv__(self, other: Estimates | ArrayLike) -> Estimates:
        return _combine(self, other, operator.truediv, "/")

    def __rsub__(self, other: ArrayLike) -> Estimates:
        return _combine(other, self, operator.sub, "-")

    def __rtruediv__(self, other: ArrayLike) -> Estimates:
        return _combine(other, self, operator.truediv, "/")

    def __neg__(self) -> Estimates:
        return (self * -1).rename(*(f"-{name}" for name in _format_operand(self)))

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    @property
    def _row_index(self) -> pd.Index:
        return pd.Index(self._semi_supervised.names) if self._index is None else self._index.copy()

    def _list_pairs(self, blocks: Sequence[Ints]) -> Ints:
        if not 0 < (count := sum(len(b) * (len(b) - 1) // 2 for b in blocks)) <= MAX_PAIR_COUNT:
            raise ValueError(
                f"there are {count:,} pairs of estimates; comparing needs 1 to {MAX_PAIR_COUNT:,}"
            )
        return list_pairs(blocks)

    def _map(self, change: Callable[[LinearizedEstimates], LinearizedEstimates]) -> Estimates:
        labeled_only = change(self._labeled_only) if self._labeled_only else None
        return replace(
            self, _semi_supervised=change(self._semi_supervised), _labeled_only=labeled_only
        )

    def _derive(self, change: Callable[[LinearizedEstimates], LinearizedEstimates]) -> Estimates:
        """Other parameters, which keep nothing of this table's presentation."""
        labeled_only = change(self._labeled_only) if self._labeled_only else None
        return Estimates(change(self._semi_supervised), labeled_only, self._metadata)

    def _take(self, rows: Ints, index: pd.Index) -> Estimates:
        selected = self._map(lambda part: part.take(rows))
        return replace(selected, _index=None if self._index is None else index)

    def _subtract(self, pairs: Ints, names: Sequence[str]) -> Estimates:
        return self._derive(
            lambda part: part.combine(np.subtract, pairs, names, self._metadata.seed)
        )

    def _transform_rows(self, function: Callable[..., Any], name: str | Sequence[str]) -> Estimates:
        self._check_arithmetic("transform()")
        label = getattr(function, "__name__", name) if name == "function" else name

        def evaluate(value: float) -> float:
            try:
                return function(value)
            except ArithmeticError, ValueError:  # such as math.log at a negative limit
                return np.nan

        elementwise = (
            function if isinstance(function, np.ufunc) else np.vectorize(evaluate, [float])
        )
        rows, seed = np.arange(len(self))[None], self._metadata.seed
        result = self._derive(lambda part: part.combine(elementwise, rows, part.names, seed))
        if not isinstance(label, str):
            return result.rename(*label)
        subject = f"{label.replace('<lambda>', 'function')}({self._subject or 'estimate'})"
        return replace(result, _title=self._title, _subject=subject, _index=self._index)

    def _rank_within(
        self, blocks: Sequence[Ints], alpha: float, ascending: Bools | bool | None
    ) -> pd.DataFrame:
        """`rank` within each of ``blocks``, where ``ascending`` may differ between them."""
        pairs, seed = self._list_pairs(blocks), self._metadata.seed
        estimates = replace(self, _labeled_only=None)
        differences = estimates._subtract(pairs, [""] * pairs.shape[1])._semi_supervised
        limits = differences.limits(check_alpha(alpha), simultaneous=True, seed=seed)
        signs = np.where(np.broadcast_to(np.array(ascending, dtype=bool), len(self)), -1, 1)
        limits = np.sort(signs[pairs[0], None] * limits)
        ranks, lower, upper = compute_ranks(signs * self._semi_supervised.values, blocks, limits)
        columns = {"rank": ranks, "lower": np.fmin(lower, ranks), "upper": np.fmax(upper, ranks)}
        frame = pd.DataFrame(columns, self._row_index)
        return frame.astype(int if frame["rank"].notna().all() else "Int64")

    @property
    def _holds_levels(self) -> bool:
        return self._coded and self._metadata.levels is not None

    def _check_arithmetic(self, operation: str) -> None:
        if self._coded:
            self._metadata.check_arithmetic(operation)

    def _decode(self, values: Floats) -> np.ndarray:
        return self._metadata.decode_levels(values) if self._coded else values.copy()

    def _make_series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, self._row_index, name=name)

    def _check_null(self, null: ArrayLike) -> Floats:
        values = (
            self._metadata.encode_levels(null) if self._coded else np.asarray(null, dtype=float)
        )
        if values.shape not in ((), (len(self),)) or not np.isfinite(values).all():
            raise ValueError(f"null must be a number, or one for each of {len(self)} estimates")
        return np.broadcast_to(values, len(self))

    def _compute_pvalues(self, null: ArrayLike, *, simultaneous: bool = False) -> pd.Series:
        pvalues = self._semi_supervised.compute_pvalues(
            self._check_null(null), simultaneous=simultaneous, seed=self._metadata.seed
        )
        return self._make_series(pvalues, "pvalue")


def joint(*estimates: Estimates) -> Estimates:
    """Put estimates from one fit in one table, with one covariance.

    Rows from different groups are named after their group.

    Parameters
    ----------
    *estimates : Estimates

    Returns
    -------
    Estimates

    Examples
    --------
    >>> import ssdist
    >>> res = ssdist.fit("price ~ carat", ssdist.datasets.diamonds(300))
    >>> both = ssdist.joint(res.mean(), res.gini())
    >>> both.cov_params().shape
    (2, 2)
    >>> list(both.conf_int(simultaneous=True).index)
    ['mean', 'Gini']
    """
    if not estimates or not all(isinstance(part, Estimates) for part in estimates):
        raise TypeError("joint takes one or more Estimates, such as res.mean() and res.gini()")
    if len({part._metadata.fit_id for part in estimates}) > 1:
        raise ValueError(
            "these estimates come from different fits, so their covariance is unknown; "
            "use ssdist.compare for differences between groups"
        )
    is_coded = all(
        x._coded and x._metadata.levels == estimates[0]._metadata.levels for x in estimates
    )
    if not is_coded:
        for part in estimates:
            part._check_arithmetic("joint() of a quantile and other estimates")
    parts = _append_group_names(estimates)
    labeled_only = None
    if any(part._labeled_only for part in parts):  # a group without unlabeled rows has none
        labeled_only = LinearizedEstimates.join([p.labeled_only._semi_supervised for p in parts])
    return Estimates(
        LinearizedEstimates.join([part._semi_supervised for part in parts]),
        labeled_only,
        reduce(FitMetadata.merge, (part._metadata for part in parts)),
        _tested=all(part._tested for part in estimates),
        _coded=is_coded,
    )


def _append_group_names(estimates: Sequence[Estimates]) -> list[Estimates]:
    """Add its response and its group to each part's names, where the parts differ in them."""
    responses = {part._metadata.response for part in estimates}
    if len(responses) > 1:
        estimates = [
            _append_response_name(part, " + ".join(sorted(responses))) for part in estimates
        ]
    if len({part._metadata.groups for part in estimates}) == 1:
        return list(estimates)
    return [
        part.rename(*(f"{name}: {groups[0][0]}" for name in part._semi_supervised.names))
        if len(groups := part._metadata.groups) == 1
        else part
        for part in estimates
    ]


def _append_response_name(part: Estimates, shared_name: str) -> Estimates:
    response = part._metadata.response
    is_named = re.compile(rf"(?<!\w){re.escape(response)}(?!\w)|^corr\(| of ").search
    names = [x if is_named(x) else f"{x} of {response}" for x in part._semi_supervised.names]
    levels = part._metadata.levels if part._coded else None
    metadata = replace(part._metadata, response=shared_name, levels=levels)
    return replace(part.rename(*names), _index=part._index, _metadata=metadata)


def _combine(left: Any, right: Any, operation: Callable[..., Any], symbol: str) -> Estimates:
    """Elementwise arithmetic. One operand may be a number, or one for each estimate."""
    if isinstance(left, Estimates) and isinstance(right, Estimates):
        left, right = _append_group_names([left, right])
    operands = [side for side in (left, right) if isinstance(side, Estimates)]
    for operand in operands:
        operand._check_arithmetic(f"the operator {symbol}")
    constants = [_check_constant(x) for x in (left, right) if not isinstance(x, Estimates)]
    labels = [_format_operand(side) for side in (left, right)]
    if len({len(names) for names in labels} - {1}) > 1:
        raise ValueError(f"cannot combine {len(labels[0])} values with {len(labels[1])}")
    names = [f"{a} {symbol} {b}" for a, b in zip(*np.broadcast_arrays(*labels), strict=True)]
    positions = np.arange(len(names))
    indices = np.array(
        [i * len(operands[0]) + positions % len(side) for i, side in enumerate(operands)]
    )
    constants = [np.broadcast_to(constant, len(names)) for constant in constants]
    function = operation if isinstance(left, Estimates) else lambda x, c: operation(c, x)
    both = joint(*operands)
    result = both._map(
        lambda part: part.combine(
            function, indices, names, both._metadata.seed, constants=constants
        )
    )
    # 0 stays the natural null only under linear maps without an offset.
    is_scaling = symbol == "*" or (symbol == "/" and isinstance(left, Estimates))
    is_linear = is_scaling if constants else symbol in "+-"
    indexes = [side._index for side in operands if len(side) == len(names)]
    if indexes and all(x is not None and x.equals(indexes[0]) for x in indexes):
        result = replace(result, _index=indexes[0])
        if all(operand._subject for operand in operands):
            subjects = [
                getattr(x, "_subject", y[0]) for x, y in zip((left, right), labels, strict=True)
            ]
            result = replace(result, _subject=f"({subjects[0]}) {symbol} ({subjects[1]})")
    return replace(result, _coded=False, _tested=both._tested and is_linear)


def _takes_one_argument(function: Callable[..., Any]) -> bool:
    if isinstance(function, np.ufunc):
        return function.nin == 1
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # builtins such as math.log have no signature
        return getattr(function, "__module__", "") == "math"
    is_variadic = any(x.kind is x.VAR_POSITIONAL for x in parameters)
    return not is_variadic and sum(x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters) == 1


def _check_constant(operand: Any) -> Floats:
    values = np.atleast_1d(operand)
    if values.dtype.kind not in "biuf" or values.ndim != 1 or not len(values):
        raise TypeError(
            f"Estimates combine with Estimates, a number or a vector of numbers; got {operand!r}"
        )
    return values.astype(float)


def _format_operand(operand: Any) -> list[str]:
    if not isinstance(operand, Estimates):
        return [f"{value:g}" for value in _check_constant(operand)]
    return [
        f"({name})" if any(f" {symbol} " in name for symbol in "+-*/=") else name
        for name in operand._semi_supervised.names
    ]


def _check_names(names: Sequence[str], count: int) -> tuple[str, ...]:
    if len(names) != count:
        raise ValueError(f"{count} names are needed, not {len(names)}")
    return tuple(map(str, names))
