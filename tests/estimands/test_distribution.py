import numpy as np
import pytest

import ssdist


def test_leverage_correction_gives_leave_one_out_residuals():
    """G is certain of each row's cell, so the error is that of five-row cell means."""

    class ExactCell:
        def fit(self, X, y):
            return self

        def cdf(self, X, grid):
            return (X[:, :1] + 0.5 <= grid).astype(float)

    cell = np.arange(200_000) % 4
    labels = cell[:20] + np.random.default_rng(0).uniform(0.1, 0.9, 20)
    data = {"cell": cell, "y": np.append(labels, np.full(199_980, np.nan))}
    res = ssdist.fit("y ~ cell", data, learner=ExactCell(), grid=[1, 2, 3], tune=False)
    by_cell = labels.reshape(5, 4)
    leave_one_out = by_cell - (by_cell.sum(axis=0) - by_cell) / 4
    expected = np.sqrt((leave_one_out**2).sum() / (20 * 19))
    assert res.mean().bse.iloc[0] == pytest.approx(expected, rel=0.01)
