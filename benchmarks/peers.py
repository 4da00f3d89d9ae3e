"""Width and coverage of 90% intervals beside ppi-python and dte-adj, on the same predictions."""

from contextlib import suppress
from functools import cache

import dte_adj
import numpy as np
import pandas as pd
import ppi_py
from harness import arguments, covers, mean_with_error, print_table, ratio_with_error, simulate
from lightgbm import LGBMRegressor
from populations import REAL, real
from sklearn.linear_model import LogisticRegression

import ssdist

DECILES = np.arange(1, 10) / 10
SLOPES = {"diamonds": "carat", "flights": "distance", "CPS1988": "education", "RandHIE": "xage"}


@cache
def load_with_predictions(name):
    """The rows that a boosted model was not trained on, with its prediction."""
    population = real(name)
    frame = population.frame.sample(frac=1, random_state=0)
    X, y = frame.drop(columns=population.response), frame[population.response]
    model = LGBMRegressor(n_estimators=60, n_jobs=1, verbose=-1).fit(X[:5000], y[:5000])
    columns = {"y": y[5000:], "x": X[SLOPES[name]][5000:], "prediction": model.predict(X[5000:])}
    return pd.DataFrame(columns).reset_index(drop=True).astype(float)


def compare_means(rng, full_data, labeled, unlabeled):
    result = (
        ssdist.fit("y ~ prediction", labeled, unlabeled=unlabeled, rng=rng).mean().conf_int(0.1)
    )
    return (
        result,
        ppi_py.ppi_mean_ci(*to_peer_arrays(labeled, unlabeled), alpha=0.1),
        full_data["y"].mean(),
    )


def compare_slopes(rng, full_data, labeled, unlabeled):
    result = ssdist.regress("y ~ x", labeled, unlabeled=unlabeled, auxiliary="prediction", rng=rng)
    X, pool = (np.column_stack([np.ones(len(part)), part["x"]]) for part in (labeled, unlabeled))
    y, y_hat, y_hat_pool = to_peer_arrays(labeled, unlabeled)
    peer_result = [end[1] for end in ppi_py.ppi_ols_ci(X, y, y_hat, pool, y_hat_pool, alpha=0.1)]
    return (
        result["x"].conf_int(0.1),
        peer_result,
        np.polyfit(full_data["x"], full_data["y"], 1)[0],
    )


def compare_deciles(rng, full_data, labeled, unlabeled):
    peer_result = {}
    for q in DECILES:
        with suppress(IndexError):  # its confidence set is empty at a point mass
            peer_result[q] = ppi_py.ppi_quantile_ci(
                *to_peer_arrays(labeled, unlabeled), q, alpha=0.1
            )
    result = ssdist.fit("y ~ prediction", labeled, unlabeled=unlabeled, rng=rng).quantile(
        list(peer_result)
    )
    truth = np.quantile(full_data["y"], list(peer_result), method="inverted_cdf")
    return result.conf_int(0.1), np.transpose(list(peer_result.values())), truth


def compare_cdf_differences(rng, full_data, labeled, unlabeled):
    trial = full_data.sample(2000, replace=True, random_state=rng)
    trial["arm"] = rng.integers(2, size=2000)
    points = np.unique(np.quantile(full_data["y"], DECILES, method="inverted_cdf"))
    X = (
        (trial[["prediction"]] - trial["prediction"].mean()) / trial["prediction"].std()
    ).to_numpy()
    peer = dte_adj.AdjustedDistributionEstimator(LogisticRegression(), folds=10)
    peer.fit(X, trial["arm"].to_numpy(), trial["y"].to_numpy())
    np.random.seed(rng.integers(2**31))  # noqa: NPY002 (dte_adj draws its folds from it)
    _, *peer_result = peer.predict_dte(1, 0, points, alpha=0.1, display_progress=False)
    result = ssdist.compare("y ~ prediction", trial, group="arm", randomized=True, rng=rng)
    return result.band(points, alpha=0.1, kind="pointwise"), peer_result, 0


def to_peer_arrays(labeled, unlabeled):
    return [
        part.to_numpy() for part in (labeled["y"], labeled["prediction"], unlabeled["prediction"])
    ]


# name: (function, fraction of --runs)
JOBS = {
    "mean": (compare_means, 1),
    "slope": (compare_slopes, 1),
    "deciles": (compare_deciles, 0.04),
    "CDF differences": (compare_cdf_differences, 0.15),
}


def run_comparison(rng, name, job):
    full_data = load_with_predictions(name)
    rows = full_data.take(rng.integers(len(full_data), size=11_000)).reset_index(drop=True)
    result, peer_result, truth = JOBS[job][0](
        rng, full_data, rows[:1000], rows[1000:].drop(columns="y")
    )
    peer_result = pd.DataFrame(
        {"lower": np.ravel(peer_result[0]), "upper": np.ravel(peer_result[1])}
    )
    row = {}
    for package, interval in (("ssdist", result), ("peer", peer_result)):
        row[f"{package} width"] = (interval["upper"] - interval["lower"]).mean()
        row[f"{package} coverage"] = covers(interval, truth).mean()
    return row


if __name__ == "__main__":
    options = arguments(__doc__, runs=400, parts=tuple(JOBS))
    rows = []
    for job in options.only:
        for name in REAL:
            runs = simulate(
                run_comparison, (name, job), int(options.runs * JOBS[job][1]), options.jobs
            )
            ratio = ratio_with_error(runs["ssdist width"], runs["peer width"])
            rows.append(
                {"interval": job, "data": name, "runs": len(runs), "width, ssdist / peer": ratio}
                | {c: mean_with_error(runs[c], 2) for c in ("ssdist coverage", "peer coverage")}
            )
    print_table("n = 1000, m = 10,000; CDF differences from 2,000 randomized rows", rows)
