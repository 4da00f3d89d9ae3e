"""Cumulative probabilities, and the pivotal draw."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from ssdist.planning.allocation import compute_cumulative_prob
from ssdist.planning.pivotal import draw_pivotal_sample
from ssdist.planning.rounds import Round


def make_round(is_labeled, earlier_prob, budget, costs=None):
    zeros = np.zeros(len(is_labeled), dtype=int)
    costs = np.ones(len(zeros)) if costs is None else costs
    return Round(is_labeled, earlier_prob, costs, zeros, None, budget)


def test_allocation_matches_a_numerical_optimum():
    rng = np.random.default_rng(0)
    scales, costs, earlier = np.exp(rng.normal(size=12)), rng.uniform(1, 3, 12), np.full(12, 0.2)
    prob = compute_cumulative_prob(scales / np.sqrt(costs), earlier, 0.0, costs, 8.0)
    constraint = {"type": "eq", "fun": lambda p: costs @ (p - earlier) - 8}
    expected = minimize(
        lambda p: scales**2 @ (1 / p), earlier + 0.3, bounds=[(0.2, 1)] * 12, constraints=constraint
    )
    assert prob == pytest.approx(expected.x, abs=0.005)
    assert (prob.min(), prob.max()) == (0.2, 1)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(2, 300), st.floats(0, 1), st.floats(0, 0.9), st.floats(0, 8), st.integers(0, 99))
def test_round_selects_exactly_n_unlabeled_units(size, fraction, labeled_fraction, sigma, seed):
    rng = np.random.default_rng(seed)
    is_labeled = np.arange(size) < int(labeled_fraction * size)
    n = max(round(fraction * np.sum(~is_labeled)), 1)
    this_round = make_round(is_labeled, np.full(size, is_labeled.mean()), n)
    scales = np.exp(sigma * rng.normal(size=size)) * (rng.random(size) < 0.8)
    prob = this_round.allocate(scales)
    is_selected = this_round.draw(prob, scales, rng)
    assert is_selected.sum() == n
    assert not (is_selected & is_labeled).any()
    assert ((prob > 0) & (prob >= this_round.earlier_prob) & (prob <= 1)).all()


def test_pivotal_draw_has_the_given_probabilities_and_a_nearly_fixed_cost():
    rng, draw_count = np.random.default_rng(0), 2000
    prob, costs, stratum = rng.random(14), rng.uniform(1, 4, 14), np.arange(14) % 2
    draws = np.array(
        [draw_pivotal_sample(prob, costs, [stratum], prob, rng) for _ in range(draw_count)]
    )
    z = (draws.mean(axis=0) - prob) / np.sqrt(prob * (1 - prob) / draw_count)
    assert np.abs(z).max() < 3.5
    for mask in (stratum == 0, stratum == 1, stratum >= 0):
        assert np.abs((draws - prob) @ (costs * mask)).max() < costs.max()


def test_weighting_by_the_cumulative_probability_is_unbiased_over_rounds():
    rng, size, run_count = np.random.default_rng(0), 60, 400
    all_scales = np.linspace(0.1, 3, size) ** np.array([[1], [-1], [2]])
    weights = np.empty((run_count, size))
    for run in range(run_count):
        is_labeled, prob = np.zeros(size, dtype=bool), np.zeros(size)
        for scales in all_scales:
            this_round = make_round(is_labeled, prob, 8)
            prob = this_round.allocate(scales)
            is_labeled = is_labeled | this_round.draw(prob, scales, rng)
        weights[run] = is_labeled / prob
    by_third = weights.reshape(run_count, 3, -1).mean(axis=2)
    assert by_third.mean(axis=0) == pytest.approx(1, abs=0.03)  # the Monte Carlo error is 0.008
