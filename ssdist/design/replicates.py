"""Variances from replicate weights (Wolter 2007, "Introduction to variance estimation")."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ssdist._types import Floats
from ssdist.data.blocks import Block
from ssdist.design.influence import Influence, Units
from ssdist.design.leverage import Leverage
from ssdist.design.variance import DomainSample, UnitTerms, VarianceEstimator

REPLICATE_METHODS = ("jackknife", "brr", "fay", "bootstrap", "sdr")
# Under each method's own scale, a row's replicate factors have variance 1. Calibration and finite
# population corrections move that a little; the wrong method moves it by a factor of 4 or more.
_FACTOR_VARIANCE_RANGE = (0.3, 3.0)
_MAX_INSPECTED_ROW_COUNT = 20_000


@dataclass(frozen=True)
class ReplicateScheme:
    """A replicate method, and each replicate's factor in the sum of squared deviations.

    Attributes
    ----------
    rank : int
        The rank of the replicates' deviations from the full-sample weights.
    """

    method: str
    description: str
    scales: Floats
    rank: int

    @classmethod
    def from_weights(cls, method: str, labeled: Block) -> ReplicateScheme:
        """Infer what ``method`` leaves open, and raise ValueError if the weights contradict it."""
        assert labeled.replicate_weights is not None
        step = 1 + len(labeled) // _MAX_INSPECTED_ROW_COUNT
        changes = labeled.replicate_weights[::step] / labeled.weights[::step, None] - 1
        count, description = changes.shape[1], f"{changes.shape[1]} {method} replicates"
        mean_factor = 1 + np.median(changes.mean(axis=1))
        if not 0.67 < mean_factor < 1.5:
            raise ValueError(
                f"replicate_weights average {mean_factor:.3g} times weights; they must be complete "
                "weights. If they are factors, multiply them by the weights column."
            )
        scales = np.full(count, {"sdr": 4 / count, "bootstrap": 1 / (count - 1)}.get(method, 0.0))
        if method == "jackknife":
            scales = _infer_jackknife_scales(changes)
        elif method in ("brr", "fay"):
            perturbation = 1.0 if method == "brr" else _infer_fay_perturbation(changes)
            scales += 1 / (count * perturbation**2)
            description += f" (rho = {1 - perturbation:.2g})" * (method == "fay")
        variance = changes**2 @ scales
        # Rows of certainty units have the same weight in every replicate.
        typical = np.median(variance[variance > 0.01 * variance.mean()]) if variance.any() else 0
        is_plausible = _FACTOR_VARIANCE_RANGE[0] < typical < _FACTOR_VARIANCE_RANGE[1]
        if not is_plausible or not _has_pattern(method, changes):
            raise ValueError(
                f"replicate_weights do not have the pattern of replicate_method={method!r}: their "
                f"ratios to weights range from {1 + changes.min():.3g} to {1 + changes.max():.3g}, "
                f"with standard deviation {changes.std():.3g}. Take the method from the survey's "
                f"documentation; the choices are {', '.join(map(repr, REPLICATE_METHODS))}."
            )
        rank = np.linalg.matrix_rank(changes.T @ changes, rtol=1e-9, hermitian=True)
        return cls(method, description, scales, int(rank))


def _has_pattern(method: str, changes: Floats) -> bool:
    """Whether the changes fit a method whose scale alone cannot tell."""
    size = np.abs(changes)
    if method in ("brr", "fay"):  # every weight moves by about the same fraction
        lower, median = np.quantile(size[size.max(axis=1) > 0.05], [0.15, 0.5])
        return bool(lower > 0.5 * median and (method == "fay" or median > 0.85))
    return True


def _infer_fay_perturbation(changes: Floats) -> float:
    """1 − rho: half the distance between the raised and the lowered factors."""
    raised, lowered = changes[changes > 1e-6], changes[changes < -1e-6]
    if not len(raised) or not len(lowered):
        return 1.0
    return float(np.median(raised) - np.median(lowered)) / 2


def _infer_jackknife_scales(changes: Floats) -> Floats:
    """(k − 1) / k for k replicates that change the same rows, which form a stratum; 1 for k = 1.

    These are the scales of JK1, JKn and JK2. If calibration changed every row, the scale is JK1's,
    which is conservative for JKn.
    """
    patterns = np.packbits(np.abs(changes.T) > 1e-5, axis=1)
    _, stratum, counts = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)
    if np.mean(np.abs(changes) > 1e-5) > 0.9:
        stratum, counts = np.zeros_like(stratum), np.array([len(stratum)])
    return np.where(counts > 1, 1 - 1 / counts, 1)[stratum]


class ReplicateVariance(VarianceEstimator):
    """Each replicate is a unit, whose term is its deviation from the mean over replicates.

    Means are recomputed with each replicate's normalized weights; functions of them are linearized.
    """

    def __init__(self, labeled: Block, scheme: ReplicateScheme) -> None:
        super().__init__(labeled)
        assert labeled.replicate_weights is not None
        self._factors = labeled.replicate_weights / labeled.weights[:, None]
        self._scheme = scheme

    def linearize(self, samples: Sequence[DomainSample]) -> list[UnitTerms]:
        return [self._linearize_domain(sample) for sample in samples]

    def _linearize_domain(self, sample: DomainSample) -> UnitTerms:
        domain, scales = sample.domain, self._scheme.scales
        factors = self._factors[domain.population_rows].T
        weights = sample.label_weights[domain.positions]
        changes = factors[:, domain.positions] * weights
        totals = changes.sum(axis=1, keepdims=True)
        # A replicate that deletes all the domain's labels has no estimate, and adds nothing.
        changes = np.where(totals > 0, changes / np.where(totals > 0, totals, 1) - weights, 0)
        control_terms = -changes @ sample.control[domain.positions]
        population = factors * sample.population_weights
        sums = population @ (sample.control - sample.shift)
        total_weights = population.sum(axis=1, keepdims=True)
        if (pool := sample.totals.by_replicate) is not None:
            sums += (pool[:, 1:] - pool[:, :1] * sample.control_mean) / sample.total_weight
            total_weights += pool[:, :1] / sample.total_weight
        control_terms += sums / np.where(total_weights > 0, total_weights, np.inf)
        # Deleting a unit subtracts its term, so the sign gives the jackknife the right skewness.
        root = -np.sqrt(scales)[:, None]
        units = Units(np.arange(len(scales)), len(scales), None, self._compute_leverage(sample))
        label_matrix, control_terms, size = (
            root * (part - part.mean(axis=0)) for part in (changes, control_terms, total_weights)
        )
        unit_count = min(len(scales), len(weights))
        return UnitTerms(
            units, sparse.csr_array(label_matrix), control_terms, unit_count, Influence(units, size)
        )

    def _compute_leverage(self, sample: DomainSample) -> Leverage:
        """From the clusters that the replicates reveal; see `infer_clusters`."""
        rows = sample.domain.rows
        unit = np.unique(self._unit[rows], return_inverse=True)[1]
        shares = np.bincount(unit, sample.label_weights[sample.domain.positions])
        leverage = Leverage.from_shares(shares, len(rows), len(shares) / max(len(shares) - 1, 1))
        if self._scheme.method == "jackknife":  # deleting a unit already corrects for its leverage
            leverage = leverage._replace(se_factor=1.0)
        if len(shares) < len(rows):
            leverage = leverage.allow_for_unseen_cluster(shares)
        return leverage.limit_df(self._scheme.rank, len(rows))
