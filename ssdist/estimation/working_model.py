"""Cross-fitted stacks of models, and the working model of a numeric response."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ssdist._types import Floats
from ssdist.learners.protocol import Learner, evaluate_cdf, project_cdf, sum_cdf
from ssdist.learners.registry import wrap_learner_errors
from ssdist.numerics.quantile_bins import QuantileBins


@dataclass(frozen=True)
class CrossFittedStack[Model]:
    """For each name, the model of each fold, and its weight.

    The fold None stands for a single model that was fitted to all labels.
    """

    models: dict[str, list[Model]]
    stack: dict[str, float]

    @property
    def is_used(self) -> bool:
        """Whether any model has a weight."""
        return any(self.stack.values())

    def accumulate(
        self, total: Floats, fold: int | None, evaluate: Callable[[Model], Floats]
    ) -> Floats:
        """Add each weight times ``evaluate(model)`` to ``total``, and return that."""
        for name, weight in self.stack.items():
            if weight:
                with wrap_learner_errors(name, fold):
                    total += weight * evaluate(self.models[name][fold or 0])
        return total


@dataclass(frozen=True)
class WorkingModel(CrossFittedStack[Learner]):
    """Learners whose stacked conditional CDF G is evaluated at the ``knots``."""

    knots: Floats

    def evaluate(self, X: Floats, fold: int | None) -> Floats:
        """G for each row, (rows, knots)."""
        G = np.zeros((len(X), len(self.knots)))
        return self.accumulate(G, fold, lambda model: evaluate_cdf(model, X, self.knots))

    def compute_total(self, X: Floats, fold: int, weights: Floats) -> Floats:
        """The weighted sum of G over the rows."""
        total = np.zeros(len(self.knots))
        return self.accumulate(total, fold, lambda model: sum_cdf(model, X, self.knots, weights))

    def project(self, X: Floats, fold: int, coefficients: Floats) -> Floats:
        """G times ``coefficients`` (knots,) for each row, such as a conditional mean."""
        return self.accumulate(
            np.zeros(len(X)), fold, lambda model: project_cdf(model, X, self.knots, coefficients)
        )


@dataclass(frozen=True)
class BinnedWorkingModel(WorkingModel):
    """A model of one covariate as a lookup table, so that a block reduces to a histogram.

    Labeled and unlabeled rows are rounded alike, so the rounding causes no bias.

    Attributes
    ----------
    tables : list of (bins, knots)
        Each fold's stacked G at the centers of the bins, and last their mean, at ``ALL_FOLDS``.
    """

    bins: QuantileBins
    tables: list[Floats]

    def evaluate(self, X: Floats, fold: int | None) -> Floats:
        return self.tables[fold or 0][self.bins.assign(X[:, 0])]

    def compute_total(self, X: Floats, fold: int, weights: Floats) -> Floats:
        return self.bins.sum_weights(X[:, 0], weights) @ self.tables[fold]

    def project(self, X: Floats, fold: int, coefficients: Floats) -> Floats:
        return (self.tables[fold] @ coefficients)[self.bins.assign(X[:, 0])]


def make_null_model(row_count: int) -> tuple[WorkingModel, Floats]:
    """The working model of the labels alone, and its empty predictions."""
    return WorkingModel({}, {}, np.empty(0)), np.empty((row_count, 0))
