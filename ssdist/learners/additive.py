"""A sparse additive model of a transformed response, with a modeled scale."""

from dataclasses import replace

import numpy as np

from ssdist._types import Floats, Ints
from ssdist.learners.penalized import PenalizedFit, Transformation, fit_penalized
from ssdist.learners.scale import compute_precision_weights, fit_scale
from ssdist.learners.tabulated import LocationScaleLearner, fit_error_cdf
from ssdist.numerics.scaling import Standardizer, compute_normal_scores
from ssdist.numerics.selection import select_columns
from ssdist.numerics.splines import (
    Linear,
    Products,
    SplineTerm,
    Term,
    find_curved_columns,
    find_interacting_pairs,
    find_linked_columns,
    fit_projection_pursuit,
)

# These trade fit time against effective_n. benchmarks/efficiency.py sets them.
MAX_RIDGE_COLUMN_COUNT = 200  # with more columns, the unselected ones are dropped, not shrunk
_MAX_SEARCH_ROUNDS = 3
_MAX_NEW_CURVES = 6  # per round
_MAX_NEW_PAIRS = 15  # per round


class Additive(LocationScaleLearner):
    """Linear terms, splines and interactions, each added when a test on the residuals rejects.

    The response is transformed by maximum likelihood, each term's ridge penalty maximizes the
    marginal likelihood, and the errors have a log-linear scale and an empirical distribution.

    Examples
    --------
    >>> import ssdist
    >>> df = ssdist.datasets.diamonds(n_labeled=300)
    >>> ssdist.fit("price ~ carat + color + clarity", df, learner="additive").effective_n > 1500
    True
    """

    name = "additive"

    def fit(self, X: Floats, y: Floats) -> Additive:
        """Fit to the training rows and return the learner."""
        self._inputs = Standardizer.fit(X)
        Z = self._inputs(X)
        if not np.ptp(y):  # the transformation needs two distinct values
            y = y + np.linspace(0, 1, len(y)) * (abs(y[0]) or 1)
        search = _TermSearch(Z, y)
        for _ in range(_MAX_SEARCH_ROUNDS):
            if not search.extend():
                break
        for last in (False, True):
            fit = search.fit
            residuals = fit.response - fit.held_out
            design = self._build_scale_design(Z, fit.fitted)
            scale = fit_scale(design, residuals)
            spread = scale(design)
            if last or not len(scale.columns):
                break
            search.refit(compute_precision_weights(spread))
        self.held_out = fit.held_out
        self.residuals = residuals
        self.spread = spread
        self._knots = search.transformation.knots
        self._knot_values = fit.knot_values
        self._intercept = fit.intercept

        # Keep only the columns in use, so that wide data predicts quickly.
        terms = [
            (term, coef)
            for term, coef, effective_df in zip(
                search.terms, fit.coef, fit.effective_df, strict=True
            )
            if effective_df > 0.1
        ]
        by_column = scale.columns[scale.columns < Z.shape[1]]
        used = np.unique(np.concatenate([by_column, *(t.columns.ravel() for t, _ in terms)]))
        self._inputs = self._inputs.subset(used)
        self._terms = [(replace(t, columns=np.searchsorted(used, t.columns)), c) for t, c in terms]
        by_location = scale.columns[len(by_column) :] - Z.shape[1] + len(used)
        self._scale = replace(
            scale, columns=np.append(np.searchsorted(used, by_column), by_location)
        )
        self._build_lookup_table(fit.response, spread, fit_error_cdf(residuals / spread))
        return self

    @property
    def columns(self) -> Ints:
        """The columns of X that the model uses."""
        return self._inputs.columns

    def predict(self, X: Floats) -> Floats:
        """The location of each row, on the scale of the transformed response."""
        return self._predict_location(self._inputs(X))

    def _predict_location(self, Z: Floats) -> Floats:
        location = np.full(len(Z), self._intercept)
        for term, coef in self._terms:
            location += term.compute_effect(Z, coef)
        return location

    def _predict_location_scale(self, X: Floats) -> tuple[Floats, Floats]:
        Z = self._inputs(X)
        location = self._predict_location(Z)
        varies = len(self._scale.columns)
        return location, self._scale(self._build_scale_design(Z, location) if varies else Z)

    @staticmethod
    def _build_scale_design(Z: Floats, location: Floats) -> Floats:
        """The columns and basis functions of the location, each with variance at most 1."""
        level = np.clip(location, -3, 3)
        location_basis = [level, np.abs(level), np.maximum(level - 1, 0), np.maximum(-level - 1, 0)]
        return np.concatenate([Z.T, location_basis]).T

    def _transform(self, y: Floats) -> Floats:
        return np.interp(y, self._knots, self._knot_values)


class _TermSearch:
    """The terms selected so far, and their fit."""

    def __init__(self, Z: Floats, y: Floats) -> None:
        self.Z = Z
        n, p = Z.shape
        self.transformation = Transformation(y)
        values, scores = compute_normal_scores(y)
        target = np.interp(y, values, scores)
        self.importance = np.abs(target @ Z)
        selected = select_columns(Z, target)
        is_unselected = np.full(p, p <= min(MAX_RIDGE_COLUMN_COUNT, n))
        is_unselected[selected] = False
        unselected = np.flatnonzero(is_unselected)
        self.terms: list[Term] = [Linear(part) for part in (selected, unselected) if len(part)]
        binary = ((Z.min(axis=0) == Z) | (Z.max(axis=0) == Z)).all(axis=0)
        self.spline_candidates = np.flatnonzero(~binary)
        self.order = np.argsort(Z.T[self.spline_candidates], axis=1)
        self.pairs: set[tuple[int, ...]] = set()
        self.bases = [term.build_basis(Z) for term in self.terms]
        knot_values = np.interp(self.transformation.knots, values, scores)
        self.fit: PenalizedFit = fit_penalized(
            self.bases, self.transformation, knot_values, np.ones(len(self.bases))
        )

    def refit(self, weights: Floats | None = None) -> None:
        new_terms = self.terms[len(self.bases) :]
        self.bases += [term.build_basis(self.Z) for term in new_terms]
        penalty = np.append(self.fit.penalty, np.ones(len(new_terms)))
        self.fit = fit_penalized(
            self.bases, self.transformation, self.fit.knot_values, penalty, weights
        )

    def extend(self) -> bool:
        """Add the terms whose residual tests reject, and return whether there were any."""
        residuals = self.fit.response - self.fit.fitted
        limit = 3 * residuals.std()
        winsorized_residuals = np.clip(residuals, -limit, limit)
        significant = find_curved_columns(self.order, winsorized_residuals)[:_MAX_NEW_CURVES]
        curves = [
            SplineTerm.from_direction(self.Z, self.spline_candidates[[j]], np.ones(1))
            for j in significant
        ]
        if curves:
            self.spline_candidates = np.delete(self.spline_candidates, significant)
            self.order = np.delete(self.order, significant, 0)
        new = [c for c in curves if len(c.knots) > 1] + self._propose_interactions(
            residuals, winsorized_residuals
        )
        if new:
            self.terms += new
            self.refit()
        return bool(new)

    def _propose_interactions(self, residuals: Floats, winsorized_residuals: Floats) -> list[Term]:
        significant = find_interacting_pairs(self.Z, winsorized_residuals, self.importance)
        pairs = np.array([pair for pair in significant if tuple(pair) not in self.pairs])
        if not len(pairs):
            return []
        products = Products(pairs[:_MAX_NEW_PAIRS])
        columns = find_linked_columns(pairs)
        # A projection pursuit term competes with these columns' splines and products.
        target = residuals.copy()
        for term, coef in zip(self.terms, self.fit.coef, strict=True):
            if not isinstance(term, Linear) and np.isin(term.columns, columns).all():
                target += term.compute_effect(self.Z, coef)
        ridge, error = fit_projection_pursuit(self.Z, columns, target)
        product_features = np.column_stack([products.build_basis(self.Z), self.Z[:, columns] ** 2])
        product_features -= product_features.mean(axis=0)
        gram = product_features.T @ product_features + np.eye(product_features.shape[1])
        if error < np.var(
            residuals - product_features @ np.linalg.solve(gram, residuals @ product_features)
        ):
            return [ridge]
        self.pairs |= {tuple(pair) for pair in products.columns}
        return [products]
