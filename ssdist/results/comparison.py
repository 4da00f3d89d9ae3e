"""The results of `ssdist.compare`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdist._checks import check_choice
from ssdist._types import warnings_enabled
from ssdist.inference import goodness_of_fit
from ssdist.inference.bands import CdfContrast
from ssdist.inference.contrasts import Contrasts
from ssdist.inference.groups import estimate_in_domain
from ssdist.report import plots, summaries
from ssdist.report.numbers import format_number, format_pvalue
from ssdist.results.curves import (
    build_band_frames,
    build_simultaneous_frame,
    resolve_levels,
    trim_to_labels,
)
from ssdist.results.distribution import DistributionResults
from ssdist.results.estimates import Estimates, joint
from ssdist.results.functionals import Compute, Functionals
from ssdist.results.hypothesis_test import HypothesisTest
from ssdist.results.metadata import FitMetadata
from ssdist.results.plan import PlanningMethods
from ssdist.results.proportions import is_binary
lazy from ssdist.report.plots import Axes
lazy from ssdist.report.tables import Summary

_MAX_LISTED_GROUP_COUNT = 4


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonResults(Functionals, PlanningMethods):
    """Differences between groups: each level minus the reference.

    ``mean``, ``quantile`` and the other `Functionals` give differences. With an instrument
    they are the compliers' effects, which exist for means, expectations and probabilities.

    Examples
    --------
    >>> import ssdist
    >>> df = ssdist.datasets.experiment(400, effect=2).data
    >>> res = ssdist.compare("y ~ x1 + x2", df, group="z", randomized=True)
    >>> res.kstest().pvalue < 0.05
    True
    >>> res.groups[1].n_labeled + res.groups[0].n_labeled
    400
    """

    _semi_supervised: Contrasts
    _labeled_only: Contrasts | None
    _groups: Mapping[Any, DistributionResults]
    _column: str
    _metadata: FitMetadata

    @property
    def groups(self) -> dict[Any, DistributionResults]:
        """Each level's own distribution, the reference first."""
        return dict(self._groups)

    @property
    def n_labeled(self) -> int:
        """The number of labeled rows in all groups."""
        return self._metadata.n_labeled

    @property
    def n_unlabeled(self) -> int:
        """The number of unlabeled rows in all groups."""
        return self._metadata.n_unlabeled

    @property
    def labeled_only(self) -> ComparisonResults:
        """The unadjusted comparison, which uses no covariates."""
        if self._labeled_only is None:
            return self
        groups = {level: res.labeled_only for level, res in self._groups.items()}
        return ComparisonResults(
            self._labeled_only, None, groups, self._column, self._metadata.labeled_only()
        )

    @property
    def first_stage(self) -> Estimates:
        """The instrument's effect on take-up, which is the share of compliers."""
        if self._semi_supervised.first_stage is None:
            raise AttributeError("there is no first stage without instrument=")
        labeled_only = self._labeled_only.first_stage if self._labeled_only else None
        return Estimates(self._semi_supervised.first_stage, labeled_only, self._metadata)

    def band(
        self, y: ArrayLike | None = None, *, alpha: float = 0.05, kind: str = "constant"
    ) -> pd.DataFrame:
        """A band for the difference of CDFs; the arguments are `DistributionResults.band`'s.

        With more than two groups the index also has the level, and the band holds for all
        the differences together.
        """
        return self._stack(
            build_band_frames(self._semi_supervised.curves(), self._metadata, y, alpha, kind)
        )

    def quantile_band(self, q: ArrayLike | None = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """A band for the quantile differences, simultaneous over ``q`` (0.05 to 0.95)."""
        levels = resolve_levels("q", q)
        index = self._stack(
            [pd.DataFrame(index=pd.Index(levels, name="q"))] * len(self._names)
        ).index
        return build_simultaneous_frame(self.quantile(levels), index, alpha)

    def kstest(self, *, alternative: str = "two-sided") -> HypothesisTest:
        """The two-sample Kolmogorov-Smirnov test that no group differs from the reference.

        Parameters
        ----------
        alternative : {"two-sided", "greater", "less"}
            The sign that the difference of CDFs has somewhere. A CDF that is ``"less"``
            belongs to larger values.
        """
        check_choice("alternative", alternative, goodness_of_fit.SIDES)
        side = goodness_of_fit.SIDES[alternative]
        reference, *others = self._groups
        subject = f"the CDF for {self._column} = {' or '.join(map(str, others))}"
        null = ["equals", "is nowhere above", "is nowhere below"][side]
        departs = ["differs", "is above it", "is below it"][side]
        return self._test(
            "Two-sample Kolmogorov-Smirnov test",
            side,
            f"{subject} {null} that for {reference}",
            f"it {departs} somewhere",
        )

    def dominance_test(self, level: Any = None) -> HypothesisTest:
        """Test the null that ``level`` has stochastically larger values than the other group.

        Parameters
        ----------
        level : optional
            By default, every level but the reference.
        """
        reference, *others = self._groups
        if level is not None and level != reference and [level] != others:
            raise ValueError(f"level must be the reference {reference!r}, or left out")
        flipped = level is not None and level == reference
        names = [", ".join(map(str, others)), str(reference)][:: -1 if flipped else 1]
        return self._test(
            "Test of first-order stochastic dominance",
            -1 if flipped else 1,
            f"{self._column} = {names[0]} dominates {names[1]}: its CDF is nowhere higher",
            "its CDF is higher somewhere",
        )

    def summary_frame(
        self, alpha: float = 0.05, *, q: ArrayLike = (0.1, 0.25, 0.5, 0.75, 0.9)
    ) -> pd.DataFrame:
        """The table of `summary`, with the columns of `Estimates.summary_frame`."""
        local = self._semi_supervised.first_stage is not None
        levels = self._metadata.levels or ()
        if len(levels) > 2:  # levels cannot be subtracted, so compare cumulative probabilities
            parts = [self.probability(upper=list(levels[:-1]))]
        else:
            is_rate = all(map(is_binary, self._semi_supervised.distributions))
            parts = [self.mean(), *([] if local or is_rate else [self.quantile(q)])]
        return joint(*parts, *([self.first_stage] if local else [])).summary_frame(alpha)

    def summary(
        self, alpha: float = 0.05, *, q: ArrayLike = (0.1, 0.25, 0.5, 0.75, 0.9)
    ) -> Summary:
        """The differences in mean and in the quantiles ``q``, and the test of no difference."""
        test = self.kstest()
        verdict = (
            f"largest CDF gap {format_number(test.statistic, 3)}, p {format_pvalue(test.pvalue)}"
        )
        if test.labeled_only is not None:
            verdict += f" (labels only: p {format_pvalue(test.labeled_only.pvalue)})"
        facts = self._metadata.format_header_rows()
        facts[2:2] = self._describe_groups()
        frame = self.summary_frame(alpha, q=q)
        closing = [("KS test", verdict)]
        notes = [*self._metadata.format_coding_notes(), *self._metadata.notes]
        return summaries.summarize_estimates(self._title, facts, frame, alpha, notes, closing)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        kind: str = "constant",
        label: str | None = None,
        color: Any = None,
    ) -> Axes:
        """Draw the difference of CDFs with its band, and return the axes.

        Over three differences get a panel each, and the first panel is returned. The arguments
        are `DistributionResults.plot`'s.
        """
        metadata = replace(self._metadata, levels=None)
        frames = build_band_frames(self._semi_supervised.curves(), metadata, None, alpha, kind)
        labeled_only = None
        if self._labeled_only is not None and len(frames) == 1:
            (labeled_only,) = build_band_frames(
                self._labeled_only.curves(), metadata, None, alpha, kind
            )
        frames = [trim_to_labels(frame, self._list_curves()) for frame in frames]
        named = dict(zip(self._names, frames, strict=True))
        return plots.plot_differences(
            named,
            labeled_only,
            alpha,
            "difference of CDFs",
            ax,
            steps=True,
            x_levels=self._metadata.levels,
            label=label,
            color=color,
        )

    def plot_quantiles(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        label: str | None = None,
        color: Any = None,
    ) -> Axes:
        """Draw the quantile differences with their band, and return the axes."""
        band, labeled_only = self.quantile_band(alpha=alpha), None
        frames = [band] if len(self._names) == 1 else [band.loc[g] for g in list(self._groups)[1:]]
        if self._labeled_only is not None and len(frames) == 1:
            labeled_only = self.labeled_only.quantile_band(alpha=alpha)
        named = dict(zip(self._names, frames, strict=True))
        y_label = f"difference in {self._metadata.response}"
        return plots.plot_differences(
            named, labeled_only, alpha, y_label, ax, label=label, color=color
        )

    def __repr__(self) -> str:
        return f"<ComparisonResults {self._title}: {self.n_labeled:,} labeled rows>"

    @property
    def _names(self) -> list[str]:
        if self._semi_supervised.first_stage is not None:
            return ["treated - untreated compliers"]
        reference, *others = self._groups
        return [f"{level} - {reference}" for level in others]

    @property
    def _title(self) -> str:
        by = "" if self._semi_supervised.first_stage is not None else f" by {self._column}"
        names = (
            self._names if len(self._names) <= 3 else [f"each level - {next(iter(self._groups))}"]
        )
        return f"{self._metadata.response}{by}: {', '.join(names)}"

    def _describe_groups(self) -> list[tuple[str, str]]:
        results = list(self._groups.values())
        counts = [res.n_labeled for res in results]
        if len(results) > _MAX_LISTED_GROUP_COUNT:
            sizes = f"{len(results):,}, with {min(counts):,} to {max(counts):,} labels each"
            return [("Groups", sizes), ("Learner", results[0]._describe_learner())]
        return [
            (f"{self._column} = {level}", f"{res.n_labeled:,} labeled; {res._describe_learner()}")
            for level, res in self._groups.items()
        ]

    def _get_population(self) -> Functionals:
        return next(iter(self._groups.values()))._get_population()

    def _list_curves(self) -> list[CdfContrast]:
        return self._semi_supervised.curves()

    def _get_planning_member(self) -> DistributionResults:
        return next(iter(self._groups.values()))

    def _stack(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        if len(frames) == 1:
            return frames[0]
        return pd.concat(frames, keys=list(self._groups)[1:], names=[self._column])

    def _estimate(
        self, compute: Compute, *, linear: bool = False, coded: bool = False
    ) -> Estimates:
        if self._semi_supervised.first_stage is not None and not linear:
            raise ValueError(
                "with instrument=, only effects on the CDF, the mean, expectations and "
                "probabilities are estimated; compare by the instrument for the rest"
            )
        if coded:
            self._metadata.check_arithmetic("a difference of quantiles")
        request = partial(estimate_in_domain, compute), self._names, self._metadata.seed
        semi_supervised = self._semi_supervised.difference(*request)
        with warnings_enabled.set(False):  # the line above has issued them
            labeled_only = self._labeled_only.difference(*request) if self._labeled_only else None
        return Estimates(semi_supervised, labeled_only, self._metadata, self._title, _tested=True)

    def _test(self, name: str, side: int, null: str, alternative: str) -> HypothesisTest:
        # Arms of the instrument differ just where compliers do, and need no division.
        curves = [curve for curve in self._semi_supervised.curves(scaled=False) if curve.has_band]
        if not curves:  # too few labels can reject nothing
            return HypothesisTest(name, np.nan, 1.0, null, alternative)
        labeled_only = (
            self.labeled_only._test(name, side, null, alternative) if self._labeled_only else None
        )
        outcome = goodness_of_fit.two_sample_ks(curves, side, self._metadata.seed)
        return HypothesisTest(name, *outcome, null, alternative, labeled_only)
