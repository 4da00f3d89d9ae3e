"""The part of the CDF's control variate that extrapolates: a few covariates, used linearly.

It is the same in every fold. Its coefficients are fitted after the pass over the pool, on all
labels, as in the regression estimator: cross-fitted slopes lose precision on skewed covariates.
"""

from dataclasses import dataclass, replace

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.estimands.log_linear import LogLinearModel
from ssdist.estimands.tail_model import TailHistogram
from ssdist.numerics.descriptive import compute_centered_ranks
from ssdist.numerics.scaling import Standardizer
from ssdist.numerics.selection import select_columns

# More columns follow more of the response, and cost time on every unlabeled row and about 1/n of
# the variance each. The working model already covers dense signals (benchmarks/skewed.py).
_MAX_COLUMN_COUNT = 8
_MIN_ROWS_PER_COLUMN = 10
_MAX_SELECTION_ROW_COUNT = 2000
_MIN_F_STATISTIC = 2.0  # for a single covariate: Akaike's criterion
# How many times the extreme label's distance a covariate may gain, before the factors for the fit.
# A larger value follows heavier tails (benchmarks/skewed.py), and risks more where the relation
# changes there (benchmarks/corpus.py).
_LIMIT_FACTOR = 10
_RIDGE_PENALTY = 1e-12


@dataclass(frozen=True)
class LinearControl:
    """A histogram of the linear prediction in each long tail, then the standardized covariates.

    Attributes
    ----------
    log_linear : LogLinearModel or None
        If there is one, the covariates are moved along ``slopes``, toward its prediction.
    slopes : (columns,)
        The least-squares slopes of the response on the standardized covariates.
    """

    log_linear: LogLinearModel | None
    standardizer: Standardizer
    slopes: Floats
    histograms: tuple[TailHistogram, ...]

    @classmethod
    def from_labels(
        cls, X: Floats, y: Floats, group: Ints, bounds: tuple[float, float]
    ) -> LinearControl | None:
        """Select among the columns that vary within a group. Return None if none predicts ``y``."""
        step = -(-len(y) // _MAX_SELECTION_ROW_COUNT)
        columns = _select_columns(X[::step], y[::step], group[::step])
        standardizer = Standardizer.fit(X[:, columns])
        if not len(standardizer.columns):
            return None
        standardizer = replace(standardizer, columns=columns[standardizer.columns])
        Z = standardizer(X)
        slopes, residuals = _fit_least_squares(Z, y)
        log_linear = LogLinearModel.from_labels(X[:, standardizer.columns], y, residuals)
        prediction = Z @ slopes
        if log_linear:
            prediction += log_linear.weight * (log_linear.held_out - prediction)
        residual_ratio = float((y - prediction).std() / y.std())
        # Large slopes that cancel on the labels, as in a ratio of two sizes, do not beyond them.
        net_fraction = (Z @ slopes).std() / max(np.linalg.norm(slopes), 1e-300)
        strength = _correlate_winsorized(Z, y) * min(net_fraction, 1) ** 2
        multiples = 1 + _LIMIT_FACTOR * strength**4 / max(residual_ratio, 1e-12)
        low, high = _compute_limits(X[:, standardizer.columns], multiples)
        if len(slopes) == 1 and slopes[0] and not log_linear:
            # Beyond the labels, the line stops where it reaches the response's bounds.
            ends = np.sort((np.array(bounds) - y.mean()) / slopes[0])
            start, stop = (standardizer.center + standardizer.scale * end for end in ends)
            low = np.clip(start, low, standardizer.low)
            high = np.clip(stop, standardizer.high, high)
        histograms = TailHistogram.find_long_tails(prediction, y, residual_ratio)
        return cls(log_linear, replace(standardizer, low=low, high=high), slopes, histograms)

    def evaluate(self, X: Floats, training_rows: Ints | None = None) -> Floats:
        """The control variate on each row, (rows, width); held out on the ``training_rows``."""
        Z = self._compute_covariates(X, training_rows)
        return np.hstack([*(h.evaluate(Z.dot(self.slopes)) for h in self.histograms), Z])

    def aggregate(self, X: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """``weights @ evaluate(X)``, and the standardized covariates."""
        Z = self._compute_covariates(X, None)
        totals = [h.aggregate(Z.dot(self.slopes), weights) for h in self.histograms]
        return np.concatenate([*totals, weights @ Z]), Z

    def _compute_covariates(self, X: Floats, training_rows: Ints | None) -> Floats:
        Z = self.standardizer(X)
        if self.log_linear:
            prediction = self.log_linear.predict(
                self.standardizer.center + self.standardizer.scale * Z
            )
            if training_rows is not None:
                prediction[training_rows] = self.log_linear.held_out
            change = self.log_linear.weight * (prediction - Z @ self.slopes)
            Z += np.outer(change, self.slopes / (self.slopes @ self.slopes))
        return Z


def _fit_least_squares(Z: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The slopes and the residuals of ``y`` on the standardized columns ``Z``."""
    centered = y - y.mean()
    gram = Z.T @ Z + _RIDGE_PENALTY * len(y) * np.eye(Z.shape[1])
    slopes = np.linalg.solve(gram, centered @ Z)
    return slopes, centered - Z @ slopes


def _select_columns(X: Floats, y: Floats, group: Ints) -> Ints:
    """The columns that predict the response's ranks, or else its winsorized values.

    No single extreme label can select a column. Ranks alone would miss a covariate that scales a
    response that is mostly 0, such as an audit's errors.
    """
    _, first, position = np.unique(group, return_index=True, return_inverse=True)
    winsorized = _winsorize(X)
    is_eligible = (X[first[position]] != X).any(axis=0) & (np.ptp(winsorized, axis=0) > 0)
    eligible = np.flatnonzero(is_eligible)
    if not len(eligible):
        return eligible
    ranks = np.array([compute_centered_ranks(X[:, column]) for column in eligible]).T
    selected = _select_stepwise(ranks, compute_centered_ranks(y))
    if len(selected) < len(eligible):
        others = _select_stepwise(winsorized[:, eligible], _winsorize(y))
        selected = np.append(selected, others[~np.isin(others, selected)])
    max_count = np.clip(len(y) // _MIN_ROWS_PER_COLUMN, 1, _MAX_COLUMN_COUNT)
    return eligible[selected[:max_count]]


def _select_stepwise(X: Floats, y: Floats) -> Ints:
    """The selected columns, strongest first, so that results do not depend on their order."""
    if not np.ptp(y):
        return np.arange(0)
    Z = X - X.mean(axis=0)
    y = (y - y.mean()) / np.ptp(y)
    Z /= np.linalg.norm(Z, axis=0)
    if Z.shape[1] == 1:
        explained = (y @ Z) ** 2
        return np.flatnonzero(explained * (len(y) - 2) > _MIN_F_STATISTIC * (y @ y - explained))
    selected = select_columns(Z, y)
    return selected[np.argsort(-np.abs(np.linalg.lstsq(Z[:, selected], y)[0]))]


def _winsorize(values: Floats) -> Floats:
    """Clip each column to its third smallest and third largest value."""
    ordered = np.sort(values, axis=0)
    rank = min(2, (len(values) - 1) // 2)
    return np.clip(values, ordered[rank], ordered[-1 - rank])


def _correlate_winsorized(Z: Floats, y: Floats) -> Floats:
    """Each column's correlation with ``y``, which no single label decides."""
    columns = _winsorize(np.column_stack([y / y.std(), Z]))
    columns -= columns.mean(axis=0)
    columns /= np.linalg.norm(columns, axis=0) + 1e-300
    return columns[:, 0] @ columns[:, 1:]


def _compute_limits(X: Floats, multiples: Floats) -> tuple[Floats, Floats]:
    """Limits ``multiples`` times as far from each column's median as its extreme labels."""
    median = np.median(X, axis=0)
    extreme = np.maximum([median - X.min(axis=0), X.max(axis=0) - median], X.std(axis=0))
    below, above = extreme * multiples
    return median - below, median + above
