"""Blocks of rows as arrays, and the reader that makes them from frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ssdist._types import Floats, Ints
from ssdist.data.columns import LevelReader, NumberReader, PreprocessingCounts, hash_ids
from ssdist.data.encoder import Encoder
from ssdist.data.groups import GroupReader
from ssdist.data.label_columns import LabelColumns
from ssdist.data.predictions import PredictionReader
from ssdist.data.response import Response
from ssdist.data.survey_columns import infer_clusters, nest_clusters, read_strata

_HASH_CHUNK_ROWS = 2**14


@dataclass(frozen=True)
class Block:
    """Rows as arrays.

    Attributes
    ----------
    X : (rows, columns)
        The working model's design matrix.
    covariates : list of (rows,)
        Each raw covariate: floats with NaN, or level codes with -1, where it is missing.
    weights, group, cluster : (rows,)
        Ones, zeros and None when the call does not use them.
    regressors : (rows, terms) or None
        A second design matrix, whose columns define what is estimated.
    row_hashes : (rows,) uint64
        A pseudo-random number for each row, which picks its fold and the sample.
    predictions : list of (rows,) or (rows, classes)
        Existing predictions of the response: class codes, or scores.
    stratum : (rows,) or None
        The code of each row's stratum.
    replicate_weights : (rows, replicates) or None
    fold : (rows,) or None
        Cross-fitting folds that the caller fixes.
    frame : DataFrame or None
        With ``label_columns``, in place of ``regressors``: the regression's other input columns.
    label_prob : (rows,) or None
        For unlabeled rows with ``label_prob=``, its column; NaN where that is not given.
    """

    X: Floats
    covariates: list[Any]
    weights: Floats
    group: Ints
    cluster: Ints | None
    regressors: Floats | None
    row_hashes: Ints
    predictions: list[Any] = field(default_factory=list)
    stratum: Ints | None = None
    replicate_weights: Floats | None = None
    fold: Ints | None = None
    frame: pd.DataFrame | None = None
    label_prob: Floats | None = None

    def __len__(self) -> int:
        return len(self.X)

    @property
    def unit_count(self) -> int:
        """The number of clusters, or without them of rows."""
        return len(self) if self.cluster is None else len(pd.unique(self.cluster))

    def take(self, rows: Ints) -> Block:
        """Return the rows at these indices."""

        def take_field(field: Any) -> Any:
            if isinstance(field, list):
                return [column[rows] for column in field]
            if isinstance(field, pd.DataFrame):
                return field.take(rows)
            return None if field is None else take_rows(field, rows)

        return Block(**{name: take_field(field) for name, field in vars(self).items()})

    def split(self, parts: Iterable[Ints]) -> Iterator[Block]:
        """Yield ``take(rows)`` for each of ``parts``, without gathering constant columns."""
        constants = {
            name: values[0]
            for name, values in (("weights", self.weights), ("group", self.group))
            if len(values) and values.min() == values.max()
        }
        source = replace(self, **dict.fromkeys(constants))  # type: ignore[arg-type]
        for rows in parts:
            filled: dict[str, Any] = {name: np.full(len(rows), x) for name, x in constants.items()}
            yield replace(source.take(rows), **filled)

    @staticmethod
    def join(blocks: Sequence[Block]) -> Block:
        """Concatenate the rows of several blocks."""

        def concatenate_field(fields: Sequence[Any]) -> Any:
            if isinstance(fields[0], list):
                return [np.concatenate(column) for column in zip(*fields, strict=True)]
            if isinstance(fields[0], pd.DataFrame):
                return pd.concat(fields, ignore_index=True)
            return None if fields[0] is None else np.concatenate(fields)

        if len(blocks) == 1:
            return blocks[0]
        return Block(
            **{name: concatenate_field([vars(b)[name] for b in blocks]) for name in vars(blocks[0])}
        )


def take_rows(array: Any, rows: Ints) -> Any:
    """``array[rows]``, several times faster for column-major matrices."""
    return array.T.take(rows, axis=-1).T


def hash_range(start: int, count: int) -> Ints:
    """Hash ``count`` integers from ``start`` with the SplitMix64 finalizer."""
    hashes = np.arange(start, start + count, dtype=np.uint64)
    buffer = np.empty(min(count, _HASH_CHUNK_ROWS), dtype=np.uint64)
    for first in range(0, count, _HASH_CHUNK_ROWS):  # in place and in cache
        chunk = hashes[first : first + _HASH_CHUNK_ROWS]
        shifted = buffer[: len(chunk)]
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            chunk ^= np.right_shift(chunk, shift, out=shifted)
            chunk *= np.uint64(multiplier)
        chunk ^= np.right_shift(chunk, 31, out=shifted)
    return hashes


def get_design_column(frame: pd.DataFrame, name: str, option: str) -> pd.Series:
    """The column that a design option names."""
    if name not in frame.columns:
        raise ValueError(f"the column {name!r} is absent; {option}= needs it on every row")
    return frame[name]


def read_numbers(frame: pd.DataFrame, name: str, option: str) -> Floats:
    """Read a numeric column that must have no missing values."""
    values = NumberReader(name).read(get_design_column(frame, name, option))
    if np.isnan(values).any():
        raise ValueError(
            f"the {option} column {name!r} has {np.isnan(values).sum()} missing values"
        )
    return values


def read_weights(frame: pd.DataFrame, name: str | None) -> Floats:
    """Read the survey weights; ones if ``name`` is None."""
    if name is None:
        return np.ones(len(frame))
    weights = read_numbers(frame, name, "weights")
    if (weights < 0).any():
        raise ValueError(
            f"the weights column {name!r} has {(weights < 0).sum()} negative values; "
            "each row needs a weight of 0 or more"
        )
    return weights


@dataclass(frozen=True)
class BlockReader:
    """Everything learned from the labeled rows that is needed to read any others.

    Attributes
    ----------
    has_census, reads_cell_counts : bool
        Whether the pool is a ``population=`` frame, and whether to read its ``weights`` column.
    """

    response: Response
    encoder: Encoder
    regressors: Encoder | None
    weights: str | None
    label_prob: str | None
    cluster: str | None
    group: GroupReader | None
    seed: int
    predictions: Sequence[PredictionReader] = ()
    strata: LevelReader | None = None
    replicate_weights: tuple[str, ...] = ()
    has_census: bool = False
    reads_cell_counts: bool = True
    label_columns: LabelColumns | None = None

    @property
    def pool_name(self) -> str:
        """The argument that holds the pool, for error messages."""
        return "population" if self.has_census else "unlabeled"

    @property
    def columns(self) -> set[str]:
        """The names of the columns that are read."""
        names = {*self.response.columns, *self.encoder.columns}
        names |= {*self.regressors.columns} if self.regressors else set()
        names |= {*self.replicate_weights, *([self.strata.name] if self.strata else [])}
        design = (
            self.weights,
            self.label_prob,
            self.cluster,
            *(self.group.names if self.group else ()),
        )
        return names | {name for name in design if name}

    def read(
        self, frame: pd.DataFrame, start: int, preprocessing_counts: PreprocessingCounts
    ) -> Block:
        """Encode rows whose positions among their kind begin at ``start``."""
        X, covariates = self.encoder.encode(frame, preprocessing_counts)
        regressors = cluster = stratum = replicate_weights = None
        known = None
        if self.regressors is not None and self.label_columns is not None:
            known = self.label_columns.select_known_columns(frame, self.regressors)
        elif self.regressors is not None:
            regressors = self.regressors.encode(frame, PreprocessingCounts())[0]
        if self.strata is not None:
            stratum = read_strata(self.strata, get_design_column(frame, self.strata.name, "strata"))
        if self.cluster is not None:
            cluster = hash_ids(self.cluster, get_design_column(frame, self.cluster, "cluster"))
            cluster = nest_clusters(cluster, stratum)
        if self.replicate_weights:
            columns = [read_numbers(frame, c, "replicate_weights") for c in self.replicate_weights]
            replicate_weights = np.array(columns).T
        row_hashes = hash_range(start + (self.seed << 32), len(frame))
        weights = read_weights(frame, self.weights)
        if replicate_weights is not None and cluster is None:
            cluster = nest_clusters(infer_clusters(weights, replicate_weights, row_hashes), stratum)
        return Block(
            X,
            covariates,
            weights,
            self._read_groups(frame, preprocessing_counts),
            cluster,
            regressors,
            row_hashes,
            [reader.read(frame) for reader in self.predictions],
            stratum=stratum,
            replicate_weights=replicate_weights,
            frame=known,
        )

    def read_unlabeled(
        self, frame: pd.DataFrame, start: int, preprocessing_counts: PreprocessingCounts
    ) -> Block:
        """`read`, with the checks that only unlabeled rows need."""
        if self.has_census:  # it needs no design columns, and its response is not read
            counts = self.weights if self.reads_cell_counts and self.weights in frame else None
            reader = replace(self, weights=counts, cluster=None, strata=None, replicate_weights=())
            return reader.read(frame, start, preprocessing_counts)
        if self.label_columns is not None:
            self.label_columns.check_unlabeled(frame, preprocessing_counts)
        elif labeled := np.count_nonzero(self.response.observed(frame)):
            raise ValueError(
                f"{labeled} rows have values of the response {self.response.name!r}. Labeled "
                "rows belong in data; to ignore the values, drop that column from unlabeled."
            )
        label_prob = None if self.label_prob is None else np.full(len(frame), np.nan)
        if self.label_prob is not None and self.label_prob in frame.columns:
            label_prob = NumberReader(self.label_prob).read(frame[self.label_prob])
            if row_count := (label_prob <= 0).sum():
                raise ValueError(
                    f"label_prob column {self.label_prob!r} must be > 0 on every row "
                    f"(positivity); {row_count} unlabeled rows have values <= 0. Remove them from "
                    "data or unlabeled."
                )
        return replace(self.read(frame, start, preprocessing_counts), label_prob=label_prob)

    def _read_groups(self, frame: pd.DataFrame, preprocessing_counts: PreprocessingCounts) -> Ints:
        if self.group is None:
            return np.zeros(len(frame), dtype=np.int8)
        return self.group.read(frame, preprocessing_counts)
