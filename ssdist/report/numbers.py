"""Numbers that read well at any scale."""

from collections.abc import Iterable
from math import floor, inf, isfinite, isnan, log10, nan
from typing import Self


class Number(str):
    """A number's display text, which keeps its value for CSV and for ``digits=``.

    In a table, any other string is text, even if it consists of digits.
    """

    value: float
    has_fixed_format: bool

    def __new__(cls, text: str, value: float = nan, fixed_format: bool = False) -> Self:
        number = super().__new__(cls, text)
        number.value = float(value)
        number.has_fixed_format = fixed_format
        return number

    def round_to(self, decimals: int) -> Number:
        """The same value with ``decimals`` decimal places. P-values and counts do not change."""
        if self.has_fixed_format or not isfinite(self.value):
            return self
        return Number(f"{self.value:z,.{decimals}f}", self.value)


def format_row(values: Iterable[float], precision: float) -> list[str]:
    """Format numbers alike, with enough digits to show ``precision`` to two or three figures."""
    numbers = list(map(float, values))
    finite = list(filter(isfinite, numbers))
    largest = max(map(abs, finite), default=0)
    if not largest * 1e-14 < precision < inf:
        return list(map(format_number, numbers))
    last_digit = floor(log10(precision) - 1.3)
    if largest < 1e11 and last_digit >= -7:
        decimals = 0 if all(map(float.is_integer, finite)) else max(-last_digit, 0)
        return [
            Number(f"{x:z,.{decimals}f}", x) if isfinite(x) else format_number(x) for x in numbers
        ]
    digits = max(floor(log10(largest or precision)) - last_digit, 1)
    return [
        Number(f"{x:.{digits}e}", x) if isfinite(x) and x else format_number(x) for x in numbers
    ]


def format_number(value: float, digits: int = 4) -> str:
    """One number to about ``digits`` significant figures."""
    if isnan(value):
        return Number("")
    is_large = 10 ** (digits - 1) - 0.5 <= abs(value) < 1e11
    return Number(f"{value:z,.0f}" if is_large else f"{value:z.{digits}g}", value)


def format_pvalue(pvalue: float) -> str:
    """A p-value to three decimals."""
    text = "" if isnan(pvalue) else "<0.001" if pvalue < 0.001 else f"{pvalue:.3f}"
    return Number(text, pvalue, fixed_format=True)


def format_level(alpha: float) -> str:
    """A confidence level such as ``95%``."""
    return f"{100 * (1 - alpha):g}%"
