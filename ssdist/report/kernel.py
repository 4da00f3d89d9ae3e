"""The summary and plots of a kernel regression."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import BoundaryNorm
lazy from matplotlib.ticker import LogLocator, NullLocator

from ssdist._types import Floats
from ssdist.report.axes import (
    BASELINE_COLOR,
    ESTIMATE_COLOR,
    WARNING_COLOR,
    add_legend,
    escape_label,
    fill_band,
    finish_axes,
    resolve_axes,
    start_series,
)
from ssdist.report.layout import Table
from ssdist.report.numbers import format_level, format_number, format_row
from ssdist.report.summaries import NamedRows
lazy from ssdist.report.tables import Summary

_MAX_DRAWN_LABELS = 3000
_CV_NOTE = (
    "CV error is the leave-one-out mean squared error. It includes the noise, so small gaps are "
    "usual. The gap is to the first row; each other method is at its own best bandwidth."
)


def describe_bandwidth(values: float | Floats | pd.Series | None) -> str:
    """One bandwidth for each covariate, or nothing where the method has none."""
    texts = [format_number(x, 3) for x in np.array(values, dtype=float, ndmin=1)]
    return texts[0] if len(texts) == 1 else ", ".join(texts)  # a single one stays a Number


def summarize_fit(
    header_rows: NamedRows, methods: pd.DataFrame | None, notes: Sequence[str]
) -> Summary:
    """A fit's summary, with the table of `KernelResults.cv_table` if ``methods`` is given."""
    tables = [Table(header_rows)]
    if methods is not None:
        notes = [_CV_NOTE, *notes]
        precision = methods["gap_std_err"].iloc[1:].min()
        numbers = methods[["cv_error", "gap", "gap_std_err"]].to_numpy()
        texts = list(batched(format_row(numbers.ravel(), precision), 3, strict=True))
        texts[0] = (texts[0][0], "", "")
        rows = [
            [method, describe_bandwidth(h), describe_bandwidth(g), *cells]
            for (method, h, g, *_), cells in zip(methods.itertuples(), texts, strict=True)
        ]
        header = ["method", "h", "g", "CV error", "gap", "std err"]
        tables.append(Table(rows, header, list(methods)))
    return Summary("Kernel regression", tables, notes)


def plot_curve(
    frame: pd.DataFrame,
    points: Floats | None,
    method: str,
    alpha: float,
    response: str,
    ax: Axes | None,
    label: str | None,
    color: Any,
) -> Axes:
    """The estimate and its intervals, dashed where extrapolated. Without ``label``, over points."""
    ax = resolve_axes(ax)
    style = start_series(ax, color)
    if points is not None and label is None:
        shown = points[:: -(-len(points) // _MAX_DRAWN_LABELS)]
        text = "labels" if len(shown) == len(points) else f"{len(shown):,} of the labels"
        ax.plot(*shown.T, ".", color=BASELINE_COLOR, alpha=0.5, markersize=3, label=text, zorder=0)
    is_extrapolated = frame["extrapolated"]
    supported = frame.mask(is_extrapolated, axis=0)
    text = f"{format_level(alpha)} pointwise intervals" if label is None else ""
    fill_band(ax, supported, style["color"], label=text)
    text = method if label is None else escape_label(label)
    ax.plot(supported["estimate"], lw=1.5, label=text, **style)
    if is_extrapolated.any():  # the dashes extend by one point, to meet the solid line
        dashed = frame["estimate"].where(np.convolve(is_extrapolated, np.ones(3), mode="same") > 0)
        ax.plot(dashed, "--", color=WARNING_COLOR, lw=1, label="no labels near")
    return finish_axes(ax, frame.index.name, response)


def plot_error_surface(errors: pd.DataFrame, unit: str, ax: Axes | None) -> Axes:
    """The error over (h, g), or over h alone. The fit is at the center of ``errors``."""
    ax = resolve_axes(ax)
    h, g = errors.axes
    values = errors.to_numpy()
    ax.set(xscale="log", xlabel=escape_label(f"h, in units of {unit}"))
    if len(g) == 1:
        ax.plot(h, values[:, 0], color=ESTIMATE_COLOR)
        ax.plot(h[len(h) // 2], values[len(h) // 2], "o", color=WARNING_COLOR, label="this fit")
        ax.set_ylabel("leave-one-out error")
        add_legend(ax)
    else:
        # Near its minimum the error is very flat, so the levels are spaced geometrically.
        excess = 100 * (values / values.min() - 1) if values.min() > 0 else values
        levels = [0, 0.2, 0.5, 1, 2, 5, 10, 20, 50]
        norm = BoundaryNorm(levels, 256, extend="max")
        filled = ax.contourf(h, g, excess.T, levels, norm=norm, cmap="Blues", extend="max")
        label = "leave-one-out error, % above the least"
        ax.figure.colorbar(filled, ax=ax, label=label, format="%g")
        center = h[len(h) // 2], g[len(g) // 2]
        ax.plot(*center, "o", color=WARNING_COLOR)
        ax.annotate("this fit", center, (6, 4), textcoords="offset points", color=WARNING_COLOR)
        ax.set(yscale="log", ylabel=escape_label(f"g, in units of {unit}"))
    for axis in [ax.xaxis] if len(g) == 1 else [ax.xaxis, ax.yaxis]:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    return ax
