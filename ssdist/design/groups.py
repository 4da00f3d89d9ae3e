"""Groups as domains, and their labeling rates."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from ssdist._types import Floats, Ints
from ssdist.data.blocks import Block
from ssdist.design.domain import Domain
from ssdist.design.totals import KeyedSums
from ssdist.numerics.keyed_sums import split_by_key

# With fewer labeled rows or clusters, a domain's variance estimate is too unstable for an interval.
MIN_UNIT_COUNT = 5
# The level of the test for equal labeling rates. A larger one post-stratifies more often, which
# costs precision with many small groups (benchmarks/groups.py).
_EQUAL_RATES_ALPHA = 0.01


def make_group_domains(group: Ints, *, as_arms: bool = False) -> list[Domain]:
    """A domain for each group of the labeled rows, and last the whole population."""
    parts, overall = split_by_key(group, 1), Domain.from_all_rows(len(group))
    if as_arms:
        return [*(Domain(rows, overall.rows) for rows in parts), overall]
    return [*(Domain.from_group(rows, number) for number, rows in enumerate(parts)), overall]


@dataclass(frozen=True)
class GroupRates:
    """How each group's labeling rate departs from the assumed probabilities.

    Attributes
    ----------
    relative : (n,)
        The rate of each labeled row's group over the rate of all groups with labels.
    are_unequal : bool
        Whether Pearson's chi-square test rejects equal rates.
    unrepresented_fraction : float
        The fraction of the population's weight in groups without labels.
    """

    relative: Floats
    are_unequal: bool
    unrepresented_fraction: float

    @classmethod
    def from_weights(
        cls, labeled: Block, label_prob: Floats, totals: KeyedSums, *, is_census: bool
    ) -> GroupRates:
        """``totals`` is `ControlTotals.by_group`. A census includes the labeled rows."""
        pool_groups, pool_weights = totals.group, totals.sums[:, 1]
        expanded = labeled.weights / label_prob
        observed = np.bincount(labeled.group, expanded)
        has_labels = pool_groups < len(observed)
        sizes = np.bincount(labeled.group, labeled.weights) * (1e-9 if is_census else 1)
        sizes[pool_groups[has_labels]] += pool_weights[has_labels]
        relative = observed / sizes * (sizes.sum() / observed.sum())
        sizes = np.append(sizes, pool_weights[~has_labels])
        fractions = sizes / sizes.sum()
        deviations = np.pad(observed / observed.sum(), (0, len(sizes) - len(observed))) - fractions
        effective_count = expanded.sum() ** 2 / (expanded @ expanded)  # Kish (1965)
        statistic = effective_count * np.sum(deviations**2 / np.maximum(fractions, 1e-300))
        are_unequal = chdtrc(len(sizes) - 1, statistic) < _EQUAL_RATES_ALPHA
        return cls(relative[labeled.group], bool(are_unequal), fractions[len(observed) :].sum())

    @property
    def represent_population(self) -> bool:
        """Whether the bias from groups that labeling passed over is within the standard error."""
        return not self.are_unequal or self.unrepresented_fraction**2 * len(self.relative) < 1
