"""What all plots share: axes, colors, labels, and a legend that covers no data."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes
lazy from matplotlib.axis import Axis
lazy from matplotlib.collections import PolyCollection
lazy from matplotlib.transforms import Bbox

from ssdist.report.layout import format_name, sanitize_text, truncate_names, truncate_text

ESTIMATE_COLOR = "#1b6ca8"
BASELINE_COLOR = "#8a8a8a"
WARNING_COLOR = "#c0392b"
# After the first, from Okabe and Ito's palette for color-blind readers
_SERIES_COLORS = (ESTIMATE_COLOR, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_SERIES_ID = "ssdist-series"  # the gid prefix of each estimate's lines
_MAX_TICK_COUNT = 20


def resolve_axes(ax: Axes | None, height: float = 4.2, width: float = 6.8) -> Axes:
    """The axes given, or those of a new figure of this size in inches."""
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def start_series(ax: Axes, color: Any) -> dict[str, Any]:
    """The ``color`` and ``gid`` of the next estimate's line. The default is the next color."""
    ids = {line.get_gid() or "" for line in ax.lines}
    index = sum(gid.startswith(_SERIES_ID) for gid in ids)
    default = _SERIES_COLORS[index % len(_SERIES_COLORS)]
    return {"color": default if color is None else color, "gid": f"{_SERIES_ID}-{index}"}


def clip_infinite(frame: pd.DataFrame) -> pd.DataFrame:
    """Move infinite values to a little beyond the range of the finite ones."""
    values = frame.to_numpy()
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    padding = 0.1 * np.ptp(finite)
    return frame.clip(finite.min() - padding, finite.max() + padding)


def fill_band(ax: Axes, frame: pd.DataFrame, color: Any, **style: Any) -> None:
    """Shade the area between the columns ``lower`` and ``upper``."""
    ax.fill_between(
        frame.index, frame["lower"], frame["upper"], color=color, alpha=0.3, lw=0, **style
    )


def escape_label(text: object, max_width: int = 60) -> str:
    """Users' text, which matplotlib must not read as mathtext or as a hidden label."""
    escaped = truncate_text(sanitize_text(format_name(text)), max_width).replace("$", r"\$")
    return " " + escaped if escaped.startswith("_") else escaped


def escape_names(names: Iterable[Any], max_width: int = 32) -> list[str]:
    """Labels that stay distinct when they are truncated."""
    texts = (sanitize_text(format_name(name)) for name in names)
    return [escape_label(name) for name in truncate_names(texts, max_width)]


def set_level_ticks(axis: Axis, levels: Sequence[Any] | None, max_characters: int = 60) -> None:
    """Name the codes 0, 1, ... of an ordered response. Past ``max_characters``, x labels rotate."""
    if levels is None:
        return
    step = -(-len(levels) // _MAX_TICK_COUNT)
    labels = escape_names(levels, 20)[::step]
    rotate = axis is axis.axes.xaxis and len(labels) * max(map(len, labels)) > max_characters
    style: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(range(0, len(levels), step), labels, **(style if rotate else {}))


def finish_axes(ax: Axes, x_label: object, y_label: object) -> Axes:
    """Label the axes, and add the legend."""
    ax.set(xlabel=escape_label(x_label), ylabel=escape_label(y_label))
    add_legend(ax)
    return ax


def collect_legend_entries(axes: Iterable[Axes]) -> dict[str, Any]:
    """One handle for each distinct label."""
    return {
        label: handle
        for ax in axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }


def add_legend(ax: Axes, *, above_data: bool = False) -> None:
    """Put the legend in a free region, or else extend the y axis to make one above the data.

    A legend outside the axes would collide with a title, or be clipped by the caller's figure.
    """
    entries = collect_legend_entries([ax])
    if not entries:
        return
    bottom, _ = ax.get_ylim()  # also applies any pending autoscaling
    draw_legend = partial(ax.legend, entries.values(), entries, edgecolor="0.85", fontsize="small")
    legend = draw_legend(loc="best")
    # The margin allows for the layout engine resizing the axes.
    if above_data or _covers_data(ax, legend.get_window_extent().expanded(1.2, 1.3)):
        fits_two_columns = 2.2 * legend.get_window_extent().width < ax.bbox.width
        legend = draw_legend(loc="upper right", ncols=1 + fits_two_columns)
        legend_height = 1.15 * legend.get_window_extent().height + ax.figure.dpi / 12
        fraction = min(legend_height / ax.bbox.height, 0.7)
        top = (ax.transAxes - ax.transData).transform((0, 1 / (1 - fraction)))[1]
        ax.set_ylim(bottom, top, auto=None)
    legend.set_in_layout(False)


def _covers_data(ax: Axes, box: Bbox) -> bool:
    for line in ax.lines:
        path = line.get_transform().transform_path(line.get_path())
        if line.get_linestyle() == "None":
            if box.count_contains(np.asarray(path.vertices)):
                return True
        elif path.intersects_bbox(box, filled=False):
            return True
    return any(
        collection.get_transform()
        .transform_path(path)
        .intersects_bbox(box, filled=isinstance(collection, PolyCollection))
        for collection in ax.collections
        for path in collection.get_paths()
    )
