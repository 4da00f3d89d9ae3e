"""Coverage, error and speed of class proportions, chi-square tests, correlations and metrics.

Rows are drawn with replacement from populations of 200,000, whose true metrics are scikit-learn's.
Intervals have the nominal level 0.90, and tests 0.10. The peer is ppi_py's PPI++, class by class.
"""

import time
from functools import cache

import numpy as np
import pandas as pd
from harness import arguments, covers, mean_with_error, print_table, ratio_with_error, simulate
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate
from scipy.special import softmax
from sklearn import metrics

import ssdist

ALPHA, ROW_COUNT, POPULATION_SIZE = 0.1, 3000, 200_000
UNIFORM = {"label_prob": "uniform"}  # so that a false alarm of the balance test ends no study

# name: (class frequencies, separation of the scores, fraction of rows with an unrelated score)
CLASSIFIERS = {
    "2 classes": ([0.7, 0.3], 1.5, 0),
    "2% positive": ([0.98, 0.02], 2.2, 0),
    "near-perfect": ([0.6, 0.4], 6, 0.02),
    "useless": ([0.5, 0.5], 0.05, 0),
    "4 classes": ([0.5, 0.3, 0.18, 0.02], 2.2, 0),
    "4, near-perfect": ([0.5, 0.3, 0.18, 0.02], 8, 0.02),
    "4, useless": ([0.5, 0.3, 0.18, 0.02], 0.05, 0),
    "15 classes": (1 / np.arange(1, 16), 3, 0),
}


@cache
def make_classified(name):
    """The truth, an overconfident model's outputs, and a covariate of its errors."""
    frequencies, separation, noise_fraction = CLASSIFIERS[name]
    frequencies = np.divide(frequencies, np.sum(frequencies))
    rng, count = np.random.default_rng(0), len(frequencies)
    truth, other = rng.choice(count, (2, POPULATION_SIZE), p=frequencies)
    seen = np.where(rng.random(POPULATION_SIZE) < noise_fraction, other, truth)
    length = rng.normal(size=POPULATION_SIZE)
    signal = separation * np.exp(-0.2 * length)[:, None] * np.eye(count)[seen]
    evidence = signal + rng.normal(size=signal.shape)
    P = softmax(1.3 * max(separation, 1) * evidence + np.log(frequencies), axis=1)
    names = np.array([f"c{k:02}" for k in range(count)])
    frame = pd.DataFrame(P, columns=[f"p_{name}" for name in names])
    return frame.assign(truth=names[truth], label=names[P.argmax(axis=1)], length=length)


@cache
def compute_classifier_truth(name):
    frame = make_classified(name)
    y, label, P = frame["truth"], frame["label"], frame.filter(like="p_").to_numpy()
    options = {"pos_label": "c01"} if P.shape[1] == 2 else {"average": "macro"}
    scores = P[:, 1] if P.shape[1] == 2 else P
    functions = metrics.precision_score, metrics.recall_score, metrics.f1_score
    return [
        metrics.accuracy_score(y, label),
        *(function(y, label, **options) for function in functions),
        metrics.cohen_kappa_score(y, label),
        metrics.roc_auc_score(y, scores, multi_class="ovr"),
        metrics.brier_score_loss(y, P),
    ]


@cache
def make_numeric(name):
    """A response y, and a prediction of it."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, POPULATION_SIZE))
    amount = np.exp(0.8 * x)
    y, predicted = {
        "normal": (x + 0.7 * noise, 0.8 * x + 0.1),
        "lognormal": (amount * np.exp(0.3 * noise), amount),
        "ratings": (np.clip((3.3 + x + 0.7 * noise).round(), 1, 5), np.clip(3.6 + x, 1, 5)),
        "2% errors": (x + (rng.random(POPULATION_SIZE) < 0.02) * 2 * noise, x),
    }[name]
    return pd.DataFrame({"y": y, "predicted": predicted, "x": x})


def draw(rng, population, columns, label_count, design="simple"):
    """Rows with ``columns`` masked on all but about ``label_count``, and the design's options."""
    frame = population.take(rng.integers(len(population), size=ROW_COUNT)).reset_index(drop=True)
    is_labeled, options = np.arange(ROW_COUNT) < label_count, dict(UNIFORM)
    if design == "by prediction":  # equally many labels for each predicted class
        sizes = frame.groupby("label")["label"].transform("size")
        frame["prob"] = np.minimum(label_count / frame["label"].nunique() / sizes, 1)
        is_labeled, options = rng.random(ROW_COUNT) < frame["prob"], {"label_prob": "prob"}
    if design == "clusters":  # each row occurs four times
        frame = frame.take(np.arange(ROW_COUNT) // 4).reset_index(names="unit")
        options["cluster"] = "unit"
    frame[columns] = frame[columns].where(pd.Series(is_labeled), axis=0)
    return frame, options


def score(estimates, truth):
    """For each row: whether it covers, and its squared error with and without unlabeled rows."""
    frame = estimates.summary_frame(ALPHA)
    columns = {
        "covers": covers(frame, truth),
        "error": (frame["estimate"] - truth) ** 2,
        "labeled error": (frame["labeled_estimate"] - truth) ** 2,
        "width": frame["upper"] - frame["lower"],
    }
    return {
        (column, name): value
        for column, values in columns.items()
        for name, value in zip(frame.index, values, strict=True)
    }


def study_classifier(rng, name, label_count, design):
    frame, options = draw(rng, make_classified(name), ["truth"], label_count, design)
    columns = frame.filter(like="p_").columns.tolist()
    scores = columns[1] if len(columns) == 2 else columns
    positive = "c01" if len(columns) == 2 else None
    options |= {"prediction": "label", "score": scores, "positive": positive}
    result = ssdist.evaluate("truth ~ length", frame, rng=rng, **options)
    calibration = result.calibration(ALPHA)
    expected = compute_calibration_truth(name)[(10 * calibration.index.left).round().astype(int)]
    row = score(result, compute_classifier_truth(name))
    return row | {("covers", "calibration"): covers(calibration, expected).mean()}


@cache
def compute_calibration_truth(name):
    frame = make_classified(name)
    P = frame.filter(like="p_").to_numpy()
    is_binary = P.shape[1] == 2
    event = frame["truth"] == ("c01" if is_binary else frame["label"])
    bins = np.searchsorted(np.arange(1, 10) / 10, P[:, 1] if is_binary else P.max(axis=1))
    return np.bincount(bins, event, 10) / np.maximum(np.bincount(bins, minlength=10), 1)


def compute_chance_error(y, predicted):
    """The mean squared error of a prediction that is independent of y."""
    return y.var(ddof=0) + predicted.var(ddof=0) + (y.mean() - predicted.mean()) ** 2


def study_regressor(rng, name, label_count):
    population = make_numeric(name)
    y, predicted = population["y"], population["predicted"]
    errors = predicted - y
    mse = (errors**2).mean()
    truth = [errors.mean(), errors.abs().mean(), mse**0.5, 1 - mse / y.var(), y.corr(predicted)]
    truth += [y.corr(predicted, method="spearman"), 1 - mse / compute_chance_error(y, predicted)]
    frame, _ = draw(rng, population, ["y"], label_count)
    return score(ssdist.evaluate("y ~ 1", frame, prediction="predicted", rng=rng, **UNIFORM), truth)


def study_responses(rng, name, label_count):
    population = make_numeric(name)
    population = population.assign(y=population["y"] + 4, z=population["predicted"] + 4)
    frame, _ = draw(rng, population, ["y", "z"], label_count)
    result = ssdist.fit("y + z ~ x", frame, rng=rng, **UNIFORM)
    first, second = result["y"].mean(), result["z"].mean()
    estimates = ssdist.joint(first / second, first - second, result.corr())
    y, z = population["y"], population["z"]
    truth = [y.mean() / z.mean(), y.mean() - z.mean(), y.corr(z)]
    return score(estimates.rename("ratio", "difference", "correlation"), truth)


@cache
def compute_frequencies(name):
    return make_classified(name)["truth"].value_counts(normalize=True).sort_index()


def study_proportions(rng, name, label_count, given):
    frame, _ = draw(rng, make_classified(name), ["truth"], label_count)
    truth, columns = compute_frequencies(name), frame.filter(like="p_").columns
    frame["truth"] = pd.Categorical(frame["truth"], truth.index)
    formula = "truth ~ label" if given == "class" else f"truth ~ {' + '.join(columns)}"
    result = ssdist.fit(formula, frame, rng=rng, **UNIFORM)
    row = score(result.proportions(), truth.to_numpy())
    peer_errors, peer_covers = [], []
    for level, column in zip(truth.index, columns, strict=True):
        predicted = (frame["label"] == level if given == "class" else frame[column]).to_numpy(float)
        y = (frame["truth"][:label_count] == level).to_numpy(float)
        arrays = y, predicted[:label_count], predicted[label_count:]
        lam = {} if predicted.std() else {"lam": 0}
        peer_errors.append((ppi_mean_pointestimate(*arrays, **lam).item() - truth[level]) ** 2)
        lower, upper = ppi_mean_ci(*arrays, alpha=ALPHA, **lam)
        peer_covers.append(lower.item() <= truth[level] <= upper.item())
    return {
        "rarest": row["covers", truth.idxmin()],
        "all": np.mean([row["covers", level] for level in truth.index]),
        "peer rarest": peer_covers[truth.argmin()],
        "error": sum(row["error", level] for level in truth.index),
        "labeled error": sum(row["labeled error", level] for level in truth.index),
        "peer error": sum(peer_errors),
        "rejects": result.chisquare(truth).pvalue < ALPHA,
    }


def study_homogeneity(rng, name, label_count, group_count, randomized):
    frame, _ = draw(rng, make_classified(name), ["truth"], label_count)
    frame = frame.assign(group=np.arange(ROW_COUNT) % group_count)
    rows = frame[:label_count] if randomized else frame
    result = ssdist.compare(
        "truth ~ label", rows, group="group", randomized=randomized, rng=rng, **UNIFORM
    )
    return {"rejects": result.chisquare().pvalue < ALPHA}


def report_estimates(title, study, cases, options):
    coverage, errors = [], []
    for case in cases:
        runs = simulate(study, case, options.runs, options.jobs)
        key = {"population": ", ".join(map(str, case))}
        coverage.append(key | {c[1]: f"{runs[c].mean():.3f}" for c in runs if c[0] == "covers"})
        errors.append(dict(key))
        for name in (c[1] for c in runs if c[0] == "error"):
            pairs = runs[[("error", name), ("labeled error", name)]].dropna().to_numpy()
            errors[-1][name] = ratio_with_error(*pairs.T)
    error = (0.09 / options.runs) ** 0.5
    print_table(f"{title}: coverage (Monte Carlo error {error:.3f})", coverage)
    print_table(f"{title}: MSE over the labels'", errors)


def report_classifiers(options):
    cases = [
        *((name, 100, "simple") for name in ("2 classes", "near-perfect", "useless")),
        *(
            (name, 200, "simple")
            for name in ("2% positive", "4 classes", "4, near-perfect", "15 classes")
        ),
        ("2% positive", 200, "by prediction"),
        ("2 classes", 200, "clusters"),
    ]
    report_estimates("Classifiers", study_classifier, cases, options)


def report_regressors(options):
    cases = [("normal", 100), ("lognormal", 200), ("ratings", 100), ("2% errors", 100)]
    report_estimates("Numeric predictions", study_regressor, cases, options)


def report_responses(options):
    report_estimates(
        "Two responses", study_responses, [("normal", 100), ("lognormal", 200)], options
    )


def report_proportions(options):
    rows = []
    for case in [
        ("4 classes", 100, "class"),
        ("4 classes", 300, "probabilities"),
        ("4, near-perfect", 100, "class"),
        ("4, useless", 100, "probabilities"),
        ("15 classes", 200, "probabilities"),
    ]:
        runs = simulate(study_proportions, case, options.runs, options.jobs)
        rows.append(
            {
                "population": ", ".join(map(str, case)),
                "covers the 2% class": mean_with_error(runs["rarest"]),
                "the peer does": mean_with_error(runs["peer rarest"]),
                "covers any class": mean_with_error(runs["all"]),
                "MSE over the labels'": ratio_with_error(runs["error"], runs["labeled error"]),
                "over the peer's": ratio_with_error(runs["error"], runs["peer error"]),
                "true proportions rejected": mean_with_error(runs["rejects"]),
            }
        )
    print_table("Proportions", rows)


def report_tests(options):
    cases = [
        ("4 classes", 300, 3, False),
        ("4 classes", 200, 10, False),
        ("4, near-perfect", 200, 2, False),
        ("4 classes", 400, 2, True),
    ]
    rows = [
        dict(zip(("population", "labels", "groups", "randomized"), case, strict=True))
        | {
            "rejected": mean_with_error(
                simulate(study_homogeneity, case, options.runs, options.jobs)["rejects"]
            )
        }
        for case in cases
    ]
    print_table("Chi-square test of equal groups", rows)


def report_speed(options):
    rng, rows = np.random.default_rng(0), []
    for size in (100_000, 1_000_000):
        frame = make_classified("4 classes").sample(
            size, replace=True, ignore_index=True, random_state=0
        )
        frame["truth"] = frame["truth"][:1000]
        frame["group"] = rng.integers(1000, size=size)
        scores = frame.filter(like="p_").columns.tolist()
        calls = {
            "proportions": lambda f=frame: ssdist.fit("truth ~ label", f).proportions(),
            "evaluate": lambda f=frame: ssdist.evaluate("truth ~ 1", f, prediction="label"),
            "with scores": lambda f=frame, s=scores: ssdist.evaluate(
                "truth ~ length", f, prediction="label", score=s
            ),
            "in 1,000 groups": lambda f=frame: ssdist.evaluate(
                "truth ~ 1", f, prediction="label", by="group"
            ),
            "peer's proportions": lambda f=frame: [
                ppi_mean_ci(y[:1000], p[:1000], p[1000:])
                for level in ("c00", "c01", "c02", "c03")
                for y, p in [((f[c] == level).to_numpy(float) for c in ("truth", "label"))]
            ],
        }
        rows.append({"rows": f"{size:,}"})
        for name, call in calls.items():
            start = time.process_time()
            call()
            rows[-1][name] = f"{time.process_time() - start:.2f}"
    print_table("CPU seconds, with 1,000 labels and 4 classes", rows)


if __name__ == "__main__":
    parts = "proportions", "tests", "classifiers", "regressors", "responses", "speed"
    options = arguments(__doc__, 400, parts)
    for part in options.only:
        globals()[f"report_{part}"](options)
