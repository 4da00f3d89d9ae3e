"""The cross-fitted working model, evaluated at the knots."""

from dataclasses import dataclass

import numpy as np

from ssdist._types import Floats
from ssdist.data.blocks import Block
from ssdist.learners.protocol import Learner, evaluate_cdf, project_cdf, sum_cdf
from ssdist.learners.registry import wrap_learner_errors
from ssdist.numerics.quantile_bins import QuantileBins


@dataclass(frozen=True)
class WorkingModel:
    """Each fold's learners, and the stack weights that combine them into one G at the knots."""

    knots: Floats
    models: dict[str, list[Learner]]
    stack: dict[str, float]

    @property
    def is_used(self) -> bool:
        """Whether any learner has a weight."""
        return any(self.stack.values())

    @property
    def averages_folds(self) -> bool:
        """As in `ControlVariate`."""
        return not self.is_used

    def evaluate(self, block: Block, fold: int) -> Floats:
        """G for each row, (rows, knots)."""
        G = np.zeros((len(block), len(self.knots)))
        for name, weight in self.stack.items():
            if weight:
                with wrap_learner_errors(name, fold):
                    G += weight * evaluate_cdf(self.models[name][fold], block.X, self.knots)
        return G

    def compute_total(self, block: Block, fold: int) -> Floats:
        """The weighted sum of G over the rows."""
        total = np.zeros(len(self.knots))
        for name, weight in self.stack.items():
            if weight:
                with wrap_learner_errors(name, fold):
                    model = self.models[name][fold]
                    total += weight * sum_cdf(model, block.X, self.knots, block.weights)
        return total

    def project(self, block: Block, fold: int, coefficients: Floats) -> Floats:
        """G times ``coefficients`` (knots,) for each row, such as a conditional mean."""
        result = np.zeros(len(block))
        for name, weight in self.stack.items():
            if weight:
                with wrap_learner_errors(name, fold):
                    model = self.models[name][fold]
                    result += weight * project_cdf(model, block.X, self.knots, coefficients)
        return result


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

    @property
    def averages_folds(self) -> bool:
        return True

    def evaluate(self, block: Block, fold: int) -> Floats:
        return self.tables[fold][self.bins.assign(block.X[:, 0])]

    def compute_total(self, block: Block, fold: int) -> Floats:
        return self.bins.sum_weights(block.X[:, 0], block.weights) @ self.tables[fold]

    def project(self, block: Block, fold: int, coefficients: Floats) -> Floats:
        return (self.tables[fold] @ coefficients)[self.bins.assign(block.X[:, 0])]


def make_null_model(row_count: int) -> tuple[WorkingModel, Floats]:
    """The working model of the labels alone, and its empty predictions."""
    return WorkingModel(np.empty(0), {}, {}), np.empty((row_count, 0))
