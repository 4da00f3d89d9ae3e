"""Copies of users' estimators, and scikit-learn regressors and classifiers as one index."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
lazy from sklearn.base import clone, is_classifier

from ssdist._types import Floats
from ssdist.data.values import format_examples, make_level_key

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


def fit_clone(learner: Any, X: Floats, y: Floats, feature_names: Sequence[str]) -> Any:
    """Fit a clone of ``learner`` to copies of the rows, which it may overwrite, and return it."""
    learner = clone_estimator(learner)
    if hasattr(learner, "feature_names"):
        learner.feature_names = list(feature_names)
    learner.fit(X.copy(order="K"), y.copy())
    return learner


def check_refittable(estimator: Any) -> None:
    """Raise TypeError if ``estimator``, or one nested in it, keeps an earlier fit when cloned."""
    for item in _iterate_nested(estimator):
        if hasattr(item, "__sklearn_clone__") and clone(item) is item:
            raise TypeError(
                f"learner holds a {type(item).__name__}, which is not refitted in each fold, so "
                "labels that it was trained on would leak. Pass the unfrozen estimator; or, if it "
                "was trained on other rows, pass its prediction as a covariate."
            )


def encode_class_weights(learner: Any, levels: Sequence[Any]) -> Any:
    """A copy whose ``class_weight`` dicts have the codes of ``levels`` in place of their names."""
    if not _list_class_weights(learner):
        return learner
    codes = {make_level_key(level): code for code, level in enumerate(levels)}
    learner = deepcopy(learner)
    for weights in _list_class_weights(learner):
        encoded = {codes[key]: w for x, w in weights.items() if (key := make_level_key(x)) in codes}
        if encoded:
            weights.clear()
            weights.update(encoded)
    return learner


def fit_classifier(estimator: Any, X: Floats, y: Floats) -> Floats:
    """Fit a clone to consecutive codes of ``y``, unless it has one class. Return the classes."""
    classes, codes = np.unique(y, return_inverse=True)
    for weights in _list_class_weights(estimator):
        if names := [key for key in weights if isinstance(key, str)]:
            raise ValueError(
                f"class_weight has {format_examples(names)}, and none of the response's classes; "
                "use the response's values as its keys"
            )
        encoded = {code: weights.get(value, 1) for code, value in enumerate(classes.tolist())}
        weights.clear()
        weights.update(encoded)
    if len(classes) > 1:
        estimator.fit(X.copy(order="K"), codes)
    return classes


def _list_class_weights(estimator: Any) -> list[dict[Any, float]]:
    """The distinct dicts that are a ``class_weight``, or a candidate for one in a search."""
    found: dict[int, dict[Any, float]] = {}
    for item in _iterate_nested(estimator):
        for name, value in item.items() if isinstance(item, dict) else ():
            if str(name).rpartition("__")[2] == "class_weight":
                candidates = value if isinstance(value, list | tuple) else [value]
                found |= {id(x): x for x in candidates if isinstance(x, dict)}
    return list(found.values())


def _iterate_nested(value: Any) -> Iterator[Any]:
    """Yield ``value``, and recursively its dict of parameters or its items."""
    if isinstance(value, type):
        return
    yield value
    if hasattr(value, "get_params"):
        yield from _iterate_nested(value.get_params())
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_nested(item)


class EstimatorIndex:
    """A fitted clone, whose index is a regressor's prediction or a classifier's expected value.

    The estimator gets copies of its inputs, which it may overwrite.
    """

    def __init__(self, estimator: Any, X: Floats, y: Floats) -> None:
        self.estimator = clone_estimator(estimator)
        self._classes = None
        has_tags = hasattr(estimator, "__sklearn_tags__")
        if hasattr(estimator, "predict_proba") or (has_tags and is_classifier(estimator)):
            if (class_count := len(np.unique(y))) > _MAX_CLASS_COUNT:
                raise ValueError(
                    f"a classifier needs a response with at most {_MAX_CLASS_COUNT} values; "
                    f"got {class_count:,}. Pass a regressor."
                )
            self._classes = fit_classifier(self.estimator, X, y)
        else:
            self.estimator.fit(X.copy(order="K"), y.copy())

    def predict(self, X: Floats) -> Floats:
        """The index of each row."""
        index = np.ravel(self._call_estimator(X.copy(order="K"))).astype(float)
        if index.shape != (len(X),) or not np.isfinite(index).all():
            raise ValueError("predict(X) must return one finite number for each row")
        return index

    def _call_estimator(self, X: Floats) -> Any:
        estimator = self.estimator
        classes = self._classes
        if classes is None:
            return estimator.predict(X)
        if len(classes) == 1:
            return np.full(len(X), classes[0])
        if hasattr(estimator, "predict_proba"):
            return estimator.predict_proba(X) @ classes
        if len(classes) == 2 and hasattr(estimator, "decision_function"):
            return estimator.decision_function(X)
        return classes[estimator.predict(X)]
