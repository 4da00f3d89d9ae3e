"""Kernel smoothing of the indicators ``y <= t``."""

from dataclasses import replace

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.learners.additive import Additive
from ssdist.learners.tabulated import TabulatedLearner
from ssdist.numerics.scaling import Standardizer
from ssdist.smoothing.bandwidth import choose_bandwidth
from ssdist.smoothing.binning import MAX_COVARIATES, bin_responses
from ssdist.smoothing.smoother import make_smoother

_MAX_BIN_COUNT = 1024
_TUNED_LEVELS = np.linspace(0.1, 0.9, 5)
_CELLS_PER_BANDWIDTH = 4  # table size against rounding error
_MAX_CELLS = 2**20  # along one column, so that three pack into one integer


class KernelSmoother(TabulatedLearner):
    """The Nadaraya-Watson estimate of the conditional CDF.

    Notes
    -----
    Constant columns are ignored. Up to three others, dummies included, are smoothed directly,
    each with its own bandwidth, so any interaction among them is captured. With more, kernels
    find no neighbors, and the one thing smoothed over is the location that `Additive` predicts.

    Bandwidths minimize the leave-one-out squared error of the indicators at five quantiles of
    the response. New rows are clipped to the training range and rounded to 1/4 bandwidth.

    Examples
    --------
    >>> import numpy as np
    >>> from ssdist.learners.kernel import KernelSmoother
    >>> generator = np.random.default_rng(0)
    >>> X = generator.uniform(-1, 1, size=(400, 2))
    >>> y = X[:, 0] * X[:, 1] + generator.normal(0, 0.05, size=400)
    >>> KernelSmoother().fit(X, y).cdf(np.array([[0.7, 0.7], [0.7, -0.7]]), np.zeros(1)).round(1)
    array([[0.],
           [1.]])
    """

    name = "kernel"

    def fit(self, X: Floats, y: Floats) -> KernelSmoother:
        """Fit to the training rows and return the learner."""
        X = np.asarray(X, dtype=float)
        self._y = np.array(y, dtype=float)
        self._standardizer = Standardizer.fit(X)
        is_wide = len(self._standardizer.columns) > MAX_COVARIATES
        self._index = Additive().fit(X, self._y) if is_wide else None
        Z = self._compute_coordinates(X) if self._index is None else self._index.held_out[:, None]

        indicators = self._compute_indicators(np.quantile(self._y, _TUNED_LEVELS))
        labels = bin_responses(Z, indicators).coarsen(_MAX_BIN_COUNT)
        h = choose_bandwidth("nw", labels)
        self._smoother = make_smoother("nw", labels, None, h)
        self._low = Z.min(axis=0)
        span = np.ptp(Z, axis=0)
        self._step = np.maximum(h / _CELLS_PER_BANDWIDTH, span / _MAX_CELLS)
        self._shape = (span / self._step + 1.5).astype(np.intp)
        return self

    def _compute_indicators(self, grid: Floats) -> Floats:
        return (self._y[:, None] <= grid).astype(float)

    def _compute_coordinates(self, X: Floats) -> Floats:
        if self._index is not None:
            return self._index.predict(X)[:, None]
        return self._standardizer(X) if len(self._standardizer.columns) else np.zeros((len(X), 1))

    def _assign_cells(self, X: Floats) -> Ints:
        position = (self._compute_coordinates(X) - self._low) / self._step + 0.5
        indices = np.clip(position, 0, self._shape - 1).astype(np.intp)
        return np.asarray(np.ravel_multi_index(tuple(indices.T), tuple(self._shape)))

    def _compute_table(self, cells: Ints, grid: Floats) -> Floats:
        centers = self._low + self._step * np.transpose(np.unravel_index(cells, self._shape))
        fractions = replace(self._smoother.labeled, y=self._compute_indicators(grid)).means
        return np.clip(self._smoother.apply(centers, fractions), 0, 1)
