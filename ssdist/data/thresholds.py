"""Values of the response that a caller gives to a result, converted as the labels were."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdist._types import Floats
from ssdist.data.columns import NumberReader, learn_reader
from ssdist.data.values import format_examples, make_level_key, snap_to_labels, widen_floats


def read_thresholds(y: ArrayLike, float_type: type, unit: str | None, labels: Floats) -> Floats:
    """Convert numbers, or times if the response has a ``unit``, at the labels' precision.

    A value that differs from one of the sorted ``labels`` only by rounding becomes that label.
    """
    given = np.asarray(y)
    if given.dtype.kind in "mMOU" and given.size:
        column = pd.Series(given.ravel(), name="y")
        reader = learn_reader(column, strict=False)
        if isinstance(reader, NumberReader) and reader.unit:
            if reader.unit != unit:
                raise TypeError(f"y is a {reader.kind}, and the response is not")
            return snap_to_labels(reader.read(column), labels).reshape(given.shape)
    try:
        values = widen_floats(given)
    except ValueError:
        raise ValueError(
            f"the response is numeric, so a threshold must be a number; got {y!r:.60}"
        ) from None
    if float_type is not np.float64:
        with np.errstate(over="ignore"):
            values = widen_floats(values.astype(float_type))
    if given.dtype.kind == "f" and given.dtype.itemsize < 8:
        return snap_to_labels(values, labels, float(np.finfo(given.dtype).eps))
    return snap_to_labels(values, labels)


def read_level_codes(y: ArrayLike, levels: Sequence[Any]) -> Floats:
    """Convert levels to their codes. Infinite values stand for the ends of the order."""
    given = np.asarray(y, dtype=object)
    codes = {"-inf": -np.inf, "inf": np.inf} | {make_level_key(x): i for i, x in enumerate(levels)}
    keys = [make_level_key(value) for value in given.ravel()]
    if unknown := [key for key in keys if key not in codes]:
        raise ValueError(
            f"{unknown[0]} is not among the response's levels [{format_examples(levels)}]"
        )
    return np.array([codes[key] for key in keys], dtype=float).reshape(given.shape)


def check_arithmetic(name: str, levels: Sequence[Any] | None, operation: str) -> None:
    """Raise ValueError if ``operation`` would take the codes of three or more levels as numbers."""
    if levels is not None and len(levels) > 2:
        raise ValueError(
            f"{operation} needs numbers, and {name!r} has the levels {format_examples(levels)}. "
            "Use probabilities or quantiles, or map the levels to scores in the data."
        )
