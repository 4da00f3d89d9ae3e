import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ssdist
from ssdist.design.leverage import Leverage


@given(st.lists(st.floats(0.1, 10), min_size=3, max_size=12))
def test_corrections_equal_the_quadratic_form(weights):
    shares = np.array(weights) / sum(weights)
    residual_maker = shares[:, None] * (np.eye(len(shares)) - shares)
    eigenvalues = np.linalg.eigvalsh(residual_maker.T @ residual_maker)
    leverage = Leverage.from_shares(shares, len(shares), 1)
    assert leverage.df == pytest.approx(max(eigenvalues.sum() ** 2 / (eigenvalues**2).sum(), 1))
    assert leverage.se_factor**2 == pytest.approx(shares @ shares / eigenvalues.sum())
    assert leverage.standardize(leverage.widen(2.0)) == pytest.approx(2)


def test_equal_rows_need_no_correction():
    leverage = Leverage.from_shares(np.full(20, 0.05), 20, 20 / 19)
    assert_allclose(leverage[:4], [19, np.inf, 1, 20])


def test_few_clusters_widen_quantiles_bands_and_tests():
    """Each of 8 clusters repeats one value 50 times, which is worth no more than 8 rows."""
    values = np.random.default_rng(0).normal(size=8)
    res = ssdist.fit("y ~ 1", {"y": values.repeat(50), "c": np.arange(400) // 50}, cluster="c")
    se = res.probability(upper=np.median(values)).bse.iloc[0]
    # t with 7 df, which Wilson's interval for 8 rows divides by sqrt(1 + t**2 / 8)
    for kind, expected in (("constant", 2.36), ("pointwise", 2.36 / np.sqrt(1 + 2.36**2 / 8))):
        band = res.band([np.median(values)], kind=kind)
        assert (band["upper"] - 0.5).iloc[0] / se == pytest.approx(expected, abs=0.15)
    assert res.median().conf_int().iloc[0].tolist() == [values.min(), values.max()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "c"}, "worth 3.28 equal clusters of 'c'"),
        ({"weights": "w"}, "labels under weights='w' are worth 2.77 equal rows"),
        ({"label_prob": "p"}, "worth 2.77 equal rows"),
        ({"weights": "pool_w"}, "unlabeled rows under weights='pool_w' are worth 2.25"),
    ],
)
def test_under_four_effective_units_raises(frame, options, message):
    index = np.arange(1000)
    frame = frame.assign(c=np.maximum(index, 109), w=np.where(index == 0, 299, 1))
    frame = frame.assign(p=0.2 / frame["w"], pool_w=np.where(index == 999, 1999, 1))
    with pytest.raises(ValueError, match=message):
        ssdist.fit("y ~ 1", frame, **options)


def test_dominant_cluster_among_enough_effective_units_widens_the_interval(frame):
    labeled = frame[:200].assign(c=np.maximum(np.arange(200), 79))  # one holds 40% of the rows
    mean = ssdist.fit("y ~ 1", labeled, cluster="c").mean()
    assert 2 * 1.96 < np.ptp(mean.conf_int().to_numpy()) / 2 / mean.bse.iloc[0] < 50


def test_dominant_cluster_in_one_group_only_widens_that_group(frame):
    index = np.arange(200)
    labeled = frame[:200].assign(c=np.maximum(index, 39), g=index < 50)
    limits = ssdist.fit("y ~ 1", labeled, cluster="c", by="g").mean().conf_int()
    widths = limits["upper"] - limits["lower"]
    assert widths[False] < 0.6 < 2 < widths[True]


def test_group_totals_count_the_error_of_their_sizes(frame):
    labeled = frame[:200].assign(y=lambda d: d["y"] + 5)
    totals = ssdist.fit("y ~ 1", labeled, by="region").total()
    expected = 200 * pd.get_dummies(labeled["region"]).mul(labeled["y"], axis=0).cov()
    assert_allclose(totals.cov_params(), expected, rtol=0.03)


def test_sketch_of_unlabeled_clusters_keeps_the_variance(monkeypatch, fixed_learner):
    rng = np.random.default_rng(0)
    cluster = np.arange(12_000) // 2
    x = rng.normal(size=6000)[cluster]
    frame = pd.DataFrame({"x": x, "y": np.where(cluster < 1000, x, np.nan), "c": cluster})
    fixed_learner.scale = 0.01
    options = {"learner": fixed_learner, "grid": [0], "tune": False, "cluster": "c", "folds": 2}
    exact = ssdist.fit("y ~ x", frame, **options).probability(upper=0)
    monkeypatch.setattr("ssdist.design.totals.SKETCH_BUCKET_COUNT", 1024)
    sketched = ssdist.fit("y ~ x", frame, **options).probability(upper=0)
    assert float(sketched) == pytest.approx(float(exact))
    assert 1e-6 < abs(sketched.bse.iloc[0] / exact.bse.iloc[0] - 1) < 0.06
