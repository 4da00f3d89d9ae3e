"""Estimands of a categorical response: its proportions, and the metrics of classifiers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ssdist._types import Floats
from ssdist.data.classes import detect_class_predictions
from ssdist.data.dataset import Dataset
from ssdist.data.model_outputs import ModelColumns, make_class_reader, make_score_reader
from ssdist.design.domain import Domain
from ssdist.design.labeling import get_known_label_prob
from ssdist.estimands.metrics import (
    AucInfluence,
    ConfusionCells,
    ErrorCounts,
    OrdinalProducts,
    Scores,
)
from ssdist.estimands.moments import MomentEstimand, Term, select_features
from ssdist.estimands.products import ProductTerms
from ssdist.estimation.class_model import fit_class_model

MAX_CONFUSION_CLASS_COUNT = 30
MAX_CONFUSION_SIZE = 20_000_000  # labels times cells, in all models


def make_class_estimand(
    dataset: Dataset,
    prediction_indices: Sequence[int],
    domains: Sequence[Domain],
    terms: Sequence[Term] = (select_features,),
) -> MomentEstimand:
    """The means of ``terms`` of the class indicators; by default, the proportions."""
    indicators = _build_indicators(dataset)
    fit_model = partial(
        fit_class_model,
        indicators=indicators,
        prediction_indices=prediction_indices,
        is_conditional=len(terms) > 1,
    )
    return MomentEstimand(dataset.labeled, indicators, terms, fit_model, domains)


def make_rank_products(class_count: int) -> ProductTerms:
    """The products of two ranks from 0, which need no scaling."""
    return ProductTerms((), np.zeros(2), np.ones(2), np.zeros(2), np.full(2, class_count - 1))


def _build_indicators(dataset: Dataset) -> Floats:
    return np.eye(len(dataset.reader.response.levels or ()))[dataset.y.astype(np.intp)]


@dataclass(frozen=True)
class ClassifierTerms:
    """Where one classifier's terms are among those of the estimand.

    Attributes
    ----------
    indices : dict
        The index of each term that it has: counts, cells, ranks, auc, brier and calibration.
    events, scores : (n, events)
        As from `Scores.select` on the labeled rows; without columns if it has no scores.
    """

    name: str
    indices: dict[str, int]
    events: Floats
    scores: Floats


def make_classifier_estimand(
    dataset: Dataset,
    models: Sequence[ModelColumns],
    positive: int | None,
    domains: Sequence[Domain],
    is_ordered: bool = False,
) -> tuple[Dataset, MomentEstimand, list[ClassifierTerms]]:
    """One estimand for all the classifiers, and the data set whose blocks have their outputs."""
    truth = _build_indicators(dataset)
    weights = dataset.labeled.weights
    weights = weights / get_known_label_prob(dataset)
    class_count = truth.shape[1]
    has_cells = class_count <= MAX_CONFUSION_CLASS_COUNT and (
        truth.size * class_count * len(models) <= MAX_CONFUSION_SIZE
    )
    terms: list[Term] = [select_features]
    classifiers = []
    for model in models:
        named: dict[str, Term] = {}
        prediction_index = None
        events = truth[:, :0]
        values = truth[:, :0]
        if model.prediction is not None:
            prediction_index = len(dataset.reader.predictions)
            dataset = dataset.add_predictions([make_class_reader(dataset, model)])
            named["counts"] = ErrorCounts(prediction_index)
            named |= {"cells": ConfusionCells(prediction_index)} if has_cells else {}
            if is_ordered:
                named["ranks"] = OrdinalProducts(prediction_index, make_rank_products(class_count))
        if model.score is not None:
            reader = make_score_reader(dataset, model, positive)
            is_confidence = len(reader.sources) < class_count
            scores = Scores(
                len(dataset.reader.predictions),
                positive,
                prediction_index if is_confidence else None,
            )
            dataset = dataset.add_predictions([reader])
            events, values = scores.select(truth, dataset.labeled)
            named["auc"] = AucInfluence.from_labels(scores, truth, dataset.labeled, weights)
            if values.min() >= 0 and values.max() <= 1:
                named["brier"] = scores.compute_squared_error
                named["calibration"] = scores.compute_calibration_bins
        indices = {name: len(terms) + index for index, name in enumerate(named)}
        classifiers.append(ClassifierTerms(model.name, indices, events, values))
        terms += named.values()

    # Another model among the covariates, such as a stronger judge, is a prediction too.
    used = {name for model in models for name in model.columns}
    dataset = dataset.add_predictions(
        detect_class_predictions(dataset, used, adds_classes=False)[1]
    )
    predictions = dataset.labeled.predictions
    usable = [i for i, output in enumerate(predictions) if output.shape[1:] in ((), (class_count,))]
    return dataset, make_class_estimand(dataset, usable, domains, terms), classifiers
