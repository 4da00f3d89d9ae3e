"""A multiclass working model that starts from existing predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.numerics.scaling import Standardizer

# These trade bias against variance, or fit time against precision. benchmarks/metrics.py sets them.
_INTERCEPT_PRECISION = 0.2  # keeps the probability of a class without labels above 0
_SLOPE_PRECISION = 0.05
_MIN_PROBABILITY = 1e-4
_PENALTIES_PER_ROW = np.geomspace(1e-3, 1e2, 6)
_MIN_LEAVE_ONE_OUT_GAIN = 0.005
_MAX_EXPANDED_COLUMN_COUNT = 10
_MAX_TRAINING_ROW_COUNT = 10_000
_MAX_NEWTON_STEPS = 30
_NEWTON_TOLERANCE = 0.3  # on the squared length of the last step, in standard errors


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
        rows = slice(None, None, -(-len(codes) // _MAX_TRAINING_ROW_COUNT))
        X = X[rows]
        predictions = [part[rows] for part in predictions]
        codes = codes[rows]
        indicators = np.eye(self.class_count)[codes]
        self._ranges = [(part.min(), part.max()) for part in predictions]
        features = self._build_features(predictions)
        log_counts = np.log(indicators.sum(axis=0) + 0.5)
        start = _ConditionalLogit(log_counts - log_counts.mean(), np.empty(0))
        self._base = self._logit = _ConditionalLogit.fit(features, indicators, start)
        base = self._base.predict(features, len(X))
        residuals = indicators - base

        # Dividing by the class's frequency gives the slopes of linear discriminant analysis.
        self._class_scale = 1 / (indicators.mean(axis=0) + 3 / len(X))
        covariates = self._append_predictions(X, predictions)
        self._basis = _Basis.fit(covariates)
        designs = [_RidgeSolver(design) for design in self._basis.build_designs(covariates)]
        self._errors, errors = _fit_best_ridge(designs, residuals)
        agreement = (residuals * base).sum(axis=1, keepdims=True)
        self._confidence, confidence = _fit_best_ridge(designs * bool(predictions), agreement)
        if self._errors or self._confidence:
            features += self._build_corrections(base, errors, confidence)
            self._logit = _ConditionalLogit.fit(features, indicators, self._base)
        return self

    def predict_proba(self, X: Floats, predictions: Sequence[Any]) -> Floats:
        """The (rows, classes) probabilities."""
        features = self._build_features(predictions)
        base = self._base.predict(features, len(X))
        if self._logit is self._base:
            return base
        ridges = self._errors, self._confidence
        design_count = 1 + max(ridge.design_index for ridge in ridges if ridge)
        designs = self._basis.build_designs(self._append_predictions(X, predictions), design_count)
        features += self._build_corrections(
            base, *(r.predict(designs) if r else None for r in ridges)
        )
        return self._logit.predict(features, len(X))

    def _build_features(self, predictions: Sequence[Any]) -> list[Floats]:
        features = []
        for part, (low, high) in zip(predictions, self._ranges, strict=True):
            if part.ndim == 1:
                features.append(convert_to_probabilities(part, self.class_count))
            elif low >= 0 and high <= 1:
                features += [np.clip(part, 0, 1), np.log(np.clip(part, _MIN_PROBABILITY, 1))]
            else:  # logits or margins
                features.append(np.clip(part, low, high) * (10 / (high - low or 1)))
        return features

    def _append_predictions(self, X: Floats, predictions: Sequence[Any]) -> Floats:
        """Add indicators of each predicted class, which X may hold as one number."""
        codes = [part for part in predictions if part.ndim == 1 and self.class_count > 2]
        return np.hstack([X, *(convert_to_probabilities(c, self.class_count) for c in codes)])

    def _build_corrections(
        self, base: Floats, errors: Floats | None, confidence: Floats | None
    ) -> list[Floats]:
        pairs = (errors, self._class_scale), (confidence, 10 * base)
        return [values * factor for values, factor in pairs if values is not None]


@dataclass(frozen=True)
class _ConditionalLogit:
    intercepts: Floats
    slopes: Floats

    @classmethod
    def fit(
        cls, features: Sequence[Floats], indicators: Floats, start: _ConditionalLogit
    ) -> _ConditionalLogit:
        """The posterior mode under normal priors, with slopes that are not negative.

        A negative slope on a leave-one-out feature would recover the row's own label. ``start``
        may have slopes for only the first features.
        """
        class_count = indicators.shape[1]
        slopes = np.zeros(len(features))
        slopes[: len(start.slopes)] = start.slopes
        kept = np.flatnonzero((slopes > 0) | (np.arange(len(slopes)) >= len(start.slopes)))
        stacked = np.reshape(features, (len(features), *indicators.shape))
        theta = np.append(start.intercepts, slopes[kept])
        while True:
            theta = _maximize_posterior(stacked[kept], indicators, theta)
            if (theta[class_count:] >= 0).all():
                slopes = np.bincount(kept, theta[class_count:], len(features))
                return cls(theta[:class_count], slopes)
            worst = theta[class_count:].argmin()
            kept = np.delete(kept, worst)
            theta = np.delete(theta, class_count + worst)

    def predict(self, features: Sequence[Floats], row_count: int) -> Floats:
        logits = np.tile(self.intercepts, (row_count, 1))
        for slope, feature in zip(self.slopes, features, strict=True):
            if slope:
                logits += slope * feature
        return _compute_softmax(logits)


def _compute_softmax(logits: Floats) -> Floats:
    # Clipping is several times faster than subtracting each row's maximum.
    odds = np.exp(np.clip(logits, -600, 600, out=logits), out=logits)
    odds /= (odds @ np.ones(odds.shape[1]))[:, None]
    return odds


def _maximize_posterior(features: Floats, indicators: Floats, theta: Floats) -> Floats:
    """The intercepts and slopes, by Newton's method from ``theta`` with step halving."""
    class_count = indicators.shape[1]
    flat = features.reshape(len(features), indicators.size)
    precision = np.repeat([_INTERCEPT_PRECISION, _SLOPE_PRECISION], [class_count, len(features)])
    is_observed = indicators > 0

    def evaluate(theta: Floats) -> tuple[float, Floats]:
        logits = (theta[class_count:] @ flat).reshape(indicators.shape) + theta[:class_count]
        P = _compute_softmax(logits)
        return np.log(P[is_observed] + 1e-300).sum() - precision @ theta**2 / 2, P

    objective, P = evaluate(theta)
    for _ in range(_MAX_NEWTON_STEPS):
        centered = features - np.einsum("fik,ik->fi", features, P)[:, :, None]
        weighted = centered * P
        cross = weighted.sum(axis=1)
        hessian = np.diag(precision + np.append(P.sum(axis=0), np.zeros(len(features))))
        hessian[:class_count, :class_count] -= P.T @ P
        hessian[class_count:, :class_count] = cross
        hessian[:class_count, class_count:] = cross.T
        hessian[class_count:, class_count:] += (
            weighted.reshape(flat.shape) @ centered.reshape(flat.shape).T
        )
        residuals = indicators - P
        gradient = np.append(residuals.sum(axis=0), flat @ residuals.ravel()) - precision * theta
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < _NEWTON_TOLERANCE:
            return theta + step
        while (trial := evaluate(theta + step))[0] < objective and step @ gradient > 1e-9:
            step /= 2
        theta = theta + step
        (objective, P) = trial
    return theta


@dataclass(frozen=True)
class _Basis:
    """The standardized columns, and the same with hinges and products of a few numeric ones."""

    standardize: Standardizer
    expanded_columns: Ints
    knots: Floats

    @classmethod
    def fit(cls, X: Floats) -> _Basis:
        standardize = Standardizer.fit(X)
        Z = standardize(X)
        is_binary = ((Z.min(axis=0) == Z) | (Z.max(axis=0) == Z)).all(axis=0)
        columns = np.flatnonzero(~is_binary)
        columns = columns[: len(columns) * (len(columns) <= _MAX_EXPANDED_COLUMN_COUNT)]
        knots = np.sort(Z[:, columns], axis=0)[np.arange(1, 4) * len(Z) // 4]
        return cls(standardize, columns, knots)

    def build_designs(self, X: Floats, count: int = 2) -> list[Floats]:
        Z = self.standardize(X)
        if count == 1 or not len(self.expanded_columns):
            return [Z]
        numeric = Z[:, self.expanded_columns]
        first, second = np.triu_indices(numeric.shape[1], 1)
        products = np.clip(numeric[:, first] * numeric[:, second], -4, 4) / 2
        return [Z, np.hstack([Z, *(np.abs(numeric - knot) for knot in self.knots), products])]


@dataclass(frozen=True)
class _Ridge:
    design_index: int
    intercept: Floats
    coef: Floats

    def predict(self, designs: Sequence[Floats]) -> Floats:
        return designs[self.design_index] @ self.coef + self.intercept


class _RidgeSolver:
    """One eigendecomposition, which serves every target and penalty."""

    def __init__(self, design: Floats) -> None:
        self.center = design.mean(axis=0)
        self.centered = Z = design - self.center
        is_wide = Z.shape[1] > len(Z)
        values, vectors = np.linalg.eigh(Z @ Z.T if is_wide else Z.T @ Z)
        is_kept = values > 1e-8 * len(Z)
        self.values = values[is_kept]
        vectors = vectors[:, is_kept]
        self.left = vectors if is_wide else Z @ (vectors / np.sqrt(self.values))

    def predict_left_out(self, targets: Floats) -> list[tuple[Floats, float]]:
        """The leave-one-out predictions of centered ``targets`` at each penalty."""
        projections = self.left.T @ targets
        squares = self.left**2
        results = []
        for penalty in _PENALTIES_PER_ROW * len(targets):
            shrinkage = self.values / (self.values + penalty)
            leverage = (squares @ shrinkage)[:, None]
            fitted = self.left @ (shrinkage[:, None] * projections)
            # The targets are centered, so a left-out row also moves the others' mean.
            complement = np.maximum(1 - leverage - 1 / len(targets), 1e-6)
            held_out = targets - (targets - fitted) / complement + targets / (len(targets) - 1)
            results.append((held_out, float(penalty)))
        return results

    def solve(self, targets: Floats, penalty: float) -> tuple[Floats, Floats]:
        dual = self.left @ (self.left.T @ targets / (self.values + penalty)[:, None])
        coef = self.centered.T @ dual
        return -self.center @ coef, coef


def _fit_best_ridge(
    solvers: Sequence[_RidgeSolver], targets: Floats
) -> tuple[_Ridge | None, Floats | None]:
    """The ridge regression with the least leave-one-out error, and its leave-one-out values.

    Both are None unless it predicts better than a constant.
    """
    targets = targets - targets.mean(axis=0)
    least_error = (1 - _MIN_LEAVE_ONE_OUT_GAIN) * np.vdot(targets, targets)
    best = None
    for index, solver in enumerate(solvers):
        for held_out, penalty in solver.predict_left_out(targets):
            if (error := ((targets - held_out) ** 2).sum()) < least_error:
                least_error = error
                best = (index, penalty, held_out)
    if best is None:
        return None, None
    index, penalty, held_out = best
    return _Ridge(index, *solvers[index].solve(targets, penalty)), held_out
