"""Checks of the arguments that only the methods of results take."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdist._checks import check_choice, check_fractions
from ssdist._types import Floats
from ssdist.data.classes import encode_classes
from ssdist.data.values import format_examples
from ssdist.inference.goodness_of_fit import SIDES

_SUM_TOLERANCE = 0.011  # of published proportions, which are rounded


def read_side(alternative: str) -> int:
    """0 for ``"two-sided"``, 1 for ``"greater"`` and -1 for ``"less"``."""
    check_choice("alternative", alternative, SIDES)
    return SIDES[alternative]


def read_choice(name: str, value: str | None, choices: Sequence[str]) -> str:
    """``value``, which must be among ``choices``; by default the first of them."""
    if value is None:
        return choices[0]
    check_choice(name, value, choices)
    return value


def read_band_levels(name: str, levels: ArrayLike | None) -> pd.Index:
    """The levels given, or 0.05 to 0.95 in steps of 0.01."""
    values = np.arange(5, 96) / 100 if levels is None else check_fractions(name, levels)
    return pd.Index(values, name=name)


def check_open_fractions(name: str, values: ArrayLike, limit: float = 1) -> Floats:
    """Return fractions below ``limit`` as a vector. With the default limit, 0 is excluded too."""
    fractions = check_fractions(name, values)
    if fractions.max() >= limit or (limit == 1 and fractions.min() == 0):
        raise ValueError(f"{name} must lie between 0 and {limit:g}, not {values!r}")
    return fractions


def check_constant(operand: Any) -> Floats:
    """Return an operand of `Estimates` as a vector."""
    values = np.atleast_1d(operand)
    if values.dtype.kind not in "biuf" or values.ndim != 1 or not len(values):
        raise TypeError(
            f"Estimates combine with Estimates, a number or a vector of numbers; got {operand!r}"
        )
    return values.astype(float)


def check_names(names: Sequence[str], count: int) -> tuple[str, ...]:
    """Return ``count`` names as text."""
    if len(names) != count:
        raise ValueError(f"{count} names are needed, not {len(names)}")
    return tuple(map(str, names))


def read_null_proportions(p: Any, levels: list[Any]) -> Floats:
    """The proportions in the order of ``levels``, and then those of any other classes."""
    count = len(levels)
    if isinstance(p, Mapping | pd.Series):
        given = pd.Series(p, dtype=float)
        codes = encode_classes(levels, given.index.tolist())
        if missing := [level for code, level in enumerate(levels) if (codes == code).sum() != 1]:
            raise ValueError(
                f"p must have one entry for each class; see {format_examples(missing)}"
            )
        null = given.to_numpy()[np.argsort(np.where(codes < 0, count, codes), kind="stable")]
    else:
        null = np.full(count, 1 / count) if p is None else np.asarray(p, dtype=float)
        if null.shape != (count,):
            raise ValueError(
                f"p must have one entry for each of the {count} classes "
                f"{format_examples(levels)}; got shape {null.shape}"
            )
    total = null.sum()
    if len(null) < 2 or not (null > 0).all() or abs(total - 1) > _SUM_TOLERANCE:
        raise ValueError(
            f"p must be two or more positive proportions with a sum of 1; got "
            f"{format_examples(null.tolist())} with a sum of {total:g}"
        )
    return null / total
