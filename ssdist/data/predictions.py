"""Readers of the columns that predict a response: a class, a score for each class, or a number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ssdist._types import Floats, Ints
from ssdist.data.columns import (
    LevelReader,
    NumberReader,
    VectorReader,
    check_complete,
)

NumericReaders = Sequence[NumberReader | VectorReader]

_REMEDY = (
    "a metric needs it on every row, so drop those rows or fill them. A predicted class such as "
    "'none' counts as a wrong answer."
)


@dataclass(frozen=True)
class PredictedClassReader:
    """Reads class codes. A value that is missing or is no class has the code -1."""

    classes: LevelReader
    allows_missing: bool = True

    @property
    def name(self) -> str:
        return self.classes.name

    def read(self, frame: pd.DataFrame) -> Ints:
        codes = self.classes.read_codes(frame[self.name])
        if not self.allows_missing:
            check_complete(codes < 0, f"column {self.name!r}", _REMEDY)
        return np.where(codes < len(self.classes.levels), codes, -1)


@dataclass(frozen=True)
class ScoreReader:
    """Reads numeric columns, and maps them to one score for each class.

    Attributes
    ----------
    sources : (classes,)
        For each class, the position of its number among those read, or -1 if it has none. If
        one class has none it gets 1 minus the others; if several, they get 0.
    """

    readers: NumericReaders
    sources: Ints
    allows_missing: bool = True

    @property
    def name(self) -> str:
        return self.readers[0].name + (", ..." if len(self.readers) > 1 else "")

    def read(self, frame: pd.DataFrame) -> Floats:
        columns = [reader.read(frame[reader.name]) for reader in self.readers]
        if not self.allows_missing:
            for reader, column in zip(self.readers, columns, strict=True):
                check_complete(np.isnan(column), f"column {reader.name!r}", _REMEDY)
        scores = np.column_stack([*columns, np.zeros(len(frame))])[:, self.sources]
        if (self.sources < 0).sum() == 1:
            scores[:, self.sources.argmin()] = 1 - scores.sum(axis=1)
        return np.nan_to_num(scores, copy=False, nan=1 / len(self.sources))


PredictionReader = PredictedClassReader | ScoreReader


def read_matrix(readers: NumericReaders, frame: pd.DataFrame) -> Floats:
    """The (rows, numbers) matrix of the readers' columns, in their own order."""
    return np.column_stack([reader.read(frame[reader.name]) for reader in readers])
