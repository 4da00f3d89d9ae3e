"""Copies of users' estimators, and scikit-learn regressors and classifiers as one index."""

from copy import deepcopy
from typing import Any

import numpy as np
lazy from sklearn.base import clone, is_classifier

from ssdist._types import Floats

_MAX_CLASS_COUNT = 100


def clone_estimator(estimator: Any) -> Any:
    """An unfitted, seeded clone of a scikit-learn estimator; a deep copy of anything else."""
    copy = clone(estimator) if hasattr(estimator, "__sklearn_clone__") else deepcopy(estimator)
    if not (hasattr(copy, "get_params") and hasattr(copy, "set_params")):
        return copy
    for name, value in copy.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            copy.set_params(**{name: 0})
        elif hasattr(value, "get_n_splits") and getattr(value, "random_state", 0) is None:
            value.random_state = 0  # a cross-validation splitter, which has no get_params
    return copy


class EstimatorIndex:
    """A fitted clone, whose index is a regressor's prediction or a classifier's expected value.

    The estimator gets copies of its inputs, which it may overwrite.
    """

    def __init__(self, estimator: Any, X: Floats, y: Floats) -> None:
        self.estimator, self._classes = clone_estimator(estimator), None
        has_tags = hasattr(estimator, "__sklearn_tags__")
        if hasattr(estimator, "predict_proba") or (has_tags and is_classifier(estimator)):
            self._classes, y = np.unique(y, return_inverse=True)
            if len(self._classes) > _MAX_CLASS_COUNT:
                raise ValueError(
                    f"a classifier needs a response with at most {_MAX_CLASS_COUNT} values; "
                    f"got {len(self._classes):,}. Pass a regressor."
                )
            if len(self._classes) == 1:
                return
        self.estimator.fit(X.copy(order="K"), y.copy())

    def predict(self, X: Floats) -> Floats:
        """The index of each row."""
        index = np.ravel(self._call_estimator(X.copy(order="K"))).astype(float)
        if index.shape != (len(X),) or not np.isfinite(index).all():
            raise ValueError("predict(X) must return one finite number for each row")
        return index

    def _call_estimator(self, X: Floats) -> Any:
        estimator, classes = self.estimator, self._classes
        if classes is None:
            return estimator.predict(X)
        if len(classes) == 1:
            return np.full(len(X), classes[0])
        if hasattr(estimator, "predict_proba"):
            return estimator.predict_proba(X) @ classes
        if len(classes) == 2 and hasattr(estimator, "decision_function"):
            return estimator.decision_function(X)
        return classes[estimator.predict(X)]
