"""Coverage at a nominal 0.90, and refusals, where design options are combined.

Coverage excludes refusals and crashes, which are counted beside it. --data-directory adds samples
of California school districts; it holds survey/apipop.csv, from R's survey package.
"""

from functools import partial

import numpy as np
import pandas as pd
from harness import (
    arguments,
    covers,
    covers_line,
    describe_exception,
    mean_with_error,
    print_failures,
    print_table,
    ratio_with_error,
    simulate,
)
from scipy import optimize, stats
from scipy.special import expit
from surveys import load_schools

import ssdist

ALPHA = 0.1
BOOK_VALUES = stats.lognorm(1.3, scale=np.exp(6))
AUDIT_ERROR_RATE = 0.3
MEAN_WEIGHT = 100
SURVEY_MEAN = 50
# The designs are under test here, and the default working model in corpus.py.
FAST_MODEL = {"learner": "location_scale", "folds": 3}


def measure_estimate(name, estimates, true_value):
    """Coverage, squared error and estimated variance, keyed by (measurement, ``name``)."""
    interval = estimates.conf_int(ALPHA)
    if interval.isna().any(axis=None) or estimates.params.isna().any():
        raise FloatingPointError(f"the {name} or one of its limits is NaN")
    return {
        ("coverage", name): covers(interval, true_value).mean(),
        ("squared_error", name): np.mean((estimates.params - true_value) ** 2),
        ("variance", name): np.mean(estimates.bse**2),
    }


def run_stratified_regression(rng):
    """Labeling rates of 0.04 and 0.4, in strata with different intercepts and slopes."""
    stratum = np.arange(1000) % 2
    x, z, noise = rng.normal(size=(3, 1000))
    x += 2 * stratum
    y = 10 + 2 * x + (1 + 2 * stratum) * z + noise
    is_labeled = rng.random(1000) < np.where(stratum, 0.4, 0.04)
    frame = pd.DataFrame({"h": stratum, "x": x, "z": z, "y": np.where(is_labeled, y, np.nan)})
    coefficients = ssdist.regress("y ~ z", frame, auxiliary="x", strata="h", rng=rng, **FAST_MODEL)
    intercept = measure_estimate("intercept", coefficients["Intercept"], 12)
    return intercept | measure_estimate("slope", coefficients["z"], 2)


def draw_ledger(rng, row_count, error_rate):
    """Book values, of which a fraction ``error_rate`` is overstated by a uniform proportion."""
    book = BOOK_VALUES.rvs(row_count, random_state=rng)
    is_overstated = rng.random(row_count) < error_rate
    audited = book * np.where(is_overstated, rng.random(row_count), 1)
    return pd.DataFrame({"book": book, "audited": audited})


def label_by_size(rng, ledger, label_count, **options):
    """The ledger with ``audited`` on the rows that are selected in proportion to ``book``."""
    unlabeled = ledger.drop(columns="audited")
    batch = ssdist.select_labels(
        "audited ~ book", unlabeled, n=label_count, size="book", target="mean", rng=rng, **options
    )
    return unlabeled.assign(**batch, audited=ledger["audited"].where(batch["selected"]))


def compute_audited_median():
    proportions = (np.arange(10_000) + 0.5) / 10_000

    def compute_cdf(y):
        overstated = BOOK_VALUES.cdf(y / proportions).mean()
        return (1 - AUDIT_ERROR_RATE) * BOOK_VALUES.cdf(y) + AUDIT_ERROR_RATE * overstated

    return optimize.brentq(lambda y: compute_cdf(y) - 0.5, 1, 10_000)


AUDITED_MEDIAN = compute_audited_median()


def run_stratified_audit(rng, has_fpc):
    """200 labels among 1,500 rows, the largest with certainty. With fpc, those are half of all."""
    ledger = draw_ledger(rng, 3000, AUDIT_ERROR_RATE).assign(h=np.arange(3000) % 3, N=1000)
    frame = label_by_size(rng, ledger.head(1500), 200, strata="h")
    options = {"strata": "h", "label_prob": "label_prob"}
    if has_fpc:
        options["fpc"] = "N"
        mean = ledger["audited"].mean()
        median = np.quantile(ledger["audited"], 0.5, method="inverted_cdf")
    else:
        mean = BOOK_VALUES.mean() * (1 - AUDIT_ERROR_RATE / 2)
        median = AUDITED_MEDIAN
    res = ssdist.fit("audited ~ book", frame, rng=rng, **options, **FAST_MODEL)
    record = measure_estimate("mean", res.mean(), mean)
    return record | measure_estimate("median", res.median(), median)


def run_monetary_unit_sample(rng, error_rate):
    """100 labels among 1,500 rows."""
    ledger = draw_ledger(rng, 1500, error_rate)
    frame = label_by_size(rng, ledger, 100, population="finite")
    options = {"label_prob": "label_prob", "population": "finite", "bounds": (0, None)}
    total = ssdist.fit("audited ~ book", frame, rng=rng, **options, **FAST_MODEL).total()
    true_total = ledger["audited"].sum()
    distance = (float(total) - total.conf_int(ALPHA)["lower"].iloc[0]) / true_total
    return measure_estimate("total", total, true_total) | {("lower_distance", "total"): distance}


def draw_groups(rng, expected_sizes):
    """Independent rows whose group mean increases with the group's size, and their true mean."""
    probabilities = expected_sizes / expected_sizes.sum()
    group_means = stats.zscore(expected_sizes)
    group = rng.choice(len(probabilities), int(expected_sizes.sum()), p=probabilities)
    x, noise = rng.normal(size=(2, len(group)))
    frame = pd.DataFrame({"g": group, "x": x, "y": group_means[group] + x + noise})
    return frame, probabilities @ group_means


def run_equal_label_counts(rng):
    """20 labels in each of 60 groups. The labeling rates vary no more than by chance."""
    frame, true_mean = draw_groups(rng, np.linspace(60, 140, 60))
    frame["y"] = frame["y"].where(frame.groupby("g").cumcount() < 20)
    res = ssdist.fit("y ~ x", frame, by="g", rng=rng, **FAST_MODEL)
    return measure_estimate("mean", res.overall.mean(), true_mean)


def run_tiny_groups(rng):
    """100 uniform labels in 60 groups of 2 to 18 rows, so that many groups have no label."""
    frame, true_mean = draw_groups(rng, np.linspace(2, 18, 60))
    frame.loc[100:, "y"] = np.nan
    overall = ssdist.fit("y ~ x", frame, by="g", rng=rng, **FAST_MODEL).overall.mean()
    ungrouped = ssdist.fit("y ~ x", frame, rng=rng, **FAST_MODEL).mean()
    record = measure_estimate("mean", overall, true_mean)
    return record | {("ungrouped_error", "mean"): (float(ungrouped) - true_mean) ** 2}


def run_band_beside_tiny_group(rng):
    """A group of 60 clusters beside one of 2. The width is compared with a fit of the first."""
    cluster = np.arange(620) // 10
    y = np.sqrt(0.2) * rng.normal(size=62)[cluster] + np.sqrt(0.8) * rng.normal(size=620)
    frame = pd.DataFrame({"y": y, "c": cluster, "g": np.where(cluster < 60, "large", "tiny")})
    grouped = ssdist.fit("y ~ 1", frame, by="g", cluster="c", rng=rng)
    separate = ssdist.fit("y ~ 1", frame.head(600), cluster="c", rng=rng)
    record = {}
    for name, options in (("pointwise band", {"y": [0.0], "kind": "pointwise"}), ("band", {})):
        band = grouped.band(alpha=ALPHA, **options).loc["large"]
        separate_band = separate.band(alpha=ALPHA, **options)
        is_covered = covers(band, 0.5).all() if options else covers_line(band, stats.norm.cdf)
        width, separate_width = ((b["upper"] - b["lower"]).max() for b in (band, separate_band))
        record["coverage", name] = float(is_covered)
        record["width_ratio", name] = width / separate_width
    return record


def draw_survey(rng, cluster_strata):
    """Clusters of 5 rows, with random weights. ``cluster_strata`` has each cluster's stratum."""
    cluster = np.repeat(np.arange(len(cluster_strata)), 5)
    cluster_effects = rng.normal(0, 5, len(cluster_strata))
    x, noise = rng.normal(0, 5, (2, len(cluster)))
    return pd.DataFrame(
        {
            "h": cluster_strata[cluster],
            "c": cluster,
            "w": MEAN_WEIGHT * rng.uniform(0.5, 1.5, len(cluster)),
            "x": x,
            "y": SURVEY_MEAN + cluster_effects[cluster] + x + noise,
        }
    )


def make_jkn_weights(frame, clusters_per_stratum):
    """One replicate for each deleted cluster. A stratum's clusters have consecutive numbers."""
    deleted = np.arange(frame["c"].nunique())
    in_stratum = frame[["h"]].to_numpy() == deleted // clusters_per_stratum
    factors = np.where(in_stratum, clusters_per_stratum / (clusters_per_stratum - 1), 1)
    return frame[["w"]].to_numpy() * factors * (frame[["c"]].to_numpy() != deleted)


def fit_with_replicates(rng, formula, frame, weights, **options):
    replicates = pd.DataFrame(weights).add_prefix("replicate_")
    options |= {"weights": "w", "replicate_weights": list(replicates), "rng": rng}
    return ssdist.fit(formula, frame.join(replicates), **options)


def measure_replicate_mean(rng, frame, weights, **options):
    """Label 3 of the 5 rows in each cluster, and estimate the mean."""
    frame = frame.assign(y=frame["y"].where(frame.index % 5 < 3))
    res = fit_with_replicates(rng, "y ~ x", frame, weights, **options, **FAST_MODEL)
    return measure_estimate("mean", res.mean(), SURVEY_MEAN)


def run_bootstrap(rng):
    """R's ``as.svrepdesign(type="bootstrap")``, which draws n of a stratum's n = 2 clusters."""
    replicate_count = 100
    frame = draw_survey(rng, np.arange(60) // 2)
    counts = rng.multinomial(2, [0.5, 0.5], (replicate_count, 30)).reshape(replicate_count, 60)
    weights = frame[["w"]].to_numpy() * counts.T[frame["c"]]
    scale = 2 / (replicate_count - 1)  # n / ((n - 1) (R - 1))
    options = {"replicate_method": "bootstrap", "replicate_scale": scale}
    return measure_replicate_mean(rng, frame, weights, **options)


def run_calibrated_jk2(rng):
    """Each replicate is scaled to the weights' sum within cells of two strata."""
    frame = draw_survey(rng, np.arange(60) // 2)
    weights = make_jkn_weights(frame, 2)[:, ::2]
    for rows in frame.groupby(frame["h"] // 2).indices.values():
        weights[rows] *= frame["w"].iloc[rows].sum() / weights[rows].sum(axis=0)
    options = {"replicate_method": "jackknife", "replicate_scale": 1}
    return measure_replicate_mean(rng, frame, weights, **options)


def run_rounded_jkn(rng):
    """Replicate weights with 2 decimals, beside full-sample weights that are not rounded."""
    frame = draw_survey(rng, np.arange(60) // 3)
    weights = make_jkn_weights(frame, 3).round(2)
    return measure_replicate_mean(rng, frame, weights, replicate_method="jackknife")


def run_domain_totals(rng):
    """Each cluster is in one of two domains, so that the domains' sizes are random."""
    frame = draw_survey(rng, np.arange(90) // 3)
    frame["g"] = (rng.random(90) < 0.3).astype(int)[frame["c"]]
    options = {"by": "g", "replicate_method": "jackknife"}
    res = fit_with_replicates(rng, "y ~ 1", frame, make_jkn_weights(frame, 3), **options)
    true_totals = len(frame) * MEAN_WEIGHT * SURVEY_MEAN * np.array([0.7, 0.3])
    return measure_estimate("totals", res.total(), true_totals)


def run_lonely_clusters(rng):
    """20 strata of two clusters, and 5 of one."""
    frame = draw_survey(rng, np.append(np.arange(40) // 2, np.arange(20, 25)))
    res = ssdist.fit("y ~ 1", frame, weights="w", strata="h", cluster="c", rng=rng)
    return measure_estimate("total", res.total(), len(frame) * MEAN_WEIGHT * SURVEY_MEAN)


def run_zero_weights(rng):
    """Each of 400 rows is outside the population, with weight 0, with probability 0.5."""
    weights = MEAN_WEIGHT * (rng.random(400) < 0.5)
    y = rng.normal(SURVEY_MEAN, 10, 400)
    frame = pd.DataFrame({"h": np.arange(400) % 4, "w": weights, "y": y})
    res = ssdist.fit("y ~ 1", frame, weights="w", strata="h", rng=rng)
    return measure_estimate("total", res.total(), 200 * MEAN_WEIGHT * SURVEY_MEAN)


def run_unequal_clusters(rng):
    """15 clusters with lognormal sizes, sigma = 1, and an intraclass correlation of 0.5."""
    cluster = np.repeat(np.arange(15), np.ceil(rng.lognormal(2, 1, 15)).astype(int))
    y = rng.normal(size=15)[cluster] + rng.normal(size=len(cluster))
    res = ssdist.fit("y ~ 1", pd.DataFrame({"y": y, "c": cluster}), cluster="c", rng=rng)
    return measure_estimate("mean", res.mean(), 0) | measure_estimate("median", res.median(), 0)


def run_school_districts(rng, data_directory):
    """A simple random sample of 15 districts, as in R's apiclus1."""
    schools = load_schools(data_directory)
    districts = rng.choice(schools["dnum"].unique(), 15, replace=False)
    res = ssdist.fit("api00 ~ 1", schools[schools["dnum"].isin(districts)], cluster="dnum", rng=rng)
    record = measure_estimate("mean", res.mean(), schools["api00"].mean())
    median = np.quantile(schools["api00"], 0.5, method="inverted_cdf")
    return record | measure_estimate("median", res.median(), median)


def measure_adjusted_effect(rng, x, propensity, baseline):
    """The treatment adds 1 to ``baseline`` plus noise."""
    treated = (rng.random(len(x)) < propensity).astype(int)
    y = baseline + treated + rng.normal(size=len(x))
    frame = pd.DataFrame({"x": x, "treated": treated, "y": y})
    res = ssdist.compare("y ~ x", frame, group="treated", adjust=True, rng=rng, **FAST_MODEL)
    return measure_estimate("effect", res.mean(), 1)


def run_untreatable_level(rng):
    x = rng.choice(list("abcd"), 1000, p=[0.31, 0.31, 0.3, 0.08])
    return measure_adjusted_effect(rng, x, 0.5 * (x != "d"), 10 * (x == "d"))


def run_untreatable_range(rng):
    x = rng.random(1000)
    return measure_adjusted_effect(rng, x, 0.5 * (x < 0.92), x + 10 * (x >= 0.92))


def run_smooth_confounding(rng, slope):
    x = rng.normal(size=1000)
    return measure_adjusted_effect(rng, x, expit(slope * x), x)


SCHOOL_DISTRICTS = "15 school districts"
DESIGNS = {
    "regression": {"regress, labeling rates that differ by stratum": run_stratified_regression},
    "audit": {
        "audit with certainty rows, strata": partial(run_stratified_audit, has_fpc=False),
        "audit with certainty rows, strata and fpc": partial(run_stratified_audit, has_fpc=True),
    },
    "monetary": {
        f"monetary units, {rate:.0%} overstated": partial(run_monetary_unit_sample, error_rate=rate)
        for rate in (0, 0.01, 0.03, 0.1)
    },
    "groups": {
        "overall, equal label counts in unequal groups": run_equal_label_counts,
        "overall, uniform labels in tiny groups": run_tiny_groups,
        "a large group beside a tiny group": run_band_beside_tiny_group,
    },
    "replicates": {
        "n-of-n bootstrap, replicate_scale": run_bootstrap,
        "calibrated JK2, replicate_scale=1": run_calibrated_jk2,
        "rounded JKn": run_rounded_jkn,
    },
    "totals": {
        "domains under JKn": run_domain_totals,
        "lonely clusters": run_lonely_clusters,
        "rows of weight 0": run_zero_weights,
    },
    "clusters": {
        "15 clusters of lognormal size": run_unequal_clusters,
        SCHOOL_DISTRICTS: run_school_districts,
    },
    "overlap": {
        "adjust, an untreatable level (must refuse)": run_untreatable_level,
        "adjust, an untreatable range (must refuse)": run_untreatable_range,
        "adjust, logistic slope 1": partial(run_smooth_confounding, slope=1),
        "adjust, logistic slope 2": partial(run_smooth_confounding, slope=2),
    },
}


def run_design(rng, part, design, *design_arguments):
    try:
        return DESIGNS[part][design](rng, *design_arguments) | {"outcome": "ok"}
    except Exception as error:
        return describe_exception(error)


def summarize_design(design, runs):
    """Yield a table row for each of the design's statistics."""
    counts = {outcome: (runs["outcome"] == outcome).sum() for outcome in ("refused", "crashed")}
    columns = [column for column in runs if isinstance(column, tuple)]
    completed = runs[runs["outcome"] == "ok"]
    for name in dict.fromkeys(name for _, name in columns) or [""]:
        values = {column[0]: completed[column] for column in columns if column[1] == name}
        row = {"design": design, "statistic": name} | counts
        if "coverage" in values:
            row["coverage"] = mean_with_error(values["coverage"])
        # An exact estimate, as in a ledger without errors, has no MSE to compare with.
        if "variance" in values and values["squared_error"].sum() > 1e-12:
            row["variance over MSE"] = ratio_with_error(values["variance"], values["squared_error"])
        if "ungrouped_error" in values:
            ratio = ratio_with_error(values["squared_error"], values["ungrouped_error"])
            row["other"] = f"MSE over the ungrouped fit's: {ratio}"
        if "lower_distance" in values:
            distance = values["lower_distance"].median()
            row["other"] = f"median distance to the lower limit: {distance:.1%} of the total"
        if "width_ratio" in values:
            row["other"] = f"width over a separate fit's: {mean_with_error(values['width_ratio'])}"
        yield row


if __name__ == "__main__":
    options = arguments(__doc__, runs=500, parts=list(DESIGNS))
    rows = []
    failures = []
    for part in options.only:
        for design in DESIGNS[part]:
            case = (part, design)
            if design == SCHOOL_DISTRICTS:
                if options.data_directory is None:
                    continue
                case += (options.data_directory,)
            runs = simulate(run_design, case, options.runs, options.jobs)
            rows += summarize_design(design, runs)
            failures.append(runs[runs["outcome"] != "ok"].assign(design=design))
    print_table(f"Coverage at a nominal 0.90, {options.runs} runs of each design", rows)
    print_failures(pd.concat(failures, ignore_index=True), "design")
