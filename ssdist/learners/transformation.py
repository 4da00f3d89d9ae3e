"""A transformation of the response, learned by maximum likelihood."""

import numpy as np

from ssdist._types import Floats
from ssdist.numerics.scaling import compute_normal_scores
from ssdist.numerics.splines import compute_quantile_knots


class Transformation:
    """Increasing piecewise linear functions of the response: ``increments @ ramps``.

    ``initial_increments`` give the normal scores at the knots.
    """

    def __init__(self, y: Floats) -> None:
        self.knots = compute_quantile_knots(y, int(np.clip(np.sqrt(len(y)) / 2.5, 2, 16)))
        self.ramps = ((y - self.knots[:-1, None]) / np.diff(self.knots)[:, None]).clip(0, 1)
        # A value on a knot counts half in each adjacent segment.
        ordered = np.sort(y)
        below = sum(ordered.searchsorted(self.knots[1:-1], side) for side in ("left", "right")) / 2
        self.counts = np.diff(below, prepend=0, append=len(y))
        self.initial_increments = np.diff(np.interp(self.knots, *compute_normal_scores(y)))

    def maximize_likelihood(self, gram: Floats, explained: Floats, start: Floats) -> Floats:
        """Return the increments that maximize the normal likelihood with its Jacobian (convex).

        ``gram`` is the Gram matrix of the centered ramps, and ``explained`` that of their fits.
        """
        residual_gram = gram - explained + 1e-8 * np.diag(gram.diagonal())
        increments = start * np.sqrt(self.counts.sum() / (start @ residual_gram @ start))
        for _ in range(30):
            gradient = residual_gram @ increments - self.counts / increments
            step = np.linalg.solve(residual_gram + np.diag(self.counts / increments**2), gradient)
            relative_step = (step / increments).max()
            increments = increments - step / max(2 * relative_step, 1)
            if np.abs(step / increments).max() < 1e-2:
                break
        return increments
