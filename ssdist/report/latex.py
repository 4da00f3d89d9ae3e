"""Summaries as LaTeX that fits the page of the ``article`` class, and needs only booktabs."""

import re
from collections.abc import Iterator, Sequence
from math import ceil

from ssdist.report.latex_text import (
    UNICODE_MACRO,
    UNICODE_MACRO_DEFINITION,
    escape_latex,
    estimate_width,
)
from ssdist.report.layout import Table, fit_columns

# The text width of article in each size's em: the minimum over the 10pt, 11pt and 12pt options
_TEXT_WIDTHS = {r"\normalsize": 32.8, r"\small": 35.5, r"\footnotesize": 38.8}
_COLUMN_GAP = 0.8  # em
_MIN_TEXT_WIDTH = 7.0
_MAX_LINE_COUNT = 32  # a page has 38 to 46 lines


def render_latex(
    title: str,
    tables: Sequence[Table],
    notes: Sequence[str],
    caption: str | None,
    label: str | None,
) -> str:
    """The tables with a header, then the others and ``notes`` as footnotes."""
    if label is not None and not re.fullmatch(r"[\w:.+/ -]+", label, re.ASCII):
        raise ValueError(
            f"label must consist of ASCII letters, digits and _:.+/-; got label={label!r}"
        )
    size, fitted = _fit_tables([table for table in tables if table.header])
    body = [size, rf"\setlength{{\tabcolsep}}{{{_COLUMN_GAP / 2}em}}"]
    line_count = 0
    for table, widths in fitted:
        for rows, row_line_count in _paginate_rows(table.rows, widths):
            body += _render_tabular(table.header, rows, widths)
            line_count += row_line_count + 3
    named_values = [f"{a}: {b}" for table in tables if not table.header for a, b in table.rows]
    body.append(r"\footnotesize\raggedright")
    for note in filter(None, (*named_values, *notes)):
        body.append(rf"\noindent {escape_latex(note)}\par")
        line_count += ceil(estimate_width(note) / _TEXT_WIDTHS[size])

    environment = "center"
    heading = rf"\textbf{{{escape_latex(title)}}}\par\nopagebreak\medskip"
    if caption is not None or label is not None:
        if line_count <= _MAX_LINE_COUNT:
            environment = "table"
            setup = r"\centering"
        else:  # a float cannot span pages, and \caption needs only its type
            setup = r"\expandafter\def\csname @captype\endcsname{table}"
        text = escape_latex(title if caption is None else caption)
        key = rf"\label{{{label}}}" if label else ""
        heading = f"{setup}\n\\caption{{{text}}}{key}\n\\nopagebreak\\medskip"
    source = "\n".join([heading, *body])
    if UNICODE_MACRO in source:
        source = f"{UNICODE_MACRO_DEFINITION}\n{source}"
    placement = "[htbp]" if environment == "table" else ""
    return f"\\begin{{{environment}}}{placement}\n{source}\n\\end{{{environment}}}"


def _fit_tables(tables: Sequence[Table]) -> tuple[str, list[tuple[Table, list[float]]]]:
    """The largest font size that needs no wrapping or splitting, or else the smallest."""
    for size, text_width in _TEXT_WIDTHS.items():
        fitted = [
            pair
            for table in tables
            for pair in fit_columns(table, estimate_width, text_width, _COLUMN_GAP, _MIN_TEXT_WIDTH)
        ]
        line_counts = (_count_lines(row, widths) for table, widths in fitted for row in table.rows)
        if len(fitted) == len(tables) and all(count == 1 for count in line_counts):
            return size, fitted
    return size, fitted


def _count_lines(row: Sequence[str], widths: Sequence[float]) -> int:
    """An estimate from above: wrapping at spaces leaves about a fifth of a line empty."""
    ratios = (estimate_width(cell) / width for cell, width in zip(row, widths, strict=True) if cell)
    return max((1 if ratio <= 1 else ceil(1.25 * ratio) for ratio in ratios), default=1)


def _paginate_rows(
    rows: Sequence[Sequence[str]], widths: Sequence[float]
) -> Iterator[tuple[list[Sequence[str]], int]]:
    """Consecutive rows that fit one page, with their line count."""
    page: list[Sequence[str]] = []
    line_count = 0
    for row in rows:
        row_line_count = _count_lines(row, widths)
        if page and line_count + row_line_count > _MAX_LINE_COUNT:
            yield page, line_count
            page = []
            line_count = 0
        page.append(row)
        line_count += row_line_count
    yield page, line_count


def _render_tabular(
    header: Sequence[str], rows: Sequence[Sequence[str]], widths: Sequence[float]
) -> list[str]:
    def render_row(row: Sequence[str]) -> str:
        cells = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            source = escape_latex(cell, width)
            if estimate_width(cell) > width:
                alignment = r"\raggedleft" if index else r"\raggedright"
                source = rf"\parbox[t]{{{width:.2f}em}}{{{alignment} {source}\strut}}"
            cells.append(source)
        line = " & ".join(cells) + r" \\"
        # The preceding \\ or rule would read [ and * as its options.
        return "{}" + line if line.lstrip()[0] in "[*" else line

    return [
        rf"\begin{{tabular}}{{@{{}}l{'r' * (len(header) - 1)}@{{}}}}",
        r"\toprule",
        render_row(header),
        r"\midrule",
        *map(render_row, rows),
        r"\bottomrule",
        r"\end{tabular}\par\medskip",
    ]
