"""A distributional random forest on scikit-learn's trees."""

from collections.abc import Iterator
from typing import Any

import numpy as np
lazy from sklearn import config_context
lazy from sklearn.tree import DecisionTreeRegressor

from ssdist._checks import check_count
from ssdist._types import Floats, Ints
from ssdist.learners.base import BaseLearner
from ssdist.numerics.descriptive import compute_centered_ranks
from ssdist.numerics.scaling import Standardizer

# These trade fit time against effective_n. benchmarks/paper.py sets them.
_EMBEDDING_DIMENSION = 6
_MAX_TREE_ROWS = 20_000


class Forest(BaseLearner):
    """Trees that split on a kernel embedding of the response; leaf weights give the CDF.

    The embedding is the leading cosine features of the kernel behind the energy distance on
    the response's ranks, so a split is good when it separates distributions, not only means.

    Parameters
    ----------
    trees : int
        The number of trees.
    leaf_size : int
        The minimum number of training rows in a leaf.
    rng : int
        The seed.

    Examples
    --------
    >>> import ssdist
    >>> from ssdist.learners import Forest
    >>> df = ssdist.datasets.diamonds(n_labeled=300)
    >>> res = ssdist.fit("price ~ carat", df, learner=Forest(trees=10), folds=5)
    >>> res.effective_n > 2 * res.n_labeled
    True
    """

    name = "forest"

    def __init__(self, trees: int = 50, leaf_size: int = 5, rng: int = 0) -> None:
        self.trees = check_count("trees", trees, 1)
        self.leaf_size = check_count("leaf_size", leaf_size, 1)
        self.rng = rng

    def fit(self, X: Floats, y: Floats) -> Forest:
        """Fit to the training rows and return the learner."""
        order = np.argsort(y, kind="stable")
        X = X[order]
        self._y = y[order]
        angles = np.pi * (compute_centered_ranks(self._y) + 0.5)
        frequencies = np.arange(1, _EMBEDDING_DIMENSION + 1)
        embedding = np.cos(np.outer(angles, frequencies)) / frequencies
        self._inputs = TreeInputs(X, embedding, X.shape[1])
        Z = self._inputs(X)
        trees = grow_trees(Z, embedding, self.trees, self.leaf_size, "best", 0.5, self.rng)
        self._trees = [(tree, rows, tree.apply(Z[rows])) for tree, rows in trees]
        return self

    def cdf(self, X: Floats, grid: Floats) -> Floats:
        """Return P(Y <= grid[j] | X[i]) as an array of rows by grid points."""
        Z = self._encode(X)
        total = np.zeros((len(X), len(grid)))
        cell = np.sort(grid).searchsorted(self._y)
        width = len(grid) + 1
        for tree, rows, leaves in self._trees:
            counts = np.bincount(leaves * width + cell[rows], minlength=tree.node_count * width)
            cumulative = counts.reshape(-1, width).cumsum(axis=1)
            table = cumulative[:, :-1] / np.maximum(cumulative[:, -1:], 1)
            total += table[tree.apply(Z)]
        return total[:, np.sort(grid).searchsorted(grid)] / self.trees

    def sum_cdf(self, X: Floats, grid: Floats, weights: Floats) -> Floats:
        """Return ``weights @ cdf(X, grid)``."""
        Z = self._encode(X)
        mass = np.zeros(len(self._y))
        for tree, rows, leaves in self._trees:
            leaf_weights = np.bincount(tree.apply(Z), weights, tree.node_count)
            mass[rows] += leaf_weights[leaves] / np.bincount(leaves)[leaves]
        return np.append(0, mass.cumsum())[self._y.searchsorted(grid, "right")] / self.trees

    def _encode(self, X: Floats) -> Floats:
        return self._inputs(np.asarray(X, dtype=float))


class TreeInputs:
    """Contiguous float32 columns, ordered by relevance so that the input order has no effect."""

    def __init__(self, X: Floats, targets: Floats, max_column_count: int) -> None:
        inputs = Standardizer.fit(X)
        relevance = np.linalg.norm(targets.T @ inputs(X), axis=0) / len(X)
        order = np.argsort(-relevance.round(9), kind="stable")
        self._inputs = inputs.subset(order[:max_column_count])

    def __call__(self, X: Floats) -> Floats:
        Z = self._inputs(X)
        return np.ascontiguousarray(Z if Z.shape[1] else np.zeros((len(X), 1)), dtype=np.float32)


def grow_trees(
    Z: Floats,
    target: Floats,
    tree_count: int,
    leaf_size: int,
    splitter: str,
    feature_fraction: float,
    rng: int,
) -> Iterator[tuple[Any, Ints]]:
    """Yield low-level ``Tree`` objects, each with its training rows (two thirds of all).

    scikit-learn's ensembles spend longer on checks than on a tree of a thousand rows.
    """
    generator = np.random.RandomState(rng)
    size = min(max(2 * len(Z) // 3, 1), _MAX_TREE_ROWS)
    # Sums of these are exact, so equally good splits tie whatever rounding came before.
    target = np.round(target * 1024) / 1024
    for _ in range(tree_count):
        rows = np.sort(generator.permutation(len(Z))[:size])
        tree = DecisionTreeRegressor(
            splitter=splitter,
            min_samples_leaf=leaf_size,
            max_features=feature_fraction,
            random_state=generator,
        )
        with config_context(skip_parameter_validation=True):
            tree.fit(Z.take(rows, axis=0), target[rows], check_input=False)
        yield tree.tree_, rows
