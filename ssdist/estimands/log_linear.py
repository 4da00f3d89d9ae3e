"""A log-linear prediction, which extrapolates multiplicative and convex responses."""

from dataclasses import dataclass

import numpy as np

from ssdist._types import Floats
from ssdist.estimands.tail_model import weigh_long_tail
from ssdist.estimation.detached import FENCE_STD_COUNT
from ssdist.numerics.descriptive import compute_ramp, compute_skewness
from ssdist.numerics.glm import fit_amounts

_MIN_LABEL_COUNT = 30
# The prediction's weight against the straight line rises from 0 to 1 over these ratios of their
# squared errors. Larger ones gain on mildly convex responses, and risk a wrong exponent
# (benchmarks/corpus.py and skewed.py).
_ERROR_RATIO_RANGE = 0.8, 0.4
# The prediction may reach this many times the largest label's, divided by the relative error.
_LIMIT_FACTOR = 30
_RIDGE_PENALTY = 1e-6


@dataclass(frozen=True)
class LogLinearModel:
    """``exp(intercept + features @ slopes) - offset``; a feature is a column or its logarithm.

    Attributes
    ----------
    floors : (columns,)
        The least value whose logarithm is taken, or NaN for a column that is used as it is.
    max_unlogged_index : float
        The limit on the sum of the terms that are not logarithms, whose growth is exponential.
    held_out : (labels,)
        The prediction of each training row, from the other rows. ``offset`` centers them.
    weight : float
        The weight that the prediction deserves against the straight line.
    """

    floors: Floats
    intercept: float
    slopes: Floats
    max_index: float
    max_unlogged_index: float
    offset: float
    held_out: Floats
    weight: float

    @classmethod
    def from_labels(cls, X: Floats, y: Floats, linear_residuals: Floats) -> LogLinearModel | None:
        """Fit by quasi-likelihood, which is continuous through labels of 0. None at weight 0."""
        skewness_weight = weigh_long_tail(compute_skewness(y))
        positive = np.maximum(y, 0)
        if len(y) < _MIN_LABEL_COUNT or not skewness_weight or not positive.any():
            return None
        unit = positive.mean()
        # A positive column is logged if that makes it more symmetric.
        floors = np.quantile(X, 0.05, axis=0) / _LIMIT_FACTOR
        for index, (x, floor) in enumerate(zip(X.T, floors, strict=True)):
            log_skewness = compute_skewness(np.log(x.clip(floor))) if floor > 0 else np.inf
            if abs(log_skewness) > 0.9 * compute_skewness(x):
                floors[index] = np.nan
        features = _compute_features(X, floors)
        center = features.mean(axis=0)
        scale = features.std(axis=0)
        coefficients, held_out = fit_amounts(
            (features - center) / scale, positive / unit, _RIDGE_PENALTY
        )
        centered = held_out - held_out.mean()
        multiple = centered @ y / (centered @ centered or np.inf)
        errors = y - y.mean() - multiple * centered
        squares = (errors / unit) ** 2
        linear_squares = (linear_residuals / unit) ** 2
        # It must win also without the label that favors it most.
        best = np.argmax(linear_squares - squares)
        squares[best] = linear_squares[best] = 0
        ratio = (squares.sum() + 1e-16) / (linear_squares.sum() + 1e-16)
        weight = skewness_weight * compute_ramp(ratio, *_ERROR_RATIO_RANGE)
        if not weight or multiple <= 0:
            return None
        slopes = coefficients[1:] / scale
        relative_error = max(errors.std() / y.std(), 1e-12)
        unlogged = features @ (slopes * np.isnan(floors))
        fence = unlogged.mean() + FENCE_STD_COUNT * unlogged.std()
        return cls(
            floors=floors,
            intercept=coefficients[0] - center @ slopes + np.log(multiple),
            slopes=slopes,
            max_index=np.log(multiple * held_out.max() * _LIMIT_FACTOR / relative_error),
            max_unlogged_index=max(unlogged.max(), fence),
            offset=float(multiple * held_out.mean()),
            held_out=multiple * centered,
            weight=weight,
        )

    def predict(self, X: Floats) -> Floats:
        """The response minus its labeled mean, from the columns of the fit."""
        features = _compute_features(X, self.floors)
        unlogged = features.dot(self.slopes * np.isnan(self.floors))
        index = features.dot(self.slopes) - np.maximum(unlogged - self.max_unlogged_index, 0)
        return np.exp(np.minimum(index + self.intercept, self.max_index)) - self.offset


def _compute_features(X: Floats, floors: Floats) -> Floats:
    features = X.copy(order="F")
    for index in np.flatnonzero(~np.isnan(floors)):
        features[:, index] = np.log(np.maximum(X[:, index], floors[index]))
    return features
