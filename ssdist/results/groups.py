"""The results of `ssdist.fit` with ``by=``."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdist._types import warnings_enabled
from ssdist.data.columns import PreprocessingCounts
from ssdist.data.tables import as_frame
from ssdist.estimands.cdf import CdfFit
from ssdist.estimation.groups import Group
from ssdist.inference.bands import CdfContrast
from ssdist.inference.groups import estimate_in_groups, has_intervals
from ssdist.inference.linearized import LinearizedEstimates
from ssdist.numerics.keyed_sums import split_by_key
from ssdist.report import bands, summaries
from ssdist.results.curves import (
    build_band_frames,
    build_simultaneous_frame,
    resolve_levels,
    trim_to_labels,
)
from ssdist.results.diagnostics import Diagnostics
from ssdist.results.distribution import DistributionResults
from ssdist.results.estimates import Estimates
from ssdist.results.functionals import Compute, Functionals
from ssdist.results.metadata import FitMetadata
from ssdist.results.plan import PlanningMethods
from ssdist.results.row_index import STATISTIC, append_level, build_level_index, format_label
lazy from ssdist.report.plots import Axes
lazy from ssdist.report.tables import Summary


@dataclass(frozen=True, eq=False, repr=False)
class GroupedResults(Functionals, PlanningMethods):
    """A distribution for each group and overall, with one working model and one covariance.

    ``mean``, ``quantile`` and the other `Functionals` give a row for each group. A group with
    under five labeled rows or clusters gets an estimate, and limits that exclude nothing.

    Attributes
    ----------
    overall : DistributionResults
        The distribution in all groups together.

    Examples
    --------
    >>> import ssdist
    >>> res = ssdist.fit("price ~ carat + clarity", ssdist.datasets.diamonds(600), by="cut")
    >>> res.mean().params.index.tolist()
    ['Fair', 'Good', 'Very Good', 'Premium', 'Ideal']
    >>> int(res.mean().rank().loc["Ideal", "rank"])
    5
    >>> float(res.groups["Premium"].median() - res.overall.median()) > 0
    True
    """

    overall: DistributionResults
    _groups: Mapping[Any, DistributionResults]
    _columns: Sequence[str]
    _metadata: FitMetadata

    @classmethod
    def from_fits(
        cls,
        fits: Sequence[CdfFit],
        groups: Sequence[Group],
        columns: Sequence[str],
        metadata: FitMetadata,
    ) -> GroupedResults:
        """Wrap each group's fit, and last the overall one. This is not a public interface."""
        overall = DistributionResults.from_fit(fits[-1], metadata)
        by_level = {
            group.level: replace(
                DistributionResults.from_fit(fit, metadata, group), _population=overall
            )
            for group, fit in zip(groups, fits[:-1], strict=True)
        }
        return cls(overall, by_level, columns, metadata)

    @property
    def groups(self) -> dict[Any, DistributionResults]:
        """Each level's distribution. With several ``by`` columns, a level is a tuple."""
        return dict(self._groups)

    @property
    def n_labeled(self) -> int:
        """The number of labeled rows in all groups."""
        return self.overall.n_labeled

    @property
    def n_unlabeled(self) -> int:
        """The number of unlabeled rows in all groups."""
        return self.overall.n_unlabeled

    @property
    def labeled_only(self) -> GroupedResults:
        """The same results without the unlabeled rows. A group without labels gets NaN."""
        if self.overall.labeled_only is self.overall:
            return self
        groups = {level: res.labeled_only for level, res in self._groups.items()}
        metadata = self._metadata.labeled_only()
        return GroupedResults(self.overall.labeled_only, groups, self._columns, metadata)

    def cdf(self, y: ArrayLike) -> pd.DataFrame:
        """P(Y <= y), with a row for each group and a column for each y."""
        points = np.atleast_1d(y)
        rows = [res.cdf(points) for res in self._groups.values()]
        return pd.DataFrame(rows, self._index, pd.Index(points, name=self._metadata.response))

    def sf(self, y: ArrayLike) -> pd.DataFrame:
        """P(Y > y), with a row for each group and a column for each y."""
        return 1 - self.cdf(y)

    def band(
        self, y: ArrayLike | None = None, *, alpha: float = 0.05, kind: str = "constant"
    ) -> pd.DataFrame:
        """Bands for the CDFs that hold in all groups together, indexed by group and y.

        The arguments are `DistributionResults.band`'s.
        """
        frames = self._build_bands(self._metadata, y, alpha, kind)
        return pd.concat(frames, keys=list(self._groups), names=list(self._columns))

    def quantile_band(self, q: ArrayLike | None = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """Bands for the quantiles, simultaneous over the groups and ``q`` (0.05 to 0.95)."""
        return self._build_curve_bands(self.quantile, "q", q, alpha)

    def lorenz_band(self, p: ArrayLike | None = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """Bands for the Lorenz curves, simultaneous over the groups and ``p`` (0.05 to 0.95)."""
        return self._build_curve_bands(self.lorenz, "p", p, alpha)

    def predict(self, newdata: Any, q: ArrayLike = (0.1, 0.5, 0.9)) -> pd.DataFrame:
        """`DistributionResults.predict`, for new rows that also have the group columns."""
        return self._predict_by_group(newdata, lambda res, rows: res.predict(rows, q))

    def predict_cdf(self, newdata: Any, y: ArrayLike) -> np.ndarray:
        """`DistributionResults.predict_cdf`, for new rows that also have the group columns."""
        return self._predict_by_group(
            newdata, lambda res, rows: pd.DataFrame(res.predict_cdf(rows, y), rows.index)
        ).to_numpy(copy=True)

    def _predict_by_group(
        self, newdata: Any, predict: Callable[[DistributionResults, pd.DataFrame], pd.DataFrame]
    ) -> pd.DataFrame:
        """Use each row's group, whose distribution gets the weight that the learners lack."""
        frame, reader = as_frame("newdata", newdata), self.overall._conditional.group_reader
        if reader is None or not len(frame):
            return predict(self.overall, frame)
        results = {res._group.number: res for res in self._groups.values() if res._group}
        position, numbers = pd.factorize(reader.read(frame, PreprocessingCounts()))
        splits = split_by_key(position, len(numbers))
        parts = [
            predict(results.get(number, self.overall), frame.take(rows))
            for number, rows in zip(numbers, splits, strict=True)
        ]
        return pd.concat(parts).take(np.concatenate(splits).argsort())

    def diagnostics(self) -> Diagnostics:
        """The covariates' balance within groups, and the learner's out-of-fold calibration."""
        return self.overall.diagnostics()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each group's mean, or an ordered response's median, with its counts.

        The columns are those of `Estimates.summary_frame`, then ``n_labeled``, ``n_unlabeled``
        and ``few_labels``, which marks the groups with too few labels for an interval.
        """
        results = self._groups.values()
        frame = self._estimate_center(self).summary_frame(alpha)
        return frame.assign(
            n_labeled=[res.n_labeled for res in results],
            n_unlabeled=[res.n_unlabeled for res in results],
            few_labels=[not has_intervals(res._semi_supervised) for res in results],
        )

    def summary(self, alpha: float = 0.05) -> Summary:
        """`summary_frame` as a table, after a row for all groups together."""
        overall = self._estimate_center(self.overall).summary_frame(alpha)
        title = f"{overall.index[0].capitalize()} of {self._metadata.response} by "
        frame = self.summary_frame(alpha).drop(columns=["n_unlabeled", "few_labels"])
        frame = pd.concat(
            [
                overall.assign(n_labeled=self.n_labeled).set_axis(["(overall)"]),
                frame.set_axis([format_label(level) for level in self._groups]),
            ]
        )
        header_rows = self._metadata.format_header_rows()
        header_rows.insert(2, ("Learner", self.overall._describe_learner()))
        return summaries.summarize_estimates(
            title + ", ".join(self._columns),
            header_rows,
            frame.rename(columns={"n_labeled": "labels"}),
            alpha,
            [*self.overall._describe_extrapolation(), *self._metadata.notes],
        )

    def plot(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        kind: str = "constant",
        label: str | None = None,
        color: Any = None,
    ) -> Axes:
        """Draw each group's CDF with its band, and return the axes.

        Over three groups get a panel each, and the first panel is returned. The arguments are
        `DistributionResults.plot`'s.
        """
        frames = self._build_bands(replace(self._metadata, levels=None), None, alpha, kind)
        frames = [trim_to_labels(frame, self._list_curves()) for frame in frames]
        named = {format_label(key): f for key, f in zip(self._groups, frames, strict=True)}
        style: dict[str, Any] = {"x_levels": self._metadata.levels, "label": label, "color": color}
        return bands.plot_bands(
            named, None, alpha, "cumulative probability", ax, steps=True, **style
        )

    def __repr__(self) -> str:
        return (
            f"<GroupedResults {self._metadata.formula[:60]!r} by {', '.join(self._columns)}: "
            f"{len(self._groups):,} groups, {self.n_labeled:,} labeled, "
            f"{self.n_unlabeled:,} unlabeled>"
        )

    @property
    def _index(self) -> pd.Index:
        return build_level_index(list(self._groups), self._columns)

    def _get_population(self) -> Functionals:
        return self.overall

    def _list_curves(self) -> list[CdfContrast]:
        return [CdfContrast((res._semi_supervised,)) for res in self._groups.values()]

    def _get_planning_member(self) -> DistributionResults:
        return self.overall

    def _estimate(
        self, compute: Compute, *, linear: bool = False, coded: bool = False
    ) -> Estimates:
        names, results = list(map(format_label, self._groups)), self._groups.values()
        semi_supervised = estimate_in_groups(compute, [r._semi_supervised for r in results], names)
        labeled_only = None
        if self.overall._labeled_only is not None:
            distributions = [res._labeled_only or res._semi_supervised for res in results]
            with warnings_enabled.set(False):  # they were issued above
                labeled_only = estimate_in_groups(compute, distributions, names)
        table = join_groups(semi_supervised, labeled_only, self._index, self._metadata)
        return replace(table, _coded=coded)

    def _estimate_center(self, results: Functionals) -> Estimates:
        levels = self._metadata.levels
        return results.mean() if levels is None or len(levels) == 2 else results.median()

    def _build_bands(
        self, metadata: FitMetadata, y: ArrayLike | None, alpha: float, kind: str
    ) -> list[pd.DataFrame]:
        return build_band_frames(self._list_curves(), metadata, y, alpha, kind)

    def _build_curve_bands(
        self, estimate: Callable[[Any], Estimates], name: str, given: ArrayLike | None, alpha: float
    ) -> pd.DataFrame:
        levels = resolve_levels(name, given)
        index = append_level(self._index, pd.Index(levels, name=name))
        return build_simultaneous_frame(estimate(levels), index, alpha)


def join_groups(
    semi_supervised: Sequence[LinearizedEstimates],
    labeled_only: Sequence[LinearizedEstimates] | None,
    index: pd.Index,
    metadata: FitMetadata,
    statistics: pd.Index | None = None,
) -> Estimates:
    """One table from each group's estimates, indexed by group, and by statistic if several.

    ``statistics`` labels each group's estimates; by default their names do.
    """
    names = semi_supervised[0].names
    row_names = tuple(f"{name}: {format_label(level)}" for level in index for name in names)
    title = f"{metadata.response} by {', '.join(map(str, index.names))}"
    if len(names) > 1:
        labels = pd.Index(names) if statistics is None else statistics
        index = append_level(index, labels.rename(STATISTIC))
    else:
        title = f"{names[0][:1].upper()}{names[0][1:]} of {title}"
    tables = [
        replace(LinearizedEstimates.join(parts), names=row_names)
        for parts in (semi_supervised, labeled_only)
        if parts is not None
    ]
    return Estimates(tables[0], tables[1] if labeled_only else None, metadata, title, _index=index)
