"""The results of `ssdist.evaluate`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdist._checks import check_choice
from ssdist._types import Bools, Floats, Ints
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
    has_other_predictions,
)
from ssdist.inference.moments import estimate_class_proportions, estimate_from_moments
from ssdist.inference.tuning import TunedTable
from ssdist.numerics.keyed_sums import split_by_key
from ssdist.report import classes
from ssdist.results.domain_table import DomainTable
from ssdist.results.estimates import Estimates
from ssdist.results.leaderboard import Leaderboard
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


_LOSSES = ("brier", "bias", "mae", "rmse")

type Evaluator = ClassifierEvaluator | RegressorEvaluator


@dataclass(frozen=True)
class _SourceRows:
    """Where some rows are in the table that they were selected from, group by group.

    Attributes
    ----------
    statistics : (width,)
        The name of each of a group's rows; empty text after a transformation.
    tuned : TunedTable or None
        None if the estimates were not tuned, or were transformed since.
    """

    positions: Ints
    statistics: np.ndarray
    tuned: TunedTable | None

    @property
    def groups(self) -> Ints:
        return self.positions // len(self.statistics)

    @property
    def columns(self) -> Ints:
        return self.positions % len(self.statistics)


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
    _evaluator: Evaluator = field(kw_only=True)
    _rows: _SourceRows = field(kw_only=True)
    _overall: EvaluationResults | None = field(kw_only=True)  # None without groups

    @classmethod
    def from_table(cls, table: DomainTable[Any], evaluator: Evaluator) -> EvaluationResults:
        """Estimate the metrics. This is not part of the public interface."""
        parts = zip(evaluator.names, evaluator.estimate(table.semi_supervised[-1]), strict=True)
        rows = [(model, name) for model, part in parts for name in part.names]
        labels = pd.MultiIndex.from_tuples(rows, names=[_MODEL, STATISTIC])
        if len(evaluator.names) == 1:
            labels = labels.droplevel(0).rename(STATISTIC if table.groups else None)
        subject = ", ".join(evaluator.names) if len(evaluator.names) <= 3 else "the models"
        title = f"Metrics of {subject} against {table.metadata.response}"

        def compute(item: Any) -> LinearizedEstimates:
            return LinearizedEstimates.join(evaluator.estimate(item))

        return cls._build(table, evaluator, compute, labels, title, shares_weight=False)

    @property
    def groups(self) -> dict[Any, EvaluationResults]:
        """Each level's metrics, if there was a ``by=``."""
        results, level_count = {}, len(self._table.columns)
        parts = zip(
            self._table.split().items(),
            split_by_key(self._rows.groups, len(self._table.groups)),
            strict=True,
        )
        for (level, table), rows in parts:
            index = self._row_index[rows]
            if index.nlevels > level_count:
                index = index.droplevel(list(range(level_count)))
            metadata = replace(table.metadata, levels=None, fit_id=self._metadata.fit_id)
            if len(rows):
                part = replace(self, _overall=None)._take(rows, index)
                results[level] = replace(part, _table=table, _metadata=metadata)
        return results

    @property
    def overall(self) -> EvaluationResults:
        """The same metrics in all groups together."""
        return self if self._overall is None else self._overall

    @property
    def labeled_only(self) -> EvaluationResults:
        """The same results from the labels alone."""
        estimates: Any = super().labeled_only
        if estimates is self:
            return self
        return replace(
            estimates,
            _table=self._table.drop_unlabeled(),
            _rows=replace(self._rows, tuned=None),
            _overall=None if self._overall is None else self._overall.labeled_only,
        )

    def leaderboard(self, metric: str | None = None, alpha: float = 0.05) -> Leaderboard:
        """Each model's metric, interval and rank interval, best first within each group.

        With one model, the groups are ranked.

        Parameters
        ----------
        metric : str, optional
            By default the first one that has a best value: accuracy, AUC or MAE.
        alpha : float
            The error rate of each interval, and of all the rank intervals together.
        """
        statistics = self._rows.statistics[self._rows.columns]
        names = list(dict.fromkeys(statistics.tolist()))
        metric = next((x for x in names if x != "bias"), "bias") if metric is None else metric
        check_choice("metric", metric, names)
        selected: Any = self[metric] if len(names) > 1 else self
        blocks = [np.arange(len(selected))]
        if _MODEL in selected._row_index.names:
            blocks = [x for x in split_by_key(selected._rows.groups, 1) if len(x)]
        ranks = selected._rank_within(blocks, alpha, None)
        return Leaderboard._from_ranks(selected, ranks, blocks, metric, alpha)

    def transform(
        self, function: Callable[..., Any], name: str | Sequence[str] = "function"
    ) -> Estimates:
        """`Estimates.transform`. If each row gives one, ``overall`` and ``groups`` follow."""
        result = super().transform(function, name)
        if isinstance(result, EvaluationResults) or len(result) != len(self):
            return result
        return self._attach(result, lambda overall: overall.transform(function))

    def proportions(self) -> Estimates:
        """The proportion of each true class."""
        index = self._get_levels(STATISTIC if self._table.groups else self._metadata.response)
        if not len(index):
            raise ValueError("proportions() needs a categorical response")
        compute = partial(estimate_class_proportions, names=[""] * len(index))
        title = f"Proportions of {self._metadata.response}"
        compute = partial(estimate_from_moments, compute)
        return self._build(self._table, self._evaluator, compute, index, title, shares_weight=True)

    def per_class(self) -> Estimates:
        """The precision, recall and F1 of each class against the rest."""
        labels = append_level(self._get_levels("class"), pd.Index(CLASS_METRICS, name=STATISTIC))
        compute = partial(estimate_class_metrics, classes=list(range(len(labels) // 3)))
        return self._tabulate("counts", compute, labels, "Metrics of each class")

    def confusion(self, normalize: str = "all") -> Estimates:
        """The cells of the confusion matrix with their intervals, by true and predicted class.

        Any predictions outside the classes have the column ``"(other)"``.

        Parameters
        ----------
        normalize : {"all", "true", "pred"}
            Give fractions of all rows, of the true class, or of the predicted class.
        """
        check_choice("normalize", normalize, ("all", "true", "pred"))
        rows, columns = self._get_levels("true"), self._list_predictions()
        labels, shape = append_level(rows, columns), (len(rows), len(columns))
        compute = partial(estimate_confusion_cells, shape=shape, normalize=normalize)
        return self._tabulate("cells", compute, labels, "Confusion matrix")

    def confusion_matrix(self, normalize: str = "all") -> pd.DataFrame:
        """The estimates of `confusion`, with a column for each predicted class."""
        cells, columns = self.confusion(normalize).params, self._list_predictions()
        index = cells.index[:: len(columns)].droplevel(-1)
        return pd.DataFrame(cells.to_numpy().reshape(len(index), -1), index, columns)

    def plot_confusion(
        self, ax: Axes | None = None, *, normalize: str = "true", model: str | None = None
    ) -> Axes:
        """Draw the confusion matrix over all groups as a heat map, and return the axes.

        Parameters
        ----------
        ax : Axes, optional
        normalize : {"true", "pred", "all"}
            As in `confusion`.
        model : str, optional
            Which of several models; by default the first.
        """
        names = list(self._find_terms("cells"))
        model = names[0] if model is None else model
        check_choice("model", model, names)
        matrix = self.overall.confusion_matrix(normalize)
        matrix = matrix.loc[model] if matrix.index.nlevels > 1 else matrix
        return classes.plot_confusion(matrix, normalize, self._metadata.response, model, ax)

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
        table = self.overall.calibration(alpha)
        names = list(self._find_terms("calibration"))
        frames = {names[0] if label is None else label: table}
        if table.index.nlevels > 1:
            prefix = "" if label is None else f"{label}: "
            frames = {prefix + format_label(name): table.loc[name] for name in names}
        return classes.plot_calibration_curves(frames, alpha, ax, color=color)

    def __sub__(self, other: Estimates | ArrayLike) -> Estimates:
        difference, tuned = super().__sub__(other), self._rows.tuned
        if not isinstance(other, EvaluationResults) or other._rows.tuned is not tuned:
            return difference
        pairs = np.array(np.broadcast_arrays(self._rows.positions, other._rows.positions))
        return self._retune(difference, pairs)

    @classmethod
    def _build(
        cls,
        table: DomainTable[Any],
        evaluator: Evaluator,
        compute: Callable[[Any], LinearizedEstimates],
        labels: pd.Index,
        title: str,
        *,
        shares_weight: bool,
    ) -> EvaluationResults:
        """Tabulate and tune the estimates that ``labels`` name, in each group and overall."""
        estimates, tuned, overall = table.tabulate(compute, labels, title), None, None
        if estimates._labeled_only is not None and table.metadata.is_tuned:
            counts = np.array([group.labeled_count for group in table.groups] or [1], dtype=float)
            tuned = TunedTable(estimates._semi_supervised, estimates._labeled_only, counts)
            estimates = replace(estimates, _semi_supervised=tuned.tune(shares_weight=shares_weight))
        if table.groups:
            arguments = table.select(-1), evaluator, compute, labels, title
            overall = cls._build(*arguments, shares_weight=shares_weight)
        statistics = labels.get_level_values(-1).to_numpy(dtype=object)
        rows = _SourceRows(np.arange(len(estimates)), statistics, tuned)
        return cls(
            **vars(estimates), _table=table, _evaluator=evaluator, _rows=rows, _overall=overall
        )

    def _take(self, rows: Ints, index: pd.Index) -> EvaluationResults:
        selected: Any = super()._take(rows, index)
        source, overall = replace(self._rows, positions=self._rows.positions[rows]), self._overall
        if overall is not None:
            kept = np.flatnonzero(np.isin(overall._rows.positions, source.columns))
            labels = overall._row_index[kept]
            dropped = [name for name in labels.names if name not in index.names]
            labels = labels.droplevel(dropped) if len(dropped) < labels.nlevels else labels
            subject = overall._subject
            if labels.nlevels < overall._row_index.nlevels:
                removed = overall._row_index[kept].droplevel(labels.names).unique()
                subject = ", ".join(filter(None, [subject, *map(format_label, removed)]))
            overall = replace(overall._take(kept, labels), _subject=subject)
        return replace(selected, _rows=source, _overall=overall)

    def _transform_rows(self, function: Callable[..., Any], name: str | Sequence[str]) -> Estimates:
        result = super()._transform_rows(function, name)
        label = name if isinstance(name, str) else "function"
        return self._attach(result, lambda overall: overall._transform_rows(function, label))

    def _attach(self, result: Estimates, transform: Callable[[Any], Any]) -> Estimates:
        """``result``, which has a row for each of these, with ``transform`` of the overall rows."""
        try:
            overall = None if self._overall is None else transform(self._overall)
        except TypeError, IndexError:  # the function needs every group's row
            return result
        rows = _SourceRows(self._rows.positions, np.full(len(self._rows.statistics), ""), None)
        return replace(self, **vars(result), _rows=rows, _overall=overall)

    def _subtract(self, pairs: Ints, names: Sequence[str]) -> Estimates:
        tuned, groups = self._rows.tuned, self._rows.groups[pairs]
        if tuned is None or (groups[0] != groups[1]).any():
            return self._retune(super()._subtract(pairs, names), self._rows.positions[pairs])
        parts = tuned.subtract(self._rows.positions[pairs], names, self._metadata.seed)
        return Estimates(*parts, self._metadata)

    def _retune(self, differences: Estimates, pairs: Ints) -> Estimates:
        """Replace the differences within a group by ones that are tuned as differences."""
        tuned, plain = self._rows.tuned, differences._semi_supervised
        groups = pairs // len(self._rows.statistics)
        within = np.flatnonzero(groups[0] == groups[1])
        if tuned is None or not len(within):
            return differences
        retuned, _ = tuned.subtract(
            pairs[:, within], np.take(plain.names, within).tolist(), self._metadata.seed
        )
        order = np.arange(len(plain.values))
        order[within] = len(order) + np.arange(len(within))
        return replace(
            differences, _semi_supervised=LinearizedEstimates.join([plain, retuned]).take(order)
        )

    def _rank_within(
        self, blocks: Sequence[Ints], alpha: float, ascending: Bools | bool | None
    ) -> pd.DataFrame:
        if ascending is not None:
            return super()._rank_within(blocks, alpha, ascending)
        statistics = self._rows.statistics[self._rows.columns]
        estimates: Estimates = self
        if (is_bias := statistics == "bias").any():  # the best is the nearest to 0
            rows, seed = np.arange(len(self))[None], self._metadata.seed
            estimates = self._derive(
                lambda part: part.combine(_fold_rows, rows, part.names, seed, constants=[is_bias])
            )
        ranks = Estimates._rank_within(estimates, blocks, alpha, np.isin(statistics, _LOSSES))
        return ranks.set_axis(self._row_index)

    def _list_predictions(self) -> pd.Index:
        levels, overall = self._get_levels("predicted"), self._table.semi_supervised[-1]
        terms = self._find_terms("cells").values()
        has_others = any(has_other_predictions(overall, term) for term in terms)
        return levels.astype(object).insert(len(levels), "(other)") if has_others else levels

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

        arguments = partial(estimate_from_moments, compute_all), labels, title
        return self._build(self._table, self._evaluator, *arguments, shares_weight=kind != "counts")


def _fold_rows(values: Floats, is_folded: Bools) -> Floats:
    return np.where(is_folded, np.abs(values), values)
