"""The columns that `ssdist.evaluate` assesses: each model's predictions and scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ssdist.data.classes import (
    add_classes,
    encode_classes,
    invert_codes,
    list_predicted_levels,
    match_names,
)
from ssdist.data.columns import LevelReader, NumberReader, VectorReader, learn_reader
from ssdist.data.dataset import Dataset
from ssdist.data.formula import missing_column, split_formula
from ssdist.data.predictions import PredictedClassReader, ScoreReader
from ssdist.data.response import MAX_CLASS_COUNT, CategoricalResponse, NumericResponse
from ssdist.data.values import format_examples, level_key, normalize_level_key, parse_number

# Whole numbers with up to this many values are classes, unless ``kind`` says otherwise.
MAX_CODED_CLASS_COUNT = 20
_MAX_MODEL_COUNT = 50
_POSITIVE_NAMES = {"1", "yes", "y", "t", "positive", "pos"}

# One column, one for each class in order, or one for each class by name
ScoreColumns = str | Sequence[str] | Mapping[Any, str]


@dataclass(frozen=True)
class ModelColumns:
    """One model's column of predictions and its columns of scores. It may lack either."""

    prediction: str | None
    score: ScoreColumns | None

    @property
    def score_columns(self) -> list[str]:
        score = self.score or ()
        return list(score.values() if isinstance(score, Mapping) else np.ravel(score).tolist())

    @property
    def columns(self) -> list[str]:
        return [self.prediction] * (self.prediction is not None) + self.score_columns  # type: ignore[return-value]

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
            if name not in data.columns:
                role = "prediction=" if name == model.prediction else "score="
                raise missing_column(str(name), data.columns.tolist(), role)
    if not 0 < len({model.name for model in models}) == len(models) <= _MAX_MODEL_COUNT:
        raise ValueError(
            f"prediction must list 1 to {_MAX_MODEL_COUNT} distinct columns; got {prediction!r}"
        )
    return models


def append_model_terms(formula: str, models: Sequence[ModelColumns], data: pd.DataFrame) -> str:
    """Make the models' columns covariates. Numbers that may code classes also enter as such."""
    split_formula(formula, data.columns.tolist())  # so that an error quotes the caller's formula
    terms = [f"Q({name!r})" for model in models for name in model.columns]
    for name in filter(None, (model.prediction for model in models)):
        head = data[name].iloc[:10_000]
        if head.dtype.kind in "iuf" and 2 < head.nunique() <= MAX_CODED_CLASS_COUNT:
            terms.append(f"C(Q({name!r}))")
    return " + ".join([formula, *terms])


def holds_classes(dataset: Dataset, models: Sequence[ModelColumns]) -> bool:
    """Whether the response is best read as classes: it has levels or scores, or few integers."""
    response = dataset.reader.response
    if not isinstance(response, NumericResponse) or any(model.score for model in models):
        return True
    values = set(np.unique(dataset.y).tolist())
    for model in models:
        column = dataset.frame[model.name]
        if response.unit or column.nunique() > MAX_CODED_CLASS_COUNT:
            return False
        values |= set(map(parse_number, LevelReader.learn(model.name, column).levels))
    numbers = values - {None}
    is_few = len(numbers) <= min(MAX_CODED_CLASS_COUNT, len(dataset.y) // 2)
    return is_few and all(number.is_integer() for number in numbers)


def convert_to_classes(dataset: Dataset, models: Sequence[ModelColumns]) -> Dataset:
    """Make the response categorical, with the classes of the labels and of the predictions."""
    response, y = dataset.reader.response, dataset.y
    candidates: list[Any] = []
    if not isinstance(response, CategoricalResponse):
        levels = response.levels
        if levels is None:
            values, y = np.unique(y, return_inverse=True)
            is_boolean = response.name in dataset.frame and (
                pd.api.types.infer_dtype(dataset.frame[response.name]) == "boolean"
            )
            convert = bool if is_boolean else int if (values % 1 == 0).all() else float
            levels = tuple(map(convert, values))
            candidates = [convert(0), convert(1)] * (set(levels) <= {0, 1})
        response = CategoricalResponse(
            left_side=response.left_side, levels=levels, is_declared=response.levels is not None
        )
        dataset = dataset.replace_response(response, y.astype(float))
    known = list(dict.fromkeys([*(response.levels or ()), *candidates]))
    for model in models:
        if model.prediction is not None:
            predicted = list_predicted_levels(dataset, model.prediction)
            codes = encode_classes(known, predicted)
            if len(known) + (codes < 0).sum() > MAX_CLASS_COUNT or (codes < 0).all():
                raise ValueError(
                    f"prediction {model.prediction!r} must hold the classes of "
                    f"{response.name!r}, such as {format_examples(known)}, and at most "
                    f"{MAX_CLASS_COUNT} in all; it holds {format_examples(predicted)}. Recode "
                    "it, or pass probabilities as score=."
                )
            candidates += [_narrow_number(level) for level in predicted]
        if isinstance(model.score, Mapping):
            candidates += model.score
        elif len(model.score_columns) > len(known) > 1:
            sets = match_names(known, model.score_columns)
            candidates += map(_narrow_number, max(sets, key=len, default=()))
    if len(known) > MAX_CLASS_COUNT:
        raise ValueError(
            f"score= and kind='categorical' need a response with at most {MAX_CLASS_COUNT} "
            f"classes; {response.name!r} has {len(known):,} values"
        )
    return add_classes(dataset, candidates)


def find_positive_class(
    dataset: Dataset, models: Sequence[ModelColumns], positive: Any
) -> int | None:
    """The code of the class that precision, recall, F1 and a single score refer to, if any."""
    levels = dataset.reader.response.levels or ()
    if positive is not None:
        if (code := int(encode_classes(levels, [positive])[0])) < 0:
            raise ValueError(f"positive must be among {format_examples(levels)}; got {positive!r}")
        return code
    if len(levels) > 2:
        return None
    keys = [normalize_level_key(level_key(level)) for level in levels]
    if "2" not in keys and len(named := _POSITIVE_NAMES.intersection(keys)) == 1:
        return keys.index(named.pop())
    single = [model for model in models if isinstance(model.score, str)]
    for model in (model for model in single if model.prediction):
        codes = make_class_reader(dataset, model).read(dataset.frame)
        scores = make_number_reader(dataset, str(model.score)).read(dataset.frame)[:, 0]
        if np.ptp(codes) and np.ptp(scores):
            return int(np.corrcoef(codes, scores)[0, 1] > 0)
    if single and not all(parse_number(level) is not None for level in levels):
        raise ValueError(
            f"pass positive= to say which of {format_examples(levels)} the score "
            f"{single[0].score!r} is for"
        )
    return len(levels) - 1


def split_scores(models: list[ModelColumns], class_count: int) -> list[ModelColumns]:
    """With two classes and no prediction, a list of scores is one for each of several models."""
    (first, *_), is_binary = models, class_count <= 2
    if is_binary and first.prediction is None and isinstance(first.score, list):
        return [replace(first, score=name) for name in dict.fromkeys(first.score)]
    return models


def make_class_reader(dataset: Dataset, model: ModelColumns) -> PredictedClassReader:
    levels = dataset.reader.response.levels or ()
    return PredictedClassReader(LevelReader(model.name, levels), allows_missing=False)


def make_number_reader(dataset: Dataset, name: str) -> ScoreReader:
    """A reader of one column as it is, as a (rows, 1) matrix."""
    return ScoreReader([_learn_numbers(dataset, name)], np.zeros(1, np.intp), allows_missing=False)


def make_score_reader(dataset: Dataset, model: ModelColumns, positive: int | None) -> ScoreReader:
    """A reader of one score for each class, or of the confidence in the predicted class."""
    levels, names = dataset.reader.response.levels or (), model.score_columns
    readers = [_learn_numbers(dataset, name) for name in names]
    width = sum(reader.width if isinstance(reader, VectorReader) else 1 for reader in readers)
    classes: Sequence[Any] = levels
    if isinstance(model.score, Mapping):
        classes = list(model.score)
    elif width == 1 and positive is not None:
        classes = [levels[positive]]
    elif width == 1 and model.prediction is not None:
        return make_number_reader(dataset, names[0])
    elif sets := [part for part in match_names(levels, names) if len(part) == len(names)]:
        classes = sorted(sets[0], key=lambda level: names.index(sets[0][level]))
    sources = invert_codes(encode_classes(levels, classes), len(levels))
    is_complete = (sources >= 0).all() if positive is None else sources[positive] >= 0
    if len(classes) != width or not (is_complete or (sources < 0).sum() == 1):
        raise ValueError(
            f"score has {width} columns for the {len(levels)} classes {format_examples(levels)}; "
            "pass a dict from each class to its column, or one column with positive="
        )
    return ScoreReader(readers, sources, allows_missing=False)


def _learn_numbers(dataset: Dataset, name: str) -> NumberReader | VectorReader:
    reader = learn_reader(name, dataset.frame[name], keep_order=True)
    return NumberReader(name) if isinstance(reader, LevelReader) else reader


def _narrow_number(level: Any) -> Any:
    """A whole number as an int, however it was stored."""
    number = None if isinstance(level, bool) else parse_number(level)
    return int(number) if number is not None and number.is_integer() else level
