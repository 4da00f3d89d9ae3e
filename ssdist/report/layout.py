"""Tables as rows of cells, and the layout decisions that all output formats share."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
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
        The ``summary_frame`` names of the columns after the first; by default their headings.
    hidden : sequence of str
        The columns that are shown only if `select_columns` names them.
    """

    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    names: Sequence[str] = ()
    hidden: Sequence[str] = ()

    @property
    def column_names(self) -> list[str]:
        return list(self.names or self.header[1:])

    def select_columns(self, names: Sequence[str] | None = None) -> Table:
        """Keep those of ``names`` that exist; by default the visible columns that are not empty."""
        if not self.header:
            return self
        indices = {name: index for index, name in enumerate(self.column_names, 1)}
        if names is None:
            names = [
                name
                for name, index in indices.items()
                if name not in self.hidden and any(row[index] for row in self.rows)
            ]
        names = [name for name in names if name in indices]
        selected = [0, *(indices[name] for name in names)]
        header, *rows = ([row[i] for i in selected] for row in (self.header, *self.rows))
        return Table(rows, header, names)

    def map_cells(self, function: Callable[[str], str]) -> Table:
        return replace(self, rows=[[function(cell) for cell in row] for row in self.rows])

    def merge_intervals(self) -> Table:
        """Show each pair of adjacent ``lower`` and ``upper`` columns as one column."""
        names, header = self.column_names, list(self.header)
        rows = [list(row) for row in self.rows]
        for prefix in ("", "labeled_", "rank_"):
            pairs = list(pairwise(names))
            if (pair := (prefix + "lower", prefix + "upper")) not in pairs:
                continue
            index = pairs.index(pair)
            limits = (limit for row in rows for limit in row[index + 1 : index + 3])
            if not all(is_numeric(limit) or _SHORT_LEVEL.fullmatch(limit) for limit in limits):
                continue
            heading = header[index + 1].removesuffix("lower") + "interval"
            if names[index - 1 : index] == ["labeled_estimate"]:
                heading = heading.removeprefix(header[index]).strip()
            names[index : index + 2] = [prefix + "interval"]
            header[index + 1 : index + 3] = [heading]
            for row in rows:
                row[index + 1 : index + 3] = [_format_interval(*row[index + 1 : index + 3])]
        return Table(rows, header, names)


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
    columns = list(zip(table.header, *table.rows, strict=True))
    widths = [max(map(measure_width, column)) for column in columns]
    min_widths = [
        width if any(map(is_numeric, column)) else min(width, min_text_width)
        for column, width in zip(columns, widths, strict=True)
    ]
    available_width = max_width - column_gap * (len(columns) - 1)
    names = table.column_names
    if sum(min_widths) > available_width and len(names) > 1:
        baseline = [i for i, name in enumerate(names) if name.startswith("labeled_")]
        split = baseline[0] if baseline and baseline[0] else len(names) // 2
        return [
            fitted
            for part in (names[:split], names[split:])
            for fitted in fit_columns(
                table.select_columns(part), measure_width, max_width, column_gap, min_text_width
            )
        ]
    limit = available_width
    while sum(widths) > available_width and limit > min_text_width:
        limit -= column_gap / 2
        widths = [
            max(low, min(width, limit)) for low, width in zip(min_widths, widths, strict=True)
        ]
    return [(table, widths)]
