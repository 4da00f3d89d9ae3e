"""One linear smoother that is all five methods.

    estimate = (1 - mixing) * first + mixing * second

The first stage smooths the labels with bandwidth h. The second smooths the first stage's values
at the pseudo-label points with bandwidth g.

================  ==============  ===============  ===========
method            first stage     pseudo-labels    mixing
================  ==============  ===============  ===========
nw                local constant                   0
local_linear      local linear                     0
twicing           local constant  labeled, g = h   -1
self_supervised   local constant  unlabeled        1
hybrid            local constant  unlabeled        -(h / g)**2
================  ==============  ===============  ===========
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ssdist._types import Floats
from ssdist.smoothing.binning import BinnedPoints, BinnedResponses
from ssdist.smoothing.weights import (
    compute_local_linear_weights,
    compute_nw_weights,
    map_blocks,
)

METHODS = ("hybrid", "nw", "self_supervised", "twicing", "local_linear")
SEMI_SUPERVISED = ("hybrid", "self_supervised")
G_OVER_H = 2.0

_CELLS_PER_BANDWIDTH = 8  # time against the binning error of the unlabeled rows


@dataclass(frozen=True)
class Smoother:
    """A linear smoother of labeled rows. Bandwidths have one entry for each covariate."""

    labeled: BinnedResponses
    h: Floats
    g: Floats
    mixing: float = 0.0
    pseudo_label_points: BinnedPoints | None = None
    linear: bool = False

    def rescale(self, factor: Floats) -> Smoother:
        """The same smoother with both bandwidths multiplied by ``factor``."""
        return replace(self, h=self.h * factor, g=self.g * factor)

    def predict(self, targets: Floats) -> Floats:
        """The estimate, targets by response columns."""
        return self.labeled.offset + self.apply(targets, self.labeled.means)

    def apply(self, targets: Floats, values: Floats) -> Floats:
        """Smooth ``values`` (bins by columns) without forming the combined weights."""
        first = self._apply_first_stage(targets, values)
        bins = self.pseudo_label_points
        if bins is None:
            return first
        pseudo_labels = self._apply_first_stage(bins.points, values)
        second = map_blocks(
            lambda block: compute_nw_weights(block, bins, self.g) @ pseudo_labels,
            targets,
            len(pseudo_labels),
        )
        return first + self.mixing * (second - first)

    def compute_weights(self, targets: Floats) -> Floats:
        """The weights on the bins' means, (targets, bins)."""
        weights = self._compute_first_weights(targets)
        if (bins := self.pseudo_label_points) is not None:
            weights *= 1 - self.mixing
            weights += compute_nw_weights(targets, bins, self.g) @ self._pseudo_label_weights
        return weights

    @cached_property
    def _pseudo_label_weights(self) -> Floats:
        assert self.pseudo_label_points is not None
        return self.mixing * self._compute_first_weights(self.pseudo_label_points.points)

    def _compute_first_weights(self, targets: Floats) -> Floats:
        weights = compute_nw_weights(targets, self.labeled.bins, self.h)
        if self.linear:
            return compute_local_linear_weights(weights, targets, self.labeled.bins, self.h)
        return weights

    def _apply_first_stage(self, targets: Floats, values: Floats) -> Floats:
        return map_blocks(
            lambda block: self._compute_first_weights(block) @ values, targets, len(values)
        )


def make_smoother(
    method: str,
    labeled: BinnedResponses,
    unlabeled: BinnedPoints | None,
    h: Floats,
    g: Floats | None = None,
    mixing: float | None = None,
) -> Smoother:
    """The smoother of a method in `METHODS`. Only the hybrid reads ``mixing``."""
    if method == "twicing":
        return Smoother(labeled, h, h, -1.0, labeled.bins)
    if method not in SEMI_SUPERVISED:
        return Smoother(labeled, h, h, linear=method == "local_linear")
    if unlabeled is None:
        raise ValueError(f"method {method!r} needs unlabeled rows; got unlabeled=None")
    g = G_OVER_H * h if g is None else g
    if method == "self_supervised":
        mixing = 1.0
    elif mixing is None:
        mixing = -float(np.mean((h / g) ** 2))
    return Smoother(labeled, h, g, mixing, unlabeled.rebin(np.minimum(h, g) / _CELLS_PER_BANDWIDTH))
