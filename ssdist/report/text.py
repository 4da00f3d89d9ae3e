"""Summaries as plain text that fits one screen."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

lazy import wcwidth

from ssdist.report.layout import Table, fit_columns, is_numeric, truncate_names, truncate_text

MAX_LINE_COUNT, MIN_WIDTH, MAX_WIDTH = 50, 78, 100
_MIN_COLUMN_GAP, _MAX_COLUMN_GAP = 2, 8
_MIN_TEXT_WIDTH, _MAX_FACT_NAME_WIDTH = 16, 30
_MAX_CELL_LINES, _MAX_NOTE_LINES = 3, 6


def render_text(
    title: str, tables: Sequence[Table], notes: Sequence[str], extra: Sequence[str], full: bool
) -> str:
    """Unless ``full``, omit rows and notes to fit `MAX_LINE_COUNT`. ``extra`` stays whole."""

    def count_lines(max_row_count: int) -> int:
        return len(_render_lines(title, tables, notes, (), max_row_count))

    max_row_count = None
    if not full:
        max_row_count = MAX_LINE_COUNT
        if count_lines(max_row_count) > MAX_LINE_COUNT:
            counts = range(2, MAX_LINE_COUNT)
            max_row_count = 1 + bisect_right(counts, MAX_LINE_COUNT, key=count_lines)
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
    blocks: list[tuple[Table, list[float], int]] = []
    for table in tables:
        rows, omitted_count = _select_rows(table.rows, max_row_count)
        shown = replace(table, rows=rows)
        if table.header:
            limits = float("inf") if full else MAX_WIDTH, _MIN_COLUMN_GAP, _MIN_TEXT_WIDTH
            fitted = fit_columns(shown, wcwidth.width, *limits)
            blocks += [(part, widths, omitted_count) for part, widths in fitted]
        else:
            blocks.append((shown, [], omitted_count))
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
            items = _render_facts(table, width, full)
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
    name_width, *other_widths = widths
    gap = min((width - sum(widths)) // max(len(other_widths), 1), _MAX_COLUMN_GAP)
    name_width = width - sum(other_widths) - gap * len(other_widths)
    # A margin of one line leaves room for wrapping at spaces.
    names = truncate_names((row[0] for row in table.rows), name_width * (_MAX_CELL_LINES - 1))
    rows = [[name, *row[1:]] for name, row in zip(names, table.rows, strict=True)]
    items, padded_widths = [], [size + gap for size in other_widths]
    for row in (table.header, *rows):
        cells = [
            [cell] if is_numeric(cell) else _wrap(cell, size, _MAX_CELL_LINES)
            for cell, size in zip(row, [name_width, *other_widths], strict=True)
        ]
        items.append(
            [
                wcwidth.ljust(name, name_width)
                + "".join(map(wcwidth.rjust, values, padded_widths, strict=True))
                for name, *values in zip_longest(*cells, fillvalue="")
            ]
        )
    return items


def _render_facts(table: Table, width: int, full: bool) -> list[list[str]]:
    names = [name for name, _ in table.rows]
    if not full:
        names = truncate_names(names, _MAX_FACT_NAME_WIDTH)
    indent = max(map(wcwidth.width, names)) + 3
    value_width, max_line_count = max(width - indent, MIN_WIDTH // 2), _MAX_NOTE_LINES
    return [
        [
            wcwidth.ljust("" if index else f"{name}:", indent) + line
            for index, line in enumerate(
                _wrap(value, value_width, None if full else max_line_count)
            )
        ]
        for name, (_, value) in zip(names, table.rows, strict=True)
    ]
