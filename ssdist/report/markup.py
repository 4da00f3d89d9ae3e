"""Summaries as HTML, Markdown and CSV, in which users' text stays text."""

import csv
import html
import io
import re
from collections.abc import Sequence
from math import isnan

from ssdist.report.layout import Table, is_numeric
from ssdist.report.numbers import Number

# An underscore inside a word and a tilde between spaces have no meaning in Markdown.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|$]|(?<![^\W_])_|_(?![^\W_])|(?<! )~|~(?! )")
_MARKDOWN_BLOCK_MARKER = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+#=])")


def render_html(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """A heading, a table element for each table, and a paragraph for each note."""
    lines = [_render_element("h4", title)]
    for table in tables:
        lines.append('<table class="simpletable">')
        if table.header:
            lines.append(_render_html_row("th", table.header, "right"))
        alignment = "right" if table.header else "left"
        lines += [_render_html_row("td", row, alignment) for row in table.rows]
        lines.append("</table>")
    return "\n".join(lines + [_render_element("p", note) for note in notes])


def render_markdown(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """A pipe table for each table with a header, and a list for each other one."""
    blocks = [f"**{_escape_markdown(title.strip())}**"]
    for table in tables:
        table = table.map_cells(_escape_markdown)
        if table.header:
            rows = [table.header, [":--"] + ["--:"] * len(table.names), *table.rows]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        else:
            blocks.append("\n".join(f"- {_escape_block_marker(a)}: {b}" for a, b in table.rows))
    blocks += [_escape_block_marker(_escape_markdown(note)) for note in notes]
    return "\n\n".join(blocks) + "\n"


def render_csv(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """The title, each table followed by a blank line, and the notes."""
    rows: list[Sequence[str]] = [[title]]
    for table in tables:
        rows += [*filter(None, [table.header, *table.rows]), []]
    rows += [[note] for note in notes]
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_format_csv_cell, row) for row in rows)
    return output.getvalue()


def _render_html_row(tag: str, row: Sequence[str], alignment: str) -> str:
    cells = "".join(_render_element(tag, cell, alignment) for cell in row[1:])
    return f"<tr>{_render_element('th', row[0])}{cells}</tr>"


def _render_element(tag: str, text: str, alignment: str = "left") -> str:
    # Jupyter would typeset the text between two dollar signs.
    escaped = html.escape(text).replace("$", "<span>$</span>")
    wrapping = "; white-space: nowrap" if is_numeric(text) else ""
    return f'<{tag} style="text-align: {alignment}{wrapping}">{escaped}</{tag}>'


def _escape_markdown(text: str) -> str:
    if is_numeric(text):
        return text
    return html.escape(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", text), quote=False)


def _escape_block_marker(text: str) -> str:
    """Keep the start of a line from opening a list, a heading or a code block."""
    return _MARKDOWN_BLOCK_MARKER.sub(r"\1\\\2", text.lstrip())


def _format_csv_cell(cell: str) -> str:
    if isinstance(cell, Number):
        return "" if isnan(cell.value) else repr(cell.value).removesuffix(".0")
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@"))
    return "'" + cell if is_formula else cell
