"""Bands over y, over quantile levels and along the Lorenz curve, as frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdist._checks import check_alpha, check_choice, check_fractions
from ssdist.inference.bands import KINDS, CdfContrast, compute_bands
from ssdist.results.estimates import Estimates
from ssdist.results.metadata import FitMetadata


def build_band_frames(
    curves: Sequence[CdfContrast],
    metadata: FitMetadata,
    y: ArrayLike | None,
    alpha: float,
    kind: str,
) -> list[pd.DataFrame]:
    """Each curve's band as a frame indexed by y."""
    check_choice("kind", kind, KINDS)
    points = None if y is None else np.atleast_1d(metadata.encode_levels(y))
    if points is not None and (points.ndim != 1 or not len(points) or np.isnan(points).any()):
        raise ValueError("y must be one or more values of the response, with no NaN")
    frames = []
    for grid, band in compute_bands(curves, points, check_alpha(alpha), kind, metadata.seed):
        labels: Any = grid if y is None else np.atleast_1d(y)
        if y is None and metadata.levels is not None:
            labels = [-np.inf, *metadata.decode_levels(grid[1:])]
        index = pd.Index(labels, name=metadata.response)
        frames.append(pd.DataFrame(band, index, ["estimate", "lower", "upper"]))
    return frames


def trim_to_labels(band: pd.DataFrame, curves: Sequence[CdfContrast]) -> pd.DataFrame:
    """The steps of a whole-line band within the labels' range, for a plot's axis."""
    ranges = np.array([part.label_range for curve in curves for part in curve.distributions])
    start = band.index.searchsorted(ranges.min())
    stop = band.index.searchsorted(ranges.max(), side="right")
    return band.iloc[start - 1 : stop].set_axis(band.index[start:stop].insert(0, -np.inf))


def resolve_levels(name: str, levels: ArrayLike | None) -> np.ndarray:
    """The levels given, or 0.05 to 0.95 in steps of 0.01."""
    return np.arange(5, 96) / 100 if levels is None else check_fractions(name, levels)


def build_simultaneous_frame(estimates: Estimates, index: pd.Index, alpha: float) -> pd.DataFrame:
    """Estimates along a curve, in the form of a band."""
    frame = estimates.conf_int(alpha, simultaneous=True)
    frame.insert(0, "estimate", estimates.params.to_numpy())
    return frame.set_axis(index)
