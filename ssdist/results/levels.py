"""A discrete response's levels, and adapters between a caller's functions of them and its codes."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Floats
from ssdist.estimands.distribution import Distribution
from ssdist.results.metadata import FitMetadata

_MAX_VALUE_COUNT = 50


def requires_numbers[Method: Callable[..., Any]](method: Method) -> Method:
    """Mark a result's method that does arithmetic on values of the response."""

    @wraps(method)
    def check_and_call(self: Any, *args: Any, **options: Any) -> Any:
        self._metadata.check_arithmetic(f"{method.__name__}()")
        return method(self, *args, **options)

    return check_and_call  # type: ignore[return-value]


def is_binary(distribution: Distribution) -> bool:
    """Whether the response is known or seen to be 0 or 1."""
    is_bounded = distribution.bounds == (0, 1)
    return is_bounded and bool(np.isin(distribution.values, (0, 1)).all())


def list_classes(metadata: FitMetadata, population: Distribution) -> tuple[pd.Index, Floats]:
    """A discrete response's levels or values, and the numbers that represent them."""
    if metadata.levels is not None:
        classes = pd.Index(metadata.levels, name=metadata.response, tupleize_cols=False)
        return classes, np.arange(len(classes), dtype=float)
    value_count = np.count_nonzero(population.support.mass > 0)
    if value_count > _MAX_VALUE_COUNT:
        raise ValueError(
            f"proportions need a response with at most {_MAX_VALUE_COUNT} values, and "
            f"{metadata.response!r} has {value_count:,}; use probability(lower, upper)"
        )
    values = np.array([0.0, 1.0]) if is_binary(population) else population.values.copy()
    is_whole = (values % 1 == 0).all() and np.abs(values).max() < 2**53
    return pd.Index(values.astype(int) if is_whole else values, name=metadata.response), values


def convert_to_levels(codes: Floats, levels: Sequence[Any]) -> pd.Categorical:
    """An ordered categorical, so that comparisons follow the levels' order."""
    categories = pd.Index(levels, tupleize_cols=False)
    return pd.Categorical.from_codes(codes.astype(int), categories, ordered=True)


def adapt_to_codes(
    function: Callable[..., Any], levels: Sequence[Any] | None, degree: int = 1
) -> Callable[..., Any]:
    """Tabulate a function of ``degree`` levels, and return the function of their codes."""
    if levels is None:
        return function
    shape = (len(levels),) * degree
    arguments = [convert_to_levels(codes.ravel(), levels) for codes in np.indices(shape)]
    try:
        table = np.asarray(function(*(argument.copy() for argument in arguments)), dtype=float)
    except TypeError, ValueError, AttributeError:  # the function accepts only scalars
        table = np.empty(0)
    if table.shape[:1] != arguments[0].shape:
        results = [function(*case) for case in zip(*arguments, strict=True)]
        if any(isinstance(result, str) for result in results):
            raise TypeError(
                f"the function gets levels such as {levels[0]!r} and must return numbers"
            )
        table = np.array(results, dtype=float)
    table = table.reshape(shape + table.shape[1:])

    def look_up(*codes: Floats) -> Floats:
        return table[tuple(np.clip(np.floor(code), 0, shape[0] - 1).astype(int) for code in codes)]

    return look_up


def adapt_cdf_to_codes(cdf: Any, levels: Sequence[Any] | None) -> Any:
    """Convert a null CDF, given as a function of the levels, to a step function of the codes."""
    if levels is None:
        return cdf
    owner = getattr(cdf, "__self__", cdf)
    if not callable(cdf) or hasattr(owner, "cdf"):
        raise ValueError(
            f"the response has levels such as {levels[0]!r}, so cdf must be a function that "
            "gives each level's cumulative probability, not a scipy distribution"
        )
    look_up = adapt_to_codes(cdf, levels)
    return lambda codes: np.where(codes < 0, 0, look_up(codes))
