import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import norm, spearmanr
from sklearn import metrics
from sklearn.calibration import calibration_curve

import ssdist


def draw_classes(seed, class_count=2, row_count=150, label_count=None, separation=1.5):
    rng = np.random.default_rng(seed)
    truth = (
        rng.permutation(row_count) % class_count
        if label_count is None
        else rng.integers(class_count, size=row_count)
    )
    evidence = separation * np.eye(class_count)[truth] + rng.normal(size=(row_count, class_count))
    P = softmax(separation * evidence, axis=1)
    frame = pd.DataFrame(P).add_prefix("p").assign(label=P.argmax(axis=1))
    frame = frame.assign(w=rng.uniform(0.5, 2, row_count), g=np.arange(row_count) % 2)
    return frame.assign(truth=pd.Series(truth)[:label_count])


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([2, 3, 7]))
def test_fully_labeled_classes_equal_scikit_learn(seed, class_count):
    frame = draw_classes(seed, class_count)
    frame["label"] = frame["label"].clip(upper=5)  # the seventh class is never predicted
    frame["p1"] = frame["p1"].round(1) if class_count == 2 else frame["p1"]  # ties
    columns = "p1" if class_count == 2 else [f"p{k}" for k in range(class_count)]
    res = ssdist.evaluate("truth ~ 1", frame, prediction="label", score=columns, weights="w")
    y, label, P, weighted = (
        frame["truth"],
        frame["label"],
        frame[columns],
        {"sample_weight": frame["w"]},
    )
    average = "binary" if class_count == 2 else "macro"
    rates = metrics.precision_recall_fscore_support(
        y, label, average=average, zero_division=0, **weighted
    )
    expected = [
        metrics.accuracy_score(y, label, **weighted),
        *rates[:3],
        metrics.cohen_kappa_score(y, label, **weighted),
        metrics.roc_auc_score(y, P, multi_class="ovr", **weighted),
        metrics.brier_score_loss(y, P, **weighted),
    ]
    assert res.params.index.tolist() == [
        "accuracy",
        "precision",
        "recall",
        "f1",
        "kappa",
        "auc",
        "brier",
    ]
    assert_allclose(res.params, expected, atol=1e-12)
    matrix = metrics.confusion_matrix(y, label, normalize="true", **weighted)
    assert_allclose(res.confusion_matrix("true"), matrix, atol=1e-12)
    assert_allclose(
        res.per_class()["f1"].params, metrics.f1_score(y, label, average=None, **weighted)
    )


def test_calibration_and_groups_equal_scikit_learn():
    frame = draw_classes(0)
    frame[["truth", "label"]] = frame[["truth", "label"]].replace({0: "stay", 1: "churn"})
    res = ssdist.evaluate("truth ~ 1", frame, prediction="label", score="p1", by="g")
    expected = calibration_curve(
        frame["truth"], frame["p1"], pos_label="churn", n_bins=10, strategy="uniform"
    )
    assert_allclose(res.overall.calibration()[["observed", "predicted"]].T, expected)
    expected = [
        metrics.f1_score(x["truth"], x["label"], pos_label="churn") for _, x in frame.groupby("g")
    ]
    assert_allclose(res["f1"].params, expected)
    assert_allclose(
        res.plot_calibration().lines[1].get_ydata(), res.overall.calibration()["observed"]
    )


def test_fully_labeled_numbers_equal_scikit_learn(frame):
    frame = frame.dropna()
    res, y, x = ssdist.evaluate("y ~ 1", frame, prediction="x"), frame["y"], frame["x"]
    expected = {
        "bias": (x - y).mean(),
        "mae": metrics.mean_absolute_error(y, x),
        "rmse": metrics.root_mean_squared_error(y, x),
        "r2": metrics.r2_score(y, x),
        "correlation": y.corr(x),
        "spearman": spearmanr(y, x).statistic,
        "weighted_kappa": 1
        - ((x - y) ** 2).mean() / (np.subtract.outer(*frame[["x", "y"]].T.to_numpy()) ** 2).mean(),
    }
    assert res.params.to_dict() == pytest.approx(expected)


def test_perfect_labels_leave_room_for_errors():
    frame = draw_classes(0, row_count=1000, label_count=100, separation=9)
    limits = ssdist.evaluate("truth ~ 1", frame, prediction="label", score="p1", folds=2).conf_int()
    assert limits.loc["accuracy"].tolist() == pytest.approx([100 / (100 + 1.96**2), 1], abs=1e-3)
    assert limits["lower"].drop("brier").between(0.85, 0.98).all()
    assert limits["upper"].max() <= 1
    numbers = frame.assign(truth=frame["w"][:100])
    limits = ssdist.evaluate(
        "truth ~ 1", numbers, prediction="w", bounds=(0, 2), folds=2
    ).conf_int()
    assert limits.loc["correlation", "lower"] < 0.97
    assert 0.1 < limits.loc["rmse", "upper"] < 1


def test_models_are_compared_on_the_same_rows():
    frame = draw_classes(0, row_count=1000, label_count=200)
    frame["other"] = (frame["p1"] > 0.55).astype(int)
    labeled = frame[:200]
    gap = ssdist.evaluate("truth ~ 1", labeled, prediction=["label", "other"])[
        "accuracy"
    ].pairwise()
    paired = (labeled["other"] == labeled["truth"]) * 1.0 - (labeled["label"] == labeled["truth"])
    assert_allclose([float(gap), gap.bse.iloc[0]], [paired.mean(), paired.sem()], atol=1e-9)
    options = {"prediction": ["label", "other"], "by": "g", "folds": 2}
    res = ssdist.evaluate("truth ~ p1", frame, **options)
    streamed = ssdist.evaluate(
        "truth ~ p1", labeled, unlabeled=[frame[200:600], frame[600:]], **options
    )
    assert_allclose(pickle.loads(pickle.dumps(streamed)).summary_frame(), res.summary_frame())
    assert res.params.index.names == ["g", "model", "statistic"]
    assert (res["recall"].bse < res["recall"].labeled_only.bse).all()


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda f: f, {"prediction": "lable"}, "Did you mean 'label'"),
        (
            lambda f: f.assign(label=f["label"].mask(f.index == 140)),
            {"prediction": "label"},
            "1 missing",
        ),
        (
            lambda f: f.replace({"label": {0: "a", 1: "b"}}),
            {"prediction": "label"},
            "must hold the classes",
        ),
        (lambda f: f.replace({"truth": {0: "a", 1: "b"}}), {"score": "p1"}, "pass positive="),
        (lambda f: f, {"prediction": "label", "positive": 2}, "positive must be among"),
        (lambda f: f, {"prediction": ["label", "g"], "score": "p1"}, "an entry for each"),
    ],
)
def test_invalid_columns_raise(change, arguments, message):
    with pytest.raises(ValueError, match=message):
        ssdist.evaluate("truth ~ 1", change(draw_classes(0, label_count=50)), folds=2, **arguments)


def test_metrics_cover():
    run_count, rows = 50, []
    accuracy, auc = norm.cdf(1.5 / np.sqrt(2)), norm.cdf(1.5)
    truth = [*[accuracy] * 4, 2 * accuracy - 1, auc]
    for seed in range(run_count):
        frame = draw_classes(seed, row_count=600, label_count=80)
        res = ssdist.evaluate("truth ~ 1", frame, prediction="label", score="p1", folds=2, rng=seed)
        limits = res.conf_int(0.1)[:6]
        rows.append((limits["lower"] <= truth) & (truth <= limits["upper"]))
    assert (np.mean(rows, axis=0) > 0.9 - 2.5 * np.sqrt(0.09 / run_count)).all()
