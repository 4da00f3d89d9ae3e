"""Plots of a density and of a variance ratio, over the values of the response."""

from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from ssdist._types import Floats
from ssdist.report.axes import (
    BASELINE_COLOR,
    escape_label,
    fill_band,
    finish_axes,
    resolve_axes,
    start_series,
)
from ssdist.report.numbers import format_level

_MAX_NAMED_MASS_COUNT = 3


def plot_density(
    density: pd.DataFrame,
    labeled_only: pd.DataFrame | None,
    point_masses: pd.Series,
    alpha: float,
    ax: Axes | None,
    label: str | None,
    color: Any,
) -> Axes:
    """Densities with pointwise intervals, and a dotted line at each point mass."""
    ax = resolve_axes(ax)
    previous_top = ax.get_ylim()[1] if ax.has_data() else 0
    style = start_series(ax, color)

    def draw_curve(frame: pd.DataFrame, text: str, **style: Any) -> None:
        fill_band(ax, frame, style["color"])
        ax.plot(frame["estimate"], label=text, linewidth=1.3, **style)

    intervals = f"pointwise {format_level(alpha)} intervals"
    prefix = ""
    if label is not None:
        draw_curve(density, escape_label(label), **style)
        prefix = f"{escape_label(label)}: "
    elif labeled_only is None:
        draw_curve(density, f"estimate, {intervals}", **style)
    else:
        draw_curve(labeled_only, f"labels only, {intervals}", color=BASELINE_COLOR, linestyle="--")
        draw_curve(density, f"semi-supervised, {intervals}", **style)
    for value, mass in point_masses.items():
        text = f"point mass {mass:.3g} at {value:.6g}"
        if len(point_masses) > _MAX_NAMED_MASS_COUNT:
            text = f"{len(point_masses)} point masses, {point_masses.sum():.3g} in all"
        ax.axvline(value, color=style["color"], linestyle=":", label=prefix + text)
    # The intervals at a boundary can be several times as high as the density.
    top = min(1.05 * density["upper"].max(), 1.7 * density["estimate"].max())
    ax.set_ylim(0, max(top, previous_top))
    return finish_axes(ax, density.index.name, "density")


def plot_variance_ratio(
    y: Floats,
    ratio: Floats,
    overall: float,
    name: str,
    ax: Axes | None,
    label: str | None,
    color: Any,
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
