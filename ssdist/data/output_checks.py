"""Checks that a classifier's outputs mean what `ssdist.evaluate` takes them to mean.

A check raises an error or does nothing: none changes what is estimated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from ssdist._types import Bools, Floats, Ints
from ssdist.data.classes import (
    encode_classes,
    find_unknown_classes,
    list_predicted_levels,
    list_unseen_levels,
    locate_classes,
)
from ssdist.data.columns import PreprocessingCounts
from ssdist.data.dataset import Dataset
from ssdist.data.model_outputs import (
    ModelColumns,
    make_class_reader,
    make_score_reader,
    read_labeled_classes,
    read_labeled_scores,
)
from ssdist.data.true_classes import TrueClasses
from ssdist.data.values import count_codes, format_examples, make_level_key, parse_numbers

# These trade missed mistakes against refusals of weak classifiers (test_evaluate_inputs.py).
_MIN_Z_SCORE = 3.5
_MIN_GAIN = 0.2  # in correlation, from another order of the score's columns
_MIN_MARKER_SHARE = 0.05
_MIN_ROW_COUNT = 10
_SAMPLE_SIZE = 10_000


def check_outputs(dataset: Dataset, models: Sequence[ModelColumns], classes: TrueClasses) -> None:
    """Raise ValueError if the rows in memory contradict the reading of a column."""
    for model in models:
        if model.prediction is not None:
            predicted = list_predicted_levels(dataset, model.prediction)
            _check_coding(dataset, model, predicted, is_declared=bool(classes.averaged))
    _check_unlabeled_marker(dataset, models, classes)
    for model in models:
        if model.score is None or isinstance(model.score, Mapping):
            continue
        if model.score_classes:
            _check_score_order(dataset, model, classes.positive)
        elif classes.positive is not None:
            _check_single_score(dataset, model, classes.positive, classes.is_positive_ambiguous)


def describe_invalid_predictions(
    dataset: Dataset, models: Sequence[ModelColumns], pool_counts: PreprocessingCounts
) -> list[str]:
    """A note for each model with predictions outside the classes, in memory or in a stream."""
    notes = []
    for model in models:
        if model.prediction is None:
            continue
        predicted = list_predicted_levels(dataset, model.name)
        predicted += list_unseen_levels(pool_counts, [model.name])
        # The values in a stream are known only now.
        _check_coding(dataset, model, predicted, is_declared=True)
        if invalid := sorted(
            set(map(make_level_key, find_unknown_classes(dataset.levels, predicted)))
        ):
            notes.append(
                f"{model.name}: predictions outside the classes count as wrong "
                f"({format_examples(invalid)}). List any that is a true class in labels=."
            )
    return notes


def _check_coding(
    dataset: Dataset, model: ModelColumns, predicted: list[Any], *, is_declared: bool
) -> None:
    """Raise ValueError if the distinct values ``predicted`` code the classes in another way."""
    y = dataset.class_codes
    levels = dataset.levels
    codes = encode_classes(levels, predicted)
    if (codes >= 0).all():
        return
    is_invalid = read_labeled_classes(dataset, model) < 0
    numbers = parse_numbers(dataset.frame[model.name])
    class_numbers = parse_numbers(levels)
    is_other_scale = (codes < 0).all() or np.mean(is_invalid & ~np.isnan(numbers)) > 0.5

    # One column has 0 and 1, and the other -1 and 1.
    codings = [set(x[~np.isnan(x)]) for x in (class_numbers, parse_numbers(predicted))]
    is_signed = {0, 1} in codings and {-1, 1} in codings

    # One column counts from 0, and the other from 1.
    is_unpredicted = ~np.isin(y, codes)
    below, equal, above = (np.mean(numbers + shift == class_numbers[y]) for shift in (-1, 0, 1))
    is_shifted = is_unpredicted.any() and max(below, above) > max(2 * equal, 0.5)

    # The invalid values occur mostly on the rows of classes that are never predicted.
    is_renamed = is_invalid.sum() >= _MIN_ROW_COUNT and (
        is_unpredicted[is_invalid].mean() > (1 + is_unpredicted.mean()) / 2
    )
    if is_other_scale or is_signed or is_shifted or (is_renamed and not is_declared):
        raise ValueError(
            f"prediction {model.name!r} must hold the classes of {dataset.response.name!r}, "
            f"{format_examples(levels)}; it holds {format_examples(list(dict.fromkeys(predicted)))}"
            ". Recode it to those classes, or list all true classes in labels=. Pass "
            "probabilities as score=, and quantities with kind='numeric'."
        )


def _check_unlabeled_marker(
    dataset: Dataset, models: Sequence[ModelColumns], classes: TrueClasses
) -> None:
    """Raise ValueError if a class that no model predicts evidently marks unlabeled rows."""
    levels = dataset.levels
    if len(levels) == 2:  # -1 and 1 are a coding of two classes
        return
    shares = count_codes(dataset.class_codes, levels) / len(dataset.y)
    is_used = locate_classes(levels, classes.declared) >= 0
    for model in models:
        if model.score_classes:
            is_used |= read_labeled_scores(dataset, model).shape[1] == len(levels)
        if model.prediction is not None:
            counts = count_codes(read_labeled_classes(dataset, model), levels)
            # A constant baseline omits true classes, and a few -1 may be failed predictions.
            is_used |= (np.count_nonzero(counts) == 1) | (counts / len(dataset.y) > shares / 10)
    is_negative = parse_numbers(levels) < 0
    min_shares = np.where(is_negative & (is_negative.sum() == 1), _MIN_MARKER_SHARE, 0.5)
    for code in np.flatnonzero(~is_used & (shares > min_shares)):
        raise ValueError(
            f"{dataset.response.name!r} is {levels[code]!r} on {shares[code]:.0%} of the labeled "
            "rows, and the models rarely or never predict it. If it marks unlabeled rows, set it "
            "to NaN. If it is a class, list all the classes in labels=."
        )


def _check_score_order(dataset: Dataset, model: ModelColumns, positive: int | None) -> None:
    """Raise ValueError if a permutation of the scores agrees much better with the predictions.

    Without predictions the labels serve. Correlations allow for any decision thresholds.
    """
    levels = dataset.levels
    codes, scores = _sample_outputs(dataset, model, positive)
    correlations = _correlate(codes[:, None] == np.arange(len(levels)), scores)
    rows, columns = linear_sum_assignment(correlations, maximize=True)
    gains = correlations[rows, columns] - np.maximum(correlations.diagonal(), 0)
    is_moved = (rows != columns) & np.isin(rows, codes)
    if is_moved.any() and gains[is_moved].mean() > max(_MIN_GAIN, _MIN_Z_SCORE / len(codes) ** 0.5):
        code = gains.argmax()
        raise ValueError(
            f"the columns of score {format_examples(model.score_columns)} were read as the classes "
            f"{format_examples(model.score_classes)}, but the rows where "
            f"{model.prediction or dataset.response.name!r} is {levels[code]!r} score high "
            f"for {levels[columns[code]]!r}. Pass the columns' order as labels=, such as "
            "labels=model.classes_, or score= as a dict from each class to its column."
        )


def _check_single_score(
    dataset: Dataset, model: ModelColumns, positive: int, is_ambiguous: bool
) -> None:
    """Raise ValueError if the score may not be that of the class ``positive``."""
    levels = dataset.levels
    (name,) = model.score_columns
    if model.prediction is not None:
        codes, scores = _sample_outputs(dataset, model, positive)
        if _is_confidence(dataset, model, positive, codes == positive, scores[:, positive]):
            level = levels[positive]
            remedy = "Omit positive="
            if len(levels) == 2:
                maximum = 100 if 50 < scores[:, positive].max() <= 100 else 1
                remedy = (
                    f"Convert it: df[{name!r}].where(df[{model.name!r}] == {level!r}, "
                    f"{maximum} - df[{name!r}])"
                )
            raise ValueError(
                f"score {name!r} looks like the confidence in the predicted class, and must "
                f"increase with the class {level!r}. {remedy}. If it is the score of {level!r}, "
                f"pass score={{{level!r}: {name!r}}}."
            )
        is_ambiguous &= bool(_correlate(codes[:, None] == positive, scores)[0, positive] <= 0)
    if is_ambiguous:
        raise ValueError(
            f"pass positive= to say which of {format_examples(levels)} the score {name!r} is for"
        )


def _is_confidence(
    dataset: Dataset, model: ModelColumns, positive: int, is_positive: Bools, scores: Floats
) -> bool:
    """Whether the score is high for both predictions, or rises with the accuracy of both."""
    groups = scores[~is_positive], scores[is_positive]
    if not all(map(len, groups)):
        return False
    lower, upper = np.transpose([np.quantile(group, [0.02, 0.98]) for group in groups])
    if lower.max() >= upper.min():  # the prediction is a threshold of the score
        return False
    labeled_codes = read_labeled_classes(dataset, model)
    ranks = pd.DataFrame(read_labeled_scores(dataset, model)).rank().to_numpy()
    events = dataset.y[:, None] == positive
    negative_z, positive_z = (
        _correlate(events[rows], ranks[rows])[0, 0] * rows.sum() ** 0.5 if rows.any() else 0
        for rows in ((labeled_codes >= 0) & (labeled_codes != positive), labeled_codes == positive)
    )
    maximum = 1 if scores.max() <= 1 else 100
    is_high = scores.max() <= maximum and all(np.mean(x >= maximum / 2) > 0.9 for x in groups)
    if is_high:
        return bool(negative_z < _MIN_Z_SCORE)
    return bool(negative_z < -_MIN_Z_SCORE and positive_z > 0)


def _sample_outputs(
    dataset: Dataset, model: ModelColumns, positive: int | None
) -> tuple[Ints, Floats]:
    """Valid predictions from ``data``, or else the labels, and the same rows' scores."""
    score_reader = make_score_reader(dataset, model, positive)
    if model.prediction is None:
        return dataset.class_codes, score_reader.read(dataset.frame)
    frame = dataset.pool.data.iloc[:: len(dataset.pool.data) // _SAMPLE_SIZE + 1]
    codes = replace(make_class_reader(dataset, model), allows_missing=True).read(frame)
    return codes[codes >= 0], replace(score_reader, allows_missing=True).read(frame)[codes >= 0]


def _correlate(left: np.ndarray, right: np.ndarray) -> Floats:
    """The correlation of each column of ``left`` with each of ``right``; 0 for constant columns."""
    left = left - left.mean(axis=0)
    right = right - right.mean(axis=0)
    norms = np.outer(np.linalg.norm(left, axis=0), np.linalg.norm(right, axis=0))
    return left.T @ right / np.where(norms > 0, norms, 1)
