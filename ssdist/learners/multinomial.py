"""A multiclass working model that starts from existing predictions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.learners.conditional_logit import ConditionalLogit
from ssdist.learners.ridge import RidgeSolver, fit_best_ridge
from ssdist.numerics.scaling import Standardizer
from ssdist.numerics.splines import find_nonbinary_columns

# These trade bias against variance, or fit time against precision. benchmarks/metrics.py sets them.
_MIN_PROBABILITY = 1e-4
_MAX_EXPANDED_COLUMN_COUNT = 10
_MAX_TRAINING_ROW_COUNT = 10_000


def convert_to_probabilities(prediction: Any, class_count: int) -> Floats:
    """Class codes as indicators, or scores clipped to [0, 1]. An unknown class is uniform."""
    if prediction.ndim == 2:
        clipped = np.clip(prediction, 1e-300, 1)
        return clipped / clipped.sum(axis=1, keepdims=True)
    table = np.vstack([np.eye(class_count), np.full(class_count, 1 / class_count)])
    return table.take(prediction, axis=0)


class Multinomial:
    """A conditional logit (McFadden 1974), in which all classes share each feature's slope.

    The features are the predictions, so that a few labels calibrate any number of classes, and
    two ridge regressions on the covariates: of the remaining errors, and of the confidence that
    the predictions deserve. Those enter by their leave-one-out values.

    A prediction is an array of class codes, or a (rows, classes) matrix of scores.
    """

    name = "multinomial"

    def __init__(self, class_count: int) -> None:
        self.class_count = class_count

    def fit(self, X: Floats, predictions: Sequence[Any], codes: Ints) -> Multinomial:
        """Fit to the training rows and return the learner."""
        stride = math.ceil(len(codes) / _MAX_TRAINING_ROW_COUNT)
        X = X[::stride]
        predictions = [prediction[::stride] for prediction in predictions]
        indicators = np.eye(self.class_count)[codes[::stride]]
        self._ranges = [(prediction.min(), prediction.max()) for prediction in predictions]
        features = self._build_features(predictions)
        log_counts = np.log(indicators.sum(axis=0) + 0.5)
        start = ConditionalLogit(log_counts - log_counts.mean(), np.empty(0))
        self._base = start.refit(features, indicators)
        base = self._base.predict(features, len(X))

        # Dividing by the class's frequency gives the slopes of linear discriminant analysis.
        self._class_scale = 1 / (indicators.mean(axis=0) + 3 / len(X))
        covariates = self._append_predictions(X, predictions)
        self._basis = _Basis(covariates)
        solvers = [RidgeSolver(design) for design in self._basis.build_designs(covariates)]
        residuals = indicators - base
        targets = [residuals]
        if predictions:
            targets.append((residuals * base).sum(axis=1, keepdims=True))
        self._ridges = {
            index: ridge
            for index, target in enumerate(targets)
            if (ridge := fit_best_ridge(solvers, target))
        }
        if self._ridges:
            factors = self._class_scale, 10 * base
            features += [factors[index] * ridge.held_out for index, ridge in self._ridges.items()]
            self._logit = self._base.refit(features, indicators)
        return self

    def predict_proba(self, X: Floats, predictions: Sequence[Any]) -> Floats:
        """The (rows, classes) probabilities."""
        features = self._build_features(predictions)
        base = self._base.predict(features, len(X))
        if not self._ridges:
            return base
        width = max(len(ridge.coef) for ridge in self._ridges.values())
        design = self._basis.build_designs(self._append_predictions(X, predictions), width)[-1]
        factors = self._class_scale, 10 * base
        features += [factors[i] * ridge.predict(design) for i, ridge in self._ridges.items()]
        return self._logit.predict(features, len(X))

    def _build_features(self, predictions: Sequence[Any]) -> list[Floats]:
        features = []
        for values, (low, high) in zip(predictions, self._ranges, strict=True):
            if values.ndim == 1:
                features.append(convert_to_probabilities(values, self.class_count))
            elif low >= 0 and high <= 1:
                features += [values.clip(0, 1), np.log(values.clip(_MIN_PROBABILITY, 1))]
            else:  # logits or margins
                features.append(values.clip(low, high) * (10 / (high - low or 1)))
        return features

    def _append_predictions(self, X: Floats, predictions: Sequence[Any]) -> Floats:
        """Add indicators of each predicted class, which X may hold as one number."""
        codes = [values for values in predictions if values.ndim == 1 and self.class_count > 2]
        return np.hstack([X, *(convert_to_probabilities(c, self.class_count) for c in codes)])


class _Basis:
    """The standardized columns, then hinges and products of the numeric ones if they are few."""

    def __init__(self, X: Floats) -> None:
        self._inputs = Standardizer.fit(X)
        Z = self._inputs(X)
        self._numeric = find_nonbinary_columns(Z)
        self._is_expanded = 0 < len(self._numeric) <= _MAX_EXPANDED_COLUMN_COUNT
        if self._is_expanded:
            self._knots = np.sort(Z[:, self._numeric], axis=0)[np.arange(1, 4) * len(Z) // 4]

    def build_designs(self, X: Floats, width: float = np.inf) -> list[Floats]:
        """The columns alone, then the expansion if they are fewer than ``width``."""
        Z = self._inputs(X)
        if width <= Z.shape[1] or not self._is_expanded:
            return [Z]
        numeric = Z[:, self._numeric]
        first, second = np.triu_indices(len(self._numeric), 1)
        products = np.clip(numeric[:, first] * numeric[:, second], -4, 4) / 2
        return [Z, np.hstack([Z, *(np.abs(numeric - knot) for knot in self._knots), products])]
