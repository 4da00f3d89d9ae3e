"""Means of any function of the labels, corrected by a control variate."""

from collections.abc import Sequence
from dataclasses import dataclass

from ssdist._types import Floats
from ssdist.design.domain import Domain
from ssdist.design.influence import Influence
from ssdist.design.variance import DomainSample, UnitTerms, VarianceEstimator


@dataclass(frozen=True)
class AdjustedMeans:
    """The estimator ``mean_labeled a + (mean_all b - mean_labeled b) @ coefficients``.

    It serves any a on the domain's labeled rows, and any coefficients of the control variate b.

    Attributes
    ----------
    weights : (labels,)
        The weight of each of ``domain.rows`` in the labeled mean.
    shift : (q,)
        The mean of b over all rows, minus its labeled mean.
    unlabeled_fraction : float
        The fraction of the population's weight whose response is not observed.
    sample_weight, total_weight : float
        The weight of the domain's rows, labeled or not, and that of the population that they
        represent. They differ only if ``fpc=`` has to supply the weights' scale.
    unlabeled_count : int
        The number of the domain's rows whose response is not observed.
    """

    domain: Domain
    weights: Floats
    shift: Floats
    terms: UnitTerms
    unlabeled_fraction: float
    sample_weight: float
    total_weight: float
    unlabeled_count: int

    def estimate(self, a: Floats, coefficients: Floats) -> tuple[Floats, Influence]:
        """The k means of ``a`` (labels, k), with ``coefficients`` (q, k), and their influence."""
        labeled_mean, terms = self.weights @ a, self.terms
        errors = terms.label_matrix @ (a - labeled_mean) + terms.control_terms @ coefficients
        return labeled_mean + self.shift @ coefficients, Influence(terms.units, errors)


def compute_adjusted_means(
    estimator: VarianceEstimator, samples: Sequence[DomainSample]
) -> list[AdjustedMeans]:
    """Apply the variance rule to several domains at once."""
    results = []
    for sample, terms in zip(samples, estimator.linearize(samples), strict=True):
        domain = sample.domain
        other_arm_count = len(domain.population_rows) - len(domain.rows)
        results.append(
            AdjustedMeans(
                domain=domain,
                weights=sample.label_weights[domain.positions],
                shift=sample.shift,
                terms=terms,
                unlabeled_fraction=1 - sample.population_weights[domain.positions].sum(),
                sample_weight=sample.total_weight,
                total_weight=sample.total_weight * estimator.weight_scale,
                unlabeled_count=sample.totals.row_count + other_arm_count,
            )
        )
    return results
