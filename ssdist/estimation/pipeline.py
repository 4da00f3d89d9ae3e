"""The one pipeline: cross-fit the control variates, pass over the pool, and adjust the means."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, Protocol

import numpy as np

from ssdist._types import Floats
from ssdist.data.blocks import Block
from ssdist.data.census import check_census_size
from ssdist.data.columns import PreprocessingCounts
from ssdist.data.dataset import Dataset
from ssdist.design.assignment import estimate_assignment_prob
from ssdist.design.checks import (
    check_effective_units,
    check_finite_population,
    check_labeling,
    check_pool_weights,
)
from ssdist.design.domain import Domain
from ssdist.design.labeling import Labeling, assess_labeling, get_known_label_prob
from ssdist.design.overlap import join_sample
from ssdist.design.sampling import SamplingDesign
from ssdist.design.strata import get_strata
from ssdist.design.totals import ControlTotals, DomainTotals
from ssdist.design.variance import DomainSample
from ssdist.estimation.adjusted_means import AdjustedMeans, compute_adjusted_means
from ssdist.estimation.blas import limit_blas_threads
from ssdist.estimation.census import CellSplitter, compute_in_sample_offsets, correct_census_totals
from ssdist.estimation.crossfit import CrossFitter
from ssdist.estimation.detached import Fences
from ssdist.estimation.folds import DEFAULT_FOLD_COUNT, Folds, choose_fold_count
from ssdist.estimation.groups import Group, list_groups
from ssdist.estimation.settings import Settings
from ssdist.estimation.sufficient_statistics import BlockAggregator, ControlVariate, PoolTotals

_MIN_ROWS_FOR_MISSING_CHECK = 20


@dataclass(frozen=True)
class PoolSummary:
    """The result of the pass over the unlabeled rows.

    Attributes
    ----------
    sample : Block or None
        A bounded random sample of them; None if there are none.
    groups : sequence of Group
        Every group, labeled or not, in the order of the levels.
    is_census : bool
        Whether the rows include the labeled units.
    detached : (Block, Block) or None
        The rows with detached covariate values: as given, and as the totals have them.
    """

    row_count: int
    fold_count: int
    labeling: Labeling
    preprocessing_counts: PreprocessingCounts
    sample: Block | None
    totals: PoolTotals | None
    total_weight: float = 0.0
    groups: Sequence[Group] = ()
    is_census: bool = False
    detached: tuple[Block, Block] | None = None


@dataclass(frozen=True)
class ControlFit[Control]:
    """What the pipeline found for one estimand.

    Attributes
    ----------
    values : (n, q)
        The control variate on the labeled rows, out of fold.
    semi_supervised, labeled_only : list of AdjustedMeans
        One for each of the estimand's domains, with the control variate and without it.
    """

    control: Control
    values: Floats
    semi_supervised: list[AdjustedMeans]
    labeled_only: list[AdjustedMeans]
    pool: PoolSummary
    labeled: Block
    totals: ControlTotals | None

    def compute_group_shift(self, group: int) -> tuple[Floats, float]:
        """The control variate's mean in a group minus its overall mean, and the group's weight."""
        assert self.totals is not None
        rows, totals = np.flatnonzero(self.labeled.group == group), self.totals.select(group)
        weights = self.labeled.weights[rows] * (not self.pool.is_census)
        weight = max(weights.sum() + totals.weight, 1e-300)
        shift = (weights @ self.values[rows] + totals.control) / weight - self._overall_mean
        overall = self.semi_supervised[-1]
        return shift, weight / overall.sample_weight * overall.total_weight

    @cached_property
    def _overall_mean(self) -> Floats:
        overall = self.semi_supervised[-1]
        return overall.weights @ self.values + overall.shift


class Estimand[Control: ControlVariate, Result](Protocol):
    """A function of population means, in one or more domains that share a control variate."""

    @property
    def domains(self) -> Sequence[Domain]: ...

    def fit_control(self, fitter: CrossFitter) -> tuple[Control, Floats]:
        """The control variate, and its out-of-fold values on all labeled rows."""

    def estimate(self, fit: ControlFit[Control]) -> Result:
        """The estimates and their influence, from the adjusted means."""


def run_pipeline[Result](
    dataset: Dataset,
    design: SamplingDesign,
    estimands: Sequence[Estimand[Any, Result]],
    settings: Settings,
) -> tuple[list[Result], PoolSummary]:
    """Estimate each estimand, with one pass over the pool and one joint covariance."""
    labeled = dataset.labeled
    domains = [domain for estimand in estimands for domain in estimand.domains]
    design.check_units(dataset, domains)
    fold_count = settings.folds or DEFAULT_FOLD_COUNT
    if settings.folds is None and settings.uses_auto:
        fold_count = max(choose_fold_count(labeled, e.domains[-1].rows) for e in estimands)
    folds = Folds.from_domains(labeled, domains, fold_count, settings.seed)
    fitter = CrossFitter(dataset, folds, settings)
    with limit_blas_threads():
        controls, values = zip(*(e.fit_control(fitter) for e in estimands), strict=True)
        stratum_count = 0 if design.has_census else get_strata(labeled).max() + 1
        columns = {j for control in controls for j in getattr(control, "extrapolated_columns", ())}
        fences = Fences.from_labels(labeled.X, np.array(sorted(columns))) if columns else None
        aggregator = BlockAggregator(
            controls, folds, design.needs_stratum_totals, stratum_count, fences
        )
        pool = _summarize_pool(fitter, design, aggregator)
        first_totals = pool.totals.controls[0] if pool.totals else None
        groups = list_groups(dataset, pool.preprocessing_counts, first_totals)
        pool = replace(pool, groups=groups, is_census=design.has_census)
        label_prob = pool.labeling.label_prob
        check_finite_population(design, dataset, pool.row_count, pool.total_weight)
        # Without unlabeled rows, the labeled ones represent the rest of the first phase too.
        expansion = 1 if pool.row_count else 1 / label_prob
        make_sample = partial(
            DomainSample.from_rows,
            weights=labeled.weights * expansion,
            label_prob=label_prob * expansion,
            stratum=labeled.stratum,
            is_census=design.has_census,
            assignment_prob=_model_assignment(fitter, design, pool),
        )
        adjusted, unadjusted = [], []
        for index, (estimand, b) in enumerate(zip(estimands, values, strict=True)):
            if design.has_census:
                offsets = compute_in_sample_offsets(controls[index], labeled, b, folds.count)
            for domain in estimand.domains:
                totals = DomainTotals.from_no_rows(b.shape[1])
                if pool.totals is not None:
                    totals = pool.totals.controls[index].select(domain.group)
                if design.has_census:
                    totals = correct_census_totals(totals, domain, offsets)
                adjusted.append(make_sample(domain, control=b, totals=totals))
                totals = totals.without_control()
                unadjusted.append(make_sample(domain, control=b[:, :0], totals=totals))
        estimator = design.make_variance_estimator(
            dataset,
            label_prob,
            pool.labeling.inclusion_prob,
            pool.totals.strata if pool.totals else None,
            dataset.weightless_counts + (pool.totals.weightless_counts if pool.totals else 0),
        )
        all_means = [compute_adjusted_means(estimator, part) for part in (adjusted, unadjusted)]
        for sample, domain_means in zip(adjusted, all_means[0], strict=True):
            if len(sample.domain.rows) == len(labeled):
                check_effective_units(design, domain_means.terms.units.leverage, sample)
        means = list(map(iter, all_means))
        results = []
        for index, (estimand, b) in enumerate(zip(estimands, values, strict=True)):
            with_control, without = (list(islice(part, len(estimand.domains))) for part in means)
            sums = pool.totals.controls[index] if pool.totals else None
            fit = ControlFit(controls[index], b, with_control, without, pool, labeled, sums)
            results.append(estimand.estimate(fit))
    return results, pool


def _model_assignment(
    fitter: CrossFitter, design: SamplingDesign, pool: PoolSummary
) -> Floats | None:
    if not design.estimates_assignment:
        return None
    labeled, folds, sample = fitter.dataset.labeled, fitter.folds, pool.sample
    rows, fold = replace(labeled, weights=labeled.weights / pool.labeling.label_prob), folds.labeled
    if sample is not None:
        rows = join_sample(labeled, sample, len(sample) / pool.row_count, design.has_census)
        fold = np.append(fold, folds.assign(sample))
    names = [group.name for group in pool.groups if group.labeled_count]
    readers = fitter.dataset.reader.encoder.readers
    return estimate_assignment_prob(readers, rows, fold, len(labeled), names)


def _summarize_pool(
    fitter: CrossFitter,
    design: SamplingDesign,
    aggregator: BlockAggregator,
) -> PoolSummary:
    dataset, folds, settings = fitter.dataset, fitter.folds, fitter.settings
    summarize = CellSplitter(aggregator, folds.count) if design.has_census else aggregator
    aggregate = dataset.pool.reduce(summarize, n_jobs=settings.n_jobs, progress=settings.progress)
    if aggregate is None:
        if design.has_census:
            raise ValueError("population has no rows; it must list the whole population")
        if design.estimates_label_prob:
            raise ValueError('label_prob="estimate" requires unlabeled rows; there are none')
        label_prob = get_known_label_prob(dataset)
        labeling = Labeling(label_prob, label_prob)
        return PoolSummary(0, folds.count, labeling, PreprocessingCounts(), None, None)
    counts, row_count, sample = aggregate.preprocessing_counts, aggregate.rows, aggregate.sample
    _check_covariates_observed(dataset, counts, row_count)
    if design.has_census:
        weights = dataset.labeled.weights
        expanded = weights / get_known_label_prob(dataset)
        check_census_size(design.weights, row_count, aggregate.total_weight, weights, expanded)
    totals, detached = aggregate.sums, None
    if aggregator.fences is not None and totals.deferred:
        outside = Block.join(totals.deferred)
        reference = join_sample(dataset.labeled, sample, len(sample) / row_count, design.has_census)
        shrunk = aggregator.fences.shrink_detached(outside, reference)
        totals = replace(totals, deferred=()) + aggregator.sum_rows(shrunk)
        rows = np.flatnonzero((shrunk.X != outside.X).any(axis=1))
        detached = (outside.take(rows), shrunk.take(rows)) if len(rows) else None
    labeling = assess_labeling(
        design,
        dataset,
        totals.controls[0].by_group,
        sample,
        len(sample) / row_count,
        lambda block: np.append(folds.labeled, folds.assign(block)),
        totals.strata,
    )
    check_pool_weights(design, dataset.labeled, labeling, sample, aggregate.total_weight)
    check_labeling(design, labeling)
    return PoolSummary(
        row_count,
        folds.count,
        labeling,
        counts,
        sample,
        totals,
        aggregate.total_weight,
        detached=detached,
    )


def _check_covariates_observed(
    dataset: Dataset, counts: PreprocessingCounts, row_count: int
) -> None:
    for (kind, name, _), count in counts.items():
        if (
            kind == "missing"
            and count == row_count >= _MIN_ROWS_FOR_MISSING_CHECK
            and 2 * dataset.preprocessing_counts["missing", name, ""] < len(dataset.labeled)
        ):
            raise ValueError(
                f"the covariate {name!r} is missing on every unlabeled row, as if it were "
                f"part of the label; leave it out of the formula (y ~ . - {name})"
            )
