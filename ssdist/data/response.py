"""The response: which rows have it, and one class for each kind of value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Bools, Floats
from ssdist.data.columns import (
    ColumnReader,
    LevelReader,
    NotNumericError,
    NumberReader,
    PreprocessingCounts,
    VectorReader,
    has_value_labels,
    learn_reader,
)
from ssdist.data.expressions import CategoricalTerm, Expression, MomentTransform, Usage
from ssdist.data.formula import Factor
from ssdist.data.label_checks import check_bounds, check_missing_value_codes, check_total_rows
from ssdist.data.values import (
    MISSING_MARKERS,
    format_examples,
    get_float_type,
    is_blank,
    level_key,
    looks_numeric,
    normalize_level_key,
    parse_number,
    widen_floats,
)

UNBOUNDED = (-np.inf, np.inf)
MAX_CLASS_COUNT = 300
MAX_RESPONSE_COUNT = 20


class LeftSide:
    """The left side of a formula: a column, or code over columns.

    Attributes
    ----------
    columns : list of str
        The columns it is computed from. A row is labeled when it has them all.
    """

    def __init__(self, factor: Factor, data: pd.DataFrame, namespace: Mapping[str, Any]) -> None:
        self.name = factor.name
        self._expression = None
        if not factor.is_column:
            self._expression = Expression(factor.name, data.columns, namespace, len(data))
        self.columns = self._expression.columns if self._expression else [factor.name]

    @property
    def moment_transforms(self) -> list[MomentTransform]:
        """The calls of ``center``, ``standardize`` and ``scale`` in the code."""
        return self._expression.moment_transforms if self._expression else []

    @property
    def declares_classes(self) -> bool:
        """Whether it is a call of ``C`` or ``factor``, under which any value is a class."""
        return self._expression is not None and self.name.startswith(("C(", "factor("))

    def find_labeled(self, frame: pd.DataFrame) -> Bools:
        """Which rows are labeled."""
        if not all(name in frame.columns for name in self.columns):
            return np.zeros(len(frame), dtype=bool)
        missing = is_blank(frame[self.columns[0]])
        for name in self.columns[1:]:
            missing = missing | is_blank(frame[name])
        return ~missing

    def evaluate(self, labeled: pd.DataFrame, bounds: tuple[float, float]) -> pd.Series:
        """The response of the labeled rows, in its own dtype."""
        if self._expression is None:
            return labeled[self.name]
        expression = self._expression

        def get_variable(name: str, usage: Usage) -> Any:
            column = labeled[name]
            reader: ColumnReader
            if usage == "levels":
                reader = LevelReader.learn(name, column, keep_order=True)
            else:
                reader = learn_reader(name, column, strict=True)
            if isinstance(reader, VectorReader):
                return reader.read(column)
            if isinstance(reader, LevelReader):
                is_compared = usage == "object" and not expression.uses_text
                if (usage == "value" or is_compared) and _holds_numbers(reader, column):
                    reader = NumberReader(name)
                else:
                    return reader.restore(reader.read(column, PreprocessingCounts()))
            values = _read_numbers(reader, column)
            if not self.declares_classes:
                _check_observations(reader, values, labeled, bounds, expression.text)
            if reader.kind in ("number", "float32") or (reader.kind, usage) == ("integer", "value"):
                return pd.Series(values)
            return reader.restore(values, column)

        result = expression.evaluate(get_variable)
        if isinstance(result, CategoricalTerm):
            result = pd.Categorical(result.data, result.levels)
        elif isinstance(result, pd.Series) and np.asarray(result).dtype.kind in "iuf":
            result = np.asarray(result)  # scores mapped from a categorical are still categorical
        if np.shape(result) != (len(labeled),):
            raise ValueError(f"the response {self.name!r} must give one value for each row")
        result = pd.Series(result).infer_objects()
        invalid = (result.isna() | result.isin([np.inf, -np.inf])).to_numpy()
        if invalid.any():
            example = ", ".join(
                f"{name} = {labeled[name].iloc[invalid.argmax()]}" for name in self.columns
            )
            raise ValueError(
                f"the response {self.name!r} is NaN or infinite on {invalid.sum()} labeled rows, "
                f"such as {example}; use a transformation that is defined for every label"
            )
        return result

    def evaluate_as_stored(self, labeled: pd.DataFrame) -> Floats:
        """A numeric response as the caller's own code would compute it, rounding included."""

        def get_variable(name: str, usage: Usage) -> pd.Series:
            column = labeled[name]
            reader = learn_reader(name, column, strict=True)
            if isinstance(reader, NumberReader) and not reader.unit:
                return pd.Series(reader.read(column).astype(get_float_type(column)))
            return column.reset_index(drop=True)

        if self._expression is None:
            return np.asarray(get_variable(self.name, "value"))
        return np.asarray(self._expression.evaluate(get_variable))


class JointLeftSide(LeftSide):
    """Several responses, which are labeled together."""

    def __init__(self, parts: Sequence[LeftSide]) -> None:
        if len(parts) > MAX_RESPONSE_COUNT:
            raise ValueError(
                f"the formula has {len(parts)} responses; the limit is {MAX_RESPONSE_COUNT}"
            )
        self.parts, self.name = parts, " + ".join(part.name for part in parts)
        self.columns = list(dict.fromkeys(name for part in parts for name in part.columns))

    def find_complete_columns(self, data: pd.DataFrame) -> list[str]:
        """The columns of the responses that unlabeled rows have too, and so are covariates.

        Raises ValueError unless the other responses are labeled on the same rows.
        """
        is_labeled = self.find_labeled(data)
        masks = [(part, part.find_labeled(data)) for part in self.parts]
        for part, mask in masks:
            if not mask.all() and (partial_count := (mask & ~is_labeled).sum()):
                other = max(masks, key=lambda pair: (mask & ~pair[1]).sum())[0]
                raise ValueError(
                    f"{partial_count:,} rows have {part.name!r} and lack another response, such "
                    f"as {other.name!r}; responses in one formula must be labeled on the same "
                    "rows. Fill the gaps, set all responses to missing on those rows, or fit "
                    "each response separately."
                )
        complete = [part for part, mask in masks if mask.all() and not is_labeled.all()]
        return [name for part in complete for name in part.columns]


@dataclass(frozen=True, kw_only=True)
class Response:
    """What every kind of response has.

    Attributes
    ----------
    bounds : (float, float)
        The known range of the numbers that represent it; infinite where unknown.
    levels : tuple or None
        For a categorical response, the levels that the codes 0, 1, ... stand for.
    unit : str or None
        For times and durations, the unit of the numbers.
    float_type : type
        The precision in which the values were stored, and at which thresholds are compared.
    """

    left_side: LeftSide
    bounds: tuple[float, float] = UNBOUNDED
    levels: tuple[Any, ...] | None = None
    unit: str | None = None
    float_type: type = np.float64

    @property
    def name(self) -> str:
        """The left side's text."""
        return self.left_side.name

    @property
    def columns(self) -> list[str]:
        """The columns that it is computed from."""
        return self.left_side.columns

    def observed(self, frame: pd.DataFrame) -> Bools:
        """Which rows are labeled."""
        return self.left_side.find_labeled(frame)


class NumericResponse(Response):
    """Numbers, booleans as 0 and 1, or times and durations in days."""

    @classmethod
    def read(
        cls,
        left_side: LeftSide,
        column: pd.Series,
        labeled: pd.DataFrame,
        bounds: tuple[float, float],
    ) -> tuple[Response, Floats]:
        """Return the response and its values, checked against ``bounds``."""
        name = left_side.name
        reader = learn_reader(name, column, strict=True)
        if not isinstance(reader, NumberReader):
            reader = NumberReader(name)
        values = _read_numbers(reader, column)
        check_bounds(name, values, bounds)
        if left_side.columns == [name]:
            _check_observations(reader, values, labeled, bounds)
        is_proportion = bounds == UNBOUNDED and values.any() and np.isin(values, (0, 1)).all()
        if reader.kind == "flag" or is_proportion:
            bounds = 0.0, 1.0
        float_type = get_float_type(column)
        return cls(
            left_side=left_side, bounds=bounds, unit=reader.unit, float_type=float_type
        ), values


class OrderedResponse(Response):
    """The levels of an ordered categorical, coded 0, 1, ... in their order."""

    @staticmethod
    def accepts(column: pd.Series) -> bool:
        """Whether the column is ordered, and its levels are not just numbers in that order."""
        dtype = column.dtype
        if not isinstance(dtype, pd.CategoricalDtype) or not dtype.ordered:
            return False
        is_numeric = dtype.categories.dtype.kind in "biuf"
        return not (
            is_numeric and dtype.categories.is_monotonic_increasing
        ) and not has_value_labels(column)

    @classmethod
    def read(
        cls, left_side: LeftSide, column: pd.Series, bounds: tuple[float, float]
    ) -> tuple[Response, Floats]:
        """Return the response and its codes."""
        levels = tuple(column.dtype.categories)
        implied_bounds = 0.0, len(levels) - 1.0
        if bounds not in (UNBOUNDED, implied_bounds):
            raise ValueError(
                f"the levels of {left_side.name!r} already give its range; leave out bounds="
            )
        response = cls(left_side=left_side, bounds=implied_bounds, levels=levels)
        return response, column.array.codes.astype(float)


@dataclass(frozen=True, kw_only=True)
class CategoricalResponse(Response):
    """Text, or an unordered categorical, coded 0, 1, ...

    Attributes
    ----------
    is_declared : bool
        Whether the levels are a categorical's own, and not the labels in sorted order.
    """

    is_declared: bool = False

    @staticmethod
    def accepts(left_side: LeftSide, column: pd.Series) -> bool:
        """Whether the column holds classes. Numbers, even with stray text, need ``C()``."""
        if left_side.declares_classes:
            return True
        reader = learn_reader(left_side.name, column, strict=True)
        return isinstance(reader, LevelReader) and not _holds_numbers(reader, column)

    @classmethod
    def read(
        cls, left_side: LeftSide, column: pd.Series, bounds: tuple[float, float]
    ) -> tuple[Response, Floats]:
        """Return the response and its codes."""
        name, is_declared = left_side.name, isinstance(column.dtype, pd.CategoricalDtype)
        source = pd.Series(column.dtype.categories, dtype=column.dtype) if is_declared else column
        reader = LevelReader.learn(name, source, keep_order=True)
        levels = reader.levels
        if all(isinstance(level, float) and level.is_integer() for level in levels):
            levels = tuple(map(int, levels))  # missing labels make a column of integers float
        if bounds != UNBOUNDED:
            raise ValueError(f"{name!r} is categorical and has no range; leave out bounds=")
        if len(levels) > MAX_CLASS_COUNT or len(levels) == column.nunique() == len(column):
            raise ValueError(
                f"the response {name!r} has {len(levels):,} classes, such as "
                f"{format_examples(levels)}; the limit is {MAX_CLASS_COUNT}, and some class must "
                "occur twice. Merge classes, or convert the text to numbers."
            )
        if not is_declared:
            _check_spelling(name, levels)
        bounds = 0.0, max(len(levels) - 1.0, 1.0)
        response = cls(left_side=left_side, bounds=bounds, levels=levels, is_declared=is_declared)
        return response, reader.read(column, PreprocessingCounts()).codes.astype(float)


@dataclass(frozen=True, kw_only=True)
class JointResponse(Response):
    """Several responses, whose values are the columns of a matrix."""

    members: Sequence[Response]


def read_response(
    left_side: LeftSide, labeled: pd.DataFrame, bounds: tuple[float, float] = UNBOUNDED
) -> tuple[Response, Floats]:
    """Choose the kind of response from the labeled rows, and return it with its values."""
    if isinstance(left_side, JointLeftSide):
        parts = [read_response(part, labeled, bounds) for part in left_side.parts]
        members, values = zip(*parts, strict=True)
        return JointResponse(left_side=left_side, members=members), np.column_stack(values)
    column = left_side.evaluate(labeled, bounds)
    if OrderedResponse.accepts(column):
        return OrderedResponse.read(left_side, column, bounds)
    if CategoricalResponse.accepts(left_side, column):
        return CategoricalResponse.read(left_side, column, bounds)
    return NumericResponse.read(left_side, column, labeled, bounds)


def _check_spelling(name: str, levels: Sequence[Any]) -> None:
    """Raise ValueError if text classes may be missing values, or spellings of one class."""
    keys = pd.Series([normalize_level_key(level_key(level)) for level in levels], dtype=object)
    remedy = "or make the column a pandas Categorical to keep them as classes"
    has_signs = keys.isin(("+", "++")).any()
    is_marker = keys.isin(MISSING_MARKERS - {"-", "--"} if has_signs else MISSING_MARKERS)
    if len(markers := np.flatnonzero(is_marker).tolist()):
        raise ValueError(
            f"the response {name!r} holds {format_examples([levels[i] for i in markers])}, which "
            f"may mean missing; set such values to NaN (pandas.read_csv has na_values=), {remedy}"
        )
    if len(repeated := np.flatnonzero(keys.duplicated(keep=False)).tolist()):
        raise ValueError(
            f"the classes {format_examples([levels[i] for i in repeated])} of {name!r} differ "
            f"only in case or spacing; spell each one way, {remedy}"
        )


def _holds_numbers(reader: LevelReader, column: pd.Series) -> bool:
    """Whether most of a column's levels, or most of its rows, are meant as numbers."""
    is_number = [looks_numeric(x) or parse_number(x) is not None for x in reader.levels]
    codes = reader.read(column, PreprocessingCounts()).codes
    share = max(np.mean(is_number), np.take(is_number, codes).mean())
    return has_value_labels(column) or bool(share >= 0.5)


def _read_numbers(reader: NumberReader, column: pd.Series) -> Floats:
    try:
        values = reader.read(column)
    except NotNumericError as error:
        advice = f"write C({reader.name}) to treat all values as classes"
        raise ValueError(str(error).replace("make the column a categorical", advice)) from None
    return widen_floats(values.astype(get_float_type(column), copy=False))


def _check_observations(
    reader: NumberReader,
    values: Floats,
    labeled: pd.DataFrame,
    bounds: tuple[float, float],
    formula_text: str = "",
) -> None:
    """Check for codes and totals at each end of the range that ``bounds`` leaves open."""
    if reader.kind in ("flag", "time"):
        return
    check_missing_value_codes(reader.name, values, bounds, formula_text)
    if bounds[1] == np.inf:
        check_total_rows(reader.name, values, labeled)
