"""Control variates for a regression's scores: their expectation given what every row has."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.data.blocks import Block
from ssdist.estimands.equations import Equation
from ssdist.estimands.regressors import RegressorBasis
from ssdist.estimation.crossfit import CrossFitter
from ssdist.estimation.mean_predictors import (
    CellModel,
    LinearPredictor,
    MeanPredictor,
    fit_mean_candidates,
    predict_out_of_fold,
)
from ssdist.learners.protocol import CHUNK_ROWS

_NODE_COUNT = 16  # time in the pass against the smoothness of a quantile's expected score


class Imputation(NamedTuple):
    """One possible design of each row: its probability, and the expected scores given it."""

    probability: Floats | float
    X: Floats
    compute_scores: Callable[[Equation, Floats], Floats]


class ScoreModel(Protocol):
    """A cross-fitted model of whatever the unlabeled rows lack."""

    def iterate_imputations(self, block: Block, fold: int) -> Iterator[Imputation]: ...


@dataclass(frozen=True)
class MeanResponseModel:
    """A missing response as its predicted mean, which suffices where ψ is linear in it."""

    regressors: RegressorBasis
    predictor: MeanPredictor

    def iterate_imputations(self, block: Block, fold: int) -> Iterator[Imputation]:
        X = self.regressors.build_design(block.regressors)
        yield Imputation(1.0, X, partial(self._compute_scores, block, fold, X))

    def _compute_scores(
        self, block: Block, fold: int, X: Floats, equation: Equation, beta: Floats
    ) -> Floats:
        return equation.compute_scores(beta, X, self.predictor.predict(block, fold))


@dataclass(frozen=True)
class ShiftResponseModel(MeanResponseModel):
    """A missing response as its predicted mean plus one of ``residuals``, within ``limits``."""

    residuals: Floats
    limits: tuple[float, float]

    def _compute_scores(
        self, block: Block, fold: int, X: Floats, equation: Equation, beta: Floats
    ) -> Floats:
        mean = self.predictor.predict(block, fold)
        return average_scores(equation, beta, X, mean, self.residuals, self.limits)


@dataclass(frozen=True)
class CellResponseModel(MeanResponseModel):
    """A missing response as the working model's distribution."""

    predictor: CellModel

    def _compute_scores(
        self, block: Block, fold: int, X: Floats, equation: Equation, beta: Floats
    ) -> Floats:
        scores = np.empty_like(X)
        for start in range(0, len(X), CHUNK_ROWS):
            rows = np.arange(start, min(start + CHUNK_ROWS, len(X)))
            masses = self.predictor.predict_masses(block.take(rows), fold)
            scores[rows] = equation.integrate_scores(beta, X[rows], masses, self.predictor.values)
        return scores


def fit_response_models(
    fitter: CrossFitter, regressors: RegressorBasis, equation: Equation
) -> list[MeanResponseModel]:
    """The models of the response, where the design is known on every row."""
    y = fitter.dataset.y
    if equation.is_linear_in_response:
        return [MeanResponseModel(regressors, member) for member in fit_mean_candidates(fitter, y)]
    cell_model = CellModel.fit(fitter, y)
    if cell_model is None:
        return []
    models: list[MeanResponseModel] = [CellResponseModel(regressors, cell_model)]
    if fitter.settings.tune:
        linear = LinearPredictor.fit(fitter, y)
        residuals = compute_quantile_nodes(y - predict_out_of_fold(fitter, linear), _NODE_COUNT)
        models.append(ShiftResponseModel(regressors, linear, residuals, (y.min(), y.max())))
    return models


def average_scores(
    equation: Equation,
    beta: Floats,
    X: Floats,
    mean: Floats,
    residuals: Floats,
    limits: tuple[float, float],
) -> Floats:
    """The scores at ``mean`` plus each residual, clipped to ``limits``, averaged."""
    total = np.zeros_like(X)
    for residual in residuals:
        total += equation.compute_scores(beta, X, np.clip(mean + residual, *limits))
    return total / len(residuals)


def compute_quantile_nodes(values: Floats, count: int) -> Floats:
    """``count`` equally likely points that represent the distribution of ``values``."""
    return np.quantile(values, (np.arange(count) + 0.5) / count)


@dataclass(frozen=True)
class ScoreControl:
    """One model's expected scores, linearized to that model's own root on the labeled rows.

    Attributes
    ----------
    pilot, offset : (k,)
        The labeled-only coefficients, and the Newton step from them to that root.
    max_leverage : (folds,)
        A row with a larger squared norm is left out, as the model was trained on none like it.
    """

    model: ScoreModel
    equation: Equation
    pilot: Floats
    offset: Floats
    max_leverage: Floats

    def evaluate(self, block: Block, fold: int) -> Floats:
        """The control variate, (rows, k)."""
        total = np.zeros((len(block), len(self.pilot)), order="F")
        for probability, X, compute_scores in self.model.iterate_imputations(block, fold):
            slope = self.equation.compute_working_weights(self.pilot, X) * (X @ self.offset)
            scores = compute_scores(self.equation, self.pilot) - X * slope[:, None]
            total += scores * np.reshape(self._trim(probability, X, fold), (-1, 1))
        return total

    def sum_gram(self, block: Block, fold: int) -> Floats:
        """Minus the derivative of ``block.weights @ evaluate`` in ``offset``, (k, k)."""
        gram = np.zeros((len(self.pilot),) * 2)
        for probability, X, _ in self.model.iterate_imputations(block, fold):
            weights = block.weights * self._trim(probability, X, fold)
            gram += (X.T * (weights * self.equation.compute_working_weights(self.pilot, X))) @ X
        return gram

    def _trim(self, probability: Floats | float, X: Floats, fold: int) -> Floats | float:
        if self.max_leverage[fold] == np.inf:
            return probability
        return probability * (np.einsum("ij,ij->i", X, X) <= self.max_leverage[fold])


@dataclass(frozen=True)
class ScoreControlVariates:
    """Several `ScoreControl` side by side, with the folds of the labeled rows."""

    members: Sequence[ScoreControl]
    coefficient_count: int
    labeled_folds: Ints

    @property
    def width(self) -> int:
        return self.coefficient_count * len(self.members)

    @property
    def unbounded_width(self) -> int:
        return self.width

    def evaluate(self, block: Block, fold: int) -> Floats:
        parts = [member.evaluate(block, fold).T for member in self.members]
        return np.concatenate([np.empty((0, len(block))), *parts]).T

    def aggregate(self, block: Block, fold: int) -> tuple[Floats, Floats]:
        values = self.evaluate(block, fold)
        return block.weights @ values, values

    def sum_statistics(self, block: Block, fold: int) -> Floats:
        """The weight of the rows, then each member's flattened Gram matrix."""
        grams = (member.sum_gram(block, fold).ravel() for member in self.members)
        return np.concatenate([[block.weights.sum()], *grams])

    def average_grams(self, statistics: Floats) -> Floats:
        """The mean Gram matrices (members, k, k), from a sum of `sum_statistics`."""
        return statistics[1:].reshape(-1, *(self.coefficient_count,) * 2) / statistics[0]

    def average_labeled_grams(self, labeled: Block, weights: Floats) -> Floats:
        """The same over the labeled rows, with ``weights``."""
        parts = self._split_folds(replace(labeled, weights=weights))
        sums = [self.sum_statistics(block, fold) for fold, _, block in parts]
        return self.average_grams(np.sum(sums, axis=0))

    def evaluate_labeled(self, labeled: Block) -> Floats:
        """The out-of-fold values, (members, labels, k)."""
        values = np.empty((len(self.members), len(labeled), self.coefficient_count))
        for fold, rows, block in self._split_folds(labeled):
            for member, member_values in zip(self.members, values, strict=True):
                member_values[rows] = member.evaluate(block, fold)
        return values

    def center(self, labeled: Block, weights: Floats) -> ScoreControlVariates:
        """Move each member's offset so that its labeled mean with ``weights`` is 0."""
        means = weights @ self.evaluate_labeled(labeled)
        inverses = invert_grams(self.average_labeled_grams(labeled, weights))
        members = [
            replace(member, offset=member.offset + inverse @ mean)
            for member, inverse, mean in zip(self.members, inverses, means, strict=True)
        ]
        return replace(self, members=members)

    def _split_folds(self, labeled: Block) -> Iterator[tuple[int, Ints, Block]]:
        for fold in np.unique(self.labeled_folds).tolist():
            rows = np.flatnonzero(self.labeled_folds == fold)
            yield fold, rows, labeled.take(rows)


def invert_grams(grams: Floats) -> Floats:
    """Pseudo-inverses, since trimming can remove every row of a rare level."""
    scale = np.sqrt(np.maximum(np.diagonal(grams, axis1=1, axis2=2), 1e-12))
    scale = scale[:, :, None] * scale[:, None]
    return np.linalg.pinv(grams / scale, rtol=1e-11, hermitian=True) / scale
