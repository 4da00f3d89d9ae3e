"""Size and power at level 0.10 of the goodness-of-fit tests, and coverage of custom functionals."""

from functools import partial

import numpy as np
from harness import arguments, covers, print_table, simulate
from populations import simulated
from scipy import stats

import ssdist

# The labels are random, so no run may end in a false refusal by the balance test.
fit = partial(ssdist.fit, label_prob="uniform")

LABELED_COUNT = 300
NULLS = {"lognormal": stats.lognorm(0.8), "count": stats.poisson(4)}
FALSE_NULLS = {"lognormal": stats.lognorm(0.8, scale=1.08), "count": stats.poisson(4.2)}
FAMILIES = {"lognormal": stats.lognorm, "count": stats.poisson}


def measure_rejections(rng, response, strength):
    frame = simulated(rng, response, strength, LABELED_COUNT, 10 * LABELED_COUNT)
    res, y = fit("y ~ x", frame, rng=rng), frame["y"].dropna()
    row = {}
    for kind, null in (("size", NULLS[response]), ("power", FALSE_NULLS[response])):
        row |= {
            f"{kind} KS": res.kstest(null).pvalue,
            f"{kind} KS, one-sided": res.kstest(null, alternative="greater").pvalue,
            f"{kind} CvM": res.cramervonmises(null).pvalue,
        }
    row["size KS, family"] = res.kstest(FAMILIES[response]).pvalue
    row["size CvM, family"] = res.cramervonmises(FAMILIES[response]).pvalue
    if response == "lognormal":  # scipy's tests assume a continuous null
        false_null_cdf = FALSE_NULLS[response].cdf
        row |= {
            "scipy KS": stats.kstest(y, false_null_cdf).pvalue,
            "scipy KS, one-sided": stats.kstest(y, false_null_cdf, alternative="greater").pvalue,
            "scipy CvM": stats.cramervonmises(y, false_null_cdf).pvalue,
        }
        # A response that is slightly non-normal, tested against the normal family
        transformed = frame.assign(y=frame["y"] ** 0.12)
        res, y = fit("y ~ x", transformed, rng=rng), transformed["y"].dropna()
        for name, test in (("KS", res.kstest), ("CvM", res.cramervonmises)):
            row[f"power {name}, family"] = test(stats.norm).pvalue
            row[f"scipy {name}, family"] = stats.goodness_of_fit(
                stats.norm, y, statistic=name.lower(), n_mc_samples=99, random_state=rng
            ).pvalue
    return {name: pvalue <= 0.1 for name, pvalue in row.items()}


def compute_mean_median_ratio(values, weights):
    return weights @ values / values[np.searchsorted(weights.cumsum(), 0.5 - 1e-12)]


def measure_custom_coverage(rng, strength):
    res = fit(
        "y ~ x", simulated(rng, "lognormal", strength, LABELED_COUNT, 10 * LABELED_COUNT), rng=rng
    )
    mean = np.exp(0.32)
    cases = {
        "functional, smooth": (res.functional(lambda v, w: np.exp(w @ np.log(v))), 1),
        "functional with a quantile": (res.functional(compute_mean_median_ratio), mean),
        "mean / median": (res.mean() / res.median(), mean),
        "ustat, exact": (res.ustat(np.minimum), 2 * mean * stats.norm.cdf(-0.8 / np.sqrt(2))),
        "ustat, incomplete": (res.ustat(lambda a, b, c, d: np.log(a * b * c / d) + 1, 4), 1),
    }
    row = {name: covers(e.conf_int(0.1), truth)[0] for name, (e, truth) in cases.items()}
    joint_estimates = ssdist.joint(res.mean(), res.median(), res.probability(upper=1))
    return row | {"1 − size of the joint test": joint_estimates.test([mean, 1, 0.5]).pvalue > 0.1}


HISTOGRAM = stats.rv_histogram(np.histogram(stats.gamma(2).ppf(np.arange(1, 500) / 500), 20))
# name: (true distribution, null, fixed parameters)
SCIPY_NULLS = {
    "Binomial(n=10, p=0.3)": (stats.binom(10, 0.3), stats.Binomial(n=10, p=0.3), None),
    "binom, fixed n": (stats.binom(10, 0.3), stats.binom, {"n": 10}),
    "hypergeom(30, 12, 6)": (stats.hypergeom(30, 12, 6), stats.hypergeom(30, 12, 6), None),
    "rv_histogram": (HISTOGRAM, HISTOGRAM, None),
}


def measure_scipy_null_size(rng, name):
    truth, null, fixed = SCIPY_NULLS[name]
    x, error = np.random.default_rng(rng).normal(size=(2, 11 * LABELED_COUNT))
    y = np.full(len(x), np.nan)
    y[:LABELED_COUNT] = truth.ppf(stats.norm.cdf(0.8 * x + 0.6 * error)[:LABELED_COUNT])
    res = fit("y ~ x", {"y": y, "x": x}, rng=rng)
    tests = {"KS": res.kstest, "CvM": res.cramervonmises}
    return {label: test(null, fixed=fixed).pvalue <= 0.1 for label, test in tests.items()}


if __name__ == "__main__":
    options = arguments(__doc__, runs=500, parts=("tests", "custom", "nulls"))
    standard_error = np.sqrt(0.09 / options.runs)
    error = f"n = {LABELED_COUNT}; Monte Carlo error of a rate of 0.1 or 0.9: {standard_error:.3f}"
    if "tests" in options.only:
        rows = []
        for case in [("lognormal", "strong"), ("lognormal", "near-perfect"), ("count", "strong")]:
            rates = simulate(measure_rejections, case, options.runs, options.jobs).mean()
            for test in ("KS", "KS, one-sided", "CvM", "KS, family", "CvM, family"):
                kinds = [kind for kind in ("size", "power", "scipy") if f"{kind} {test}" in rates]
                cells = {kind: f"{rates[f'{kind} {test}']:.3f}" for kind in kinds}
                rows.append({"data": ", ".join(case), "test": test} | cells)
        print_table(error, rows)
    if "custom" in options.only:
        rows = [
            {"covariate": strength}
            | simulate(measure_custom_coverage, (strength,), options.runs, options.jobs)
            .mean()
            .round(3)
            .to_dict()
            for strength in ("weak", "near-perfect")
        ]
        print_table(error, rows)
    if "nulls" in options.only:
        rates = {
            name: simulate(measure_scipy_null_size, (name,), options.runs, options.jobs).mean()
            for name in SCIPY_NULLS
        }
        print_table(
            error, [{"null": name} | rate.round(3).to_dict() for name, rate in rates.items()]
        )
