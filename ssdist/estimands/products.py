"""The first and second moments of several numeric variables, for variances and correlations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ssdist._types import Floats
from ssdist.data.blocks import Block
from ssdist.design.domain import Domain
from ssdist.estimands.moments import MomentEstimand
from ssdist.estimation.crossfit import CrossFitter
from ssdist.estimation.mean_predictors import (
    MeanPredictor,
    StackedPredictor,
    predict_out_of_fold,
)


@dataclass(frozen=True)
class MeanVectorModel:
    """The conditional mean of each response."""

    predictors: Sequence[MeanPredictor]

    @property
    def stack(self) -> dict[str, float]:
        return {}

    def predict(self, block: Block, fold: int) -> Floats:
        return np.column_stack([predictor.predict(block, fold) for predictor in self.predictors])


@dataclass(frozen=True)
class Products:
    """The responses and then the numeric predictions, followed by all their pairwise products.

    At the conditional means, the products lack the residual covariance. If that is constant it
    does not matter to a control variate. Clipping to the labels' range keeps that bounded.
    """

    prediction_indices: Sequence[int]
    center: Floats
    scale: Floats
    low: Floats
    high: Floats

    def __call__(self, responses: Floats, block: Block) -> Floats:
        values = np.hstack([responses, *(block.predictions[i] for i in self.prediction_indices)])
        return expand_products((np.clip(values, self.low, self.high) - self.center) / self.scale)

    def compute_covariance(self, moments: Floats, first: int, second: int) -> Floats:
        """One covariance, from the means of this term along the first axis of ``moments``."""
        count, (i, j) = len(self.center), sorted((first, second))
        product = moments[count + i * count - i * (i + 1) // 2 + j]
        return (product - moments[i] * moments[j]) * (self.scale[i] * self.scale[j])

    def compute_variances(self, moments: Floats) -> Floats:
        """Each variable's variance; NaN if it is constant."""
        variances = [self.compute_covariance(moments, i, i) for i in range(len(self.center))]
        return np.where(np.real(variances) > 1e-12 * self.scale[:, None] ** 2, variances, np.nan)

    def compute_correlations(self, moments: Floats, pairs: Sequence[tuple[int, int]]) -> Floats:
        """Pearson's correlation of each pair of variables; NaN if one is constant."""
        covariance = partial(self.compute_covariance, moments)
        deviations = np.sqrt(self.compute_variances(moments))
        return np.array([covariance(i, j) / deviations[i] / deviations[j] for i, j in pairs])

    def compute_concordances(self, moments: Floats, pairs: Sequence[tuple[int, int]]) -> Floats:
        """Cohen's (1968) kappa with quadratic weights, which is Lin's (1989) concordance.

        It is 2 cov(a, b) / (var(a) + var(b) + (mean(a) − mean(b))²).
        """
        covariance = partial(self.compute_covariance, moments)
        means = self.center[:, None] + self.scale[:, None] * moments[: len(self.center)]
        return np.array(
            [
                2
                * covariance(i, j)
                / (covariance(i, i) + covariance(j, j) + (means[i] - means[j]) ** 2)
                for i, j in pairs
            ]
        )

    def compute_relative_errors(self, moments: Floats, pairs: Sequence[tuple[int, int]]) -> Floats:
        """Each pair's mean squared difference over the first one's variance, which is 1 - R²."""
        covariance, variances = (
            partial(self.compute_covariance, moments),
            self.compute_variances(moments),
        )
        means = self.center[:, None] + self.scale[:, None] * moments[: len(self.center)]
        return np.array(
            [
                (
                    variances[i]
                    + covariance(j, j)
                    - 2 * covariance(i, j)
                    + (means[i] - means[j]) ** 2
                )
                / variances[i]
                for i, j in pairs
            ]
        )


def expand_products(Z: Floats) -> Floats:
    """The columns of ``Z``, followed by their pairwise products."""
    first, second = np.triu_indices(Z.shape[1])
    return np.hstack([Z, Z[:, first] * Z[:, second]])


def make_product_estimand(
    labeled: Block, responses: Floats, prediction_indices: Sequence[int], domains: Sequence[Domain]
) -> tuple[MomentEstimand, Products]:
    """The estimand of the (n, r) ``responses`` and some of the blocks' ``predictions``."""
    values = np.hstack([responses, *(labeled.predictions[i] for i in prediction_indices)])
    low, high = values.min(axis=0), values.max(axis=0)
    scale = np.where(high > low, values.std(axis=0), 1)
    products = Products(prediction_indices, values.mean(axis=0), scale, low, high)

    def fit_model(fitter: CrossFitter, _: Domain) -> tuple[MeanVectorModel, Floats]:
        predictors = [StackedPredictor.fit(fitter, y) for y in np.ascontiguousarray(responses.T)]
        out_of_fold = [predict_out_of_fold(fitter, predictor) for predictor in predictors]
        return MeanVectorModel(predictors), np.column_stack(out_of_fold)

    return MomentEstimand(labeled, responses, [products], fit_model, domains), products
