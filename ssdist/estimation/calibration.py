"""How well the working model's out-of-fold probabilities match the observed frequencies."""

import numpy as np
import pandas as pd

from ssdist._types import Floats

_BINS = 10
# These trade time against the table's sampling error, which is below 0.01 in a typical bin.
_MAX_KNOT_COUNT = 20
_MAX_ROW_COUNT = 50_000


def compute_calibration_table(y: Floats, knots: Floats, G: Floats) -> pd.DataFrame:
    """Pool pairs of a row and a knot, evenly thinned, in bins of predicted probability.

    The events are Y <= knot. If ``y`` has two values, the event is the larger one, which the
    table has as ``attrs["event"]``.
    """
    lowest = y.min()
    highest = y.max()
    is_binary = lowest < highest and np.isin(y, (lowest, highest)).all()
    if is_binary:
        separating = np.flatnonzero((knots >= lowest) & (knots < highest))[:1]
        knots = knots[separating]
        G = G[:, separating]
    row_step = 1 + len(y) // _MAX_ROW_COUNT
    knot_step = 1 + len(knots) // _MAX_KNOT_COUNT
    kept = slice(knot_step // 2, None, knot_step)
    y = y[::row_step]
    knots = knots[kept]
    G = G[::row_step, kept]
    indicators = y[:, None] <= knots
    if is_binary:
        indicators = ~indicators
        G = 1 - G
    # Stacking scales G and leaves its mean undetermined, so match that to the labels.
    predicted = np.clip(G + (indicators.mean(axis=0) - G.mean(axis=0)), 0, 1).ravel()
    bins = np.minimum((predicted * _BINS).astype(np.intp), _BINS - 1)
    counts = np.bincount(bins, minlength=_BINS)
    used = counts > 0
    columns = {
        name: np.bincount(bins, values, _BINS)[used] / counts[used]
        for name, values in (("predicted", predicted), ("observed", indicators.ravel()))
    }
    table = pd.DataFrame(columns | {"share": counts[used] / max(len(bins), 1)})
    if is_binary:
        table.attrs["event"] = float(highest)
    return table
