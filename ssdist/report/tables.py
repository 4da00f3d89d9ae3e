"""A statsmodels Summary in which users' text stays text.

statsmodels' own renderers escape nothing in HTML and CSV and little in LaTeX. This module
imports statsmodels, so import it lazily.
"""

from collections.abc import Sequence
from functools import cached_property

from statsmodels.iolib import summary
from statsmodels.iolib.table import SimpleTable

from ssdist._checks import check_count
from ssdist.report.latex import render_latex
from ssdist.report.layout import Table, sanitize_text
from ssdist.report.markup import render_csv, render_html, render_markdown
from ssdist.report.numbers import Number
from ssdist.report.text import render_text


class Summary(summary.Summary):
    """A title, tables and notes, as text, HTML, Markdown, LaTeX or CSV.

    Examples
    --------
    >>> import ssdist
    >>> summary = ssdist.fit("y ~ 1", {"y": range(100)}).mean().summary()
    >>> print(summary.as_markdown(digits=1, columns=["estimate", "std_err"]))
    **Estimates**
    ...
    |  | estimate | std err |
    | :-- | --: | --: |
    | mean | 49.5 | 2.9 |
    """

    def __init__(self, title: str, tables: Sequence[Table], notes: Sequence[str] = ()) -> None:
        self.title = title
        self.notes = list(notes)
        self.extra_txt = "\n".join(notes) or None
        self._tables = [table for table in tables if table.rows]

    @cached_property
    def tables(self) -> list[SimpleTable]:
        """The tables as statsmodels objects, which do not escape their text."""
        return [
            SimpleTable([list(map(str, row)) for row in table.rows], list(table.header) or None)
            for table in self._format_tables()
        ]

    def __repr__(self) -> str:
        return self.as_text()

    def add_extra_txt(self, etext: str | Sequence[str]) -> None:
        """Set the lines of text that follow the notes, in every format."""
        super().add_extra_txt([etext] if isinstance(etext, str) else etext)

    def as_text(self, *, full: bool = False) -> str:
        """Return plain text. Unless ``full``, it is truncated to 50 lines of 100 columns."""
        title, tables, lines = self._format_content()
        return render_text(title, tables, lines[: len(self.notes)], lines[len(self.notes) :], full)

    def as_html(self) -> str:
        """Return HTML tables."""
        return render_html(*self._format_content())

    def as_markdown(
        self, *, digits: int | None = None, columns: Sequence[str] | None = None
    ) -> str:
        """Return Markdown with pipe tables. The arguments are `as_latex`'s."""
        return render_markdown(*self._format_content(digits, columns))

    def as_latex(
        self,
        *,
        caption: str | None = None,
        label: str | None = None,
        digits: int | None = None,
        columns: Sequence[str] | None = None,
    ) -> str:
        """Return LaTeX that fits an ``article`` page, and needs the booktabs package.

        Parameters
        ----------
        caption : str, optional
            Plain text, in place of the title. The table is then numbered.
        label : str, optional
            The key for ``\\ref``.
        digits : int, optional
            Decimal places. By default each row's standard error sets them.
        columns : sequence of str, optional
            The columns to show, in order, named as in ``summary_frame()``.
        """
        caption = None if caption is None else sanitize_text(caption)
        return render_latex(*self._format_content(digits, columns), caption, label)

    def as_csv(self) -> str:
        """Return CSV with unrounded numbers, in which no text is a spreadsheet formula."""
        tables = [table.select_columns() for table in self._tables]
        return render_csv(self.title, tables, [*self.notes, *self._get_extra_lines()])

    def _get_extra_lines(self) -> list[str]:
        note_lines = {line for note in self.notes for line in note.splitlines()}
        return [line for line in (self.extra_txt or "").splitlines() if line not in note_lines]

    def _format_content(
        self, digits: int | None = None, columns: Sequence[str] | None = None
    ) -> tuple[str, list[Table], list[str]]:
        notes = list(map(sanitize_text, [*self.notes, *self._get_extra_lines()]))
        return sanitize_text(self.title), self._format_tables(digits, columns), notes

    def _format_tables(
        self, digits: int | None = None, columns: Sequence[str] | None = None
    ) -> list[Table]:
        if digits is not None:
            digits = check_count("digits", digits, 0)
        if columns is not None:
            columns = [columns] if isinstance(columns, str) else list(columns)
            names = [name for table in self._tables for name in table.names]
            if not columns or len(set(columns) & set(names)) < len(columns):
                raise ValueError(
                    f"columns must be distinct names among {names}; got columns={columns!r}"
                )

        def format_cell(cell: str) -> str:
            if isinstance(cell, Number):
                return cell if digits is None else cell.round_to(digits)
            return sanitize_text(cell)

        selected = (table.select_columns(columns) for table in self._tables)
        return [
            table.map_cells(format_cell).merge_intervals()
            for table in selected
            if table.names or not table.header  # else none of its columns was selected
        ]
