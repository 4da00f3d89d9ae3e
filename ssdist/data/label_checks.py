"""Checks for values in the response's column that are not observations."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ssdist._types import Floats

# Missing-value conventions: runs of nines such as 99, 998 and -9999.9, runs of another digit,
# the negative codes of survey archives, integer types' limits, and netCDF's fill value.
_MISSING_CODE = re.compile(
    r"-?9{2,}(?:[5-8]|\.9+)?|-?9[6-8]|-?([678])\1{2,}|-(?:[789]|66|77|88)"
    r"|32767|-32768|65535|2147483647|-214748364[78]|9\.9692\d*e\+36|-3\.40282\d*e\+38"
)
_MAX_CODE_COUNT = 6  # distinct codes at each end of the range
# For codes such as -1. These trade missed codes against false alarms (test_label_checks.py).
_NEIGHBOR_COUNT = 10
_MAX_DENSITY_RATIO = 4
_MAX_CODE_PVALUE = 2e-5
_TOTAL_TEXT = re.compile(r"\W*(?:grand )?(?:totals?|sum|all|overall)\W*", re.IGNORECASE)
_MAX_HEADER_ROWS = 2
_MAX_FOOTER_ROWS = 4
_MIN_SUMMAND_COUNT = 5
_MAX_COINCIDENCE = 3e-4  # trades missed totals against false alarms (test_label_checks.py)


def check_bounds(name: str, values: Floats, bounds: tuple[float, float]) -> None:
    """Raise ValueError if a label lies outside ``bounds``."""
    lower, upper = bounds
    outside = values[(values < lower) | (values > upper)]
    if len(outside):
        raise ValueError(
            f"{len(outside)} labels of {name!r}, such as {outside[0]:.15g}, lie outside "
            f"bounds=({lower:g}, {upper:g}). If they are codes for missing values, set them to "
            "NaN; otherwise widen bounds."
        )


def check_missing_value_codes(
    name: str, values: Floats, bounds: tuple[float, float] = (-np.inf, np.inf), expression: str = ""
) -> None:
    """Raise ValueError if an extreme label is a conventional code, far from the other labels.

    A finite end of ``bounds`` declares the labels at that end real. A code that appears in the
    left side's ``expression`` is taken to be handled there.
    """
    for code, others in (*_find_far_codes(values), *_find_small_negative_codes(values)):
        end = int(code > others.min())
        text = re.escape(f"{code if -10 < code < 0 else abs(code):.15g}")
        if np.isfinite(bounds[end]) or re.search(rf"(?<![\w.]){text}(?!\d)", expression):
            continue
        ends = [f"{bound:.15g}" if np.isfinite(bound) else "None" for bound in bounds]
        ends[end] = f"{values.max() if end else values.min():.15g}"
        remedy = f"pass bounds= that include it, such as bounds=({', '.join(ends)})"
        if expression:
            remedy = (
                f"pass bounds= for {expression} with a finite {('lower', 'upper')[end]} end, or "
                "for classes compute the response as a column of data"
            )
        raise ValueError(
            f"{name!r} is {code:.15g} on {np.count_nonzero(values == code):,} rows, and its other "
            f"labels lie between {others.min():.6g} and {others.max():.6g}. If that is a code for "
            f"missing values, set it to NaN. If it is a real value, {remedy}."
        )


def check_total_rows(name: str, values: Floats, labeled: pd.DataFrame) -> None:
    """Raise ValueError if a label is the sum of the others, like a spreadsheet's row of totals.

    An observation can equal that sum by coincidence, so the match must be improbably close, or
    the row's other cells must mark it as a total.
    """
    row_count = len(values)
    total = values.sum()
    margins = [np.arange(size) for size in range(1, _MAX_HEADER_ROWS + 1)]
    margins += [np.arange(row_count - size, row_count) for size in range(1, _MAX_FOOTER_ROWS + 1)]
    for excluded in (*margins, values.argmax(keepdims=True)):
        candidates = values[excluded].tolist()
        expected = total - sum(candidates)
        for index, value in zip(excluded, candidates, strict=True):
            if abs(value - expected) < 0.1 * abs(value):
                others = np.delete(values, excluded)
                is_margin = index < _MAX_HEADER_ROWS or index >= row_count - _MAX_FOOTER_ROWS
                if _is_total(value, others, is_margin, _has_total_marker(labeled, index, name)):
                    raise ValueError(
                        f"the value {value:.15g} of {name!r}, at index {labeled.index[index]}, is "
                        "the sum of the other labels, like a spreadsheet's row of totals; drop "
                        "that row. If it is a real value, pass bounds= with a finite upper end."
                    )


def _find_far_codes(values: Floats) -> Iterator[tuple[float, Floats]]:
    """Yield each code such as 999 or -99 that is far from the other labels, and those labels."""
    if not (_is_code(values.min()) or _is_code(values.max())):
        return
    distinct, counts = np.unique(values, return_counts=True)
    is_code = np.zeros(len(distinct), dtype=bool)
    for end in (slice(_MAX_CODE_COUNT), slice(-1, -_MAX_CODE_COUNT - 1, -1)):
        is_code[end] |= np.logical_and.accumulate([_is_code(value) for value in distinct[end]])
    others = distinct[~is_code]
    if not len(others) or np.mean(np.isin(np.round(others * 100) % 1000, (900, 999))) > 0.5:
        return  # prices such as 9, 49 and 999
    is_integer = bool(np.mean(others % 1 == 0) > 0.5)
    for code, count in zip(distinct[is_code], counts[is_code].tolist(), strict=True):
        if _is_far(code, count, others, is_integer):
            yield code, others


def _find_small_negative_codes(values: Floats) -> Iterator[tuple[float, Floats]]:
    """Yield the largest negative label and the nonnegative ones, if the former is a code.

    Every negative label must be a code such as -1, and the density of the smallest positive labels
    must make both their number and the empty range above them improbable.
    """
    negative = values[values < 0]
    codes = np.unique(negative)
    if not 0 < len(codes) <= _MAX_CODE_COUNT:
        return
    if not all(code in range(-9, 0) or _is_code(code) for code in codes.tolist()):
        return
    if -1 not in codes and len(codes) == len(negative):
        return  # a heavy tail often gives one value such as -4
    others = np.sort(values[values >= 0])
    distinct = np.unique(others)
    has_zero = 0 in distinct[:1]
    # Short scales such as -1, 0, 1, 2 and -2, -1, 1, 2 are valid; -1 beside 1 to 5 is a code.
    if len(distinct) < (_NEIGHBOR_COUNT if has_zero or len(codes) > 1 else 3):
        return
    step = np.diff(distinct, prepend=codes[-1]).min()
    end = others[others > 0][:_NEIGHBOR_COUNT][-1]
    neighbor_count = np.count_nonzero(others <= end)
    width = end - codes[-1] + step
    odds = _MAX_DENSITY_RATIO * len(codes) * step / (end + step)
    count_pvalue = bdtrc(len(negative) - 1, len(negative) + neighbor_count, odds / (1 + odds))
    gap = 0 if has_zero else max(others[0] - codes[-1] - step, 0)
    if count_pvalue * (1 - gap / width) ** neighbor_count < _MAX_CODE_PVALUE:
        yield codes[-1], others


def _is_code(value: float) -> bool:
    return bool(_MISSING_CODE.fullmatch(f"{value:.15g}"))


def _is_far(code: float, count: int, others: Floats, is_integer: bool) -> bool:
    """The gap must be wider the more easily a heavy tail could produce the value by chance.

    tests/data/test_label_checks.py measures the rate of false alarms on heavy-tailed labels.
    """
    gap = others[0] - code if code < others[0] else code - others[-1]
    digit_count = len(str(int(abs(code))))
    is_nines = set(f"{abs(code):.15g}") <= {"9", "."}
    is_improbable = count > 1 or digit_count > 3 or not is_integer
    if code < 0 <= others[0]:
        return is_improbable or (is_nines and digit_count > 1)
    if digit_count == 1 or not (is_improbable or is_nines):
        return False
    min_ratio = (1 if is_improbable else 5) * (2 if digit_count == 2 else 1)
    return gap > max(min_ratio * np.ptp(others), abs(code) / 2)


def _is_total(value: float, others: Floats, is_margin: bool, has_marker: bool) -> bool:
    if np.count_nonzero(others) < _MIN_SUMMAND_COUNT:
        return False
    difference = abs(value - others.sum())
    resolution = _find_resolution(others)
    total_resolution = max(_find_resolution(np.array([value])), resolution)
    # Rounding errors are uniform: allow 4 standard deviations of their sum, and float32's error.
    tolerance = 4 * resolution * np.sqrt(len(others) / 12) + total_resolution / 2
    if difference > tolerance + 1e-6 * abs(value):
        return False
    largest = np.abs(others).max()
    # Any of the interior rows could match by coincidence, so there the match must be exact.
    is_exact = difference <= total_resolution / 2 + 1e-6 * abs(value)
    if has_marker or (abs(value) > 10 * largest and (is_margin or is_exact)):
        return True
    # On a lattice, an exact match is as probable as one within a step.
    step = np.diff(np.unique(np.append(others, 0))).min()
    if np.allclose(others / step, np.round(others / step), rtol=0, atol=1e-6):
        resolution = max(resolution, step)
    relative_window = (2 * difference + resolution) / abs(value)
    # Under a Pareto tail of index 2, this is about the probability of so close a match.
    return is_margin and relative_window * min(largest / abs(value), 1) ** 2 < _MAX_COINCIDENCE


def _find_resolution(values: Floats) -> float:
    """The largest power of 10, up to 1, of which all values are multiples."""
    for digits in range(10):
        if np.allclose(values, values.round(digits), rtol=1e-13, atol=0):
            return 10.0**-digits
    return 0.0


def _has_total_marker(labeled: pd.DataFrame, index: int, name: str) -> bool:
    """Whether the row's other cells say "Total", or are missing where few other rows' are."""
    cells = labeled.iloc[index].drop(name, errors="ignore")
    texts = [cell for cell in (*cells, labeled.index[index]) if isinstance(cell, str)]
    if any(map(_TOTAL_TEXT.fullmatch, texts)):
        return True
    missing = cells.index[cells.isna()]
    return bool((labeled[missing].isna().sum() <= _MAX_FOOTER_ROWS).any())
