"""Populations of true labels with judges' outputs, and their true metrics."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit
from sklearn import metrics

POPULATION_SIZE = 100_000


@dataclass(frozen=True)
class Judges:
    """A population with the truth ``y``, and the arguments of `evaluate`."""

    frame: pd.DataFrame
    options: dict
    formula: str = "y ~ 1"
    has_error_covariate: bool = False

    @cached_property
    def metrics(self):
        return compute_metrics(self, self.frame)


def make_two_judges(rng, noise, prevalence=0.5, second_noise=None):
    """Each judge sees one shared signal, plus noise of its own."""
    y = 1 * (rng.random(POPULATION_SIZE) < prevalence)
    signal = 2 * y - 1 + rng.normal(size=len(y))
    frame = pd.DataFrame({"y": y})
    for name, scale in (("a", noise), ("b", second_noise or noise)):
        log_odds = 1.5 * (signal + scale * rng.normal(size=len(y))) + np.log(
            prevalence / (1 - prevalence)
        )
        frame[name], frame[f"{name}_score"] = 1 * (log_odds > 0), expit(log_odds)
    return frame


def make_equal_judges(rng, noise=0.6, has_scores=True):
    scores = {"score": ["a_score", "b_score"]} if has_scores else {}
    return Judges(make_two_judges(rng, noise), {"prediction": ["a", "b"], **scores})


def make_unequal_judges(rng):
    frame = make_two_judges(rng, 0.2, prevalence=0.2, second_noise=1.2)
    return Judges(frame, {"prediction": ["a", "b"], "score": ["a_score", "b_score"]})


def make_slices(rng):
    """20 slices whose prevalence runs from 0.05 to 0.95, and a judge that is right on 85%."""
    group = rng.integers(20, size=POPULATION_SIZE)
    y = 1 * (rng.random(len(group)) < np.linspace(0.05, 0.95, 20)[group])
    frame = pd.DataFrame({"y": y, "g": group, "a": y ^ (rng.random(len(y)) < 0.15)})
    return Judges(frame, {"prediction": ["a"], "by": "g"})


def make_error_covariate(rng, class_count=2):
    """The judge's error rate rises with x."""
    y, x = rng.integers(class_count, size=POPULATION_SIZE), rng.normal(size=POPULATION_SIZE)
    is_wrong = rng.random(len(y)) < expit(3 * x - 2)
    predicted = (y + is_wrong * rng.integers(1, class_count, len(y))) % class_count
    frame = pd.DataFrame({"y": y, "x": x, "a": predicted})
    return Judges(frame, {"prediction": ["a"]}, "y ~ x", has_error_covariate=True)


def make_ratings(rng):
    quality = rng.normal(size=POPULATION_SIZE)
    columns = {
        name: np.clip(np.round(center + quality + 0.6 * rng.normal(size=len(quality))), 1, 5)
        for name, center in (("y", 3.2), ("a", 3.5), ("b", 3.5))
    }
    return Judges(pd.DataFrame(columns), {"prediction": ["a", "b"], "kind": "numeric"})


JUDGES = {
    "equal": lambda rng: make_equal_judges(rng, has_scores=False),
    "equal-scores": make_equal_judges,
    "similar": lambda rng: make_equal_judges(rng, noise=0.2),
    "unequal": make_unequal_judges,
    "slices": make_slices,
    "covariate": make_error_covariate,
    "covariate-4-classes": lambda rng: make_error_covariate(rng, 4),
    "ratings": make_ratings,
}
REAL_JUDGES = ("arena", "arena-slices", "hanna", "politeness")


@cache
def load_judges(name, data_directory):
    if name in JUDGES:
        return JUDGES[name](np.random.default_rng(0))
    frame = pd.read_csv(data_directory / "predictions" / f"{name.partition('-')[0]}.csv")
    if name == "hanna":
        models = ["Beluga-13B CH 1", "Mistral-7B CH 1", "ChatGPT CH 1"]
        return Judges(frame[models].assign(y=frame["Coherence"]), {"prediction": models})
    if name == "politeness":
        columns = {
            "y": frame["Prediction_human"],
            "a": 1 * (frame["Prediction_gpt-4o"] == "polite"),
            "x": frame["Confidence_gpt-4o"],
        }
        return Judges(pd.DataFrame(columns), {"prediction": ["a"]}, "y ~ x", True)
    outcomes = (2 * frame[["human", "gpt4", "gpt35", "claude3"]]).astype(int)
    outcomes = outcomes.rename(columns={"human": "y"}).assign(g=frame["model_a"])
    if name == "arena":
        return Judges(outcomes, {"prediction": ["gpt4", "gpt35", "claude3"]})
    return Judges(outcomes, {"prediction": ["gpt4"], "by": "g"})


def compute_numeric_metrics(y, predicted):
    errors = predicted - y
    chance = y.var(ddof=0) + predicted.var(ddof=0) + errors.mean() ** 2
    return {
        "bias": errors.mean(),
        "mae": errors.abs().mean(),
        "rmse": metrics.root_mean_squared_error(y, predicted),
        "r2": metrics.r2_score(y, predicted),
        "correlation": y.corr(predicted),
        "spearman": stats.spearmanr(y, predicted).statistic,
        "weighted_kappa": 1 - (errors**2).mean() / chance,
    }


def compute_class_metrics(y, predicted, score):
    average = "binary" if y.max() == 1 else "macro"
    rates = metrics.precision_recall_fscore_support(y, predicted, average=average, zero_division=0)
    values = {"accuracy": (y == predicted).mean()}
    values |= dict(zip(("precision", "recall", "f1"), rates, strict=False))
    values["kappa"] = metrics.cohen_kappa_score(y, predicted)
    if score is not None:
        values |= {"auc": metrics.roc_auc_score(y, score), "brier": ((y - score) ** 2).mean()}
    return values


def compute_metrics(judges, rows):
    """The metrics of fully labeled ``rows``, indexed like the results of `evaluate`."""
    models, by = judges.options["prediction"], judges.options.get("by")
    values = {}
    for level, part in rows.groupby(by) if by else [(None, rows)]:
        for model in models:
            if part["y"].dtype.kind == "f":
                named = compute_numeric_metrics(part["y"], part[model])
            else:
                score = part[f"{model}_score"] if "score" in judges.options else None
                named = compute_class_metrics(part["y"], part[model], score)
            prefix = (level,) if by else (model,) if len(models) > 1 else ()
            values |= {(*prefix, name) if prefix else name: x for name, x in named.items()}
    return pd.Series(values)
