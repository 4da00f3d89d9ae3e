"""Tables as rows of cells, and the layout decisions that all output formats share."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

lazy import wcwidth

from ssdist.report.numbers import Number

# Other levels would make an interval ambiguous or too wide, so their limits stay separate.
_SHORT_LEVEL = re.compile(r"[^,()\[\]]{0,12}")
_BIDIRECTIONAL_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


class Interval(str):
    """The display text of two `Number` limits."""


@dataclass(frozen=True)
class Table:
    """Rows of cells, each starting with its name. Without ``header``, a row is a name and a value.

    Attributes
    ----------
    names : sequence of str
        The ``summary_frame`` names of the columns after the first.
    hidden : sequence of str
        The columns that are shown only if `select_columns` names them.
    """

    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    names: Sequence[str] = ()
    hidden: Sequence[str] = ()

    def select_columns(self, names: Sequence[str] | None = None) -> Table:
        """Keep those of ``names`` that exist; by default the visible columns that are not empty."""
        if not self.header:
            return self
        first, *others = self.list_columns()
        columns = dict(zip(self.names, others, strict=True))
        if names is None:
            names = [name for name in columns if name not in self.hidden and any(columns[name][1:])]
        names = [name for name in names if name in columns]
        header, *rows = zip(first, *(columns[name] for name in names), strict=True)
        return Table(rows, header, names)

    def list_columns(self) -> list[Sequence[str]]:
        """Each column's heading, and then its cells."""
        return list(zip(self.header, *self.rows, strict=True))

    def map_cells(self, function: Callable[[str], str]) -> Table:
        """Apply ``function`` to each cell and heading."""
        header, *rows = (list(map(function, row)) for row in (self.header, *self.rows))
        return Table(rows, header, self.names)

    def merge_intervals(self) -> Table:
        """Show each pair of adjacent ``lower`` and ``upper`` columns as one column."""
        if not self.header:
            return self
        names = ["", *self.names]
        columns = self.list_columns()
        for prefix in ("", "labeled_", "rank_"):
            if (prefix + "lower", prefix + "upper") not in pairwise(names):
                continue
            index = names.index(prefix + "lower")
            heading, *lower = columns[index]
            _, *upper = columns[index + 1]
            if not all(is_numeric(x) or _SHORT_LEVEL.fullmatch(x) for x in lower + upper):
                continue
            heading = heading.removesuffix("lower") + "interval"
            if names[index - 1] == "labeled_estimate":  # its heading already says "labels only"
                heading = heading.removeprefix(columns[index - 1][0]).strip()
            names[index : index + 2] = [prefix + "interval"]
            columns[index : index + 2] = [
                [heading, *map(_format_interval, lower, upper, strict=True)]
            ]
        header, *rows = zip(*columns, strict=True)
        return Table(rows, header, names[1:])


def _format_interval(lower: str, upper: str) -> str:
    text = f"[{lower}, {upper}]" if lower or upper else ""
    return Interval(text) if is_numeric(lower) else text


def is_numeric(cell: str) -> bool:
    return isinstance(cell, Number | Interval)


def format_name(name: object) -> str:
    """A row's name, which is a tuple if it combines several columns' levels."""
    return ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def sanitize_text(text: str) -> str:
    """Text on one line, with control characters as escape sequences."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in ("Cc", "Cs")
        or unicodedata.bidirectional(character) in _BIDIRECTIONAL_CONTROLS
        else character
        for character in re.sub(r"\s+", " ", text)
    )


def truncate_text(text: str, max_width: int) -> str:
    """Replace the middle of ``text`` by an ellipsis if it is over ``max_width`` columns wide."""
    width = wcwidth.width(text)
    if width <= max_width:
        return text
    tail_width = (max_width - 1) // 3
    head = wcwidth.clip(text, 0, max_width - 1 - tail_width, fillchar=".")
    return f"{head}…{wcwidth.clip(text, width - tail_width, width, fillchar='.')}"


def truncate_names(names: Iterable[str], max_width: int) -> list[str]:
    """Truncate each name. Names that become equal get their 1-based index as a suffix."""
    originals = list(names)
    truncated = {name: truncate_text(name, max_width) for name in originals}
    counts = Counter(truncated.values())
    return [
        truncated[name]
        if counts[truncated[name]] == 1
        else truncate_text(name, max_width - len(f" #{index}")) + f" #{index}"
        for index, name in enumerate(originals, 1)
    ]


def fit_columns(
    table: Table,
    measure_width: Callable[[str], float],
    max_width: float,
    column_gap: float,
    min_text_width: float,
) -> list[tuple[Table, list[float]]]:
    """Tables with their column widths, each at most ``max_width`` wide.

    Text columns narrow, down to ``min_text_width``, and the caller wraps their cells. Numbers
    never wrap: if they do not fit, the columns are split among several tables.
    """
    columns = table.list_columns()
    widths = [max(map(measure_width, column)) for column in columns]
    min_widths = [
        width if any(map(is_numeric, column)) else min(width, min_text_width)
        for column, width in zip(columns, widths, strict=True)
    ]
    available_width = max_width - column_gap * (len(columns) - 1)
    names = table.names
    if sum(min_widths) > available_width and len(names) > 1:
        # The labels-only columns go together, unless they come first.
        baseline = (index for index, name in enumerate(names) if name.startswith("labeled_"))
        split = next(baseline, 0) or len(names) // 2
        return [
            fitted
            for half in (names[:split], names[split:])
            for fitted in fit_columns(
                table.select_columns(half), measure_width, max_width, column_gap, min_text_width
            )
        ]
    limit = available_width
    while sum(widths) > available_width and limit > min_text_width:
        limit -= column_gap / 2
        widths = [
            max(low, min(width, limit)) for low, width in zip(min_widths, widths, strict=True)
        ]
    return [(table, widths)]
