import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import ssdist

REGRESSORS = "count + region"


def test_linear_equals_statsmodels(frame):
    labeled = frame.dropna().assign(w=lambda f: 1 + f.index % 3, site=lambda f: f.index // 4)
    formula = "y ~ count * region + I(x > 0)"
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": labeled["site"]}}
    for expected, options in [
        (smf.ols(formula, labeled).fit(cov_type="HC1"), {}),
        (
            smf.wls(formula, labeled, weights=labeled["w"]).fit(**clustered),
            {"weights": "w", "cluster": "site"},
        ),
    ]:
        result = ssdist.regress(formula, labeled, auxiliary="x", **options)
        pd.testing.assert_series_equal(result.params, expected.params, check_names=False)
        assert_allclose(result.cov_params(), expected.cov_params())


@pytest.mark.parametrize(
    ("family", "response", "model"),
    [
        ("binomial", "I(1 * (y > 1))", sm.families.Binomial),
        ("poisson", "np.round(np.exp(y))", sm.families.Poisson),
    ],
)
def test_glms_equal_statsmodels(frame, family, response, model):
    expected = smf.glm(f"{response} ~ {REGRESSORS}", frame.dropna(), family=model()).fit(
        cov_type="HC0"
    )
    result = ssdist.regress(f"{response} ~ {REGRESSORS}", frame, auxiliary="x", family=family)
    assert_allclose(result.labeled_only.params, expected.params, rtol=1e-6)
    assert_allclose(result.labeled_only.bse, expected.bse * np.sqrt(200 / 196), rtol=1e-6)
    assert (result.bse <= 1.02 * result.labeled_only.bse).all()


def test_quantile_regression_equals_statsmodels():
    labeled = ssdist.datasets.linear(3000, 0, p=2).data
    expected = smf.quantreg("y ~ x1 + x2", labeled).fit(q=0.3)
    result = ssdist.regress("y ~ x1 + x2", labeled, auxiliary="1", family="quantile", q=0.3)
    assert_allclose(result.params, expected.params, atol=1e-4)
    assert_allclose(result.bse, expected.bse, rtol=0.15)


def test_untuned_coefficients_equal_closed_form(frame):
    """With a two-valued response, ∫ y dG is known in closed form."""

    class Logistic:
        def fit(self, X, y):
            return self

        def cdf(self, X, grid):
            return np.tile(expit(2 - 3 * X[:, :1]), len(grid))

    frame["y"] = (frame["y"] > 1).where(frame["y"].notna()).astype(float)
    result = ssdist.regress("y ~ count", frame, auxiliary="x", learner=Logistic(), tune=False)
    X, prediction = (
        sm.add_constant(frame[["count"]]).to_numpy(),
        expit(3 * frame["x"].to_numpy() - 2),
    )
    rectifier = np.linalg.lstsq(X[:200], (frame["y"] - prediction)[:200])[0]
    assert_allclose(result.params, np.linalg.lstsq(X, prediction)[0] + rectifier)


@pytest.mark.parametrize(
    "custom",
    [
        {"score": lambda beta, X, y: X * (y - X @ beta)[:, None]},
        {"loss": lambda beta, X, y: (y - X @ beta) ** 2},
    ],
)
def test_custom_score_and_loss_match_least_squares(frame, custom):
    result, expected = (
        ssdist.regress(f"y ~ {REGRESSORS}", frame, auxiliary="x", **o) for o in (custom, {})
    )
    assert_allclose(
        result.labeled_only.summary_frame(), expected.labeled_only.summary_frame(), atol=1e-5
    )
    assert (abs(result.params - expected.params) < 0.5 * expected.bse).all()
    assert (result.bse < 0.75 * result.labeled_only.bse).all()


def test_nonsmooth_custom_loss_matches_quantile_regression():
    frame = ssdist.datasets.linear(1000, 0, p=1).data
    result = ssdist.regress("y ~ x1", frame, auxiliary="1", loss=lambda b, X, y: abs(y - X @ b))
    expected = ssdist.regress("y ~ x1", frame, auxiliary="1", family="quantile")
    assert_allclose(result.params, expected.params, atol=0.005)
    assert_allclose(result.bse, expected.bse, rtol=0.35)


def test_uninformative_auxiliary_keeps_labeled_only_standard_errors(frame):
    frame["noise"] = np.random.default_rng(0).normal(size=1000)
    result = ssdist.regress("y ~ x", frame, auxiliary="noise")
    assert_allclose(result.bse, result.labeled_only.bse, rtol=0.05)


def test_regressors_are_never_imputed_or_recoded(frame):
    for row, column, value, message in [
        (900, "count", np.nan, "'count' has 1 missing values"),
        (900, "region", "West", r"levels \['West'\] in no labeled row"),
    ]:
        changed = frame.astype({"count": float})
        changed.loc[row, column] = value
        with pytest.raises(ValueError, match=message):
            ssdist.regress(f"y ~ {REGRESSORS}", changed, auxiliary="x")
    frame.loc[::50, "x"] = np.nan
    assert "filled" in str(ssdist.regress(f"y ~ {REGRESSORS}", frame, auxiliary="x").summary())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ count + I(2 * count)", {}, "combination of earlier terms"),
        ("y ~ count", {"family": "binomial"}, "between 0 and 1"),
        ("I(y > -99) ~ count", {"family": "binomial"}, "separate"),
        ("np.maximum(y, 2) ~ count", {"family": "quantile"}, "exactly on the fitted quantile"),
        ("y ~ count", {"q": 0.3}, "requires family"),
        ("y ~ count", {"score": lambda beta, X, y: y}, "must return shape"),
    ],
)
def test_invalid_models_raise(frame, formula, options, message):
    with pytest.raises(ValueError, match=message):
        ssdist.regress(formula, frame, auxiliary="x", **options)


def test_coefficient_interval_stays_symmetric_with_one_outlier(frame):
    with_outlier = frame.assign(y=frame["y"].mask(frame.index == frame["y"].idxmax(), 100))
    result = ssdist.regress("y ~ count", with_outlier, auxiliary="x")
    assert_allclose(result.conf_int().mean(axis=1), result.params)


def compute_coverage(make_result, truth, run_count):
    """The coverage at 0.90, and the MSE over the labeled-only one, of the last coefficient."""
    results = [make_result(np.random.default_rng(seed)) for seed in range(run_count)]
    lower, upper = np.transpose([result.conf_int(0.1).iloc[-1] for result in results])
    estimates = [(r.params.iloc[-1], r.labeled_only.params.iloc[-1]) for r in results]
    errors = np.mean((np.array(estimates) - truth) ** 2, axis=0)
    return np.mean((lower <= truth) & (truth <= upper)), errors[0] / errors[1]


@pytest.mark.parametrize("case", ["lognormal", "outlier in x", "outlier in z"])
def test_high_leverage_keeps_coverage_and_precision(case):
    def make_result(rng):
        x, z, error = rng.normal(size=(3, 1500))
        x = np.exp(2 * x) if case == "lognormal" else x
        x[-1] += 100 * (case == "outlier in x")
        y = np.where(np.arange(1500) < 150, 2 * x + z + 0.5 * error, np.nan)
        z[-1] += 1e4 * (case == "outlier in z")
        return ssdist.regress("y ~ x", {"x": x, "y": y, "z": z}, auxiliary="z", folds=3)

    coverage, mse_ratio = compute_coverage(make_result, 2, 25)
    assert coverage >= 0.78  # the Monte Carlo error is 0.06
    assert mse_ratio < (1.02 if case == "outlier in z" else 0.8)


def test_coefficient_that_one_unit_determines_has_infinite_limits(frame):
    frame["site"] = frame.index % 20
    one_label = ssdist.regress("y ~ x + I(rare == 0)", frame.assign(rare=frame.index % 200))
    one_cluster = ssdist.regress("y ~ x + I(site == 0)", frame, cluster="site")
    for result in (one_label, one_cluster):
        is_infinite = np.isinf(result.conf_int()).all(axis=1)
        assert is_infinite.tolist() == ["==" in name for name in result.params.index]


def test_unobserved_prediction_errors_widen_the_interval():
    rng = np.random.default_rng(0)
    group, y = rng.integers(2, size=(2, 20_000))
    frame = pd.DataFrame({"group": group, "guess": y}).assign(y=pd.Series(y[:100]))
    lower, upper = ssdist.regress("y ~ group", frame, auxiliary="guess").conf_int().loc["group"]
    assert upper - lower > 2 * 3 / 50  # the rule of three, for 50 labels in a group


def test_level_without_events_has_an_interval_of_positive_width():
    frame = pd.DataFrame({"y": np.arange(300) < 30, "is_rare": np.arange(300) >= 285})
    upper = ssdist.regress("y ~ 0 + is_rare", frame).conf_int().loc["is_rare[True]", "upper"]
    assert upper > 1 - 0.05 ** (1 / 15)  # the exact one-sided limit for 0 events in 15


@pytest.mark.parametrize("label", [1e6, 1e10, 1e15])
def test_quantile_regression_ignores_the_size_of_an_outlier(frame, label):
    actual, expected = (
        ssdist.regress(
            "y ~ x", frame[:200].assign(y=frame["y"].mask(frame.index == 7, value)),
            family="quantile", bounds=(-1e16, 1e16),
        ).summary_frame()
        for value in (label, 100)
    )  # fmt: skip
    assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "formula",
    ["y ~ scale(x) * region", "y ~ I(center(x) ** 2)", "scale(y) ~ standardize(x, ddof=1)"],
)
def test_transforms_equal_patsy_without_unlabeled_rows(frame, formula):
    expected = smf.ols(formula, frame.dropna()).fit().params
    assert_allclose(ssdist.regress(formula, frame.dropna()).params, expected, atol=1e-10)


def test_transforms_use_the_moments_of_all_rows(frame):
    frame["w"] = np.exp(frame["x"] / 2) / np.exp(frame["x"] / 2).mean()
    mean = np.average(frame["x"], weights=frame["w"])
    std = np.sqrt(np.average((frame["x"] - mean) ** 2, weights=frame["w"]))
    raw, scaled = (
        ssdist.regress(
            formula, frame, weights="w", population="finite", tune=False, learner="index"
        )
        for formula in ("y ~ x", "y ~ scale(x)")
    )
    mapping = np.array([[1, mean], [0, std]])
    assert_allclose(scaled.params, mapping @ raw.params, rtol=1e-4)
    assert_allclose(scaled.cov_params(), mapping @ raw.cov_params() @ mapping.T, rtol=1e-3)


def test_error_of_the_moments_is_counted(frame):
    """With a centered covariate, the intercept is the mean."""
    labeled = frame.dropna()
    intercept_error = ssdist.regress("y ~ center(x)", labeled).bse["Intercept"]
    assert intercept_error == pytest.approx(labeled["y"].sem(), rel=0.01)
