"""The classes of a categorical response, and the covariates that predict them."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain, compress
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
from ssdist.data.predictions import (
    NumericReaders,
    PredictedClassReader,
    PredictionReader,
    ScoreReader,
    read_matrix,
)
from ssdist.data.response import MAX_CLASS_COUNT
from ssdist.data.values import (
    make_level_key,
    make_sort_key,
    normalize_level_key,
)

# A covariate with the response's levels is a predicted class from this kappa on. Below it, it may
# be another question with the same answers, whose other levels are not classes.
_MIN_KAPPA = 0.1
_SUM_TOLERANCE = 0.05  # of probabilities that were rounded when saved
_MAX_SCORE_SET_COUNT = 5


def detect_class_predictions(
    dataset: Dataset, ignored: Collection[str] = (), *, adds_classes: bool = True
) -> tuple[Dataset, list[PredictionReader]]:
    """Find the covariates that are predicted classes or class probabilities.

    Returns the data set with the classes that only they show, and a reader for each prediction.
    """
    class_columns = []
    numbers: dict[str, NumberReader] = {}
    vectors = []
    for name in dataset.reader.encoder.columns:
        if name in ignored:
            continue
        column = dataset.frame[name]
        reader = learn_reader(column)
        if isinstance(reader, VectorReader):
            if _is_probability(reader.read(column)):
                vectors.append(reader)
        elif _is_predicted_class(dataset, name):
            class_columns.append(name)
        elif isinstance(reader, NumberReader) and _is_probability(reader.read(column)):
            numbers[name] = reader
    named_sets = _find_named_probabilities(dataset, numbers)
    if adds_classes:
        candidates = [list_predicted_levels(dataset, name) for name in class_columns]
        dataset = add_classes(dataset, list(chain(*candidates, *named_sets)))

    levels = dataset.levels
    predictions: list[PredictionReader] = [
        PredictedClassReader(LevelReader(name, levels)) for name in class_columns
    ]
    for by_class in named_sets:
        predictions.append(ScoreReader(list(by_class.values()), locate_classes(levels, by_class)))
    if not named_sets:
        for reader in vectors:
            predictions += _match_probabilities(dataset, [reader])
        predictions += _match_probabilities(dataset, list(numbers.values()))
    return dataset, predictions


def list_predicted_levels(dataset: Dataset, name: str) -> list[Any]:
    """The distinct values of a column, over all rows that are in memory."""
    frames = dataset.pool.data, dataset.pool.unlabeled
    columns = [f[name] for f in frames if isinstance(f, pd.DataFrame) and name in f]
    return [level for column in columns for level in LevelReader.learn(column).levels]


def encode_classes(levels: Sequence[Any], values: Sequence[Any]) -> Ints:
    """The position of each value among ``levels``, whatever its spelling; -1 if it is absent."""
    codes = LevelReader("", tuple(levels)).read_codes(pd.Series(values, dtype=object))
    return np.where(codes < len(levels), codes, -1)


def locate_classes(levels: Sequence[Any], values: Collection[Any]) -> Ints:
    """The position of each of ``levels`` among ``values``, whatever its spelling there, or -1."""
    positions = np.full(len(levels) + 1, -1)  # the last is for values that are no level
    positions[encode_classes(levels, list(values))] = np.arange(len(values))
    return positions[:-1]


def find_unknown_classes(levels: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """Those of ``values`` that are not among ``levels`` in any spelling."""
    return list(compress(values, encode_classes(levels, values) < 0))


def list_unseen_levels(counts: PreprocessingCounts, names: Collection[str]) -> list[str]:
    """The first levels without labels that the pass over the pool met in the columns ``names``."""
    levels = {level for action, name, level in counts if action == "unseen" and name in names}
    return sorted(levels - {"..."})


def add_classes(dataset: Dataset, candidates: Sequence[Any]) -> Dataset:
    """Add the ``candidates`` that are not yet classes, up to the limit on their number."""
    known = dataset.levels
    new = {normalize_level_key(level): level for level in find_unknown_classes(known, candidates)}
    levels = [*known, *sorted(new.values(), key=make_sort_key)[: MAX_CLASS_COUNT - len(known)]]
    if not dataset.response.is_declared:
        levels.sort(key=make_sort_key)
    codes = encode_classes(levels, known)[dataset.class_codes]
    return dataset.replace_response(dataset.response.replace_classes(levels), codes.astype(float))


def match_names(levels: Sequence[Any], names: Iterable[str]) -> list[dict[str, str]]:
    """Sets of names that are one prefix, a class and one suffix, as maps from class to name.

    A set has at least two of ``levels``, and all but one. It may have other classes too.
    """
    keys = {_normalize_name(key): key for key in map(make_level_key, levels)}
    names_by_key = {_normalize_name(name): name for name in names}
    # A set omits at most one level, so it has one of the first two.
    affixes = dict.fromkeys(
        (prefix, suffix)
        for key in list(keys)[:2]
        for name in names_by_key
        for prefix, match, suffix in (name.partition(key), name.rpartition(key))
        if match
    )
    sets = []
    for prefix, suffix in affixes:
        stem = slice(len(prefix), -len(suffix) or None)
        by_stem = {
            key[stem]: name
            for key, name in names_by_key.items()
            if key[stem] and key == prefix + key[stem] + suffix
        }
        known = {level: by_stem.pop(key) for key, level in keys.items() if key in by_stem}
        if len(known) >= max(len(levels) - 1, 2):
            sets.append(known | {name[stem]: name for name in by_stem.values()})
    return sets


def _normalize_name(name: str) -> str:
    return name.lower().replace(" ", "_")


def _is_predicted_class(dataset: Dataset, name: str) -> bool:
    if dataset.frame[name].nunique() > 2 * MAX_CLASS_COUNT:
        return False
    predicted = PredictedClassReader(LevelReader(name, dataset.levels)).read(dataset.frame)
    # The last frequency is 0, for the code -1.
    frequencies = np.bincount(dataset.class_codes, minlength=len(dataset.levels) + 1) / len(
        predicted
    )
    observed = np.mean(predicted == dataset.y)
    expected = frequencies[predicted].mean()
    # Kappa is unstable when one class has nearly all the labels, and agreement then decides.
    is_dominated = frequencies.max() > 0.9 and observed > 0.8
    return bool(is_dominated or observed - expected > _MIN_KAPPA * (1 - expected))


def _is_probability(values: Floats) -> bool:
    return not ((values < 0) | (values > 1)).any() and bool(((values > 0) & (values < 1)).any())


def sums_to_one(matrix: Floats) -> bool:
    """Whether each row without missing values sums to 1, up to rounding."""
    return not (np.abs(matrix.sum(axis=1) - 1) > _SUM_TOLERANCE).any()


def _find_named_probabilities(
    dataset: Dataset, readers: dict[str, NumberReader]
) -> list[dict[str, NumberReader]]:
    """Sets of columns that are named after the classes, as maps from class to reader."""
    sets = []
    for names in match_names(dataset.levels, readers)[:_MAX_SCORE_SET_COUNT]:
        by_class = {level: readers[name] for level, name in names.items()}
        # Other names stand for classes only if their probabilities complete the sum.
        if not sums_to_one(read_matrix(list(by_class.values()), dataset.frame)):
            by_class = {
                x: by_class[x] for x in map(make_level_key, dataset.levels) if x in by_class
            }
        sets.append(by_class)
    return sets


def _match_probabilities(dataset: Dataset, readers: NumericReaders) -> list[ScoreReader]:
    """Assign unnamed probabilities to the classes that they best predict."""
    if not readers or not sums_to_one(matrix := read_matrix(readers, dataset.frame)):
        return []
    class_count = len(dataset.levels)
    agreement = np.eye(class_count)[dataset.class_codes].T @ np.nan_to_num(matrix)
    classes, columns = linear_sum_assignment(agreement, maximize=True)
    sources = np.full(class_count, -1)
    sources[classes] = columns
    return [ScoreReader(readers, sources)]
