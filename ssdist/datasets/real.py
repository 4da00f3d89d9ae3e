"""Real data shipped with the package."""

from importlib.resources import files

import numpy as np
import pandas as pd

_GRADES = {
    "cut": ["Fair", "Good", "Very Good", "Premium", "Ideal"],
    "color": ["D", "E", "F", "G", "H", "I", "J"],
    "clarity": ["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"],
}


def diamonds(n_labeled: int | None = 500, *, rng: int | np.random.Generator = 0) -> pd.DataFrame:
    """Load 53,940 diamonds, with the price missing on all but ``n_labeled`` random rows.

    Parameters
    ----------
    n_labeled : int or None
        How many rows keep their price. None keeps every price, in the same row order.
    rng : int or numpy.random.Generator
        Chooses those rows.

    Returns
    -------
    pandas.DataFrame
        ``price`` in US dollars; ``carat``; the ordered grades ``cut``, ``color`` and
        ``clarity``; ``depth`` and ``table`` in percent; and ``x``, ``y``, ``z`` in millimeters.

    Notes
    -----
    The data come from the R package ggplot2, under the MIT license.

    Examples
    --------
    >>> from ssdist.datasets import diamonds
    >>> df = diamonds(n_labeled=500)
    >>> len(df), int(df["price"].count())
    (53940, 500)
    """
    dtypes = {name: pd.CategoricalDtype(levels, ordered=True) for name, levels in _GRADES.items()}
    with (files("ssdist.datasets") / "diamonds.csv.gz").open("rb") as file:
        data = pd.read_csv(file, compression="gzip", dtype={**dtypes, "price": float})
    if n_labeled is not None:
        if not 0 <= n_labeled <= len(data):
            raise ValueError(f"n_labeled must be between 0 and {len(data)}, not {n_labeled}")
        unlabeled_index = np.random.default_rng(rng).permutation(len(data))[n_labeled:]
        data.loc[unlabeled_index, "price"] = np.nan
    return data
