"""The design matrix of a learner's statsmodels results."""

from collections.abc import Sequence

import pandas as pd

from ssdist._types import Floats, Ints
from ssdist.numerics.selection import add_intercept


def build_design_frame(X: Floats, columns: Ints, names: Sequence[str] | None) -> pd.DataFrame:
    """An intercept and ``X``, which holds ``columns``. Without ``names`` they are x1, x2, ..."""
    labels = [names[j] if names else f"x{j + 1}" for j in columns]
    return pd.DataFrame(add_intercept(X), columns=["Intercept", *labels])
