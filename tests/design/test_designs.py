import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import ssdist

FORMULA = "y ~ x + region"


def collect_estimates(frame, **options):
    res = ssdist.fit(FORMULA, frame, folds=3, **options)
    table = ssdist.joint(res.mean(), res.median(), res.var()).summary_frame()
    return np.r_[table.to_numpy().ravel(), res.band().to_numpy().ravel(), res.effective_n]


@pytest.fixture
def survey(frame):
    rng = np.random.default_rng(2)
    return frame.assign(
        w=rng.uniform(1, 4, 1000), site=rng.integers(80, size=1000), probability=0.3
    )


def test_trivial_designs_equal_simple_random_sampling(frame):
    frame = frame.assign(w=2.5, probability=0.1, id=np.arange(1000)[::-1])
    all_options = {"weights": "w", "label_prob": "probability", "cluster": "id"}
    for options in [*({key: value} for key, value in all_options.items()), all_options]:
        assert_allclose(collect_estimates(frame, **options), collect_estimates(frame), rtol=1e-7)


def test_estimates_are_invariant_to_weight_scale_and_index(survey):
    options = {"weights": "w", "cluster": "site"}
    changed = survey.assign(w=survey["w"] * 30 * np.pi, site=survey["site"].astype(str))
    changed.index = np.arange(1000)[::-1] // 2
    assert_allclose(
        collect_estimates(changed, **options), collect_estimates(survey, **options), rtol=1e-6
    )


@pytest.mark.parametrize("cluster", [None, "site"])
def test_labeled_only_means_equal_statsmodels(survey, cluster):
    labeled = survey.dropna()
    robust = (
        {"cov_type": "cluster", "cov_kwds": {"groups": labeled["site"]}}
        if cluster
        else {"cov_type": "HC1"}
    )
    expected = smf.wls("y ~ 1", labeled, weights=labeled["w"]).fit(**robust)
    result = ssdist.fit(FORMULA, survey, weights="w", cluster=cluster).labeled_only.mean()
    assert_allclose([result.params, result.bse], [expected.params, expected.bse])


def test_weighted_clustered_estimate_and_variance_by_brute_force(survey, fixed_learner):
    survey["probability"] = np.random.default_rng(3).uniform(0.1, 0.4, 1000)
    options = {"weights": "w", "label_prob": "probability", "cluster": "site"}
    res = ssdist.fit("y ~ x", survey, learner=fixed_learner, grid=[0.5], tune=False, **options)
    G = stats.norm.cdf(0.5, survey["x"], 0.5)
    population_weights = survey["w"] / survey["w"].sum()
    labeled_weights = survey["w"] / survey["probability"] * survey["y"].notna()
    labeled_weights /= labeled_weights.sum()
    residual = (survey["y"] <= 0.5) - G
    influence = population_weights * (G - population_weights @ G) + labeled_weights * (
        residual - labeled_weights @ residual
    )
    cluster_count = survey.dropna()["site"].nunique()
    variance = (
        (influence.groupby(survey["site"]).sum() ** 2).sum() * cluster_count / (cluster_count - 1)
    )
    result = res.probability(upper=0.5)
    assert float(result) == pytest.approx(population_weights @ G + labeled_weights @ residual)
    assert result.bse.iloc[0] ** 2 == pytest.approx(variance)


def test_folds_never_split_a_cluster(survey):
    class LeakageCheckingLearner:
        def fit(self, X, y):
            self.training_sites = set(X[:, 1])
            return self

        def cdf(self, X, grid):
            assert not self.training_sites & set(X[:, 1])
            return stats.norm.cdf(grid, X[:, :1])

    assert (
        ssdist.fit(
            "y ~ x + site", survey, learner=LeakageCheckingLearner(), cluster="site"
        ).effective_n
        > 220
    )


def test_finite_population_correction(frame):
    y = frame["y"].dropna()
    res = ssdist.fit("y ~ 1", frame, population="finite")
    assert res.mean().bse.iloc[0] == pytest.approx(np.sqrt(0.8 * y.var() / 200))
    census = ssdist.fit(FORMULA, frame[:200], population="finite")
    assert_allclose(census.mean().conf_int(), [[y.mean(), y.mean()]], atol=1e-7)


def test_labels_of_weight_zero_are_reported(survey):
    survey.loc[:4, "w"] = 0
    res = ssdist.fit(FORMULA, survey, weights="w")
    assert res.n_labeled == 195
    assert "5 rows of weight 0" in str(res.summary())


@pytest.mark.parametrize(
    ("option", "column", "row", "value", "message"),
    [
        ("weights", "w", 900, -1, "1 negative"),
        ("weights", "w", 0, np.nan, "1 missing"),
        ("label_prob", "probability", 0, 1.2, r"probability in \(0, 1\]"),
        ("label_prob", "probability", 900, 0, "positivity"),
        ("cluster", "site", 900, np.nan, "has 1 missing values"),
    ],
)
def test_invalid_design_columns_raise(survey, option, column, row, value, message):
    survey = survey.astype({column: float})
    survey.loc[row, column] = value
    with pytest.raises(ValueError, match=message):
        ssdist.fit(FORMULA, survey, **{option: column})


def test_too_few_clusters_raise(survey):
    with pytest.raises(ValueError, match="3 clusters"):
        ssdist.fit("y ~ x", survey, cluster="region")


def simulate_selective_labeling(compute_probability):
    rng = np.random.default_rng(4)
    x, other, noise = rng.normal(size=(3, 20_000))
    probability = compute_probability(x, other)
    y = np.where(rng.random(20_000) < probability, x + 0.5 * noise, np.nan)
    return pd.DataFrame({"y": y, "x": x, "other": other, "probability": probability})


@pytest.mark.parametrize(
    "compute_probability",
    [
        lambda x, z: expit(x - 2.5),
        lambda x, z: np.where(x > 0.5, 0.2, 0.04),
        lambda x, z: 0.04 + 0.1 * (abs(x) > 1),
    ],
)
def test_selection_bias_is_detected_and_corrected(compute_probability):
    frame = simulate_selective_labeling(compute_probability)
    with pytest.raises(ValueError, match=r"differ in x \(.*label_prob='estimate'"):
        ssdist.fit("y ~ x + other", frame)
    for label_prob in ("probability", "estimate"):
        res = ssdist.fit("y ~ x + other", frame, label_prob=label_prob)
        for version in (res, res.labeled_only):
            assert ssdist.joint(version.mean(), version.var()).test([0, 1.25]).pvalue > 0.01


def test_poor_overlap_raises():
    frame = simulate_selective_labeling(lambda x, z: 0.1 * (x > 0))
    with pytest.raises(ValueError, match="poor overlap"):
        ssdist.fit("y ~ x", frame, label_prob="estimate")


def test_diagnostics_report_balance_and_calibration(frame):
    diagnostics = ssdist.fit(FORMULA, frame).diagnostics()
    row = diagnostics.balance.set_index("level").loc["North"]
    north = frame["region"] == "North"
    assert_allclose(
        row[["labeled", "unlabeled"]].tolist(), [north[:200].mean(), north[200:].mean()]
    )
    table = diagnostics.calibration
    assert table["share"] @ (table["observed"] - table["predicted"]).abs() < 0.03
    assert "region: North" in repr(diagnostics)


class TestPlan:
    @pytest.fixture
    def pilot(self):
        return ssdist.fit("y ~ .", ssdist.datasets.linear(400, 20_000, p=2).data)

    def test_planned_study_attains_the_target_width(self, pilot):
        plan = pilot.plan(width=0.06, of=pilot.mean())
        assert plan.n_labeled_only == pytest.approx(1.25 * (3.92 / 0.06) ** 2, rel=0.15)
        study = ssdist.fit(
            "y ~ .", ssdist.datasets.linear(plan.n_labeled, plan.n_unlabeled, p=2, rng=1).data
        )
        assert np.ptp(study.mean().conf_int().to_numpy()) == pytest.approx(0.06, rel=0.1)

    def test_budget_allocation_is_locally_optimal(self, pilot):
        best = pilot.plan(budget=10_000, label_cost=10, unlabeled_cost=0.1)
        assert 9900 < best.cost <= 10_000
        assert best.width < best.width_labeled_only
        for labeled_count in (int(0.85 * best.n_labeled), int(1.1 * best.n_labeled)):
            row_count = labeled_count + int((10_000 - 10 * labeled_count) / 0.1)
            assert pilot.plan(budget=labeled_count, rows=row_count).width > best.width

    def test_invalid_requests_raise(self, pilot):
        with pytest.raises(ValueError, match="either width= or budget="):
            pilot.plan()
        with pytest.raises(ValueError, match="single estimate"):
            pilot.plan(width=1, of=pilot.quantile([0.1, 0.9]))
