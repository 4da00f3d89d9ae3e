"""Plans for selected labels, comparisons and groups."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ssdist


def make_skewed_frame(label_count, row_count=8000, seed=0):
    rng = np.random.default_rng(seed)
    x = np.exp(rng.normal(size=row_count))
    y = x * (1 + 0.3 * rng.normal(size=row_count))
    frame = pd.DataFrame({"y": y, "x": x, "group": rng.choice(["a", "b"], row_count)})
    return frame.assign(y=frame["y"].where(frame.index < label_count)), y


def compute_width(estimates):
    return np.ptp(estimates.conf_int().to_numpy())


@pytest.fixture(scope="module")
def pilot():
    return ssdist.fit("y ~ x", make_skewed_frame(300)[0], population="finite")


def test_selected_labels_attain_the_planned_width(pilot):
    frame, y = make_skewed_frame(300)
    plan = pilot.plan(width=0.05, of=pilot.mean())
    assert 300 < plan.n_labeled_selected < 0.7 * plan.n_labeled
    batch = ssdist.select_labels("y ~ x", frame, n=plan.n_labeled_selected - 300, target="mean")
    frame = frame.join(batch).assign(y=np.where(batch["selected"], y, frame["y"]))
    study = ssdist.fit("y ~ x", frame, label_prob="label_prob", population="finite")
    # The plan is conservative, as the pilot's tail allowance shrinks faster than its variance.
    assert 0.65 * 0.05 < compute_width(study.mean()) < 1.1 * 0.05


def test_selected_labels_narrow_the_interval_at_a_fixed_budget(pilot):
    plan = pilot.plan(budget=1000, of=pilot.mean())
    assert plan.n_labeled_selected == plan.n_labeled == 1000
    assert plan.width_selected < 0.85 * plan.width
    assert plan.summary_frame().loc["with select_labels", "width"] == plan.width_selected


def test_constant_residual_scale_saves_no_labels():
    res = ssdist.fit("y ~ x1", ssdist.datasets.linear(300, 5000, p=1).data)
    plan = res.plan(width=0.15, of=res.mean())
    assert plan.n_labeled_selected == plan.n_labeled


def test_estimate_belongs_to_its_fit_after_pickling(pilot):
    expected = pilot.plan(width=0.05, of=pilot.mean())
    assert pickle.loads(pickle.dumps(pilot)).plan(width=0.05, of=pilot.mean()) == expected
    other = ssdist.fit("y ~ 1", make_skewed_frame(300)[0])
    with pytest.raises(ValueError, match="from this fit"):
        pilot.plan(width=0.05, of=other.mean())


def test_plan_says_if_it_needs_more_labels_than_rows():
    res = ssdist.fit("y ~ x", make_skewed_frame(200, 1000)[0])
    assert "more than the 1,000 rows" in res.plan(width=0.01).notes[0]
    assert "needs" in str(res.plan(width=0.01))
    assert not res.plan(width=0.2).notes


@pytest.mark.parametrize("randomized", [False, True])
def test_planned_comparison_attains_the_width(randomized):
    def compare(label_count):
        frame = ssdist.datasets.experiment(6000, effect=1).data.dropna().reset_index(drop=True)
        frame["y"] = frame["y"].where(frame.index < label_count)
        return ssdist.compare("y ~ x1 + x2", frame, group="z", randomized=randomized, folds=3)

    res = compare(400)
    width = 0.6 * compute_width(res.mean())
    plan = res.plan(width=width, of=res.mean())
    assert plan.n_labeled_selected <= plan.n_labeled <= plan.n_labeled_only
    assert compute_width(compare(plan.n_labeled).mean()) == pytest.approx(width, rel=0.15)
    assert res.plan(budget=1600).width < res.plan(budget=400).width


def test_group_plan_counts_the_labels_of_all_groups():
    res = ssdist.fit("y ~ x", make_skewed_frame(300)[0], by="group")
    of = res.median()["a"]
    assert res.plan(width=compute_width(of), of=of).n_labeled == pytest.approx(300, abs=1)
    assert res.groups["a"].plan(width=0.1).n_labeled_selected is None
