"""Differences, slices, ranks and ordinal metrics of `evaluate`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from sklearn import metrics

import ssdist

MODELS = ["weak", "strong", "middle"]


def draw_ratings(seed, row_count=900, label_count=300):
    """Ratings from 1 to 5 by three judges. In slice "b", the weak and the strong one swap."""
    rng = np.random.default_rng(seed)
    quality, group = rng.normal(size=row_count), np.array(["a", "b"])[np.arange(row_count) % 2]
    noise = {"y": 0, "weak": np.where(group == "a", 2, 0.1), "middle": 0.6}
    noise["strong"] = np.where(group == "a", 0.1, 1.5)
    frame = pd.DataFrame(
        {
            name: np.clip(np.round(3 + quality + scale * rng.normal(size=row_count)), 1, 5)
            for name, scale in noise.items()
        }
    )
    return frame.assign(g=group, y=frame["y"][:label_count])


@pytest.fixture(scope="module")
def sliced():
    return ssdist.evaluate("y ~ 1", draw_ratings(0), prediction=MODELS, by="g", folds=3)


def test_difference_of_equal_judges_is_no_noisier_than_the_labels():
    errors, rejections = [], []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        truth = rng.integers(2, size=500)
        signal = 2 * truth - 1 + rng.normal(size=500)
        data = {name: 1 * (signal + 0.6 * rng.normal(size=500) > 0) for name in "ab"}
        data["y"] = np.where(np.arange(500) < 50, truth, np.nan)
        res = ssdist.evaluate("y ~ 1", data, prediction=["a", "b"], folds=3)
        difference = res["accuracy"].pairwise()
        errors.append([float(difference) ** 2, float(difference.labeled_only) ** 2])
        rejections.append(difference.pvalues.iloc[0] < 0.05)
    error, labeled_error = np.mean(errors, axis=0)
    assert error < 1.12 * labeled_error
    assert np.mean(rejections) <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 60)


def test_slices_are_no_noisier_than_the_labels():
    rng = np.random.default_rng(0)
    group = rng.integers(20, size=2000)
    truth = pd.Series(rng.random(2000) < np.linspace(0.05, 0.95, 20)[group], dtype=float)
    data = pd.DataFrame({"g": group, "p": truth.where(rng.random(2000) < 0.85, 1 - truth)})
    expected, errors = (truth == data["p"]).groupby(group).mean(), np.zeros(2)
    for seed in range(6):
        sample = data.assign(y=truth.sample(300, random_state=seed))
        accuracy = ssdist.evaluate("y ~ 1", sample, prediction="p", by="g", folds=3)["accuracy"]
        errors += [((x.params - expected) ** 2).sum() for x in (accuracy, accuracy.labeled_only)]
    assert errors[0] < 1.05 * errors[1]


def test_every_route_to_a_difference_agrees(sliced):
    f1 = sliced["f1"]
    by_operator = (f1["strong"] - f1["weak"])["a"]
    for difference in (
        f1["a"].pairwise()[0],
        sliced.groups["a"]["f1"].pairwise()[0],
        f1.pairwise()[0],
    ):
        assert_allclose(
            difference.summary_frame()[["estimate", "lower", "upper"]],
            by_operator.summary_frame()[["estimate", "lower", "upper"]],
        )
    between_slices = f1["weak"].pairwise()
    assert float(between_slices) == pytest.approx(np.diff(f1["weak"].params)[0])


def test_leaderboard_is_sorted_within_each_slice(sliced):
    board = pickle.loads(pickle.dumps(sliced.leaderboard("accuracy")))
    frame = board.summary_frame()
    assert frame.loc["a"].index.tolist() == ["strong", "middle", "weak"]
    assert frame.loc["b"].index.tolist() == ["weak", "middle", "strong"]
    assert frame["rank"].tolist() == [1, 2, 3] * 2
    assert frame.iloc[0][["rank_lower", "rank_upper"]].tolist() == [1, 1]
    assert_allclose(frame["estimate"], sliced["accuracy"].params[frame.index])
    assert "Leaderboard by accuracy" in board.summary().as_latex()
    ticks = [tick.get_text() for tick in board.plot().get_yticklabels()]
    assert ticks[:2] == ["a, strong", "a, middle"]


def test_best_model_has_rank_one_for_a_loss():
    frame = draw_ratings(0).query("g == 'a'")
    frame["weak"] -= 1
    frame["middle"] += 0.4
    res = ssdist.evaluate("y ~ 1", frame, prediction=MODELS, kind="numeric", folds=3)
    for metric in ("mae", "rmse", "bias", "r2", "spearman"):
        assert res[metric].rank()["rank"].tolist() == [3, 1, 2]
    assert res["mae"].rank(ascending=False)["rank"].tolist() == [1, 3, 2]
    assert res.leaderboard().summary_frame().index.tolist() == ["strong", "middle", "weak"]


def test_selections_name_their_metric_and_models(sliced):
    f1 = sliced["f1"]
    assert "against y by g: f1" in str(f1.summary())
    assert "f1" in str(f1["a"].pairwise().summary())
    assert f1.plot().get_xlabel().startswith("f1 and")
    assert "(f1, strong) - (f1, weak)" in " ".join(
        str((f1["strong"] - f1["weak"]).summary()).split()
    )


@pytest.mark.parametrize(
    "transform",
    [np.sqrt, lambda x: x.transform(np.sqrt), lambda x: x.transform(lambda *row: np.sqrt(row))],
)
def test_overall_follows_selections_and_transformations(sliced, transform):
    expected = sliced.overall["accuracy"].params
    assert sliced["accuracy"].overall.params.equals(expected)
    assert_allclose(transform(sliced["accuracy"]).overall.params, np.sqrt(expected))


def test_ordinal_metrics_equal_scipy_and_scikit_learn():
    frame = draw_ratings(1, 300)
    y, predicted = frame["y"], frame["middle"]
    expected = [
        spearmanr(y, predicted).statistic,
        metrics.cohen_kappa_score(y, predicted, weights="quadratic"),
    ]
    names = dict(enumerate(["poor", "fair", "good", "great", "excellent"], start=1))
    levels = frame[["y", "middle"]].apply(lambda column: column.map(names))
    levels["y"] = pd.Categorical(levels["y"], list(names.values()), ordered=True)
    for data, kind in ((frame, "numeric"), (levels, "auto")):
        res = ssdist.evaluate("y ~ 1", data, prediction="middle", kind=kind)
        assert_allclose(res.params[["spearman", "weighted_kappa"]], expected)


def test_spearman_standard_error_equals_the_jackknife():
    frame = draw_ratings(1, 300)
    deleted = [spearmanr(frame[["y", "middle"]].drop(row)).statistic for row in frame.index]
    res = ssdist.evaluate("y ~ 1", frame, prediction="middle", kind="numeric")
    assert res.bse["spearman"] == pytest.approx(np.sqrt(299 * np.var(deleted)), rel=0.02)


def test_confusion_matrix_has_a_column_for_other_predictions():
    frame = pd.DataFrame({"y": ["cat", "dog"] * 20, "p": ["cat", "dog", "dog", "unknown"] * 10})
    res = ssdist.evaluate("y ~ 1", frame, prediction="p")
    matrix = res.confusion_matrix("true")
    assert matrix.columns.tolist() == ["cat", "dog", "(other)"]
    assert_allclose(matrix, [[0.5, 0.5, 0], [0, 0.5, 0.5]], atol=1e-12)
    assert_allclose(res.plot_confusion().images[0].get_array(), matrix, atol=1e-12)
