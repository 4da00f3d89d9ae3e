import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ssdist
from ssdist.report.bands import plot_bands
from ssdist.report.intervals import plot_intervals

NAME = "_$x^$ \\frac{"


@pytest.fixture
def res(frame, fixed_learner):
    frame = frame.assign(y=frame["y"] + 10, x=frame["x"] + 10).rename(columns={"y": NAME})
    return ssdist.fit(f"Q({NAME!r}) ~ x", frame, learner=fixed_learner)


def make_bands(count, half_width=0.1):
    x = pd.Index(np.linspace(0, 1, 5), name="x")
    offsets = {"estimate": 0, "lower": -half_width, "upper": half_width}
    return {
        f"group {index}": pd.DataFrame({name: index + dy for name, dy in offsets.items()}, x)
        for index in range(count)
    }


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def assert_legend_covers_no_data(ax):
    """The legend's area is blank once the legend is hidden."""
    canvas = ax.figure.canvas
    canvas.draw()
    x0, y0, x1, y1 = ax.get_legend().get_window_extent().extents.astype(int)
    ax.get_legend().set_visible(False)
    canvas.draw()
    assert (np.asarray(canvas.buffer_rgba())[::-1][y0:y1, x0:x1] == 255).all()


def test_every_plot_takes_axes_label_and_color(res, frame, fixed_learner):
    rows = frame[frame["region"] != "East"].replace({"North": NAME})
    comparison = ssdist.compare("y ~ x", rows, group="region", learner=fixed_learner)
    figure = plt.figure(dpi=30)
    for plot in (
        *(res.plot, res.plot_quantiles, res.plot_lorenz, res.plot_variance_ratio),
        *(res.quantile([0.001, 0.5]).plot, res.diagnostics().plot_calibration),
        *(comparison.plot, comparison.plot_quantiles),
        ssdist.kernel_regression("y ~ x", frame[170:230]).plot,
    ):
        ax = figure.add_subplot()
        assert plot(ax=ax) is ax
        assert plot(ax=ax, label=NAME, color="red") is ax
        assert "red" in [line.get_color() for line in ax.lines]
        assert any("frac" in text for text in get_legend_texts(ax))
    figure.canvas.draw()  # raises on text that is parsed as mathtext


def test_two_fits_share_axes(res):
    ax = res.labeled_only.plot(res.plot(label="first"), label="second")
    assert get_legend_texts(ax) == ["first", "second"]
    assert len({line.get_color() for line in ax.lines}) == len(ax.collections) == 2
    for line, fit in zip(ax.lines, (res, res.labeled_only), strict=True):
        assert_allclose(line.get_ydata(), fit.cdf(line.get_xdata()))


def test_shared_interval_plot_matches_rows_by_name():
    frame = pd.DataFrame({"estimate": 1.0, "lower": 0.0, "upper": 2.0}, list("abc"))
    ax = plot_intervals(frame[:2], 0.05, "y", None, label="first")
    plot_intervals(frame[::-1], 0.05, "y", ax, label="second")
    assert [label.get_text() for label in ax.get_yticklabels()] == list("abc")
    assert [line.get_ydata().tolist() for line in ax.lines] == [[0, 1], [2, 1, 0]]
    first, second = (line.get_transform().transform((1, 0))[1] for line in ax.lines)
    assert first > second


def test_legend_covers_no_data(res):
    filling_band = plot_bands(make_bands(1), None, 0.05, "y", None)
    for ax in (filling_band, res.plot(), res.mean().plot(), res.diagnostics().plot_balance()):
        assert_legend_covers_no_data(ax)


def test_many_groups_get_a_panel_each():
    bands = make_bands(5)
    bands["group 4"] *= np.nan  # a group without labels
    _, (other, ax) = plt.subplots(1, 2)
    assert plot_bands(bands, None, 0.05, "y", ax, label="first") is ax
    plot_bands(dict(reversed(bands.items())), None, 0.05, "y", ax, label="second")
    panels = [panel for panel in ax.figure.axes if panel.get_title()]
    assert [panel.get_title() for panel in panels] == list(bands)
    drawn = [[line.get_ydata()[0] for line in panel.lines] for panel in panels]
    assert drawn == [[0, 0], [1, 1], [2, 2], [3, 3], []]
    assert all(panel.get_position().x0 > other.get_position().x1 for panel in panels)


def test_few_groups_share_axes_and_too_many_raise():
    assert len(plot_bands(make_bands(3), None, 0.05, "y", None).figure.axes) == 1
    with pytest.raises(ValueError, match="at most 64 panels; got 65"):
        plot_bands(make_bands(65), None, 0.05, "y", None)


def test_ordered_response_is_plotted_by_level(frame):
    res = ssdist.fit("y ~ 1", frame.assign(y=pd.qcut(frame["y"], 3, list("abc"))))
    for axis in (res.plot().xaxis, res.plot_quantiles().yaxis, res.median().plot().xaxis):
        assert [label.get_text() for label in axis.get_ticklabels()] == list("abc")


def test_quantile_plot_has_each_groups_curve(frame, fixed_learner):
    res = ssdist.fit("y ~ x", frame, by="region", learner=fixed_learner)
    for line, group in zip(res.plot_quantiles().lines, res.groups.values(), strict=True):
        assert_allclose(line.get_ydata(), group.quantile(line.get_xdata()).params)


def test_lorenz_band_of_a_comparison_is_the_difference(frame, fixed_learner):
    frame = frame.assign(y=frame["y"] + 10, x=frame["x"] + 10)
    res = ssdist.compare("y ~ x", frame, group="region", learner=fixed_learner)
    expected = res.groups["South"].lorenz(0.5) - res.groups["East"].lorenz(0.5)
    assert_allclose(res.lorenz_band([0.5]).loc[("South", 0.5), "estimate"], float(expected))


def test_infinite_limit_ends_in_an_arrow():
    frame = pd.DataFrame({"estimate": 1.0, "lower": 0.0, "upper": [2, np.inf]}, list("ab"))
    lines = plot_intervals(frame, 0.05, "y", None).lines
    assert {line.get_marker(): line.get_ydata().tolist() for line in lines} == {
        ">": [1],
        "o": [0, 1],
    }
