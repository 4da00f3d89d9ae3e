"""A log-linear prediction, which extrapolates multiplicative and convex responses."""

from dataclasses import dataclass

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.estimands.tail_model import MIN_LONG_TAIL_SKEWNESS
from ssdist.numerics.descriptive import compute_skewness

_MIN_POSITIVE_COUNT = 30
# The prediction replaces the straight line if its squared error is under this fraction of the
# line's. A larger one gains on mildly convex responses, and risks txhousing's wrong exponent
# (benchmarks/skewed.py).
_MAX_ERROR_RATIO = 0.6
_MAX_CONCAVITY_T = 2.5  # a lower one guards more against overshooting, and refuses more true models
_MAX_LOG_EXTRAPOLATION = 30.0  # prevents overflow; `LinearControl` sets the limit that matters


@dataclass(frozen=True)
class LogLinearModel:
    """``exp(intercept + features @ slopes)``, where a feature is a column or its logarithm.

    Attributes
    ----------
    floors : (columns,)
        The least value whose logarithm is taken, or NaN for a column that is used as it is.
    held_out : (labels,)
        The prediction of each training row, from the other rows.
    """

    columns: Ints
    floors: Floats
    intercept: float
    slopes: Floats
    held_out: Floats

    @classmethod
    def from_labels(
        cls, X: Floats, columns: Ints, y: Floats, linear_residuals: Floats
    ) -> LogLinearModel | None:
        """Regress log(y) on the positive labels. Return None unless that beats the line."""
        is_positive = y > 0
        if (
            y.min() < 0
            or np.count_nonzero(is_positive) < _MIN_POSITIVE_COUNT
            or compute_skewness(y) < MIN_LONG_TAIL_SKEWNESS
        ):
            return None
        X, target = X[:, columns], np.log(y[is_positive] / y.max())
        if not np.ptp(target):
            return None
        # A positive column is logged if that makes it more symmetric.
        floors = np.full(len(columns), np.nan)
        for index, x in enumerate(X.T):
            if x.min() > 0 and abs(compute_skewness(np.log(x))) < 0.9 * compute_skewness(x):
                floors[index] = x.min() / 1e3
        features = _compute_features(X, floors)
        center, scale = features[is_positive].mean(axis=0), features.std(axis=0)
        design = np.column_stack([np.ones(len(y)), (features - center) / scale])
        inverse = np.linalg.pinv(design[is_positive], rcond=1e-8)
        coefficients = inverse @ target
        index = design @ coefficients
        leverage = np.einsum("ij,ji->i", design[is_positive], inverse)
        residuals = target - index[is_positive]
        if _is_concave(index[is_positive], residuals):
            return None
        index[is_positive] -= residuals * leverage / np.maximum(1 - leverage, 1e-3)
        held_out = np.exp(np.minimum(index, _MAX_LOG_EXTRAPOLATION))

        centered = held_out - held_out.mean()
        errors = y - y.mean() - centered * (centered @ y / (centered @ centered or 1))
        squares, linear_squares = (errors / y.max()) ** 2, (linear_residuals / y.max()) ** 2
        # It must win also without the label that favors it most.
        best = np.argmax(linear_squares - squares)
        squares[best] = linear_squares[best] = 0
        if squares.sum() + 1e-16 >= _MAX_ERROR_RATIO * linear_squares.sum():
            return None
        slopes = coefficients[1:] / scale
        return cls(columns, floors, coefficients[0] - center @ slopes, slopes, held_out)

    def predict(self, X: Floats) -> Floats:
        """The prediction for each row, up to a constant factor."""
        index = _compute_features(X[:, self.columns], self.floors).dot(self.slopes)
        return np.exp(np.minimum(index + self.intercept, _MAX_LOG_EXTRAPOLATION))


def _is_concave(index: Floats, residuals: Floats) -> bool:
    """Whether the residuals fall in the upper half of ``index``, so that exp would overshoot."""
    is_upper = index >= np.median(index)
    index, residuals = (part[is_upper] - part[is_upper].mean() for part in (index, residuals))
    norms = np.linalg.norm(index) * max(float(np.linalg.norm(residuals)), 1e-6)
    return bool(index @ residuals * np.sqrt(len(index)) < -_MAX_CONCAVITY_T * norms)


def _compute_features(X: Floats, floors: Floats) -> Floats:
    features = X.copy(order="F")
    for index in np.flatnonzero(~np.isnan(floors)):
        features[:, index] = np.log(np.maximum(X[:, index], floors[index]))
    return features
