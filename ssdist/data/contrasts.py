"""The layout of a design matrix: the levels of each factor, and the columns of each term."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ssdist._types import Floats, Ints
from ssdist.data.columns import LevelReader
from ssdist.data.formula import MAX_COLUMNS, Factor, RightSide
from ssdist.data.values import count_codes

# A fit holds about eight copies of the design matrix, within 6 GB (benchmarks/limits.py).
MAX_DESIGN_CELLS = 50_000_000
MAX_LEVELS = 2000
# Pooling trades the signal in rare levels for a narrower working model; it never adds bias.
_MAX_UNPOOLED_LEVELS = 60
_MAX_KEPT_LEVELS = 200
_MIN_KEPT_COUNT = 4

# The factors whose product gives adjacent columns, each with its contrast matrix if categorical
Subterm = list[tuple[Factor, Floats | None]]


@dataclass(frozen=True)
class LevelCoding:
    """Maps a reader's codes to rows of a contrast matrix.

    Attributes
    ----------
    rows : (len(reader.levels) + 2,)
        The row for each code; the last two are for unseen levels and missing values.
    """

    reader: LevelReader
    rows: Ints
    levels: list[Any]
    pooled_count: int

    @classmethod
    def from_column(cls, reader: LevelReader, column: pd.Series, *, pool: bool) -> LevelCoding:
        """Learn from the labeled rows. With ``pool``, rare levels share one row."""
        codes = reader.read_codes(column)
        level_count = len(reader.levels)
        kept = np.arange(level_count)
        if level_count > _MAX_UNPOOLED_LEVELS and pool:
            counts = count_codes(codes, reader.levels)[:level_count]
            common = np.argsort(-counts, kind="stable")[:_MAX_KEPT_LEVELS]
            kept = np.sort(common[counts[common] >= _MIN_KEPT_COUNT])
        pooled_count = level_count - len(kept)
        levels = ["(rare)"] if pooled_count else []
        rows = np.zeros(level_count + 2, dtype=np.intp)  # unseen levels act as the first level
        rows[kept] = np.arange(len(kept)) + len(levels)
        levels += [reader.levels[code] for code in kept]
        if -1 in codes:
            rows[-1] = len(levels)
            levels.append("(missing)")
        if len(levels) > MAX_LEVELS:
            raise ValueError(
                f"{reader.name!r} has {len(levels):,} levels; the limit is {MAX_LEVELS:,}. "
                "Merge levels, or remove it from the formula."
            )
        return cls(reader, rows, levels, pooled_count)

    def apply(self, values: pd.Categorical) -> Ints:
        """The contrast matrix's row for each value."""
        return self.rows[np.minimum(values.codes, len(self.rows) - 2, dtype=np.intp)]


def plan_columns(
    right: RightSide,
    values: Mapping[Factor, Any],
    codings: Mapping[Factor, LevelCoding],
    row_count: int,
) -> tuple[list[str], list[Subterm]]:
    """Return the names of the columns, without the intercept, and the subterms that fill them."""
    widths = {
        factor: len(codings[factor].levels) - 1 if factor in codings else value.shape[1]
        for factor, value in values.items()
    }
    # Every coding has at least these columns, so patsy need not enumerate an oversized one.
    term_widths = [math.prod(widths[factor] for factor in term) for term in right.terms]
    check_design_size(row_count, sum(term_widths))
    if not codings:  # nothing to decide, and patsy takes a millisecond to say so
        labels = {
            factor: [f"{factor.name}[{i}]" for i in range(width)] if width > 1 else [factor.name]
            for factor, width in widths.items()
        }
        names = [
            ":".join(reversed(combination))
            for term in right.terms
            for combination in product(*(labels[factor] for factor in reversed(term)))
        ]
        return names, [[(factor, None) for factor in term] for term in right.terms]

    # patsy lays out the columns from one row of each factor, which it looks up by its name.
    sample = {}
    for factor, value in values.items():
        if factor in codings:
            levels = codings[factor].levels
            first_level = np.fromiter(levels, dtype=object, count=1)
            sample[factor.name] = patsy.builtins.C(first_level, value.contrast, levels)
        else:
            sample[factor.name] = value[:1]
    lookups = {factor: patsy.LookupFactor(factor.name) for factor in values}
    terms = [patsy.INTERCEPT] if right.intercept else []
    terms += [patsy.Term(map(lookups.get, term)) for term in right.terms]
    try:
        environment = patsy.EvalEnvironment([])
        (info,) = patsy.design_matrix_builders([terms], lambda: iter([sample]), environment)
    except patsy.PatsyError as error:
        raise ValueError(f"cannot code the formula's terms: {error.message}") from None
    names = info.column_names[right.intercept :]
    check_design_size(row_count, len(names))
    factors = {lookup: factor for factor, lookup in lookups.items()}
    return names, [
        [
            (factors[lookup], getattr(subterm.contrast_matrices.get(lookup), "matrix", None))
            for lookup in subterm.factors
        ]
        for subterms in info.term_codings.values()
        for subterm in subterms
        if subterm.factors
    ]


def check_design_size(row_count: int, column_count: int) -> None:
    """Raise ValueError if the labeled design matrix would exceed the limits."""
    if column_count > MAX_COLUMNS or column_count * row_count > MAX_DESIGN_CELLS:
        raise ValueError(
            f"the design matrix would have {row_count:,} labeled rows and at least "
            f"{column_count:,} columns; the limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_DESIGN_CELLS:,} cells. Use fewer terms, or reduce the columns first."
        )
