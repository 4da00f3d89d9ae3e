"""Coverage of nominal 0.90 intervals for every built-in functional, and labeled-only coverage."""

from functools import cache

import numpy as np
import pandas as pd
from harness import arguments, covers, print_table, simulate
from populations import RESPONSES, real, simulated
from scipy import stats

import ssdist

SIZES = (100, 300, 1000)
CASES = [
    ("normal", "near-perfect"),
    ("lognormal", "strong"),
    ("lognormal", "near-perfect"),
    ("count", "near-perfect"),
    ("CPS1988", "real"),
]
FUNCTIONALS = {
    "mean": lambda res, poverty_line: res.mean(),
    "variance": lambda res, poverty_line: res.var(),
    "standard deviation": lambda res, poverty_line: res.std(),
    "skewness": lambda res, poverty_line: res.skew(),
    "kurtosis": lambda res, poverty_line: res.kurtosis(),
    "expect(log1p)": lambda res, poverty_line: res.expect(np.log1p),
    "probability": lambda res, poverty_line: res.probability(poverty_line, 1.5 * poverty_line),
    "quantile 0.1": lambda res, poverty_line: res.quantile(0.1),
    "median": lambda res, poverty_line: res.median(),
    "quantile 0.9": lambda res, poverty_line: res.quantile(0.9),
    "IQR": lambda res, poverty_line: res.iqr(),
    "quantile ratio": lambda res, poverty_line: res.quantile_ratio(0.9, 0.25),
    "trimmed mean": lambda res, poverty_line: res.trimmed_mean(),
    "expected shortfall": lambda res, poverty_line: res.expected_shortfall(0.9),
    "Gini": lambda res, poverty_line: res.gini(),
    "Gini mean difference": lambda res, poverty_line: res.gini_mean_difference(),
    "Theil": lambda res, poverty_line: res.theil(),
    "Atkinson": lambda res, poverty_line: res.atkinson(),
    "top share": lambda res, poverty_line: res.top_share(),
    "poverty rate": lambda res, poverty_line: res.poverty_rate(poverty_line),
    "poverty gap": lambda res, poverty_line: res.poverty_gap(poverty_line),
    "relative poverty rate": lambda res, poverty_line: res.poverty_rate(),
    "relative poverty gap": lambda res, poverty_line: res.poverty_gap(),
}
LEVELS = np.arange(5, 96) / 100  # the bands' default


@cache
def compute_true_values(response):
    """The functionals of the whole population, or of a very fine grid on it."""
    if response in RESPONSES:
        z = np.linspace(-4.99, 9, 20_001)
        frame = pd.DataFrame({"y": RESPONSES[response][0](z), "w": stats.norm.pdf(z)})
    else:
        frame = pd.DataFrame({"y": real(response).values, "w": 1})
    population_fit = ssdist.fit("y ~ 1", frame, weights="w")
    poverty_line = float(population_fit.quantile(0.3))
    values = np.array([float(f(population_fit, poverty_line)) for f in FUNCTIONALS.values()])
    curves = (
        population_fit.quantile(LEVELS).params.to_numpy(),
        population_fit.lorenz(LEVELS).params.to_numpy(),
    )
    return poverty_line, values, curves


def measure_functional_coverage(rng, response, strength, n):
    poverty_line, values, (quantiles, lorenz) = compute_true_values(response)
    if response in RESPONSES:
        formula, frame = "y ~ x", simulated(rng, response, strength, n, 10 * n)
        frame["y"] = frame["y"].clip(lower=0)  # three normal values in ten million
    else:
        formula, frame = real(response).formula, real(response).draw(rng, n, 10 * n)
    res = ssdist.fit(formula, frame, rng=rng)
    scalars = ssdist.joint(*(f(res, poverty_line) for f in FUNCTIONALS.values()))
    curves = {
        "quantile band": (res.quantile(LEVELS), quantiles),
        "Lorenz band": (res.lorenz(LEVELS), lorenz),
    }
    row = {}
    for prefix, select in (("", lambda e: e), ("labeled-only ", lambda e: e.labeled_only)):
        covered = covers(select(scalars).conf_int(0.1), values)
        row |= {
            prefix + name: is_covered for name, is_covered in zip(FUNCTIONALS, covered, strict=True)
        }
        for name, (curve, truth) in curves.items():
            row[prefix + name] = covers(select(curve).conf_int(0.1, simultaneous=True), truth).all()
    return row


if __name__ == "__main__":
    options = arguments(__doc__, runs=1000, parts=list(map(str, SIZES)))
    for n in map(int, options.only):
        rates = {
            ", ".join(case): simulate(
                measure_functional_coverage, (*case, n), options.runs, options.jobs
            ).mean()
            for case in CASES
        }
        rows = [
            {"": name}
            | {
                case: f"{r[name]:.3f} ({r['labeled-only ' + name]:.3f})"
                for case, r in rates.items()
            }
            for name in [*FUNCTIONALS, "quantile band", "Lorenz band"]
        ]
        error = np.sqrt(0.09 / options.runs)
        print_table(f"n = {n}: coverage (labels only); Monte Carlo error {error:.3f}", rows)
