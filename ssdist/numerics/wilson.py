"""Wilson's (1927) score interval."""

from typing import Any

import numpy as np

from ssdist._types import Floats


def compute_wilson_limit(p: Floats, ratio: Floats, sign: Any, maximum: float = 1.0) -> Floats:
    """The root θ of (p − θ)² = ratio · θ · (1 − θ / maximum), above ``p`` if ``sign`` is 1.

    For a proportion, ``ratio`` is z² over the sample size. For a rate, ``maximum`` is infinite.
    """
    root = np.sqrt(ratio * (p * (1 - p / maximum) + ratio / 4))
    return (p + ratio / 2 + sign * root) / (1 + ratio / maximum)
