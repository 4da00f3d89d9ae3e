import numpy as np
import pandas as pd
import pytest

import ssdist
from ssdist.planning.variance_growth import VarianceGrowth


def fit_pilot(y, x, label_count=300):
    labels = np.where(np.arange(len(y)) < label_count, y, np.nan)
    return ssdist.fit("y ~ x", pd.DataFrame({"y": labels, "x": x}), folds=3)


def plan_half_width(pilot):
    """The planned number of labels, over the pilot's, for half the width of the mean's interval."""
    mean = pilot.mean()
    plan = pilot.plan(width=np.ptp(mean.conf_int().to_numpy()) / 2, of=mean, rows=10**9)
    return plan.n_labeled / pilot.n_labeled


def test_only_heavy_tails_plan_more_than_the_square_root_law():
    ratios = []
    for seed in range(8):
        x, error = np.random.default_rng(seed).normal(size=(2, 3000))
        responses = error, 1.0 * (error > 1.5), np.exp(1.5 * error)
        ratios.append([plan_half_width(fit_pilot(y, x)) for y in responses])
    normal, binary, lognormal = np.mean(ratios, axis=0)
    assert [normal, binary] == pytest.approx([4, 4], rel=0.03)
    assert lognormal > 4.5


def test_plan_counts_the_tail_that_only_the_pool_shows():
    log_size, error = np.random.default_rng(0).normal(size=(2, 5000))
    x = np.exp(1.5 * log_size)
    x[:300] = np.minimum(x[:300], 15 + error[:300] ** 2)
    pilot = fit_pilot(x * np.exp(0.8 * np.roll(error, 1)), x)
    mean = pilot.mean()
    widths = [np.ptp(estimate.conf_int().to_numpy()) for estimate in (mean, mean.labeled_only)]
    assert widths[0] > widths[1]
    assert pilot.plan(width=widths[0], of=mean).n_labeled == pytest.approx(300, abs=2)


def test_factor_tends_to_the_pareto_second_moment():
    growth = VarianceGrowth(count=10, threshold=0.2, scale=0.05, tail_index=0.1, body_fraction=0.4)
    excess_mean, excess_square = 0.05 / 0.9, 2 * 0.05**2 / (0.9 * 0.8)
    expected = 0.4 + 10 * (0.2**2 + 2 * 0.2 * excess_mean + excess_square)
    assert growth.compute_factor(1) == 1
    assert growth.compute_factor(1e6) == pytest.approx(expected, rel=0.01)
