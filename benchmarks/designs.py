"""Coverage at a nominal 0.90 under sampling designs and planning."""

import numpy as np
import pandas as pd
from harness import arguments, covers, covers_line, mean_with_error, print_table, simulate
from populations import REAL, real
from scipy import stats
from scipy.special import expit

import ssdist

TRUTH = stats.norm(0, np.sqrt(1.5))
DESIGNS = (
    "chosen by x, known",
    "chosen by x, estimated",
    "stratified, estimated",
    "survey weights",
    "100 whole clusters",
    "300 clusters, partly labeled",
    "weights, clusters and probabilities",
    "finite population",
)


def simulate_design(rng, design):
    """About 500 labels among 5,000 rows, where y = x + noise, and the design's options for fit."""
    row_count, options = 5000, {}
    frame = pd.DataFrame({"other": rng.normal(size=row_count), "probability": 0.1})
    x, noise = rng.normal(size=(2, row_count))
    if "clusters" in design:
        frame["site"] = site = rng.integers(1000 if "whole" in design else 300, size=row_count)
        shared = rng.normal(size=(2, 1000))[:, site]
        x, noise = np.sqrt(0.5) * (shared + np.array([x, noise]))
        options["cluster"] = "site"
    if "weights" in design:  # positive x is sampled three times as often
        is_positive = rng.random(row_count) < 0.75
        x = np.abs(x) * np.where(is_positive, 1, -1)
        frame["w"], options["weights"] = np.where(is_positive, 1, 3), "w"
    if "chosen" in design or "probabilities" in design:
        frame["probability"], options["label_prob"] = expit(-2.4 + 0.8 * x), "probability"
    if "stratified" in design:
        frame["probability"] = np.where(x > 0.5, 0.22, 0.045)
    if "estimated" in design:
        options["label_prob"] = "estimate"
    labeled = rng.random(row_count) < frame["probability"]
    if "whole" in design:
        labeled = frame["site"] < 100
    if "finite" in design:
        labeled, options["population"] = rng.random(row_count) < 0.4, "finite"
    y = x + np.sqrt(0.5) * noise
    return frame.assign(x=x, y=np.where(labeled, y, np.nan)), options, np.sort(y)


def measure_design_coverage(rng, design, ignore_design):
    frame, options, population_values = simulate_design(rng, design)
    cdf, truths = TRUTH.cdf, [0, 0, 1.5]
    if design == "finite population":
        cdf = stats.ecdf(population_values).cdf.evaluate
        truths = [
            population_values.mean(),
            population_values[len(population_values) // 2 - 1],
            population_values.var(),
        ]
    options = {"label_prob": "uniform"} if ignore_design else options
    res = ssdist.fit("y ~ x + other", frame, rng=rng, **options)
    covered = covers(ssdist.joint(res.mean(), res.median(), res.var()).conf_int(0.1), truths)
    return {
        "band": covers_line(res.band(alpha=0.1), cdf),
        **dict(zip(("mean", "median", "variance"), covered, strict=True)),
    }


def measure_planned_width(rng, name):
    """Plan from 300 labels for 60% of the pilot's width, then run the planned study."""
    population, row_count = real(name), 20_000
    pilot = ssdist.fit(population.formula, population.draw(rng, 300, row_count - 300), rng=rng)

    def compute_widths(res):
        band, mean = res.band(), res.mean().conf_int()
        return [(frame["upper"] - frame["lower"]).max() for frame in (band, mean)]

    row = {}
    for index, (subject, of) in enumerate((("band", None), ("mean", pilot.mean()))):
        target_width = 0.6 * compute_widths(pilot)[index]
        n = min(pilot.plan(width=target_width, of=of).n_labeled, row_count - 1)
        study = ssdist.fit(population.formula, population.draw(rng, n, row_count - n), rng=rng)
        row[subject] = compute_widths(study)[index] / target_width
    return row


if __name__ == "__main__":
    options = arguments(__doc__, runs=500, parts=("coverage", "plans"))
    runs, jobs = options.runs, options.jobs
    if "coverage" in options.only:
        rows = []
        for design in DESIGNS:
            rates = simulate(measure_design_coverage, (design, False), runs, jobs).mean()
            unadjusted = simulate(measure_design_coverage, (design, True), runs // 4, jobs).mean()
            cells = {name: f"{rate:.3f} ({unadjusted[name]:.2f})" for name, rate in rates.items()}
            rows.append({"design": design} | cells)
        error = f"Monte Carlo error {np.sqrt(0.09 / runs):.3f}"
        print_table(f"With the design, {error} (design ignored, {runs // 4} runs)", rows)
    if "plans" in options.only:
        rows = []
        for name in REAL:
            ratios = simulate(measure_planned_width, (name,), runs // 10, jobs)
            cells = {
                subject: f"{mean_with_error(x, 2)} (median {x.median():.2f}, sd {x.std():.2f})"
                for subject, x in ratios.items()
            }
            rows.append({"data": name} | cells)
        print_table(f"Achieved over planned width, {runs // 10} pilots each", rows)
