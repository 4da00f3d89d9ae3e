"""The base learners of component-wise boosting, and the additive functions that they sum to."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from ssdist._types import Floats
from ssdist.numerics.scaling import Standardizer
from ssdist.numerics.splines import build_cosine_basis, build_hat_basis, compute_quantile_knots

# These trade fit time and variance against bias. benchmarks/paper.py sets them.
_SEGMENT_COUNT = 14
_SPLINE_RANK = 6
_RELATIVE_PENALTY = 1 / 30  # over the largest eigenvalue; gives about 3 degrees of freedom


@dataclass(frozen=True)
class AdditiveFunction:
    """An intercept, slopes, and for some columns a curve given by its values at knots."""

    intercept: float
    inputs: Standardizer
    slopes: Floats
    curves: list[tuple[int, Floats, Floats]]

    def __call__(self, X: Floats) -> Floats:
        total = self.inputs(X, clip=False) @ self.slopes + self.intercept
        for column, knots, values in self.curves:
            total += np.interp(X[:, column], knots, values)
        return total


class Components:
    """Every column's line and penalized spline, as orthonormal vectors over the training rows.

    In this form (Demmler and Reinsch's) a penalized fit is a product with `vectors`, scaled
    by `shrinkage`. `index` gives each vector's component: the lines, then the splines.
    """

    def __init__(self, X: Floats, splines: bool) -> None:
        self._inputs = Standardizer.fit(X)
        self.line_count = len(self._inputs.columns)
        # The rows that no spline fills are never touched, so they take no memory.
        vectors = np.empty(((1 + _SPLINE_RANK) * self.line_count, len(X)))
        vectors[: self.line_count] = self._inputs(X).T / np.sqrt(len(X))
        shrinkage = [np.ones(self.line_count)]
        index = list(range(self.line_count))
        self._splines = []
        for column in self._inputs.columns:
            x = X[:, column]
            if splines and len(knots := compute_quantile_knots(x, _SEGMENT_COUNT)) > 2:
                hats = build_hat_basis(x, knots)
                values, factors = _diagonalize_spline(hats, knots)
                vectors[len(index) : len(index) + len(values)] = values @ hats
                shrinkage.append(factors)
                index += [index[-1] + 1] * len(values)
                self._splines.append((column, knots, values))
        self.vectors = vectors[: len(index)]
        self.shrinkage = np.concatenate(shrinkage)
        self.index = np.array(index, dtype=np.intp)
        self._squares = np.square(self.vectors, dtype=np.float32)

    def compute_p_values(self, gradient: Floats, curvature: Floats) -> Floats:
        """Each component's score test, with a sandwich variance."""
        # Winsorize the squared gradients and spread the excess over all rows. Otherwise one
        # outlier inflates the variance for a heavy-tailed column, and the test loses power.
        capped = np.minimum(gradient**2, 4 * curvature)
        capped += np.mean(gradient**2 - capped)
        variances = self._squares @ capped.astype(np.float32)
        z_squared = (self.vectors @ gradient) ** 2 / np.maximum(variances, 1e-30)
        statistic = np.bincount(self.index, self.shrinkage * z_squared)
        # Satterthwaite's chi-squared approximation
        mean = np.bincount(self.index, self.shrinkage)
        ratio = mean / np.bincount(self.index, self.shrinkage**2)
        return chdtrc(mean * ratio, statistic * ratio)

    def build_function(self, intercept: float, coef: Floats) -> AdditiveFunction:
        """``intercept + coef @ vectors``, as a function of new rows."""
        curves = []
        for component, (column, knots, values) in enumerate(self._splines, self.line_count):
            weights = coef[self.index == component]
            if weights.any():
                curves.append((column, knots, weights @ values))
        used = np.flatnonzero(coef[: self.line_count])
        slopes = coef[used] / np.sqrt(self.vectors.shape[1])
        return AdditiveFunction(intercept, self._inputs.subset(used), slopes, curves)


def _diagonalize_spline(hats: Floats, knots: Floats) -> tuple[Floats, Floats]:
    """Splines (rank, knots) that are orthonormal over the rows, and the shrinkage of each.

    They are orthogonal to a constant and to the column, which the other components fit.
    """
    gram = hats @ hats.T
    masses = gram.sum(axis=0)
    line = knots - knots @ masses / masses.sum()
    line /= np.sqrt(line @ gram @ line)
    basis = build_cosine_basis(len(knots))[:, :_SPLINE_RANK]
    basis = basis - masses @ basis / masses.sum() - np.outer(line, line @ gram @ basis)
    eigenvalues, rotation = np.linalg.eigh(basis.T @ gram @ basis)
    is_kept = eigenvalues > 1e-8 * eigenvalues[-1]
    eigenvalues = eigenvalues[is_kept]
    values = basis @ rotation[:, is_kept] / np.sqrt(eigenvalues)
    return values.T, eigenvalues / (eigenvalues + _RELATIVE_PENALTY * eigenvalues[-1])
