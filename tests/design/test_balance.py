import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ssdist
from ssdist.data.blocks import Block
from ssdist.design.balance_statistic import BalanceStatistic


def make_block(row_count):
    index = np.arange(row_count)
    return Block(index[:, None], [], np.ones(row_count), 0 * index, None, None, index)


@pytest.mark.parametrize(("level_count", "labeled_count"), [(8, 6), (40, 16), (150, 0), (2, 2)])
def test_tail_probability_matches_the_hypergeometric(level_count, labeled_count):
    """A level has ``level_count`` of 2,000 rows, and ``labeled_count`` of the 200 labels."""
    statistic = BalanceStatistic.from_rows(
        make_block(200), np.ones(200), make_block(1800), 1, None, False
    )
    codes = np.r_[np.arange(200) < labeled_count, np.arange(1800) < level_count - labeled_count]
    (z,) = statistic.compute_z_scores(codes.astype(np.intp), np.array([[0.0, 1.0]]))
    null = stats.hypergeom(2000, level_count, 200)
    expected = min(null.cdf(labeled_count), null.sf(labeled_count - 1))
    assert 0.5 < stats.norm.sf(abs(z)) / expected < 4


def test_error_holds_the_table_and_uniform_overrides_it(frame):
    frame.loc[200:, "x"] += 1
    with pytest.raises(ValueError, match=r"differ in x \(mean of x.*'uniform'") as caught:
        ssdist.regress("y ~ count", frame, auxiliary="x", folds=3)
    table = pickle.loads(pickle.dumps(caught.value)).balance.set_index("covariate")
    assert table.loc["x", "pvalue"] < 1e-9 < 0.01 < table.loc["count", "pvalue"]
    res = ssdist.fit("y ~ x", frame, label_prob="uniform", folds=3)
    assert "DIFFER in x" in str(res.summary())


@pytest.mark.parametrize("level_count", [3, 50, 600])
def test_pool_with_no_known_level_raises(level_count):
    rng = np.random.default_rng(0)
    codes = rng.integers(level_count, size=3000)
    labeled = {"site": [f"Site {code}" for code in codes[:500]], "y": rng.normal(size=500)}
    with pytest.raises(ValueError, match="differ in site"):
        ssdist.fit("y ~ site", labeled, unlabeled={"site": [f"S{c}" for c in codes[500:]]}, folds=2)


def test_identifier_is_not_an_imbalance(frame):
    res = ssdist.fit("y ~ id", frame.assign(id=[f"row {i}" for i in range(1000)]), folds=2)
    assert res.diagnostics().balance["pvalue"].min() > 0.05


def test_opposite_selection_in_two_groups_raises():
    rng = np.random.default_rng(0)
    x, sign = rng.random(4000) < 0.5, np.arange(4000) % 2 == 0
    y = np.where(rng.random(4000) < np.where(x == sign, 0.15, 0.03), x, np.nan)
    with pytest.raises(ValueError, match="differ in x"):
        ssdist.compare("y ~ x", pd.DataFrame({"y": y, "x": x, "g": sign}), group="g", folds=2)
