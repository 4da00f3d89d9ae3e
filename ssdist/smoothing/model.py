"""A fitted smoother, and the cross-validation errors of other methods and bandwidths."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ssdist._types import Floats
from ssdist.smoothing.auxiliary import AuxiliaryCurve
from ssdist.smoothing.bandwidth import choose_bandwidth
from ssdist.smoothing.binning import BinnedPoints, BinnedResponses
from ssdist.smoothing.leave_one_out import compute_cv_error, compute_loo_residuals
from ssdist.smoothing.smoother import METHODS, SEMI_SUPERVISED, Smoother, make_smoother


@dataclass(frozen=True)
class MethodScore:
    """A method's leave-one-out error, and the standard error of its gap to the fitted method's."""

    smoother: Smoother
    error: float
    gap_std_err: float


@dataclass(frozen=True)
class Model:
    """A method on binned data. A ``g`` or ``mixing`` of None is derived from ``h``.

    Attributes
    ----------
    y, bounds
        The labels, and their known range.
    labeled : BinnedResponses
        What is smoothed: the labels, minus the predictions of ``auxiliary`` if there is one.
    """

    method: str
    y: Floats
    bounds: tuple[float, float]
    labeled: BinnedResponses
    unlabeled: BinnedPoints | None
    auxiliary: AuxiliaryCurve | None
    h: Floats
    g: Floats | None = None
    mixing: float | None = None

    @cached_property
    def smoother(self) -> Smoother:
        return make_smoother(self.method, self.labeled, self.unlabeled, self.h, self.g, self.mixing)

    @cached_property
    def error(self) -> float:
        """The leave-one-out mean squared error."""
        return compute_cv_error(self.smoother)

    @cached_property
    def scores(self) -> dict[str, MethodScore]:
        """This fit, and every other method that the data allow at its own best bandwidth."""
        smoothers = {self.method: self.smoother}
        for method in METHODS:
            if method != self.method and (self.unlabeled or method not in SEMI_SUPERVISED):
                h = choose_bandwidth(method, self.labeled, self.unlabeled)
                smoothers[method] = make_smoother(method, self.labeled, self.unlabeled, h)
        squared_errors = {
            method: compute_loo_residuals(smoother)[:, 0] ** 2
            for method, smoother in smoothers.items()
        }
        return {
            method: MethodScore(
                smoothers[method],
                float(errors.mean()),
                float(np.std(errors - squared_errors[self.method], ddof=1) / np.sqrt(len(errors))),
            )
            for method, errors in squared_errors.items()
        }

    def expand_rows(self) -> Floats:
        """One row for each label: its bin's point, then its response."""
        return np.column_stack([self.labeled.bins.points[self.labeled.bin_index], self.y])

    def make_profile_grid(self, column: int, point_count: int) -> Floats:
        """Targets that span one covariate's range, with the others at their labeled medians."""
        samples = self.labeled.bins, self.unlabeled
        values = np.concatenate([bins.points[:, column] for bins in samples if bins])
        targets = np.tile(self.labeled.bins.lattice.center, (point_count, 1))
        targets[:, column] = np.linspace(values.min(), values.max(), point_count)
        return targets

    def compute_error_surface(self, h_factors: Floats, g_factors: Floats) -> Floats:
        """The leave-one-out error at multiples of h (rows) and of g (columns)."""
        h = self.smoother.h
        g = self.smoother.g
        return np.array(
            [[replace(self, h=a * h, g=b * g).error for b in g_factors] for a in h_factors]
        )
