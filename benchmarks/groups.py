"""Group means from 20 labels a group: error over the labels', and coverage at a nominal 0.90.

"hanna" and "arena" read --data-directory. Its predictions/ holds hanna.csv, from
dig-team/hanna-benchmark-asg, and arena.csv, from Networks-Learning/prediction-powered-ranking.
"""

from functools import cache

import numpy as np
import pandas as pd
import ppi_py
from harness import arguments, covers, mean_with_error, print_table, ratio_with_error, simulate
from populations import real

import ssdist

LABEL_COUNT = 20
MAX_ROW_COUNT = 500  # in each group


@cache
def load_population(name, data_directory):
    """A frame with the response y, the formula, the group columns and any existing prediction."""
    if name == "diamonds":
        frame = real("diamonds").frame.rename(columns={"price": "y"})
        return frame, "y ~ carat + clarity", ["cut", "color"]
    source = pd.read_csv(data_directory / "predictions" / f"{name}.csv")
    if name == "hanna":
        prediction = source.filter(regex=r" CH \d$").mean(axis=1)
        frame = pd.DataFrame({"y": source["Coherence"], "x": prediction, "g": source["system"]})
    else:  # each battle from the side of both models
        sides = [
            pd.DataFrame({"y": source["human"], "x": source["gpt4"], "g": source["model_a"]}),
            pd.DataFrame(
                {"y": 1 - source["human"], "x": 1 - source["gpt4"], "g": source["model_b"]}
            ),
        ]
        frame = pd.concat(sides, ignore_index=True).dropna()
    return frame, "y ~ x", ["g"]


def estimate_groups(rng, name, data_directory):
    population, formula, by = load_population(name, data_directory)
    grouped = population.groupby(by, observed=True)
    frame = grouped.sample(MAX_ROW_COUNT, replace=True, random_state=rng).reset_index(drop=True)
    frame["y"] = frame["y"].where(frame.index % MAX_ROW_COUNT < LABEL_COUNT)
    res = ssdist.fit(formula, frame, by=by, rng=rng)
    means, truth = res.mean(), grouped["y"].mean().to_numpy()
    true_ranks = len(truth) - truth.argsort().argsort()
    differences = (truth - truth[:, None])[np.triu_indices(len(truth), 1)]
    pairs = means.pairwise().conf_int(0.1, simultaneous=True)
    medians = grouped["y"].quantile(0.5, interpolation="lower").to_numpy()
    row = {
        "error": np.mean((means.params.to_numpy() - truth) ** 2),
        "labeled error": np.mean((means.labeled_only.params.to_numpy() - truth) ** 2),
        "means": covers(means.conf_int(0.1), truth).mean(),
        "medians": covers(res.median().conf_int(0.1), medians).mean(),
        "all pairs": covers(pairs, differences).all(),
        "all ranks": covers(means.rank(0.1), true_ranks).all(),
        "overall mean": covers(res.overall.mean().conf_int(0.1), truth.mean())[0],
    }
    if "x" in frame:
        y, x = (frame[column].to_numpy().reshape(-1, MAX_ROW_COUNT) for column in "yx")
        peer = [
            ppi_py.ppi_mean_pointestimate(a[:LABEL_COUNT], b[:LABEL_COUNT], b[LABEL_COUNT:])
            for a, b in zip(y, x, strict=True)
        ]
        row["peer error"] = np.mean((np.ravel(peer) - truth) ** 2)
    return row


if __name__ == "__main__":
    options = arguments(__doc__, runs=200, parts=("diamonds", "hanna", "arena"))
    rows = []
    for name in options.only:
        runs = simulate(estimate_groups, (name, options.data_directory), options.runs, options.jobs)
        errors = {
            label: ratio_with_error(runs[column], runs["labeled error"])
            for label, column in (("MSE ratio", "error"), ("ppi_py's", "peer error"))
            if column in runs
        }
        rates = runs.loc[:, "means":"overall mean"]
        rows.append({"data": name} | errors | {c: mean_with_error(x) for c, x in rates.items()})
    print_table(f"{options.runs} runs", rows)
