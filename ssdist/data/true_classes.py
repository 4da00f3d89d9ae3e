"""The classes that `ssdist.evaluate` assesses. The truth and the options define them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ssdist.data.classes import add_classes, encode_classes, sums_to_one
from ssdist.data.dataset import Dataset
from ssdist.data.model_outputs import (
    MAX_CODED_CLASS_COUNT,
    ModelColumns,
    find_named_classes,
    read_labeled_classes,
    read_labeled_scores,
)
from ssdist.data.response import MAX_CLASS_COUNT, Response
from ssdist.data.values import (
    format_examples,
    make_level_key,
    make_sort_key,
    normalize_level_key,
    parse_number,
    parse_numbers,
)

_POSITIVE_NAMES = {"1", "yes", "y", "t", "positive", "pos"}
# Up to this share, fractional predictions of whole numbers are wrong answers.
_MAX_FRACTIONAL_SHARE = 0.1


@dataclass(frozen=True)
class TrueClasses:
    """The roles of the response's levels.

    Attributes
    ----------
    sorted_levels : list
        The classes in the order of scikit-learn's ``classes_``.
    declared : list
        The classes that a categorical dtype, ``labels=`` or ``score=`` lists.
    positive, averaged
        The code of the positive class, and the codes of ``labels=``; each may be None.
    is_positive_ambiguous : bool
        Whether no convention says that a single score is the default positive class's.
    is_ordered : bool
        Whether the truth is an ordered categorical with three or more levels.
    """

    sorted_levels: list[Any]
    declared: list[Any]
    positive: int | None
    averaged: list[int] | None
    is_positive_ambiguous: bool
    is_ordered: bool


def read_labels(labels: Any) -> list[Any]:
    """``labels=`` as a list, which is empty for None."""
    if labels is None:
        return []
    if np.ndim(labels) != 1:
        raise TypeError(f"labels must be a list of classes; got {labels!r:.60}")
    values = [value.item() if isinstance(value, np.generic) else value for value in labels]
    if not 0 < len(set(map(make_level_key, values))) == len(values) or pd.isna(values).any():
        raise ValueError(f"labels must list distinct classes; got [{format_examples(values)}]")
    return values


def holds_classes(dataset: Dataset, models: Sequence[ModelColumns]) -> bool:
    """Whether a numeric truth has few whole numbers, and no model predicts on a finer scale."""
    response = dataset.response
    values = np.unique(dataset.y)
    max_class_count = min(MAX_CODED_CLASS_COUNT, len(dataset.y) // 2)
    if response.unit or len(values) > max_class_count or (values % 1).any():
        return False
    shares = {m.name: np.mean(parse_numbers(dataset.frame[m.name]) % 1 > 0) for m in models}
    name = max(shares, key=shares.__getitem__)
    if _MAX_FRACTIONAL_SHARE < shares[name] <= 0.5:
        raise ValueError(
            f"{response.name!r} holds whole numbers, and {shares[name]:.0%} of prediction {name!r} "
            "is fractional; pass kind='numeric', or kind='categorical' to count those as wrong"
        )
    return bool(shares[name] <= _MAX_FRACTIONAL_SHARE)


def read_classes(
    dataset: Dataset, models: Sequence[ModelColumns], labels: list[Any], positive: Any
) -> tuple[Dataset, TrueClasses]:
    """Make the response categorical, with the classes of its labels and the declared ones."""
    name = dataset.response.name
    column = dataset.response.left_side.evaluate(dataset.frame, dataset.bounds)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    values = column.dtype.categories if is_categorical else pd.Index(column.unique())
    dataset = _convert_response(dataset, values, is_declared=is_categorical)
    known = dataset.levels
    if labels and (encode_classes(known, labels) < 0).all() and len(known) > 1:
        raise ValueError(
            f"labels has {format_examples(labels)}, and none of the classes of {name!r}: "
            f"{format_examples(known)}"
        )

    declared = labels + [x for model in models for x in _list_score_classes(dataset, model)]
    if all(isinstance(level, int | float) for level in known):
        declared = list(map(_narrow_number, declared))
    dataset = add_classes(dataset, declared)
    if len(dataset.levels) == 1:  # the other class of a binary truth may have no labels
        (level,) = dataset.levels
        if level in (0, 1) and positive in (None, 0, 1):
            dataset = add_classes(dataset, [type(level)(not level)])
        elif positive is not None:
            dataset = add_classes(dataset, [positive])
    levels = dataset.levels
    if not 2 <= len(levels) <= MAX_CLASS_COUNT:
        raise ValueError(
            f"class metrics need 2 to {MAX_CLASS_COUNT} classes, and {name!r} has {len(levels):,}: "
            f"{format_examples(levels)}. List classes that no labeled row has in labels=; for "
            "numeric metrics, pass kind='numeric' and no score=."
        )
    is_ordered = is_categorical and bool(column.dtype.ordered) and len(levels) > 2
    if is_ordered and len(levels) > len(known):
        raise ValueError(
            f"labels= or score= has {format_examples(levels[len(known) :])}, which the ordered "
            f"categorical {name!r} lacks; add it to the categories at its rank"
        )

    sorted_levels = sorted(levels, key=make_sort_key)
    if values.inferred_type == "string":  # digits as text sort as text: "1", "10", "2"
        spellings = dict(zip(encode_classes(levels, values), values, strict=True))
        order = np.argsort([spellings.get(code, str(x)) for code, x in enumerate(levels)])
        sorted_levels = [levels[code] for code in order]
    if is_categorical and name in dataset.frame:  # C(y) declares nothing
        declared += known
    if positive is None and len(levels) == 2 and len(labels) == 1:
        positive = labels[0]
    code, is_ambiguous = _find_positive_class(levels, positive)
    if is_ambiguous and isinstance(levels[0], str) and _is_score_of_first_class(dataset, models):
        code = 0
    averaged = encode_classes(levels, labels).tolist() or None
    return dataset, TrueClasses(sorted_levels, declared, code, averaged, is_ambiguous, is_ordered)


def _convert_response(dataset: Dataset, values: pd.Index, *, is_declared: bool) -> Dataset:
    """Code the response by its levels; ``values`` are its categories or distinct labels."""
    y = dataset.y
    levels = dataset.levels
    if not levels:
        numbers = pd.Index(parse_numbers(values) if is_declared else np.sort(y)).unique().dropna()
        y = numbers.get_indexer(y).astype(float)
        levels = tuple(map(bool if values.inferred_type == "boolean" else _narrow_number, numbers))
    response = Response(dataset.response.left_side, is_declared=is_declared)
    return dataset.replace_response(response.replace_classes(levels), y)


def _list_score_classes(dataset: Dataset, model: ModelColumns) -> list[Any]:
    """The keys of a dict of scores, or the classes in the names of a list of probabilities."""
    if isinstance(model.score, Mapping):
        return list(model.score)
    classes = find_named_classes(dataset.levels, model.score_columns)
    return classes if classes and sums_to_one(read_labeled_scores(dataset, model)) else []


def _find_positive_class(levels: Sequence[Any], positive: Any) -> tuple[int | None, bool]:
    """The positive class's code, if any, and `TrueClasses.is_positive_ambiguous`."""
    if positive is not None:
        if (code := int(encode_classes(levels, [positive])[0])) < 0:
            raise ValueError(
                f"positive must be among {format_examples(levels)} or in labels=; got {positive!r}"
            )
        return code, False
    if len(levels) > 2:
        return None, False
    keys = list(map(normalize_level_key, levels))
    named = list(_POSITIVE_NAMES.intersection(keys))
    code = keys.index(named[0]) if len(named) == 1 else 1
    numbers = parse_numbers(keys)
    if np.isnan(numbers).any():
        return code, len(named) != 1
    # Of 1 and 2, scikit-learn's F1 is that of 1, and its AUC takes the score of 2.
    return code, bool(code != numbers.argmax())


def _is_score_of_first_class(dataset: Dataset, models: Sequence[ModelColumns]) -> bool:
    """Whether a model predicts the first class exactly where its one score is above a threshold."""
    for model in models:
        if isinstance(model.score, str) and model.prediction is not None:
            codes = read_labeled_classes(dataset, model)
            scores = read_labeled_scores(dataset, model)
            first = scores[codes == 0]
            second = scores[codes == 1]
            if scores.shape[1] == 1 and len(first) and len(second):
                return bool(first.min() >= second.max())
    return False


def _narrow_number(level: Any) -> Any:
    """A whole number as an int, however it was stored."""
    number = None if isinstance(level, bool) else parse_number(level)
    return int(number) if number is not None and number.is_integer() else level
