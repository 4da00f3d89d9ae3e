"""Regression of a non-negative amount with a log link, by quasi-likelihood (Wedderburn 1974)."""

import numpy as np

from ssdist._types import Floats

_VARIANCE_POWER = 1.5  # between Poisson's and the gamma's, so zeros and giants both count little
_MAX_ITERATION_COUNT = 30
MAX_LOG_MEAN = 20.0


def fit_tweedie(features: Floats, y: Floats, penalty: float) -> tuple[Floats, Floats]:
    """The intercept and the ridge-penalized slopes, and each row's mean without that row.

    Newton's method solves Σ x (y − μ) μ^(1 − power) = penalty · β, for ``y`` with mean near 1. One
    further step leaves out each row (Pregibon 1981).
    """
    design = np.column_stack([np.ones(len(y)), features])
    penalties = np.r_[1e-9, np.full(features.shape[1], penalty)]
    coefficients, power = np.zeros(len(penalties)), _VARIANCE_POWER
    for _ in range(_MAX_ITERATION_COUNT):
        index = np.clip(design @ coefficients, -MAX_LOG_MEAN, MAX_LOG_MEAN)
        observed = y * np.exp((1 - power) * index)
        expected = np.exp((2 - power) * index)
        curvature = (power - 1) * observed + (2 - power) * expected
        inverse = np.linalg.inv((design.T * curvature) @ design + np.diag(penalties))
        step = inverse @ ((observed - expected) @ design - penalties * coefficients)
        if np.abs(step).max() < 1e-10:
            break
        coefficients += step / max(np.abs(step).max(), 1)
    variance = np.vecdot(design @ inverse, design)
    index -= variance * (observed - expected) / np.maximum(1 - curvature * variance, 1e-3)
    return coefficients, np.exp(np.clip(index, -MAX_LOG_MEAN, MAX_LOG_MEAN))
