"""How `evaluate` reads the truth, the predictions and the scores."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

import ssdist

GRADES = ["low", "medium", "high"]


def draw_outputs(classes, row_count=300, separation=1.5, seed=0):
    """Fully labeled rows, whose vectors of scores are in the order of ``classes``."""
    rng, classes = np.random.default_rng(seed), np.array(classes)
    codes = rng.permutation(row_count) % len(classes)
    noise = rng.normal(size=(row_count, len(classes)))
    scores = softmax(separation * np.eye(len(classes))[codes] + noise, axis=1)
    columns = {"truth": classes[codes], "predicted": classes[scores.argmax(axis=1)]}
    return pd.DataFrame(columns | {"scores": list(scores), "last": scores[:, -1]})


def run_evaluation(frame, prediction="predicted", **options):
    return ssdist.evaluate("truth ~ 1", frame, prediction=prediction, folds=2, **options)


def replace_predictions(frame, values):
    predicted = frame["predicted"].tolist()
    return frame.assign(predicted=predicted[: -len(values)] + values)


def compute_macro_f1(frame, labels):
    columns = frame["truth"].astype(str), frame["predicted"].astype(str)
    return metrics.f1_score(*columns, labels=list(map(str, labels)), average="macro")


def compute_mean_auc(frame, classes, averaged=None):
    scores = dict(zip(classes, np.stack(frame["scores"]).T, strict=True))
    areas = [metrics.roc_auc_score(frame["truth"] == x, scores[x]) for x in averaged or classes]
    return np.mean(areas)


@pytest.mark.parametrize(
    ("classes", "invalid"),
    [
        (GRADES, ["unknown", "error"]),
        ([1, 2, 3], ["error", 2.5]),
        ([1, 2, 3], list(range(100, 125))),
        (["no", "yes"], ["unknown"]),
        ([0, 1], [-1, "error"]),
    ],
)
def test_invalid_predictions_are_wrong_answers(classes, invalid):
    frame = replace_predictions(draw_outputs(classes), invalid)
    res = run_evaluation(frame)
    averaged = classes if len(classes) > 2 else classes[1:]
    assert res.params["f1"] == pytest.approx(compute_macro_f1(frame, averaged))
    assert res.params["accuracy"] == pytest.approx(np.mean(frame["truth"] == frame["predicted"]))
    assert res.proportions().params.index.tolist() == sorted(classes)
    assert repr(str(invalid[0])) in res.summary().as_text(full=True)


@pytest.mark.parametrize("classes", [[0, 1], [1, 2, 3], GRADES])
def test_invalid_predictions_in_frames_streams_and_dask(classes):
    frame = draw_outputs(classes)[["truth", "predicted"]].assign(other=lambda f: f["predicted"])
    labeled = frame[:100]
    pool = replace_predictions(frame[100:], ["error"]).drop(columns="truth").astype(str)
    expected, *others = (
        run_evaluation(labeled, ["predicted", "other"], unlabeled=unlabeled)
        for unlabeled in (pool, [pool[:50], pool[50:]], dd.from_pandas(pool, npartitions=2))
    )
    for res in others:
        pd.testing.assert_series_equal(res.params, expected.params, atol=0.005)  # other folds
        summary = " ".join(res.summary().as_text(full=True).split())
        assert "predicted: predictions outside the classes count as wrong ('error')" in summary
        assert "other: predictions outside" not in summary


def test_kind_of_whole_numbers():
    frame = draw_outputs([1, 2, 3, 4])
    assert "mae" in run_evaluation(frame.assign(predicted=frame["predicted"] + 0.3)).params
    halves = frame.assign(predicted=frame["predicted"] + 0.5 * (frame.index % 3 == 0))
    with pytest.raises(ValueError, match="kind='numeric'"):
        run_evaluation(halves)
    assert "mae" in run_evaluation(halves, kind="numeric").params
    assert "f1" in run_evaluation(halves, kind="categorical").params


@pytest.mark.parametrize(
    ("classes", "dtype"),
    [
        (sorted(GRADES), pd.CategoricalDtype(GRADES)),
        (sorted(GRADES), pd.CategoricalDtype(GRADES, ordered=True)),
        (["1", "10", "2"], "str"),
        (["01", "02", "10"], "category"),
        ([1, 2, 10], pd.CategoricalDtype([10, 1, 2])),
    ],
)
def test_score_columns_are_in_scikit_learn_order(classes, dtype):
    frame = draw_outputs(classes).astype({"truth": dtype})
    auc = run_evaluation(frame, score="scores").params["auc"]
    assert auc == pytest.approx(compute_mean_auc(frame, classes))


@pytest.mark.parametrize("prediction", ["predicted", None])
@pytest.mark.parametrize("classes", [GRADES, ["yes", "no"], [*map(str, range(1, 12))]])
def test_score_columns_in_another_order_need_labels(classes, prediction):
    frame = draw_outputs(classes, separation=2.5)
    with pytest.raises(ValueError, match="order as labels="):
        run_evaluation(frame, prediction, score="scores")
    auc = run_evaluation(frame, prediction, score="scores", labels=np.array(classes)).params["auc"]
    assert auc == pytest.approx(compute_mean_auc(frame, classes))


@pytest.mark.parametrize(
    ("classes", "names"),
    [(GRADES, ["p_low", "p_medium", "p_high"]), ([1, 2, 3], ["p0", "p1", "p2"]), ([0, 1], "ab")],
)
def test_list_of_score_columns(classes, names):
    frame = draw_outputs(classes)
    frame[list(names)] = np.stack(frame["scores"])
    auc = run_evaluation(frame, None, score=list(names)).params["auc"]
    assert auc == pytest.approx(compute_mean_auc(frame, classes))


def test_numbered_scores_of_several_models_add_no_class():
    frame = draw_outputs([0, 1])
    scores = {f"model{index}": frame["last"] ** (index + 1) for index in range(3)}
    res = run_evaluation(frame.assign(**scores), None, score=list(scores))
    assert res["auc"].params.tolist() == pytest.approx([compute_mean_auc(frame, [0, 1])] * 3)


def test_labels_select_and_add_classes():
    classes = ["a", "b", "c", "d"]
    frame = draw_outputs(classes)
    res = run_evaluation(frame, score="scores", labels=["c", "a"])
    assert res.params["f1"] == pytest.approx(compute_macro_f1(frame, ["c", "a"]))
    assert res.params["auc"] == pytest.approx(compute_mean_auc(frame, classes, ["c", "a"]))
    frame = frame[frame["truth"] != "b"]
    with pytest.raises(ValueError, match="4 columns for the 3 classes"):
        run_evaluation(frame, score="scores")
    res = run_evaluation(frame, score="scores", labels=classes)
    assert res.params["f1"] == pytest.approx(compute_macro_f1(frame, classes))


@pytest.mark.parametrize(
    ("classes", "options"),
    [([0, 1], {}), ([False, True], {}), (["ham", "spam"], {"positive": "spam"})],
)
def test_positive_class_without_labels(classes, options):
    frame = draw_outputs(classes, separation=3).query("truth == @classes[0]")
    res = run_evaluation(frame, score="last", **options)
    assert res.proportions().params.to_dict() == pytest.approx({classes[0]: 1, classes[1]: 0})


@pytest.mark.parametrize("categories", [[3, 1, 2, 4], [1, 2, 3, 4]])
@pytest.mark.parametrize("ordered", [False, True])
def test_declared_categories_are_classes(categories, ordered):
    frame = draw_outputs([1, 2, 3]).astype({"truth": pd.CategoricalDtype(categories, ordered)})
    res = run_evaluation(frame)
    assert res.proportions().params.index.tolist() == categories
    assert res.params["accuracy"] == pytest.approx(np.mean(frame["predicted"] == frame["truth"]))


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("classes", [[0, 1], ["ham", "spam"]])
def test_confidence_raises_with_a_conversion_that_works(classes, scale):
    df = draw_outputs(classes)
    df["confidence"] = scale * np.maximum(df["last"], 1 - df["last"])
    with pytest.raises(ValueError, match="confidence in the predicted class") as error:
        run_evaluation(df, score="confidence")
    df["converted"] = eval(str(error.value).split("Convert it: ")[1].split(". If")[0])
    auc = run_evaluation(df, score="converted").params["auc"]
    assert auc == pytest.approx(compute_mean_auc(df, classes))


def test_confidence_on_another_scale_raises():
    frame = draw_outputs([0, 1], row_count=1000)
    with pytest.raises(ValueError, match="confidence in the predicted class"):
        run_evaluation(frame.assign(margin=abs(frame["last"] - 0.5)), score="margin")


@pytest.mark.parametrize("separation", [-1.5, 0, 1.5])
def test_weak_classifiers_and_any_threshold_are_accepted(separation):
    frame = draw_outputs([-1, 1], separation=separation)
    frame["high"] = expit(3 * frame["last"])  # above 0.5 on every row
    expected = metrics.roc_auc_score(frame["truth"], frame["last"])
    rules = {"a": frame["high"] > 0.9, "b": frame["high"] < 0.7, "c": frame["high"] > 0}
    frame = frame.assign(**{name: np.where(rule, 1, -1) for name, rule in rules.items()})
    res = run_evaluation(frame, list(rules), score=["high"] * 3)
    assert res["auc"].params.tolist() == pytest.approx([expected] * 3)

    frame = draw_outputs([0, 1, 2], separation=separation)
    frame["predicted"] = (np.stack(frame["scores"]) * [1, 1, 8]).argmax(axis=1)
    auc = run_evaluation(frame, score="scores").params["auc"]
    assert auc == pytest.approx(compute_mean_auc(frame, [0, 1, 2]))


@pytest.mark.parametrize(("classes", "marker"), [([0, 1], -1), ([0, 1, 2], -100), (GRADES, "todo")])
def test_marker_of_unlabeled_rows_raises(classes, marker):
    frame = replace_predictions(draw_outputs(classes), [marker])
    frame.loc[100:, "truth"] = marker
    with pytest.raises(ValueError, match="NaN"):
        run_evaluation(frame)
    with pytest.raises(ValueError, match="NaN"):
        run_evaluation(frame, None, score="last", positive=classes[-1])


def test_minus_one_as_a_class():
    frame = draw_outputs([-1, 0, 1])
    assert run_evaluation(frame).params["f1"] == pytest.approx(compute_macro_f1(frame, [-1, 0, 1]))
    frame["predicted"] = frame["predicted"].clip(lower=0)
    res = run_evaluation(frame, labels=[-1, 0, 1])
    assert res.params["f1"] == pytest.approx(compute_macro_f1(frame, [-1, 0, 1]))


@pytest.mark.parametrize(
    ("classes", "coding"),
    [
        ([0, 1], [-1, 1]),
        ([0, 1], [1, -1]),
        ([-1, 1], [0, 1]),
        ([1, 2], [0, 1]),
        (range(1, 16), range(15)),
        (["not spam", "spam"], ["ham", "spam"]),
    ],
)
def test_predictions_in_another_coding_raise(classes, coding):
    frame = draw_outputs(classes, separation=2.5)
    frame["predicted"] = frame["predicted"].map(dict(zip(classes, coding, strict=True)))
    with pytest.raises(ValueError, match="'predicted' must hold the classes"):
        run_evaluation(frame)


def test_another_coding_that_only_a_stream_shows_raises():
    labeled = draw_outputs([0, 1]).assign(predicted=1)
    with pytest.raises(ValueError, match="'predicted' must hold the classes"):
        run_evaluation(labeled, unlabeled=[pd.DataFrame({"predicted": [1] * 200 + [-1]})])


@pytest.mark.parametrize(
    ("classes", "expected"),
    [([1, 2], 1), ([-1, 1], 1), ([2, 4], 4), (["no", "yes"], "yes"), (["churn", "stay"], "stay")],
)
def test_default_positive_class_does_not_depend_on_the_score(classes, expected):
    frame = draw_outputs(classes)
    f1 = compute_macro_f1(frame, [expected])
    assert run_evaluation(frame).params["f1"] == pytest.approx(f1)
    frame["score"] = np.stack(frame["scores"])[:, classes.index(expected)]
    assert run_evaluation(frame, score="score").params["f1"] == pytest.approx(f1)


@pytest.mark.parametrize("classes", [[1, 2], ["stay", "churn"]])
def test_score_of_the_other_class_needs_positive(classes):
    frame = draw_outputs(classes)
    frame["last"] += np.random.default_rng(0).normal(0, 0.1, len(frame))  # no exact threshold
    with pytest.raises(ValueError, match="pass positive="):
        run_evaluation(frame, score="last")
    auc = run_evaluation(frame, score="last", positive=classes[1]).params["auc"]
    assert auc == pytest.approx(metrics.roc_auc_score(frame["truth"] == classes[1], frame["last"]))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("low", "a list of classes"),
        ([], "distinct"),
        (["low", "low"], "distinct"),
        ([0, 1], "none of the classes"),
        (["low", "top"], "at its rank"),
    ],
)
def test_invalid_labels_raise(labels, message):
    frame = draw_outputs(GRADES).astype({"truth": pd.CategoricalDtype(GRADES, ordered=True)})
    with pytest.raises((TypeError, ValueError), match=message):
        run_evaluation(frame, labels=labels)


def test_score_alone_is_that_of_a_conventional_positive_class():
    frame = draw_outputs(["no", "yes"])
    auc = ssdist.evaluate("truth ~ 1", frame, score="last").params["auc"]
    assert auc == pytest.approx(metrics.roc_auc_score(frame["truth"] == "yes", frame["last"]))
