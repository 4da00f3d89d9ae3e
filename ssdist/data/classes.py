"""The classes of a categorical response, and the covariates that predict them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from ssdist._types import Floats, Ints
from ssdist.data.columns import (
    LevelReader,
    NumberReader,
    PreprocessingCounts,
    VectorReader,
    learn_reader,
)
from ssdist.data.dataset import Dataset
from ssdist.data.predictions import PredictedClassReader, PredictionReader, ScoreReader
from ssdist.data.response import MAX_CLASS_COUNT, CategoricalResponse
from ssdist.data.values import (
    factorize,
    level_key,
    make_sort_key,
    normalize_level_key,
    parse_number,
)

# A covariate with the response's levels is a predicted class from this kappa on. Below it, it may
# be another question with the same answers, whose other levels are not classes.
_MIN_KAPPA = 0.1
_SUM_TOLERANCE = 0.05  # of probabilities that were rounded when saved
_MAX_SCORE_SET_COUNT = 5

NumericReaders = Sequence[NumberReader | VectorReader]


def detect_class_predictions(
    dataset: Dataset, ignored: Collection[str] = (), *, adds_classes: bool = True
) -> tuple[Dataset, list[PredictionReader]]:
    """Find the covariates that are predicted classes or class probabilities.

    Returns the data set with the classes that only they show, and a reader for each prediction.
    """
    response, frame = dataset.reader.response, dataset.frame
    assert isinstance(response, CategoricalResponse)
    columns = [name for name in dataset.reader.encoder.columns if name not in ignored]
    readers = [learn_reader(name, frame[name], strict=True) for name in columns]
    names = [
        reader.name
        for reader in readers
        if not isinstance(reader, VectorReader) and _is_predicted_class(dataset, reader.name)
    ]
    numeric = [r for r in readers if not isinstance(r, LevelReader) and r.name not in names]
    numeric = [reader for reader in numeric if _is_probability(reader.read(frame[reader.name]))]
    named_sets = _find_named_probabilities(response.levels or (), numeric, frame)
    if adds_classes:
        predicted = [level for name in names for level in list_predicted_levels(dataset, name)]
        dataset = add_classes(dataset, predicted + [level for part in named_sets for level in part])

    levels = dataset.reader.response.levels or ()
    predictions: list[PredictionReader] = [
        PredictedClassReader(LevelReader(name, levels), allows_missing=True) for name in names
    ]
    for part in named_sets:
        sources = invert_codes(encode_classes(levels, list(part)), len(levels))
        predictions.append(ScoreReader(list(part.values()), sources, allows_missing=True))
    if not named_sets:
        vectors: list[NumericReaders] = [[r] for r in numeric if isinstance(r, VectorReader)]
        for group in [*vectors, [r for r in numeric if isinstance(r, NumberReader)]]:
            predictions += _match_probabilities(dataset, group)
    return dataset, predictions


def list_predicted_levels(dataset: Dataset, name: str) -> list[Any]:
    """The distinct values of a column, over all rows that are in memory."""
    frames = dataset.pool.data, dataset.pool.unlabeled
    columns = [f[name] for f in frames if isinstance(f, pd.DataFrame) and name in f.columns]
    return [level for column in columns for level in LevelReader.learn(name, column).levels]


def encode_classes(levels: Sequence[Any], values: Sequence[Any]) -> Ints:
    """The position of each value among ``levels``, whatever its spelling; -1 if it is absent."""
    reader = LevelReader("", tuple(levels))
    codes = reader.read(pd.Series(values, dtype=object), PreprocessingCounts()).codes
    return np.where(codes < len(levels), codes.astype(np.intp), -1)


def parse_numbers(values: Sequence[Any] | pd.Series) -> Floats:
    """Each value as a float; NaN if it is missing or is not a finite number."""
    codes, distinct = factorize(pd.Series(values))
    numbers = np.array([*map(parse_number, distinct), None], dtype=float)
    return np.where(np.isfinite(numbers), numbers, np.nan)[codes]


def invert_codes(codes: Ints, class_count: int) -> Ints:
    """For each class, its position in ``codes``, or -1."""
    positions = np.full(class_count + 1, -1)
    positions[codes] = np.arange(len(codes))
    return positions[:-1]


def add_classes(dataset: Dataset, candidates: Sequence[Any]) -> Dataset:
    """Add the ``candidates`` that are not yet classes, up to the limit on their number."""
    response = dataset.reader.response
    assert isinstance(response, CategoricalResponse)
    known = list(response.levels or ())
    new = {
        normalize_level_key(level_key(level)): level
        for level, code in zip(candidates, encode_classes(known, candidates), strict=True)
        if code < 0
    }
    added = sorted(new.values(), key=make_sort_key)[: MAX_CLASS_COUNT - len(known)]
    levels = known + added if response.is_declared else sorted(known + added, key=make_sort_key)
    response = replace(response, levels=tuple(levels), bounds=(0.0, max(len(levels) - 1.0, 1.0)))
    codes = encode_classes(levels, known)[dataset.y.astype(np.intp)]
    return dataset.replace_response(response, codes.astype(float))


def match_names(levels: Sequence[Any], names: Sequence[str]) -> list[dict[str, str]]:
    """Sets of names that are one prefix, a class and one suffix, as maps from class to name.

    A set has at least two of ``levels``, and all but one. It may have other classes too.
    """
    keys = [_normalize_name(level_key(level)) for level in levels]
    normalized = {_normalize_name(name): name for name in names}
    affixes: dict[tuple[str, str], None] = {}
    for key in keys[:2]:
        for name in normalized:
            for split in (name.partition(key), name.rpartition(key)):
                if split[1]:
                    affixes[split[0], split[2]] = None
    sets = []
    for prefix, suffix in affixes:
        found = {
            name[len(prefix) : len(name) - len(suffix)]: original
            for name, original in normalized.items()
            if name.startswith(prefix)
            and name.endswith(suffix)
            and len(name) > len(prefix + suffix)
        }
        known = {
            level_key(level): found.pop(key)
            for level, key in zip(levels, keys, strict=True)
            if key in found
        }
        if len(known) >= max(len(levels) - 1, 2):
            others = {name[len(prefix) : len(name) - len(suffix)]: name for name in found.values()}
            sets.append(known | others)
    return sets


def _normalize_name(name: str) -> str:
    return name.lower().replace(" ", "_")


def _is_predicted_class(dataset: Dataset, name: str) -> bool:
    column, levels = dataset.frame[name], dataset.reader.response.levels or ()
    if column.nunique() > 2 * MAX_CLASS_COUNT:
        return False
    predicted = PredictedClassReader(LevelReader(name, levels), True).read(dataset.frame)
    codes = dataset.y.astype(np.intp)
    frequencies = np.bincount(codes, minlength=len(levels) + 1) / len(codes)
    observed, expected = (predicted == codes).mean(), frequencies[predicted].mean()
    # Kappa is unstable when one class has nearly all the labels, and agreement then decides.
    is_dominated = frequencies.max() > 0.9 and observed > 0.8
    return bool(is_dominated or observed - expected > _MIN_KAPPA * (1 - expected))


def _is_probability(values: Floats) -> bool:
    return not ((values < 0) | (values > 1)).any() and bool(((values > 0) & (values < 1)).any())


def _read_matrix(readers: NumericReaders, frame: pd.DataFrame) -> Floats:
    return np.column_stack([reader.read(frame[reader.name]) for reader in readers])


def sums_to_one(matrix: Floats) -> bool:
    """Whether each row without missing values sums to 1, up to rounding."""
    return not (np.abs(matrix.sum(axis=1) - 1) > _SUM_TOLERANCE).any()


def _find_named_probabilities(
    levels: Sequence[Any], readers: NumericReaders, frame: pd.DataFrame
) -> list[dict[str, NumberReader | VectorReader]]:
    by_name = {reader.name: reader for reader in readers if isinstance(reader, NumberReader)}
    keys, sets = {level_key(level) for level in levels}, []
    for names in match_names(levels, list(by_name))[:_MAX_SCORE_SET_COUNT]:
        part: dict[str, Any] = {level: by_name[name] for level, name in names.items()}
        # Other names stand for classes only if their probabilities complete the sum.
        if not sums_to_one(_read_matrix(list(part.values()), frame)):
            part = {level: reader for level, reader in part.items() if level in keys}
        sets.append(part)
    return sets


def _match_probabilities(dataset: Dataset, readers: NumericReaders) -> list[ScoreReader]:
    """Assign unnamed probabilities to the classes that they best predict."""
    if not readers or not sums_to_one(matrix := _read_matrix(readers, dataset.frame)):
        return []
    class_count = len(dataset.reader.response.levels or ())
    agreement = np.eye(class_count)[dataset.y.astype(np.intp)].T @ np.nan_to_num(matrix)
    classes, columns = linear_sum_assignment(agreement, maximize=True)
    sources = np.full(class_count, -1)
    sources[classes] = columns
    return [ScoreReader(readers, sources, allows_missing=True)]
