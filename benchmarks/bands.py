"""Coverage of nominal 0.90 bands over the whole line, with the default learner."""

import numpy as np
from harness import arguments, covers, covers_line, print_table, simulate
from populations import RESPONSES, simulated
from scipy import stats

import ssdist

SIZES = (50, 100, 300, 1000)
CASES = [
    ("normal", "weak", 10),
    ("normal", "near-perfect", 10),
    ("normal", "near-perfect", 100),
    ("count", "strong", 10),
    ("zero-inflated", "strong", 10),
    ("top-coded", "strong", 10),
]


def measure_band_coverage(rng, response, strength, rows_per_label, n):
    transform, cdf = RESPONSES[response]
    res = ssdist.fit("y ~ x", simulated(rng, response, strength, n, rows_per_label * n), rng=rng)
    deciles = transform(stats.norm.ppf(np.arange(1, 10) / 10))
    return {
        "constant": covers_line(res.band(alpha=0.1), cdf),
        "studentized": covers_line(res.band(alpha=0.1, kind="studentized"), cdf),
        "pointwise": covers(res.band(deciles, alpha=0.1, kind="pointwise"), cdf(deciles)).mean(),
    }


if __name__ == "__main__":
    options = arguments(__doc__, runs=1000)
    rows = []
    for case in CASES:
        row = dict(zip(("response", "covariate", "m/n"), case, strict=True))
        for n in SIZES:
            rates = simulate(measure_band_coverage, (*case, n), options.runs, options.jobs).mean()
            row[f"n = {n}"] = " / ".join(f"{rate:.3f}" for rate in rates)
        rows.append(row)
    error = np.sqrt(0.09 / options.runs)
    print_table(f"Constant / studentized / pointwise; Monte Carlo error {error:.3f}", rows)
