"""The CDF in every group, including those with few or no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ssdist._types import Floats
from ssdist.design.domain import Domain
from ssdist.estimands.cdf import CdfControlVariate, CdfEstimand, CdfFit
from ssdist.estimands.distribution import Distribution
from ssdist.estimation.crossfit import CrossFitter
from ssdist.estimation.pipeline import ControlFit


@dataclass(frozen=True)
class GroupedCdfEstimand:
    """``cdf``, whose domains are from `make_group_domains`, extended to all of the pool's groups.

    A distribution whose ``domain_unit_count`` is 0 is a point estimate with no error terms of its
    own. One with a NaN ``cdf`` is undefined.
    """

    cdf: CdfEstimand

    @property
    def domains(self) -> Sequence[Domain]:
        return self.cdf.domains

    def fit_control(self, fitter: CrossFitter) -> tuple[CdfControlVariate, Floats]:
        return self.cdf.fit_control(fitter)

    def estimate(self, fit: ControlFit[CdfControlVariate]) -> list[CdfFit]:
        """A fit for each of ``fit.pool.groups``, and last for the whole population."""
        *own_fits, overall = self.cdf.estimate(fit)
        knots = fit.control.knots
        results = []
        undefined = _replace_cdf(overall.labeled_only, overall.labeled_only.cdf * np.nan)
        for group in fit.pool.groups:
            if group.labeled_count:
                result = own_fits[group.number]
            else:
                result = replace(
                    overall, labeled_only=undefined, unlabeled_count=group.unlabeled_count
                )
            if group.is_synthetic and not self.domains[0].is_arm:
                shift, weight = fit.compute_group_shift(group.number)
                synthetic = _shift_cdf(overall.semi_supervised, knots, shift[: len(knots)])
                result = replace(result, semi_supervised=replace(synthetic, total_weight=weight))
            results.append(result)
        if not fit.pool.labeling.represents_population:
            parts = overall.semi_supervised, overall.labeled_only
            semi_supervised, labeled_only = (_replace_cdf(part, part.cdf) for part in parts)
            overall = replace(overall, semi_supervised=semi_supervised, labeled_only=labeled_only)
        return [*results, overall]


@dataclass(frozen=True)
class EmpiricalCdfEstimand(CdfEstimand):
    """The CDF without a working model, where one would not be worth its time."""

    def fit_control(self, fitter: CrossFitter) -> tuple[CdfControlVariate, Floats]:
        labeled = replace(fitter.dataset.labeled, X=fitter.dataset.labeled.X[:, :0])
        dataset = replace(fitter.dataset, labeled=labeled)
        return super().fit_control(replace(fitter, dataset=dataset))


def _shift_cdf(distribution: Distribution, knots: Floats, shift: Floats) -> Distribution:
    """Add ``shift`` at the knots, interpolated in probability between them."""
    heights = np.r_[0, distribution.evaluate(knots), 1]
    cdf = distribution.cdf + np.interp(distribution.cdf, heights, np.pad(shift, 1))
    return _replace_cdf(distribution, np.append(np.clip(np.sort(cdf[:-1]), 0, 1), 1))


def _replace_cdf(distribution: Distribution, cdf: Floats) -> Distribution:
    return replace(distribution, raw=cdf, cdf=cdf, domain_unit_count=0)
