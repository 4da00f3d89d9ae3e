"""The distances of a linear smoother's confidence limits from its value."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from ssdist._types import Floats
from ssdist.numerics.wilson import compute_wilson_limit
from ssdist.smoothing.binning import BinnedResponses
from ssdist.smoothing.residual_variance import ResidualVariance
from ssdist.smoothing.weights import iterate_blocks

_BLOCK_ENTRIES = 2**21
_MIN_DF = 0.5  # where one unit has nearly all the weight; t is then over 100

# From the weights on the bins' means to the differences of both limits from the weighted sum
MarginFunction = Callable[[Floats], tuple[Floats, Floats]]


def make_jackknife_margins(labeled: BinnedResponses, alpha: float) -> MarginFunction:
    """The delete-one-unit jackknife of a weighted mean, with Kish's effective number of units."""
    assert labeled.weights is not None
    fractions = labeled.weights / labeled.bins.masses[labeled.bin_index]
    unit_fractions, unit_sums = (
        sparse.csr_array((values, (labeled.bin_index, labeled.unit)))
        for values in (fractions, fractions * labeled.y[:, 0])
    )

    def compute_margins(weights: Floats) -> tuple[Floats, Floats]:
        margin = np.empty(len(weights))
        for rows in iterate_blocks(len(weights), unit_sums.shape[1], _BLOCK_ENTRIES):
            leverage = weights[rows] @ unit_fractions
            sums = weights[rows] @ unit_sums
            changes = sums - leverage * sums.sum(axis=1, keepdims=True)
            changes /= np.maximum(1 - leverage, 1e-12)
            df = np.maximum(
                np.abs(leverage).sum(axis=1) ** 2 / (leverage**2).sum(axis=1) - 1, _MIN_DF
            )
            margin[rows] = stdtrit(df, alpha / 2) * np.linalg.norm(changes, axis=1)
        return margin, -margin

    return compute_margins


def make_wilson_margins(labeled: BinnedResponses, alpha: float) -> MarginFunction:
    """Wilson's (1927) score interval, with Kish's effective sample size of the weights."""
    z_squared = ndtri(alpha / 2) ** 2

    def compute_margins(weights: Floats) -> tuple[Floats, Floats]:
        estimate = (labeled.offset + weights @ labeled.means)[:, 0]
        p = np.clip(estimate, 0, 1)
        ratio = z_squared * (weights**2 @ (1 / labeled.bins.counts))
        lower, upper = (compute_wilson_limit(p, ratio, sign) - estimate for sign in (-1, 1))
        return lower, upper

    return compute_margins


def add_discreteness_floor(
    compute_margins: MarginFunction, labeled: BinnedResponses, y: Floats, alpha: float
) -> MarginFunction:
    """Allow for z² unobserved labels one step away, as Wilson's interval does for no events.

    Where nearby labels are tied, such as counts of a rare event, the residual variance is 0.
    """
    step = np.diff(np.unique(y)).min(initial=np.inf)

    def compute_floored_margins(weights: Floats) -> tuple[Floats, Floats]:
        floor = ndtri(alpha / 2) ** 2 * step * (weights**2 @ (1 / labeled.bins.counts))
        lower, upper = compute_margins(weights)
        return np.minimum(lower, -floor), np.maximum(upper, floor)

    return compute_floored_margins


def make_student_margins(variance_estimator: ResidualVariance, alpha: float) -> MarginFunction:
    mean_variances = (
        variance_estimator.compute_variances(variance_estimator.labeled.y)[:, 0]
        / variance_estimator.labeled.bins.counts
    )

    # Satterthwaite (1946) degrees of freedom, since each variance pools few residuals.
    inverse_df = variance_estimator.pooling_weights**2 @ variance_estimator.residual_df

    def compute_margins(weights: Floats) -> tuple[Floats, Floats]:
        squared_weights = weights**2
        df = np.clip(squared_weights.sum(axis=1) / (squared_weights @ inverse_df + 1e-300), 3, 1e6)
        margin = stdtrit(df, alpha / 2) * np.sqrt(squared_weights @ mean_variances)
        return margin, -margin

    return compute_margins


def make_bootstrap_margins(
    variance_estimator: ResidualVariance, alpha: float, draws: int, seed: int
) -> MarginFunction:
    """The studentized residual bootstrap, which accounts for skewness and variance error."""
    labeled = variance_estimator.labeled
    counts = variance_estimator.labeled.bins.counts
    row_count = len(labeled.y)
    variances = variance_estimator.compute_variances(labeled.y)[:, 0]
    # Exclude rows with leverage near 1: their residuals are near 0 whatever the errors.
    df_per_row = (variance_estimator.residual_df / counts)[labeled.bin_index]
    scale = np.sqrt(variances)[labeled.bin_index]
    usable = (df_per_row >= min(0.1, df_per_row.max())) & (scale > 0)
    errors = (
        variance_estimator.compute_residuals(labeled.y)[usable, 0]
        / (scale * np.sqrt(df_per_row))[usable]
    )
    if len(errors) < 2 or np.ptp(errors) == 0:
        return make_student_margins(variance_estimator, alpha)
    errors = (errors - errors.mean()) / errors.std()

    rng = np.random.default_rng(seed)
    means, mean_variances = np.empty((2, len(counts), draws))
    for batch in iterate_blocks(draws, row_count, _BLOCK_ENTRIES):
        y = (scale * rng.choice(errors, (batch.stop - batch.start, row_count))).T
        means[:, batch] = labeled.sum_by_bin(y) / counts[:, None]
        mean_variances[:, batch] = variance_estimator.compute_variances(y) / counts[:, None]

    def compute_margins(weights: Floats) -> tuple[Floats, Floats]:
        squared_weights = weights**2
        t = (
            weights
            @ means
            / np.sqrt(np.maximum(squared_weights @ mean_variances, np.finfo(float).tiny))
        )
        high, low = np.quantile(t, [1 - alpha / 2, alpha / 2], axis=1, method="weibull")
        se = np.sqrt(squared_weights @ (variances / counts))
        return -high * se, -low * se

    return compute_margins
