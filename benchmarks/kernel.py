"""Measure kernel regression: agreement, the report's figures, error, coverage and memory.

Every ± is a Monte Carlo standard error.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from harness import mean_with_error, print_table, ratio_with_error
from scipy.special import expit, ndtr, ndtri

from ssdist import kernel_regression
from ssdist.smoothing.binning import bin_responses, bin_rows
from ssdist.smoothing.smoother import METHODS, make_smoother

# The covariate's quantile function, the curve, and the noise's standard deviation
CURVES = {
    "quadratic": (ndtri, np.square, 1.0),
    "sine": (lambda u: u, lambda x: np.sin(2 * np.pi * x), 0.5),
    "bump": (lambda u: 4 * u - 2, lambda x: x + 2 * np.exp(-16 * x**2), 0.4),
}
LEVELS = np.linspace(0.025, 0.975, 39)
REPORTED = {32: (0.447, 0.440), 64: (0.228, 0.220), 128: (0.121, 0.112)}


def make_frame(curve, n, m, rng):
    quantile, truth, noise = CURVES[curve]
    x = quantile(rng.uniform(size=n + m))
    y = truth(x) + noise * rng.normal(size=n + m)
    y[n:] = np.nan
    return pd.DataFrame({"x": x, "y": y})


def fit_statsmodels(labeled, bw):
    from statsmodels.nonparametric.kernel_regression import KernelReg

    return KernelReg(labeled["y"], labeled["x"], "c", reg_type="lc", bw=bw, rng=0)


def measure_agreement():
    df, grid = make_frame("quadratic", 1000, 0, np.random.default_rng(0)), ndtri(LEVELS)
    actual = kernel_regression("y ~ x", df, method="nw", bandwidth=0.2).predict({"x": grid})
    gap = np.abs(actual["estimate"] - fit_statsmodels(df, [0.2]).fit(grid)[0]).max()
    rows = [{"check": "nw against KernelReg", "gap": f"{gap:.0e}"}]
    df = make_frame("quadratic", 60, 600, np.random.default_rng(0))
    for method in METHODS:
        options = {"method": method, "bandwidth": 0.3}
        refits = [
            kernel_regression("y ~ x", df.drop(i), **options).predict(df.loc[[i]])
            for i in range(60)
        ]
        brute_force = np.mean((df["y"][:60] - pd.concat(refits)["estimate"]) ** 2)
        gap = abs(kernel_regression("y ~ x", df, **options).cv_error - brute_force)
        rows.append({"check": f"{method} leave-one-out against refits", "gap": f"{gap:.0e}"})
    print_table("Absolute differences", rows)


def reproduce_report(repeats=1000):
    """The report's design. Given the covariates, error and coverage are exact from the weights."""
    hs = np.round(0.05 * 2 ** (np.arange(13) / 4), 3)
    gs = np.array([0.2, 0.3, 0.45, 0.7, 1.0, 1.5, 2.5, 5.0])
    x, z, rows, optima = np.array([[1.5]]), ndtri(0.975), [], []
    for n, reported in REPORTED.items():
        rng, m = np.random.default_rng(n), round(n ** (10 / 19))
        bias, variance = np.empty((2, repeats, len(hs), 1 + len(gs)))
        for repeat in range(repeats):
            X = rng.normal(size=(n, 1))
            labels = bin_responses(X, X**2)
            anchors = bin_rows(rng.normal(size=(m, 1)), labels.bins.lattice)
            for i, h in enumerate(hs[:, None]):
                smoothers = [make_smoother("nw", labels, None, h)]
                smoothers += [make_smoother("hybrid", labels, anchors, h, g) for g in gs[:, None]]
                weights = np.concatenate([s.compute_weights(x) for s in smoothers])
                bias[repeat, i] = weights @ labels.bins.points[:, 0] ** 2 - 1.5**2
                variance[repeat, i] = (weights**2).sum(axis=1)
        error, shift = bias**2 + variance, bias / np.sqrt(variance)
        covered = ndtr(z - shift) - ndtr(-z - shift)

        def find_best_indices(loss):
            i, j = np.unravel_index(loss[:, 1:].argmin(), loss[:, 1:].shape)
            return i, j + 1

        nw_error = error[:, error[:, :, 0].mean(axis=0).argmin(), 0]
        hybrid = error[:, *find_best_indices(error.mean(axis=0))]
        # The report squared one error for each sample, which is noisier than our exact means.
        fourth = (bias**4 + 6 * bias**2 * variance + 3 * variance**2)[
            :, *find_best_indices(error.mean(axis=0))
        ]
        reported_error = np.sqrt((fourth.mean() - hybrid.mean() ** 2) / 1000)
        rows.append(
            {"n": n, "m": m, "nw": mean_with_error(nw_error), "reported nw": reported[0]}
            | {"hybrid": mean_with_error(hybrid), "reported hybrid": reported[1]}
            | {
                "difference": mean_with_error(nw_error - hybrid, 4),
                "± of 1,000 unconditional runs": f"{reported_error:.3f}",
            }
        )
        losses = {"MSE": error.mean(axis=0), "coverage": np.abs(covered.mean(axis=0) - 0.95)}
        for criterion, loss in losses.items():
            i, j = find_best_indices(loss)
            optima.append(
                {"n": n, "best for": criterion, "h": hs[i], "g": gs[j - 1]}
                | {
                    "MSE": mean_with_error(error[:, i, j]),
                    "coverage": mean_with_error(covered[:, i, j]),
                }
            )
    print_table("MSE at x = 1.5 with the best bandwidths", rows)
    print_table("The hybrid's 95% intervals, with known variance and no undersmoothing", optima)


def simulate_curve(curve, n, m, repeats, methods, bootstrap=False):
    """Each method's squared errors and coverage indicators, as repeats by points."""
    quantile, truth, _ = CURVES[curve]
    grid, rng = {"x": quantile(LEVELS)}, np.random.default_rng([n, m, len(curve)])
    target, errors, coverages = truth(grid["x"]), {}, {}
    for _ in range(repeats):
        df = make_frame(curve, n, m, rng)
        for method in methods:
            result = kernel_regression("y ~ x", df, method=method)
            frames = {method: result.predict(grid)}
            if bootstrap and method == "hybrid":
                frames["hybrid, bootstrap"] = result.predict(grid, kind="bootstrap", draws=399)
            errors.setdefault(method, []).append(np.mean((frames[method].estimate - target) ** 2))
            for name, frame in frames.items():
                coverages.setdefault(name, []).append(
                    (frame.lower <= target) & (target <= frame.upper)
                )
    return errors, {name: np.array(values) for name, values in coverages.items()}


def measure_defaults():
    ratios, coverage = [], []
    for curve in CURVES:
        for n, repeats in ((32, 300), (128, 400), (1000, 120)):
            errors, coverages = simulate_curve(curve, n, 10 * n, repeats, METHODS, bootstrap=True)
            cell, nw_error = {"curve": curve, "n": n, "runs": repeats}, errors.pop("nw")
            ratios.append(
                cell | {name: ratio_with_error(values, nw_error) for name, values in errors.items()}
            )
            coverage.append(
                cell
                | {name: mean_with_error(values.mean(axis=1)) for name, values in coverages.items()}
                | {
                    "hybrid, worst point": mean_with_error(
                        coverages["hybrid"][:, coverages["hybrid"].mean(0).argmin()]
                    )
                }
            )
    print_table("MSE over plain NW's, default bandwidths, m = 10n", ratios)
    print_table("Mean coverage of 95% intervals", coverage)


def vary_unlabeled_count():
    rows = []
    for m in (13, 128, 12_800):
        errors, _ = simulate_curve("quadratic", 128, m, 300, ("nw", "hybrid"))
        rows.append({"m": m, "hybrid": ratio_with_error(errors["hybrid"], errors["nw"])})
    print_table("MSE over plain NW's on the quadratic, n = 128", rows)


def vary_covariate_count(repeats=40):
    rows = []
    for d, n in ((2, 300), (3, 300), (3, 20_000)):
        rng, names = np.random.default_rng([d, n]), [f"x{k}" for k in range(d)]
        errors, coverages = {"nw": [], "hybrid": []}, []
        for _ in range(repeats if n < 1000 else 4):
            df = pd.DataFrame(rng.normal(size=(11 * n, d)), columns=names)
            truth = df["x0"] ** 2 + np.sin(df[names[1:]].sum(axis=1))
            df["y"] = (truth + rng.normal(size=len(df)))[:n]
            new = df[n:][(df[names][n:].abs() < 2).all(axis=1)][:200]
            for method, values in errors.items():
                frame = kernel_regression("y ~ .", df, method=method).predict(new)
                values.append(np.mean((frame.estimate - truth[new.index]) ** 2))
            coverages.append(truth[new.index].between(frame.lower, frame.upper).mean())
        rows.append(
            {
                "covariates": d,
                "n": n,
                "runs": len(coverages),
                "hybrid MSE": mean_with_error(errors["hybrid"]),
            }
            | {
                "over nw": ratio_with_error(errors["hybrid"], errors["nw"]),
                "coverage": mean_with_error(coverages),
            }
        )
    print_table("Several covariates, m = 10n", rows)


def measure_binary_coverage(repeats=200):
    rows, grid = [], ndtri(LEVELS)
    for name, (intercept, slope) in {"logistic": (0, 2), "rare": (-4, 1)}.items():
        for n in (100, 500):
            rng, coverages = np.random.default_rng([n, slope]), []
            expected = expit(intercept + slope * grid)
            for _ in range(repeats):
                x = rng.normal(size=3 * n)
                y = pd.Series(rng.uniform(size=n) < expit(intercept + slope * x[:n]), dtype=float)
                df = pd.DataFrame({"x": x}).assign(y=y)
                frame = kernel_regression("y ~ x", df).predict({"x": grid})
                coverages.append(np.mean((frame.lower <= expected) & (expected <= frame.upper)))
            rows.append({"curve": name, "n": n, "coverage": mean_with_error(coverages)})
    print_table(f"Coverage of 95% intervals for a 0/1 response, {repeats} runs", rows)


def measure_auxiliary(n=300, repeats=60):
    """An auxiliary that explains 90% of the noise, or none of it, with m = 10n."""
    rows = []
    for curve, (quantile, truth, noise) in CURVES.items():
        rng, grid = np.random.default_rng([n, len(curve)]), {"x": quantile(LEVELS)}
        errors, coverages = {}, {}
        for _ in range(repeats):
            x, (z, error, unrelated) = (
                quantile(rng.uniform(size=11 * n)),
                rng.normal(size=(3, 11 * n)),
            )
            y = pd.Series(truth(x) + noise * (0.9**0.5 * z + 0.1**0.5 * error))[:n]
            df = pd.DataFrame({"x": x, "useful": z, "useless": unrelated}).assign(y=y)
            for auxiliary in (None, "useful", "useless"):
                frame = kernel_regression("y ~ x", df, auxiliary=auxiliary).predict(grid)
                expected = pd.Series(truth(grid["x"]))
                errors.setdefault(auxiliary, []).append(np.mean((frame.estimate - expected) ** 2))
                coverages.setdefault(auxiliary, []).append(
                    expected.between(frame.lower, frame.upper).mean()
                )
        row = {"curve": curve}
        for name in ("useful", "useless"):
            row[f"{name}: MSE"] = ratio_with_error(errors[name], errors[None])
            row[f"{name}: coverage"] = mean_with_error(coverages[name])
        rows.append(row)
    print_table(f"MSE over the hybrid's and 95% coverage, n = {n}, {repeats} runs", rows)


def measure_designs(repeats=60):
    """The quadratic, on 3,000 rows with about 300 labels."""
    rows, grid = [], {"x": ndtri(LEVELS)}
    expected = pd.Series(grid["x"] ** 2)
    for design in ("label_prob", "cluster"):
        rng, coverages = np.random.default_rng(len(design)), {None: [], "z": []}
        for _ in range(repeats):
            (x, z, error), site = rng.normal(size=(3, 3000)), np.arange(3000) // 6
            probability = 0.03 + 0.14 * expit(2 * z)
            is_labeled = rng.uniform(size=3000) < probability
            if design == "cluster":
                x, z = 0.9 * x[site] + 0.44 * x, 0.8 * z[site] + 0.6 * z
                is_labeled = site < 50
            y = np.where(is_labeled, x**2 + z + 0.3 * error, np.nan)
            df = pd.DataFrame({"x": x, "y": y, "z": z, "label_prob": probability, "cluster": site})
            for auxiliary, values in coverages.items():
                result = kernel_regression("y ~ x", df, auxiliary=auxiliary, **{design: design})
                frame = result.predict(grid)
                values.append(expected.between(frame.lower, frame.upper).mean())
        rows.append(
            {"design": design}
            | {f"auxiliary={k}": mean_with_error(v) for k, v in coverages.items()}
        )
    print_table(f"Coverage of 95% intervals, {repeats} runs", rows)


def run_large_fit():
    df = make_frame("quadratic", 100_000, 1_000_000, np.random.default_rng(0))
    start = time.perf_counter()
    kernel_regression("y ~ x", df).predict({"x": ndtri(LEVELS)})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in KiB
    return {"seconds": round(time.perf_counter() - start, 1), "peak MiB": round(peak)}


def measure_memory():
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as executor:
        print_table(
            "A whole process, n = 100,000, m = 1,000,000", [executor.submit(run_large_fit).result()]
        )


STUDIES = {
    "memory": measure_memory,
    "agreement": measure_agreement,
    "report": reproduce_report,
    "defaults": measure_defaults,
    "unlabeled": vary_unlabeled_count,
    "auxiliary": measure_auxiliary,
    "designs": measure_designs,
    "binary": measure_binary_coverage,
    "covariates": vary_covariate_count,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    for name in parser.parse_args().only:
        STUDIES[name]()
