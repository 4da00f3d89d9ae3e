"""Treatment effects beside dte_adj's stratified estimator and DoubleML's quantile effects.

Intervals are at a nominal 0.90, and times are processor seconds for the fit and the intervals.
"""

import time

import doubleml
import dte_adj
import numpy as np
import pandas as pd
from harness import arguments, covers, mean_with_error, print_table, ratio_with_error, simulate
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import ssdist

ROW_COUNT, EFFECT = 2000, 0.5
SLOPES = np.array([1, 0.6, -0.4, 0, 0])
COVARIATES = [f"x{j}" for j in range(len(SLOPES))]
FORMULA = f"y ~ {' + '.join(COVARIATES)}"
UNTREATED = stats.norm(0, np.sqrt(SLOPES @ SLOPES + 0.49))
LEVELS = np.array([0.25, 0.5, 0.75])


def draw(rng, compute_propensity):
    X = rng.normal(size=(ROW_COUNT, len(SLOPES)))
    arm = (rng.random(ROW_COUNT) < compute_propensity(X)).astype(int)
    y = X @ SLOPES + EFFECT * arm + 0.7 * rng.normal(size=ROW_COUNT)
    return pd.DataFrame(X, columns=COVARIATES).assign(y=y, arm=arm)


def stratified(rng):
    """Differences of CDFs at the deciles, with four strata and probabilities of 0.2 to 0.8."""
    edges = [-0.7, 0, 0.7]
    frame = draw(rng, lambda X: 0.2 + 0.2 * np.searchsorted(edges, X[:, 0]))
    frame["stratum"] = np.searchsorted(edges, frame["x0"])
    points = UNTREATED.ppf(np.arange(1, 10) / 10)

    def run_ssdist():
        options = {"group": "arm", "randomized": True, "strata": "stratum", "rng": rng}
        return ssdist.compare(FORMULA, frame, **options).band(points, alpha=0.1, kind="pointwise")

    def run_peer():
        peer = dte_adj.AdjustedStratifiedDistributionEstimator(LogisticRegression(), folds=3)
        peer.fit(*(frame[name].to_numpy() for name in (COVARIATES, "arm", "y", "stratum")))
        return peer.predict_dte(1, 0, points, alpha=0.1, display_progress=False)[1:]

    return run_ssdist, run_peer, UNTREATED.cdf(points - EFFECT) - UNTREATED.cdf(points)


def observational(rng):
    """Effects on the quartiles, with a logistic propensity score."""
    frame = draw(rng, lambda X: expit(0.8 * X[:, 0] - 0.4 * X[:, 1] + 0.3 * X[:, 3]))

    def run_ssdist():
        res = ssdist.compare(FORMULA, frame, group="arm", adjust=True, rng=rng)
        return res.quantile(LEVELS).conf_int(0.1)

    def run_peer():
        data = doubleml.DoubleMLData(frame, "y", "arm", COVARIATES)
        peer = doubleml.DoubleMLQTE(data, LogisticRegression(), LogisticRegression(), LEVELS)
        return peer.fit(n_jobs_models=1).confint(level=0.9).to_numpy().T

    return run_ssdist, run_peer, EFFECT


JOBS = {"stratified": (stratified, "dte_adj"), "observational": (observational, "DoubleML")}


def run_both(rng, job):
    *runners, truth = JOBS[job][0](rng)
    np.random.seed(rng.integers(2**31))  # noqa: NPY002 (the peers draw their folds from it)
    row = {}
    for name, run in zip(("ssdist", "peer"), runners, strict=True):
        start = time.process_time()
        limits = run()
        row[f"{name} seconds"] = time.process_time() - start
        if name == "peer":
            limits = pd.DataFrame({"lower": limits[0], "upper": limits[1]})
        row[f"{name} width"] = (limits["upper"] - limits["lower"]).mean()
        row[f"{name} coverage"] = covers(limits, truth).mean()
    return row


if __name__ == "__main__":
    options, rows = arguments(__doc__, runs=100, parts=tuple(JOBS)), []
    for job in options.only:
        runs = simulate(run_both, (job,), options.runs, options.jobs)
        rows.append(
            {
                "design": job,
                "peer": JOBS[job][1],
                "coverage": mean_with_error(runs["ssdist coverage"], 2),
                "peer's coverage": mean_with_error(runs["peer coverage"], 2),
                "width over the peer's": ratio_with_error(runs["ssdist width"], runs["peer width"]),
                "speed": f"{runs['peer seconds'].median() / runs['ssdist seconds'].median():.1f}×",
            }
        )
    print_table(f"{options.runs} runs of {ROW_COUNT:,} rows", rows)
