"""Each labeled row's probability of a label, and the checks of that assumption."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.data.blocks import Block
from ssdist.data.dataset import Dataset
from ssdist.design.balance import Balance, check_balance
from ssdist.design.domain import Domain
from ssdist.design.groups import GroupSizes, is_material
from ssdist.design.overlap import Readers, find_overlap_gap, join_sample
from ssdist.design.propensity import Propensity, estimate_propensity
from ssdist.design.sampling import SamplingDesign
from ssdist.design.strata import compute_stratum_rates, get_strata
from ssdist.design.totals import KeyedSums
from ssdist.numerics.keyed_sums import split_by_key

_RAKING_STEP_COUNT = 10
# Groups with this many labels also get a balance test of their own, up to this many groups.
_MIN_TESTED_LABEL_COUNT, _MAX_TESTED_GROUP_COUNT = 30, 30


@dataclass(frozen=True)
class Labeling:
    """What the unlabeled rows show of how the labels were chosen.

    Attributes
    ----------
    label_prob : (n,)
        The reciprocal of each label's final weight: its known or estimated probability, calibrated
        to the weights of any strata and groups. Only the ratios matter, and it may exceed 1.
    inclusion_prob : (n,)
        The probability for finite population corrections, which is at most 1.
    represents_population : bool
        False if labeling passed over groups that are a material part of the population.
    """

    label_prob: Floats
    inclusion_prob: Floats
    balance: Balance | None = None
    propensity: Propensity | None = None
    represents_population: bool = True


def get_known_label_prob(dataset: Dataset) -> Floats:
    """The probabilities in the ``label_prob`` column, or ones."""
    return np.ones(len(dataset.labeled)) if dataset.label_prob is None else dataset.label_prob


def assess_labeling(
    design: SamplingDesign,
    dataset: Dataset,
    group_totals: KeyedSums,
    sample: Block,
    sampled_fraction: float,
    assign_folds: Callable[[Block], Ints],
    stratum_totals: KeyedSums | None,
) -> Labeling:
    """Compare the labeled rows with ``sample``, a random fraction of the unlabeled ones.

    ``assign_folds(sample)`` gives the folds of the labeled rows, followed by the sample's.
    """
    labeled, is_census = dataset.labeled, design.has_census
    readers = dataset.reader.encoder.readers
    label_prob, propensity = get_known_label_prob(dataset), None
    sample_prob = np.ones(len(sample)) if sample.label_prob is None else sample.label_prob
    if design.estimates_label_prob:
        weights = np.append(labeled.weights / labeled.weights.mean(), sample.weights)
        propensity = estimate_propensity(
            labeled.X,
            sample.X,
            assign_folds(sample),
            sampled_fraction,
            weights if is_census else None,
        )
        label_prob, sample_prob = propensity.labeled, propensity.sample
        rows = join_sample(labeled, sample, sampled_fraction, is_census)
        is_labeled = np.arange(len(rows)) < len(labeled)
        probability = np.append(label_prob, sample_prob)
        if gap := find_overlap_gap(readers, rows, is_labeled, probability, len(labeled)):
            raise ValueError(
                f"poor overlap: no row is labeled where {gap}, so label_prob='estimate' would "
                "extrapolate. If units or coding differ between labeled and unlabeled rows, fix "
                "that. Otherwise label some such rows, or remove them from the data."
            )
    elif 0 < (missing_fraction := np.isnan(sample_prob).mean()) < 1:
        raise ValueError(
            f"the label_prob column {design.label_prob!r} is missing or absent on "
            f"{missing_fraction:.2%} of the unlabeled rows. If those rows had no chance of a "
            "label, the labels do not represent them: remove them. Otherwise fill it in."
        )

    def calibrate(sizes: GroupSizes | None) -> _Probabilities:
        """Rake to the groups and the strata (Deming and Stephan 1940)."""
        probabilities = label_prob, sample_prob
        for _ in range(_RAKING_STEP_COUNT if sizes and stratum_totals else 1):
            if sizes:
                expanded = np.bincount(labeled.group, labeled.weights / probabilities[0])
                rates = expanded / sizes.labeled
                probabilities = _scale(probabilities, rates, labeled.group, sample.group)
            if stratum_totals:
                rates = compute_stratum_rates(labeled, probabilities[0], stratum_totals)
                strata = get_strata(labeled), get_strata(sample)
                probabilities = _scale(probabilities, rates, *strata)
        return probabilities

    test = _BalanceTest(readers, sampled_fraction, is_census)
    represents_population = True
    if dataset.reader.group is None:
        probabilities = calibrate(None)
        balance: Balance | None = test.run(labeled, sample, probabilities)
    else:  # groups may be labeled at different rates, so they are always weighted by their size
        sizes = GroupSizes.from_totals(labeled, group_totals, is_census=is_census)
        indices = np.flatnonzero(sample.group <= labeled.group.max())
        sample, sample_prob = sample.take(indices), sample_prob[indices]
        balance = test.run_by_group(labeled, sample, calibrate(sizes)) if len(sample) else None
        sizes = sizes.absorb_unlabeled(labeled, calibrate(None)[0])
        probabilities = calibrate(sizes)
        represents_population = not is_material(sizes.unlabeled / sizes.total, labeled.unit_count)
    # A census's rows are not the first phase, so calibration to them says nothing of the labeling.
    inclusion_prob = label_prob if is_census else np.minimum(label_prob, probabilities[0])
    return Labeling(probabilities[0], inclusion_prob, balance, propensity, represents_population)


type _Probabilities = tuple[Floats, Floats]  # of the labeled rows, and of the sample


def _scale(
    probabilities: _Probabilities, factors: Floats, labeled_keys: Ints, sample_keys: Ints
) -> _Probabilities:
    return probabilities[0] * factors[labeled_keys], probabilities[1] * factors[sample_keys]


@dataclass(frozen=True)
class _BalanceTest:
    """The arguments of `check_balance` that do not depend on the rows."""

    readers: Readers
    sampled_fraction: float
    is_census: bool

    def run(self, labeled: Block, sample: Block, probabilities: _Probabilities) -> Balance:
        return check_balance(
            self.readers,
            labeled,
            probabilities[0],
            sample,
            self.sampled_fraction,
            probabilities[1],
            is_census=self.is_census,
        )

    def run_by_group(self, labeled: Block, sample: Block, probabilities: _Probabilities) -> Balance:
        """The table of all rows, or that of a large group if only the group's test fails.

        Opposite selection in two groups cancels overall, and biases their difference.
        """
        overall = self.run(labeled, sample, probabilities).adjust_pvalues(2)
        counts = np.bincount(labeled.group)
        groups = np.argsort(-counts, kind="stable")[:_MAX_TESTED_GROUP_COUNT]
        groups = groups[counts[groups] >= _MIN_TESTED_LABEL_COUNT]
        left, right = (split_by_key(block.group, len(counts)) for block in (labeled, sample))
        for group in groups:
            if len(right[group]) and not overall.unbalanced:
                parts = probabilities[0][left[group]], probabilities[1][right[group]]
                balance = self.run(labeled.take(left[group]), sample.take(right[group]), parts)
                balance = balance.adjust_pvalues(2 * len(groups))
                overall = balance if balance.unbalanced else overall
        return overall


def check_arm_balance(dataset: Dataset, arms: Sequence[Domain], label_prob: Floats) -> Balance:
    """The least balanced table of an arm's labeled rows against the other labeled rows.

    Each stratum has its own assignment probabilities.
    """
    labeled = replace(dataset.labeled, weights=dataset.labeled.weights / label_prob)
    stratum, tables = get_strata(labeled), []
    test = _BalanceTest(dataset.reader.encoder.readers, 1, is_census=False)
    for arm in arms[: 1 if len(arms) == 2 else None]:
        others = np.setdiff1d(arm.population_rows, arm.rows)
        rates = np.bincount(stratum[arm.rows], minlength=stratum.max() + 1) / np.bincount(stratum)
        probabilities = rates[stratum[arm.rows]], rates[stratum[others]]
        tables.append(test.run(labeled.take(arm.rows), labeled.take(others), probabilities))
    return min(tables, key=lambda table: table.min_pvalue).adjust_pvalues(len(tables))
