"""The labels' final weights, under strata, groups and certainty rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ssdist


def test_regression_uses_the_weights_that_strata_calibrate():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"h": np.arange(4000) % 2, "x": rng.normal(size=4000)})
    y = 4 * data["h"] + data["x"] + rng.normal(size=4000)
    data["y"] = y.where(rng.random(4000) < np.where(data["h"], 0.2, 0.02))
    intercept = ssdist.regress("y ~ 1", data, auxiliary="x", strata="h")
    assert float(intercept.labeled_only) == pytest.approx(data.groupby("h")["y"].mean().mean())
    assert abs(float(intercept) - 2) < 3 * intercept.bse.iloc[0] < 0.6


@pytest.mark.parametrize("options", [{}, {"label_prob": "uniform"}, {"population": "finite"}])
def test_overall_weights_groups_by_their_size(options):
    rng = np.random.default_rng(0)
    group = pd.Series(np.arange(30).repeat(rng.integers(180, 220, 30)))
    y = (group + rng.normal(size=len(group))).where(group.groupby(group).cumcount() < 20)
    res = ssdist.fit("y ~ 1", {"y": y, "g": group}, by="g", **options)
    assert float(res.overall.mean()) == pytest.approx(y.groupby(group).transform("mean").mean())


def test_overall_is_unbiased_where_chance_leaves_small_groups_without_labels():
    """Weighting only the groups that have labels would favor the large ones."""
    sizes = np.tile([2, 2, 2, 2, 32], 100)
    group, y = np.arange(500).repeat(sizes), pd.Series(sizes.repeat(sizes) == 2, dtype=float)
    means = [
        ssdist.fit(
            "y ~ 1", {"y": y.sample(300, random_state=seed), "g": pd.Series(group)}, by="g"
        ).overall.mean()
        for seed in range(3)
    ]
    assert_allclose([float(mean) for mean in means], y.mean(), atol=0.02)
    assert all(np.ptp(mean.conf_int().to_numpy()) < 0.2 for mean in means)


@pytest.mark.parametrize("kind", ["pointwise", "constant", "studentized"])
def test_group_of_few_clusters_does_not_widen_the_band_of_another(kind):
    def compute_width(small_cluster_count):
        cluster = np.append(np.arange(600) // 10, 60 + np.arange(100) % small_cluster_count)
        data = {"y": np.random.default_rng(0).normal(size=700), "c": cluster, "g": cluster >= 60}
        band = ssdist.fit("y ~ 1", data, by="g", cluster="c").band([0.0], kind=kind)
        return (band["upper"] - band["lower"]).iloc[0]

    assert compute_width(5) == pytest.approx(compute_width(50), rel=0.03)


def test_group_without_labels_affects_only_itself(frame):
    frame.loc[990:, "region"] = "West"
    res = ssdist.fit("y ~ x", frame, by="region")
    assert res.plan(width=0.1).n_labeled > 200
    assert np.isinf(res.probability(0).labeled_only.conf_int().loc["West"]).all()
    for call in (lambda group: group.pdf(0), lambda group: group.plan(width=0.1)):
        with pytest.raises(ValueError, match="at least 5 label"):
            call(res.groups["West"])
    frame["y"] = pd.cut(frame["y"], 3, labels=["low", "middle", "high"])
    assert "West" in str(ssdist.fit("y ~ x", frame, by="region").summary())


@pytest.mark.parametrize("options", [{}, {"strata": "h"}])
def test_audit_by_size_without_errors_is_near_stringers_bound(options):
    book = np.random.default_rng(0).lognormal(6, 1.3, 3000).round(2)
    ledger = pd.DataFrame({"book": book, "h": np.arange(3000) % 3})
    options = {"population": "finite", "bounds": (0, None), **options}
    batch = ssdist.select_labels("audited ~ book", ledger, n=100, size="book", **options)
    ledger = ledger.assign(**batch, audited=ledger["book"].where(batch["selected"]))
    total = ssdist.fit("audited ~ book", ledger, label_prob="label_prob", **options).total()
    stringer_bound = 1 - 0.025 ** (1 / 100)
    assert 1 < (1 - total.conf_int().iloc[0, 0] / book.sum()) / stringer_bound < 2.5


@pytest.mark.parametrize("is_stream", [False, True])
def test_census_cells_with_counts_near_one_are_counted(is_stream):
    rng = np.random.default_rng(0)
    cells = pd.DataFrame({"x": rng.normal(size=5000)})
    cells["w"] = 1 + (cells["x"] > 0.7)
    units = cells.loc[cells.index.repeat(cells["w"]), ["x"]]
    survey = units.sample(300, random_state=0).assign(w=0.85 * len(units) / 300)
    survey["y"] = survey["x"] + 0.05 * rng.normal(size=300)
    res = ssdist.fit("y ~ x", survey, weights="w", population=[cells] if is_stream else cells)
    assert res.n_labeled + res.n_unlabeled == len(units)
    assert float(res.mean()) == pytest.approx(units["x"].mean(), abs=0.02)
