"""Component-wise boosting of a normal model's location and log scale."""

from collections.abc import Callable
from typing import Self

import numpy as np

from ssdist._types import Bools, Floats, Ints
from ssdist.learners.components import AdditiveFunction, Components
from ssdist.learners.tabulated import LocationScaleLearner, fit_error_cdf
from ssdist.numerics.scaling import compute_normal_scores

# These trade fit time and variance against bias. benchmarks/paper.py sets them.
_FALSE_DISCOVERY_RATE = 0.05  # among the components that enter
_MIN_STEP_Z_SQUARED = 0.5  # the squared z-score below which boosting takes no step
_MAX_ROUNDS = 20
_MAX_DF_PER_ROW = 0.25  # degrees of freedom per row, beyond which the score tests fail
_LOG_SCALE_RANGE = (-5.0, 2.0)  # about the response's own log standard deviation


class BoostedLSS(LocationScaleLearner):
    """Boosted additive models for the location and the scale of the response.

    Each column offers two base learners: a line, and a penalized spline for its departure
    from the line. Each step moves the location or the log scale toward the base learner that best
    fits the gradient of the normal log-likelihood.

    Parameters
    ----------
    learning_rate : float
        The fraction of each line search's step that is taken, in (0, 1].
    max_steps : int
        The most boosting steps. The data normally stop the boosting sooner.
    splines : bool
        Whether to offer the splines. Without them, location and log scale are linear.

    Notes
    -----
    Score tests take the place of a cross-validated stopping time. A base learner may be chosen
    once its test against the current gradient passes a false discovery rate rule, and boosting
    stops when none passes and those already in have nothing left to fit.

    A response that is far from normal is fitted both as it is and as normal scores, and the fit
    with the lower Brier score is kept. One with a point mass is also tried with a constant scale.
    The errors have the residuals' own distribution.

    References
    ----------
    Hofner, Mayr and Schmid (2016). gamboostLSS: an R package for model building and variable
    selection in the GAMLSS framework. Journal of Statistical Software 74, 1-31.

    Examples
    --------
    >>> import numpy as np
    >>> from ssdist.learners.boosted_lss import BoostedLSS
    >>> generator = np.random.default_rng(0)
    >>> X = generator.normal(size=(300, 1))
    >>> y = X[:, 0] ** 2 + 0.1 * generator.normal(size=300)
    >>> BoostedLSS().fit(X, y).cdf(np.array([[0.0], [-1.5]]), np.array([1.0])).round(1)
    array([[1.],
           [0.]])
    """

    name = "boosted_lss"

    def __init__(
        self, *, learning_rate: float = 0.7, max_steps: int = 2000, splines: bool = True
    ) -> None:
        if not 0 < learning_rate <= 1:
            raise ValueError(f"learning_rate must be in (0, 1], not {learning_rate!r}")
        if max_steps < 1:
            raise ValueError(f"max_steps must be at least 1, not {max_steps!r}")
        self.learning_rate = learning_rate
        self.max_steps = max_steps
        self.splines = splines

    def fit(self, X: Floats, y: Floats) -> Self:
        """Boost the location and scale and return the learner."""
        X = np.asarray(X, dtype=float)
        y = np.asarray(y, dtype=float)
        self._values, inverse, counts = np.unique(y, return_inverse=True, return_counts=True)
        if len(self._values) == 1:
            X = X[:, :0]
        components = Components(X, self.splines)
        raw = (self._values - y.mean()) / (y.std() or 1.0)
        scores = compute_normal_scores(y)[1]
        scores /= scores[inverse].std() or 1.0
        nearly_normal = len(raw) <= 2 or np.mean(raw[inverse] * scores[inverse]) > 0.99
        # The likelihood is unbounded as the scale tends to 0 on a point mass.
        has_point_mass = counts.max() > max(1, len(y) / 10)
        fits = [
            _Boosting(components, levels, inverse).run(self.learning_rate, self.max_steps, varies)
            for levels in ([raw] if nearly_normal else [raw, scores])
            for varies in ([True, False] if has_point_mass else [True])
        ]
        best = min(fits, key=_Boosting.compute_brier_score) if len(fits) > 1 else fits[0]

        self._cuts = best.cuts
        self._location = best.location.build_function()
        self._log_scale = best.log_scale.build_function()
        self._build_lookup_table(best.target, best.compute_scale(), best.fit_errors())
        return self

    def _predict_location_scale(self, X: Floats) -> tuple[Floats, Floats]:
        return self._location(X), _convert_to_scale(self._log_scale(X))

    def _transform(self, y: Floats) -> Floats:
        return self._cuts[np.searchsorted(self._values, y, side="right")]


def _convert_to_scale(log_scale: Floats) -> Floats:
    return np.exp(np.clip(log_scale, *_LOG_SCALE_RANGE))


def _find_discoveries(p_values: Floats) -> Bools:
    """The hypotheses that Benjamini and Hochberg's rule rejects."""
    ordered = np.sort(p_values)
    thresholds = np.linspace(0, _FALSE_DISCOVERY_RATE, len(ordered) + 1)[1:]
    return p_values <= ordered[ordered <= thresholds].max(initial=-1)


class _Predictor:
    """The location or log scale while it is boosted, and the components it may use."""

    def __init__(self, components: Components) -> None:
        self._components = components
        self._intercept = 0.0
        self._coef = np.zeros(len(components.index))
        self._is_selected = np.zeros(len(np.unique(components.index)), dtype=bool)
        self.fitted = np.zeros(components.vectors.shape[1])

    def build_function(self) -> AdditiveFunction:
        return self._components.build_function(self._intercept, self._coef)

    def compute_df(self) -> float:
        return self._components.shrinkage @ (self._coef != 0)

    def shift(self, amount: float) -> None:
        self._intercept += amount
        self.fitted += amount

    def select_components(self, gradient: Floats, curvature: Floats) -> bool:
        """Select the components whose score tests reject, and return whether any did."""
        components = self._components
        if self._is_selected.all():
            return False
        p_values = components.compute_p_values(gradient, curvature)
        p_values[self._is_selected] = 0  # earlier discoveries raise the threshold for later ones
        previous_count = self._is_selected.sum()
        # Lines and splines are tested apart, so that true lines do not admit false splines.
        kinds = np.split(p_values, [components.line_count])
        self._is_selected = np.concatenate([_find_discoveries(kind) for kind in kinds])
        self._rows = np.flatnonzero(self._is_selected[components.index])
        self._vectors = components.vectors[self._rows]
        self._shrinkage = components.shrinkage[self._rows]
        self._index = np.unique_inverse(components.index[self._rows]).inverse_indices
        self._df = np.maximum(np.bincount(self._index, self._shrinkage), 1)
        return self._is_selected.sum() > previous_count

    def take_step(
        self, gradient: Floats, curvature: Floats, rate: float, max_change: float
    ) -> bool:
        """Step by at most ``max_change`` on any row, and return whether a step was taken."""
        if not self._is_selected.any():
            return False
        projections = self._vectors @ gradient
        weights = self._shrinkage * projections
        gains = np.bincount(self._index, weights * projections)
        best = np.argmax(gains / self._df)
        is_best = self._index == best
        direction = weights[is_best] @ self._vectors[is_best]
        # Centered so that the step does not work against the intercept's.
        offset = direction @ curvature / curvature.sum()
        direction -= offset
        second_derivative = direction**2 @ curvature
        if gains[best] ** 2 <= _MIN_STEP_Z_SQUARED * second_derivative:
            return False
        length = min(rate * gains[best] / second_derivative, max_change / np.abs(direction).max())
        self._coef[self._rows[is_best]] += length * weights[is_best]
        self._intercept -= length * offset
        self.fitted += length * direction
        return True


class _Boosting:
    """One run of boosting on the standardized response ``levels[ranks]``."""

    def __init__(self, components: Components, levels: Floats, ranks: Ints) -> None:
        self.target = levels[ranks]
        self._ranks = ranks
        # Cut points lie midway between consecutive values on the transformed scale.
        self.cuts = np.r_[-np.inf, (levels[:-1] + levels[1:]) / 2, np.inf]
        self.location = _Predictor(components)
        self.log_scale = _Predictor(components)

    def run(self, rate: float, max_steps: int, vary_scale: bool) -> Self:
        steps = 0
        for _ in range(_MAX_ROUNDS):
            if self._compute_df_per_row() > _MAX_DF_PER_ROW:
                break
            # Select for the location first: its bias would appear as heteroscedasticity.
            has_new = self.location.select_components(*self._compute_location_derivatives())
            if vary_scale and not has_new:
                has_new = self.log_scale.select_components(*self._compute_scale_derivatives())
            if not has_new:
                break
            moved = True
            while moved and steps < max_steps:
                moved = self.location.take_step(*self._compute_location_derivatives(), rate, np.inf)
                moved |= self.log_scale.take_step(*self._compute_scale_derivatives(), rate, 1.0)
                steps += 1
        return self

    def compute_scale(self) -> Floats:
        return _convert_to_scale(self.log_scale.fitted)

    def fit_errors(self) -> Callable[[Floats], Floats]:
        """The CDF of the standardized residuals, widened to the size expected on new rows."""
        errors = (self.target - self.location.fitted) / self.compute_scale()
        df_per_row = min(self.location.compute_df() / len(errors), 0.5)
        return fit_error_cdf(errors * np.sqrt((1 + df_per_row) / (1 - df_per_row)))

    def compute_brier_score(self) -> float:
        """The squared error in ``P(Y <= y)`` over quantiles ``y``, as expected on new rows."""
        ranks = np.quantile(self._ranks, np.arange(0.025, 1, 0.05), method="nearest")
        cuts = self.cuts[ranks + 1, None]
        G = self.fit_errors()((cuts - self.location.fitted) / self.compute_scale())
        error = np.mean(((self.target <= cuts) - G) ** 2)
        # Generalized cross-validation, counting each degree of freedom twice for its selection.
        return error / max(1 - 2 * self._compute_df_per_row(), 1e-3) ** 2

    def _compute_df_per_row(self) -> float:
        return (self.location.compute_df() + self.log_scale.compute_df()) / len(self.target)

    def _compute_location_derivatives(self) -> tuple[Floats, Floats]:
        """Refit the intercept, then return each row's gradient and curvature."""
        precision = self.compute_scale() ** -2
        residuals = self.target - self.location.fitted
        mean = residuals @ precision / precision.sum()
        self.location.shift(mean)
        return (residuals - mean) * precision, precision

    def _compute_scale_derivatives(self) -> tuple[Floats, Floats]:
        """Refit the intercept, then return each row's gradient and curvature."""
        # The floor keeps rows that are fitted exactly from driving their scale to zero.
        squares = (self.target - self.location.fitted) ** 2 + np.exp(2 * _LOG_SCALE_RANGE[0])
        squares *= np.exp(-2 * np.clip(self.log_scale.fitted, -30, 30))
        mean = squares.mean()
        self.log_scale.shift(np.log(mean) / 2)
        return squares / mean - 1, 2 * squares / mean
