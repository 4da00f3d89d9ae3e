"""Exact leave-one-out predictions at the cost of about one fit.

With one row of a bin removed, the prediction there is ``intercept - slope * y`` for that row's y,
where both terms depend only on the bin. Weighted or clustered rows are cross-validated in folds
of whole units instead.
"""

from dataclasses import replace

import numpy as np

from ssdist._types import Floats
from ssdist.smoothing.binning import BinnedPoints
from ssdist.smoothing.smoother import Smoother
from ssdist.smoothing.weights import (
    compute_local_linear_weights,
    compute_loo_weights,
    compute_nw_weights,
    compute_squared_distances,
    iterate_blocks,
    normalize_kernel_weights,
)


def compute_cv_error(smoother: Smoother) -> float:
    """The mean squared error of predicting each label from all the others."""
    return float(np.mean(compute_loo_residuals(smoother) ** 2))


def compute_loo_residuals(smoother: Smoother) -> Floats:
    """Each label minus its prediction from a fit, pseudo-labels included, that excludes it."""
    labeled = smoother.labeled
    if labeled.unit is not None:
        return _compute_fold_residuals(smoother)
    intercept, slope = _compute_first_stage(smoother)
    if (points := smoother.pseudo_label_points) is not None:
        second_intercept, second_slope = _compute_second_stage(smoother, points)
        intercept += smoother.mixing * (second_intercept - intercept)
        slope += smoother.mixing * (second_slope - slope)
    return labeled.y * (1 + slope[labeled.bin_index, None]) - intercept[labeled.bin_index]


def _compute_fold_residuals(smoother: Smoother) -> Floats:
    """Held-out residuals, times the square roots of the weights."""
    labeled = smoother.labeled
    points = smoother.pseudo_label_points
    assert labeled.weights is not None
    residuals = labeled.y.copy()
    for training, rows in labeled.folds:
        training_points = training.bins if points is labeled.bins else points
        refit = replace(smoother, labeled=training, pseudo_label_points=training_points)
        bins, position = np.unique(labeled.bin_index[rows], return_inverse=True)
        residuals[rows] -= refit.predict(labeled.bins.points[bins])[position]
    return np.sqrt(labeled.weights)[:, None] * residuals


def _compute_first_stage(smoother: Smoother) -> tuple[Floats, Floats]:
    bins = smoother.labeled.bins
    means = smoother.labeled.means
    intercept = np.empty_like(means)
    slope = np.empty(len(means))
    for rows in iterate_blocks(len(means), len(means)):
        weights = compute_loo_weights(bins, rows, smoother.h)
        if smoother.linear:
            weights = compute_local_linear_weights(weights, bins.points[rows], bins, smoother.h)
        # The other rows at the bin have the mean: mean + (mean - y) / (count - 1).
        slope[rows] = weights[:, rows].diagonal() / np.maximum(bins.counts[rows] - 1, 1)
        intercept[rows] = weights @ means + slope[rows, None] * means[rows]
    return intercept, slope


def _compute_second_stage(
    smoother: Smoother, pseudo_label_points: BinnedPoints
) -> tuple[Floats, Floats]:
    """Removing a row of weight w moves a pseudo-label p to ``p + (p - y) * w / (1 - w)``."""
    bins = smoother.labeled.bins
    means = smoother.labeled.means
    second_weights = np.empty((len(pseudo_label_points.points), len(means)))
    for rows in iterate_blocks(len(means), len(second_weights)):
        if pseudo_label_points is bins:  # twicing: the row's pseudo-label is removed too
            weights = compute_loo_weights(bins, rows, smoother.g)
        else:
            weights = compute_nw_weights(bins.points[rows], pseudo_label_points, smoother.g)
        second_weights[:, rows] = weights.T

    intercept = np.zeros_like(means)
    slope = np.zeros(len(means))
    for rows in iterate_blocks(len(second_weights), len(means)):
        points = pseudo_label_points.points[rows]
        block_weights = second_weights[rows]
        weights = compute_nw_weights(points, bins, smoother.h)
        pseudo_labels = weights @ means
        weights /= bins.counts

        # Where one row has w > 0.99, 1 - w suffers from cancellation: refit without the row.
        dominated = np.flatnonzero(weights.max(axis=1) > 0.99)
        if len(dominated):
            dominant_bin = weights[dominated].argmax(axis=1)
            distances = compute_squared_distances(points[dominated], bins.points, smoother.h)
            distances[np.arange(len(dominated)), dominant_bin] = np.inf
            refitted = normalize_kernel_weights(distances, bins.counts) @ means
            refitted *= block_weights[dominated, dominant_bin, None]
            np.add.at(intercept, dominant_bin, refitted)
            block_weights[dominated, dominant_bin] = weights[dominated, dominant_bin] = 0.0

        scaled_weights = block_weights / (1 - weights)
        intercept += scaled_weights.T @ pseudo_labels
        slope += np.einsum("as,as->s", scaled_weights, weights)
    return intercept, slope
