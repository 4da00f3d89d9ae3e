"""Each labeled row's probability of a label, and the checks of that assumption."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.data.blocks import Block
from ssdist.data.columns import LevelReader, NumberReader
from ssdist.data.dataset import Dataset
from ssdist.design.balance import Balance, check_balance
from ssdist.design.domain import Domain
from ssdist.design.groups import GroupRates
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
        Known or estimated probabilities. Only their ratios matter, so uniform ones are all 1;
        with strata or ``fpc=`` they are calibrated to each stratum's weight.
    represents_population : bool
        False if labeling passed over groups that are a material part of the population.
    """

    label_prob: Floats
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

    def calibrate_to_strata(probabilities: _Probabilities) -> _Probabilities:
        if stratum_totals is None:
            return probabilities
        rates = compute_stratum_rates(labeled, probabilities[0], stratum_totals)
        return _scale(probabilities, rates, get_strata(labeled), get_strata(sample))

    probabilities = calibrate_to_strata((label_prob, sample_prob))
    test = _BalanceTest(dataset.reader.encoder.readers, sampled_fraction, is_census)
    if dataset.reader.group is None:
        return Labeling(probabilities[0], test.run(labeled, sample, probabilities), propensity)

    # Groups may be labeled at different rates, so balance is tested after post-stratifying.
    label_prob = probabilities[0]
    rates = GroupRates.from_weights(labeled, label_prob, group_totals, is_census=is_census)
    rows = np.flatnonzero(sample.group <= labeled.group.max())
    sample, probabilities = sample.take(rows), (label_prob, probabilities[1][rows])
    for _ in range(1 if stratum_totals is None else _RAKING_STEP_COUNT):  # Deming and Stephan 1940
        step = GroupRates.from_weights(labeled, probabilities[0], group_totals, is_census=is_census)
        factors = np.empty(labeled.group.max() + 1)
        factors[labeled.group] = step.relative / step.relative.max()
        probabilities = _scale(probabilities, factors, labeled.group, sample.group)
        probabilities = calibrate_to_strata(probabilities)
    balance = test.run_by_group(labeled, sample, probabilities) if len(sample) else None
    label_prob = probabilities[0] if rates.are_unequal else label_prob
    return Labeling(label_prob, balance, propensity, rates.represent_population)


type _Probabilities = tuple[Floats, Floats]  # of the labeled rows, and of the sample


def _scale(
    probabilities: _Probabilities, factors: Floats, labeled_keys: Ints, sample_keys: Ints
) -> _Probabilities:
    return probabilities[0] * factors[labeled_keys], probabilities[1] * factors[sample_keys]


@dataclass(frozen=True)
class _BalanceTest:
    """The arguments of `check_balance` that do not depend on the rows."""

    readers: Mapping[str, NumberReader | LevelReader]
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
