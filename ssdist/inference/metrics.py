"""Estimates and intervals for a model's metrics."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ssdist._types import Floats
from ssdist.estimands.metrics import (
    compute_agreement,
    compute_class_ratios,
    compute_kappa,
    compute_macro_averages,
    convert_jaccard_to_f1,
    evaluate_auc_influence,
    fit_roc_curves,
)
from ssdist.estimands.moments import Moments
from ssdist.inference.linearized import LinearizedEstimates
from ssdist.inference.moments import build_proportions, estimate_ratios

CLASS_METRICS = "precision", "recall", "f1"
_ROUNDING_ERROR = 1e-9


def _project_counts(moments: Moments, term: int) -> Floats:
    """Adjusted means of counts, where those that are negative or rounding error are 0."""
    values = moments.get_values(term)
    return np.where(values > _ROUNDING_ERROR * moments.means.weights.min(), values, 0)


def estimate_label_metrics(
    moments: Moments, term: int, positive: int | None, averaged: Sequence[int] | None
) -> LinearizedEstimates:
    """Accuracy, precision, recall, F1 and kappa, from a term of `ErrorCounts`.

    The middle three are those of the class ``positive``, or for None their macro averages over the
    classes ``averaged``.
    """
    point = _project_counts(moments, term)
    accuracy = moments.estimate_plug_in(term, lambda m: compute_agreement(m)[0][None], point)
    if positive is None:
        rates = _estimate_macro_averages(moments, term, point, averaged)
    else:
        rates = estimate_class_metrics(moments, term, [positive])
    # Kappa is 1 - error / expected error, so it has a rescaled interval of an error rate.
    kappa = moments.estimate_plug_in(term, lambda m: (1 + compute_kappa(m)) / 2, point)
    denominator = max(1 - compute_agreement(point[:, None])[1][0], 1e-12)
    scaled = build_proportions(["kappa"], kappa, moments, 0.5 / denominator, denominator)
    return LinearizedEstimates.join(
        [
            build_proportions(["accuracy"], accuracy, moments),
            rates,
            scaled.map_increasing(lambda x: 2 * x - 1),
        ]
    )


def estimate_class_metrics(
    moments: Moments, term: int, classes: Sequence[int]
) -> LinearizedEstimates:
    """The precision, recall and F1 of each of ``classes`` in turn.

    F1 is an increasing function of the Jaccard index, which is a proportion.
    """

    def list_ratios(counts: Floats) -> tuple[Floats, Floats]:
        correct, denominators = compute_class_ratios(counts)
        return correct[classes].repeat(3, axis=0), np.vstack([denominators[:, k] for k in classes])

    names = np.tile(CLASS_METRICS, len(classes))
    point = _project_counts(moments, term)
    ratios = estimate_ratios(
        names.tolist(), moments, term, list_ratios, point, names == "precision"
    )
    f1 = ratios.take(np.flatnonzero(names == "f1")).map_increasing(convert_jaccard_to_f1)
    order = np.arange(len(names))
    order[names == "f1"] = len(names) + np.arange(len(classes))
    return LinearizedEstimates.join([ratios, f1]).take(order)


def _estimate_macro_averages(
    moments: Moments, term: int, point: Floats, averaged: Sequence[int] | None
) -> LinearizedEstimates:
    """By default the averages are over the classes that some label or prediction has."""
    correct, _, spurious = np.split(moments.get_values(term), 3)
    has_labels = np.reshape(moments.get_terms(term).any(axis=0), (3, -1)).any(axis=0)
    is_present = has_labels | (correct + spurious > _ROUNDING_ERROR * moments.means.weights.min())
    if averaged is not None:
        is_present = np.isin(np.arange(len(correct)), averaged)
    function = partial(compute_macro_averages, is_present=is_present)
    statistics = moments.estimate_plug_in(term, function, point)
    # One more error matters most in the rarest class, whose rate it changes by at most 1.
    denominators = compute_class_ratios(point)[1][:, is_present].min(axis=1)
    sizes = 1 / (denominators + moments.means.weights.mean()) / is_present.sum()
    return build_proportions(CLASS_METRICS, statistics, moments, sizes)


def estimate_confusion_cells(
    moments: Moments, term: int, shape: tuple[int, int], normalize: str
) -> LinearizedEstimates:
    """Each cell as a fraction of all rows, of its true class or of its predicted class.

    ``shape`` may leave out the last column, of the predictions outside the classes.
    """
    (row_count, column_count) = shape
    names = [""] * (shape[0] * shape[1])
    axes: Any = {"all": (0, 1), "true": 1, "pred": 0}[normalize]

    def list_ratios(cells: Floats) -> tuple[Floats, Floats]:
        table = cells.reshape(row_count, row_count + 1, -1)[:, :column_count]
        totals = np.broadcast_to(table.sum(axis=axes, keepdims=True), table.shape)
        return table.reshape(len(names), -1), totals.reshape(len(names), -1)

    point = _project_counts(moments, term)
    return estimate_ratios(names, moments, term, list_ratios, point, normalize == "pred")


def has_other_predictions(moments: Moments, term: int) -> bool:
    """Whether any row of a term of `ConfusionCells` has a prediction outside the classes."""
    cells = np.abs(moments.get_labeled_means(term)) + _project_counts(moments, term)
    return bool(cells.reshape(moments.get_terms(0).shape[1], -1)[:, -1].any())


def describe_calibration_bins(moments: Moments, term: int) -> Floats:
    """Each bin's fraction of the rows, and its mean score."""
    _, scores, fractions = np.split(_project_counts(moments, term), 3)
    return np.array([fractions, scores / np.where(fractions > 0, fractions, np.nan)])


def estimate_calibration(moments: Moments, term: int) -> LinearizedEstimates:
    """The frequency of the event in each bin of the score."""
    point = _project_counts(moments, term)
    count = len(point) // 3
    point[:count] = np.minimum(point[:count], point[-count:])
    return estimate_ratios(
        ["observed"] * count, moments, term, lambda m: (m[:count], m[-count:]), point, True
    )


def estimate_brier_score(moments: Moments, term: int, scale: int) -> LinearizedEstimates:
    """The mean squared error of probabilities, whose range is [0, ``scale``]."""
    statistics = moments.estimate_plug_in(term, np.asarray, moments.get_values(term))
    return build_proportions(["brier"], statistics, moments).map_increasing(lambda x: scale * x)


def estimate_auc(
    moments: Moments, term: int, events: Floats, scores: Floats
) -> LinearizedEstimates:
    """The area under the ROC curve, averaged over the events, from a term of `AucInfluence`."""
    weights = moments.means.weights
    curves = fit_roc_curves(events, scores, weights)
    area = np.mean([curve.area for curve in curves.values()] or np.nan, keepdims=True).ravel()
    phi = evaluate_auc_influence(curves, events, scores)
    statistics = moments.estimate_one_step(area, phi, term, np.ones((1, 1)))
    # One more row of the rarer outcome, whose score tells nothing
    rarest = min((min(c.prevalence, 1 - c.prevalence) for c in curves.values()), default=1.0)
    return build_proportions(["auc"], statistics, moments, 0.5 / rarest / max(len(curves), 1))
