import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.stats.proportion import proportion_confint

from ssdist import kernel_regression

METHODS = ["hybrid", "nw", "self_supervised", "twicing", "local_linear"]
POINTS = pd.DataFrame({"x0": [-1.0, 0.2, 1.3], "x1": [0.5, -0.4, 0.0]})


def make_frame(n, m, covariate_count=1, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n + m, covariate_count))).add_prefix("x")
    return frame.assign(y=(frame["x0"] ** 2 + rng.normal(size=n + m))[:n])


def compute_nadaraya_watson(targets, x, y, h):
    kernel = np.exp(-0.5 * (np.subtract.outer(np.asarray(targets), np.asarray(x)) / h) ** 2)
    return kernel @ np.asarray(y) / kernel.sum(axis=1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("h", [[0.4], [0.5, 0.8]])
@pytest.mark.parametrize(("method", "kind"), [("nw", "lc"), ("local_linear", "ll")])
def test_labeled_only_methods_equal_statsmodels(h, method, kind):
    frame = make_frame(150, 0, len(h))
    X = frame.drop(columns="y")
    expected = KernelReg(frame["y"], X, "c" * len(h), kind, bw=h).fit(POINTS[X.columns])[0]
    actual = kernel_regression("y ~ .", frame, method=method, bandwidth=h).predict(POINTS)
    assert_allclose(actual["estimate"], expected, atol=1e-10)


@pytest.mark.parametrize(
    ("options", "mixing"),
    [({}, -((0.3 / 0.7) ** 2)), ({"mixing": 0.4}, 0.4), ({"method": "self_supervised"}, 1)],
)
def test_hybrid_equals_the_published_formula(options, mixing):
    frame = make_frame(60, 300)
    x, y, pool = frame["x0"][:60], frame["y"][:60], frame["x0"][60:]
    first = compute_nadaraya_watson(POINTS["x0"], x, y, 0.3)
    second = compute_nadaraya_watson(
        POINTS["x0"], pool, compute_nadaraya_watson(pool, x, y, 0.3), 0.7
    )
    result = kernel_regression("y ~ x0", frame, bandwidth=(0.3, 0.7), **options)
    assert_allclose(
        result.predict(POINTS)["estimate"], first + mixing * (second - first), atol=1e-10
    )


def test_twicing_adds_the_smoothed_residuals():
    frame = make_frame(60, 0)
    x, y = frame["x0"], frame["y"]
    expected = compute_nadaraya_watson(
        POINTS["x0"], x, 2 * y - compute_nadaraya_watson(x, x, y, 0.4), 0.4
    )
    result = kernel_regression("y ~ x0", frame, method="twicing", bandwidth=0.4)
    assert_allclose(result.predict(POINTS)["estimate"], expected, atol=1e-10)


@pytest.mark.parametrize("decimals", [1, 12])
@pytest.mark.parametrize("method", METHODS)
def test_leave_one_out_equals_refitting(method, decimals):
    frame, options = make_frame(20, 60).round(decimals), {"method": method, "bandwidth": 0.6}
    refits = [
        kernel_regression("y ~ x0", frame.drop(row), **options).predict(frame.loc[[row]])
        for row in range(20)
    ]
    brute_force = np.mean((frame["y"][:20] - pd.concat(refits)["estimate"]) ** 2)
    assert kernel_regression("y ~ x0", frame, **options).cv_error == pytest.approx(
        brute_force, abs=1e-10
    )


def test_selected_bandwidth_minimizes_the_cv_error():
    result = kernel_regression("y ~ x0", make_frame(200, 0), method="nw")
    assert result.cv_surface().iloc[:, 0].idxmin() == pytest.approx(result.bandwidth[0])


def test_binning_error_is_small_and_streaming_is_exact():
    frame = make_frame(3000, 9000)
    x, y, pool = frame["x0"][:3000], frame["y"][:3000], frame["x0"][3000:]
    second = compute_nadaraya_watson(
        POINTS["x0"], pool, compute_nadaraya_watson(pool, x, y, 0.2), 0.4
    )
    exact = 1.25 * compute_nadaraya_watson(POINTS["x0"], x, y, 0.2) - 0.25 * second
    whole = kernel_regression("y ~ x0", frame, bandwidth=0.2)
    chunks = (frame[start : start + 1000] for start in range(3000, 12_000, 1000))
    streamed = kernel_regression("y ~ x0", frame[:3000], unlabeled=chunks, bandwidth=0.2)
    assert_allclose(whole.predict(POINTS)["estimate"], exact, atol=1e-3)
    pd.testing.assert_frame_equal(streamed.predict(POINTS), whole.predict(POINTS))
    assert "merged" in " ".join(whole.notes)


@pytest.mark.parametrize("method", METHODS)
def test_extrapolated_points_are_flagged_and_do_not_underflow(method):
    frame = make_frame(80, 300)
    result = kernel_regression("y ~ x0", frame.assign(y=frame["y"] + 1000), method=method)
    near, far = result.predict({"x0": [0.0, 50.0]}).itertuples()
    assert (near.extrapolated, far.extrapolated) == (False, True)
    assert (far.lower, far.upper) == (-np.inf, np.inf)
    assert 900 < far.estimate < 2000


def test_equivariance_and_pickling():
    frame = make_frame(100, 400)
    result = pickle.loads(pickle.dumps(kernel_regression("y ~ x0", frame)))
    rescaled = kernel_regression("y ~ x0", frame * [1e-6, 1e5] + [3, 1e9])
    columns = ["estimate", "lower", "upper"]
    restored = (rescaled.predict(POINTS * 1e-6 + 3)[columns] - 1e9) / 1e5
    assert_allclose(restored, result.predict(POINTS)[columns], atol=1e-5)


@pytest.mark.filterwarnings("ignore::ssdist.InferenceWarning")
def test_intervals_have_nominal_coverage():
    grid, coverage_by_kind = np.linspace(-1.5, 1.5, 7), {"normal": [], "bootstrap": []}
    for seed in range(60):
        result = kernel_regression("y ~ x0", make_frame(128, 500, seed=seed))
        for kind, coverages in coverage_by_kind.items():
            frame = result.predict({"x0": grid}, kind=kind, draws=199)
            coverages.append(np.mean((frame["lower"] <= grid**2) & (grid**2 <= frame["upper"])))
    for coverages in coverage_by_kind.values():
        assert abs(np.mean(coverages) - 0.95) < 3 * np.std(coverages) / np.sqrt(len(coverages))


def test_intervals_cover_when_bins_are_wider_than_the_bandwidth():
    frame = make_frame(20_000, 400, covariate_count=3)
    result = kernel_regression("y ~ .", frame[:20_000], method="nw", bandwidth=0.2)
    prediction = result.predict(frame[20_000:])
    is_covered = (frame["x0"][20_000:] ** 2).between(prediction["lower"], prediction["upper"])
    assert 0.92 < is_covered.mean() < 0.99


@pytest.mark.parametrize("step", [1, 3])
def test_rare_events_have_intervals_of_positive_width(step):
    grid, coverages = np.linspace(-1.8, 1.8, 7), []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=150)
        frame = {"x": x, "y": step * (rng.uniform(size=150) < expit(x - 3))}
        prediction = kernel_regression("y ~ x", frame, method="twicing").predict({"x": grid})
        expected = step * expit(grid - 3)
        coverages.append((prediction["lower"] <= expected) & (expected <= prediction["upper"]))
        if step == 1:
            assert prediction[["estimate", "lower", "upper"]].stack().between(0, 1).all()
    assert np.mean(coverages) > 0.9


def test_binary_response_at_tied_points_has_the_wilson_interval():
    frame = {"x": np.repeat([0.0, 1.0], 40), "y": np.arange(80) < 3}
    prediction = kernel_regression("y ~ x", frame, method="nw", bandwidth=0.01).predict({"x": [0]})
    expected = proportion_confint(3, 40, method="wilson")
    assert_allclose(prediction[["lower", "upper"]].iloc[0], expected)


def test_summary_and_plots():
    result = kernel_regression("y ~ x0", make_frame(80, 300))
    assert all(method in str(result.summary()) for method in METHODS)
    x, estimate = next(
        line for line in result.plot().lines if line.get_label() == "hybrid"
    ).get_data()
    is_plotted = ~np.isnan(estimate)
    assert_allclose(estimate[is_plotted], result.predict({"x0": x[is_plotted]})["estimate"])
    assert_allclose(np.ravel(result.plot_cv().lines[0].get_data()), result.bandwidth)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ .", {}, "takes 1 to 3 covariates"),
        ("y ~ C(x0 > 0)", {}, "is categorical"),
        ("y ~ x0", {"bandwidth": -1}, "positive number"),
        ("y ~ x0", {"method": "loess"}, "method must be one of"),
        ("y ~ x0", {"method": "nw", "mixing": 0.5}, "mixing requires"),
        ("y ~ x0", {"method": "self_supervised"}, "needs unlabeled rows"),
    ],
)
def test_invalid_arguments_raise(formula, options, message):
    with pytest.raises(ValueError, match=message):
        kernel_regression(formula, make_frame(40, 0, 4), **options)


def test_shifted_unlabeled_rows_raise_only_where_they_are_smoothed():
    frame = make_frame(200, 1000)
    labeled, shifted = frame[:200], frame[200:] + 1
    with pytest.raises(ValueError, match="x0"):
        kernel_regression("y ~ x0", labeled, unlabeled=shifted)
    assert kernel_regression("y ~ x0", labeled, unlabeled=shifted, method="nw").n_unlabeled == 1000


def test_weights_act_as_repeated_rows():
    frame = make_frame(60, 200).assign(w=lambda f: 1 + f.index % 3)
    repeated = frame.loc[frame.index.repeat(frame["w"])]
    options = {"bandwidth": 0.4, "label_prob": "uniform"}
    expected = kernel_regression("y ~ x0", repeated, **options).predict(POINTS)
    actual = kernel_regression("y ~ x0", frame, weights="w", **options).predict(POINTS)
    assert_allclose(actual["estimate"], expected["estimate"])


def test_clusters_of_copies_add_no_precision():
    frame, options = make_frame(150, 0).assign(w=lambda f: 1 + f.index % 2), {"weights": "w"}
    copies = pd.concat([frame] * 4).reset_index(names="site")
    single = kernel_regression("y ~ x0", frame, method="nw", **options)
    clustered = kernel_regression("y ~ x0", copies, method="nw", cluster="site", **options)
    pd.testing.assert_frame_equal(clustered.predict(POINTS), single.predict(POINTS))


def test_auxiliary_reduces_the_error_and_keeps_coverage():
    grid, errors, coverages = np.linspace(-1.5, 1.5, 13), [], []
    for seed in range(6):
        x, z, error = np.random.default_rng(seed).normal(size=(3, 1500))
        frame = pd.DataFrame({"x": x, "z": z}).assign(y=pd.Series(x**2 + z + 0.3 * error)[:140])
        plain, assisted = (
            kernel_regression("y ~ x", frame, auxiliary=auxiliary, folds=3).predict({"x": grid})
            for auxiliary in (None, "z")
        )
        errors.append([np.mean((f["estimate"] - grid**2) ** 2) for f in (assisted, plain)])
        coverages.append((assisted["lower"] <= grid**2) & (grid**2 <= assisted["upper"]))
    assert np.divide(*np.mean(errors, axis=0)) < 0.4
    assert np.mean(coverages) > 0.87


def test_auxiliary_curve_is_stable_where_rows_are_sparse():
    x, z = np.random.default_rng(0).normal(size=(2, 1500))
    frame = pd.DataFrame({"x": np.exp(x), "z": z}).assign(y=pd.Series(np.tanh(3 * x) + z / 3)[:140])
    result = kernel_regression("y ~ x", frame, auxiliary="z", folds=3)
    estimates = result.predict({"x": np.linspace(3, frame["x"].max(), 200)})["estimate"]
    assert (estimates - 1).abs().max() < 1


def test_census_and_finite_population_options():
    census = make_frame(140, 1000, covariate_count=2).assign(y=lambda f: f["y"] + 3 * f["x1"])
    options = {"auxiliary": "x1", "folds": 3, "bandwidth": 0.5}
    expected = kernel_regression("y ~ x0", census, **options).predict(POINTS)
    finite = kernel_regression("y ~ x0", census, population="finite", **options).predict(POINTS)
    pd.testing.assert_frame_equal(finite, expected)
    survey = kernel_regression("y ~ x0", census[:140], population=census, **options)
    assert_allclose(survey.predict(POINTS)["estimate"], expected["estimate"], atol=0.2)
    with pytest.raises(ValueError, match="no replicate variance"):
        kernel_regression("y ~ x0", census, replicate_weights=["x1"])


def test_uninformative_auxiliary_is_not_used():
    frame = make_frame(140, 600, covariate_count=2)
    result = pickle.loads(pickle.dumps(kernel_regression("y ~ x0", frame, auxiliary="x1", folds=3)))
    expected = kernel_regression("y ~ x0", frame).predict(POINTS)
    pd.testing.assert_frame_equal(result.predict(POINTS), expected)
    assert "not used" in " ".join(result.notes)
