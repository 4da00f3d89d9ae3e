"""What the default learner's savings of time cost in effective_n."""

import time

import pandas as pd
from harness import arguments, print_table, ratio_with_error, simulate
from populations import REAL, real, simulated

import ssdist

DESIGNS = {
    "linear, p = 100": lambda n, rng: ssdist.datasets.linear(n, 10 * n, p=100, rng=rng).data,
    "nonlinear": lambda n, rng: ssdist.datasets.nonlinear(n, 10 * n, rng=rng).data,
}
ONE_COVARIATE = {"diamonds": "carat", "flights": "dep_delay", "CPS1988": "experience"}


def compare_fits(rng, formula, frame, reference_options):
    result, seed = {}, int(rng.integers(2**31))
    for key, options in (("default", {}), ("reference", reference_options)):
        start = time.process_time()
        res = ssdist.fit(formula, frame, rng=seed, progress=False, **options)
        result[f"{key} seconds"], result[key] = time.process_time() - start, res.effective_n
    return result


def run_folds(rng, name, n):
    if name in DESIGNS:
        return compare_fits(rng, "y ~ .", DESIGNS[name](n, rng), {"folds": 10})
    return compare_fits(rng, real(name).formula, real(name).draw(rng, n, 10 * n), {"folds": 10})


def run_one_covariate(rng, name, n):
    reference_options = {"learner": ["additive", "index"], "folds": 10}
    if name in ONE_COVARIATE:
        formula = f"{real(name).response} ~ {ONE_COVARIATE[name]}"
        return compare_fits(rng, formula, real(name).draw(rng, n, 10 * n), reference_options)
    frame = simulated(rng, *name.split(", "), n, 10 * n)
    return compare_fits(rng, "y ~ x", frame, reference_options)


def describe(name, n, runs: pd.DataFrame):
    return {
        "data": name,
        "n": f"{n:,}",
        "runs": len(runs),
        "effective_n ratio": ratio_with_error(runs["default"], runs["reference"]),
        "speed": f"{(runs['reference seconds'] / runs['default seconds']).median():.1f}",
    }


if __name__ == "__main__":
    options = arguments(__doc__, runs=12, parts=("folds", "one"))
    if "folds" in options.only:
        cases = [(name, 500, options.runs) for name in [*REAL, *DESIGNS]]
        cases += [(name, 4000, options.runs // 4) for name in REAL]
        rows = [describe(c, n, simulate(run_folds, (c, n), k, options.jobs)) for c, n, k in cases]
        print_table("The default number of folds over 10, at the sizes where it falls", rows)
    if "one" in options.only:
        names = [*ONE_COVARIATE, "zero-inflated, strong", "lognormal, near-perfect"]
        rows = [
            describe(name, n, simulate(run_one_covariate, (name, n), options.runs, options.jobs))
            for n in (500, 2000)
            for name in names
        ]
        print_table("One covariate: auto over additive and index on 10 folds", rows)
