"""Linear models for the mean and the log scale of the response."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln, ndtr, stdtr
lazy from statsmodels.genmod import families
lazy from statsmodels.genmod.generalized_linear_model import GLM
lazy from statsmodels.regression.linear_model import WLS

from ssdist._checks import check_choice
from ssdist._types import Floats, Ints
from ssdist.learners.scale import compute_absolute_residuals, compute_precision_weights, fit_scale
from ssdist.learners.tabulated import LocationScaleLearner, fit_error_cdf
from ssdist.numerics.scaling import Standardizer, compute_normal_scores
from ssdist.numerics.selection import least_squares, select_columns

_MIN_ROWS_PER_COLUMN = (
    40  # with fewer, columns are selected: variance against omitted-variable bias
)


class LocationScale(LocationScaleLearner):
    """Weighted least squares for the mean, and a gamma regression for the scale.

    Columns are selected stepwise unless there are 40 rows for each, so wide data works.

    Parameters
    ----------
    errors : {"empirical", "normal", "t"}
        The distribution of the standardized errors. Student's t gets its degrees of freedom by
        maximum likelihood.
    transform : {None, "log", "normal_scores"} or callable
        An increasing function of the response to model in its place.

    Examples
    --------
    >>> import ssdist
    >>> from ssdist.learners import LocationScale
    >>> df = ssdist.datasets.diamonds(n_labeled=300)
    >>> res = ssdist.fit("price ~ log(carat)", df, learner=LocationScale(transform="log"))
    >>> model = res.models["location_scale"][0].mean_model
    >>> round(float(model.params["log(carat)"]), 1)
    1.7
    """

    name = "location_scale"
    feature_names: Sequence[str] | None = None

    def __init__(
        self, errors: str = "empirical", transform: str | Callable[[Floats], Floats] | None = None
    ) -> None:
        check_choice("errors", errors, ("empirical", "normal", "t"))
        if transform is not None and not callable(transform):
            check_choice("transform", transform, ("log", "normal_scores"))
        self.errors = errors
        self.transform = transform

    def fit(self, X: Floats, y: Floats) -> LocationScale:
        """Fit to the training rows and return the learner."""
        self._function: Any = self.transform if callable(self.transform) else np.asarray
        if self.transform == "log":
            self._function = np.log
        elif self.transform == "normal_scores":
            values, scores = compute_normal_scores(y)
            self._function = partial(np.interp, xp=values, fp=scores)
        self._response = self._transform(y)
        if not np.isfinite(self._response).all():
            raise ValueError(f"transform={self.transform!r} is not finite for every label")
        self._response_mean = self._response.mean()
        self._response_std = self._response.std() or 1.0
        target = (self._response - self._response_mean) / self._response_std
        standardizer = Standardizer.fit(X)
        Z = standardizer(X)
        n, p = Z.shape
        columns = select_columns(Z, target, keep_all=n >= _MIN_ROWS_PER_COLUMN * p)
        coef = least_squares(Z[:, columns], target, np.ones(n))
        self._first_residuals = target - coef[0] - Z[:, columns] @ coef[1:]
        scale = fit_scale(Z, self._first_residuals)
        self._weights = compute_precision_weights(scale(Z))
        self._coef = least_squares(Z[:, columns], target, self._weights)
        self._mean_inputs = standardizer.subset(columns)
        self._scale_inputs = standardizer.subset(scale.columns)
        self._scale = replace(scale, columns=np.arange(len(scale.columns)))
        self._training = X[:, self._mean_inputs.columns], X[:, self._scale_inputs.columns]
        location, spread = self._predict_location_scale(X)
        # Inflate in-sample residuals to the prediction error (Akaike's final prediction error).
        inflation = np.sqrt((n + len(coef)) / max(n - len(coef), 1))
        errors = inflation * (self._response - location) / spread
        self._build_lookup_table(self._response, spread, self._fit_error_distribution(errors))
        return self

    @property
    def mean_model(self) -> Any:
        """The regression for the mean, as statsmodels' WLS results."""
        design = self._build_design_frame(self._training[0], self._mean_inputs.columns)
        return WLS(self._response, design, weights=self._weights).fit()

    @property
    def scale_model(self) -> Any:
        """The regression for the absolute residuals, as statsmodels' GLM results."""
        design = self._build_design_frame(self._training[1], self._scale_inputs.columns)
        absolute_residuals = self._response_std * compute_absolute_residuals(self._first_residuals)
        return GLM(absolute_residuals, design, family=families.Gamma(families.links.Log())).fit()

    def summary(self) -> Any:
        """The statsmodels summary of `mean_model`."""
        return self.mean_model.summary()

    def _build_design_frame(self, X: Floats, columns: Ints) -> pd.DataFrame:
        names = [self.feature_names[j] if self.feature_names else f"x{j + 1}" for j in columns]
        return pd.DataFrame(np.column_stack([np.ones(len(X)), X]), columns=["Intercept", *names])

    def _transform(self, y: Floats) -> Floats:
        with np.errstate(all="ignore"):  # a grid point outside the domain lies below every label
            values = np.asarray(self._function(y.copy()), dtype=float)
        return np.where(np.isnan(values), -np.inf, values)

    def _predict_location_scale(self, X: Floats) -> tuple[Floats, Floats]:
        location = self._coef[0] + self._mean_inputs(X) @ self._coef[1:]
        return (
            self._response_mean + self._response_std * location,
            self._response_std * self._scale(self._scale_inputs(X)),
        )

    def _fit_error_distribution(self, errors: Floats) -> Callable[[Floats], Floats]:
        if self.errors == "empirical":
            return fit_error_cdf(errors)
        variance = max(float(np.mean(errors**2)), 1e-6)
        if self.errors == "normal":
            return lambda x: ndtr(x / np.sqrt(variance))
        df = np.array([[2.0], [3], [5], [8], [15], [50]])
        squared_scale = np.full(df.shape, variance)
        for _ in range(20):  # EM for the scale, at every df at once
            squared_scale = np.mean(
                (df + 1) * errors**2 / (df + errors**2 / squared_scale), 1, keepdims=True
            )
            squared_scale = np.maximum(squared_scale, 1e-6)
        fit = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(df * squared_scale) / 2
        fit -= (df + 1) / 2 * np.log1p(errors**2 / (df * squared_scale)).mean(axis=1, keepdims=True)
        best = fit.argmax()
        return lambda x: stdtr(df[best], x / np.sqrt(squared_scale[best]))
