"""The design options and the kinds of pool, and the study that a combination of them describes.

A study has two phases: units are sampled from the population, and sampled units are labeled.
To add an option to the matrix, add a line to `OPTIONS`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd

from .population import LABEL_COLUMNS, Grouping, simulate_population, simulate_units

SAMPLE_SIZE = 3000
LABEL_COUNT = 400
SAMPLING_FRACTION = 0.4
MAX_CLUSTER_SIZE = 5
REPLICATE_COLUMNS = [f"replicate_{index}" for index in range(40)]
POOLS = ("data", "frame", "stream", "dask", "census", "no_pool")

# Three large groups, a tiny one, and one that gets no labels.
UNEVEN_GROUPS = Grouping((0.5, 0.3, 0.194, 0.004, 0.002), (-0.8, 0, 0.8, 0.5, 0.5))
# The sizes differ too little for a chi-square test to reject equal labeling rates.
MANY_GROUPS = Grouping(tuple(np.linspace(0.56, 1.44, 20)), tuple(np.linspace(-5, 5, 20)))


@dataclass(frozen=True)
class Option:
    """The keyword arguments of a design option, and its effect on the study.

    Attributes
    ----------
    sampling, labeling : callable, optional
        Map the frame of units to relative rates. ``sampling`` applies only if ``weights=`` or
        ``fpc=`` is passed.
    certain, unlabeled : callable, optional
        Map the frame of units to a mask of those that are always, or never, labeled.
    zero_weight_fraction : float
        The fraction of rows that are outside the population of interest, and have weight 0.
    """

    keywords: dict
    sampling: Callable | None = None
    labeling: Callable | None = None
    certain: Callable | None = None
    unlabeled: Callable | None = None
    grouping: Grouping | None = None
    zero_weight_fraction: float = 0.0


def rate_by_covariate(units):
    return 10 ** (units["u"].clip(-1.25, 1.25) / 2.5)


def rate_by_response(units):
    return 4 ** ((units["u"] + units["unit_noise"]).clip(-2, 2) / 4)


def rate_by_level(column, rates):
    return lambda units: np.take(rates, units[column])


def rate_for_equal_counts(units):
    return 1 / np.bincount(units["group"])[units["group"]]


def select_rows(condition):
    return lambda units: units.eval(condition).to_numpy()


REPLICATE_KEYWORDS = {"replicate_weights": REPLICATE_COLUMNS, "replicate_method": "jackknife"}
JACKKNIFE_SCALE = 1 - 1 / len(REPLICATE_COLUMNS)
OPTIONS = {
    "label_prob": Option(
        {"label_prob": "probability"}, labeling=rate_by_covariate, certain=select_rows("u > 2.1")
    ),
    "estimate": Option({"label_prob": "estimate"}, labeling=rate_by_covariate),
    "uniform": Option({"label_prob": "uniform"}),
    "weights": Option({"weights": "weight"}, sampling=rate_by_response, zero_weight_fraction=0.1),
    "cluster": Option({"cluster": "unit"}),
    "strata": Option(
        {"strata": "stratum"},
        sampling=rate_by_level("stratum", [1, 1.5, 2, 9]),
        labeling=rate_by_level("stratum", [1, 3, 10, 10]),
        certain=select_rows("stratum == 3"),
    ),
    "fpc": Option({"fpc": "stratum_size"}),
    "replicates": Option({"weights": "weight", **REPLICATE_KEYWORDS}, sampling=rate_by_response),
    "replicate_scale": Option(
        {"weights": "weight", **REPLICATE_KEYWORDS, "replicate_scale": JACKKNIFE_SCALE},
        sampling=rate_by_response,
    ),
    "finite": Option({"population": "finite"}),
    "by": Option(
        {"by": "group"},
        grouping=UNEVEN_GROUPS,
        labeling=rate_by_level("group", [1, 3, 10, 3, 1]),
        unlabeled=select_rows("group == 4"),
    ),
    "by_equal_counts": Option(
        {"by": "group"}, grouping=MANY_GROUPS, labeling=rate_for_equal_counts
    ),
}


@dataclass(frozen=True)
class Study:
    """The arguments of a call, and the fully labeled rows that define its expected results.

    Attributes
    ----------
    data, keywords
        The arguments. A stream in ``keywords`` can be read once.
    covariates : str
        The right side of the working model's formula.
    reference : DataFrame
        Fully labeled rows, weighted by the column ``reference_weight``.
    sample : DataFrame
        The sampled rows with all their responses, and the mask ``is_labeled``.
    is_exact : bool
        Whether the labeled rows are the whole population, so that there is no sampling error.
    """

    data: pd.DataFrame
    keywords: dict
    covariates: str
    reference: pd.DataFrame
    sample: pd.DataFrame
    pool: str
    is_exact: bool


def draw_study(options, pool, rng):
    """Simulate a population, and sample and label it as ``options`` and ``pool`` describe."""
    keywords = {name: value for option in options for name, value in option.keywords.items()}
    label_prob = keywords.get("label_prob")
    is_survey = "weights" in keywords or "fpc" in keywords
    max_cluster_size = MAX_CLUSTER_SIZE if "cluster" in keywords else 1
    fraction = SAMPLING_FRACTION if is_survey else 1
    unit_count = round(SAMPLE_SIZE / fraction / np.mean([1, max_cluster_size]))
    grouping = next((option.grouping for option in options if option.grouping), UNEVEN_GROUPS)
    units = simulate_units(unit_count, grouping, rng)
    cluster_sizes = rng.integers(1, max_cluster_size + 1, unit_count)
    population = simulate_population(units, cluster_sizes, "strata" in keywords, rng)

    stratum = units["stratum"].to_numpy() if "strata" in keywords else np.zeros(unit_count, int)
    sampling_rates = [option.sampling(units) for option in options if option.sampling]
    sampling_prob = scale_rates(combine_rates(sampling_rates), np.ones(unit_count), fraction)
    is_sampled = draw_systematic_sample(sampling_prob, [stratum], rng)
    # label_prob="uniform" asserts a simple random sample, which overrides the other option's rates.
    labeling_options = [] if label_prob == "uniform" else options
    labeling_prob = compute_labeling_prob(labeling_options, units, sampling_prob, max_cluster_size)
    keys = [stratum, units["group"] * ("by" in keywords)] if labeling_options else []
    is_labeled = draw_systematic_sample(labeling_prob * is_sampled, keys, rng)
    for option in options:
        if option.unlabeled:
            is_labeled &= ~option.unlabeled(units)

    # Without a pool the labeled rows are the whole survey, so its weights cover both phases.
    has_one_phase = pool in ("census", "no_pool")
    weight = 1 / sampling_prob
    if has_one_phase and label_prob not in ("probability", "estimate"):
        weight = weight / labeling_prob
    unit = population["unit"].to_numpy()
    zero_weight_fraction = max([option.zero_weight_fraction for option in options], default=0)
    is_in_scope = rng.random(len(population)) >= zero_weight_fraction
    population.loc[~is_in_scope, ["continuous", "skewed", "costly"]] += 10
    population = population.assign(
        weight=weight[unit] * is_in_scope,
        probability=labeling_prob[unit],
        stratum_size=np.bincount(stratum)[stratum][unit],
        is_labeled=is_labeled[unit],
    )
    # fpc= counts the sampled rows, so it needs all of them if label_prob= is a second phase.
    has_nonresponse = pool == "census" and "fpc" in keywords and label_prob == "probability"
    sample = population[(is_labeled if has_one_phase and not has_nonresponse else is_sampled)[unit]]
    if "replicate_weights" in keywords:
        sample = add_jackknife_weights(sample, stratum, rng)

    is_exact = pool == "no_pool" and keywords.get("population") == "finite"
    if is_exact or not has_one_phase:
        reference = sample.assign(reference_weight=sample["weight"] if is_survey else 1.0)
    elif pool == "census" or "weights" in keywords or label_prob == "probability":
        reference = population.assign(reference_weight=is_in_scope.astype(float))
    else:
        # Nothing states the rates, so the rows represent a population that is weighted by them.
        rate = sampling_prob * labeling_prob
        if "fpc" in keywords:
            rate /= (np.bincount(stratum, rate) / np.bincount(stratum))[stratum]
        reference = population.assign(reference_weight=rate[unit])

    covariates = "x + u"
    if label_prob == "estimate" and "strata" in keywords:
        covariates += " + C(stratum)"  # the formula must hold what determined the labeling
    data, pool_keywords = split_pool(sample, population[is_in_scope], pool)
    return Study(data, keywords | pool_keywords, covariates, reference, sample, pool, is_exact)


def combine_rates(rates):
    """The geometric mean, so that a pair of options has the same range of rates as one."""
    return np.exp(np.mean(np.log(rates), axis=0)) if rates else 1.0


def scale_rates(rates, weights, mean_prob):
    """Probabilities proportional to ``rates`` up to a cap of 1, with the given weighted mean."""
    prob = rates * np.full(len(weights), 1e-9)
    for _ in range(30):
        prob = np.minimum(prob * mean_prob / np.average(prob, weights=weights), 1)
    return np.ones(len(weights)) if mean_prob == 1 else prob


def compute_labeling_prob(options, units, sampling_prob, max_cluster_size):
    rates = combine_rates([option.labeling(units) for option in options if option.labeling])
    # Twice the labeled rows under clusters leaves enough independent units in each group.
    mean_prob = LABEL_COUNT / SAMPLE_SIZE * (2 if max_cluster_size > 1 else 1)
    prob = scale_rates(rates, sampling_prob, mean_prob)
    for option in options:
        if option.certain:
            prob[option.certain(units)] = 1
    return prob


def draw_systematic_sample(prob, keys, rng):
    """A mask with inclusion probabilities ``prob``, and fixed counts within ``keys``."""
    order = np.lexsort([rng.random(len(prob)), *keys[::-1]])
    is_drawn = np.empty(len(prob), dtype=bool)
    is_drawn[order] = np.diff(np.floor(np.cumsum([rng.random(), *prob[order]]))) > 0
    return is_drawn


def add_jackknife_weights(sample, stratum, rng):
    """Add the replicates of Kott's (2001) delete-a-group jackknife."""
    replicate_count = len(REPLICATE_COLUMNS)
    units, unit_index = np.unique(sample["unit"], return_inverse=True)
    rank = np.lexsort([rng.random(len(units)), stratum[units]]).argsort()
    is_kept = (rank % replicate_count)[unit_index, None] != np.arange(replicate_count)
    weights = sample[["weight"]].to_numpy() * is_kept * replicate_count / (replicate_count - 1)
    return sample.join(pd.DataFrame(weights, sample.index, REPLICATE_COLUMNS))


def mask_labels(sample):
    """``sample`` with missing labels where ``is_labeled`` is false."""
    return sample.assign(
        **{name: sample[name].where(sample["is_labeled"]) for name in LABEL_COLUMNS}
    )


def split_pool(sample, population, pool):
    """The argument ``data``, and the keyword arguments that pass the other rows."""
    if pool in ("data", "no_pool"):
        return mask_labels(sample), {}
    if pool == "census":
        return mask_labels(sample), {
            "population": population.drop(columns=[*LABEL_COLUMNS, "weight"])
        }
    unlabeled = sample[~sample["is_labeled"]].drop(columns=LABEL_COLUMNS)
    if pool == "stream":
        unlabeled = iter([unlabeled[:1], unlabeled[1:1000], unlabeled[1000:]])
    elif pool == "dask":
        unlabeled = dd.from_pandas(unlabeled, npartitions=2)
    return sample[sample["is_labeled"]], {"unlabeled": unlabeled}
