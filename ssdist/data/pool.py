"""The unlabeled rows: visited once, in blocks, and reduced to additive statistics."""

import operator
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssdist._parallel import bind_sklearn_config, map_parallel
from ssdist._types import Bools, Ints
from ssdist.data.blocks import Block, BlockReader
from ssdist.data.columns import PreprocessingCounts
from ssdist.data.pickling import dump_with_data
from ssdist.data.row_checks import MAX_OVERLAP_RATIO, BlankRowFilter, check_overlap, hash_covariates
from ssdist.data.tables import as_frame, is_dask_frame, iterate_tables, project_columns

_BLOCK_CELLS = 2**22
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 2**10, 2**18
_MIN_SAMPLE_SIZE = 10_000
_PARTITION_STRIDE = 2**32 + 2**31 + 1  # keeps the positions of Dask partitions apart


class _Source(NamedTuple):
    """A frame, its name in error messages, and which of its rows to read (by default all)."""

    name: str
    frame: pd.DataFrame
    mask: Bools | None = None
    may_have_blank_rows: bool = False


@dataclass(frozen=True)
class PartialAggregate[Sums]:
    """The result of a pass: the caller's sums, counts, and a bounded random sample of rows.

    Attributes
    ----------
    covariate_hashes : (rows,) or None
        For `check_overlap`; None if it does not apply or there are ``max_hash_count`` rows.
    """

    sums: Sums
    rows: int
    preprocessing_counts: PreprocessingCounts
    sample: Block
    sample_size: int
    covariate_hashes: Ints | None
    max_hash_count: int
    total_weight: float

    def __add__(self, other: PartialAggregate[Sums]) -> PartialAggregate[Sums]:
        row_count, hashes = self.rows + other.rows, [self.covariate_hashes, other.covariate_hashes]
        return PartialAggregate(
            operator.add(self.sums, other.sums),
            row_count,
            self.preprocessing_counts + other.preprocessing_counts,
            _sample_bottom_k(Block.join([self.sample, other.sample]), self.sample_size),
            self.sample_size,
            np.concatenate(hashes) if row_count < self.max_hash_count else None,  # type: ignore[arg-type]
            self.max_hash_count,
            self.total_weight + other.total_weight,
        )


@dataclass(frozen=True)
class _Reducer[Sums]:
    """The one reduction that frames, streams and Dask workers all run."""

    reader: BlockReader
    blank_filter: BlankRowFilter
    summarize: Callable[[Block], Sums]
    block_rows: int
    sample_size: int
    max_hash_count: int

    def __reduce__(self) -> tuple[Any, ...]:
        """Dask workers need the formula's functions whole, with any tables that they use."""
        return _load_reducer, (dump_with_data(vars(self)),)

    def iterate_blocks(
        self, sources: Iterable[_Source], start: int = 0
    ) -> Iterator[tuple[Block, PreprocessingCounts, int]]:
        """Yield each block, its counts, and the number of rows so far.

        Large frames are split and small ones concatenated, so that any chunk size is as fast.
        """
        origin = start
        buffer: list[Block] = []
        preprocessing_counts, row_count = PreprocessingCounts(), 0
        for source in sources:
            for first in range(0, len(source.frame), self.block_rows):
                rows = slice(first, min(first + self.block_rows, len(source.frame)))
                part = self._select_rows(source, rows, preprocessing_counts)
                if not len(part):
                    continue
                try:
                    buffer.append(self.reader.read_unlabeled(part, start, preprocessing_counts))
                except (ValueError, TypeError) as error:
                    span = f", rows {rows.start:,} to {rows.stop - 1:,}"
                    location = source.name + span * (len(source.frame) > self.block_rows)
                    raise type(error)(f"in {location}: {error}") from error.__cause__
                start, row_count = start + len(part), row_count + len(part)
                if 2 * row_count > self.block_rows:
                    yield Block.join(buffer), preprocessing_counts, start - origin
                    buffer, preprocessing_counts, row_count = [], PreprocessingCounts(), 0
        if buffer:
            yield Block.join(buffer), preprocessing_counts, start - origin

    def reduce(self, read: tuple[Block, PreprocessingCounts, int]) -> PartialAggregate[Sums]:
        block, preprocessing_counts, cumulative_count = read
        return PartialAggregate(
            self.summarize(block),
            len(block),
            preprocessing_counts,
            _sample_bottom_k(block, self.sample_size, cumulative_count),
            self.sample_size,
            hash_covariates(block.covariates) if len(block) < self.max_hash_count else None,
            self.max_hash_count,
            float(block.weights.sum()) if self.reader.weights else len(block),
        )

    def reduce_partition(self, frame: pd.DataFrame, index: int) -> PartialAggregate[Sums] | None:
        name = f"partition {index} of {self.reader.pool_name}"
        source = _Source(name, as_frame(name, frame), may_have_blank_rows=True)
        blocks = self.iterate_blocks([source], (index + 1) * _PARTITION_STRIDE)
        return _add(map(self.reduce, blocks))

    def _select_rows(
        self, source: _Source, rows: slice, preprocessing_counts: PreprocessingCounts
    ) -> pd.DataFrame:
        """A view of the rows where they are contiguous, or else a copy of the columns in use."""
        if source.mask is None or source.mask[rows].all():
            part = source.frame.iloc[rows]
            return (
                self.blank_filter.apply(part, preprocessing_counts)
                if source.may_have_blank_rows
                else part
            )
        index = np.flatnonzero(source.mask[rows])
        part = source.frame.iloc[rows]
        if not len(index) or index[-1] - index[0] < len(index):
            return part.iloc[index[0] : index[-1] + 1] if len(index) else part.iloc[:0]
        columns = self.reader.columns
        if self.reader.label_columns is None:
            columns = columns - {self.reader.response.name}
        return (
            part[[name for name in part.columns.tolist() if name in columns]]
            .reset_index(drop=True)
            .take(index)
        )


@dataclass(frozen=True)
class Pool:
    """The rows of ``data`` without a response, followed by ``unlabeled``.

    Attributes
    ----------
    unlabeled : None, pandas frame, Dask frame, or stream of tables
    checks_overlap : bool
        Whether to raise an error if the pool evidently includes the labeled rows.
    """

    reader: BlockReader
    data: pd.DataFrame
    unlabeled_mask: Bools
    unlabeled: Any
    labeled: Block
    blank_filter: BlankRowFilter
    checks_overlap: bool

    @property
    def known_row_count(self) -> int | None:
        """The number of rows, or None if it is known only after the pass."""
        if self.unlabeled is not None and not isinstance(self.unlabeled, pd.DataFrame):
            return None
        return int(np.count_nonzero(self.unlabeled_mask)) + len(
            getattr(self.unlabeled, "index", ())
        )

    @property
    def is_empty(self) -> bool:
        """Whether it is known, without reading anything, that there are no rows."""
        return self.known_row_count == 0

    def reduce[Sums](
        self, summarize: Callable[[Block], Sums], *, n_jobs: int = 1, progress: bool | None = None
    ) -> PartialAggregate[Sums] | None:
        """Add up ``summarize(block)`` over all blocks; None if there are no rows."""
        width = len(self.reader.encoder.names) + len(self.reader.replicate_weights) + 1
        max_block_rows = max(_BLOCK_CELLS // width, _MIN_BLOCK_ROWS)
        checks_overlap = self.checks_overlap and bool(self.labeled.covariates)
        reducer = _Reducer(
            self.reader,
            self.blank_filter,
            summarize,
            block_rows=min(max_block_rows, _MAX_BLOCK_ROWS),
            sample_size=min(max(_MIN_SAMPLE_SIZE, len(self.labeled)), max_block_rows),
            max_hash_count=MAX_OVERLAP_RATIO * len(self.labeled) * checks_overlap,
        )
        aggregates = map_parallel(
            reducer.reduce,
            reducer.iterate_blocks(self._iterate_sources()),
            n_jobs=n_jobs,
            progress=progress,
            label="unlabeled rows",
            total=self.known_row_count,
            size=lambda aggregate: aggregate.rows,
        )
        result = _add(aggregates)
        if is_dask_frame(self.unlabeled):
            result = _add([result, self._reduce_on_dask(reducer)])
        if result is not None and result.covariate_hashes is not None:
            check_overlap(hash_covariates(self.labeled.covariates), result.covariate_hashes)
        return result

    def _iterate_sources(self) -> Iterator[_Source]:
        if self.unlabeled_mask.any():
            yield _Source("the unlabeled rows of data", self.data, self.unlabeled_mask)
        if isinstance(self.unlabeled, pd.DataFrame):
            yield _Source(self.reader.pool_name, self.unlabeled)
        elif self.unlabeled is not None and not is_dask_frame(self.unlabeled):
            number, columns = 0, self.reader.columns
            for number, table in enumerate(iterate_tables(self.unlabeled, columns), start=1):
                name = f"block {number} of {self.reader.pool_name}"
                yield _Source(name, as_frame(name, table, columns), may_have_blank_rows=True)
            if number == 0:
                raise ValueError(
                    f"{self.reader.pool_name} gave no frames. A stream can be read only once: "
                    "open it again."
                )

    def _reduce_on_dask[Sums](self, reducer: _Reducer[Sums]) -> PartialAggregate[Sums] | None:
        import dask

        projection = project_columns(self.unlabeled.columns, self.reader.columns)
        reducer = replace(reducer, summarize=bind_sklearn_config(reducer.summarize))
        shared = dask.delayed(reducer, traverse=False)
        parts = [
            shared.reduce_partition(frame, index)
            for index, frame in enumerate(self.unlabeled[projection].to_delayed())
        ]
        while len(parts) > 1:  # a tree, so that no worker gathers every partition's sample
            parts = [dask.delayed(_add)(parts[i : i + 8]) for i in range(0, len(parts), 8)]
        return parts[0].compute()


def _load_reducer(payload: bytes) -> _Reducer[Any]:
    return _Reducer(**pickle.loads(payload))


def _add[Sums](parts: Iterable[PartialAggregate[Sums] | None]) -> PartialAggregate[Sums] | None:
    present = (part for part in parts if part is not None)
    first = next(present, None)
    return None if first is None else reduce(operator.add, present, first)


def _sample_bottom_k(block: Block, size: int, cumulative_count: int = 0) -> Block:
    """The ``size`` rows with the smallest hashes: a uniform sample that merges across blocks.

    Given the ``cumulative_count`` of rows so far, rows that cannot enter their sample are dropped.
    """
    hashes = block.row_hashes
    if cumulative_count > 2 * size:
        # The hashes are uniform, so this threshold is 7 standard deviations above the k-th.
        threshold = int((size + 7 * size**0.5) / cumulative_count * 2**64)
        block = block.take(np.flatnonzero(hashes < threshold))
        hashes = block.row_hashes
    if len(hashes) <= size:
        return block
    return block.take(np.flatnonzero(hashes < np.partition(hashes, size)[size]))
