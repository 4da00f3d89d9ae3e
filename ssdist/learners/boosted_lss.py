"""Component-wise boosting of a normal model's location and log scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtrc, ndtr

from ssdist._types import Bools, Floats, Ints
from ssdist.learners.tabulated import LocationScaleLearner, fit_error_cdf
from ssdist.numerics.scaling import compute_normal_scores

_KNOT_LEVELS = np.r_[0, ndtr(np.linspace(-2.4, 2.4, 13)), 1]
# These trade fit time and variance against bias. benchmarks/paper.py sets them.
_SPLINE_RANK = 6
_FALSE_DISCOVERY_RATE = 0.05  # false discovery rate among the base learners that enter
_MIN_STEP_Z_SQUARED = 0.5  # the squared z-score below which a step is not worth taking
_MAX_ROUNDS = 20
_MAX_DF_PER_ROW = 0.25  # degrees of freedom per row, beyond which the score tests fail
_LOG_SCALE_RANGE = (-5.0, 2.0)  # about the response's own log standard deviation
_BLOCK_VALUES = 1 << 18


class BoostedLSS(LocationScaleLearner):
    """Boosted additive models for the location and the scale of the response.

    Each column offers two base learners: a line, and a P-spline for its departure from the
    line. Each step moves the location or the log scale toward the base learner that best fits
    the gradient of the normal log-likelihood.

    Parameters
    ----------
    learning_rate : float
        The fraction of each line search's step that is taken, in (0, 1].
    max_steps : int
        The most boosting steps. The data normally stop the boosting sooner.
    splines : bool
        Whether to offer the P-splines. Without them, location and log scale are linear.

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
        bases = _BaseLearners(X, self.splines)
        raw = (self._values - y.mean()) / (y.std() or 1.0)
        scores = compute_normal_scores(y)[1]
        scores /= scores[inverse].std() or 1.0
        nearly_normal = len(raw) <= 2 or np.mean(raw[inverse] * scores[inverse]) > 0.99
        # The likelihood is unbounded as the scale tends to 0 on a point mass.
        has_point_mass = counts.max() > max(1, len(y) / 10)
        fits = [
            _Boosting(bases, levels, inverse).run(self.learning_rate, self.max_steps, vary_scale)
            for levels in ([raw] if nearly_normal else [raw, scores])
            for vary_scale in ([True, False] if has_point_mass else [True])
        ]
        best = min(fits, key=_Boosting.compute_brier_score) if len(fits) > 1 else fits[0]

        self._cuts = best.cuts
        self._location = bases.build_function(best.location)
        self._log_scale = bases.build_function(best.log_scale)
        self._build_lookup_table(best.target, best.scale(), fit_error_cdf(best.compute_errors()))
        return self

    def _predict_location_scale(self, X: Floats) -> tuple[Floats, Floats]:
        return self._location(X), _scale(self._log_scale(X))

    def _transform(self, y: Floats) -> Floats:
        return self._cuts[np.searchsorted(self._values, y, side="right")]


def _scale(log_scale: Floats) -> Floats:
    return np.exp(np.clip(log_scale, *_LOG_SCALE_RANGE))


@dataclass(frozen=True)
class _AdditiveFunction:
    """An intercept, slopes, and for some columns a curve given by its values at knots."""

    intercept: float
    columns: Ints
    centers: Floats
    slopes: Floats
    curves: list[tuple[int, Floats, Floats]]

    def __call__(self, X: Floats) -> Floats:
        total = (X[:, self.columns] - self.centers) @ self.slopes + self.intercept
        for column, knots, values in self.curves:
            total += np.interp(X[:, column], knots, values)
        return total


class _BaseLearners:
    """Every column's line and P-spline, as orthonormal vectors over the training rows.

    In this form (Demmler and Reinsch's) a penalized fit is a product with `vectors`, scaled
    by `shrinkage`. `base_index` gives each vector's base learner: the lines, then the splines.
    """

    def __init__(self, X: Floats, splines: bool) -> None:
        self._columns = np.flatnonzero(np.ptp(X, axis=0) > 0)
        values = np.ascontiguousarray(X.T[self._columns])
        self._centers = values.mean(axis=1)
        lines = values - self._centers[:, None]
        self._norms = np.linalg.norm(lines, axis=1)
        lines /= self._norms[:, None]

        p, n = lines.shape
        ordered = np.sort(values, axis=1)
        distinct = np.count_nonzero(np.diff(ordered, axis=1), axis=1) + 1
        self._curved = np.flatnonzero((distinct > 2) & splines)
        ranks = np.round(_KNOT_LEVELS * (n - 1)).astype(int)
        self._knots = [_choose_knots(ordered[j], ranks, distinct[j]) for j in self._curved]
        self._loadings = np.zeros((len(self._curved), _SPLINE_RANK, len(_KNOT_LEVELS) + 2))

        self.base_index = np.r_[np.arange(p), p + np.arange(len(self._curved)).repeat(_SPLINE_RANK)]
        self.kinds = slice(p), slice(p, None)
        self.vectors = np.empty((len(self.base_index), n))
        self.shrinkage = np.ones(len(self.base_index))
        self.vectors[:p] = lines
        block = max(1, _BLOCK_VALUES // (n * len(_KNOT_LEVELS)))
        for start in range(0, len(self._curved), block):
            part = slice(start, start + block)
            rows = slice(p + start * _SPLINE_RANK, p + (start + block) * _SPLINE_RANK)
            curved = self._curved[part]
            self.vectors[rows], self.shrinkage[rows], self._loadings[part] = _build_p_splines(
                values[curved], lines[curved], self._knots[part]
            )
        self._squares = np.square(self.vectors, dtype=np.float32)

    def compute_p_values(self, gradient: Floats, curvature: Floats) -> Floats:
        """Each base learner's score test, with a sandwich variance."""
        # Winsorize the squared gradients and spread the excess over all rows. Otherwise one
        # outlier inflates the variance for a heavy-tailed column, and the test loses power.
        capped = np.minimum(gradient**2, 4 * curvature)
        capped += np.mean(gradient**2 - capped)
        variances = self._squares @ capped.astype(np.float32)
        z_squared = (self.vectors @ gradient) ** 2 / np.maximum(variances, 1e-30)
        statistic, mean, half_variance = (
            np.bincount(self.base_index, self.shrinkage * factor)
            for factor in (z_squared, 1, self.shrinkage)
        )
        ratio = mean / half_variance  # Satterthwaite's chi-squared approximation
        return chdtrc(mean * ratio, statistic * ratio)

    def build_function(self, predictor: _Predictor) -> _AdditiveFunction:
        """The predictor as a function of new rows."""
        p = len(self._columns)
        slopes = predictor.coefficients[:p].copy()
        intercept = predictor.intercept
        curves = []
        weights = predictor.coefficients[p:].reshape(-1, _SPLINE_RANK)
        for k in np.flatnonzero(weights.any(axis=1)):
            combined = weights[k] @ self._loadings[k]
            knots = self._knots[k]
            intercept += combined[-2]
            slopes[self._curved[k]] += combined[-1]
            curves.append((int(self._columns[self._curved[k]]), knots, combined[: len(knots)]))
        used = np.flatnonzero(slopes)
        return _AdditiveFunction(
            intercept,
            self._columns[used],
            self._centers[used],
            (slopes / self._norms)[used],
            curves,
        )


def _choose_knots(ordered: Floats, ranks: Ints, distinct: int) -> Floats:
    """Quantiles of a sorted column, or of its distinct values where ties would merge most."""
    knots = np.unique(ordered[ranks])
    if len(knots) < min(distinct, len(ranks) // 2):
        knots = np.unique(np.quantile(np.unique(ordered), _KNOT_LEVELS, method="nearest"))
    return knots


def _build_p_splines(
    values: Floats, lines: Floats, knots: list[Floats]
) -> tuple[Floats, Floats, Floats]:
    """Vectors, shrinkage and loadings of linear B-splines under a difference penalty.

    The loadings express each vector in the B-splines, a constant and the column's line.
    """
    size = len(_KNOT_LEVELS)
    n = values.shape[1]
    position = np.array(
        [np.interp(x, at, np.arange(len(at))) for x, at in zip(values, knots, strict=True)]
    )
    basis = np.maximum(1 - np.abs(position[:, None] - np.arange(size)[:, None]), 0)
    means = basis.mean(axis=2, keepdims=True)
    trends = basis @ lines[..., None]
    basis -= means + trends * lines[:, None]

    # First differences reach the trend in the knots' order, which second differences leave free.
    first, second = (np.diff(np.eye(size), order, axis=0) for order in (1, 2))
    penalty = second.T @ second + 0.05 * first.T @ first + 1 / size
    whiten = np.linalg.inv(np.linalg.cholesky(penalty))
    eigenvalues, rotation = np.linalg.eigh(whiten @ (basis @ basis.swapaxes(1, 2)) @ whiten.T)
    eigenvalues = eigenvalues[:, -_SPLINE_RANK:]
    rotation = rotation[..., -_SPLINE_RANK:]
    top = np.maximum(eigenvalues[:, -1:], 1e-6)
    is_nonzero = eigenvalues > np.maximum(1e-8 * top, 1e-8)
    loadings = (
        rotation.swapaxes(1, 2)
        @ whiten
        / np.sqrt(np.where(is_nonzero, eigenvalues, np.inf))[..., None]
    )
    shrinkage = np.where(
        is_nonzero, eigenvalues / (eigenvalues + top / 30), 1e-9
    )  # about 3 degrees of freedom
    return (
        (loadings @ basis).reshape(-1, n),
        shrinkage.ravel(),
        np.concatenate([loadings, -loadings @ means, -loadings @ trends], axis=2),
    )


def _find_discoveries(p_values: Floats, earlier: int) -> Bools:
    """Benjamini and Hochberg's rule, continued after some ``earlier`` discoveries."""
    ordered = np.sort(p_values)
    fractions = np.minimum((earlier + np.arange(1, len(ordered) + 1)) / max(len(ordered), 1), 1)
    return p_values <= ordered[ordered <= _FALSE_DISCOVERY_RATE * fractions].max(initial=-1)


class _Predictor:
    """The location or log scale while it is boosted, and the base learners it may use."""

    def __init__(self, bases: _BaseLearners) -> None:
        self._bases = bases
        self.intercept = 0.0
        self.coefficients = np.zeros(len(bases.base_index))
        self.fitted = np.zeros(bases.vectors.shape[1])
        self._selected: Bools = np.zeros(len(np.unique(bases.base_index)), dtype=bool)

    def compute_df(self) -> float:
        return float(self._bases.shrinkage @ (self.coefficients != 0))

    def shift(self, amount: float) -> None:
        self.intercept += amount
        self.fitted += amount

    def select_base_learners(self, gradient: Floats, curvature: Floats) -> bool:
        """Select the base learners whose score tests reject, and return whether any did."""
        base_index = self._bases.base_index
        if self._selected.all():
            return False
        p_values = np.where(self._selected, 1, self._bases.compute_p_values(gradient, curvature))
        in_use = np.bincount(base_index, self.coefficients != 0) > 0
        # Lines and splines are tested apart, so that true lines do not admit false splines.
        passed = np.concatenate(
            [
                _find_discoveries(p_values[kind], int(in_use[kind].sum()))
                for kind in self._bases.kinds
            ]
        )
        if not passed.any():
            return False
        self._selected |= passed
        self._rows = np.flatnonzero(self._selected[base_index])
        self._vectors = self._bases.vectors[self._rows]
        self._shrinkage = self._bases.shrinkage[self._rows]
        self._edges = np.r_[
            np.unique(base_index[self._rows], return_index=True)[1], len(self._rows)
        ]
        self._degrees = np.maximum(np.add.reduceat(self._shrinkage, self._edges[:-1]), 1)
        return True

    def step(self, gradient: Floats, curvature: Floats, rate: float, max_change: float) -> bool:
        """Step by at most ``max_change`` on any row, and return whether a step was taken."""
        if not self._selected.any():
            return False
        projections = self._vectors @ gradient
        weights = self._shrinkage * projections
        gains = np.add.reduceat(weights * projections, self._edges[:-1])
        best = np.argmax(gains / self._degrees)
        part = slice(self._edges[best], self._edges[best + 1])
        direction = weights[part] @ self._vectors[part]
        # Centered so that the step does not work against the intercept's.
        offset = direction @ curvature / curvature.sum()
        direction -= offset
        second_derivative = direction**2 @ curvature
        if gains[best] ** 2 <= _MIN_STEP_Z_SQUARED * second_derivative:
            return False
        length = min(rate * gains[best] / second_derivative, max_change / np.abs(direction).max())
        self.coefficients[self._rows[part]] += length * weights[part]
        self.intercept -= length * offset
        self.fitted += length * direction
        return True


class _Boosting:
    """One run of boosting on the standardized response ``levels[ranks]``."""

    def __init__(self, bases: _BaseLearners, levels: Floats, ranks: Ints) -> None:
        self.target = levels[ranks]
        self._ranks = ranks
        # Cut points lie midway between consecutive values on the transformed scale.
        self.cuts = np.r_[-np.inf, (levels[:-1] + levels[1:]) / 2, np.inf]
        self.location = _Predictor(bases)
        self.log_scale = _Predictor(bases)

    def run(self, rate: float, max_steps: int, vary_scale: bool) -> Self:
        steps = 0
        for _ in range(_MAX_ROUNDS):
            if self._compute_df_per_row() > _MAX_DF_PER_ROW:
                break
            # Select for the location first: its bias would appear as heteroscedasticity.
            if not (
                self.location.select_base_learners(*self._compute_location_derivatives())
                or (
                    vary_scale
                    and self.log_scale.select_base_learners(*self._compute_scale_derivatives())
                )
            ):
                break
            moved = True
            while moved and steps < max_steps:
                moved = self.location.step(*self._compute_location_derivatives(), rate, np.inf)
                moved |= self.log_scale.step(*self._compute_scale_derivatives(), rate, 1.0)
                steps += 1
        return self

    def scale(self) -> Floats:
        return _scale(self.log_scale.fitted)

    def compute_errors(self) -> Floats:
        """Standardized residuals, widened to the size expected on new rows."""
        n = len(self.target)
        used = min(self.location.compute_df(), n / 2)
        return (
            (self.target - self.location.fitted) / self.scale() * np.sqrt((n + used) / (n - used))
        )

    def compute_brier_score(self) -> float:
        """The squared error in ``P(Y <= y)`` over quantiles ``y``, as expected on new rows."""
        ranks = np.quantile(self._ranks, np.arange(0.025, 1, 0.05), method="nearest")
        cuts = self.cuts[ranks + 1, None]
        G = fit_error_cdf(self.compute_errors())((cuts - self.location.fitted) / self.scale())
        # Generalized cross-validation, counting each degree of freedom twice for its selection.
        return (
            float(np.mean(((self.target <= cuts) - G) ** 2))
            / max(1 - 2 * self._compute_df_per_row(), 1e-3) ** 2
        )

    def _compute_df_per_row(self) -> float:
        used = self.location.compute_df() + self.log_scale.compute_df()
        return used / len(self.target)

    def _compute_location_derivatives(self) -> tuple[Floats, Floats]:
        """Refit the intercept, then return each row's gradient and curvature."""
        precision = self.scale() ** -2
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
