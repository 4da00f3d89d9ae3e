import io
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import ssdist
from ssdist.data.dataset import build_dataset

FORMULA = "y ~ x + region + count"


def collect_estimates(frame, formula=FORMULA, **options):
    res = ssdist.fit(formula, frame, folds=3, **options)
    return np.append(res.cdf([-1, 0.5, 2]), res.mean().bse)


EQUIVALENT_CONVERSIONS = {
    "nullable": lambda f: f.convert_dtypes(),
    "arrow": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "arrow table": pa.Table.from_pandas,
    "polars": pl.from_pandas,
    "objects": lambda f: f.astype(object),
    "None for the response": lambda f: f.astype(object).where(f.notna(), None),
    "blank for the response": lambda f: f.assign(y=[repr(v) if v == v else " " for v in f["y"]]),
    "numbers as text": lambda f: f.assign(x=f["x"].map(repr)),
    "decimals": lambda f: f.assign(x=f["x"].map(Decimal)),
    "categorical": lambda f: f.assign(
        region=pd.Categorical(f["region"], ["South", "None", "North", "East"])
    ),
    "padded levels": lambda f: f.assign(
        region=f["region"].where(f.index % 2 == 0, f["region"] + " ")
    ),
    "int8": lambda f: f.astype({"count": "int8"}),
    "shuffled index": lambda f: f.set_axis(np.random.default_rng(0).permutation(len(f))),
    "duplicated index": lambda f: f.set_axis(np.zeros(len(f))),
    "dict": lambda f: f.to_dict("list"),
}


@pytest.mark.parametrize("convert", EQUIVALENT_CONVERSIONS.values(), ids=EQUIVALENT_CONVERSIONS)
def test_storage_does_not_change_the_numbers(frame, convert):
    assert_allclose(collect_estimates(convert(frame)), collect_estimates(frame), rtol=1e-9)


def test_input_frame_is_not_modified(frame):
    frame.loc[3, "x"] = np.nan
    before = frame.copy()
    ssdist.fit("y ~ center(x) + region", frame)
    pd.testing.assert_frame_equal(frame, before)


def test_small_integers_do_not_overflow(frame):
    X = build_dataset("y ~ I(count**2)", frame.astype({"count": "int8"}), namespace={}).labeled.X
    assert_allclose(X[:, 0], frame["count"][:200].astype(float) ** 2)
    y = np.arange(50_000, 50_020, dtype="int32")
    assert float(ssdist.fit("I(y**2) ~ 1", {"y": y}).mean()) == pytest.approx(np.mean(y**2.0))


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("text", ["1,5", "1 200", "n/a", "$3.50"])
def test_numbers_spelled_as_text_are_shown(frame, column, text):
    frame = frame.astype({column: object})
    frame.loc[5, column] = text
    with pytest.raises(ValueError, match=f"column '{column}'") as error:
        collect_estimates(frame)
    assert repr(text) in str(error.value)


@pytest.mark.parametrize(
    "levels",
    [
        ["K", "1", "2", "3"],
        ["K", 1, 2, 3],
        ["0", "1", "2", "3+"],
        ["<=60", ">60"],
        [*map(str, range(1, 23)), "X", "Y"],
        ["10-20-10", "12-24-12", "11-22-11"],
        ["15-15-15", "46-00-00"],
        ["10.20.10", "12.24.12"],
        ["2001-40-45", "2002-17-03"],
    ],
)
def test_codes_among_numbers_and_codes_like_dates_are_levels(levels):
    codes = np.arange(240) % len(levels)
    data = pd.DataFrame({"code": [levels[code] for code in codes], "y": codes % 5 + 1.0})
    data["y"] += np.repeat([-0.5, 0.5], 120)
    means = data.groupby("code", sort=False)["y"].mean()
    assert_allclose(np.sort(ssdist.regress("y ~ code - 1", data).params), np.sort(means))
    assert ssdist.fit("y ~ code", data).n_labeled == 240


@pytest.mark.parametrize("formula", ["y ~ 1", "I(y == 1) ~ 1", "log(y) ~ 1"])
def test_response_of_digits_and_words_needs_declared_classes(formula):
    data = {"y": ["K", "1", "2", "3"] * 10}
    with pytest.raises(ValueError, match=r"'K'.*C\(y\)"):
        ssdist.fit(formula, data)
    assert ssdist.fit("C(y) ~ 1", data).proportions().params["K"] == pytest.approx(0.25)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t,
        lambda t: t.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda t: t.dt.date,
        lambda t: t.dt.strftime("%Y-%m-%d"),
        lambda t: t - t.min(),
    ],
)
def test_times_are_numbers(frame, convert):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["count"], unit="D")
    assert_allclose(
        collect_estimates(frame.assign(count=convert(days))), collect_estimates(frame), rtol=1e-8
    )


@pytest.mark.parametrize(
    "date_format", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"]
)
def test_date_formats_are_parsed(frame, date_format):
    days = pd.Timestamp("2024-01-20") + pd.to_timedelta(frame["count"], unit="D")
    assert_allclose(
        collect_estimates(frame.assign(count=days.dt.strftime(date_format))),
        collect_estimates(frame),
        rtol=1e-8,
    )


def test_ambiguous_dates_are_not_guessed(frame):
    frame["count"] = [f"0{1 + count % 9}/02/2024" for count in frame["count"]]
    with pytest.raises(ValueError, match="whether day or month comes first"):
        collect_estimates(frame)


@pytest.mark.parametrize("response", ["y", "log(y)"])
def test_row_of_totals_is_refused(frame, response):
    frame["y"] = np.exp(frame["y"]).round(2)
    frame.loc[len(frame), "y"] = round(frame["y"].sum(), 2)
    with pytest.raises(ValueError, match="row of totals"):
        collect_estimates(frame, f"{response} ~ x")


def test_parts_of_dates(frame):
    frame["day"] = pd.Timestamp("2024-01-20") + pd.to_timedelta(frame["count"], unit="D")
    X = build_dataset("y ~ day.dt.month", frame, namespace={}).labeled.X
    assert_allclose(X[:, 0], frame["day"].dt.month[:200])


def test_boolean_response(frame):
    high = (frame["y"] > 1).astype("boolean").mask(frame["y"].isna())
    assert_allclose(
        collect_estimates(frame.assign(y=high)),
        collect_estimates(frame.assign(y=high.astype(float))),
    )


def test_ordered_response_reports_levels(frame):
    frame["y"] = pd.cut(frame["y"], [-9, 0, 1.5, 9], labels=["low", "mid", "high"])
    res = ssdist.fit(FORMULA, frame)
    assert res.quantile([0.05, 0.5, 0.95]).params.tolist() == ["low", "mid", "high"]
    assert res.median().conf_int().to_numpy().tolist() == [["mid", "mid"]]
    assert res.cdf("mid") == pytest.approx(1 - float(res.probability("mid")))
    assert res.band().index.tolist() == [-np.inf, "low", "mid", "high"]
    assert "[mid, mid]" in str(res.summary())
    with pytest.raises(AttributeError, match="ordered categorical"):
        ssdist.fit(FORMULA, frame.assign(y=frame["y"].cat.as_unordered())).median()


@pytest.mark.parametrize(
    "right", ["x + region", "bs(x, df=4) + C(region)", "standardize(x):region"]
)
def test_missing_covariates_lose_no_row(frame, right):
    frame.loc[::10, "x"] = np.nan
    frame.loc[1::10, "region"] = None
    res = ssdist.fit(f"y ~ {right}", frame)
    assert (res.n_labeled, res.n_unlabeled) == (200, 800)
    assert res.effective_n > 240
    assert "x: 100 missing values were filled and flagged" in str(res.summary())


def test_missingness_itself_can_predict(frame):
    frame["z"] = np.where(frame["x"] > 0, np.nan, 1.0)
    assert ssdist.fit("y ~ z", frame).effective_n > 240


def test_identifiers_are_pooled(frame):
    res = ssdist.fit("y ~ x + id", frame.assign(id=[f"row {i}" for i in frame.index]))
    assert "id: 200 rare levels were pooled" in str(res.summary())
    assert float(res.mean()) == pytest.approx(float(ssdist.fit("y ~ x", frame).mean()))


def test_redundant_columns(frame):
    frame = frame.assign(one=1.0, copy=frame["x"], total=frame["x"] + frame["count"], empty=np.nan)
    res = ssdist.fit("y ~ .", frame)
    assert res.effective_n == pytest.approx(ssdist.fit(FORMULA, frame).effective_n, rel=0.1)


@pytest.mark.parametrize(("row", "column"), [(0, "y"), (0, "x"), (900, "x")])
def test_infinity_is_an_error(frame, row, column):
    frame.loc[row, column] = -np.inf
    with pytest.raises(ValueError, match=f"'{column}' has 1 infinite"):
        collect_estimates(frame)


def test_oversized_design_is_refused():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.integers(50, size=2000) for name in "yabc"})
    with pytest.raises(ValueError, match="the limits are"):
        ssdist.fit("y ~ C(a):C(b):C(c)", frame)


def test_tables_of_the_wrong_kind(frame):
    with pytest.raises(TypeError, match="data must be a data frame"):
        ssdist.fit(FORMULA, frame.to_numpy())
    with pytest.raises(ValueError, match="several columns named 'x'"):
        ssdist.fit(FORMULA, pd.concat([frame, frame["x"]], axis=1))


class TestLabeledAgainstUnlabeled:
    @pytest.fixture
    def parts(self, frame):
        return frame[:200], frame[200:].drop(columns="y")

    def test_one_frame_or_two(self, frame, parts):
        assert_allclose(
            collect_estimates(parts[0], unlabeled=parts[1]), collect_estimates(frame), rtol=1e-12
        )
        assert_allclose(
            collect_estimates(frame[:500], unlabeled=frame[500:]),
            collect_estimates(frame),
            rtol=1e-12,
        )

    def test_a_level_without_labels_keeps_its_rows(self, frame):
        frame.loc[[500, 600], "region"] = "West"
        res = ssdist.fit(FORMULA, frame)
        assert res.n_unlabeled == 800
        assert "2 rows have levels without labels (West)" in str(res.summary())

    def test_other_spellings_give_the_clean_result(self, frame, parts):
        labeled, unlabeled = parts
        respelled = unlabeled.assign(
            region=unlabeled["region"].str.lower() + " ", count=unlabeled["count"].astype(str)
        )
        for formula in (FORMULA, "y ~ x + C(region) + C(count)"):
            assert_allclose(
                collect_estimates(labeled, formula, unlabeled=respelled),
                collect_estimates(frame, formula),
            )

    def test_another_coding_is_named(self, parts):
        labeled, unlabeled = parts
        with pytest.raises(ValueError, match="differ in region"):
            ssdist.fit(
                FORMULA, labeled, unlabeled=unlabeled.assign(region=unlabeled["region"].str[0])
            )

    @pytest.mark.parametrize(
        "convert", [lambda x: 2.54 * x, lambda x: x + 0.5, lambda x: x.mask(x > 0.5)]
    )
    def test_other_units_raise(self, parts, convert):
        labeled, unlabeled = parts
        with pytest.raises(ValueError, match=r"differ in x \(.*units.*label_prob="):
            ssdist.fit(FORMULA, labeled, unlabeled=unlabeled.assign(x=convert(unlabeled["x"])))

    def test_errors(self, frame, parts):
        labeled, unlabeled = parts
        with pytest.raises(ValueError, match=r"in unlabeled: the covariates \['x'\] are absent"):
            collect_estimates(labeled, unlabeled=unlabeled.drop(columns="x"))
        with pytest.raises(ValueError, match="belong in data"):
            collect_estimates(labeled, unlabeled=frame)
        with pytest.raises(ValueError, match="'twin' is missing on every unlabeled row"):
            collect_estimates(frame.assign(twin=2 * frame["y"]), "y ~ .")


@pytest.mark.parametrize("spelling", ["NORTH", "North.", "Ｎｏｒｔｈ"])
def test_rare_spelling_among_the_labeled_rows_is_merged(frame, spelling):
    expected = build_dataset("y ~ region", frame, namespace={})
    frame.loc[frame["region"].eq("North").idxmax(), "region"] = spelling
    actual = build_dataset("y ~ region", frame, namespace={})
    assert_allclose(actual.labeled.X, expected.labeled.X)
    assert actual.list_notes(Counter()) == [
        f"region: {spelling} read as the labeled rows spell it."
    ]


def test_common_levels_that_differ_in_case_stay_distinct():
    table = {"y": np.arange(40.0), "code": ["a", "A", "e\u0301", "\u00e9"] * 10}
    readers = build_dataset("y ~ code", table, namespace={}).reader.encoder.readers
    assert readers["code"].levels == ("A", "a", "\u00e9")


def test_free_text_and_many_notes_leave_the_summary_short(frame):
    frame["review"] = [f"Review {index}:\n" + "very long " * 200 for index in frame.index]
    for index in range(30):
        frame[f"z{index}"] = frame["x"].mask(frame.index % 30 == index)
    summary = ssdist.fit("y ~ .", frame, learner="location_scale", folds=3).summary().as_text()
    assert len(summary.splitlines()) < 45


@pytest.mark.parametrize("formula", ["hours ~ 1", "log(hours) ~ 1", "I(hours > 30) ~ 1"])
@pytest.mark.parametrize("ordered", [True, False])
def test_partly_labeled_stata_column_raises(formula, ordered):
    file, hours = io.BytesIO(), pd.DataFrame({"hours": np.tile(np.arange(20.0, 71, 10), 5)})
    hours.to_stata(file, write_index=False, value_labels={"hours": {70: "70 or more"}})
    file.seek(0)
    with pytest.raises(ValueError, match=r"'70 or more'.*convert_categoricals=False"):
        ssdist.fit(formula, pd.read_stata(file, order_categoricals=ordered))


def test_too_many_predictions_are_refused():
    x = np.random.default_rng(0).normal(size=30_100)
    table = {"y": np.where(np.arange(len(x)) < 30_000, x, np.nan), "x": x}
    with pytest.raises(ValueError, match="Pass a shorter grid="):
        ssdist.fit("y ~ x", table, grid=np.linspace(-1, 1, 2000))
