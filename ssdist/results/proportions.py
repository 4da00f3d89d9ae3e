"""The chi-square test and the bar plot, for any result that has class proportions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdist._types import Floats
from ssdist.data.classes import encode_classes
from ssdist.data.values import format_examples
from ssdist.estimands.distribution import Distribution
from ssdist.inference.chi_square import (
    has_wilson_intervals,
    run_goodness_of_fit_test,
    run_homogeneity_test,
)
from ssdist.report.classes import plot_proportions
from ssdist.results.estimates import Estimates
from ssdist.results.hypothesis_test import HypothesisTest
from ssdist.results.metadata import FitMetadata
from ssdist.results.row_index import STATISTIC, append_level, format_label
lazy from ssdist.report.plots import Axes

_MAX_VALUE_COUNT = 50
_SUM_TOLERANCE = 0.011  # of published proportions, which are rounded


class ProportionMethods:
    """Methods that follow from ``proportions()``, and from ``groups`` where there are any."""

    _metadata: FitMetadata

    def proportions(self) -> Estimates:
        raise NotImplementedError

    def chisquare(self, p: ArrayLike | Mapping[Any, float] | None = None) -> HypothesisTest:
        """Pearson's chi-square test, corrected for the design and for the unlabeled rows.

        With groups, the null is that all have the same proportions. Groups with too few labels
        for an interval are left out.

        Parameters
        ----------
        p : mapping, Series or array_like, optional
            Without groups: the null proportion of each class, by name or in the order of
            `proportions`. By default they are equal.
        """
        name, groups = self._metadata.response, getattr(self, "groups", None)
        if groups is None:
            return _test_goodness_of_fit(self.proportions(), p, name)
        if p is not None:
            raise ValueError(
                "with groups, chisquare() tests that they are alike and takes no p; to test "
                "given proportions, call it on one of .groups or on .overall"
            )
        return _test_homogeneity([result.proportions() for result in groups.values()], name)

    def plot_proportions(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        label: str | None = None,
        color: Any = None,
    ) -> Axes:
        """Draw a bar with its interval for each class, and return the axes.

        Up to four groups are drawn side by side, and more as one stacked bar each. The
        arguments are `DistributionResults.plot`'s.
        """
        groups, baseline = getattr(self, "groups", None), None
        if groups is None:
            estimates = self.proportions()
            if label is None and estimates.labeled_only is not estimates:
                label, baseline = "semi-supervised", estimates.labeled_only.summary_frame(alpha)
            frames = {"estimate" if label is None else label: estimates.summary_frame(alpha)}
        else:
            prefix = "" if label is None else f"{label}: "
            frames = {
                prefix + format_label(level): result.proportions().summary_frame(alpha)
                for level, result in groups.items()
            }
        return plot_proportions(frames, baseline, alpha, ax, color=color)


def list_classes(metadata: FitMetadata, population: Distribution) -> tuple[pd.Index, Floats]:
    """A discrete response's levels or values, and the numbers that represent them."""
    if metadata.levels is not None:
        classes = pd.Index(metadata.levels, name=metadata.response, tupleize_cols=False)
        return classes, np.arange(len(classes), dtype=float)
    values = population.values[population.support.mass > 0]
    if len(values) > _MAX_VALUE_COUNT:
        raise ValueError(
            f"proportions need a response with at most {_MAX_VALUE_COUNT} values, and "
            f"{metadata.response!r} has {len(values):,}; use probability(lower, upper)"
        )
    values = np.union1d(population.values, [0, 1] * is_binary(population))
    is_whole = (values % 1 == 0).all() and np.abs(values).max() < 2**53
    return pd.Index(values.astype(int) if is_whole else values, name=metadata.response), values


def is_binary(distribution: Distribution) -> bool:
    """Whether the response is known or seen to be 0 or 1."""
    is_bounded = distribution.bounds == (0, 1)
    return is_bounded and bool(np.isin(distribution.values, (0, 1)).all())


def index_by_class(estimates: Estimates, classes: pd.Index) -> Estimates:
    """Replace the names of the classes with their levels."""
    index, title = estimates._index, f"Proportions of {classes.name}"
    if index is not None and len(classes) > 1:
        index = append_level(index[:: len(classes)].droplevel(-1), classes.rename(STATISTIC))
    elif index is None and len(estimates) == len(classes):
        index = classes
    if estimates._title != "Estimates":
        title += estimates._title.removeprefix(str(classes.name))
    return replace(
        estimates, _index=index, _title=title, _metadata=replace(estimates._metadata, levels=None)
    )


def _test_goodness_of_fit(estimates: Estimates, p: Any, response: str) -> HypothesisTest:
    null = _read_null_proportions(p, estimates.params.index.tolist())
    if not has_wilson_intervals(estimates._semi_supervised):
        raise ValueError(f"{estimates._metadata.n_labeled} labels are too few for a test")
    statistic, pvalue, df = run_goodness_of_fit_test(estimates._semi_supervised, null)
    baseline = estimates.labeled_only
    return HypothesisTest(
        "Chi-square test of goodness of fit",
        statistic,
        pvalue,
        f"the classes of {response} have {'equal' if p is None else 'the given'} proportions",
        "some proportion differs",
        None if baseline is estimates else _test_goodness_of_fit(baseline, p, response),
        {"df": df},
    )


def _test_homogeneity(groups: list[Estimates], response: str) -> HypothesisTest:
    usable = [group for group in groups if has_wilson_intervals(group._semi_supervised)]
    sizes = np.array([group._metadata.n_labeled for group in usable], dtype=float)
    statistic, pvalue, df = run_homogeneity_test([g._semi_supervised for g in usable], sizes)
    baselines = [group.labeled_only for group in groups]
    subject = f"all {len(groups):,} groups"
    if len(usable) < len(groups):
        subject = f"the {len(usable):,} of {len(groups):,} groups that have enough labels"
    return HypothesisTest(
        "Chi-square test of homogeneity",
        statistic,
        pvalue,
        f"{response} has the same proportions in {subject}",
        "some proportion differs between groups",
        None if baselines[0] is groups[0] else _test_homogeneity(baselines, response),
        {"df": df},
    )


def _read_null_proportions(p: Any, levels: list[Any]) -> Floats:
    """The proportions in the order of ``levels``, and then those of any other classes."""
    if isinstance(p, Mapping | pd.Series):
        given = pd.Series(p, dtype=float)
        codes = encode_classes(levels, given.index.tolist())
        if sorted(codes[codes >= 0]) != list(range(len(levels))):
            missing = [level for code, level in enumerate(levels) if (codes == code).sum() != 1]
            raise ValueError(
                f"p must have one entry for each class; see {format_examples(missing)}"
            )
        null = given.to_numpy()[np.argsort(np.where(codes < 0, len(levels), codes), kind="stable")]
    else:
        null = np.full(len(levels), 1 / len(levels)) if p is None else np.asarray(p, dtype=float)
        if null.shape != (len(levels),):
            raise ValueError(
                f"p must have one entry for each of the {len(levels)} classes "
                f"{format_examples(levels)}; got shape {null.shape}"
            )
    if len(null) < 2 or not ((null > 0).all() and abs(null.sum() - 1) <= _SUM_TOLERANCE):
        raise ValueError(
            f"p must be two or more positive proportions with a sum of 1; got "
            f"{format_examples(null.tolist())} with a sum of {null.sum():g}"
        )
    return null / null.sum()
