"""Plots. Each takes frames or arrays and optional axes, and returns the axes.

With ``label``, a plot omits its labeled-only baseline, so that several fits can share the axes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import FixedLocator
lazy from matplotlib.transforms import ScaledTranslation

from ssdist._types import Floats
from ssdist.report.axes import (
    BASELINE_COLOR,
    ESTIMATE_COLOR,
    WARNING_COLOR,
    add_legend,
    escape_label,
    escape_names,
    finish_axes,
    resolve_axes,
    set_level_ticks,
    start_series,
)
from ssdist.report.bands import plot_bands
from ssdist.report.numbers import format_level
from ssdist.report.summaries import select_largest_differences

_MAX_NAMED_ROW_COUNT = 50
_SERIES_SPACING = 6 / 72  # inches between the intervals of one row


def plot_band(
    semi_supervised: pd.DataFrame,
    labeled_only: pd.DataFrame | None,
    alpha: float,
    y_label: str,
    ax: Axes | None,
    **options: Any,
) -> Axes:
    """One curve with its band, over the labeled-only band. ``options`` go to `plot_bands`."""
    if labeled_only is None:
        return plot_bands({"estimate": semi_supervised}, None, alpha, y_label, ax, **options)
    name = "semi-supervised"
    return plot_bands({name: semi_supervised}, {name: labeled_only}, alpha, y_label, ax, **options)


def plot_differences(
    frames: dict[str, pd.DataFrame],
    labeled_only: pd.DataFrame | None,
    alpha: float,
    y_label: str,
    ax: Axes | None,
    **options: Any,
) -> Axes:
    """Differences between groups with their bands, around zero."""
    baseline = None if labeled_only is None else dict.fromkeys(frames, labeled_only)
    return plot_bands(frames, baseline, alpha, y_label, ax, zero_line=True, **options)


def plot_lorenz(
    semi_supervised: pd.DataFrame,
    labeled_only: pd.DataFrame | None,
    alpha: float,
    name: str,
    ax: Axes | None,
    **options: Any,
) -> Axes:
    """The Lorenz curve, from corner to corner, with the line of equality."""

    def add_endpoints(frame: pd.DataFrame) -> pd.DataFrame:
        corners = pd.DataFrame(dict.fromkeys(frame, (0.0, 1.0)), [0.0, 1.0])
        return pd.concat([frame, corners]).sort_index().rename_axis("share of the population")

    ax = resolve_axes(ax)
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.8, linestyle=":", label="equality")
    baseline = None if labeled_only is None else add_endpoints(labeled_only)
    return plot_band(
        add_endpoints(semi_supervised), baseline, alpha, f"share of {name}", ax, **options
    )


def plot_variance_ratio(
    y: Floats,
    ratio: Floats,
    overall: float,
    name: str,
    ax: Axes | None,
    *,
    label: str | None = None,
    color: Any = None,
) -> Axes:
    """The semi-supervised variance over the ECDF's, across the response."""
    ax = resolve_axes(ax)
    style = start_series(ax, color)
    ax.axhline(1, color=BASELINE_COLOR, label="labels only")
    text = "semi-supervised" if label is None else escape_label(label)
    ax.step(y, ratio, where="post", label=text, **style)
    text = "overall" if label is None else f"{text} overall"
    ax.axhline(overall, color=style["color"], linestyle=":", label=f"{text}, {overall:.2f}")
    ax.set_ylim(0, max(1.1, 1.05 * ax.dataLim.ymax))
    return finish_axes(ax, name, "variance over the ECDF's")


def plot_intervals(
    frame: pd.DataFrame,
    alpha: float,
    subject: str,
    ax: Axes | None,
    *,
    x_levels: Sequence[Any] | None = None,
    label: str | None = None,
    color: Any = None,
) -> Axes:
    """Estimates with their intervals. On shared axes, rows are matched by name."""
    ax = resolve_axes(ax, min(1.8 + 0.35 * len(frame), 11))
    has_baseline = "labeled_estimate" in frame and label is None
    default_label = "semi-supervised" if has_baseline else "estimate"
    series = [("", default_label if label is None else label, start_series(ax, color))]
    if has_baseline:
        series.append(("labeled_", "labels only", {"color": BASELINE_COLOR, "gid": "baseline"}))
    values = frame.filter(regex="estimate|lower|upper").to_numpy(dtype=float)
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    padding = 0.1 * np.ptp(finite)
    rows = add_named_rows(ax, frame.index)
    for prefix, text, style in series:
        lower, upper = (
            frame[prefix + end].clip(finite.min() - padding, finite.max() + padding)
            for end in ("lower", "upper")
        )
        is_dense = len(frame) > _MAX_NAMED_ROW_COUNT
        ax.hlines(rows, lower, upper, linewidth=0.5 if is_dense else 2, **style)
        size = 1.5 if is_dense else 5
        for end, limits, marker in (("lower", lower, "<"), ("upper", upper, ">")):
            is_infinite = np.isinf(frame[prefix + end].to_numpy(dtype=float))
            if is_infinite.any():
                ax.plot(limits[is_infinite], rows[is_infinite], marker, ms=1.4 * size, **style)
        ax.plot(frame[prefix + "estimate"], rows, "o", label=escape_label(text), ms=size, **style)
    _offset_series(ax)
    set_level_ticks(ax.xaxis, x_levels)
    return finish_rows(ax, f"{subject} and {format_level(alpha)} interval")


def plot_balance(table: pd.DataFrame, threshold: float, ax: Axes | None) -> Axes:
    """Standardized differences between labeled and unlabeled rows."""
    shown = select_largest_differences(table, 30)
    ax = resolve_axes(ax, 1.8 + 0.2 * len(shown))
    rows = add_named_rows(ax, shown.index)
    ax.vlines(0, -0.6, len(shown) - 0.4, color="black", linewidth=0.8)
    is_imbalanced = (shown["pvalue"] < threshold).to_numpy(dtype=bool)
    for mask, color, label in (
        (~is_imbalanced, ESTIMATE_COLOR, "within chance"),
        (is_imbalanced, WARNING_COLOR, "differs"),
    ):
        if mask.any():
            ax.plot(shown["std_diff"][mask], rows[mask], "o", color=color, label=label)
    limit = max(0.25, 1.15 * np.nanmax(np.abs(shown["std_diff"].to_numpy(float)), initial=0))
    ax.set_xlim(-limit, limit)
    return finish_rows(ax, "labeled minus unlabeled, in standard deviations")


def plot_calibration(
    table: pd.DataFrame, ax: Axes | None, *, label: str | None = None, color: Any = None
) -> Axes:
    """Observed against predicted probabilities."""
    ax = resolve_axes(ax)
    ax.plot([0, 1], [0, 1], color=BASELINE_COLOR, linestyle=":", label="perfect")
    text = "out of fold" if label is None else escape_label(label)
    ax.plot(table["predicted"], table["observed"], "o-", label=text, **start_series(ax, color))
    return finish_axes(ax, "predicted probability", "observed frequency")


def add_named_rows(ax: Axes, names: Iterable[Any]) -> np.ndarray:
    """Each name's y coordinate. The categorical axis keeps those of earlier calls."""
    labels, counts = [], Counter[str]()
    for label in escape_names(names):
        counts[label] += 1
        labels.append(label if counts[label] == 1 else f"{label} ({counts[label]})")
    ax.yaxis.update_units(labels)
    rows = np.asarray(ax.yaxis.convert_units(labels), dtype=float)
    ax.update_datalim(np.column_stack([rows, rows]), updatex=False)
    return rows


def _offset_series(ax: Axes) -> None:
    """Spread the series on ``ax`` vertically within each row."""
    artists = [artist for artist in (*ax.lines, *ax.collections) if artist.get_gid()]
    series_ids = list(dict.fromkeys(artist.get_gid() for artist in artists))
    row_height = ax.bbox.height / ax.figure.dpi / (max(ax.dataLim.ymax, 0) + 2)
    spacing = min(_SERIES_SPACING, 0.7 * row_height / len(series_ids))
    for artist in artists:
        offset = spacing * ((len(series_ids) - 1) / 2 - series_ids.index(artist.get_gid()))
        artist.set_transform(ax.transData + ScaledTranslation(0, offset, ax.figure.dpi_scale_trans))


def finish_rows(ax: Axes, x_label: str) -> Axes:
    """Label axes that have named rows, the first at the top."""
    row_count = int(max(ax.dataLim.ymax, 0)) + 1
    step = -(-row_count // _MAX_NAMED_ROW_COUNT)
    ax.yaxis.set_major_locator(FixedLocator(range(0, row_count, step)))
    ax.set(xlabel=x_label, ylim=(row_count - 1 + 0.6 * step, -0.6 * step))
    add_legend(ax, above_data=True)
    return ax
