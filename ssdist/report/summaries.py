"""The layout of summaries."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ssdist.report.layout import Table, format_name
from ssdist.report.numbers import (
    Number,
    format_count,
    format_level,
    format_number,
    format_pvalue,
    format_row,
)
lazy from ssdist.report.tables import Summary

Facts = Sequence[tuple[str, str]]
_MAX_BALANCE_ROWS = 25
_HEADINGS = {
    "std_err": "std err",
    "pvalue": "p-value",
    "labeled_estimate": "labels only",
    "rank_lower": "rank lower",
    "rank_upper": "rank upper",
    "n_labeled": "labels",
    "n_unlabeled": "unlabeled",
}
_VALUE_COLUMNS = [p + c for p in ("", "labeled_") for c in ("estimate", "lower", "upper")]


def summarize_estimates(
    title: str,
    facts: Facts,
    estimates: pd.DataFrame,
    alpha: float,
    notes: Sequence[str],
    closing: Facts = (),
) -> Summary:
    """Facts, a table from `Estimates.summary_frame`, more facts, and notes."""
    return Summary(
        title, [Table(facts), build_estimates_table(estimates, alpha), Table(closing)], notes
    )


def summarize_frame(
    title: str, facts: Facts, frame: pd.DataFrame, notes: Sequence[str] = ()
) -> Summary:
    """Facts, any frame of numbers or text, and notes."""
    return Summary(title, [Table(facts), _build_table(frame, _HEADINGS, _format_cells)], notes)


def build_estimates_table(estimates: pd.DataFrame, alpha: float) -> Table:
    """A frame like `Estimates.summary_frame`'s as a table. It may have further columns."""
    headings = _HEADINGS | {end: f"{format_level(alpha)} {end}" for end in ("lower", "upper")}
    table = _build_table(estimates, headings, _format_estimate_row)
    return replace(table, hidden=("labeled_std_err", "labeled_pvalue"))


def _build_table(
    frame: pd.DataFrame,
    headings: Mapping[str, str],
    format_cells: Callable[[dict[str, Any]], dict[str, str]],
) -> Table:
    def format_heading(name: str) -> str:
        base_name = name.removeprefix("labeled_")
        if name in headings or name == base_name:
            return headings.get(name, name)
        return f"labels only {headings.get(base_name, base_name)}"

    frame = frame.rename(columns=format_name)
    rows = [
        [format_name(name), *format_cells(row).values()]
        for name, row in zip(frame.index, frame.to_dict("records"), strict=True)
    ]
    index_name = format_name(tuple(filter(None, frame.index.names)))
    return Table(rows, [index_name, *map(format_heading, frame)], list(frame))


def _format_cells(row: dict[str, Any]) -> dict[str, str]:
    return {name: _format_cell(name, value) for name, value in row.items()}


def _format_estimate_row(row: dict[str, Any]) -> dict[str, str]:
    """Values in the estimate's unit share the precision of its standard error."""
    cells = _format_cells(row)
    values = {name: row[name] for name in _VALUE_COLUMNS if name in row}
    errors = {name: row[name] for name in ("std_err", "labeled_std_err") if name in row}
    if not all(isinstance(value, float) for value in values.values()):
        # Levels of an ordered response have no standard error.
        cells |= {name: str(value) for name, value in values.items()} | dict.fromkeys(errors, "")
        return cells
    candidates = [*errors.values(), (row["upper"] - row["lower"]) / 4]
    scales = [x for x in candidates if 0 < x < np.inf] or [0.0]
    # A perfect prediction leaves a standard error of the size of rounding errors.
    precision = scales[0] if scales[0] > 1e-4 * max(scales) else max(scales)
    numbers = values | errors
    cells |= dict(zip(numbers, format_row(numbers.values(), precision), strict=True))
    if all(value.is_integer() for value in values.values() if np.isfinite(value)):
        cells |= dict(zip(values, format_row(values.values(), precision), strict=True))
    if np.isnan(row["estimate"]):
        cells["estimate"] = Number("n/a")
    return cells


def _format_cell(name: str, value: Any) -> str:
    if name.endswith("pvalue"):
        return format_pvalue(value)
    if isinstance(value, float):
        return format_number(value)
    return format_count(value) if type(value) is int else str(value)


def describe_stack(stack: Mapping[str, float], folds: int, baseline: str = "the ECDF") -> str:
    """The learners and their weights. ``baseline`` names the estimate without them."""
    if not stack:
        return f"none, so this is {baseline}"
    used = [f"{name} {weight:.2f}" for name, weight in stack.items() if weight]
    if not used:
        return f"none of {', '.join(stack)} beat the labels alone, so this is {baseline}"
    return f"{' + '.join(used)} ({folds} folds)"


def format_efficiency_gain(
    widths: Sequence[float], alpha: float, labeled: int, unlabeled: int, effective: float
) -> Facts:
    """The band's width against the ECDF's, and the unlabeled rows' worth in labels."""
    semi_supervised, labeled_only = (format_number(width / 2, 3) for width in widths)
    band = f"{format_level(alpha)} band"
    if not unlabeled or not widths[1] > 0:
        return [(band, f"CDF ± {semi_supervised}")]
    change = 1 - widths[0] / widths[1]
    comparison = f"{abs(change):.0%} {'narrower' if change > -0.005 else 'wider'}"
    return [
        (band, f"CDF ± {semi_supervised}, against ± {labeled_only} for the ECDF ({comparison})"),
        format_effective_n(labeled, effective),
    ]


def format_effective_n(labeled: int, effective: float) -> tuple[str, str]:
    """The unlabeled rows' worth in labels."""
    extra = round(effective) - labeled
    gain = f"{abs(extra):,} {'more' if extra >= 0 else 'fewer'} labels"
    return "Effective n", f"{effective:,.0f}: the unlabeled rows were worth {gain}"


def summarize_diagnostics(
    facts: Facts, balance: pd.DataFrame, calibration: pd.DataFrame
) -> Summary:
    """The balance and calibration tables."""
    shown = select_largest_differences(balance, _MAX_BALANCE_ROWS)
    balance_rows = [
        [
            str(name),
            format_number(row["labeled"]),
            format_number(row["unlabeled"]),
            Number(f"{row['std_diff']:z.3f}", row["std_diff"]),
            format_pvalue(row["pvalue"]),
        ]
        for name, row in shown.iterrows()
    ]
    calibration_rows = [
        [
            *(Number(f"{x:.3f}", x) for x in (row.predicted, row.observed)),
            Number(f"{row.share:.1%}", row.share, fixed_format=True),
        ]
        for row in calibration.itertuples()
    ]
    tables = [
        Table(facts),
        Table(
            balance_rows,
            ["Balance", "labeled", "unlabeled", "std diff", "p-value"],
            ["labeled", "unlabeled", "std_diff", "pvalue"],
        ),
        Table(
            calibration_rows,
            ["Calibration: predicted", "observed", "share of cases"],
            ["observed", "share"],
        ),
    ]
    hidden = len(balance) - len(shown)
    return Summary(
        "Diagnostics", tables, [f"{hidden} smaller differences are in .balance."] * (hidden > 0)
    )


def summarize_thresholds(
    score: str, facts: Facts, table: pd.DataFrame, notes: Sequence[str]
) -> Summary:
    """Conformal thresholds, from a frame with a row for each alpha."""
    rows = [[format_level(alpha), *map(format_number, row)] for alpha, row in table.iterrows()]
    header = ["coverage", "threshold", "labels only"]
    tables = [Table(facts), Table(rows, header, list(table.columns))]
    return Summary(f"Conformal calibration of {score}", tables, notes)


def select_largest_differences(balance: pd.DataFrame, count: int) -> pd.DataFrame:
    """The most unbalanced rows in their own order, indexed by covariate and level."""
    order = np.lexsort((-balance["std_diff"].abs().astype(float), balance["pvalue"].astype(float)))
    shown = balance.iloc[np.sort(order[:count])]
    pairs = zip(shown["covariate"], shown["level"], strict=True)
    return shown.set_axis([f"{name}: {level}" if level else name for name, level in pairs])
