"""Coverage of nominal 0.90 intervals where a Wald interval fails, and their cost in width."""

from functools import cache

import numpy as np
import pandas as pd
from harness import arguments, covers, covers_line, print_table, simulate
from populations import real
from scipy import stats

import ssdist

ALPHA = 0.1
ROW_COUNT = 5000


def mask_labels(values, label_count):
    return np.where(np.arange(len(values)) < label_count, values, np.nan)


def score_intervals(estimates, truth):
    """For each estimate, whether its interval and Wald's cover, and its relative widths."""
    limits, wald = (estimates.conf_int(ALPHA, method=method) for method in ("auto", "wald"))
    widths = [
        np.diff(frame.to_numpy())[:, 0]
        for frame in (limits, wald, estimates.labeled_only.conf_int(ALPHA))
    ]
    with np.errstate(invalid="ignore", divide="ignore"):
        measures = {
            "coverage": covers(limits, truth),
            "Wald": covers(wald, truth),
            "unbounded": np.isinf(widths[0]),
            "width / Wald's": widths[0] / widths[1],
            "width / labels'": widths[0] / widths[2],
        }
    return {
        (name, measure): values[row]
        for row, name in enumerate(limits.index)
        for measure, values in measures.items()
    }


def run_binary_proxy(rng, prevalence, error_rate, errors, population):
    """100 labels of a 0/1 response. The proxy errs in "both" directions, or only "upward"."""
    y = rng.random(ROW_COUNT) < prevalence
    probability = error_rate if errors == "both" else ~y * error_rate / (1 - prevalence)
    data = {"y": mask_labels(y, 100), "x": (y ^ (rng.random(ROW_COUNT) < probability)) * 1.0}
    result = ssdist.fit("y ~ x", data, population=population, rng=rng)
    return score_intervals(result.mean(), y.mean() if population == "finite" else prevalence)


def run_rare_event(rng, rate):
    """100 labels in each of two arms, whose rates are ``rate`` and half of it."""
    arm = np.repeat([0, 1], 100)
    data = {"y": rng.random(200) < rate / (1 + arm), "arm": arm}
    result = ssdist.compare("y ~ 1", data, group="arm")
    estimates = ssdist.joint(result.groups[0].mean(), result.mean())
    return score_intervals(estimates.rename("rate", "risk difference"), [rate, -rate / 2])


def run_audit(rng, error_rate, response):
    """100 audited accounts. An erroneous one is overstated by a uniform fraction of its value."""
    book_value = rng.lognormal(6, 1.3, ROW_COUNT)
    error = book_value * (rng.random(ROW_COUNT) < error_rate) * rng.random(ROW_COUNT)
    y = error if response == "error" else book_value - error
    data = {"y": mask_labels(y, 100), "x": book_value}
    return score_intervals(ssdist.fit("y ~ x", data, population="finite", rng=rng).mean(), y.mean())


def run_rating(rng, error_rate):
    """100 ratings from 1 to 5, which a judge sometimes overrates by 1 or 2."""
    y = rng.integers(1, 6, ROW_COUNT)
    judge = np.minimum(y + (rng.random(ROW_COUNT) < error_rate) * rng.integers(1, 3, ROW_COUNT), 5)
    data = {"y": mask_labels(y, 100), "x": judge}
    result = ssdist.fit("y ~ x", data, population="finite", bounds=(1, 5), rng=rng)
    return score_intervals(result.mean(), y.mean())


def compute_metrics(false_positive, false_negative, true_positive):
    errors = false_positive + false_negative
    recall = true_positive / (true_positive + false_negative)
    return recall, 2 * true_positive / (2 * true_positive + errors), errors


def run_confusion_cells(rng, label_count, error_rate):
    """Functions of the cell probabilities of a classifier, at a prevalence of 0.2."""
    cells = np.array([0.8, 0.8, 0.2, 0.2]) * np.abs(np.array([1, 0, 0, 1]) - error_rate)
    result = ssdist.fit("y ~ 1", {"y": rng.choice(4, label_count, p=cells)})
    fractions = result.expect(lambda y: np.equal.outer(y, [1, 2, 3]))
    metrics = fractions.transform(compute_metrics, ["recall", "F1", "error rate"])
    return score_intervals(metrics, compute_metrics(*cells[1:]))


def run_correlated_ratio(rng, label_count):
    """The ratio of two skewed means whose correlation is about 0.97."""
    result = ssdist.fit("y ~ 1", {"y": rng.lognormal(0, 0.8, label_count)})
    ratio = result.mean() / result.expect(lambda y: y**0.7)
    return score_intervals(ratio.rename("ratio"), np.exp(0.32 * (1 - 0.7**2)))


POPULATIONS = {"normal": stats.norm(5), "gamma": stats.gamma(2), "lognormal": stats.lognorm(0.8)}


@cache
def load_values(name):
    if name in POPULATIONS:
        return POPULATIONS[name].ppf((np.arange(10**6) + 0.5) / 10**6)
    return real(name).values


@cache
def compute_moments(name):
    values = load_values(name)
    return values.mean(), values.var(), stats.skew(values), stats.kurtosis(values)


def run_moments(rng, name, label_count):
    """From labels alone, since covariates hardly predict the outliers."""
    result = ssdist.fit("y ~ 1", {"y": rng.choice(load_values(name), label_count)})
    estimates = ssdist.joint(result.mean(), result.var(), result.skew(), result.kurtosis())
    return score_intervals(estimates, compute_moments(name))


def estimate_inequality(result):
    parts = {
        "mean": result.mean(),
        "Gini": result.gini(),
        "top 10% share": result.top_share(),
        "bottom 40% share": result.lorenz(0.4),
        "mean of the top 10%": result.expected_shortfall(0.9),
        "poverty rate": result.poverty_rate(0.5),
        "poverty gap": result.poverty_gap(0.5),
    }
    return ssdist.joint(*parts.values()).rename(*parts)


def transform_normal(z, group):
    return np.exp(z * np.where(group, 0.8, 0.5))


@cache
def compute_true_differences():
    z = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    results = (ssdist.fit("y ~ 1", {"y": transform_normal(z, group)}) for group in (0, 1))
    reference, other = (estimate_inequality(result).params.to_numpy() for result in results)
    return other - reference


def run_group_differences(rng, labels_per_group, design):
    """Two lognormal groups, with a covariate whose correlation with log(y) is 0.9.

    The "combined" design has clusters of 3 rows, weights and unequal labeling probabilities.
    """
    rows = np.arange(12 * labels_per_group)
    cluster = rows // 3 if design == "combined" else rows
    x, noise = (
        rng.normal(size=(2, len(rows))) + rng.normal(size=(2, len(rows)))[:, cluster]
    ) / 2**0.5
    frame = pd.DataFrame({"x": x, "g": cluster % 2, "cluster": cluster})
    frame["y"] = transform_normal(0.9 * x + 0.19**0.5 * noise, frame["g"])
    is_labeled, options = rows < 2 * labels_per_group, {}
    if design == "combined":
        frame["w"] = rng.uniform(1, 3, len(rows))[cluster]
        frame["p"] = np.where(x > 0, 2 / 9, 1 / 9)
        is_labeled = rng.random(len(rows)) < frame["p"]
        options = {"weights": "w", "cluster": "cluster", "label_prob": "p"}
    frame["y"] = frame["y"].where(is_labeled)
    result = ssdist.compare("y ~ x", frame, group="g", rng=rng, **options)
    return score_intervals(estimate_inequality(result), compute_true_differences())


def run_weak_instrument(rng, complier_fraction):
    """400 labels. Always-takers have much larger responses, so take-up is confounded."""
    z, rank = np.arange(400) < 201, rng.random(400)
    is_always_taker = rank < 0.4
    treated = is_always_taker | (z * (rank > 1 - complier_fraction) > 0)
    y = rng.normal(size=400) + 4 * is_always_taker + treated
    result = ssdist.compare("y ~ 1", {"y": y, "d": treated, "z": z}, group="d", instrument="z")
    row = score_intervals(result.mean(), 1)
    for kind in ("constant", "studentized"):
        band = result.band(alpha=ALPHA, kind=kind)
        is_covered = covers_line(band, lambda y: stats.norm.cdf(y - 1) - stats.norm.cdf(y))
        row[f"{kind} band", "coverage"] = is_covered
    return row


STUDIES = {
    run_binary_proxy: [
        (0.5, 0.005, "both", "infinite"),
        (0.5, 0.02, "both", "infinite"),
        (0.1, 0.01, "both", "infinite"),
        (0.3, 0.02, "upward", "finite"),
        (0.3, 0.04, "upward", "finite"),
    ],
    run_rare_event: [(0.005,), (0.02,), (0.05,)],
    run_audit: [(rate, response) for response in ("error", "value") for rate in (0.01, 0.03, 0.1)],
    run_rating: [(0.02,), (0.1,)],
    run_confusion_cells: [(100, 0.03), (100, 0.15), (300, 0.05)],
    run_correlated_ratio: [(30,), (300,)],
    run_moments: [(name, n) for name in (*POPULATIONS, "CPS1988") for n in (300, 1000)],
    run_group_differences: [(20, "simple"), (150, "simple"), (150, "combined")],
    run_weak_instrument: [(0.02,), (0.15,), (0.5,)],
}


def summarize_runs(runs):
    """A row for each estimate, with mean rates and median width ratios."""
    rows = {}
    for name, measure in runs:
        values = pd.Series(runs[name, measure], dtype=float)
        text = f"{values.median():.2f}" if "width" in measure else f"{values.mean():.3f}"
        rows.setdefault(name, {"estimate": name})[measure] = text
    return rows.values()


if __name__ == "__main__":
    studies = {study.__name__.removeprefix("run_"): study for study in STUDIES}
    options = arguments(__doc__, runs=1000, parts=list(studies))
    for name in options.only:
        rows = [
            {"case": ", ".join(map(str, case))} | row
            for case in STUDIES[studies[name]]
            for row in summarize_runs(simulate(studies[name], case, options.runs, options.jobs))
        ]
        error = np.sqrt(ALPHA * (1 - ALPHA) / options.runs)
        print_table(f"{name}: Monte Carlo error {error:.3f}", rows)
