"""Checks of the arguments that several entry points share."""

from collections.abc import Collection
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from ssdist._types import Floats


def check_alpha(alpha: float) -> float:
    """Validate a significance level; a confidence level gets a hint in the error."""
    if isinstance(alpha, Real) and 0 < alpha <= 0.5:
        return float(alpha)
    hint = ""
    if isinstance(alpha, Real) and (0.5 < alpha < 1 or 50 < alpha < 100):
        level = alpha if alpha < 1 else alpha / 100
        hint = f"; for {100 * level:g}% confidence pass alpha={1 - level:g}"
    raise ValueError(f"alpha is the error rate and must be in (0, 0.5], not {alpha!r}{hint}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise ValueError unless ``value`` is in ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_count(name: str, value: int, minimum: int) -> int:
    """Validate an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def check_fractions(name: str, values: ArrayLike) -> Floats:
    """Return one or more numbers in [0, 1] as a vector."""
    fractions = np.atleast_1d(np.asarray(values, dtype=float))
    if fractions.ndim != 1 or not fractions.size or not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError(
            f"{name} must be one or more fractions between 0 and 1 (0.9 for 90%), not {values!r}"
        )
    return fractions


def derive_seed(rng: int | np.random.Generator | None) -> int:
    """Draw the integer seed of all random numbers in a call."""
    return int(np.random.default_rng(rng).integers(2**31))
