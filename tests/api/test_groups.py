import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import ssdist


def draw_groups(rng, label_counts, row_count=200):
    """Group g has a mean of 10 + g, and its first ``label_counts[g]`` rows are labeled."""
    group = np.arange(len(label_counts)).repeat(row_count)
    x, noise = rng.normal(size=(2, len(group)))
    is_labeled = np.arange(len(group)) % row_count < np.take(label_counts, group)
    y = np.where(is_labeled, 10 + group + x + 0.5 * noise, np.nan)
    return pd.DataFrame({"g": group, "x": group + x, "y": y})


def covers(frame, truth):
    return (frame["lower"].to_numpy() <= truth) & (truth <= frame["upper"].to_numpy())


@given(st.integers(0, 10**6), st.sampled_from([3, 12, 40]))
def test_fully_labeled_groups_equal_groupby(seed, level_count):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": rng.integers(level_count, size=120),
            "b": rng.choice(["u", "v"], 120),
            "y": rng.gamma(2, size=120).round(1),
        }
    )
    res, grouped = ssdist.fit("y ~ 1", frame, by=["a", "b"]), frame.groupby(["a", "b"])["y"]
    for actual, expected in [
        (res.mean().params, grouped.mean()),
        (res.mean().bse, grouped.sem()),
        (res.var().params, grouped.var(ddof=0)),
        (res.total().params, grouped.sum()),
        (res.median().params, grouped.quantile(0.5, interpolation="lower")),
    ]:
        pd.testing.assert_series_equal(actual, expected, check_names=False, atol=1e-9)


def test_groups_and_overall_share_one_covariance(frame):
    labeled = frame.dropna()
    res = ssdist.fit("y ~ 1", labeled, by="region")
    is_north, y = labeled["region"] == "North", labeled["y"]
    terms = (y - y[is_north].mean()) * is_north / is_north.sum() - (y - y.mean()) / len(y)
    gap = res.groups["North"].mean() - res.overall.mean()
    assert gap.bse.iloc[0] == pytest.approx(np.linalg.norm(terms), rel=0.02)
    assert_allclose((res.mean() - res.overall.mean())["North"].conf_int(), gap.conf_int())


def test_unequal_labeling_rates_are_post_stratified():
    res = ssdist.fit("y ~ x", draw_groups(np.random.default_rng(0), [150, 20, 20]), by="g")
    assert covers(res.overall.labeled_only.mean().conf_int(), 11).all()
    assert covers(res.overall.mean().conf_int(), 11).all()


@pytest.mark.parametrize("source", ["frame", "stream", "dask"])
def test_groups_with_few_labels_are_flagged(source):
    frame = draw_groups(np.random.default_rng(0), [60, 0, 60, 1, 3, 60])
    labeled, pool = frame.dropna(), frame[frame["y"].isna()]
    if source == "stream":
        pool = [pool[:300], pool[300:]]
    elif source == "dask":
        pool = dd.from_pandas(pool, npartitions=3)
    res = ssdist.fit("y ~ x", labeled, unlabeled=pool, by="g")
    table = res.summary_frame()
    assert table["few_labels"].tolist() == [False, True, False, True, True, False]
    assert table["n_labeled"].tolist() == [60, 0, 60, 1, 3, 60]
    assert_allclose(table["estimate"], 10 + np.arange(6), atol=0.6)
    assert np.isinf(table["upper"]).tolist() == table["few_labels"].tolist()
    assert np.isnan(table.loc[1, "labeled_estimate"])
    assert res.probability(12).conf_int().loc[1].tolist() == [0, 1]
    assert res.band([12]).loc[3, ["lower", "upper"]].to_numpy().tolist() == [[0, 1]]
    assert res.mean().rank().loc[1, ["lower", "upper"]].tolist() == [1, 6]
    assert "3 of 6 groups: g = 1; g = 3; g = 4" in " ".join(str(res.summary()).split())


def test_functional_that_fails_in_one_group_is_nan_there(frame):
    frame["y"] = frame["y"].abs() * (frame["region"] != "East")
    with pytest.warns(ssdist.InferenceWarning, match="NaN in 1 of 3 groups, such as East"):
        gini = ssdist.fit("y ~ 1", frame, by="region").gini()
    assert gini.params.isna().tolist() == [True, False, False]


def test_tables_select_compare_and_pickle(frame):
    res = pickle.loads(pickle.dumps(ssdist.fit("y ~ x", frame, by="region")))
    quantiles = res.quantile([0.25, 0.75])
    assert_allclose(quantiles["quantile 0.75"].conf_int(), res.quantile(0.75).conf_int())
    assert_allclose(quantiles["North"].params, res.groups["North"].quantile([0.25, 0.75]).params)
    assert quantiles.pairwise().params.index[-1] == "quantile 0.75: South - North"
    assert (100 * res.mean()).params.index.tolist() == ["East", "North", "South"]
    differences = res.mean().pairwise()
    assert differences.params.index.tolist() == ["North - East", "South - East", "South - North"]
    comparison = ssdist.compare("y ~ x", frame, group="region").mean()
    assert_allclose(differences[:2].summary_frame(), comparison.summary_frame())
    assert res.mean().rank().loc["North"].tolist() == [1, 1, 1]
    assert res.mean().rank(ascending=True).loc["North"].tolist() == [3, 3, 3]
    assert res.cdf([0.0]).loc["North", 0.0] == res.groups["North"].cdf(0)
    assert res.quantile_band([0.5]).index.names == ["region", "q"]
    assert len(res.plot().lines) == 3


def test_relative_poverty_line_is_the_populations():
    y = np.r_[np.linspace(10, 20, 300), np.linspace(20, 80, 700)]
    frame = pd.DataFrame({"y": y, "g": np.repeat(["a", "b"], [300, 700])})
    expected = (frame["y"] < 0.6 * np.sort(y)[499]).groupby(frame["g"]).mean()
    res = ssdist.fit("y ~ 1", frame, by="g")
    assert_allclose(res.poverty_rate().params, expected)
    assert float(res.groups["a"].poverty_rate()) == pytest.approx(expected["a"])
    gap = ssdist.compare("y ~ 1", frame, group="g").poverty_rate()
    assert float(gap) == pytest.approx(expected["b"] - expected["a"])


def test_means_ranks_and_bands_cover_with_twenty_labels():
    run_count, rows = 100, []
    for seed in range(run_count):
        rng = np.random.default_rng(seed)
        frame = draw_groups(rng, [20] * 4, 100)
        frame["y"] -= 0.999 * frame["g"]  # near ties are the hardest case for ranks
        res = ssdist.fit("y ~ x", frame, by="g", folds=2, rng=rng)
        truth, means = 10 + 0.001 * np.arange(4), res.mean()
        band = res.band([9.5, 10, 11], alpha=0.1)
        cdf = stats.norm.cdf([9.5, 10, 11], truth[:, None], 1.25**0.5).ravel()
        rows.append(
            [
                covers(means.conf_int(0.1), truth).mean(),
                covers(means.rank(0.1), np.array([4, 3, 2, 1])).all(),
                covers(band, cdf).all(),
            ]
        )
    assert (np.mean(rows, axis=0) > 0.9 - 2 * np.sqrt(0.09 / run_count)).all()


@pytest.mark.parametrize(
    ("change", "by", "message"),
    [
        (lambda f: f, "regoin", "Did you mean 'region'"),
        (lambda f: f.assign(region=f["region"].mask(f.index == 900)), "region", "1 missing"),
        (lambda f: f.replace({"East": "north"}), "region", "differ only in case"),
        (lambda f: pd.concat([f] * 11).assign(id=range(11_000), y=1.0), "id", "limit is 10,000"),
    ],
)
def test_invalid_group_columns_raise(frame, change, by, message):
    with pytest.raises(ValueError, match=message):
        ssdist.fit("y ~ x", change(frame), by=by)
