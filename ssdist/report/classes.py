"""Plots of class proportions, and of a classifier's confusion matrix and calibration."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import colormaps
lazy from matplotlib.axes import Axes

from ssdist.report.axes import (
    BASELINE_COLOR,
    escape_label,
    escape_names,
    finish_axes,
    resolve_axes,
    set_level_ticks,
    start_series,
)
from ssdist.report.intervals import add_named_rows, finish_rows, list_series
from ssdist.report.numbers import format_level

_MAX_SERIES_COUNT = 4  # more groups are stacked
_MAX_STACKED_CLASS_COUNT = 10
_MAX_ANNOTATED_CLASS_COUNT = 12
_DENOMINATORS = {"all": "all rows", "true": "the true class", "pred": "the predicted class"}
_BAR_ID = "ssdist-bar"


def plot_proportions(
    frames: Mapping[str | None, pd.DataFrame], alpha: float, ax: Axes | None, color: Any
) -> Axes:
    """A bar with its interval for each class in each frame. Shared axes match classes by name.

    ``frames`` has a ``summary_frame`` for each label; None adds the labels-only bars.
    """
    if len(frames) > _MAX_SERIES_COUNT:
        return _plot_stacked_bars(frames, ax)
    class_count = len(next(iter(frames.values())))
    ax = resolve_axes(ax, min(1.8 + (0.2 + 0.15 * len(frames)) * class_count, 11))
    for label, frame in frames.items():
        rows = add_named_rows(ax, frame.index)
        for prefix, name, style in list_series(ax, frame, label, color):
            ax.plot([], [], **style)  # counts this series, so that the next has another color
            widths = frame[prefix + "estimate"].fillna(0)
            bars = ax.barh(rows, widths, color=style["color"], alpha=0.65, label=name)
            bars[0].set_gid(_BAR_ID)
            limits = (frame[prefix + end].clip(-1, 1) for end in ("lower", "upper"))
            ax.hlines(rows, *limits, color="black", linewidth=1, gid=_BAR_ID)
    _dodge_bars(ax)
    return finish_rows(ax, f"proportion and {format_level(alpha)} interval")


def _dodge_bars(ax: Axes) -> None:
    """Divide each row among all the series on ``ax``."""
    series: list[Any] = [bars for bars in ax.containers if bars[0].get_gid() == _BAR_ID]
    intervals: list[Any] = [lines for lines in ax.collections if lines.get_gid() == _BAR_ID]
    height = 0.8 / len(series)
    for index, (bars, lines) in enumerate(zip(series, intervals, strict=True)):
        offset = (index + 0.5) * height - 0.4
        for bar in bars:
            bar.set(y=round(bar.get_center()[1]) + offset - height / 2, height=height)
        lines.set_segments([[(x, round(y) + offset) for x, y in s] for s in lines.get_segments()])


def _plot_stacked_bars(frames: Mapping[Any, pd.DataFrame], ax: Axes | None) -> Axes:
    """One bar for each group, without intervals. The rarest classes share a segment."""
    table = pd.DataFrame({name: frame["estimate"] for name, frame in frames.items()})
    if len(table) > _MAX_STACKED_CLASS_COUNT:
        ranks = table.mean(axis=1).rank(method="first", ascending=False)
        is_shown = ranks < _MAX_STACKED_CLASS_COUNT
        table = pd.concat([table[is_shown], table[~is_shown].sum().to_frame("(other)").T])
    ax = resolve_axes(ax, min(2.4 + 0.3 * len(frames), 11))
    rows = add_named_rows(ax, frames)
    widths = table.fillna(0).to_numpy()
    starts = widths.cumsum(axis=0) - widths
    for index, name in enumerate(escape_names(table.index)):
        ax.barh(
            rows, widths[index], left=starts[index], color=colormaps["tab10"](index), label=name
        )
    ax.set_xlim(0, 1)
    return finish_rows(ax, "proportion")


def plot_confusion(
    matrix: pd.DataFrame, normalize: str, response: str, model: str, ax: Axes | None
) -> Axes:
    """A heat map of fractions, with true classes as rows. Small tables show their values."""
    size = min(3.4 + 0.35 * len(matrix), 10)
    ax = resolve_axes(ax, size - 0.6, size + 0.8)
    values = matrix.to_numpy()
    highest = np.nanmax(values) if normalize == "all" else 1
    image = ax.imshow(values, cmap="Blues", vmin=0, vmax=highest)
    ax.figure.colorbar(image, ax=ax, label=f"fraction of {_DENOMINATORS[normalize]}", shrink=0.8)
    if len(matrix) <= _MAX_ANNOTATED_CLASS_COUNT:
        for (row, column), value in np.ndenumerate(values):
            text = "n/a" if np.isnan(value) else f"{value:.2f}"
            color = "white" if value > highest / 2 else "black"
            ax.text(column, row, text, ha="center", va="center", color=color, fontsize="small")
    set_level_ticks(ax.xaxis, matrix.columns.tolist(), 40)
    set_level_ticks(ax.yaxis, matrix.index.tolist())
    ax.set(xlabel=escape_label(f"predicted by {model}"), ylabel=escape_label(response))
    return ax


def plot_calibration(
    frames: Mapping[str, pd.DataFrame], ax: Axes | None, color: Any, alpha: float | None = None
) -> Axes:
    """Observed against predicted probabilities. With ``alpha``, the frames also have intervals."""
    ax = resolve_axes(ax)
    ax.plot([0, 1], [0, 1], ":", color=BASELINE_COLOR, label="perfect")
    for name, frame in frames.items():
        style = start_series(ax, color)
        ax.plot(frame["predicted"], frame["observed"], "o-", label=escape_label(name), **style)
        if alpha:
            ax.vlines(frame["predicted"], frame["lower"], frame["upper"], style["color"], alpha=0.5)
    interval = f" and {format_level(alpha)} interval" if alpha else ""
    return finish_axes(ax, "predicted probability", f"observed frequency{interval}")
