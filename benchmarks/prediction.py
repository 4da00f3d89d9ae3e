"""Predictions against LightGBM's quantile regression, and the level of the density's intervals."""

import time

import numpy as np
import pandas as pd
from harness import arguments, mean_with_error, print_table, ratio_with_error, simulate
from lightgbm import LGBMRegressor
from populations import REAL, real
from scipy import stats

import ssdist
from ssdist.inference.density_intervals import compute_density_limits

LEVELS = np.arange(1, 20) / 20
LIGHTGBM_OPTIONS = {
    "default": {},
    "small trees": {"num_leaves": 4, "learning_rate": 0.05, "n_estimators": 200},
}
# name: (distribution, labels, correlation of x with the latent normal, options)
DENSITIES = {
    "normal": (stats.norm(), 500, 0.9, ""),
    "normal, n = 100": (stats.norm(), 100, 0.9, ""),
    "normal, near-perfect x": (stats.norm(), 500, 0.999, ""),
    "normal, unequal weights": (stats.norm(), 500, 0.9, "weights"),
    "normal, 30 clusters": (stats.norm(), 300, 0.9, "cluster"),
    "normal, censored at its median": (stats.norm(), 500, 0.9, "censored"),
    "lognormal": (stats.lognorm(1), 500, 0.9, ""),
    "t, 2 df": (stats.t(2), 500, 0.9, ""),
    "exponential": (stats.expon(), 500, 0.9, ""),
    "uniform, with bounds": (stats.uniform(), 500, 0.9, "bounds"),
    "bimodal": (stats.Mixture([stats.Normal(mu=-2), stats.Normal(mu=2, sigma=0.5)]), 500, 0.9, ""),
}
DENSITY_LEVELS = np.array([0.02, 0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9, 0.98])


def score_quantiles(quantiles, y):
    """The CRPS, as twice the mean pinball loss, and the coverage of the central 80% range.

    The range is closed, so a point mass at one of its ends takes it over 80%.
    """
    errors = y[:, None] - quantiles
    crps = 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()
    return crps, np.mean((quantiles[:, 1] <= y) & (y <= quantiles[:, -2]))


def compute_transform_coverage(rng, res, X, y):
    """How often the randomized probability integral transform is in [0.1, 0.9]. It splits ties."""
    values, position = np.unique(y, return_inverse=True)
    below, at = (res.predict_cdf(X, values - gap)[np.arange(len(y)), position] for gap in (1e-6, 0))
    return np.mean(np.abs(below + rng.random(len(y)) * (at - below) - 0.5) <= 0.4)


def run_prediction(rng, name):
    """The held-out rows are distinct from the labeled ones."""
    population = real(name)
    rows = population.frame.sample(3500, random_state=rng)
    labeled, y = rows[:500], rows[population.response].to_numpy()
    X = rows.drop(columns=population.response)
    start = time.process_time()
    res = ssdist.fit(population.formula, labeled, rng=rng)
    quantiles = res.predict(X[500:], q=LEVELS)[LEVELS].to_numpy()
    result = {"ssdist seconds": time.process_time() - start}
    result["ssdist"], result["ssdist coverage"] = score_quantiles(quantiles, y[500:])
    result["transform coverage"] = compute_transform_coverage(rng, res, X[500:], y[500:])
    for key, options in LIGHTGBM_OPTIONS.items():
        start, options = time.process_time(), options | {"verbose": -1, "n_jobs": 1}
        models = [LGBMRegressor(objective="quantile", alpha=q, **options) for q in LEVELS]
        quantiles = np.sort([m.fit(X[:500], y[:500]).predict(X[500:]) for m in models], axis=0).T
        result[f"{key} seconds"] = time.process_time() - start
        result[key], result[f"{key} coverage"] = score_quantiles(quantiles, y[500:])
    return result


def run_density(rng, name):
    distribution, n, correlation, option = DENSITIES[name]
    quantile = getattr(distribution, "ppf", None) or distribution.icdf
    x, noise = rng.normal(size=(2, 11 * n))
    site = np.arange(11 * n) // 10
    if option == "cluster":
        noise = (noise + rng.normal(size=site[-1] + 1)[site]) / np.sqrt(2)
        x = (x + rng.normal(size=site[-1] + 1)[site]) / np.sqrt(2)
    latent = correlation * x[:n] + np.sqrt(1 - correlation**2) * noise[:n]
    y, points = quantile(stats.norm.cdf(latent)), quantile(DENSITY_LEVELS)
    if option == "censored":
        y, points = np.maximum(y, 0), points[points > 0]
    frame = pd.DataFrame({"x": x, "site": site, "w": rng.lognormal(0, 0.7, len(x))})
    options = {"weights": "w", "cluster": "site", "bounds": (0, 1)}
    options = {option: options[option]} if option in options else {}
    res = ssdist.fit("y ~ x", frame.assign(y=pd.Series(y)), rng=rng, **options)
    truth = distribution.pdf(points)
    lower, upper = compute_density_limits(res._density, points, 0.1)
    covered = (lower <= truth) & (truth <= upper)
    return {
        "error": np.mean((res.pdf(points) - truth) ** 2),
        "labeled-only error": np.mean((res.labeled_only.pdf(points) - truth) ** 2),
        "scipy error": np.mean((stats.gaussian_kde(y)(points) - truth) ** 2),
        "coverage": covered.mean(),
    } | {f"point {index}": value for index, value in enumerate(covered)}


if __name__ == "__main__":
    options = arguments(__doc__, runs=100, parts=("predict", "density"))
    if "predict" in options.only:
        rows = []
        for name in REAL:
            runs = simulate(run_prediction, (name,), options.runs // 10, options.jobs)
            row = {"data": name, "coverage": mean_with_error(runs["ssdist coverage"])}
            row["ties split"] = mean_with_error(runs["transform coverage"])
            for key in LIGHTGBM_OPTIONS:
                row[f"CRPS over {key}"] = ratio_with_error(runs["ssdist"], runs[key])
                row[f"coverage, {key}"] = f"{runs[f'{key} coverage'].mean():.2f}"
            speedup = runs["default seconds"].median() / runs["ssdist seconds"].median()
            rows.append(row | {"speed over default": f"{speedup:.1f}"})
        print_table("80% ranges and CRPS against LightGBM's, with 500 labels", rows)
    if "density" in options.only:
        rows = []
        for name in DENSITIES:
            runs = simulate(run_density, (name,), options.runs, options.jobs)
            rows.append(
                {
                    "response": name,
                    "coverage": mean_with_error(runs["coverage"]),
                    "worst point": f"{runs.filter(like='point').mean().min():.2f}",
                    "MSE over labels only": ratio_with_error(
                        runs["error"], runs["labeled-only error"]
                    ),
                    "MSE over gaussian_kde": ratio_with_error(runs["error"], runs["scipy error"]),
                }
            )
        print_table("Pointwise intervals of the density at a nominal 0.90", rows)
