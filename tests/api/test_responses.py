import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ssdist


@pytest.fixture
def pair(frame):
    return frame.assign(z=2 + frame["y"] * 0.5 + np.random.default_rng(5).normal(size=1000))


def test_each_response_is_as_if_fitted_alone(pair):
    res = pickle.loads(pickle.dumps(ssdist.fit("y + z ~ x", pair, folds=3)))
    assert_allclose(
        res["z"].mean().conf_int(), ssdist.fit("z ~ x", pair, folds=3).mean().conf_int()
    )
    assert res.summary_frame().index.tolist() == ["mean of y", "mean of z", "corr(y, z)"]
    assert (res["z"].mean() / res["y"].mean()).params.index[0] == "mean of z / mean of y"


def test_fully_labeled_groups_equal_pandas(pair):
    labeled = pair.dropna()
    res, grouped = ssdist.fit("y + z ~ 1", labeled, by="region"), labeled.groupby("region")
    assert_allclose(res.corr().params, [part["y"].corr(part["z"]) for _, part in grouped])
    differences = (labeled["z"] - labeled["y"]).groupby(labeled["region"])
    assert_allclose((res["z"].mean() - res["y"].mean()).bse, differences.sem(), rtol=1e-6)
    assert float(res.overall.corr()) == pytest.approx(labeled["y"].corr(labeled["z"]))


def test_partly_labeled_rows_raise_unless_a_response_is_complete(pair):
    with pytest.raises(ValueError, match="3 rows have 'y' and lack another response, such as 'z'"):
        ssdist.fit("y + z ~ x", pair.assign(z=pair["z"].mask(pair.index < 3)))
    mean = ssdist.fit("y + count ~ x", pair, folds=3)["count"].mean()
    assert float(mean) == pytest.approx(pair["count"].mean(), abs=0.02)
    assert mean.bse.iloc[0] == pytest.approx(pair["count"].sem(), rel=0.1)


def test_correlation_covers_for_skewed_variables():
    run_count, hits = 80, []
    truth = np.expm1(0.7 * 0.64) / np.expm1(0.64)
    for seed in range(run_count):
        rng = np.random.default_rng(seed)
        values = np.exp(0.8 * rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 100))
        res = ssdist.fit("y + z ~ 1", pd.DataFrame(values, columns=["y", "z"]))
        lower, upper = res.corr().conf_int(0.1).iloc[0]
        hits.append(lower <= truth <= upper)
    assert np.mean(hits) > 0.9 - 2 * np.sqrt(0.09 / run_count)
