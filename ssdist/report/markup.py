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
    def render_element(tag: str, text: str, align_left: bool = True) -> str:
        # Jupyter would typeset the text between two dollar signs.
        escaped = html.escape(text).replace("$", "<span>$</span>")
        style = "text-align: " + ("left" if align_left else "right")
        return (
            f'<{tag} style="{style}{"; white-space: nowrap" * is_numeric(text)}">{escaped}</{tag}>'
        )

    lines = [render_element("h4", title)]
    for table in tables:
        lines.append('<table class="simpletable">')
        for tag, rows in (("th", [table.header] * bool(table.header)), ("td", table.rows)):
            for name, *values in rows:
                cells = "".join(render_element(tag, value, not table.header) for value in values)
                lines.append(f"<tr>{render_element('th', name)}{cells}</tr>")
        lines.append("</table>")
    return "\n".join(lines + [render_element("p", note) for note in notes])


def render_markdown(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = [f"**{_escape_markdown(title.strip())}**"]
    for table in tables:
        rows = [list(map(_escape_markdown, row)) for row in table.rows]
        if table.header:
            alignments = [":--", *["--:"] * (len(table.header) - 1)]
            rows = [list(map(_escape_markdown, table.header)), alignments, *rows]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        else:
            blocks.append("\n".join(f"- {_escape_block_marker(a)}: {b}" for a, b in rows))
    blocks += [_escape_block_marker(_escape_markdown(note)) for note in notes]
    return "\n\n".join(blocks) + "\n"


def render_csv(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    rows: list[Sequence[str]] = [[title]]
    for table in tables:
        rows += [*[table.header] * bool(table.header), *table.rows, []]
    rows += [[note] for note in notes]
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_format_csv_cell, row) for row in rows)
    return output.getvalue()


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
