"""The default learner's error over the ECDF's, with its coverage."""

from functools import partial

import numpy as np
import pandas as pd
from harness import (
    arguments,
    covers,
    covers_line,
    mean_with_error,
    print_table,
    ratio_with_error,
    simulate,
)
from populations import REAL, real
from scipy import stats

import ssdist

# name: (generator, fraction of --runs)
DESIGNS = {
    "linear, p = 100": (partial(ssdist.datasets.linear, p=100), 0.5),
    "linear, p = 500": (partial(ssdist.datasets.linear, p=500), 0.15),
    "linear, p = 1000": (partial(ssdist.datasets.linear, p=1000), 0.1),
    "nonlinear": (ssdist.datasets.nonlinear, 0.3),
}
PERCENTILES = np.arange(1, 100) / 100


def compute_metrics(res, grid, cdf, mean):
    return {
        "error": np.mean((res.cdf(grid) - cdf(grid)) ** 2),
        "ecdf error": np.mean((res.labeled_only.cdf(grid) - cdf(grid)) ** 2),
        "variance ratio": res.n_labeled / res.effective_n,
        "band": covers_line(res.band(alpha=0.1), cdf),
        "mean": covers(res.mean().conf_int(0.1), mean)[0],
    }


def compute_oracle_ratio(study, n):
    """The bound (1 − γ) + γ · E F(y|X)(1 − F(y|X)) / F(y)(1 − F(y)), averaged over the grid."""
    G = study.oracle.cdf(study.data.drop(columns="y").to_numpy(), study.grid)
    F, fraction = study.cdf(study.grid), n / len(study.data)
    return fraction + (1 - fraction) * np.mean(G * (1 - G)) / np.mean(F * (1 - F))


def run_simulated_design(rng, name):
    study = DESIGNS[name][0](1000, 10_000, rng=rng)
    res = ssdist.fit("y ~ .", study.data, rng=rng)
    oracle = ssdist.fit("y ~ .", study.data, learner=study.oracle, grid=study.grid, tune=False)
    F = study.cdf(study.grid)
    # The oracle's error is uncorrelated with the distance from it, which is far less noisy.
    excess = np.mean((res.cdf(study.grid) - oracle.cdf(study.grid)) ** 2) / np.mean(
        F * (1 - F) / 1000
    )
    mean = 3 * np.exp(-1.5) if name == "nonlinear" else 0
    return compute_metrics(res, study.grid, study.cdf, mean) | {
        "by oracle": compute_oracle_ratio(study, 1000) + excess
    }


def run_real_population(rng, name, n):
    population = real(name)
    res = ssdist.fit(population.formula, population.draw(rng, n, 10_000), rng=rng)
    grid = np.quantile(population.values, PERCENTILES)
    return compute_metrics(res, grid, population.cdf, population.values.mean())


def run_noise_covariates(rng, n):
    frame = pd.DataFrame(rng.normal(size=(11 * n, 21))).add_prefix("x")
    frame["x0"] = frame["x0"].where(frame.index < n)
    return compute_metrics(
        ssdist.fit("x0 ~ .", frame, rng=rng), stats.norm.ppf(PERCENTILES), stats.norm.cdf, 0
    )


def summarize_runs(name, n, runs):
    return {
        "design": name,
        "n": n,
        "runs": len(runs),
        "MSE ratio": ratio_with_error(runs["error"], runs["ecdf error"]),
        "via the oracle": mean_with_error(runs["by oracle"]) if "by oracle" in runs else "",
        "n / effective_n": mean_with_error(runs["variance ratio"]),
        "band": mean_with_error(runs["band"], 2),
        "mean": mean_with_error(runs["mean"], 2),
    }


if __name__ == "__main__":
    options = arguments(__doc__, runs=400, parts=("designs", "real", "noise"))
    runs, jobs, rows = options.runs, options.jobs, []
    if "designs" in options.only:
        for name, (_, fraction) in DESIGNS.items():
            rows.append(
                summarize_runs(
                    name, 1000, simulate(run_simulated_design, (name,), int(runs * fraction), jobs)
                )
            )
    if "real" in options.only:
        for n in (1000, 100):
            rows += [
                summarize_runs(name, n, simulate(run_real_population, (name, n), runs, jobs))
                for name in REAL
            ]
    if "noise" in options.only:
        for n, run_count in ((1000, runs), (100, 3 * runs)):
            rows.append(
                summarize_runs(
                    "20 noise covariates", n, simulate(run_noise_covariates, (n,), run_count, jobs)
                )
            )
    print_table("Error over the ECDF's, and coverage at a nominal 0.90", rows)
