"""Cross-fitted probabilities of being labeled, or of any other event."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ssdist._types import Bools, Floats, Ints
from ssdist.numerics.glm import evaluate_binomial, fit_glm
from ssdist.numerics.scaling import Standardizer
from ssdist.numerics.selection import select_columns
from ssdist.numerics.splines import (
    Products,
    SplineTerm,
    find_curved_columns,
    find_interacting_pairs,
)

MIN_RELATIVE_PROPENSITY = 0.05  # below this fraction of the mean, a probability counts as near 0
MAX_LOW_PROPENSITY_FRACTION = 0.1  # more such rows are poor overlap
_MAX_UNSELECTED_COLUMN_COUNT = 40


@dataclass(frozen=True)
class Propensity:
    """Estimated labeling probabilities, and how many rows have one near 0.

    Attributes
    ----------
    probability : (rows,)
        Of the labeled rows, and then of the sampled unlabeled rows.
    """

    probability: Floats
    low_propensity_fraction: float
    low_propensity_label_count: int


def estimate_propensity(
    X: Floats,
    label_count: int,
    fold: Ints,
    sampled_fraction: float,
    census_weights: Floats | None = None,
) -> Propensity:
    """Ridge logistic regression, with the splines and products that its residuals select.

    The rows are the labeled ones, and then a random fraction of the others. With
    ``census_weights`` the others are from a census that includes the labeled rows, so the odds
    themselves are the probabilities.
    """
    is_labeled = np.arange(len(X)) < label_count
    weights = np.ones(len(X)) if census_weights is None else census_weights
    log_odds = estimate_log_odds(X, is_labeled, fold, weights)
    odds = np.exp(np.clip(log_odds, -30, 30)) * sampled_fraction
    probability = odds / (1 + odds) if census_weights is None else np.minimum(odds, 1)
    counts = weights * np.where(is_labeled, census_weights is None, 1 / sampled_fraction)
    mean_probability = label_count / counts.sum()
    is_low = probability < MIN_RELATIVE_PROPENSITY * mean_probability
    # Truncating at mean_probability / (2 * sqrt(labels)) bounds each inverse-probability weight.
    probability = np.maximum(probability, mean_probability / np.sqrt(label_count) / 2)
    return Propensity(
        probability,
        float(counts @ is_low / counts.sum()),
        int(is_low[is_labeled].sum()),
    )


def estimate_log_odds(X: Floats, is_event: Bools, fold: Ints, weights: Floats) -> Floats:
    """Each row's log odds of the event, from coefficients fitted without the row's fold."""
    features = _build_features(np.clip(Standardizer.fit(X)(X), -6, 6), is_event, weights)
    log_odds = np.empty(len(X))
    start = _fit_logistic(features, is_event, weights)
    for number in np.unique(fold):
        is_held_out = fold == number
        coefficients = _fit_logistic(features, is_event, weights * ~is_held_out, start)
        log_odds[is_held_out] = features[is_held_out] @ coefficients
    return log_odds


def _build_features(Z: Floats, is_event: Bools, weights: Floats) -> Floats:
    """An intercept, linear terms, and the splines and products that improve on them."""
    linear = Z
    if Z.shape[1] > min(_MAX_UNSELECTED_COLUMN_COUNT, is_event.sum() / 10):
        linear = Z[:, select_columns(Z, is_event.astype(float))]
    bases = [np.ones((len(Z), 1)), linear]
    shuffle = np.random.default_rng(0).permutation(len(Z))  # ties must not list the events first
    order = shuffle[np.argsort(Z[shuffle].T, axis=1, kind="stable")]

    def compute_residuals() -> Floats:
        features = np.hstack(bases)
        fitted = expit(features @ _fit_logistic(features, is_event, weights))
        return weights * (is_event - fitted)

    for column in find_curved_columns(order, compute_residuals())[:5]:
        spline = SplineTerm.from_direction(Z, np.array([column]), np.ones(1))
        bases.append(2 * spline.build_basis(Z)[:, :16])
    pairs = find_interacting_pairs(Z, compute_residuals(), np.abs(is_event @ Z))
    return np.hstack([*bases, Products(pairs[:10].reshape(-1, 2)).build_basis(Z)])


def _fit_logistic(X: Floats, y: Bools, weights: Floats, start: Floats | None = None) -> Floats:
    """With a unit ridge penalty, except on the intercept in column 0."""
    is_slope = np.arange(X.shape[1]) > 0
    if start is None:
        start = np.where(is_slope, 0, np.log(weights @ y / (weights @ ~y)))
    return fit_glm(evaluate_binomial, X, y, start, weights, 1.0 * is_slope)[0]
