"""The results of `ssdist.fit` and `ssdist.compare` for a response with unordered classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssdist.estimands.moments import MomentFit, Moments
from ssdist.estimation.calibration import compute_calibration_table
from ssdist.estimation.groups import Group
from ssdist.inference.linearized import LinearizedEstimates
from ssdist.inference.moments import estimate_class_proportions, estimate_from_moments
from ssdist.report import summaries
from ssdist.report.numbers import format_number, format_pvalue
from ssdist.results.diagnostics import Diagnostics
from ssdist.results.domain_table import DomainTable
from ssdist.results.estimates import Estimates
from ssdist.results.metadata import FitMetadata
from ssdist.results.proportions import ProportionMethods
from ssdist.results.row_index import STATISTIC, append_level, format_label
lazy from ssdist.report.tables import Summary


def build_moment_table(
    fits: Sequence[MomentFit],
    groups: Sequence[Group],
    columns: Sequence[str],
    metadata: FitMetadata,
) -> DomainTable[Moments]:
    """The table of each group's fit, and last the overall one."""
    is_adjusted = any(fit.semi_supervised.means.unlabeled_count for fit in fits)
    labeled_only = [fit.labeled_only for fit in fits] if is_adjusted else None
    semi_supervised = [fit.semi_supervised for fit in fits]
    return DomainTable(semi_supervised, labeled_only, groups, columns, metadata)


@dataclass(frozen=True, eq=False, repr=False)
class CategoricalResults(ProportionMethods):
    """The proportions of three or more unordered classes, in each group if there are any.

    Examples
    --------
    >>> import ssdist
    >>> df = ssdist.datasets.diamonds(n_labeled=400)
    >>> df["grade"] = df["cut"].astype(str).where(df["price"].notna())
    >>> res = ssdist.fit("grade ~ depth + table", df)
    >>> res.proportions().params.index.tolist()
    ['Fair', 'Good', 'Ideal', 'Premium', 'Very Good']
    >>> res.effective_n > 500, res.chisquare().pvalue < 0.001
    (True, True)
    """

    _table: DomainTable[Moments]
    _stack: dict[str, float]

    @property
    def n_labeled(self) -> int:
        """The number of labeled rows."""
        return self._metadata.n_labeled

    @property
    def n_unlabeled(self) -> int:
        """The number of unlabeled rows."""
        return self._metadata.n_unlabeled

    @property
    def groups(self) -> dict[Any, CategoricalResults]:
        """Each level's results. With several ``by`` columns, a level is a tuple."""
        parts = self._table.split()
        return {level: CategoricalResults(part, self._stack) for level, part in parts.items()}

    @property
    def overall(self) -> CategoricalResults:
        """The results in all groups together."""
        return CategoricalResults(self._table.select(-1), self._stack)

    @property
    def labeled_only(self) -> CategoricalResults:
        """The same results without the unlabeled rows."""
        return replace(self, _table=self._table.drop_unlabeled(), _stack={})

    @property
    def learner_weights(self) -> pd.Series:
        """Each learner's weight in the working model. All 0 means the labels alone."""
        return pd.Series(self._stack, dtype=float, name="weight")

    @property
    def effective_n(self) -> float:
        """How many labels alone would give the overall proportions the same total variance."""
        estimates = self.overall.proportions()
        variance, baseline = ((part.bse**2).sum() for part in (estimates, estimates.labeled_only))
        ratio = variance / baseline if baseline > 0 else 1
        if self._metadata.design.is_finite:  # the labels' variance is proportional to 1/n - 1/N
            ratio += (1 - ratio) * self.n_labeled / (self.n_labeled + self.n_unlabeled)
        return float(self.n_labeled / max(ratio, 1e-12))

    def proportions(self) -> Estimates:
        """Each class's proportion, indexed by its level, and first by group if there are any."""
        name = STATISTIC if self._table.groups else self._metadata.response
        title = f"Proportions of {self._metadata.response}"
        return self._table.tabulate(self._estimate_proportions, self._levels.rename(name), title)

    def diagnostics(self) -> Diagnostics:
        """The covariates' balance, and the calibration of the cumulative class probabilities."""
        moments = self._table.semi_supervised[-1]
        cumulative = moments.b.cumsum(axis=1)[:, :-1]
        knots = np.arange(cumulative.shape[1]) + 0.5
        calibration = compute_calibration_table(moments.g.argmax(axis=1), knots, cumulative)
        return Diagnostics(self._metadata, calibration)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The table of `summary`, with the columns of `Estimates.summary_frame`."""
        return self.proportions().summary_frame(alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The proportions, beside what the labels alone give."""
        estimates, metadata = self.proportions(), self._metadata
        facts = metadata.format_header_rows()
        learner = summaries.describe_stack(self._stack, metadata.folds, "the labels' frequencies")
        facts.insert(2, ("Learner", learner))
        closing = []
        if self._table.groups:
            closing = self._describe_test()
        elif self.n_unlabeled:
            closing = [summaries.format_effective_n(self.n_labeled, self.effective_n)]
        frame = estimates.summary_frame(alpha)
        frame.index.names = [*frame.index.names[:-1], metadata.response]
        return summaries.summarize_estimates(
            estimates._title, facts, frame, alpha, metadata.notes, closing
        )

    plot = ProportionMethods.plot_proportions

    def __repr__(self) -> str:
        groups = f"{len(self._table.groups):,} groups, " * bool(self._table.groups)
        return (
            f"<{type(self).__name__} {self._metadata.formula[:60]!r}: {len(self._levels)} classes, "
            f"{groups}{self.n_labeled:,} labeled, {self.n_unlabeled:,} unlabeled>"
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("mean", "median", "quantile", "cdf", "band", "std", "var", "probability"):
            raise AttributeError(
                f"the classes of {self._metadata.response!r} have no order, so there is no "
                f"{name}; use proportions(), or make the response an ordered categorical"
            )
        return object.__getattribute__(self, name)

    @property
    def _metadata(self) -> FitMetadata:  # type: ignore[override]
        return self._table.metadata

    @property
    def _levels(self) -> pd.Index:
        return pd.Index(self._metadata.levels or (), tupleize_cols=False)

    def _estimate_proportions(self, moments: Moments) -> LinearizedEstimates:
        names = [""] * len(self._metadata.levels or ())
        return estimate_from_moments(partial(estimate_class_proportions, names=names), moments)

    def _describe_test(self) -> list[tuple[str, str]]:
        if len(self._table.groups) * len(self._levels) > 1000:  # the test would slow the summary
            return []
        test = self.chisquare()
        verdict = f"chi-square {format_number(test.statistic, 3)}, p {format_pvalue(test.pvalue)}"
        if test.labeled_only is not None:
            verdict += f" (labels only: p {format_pvalue(test.labeled_only.pvalue)})"
        return [("Equal in all groups", verdict)]


@dataclass(frozen=True, eq=False, repr=False)
class CategoricalComparison(CategoricalResults):
    """Differences in class proportions between groups: each level minus the reference.

    Examples
    --------
    >>> import ssdist
    >>> df = ssdist.datasets.diamonds(n_labeled=400)
    >>> df["grade"] = df["cut"].astype(str).where(df["price"].notna())
    >>> res = ssdist.compare("grade ~ depth + table", df.assign(big=df["carat"] > 1), group="big")
    >>> float(res.proportions()["Ideal"]) < 0
    True
    """

    def proportions(self) -> Estimates:
        """The differences, indexed by class, and first by contrast if there are several."""
        by_group, levels = super().proportions(), self._levels
        reference, *others = (format_label(group.level) for group in self._table.groups)
        contrasts = pd.Index([f"{other} - {reference}" for other in others], name="contrast")
        index = levels.rename(self._metadata.response)
        if len(others) > 1:
            index = append_level(contrasts, levels.rename(STATISTIC))
        rows = np.arange(len(index))
        pairs, names = (
            np.array([len(levels) + rows, rows % len(levels)]),
            [*map(format_label, index)],
        )
        differences = by_group._map(
            lambda part: part.combine(np.subtract, pairs, names, self._metadata.seed)
        )
        subject = contrasts[0] if len(others) == 1 else f"each level - {reference}"
        return replace(
            differences, _title=f"{by_group._title}: {subject}", _tested=True, _index=index
        )
