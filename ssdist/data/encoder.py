"""The design matrix: learned from the labeled rows, then applied to any block of rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Bools, Floats
from ssdist.data.columns import (
    ColumnReader,
    LevelReader,
    NumberReader,
    PreprocessingCounts,
    VectorReader,
    learn_reader,
)
from ssdist.data.contrasts import LevelCoding, check_design_size, plan_columns
from ssdist.data.expressions import CategoricalTerm, Expression, MomentTransform, Usage
from ssdist.data.formula import Factor, RightSide
from ssdist.data.values import format_examples


class Encoder:
    """Turns frames into design matrices.

    With ``strict`` the covariates define the estimand: nothing is filled or pooled, and a
    missing value or an unseen level is an error.

    Attributes
    ----------
    names : list of str
        The design columns, without the intercept.
    readers : dict
        A reader for each covariate that `encode` returns. Each component of a column of
        vectors is a covariate.
    notes : list of str
        What the encoding does that the formula does not show.
    """

    def __init__(
        self,
        right: RightSide,
        labeled: pd.DataFrame,
        namespace: Mapping[str, Any],
        *,
        rows: int,
        strict: bool,
    ) -> None:
        self.strict, self.intercept = strict, right.intercept
        self.notes: list[str] = []
        for power in right.ignored_powers:
            message = f"{power} in a formula adds no power term; write I({power})"
            if strict:
                raise ValueError(message)
            self.notes.append(f"{message}.")
        self._factors = list(dict.fromkeys(factor for term in right.terms for factor in term))
        self._expressions = {
            factor: Expression(factor.name, labeled.columns, namespace, rows)
            for factor in self._factors
            if not factor.is_column
        }
        self._learn_readers(labeled)
        cleaned = self._clean(labeled, PreprocessingCounts())
        numeric = {name: x for name, x in cleaned.items() if isinstance(x, np.ndarray)}
        self._fills = {name: _compute_fill_value(values) for name, values in numeric.items()}
        self._flagged = [name for name, values in numeric.items() if np.isnan(values).any()]
        filled = self._fill(cleaned, PreprocessingCounts())
        self._codings: dict[Factor, LevelCoding] = {}
        values = self._evaluate(labeled, filled)
        for factor, value in values.items():
            if not isinstance(value, np.ndarray):
                self._codings[factor] = self._learn_coding(factor, value)
        self.names, self._subterms = plan_columns(right, values, self._codings, len(labeled))
        self.names += [f"{name} is missing" for name in self._flagged]
        for factor, expression in self._expressions.items():
            self._check_row_wise(expression, labeled, filled, values[factor])

    @property
    def columns(self) -> list[str]:
        """The names of the frame's columns that the formula reads."""
        return list(self._column_readers)

    @property
    def categorical_names(self) -> list[str]:
        """The names of the factors that are coded by contrasts."""
        return [factor.name for factor in self._codings]

    @property
    def factor_columns(self) -> dict[Factor, list[str]]:
        """The frame's columns that each factor reads."""
        computed = {factor: code.columns for factor, code in self._expressions.items()}
        return {factor: computed.get(factor, [factor.name]) for factor in self._factors}

    @property
    def moment_transforms(self) -> list[MomentTransform]:
        """The calls of ``center``, ``standardize`` and ``scale`` in the formula."""
        return [part for code in self._expressions.values() for part in code.moment_transforms]

    def encode(
        self, frame: pd.DataFrame, preprocessing_counts: PreprocessingCounts
    ) -> tuple[Floats, list[Any]]:
        """Return the design matrix, and each covariate as numbers or level codes."""
        absent = [name for name in self._column_readers if name not in frame.columns]
        if absent:
            raise ValueError(
                f"the covariates {absent[:10]} are absent; every row needs each covariate of the "
                f"formula. The columns here start with {list(frame.columns[:10])}."
            )
        cleaned = self._clean(frame, preprocessing_counts)
        values = self._evaluate(frame, self._fill(cleaned, preprocessing_counts))
        for factor, value in values.items():
            if coding := self._codings.get(factor):
                if not isinstance(value, pd.Categorical):
                    column = _get_level_column(value)
                    value = self._read_levels(coding.reader, column, PreprocessingCounts())
                values[factor] = coding.apply(value)
            elif not isinstance(value, np.ndarray):  # the code's result type varies by block
                values[factor] = self._check_finite(factor.name, value.astype(float), {})
        X = np.empty((len(frame), len(self.names)), order="F")
        start = 0
        for subterm in self._subterms:
            parts = [
                values[factor] if contrast is None else contrast.T.take(values[factor], axis=1).T
                for factor, contrast in subterm
            ]
            block = reduce(_multiply_columns, parts)
            X[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        for offset, name in enumerate(self._flagged):
            X[:, start + offset] = _find_missing(cleaned[name])
        covariates = []
        for column in cleaned.values():
            covariates += list(column.T) if column.ndim == 2 else [getattr(column, "codes", column)]
        return X, covariates

    def _learn_readers(self, labeled: pd.DataFrame) -> None:
        usages: dict[str, set[str]] = {}
        for factor in self._factors:
            if factor.is_column:
                usages.setdefault(factor.name, set()).add("value")
                continue
            expression = self._expressions[factor]
            for name, usage in expression.inputs.values():
                is_text = usage == "object" and expression.uses_text
                usages.setdefault(name, set()).add("text" if is_text else usage)
        self._column_readers: dict[str, ColumnReader] = {}
        self.readers: dict[str, NumberReader | LevelReader] = {}
        for name, usage_set in usages.items():
            column = labeled[name]
            reader = (
                LevelReader.learn(name, column, keep_order=self.strict)
                if usage_set == {"levels"}
                else learn_reader(name, column, strict=self.strict)
            )
            is_number = isinstance(reader, NumberReader) and reader.kind == "number"
            if (
                is_number
                and usage_set <= {"text", "levels"}
                and pd.api.types.is_string_dtype(column.dropna())
            ):
                reader = LevelReader.learn(name, column)
            if isinstance(reader, LevelReader):
                reader = reader.merge_rare_spellings(column)
                reader = _sort_text_levels(reader) if self.strict else reader
            if (
                isinstance(reader, NumberReader)
                and reader.unit
                and self.strict
                and "value" in usage_set
            ):
                self.notes.append(f"{name} is measured in {reader.unit}.")
            self._column_readers[name] = reader
            if isinstance(reader, VectorReader):
                check_design_size(len(labeled), reader.width)
                components = [f"{name}[{index}]" for index in range(reader.width)]
                self.readers |= {component: NumberReader(component) for component in components}
            else:
                self.readers[name] = reader

    def _clean(
        self, frame: pd.DataFrame, preprocessing_counts: PreprocessingCounts
    ) -> dict[str, Any]:
        return {
            name: self._read_levels(reader, frame[name], preprocessing_counts)
            if isinstance(reader, LevelReader)
            else reader.read(frame[name])
            for name, reader in self._column_readers.items()
        }

    def _read_levels(
        self, reader: LevelReader, column: pd.Series, preprocessing_counts: PreprocessingCounts
    ) -> pd.Categorical:
        levels = reader.read(column, preprocessing_counts)
        if self.strict and len(levels.categories) > len(reader.levels):
            unseen = levels.categories[len(reader.levels) :].tolist()
            raise ValueError(
                f"{reader.name!r} has the levels [{format_examples(unseen)}] in no labeled row, so "
                "the model is not defined for them; merge them with other levels or label some"
            )
        return levels

    def _fill(
        self, cleaned: Mapping[str, Any], preprocessing_counts: PreprocessingCounts
    ) -> dict[str, Any]:
        """Impute missing numbers, and count all missing values."""
        filled = dict(cleaned)
        for name, column in cleaned.items():
            missing_count = int(np.count_nonzero(_find_missing(column)))
            if not missing_count:
                continue
            if self.strict:
                raise ValueError(
                    f"column {name!r} has {missing_count} missing values. It defines what is "
                    "estimated, so it is not filled for you. If it is measured only on labeled "
                    "rows, pass it to regress in label_columns=; otherwise drop those rows."
                )
            preprocessing_counts["missing", name, ""] += missing_count
            if isinstance(column, np.ndarray):
                filled[name] = np.where(np.isnan(column), self._fills[name], column)
        return filled

    def _evaluate(self, frame: pd.DataFrame, filled: Mapping[str, Any]) -> dict[Factor, Any]:
        """Each factor as a float matrix, or as something categorical."""
        values = {}
        for factor in self._factors:
            if not factor.is_column:
                values[factor] = self._evaluate_expression(self._expressions[factor], frame, filled)
                continue
            column = filled[factor.name]
            if self.strict and getattr(self._column_readers[factor.name], "kind", "") == "flag":
                column = pd.Series(column != 0)
            is_vector = isinstance(column, np.ndarray) and column.ndim == 1
            values[factor] = column[:, None] if is_vector else column
        return values

    def _evaluate_expression(
        self, expression: Expression, frame: pd.DataFrame, filled: Mapping[str, Any]
    ) -> Any:
        def get_variable(name: str, usage: Usage) -> Any:
            reader, values = self._column_readers[name], filled[name]
            if isinstance(reader, VectorReader):
                return values.copy()
            if isinstance(reader, LevelReader):
                return pd.Series(values, copy=True) if usage == "levels" else reader.restore(values)
            if usage == "value" and reader.kind != "flag":
                return pd.Series(values, copy=True)
            return reader.restore(values, frame[name])

        result = expression.evaluate(get_variable)
        data = result.data if isinstance(result, CategoricalTerm) else result
        if np.shape(data)[:1] != (len(frame),) or np.ndim(data) > 2:
            raise ValueError(f"{expression.text!r} in the formula must give one value for each row")
        if isinstance(result, CategoricalTerm):
            return result
        if np.ndim(result) == 1:
            result = pd.Series(result).infer_objects()
            if result.dtype.kind not in "iufmM":
                return result
            if result.dtype.kind in "mM":
                result = learn_reader(expression.text, result, strict=False).read(result)  # type: ignore[call-arg]
        return self._check_finite(
            expression.text, result, {name: filled[name] for name in expression.columns}
        )

    @staticmethod
    def _check_finite(text: str, result: Any, inputs: Mapping[str, Any]) -> Floats:
        """Return an expression's result as a float matrix."""
        matrix = np.asarray(result, dtype=float).reshape(len(result), -1)
        if np.isfinite(matrix).all():
            return matrix
        invalid = ~np.isfinite(matrix).all(axis=1)
        example = ", ".join(f"{name} = {x[invalid.argmax()]}" for name, x in inputs.items())
        raise ValueError(
            f"{text!r} is NaN or infinite on {invalid.sum()} rows"
            f"{example and f', such as {example}'}; "
            "use a transformation that is defined for every row"
        )

    def _learn_coding(self, factor: Factor, value: Any) -> LevelCoding:
        column = _get_level_column(value)
        reader = self._column_readers[factor.name] if factor.is_column else None
        if getattr(value, "levels", None) is not None:
            reader = LevelReader(factor.name, tuple(value.levels))
        elif column.dtype == bool:
            reader = LevelReader(factor.name, (False, True))
        elif not isinstance(reader, LevelReader):
            reader = LevelReader.learn(factor.name, column, keep_order=True)
            reader = _sort_text_levels(reader) if self.strict else reader
        coding = LevelCoding.from_column(reader, column, pool=not self.strict)
        if coding.pooled_count:
            self.notes.append(f"{factor.name}: {coding.pooled_count:,} rare levels were pooled.")
        return coding

    def _check_row_wise(
        self, expression: Expression, labeled: pd.DataFrame, filled: Mapping[str, Any], whole: Any
    ) -> None:
        """Code such as ``x - x.mean()`` would treat labeled and unlabeled rows differently."""
        for rows in (slice(0, None, 2), slice(1, None, 2)):
            half = {name: filled[name][rows] for name in expression.columns}
            part = self._evaluate_expression(expression, labeled.iloc[rows], half)
            if isinstance(whole, np.ndarray):
                tolerance = 1e-9 * np.abs(whole).max()
                is_same = (
                    np.shape(part) == whole[rows].shape
                    and (np.abs(part - whole[rows]) <= tolerance).all()
                )
            else:
                expected, actual = (
                    _get_level_column(x).astype(object).fillna("").tolist() for x in (whole, part)
                )
                is_same = expected[rows] == actual
            if not is_same:
                raise ValueError(
                    f"{expression.text!r} in the formula depends on other rows than its own, so "
                    "labeled and unlabeled rows would be treated differently. Use center(), "
                    "standardize() or bs(), or add it to the data as a column."
                )


def _get_level_column(value: Any) -> pd.Series:
    value = value.data if isinstance(value, CategoricalTerm) else value
    return pd.Series(value.ravel() if isinstance(value, np.ndarray) else value)


def _sort_text_levels(reader: LevelReader) -> LevelReader:
    """Sort text as patsy does, in which "10" precedes "2"."""
    if reader.declared_dtype is None and all(isinstance(level, str) for level in reader.levels):
        return replace(reader, levels=tuple(sorted(reader.levels)))
    return reader


def _find_missing(values: Any) -> Bools:
    if isinstance(values, pd.Categorical):
        return values.codes < 0
    return np.isnan(values) if values.ndim == 1 else np.isnan(values).any(axis=1)


def _compute_fill_value(values: Floats) -> Any:
    """The upper median of the observed values, for each component of a vector."""
    if values.ndim == 2:
        return np.array([_compute_fill_value(component) for component in values.T])
    observed = values[~np.isnan(values)]
    middle = len(observed) // 2
    return float(np.partition(observed, middle)[middle]) if len(observed) else 1.0


def _multiply_columns(left: Floats, right: Floats) -> Floats:
    """All products of columns, the left ones varying fastest as in patsy."""
    return (right[:, :, None] * left[:, None, :]).reshape(len(left), -1)
