"""Models that `AutoStack` adds when the additive model's residuals are predictable."""

from collections.abc import Iterator
from typing import Any

import numpy as np
lazy from sklearn.linear_model import RidgeCV

from ssdist._types import Floats
from ssdist.learners.additive import Additive
from ssdist.learners.forest import Forest, TreeInputs, grow_trees
from ssdist.learners.subsample import subsample_rows
from ssdist.learners.tabulated import LocationScaleLearner, fit_error_cdf
from ssdist.numerics.scaling import Standardizer, compute_normal_scores

# These trade fit time against effective_n. benchmarks/efficiency.py sets them.
_MAX_TREE_COLUMNS = 30
_MAX_RIDGE_ROWS = 2000
_TREE_COUNT = 32
_LARGE_ROW_COUNT = 2500  # from here on half as many trees are grown
_MAX_LEAF_COUNT = 2000
_TRIAL_TREE_COUNT = 16
_MIN_Z_STATISTIC = 2.3  # a one-sided 1% test


class _LocationAugmentedFeatures:
    """The most relevant columns, and the additive model's location as one more."""

    def __init__(self, additive: Additive, X: Floats) -> None:
        self.additive = additive
        location = additive.predict(X)  # the leave-one-out location would leak each row's label
        targets = np.column_stack([location, additive.residuals])
        self.inputs = TreeInputs(X, targets / (targets.std(axis=0) + 1e-12), _MAX_TREE_COLUMNS)
        self.training = self.append_location(X, location)

    def append_location(self, X: Floats, location: Floats) -> Floats:
        return np.column_stack([self.inputs(X), location.astype(np.float32)])


def _grow_bagged_trees(
    features: _LocationAugmentedFeatures, tree_count: int
) -> Iterator[tuple[Any, Floats]]:
    """Yield each tree of the residuals, with the out-of-bag prediction of the trees so far."""
    Z = features.training
    residuals = features.additive.residuals
    total = np.zeros(len(Z))
    counts = np.zeros(len(Z))
    leaf_size = max(2, len(Z) // _MAX_LEAF_COUNT)
    for tree, rows in grow_trees(Z, residuals, tree_count, leaf_size, "random", 0.7, rng=0):
        out_of_bag = np.delete(np.arange(len(Z)), rows)
        total[out_of_bag] += tree.value.ravel()[tree.apply(Z.take(out_of_bag, axis=0))]
        counts[out_of_bag] += 1
        yield tree, total / np.maximum(counts, 1)


def has_predictable_residuals(additive: Additive, X: Floats) -> bool:
    """Whether out-of-bag predictions of trees correlate with the residuals: a sequential test."""
    trees = _grow_bagged_trees(_LocationAugmentedFeatures(additive, X), _TRIAL_TREE_COUNT)
    for tree_count, (_, correction) in enumerate(trees, 1):
        products = correction * additive.residuals
        z_statistic = products.sum() / (np.linalg.norm(products) + 1e-300)
        futility_bound = _MIN_Z_STATISTIC * tree_count / _TRIAL_TREE_COUNT - 0.3
        if tree_count % 4 == 0 and not futility_bound < z_statistic < _MIN_Z_STATISTIC + 0.5:
            break
    return bool(z_statistic > _MIN_Z_STATISTIC)


class ResidualTrees(LocationScaleLearner):
    """The additive model with its location corrected by extremely randomized trees."""

    name = "trees"

    def __init__(self, additive: Additive, X: Floats) -> None:
        self._features = _LocationAugmentedFeatures(additive, X)
        self._transform = additive._transform
        residuals = additive.residuals
        tree_count = _TREE_COUNT if len(X) < _LARGE_ROW_COUNT else _TREE_COUNT // 2
        trees, corrections = zip(*_grow_bagged_trees(self._features, tree_count), strict=True)
        self._trees = [(tree, tree.value.ravel()) for tree in trees]
        correction = corrections[-1]
        slope = correction @ residuals / (correction @ correction + 1e-300)
        self._step_size = np.clip(slope, 0.3, 1.5)
        errors = (residuals - self._step_size * correction) / additive.spread
        self._build_lookup_table(
            additive.held_out + residuals, additive.spread, fit_error_cdf(errors)
        )

    def _predict_location_scale(self, X: Floats) -> tuple[Floats, Floats]:
        location, scale = self._features.additive._predict_location_scale(X)
        Z = self._features.append_location(X, location)
        correction = sum(values[tree.apply(Z)] for tree, values in self._trees)
        return location + self._step_size / len(self._trees) * correction, scale


class LocationForest(Forest):
    """A small distributional forest that can also split on the additive model's location."""

    def __init__(self, additive: Additive, X: Floats, y: Floats) -> None:
        super().__init__(trees=16, leaf_size=max(8, len(y) // 500))
        self._features = _LocationAugmentedFeatures(additive, X)
        self.fit(self._features.training.astype(float), y)

    def _encode(self, X: Floats) -> Floats:
        location = self._features.additive.predict(X)
        return self._inputs(self._features.append_location(X, location).astype(float))


class DenseRidge:
    """Ridge regression of normal scores on every column, for dense, weak signals.

    Attributes
    ----------
    held_out : (n,)
        Leave-one-out predictions at the best penalty.
    r_squared : float
        The fraction of the variance that they explain.
    """

    def __init__(self, X: Floats, y: Floats) -> None:
        rows = subsample_rows(len(y), _MAX_RIDGE_ROWS)
        X = X[rows]
        self.y = y[rows]
        target = np.interp(self.y, *compute_normal_scores(y))
        target -= target.mean()
        self._inputs = Standardizer.fit(X)
        Z = self._inputs(X)
        if not Z.shape[1]:
            self.held_out = np.zeros(len(Z))
            self.r_squared = 0.0
            self._coef = np.zeros(0)
            return
        penalties = Z.shape[1] * np.geomspace(0.01, 100, 13)
        # With a scorer, cv_results_ holds the leave-one-out predictions, not their errors.
        ridge = RidgeCV(penalties, scoring="neg_mean_squared_error", store_cv_results=True)
        ridge.fit(Z, target)
        self.held_out = ridge.cv_results_[:, np.searchsorted(penalties, ridge.alpha_)]
        self.r_squared = 1 - np.var(target - self.held_out) / (target.var() + 1e-300)
        self._coef = ridge.coef_

    def predict(self, X: Floats) -> Floats:
        return self._inputs(X) @ self._coef
