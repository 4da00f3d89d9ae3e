"""From the ``learner=`` argument to models of class probabilities.

Each has ``fit(X, predictions, codes)`` and ``predict_proba(X, predictions)``, like `Multinomial`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.learners.adapters import clone_estimator, fit_classifier, fit_clone
from ssdist.learners.index import Index
from ssdist.learners.multinomial import Multinomial, convert_to_probabilities
from ssdist.learners.protocol import evaluate_cdf, get_learner_name


def make_classifiers(
    members: Sequence[Any], class_count: int, feature_names: Sequence[str]
) -> dict[str, Callable[[], Any]]:
    """For each member of the stack, by name, a function that returns it unfitted."""
    factories: dict[str, Callable[[], Any]] = {}
    for member in members:
        name = Multinomial.name if isinstance(member, str) else get_learner_name(member)
        name = f"{name} {len(factories) + 1}" if name in factories else name
        if isinstance(member, str):
            factories[name] = partial(Multinomial, class_count)
        elif isinstance(member, Index) and hasattr(member.regressor, "predict_proba"):
            factories[name] = partial(_Classifier, member.regressor, class_count)
        else:
            factories[name] = partial(_OneVersusRest, member, class_count, feature_names)
    return factories


@dataclass(frozen=True)
class UnchangedPrediction:
    """An existing prediction as it is, which no fitted model beats when it is nearly perfect."""

    position: int
    class_count: int

    def fit(self, X: Floats, predictions: Sequence[Any], codes: Ints) -> UnchangedPrediction:
        return self

    def predict_proba(self, X: Floats, predictions: Sequence[Any]) -> Floats:
        return convert_to_probabilities(predictions[self.position], self.class_count)


class _Classifier:
    """A scikit-learn classifier. A class that its training rows lack has probability 0."""

    def __init__(self, estimator: Any, class_count: int) -> None:
        self.estimator = clone_estimator(estimator)
        self.class_count = class_count

    def fit(self, X: Floats, predictions: Sequence[Any], codes: Ints) -> _Classifier:
        self._classes = fit_classifier(self.estimator, X, codes)
        return self

    def predict_proba(self, X: Floats, predictions: Sequence[Any]) -> Floats:
        P = np.zeros((len(X), self.class_count))
        P[:, self._classes] = (
            self.estimator.predict_proba(X.copy()) if self._classes[1:].size else 1
        )
        if not np.isfinite(P).all():
            raise ValueError("predict_proba(X) returned NaN or infinite values")
        return P


@dataclass
class _OneVersusRest:
    """A model of a distribution, fitted to the indicator of each class."""

    learner: Any
    class_count: int
    feature_names: Sequence[str]

    def fit(self, X: Floats, predictions: Sequence[Any], codes: Ints) -> _OneVersusRest:
        self.learners = {
            code: fit_clone(self.learner, X, (codes == code).astype(float), self.feature_names)
            for code in np.unique(codes)
        }
        return self

    def predict_proba(self, X: Floats, predictions: Sequence[Any]) -> Floats:
        P = np.zeros((len(X), self.class_count))
        for code, learner in self.learners.items():
            P[:, code] = 1 - evaluate_cdf(learner, X, np.array([0.5]))[:, 0]
        return convert_to_probabilities(P, self.class_count)
