"""Dates and times, from any dtype or from text, in the labeled rows' time zone."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ssdist.data.values import factorize, format_examples

# The patterns only select what pandas' parser is given: it would also accept "May" or "1-2".
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLOCK = r"(?:(?:T|[,:]? *(?:at )?)(?<!\d)\d\d?:\d\d.*)?"
_DAY_NUMBER = r"(?:0?[1-9]|[12]\d|3[01])"
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.])(?:0?[1-9]|1[0-2])\1{_DAY_NUMBER}{_CLOCK}")
_YEAR_LAST = re.compile(
    r"(?=\d\d?/|\d\d\D\d\d\D|\d\d?\D\d\d?\D\d{4})"
    rf"({_DAY_NUMBER})([-/.])({_DAY_NUMBER})\2(\d{{4}}|\d\d){_CLOCK}"
)
_SHORT_DATE = re.compile(r"\d\d?([-/.])\d\d?\1\d\d")
_NAMED_MONTH = re.compile(
    rf"(?:[a-z]{{3,9}},? +)?(?:{_DAY}[-/ .]*{_MONTH}[-/ ,]*(?:\d\d){{1,2}}"
    rf"|{_MONTH}[-/ ]+{_DAY}[-/ ,]+(?:\d\d){{1,2}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?){_CLOCK}",
    re.IGNORECASE,
)
_UTC_OFFSET = re.compile(r".*:\d\d(?:\.\d+)? ?(?:[AP]M )?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)")


@dataclass(frozen=True)
class TimeParser:
    """Converts a column of times to pandas datetimes.

    Attributes
    ----------
    time_zone : tzinfo or None
        That of the labeled rows; UTC if they have several.
    day_first : bool or None
        For text such as ``"04/05/2020"``; None if the labeled rows have no such text.
    """

    name: str
    time_zone: datetime.tzinfo | None
    day_first: bool | None = None

    @classmethod
    def from_values(cls, name: str, values: Sequence[Any]) -> TimeParser:
        """Infer the time zone and the order of day and month from distinct values."""
        # One value for each UTC offset is enough, and much faster to parse than all.
        suffixes = {
            value.strip()[-6:] if isinstance(value, str) else value: value
            for value in values
            if _has_time_zone(value) and is_time(value)
        }
        time_zones = {pd.Timestamp(value).tzinfo for value in suffixes.values()}
        time_zone = datetime.UTC if len(time_zones) > 1 else next(iter(time_zones), None)
        return cls(name, time_zone, _infer_day_first(name, values))

    def read(self, column: pd.Series) -> pd.Series:
        """Return a column of any dtype as pandas datetimes, with a default index."""
        if column.dtype.kind != "M" or column.isna().all():
            codes, distinct = factorize(column)
            return pd.Series(self.parse(distinct).array.take(codes, allow_fill=True))
        if isinstance(column.dtype, pd.ArrowDtype):
            time_zone = getattr(column.dtype.pyarrow_dtype, "tz", None)
            column = column.astype(pd.DatetimeTZDtype("us", time_zone) if time_zone else "M8[us]")
        self._check_time_zone(column.dt.tz is not None)
        if self.time_zone:
            column = column.dt.tz_convert(self.time_zone)
        return column.reset_index(drop=True)

    def parse(self, values: Sequence[Any]) -> pd.DatetimeIndex:
        """Parse distinct values: text, dates, datetimes or periods. Blank text is missing."""
        present = [value for value in values if not isinstance(value, str) or value.strip()]
        self._check_parsed([value for value in present if not is_time(value)])
        for has_time_zone in set(map(_has_time_zone, present)):
            self._check_time_zone(has_time_zone)
        day_first = self.day_first
        if day_first is None:
            day_first = _infer_day_first(self.name, present)
        pending = pd.Series([_normalize_time(x, day_first) for x in values], dtype=object).dropna()
        example = next((value for value in pending if isinstance(value, str)), "")
        times = pd.Series(pd.NaT, range(len(values)), dtype="datetime64[us, UTC]")
        # "mixed" parses one value at a time, so it gets only what the vectorized formats leave.
        for date_format in ("ISO8601", guess_datetime_format(example), "mixed"):
            if date_format and len(pending):
                parsed = pd.to_datetime(pending, format=date_format, utc=True, errors="coerce")
                times[pending.index] = parsed.dt.as_unit("us")
                pending = pending[parsed.isna()]
        self._check_parsed([values[index] for index in pending.index])
        return pd.DatetimeIndex(times).tz_convert(self.time_zone)

    def _check_time_zone(self, has_time_zone: bool) -> None:
        if has_time_zone != (self.time_zone is not None):
            raise ValueError(
                f"column {self.name!r} has times with a time zone and times without one; give "
                "all of them one, with pandas.to_datetime and .dt.tz_localize"
            )

    def _check_parsed(self, invalid: Sequence[Any]) -> None:
        if invalid:
            raise ValueError(
                f"column {self.name!r} holds dates, and values that are not dates in the labeled "
                f"rows' format: [{format_examples(invalid)}]; convert it with "
                "pandas.to_datetime(errors='coerce'), or make it a categorical"
            )


def is_time(value: object) -> bool:
    """Whether a value is a date, a datetime or a period, or text that spells a whole date."""
    if isinstance(value, str):
        text = value.strip()
        return any(pattern.fullmatch(text) for pattern in (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH))
    return isinstance(value, datetime.date | np.datetime64 | pd.Period)


def find_short_date_separator(value: object) -> str:
    """The separator of text such as ``"10-20-10"``, which may be a date or a code; or else ""."""
    match = _SHORT_DATE.fullmatch(value.strip()) if isinstance(value, str) else None
    return match[1] if match else ""


def is_zoned_text(value: object) -> bool:
    """Whether a value is text that spells a date and time with a UTC offset."""
    return isinstance(value, str) and _has_time_zone(value) and is_time(value)


def is_duration(value: object) -> bool:
    """Whether a value is a timedelta, or a time of day."""
    return isinstance(value, datetime.timedelta | np.timedelta64 | datetime.time)


def convert_to_days(value: Any) -> float:
    """The length of a timedelta, or the time since midnight, in days."""
    if isinstance(value, datetime.time):
        value = value.replace(tzinfo=None).isoformat()
    return pd.Timedelta(value) / pd.Timedelta(days=1)


def _has_time_zone(value: object) -> bool:
    if isinstance(value, str):
        return bool(_UTC_OFFSET.fullmatch(value.strip()))
    return getattr(value, "tzinfo", None) is not None


def _infer_day_first(name: str, values: Sequence[Any]) -> bool | None:
    texts = (value.strip() for value in values if isinstance(value, str))
    matches = [match for text in texts if (match := _YEAR_LAST.fullmatch(text))]
    if not matches:
        return None
    first, second, last = np.array([match.group(1, 3, 4) for match in matches], dtype=int).T
    day_first = first.max() > 12
    month_first = second.max() > 12
    may_be_year_first = matches[0][2] == "-" and last.max() <= 31 and not month_first
    if day_first == month_first or may_be_year_first:
        raise ValueError(
            f"column {name!r} holds dates such as {matches[0].string!r}, and its values do not "
            f"settle whether {'day or year' if may_be_year_first else 'day or month'} comes "
            "first; convert it with pandas.to_datetime(format=), or make it a categorical"
        )
    return bool(day_first)


def _normalize_time(value: Any, day_first: bool | None) -> Any:
    """A value that `pandas.to_datetime` reads in one way only; None for blank text.

    Text becomes year-month-day, where pandas cannot swap a month above 12 with the day.
    """
    if not isinstance(value, str):
        return value.to_timestamp() if isinstance(value, pd.Period) else value
    text = value.strip()
    match = _YEAR_LAST.fullmatch(text)
    if match is None:
        return text or None
    day, month = match.group(1, 3) if day_first else match.group(3, 1)
    year = int(match[4])
    if len(match[4]) == 2:
        year += 1900 if year >= 69 else 2000  # strptime's rule for %y
    return f"{year}-{month:0>2}-{day:0>2}{text[match.end(4) :]}" if int(month) <= 12 else "invalid"
