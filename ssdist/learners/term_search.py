"""The search for the terms of the additive model."""

import numpy as np

from ssdist._types import Floats
from ssdist.learners.penalized import PenalizedFit
from ssdist.learners.transformation import Transformation
from ssdist.numerics.scaling import compute_normal_scores
from ssdist.numerics.selection import select_columns
from ssdist.numerics.splines import (
    Linear,
    Products,
    SplineTerm,
    Term,
    find_curved_columns,
    find_interacting_pairs,
    find_linked_columns,
    find_nonbinary_columns,
    fit_projection_pursuit,
)

# These trade fit time against effective_n. benchmarks/efficiency.py sets them.
MAX_RIDGE_COLUMN_COUNT = 200  # with more columns, the unselected ones are dropped, not shrunk
_MAX_SEARCH_ROUNDS = 3
_MAX_NEW_CURVES = 6  # per round
_MAX_NEW_PAIRS = 15  # per round


class TermSearch:
    """Selected linear terms, the splines and interactions that tests add, and their ``fit``."""

    def __init__(self, Z: Floats, y: Floats) -> None:
        self._Z = Z
        n, p = Z.shape
        self.transformation = Transformation(y)
        target = np.interp(y, *compute_normal_scores(y))
        self._importance = np.abs(target @ Z)
        groups = [select_columns(Z, target)]
        if p <= min(MAX_RIDGE_COLUMN_COUNT, n):
            groups.append(np.delete(np.arange(p), groups[0]))
        self.terms: list[Term] = [Linear(columns) for columns in groups if len(columns)]
        self._spline_candidates = find_nonbinary_columns(Z)
        self._order = np.argsort(Z.T[self._spline_candidates], axis=1)
        self._pairs: set[tuple[int, ...]] = set()
        self._bases = [term.build_basis(Z) for term in self.terms]
        increments = self.transformation.initial_increments
        penalty = np.ones(len(self.terms))
        self.fit = PenalizedFit(self._bases, self.transformation, increments, penalty, np.ones(n))
        for _ in range(_MAX_SEARCH_ROUNDS):
            if not (new_terms := self._propose_terms()):
                break
            self.terms += new_terms
            self._bases += [term.build_basis(Z) for term in new_terms]
            self.refit(np.ones(n))

    def refit(self, weights: Floats) -> None:
        """Fit all terms with ``weights`` of mean 1, starting from the last fit."""
        penalty = np.append(self.fit.penalty, np.ones(len(self.terms) - len(self.fit.penalty)))
        self.fit = PenalizedFit(
            self._bases, self.transformation, self.fit.increments, penalty, weights
        )

    def _propose_terms(self) -> list[Term]:
        """The terms whose tests on the residuals reject."""
        residuals = self.fit.response - self.fit.fitted
        limit = 3 * residuals.std()
        winsorized_residuals = residuals.clip(-limit, limit)
        significant = find_curved_columns(self._order, winsorized_residuals)[:_MAX_NEW_CURVES]
        curves = [
            SplineTerm.from_direction(self._Z, columns, np.ones(1))
            for columns in self._spline_candidates[significant, None]
        ]
        if curves:
            self._spline_candidates = np.delete(self._spline_candidates, significant)
            self._order = np.delete(self._order, significant, 0)
        interactions = self._propose_interactions(residuals, winsorized_residuals)
        return [curve for curve in curves if len(curve.knots) > 1] + interactions

    def _propose_interactions(self, residuals: Floats, winsorized_residuals: Floats) -> list[Term]:
        significant = find_interacting_pairs(self._Z, winsorized_residuals, self._importance)
        pairs = np.array([pair for pair in significant if tuple(pair) not in self._pairs])
        if not len(pairs):
            return []
        products = Products(pairs[:_MAX_NEW_PAIRS])
        columns = find_linked_columns(pairs)
        # A projection pursuit term competes with these columns' splines and products.
        target = residuals.copy()
        for term, coef in zip(self.terms, self.fit.coef, strict=True):
            if not isinstance(term, Linear) and np.isin(term.columns, columns).all():
                target += term.compute_effect(self._Z, coef)
        curve, error = fit_projection_pursuit(self._Z, columns, target)
        features = np.column_stack([products.build_basis(self._Z), self._Z[:, columns] ** 2])
        features -= features.mean(axis=0)
        gram = features.T @ features + np.eye(features.shape[1])
        fitted = features @ np.linalg.solve(gram, residuals @ features)
        if error < np.var(residuals - fitted):
            return [curve]
        self._pairs |= {tuple(pair) for pair in products.columns}
        return [products]
