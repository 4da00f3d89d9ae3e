"""Coverage of ordinal metrics and of a leaderboard's rank intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

import ssdist

RUN_COUNT = 200
MONTE_CARLO_ERROR = (0.9 * 0.1 / RUN_COUNT) ** 0.5
JUDGE_NOISE = {"a": 0.5, "b": 0.6, "c": 0.6}


def draw_ratings(rng, cluster):
    shared = rng.normal(size=cluster.max() + 1)[cluster]
    latent = 0.6 * shared + 0.8 * rng.normal(size=len(cluster))
    columns = {name: latent + x * rng.normal(size=len(latent)) for name, x in JUDGE_NOISE.items()}
    return pd.DataFrame({"y": latent} | columns).apply(np.digitize, bins=[-0.8, 0, 1])


@pytest.mark.slow
@pytest.mark.parametrize("has_clusters", [False, True])
def test_ordinal_metrics_and_rank_intervals_cover(has_clusters):
    population = draw_ratings(np.random.default_rng(0), np.arange(10**6))
    pair = population["y"], population["a"]
    expected = [stats.spearmanr(*pair).statistic, cohen_kappa_score(*pair, weights="quadratic")]
    hits = []
    for seed in range(1, RUN_COUNT + 1):
        rng = np.random.default_rng(seed)
        sizes = np.ceil(rng.lognormal(1, 0.8, 300)).astype(int) if has_clusters else [1] * 1500
        cluster = np.repeat(np.arange(len(sizes)), sizes)
        frame = draw_ratings(rng, cluster).assign(cluster=cluster)
        labels = frame["y"].where(cluster < (40 if has_clusters else 100))
        res = ssdist.evaluate(
            "y ~ 1",
            frame.assign(y=pd.Categorical(labels, range(4), ordered=True)),
            prediction=list(JUDGE_NOISE),
            cluster="cluster" if has_clusters else None,
            label_prob="uniform",
            folds=3,
        )
        lower, upper = res.conf_int(0.1).loc["a"].loc[["spearman", "weighted_kappa"]].to_numpy().T
        ranks = res.leaderboard(alpha=0.1).summary_frame().sort_index()
        # b and c are tied, so each must allow both rank 2 and rank 3.
        covers_ranks = (ranks["rank_lower"] <= [1, 2, 2]) & (ranks["rank_upper"] >= [1, 3, 3])
        hits.append([*(lower <= expected) & (expected <= upper), covers_ranks.all()])
    assert (np.mean(hits, axis=0) > 0.9 - 2 * MONTE_CARLO_ERROR).all(), np.mean(hits, axis=0)
