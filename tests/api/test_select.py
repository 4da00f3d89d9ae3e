"""select_labels, and fits to the labels that it chooses."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import ssdist

ROW_COUNT = 3000
MEAN = {"target": "mean", "folds": 3}


def make_ledger(label_count=0, seed=0):
    """A frame whose errors are proportional to x, and the response of every row."""
    rng = np.random.default_rng(seed)
    x = np.exp(1.3 * rng.normal(size=ROW_COUNT))
    y = x * (1 + 0.3 * rng.normal(size=ROW_COUNT))
    frame = pd.DataFrame({"y": np.where(np.arange(ROW_COUNT) < label_count, y, np.nan), "x": x})
    return frame.set_axis(np.arange(ROW_COUNT)[::-1] * 2), y


def reveal(frame, batch, y):
    return frame.assign(**batch, y=np.where(batch["selected"], y, frame["y"]))


def make_groups(fractions):
    return np.random.default_rng(1).choice(list("abc"), ROW_COUNT, p=fractions)


def test_first_round_is_uniform_and_needs_no_response_column():
    frame = make_ledger()[0].drop(columns="y")
    batch = ssdist.select_labels("log(y) ~ x", frame, n=90)
    assert list(batch.columns) == ["selected", "label_prob"]
    assert batch.index.equals(frame.index)
    assert batch["selected"].sum() == 90
    assert batch["label_prob"].to_numpy() == pytest.approx(0.03)
    assert batch.equals(ssdist.select_labels("log(y) ~ x", frame, n=90))
    assert not batch.equals(ssdist.select_labels("log(y) ~ x", frame, n=90, rng=1))


def test_two_rounds_by_size_take_large_rows_and_narrow_the_total():
    frame, y = make_ledger()
    first = ssdist.select_labels("y ~ .", frame, n=150, size="x", **MEAN)
    assert first["label_prob"].iloc[frame["x"].argmax()] == 1
    assert first.attrs["variance_ratio"] < 0.3 < 1 < first.attrs["cdf_variance_ratio"]
    frame = reveal(frame, first, y)
    second = ssdist.select_labels("y ~ .", frame, n=150, label_prob="label_prob", **MEAN)
    assert (second["label_prob"] >= first["label_prob"]).all()
    frame = reveal(frame, second, y)
    assert frame["y"].count() == 300
    options = {"population": "finite", "folds": 3}
    total = ssdist.fit("y ~ .", frame, label_prob="label_prob", **options).total()
    assert abs(float(total) - y.sum()) < 3 * total.bse.iloc[0]
    uniform = ssdist.fit("y ~ x", make_ledger(300)[0], **options).total()
    assert total.bse.iloc[0] < 0.7 * uniform.bse.iloc[0]


def test_scores_concentrate_labels_where_the_prediction_is_uncertain():
    frame = pd.DataFrame({"p": np.repeat([0, 0.01, 0.5, 1], 500)})
    prob = ssdist.select_labels("y ~ p", frame, n=100, score="p")["label_prob"].to_numpy()[::500]
    assert 0 < prob[0] == prob[3] < prob[1] < prob[2] / 3


def test_design_stays_uniform_on_noise():
    frame = make_ledger(200)[0]
    frame["x"] = np.random.default_rng(2).normal(size=ROW_COUNT)
    batch = ssdist.select_labels("y ~ x", frame, n=100, **MEAN)
    assert batch["label_prob"].to_numpy() == pytest.approx(0.1)
    assert batch.attrs["variance_ratio"] == pytest.approx(1)


def test_outlying_label_moves_other_rows_probabilities_and_barely_its_own():
    frame = make_ledger(200)[0]
    before, changes = ssdist.select_labels("y ~ x", frame, n=400, **MEAN)["label_prob"], []
    for row in frame["x"].iloc[:200].sort_values().index[[120, 170, 190]]:
        changed = frame.assign(y=frame["y"] * np.where(frame.index == row, 3, 1))
        after = ssdist.select_labels("y ~ x", changed, n=400, **MEAN)["label_prob"]
        change = (after / before - 1).abs()
        changes.append((change[row], change.max()))
    own, largest = np.mean(changes, axis=0)
    assert own < 0.03 < 0.15 < largest


def test_callable_target_directs_labels_to_its_own_rows():
    frame = make_ledger(200)[0]
    rank = frame["x"].rank(pct=True)
    for level in (0.1, 0.9):
        batch = ssdist.select_labels(
            "y ~ x", frame, n=200, target=lambda res, q=level: res.quantile(q), folds=3
        )
        assert rank[batch["selected"]].median() == pytest.approx(level, abs=0.2)


def test_table_of_groups_gives_small_groups_more_labels():
    frame, y = make_ledger(150)
    frame = frame.assign(g=make_groups([0.85, 0.12, 0.03]))
    batch = ssdist.select_labels("y ~ x", frame, n=150, by="g", **MEAN)
    assert batch["selected"].groupby(frame["g"]).sum()["c"] > 25
    overall = ssdist.select_labels(
        "y ~ x", frame, n=150, by="g", target=lambda res: res.overall.mean(), folds=3
    )
    assert overall["selected"].groupby(frame["g"]).sum()["c"] < 15
    res = ssdist.fit("y ~ x", reveal(frame, batch, y), by="g", label_prob="label_prob", folds=3)
    errors = res.mean().params - pd.Series(y, frame.index).groupby(frame["g"]).mean()
    assert (errors.abs() < 3 * res.mean().bse).all()


def test_class_proportions_favor_the_unreliable_prediction():
    rng, predicted = np.random.default_rng(0), make_groups([0.5, 0.3, 0.2])
    truth = np.where(predicted == "c", rng.choice(list("abc"), ROW_COUNT), predicted)
    frame = pd.DataFrame({"y": pd.Series(truth)[:200], "predicted": pd.Series(predicted)})
    batch = ssdist.select_labels(
        "y ~ predicted", frame, n=200, target=lambda res: res.proportions(), folds=3
    )
    assert np.mean(predicted[batch["selected"]] == "c") > 0.8


def test_budget_is_not_exceeded_and_favors_cheap_rows():
    frame = make_ledger()[0].assign(minutes=np.tile([1.0, 9.0], ROW_COUNT // 2))
    for seed in range(10):
        batch = ssdist.select_labels("y ~ x", frame, budget=500, cost="minutes", rng=seed)
        assert 500 - 2 * 9 <= frame["minutes"] @ batch["selected"] <= 500
    assert 2 < batch["label_prob"].iloc[0] / batch["label_prob"].iloc[1] <= 3


def test_clusters_are_selected_whole_over_rounds():
    frame, y = make_ledger()
    frame["site"], label_prob = frame["x"].rank(method="first").sub(1) // 5, None
    for round_number in (1, 2):
        options = {"cluster": "site", "label_prob": label_prob, **MEAN}
        frame = reveal(frame, ssdist.select_labels("y ~ x", frame, n=200, **options), y)
        assert (
            frame["y"].notna().groupby(frame["site"]).sum().value_counts()[5] == 40 * round_number
        )
        label_prob = "label_prob"
    mean = ssdist.fit("y ~ x", frame, cluster="site", label_prob=label_prob, folds=3).mean()
    assert abs(float(mean) - y.mean()) < 3 * mean.bse.iloc[0]


def test_every_stratum_gets_labels_and_weights_raise_probabilities():
    frame = make_ledger()[0].assign(h=np.maximum(np.arange(ROW_COUNT) - 2900, 0) // 10)
    frame["w"] = np.tile([1, 4], ROW_COUNT // 2)
    batch = ssdist.select_labels("y ~ x", frame, n=80, strata="h", weights="w")
    assert batch["selected"].groupby(frame["h"]).sum().min() >= 2
    assert batch["label_prob"].iloc[1] > 2.5 * batch["label_prob"].iloc[0]


def test_dask_frame_gives_the_same_batch():
    frame = make_ledger(100)[0].reset_index(drop=True)
    expected = ssdist.select_labels("y ~ x", frame, n=100, **MEAN)
    batch = ssdist.select_labels("y ~ x", dd.from_pandas(frame, npartitions=3), n=100, **MEAN)
    pd.testing.assert_frame_equal(batch, expected, rtol=0.02)


def test_earlier_rounds_must_be_declared_and_labeled():
    frame, y = make_ledger()
    batch = ssdist.select_labels("y ~ x", frame, n=200, size="x")
    with pytest.raises(ValueError, match="200 rows are marked in 'selected' and have no label"):
        ssdist.select_labels("y ~ x", frame.join(batch), n=10, label_prob="label_prob")
    frame = reveal(frame, batch, y)
    with pytest.raises(ValueError, match="pass label_prob='label_prob'"):
        ssdist.select_labels("y ~ x", frame, n=10)
    with pytest.raises(ValueError, match="label_prob"):
        ssdist.select_labels("y ~ x", frame[["y", "x"]], n=10, folds=3)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"n": ROW_COUNT}, "exceeds the 2,990 rows without a label"),
        ("y ~ x", {"n": 0}, "n must be a whole number"),
        ("y ~ x", {}, "either n="),
        ("y ~ x", {"budget": 10}, "require each other"),
        ("y ~ x", {"budget": 10, "cost": "x"}, "budget=10 is too small"),
        ("y ~ x", {"n": 5, "target": "gini"}, "target must be"),
        ("y ~ x", {"n": 5, "size": "y"}, "missing values"),
        ("y ~ x", {"n": 5, "score": "x"}, r"must lie in \[0, 1\]"),
        ("y ~ x", {"n": 5, "label_prob": "estimate"}, "cannot be continued"),
        ("y ~ size", {"n": 5}, "not a column"),
        ("Y ~ x", {"n": 5}, "Did you mean 'y'"),
    ],
)
def test_invalid_requests_raise(formula, options, message):
    with pytest.raises(ValueError, match=message):
        ssdist.select_labels(formula, make_ledger(10)[0], **options)


def test_labeling_the_largest_rows_removes_the_allowance_for_an_unseen_tail():
    frame, y = make_ledger()
    frame = reveal(frame, ssdist.select_labels("y ~ x", frame, n=900, size="x"), y)
    mean = ssdist.fit("y ~ x", frame, label_prob="label_prob", population="finite", folds=3).mean()
    wald_width = np.ptp(mean.conf_int(method="wald").to_numpy())
    assert np.ptp(mean.conf_int().to_numpy()) < 1.2 * wald_width
