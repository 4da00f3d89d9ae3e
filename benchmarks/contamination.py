"""The mean when a covariate is wrong on some unlabeled rows, or the response has an unseen cap.

Each run labels 200 of 10,000 rows, which are the population. Intervals have the nominal level 0.90.
"""

import numpy as np
import pandas as pd
from harness import arguments, covers, print_table, ratio_with_error, simulate

import ssdist

ROW_COUNT, LABEL_COUNT = 10_000, 200
COVARIATES = {
    "normal": lambda rng: rng.normal(50, 10, ROW_COUNT),
    "lognormal 0.5": lambda rng: rng.lognormal(0, 0.5, ROW_COUNT),
    "lognormal 1.5": lambda rng: rng.lognormal(0, 1.5, ROW_COUNT),
    "Pareto 1.5": lambda rng: 1 + rng.pareto(1.5, ROW_COUNT),
}
# Each error's values, from the covariate's true ones, and the numbers of rows that have it
ERRORS = {
    "none": (lambda x: x, [0]),
    "code 9999": (lambda x: np.full(len(x), 9999), [1, 10, 100]),
    "code -999": (lambda x: np.full(len(x), -999), [10]),
    "times 100": (lambda x: 100 * x, [1, 10, 100]),
    "times 1000": (lambda x: 1000 * x, [1, 10, 100]),
    "total": (lambda x: np.full(len(x), x.sum()), [1]),
    "cap": (lambda x: x, [0]),
}


def run_contamination(rng, covariate, error, count):
    x = COVARIATES[covariate](rng)
    y = x * rng.lognormal(0, 0.1, ROW_COUNT)
    if error == "cap":  # on 0.2% of the rows, so that two samples in three have no label at it
        y = np.minimum(y, np.quantile(y, 0.998))
    x[ROW_COUNT - count :] = ERRORS[error][0](x)[ROW_COUNT - count :]
    frame = pd.DataFrame({"x": x, "y": pd.Series(y[:LABEL_COUNT])}, range(ROW_COUNT))
    res = ssdist.fit("y ~ x", frame, population="finite", label_prob="uniform", rng=rng)
    mean = res.mean()
    return {
        "covers": covers(mean.conf_int(0.1), y.mean())[0],
        "error": (float(mean) - y.mean()) ** 2,
        "labeled error": (y[:LABEL_COUNT].mean() - y.mean()) ** 2,
        "noted": any("detached" in note for note in res._metadata.notes),
    }


if __name__ == "__main__":
    options = arguments(__doc__, runs=200, parts=list(ERRORS))
    rows = []
    for error in options.only:
        for count in ERRORS[error][1]:
            rows.append({"error": error, "rows": count})
            for covariate in COVARIATES:
                runs = simulate(
                    run_contamination, (covariate, error, count), options.runs, options.jobs
                )
                ratio = ratio_with_error(runs["error"], runs["labeled error"])
                rows[-1][covariate] = (
                    f"{runs['covers'].mean():.2f}; {ratio}; {runs['noted'].mean():.0%}"
                )
    title = f"Coverage ± {np.sqrt(0.09 / options.runs):.3f}; MSE over the labels'; fits with a note"
    print_table(title, rows)
