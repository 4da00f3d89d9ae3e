"""A plan for a study, from a pilot fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssdist._checks import check_alpha
from ssdist.design.groups import MIN_UNIT_COUNT
from ssdist.inference.bands import CdfContrast, compute_half_widths
from ssdist.inference.label_terms import LabelTerms
from ssdist.inference.planning import PlanRequest, Study, WidthModel, plan_studies
from ssdist.inference.quantiles import make_cdf_summary
from ssdist.inference.selection_gain import SelectionGain
from ssdist.inference.variance_growth import VarianceGrowth
from ssdist.report import summaries
from ssdist.report.numbers import format_level
from ssdist.results.estimates import Estimates
from ssdist.results.metadata import FitMetadata
lazy from ssdist.report.tables import Summary


@dataclass(frozen=True, repr=False)
class Plan:
    """The sizes for a study, beside those with labels alone and with selected labels.

    Attributes
    ----------
    n_labeled, n_unlabeled : int
        The rows to have in all, the pilot's included, if labels are drawn as in the pilot.
    width, cost : float
    n_labeled_only : int
        The labels that the same width or budget means without unlabeled rows.
    width_labeled_only, cost_labeled_only : float
    n_labeled_selected : int or None
        The labels, the pilot's included, if `select_labels` chooses the others for this target.
        None with clusters, strata, replicate weights, estimated probabilities or a census.
    width_selected, cost_selected : float or None
    notes : tuple of str
        Says if the plan needs more labels than there are rows.

    Examples
    --------
    >>> import ssdist
    >>> pilot = ssdist.fit("price ~ carat", ssdist.datasets.diamonds(300))
    >>> plan = pilot.plan(width=150, of=pilot.mean())
    >>> plan.n_labeled_selected < plan.n_labeled < plan.n_labeled_only
    True
    """

    subject: str
    n_labeled: int
    n_unlabeled: int
    width: float
    cost: float
    n_labeled_only: int
    width_labeled_only: float
    cost_labeled_only: float
    n_labeled_selected: int | None = None
    width_selected: float | None = None
    cost_selected: float | None = None
    notes: tuple[str, ...] = ()

    def summary_frame(self) -> pd.DataFrame:
        """The sizes, width and cost of each design."""
        rows: dict[str, tuple[Any, ...]] = {
            "with unlabeled rows": (self.n_labeled, self.n_unlabeled, self.width, self.cost),
            "labels only": (
                self.n_labeled_only,
                0,
                self.width_labeled_only,
                self.cost_labeled_only,
            ),
        }
        if (count := self.n_labeled_selected) is not None:
            remainder = self.n_labeled + self.n_unlabeled - count
            rows["with select_labels"] = count, remainder, self.width_selected, self.cost_selected
        return pd.DataFrame(list(rows.values()), list(rows), Study._fields)

    def summary(self) -> Summary:
        """`summary_frame`, for any output format."""
        title = f"Plan for the {self.subject}"
        return summaries.summarize_frame(title, [], self.summary_frame(), self.notes)

    def __repr__(self) -> str:
        return self.summary().as_text()


class PlanningMethods:
    """`plan`, for results that have a CDF band, or several that hold together."""

    _metadata: FitMetadata

    def plan(
        self,
        *,
        width: float | None = None,
        of: Estimates | None = None,
        budget: float | None = None,
        label_cost: float = 1.0,
        unlabeled_cost: float | None = None,
        rows: int | None = None,
        alpha: float = 0.05,
    ) -> Plan:
        """Use this fit as a pilot: how many labels does a width need, or a budget buy?

        Parameters
        ----------
        width : float, optional
            The target distance from the lower to the upper limit.
        of : Estimates, optional
            One estimate from this fit, such as ``res.mean()``. By default, the widest band
            among the groups that have enough labels for one.
        budget : float, optional
            In place of ``width``: the total to spend on a new study.
        label_cost, unlabeled_cost : float
            The cost of a labeled and of an unlabeled row. Without ``unlabeled_cost`` the
            rows at hand are free and no more can be had.
        rows : int, optional
            The number of rows at hand, labeled or not; by default as many as in this fit.
        alpha : float
            The error rate.

        Notes
        -----
        The plan counts the tail that the unlabeled rows predict, and extrapolates a heavy tail of
        the pilot's own errors to the planned size. With groups, the counts are for all of them.
        """
        alpha, metadata, member = check_alpha(alpha), self._metadata, self._get_planning_member()
        label_count, row_count = metadata.n_labeled, metadata.n_labeled + metadata.n_unlabeled
        if member is self and not metadata.n_unlabeled:
            raise ValueError(
                "plan() requires a fit with n_unlabeled > 0 to estimate the variance reduction; "
                "got n_unlabeled=0"
            )
        if not any(curve.has_band for curve in self._list_curves()):
            raise ValueError(
                f"plan() requires a pilot with at least {MIN_UNIT_COUNT} labeled rows or clusters "
                f"in a group; there are {label_count} labels"
            )
        request = PlanRequest(width, budget, label_cost, unlabeled_cost, rows or row_count)
        if of is None:
            widths = self._compute_band_width(alpha), self.labeled_only._compute_band_width(alpha)
        elif isinstance(of, Estimates) and len(of) == 1 and self._owns(of):
            first, second = (
                np.ptp(e._semi_supervised.limits(alpha)) for e in (of, of.labeled_only)
            )
            widths = float(first), float(second)
        else:
            raise ValueError("of must be a single estimate from this fit, such as res.mean()")
        model = WidthModel.from_pilot(
            widths,
            label_count,
            row_count,
            is_finite=metadata.design.is_finite,
            is_experiment=self._is_experiment,
        )
        growth = None if of is None else VarianceGrowth.from_estimate(of._semi_supervised)
        gain = self._estimate_selection_gain(of, row_count)
        study, labeled_only, selected = plan_studies(model, request, label_count, growth, gain)
        notes = []
        if unlabeled_cost is None and study.n_labeled > request.rows:
            notes.append(
                f"The plan needs {study.n_labeled:,} labels, more than the {request.rows:,} rows "
                "at hand, so it needs more rows too. If these rows are the whole population, fit "
                "with population='finite'."
            )
        subject = "band" if of is None else f"interval for the {of._semi_supervised.names[0]}"
        return Plan(
            f"{format_level(alpha)} {subject}",
            *study,
            labeled_only.n_labeled,
            labeled_only.width,
            labeled_only.cost,
            selected.n_labeled if selected else None,
            selected.width if selected else None,
            selected.cost if selected else None,
            tuple(notes),
        )

    @property
    def labeled_only(self) -> PlanningMethods:
        raise NotImplementedError

    @property
    def _is_experiment(self) -> bool:
        return self._metadata.design.has_arms and not self._metadata.groups

    def _list_curves(self) -> Sequence[CdfContrast]:
        """The curves of ``band``."""
        raise NotImplementedError

    def _get_planning_member(self) -> Any:
        """The `DistributionResults` whose labeled rows and folds stand for this fit's."""
        return self

    def _compute_band_width(self, alpha: float) -> float:
        if alpha not in self._band_widths:
            seed = self._metadata.seed
            bands = compute_half_widths(self._list_curves(), None, alpha, "constant", seed)
            widths = [2 * float(half_widths[0]) for _, half_widths in bands]
            self._band_widths[alpha] = max(filter(np.isfinite, widths), default=np.inf)
        return self._band_widths[alpha]

    @cached_property
    def _band_widths(self) -> dict[float, float]:
        return {}

    def _owns(self, estimates: Estimates) -> bool:
        own, other = self._metadata, estimates._metadata
        return own.fit_id == other.fit_id and own.groups in ((), other.groups)

    def _estimate_selection_gain(
        self, of: Estimates | None, row_count: int
    ) -> SelectionGain | None:
        metadata, member = self._metadata, self._get_planning_member()
        if metadata.groups or not metadata.n_unlabeled or not metadata.design.has_independent_rows:
            return None
        of = estimate_cdf_summary(self) if of is None else of
        return SelectionGain.from_pilot(
            LabelTerms.from_estimates(of._semi_supervised, of.labeled_only._semi_supervised),
            member._conditional,
            getattr(self, "_model", None),
            row_count,
            is_finite=metadata.design.is_finite,
            is_experiment=self._is_experiment,
        )


def estimate_cdf_summary(results: Any) -> Estimates:
    """The CDF at ten of the population's quantiles, whose variances stand for the band's."""
    compute = make_cdf_summary(results._get_population()._semi_supervised)
    return results._estimate(compute, linear=True)
