"""The results of `ssdist.evaluate`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssdist._checks import check_choice
from ssdist.estimands.classes import MAX_CONFUSION_CLASS_COUNT, MAX_CONFUSION_SIZE
from ssdist.estimands.metrics import CALIBRATION_EDGES
from ssdist.estimands.moments import Moments
from ssdist.inference.evaluation import ClassifierEvaluator, RegressorEvaluator
from ssdist.inference.linearized import LinearizedEstimates
from ssdist.inference.metrics import (
    CLASS_METRICS,
    describe_calibration_bins,
    estimate_calibration,
    estimate_class_metrics,
    estimate_confusion_cells,
)
from ssdist.inference.moments import estimate_class_proportions, estimate_from_moments
from ssdist.report import classes
from ssdist.results.domain_table import DomainTable
from ssdist.results.estimates import Estimates
from ssdist.results.row_index import STATISTIC, append_level, format_label
lazy from ssdist.report.plots import Axes

_MODEL = "model"
_REQUIREMENTS = {
    "counts": "a categorical response and prediction=",
    "cells": (
        f"a categorical response, prediction=, at most {MAX_CONFUSION_CLASS_COUNT} classes, and "
        f"at most {MAX_CONFUSION_SIZE:,} labels times cells; per_class() has no limit"
    ),
    "calibration": "a categorical response, and a score= that is a probability",
}


@dataclass(frozen=True, eq=False, repr=False)
class EvaluationResults(Estimates):
    """The metrics of one or more models: `Estimates`, indexed by group, model and metric.

    The index leaves out the group without ``by=``, and the model if there is one. Any level
    selects rows, so ``res["f1"].rank()`` ranks the models or the groups.

    Examples
    --------
    >>> import ssdist
    >>> df = ssdist.datasets.diamonds(n_labeled=400)
    >>> df["truth"] = (df["price"] > 4000).where(df["price"].notna())
    >>> df["large"], df["long"] = df["carat"] > 0.9, df["x"] > 5.5
    >>> res = ssdist.evaluate("truth ~ carat", df, prediction=["large", "long"])
    >>> res["f1"].rank()["upper"].tolist()
    [1, 2]
    >>> res.confusion_matrix().loc["large"].shape
    (2, 2)
    """

    _table: DomainTable[Any] = field(kw_only=True)
    _evaluator: ClassifierEvaluator | RegressorEvaluator = field(kw_only=True)

    @classmethod
    def from_table(
        cls, table: DomainTable[Any], evaluator: ClassifierEvaluator | RegressorEvaluator
    ) -> EvaluationResults:
        """Estimate the metrics. This is not part of the public interface."""
        parts = zip(evaluator.names, evaluator.estimate(table.semi_supervised[-1]), strict=True)
        rows = [(model, name) for model, part in parts for name in part.names]
        labels = pd.MultiIndex.from_tuples(rows, names=[_MODEL, STATISTIC])
        if len(evaluator.names) == 1:
            labels = labels.droplevel(0).rename(STATISTIC if table.groups else None)
        subject = ", ".join(evaluator.names) if len(evaluator.names) <= 3 else "the models"
        title = f"Metrics of {subject} against {table.metadata.response}"
        estimates = table.tabulate(
            lambda item: LinearizedEstimates.join(evaluator.estimate(item)), labels, title
        )
        return cls(**vars(estimates), _table=table, _evaluator=evaluator)

    @property
    def groups(self) -> dict[Any, EvaluationResults]:
        """Each level's metrics, if there was a ``by=``."""
        parts = self._table.split()
        return {level: self.from_table(part, self._evaluator) for level, part in parts.items()}

    @property
    def overall(self) -> EvaluationResults:
        """The metrics in all groups together."""
        return self.from_table(self._table.select(-1), self._evaluator)

    @property
    def labeled_only(self) -> EvaluationResults:
        """The same results from the labels alone."""
        estimates: Any = super().labeled_only
        return (
            estimates
            if estimates is self
            else replace(estimates, _table=self._table.drop_unlabeled())
        )

    def proportions(self) -> Estimates:
        """The proportion of each true class."""
        index = self._get_levels(STATISTIC if self._table.groups else self._metadata.response)
        if not len(index):
            raise ValueError("proportions() needs a categorical response")
        compute = partial(estimate_class_proportions, names=[""] * len(index))
        title = f"Proportions of {self._metadata.response}"
        return self._table.tabulate(partial(estimate_from_moments, compute), index, title)

    def per_class(self) -> Estimates:
        """The precision, recall and F1 of each class against the rest."""
        labels = append_level(self._get_levels("class"), pd.Index(CLASS_METRICS, name=STATISTIC))
        compute = partial(estimate_class_metrics, classes=list(range(len(labels) // 3)))
        return self._tabulate("counts", compute, labels, "Metrics of each class")

    def confusion(self, normalize: str = "all") -> Estimates:
        """The cells of the confusion matrix with their intervals, by true and predicted class.

        Parameters
        ----------
        normalize : {"all", "true", "pred"}
            Give fractions of all rows, of the true class, or of the predicted class.
        """
        check_choice("normalize", normalize, ("all", "true", "pred"))
        labels = append_level(self._get_levels("true"), self._get_levels("predicted"))
        compute = partial(estimate_confusion_cells, names=[""] * len(labels), normalize=normalize)
        return self._tabulate("cells", compute, labels, "Confusion matrix")

    def confusion_matrix(self, normalize: str = "all") -> pd.DataFrame:
        """The estimates of `confusion`, with a column for each predicted class."""
        cells, columns = self.confusion(normalize).params, self._get_levels("predicted")
        index = cells.index[:: len(columns)].droplevel(-1)
        return pd.DataFrame(cells.to_numpy().reshape(len(index), -1), index, columns)

    def calibration(self, alpha: float = 0.05) -> pd.DataFrame:
        """The calibration curve, with a row for each tenth of the score's range that has rows.

        With a score for each class, it is the curve of the highest score.

        Returns
        -------
        DataFrame
            The bin's mean score ``predicted``, the frequency ``observed`` with its limits
            ``lower`` and ``upper``, and the ``fraction`` of all rows that it holds.
        """
        labels = pd.IntervalIndex.from_breaks(CALIBRATION_EDGES.round(1), name="bin")
        observed = self._tabulate("calibration", estimate_calibration, labels, "Calibration")
        bins = [
            describe_calibration_bins(moments, term)
            for moments in self._table.list_items()
            for term in self._find_terms("calibration").values()
        ]
        fraction, predicted = np.hstack(bins)
        frame = observed.conf_int(alpha).assign(fraction=fraction)
        frame.insert(0, "observed", observed.params.to_numpy())
        frame.insert(0, "predicted", predicted)
        return frame[(fraction > 0) & frame["observed"].notna()]

    def plot_calibration(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        label: str | None = None,
        color: Any = None,
    ) -> Axes:
        """Draw each model's calibration curve over all groups, and return the axes.

        The arguments are `DistributionResults.plot`'s.
        """
        table = (self.overall if self._table.groups else self).calibration(alpha)
        names = list(self._find_terms("calibration"))
        frames = {names[0] if label is None else label: table}
        if table.index.nlevels > 1:
            prefix = "" if label is None else f"{label}: "
            frames = {prefix + format_label(name): table.loc[name] for name in names}
        return classes.plot_calibration_curves(frames, alpha, ax, color=color)

    def _get_levels(self, name: str) -> pd.Index:
        return pd.Index(self._table.metadata.levels or (), name=name, tupleize_cols=False)

    def _find_terms(self, kind: str) -> dict[str, int]:
        """The index of this kind of term, for each model that has one."""
        classifiers = getattr(self._evaluator, "classifiers", ())
        terms = {model.name: model.indices[kind] for model in classifiers if kind in model.indices}
        if not terms:
            raise ValueError(f"this needs {_REQUIREMENTS[kind]}")
        return terms

    def _tabulate(
        self,
        kind: str,
        compute: Callable[[Moments, int], LinearizedEstimates],
        labels: pd.Index,
        title: str,
    ) -> Estimates:
        terms = self._find_terms(kind)
        if len(self._evaluator.names) > 1:
            labels = append_level(pd.Index(list(terms), name=_MODEL), labels)

        def compute_all(moments: Moments) -> LinearizedEstimates:
            return LinearizedEstimates.join([compute(moments, term) for term in terms.values()])

        return self._table.tabulate(partial(estimate_from_moments, compute_all), labels, title)
