import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import ssdist


@pytest.fixture(scope="module")
def trial():
    return ssdist.datasets.experiment(800, effect=1).data


def test_compare_equals_welch_and_ks_tests_without_covariates(trial):
    res = ssdist.compare("y ~ 1", trial, group="z")
    control, treated = (trial["y"][trial["z"] == z] for z in (0, 1))
    welch = stats.ttest_ind(treated, control, equal_var=False)
    assert float(res.mean()) / res.mean().bse.iloc[0] == pytest.approx(welch.statistic)
    for alternative in ("two-sided", "greater", "less"):
        result, expected = (
            res.kstest(alternative=alternative),
            stats.ks_2samp(treated, control, alternative),
        )
        assert result.statistic == pytest.approx(expected.statistic)
        assert result.pvalue == pytest.approx(expected.pvalue, abs=0.04)
    reversed_comparison = ssdist.compare("y ~ 1", trial, group="z", reference=1)
    assert float(reversed_comparison.var()) == pytest.approx(
        control.var(ddof=0) - treated.var(ddof=0)
    )


def test_each_group_uses_only_its_own_unlabeled_rows(frame, fixed_learner):
    frame["x"] += 2 * (frame["region"] == "North")
    options = {"learner": fixed_learner, "grid": [0.0, 1.0], "tune": False}
    res = ssdist.compare("y ~ x", frame, group="region", **options)
    separate_fits = {
        region: ssdist.fit("y ~ x", rows, **options).probability(upper=1)
        for region, rows in frame.groupby("region")
    }
    result = res.probability(upper=1)
    for index, region in enumerate(["North", "South"]):
        assert result.params.iloc[index] == pytest.approx(
            float(separate_fits[region]) - float(separate_fits["East"])
        )
        assert result.bse.iloc[index] == pytest.approx(
            np.hypot(separate_fits[region].bse, separate_fits["East"].bse).item()
        )
    assert result.cov_params().iloc[0, 1] == pytest.approx(separate_fits["East"].bse.iloc[0] ** 2)
    assert res.band([1.0]).index.tolist() == [("North", 1.0), ("South", 1.0)]
    assert res.groups["North"].n_unlabeled == (frame["region"][200:] == "North").sum()


def test_randomized_comparison_equals_brute_force(trial, fixed_learner):
    trial = trial.assign(prediction=trial["y"] + np.random.default_rng(0).normal(size=800))
    options = {"learner": fixed_learner, "grid": [5.0], "tune": False, "randomized": True}
    with (
        np.errstate(all="raise"),
        pytest.raises(ValueError, match=r"differ in prediction.*strata=.*adjust=True"),
    ):
        ssdist.compare(
            "y ~ prediction",
            trial.assign(prediction=trial["prediction"] + 3 * trial["z"]),
            group="z",
            **options,
        )
    result = ssdist.compare("y ~ prediction", trial, group="z", **options).probability(upper=5)
    residual = ((trial["y"] <= 5) - stats.norm.cdf(5, trial["prediction"], 0.5)).groupby(trial["z"])
    assert float(result) == pytest.approx(residual.mean().diff()[1])
    assert result.bse.iloc[0] == pytest.approx(np.linalg.norm(residual.sem()), rel=0.01)


def test_shared_covariates_narrow_the_band_when_all_rows_are_labeled(trial):
    res = ssdist.compare("y ~ . - d", trial, group="z", randomized=True)
    semi_supervised, labeled_only = (r.band()["upper"].iloc[0] for r in (res, res.labeled_only))
    assert semi_supervised < 0.7 * labeled_only
    assert res.dominance_test(0).pvalue < 0.01 < res.dominance_test(1).pvalue
    assert (
        res.quantile_band([0.3, 0.7])["estimate"].tolist()
        == res.quantile([0.3, 0.7]).params.tolist()
    )
    assert str(pickle.loads(pickle.dumps(res)).summary()) == str(res.summary())


def test_the_local_effect_is_the_wald_ratio(trial):
    res = ssdist.compare("y ~ 1", trial, group="d", instrument="z")
    first_stage, mean_difference, cdf_difference = (
        v.groupby(trial["z"]).mean().diff()[1] for v in (trial["d"], trial["y"], trial["y"] <= 5)
    )
    se = (
        np.linalg.norm(
            (trial["y"] - mean_difference / first_stage * trial["d"]).groupby(trial["z"]).sem()
        )
        / first_stage
    )
    assert_allclose(
        [float(res.first_stage), float(res.mean()), res.mean().bse.iloc[0]],
        [first_stage, mean_difference / first_stage, se],
    )
    band = res.band([5], kind="pointwise").iloc[0]
    assert band["estimate"] == pytest.approx(cdf_difference / first_stage)
    for limit in band[["lower", "upper"]]:  # each is where the test by assignment rejects
        residuals = ((trial["y"] <= 5) - limit * trial["d"]).groupby(trial["z"])
        t = residuals.mean().diff()[1] / np.linalg.norm(residuals.sem())
        assert abs(t) == pytest.approx(1.959964)
    recoded = ssdist.compare("y ~ 1", trial.assign(z=1 - trial["z"]), group="d", instrument="z")
    assert float(recoded.mean()) == pytest.approx(float(res.mean()))
    assert recoded.kstest(alternative="less").statistic == pytest.approx(
        res.kstest(alternative="less").statistic
    )


def test_irrelevant_instrument_bounds_nothing(trial):
    res = ssdist.compare("y ~ 1", trial.assign(z=trial.index % 2), group="d", instrument="z")
    assert res.mean().conf_int().to_numpy().tolist() == [[-np.inf, np.inf]]
    band = res.band([5]).iloc[0]
    assert band["lower"] <= -1 < 1 <= band["upper"]


def test_clusters_that_span_groups_cancel_in_the_difference(trial):
    pairs = pd.concat([trial.assign(z=0), trial.assign(z=1, y=trial["y"] + trial["x5"] / 10)])
    res = ssdist.compare("y ~ 1", pairs.assign(id=pairs.index), group="z", cluster="id")
    assert res.mean().bse.iloc[0] == pytest.approx(stats.sem(trial["x5"] / 10))


def test_invalid_groups_raise(frame, trial):
    with pytest.raises(ValueError, match="not a baseline covariate"):
        ssdist.compare("y ~ z", trial, group="z", randomized=True)
    with pytest.raises(ValueError, match="one level among the labeled rows"):
        ssdist.compare("y ~ 1", trial.assign(z=0), group="z")
    with pytest.raises(ValueError, match="reference must be one of"):
        ssdist.compare("y ~ 1", trial, group="z", reference=2)
    frame.loc[900, "region"] = "West"
    with pytest.raises(ValueError, match="the arm region = West has no labeled rows"):
        ssdist.compare("y ~ x", frame, group="region", randomized=True)


@pytest.mark.parametrize("row", [0, 900])
def test_group_with_few_labels_does_not_stop_the_comparison(frame, row):
    frame.loc[row, "region"] = "West"
    res = ssdist.compare("y ~ x", frame, group="region")
    assert np.isinf(res.mean().conf_int()["upper"]).tolist() == [False, False, True]
    assert res.kstest().pvalue < 0.01
    assert "region = West" in str(res.summary())


def test_small_arms_share_one_working_model(trial):
    effect = ssdist.compare("y ~ . - d", trial[:150], group="z", randomized=True).mean()
    assert effect.bse.iloc[0] < 0.8 * effect.labeled_only.bse.iloc[0]


def draw_confounded(rng, row_count, label_count):
    """The effect is 1, and the plain gap is about 2.2."""
    x, z, noise = rng.normal(size=(3, row_count))
    treated = rng.random(row_count) < expit(x - 0.3)
    y = treated + 1.5 * x + 0.5 * z + 0.5 * noise
    y[label_count:] = np.nan
    return pd.DataFrame({"y": y, "x": x, "z": z, "treated": treated})


@pytest.mark.parametrize("row_count", [600, 1500])
def test_adjusted_effects_cover(row_count):
    run_count, rows = 30, []
    for seed in range(run_count):
        rng = np.random.default_rng(seed)
        frame = draw_confounded(rng, row_count, 600)
        res = ssdist.compare("y ~ x + z", frame, group="treated", adjust=True, folds=2, rng=rng)
        table = ssdist.joint(res.mean(), res.median())
        limits = table.conf_int(0.1)
        rows.append([*((limits["lower"] <= 1) & (limits["upper"] >= 1)), *table.params])
    coverage, estimates = np.split(np.mean(rows, axis=0), 2)
    assert (coverage > 0.9 - 2.5 * np.sqrt(0.09 / run_count)).all()
    assert_allclose(estimates, 1, atol=0.06)
    assert "no unmeasured confounding" in " ".join(str(res.summary()).split())


def test_propensity_scores_correct_a_wrong_working_model(fixed_learner):
    frame = draw_confounded(np.random.default_rng(0), 20_000, 20_000)
    options = {"group": "treated", "adjust": True, "learner": fixed_learner, "folds": 2}
    res = ssdist.compare("y ~ z + x", frame, **options)
    assert_allclose([float(res.mean()), float(res.labeled_only.mean())], 1, atol=0.1)


def test_adjustment_without_overlap_raises():
    frame = draw_confounded(np.random.default_rng(0), 1000, 1000)
    frame["treated"] &= frame["x"] > 0
    with pytest.raises(ValueError, match=r"poor overlap.*treated = True"):
        ssdist.compare("y ~ x + z", frame, group="treated", adjust=True)
