"""Time and peak memory of every public call, and of the peers on the same jobs, in one run."""

import argparse
import subprocess
import sys
import time
import tracemalloc
import warnings
from dataclasses import replace
from functools import partial

import dte_adj
import numpy as np
import pandas as pd
import ppi_py
from harness import print_table
from populations import real
from scipy import stats
from sklearn.linear_model import LogisticRegression
from statsmodels.nonparametric.kernel_regression import KernelReg

import ssdist
from ssdist.datasets import experiment, linear

DECILES = np.arange(1, 10) / 10
LEARNER_NAMES = (
    "auto",
    "location_scale",
    "logit_grid",
    "additive",
    "index",
    "boosted_lss",
    "kernel",
    "forest",
)


def measure_seconds(job, max_count=20):
    """The best of at least two calls: the first includes imports and page faults."""
    times = []
    while len(times) < 2 or (len(times) < max_count and sum(times) < 1):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_peak_megabytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def fit_and_band(frame, learner, formula="y ~ .", **options):
    return ssdist.fit(formula, frame, learner=learner, **options).band()


def compare_times(job, peer, run_ssdist, peer_seconds):
    ssdist_seconds = measure_seconds(run_ssdist)
    times = {
        "ssdist (s)": f"{ssdist_seconds:.3g}",
        "peer (s)": f"{peer_seconds:.3g}",
        "ratio": f"{peer_seconds / ssdist_seconds:.3g}",
    }
    return {"job": job, "peer": peer} | times


def make_dte_estimator():
    return dte_adj.AdjustedDistributionEstimator(LogisticRegression(), folds=10)


def compare_with_dte_adj():
    for p in (10, 100):
        study = linear(p=p, rng=11)
        X, y = study.data.drop(columns="y").to_numpy(), study.data["y"]
        peer = make_dte_estimator().fit(X, y.notna().to_numpy(int), y.fillna(0).to_numpy())
        peer_seconds = measure_seconds(partial(peer.predict, 1, study.grid, display_progress=False))
        for learner in LEARNER_NAMES[:2]:
            run_ssdist = partial(fit_and_band, study.data, learner)
            yield compare_times(
                f"`{learner}` and band, p = {p}", "dte_adj", run_ssdist, peer_seconds
            )
    trial = experiment(10_000, effect=0.2, rng=11).data.drop(columns="d")
    peer = make_dte_estimator().fit(
        trial.filter(like="x").to_numpy(), trial["z"].to_numpy(), trial["y"].to_numpy()
    )
    grid = np.percentile(trial["y"], np.arange(1, 100))
    peer_seconds = measure_seconds(
        partial(peer.predict_dte, 1, 0, grid, variance_type="uniform", display_progress=False)
    )

    def run_ssdist():
        return ssdist.compare("y ~ .", trial, group="z", randomized=True).band()

    yield compare_times(
        "randomized `compare` and band, 10,000 rows", "dte_adj", run_ssdist, peer_seconds
    )


def compute_gini(y):
    ranks = np.arange(1, len(y) + 1)
    return (2 * ranks - len(y) - 1) @ np.sort(y) / (len(y) * y.sum())


def compare_with_ppi():
    frame = linear(p=10, rng=11).data
    frame = frame.assign(y=frame["y"] + 6, x1=frame["x1"] + 6)
    y, y_hat, y_hat_pool = frame["y"][:1000].to_numpy(), *np.split(frame["x1"].to_numpy(), [1000])

    def estimate_deciles():
        return ssdist.fit("y ~ .", frame).quantile(DECILES).conf_int()

    def estimate_peer_deciles():
        return [ppi_py.ppi_quantile_ci(y, y_hat, y_hat_pool, q) for q in DECILES]

    row = compare_times(
        "`auto` and nine deciles, p = 10",
        "ppi_quantile_ci",
        estimate_deciles,
        measure_seconds(estimate_peer_deciles),
    )
    peaks = map(measure_peak_megabytes, (estimate_deciles, estimate_peer_deciles))
    yield row | {"memory (MB)": "{:.0f} against {:.0f}".format(*peaks)}
    res = ssdist.fit("y ~ .", frame)
    peer_seconds = measure_seconds(partial(ppi_py.ppboot, compute_gini, y, y_hat, y_hat_pool))
    yield compare_times(
        "Gini and interval, after the fit", "ppboot", lambda: res.gini().conf_int(), peer_seconds
    )


def compare_on_one_prediction():
    """Both sides get the labeled and the unlabeled rows separately."""

    def split(m):
        frame = linear(1000, m, p=2, rng=11).data
        return frame[:1000], frame[1000:].drop(columns="y")

    def estimate_mean(labeled, pool):
        return ssdist.fit("y ~ x1", labeled, unlabeled=pool).mean().conf_int()

    def estimate_slope(labeled, pool):
        return ssdist.regress("y ~ x2", labeled, unlabeled=pool, auxiliary="x1").conf_int()

    for power in (4, 7):
        labeled, pool = split(10**power)
        arrays = [column.to_numpy() for column in (labeled["y"], labeled["x1"], pool["x1"])]
        seconds = measure_seconds(partial(ppi_py.ppi_mean_ci, *arrays))
        job = f"mean from one prediction, m = {10**power:,}"
        yield compare_times(job, "ppi_mean_ci", partial(estimate_mean, labeled, pool), seconds)
    for power in (4, 6):
        labeled, pool = split(10**power)
        X, X_pool = (np.column_stack([np.ones(len(part)), part["x2"]]) for part in (labeled, pool))
        y, y_hat, y_hat_pool = (x.to_numpy() for x in (labeled["y"], labeled["x1"], pool["x1"]))
        seconds = measure_seconds(partial(ppi_py.ppi_ols_ci, X, y, y_hat, X_pool, y_hat_pool))
        job = f"`regress` on one prediction, m = {10**power:,}"
        yield compare_times(job, "ppi_ols_ci", partial(estimate_slope, labeled, pool), seconds)


def compare_with_kernelreg():
    frame = linear(p=1, rng=11).data
    labeled, new = frame[:1000], pd.DataFrame({"x1": np.linspace(-2, 2, 100)})
    peer_seconds = measure_seconds(
        lambda: KernelReg(labeled["y"], labeled["x1"], "c", "lc", bw="cv_ls").fit(new["x1"])
    )

    def run_ssdist():
        return ssdist.kernel_regression("y ~ x1", frame).predict(new)

    yield compare_times("`kernel_regression` and prediction", "KernelReg", run_ssdist, peer_seconds)


def benchmark_peers():
    parts = (
        compare_with_dte_adj,
        compare_on_one_prediction,
        compare_with_ppi,
        compare_with_kernelreg,
    )
    print_table("n = 1000 and m = 10,000 unless stated", [row for part in parts for row in part()])


def draw_wages(n):
    """CPS1988 with m = 10n, text covariates, and as many distinct values as labels."""
    population, rng = real("CPS1988"), np.random.default_rng(12)
    frame = population.draw(rng, n, 10 * n)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), "str"))
    frame["wage"] *= rng.uniform(0.99, 1.01, len(frame))
    return frame, population.formula


def make_jobs(n):
    frame, formula = draw_wages(n)
    res, is_labeled = ssdist.fit(formula, frame), frame["wage"].notna()
    frame = frame.assign(
        prediction=40.0 * frame["education"],
        site=frame.index // 4,
        w=1 + frame.index % 3,
        bracket=pd.cut(frame["wage"], [0, 300, 700, np.inf], labels=list("abc")).astype("str"),
        is_high=(frame["wage"] > 700).astype("boolean").where(is_labeled),
        predicted_high=frame["education"] > 13,
        costly=frame["wage"],
    )
    fit = partial(ssdist.fit, formula, frame)
    jobs = {f"fit, `{name}`": partial(fit, learner=name) for name in LEARNER_NAMES}
    jobs |= {
        "fit, weights and clusters": partial(fit, weights="w", cluster="site"),
        "fit, strata": partial(fit, strata="region"),
        "fit, estimated probabilities": partial(fit, label_prob="estimate"),
        "fit, population frame": partial(
            ssdist.fit, formula, frame[is_labeled], population=frame.drop(columns="wage")
        ),
        "fit by group, and ranks": lambda: fit(by=["region", "smsa"]).mean().rank(),
        "class proportions": lambda: ssdist.fit(
            "bracket ~ education + experience", frame
        ).proportions(),
        "two responses, and correlation": lambda: ssdist.fit(
            "wage + is_high ~ education + experience", frame
        ).corr(),
        "evaluate": partial(
            ssdist.evaluate, "is_high ~ experience", frame, prediction="predicted_high"
        ),
        "select_labels": partial(ssdist.select_labels, formula, frame, n=n, target="mean"),
        "compare and band": lambda: ssdist.compare(
            "wage ~ education + experience", frame, group="smsa"
        ).band(),
        "compare, adjusted": partial(
            ssdist.compare, "wage ~ education + experience", frame, group="smsa", adjust=True
        ),
        "regress": partial(
            ssdist.regress, "log(wage) ~ education", frame, auxiliary="experience + parttime"
        ),
        "regress, quantile": partial(
            ssdist.regress, "wage ~ education", frame, auxiliary="experience", family="quantile"
        ),
        "regress, costly covariate": partial(
            ssdist.regress, "education ~ log(costly)", frame, label_columns=["costly"]
        ),
        "conformal": partial(ssdist.conformal, formula, frame, prediction="prediction"),
        "kernel_regression": partial(ssdist.kernel_regression, "wage ~ experience", frame),
        "kernel_regression, auxiliary": partial(
            ssdist.kernel_regression, "wage ~ experience", frame, auxiliary="education"
        ),
        "first summary": lambda: str(replace(res).summary()),
        "band": res.band,
        "quantile band": res.quantile_band,
        "kstest": partial(res.kstest, stats.lognorm(0.7, scale=480)),
        "plan": partial(res.plan, width=0.02),
        "predict, n rows": partial(res.predict, frame[:n]),
        "pdf": partial(res.pdf, np.linspace(0, 2000, 200)),
        "ustat": partial(res.ustat, np.minimum),
        "functional": partial(res.functional, lambda v, w: w @ np.log(v)),
    }
    for name in ("mean", "total", "kurtosis", "median", "gini", "top_share", "poverty_rate"):
        jobs[name] = lambda name=name: getattr(res, name)().conf_int()
    return jobs


def benchmark_calls():
    rows = {}
    for n in (1000, 10_000):
        for name, job in make_jobs(n).items():
            cells = {
                f"n = {n:,} (ms)": f"{1000 * measure_seconds(job, 3):,.0f}",
            }
            rows[name] = rows.get(name, {"call": name}) | cells
    import_jobs = [
        partial(subprocess.check_call, [sys.executable, "-c", f"import {x}"])
        for x in ("ssdist", "dte_adj", "ppi_py")
    ]
    print_table("CPS1988 with m = 10n, two numeric and four text covariates", list(rows.values()))
    print(
        "\nimport ssdist {:.2f} s, dte_adj {:.2f} s, ppi_py {:.2f} s".format(
            *map(measure_seconds, import_jobs)
        )
    )


def benchmark_growth():
    (small, formula), (large, _) = draw_wages(1000), draw_wages(20_000)
    numbers = np.random.default_rng(11).permutation(len(large))
    large = large.assign(few=numbers % 30, many=numbers % 1000)
    fit = partial(ssdist.fit, formula, large)
    jobs = {
        "fit, n = 1,000": partial(ssdist.fit, formula, small),
        "fit": fit,
        "`compare` with 30 groups, and its summary": lambda: str(
            ssdist.compare(formula, large, group="few").summary()
        ),
        "fit with 1,000 groups": partial(fit, by="many"),
        "fit with 1,000 groups, and their means": lambda: fit(by="many").mean().conf_int(),
    }
    seconds = {name: measure_seconds(job) for name, job in jobs.items()}
    rows = [
        {"job": name, "seconds": f"{value:.3g}", "over one fit": f"{value / seconds['fit']:.3g}"}
        for name, value in seconds.items()
    ]
    print_table("CPS1988 with n = 20,000 unless stated, and m = 10n", rows)


# Each runs in a new process, whose peak resident memory includes the data.
MEMORY_JOBS = {
    "10⁸ streamed rows, p = 10": """
blocks = (linear(0, 250_000, p=10, rng=seed).data for seed in range(1, 401))
ssdist.fit("y ~ .", linear(1000, 0, p=10).data, unlabeled=blocks, progress=False).band()""",
    "10⁶ labels, m = 10⁶, p = 10": """
ssdist.fit("y ~ .", linear(10**6, 10**6, p=10).data, progress=False).summary()""",
    "10⁶ clusters of 2 rows, p = 10": """
frame = linear(1000, 2 * 10**6, p=10).data.assign(c=lambda f: f.index // 2)
ssdist.fit("y ~ .", frame, cluster="c", progress=False).summary()""",
    "`compare`, 30 groups of 600 labels, m = 180,000": """
frame = linear(18_000, 180_000, p=10).data.assign(g=lambda f: f.index % 30)
ssdist.compare("y ~ .", frame, group="g", progress=False).summary()""",
}


def benchmark_memory():
    rows = []
    for name, code in MEMORY_JOBS.items():
        script = f"""
import resource, ssdist
from ssdist.datasets import linear
{code}
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)"""
        start = time.perf_counter()
        peak = float(subprocess.check_output([sys.executable, "-c", script]))
        seconds = time.perf_counter() - start
        rows.append({"job": name, "seconds": f"{seconds:.0f}", "peak memory (MB)": f"{peak:,.0f}"})
    print_table("One process each, with making the data", rows)


if __name__ == "__main__":
    parts = {
        "memory": benchmark_memory,
        "peers": benchmark_peers,
        "growth": benchmark_growth,
        "calls": benchmark_calls,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    warnings.simplefilter("ignore")
    for part in parser.parse_args().only:
        parts[part]()
