"""False refusals and power of the balance test, which is called directly for speed."""

import numpy as np
from harness import arguments, mean_with_error, print_table, simulate
from scipy.special import expit

from ssdist.data.blocks import Block
from ssdist.data.columns import LevelReader, NumberReader
from ssdist.design.balance import check_balance

ROW_COUNT = 3000
NULL_CASES = [
    "10 labels",
    "200 labels",
    "half labeled",
    "sampled pool",
    "lognormal weights",
    "unequal probabilities",
    "probabilities unknown in the pool",
    "labeled clusters",
    "labels within clusters",
    "two stages",
]


def make_covariates(rng, cluster):
    """Skewed, rare and missing values, and levels of many frequencies, some set by the cluster."""
    size = len(cluster)
    cluster_effect = rng.normal(size=cluster.max() + 1)[cluster]
    skewed = np.exp(1.5 * cluster_effect + rng.normal(size=size) / 2)
    return {
        "skewed": skewed,
        "rare": (rng.random(size) < 0.004).astype(float),
        "missing": np.where(rng.random(size) < 0.02, np.nan, rng.normal(size=size)),
        "zipf": np.minimum(rng.zipf(1.6, size), 400),
        "even": rng.integers(25, size=size),
        "site": np.digitize(cluster_effect, [-2, -1.5, 0, 1.5, 2, 2.5]),
    }


def is_refused(covariates, is_labeled, probability, weights, cluster=None, fraction=1, known=True):
    in_sample = ~is_labeled & (np.arange(len(weights)) < fraction * len(weights))
    readers, columns = {}, []
    for name, values in covariates.items():
        if values.dtype.kind == "f":
            readers[name] = NumberReader(name)
        else:
            levels = np.unique(values[is_labeled])
            readers[name] = LevelReader(name, tuple(levels))
            values = np.where(np.isin(values, levels), levels.searchsorted(values), len(levels))
        columns.append(values)
    numbers = np.arange(len(weights))
    rows = Block(numbers[:, None], columns, weights, 0 * numbers, cluster, None, numbers)
    labeled, sample = rows.take(np.flatnonzero(is_labeled)), rows.take(np.flatnonzero(in_sample))
    pool_probability = probability[in_sample] if known else None
    balance = check_balance(
        readers,
        labeled,
        sample,
        probability[is_labeled],
        pool_probability,
        sampled_fraction=fraction,
    )
    return {"refused": bool(balance.unbalanced), "pvalue": balance.min_pvalue}


def run_null(rng, case):
    has_clusters = "cluster" in case or case == "two stages"
    cluster = np.arange(ROW_COUNT)
    if has_clusters:
        sizes = rng.lognormal(0, 1, 300)
        cluster = rng.choice(300, ROW_COUNT, p=sizes / sizes.sum())
    covariates, weights = make_covariates(rng, cluster), np.ones(ROW_COUNT)
    label_count = {"10 labels": 10, "half labeled": 1500}.get(case, 200)
    probability, draws = np.full(ROW_COUNT, label_count / ROW_COUNT), rng.random(ROW_COUNT)
    if case == "lognormal weights":
        weights = rng.lognormal(0, 1, ROW_COUNT) * (1 + 5 * covariates["rare"])
    elif "probabilities" in case:  # proportional to size, with certainty rows
        probability = np.clip(probability * covariates["skewed"] / 3, 0.002, 1)
    elif case == "labeled clusters":
        draws = rng.random(300)[cluster] / 2
    elif case == "two stages":
        within = np.minimum(4 / np.bincount(cluster)[cluster], 1)
        probability, draws = (
            0.15 * within,
            np.where(rng.random(300)[cluster] < 0.15, draws, 9) * 0.15,
        )
    is_labeled = draws < probability
    if case == "10 labels":
        is_labeled = draws <= np.sort(draws)[9]
    fraction = 0.1 if case == "sampled pool" else 1
    cluster, is_known = cluster if has_clusters else None, "unknown" not in case
    return is_refused(covariates, is_labeled, probability, weights, cluster, fraction, is_known)


def run_alternative(rng, label_count, slope):
    x, ones = rng.normal(size=ROW_COUNT), np.ones(ROW_COUNT)
    is_labeled = rng.random(ROW_COUNT) < expit(np.log(label_count / ROW_COUNT) + slope * x)
    return is_refused({"x": x}, is_labeled, ones, ones)


def main():
    options = arguments(__doc__, runs=5000, parts=("level", "power"))
    if "level" in options.only:
        rows = []
        for case in NULL_CASES:
            runs = simulate(run_null, (case,), options.runs, options.jobs)
            below = mean_with_error(runs["pvalue"] < 0.01, 4)
            rows.append({"design": case, "refusals": runs["refused"].sum(), "p < 0.01": below})
        print_table(f"False refusals in {options.runs:,} samples each", rows)
    if "power" in options.only:
        rows = [
            {"labels": label_count}
            | {
                f"{slope} sd": mean_with_error(
                    simulate(run_alternative, (label_count, slope), 200, options.jobs)["refused"], 2
                )
                for slope in (0.2, 0.4, 0.6)
            }
            for label_count in (100, 300)
        ]
        print_table("Refusals when the labels' covariate is shifted", rows)


if __name__ == "__main__":
    main()
