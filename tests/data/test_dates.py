import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ssdist
from ssdist.data.dataset import build_dataset
from ssdist.data.survey_columns import DesignColumns

DAYS = pd.Series(pd.date_range("2019-12-01", periods=60, freq="5D"))
TIMES = DAYS + pd.to_timedelta(np.arange(60) * 37, unit="min") % pd.Timedelta(days=1)
ZONED_TIMES = TIMES.dt.tz_localize("UTC").dt.tz_convert("America/New_York")


def encode(labeled, unlabeled=None, right="t"):
    """The design column of 40 labeled and then 20 unlabeled rows."""
    data = pd.DataFrame({"y": np.arange(40.0) % 7, "t": labeled[:40]})
    pool = pd.DataFrame({"t": (labeled if unlabeled is None else unlabeled)[40:]})
    dataset = build_dataset(f"y ~ {right}", data, namespace={"pd": pd}, unlabeled=pool)
    return np.append(dataset.labeled.X, dataset.pool.reduce(len).sample.X)


def count_days(times):
    return (times - pd.Timestamp(0)) / pd.Timedelta(days=1)


@pytest.mark.parametrize(
    "date_format",
    ["%d-%b-%y", " %Y-%m-%d ", "%d.%m.%y", "%d%b%Y", "%a, %d %b %Y", "%b %d %Y", "%m-%d-%Y"],
)
def test_dates_as_text(date_format):
    assert_allclose(encode(DAYS.dt.strftime(date_format)), count_days(DAYS))


@pytest.mark.parametrize(
    "date_format", ["%m/%d/%Y %I:%M %p", "%d/%m/%Y, %H:%M:%S.%f", "%Y-%m-%dT%H:%MZ"]
)
def test_times_as_text(date_format):
    assert_allclose(encode(TIMES.dt.strftime(date_format)), count_days(TIMES), rtol=1e-12)


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%Y-%m-%d"])
def test_dates_mixed_with_times_and_objects(date_format):
    is_even = DAYS.index % 2 == 0
    mixed = DAYS.dt.strftime(date_format).where(is_even, TIMES.dt.strftime(f"{date_format} %H:%M"))
    mixed = mixed.astype(object).where(DAYS.index % 8 > 0, DAYS.astype(object))
    assert_allclose(encode(mixed), count_days(DAYS.where(is_even, TIMES)), rtol=1e-12)


def test_periods_and_timedelta_objects():
    assert_allclose(encode(DAYS.dt.to_period("D")), count_days(DAYS))
    assert_allclose(encode((TIMES - pd.Timestamp(0)).astype(object)), count_days(TIMES))
    assert_allclose(encode(TIMES.dt.time), count_days(TIMES) % 1, atol=1e-9)
    assert_allclose(encode(DAYS, right="I(t - pd.Timestamp(0))"), count_days(DAYS))


@pytest.mark.parametrize(
    "convert",
    [lambda t: t.dt.tz_convert("UTC"), lambda t: t.dt.tz_convert("Asia/Tokyo").astype(str)],
)
def test_hours_are_in_the_labeled_rows_time_zone(convert):
    assert_array_equal(encode(ZONED_TIMES, convert(ZONED_TIMES), "t.dt.hour"), ZONED_TIMES.dt.hour)


@pytest.mark.parametrize("convert", [lambda t: t, lambda t: t.astype(str)])
def test_one_instant_is_one_cluster(convert):
    data = pd.DataFrame({"y": np.arange(60.0) % 7, "t": convert(ZONED_TIMES)})
    pool = pd.DataFrame({"t": convert(ZONED_TIMES.dt.tz_convert("Asia/Tokyo"))})
    dataset = build_dataset(
        "y ~ 1", data, namespace={}, unlabeled=pool, design=DesignColumns(cluster="t")
    )
    assert_array_equal(dataset.pool.reduce(len).sample.cluster, dataset.labeled.cluster)


@pytest.mark.parametrize(
    ("labeled", "unlabeled", "message"),
    [
        (ZONED_TIMES, TIMES, "tz_localize"),
        (DAYS.dt.strftime("%d/%m/%Y"), DAYS.dt.strftime("%m/%d/%Y"), "not dates in the labeled"),
        (DAYS.dt.strftime("%y-%m-%d"), None, "whether day or year comes first"),
        (DAYS.astype(str).mask(DAYS.index == 3, "unknown"), None, "'unknown'"),
        (DAYS, count_days(DAYS), "not dates"),
        (DAYS - DAYS[0], count_days(DAYS), "to_timedelta"),
    ],
)
def test_ambiguous_times_raise(labeled, unlabeled, message):
    with pytest.raises(ValueError, match=message):
        encode(labeled, unlabeled)


@pytest.mark.parametrize("formula", ["wait ~ 1", "I(end - start) ~ 1"])
def test_the_unit_of_a_duration_is_shown(formula):
    res = ssdist.fit(formula, {"start": DAYS, "end": TIMES, "wait": TIMES - DAYS})
    assert float(res.mean()) == pytest.approx((TIMES - DAYS).mean() / pd.Timedelta(days=1))
    assert "is measured in days" in str(res.summary())
