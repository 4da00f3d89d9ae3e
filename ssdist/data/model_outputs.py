"""The columns that `ssdist.evaluate` assesses: each model's predictions and scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Floats, Ints
from ssdist.data.classes import (
    encode_classes,
    locate_classes,
    match_names,
    sums_to_one,
)
from ssdist.data.columns import LevelReader, NumberReader, learn_reader
from ssdist.data.dataset import Dataset
from ssdist.data.formula import check_column
from ssdist.data.predictions import NumericReaders, PredictedClassReader, ScoreReader, read_matrix
from ssdist.data.values import format_examples

# Whole numbers with up to this many values are classes, unless ``kind`` says otherwise.
MAX_CODED_CLASS_COUNT = 20
_MAX_MODEL_COUNT = 50

# One column, one for each class in order, or one for each class by name
ScoreColumns = str | Sequence[str] | Mapping[Any, str]


@dataclass(frozen=True)
class ModelColumns:
    """One model's column of predictions and its columns of scores. It may lack either.

    Attributes
    ----------
    score_classes : sequence
        The class of each score, from `assign_score_classes`; empty for a single score.
    """

    prediction: str | None
    score: ScoreColumns | None
    score_classes: Sequence[Any] = ()

    @property
    def score_columns(self) -> list[str]:
        score = self.score or ()
        return list(score.values() if isinstance(score, Mapping) else np.ravel(score).tolist())

    @property
    def columns(self) -> list[str]:
        if self.prediction is None:
            return self.score_columns
        return [self.prediction, *self.score_columns]

    @property
    def name(self) -> str:
        return self.columns[0]


def list_models(prediction: Any, score: Any, data: pd.DataFrame) -> list[ModelColumns]:
    """Pair the arguments of `ssdist.evaluate`, and check that they name columns."""
    score = list(score) if isinstance(score, pd.Index | tuple) else score
    if prediction is None and score is None:
        raise TypeError("evaluate needs prediction= or score=, naming columns of data")
    if isinstance(prediction, list | tuple | pd.Index):
        scores = [None] * len(prediction) if score is None else score
        if not isinstance(scores, list) or len(scores) != len(prediction):
            raise ValueError(
                f"score must be a list with an entry for each of the {len(prediction)} "
                f"predictions; got {score!r}"
            )
        models = list(map(ModelColumns, prediction, scores, strict=True))
    elif isinstance(prediction, str | None):
        models = [ModelColumns(prediction, score)]
    else:
        raise TypeError(
            f"prediction must name columns of data, not be a {type(prediction).__name__}"
        )
    for model in models:
        if not isinstance(model.score, str | list | tuple | Mapping | None) or not model.columns:
            raise TypeError(
                f"score must name columns of data, not be a {type(model.score).__name__}"
            )
        for name in model.columns:
            check_column(name, data.columns, "prediction" if name == model.prediction else "score")
    if not 0 < len({model.name for model in models}) == len(models) <= _MAX_MODEL_COUNT:
        raise ValueError(
            f"prediction must list 1 to {_MAX_MODEL_COUNT} distinct columns; got {prediction!r}"
        )
    return models


def append_model_terms(
    formula: str, models: Sequence[ModelColumns], data: pd.DataFrame, *, is_categorical: bool
) -> str:
    """Make the models' columns covariates."""
    terms = [f"Q({name!r})" for model in models for name in model.score_columns]
    for name in filter(None, (model.prediction for model in models)):
        # Predicted classes are read only as levels, so that "error" may occur among numbers.
        if not is_categorical:
            terms.append(f"Q({name!r})")
        if is_categorical or 2 < data[name].iloc[:10_000].nunique() <= MAX_CODED_CLASS_COUNT:
            terms.append(f"C(Q({name!r}))")
    return " + ".join([formula, *terms])


def read_labeled_classes(dataset: Dataset, model: ModelColumns) -> Ints:
    """The code of the predicted class on each labeled row; -1 if it is no class."""
    return make_class_reader(dataset, model).read(dataset.frame)


def read_labeled_scores(dataset: Dataset, model: ModelColumns) -> Floats:
    """The (labels, scores) matrix of the model's score columns, in their own order."""
    return read_matrix(_learn_readers(dataset, model.score_columns), dataset.frame)


def find_named_classes(levels: Sequence[Any], names: Sequence[str]) -> list[str]:
    """The class in each of ``names``, such as "p_news" and "p_sport"; empty if one has none."""
    for columns in match_names(levels, names):
        codes = encode_classes(levels, list(columns))
        # "p0", "p1" and "p2" for the classes 1, 2 and 3 are positions, and name no classes.
        if len(columns) == len(names) and (codes >= 0).sum() == min(len(levels), len(names)):
            return sorted(columns, key=lambda level: names.index(columns[level]))
    return []


def assign_score_classes(
    dataset: Dataset,
    models: Sequence[ModelColumns],
    labels: Sequence[Any],
    sorted_classes: Sequence[Any],
) -> list[ModelColumns]:
    """Set ``score_classes`` from a dict's keys, column names, ``labels`` or ``sorted_classes``."""
    assigned = []
    for model in models:
        if isinstance(model.score, Mapping):
            model = replace(model, score_classes=list(model.score))
        elif model.score and (scores := read_labeled_scores(dataset, model)).shape[1] > 1:
            is_binary_list = isinstance(model.score, list) and len(sorted_classes) == 2
            if is_binary_list and model.prediction is None and not sums_to_one(scores):
                # These are several models' scores of the positive class.
                assigned += [ModelColumns(None, x) for x in dict.fromkeys(model.score_columns)]
                continue
            by_position = labels if len(labels) == scores.shape[1] else sorted_classes
            by_name = find_named_classes(sorted_classes, model.score_columns)
            model = replace(model, score_classes=by_name or by_position)
        assigned.append(model)
    return assigned


def make_class_reader(dataset: Dataset, model: ModelColumns) -> PredictedClassReader:
    """A reader of the model's predicted classes."""
    return PredictedClassReader(LevelReader(model.name, dataset.levels), allows_missing=False)


def make_number_reader(dataset: Dataset, name: str) -> ScoreReader:
    """A reader of one column as it is, as a (rows, 1) matrix."""
    return ScoreReader(_learn_readers(dataset, [name]), np.zeros(1, np.intp), allows_missing=False)


def make_score_reader(dataset: Dataset, model: ModelColumns, positive: int | None) -> ScoreReader:
    """A reader of one score for each class, or of the confidence in the predicted class."""
    levels = dataset.levels
    classes = model.score_classes
    readers = _learn_readers(dataset, model.score_columns)
    width = read_matrix(readers, dataset.frame).shape[1]
    if not classes and positive is not None:
        classes = [levels[positive]]
    elif not classes and model.prediction is not None:
        return make_number_reader(dataset, readers[0].name)
    sources = locate_classes(levels, classes)
    is_complete = (sources < 0).sum() <= 1 or (positive is not None and sources[positive] >= 0)
    if len(classes) != width or not is_complete:
        raise ValueError(
            f"score {format_examples(model.score_columns)} has {width} columns for the "
            f"{len(levels)} classes {format_examples(levels)}; pass labels= with the class of each "
            "column, a dict from each class to its column, or one column with positive="
        )
    return ScoreReader(readers, sources, allows_missing=False)


def _learn_readers(dataset: Dataset, names: list[str]) -> NumericReaders:
    """Readers of columns that must hold numbers, even if they look like levels."""
    readers = [learn_reader(dataset.frame[name]) for name in names]
    return [NumberReader(x.name) if isinstance(x, LevelReader) else x for x in readers]
