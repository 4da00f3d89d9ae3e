"""Readers that turn a column of any dtype into numbers or levels.

A reader is learned from the labeled rows and then applied to every block, so that labeled and
unlabeled rows go through the same function whatever dtype each frame gave the column.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd

from ssdist._types import Bools, Floats, Ints
from ssdist.data.dates import (
    TimeParser,
    convert_to_days,
    find_short_date_separator,
    is_duration,
    is_time,
)
from ssdist.data.values import (
    MISSING_MARKERS,
    count_codes,
    factorize,
    format_examples,
    get_float_type,
    looks_numeric,
    make_level_key,
    make_sort_key,
    normalize_level_key,
    parse_number,
)

# Rows by (what was done to them, column, level), for the notes in summaries
PreprocessingCounts = Counter[tuple[str, str, str]]
NumberKind = Literal["number", "integer", "float32", "flag", "time", "duration"]

_MAX_CODED_LEVELS = 20  # of digits alone
_MAX_MIXED_LEVELS = 60  # of digits among words
_MIN_SPELLING_RATIO = 5  # how much more common a spelling must be to absorb its variants
_MAX_INSPECTED_VALUES = 1000  # distinct values from which a text column's kind is inferred
_KINDS_BY_DTYPE: dict[str, NumberKind] = {
    "i": "integer",
    "u": "integer",
    "f": "number",
    "c": "number",
    "b": "flag",
    "m": "duration",
}
_UNITS = {"time": "days since 1970-01-01", "duration": "days"}


@dataclass(frozen=True)
class NumberReader:
    """Reads numbers, booleans (``kind="flag"``), and times or durations in days.

    Attributes
    ----------
    time_parser : TimeParser or None
        Given if ``kind`` is "time".
    text_remedy : str
        How to keep text as it is, for the error that refuses it.
    """

    name: str
    kind: NumberKind = "number"
    time_parser: TimeParser | None = None
    text_remedy: str = "make the column a categorical"

    @property
    def unit(self) -> str | None:
        """The unit that the conversion to numbers introduced, if any."""
        return _UNITS.get(self.kind)

    def read(self, column: pd.Series) -> Floats:
        """Return floats, with NaN for missing values. They may be a view of the column."""
        dtype = column.dtype
        if self.time_parser:
            times = self.time_parser.read(column)
            elapsed = times - pd.Timestamp(0, tz=times.dt.tz).as_unit("s")
            return (elapsed / np.timedelta64(1, "D")).to_numpy(float)
        if self.kind == "duration" and dtype.kind in "biuf" and column.notna().any():
            raise ValueError(
                f"column {self.name!r} holds durations in the labeled rows and numbers "
                "elsewhere; convert it with pandas.to_timedelta(unit=)"
            )
        if dtype.kind == "m":
            values = (column.dt.total_seconds() / 86400).to_numpy(float)
        elif dtype.kind in "biuf":
            values = column.to_numpy(float)
        else:
            values = self._parse(column)
        _check_finite(self.name, values)
        return values

    def restore(self, values: Floats, column: pd.Series) -> pd.Series:
        """Convert ``read(column)``, after filling, to the labeled rows' dtype for formula code."""
        if self.time_parser:
            times = self.time_parser.read(column)
            fill_values = values[times.isna()]  # they are all equal
            if not len(fill_values):
                return times
            return times.fillna(
                pd.Timestamp(round(86400 * fill_values[0]), unit="s", tz=times.dt.tz)
            )
        if self.kind == "duration":
            return pd.Series(np.round(values * 86400e6).astype("m8[us]"))
        if self.kind == "integer" and (values % 1 == 0).all() and np.abs(values).max() < 2**63:
            return pd.Series(values.astype(np.int64))
        return pd.Series(values.astype({"flag": bool, "float32": np.float32}.get(self.kind, float)))

    def _parse(self, column: pd.Series) -> Floats:
        codes, distinct = factorize(column)
        numbers = [convert_to_days(x) if is_duration(x) else parse_number(x) for x in distinct]
        used_codes = np.flatnonzero(count_codes(codes, distinct))
        invalid = [distinct[code] for code in used_codes if numbers[code] is None]
        if invalid and has_value_labels(column):
            raise ValueError(
                f"column {self.name!r} mixes numbers with the value labels "
                f"{format_examples(invalid)}, as in a Stata or SPSS file. Read the file with "
                "convert_categoricals=False, and set any codes for missing values to NaN."
            )
        if invalid:
            raise ValueError(
                f"column {self.name!r} holds values that are not numbers: "
                f"{format_examples(invalid)}. Convert them (pandas.read_csv has decimal=, "
                f"thousands= and na_values=), or {self.text_remedy}."
            )
        return np.array([*numbers, np.nan], dtype=float)[codes]


@dataclass(frozen=True)
class VectorReader:
    """Reads a column in which each row is a list or array of ``width`` numbers."""

    name: str
    width: int

    def read(self, column: pd.Series) -> Floats:
        """Return a (rows, width) matrix, with NaN for missing vectors and components."""
        present = column.notna().to_numpy()
        vectors = column.to_numpy()[present].tolist()
        matrix = np.full((len(column), self.width), np.nan, order="F")
        try:
            matrix[present] = np.array(vectors, dtype=float).reshape(len(vectors), self.width)
        except TypeError, ValueError:
            raise ValueError(
                f"column {self.name!r} holds lists or other containers that are not all vectors "
                f"of {self.width} numbers; give each row one value, or a vector of that length"
            ) from None
        _check_finite(self.name, matrix)
        return matrix


@dataclass(frozen=True)
class LevelReader:
    """Reads a categorical column against the levels that the labeled rows have."""

    name: str
    levels: tuple[Any, ...]
    declared_dtype: pd.CategoricalDtype | None = None

    @classmethod
    def learn(cls, column: pd.Series, *, keep_order: bool = False) -> LevelReader:
        """Levels in sorted order, or in a categorical's own if it is ordered or ``keep_order``."""
        codes, distinct = factorize(column)
        by_key = {
            make_level_key(value): value
            for value in compress(distinct, count_codes(codes, distinct))
        }
        levels = [key if isinstance(value, str) else value for key, value in by_key.items() if key]
        dtype = column.dtype if isinstance(column.dtype, pd.CategoricalDtype) else None
        if dtype is None or not (dtype.ordered or keep_order):
            levels.sort(key=make_sort_key)
        return cls(column.name, tuple(levels), dtype)

    @property
    def ordered(self) -> bool:
        """Whether the labeled rows' column is an ordered categorical."""
        return self.declared_dtype is not None and bool(self.declared_dtype.ordered)

    def read(self, column: pd.Series, counts: PreprocessingCounts | None = None) -> pd.Categorical:
        """Return a categorical whose first categories are `levels`; unseen ones follow.

        Rows that spell a level in another way are added to ``counts``.
        """
        codes, distinct = factorize(column)
        row_counts = count_codes(codes, distinct)
        known_codes = dict(self._exact_codes)
        categories = list(self.levels)
        new_codes = np.full(len(distinct) + 1, -1)  # the last is for missing values
        for code in np.flatnonzero(row_counts):
            key = make_level_key(distinct[code])
            if key in known_codes:
                new_codes[code] = known_codes[key]
            elif (match := self._normalized_codes.get(normalize_level_key(key))) is not None:
                new_codes[code] = match
                if counts is not None:
                    counts["respelled", self.name, key] += int(row_counts[code])
            else:
                new_codes[code] = known_codes[key] = len(categories)
                categories.append(distinct[code])
        index = pd.Index(categories, tupleize_cols=False)
        return pd.Categorical.from_codes(new_codes[codes], index, self.ordered, validate=False)

    def read_codes(self, column: pd.Series) -> Ints:
        """The codes of `read`: -1 for a missing value, and past `levels` for an unseen one."""
        return self.read(column).codes.astype(np.intp)

    def merge_rare_spellings(self, column: pd.Series) -> LevelReader:
        """Drop the levels that are rare variants, in case or spacing, of a common one."""
        if len(self._normalized_codes) == len(self._exact_codes) or self.ordered:
            return self
        counts = pd.Series(count_codes(self.read_codes(column), self.levels))
        max_counts = counts.groupby(list(map(normalize_level_key, self.levels))).transform("max")
        is_kept = max_counts < _MIN_SPELLING_RATIO * counts
        return replace(self, levels=tuple(compress(self.levels, is_kept)))

    def restore(self, values: pd.Categorical) -> pd.Series:
        """Convert `read`'s result back to the labeled rows' kind of column, for formula code."""
        if self.declared_dtype is None:
            return pd.Series(values.categories.array.take(values.codes, allow_fill=True))
        if self.ordered:  # a declared level without labels keeps its rank
            declared = self.declared_dtype.categories.map(
                lambda level: make_level_key(level) if isinstance(level, str) else level
            )
            values = values.set_categories(declared.append(values.categories).unique())
        return pd.Series(values, copy=True)

    @cached_property
    def _exact_codes(self) -> dict[str, int]:
        return {make_level_key(level): code for code, level in enumerate(self.levels)} | {"": -1}

    @cached_property
    def _normalized_codes(self) -> dict[str, int]:
        pairs = [(normalize_level_key(key), code) for key, code in self._exact_codes.items()]
        counts = Counter(key for key, _ in pairs)
        # Where case tells two levels apart, a difference in case is no misspelling.
        return {key: code for key, code in pairs if counts[key] == 1}


ColumnReader = NumberReader | LevelReader | VectorReader


def learn_reader(column: pd.Series, *, strict: bool = True) -> ColumnReader:
    """Choose how to read a column from its labeled rows.

    ``strict`` is for a column that defines the estimand: its levels keep their order, and text that
    may be codes is not read as dates.
    """
    name = column.name
    kind = column.dtype.kind
    if get_float_type(column) is np.float32:
        return NumberReader(name, "float32")
    if kind in _KINDS_BY_DTYPE:
        return NumberReader(name, _KINDS_BY_DTYPE[kind])
    if isinstance(column.dtype, pd.CategoricalDtype):
        return LevelReader.learn(column, keep_order=strict)
    first = next(iter(column.dropna()), None)
    if kind == "M":
        return NumberReader(name, "time", TimeParser.from_values(name, [first]))
    if isinstance(first, list | tuple | np.ndarray):
        return VectorReader(name, np.size(first))

    codes, distinct = factorize(column)
    is_inspected = [bool(make_level_key(value)) for value in distinct[:_MAX_INSPECTED_VALUES]]
    values = list(compress(distinct, is_inspected))
    counts = list(compress(count_codes(codes, distinct), is_inspected))

    def is_majority(predicate: Callable[[Any], bool]) -> bool:
        return bool(2 * sum(compress(counts, map(predicate, values))) > sum(counts))

    value_type = pd.api.types.infer_dtype(values)
    if value_type == "boolean":
        return NumberReader(name, "flag")
    if is_majority(is_duration):
        return NumberReader(name, "duration")
    if is_majority(is_time) and not _are_date_like_codes(values, strict):
        return NumberReader(name, "time", TimeParser.from_values(name, distinct))
    if not values or (is_majority(looks_numeric) and not _are_codes(values)):
        return NumberReader(name, "integer" if value_type == "integer" else "number")
    return LevelReader.learn(column)


def has_value_labels(column: pd.Series) -> bool:
    """Whether a categorical mixes numbers and text, as a partly labeled Stata column does."""
    return isinstance(column.dtype, pd.CategoricalDtype) and {
        isinstance(level, str) for level in column.dtype.categories
    } == {True, False}


def check_complete(is_missing: Bools, subject: str, remedy: str) -> None:
    """Raise ValueError if ``subject``, such as "the strata column 'region'", has missing values."""
    if missing_count := np.count_nonzero(is_missing):
        raise ValueError(f"{subject} has {missing_count} missing values; {remedy}")


def _check_finite(name: str, values: Floats) -> None:
    if (infinite := np.isinf(values)).any():
        raise ValueError(
            f"column {name!r} has {infinite.sum()} infinite values; "
            "replace them with finite or missing ones"
        )


def _are_codes(values: Sequence[Any]) -> bool:
    """Whether distinct values that are mostly numbers name groups.

    They do if they are a few whole numbers among words, such as K, 1, 2 or "<1", 1, "2+"; or
    digits as text that are few or have leading zeros.
    """
    values = [x for x in values if normalize_level_key(x) not in MISSING_MARKERS]
    numbers = [number for value in values if (number := parse_number(value)) is not None]
    if not all(number.is_integer() for number in numbers):
        return False
    if any(isinstance(value, str) and re.fullmatch(r"0\d+", value.strip()) for value in values):
        return True
    if len(numbers) < len(values):
        has_words = not all(map(looks_numeric, values))
        return len(values) <= (_MAX_MIXED_LEVELS if has_words else _MAX_CODED_LEVELS)
    are_digits = all(isinstance(value, str) and value.strip().isdigit() for value in values)
    return are_digits and len(values) <= _MAX_CODED_LEVELS


def _are_date_like_codes(values: Sequence[Any], strict: bool) -> bool:
    """Whether text such as ``"10-20-10"`` names groups: it has few values, or hyphens if strict."""
    separators = {find_short_date_separator(value) for value in values if is_time(value)}
    is_hyphenated = strict and "-" in separators
    return "" not in separators and (is_hyphenated or len(values) <= _MAX_CODED_LEVELS)
