"""Exponential tilting: the masses nearest in Kullback-Leibler divergence that have a given mean."""

import numpy as np

from ssdist._types import Floats

_MAX_ITERATIONS = 100
_TOLERANCE = 1e-14  # on the mean, relative to the range of the values
_MASS_FLOOR = 1e-14  # lets a value whose mass was clipped to 0 regain some


def tilt_masses(masses: Floats, values: Floats, scores: Floats, target_mean: float) -> Floats:
    """Return masses proportional to ``masses * exp(t * scores)``, with mean ``target_mean``.

    ``values`` and ``scores`` increase. If ``target_mean`` is outside the values, all mass goes to
    the nearest one.
    """
    deviations = (values - target_mean) / (values[-1] - values[0])
    initial_error = masses @ deviations
    if abs(initial_error) <= _TOLERANCE:
        return masses
    if initial_error > 0:  # reflect, so that t is positive
        return tilt_masses(masses[::-1], -values[::-1], -scores[::-1], -target_mean)[::-1]
    if deviations[-1] <= _TOLERANCE:
        return (values == values[-1]).astype(float)

    # Newton's method, with bisection where a step leaves the bracket
    masses = np.maximum(masses, _MASS_FLOOR)
    exponents = (scores - scores[-1]) / (scores[-1] - scores[0])
    tilted, t, low, high = masses, 0.0, 0.0, np.inf
    for _ in range(_MAX_ITERATIONS):
        tilted = masses * np.exp(t * exponents)
        tilted /= tilted.sum()
        error = float(tilted @ deviations)
        if abs(error) <= _TOLERANCE:
            break
        low, high = (t, high) if error < 0 else (low, t)
        slope = float(tilted @ ((deviations - error) * (exponents - tilted @ exponents)))
        t = min(t - error / max(slope, 1e-300), 4 * t + 10)
        if not low < t < high:
            t = (low + high) / 2
    return tilted


def compute_mass_derivative(masses: Floats, values: Floats, scores: Floats) -> Floats:
    """The derivative of each tilted mass with respect to ``target_mean``, at t = 0."""
    masses, mode = np.maximum(masses, _MASS_FLOOR), masses.argmax()
    # With the mode as the origin, nearly degenerate masses keep their precision.
    offsets = (scores - scores[mode]) / (scores[-1] - scores[0])
    direction = masses * (offsets - masses @ offsets / masses.sum())
    return direction / (direction @ (values - values[mode]))
