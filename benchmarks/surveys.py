"""Repeated survey samples of California schools, and agreement with R's survey and convey.

--data-directory holds survey/, with the example tables of R's survey and laeken packages as CSV
files, and reference.json, which has the results of the R calls that it names.
"""

import json
from functools import cache

import numpy as np
import pandas as pd
from harness import arguments, covers, covers_line, print_table, ratio_with_error, simulate
from scipy import stats

import ssdist

FORMULA = "api00 ~ api99 + meals + stype"
DISTRICT_COUNT = 40
FRAME_DESIGNS = ("stratified", "districts", "two stages", "stratified districts")
OTHER_DESIGNS = (
    "districts, labels only",
    "districts, jackknife",
    "stratified districts, bootstrap",
    "two phases, stratified",
    "weights, clusters and probabilities",
)


@cache
def load_table(data_directory, name):
    return pd.read_csv(data_directory / "survey" / f"{name}.csv")


@cache
def load_schools(data_directory):
    schools = load_table(data_directory, "apipop")[["api00", "api99", "meals", "stype", "dnum"]]
    sizes = schools.groupby("dnum")["dnum"].transform("size")
    return schools.assign(size=sizes, size_class=np.digitize(sizes, [4, 10, 25]))


def draw_stratified(rng, units, column, counts):
    """``counts[h]`` rows of each stratum h, with the stratum's size and the design weight."""
    parts = [
        rows.sample(counts[level], random_state=rng).assign(
            N=len(rows), w=len(rows) / counts[level]
        )
        for level, rows in units.groupby(column)
    ]
    return pd.concat(parts)


def draw_survey(rng, schools, design):
    """The sampled rows, and the design's options."""
    options = {"weights": "w", "fpc": "N"}
    if design == "stratified":
        counts = {"E": 100, "H": 50, "M": 50}
        return draw_stratified(rng, schools, "stype", counts), options | {"strata": "stype"}
    if design == "two phases, stratified":
        rows = draw_stratified(rng, schools, "stype", {"E": 1200, "H": 400, "M": 400})
        is_labeled = rng.random(len(rows)) < np.where(rows["stype"] == "H", 0.2, 0.075)
        return rows.assign(api00=rows["api00"].where(is_labeled)), options | {"strata": "stype"}

    districts = schools.drop_duplicates("dnum")[["dnum", "size_class"]].assign(one_stratum=0)
    options["cluster"] = "dnum"
    if design == "weights, clusters and probabilities":
        drawn = draw_stratified(rng, districts, "size_class", [20, 40, 60, 20])
        rows = schools.merge(drawn[["dnum", "w", "N"]])
        rows["p"] = np.minimum(3 / rows["size"], 0.6) * np.where(rows["meals"] > 50, 1, 0.5)
        rows["api00"] = rows["api00"].where(rng.random(len(rows)) < rows["p"])
        return rows, {"weights": "w", "cluster": "dnum", "label_prob": "p"}
    if design.startswith("stratified"):
        drawn = draw_stratified(rng, districts, "size_class", [6, 10, 14, 10])
        options["strata"] = "size_class"
    else:
        drawn = draw_stratified(rng, districts, "one_stratum", [DISTRICT_COUNT])
    rows = schools.merge(drawn[["dnum", "w", "N"]])
    if design == "two stages":
        rows = rows.sample(frac=1, random_state=rng).groupby("dnum").head(5)
        rows["w"] *= np.maximum(rows["size"] / 5, 1)
    method = design.rpartition(" ")[2]
    if method in ("jackknife", "bootstrap"):
        factors = make_replicate_factors(rng, drawn, method)
        weights = factors[pd.Index(drawn["dnum"]).get_indexer(rows["dnum"])] * rows[["w"]].values
        replicates = pd.DataFrame(weights).add_prefix("rw")
        options = {"weights": "w", "replicate_weights": replicates.columns}
        return rows.join(replicates), options | {"replicate_method": method}
    return rows, options


def make_replicate_factors(rng, drawn, method):
    """JK1, or the bootstrap of Rao and Wu (1988) within size classes."""
    if method == "jackknife":
        return (1 - np.eye(len(drawn))) * len(drawn) / (len(drawn) - 1)
    counts = drawn.groupby("size_class").size()
    parts = [rng.multinomial(n - 1, [1 / n] * n, 100).T * n / (n - 1) for n in counts]
    return np.vstack(parts)


def compute_statistics(y, weights):
    """The mean, the median and the Gini coefficient; weights may be negative."""
    order = np.argsort(y)
    y, weights = y[order], weights[order] / weights.sum()
    cumulative, mean = weights.cumsum(), weights @ y
    gini = (weights * (2 * cumulative - weights - 1)) @ y / mean
    return np.array([mean, y[np.argmax(cumulative >= 0.5 - 1e-12)], gini])


def calibrate_linearly(rows, schools):
    """The weights of R's ``calibrate(design, ~ api99 + meals + stype, totals)``."""
    X, population = (
        np.column_stack([f["api99"], f["meals"], *(f["stype"] == level for level in "EHM")])
        for f in (rows, schools)
    )
    weights = rows["w"].to_numpy()
    gap = population.sum(axis=0) - weights @ X
    return weights * (1 + X @ np.linalg.lstsq((X.T * weights) @ X, gap)[0])


def run_survey(rng, design, data_directory):
    schools = load_schools(data_directory)
    rows, options = draw_survey(rng, schools, design)
    if design in FRAME_DESIGNS:
        options["population"] = schools.drop(columns="api00")
    try:
        res = ssdist.fit(FORMULA, rows, rng=rng, **options)
    except ValueError as error:
        return {"refused": "unbalanced" if hasattr(error, "balance") else "dominant"}
    y = schools["api00"].to_numpy(float)
    truth, names = compute_statistics(y, np.ones(len(y))), ("mean", "median", "Gini")
    estimates = ssdist.joint(res.mean(), res.median(), res.gini())
    result = dict(zip(names, covers(estimates.conf_int(0.1), truth), strict=True))
    result["band"] = covers_line(res.band(alpha=0.1), stats.ecdf(y).cdf.evaluate)
    if design in FRAME_DESIGNS:
        peer = compute_statistics(rows["api00"].to_numpy(), calibrate_linearly(rows, schools))
        for name, *values, true in zip(names, estimates.params, peer, truth, strict=True):
            result[f"{name} error"], result[f"{name} peer"] = (np.array(values) - true) ** 2
    return result | {"refused": ""}


def describe_runs(design, runs):
    kept = runs[runs["refused"] == ""]
    row = {"design": design}
    row |= {name: f"{kept[name].mean():.3f}" for name in ("mean", "median", "Gini", "band")}
    row |= {kind: (runs["refused"] == kind).sum() for kind in ("dominant", "unbalanced")}
    for name in ("median", "Gini") if design in FRAME_DESIGNS else ():
        row[f"{name}'s MSE"] = ratio_with_error(kept[f"{name} error"], kept[f"{name} peer"])
    return row


def compute_poverty_line(values, weights):
    return 0.6 * np.quantile(values, 0.5, weights=weights, method="inverted_cdf")


def compute_squared_poverty_gap(values, weights):
    """convey's ``svyfgt(g=2, type_thresh="relq")``."""
    return weights @ np.maximum(1 - values / compute_poverty_line(values, weights), 0) ** 2


def compute_median_poverty_gap(values, weights):
    """convey's ``svyrmpg``: 1 minus the median below the poverty line, over that line."""
    line = compute_poverty_line(values, weights)
    level = weights[values <= line].sum() / 2
    return 1 - np.quantile(values, level, weights=weights, method="inverted_cdf") / line


def estimate_calibrated_mean(response, rows, covariates, population=None, **options):
    """The mean after R's linear ``calibrate``: the intercept on centered covariates.

    The centers are the means of ``population``, or else of all ``rows``, as in a two-phase sample.
    """
    if population is None:
        terms = [f"center({name})" for name in covariates]
    else:
        terms = [f"I({name} - {population[name].mean()})" for name in covariates]
    formula = f"{response} ~ {' + '.join(terms)}"
    return ssdist.regress(formula, rows, auxiliary="1", **options)["Intercept"]


def list_calibrated_estimates(data_directory):
    """Yield the results of R that are calibrated to the totals of apipop."""

    def load_with_indicators(table):
        frame = load_table(data_directory, table)
        return frame.join(pd.get_dummies(frame["stype"], dtype=float))

    def calibrate(response, table, covariates, **options):
        rows = load_with_indicators(table)
        return estimate_calibrated_mean(response, rows, covariates, schools, **options)

    schools = load_with_indicators("apipop").fillna({"enroll": 0})
    covariates = ["api99", "meals", "H", "M"]
    indicator = "I(1.0 * (api00 <= 600))"
    strata = {"weights": "pw", "strata": "stype", "fpc": "fpc"}
    districts = {"weights": "pw", "cluster": "dnum"}
    yield "srs_greg1", calibrate("api00", "apisrs", ["api99"], fpc="fpc")
    yield "srs_greg3", calibrate("api00", "apisrs", covariates, fpc="fpc")
    yield "srs_greg3_cdf", calibrate(indicator, "apisrs", covariates, fpc="fpc")
    yield "strat_greg3", calibrate("api00", "apistrat", covariates, **strata)
    yield "strat_greg3_cdf", calibrate(indicator, "apistrat", covariates, **strata)
    yield "strat_greg_apistu", calibrate("Q('api.stu')", "apistrat", ["H", "M"], **strata)
    yield "clus1_greg3", calibrate("api00", "apiclus1", covariates, fpc="fpc", **districts)
    yield "clus2_greg3", calibrate("api00", "apiclus2", covariates, fpc="fpc1", **districts)
    schools["enroll"] *= len(schools) / 6157  # R's call counts only the schools with a value
    yield "strat_apistu_greg_enroll", calibrate("Q('api.stu')", "apistrat", ["enroll"], **strata)


def list_two_phase_estimates(data_directory):
    """Yield the results of R's ``twophase`` designs, whose second phase is the labeled rows."""
    persons = load_table(data_directory, "eusilc")
    persons = persons.assign(income=persons["eqIncome"].where(persons["ph2"]))
    design = {"weights": "rb050", "cluster": "db030", "label_prob": "p2"}
    yield "eu2_mean", ssdist.fit("income ~ 1", persons, **design).mean()

    patients = load_table(data_directory, "nwtco")
    indicators = patients[["instit", "stage"]].astype("category")
    indicators = pd.get_dummies(indicators, drop_first=True, dtype=float)
    indicators["interaction"] = patients["rel"] * indicators["instit_2"]
    patients = patients.join(indicators)
    covariates = ["rel", "age", *indicators]
    is_unfavorable = (patients["histol"] == 2).astype(float)
    subcohort = patients.assign(uh=is_unfavorable.where(patients["in.subcohort"]))
    yield "nwtco_sub", ssdist.fit("uh ~ 1", subcohort).mean()
    yield "nwtco_sub_cal", estimate_calibrated_mean("uh", subcohort, covariates)
    is_labeled = patients["in.subcohort"] | (patients["rel"] == 1)
    case_cohort = patients.assign(
        uh=is_unfavorable.where(is_labeled), p=is_labeled.groupby(patients["rel"]).transform("mean")
    )
    # Only the second phase is stratified, so rel is a group of random size and not a stratum.
    yield "nwtco_twophase", ssdist.fit("uh ~ 1", case_cohort, by="rel").overall.mean()
    yield "nwtco_cal", estimate_calibrated_mean("uh", case_cohort, covariates, label_prob="p")


def list_reference_estimates(data_directory):
    """Yield the name of each result of R that ssdist can express, and ssdist's estimates."""
    # These results have no equivalent, because ssdist adjusts by control variates and never
    # calibrates weights. The two methods coincide only for a mean.
    # - srs_greg3_median, strat_greg3_median, srs_greg3_gini: functionals of calibrated weights.
    # - srs_greg3_lm, nwtco_logit_y_phase2, nwtco_logit_x_phase2: regressions with such weights.
    # For eu2_cal_mean and eu2_cal_poor, R calibrates the second phase to unweighted totals of the
    # first, whereas ssdist's centers use the survey weights.
    # nhanes_mean_unnested has 3 clusters, which ssdist refuses as too few.

    def fit(response, table, subset=None, **options):
        frame = load_table(data_directory, table)
        return ssdist.fit(f"{response} ~ 1", frame.query(subset) if subset else frame, **options)

    def regress(formula, table, **options):
        frame = load_table(data_directory, table).dropna(subset=formula.split()[0])
        return ssdist.regress(formula, frame, auxiliary="1", **options)

    weights, strata = {"weights": "pw"}, {"weights": "pw", "strata": "stype", "fpc": "fpc"}
    districts, linear = {"weights": "pw", "cluster": "dnum"}, "api00 ~ ell + meals"
    yield "srs_mean", fit("api00", "apisrs", **weights).mean()
    yield "srs_mean_fpc", fit("api00", "apisrs", fpc="fpc").mean()
    yield "strat_mean_nostrata", fit("api00", "apistrat", **weights).mean()
    yield "strat_mean", fit("api00", "apistrat", **strata).mean()
    yield "strat_enroll_nostrata", fit("enroll", "apistrat", **weights).mean()
    yield "strat_enroll_nofpc", fit("enroll", "apistrat", strata="stype", **weights).mean()
    yield "strat_enroll", fit("enroll", "apistrat", **strata).mean()
    yield "strat_total", fit("enroll", "apistrat", **strata).total()
    both = fit("Q('api.stu') + enroll", "apistrat", **strata)
    yield "strat_ratio", both["api.stu"].mean() / both["enroll"].mean()
    yield "strat_apistu", both["api.stu"].mean()
    yield "strat_cdf_nostrata", fit("api00", "apistrat", **weights).probability(upper=600)
    yield "strat_median_nostrata", fit("api00", "apistrat", **weights).median()
    yield "strat_lm_nostrata", regress(linear, "apistrat", **weights)
    yield "clus1_mean", fit("api00", "apiclus1", **districts).mean()
    yield "clus1_mean_fpc", fit("api00", "apiclus1", fpc="fpc", **districts).mean()
    yield "clus1_median", fit("api00", "apiclus1", **districts).median()
    yield "clus1_lm", regress(linear, "apiclus1", **districts)
    yield "clus1_domain", fit("api00", "apiclus1", by="stype", **districts).mean()
    yield "clus1_diff", regress("api00 ~ stype", "apiclus1", **districts)
    yield "clus2_mean", fit("api00", "apiclus2", **districts).mean()
    yield "clus2_mean_fpc", fit("api00", "apiclus2", fpc="fpc1", **districts).mean()

    nhanes = load_table(data_directory, "nhanes")
    nhanes["unit"] = 10 * nhanes["SDMVSTRA"] + nhanes["SDMVPSU"]
    for suffix, design in (("", {"strata": "SDMVSTRA"}), ("_nostrata", {})):
        design |= {"weights": "WTMEC2YR", "cluster": "unit" if suffix else "SDMVPSU"}
        res = fit("HI_CHOL", "nhanes", "HI_CHOL.notna()", by="race", **design)
        yield f"nhanes_mean{suffix}", res.overall.mean()
        yield f"nhanes_race{suffix}", res.mean()
        yield f"nhanes_hisp{suffix}", fit("I(race == 1)", "nhanes", **design).mean()
        logit = "HI_CHOL ~ C(RIAGENDR) + agecat"
        yield f"nhanes_logit{suffix}", regress(logit, "nhanes", family="binomial", **design)

    households = {"weights": "rb050", "cluster": "db030"}
    for suffix, design in (("", {"strata": "db040"}), ("_nostrata", {})):
        res = fit("eqIncome", "eusilc", **households, **design)
        yield f"eu_gini{suffix}", res.gini()
        yield f"eu_arpr{suffix}", res.poverty_rate()
    yield "eu_arpt", 0.6 * res.median()
    yield "eu_qsr", res.top_share(0.2) / res.lorenz(0.2)
    yield "eu_fgt1", res.poverty_gap()
    yield "eu_fgt2", res.functional(compute_squared_poverty_gap)
    yield "eu_rmpg", res.functional(compute_median_poverty_gap)
    positive = fit("eqIncome", "eusilc", "eqIncome > 0", **households)
    yield "eu_theil", positive.theil()
    yield "eu_atk", positive.atkinson(0.5)
    regions = fit("eqIncome", "eusilc", by="db040", **households)
    yield "eu_arpr_region", regions.poverty_rate()
    yield "eu_gini_region", regions.gini()
    yield "eu_arpr_sex", fit("eqIncome", "eusilc", by="rb090", **households).poverty_rate()
    yield from list_calibrated_estimates(data_directory)
    yield from list_two_phase_estimates(data_directory)


def compare_with_reference(data_directory):
    reference = json.loads((data_directory / "survey" / "reference.json").read_text())["results"]
    for name, estimates in list_reference_estimates(data_directory):
        expected = np.array([np.ravel(reference[name][key]) for key in ("estimate", "se")])
        actual = np.array([estimates.params, estimates.bse])
        ratios = actual[:, actual[0].argsort()] / expected[:, expected[0].argsort()]
        estimate, se = (f"{x[np.abs(x).argmax()]:+.2%}" for x in ratios - 1)
        yield {"R": f"`{reference[name]['call']}`", "estimate": estimate, "standard error": se}


if __name__ == "__main__":
    options = arguments(__doc__, runs=400, parts=("reference", "frame", "other"))
    if "reference" in options.only:
        rows = list(compare_with_reference(options.data_directory))
        print_table("The largest relative difference from R", rows)
    for part, designs in (("frame", FRAME_DESIGNS), ("other", OTHER_DESIGNS)):
        if part in options.only:
            cases = [(design, options.data_directory) for design in designs]
            rows = [
                describe_runs(case[0], simulate(run_survey, case, options.runs, options.jobs))
                for case in cases
            ]
            error = np.sqrt(0.09 / options.runs)
            print_table(f"Coverage at a nominal 0.90 ± {error:.3f}; MSE over calibration's", rows)
