"""Error, coverage and the size of tests for `evaluate`'s metrics, slices and differences.

Each run draws rows with replacement from a population, whose metrics come from scikit-learn.
A finite population is the drawn rows themselves. Intervals have the nominal level 0.90. Differences
are tested at 0.05 against their true value.

--data-directory adds real judges. It holds predictions/ with arena.csv (from the GitHub repository
Networks-Learning/prediction-powered-ranking), hanna.csv (dig-team/hanna-benchmark-asg) and
politeness.csv (kristinagligoric/cdi-tutorial).
"""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from harness import covers, make_parser, print_table, simulate
from judges import JUDGES, REAL_JUDGES, compute_metrics, load_judges

import ssdist

ALPHA, TEST_ALPHA = 0.1, 0.05
ROW_COUNT = 3000


def measure(kind, estimates, true_values, names):
    """Records keyed by (measurement, kind, name). Undefined estimates give NaN errors."""
    columns = {
        "covers": covers(estimates.conf_int(ALPHA), true_values),
        "error": (estimates.params - true_values) ** 2,
        "labeled error": (estimates.labeled_only.params - true_values) ** 2,
    }
    if kind == "difference":
        columns["rejects"] = ~covers(estimates.conf_int(TEST_ALPHA), true_values)
    return {
        (column, kind, name): float(value)
        for column, values in columns.items()
        for name, value in zip(names, values, strict=True)
    }


def run_evaluation(rng, name, label_count, is_finite, data_directory):
    judges = load_judges(name, data_directory)
    rows = judges.frame.take(rng.integers(len(judges.frame), size=ROW_COUNT))
    rows = rows.reset_index(drop=True)
    truth = compute_metrics(judges, rows) if is_finite else judges.metrics
    labeled = rows.assign(y=rows["y"].head(label_count))
    options = {"label_prob": "uniform", "population": "finite" if is_finite else "infinite"}
    res = ssdist.evaluate(judges.formula, labeled, rng=rng, **judges.options, **options)
    names = [x if isinstance(x, tuple) else (x,) for x in res.params.index]
    if len(names) < len(truth):  # a slice has no rows
        truth = truth.loc[res.params.index]
    record = measure("slice" if "by" in judges.options else "metric", res, truth.to_numpy(), names)
    models = judges.options["prediction"]
    if pairs := list(combinations(models, 2)):
        labels = [(*pair, metric) for metric in truth[models[0]].index for pair in pairs]
        differences = np.array([truth[b, metric] - truth[a, metric] for a, b, metric in labels])
        record |= measure("difference", res.pairwise(), differences, labels)
    if judges.has_error_covariate:
        correct = (rows["y"] == rows[models[0]]).astype(float).head(label_count)
        manual = ssdist.fit("correct ~ x", rows.assign(correct=correct), rng=rng, **options).mean()
        record["manual error", "metric", names[0]] = (float(manual) - truth.iloc[0]) ** 2
    return record


def compute_ratio(runs, numerator, denominator, keys):
    """The ratio of summed squared errors over ``keys``, and its Monte Carlo error."""
    top, bottom = (
        runs[[(column, *key) for key in keys]].to_numpy() for column in (numerator, denominator)
    )
    is_defined = ~np.isnan(top + bottom)
    top, bottom = (np.where(is_defined, part, 0).sum(axis=1) for part in (top, bottom))
    ratio = top.sum() / bottom.sum()
    return ratio, np.linalg.norm(top - ratio * bottom) / bottom.sum()


def summarize_runs(runs):
    """Yield a row for each kind of estimate, with each metric's worst model or pair.

    A metric's slices are pooled, since one slice's ratio has a large Monte Carlo error.
    """
    keys = [column[1:] for column in runs if column[0] == "error"]
    for kind in dict.fromkeys(key[0] for key in keys):
        cells = {}
        for key in (key for key in keys if key[0] == kind):
            cells.setdefault(key[1][1:] if kind == "slice" else key[1], []).append(key)
        for metric in dict.fromkeys(name[-1] for name in cells):
            parts = [part for name, part in cells.items() if name[-1] == metric]
            ratio, error = max(compute_ratio(runs, "error", "labeled error", x) for x in parts)
            coverage = [runs[[("covers", *key) for key in x]].mean(axis=None) for x in parts]
            row = {"kind": kind, "metric": metric, "ratio": ratio, "ratio error": error}
            row |= {"least coverage": min(coverage), "most coverage": max(coverage)}
            if kind == "difference":
                row["size"] = max(runs["rejects", *x[0]].mean() for x in parts)
            if ("manual error", *parts[0][0]) in runs:
                row["over fit"], row["over fit error"] = compute_ratio(
                    runs, "error", "manual error", parts[0]
                )
            yield row


def format_cell(table):
    """The extremes over the metrics of one population, label count and kind."""
    worst, best = (table.loc[index] for index in (table["ratio"].idxmax(), table["ratio"].idxmin()))
    row = {
        "worst MSE": f"{worst['ratio']:.3f} ± {worst['ratio error']:.3f} {worst['metric']}",
        "best": f"{best['ratio']:.2f} {best['metric']}",
    }
    for column, index in (
        ("least coverage", table["least coverage"].idxmin()),
        ("most coverage", table["most coverage"].idxmax()),
    ):
        row[column] = f"{table.loc[index, column]:.3f} {table.loc[index, 'metric']}"
    if "size" in table and table["size"].notna().any():
        row["size"] = f"{table['size'].max():.3f} {table.loc[table['size'].idxmax(), 'metric']}"
    if "over fit" in table and len(manual := table.dropna(subset="over fit")):
        row["over fit"] = "{:.2f} ± {:.2f}".format(*manual[["over fit", "over fit error"]].iloc[0])
    return row


if __name__ == "__main__":
    parser = make_parser(__doc__, runs=400)
    parser.add_argument("--data-directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*JUDGES, *REAL_JUDGES])
    parser.add_argument("--labels", type=int, nargs="+", default=[50, 100, 300, 1000])
    parser.add_argument("--finite", action="store_true", help="take the rows as the population")
    options = parser.parse_args()
    names = options.only or [*JUDGES, *(REAL_JUDGES if options.data_directory else ())]
    for name in names:
        rows = []
        for label_count in options.labels:
            case = name, label_count, options.finite, options.data_directory
            runs = simulate(run_evaluation, case, options.runs, options.jobs)
            for kind, table in pd.DataFrame(summarize_runs(runs)).groupby("kind", sort=False):
                rows.append({"labels": label_count, "kind": kind} | format_cell(table))
        print_table(f"{name}, {options.runs} runs: extremes over the metrics and models", rows)
