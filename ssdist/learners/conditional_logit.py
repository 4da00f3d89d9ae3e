"""The conditional logit (McFadden 1974): class intercepts, and slopes that all classes share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssdist._types import Floats

# These trade bias against variance, or fit time against precision. benchmarks/metrics.py sets them.
_INTERCEPT_PRECISION = 0.2  # keeps the probability of a class without labels above 0
_SLOPE_PRECISION = 0.05
_MAX_NEWTON_STEPS = 30
_NEWTON_TOLERANCE = 0.3  # on the squared length of the last step, in standard errors


@dataclass(frozen=True)
class ConditionalLogit:
    """P(class k | row i) is proportional to exp(intercepts[k] + Σ slopes[f] features[f][i, k])."""

    intercepts: Floats
    slopes: Floats

    def refit(self, features: Sequence[Floats], indicators: Floats) -> ConditionalLogit:
        """The posterior mode under normal priors, with slopes that are not negative.

        A negative slope on a leave-one-out feature would recover the row's own label. The search
        starts from this model, which may have slopes for only the first features.
        """
        class_count = len(self.intercepts)
        kept = np.delete(np.arange(len(features)), np.flatnonzero(self.slopes == 0))
        slopes = np.pad(self.slopes, (0, len(features) - len(self.slopes)))
        stacked = np.reshape(features, (len(features), *indicators.shape))
        theta = np.append(self.intercepts, slopes[kept])
        while True:
            theta = _maximize_posterior(stacked[kept], indicators, theta)
            intercepts, slopes = np.split(theta, [class_count])
            if (slopes >= 0).all():
                return ConditionalLogit(intercepts, np.bincount(kept, slopes, len(features)))
            kept = np.delete(kept, slopes.argmin())
            theta = np.delete(theta, class_count + slopes.argmin())

    def predict(self, features: Sequence[Floats], row_count: int) -> Floats:
        """The (rows, classes) probabilities."""
        logits = np.tile(self.intercepts, (row_count, 1))
        for slope, feature in zip(self.slopes, features, strict=True):
            if slope:
                logits += slope * feature
        return _compute_softmax(logits)


def _compute_softmax(logits: Floats) -> Floats:
    # Clipping is several times faster than subtracting each row's maximum.
    odds = np.exp(np.clip(logits, -600, 600, out=logits), out=logits)
    odds /= (odds @ np.ones(odds.shape[1]))[:, None]
    return odds


def _maximize_posterior(features: Floats, indicators: Floats, theta: Floats) -> Floats:
    """The intercepts and slopes, by Newton's method from ``theta`` with step halving."""
    class_count = indicators.shape[1]
    flat = features.reshape(len(features), indicators.size)
    precision = np.repeat([_INTERCEPT_PRECISION, _SLOPE_PRECISION], [class_count, len(features)])
    is_observed = indicators > 0

    def evaluate(theta: Floats) -> tuple[float, Floats]:
        logits = (theta[class_count:] @ flat).reshape(indicators.shape) + theta[:class_count]
        P = _compute_softmax(logits)
        return np.log(P[is_observed] + 1e-300).sum() - precision @ theta**2 / 2, P

    objective, P = evaluate(theta)
    for _ in range(_MAX_NEWTON_STEPS):
        centered = features - np.einsum("fik,ik->fi", features, P)[:, :, None]
        weighted = centered * P
        class_block = np.diag(P.sum(axis=0)) - P.T @ P
        cross = weighted.sum(axis=1)
        slope_block = weighted.reshape(flat.shape) @ centered.reshape(flat.shape).T
        hessian = np.block([[class_block, cross.T], [cross, slope_block]]) + np.diag(precision)
        residuals = indicators - P
        gradient = np.append(residuals.sum(axis=0), flat @ residuals.ravel()) - precision * theta
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < _NEWTON_TOLERANCE:
            return theta + step
        while (trial := evaluate(theta + step))[0] < objective and step @ gradient > 1e-9:
            step /= 2
        theta = theta + step
        objective, P = trial
    return theta
