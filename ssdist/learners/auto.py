"""The default learner: a stack whose members are chosen by one trial fit."""

from typing import Any

import numpy as np

from ssdist._types import Floats
from ssdist.learners.additive import Additive
from ssdist.learners.index import Index
from ssdist.learners.residual_models import (
    DenseRidge,
    LocationForest,
    ResidualTrees,
    has_predictable_residuals,
)
from ssdist.learners.subsample import subsample_rows
from ssdist.learners.term_search import MAX_RIDGE_COLUMN_COUNT
from ssdist.learners.univariate import UnivariateSpline

# These trade fit time against effective_n. benchmarks/efficiency.py sets them.
_MIN_TREE_ROW_COUNT = 150
_MIN_SPLINE_ROW_COUNT = 500
_MAX_TRIAL_ROW_COUNT = 5000
_MAX_TRAINING_ROW_COUNT = 100_000  # also bounds memory
_MIN_POINT_MASS = 0.1


def is_univariate(X: Floats) -> bool:
    """Whether `AutoStack` fits `UnivariateSpline` in place of the additive model."""
    return X.shape[1] == 1 and len(X) >= _MIN_SPLINE_ROW_COUNT


class AutoStack:
    """The additive model and its index, plus the members that a trial fit shows to be useful."""

    def __init__(self, X: Floats, y: Floats) -> None:
        self.uses_spline = is_univariate(X)
        rows = subsample_rows(len(y), _MAX_TRIAL_ROW_COUNT)
        X = X[rows]
        y = y[rows]
        self.uses_trees = self.uses_forest = self.uses_ridge = False
        is_wide = X.shape[1] > min(MAX_RIDGE_COLUMN_COUNT, len(y) // 2)
        if self.uses_spline or (len(y) < _MIN_TREE_ROW_COUNT and not is_wide):
            return
        additive = Additive().fit(X, y)
        if is_wide:
            r_squared = DenseRidge(X, y).r_squared
            self.uses_ridge = r_squared > max(0.8 * (1 - additive.residuals.var()), 0.02)
        if len(y) >= _MIN_TREE_ROW_COUNT:
            self.uses_trees = has_predictable_residuals(additive, X)
            # The probability of a point mass often depends on other columns than the location.
            has_point_mass = np.unique(y, return_counts=True)[1].max() > _MIN_POINT_MASS * len(y)
            self.uses_forest = X.shape[1] > 1 and bool(has_point_mass)

    def fit(self, X: Floats, y: Floats) -> dict[str, Any]:
        """Fit the members to one fold's training rows, and return them by name."""
        rows = subsample_rows(len(y), _MAX_TRAINING_ROW_COUNT)
        X = X[rows]
        y = y[rows]
        if self.uses_spline:
            # The spline's transformation needs two distinct values.
            model = (UnivariateSpline() if np.ptp(y) else Additive()).fit(X, y)
            return {"spline": model, "index": Index().calibrate(model, model.held_out, y)}
        additive = Additive().fit(X, y)
        fitted: dict[str, Any] = {"additive": additive}
        fitted["index"] = Index().calibrate(additive, additive.held_out, y)
        if self.uses_trees:
            fitted["trees"] = ResidualTrees(additive, X)
        if self.uses_forest:
            fitted["forest"] = LocationForest(additive, X, y)
        if self.uses_ridge:
            ridge = DenseRidge(X, y)
            fitted["ridge"] = Index().calibrate(ridge, ridge.held_out, ridge.y)
        return fitted
