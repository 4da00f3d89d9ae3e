"""Pointwise intervals for the regression curve.

An MSE-optimal bandwidth has a bias of the order of the standard error, so the intervals are
centered on an undersmoothed refit (Hall, 1992, Annals of Statistics 20, 675-694).
Where the bins are too wide for that, the refit is local quadratic.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ssdist._types import Bools, Floats
from ssdist.smoothing import margins
from ssdist.smoothing.auxiliary import BANDWIDTH_FACTOR
from ssdist.smoothing.binning import MAX_BIN_COUNT
from ssdist.smoothing.local_quadratic import LocalQuadraticSmoother
from ssdist.smoothing.model import Model
from ssdist.smoothing.residual_variance import ResidualVariance
from ssdist.smoothing.smoother import Smoother
from ssdist.smoothing.weights import find_nearest_points, map_blocks

# Width against coverage: benchmarks/kernel.py --only defaults.
UNDERSMOOTHING_FACTOR = 0.5
# The local quadratic refit has a higher-order bias, so it needs less undersmoothing. Width against
# coverage: benchmarks/kernel.py --only covariates.
_QUADRATIC_UNDERSMOOTHING_FACTOR = 0.7
# In rules of thumb. The curve of a prediction's residuals is that model's own error, which is rough
# and too weak for cross-validation to detect: benchmarks/kernel.py --only auxiliary.
_RESIDUAL_BANDWIDTH_LIMIT = 0.4
_MIN_BINS_PER_BANDWIDTH = 4  # with fewer, the local constant refit has a binning bias
EXTRAPOLATION_DISTANCE = 3.0  # bandwidths from the nearest label

_NODES_PER_BANDWIDTH = 16  # time against the error of linear interpolation
_MAX_EXACT_TARGETS = 2048
_PRODUCT_ENTRIES = 2**19  # matrix products are faster on larger blocks

Refit = Smoother | LocalQuadraticSmoother


@dataclass(frozen=True)
class Prediction:
    """The estimate and its limits at each target. Extrapolated ones have infinite limits."""

    estimate: Floats
    lower: Floats
    upper: Floats
    extrapolated: Bools


def predict_with_intervals(
    model: Model, targets: Floats, alpha: float, draws: int = 0, seed: int = 0
) -> Prediction:
    """Estimates with Student intervals, or with bootstrap ones if ``draws`` is positive.

    Independent 0/1 responses have Wilson intervals. All values lie within the model's bounds.
    """
    smoother = model.smoother
    labeled = model.labeled
    auxiliary = model.auxiliary
    y = model.y
    refit = _make_refit(smoother, 1.0 if auxiliary is None else _RESIDUAL_BANDWIDTH_LIMIT)
    if auxiliary is None and labeled.unit is None and np.isin(y, (0, 1)).all():
        compute_margins = margins.make_wilson_margins(labeled, alpha)
    else:
        compute_margins = _make_margins(refit, smoother.h, alpha, draws, seed)
        compute_margins = margins.add_discreteness_floor(compute_margins, labeled, y, alpha)
    estimate = smoother.predict(targets)[:, 0]
    if auxiliary is not None:
        estimate += auxiliary.smoother.predict(targets)[:, 0]
        deviations = replace(refit, labeled=labeled.replace_responses(auxiliary.deviations))
        compute_auxiliary_margins = _make_margins(deviations, smoother.h, alpha, 0, seed)
        # A local quadratic fit at the local linear bandwidth is the robust bias correction of
        # Calonico, Cattaneo and Farrell (2018, JASA 113, 767-779).
        pool_refit = replace(auxiliary.smoother, h=auxiliary.smoother.h / BANDWIDTH_FACTOR)

    def compute_limits(points: Floats) -> Floats:
        weights = refit.compute_weights(points)
        center = labeled.average(weights)
        distances = compute_margins(weights)
        if auxiliary is None:
            return center + distances
        pool_weights = pool_refit.compute_weights(points)
        center += pool_refit.labeled.average(pool_weights)
        # A margin is proportional to the norm of the smoother's weights on the rows.
        pool_norms = pool_refit.labeled.bins.compute_squared_norms(pool_weights)
        ratio = auxiliary.design_effect * pool_norms / labeled.bins.compute_squared_norms(weights)
        extra = np.sqrt(ratio)[:, None] * compute_auxiliary_margins(weights)
        return center + np.copysign(np.hypot(distances, extra), distances)

    compute_all = partial(
        map_blocks, compute_limits, bin_count=MAX_BIN_COUNT, entries=_PRODUCT_ENTRIES
    )
    extrapolated = is_extrapolated(smoother, targets)
    limits = np.tile([-np.inf, np.inf], (len(targets), 1))
    limits[~extrapolated] = _interpolate_limits(refit, targets[~extrapolated], compute_all)
    # The interval is centered on the refit, so extend it to contain the estimate.
    lower = np.minimum(limits[:, 0], estimate)
    upper = np.maximum(limits[:, 1], estimate)
    estimate, lower, upper = np.clip([estimate, lower, upper], *model.bounds)
    return Prediction(estimate, lower, upper, extrapolated)


def _make_margins(
    refit: Refit, h: Floats, alpha: float, draws: int, seed: int
) -> margins.MarginFunction:
    if refit.labeled.unit is not None:
        if draws:
            raise ValueError(
                "kind='bootstrap' requires independent labels of equal weight; use kind='normal'"
            )
        return margins.make_jackknife_margins(refit.labeled, alpha)
    variance_estimator = ResidualVariance(refit, h)
    if draws:
        return margins.make_bootstrap_margins(variance_estimator, alpha, draws, seed)
    return margins.make_student_margins(variance_estimator, alpha)


def _make_refit(smoother: Smoother, bandwidth_limit: float) -> Refit:
    """The smoother with negligible bias on which the intervals are centered."""
    bins = smoother.labeled.bins
    # Cross-validation fits a weak trend by a constant, which is biased at half its bandwidth too.
    h = np.minimum(smoother.h, bandwidth_limit * bins.reference_bandwidth / UNDERSMOOTHING_FACTOR)
    if (h >= _MIN_BINS_PER_BANDWIDTH * bins.resolution).all():
        return smoother.rescale(UNDERSMOOTHING_FACTOR * h / smoother.h)
    return LocalQuadraticSmoother(smoother.labeled, _QUADRATIC_UNDERSMOOTHING_FACTOR * h)


def is_extrapolated(smoother: Smoother, targets: Floats) -> Bools:
    """Whether no label is within `EXTRAPOLATION_DISTANCE` times min(h, covariate scale)."""
    bins = smoother.labeled.bins
    unit = np.maximum(np.minimum(smoother.h, bins.lattice.scale), bins.resolution)
    return find_nearest_points(targets, bins.points, unit, 1)[0][:, 0] > EXTRAPOLATION_DISTANCE


def _interpolate_limits(
    refit: Refit, targets: Floats, compute_limits: Callable[[Floats], Floats]
) -> Floats:
    """Targets by (lower, upper). Many targets in one dimension are interpolated on a grid."""
    if targets.shape[1] == 1 and len(targets) > _MAX_EXACT_TARGETS:
        origin = refit.labeled.bins.lattice.center
        step = np.minimum(refit.h, refit.labeled.bins.lattice.scale) / _NODES_PER_BANDWIDTH
        position = (targets[:, 0] - origin) / step
        nodes = np.union1d(np.floor(position), np.ceil(position))
        if len(nodes) < len(targets):
            node_limits = compute_limits(origin + step * nodes[:, None])
            return np.column_stack([np.interp(position, nodes, limit) for limit in node_limits.T])
    return compute_limits(targets)
