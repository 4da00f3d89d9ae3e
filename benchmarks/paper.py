"""Table 1 and Figure 1 of Wen et al., on the paper's 99 points. A stopped run resumes."""

import matplotlib.pyplot as plt
import numpy as np
from harness import ROOT, arguments, covers, mean_with_error, print_table, simulate

import ssdist

# The fraction of --runs at p = 100 and 500, then the paper's MSE ratio, coverage and length
METHODS = {
    "ECDF": ((1, 1), "1.00, 0.90, 7.36", "1.00, 0.87, 7.37"),
    "oracle": ((1, 0.5), "0.50, 0.92, 5.51", "0.46, 0.90, 5.53"),
    "auto": ((0.5, 0.25), "", ""),
    "boosted_lss": ((0.5, 0.2), "0.51, 0.90, 5.57", "0.88, 0.88, 7.04"),
    "engression": ((0.04, 0.02), "0.82, 0.88, 7.16", "0.82, 0.88, 7.57"),
    "forest": ((0.04, 0.015), "0.90, 0.90, 7.05", "0.99, 0.86, 7.35"),
}
LEVELS = np.arange(1, 100) / 100


def run_method(rng, method, p):
    study = ssdist.datasets.linear(1000, 10_000 * (method != "ECDF"), p=p, rng=rng)
    grid, binomial_variance = study.grid, LEVELS * (1 - LEVELS)
    res = oracle = ssdist.fit("y ~ .", study.data, learner=study.oracle, grid=grid, tune=False)
    if method not in ("ECDF", "oracle"):
        res = ssdist.fit("y ~ .", study.data, learner=method, grid=grid, rng=rng)
    bound = binomial_variance
    if method != "ECDF":
        G = study.oracle.cdf(study.data.drop(columns="y").to_numpy(), grid)
        bound = (binomial_variance + 10 * np.mean(G * (1 - G), axis=0)) / 11
    band = res.band(grid, alpha=0.1)
    # Any estimator's MSE is the oracle's plus its mean squared distance from the oracle.
    pointwise = bound + 1000 * (res.cdf(grid) - oracle.cdf(grid)) ** 2
    return {
        "direct": 1000 * np.mean((res.cdf(grid) - LEVELS) ** 2) / binomial_variance.mean(),
        "by oracle": pointwise.mean() / binomial_variance.mean(),
        "pointwise": pointwise / binomial_variance,
        "covered": covers(band, LEVELS).all(),
        "length": 100 * (band["upper"] - band["lower"]).max(),
    }


if __name__ == "__main__":
    options = arguments(__doc__, runs=300, parts=tuple(METHODS))
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
    rows = []
    for index, (p, ax) in enumerate(zip((100, 500), panels, strict=True)):
        for method in options.only:
            run_fractions, *published = METHODS[method]
            runs = simulate(
                run_method,
                (method, p),
                max(int(options.runs * run_fractions[index]), 2),
                options.jobs,
            )
            rows.append(
                {
                    "p": p,
                    "method": method,
                    "runs": len(runs),
                    "MSE ratio": mean_with_error(runs["direct"], 2),
                    "via the oracle": mean_with_error(runs["by oracle"]),
                    "coverage": mean_with_error(runs["covered"], 2),
                    "length × 100": mean_with_error(runs["length"], 2),
                    "paper": published[index],
                }
            )
            fixed = {"ECDF": ("ECDF", ":"), "oracle": ("efficiency bound", "--")}
            label, style = fixed.get(method, (method, "-"))
            color = "black" if method in fixed else None
            ax.plot(
                LEVELS, np.mean(list(runs["pointwise"]), axis=0), style, color=color, label=label
            )
        ax.set(title=f"p = {p}", xlabel="F(y)")
    panels[0].set_ylabel("pointwise MSE over the ECDF's")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    (ROOT / "docs" / "figures").mkdir(parents=True, exist_ok=True)
    figure.savefig(ROOT / "docs" / "figures" / "paper.png", dpi=110)
    print_table("n = 1000, m = 10,000, 10 folds, nominal 0.90", rows)
