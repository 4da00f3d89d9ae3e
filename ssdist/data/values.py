"""Single values and distinct values of a column: their identity, order and numeric meaning."""

import datetime
import re
import unicodedata
from collections.abc import Sequence, Sized
from decimal import Decimal
from functools import reduce
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Bools, Floats, Ints

MAX_EXAMPLE_COUNT = 5
_MAX_EXAMPLE_LENGTH = 24
_NUMBER_LIKE = re.compile(r"[\s(<>~$€£¥+\-−']*[.,]?\d[\d\s.,'’]*(?:[eE][-+]?\d+)?[\s)%$€£-]*")
MISSING_MARKERS = {"n/a", "#n/a", "na", "<na>", "nan", "null", "?", "-", "--", "."}
_BOOLEAN_STRINGS = {"true": 1.0, "false": 0.0}
# Full-width forms and the minus sign; NFKC would also read "5²" as 52.
_ASCII_EQUIVALENTS = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {ord("−"): ord("-")}


def factorize(column: pd.Series) -> tuple[Ints, list[Any]]:
    """Return a code for each row, -1 where it is missing, and the value of each code."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.codes.astype(np.intp), column.dtype.categories.tolist()
    try:
        codes, distinct = pd.factorize(column)
    except TypeError, NotImplementedError:
        raise TypeError(
            f"column {column.name!r} holds lists or other containers; give each row one value, "
            "or, in a covariate, a vector of numbers"
        ) from None
    if get_float_type(column) is not np.float64:
        return codes, widen_floats(distinct.to_numpy(dtype=get_float_type(column))).tolist()
    return codes, distinct.tolist()


def is_blank(column: pd.Series) -> Bools:
    """Which rows are missing, or text with nothing but whitespace."""
    if column.dtype.kind in "biuf":
        return np.isnan(column.to_numpy(float))
    try:
        codes, distinct = factorize(column)
    except TypeError:
        return column.isna().to_numpy()
    is_whitespace = [isinstance(value, str) and not value.strip() for value in distinct]
    return np.array([*is_whitespace, True])[codes]


def find_complete_rows(frame: pd.DataFrame, names: Sequence[str]) -> Bools:
    """Which rows have a value in all the columns ``names``; none if a column is absent."""
    if not all(name in frame for name in names):
        return np.zeros(len(frame), dtype=bool)
    return ~reduce(np.logical_or, (is_blank(frame[name]) for name in names))


def count_codes(codes: Ints, values: Sized) -> Ints:
    """How many rows have the code of each of ``values``. The code -1 is not counted."""
    return np.bincount(codes + 1, minlength=len(values) + 1)[1:]


def get_float_type(column: pd.Series) -> type[np.floating[Any]]:
    """The column's floating-point type; float64 for a column of any other kind."""
    dtype = getattr(column.dtype, "numpy_dtype", getattr(column.dtype, "subtype", column.dtype))
    return dtype.type if dtype.kind == "f" and dtype.itemsize < 8 else np.float64


def widen_floats(values: Floats) -> Floats:
    """Convert to float64 by the shortest decimal form, so that float32 2.15 becomes 2.15."""
    if values.dtype.kind != "f" or values.dtype.itemsize >= 8:
        return values.astype(float)
    distinct, inverse = np.unique(values, return_inverse=True)
    return distinct.astype(str).astype(float)[inverse].reshape(values.shape)


def snap_to_labels(values: Floats | float, labels: Floats, tolerance: float = 2**-50) -> Floats:
    """Replace each value with the nearest of the sorted ``labels``, if equal up to rounding.

    So a threshold of ``0.6 * 10.3`` equals a label of ``6.18``. ``tolerance`` is relative.
    """
    index = np.searchsorted(labels, values)
    below, above = labels.take([index - 1, index], mode="clip")
    nearest = np.where(values - below < above - values, below, above)
    # Distinct whole numbers, such as 16-digit identifiers, do not differ by rounding.
    max_distance = np.minimum(tolerance * np.abs(nearest), 0.5)
    return np.where(np.abs(nearest - values) <= max_distance, nearest, values)


def make_level_key(value: object) -> str:
    """A level's identity: stripped text, whole numbers without a point, and instants in UTC."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, bool | np.bool_ | Integral):
        return str(value)
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return str(int(value))
    if isinstance(value, Real | Decimal):
        return "" if value != value else repr(float(value) + 0.0).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        instant = value.astimezone(datetime.UTC) if value.tzinfo else value
        return str(instant).removesuffix(" 00:00:00")
    return str(value)


def normalize_level_key(value: object) -> str:
    """A key that also ignores case, width, whitespace, a final period and a number's spelling."""
    text = " ".join(make_level_key(value).translate(_ASCII_EQUIVALENTS).casefold().split())
    if parse_number(text) is None:
        return text.removesuffix(".") or text
    return make_level_key(
        _BOOLEAN_STRINGS[text] if text in _BOOLEAN_STRINGS else Decimal(text or "nan")
    )


def make_sort_key(level: object) -> tuple[bool, float, str]:
    """Order numbers, and text that spells them, by value and before other text."""
    number = parse_number(level)
    return number is None, number or 0.0, make_level_key(level)


def parse_number(value: object) -> float | None:
    """The value as a float; NaN for blank text, and None if it is not a number."""
    if isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64):
        return float(value)
    if not isinstance(value, str) or "_" in value:
        return None
    text = (value if value.isascii() else value.translate(_ASCII_EQUIVALENTS)).strip().casefold()
    if not text:
        return np.nan
    try:
        return None if text == "nan" else float(text)
    except ValueError:
        return _BOOLEAN_STRINGS.get(text)


def parse_numbers(values: Any) -> Floats:
    """Each value as a float; NaN if it is missing or is not a finite number."""
    codes, distinct = factorize(pd.Series(values))
    numbers = np.array([*map(parse_number, distinct), None], dtype=float)
    return np.where(np.isfinite(numbers), numbers, np.nan)[codes]


def looks_numeric(value: object) -> bool:
    """Whether a value is a number, or text such as ``"1,5"`` or ``"$3"`` that is meant as one."""
    if isinstance(value, str):
        return bool(_NUMBER_LIKE.fullmatch(value.translate(_ASCII_EQUIVALENTS)))
    return isinstance(value, Real | Decimal)


def shorten_text(text: str) -> str:
    """Fit a value on part of one line."""
    text = " ".join(text.split())
    return text if len(text) <= _MAX_EXAMPLE_LENGTH else text[: _MAX_EXAMPLE_LENGTH - 3] + "..."


def format_examples(values: Sequence[Any]) -> str:
    """The first few values, for an error message."""
    examples = [
        repr(shorten_text(value) if isinstance(value, str) else value)
        for value in values[:MAX_EXAMPLE_COUNT]
    ]
    if len(values) > MAX_EXAMPLE_COUNT:
        examples.append("...")
    return ", ".join(examples)
