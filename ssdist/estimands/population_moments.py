"""Coefficients of ``center()``, ``scale()`` and ``standardize()`` at the population's moments.

The formula is first evaluated at the labeled rows' moments, since a stream is read only once.
The population's moments are estimated in the same pass. The coefficients are then mapped to them,
and the delta method adds their error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ssdist._types import Floats
from ssdist.data.blocks import Block
from ssdist.data.dataset import Dataset
from ssdist.data.encoder import Encoder
from ssdist.data.expressions import MomentTransform
from ssdist.design.domain import Domain
from ssdist.design.influence import Influence
from ssdist.estimands.equations import Equation
from ssdist.estimands.moments import MomentEstimand, Moments
from ssdist.estimands.products import MeanVectorModel
from ssdist.estimands.regression import Coefficients
from ssdist.estimands.regressors import RegressorBasis
from ssdist.estimation.mean_predictors import LinearPredictor

_FINITE_DIFFERENCE_STEP = 0.01  # relative to the variance


def _append_squares(values: Floats, block: Block) -> Floats:
    return np.hstack([values, values**2])


@dataclass(frozen=True)
class MomentModel:
    """The regression on the labeled rows, as a function of its transforms' moments.

    Attributes
    ----------
    columns : (labels, terms)
        The regression's columns at the labeled rows' own moments.
    """

    dataset: Dataset
    encoder: Encoder
    columns: Floats
    make_equation: Callable[[RegressorBasis], Equation]

    @property
    def transforms(self) -> list[MomentTransform]:
        """Those of the right side, then those of the response."""
        left_side = self.dataset.reader.response.left_side
        return self.encoder.moment_transforms + left_side.moment_transforms

    def make_estimand(self) -> MomentEstimand:
        """The first two moments of the transforms' inputs, which are standardized on the labels."""
        inputs = np.hstack([transform.inputs for transform in self.transforms])
        # A linear prediction is exact for a covariate.
        fit_model = partial(MeanVectorModel.fit, LinearPredictor.fit, inputs)
        domains = [Domain.from_all_rows(len(inputs))]
        return MomentEstimand(
            self.dataset.labeled, inputs, [_append_squares], fit_model, domains, is_unbounded=True
        )

    def move_coefficients(
        self, coefficients: Coefficients, moments: Moments, row_count: int
    ) -> Coefficients:
        """The coefficients when the formula is evaluated at the moments of ``row_count`` rows.

        Where that only reparameterizes the model, as with all lower-order terms present, the
        mapping is exact. Otherwise it is exact for the labeled-only root, and to first order for
        the correction.
        """
        old_y = self.dataset.y
        weights = coefficients.weights
        old_basis, old_X, old_root = self._solve(self.columns, old_y, weights)

        def map_coefficients(values: Floats) -> tuple[Floats, Floats]:
            columns, y = self._evaluate_formula(values, row_count)
            basis, X, root = self._solve(columns, y, weights)
            mapping = basis @ (X.T @ old_X / len(X)) @ np.linalg.inv(old_basis)
            mapping *= y.std() / old_y.std() if old_y.std() else 1
            return root + mapping @ (coefficients.values - old_root), mapping

        identity = np.eye(moments.g.shape[1])
        multipliers = identity * moments.tune(moments.g, 0, identity)
        estimate = moments.estimate_one_step(
            moments.get_labeled_means(0), moments.g, 0, multipliers
        )
        values, mapping = map_coefficients(estimate.values)
        # The steps are relative, since a second moment must stay above the squared mean.
        means, squares = np.split(estimate.values, 2)
        variances = squares - means**2
        sizes = _FINITE_DIFFERENCE_STEP * np.append(variances / (1 + np.abs(means)), variances)
        differences = [
            map_coefficients(estimate.values + step)[0]
            - map_coefficients(estimate.values - step)[0]
            for step in np.diag(sizes)
        ]
        jacobian = np.vstack([mapping.T, np.array(differences) / (2 * sizes[:, None])])
        influence, jackknife_influence = (
            Influence.join([version, estimate.influence]) @ jacobian
            for version in (coefficients.influence, coefficients.jackknife_influence)
        )
        return replace(
            coefficients,
            values=values,
            influence=influence,
            jackknife_influence=jackknife_influence,
            discrepancies=coefficients.discrepancies @ mapping.T,
            contrasts=mapping @ coefficients.contrasts,
        )

    def _evaluate_formula(self, moments: Floats, row_count: int) -> tuple[Floats, Floats]:
        (means, squares) = np.split(moments, 2)
        start = 0
        for transform in self.transforms:
            span = slice(start, start := start + transform.inputs.shape[1])
            transform.set_moments(means[span], squares[span] - means[span] ** 2, row_count)
        dataset = self.dataset
        left_side = self.dataset.reader.response.left_side
        y = dataset.y
        if left_side.moment_transforms:
            y = left_side.evaluate(dataset.frame, dataset.bounds).to_numpy(dtype=float)
        return self.encoder.encode(dataset.frame)[0], y

    def _solve(self, columns: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """The basis, the orthonormal design, and the labeled-only coefficients."""
        encoder = self.encoder
        regressors = RegressorBasis.from_labeled(columns, encoder.names, encoder.intercept)
        X = regressors.build_design(columns)
        basis = regressors.basis
        return basis, X, basis @ self.make_equation(regressors).solve(X, y, weights)
