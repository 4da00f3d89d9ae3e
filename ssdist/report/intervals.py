"""Plots with a named row for each estimate or covariate."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import FixedLocator
lazy from matplotlib.transforms import ScaledTranslation

from ssdist.report.axes import (
    BASELINE_COLOR,
    ESTIMATE_COLOR,
    WARNING_COLOR,
    add_legend,
    clip_infinite,
    escape_label,
    escape_names,
    resolve_axes,
    set_level_ticks,
    start_series,
)
from ssdist.report.numbers import format_level
from ssdist.report.summaries import select_largest_differences

_MAX_NAMED_ROW_COUNT = 50
_SERIES_SPACING = 6 / 72  # inches between the intervals of one row


def plot_intervals(
    frame: pd.DataFrame,
    alpha: float,
    subject: str,
    ax: Axes | None,
    label: str | None = None,
    color: Any = None,
    levels: Sequence[Any] | None = None,
) -> Axes:
    """Estimates, which may be codes of ``levels``, with intervals. Shared axes match row names."""
    ax = resolve_axes(ax, min(1.8 + 0.35 * len(frame), 11))
    rows = add_named_rows(ax, frame.index)
    is_dense = len(frame) > _MAX_NAMED_ROW_COUNT
    size = 1.5 if is_dense else 5
    frame = frame.filter(regex="estimate|lower|upper").astype(float)
    clipped = clip_infinite(frame)
    for prefix, name, style in list_series(ax, frame, label, color):
        lower = prefix + "lower"
        upper = prefix + "upper"
        ax.hlines(rows, clipped[lower], clipped[upper], linewidth=0.5 if is_dense else 2, **style)
        for end, arrow in (lower, "<"), (upper, ">"):
            if (is_infinite := np.isinf(frame[end])).any():
                ax.plot(clipped[end][is_infinite], rows[is_infinite], arrow, ms=1.4 * size, **style)
        ax.plot(frame[prefix + "estimate"], rows, "o", label=name, ms=size, **style)
    _offset_series(ax)
    set_level_ticks(ax.xaxis, levels)
    return finish_rows(ax, f"{subject} and {format_level(alpha)} interval")


def list_series(
    ax: Axes, frame: pd.DataFrame, label: str | None, color: Any
) -> list[tuple[str, str, dict[str, Any]]]:
    """The column prefix, legend entry and style of each series to draw from a ``summary_frame``."""
    style = start_series(ax, color)
    if label is not None or "labeled_estimate" not in frame:
        return [("", "estimate" if label is None else escape_label(label), style)]
    baseline = {"color": BASELINE_COLOR, "gid": "baseline"}
    return [("", "semi-supervised", style), ("labeled_", "labels only", baseline)]


def plot_balance(table: pd.DataFrame, threshold: float, ax: Axes | None) -> Axes:
    """Standardized differences between labeled and unlabeled rows."""
    shown = select_largest_differences(table, 30)
    ax = resolve_axes(ax, 1.8 + 0.2 * len(shown))
    rows = add_named_rows(ax, shown.index)
    ax.vlines(0, -0.6, len(shown) - 0.4, color="black", linewidth=0.8)
    differences = shown["std_diff"].to_numpy(float)
    is_imbalanced = shown["pvalue"].to_numpy(float) < threshold
    for mask, color, label in (
        (~is_imbalanced, ESTIMATE_COLOR, "within chance"),
        (is_imbalanced, WARNING_COLOR, "differs"),
    ):
        if mask.any():
            ax.plot(differences[mask], rows[mask], "o", color=color, label=label)
    limit = max(0.25, 1.15 * np.nanmax(np.abs(differences), initial=0))
    ax.set_xlim(-limit, limit)
    return finish_rows(ax, "labeled minus unlabeled, in standard deviations")


def add_named_rows(ax: Axes, names: Iterable[Any]) -> np.ndarray:
    """Each name's y coordinate. The categorical axis keeps those of earlier calls."""
    labels = []
    counts = Counter[str]()
    for label in escape_names(names):
        counts[label] += 1
        labels.append(label if counts[label] == 1 else f"{label} ({counts[label]})")
    ax.yaxis.update_units(labels)
    rows = np.asarray(ax.yaxis.convert_units(labels))
    ax.update_datalim(np.column_stack([rows, rows]), updatex=False)
    return rows


def finish_rows(ax: Axes, x_label: str) -> Axes:
    """Label axes that have named rows, the first at the top."""
    row_count = int(max(ax.dataLim.ymax, 0)) + 1
    step = -(-row_count // _MAX_NAMED_ROW_COUNT)
    ax.yaxis.set_major_locator(FixedLocator(range(0, row_count, step)))
    ax.set(xlabel=x_label, ylim=(row_count - 1 + 0.6 * step, -0.6 * step))
    add_legend(ax, above_data=True)
    return ax


def _offset_series(ax: Axes) -> None:
    """Spread the series on ``ax`` vertically within each row."""
    artists = [artist for artist in (*ax.lines, *ax.collections) if artist.get_gid()]
    series_ids = list(dict.fromkeys(artist.get_gid() for artist in artists))
    row_height = ax.bbox.height / ax.figure.dpi / (max(ax.dataLim.ymax, 0) + 2)
    spacing = min(_SERIES_SPACING, 0.7 * row_height / len(series_ids))
    for artist in artists:
        offset = spacing * ((len(series_ids) - 1) / 2 - series_ids.index(artist.get_gid()))
        artist.set_transform(ax.transData + ScaledTranslation(0, offset, ax.figure.dpi_scale_trans))
