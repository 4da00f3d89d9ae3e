"""Summaries as plain text that fits one screen."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from math import inf

lazy import wcwidth

from ssdist.report.layout import Table, fit_columns, is_numeric, truncate_names, truncate_text

MAX_LINE_COUNT = 50
MIN_WIDTH = 78
MAX_WIDTH = 100
_MIN_COLUMN_GAP = 2
_MAX_COLUMN_GAP = 8
_MIN_TEXT_WIDTH = 16
_MAX_NAME_WIDTH = 30
_MAX_CELL_LINES = 3
_MAX_NOTE_LINES = 6


def render_text(
    title: str, tables: Sequence[Table], notes: Sequence[str], extra: Sequence[str], full: bool
) -> str:
    """Unless ``full``, omit rows and notes to fit `MAX_LINE_COUNT`. ``extra`` stays whole."""

    def count_lines(max_row_count: int) -> int:
        return len(_render_lines(title, tables, notes, (), max_row_count))

    if full:
        max_row_count = None
    elif count_lines(MAX_LINE_COUNT) <= MAX_LINE_COUNT:
        max_row_count = MAX_LINE_COUNT
    else:
        max_row_count = 1 + bisect_right(range(2, MAX_LINE_COUNT), MAX_LINE_COUNT, key=count_lines)
    return "\n".join(_render_lines(title, tables, notes, extra, max_row_count))


def _render_lines(
    title: str,
    tables: Sequence[Table],
    notes: Sequence[str],
    extra: Sequence[str],
    max_row_count: int | None,
) -> list[str]:
    """Each table and the notes keep ``max_row_count`` rows. If it is None, nothing is truncated."""
    full = max_row_count is None
    max_width = inf if full else MAX_WIDTH
    blocks = []  # each a table, the widths of its columns, and the number of its omitted rows
    for table in tables:
        rows, omitted_count = _select_rows(table.rows, max_row_count)
        table = replace(table, rows=rows)
        fitted: list[tuple[Table, list[float]]] = [(table, [])]
        if table.header:
            fitted = fit_columns(table, wcwidth.width, max_width, _MIN_COLUMN_GAP, _MIN_TEXT_WIDTH)
        blocks += [(*pair, omitted_count) for pair in fitted]
    natural_widths = (sum(w) + _MIN_COLUMN_GAP * (len(w) - 1) for _, w, _ in blocks)
    width = int(max([MIN_WIDTH, *natural_widths]))

    lines = [wcwidth.center(line, width) for line in _wrap(title, width, None if full else 2)]
    for table, widths, omitted_count in blocks:
        lines.append("=" * width)
        if table.header:
            header, *items = _render_grid(table, list(map(int, widths)), width)
            lines += [*header, "-" * width]
            pointer = "rows: see summary_frame() or summary().as_text(full=True)"
        else:
            items = _render_named_values(table, width, full)
            pointer = "lines: see summary().as_text(full=True)"
        lines += _join_items(items, omitted_count, pointer)
    lines.append("=" * width)
    shown_notes, omitted_count = _select_rows(notes, max_row_count)
    items = [_wrap_note(note, width, None if full else _MAX_NOTE_LINES) for note in shown_notes]
    lines += _join_items(items, omitted_count, "notes: see summary().notes")
    lines += [line for note in extra for line in _wrap_note(note, width, None)]
    return [line.rstrip() for line in lines]


def _select_rows[T](rows: Sequence[T], max_count: int | None) -> tuple[list[T], int]:
    """The first and last rows, and the number omitted between them."""
    if max_count is None or len(rows) <= max_count + 1:
        return list(rows), 0
    tail_count = max_count // 2
    kept = [*rows[: max_count - tail_count], *rows[len(rows) - tail_count :]]
    return kept, len(rows) - max_count


def _join_items(items: list[list[str]], omitted_count: int, pointer: str) -> list[str]:
    if omitted_count:
        items.insert((len(items) + 1) // 2, [f"... {omitted_count:,} more {pointer}"])
    return [line for item in items for line in item]


def _wrap(text: str, width: int, max_line_count: int | None) -> list[str]:
    """Wrap ``text``, after truncating its middle until it fits ``max_line_count`` lines."""
    if wcwidth.width(text) <= width:
        return [text]
    if max_line_count is None:
        return wcwidth.wrap(text, width)
    max_width = width * max_line_count
    while len(lines := wcwidth.wrap(truncate_text(text, max_width), width)) > max_line_count:
        max_width -= width // 4
    return lines


def _wrap_note(note: str, width: int, max_line_count: int | None) -> list[str]:
    first, *others = _wrap(note, width - 2, max_line_count) or [""]
    return [first, *("  " + line for line in others)]


def _render_grid(table: Table, widths: list[int], width: int) -> list[list[str]]:
    """The lines of the header, then those of each row."""
    _, *value_widths = widths
    gap = min((width - sum(widths)) // max(len(value_widths), 1), _MAX_COLUMN_GAP)
    padded_widths = [size + gap for size in value_widths]
    name_width = width - sum(padded_widths)
    # A margin of one line allows for wrapping at spaces.
    names = truncate_names((row[0] for row in table.rows), name_width * (_MAX_CELL_LINES - 1))

    def render_row(*row: str) -> list[str]:
        cells = [
            [cell] if is_numeric(cell) else _wrap(cell, size, _MAX_CELL_LINES)
            for cell, size in zip(row, [name_width, *value_widths], strict=True)
        ]
        return [
            wcwidth.ljust(name, name_width)
            + "".join(map(wcwidth.rjust, values, padded_widths, strict=True))
            for name, *values in zip_longest(*cells, fillvalue="")
        ]

    rows = (render_row(name, *row[1:]) for name, row in zip(names, table.rows, strict=True))
    return [render_row(*table.header), *rows]


def _render_named_values(table: Table, width: int, full: bool) -> list[list[str]]:
    names = [name for name, _ in table.rows]
    if not full:
        names = truncate_names(names, _MAX_NAME_WIDTH)
    indent = max(map(wcwidth.width, names)) + 3
    items = []
    for name, (_, value) in zip(names, table.rows, strict=True):
        lines = _wrap(value, max(width - indent, MIN_WIDTH // 2), None if full else _MAX_NOTE_LINES)
        pairs = zip_longest([f"{name}:"], lines, fillvalue="")
        items.append([wcwidth.ljust(prefix, indent) + line for prefix, line in pairs])
    return items
