import io
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ssdist
from ssdist.data.dataset import build_dataset
from ssdist.data.survey_columns import DesignColumns

FORMULA = "y ~ x + count + flag + text + group + grade + time.dt.hour + wait"


def make_table(seed, row_count=60):
    rng = np.random.default_rng(seed)
    hours = pd.to_timedelta(rng.integers(9000, size=row_count), unit="h")
    return pd.DataFrame(
        {
            "y": np.where(np.arange(row_count) < 40, rng.normal(size=row_count), np.nan),
            "x": rng.normal(size=row_count),
            "count": rng.integers(9, size=row_count),
            "flag": rng.random(row_count) < 0.5,
            "text": np.resize(["b", "a", "c"], row_count),
            "group": pd.Categorical(np.resize(["treated", "control"], row_count)),
            "grade": pd.Categorical.from_codes(
                np.arange(row_count) % 3, ["low", "mid", "high"], ordered=True
            ),
            "time": pd.Timestamp("2024", tz="America/New_York") + hours,
            "wait": hours,
        }
    )


def encode_all_rows(table, formula=FORMULA, **options):
    """The labels, and the design matrix of the labeled and of the unlabeled rows."""
    dataset = build_dataset(formula, table, namespace={}, **options)
    names, aggregate = dataset.reader.encoder.names, dataset.pool.reduce(len)
    frames = [pd.DataFrame(block.X, columns=names) for block in (dataset.labeled, aggregate.sample)]
    return pd.concat([frames[0].assign(y=dataset.y), frames[1]], ignore_index=True)


def convert_to_arrow(frame):
    """With a dictionary in order of appearance, and string views, as other writers make them."""
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    group = pa.array(frame["group"].astype(object), pa.string(), from_pandas=True)
    table = table.drop_columns(["group", "text"]).append_column("group", group.dictionary_encode())
    return table.append_column("text", pa.array(frame["text"]).cast(pa.string_view()))


CONVERSIONS = {
    "polars": lambda frame: pl.from_pandas(frame).with_columns(
        pl.col("grade").cast(pl.String).cast(pl.Enum(["low", "mid", "high"]))
    ),
    "LazyFrame": lambda frame: CONVERSIONS["polars"](frame).lazy(),
    "Arrow": convert_to_arrow,
    "Arrow dataset": lambda frame: pyarrow.dataset.dataset(convert_to_arrow(frame)),
    "Arrow reader": lambda frame: convert_to_arrow(frame).to_reader(),
    "ArrowDtype": lambda frame: convert_to_arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
}


@settings(max_examples=3)
@given(seed=st.integers(0, 10**6), strict=st.booleans())
@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_library_and_row_order_do_not_change_the_design(convert, seed, strict):
    frame = make_table(seed)
    if not strict:
        frame.loc[[3, 50], ["x", "text", "group", "grade", "time", "wait"]] = None
        frame.loc[[4, 51], "group"] = None
    shuffled = frame.sample(frac=1, random_state=seed)
    labeled, unlabeled = shuffled[shuffled["y"].notna()], shuffled[shuffled["y"].isna()]
    expected, *results = (
        design.sort_values(list(design), ignore_index=True)
        for design in (
            encode_all_rows(frame, strict=strict),
            encode_all_rows(convert(shuffled), strict=strict),
            encode_all_rows(convert(labeled), unlabeled=convert(unlabeled), strict=strict),
        )
    )
    for actual in results:
        pd.testing.assert_frame_equal(actual, expected)


FILE_FORMATS = {
    "Stata": (lambda frame, file: frame.to_stata(file, write_index=False), pd.read_stata),
    "Excel": (lambda frame, file: frame.to_excel(file, index=False), pd.read_excel),
    "CSV": (lambda frame, file: frame.to_csv(file, index=False), pd.read_csv),
    "Parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "Parquet to polars": (pd.DataFrame.to_parquet, pl.read_parquet),
}


@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
@pytest.mark.parametrize(("write", "read"), FILE_FORMATS.values(), ids=FILE_FORMATS)
def test_round_trip_through_a_file_does_not_change_the_design(write, read, seed):
    frame = make_table(seed).drop(columns=["grade", "wait"])
    frame["time"] = frame["time"].dt.tz_localize(None)
    frame.loc[[3, 50], ["x", "text", "group", "time"]] = None
    file, formula = io.BytesIO(), "y ~ . + time.dt.hour"
    write(frame, file)
    file.seek(0)
    pd.testing.assert_frame_equal(
        encode_all_rows(read(file), formula), encode_all_rows(frame, formula)
    )


def test_arrow_table_from_pandas_keeps_the_reference_level():
    frame = make_table(0).dropna()
    frame["group"] = frame["group"].cat.reorder_categories(["treated", "control"])
    res = ssdist.compare("y ~ 1", pa.Table.from_pandas(frame), group="group")
    assert list(res.groups) == ["treated", "control"]


def test_unused_columns_may_have_any_type():
    frame = make_table(0)[["y", "x"]]
    values = {"struct": {"a": 1}, "words": ["a", "b"], "bytes": b"\xff", "null": None}
    table = pl.from_pandas(frame).with_columns(
        pl.Series(name, [value] * 60) for name, value in values.items()
    )
    union = pa.UnionArray.from_sparse(pa.array([0] * 60, pa.int8()), [pa.array(range(60))])
    for actual in (
        table.with_columns(pl.Series("object", [object()] * 60, dtype=pl.Object)),
        table.with_columns(pl.Series("wide", [None, *range(59)], dtype=pl.Int128)),
        table.with_columns(pl.Series("empty", [None] * 60, dtype=pl.Categorical)),
        table.to_arrow().append_column("union", union),
        table.to_pandas(use_pyarrow_extension_array=True),
    ):
        assert_allclose(encode_all_rows(actual, "y ~ x"), encode_all_rows(frame, "y ~ x"))


VECTOR_TABLES = {
    "matrix": lambda y, X: {"y": y, "v": X},
    "lists": lambda y, X: pd.DataFrame({"y": y, "v": X.tolist()}),
    "arrays": lambda y, X: pd.DataFrame({"y": y, "v": list(X)}),
    "tuples": lambda y, X: pd.DataFrame({"y": y, "v": list(map(tuple, X))}),
    "polars Array": lambda y, X: pl.DataFrame({"y": y, "v": X}),
    "polars List": lambda y, X: pl.DataFrame({"y": y, "v": X.tolist()}),
    "Arrow": lambda y, X: pa.table({"y": y, "v": X.tolist()}),
}


@pytest.mark.parametrize("build_table", VECTOR_TABLES.values(), ids=VECTOR_TABLES)
def test_each_component_of_a_vector_is_a_covariate(build_table):
    y, X = make_table(0)["y"].to_numpy(), np.random.default_rng(1).normal(size=(60, 3))
    design = encode_all_rows(build_table(y, X), "y ~ v")
    assert list(design) == ["v[0]", "v[1]", "v[2]", "y"]
    assert_allclose(design.iloc[:, :3], X)


def test_vectors_give_the_fit_of_their_components(frame):
    frame.loc[[5, 500], ["x", "count"]] = None
    vectors = [None if x != x else [x, count] for x, count in frame[["x", "count"]].to_numpy()]
    options = {"learner": "location_scale", "folds": 3}
    actual = ssdist.fit("y ~ v", frame.assign(v=vectors), **options)
    expected = ssdist.fit("y ~ x + count", frame, **options)
    assert float(actual.mean()) == pytest.approx(float(expected.mean()), rel=1e-3)
    with pytest.raises(ValueError, match="not all vectors of 2 numbers"):
        ssdist.fit("y ~ v", frame.assign(v=[*vectors[:-1], [1.0]]), **options)


@pytest.mark.parametrize(
    "convert",
    [
        lambda ids: [Decimal(10**18 + int(value)) for value in ids],
        lambda ids: 10**18 + ids,
        lambda ids: [str(10**18 + value) for value in ids],
        lambda ids: pl.Series([Decimal(10**18 + int(value)) for value in ids]),
    ],
)
def test_large_cluster_ids_stay_distinct(convert):
    table = {"y": np.arange(100.0), "id": convert(np.arange(50).repeat(2))}
    assert (
        len(
            set(
                build_dataset(
                    "y ~ 1", table, namespace={}, design=DesignColumns(cluster="id")
                ).labeled.cluster
            )
        )
        == 50
    )


def test_cluster_ids_that_floats_have_merged_raise():
    table = {"y": np.arange(100.0), "id": (10**8 + np.arange(100)).astype("float32")}
    with pytest.raises(ValueError, match="too large for float32"):
        ssdist.fit("y ~ 1", table, cluster="id")


def test_other_objects_raise_with_a_remedy(frame, tmp_path):
    for data, remedy in (
        ("rows.csv", "read_csv"),
        (tmp_path / "rows.csv", "read_csv"),
        (dd.from_pandas(frame), "unlabeled="),
        ({"2023": frame, "2024": frame}, r"data\['2023'\]"),
    ):
        with pytest.raises(TypeError, match=remedy):
            ssdist.fit("y ~ x", data)


@pytest.mark.parametrize("index_name", [None, "id"])
def test_dot_omits_the_pandas_index_of_an_arrow_table(frame, index_name):
    data = frame.sample(frac=1, random_state=0).rename_axis(index_name)
    expected = ssdist.regress("y ~ .", data).params
    pd.testing.assert_series_equal(ssdist.regress("y ~ .", pa.table(data)).params, expected)


def test_named_pandas_index_of_an_arrow_table_can_be_named(frame):
    table = pa.table(frame.set_index("region"))
    assert len(ssdist.regress("y ~ region", table).params) == 3
