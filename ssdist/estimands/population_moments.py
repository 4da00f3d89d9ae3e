"""Coefficients of ``center()``, ``scale()`` and ``standardize()`` at the population's moments.

The formula is first evaluated at the labeled rows' moments, since a stream is read only once.
The population's moments are estimated in the same pass. The coefficients are then mapped to them,
and the delta method adds their error.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ssdist._types import Floats
from ssdist.data.blocks import Block
from ssdist.data.columns import PreprocessingCounts
from ssdist.data.dataset import Dataset
from ssdist.data.encoder import Encoder
from ssdist.data.expressions import MomentTransform
from ssdist.design.domain import Domain
from ssdist.design.influence import Influence
from ssdist.estimands.equations import Equation
from ssdist.estimands.regression import Coefficients
from ssdist.estimands.regressors import RegressorBasis
from ssdist.estimation.control_variate import ControlVariate
from ssdist.estimation.crossfit import CrossFitter
from ssdist.estimation.mean_predictors import LinearPredictor
from ssdist.estimation.pipeline import ControlFit
from ssdist.estimation.stacking import compute_stack_weights

_FINITE_DIFFERENCE_STEP = 0.01  # relative to the variance


@dataclass(frozen=True)
class Moments:
    """The means of the inputs followed by the means of their squares, and their influence."""

    values: Floats
    influence: Influence


@dataclass(frozen=True)
class _PowerControls(ControlVariate):
    """A linear prediction of each input, and its square. It is exact for a covariate."""

    predictors: Sequence[LinearPredictor]

    def evaluate(self, block: Block, fold: int) -> Floats:
        predictions = np.array([predictor.predict(block, fold) for predictor in self.predictors])
        return np.concatenate([predictions, predictions**2]).T


@dataclass(frozen=True)
class MomentEstimand:
    """The first two moments of ``inputs`` (labels, columns), standardized on the labeled rows."""

    inputs: Floats

    @property
    def domains(self) -> list[Domain]:
        return [Domain.from_all_rows(len(self.inputs))]

    def fit_control(self, fitter: CrossFitter) -> tuple[_PowerControls, Floats]:
        predictors = [LinearPredictor.fit(fitter, column) for column in self.inputs.T]
        control = _PowerControls(
            predictors, width=2 * len(predictors), unbounded_width=2 * len(predictors)
        )
        return control, fitter.evaluate_out_of_fold(control.evaluate)

    def estimate(self, fit: ControlFit[_PowerControls]) -> tuple[Moments, Moments]:
        """The moments with the unlabeled rows, and without them."""
        (adjusted,) = fit.semi_supervised
        (unadjusted,) = fit.labeled_only
        powers = np.hstack([self.inputs, self.inputs**2])
        stack = [
            compute_stack_weights(target[:, None], [control[:, None]], adjusted.weights**2)[0]
            for target, control in zip(powers.T, fit.values.T, strict=True)
        ]
        return (
            Moments(*adjusted.estimate(powers, np.diag(stack))),
            Moments(*unadjusted.estimate(powers, np.empty((0, len(stack))))),
        )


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

        values, mapping = map_coefficients(moments.values)
        # The steps are relative, since a second moment must stay above the squared mean.
        means, squares = np.split(moments.values, 2)
        variances = squares - means**2
        sizes = _FINITE_DIFFERENCE_STEP * np.append(variances / (1 + np.abs(means)), variances)
        differences = [
            map_coefficients(moments.values + step)[0] - map_coefficients(moments.values - step)[0]
            for step in np.diag(sizes)
        ]
        jacobian = np.vstack([mapping.T, np.array(differences) / (2 * sizes[:, None])])
        influence, jackknife_influence = (
            Influence.join([part, moments.influence]) @ jacobian
            for part in (coefficients.influence, coefficients.jackknife_influence)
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
        return self.encoder.encode(dataset.frame, PreprocessingCounts())[0], y

    def _solve(self, columns: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """The basis, the orthonormal design, and the labeled-only coefficients."""
        encoder = self.encoder
        regressors = RegressorBasis.from_labeled(columns, encoder.names, encoder.intercept)
        X = regressors.build_design(columns)
        basis = regressors.basis
        return basis, X, basis @ self.make_equation(regressors).solve(X, y, weights)
