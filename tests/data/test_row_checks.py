import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import ssdist
from ssdist.data.dataset import build_dataset
from ssdist.data.survey_columns import DesignColumns


def count_unlabeled(data, formula="y ~ x", **options):
    return build_dataset(formula, data, namespace={}, **options).pool.reduce(len).rows


def test_blank_rows_are_ignored_and_counted(frame):
    frame = frame.assign(w=1.0 + frame.index % 2, site=frame.index // 3)
    padded = frame.set_axis(2 * frame.index).reindex(range(2000)).fillna({"region": " "})
    options = {"weights": "w", "cluster": "site", "learner": "location_scale", "folds": 3}
    actual, expected = (ssdist.fit("y ~ x", data, **options) for data in (padded, frame))
    assert float(actual.mean()) == pytest.approx(float(expected.mean()), rel=1e-12)
    assert "1,000 wholly blank rows were ignored" in str(actual.summary())


@pytest.mark.parametrize(
    "convert",
    [
        lambda pool: pool,
        lambda pool: [pool[:500], pool[500:]],
        lambda pool: dd.from_pandas(pool, npartitions=2),
        pl.from_pandas,
        lambda pool: pl.from_pandas(pool).lazy(),
    ],
)
def test_every_kind_of_pool_tells_blank_rows_from_missing_covariates(frame, convert):
    frame.loc[::10, "x"] = np.nan
    pool = frame.reindex(range(200, 1100)).drop(columns="y")
    assert count_unlabeled(frame[:200], unlabeled=convert(pool)) == 800


def test_blank_rows_are_units_if_labeled_rows_can_lack_every_covariate(frame):
    frame.loc[::10, "x"] = np.nan
    assert count_unlabeled(frame[["y", "x"]]) == 800
    assert count_unlabeled(frame[:200], unlabeled=frame.loc[200:, ["x"]]) == 800
    assert count_unlabeled(frame[["y"]], "y ~ 1") == 800


@pytest.mark.parametrize("convert", [lambda pool: pool, lambda pool: [pool[:70], pool[70:]]])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ region + x"])
def test_labeled_rows_repeated_in_the_pool_raise(frame, convert, formula):
    pool = frame.drop(columns="y").sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match=r"counted twice.*population="):
        count_unlabeled(frame[:200], formula, unlabeled=convert(pool))
    assert count_unlabeled(frame[:49], formula, unlabeled=convert(pool)) == 1000


@pytest.mark.parametrize("level_count", [3, 30, 100, 300])
def test_matches_by_chance_are_accepted(level_count):
    rng = np.random.default_rng(level_count)
    for _ in range(20):
        data = pd.DataFrame({"y": rng.normal(size=12), "x": rng.integers(level_count, size=12)})
        assert count_unlabeled(data, unlabeled={"x": rng.integers(level_count, size=230)}) == 230


def test_rows_of_a_cluster_may_share_their_covariates(frame):
    labeled = frame[:200].assign(person=range(200))
    assert (
        count_unlabeled(
            labeled, unlabeled=labeled.drop(columns="y"), design=DesignColumns(cluster="person")
        )
        == 200
    )
