"""The cross-fitted working model of a categorical response."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.data.blocks import Block
from ssdist.design.domain import Domain
from ssdist.estimation.crossfit import CrossFitter
from ssdist.estimation.stacking import compute_stack_weights
from ssdist.estimation.working_model import CrossFittedStack
from ssdist.learners.classifiers import UnchangedPrediction, make_classifiers
from ssdist.learners.registry import wrap_learner_errors


@dataclass(frozen=True)
class ClassModel(CrossFittedStack[Any]):
    """Each fold's classifiers, and the stack weights that combine them.

    Attributes
    ----------
    prediction_indices : sequence of int
        Which of a block's ``predictions`` predict this response.
    offset : (classes,)
        Stacking scales the probabilities. This restores their means, and their sum of 1.
    """

    prediction_indices: Sequence[int]
    offset: Floats

    def predict(self, block: Block, fold: int) -> Floats:
        """The (rows, classes) probabilities, which may lie slightly outside [0, 1]."""
        predictions = [block.predictions[index] for index in self.prediction_indices]
        P = np.tile(self.offset, (len(block), 1))
        return self.accumulate(P, fold, lambda model: model.predict_proba(block.X, predictions))


def fit_class_model(
    fitter: CrossFitter,
    domain: Domain,
    indicators: Floats,
    prediction_indices: Sequence[int],
    is_conditional: bool,
) -> tuple[ClassModel, Floats]:
    """The stacked model of the (n, classes) ``indicators``, and its out-of-fold probabilities.

    ``is_conditional`` asks for a model that is calibrated within any subset of the rows, as
    precision needs, and not for the least variance of the overall proportions.
    """
    labeled = fitter.dataset.labeled
    settings = fitter.settings
    rows = domain.rows
    codes = indicators.argmax(axis=1)
    class_count = indicators.shape[1]
    reader = fitter.dataset.reader
    factories: dict[str, Callable[[], Any]] = {}
    if labeled.X.shape[1]:
        factories = make_classifiers(settings.learners, class_count, reader.encoder.names)
    for position, index in enumerate(prediction_indices if settings.tune else ()):
        name = f"{reader.predictions[index].name} unchanged"
        factories[name] = partial(UnchangedPrediction, position, class_count)

    def select(subset: Ints) -> tuple[Floats, list[Any]]:
        return labeled.X[subset], [labeled.predictions[i][subset] for i in prediction_indices]

    out_of_fold = np.zeros((len(factories), *indicators.shape))
    population = domain.population_rows

    def fit_fold(training: Ints, fold: int) -> tuple[list[Any], Ints, Floats]:
        held_out = population[fitter.folds.labeled[population] == fold]
        fitted = []
        probabilities = np.empty((len(factories), len(held_out), class_count))
        for index, (name, factory) in enumerate(factories.items()):
            with wrap_learner_errors(name, fold):
                fitted.append(factory().fit(*select(training), codes[training]))
                if len(held_out):
                    probabilities[index] = fitted[index].predict_proba(*select(held_out))
        return fitted, held_out, probabilities

    models: dict[str, list[Any]] = {name: [] for name in factories}
    for fitted, held_out, probabilities in fitter.map_folds(fit_fold, domain):
        out_of_fold[:, held_out] = probabilities
        for name, model in zip(factories, fitted, strict=True):
            models[name].append(model)

    row_weights = np.ones(len(rows)) if is_conditional else fitter.variance_weights[rows]
    weights = np.full(len(factories), 1 / max(len(factories), 1))
    if settings.tune and factories:
        # Each class counts by its standard deviation, between equal and absolute importance.
        frequencies = (indicators[rows].sum(axis=0) + 3) / (len(rows) + 6)
        scale = (frequencies * (1 - frequencies)) ** -0.25
        targets = indicators[rows] * scale
        candidates = out_of_fold[:, rows] * scale
        stack_on = partial(compute_stack_weights, weights=row_weights, groups=labeled.group[rows])
        if is_conditional and settings.anchors_class_stack:
            # Shrink toward the best model; the class frequencies take its place as a candidate.
            best = (targets - candidates).var(axis=1).sum(axis=1).argmin()
            anchor = candidates[best].copy()
            candidates[best] = 0
            weights = stack_on(targets - anchor, candidates - anchor)
            # A negative weight on out-of-fold values would recover each row's own label.
            total = max(weights.sum(), 1)
            weights[best] = total - weights.sum()
            weights /= total
        else:
            weights = stack_on(targets, candidates)
    P = np.tensordot(weights, out_of_fold, 1)
    offset = np.average(indicators[rows] - P[rows], axis=0, weights=np.sqrt(row_weights))
    stack = dict(zip(factories, weights.tolist(), strict=True))
    return ClassModel(models, stack, prediction_indices, offset), P + offset
