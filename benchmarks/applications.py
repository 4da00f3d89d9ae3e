"""Level and power of compare, regress and conformal, at a nominal level of 0.10."""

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
from populations import real
from scipy import optimize, stats
from scipy.special import expit

import ssdist

LEVELS = np.arange(1, 10) / 10


def run_experiment(rng, effect, unequal):
    trial = ssdist.datasets.experiment(1600 if unequal else 1000, effect=effect, rng=rng)
    frame = trial.data
    if unequal:  # about 800 against 200
        frame = frame[(frame["z"] == 0) | (rng.random(len(frame)) < 0.25)]
    res = ssdist.compare("y ~ .", frame, group="d", instrument="z", rng=rng)
    arms = [frame["y"][frame["z"] == z] for z in (0, 1)]

    def compute_complier_effect(y):
        return trial.complier_cdf(y, d=1) - trial.complier_cdf(y, d=0)

    return {
        "KS": res.kstest().pvalue <= 0.1,
        "scipy's KS": stats.ks_2samp(*arms).pvalue <= 0.1,
        "dominance": res.dominance_test(0).pvalue <= 0.1,
        "compliers' band": covers_line(res.band(alpha=0.1), compute_complier_effect),
        "compliers' mean": covers(res.mean().conf_int(0.1), effect)[0],
    }


def run_wage_comparison(rng):
    population = real("CPS1988")
    groups = [
        np.sort(part["wage"]) for _, part in population.frame.groupby("ethnicity", observed=True)
    ]
    cdfs = [stats.ecdf(wages).cdf.evaluate for wages in groups]
    formula = "wage ~ education + experience + smsa + region + parttime"
    res = ssdist.compare(formula, population.draw(rng, 2000, 20_000), group="ethnicity", rng=rng)
    band = res.quantile_band(alpha=0.1)

    def compute_quantile_difference(levels):
        first, second = (np.quantile(wages, levels, method="inverted_cdf") for wages in groups)
        return second - first

    ginis = [float(ssdist.fit("y ~ 1", {"y": wages}).gini()) for wages in groups]
    return {
        "band": covers_line(res.band(alpha=0.1), lambda y: cdfs[1](y) - cdfs[0](y)),
        "mean": covers(res.mean().conf_int(0.1), groups[1].mean() - groups[0].mean())[0],
        "deciles": covers(
            res.quantile(LEVELS).conf_int(0.1), compute_quantile_difference(LEVELS)
        ).mean(),
        "quantile band": covers(band, compute_quantile_difference(band.index)).all(),
        "Gini": covers(res.gini().conf_int(0.1), ginis[1] - ginis[0])[0],
    }


def simulate_regression_data(rng, family, row_count):
    """Data for which every family is misspecified: nonlinear and heteroskedastic in x."""
    x, score, noise = rng.normal(size=(3, row_count))
    signal = 0.5 * x + 0.3 * np.abs(x) + score
    y = signal + 0.3 * (1 + np.abs(x)) * noise
    if family == "binomial":
        y = rng.random(row_count) < expit(3 * signal)
    elif family == "poisson":
        y = rng.poisson(np.exp(1 + 0.5 * signal))
    return pd.DataFrame({"y": y.astype(float), "x": x, "score": score})


def compute_population_coefficients(family):
    frame = simulate_regression_data(np.random.default_rng(10**6), family, 2_000_000)
    X, y = np.column_stack([np.ones(len(frame)), frame["x"]]), frame["y"].to_numpy()
    residual = {
        "gaussian": lambda eta: y - eta,
        "binomial": lambda eta: y - expit(eta),
        "poisson": lambda eta: y - np.exp(eta),
        "quantile": lambda eta: np.tanh((y - eta) / 0.02),
    }[family]
    return tuple(optimize.root(lambda beta: residual(X @ beta) @ X / len(y), [0.3, 0.3]).x)


def run_regression(rng, family, truth):
    frame = simulate_regression_data(rng, family, 5500)
    frame["y"] = frame["y"].where(frame.index < 500)
    semi_supervised = ssdist.regress("y ~ x", frame, auxiliary="score", family=family, rng=rng)
    row = {}
    for prefix, fit in (("", semi_supervised), ("labeled-only ", semi_supervised.labeled_only)):
        row[prefix + "intercept"], row[prefix + "slope"] = covers(fit.conf_int(0.1), truth)
        row[prefix + "error"] = np.sum((fit.params - truth) ** 2)
    return row


def run_conformal(rng, n):
    """The model's errors have a scale that x predicts."""
    x, noise = rng.normal(size=(2, 11 * n + 5000))
    frame = pd.DataFrame({"y": np.exp(x) * noise, "x": x, "prediction": 0.0})
    test, frame = frame[:5000], frame[5000:].reset_index(drop=True)
    frame["y"] = frame["y"].where(frame.index < n)
    res = ssdist.conformal("y ~ x", frame, prediction="prediction", rng=rng)
    scores = test["y"].abs().to_numpy()
    nodes = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    oracle_pvalues = 2 * stats.norm.sf(scores[:200, None] / np.exp(nodes)).mean(axis=1)
    errors = (res.pvalues(scores[:200]).sub(oracle_pvalues, axis=0) ** 2).mean()
    coverage = [np.mean(scores <= threshold) for threshold in res.threshold(0.1)]
    return dict(
        zip(
            ["error", "labeled-only error", "covered", "labeled-only covered"],
            [*errors, *coverage],
            strict=True,
        )
    )


if __name__ == "__main__":
    options = arguments(__doc__, runs=500, parts=("experiment", "gap", "regress", "conformal"))
    runs, jobs = options.runs, options.jobs
    error = f"Monte Carlo error of a rate of 0.1 or 0.9: {np.sqrt(0.09 / runs):.3f}"
    if "experiment" in options.only:
        rows = []
        for unequal in (False, True):
            for effect in (0.0, 0.2, 0.4, 0.6):
                results = simulate(
                    run_experiment, (effect, unequal), runs // 5 if effect else runs, jobs
                )
                arms = {"arms": "4:1" if unequal else "1:1", "δ": effect, "runs": len(results)}
                rows.append(arms | results.mean().round(3).to_dict())
        print_table(f"Rejection rates, then coverage. {error}", rows)
    if "gap" in options.only:
        rates = simulate(run_wage_comparison, (), runs, jobs).mean().round(3).to_dict()
        print_table(f"Coverage of the wage gap by ethnicity. {error}", [rates])
    if "regress" in options.only:
        rows = []
        for family in ("gaussian", "binomial", "poisson", "quantile"):
            results = simulate(
                run_regression, (family, compute_population_coefficients(family)), runs, jobs
            )
            rates = results.mean()
            cells = {
                c: f"{rates[c]:.3f} ({rates['labeled-only ' + c]:.3f})"
                for c in ("intercept", "slope")
            }
            ratio = ratio_with_error(results["error"], results["labeled-only error"])
            rows.append({"family": family} | cells | {"MSE ratio": ratio})
        print_table(f"Coverage (labels only). {error}", rows)
    if "conformal" in options.only:
        rows = []
        for n in (100, 500):
            results = simulate(run_conformal, (n,), runs, jobs)
            ratio = ratio_with_error(results["error"], results["labeled-only error"])
            cells = {c: mean_with_error(results[c]) for c in ("covered", "labeled-only covered")}
            rows.append({"n": n, "p-values' MSE ratio": ratio} | cells)
        print_table("Conformal p-values, and intervals at a nominal 0.90", rows)
