"""Conversion of pandas, polars and Arrow tables, and dicts of columns, to pandas frames."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy import narwhals as nw
lazy import pyarrow as pa
lazy from scipy import sparse

# In a projected table, this column is missing where all the omitted columns are.
OMITTED_COLUMNS = "(omitted columns)"
# The key in a converted frame's ``attrs`` of the columns that were pandas' named index.
INDEX_COLUMNS = "ssdist.index_columns"
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # as pandas writes it to Arrow and Parquet
_MAX_EXACT_INTEGER = 2**53


def as_frame(name: str, table: Any, columns: Collection[str] | None = None) -> pd.DataFrame:
    """Convert a table to a pandas frame with text column names.

    Parameters
    ----------
    name : str
        The argument's name, for error messages.
    columns : collection of str, optional
        The columns that will be read. Others need not be converted.
    """
    if not isinstance(table, pd.DataFrame):
        table = _convert_table(name, table, columns)
    given_names = table.columns.tolist()
    names = [str(column) for column in given_names]
    if len(set(names)) < len(names):
        ((repeated, _),) = Counter(names).most_common(1)
        raise ValueError(f"{name} has several columns named {repeated!r}; rename or drop one")
    if names != given_names:
        table = table.set_axis(names, axis="columns")
    for column, dtype in zip(names, table.dtypes.tolist(), strict=True):
        if isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "biufmM":
            table = table.copy(deep=False)
            table[column] = _convert_arrow_column(pa.chunked_array(table[column])).array
    return table


def is_dask_frame(table: Any) -> bool:
    """Whether ``table`` is a Dask frame, without importing Dask."""
    return hasattr(type(table), "to_delayed")


def is_single_table(source: Any) -> bool:
    """Whether ``source`` is one table in memory, as opposed to a stream of tables."""
    if _is_scan(source) or is_dask_frame(source) or hasattr(type(source), "read_next_batch"):
        return False
    return (
        isinstance(source, pd.DataFrame | Mapping | str | np.ndarray | pd.Series)
        or hasattr(type(source), "to_pandas")
        or not isinstance(source, Iterable)
    )


def iterate_tables(source: Any, columns: Collection[str]) -> Iterator[Any]:
    """Yield the tables of a stream. A polars LazyFrame or Arrow dataset is scanned in batches."""
    if not _is_scan(source):
        return iter(source)
    if nw.dependencies.is_polars_lazyframe(source):
        projection = project_columns(source.collect_schema().names(), columns)
        return iter(nw.from_native(source).select(projection).to_native().collect_batches())
    return iter(source.to_batches(columns=project_columns(source.schema.names, columns)))


def project_columns(available: Iterable[Any], required: Collection[str]) -> list[Any]:
    """The required columns, and one other by which to tell blank rows from missing covariates."""
    names = list(available)
    others = [
        name
        for name in names
        if str(name) not in required and not _UNNAMED_INDEX.fullmatch(str(name))
    ]
    return [name for name in names if str(name) in required] + others[:1]


def _is_scan(source: Any) -> bool:
    return hasattr(type(source), "collect_batches") or hasattr(type(source), "scanner")


def _convert_table(name: str, table: Any, columns: Collection[str] | None) -> pd.DataFrame:
    if isinstance(table, Mapping):
        return _convert_mapping(name, table)
    if isinstance(table, str | os.PathLike):
        raise TypeError(
            f"{name} must be a data frame, not the path {str(table)!r}; read the file first, "
            "with pandas.read_csv or pandas.read_parquet"
        )
    if is_dask_frame(table):
        raise TypeError(
            f"{name} must be a data frame in memory, not a Dask frame. Call .compute() on the "
            "labeled rows, and pass the other rows as unlabeled=, which accepts a Dask frame."
        )
    if type(table).__module__.startswith("pyarrow"):
        table = table.to_table() if hasattr(table, "to_table") else table
        table = pa.table(table) if hasattr(table, "schema") else table
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        if hasattr(table, "to_pandas") and isinstance(converted := table.to_pandas(), pd.DataFrame):
            return converted
        raise TypeError(
            f"{name} must be a data frame (pandas, polars or Arrow) or a dict of columns, not "
            f"{type(table).__name__}; build one with pandas.DataFrame"
        )
    # Dictionaries that pandas wrote keep its category order.
    metadata = (
        frame.to_native().schema.pandas_metadata if frame.implementation.is_pyarrow() else None
    )
    descriptions = metadata["columns"] if metadata else []
    declared = {entry["name"] for entry in descriptions if entry["pandas_type"] == "categorical"}
    names = [column for column in frame.columns if not _UNNAMED_INDEX.fullmatch(column)]
    kept = [column for column in names if columns is None or column in columns]
    values = {column: _convert_column(frame[column], column in declared) for column in kept}
    if omitted := [frame[column] for column in names if column not in values]:
        values[OMITTED_COLUMNS] = _mark_all_missing(omitted)
    result = pd.DataFrame(values, copy=False)
    if metadata and (index := [column for column in kept if column in metadata["index_columns"]]):
        result.attrs[INDEX_COLUMNS] = index
    return result


def _convert_mapping(name: str, table: Mapping[Any, Any]) -> pd.DataFrame:
    if table and all(hasattr(value, "columns") for value in table.values()):
        raise TypeError(
            f"{name} is a dict of tables, with the keys {list(table)[:5]}; select one, such as "
            f"{name}[{next(iter(table))!r}], or stack them with pandas.concat"
        )
    columns = {}
    for key, value in table.items():
        if len(getattr(value, "shape", ())) > 1:
            matrix = value.toarray() if sparse.issparse(value) else np.asarray(value)
            value = matrix.ravel() if matrix.size == len(matrix) else _split_rows(matrix)
        elif hasattr(value, "to_pandas"):
            is_arrow = type(value).__module__.startswith("pyarrow")
            series = pa.chunked_array(value) if is_arrow else value
            value = _convert_column(nw.from_native(series, series_only=True))
        columns[key] = value
    return pd.DataFrame(columns, copy=False)


def _convert_column(column: nw.Series[Any], keep_order: bool = False) -> Any:
    dtype = column.dtype
    if dtype in (nw.Struct, nw.Int128, nw.UInt128):  # NumPy has no equivalent
        return pd.Series(column.to_list(), dtype=object)
    if dtype.is_integer() and column.null_count():
        missing, integers = column.is_null().to_numpy(), column.fill_null(0).to_numpy()
        if integers.max() < _MAX_EXACT_INTEGER and integers.min() > -_MAX_EXACT_INTEGER:
            return np.where(missing, np.nan, integers)
        return pd.arrays.IntegerArray(integers, missing)
    if column.implementation.is_pyarrow():
        return _convert_arrow_column(column.to_native(), keep_order)
    if dtype in (nw.Categorical, nw.Enum):
        text = column.cast(nw.String)
        ordered = isinstance(dtype, nw.Enum)
        levels = list(getattr(dtype, "categories", None) or sorted(text.drop_nulls().unique()))
        codes = text.replace_strict(levels, range(len(levels)), return_dtype=nw.Int32)
        return pd.Categorical.from_codes(
            codes.cast(nw.Int32).fill_null(-1).to_numpy(), levels, ordered=ordered
        )
    values = column.to_numpy()
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return pd.Series(values).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if values.ndim > 1:
        values = _split_rows(values)
    return pd.Series(values, dtype=object if values.dtype == object else None, copy=False)


def _convert_arrow_column(column: Any, keep_order: bool = False) -> pd.Series:
    try:
        values = column.to_pandas()
    except NotImplementedError:  # unions and other types without a pandas equivalent
        return pd.Series(column.to_pylist(), dtype=object)
    if isinstance(values.dtype, pd.CategoricalDtype) and not (values.cat.ordered or keep_order):
        # A dictionary's order is that of first appearance, which depends on the row order.
        return values.cat.reorder_categories(values.cat.categories.sort_values())
    return values


def _split_rows(matrix: Any) -> Any:
    """An object array that holds a view of each row."""
    return np.fromiter(
        map(np.ravel, matrix) if matrix.ndim > 2 else matrix, dtype=object, count=len(matrix)
    )


def _mark_all_missing(columns: list[nw.Series[Any]]) -> Any:
    if not all(column.null_count() for column in columns):
        return np.zeros(len(columns[0]), dtype=bool)
    missing = np.logical_and.reduce([column.is_null().to_numpy() for column in columns])
    return np.where(missing, np.float32(np.nan), np.float32(0))
