import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ssdist

DESIGN = {"weights": "w", "strata": "stratum"}


@pytest.fixture
def survey():
    """Three strata of 20 clusters, with different means and labeling rates."""
    rng = np.random.default_rng(0)
    stratum, psu = np.arange(900) % 3, rng.integers(20, size=900)
    x = stratum + rng.normal(size=900) + 0.1 * psu - 2
    y = x + 0.5 * rng.normal(size=900) - 0.5 * stratum
    is_labeled = rng.random(900) < np.array([0.15, 0.3, 0.6])[stratum]
    w = rng.uniform(1, 3, 900) * (1 + stratum)
    columns = {"x": x, "y": np.where(is_labeled, y, np.nan), "w": w}
    return pd.DataFrame({**columns, "stratum": stratum, "psu": psu})


def estimate_probability(frame, weights):
    """P(Y <= 0) from labels calibrated within strata, with `fixed_learner`'s G."""
    G = stats.norm.cdf(0, frame["x"], 0.5)
    labeled = weights * frame["y"].notna().to_numpy()
    stratum = frame["stratum"].to_numpy()
    labeled = labeled * (np.bincount(stratum, weights) / np.bincount(stratum, labeled))[stratum]
    return (weights @ G + labeled @ ((frame["y"] <= 0) - G)) / weights.sum()


def compute_jackknife_variance(frame, unit):
    """The stratified infinitesimal jackknife of `estimate_probability`."""
    weights, variance = frame["w"].to_numpy(), 0
    estimate = estimate_probability(frame, weights)
    for _, rows in frame.groupby("stratum"):
        derivatives = [
            (estimate_probability(frame, weights * (1 + 1e-6 * frame.index.isin(index))) - estimate)
            / 1e-6
            for index in rows.groupby(unit).groups.values()
        ]
        labeled_count = rows.dropna()[unit].nunique()
        variance += np.var(derivatives) * len(derivatives) * labeled_count / (labeled_count - 1)
    return estimate, variance


@pytest.mark.parametrize(("cluster", "tolerance"), [("psu", 1e-4), (None, 0.03)])
def test_two_phase_variance_equals_infinitesimal_jackknife(
    survey, fixed_learner, cluster, tolerance
):
    res = ssdist.fit(
        "y ~ x", survey, learner=fixed_learner, grid=[0], tune=False, cluster=cluster, **DESIGN
    )
    estimate, variance = compute_jackknife_variance(
        survey.assign(row=survey.index), cluster or "row"
    )
    result = res.probability(upper=0)
    assert float(result) == pytest.approx(estimate)
    assert result.bse.iloc[0] ** 2 == pytest.approx(variance, rel=tolerance)


@pytest.mark.parametrize("fraction", [0.2, 1.0])
def test_sampling_fraction_mixes_infinite_and_finite_variances(survey, fraction):
    def compute_variance(**options):
        frame = survey.assign(fraction=fraction, w=1.0)
        return ssdist.fit("y ~ x", frame, folds=3, **DESIGN, **options).mean().bse.iloc[0] ** 2

    expected = (1 - fraction) * compute_variance() + fraction * compute_variance(
        population="finite"
    )
    assert compute_variance(fpc="fraction") == pytest.approx(expected)


def test_finite_population_has_the_textbook_variance(survey):
    by_stratum = survey.groupby("stratum")["y"]
    expected = (by_stratum.var() * (1 / by_stratum.count() - 1 / 300)).sum() / 9
    result = ssdist.fit("y ~ 1", survey, strata="stratum", population="finite").mean()
    assert float(result) == pytest.approx(by_stratum.mean().mean())
    assert result.bse.iloc[0] ** 2 == pytest.approx(expected)


def test_bands_use_the_stratified_covariance():
    """With one stratum for each decile, the CDF is known at the deciles."""
    y = np.random.default_rng(0).random(1000) / 10 + np.arange(1000) % 10 / 10
    res = ssdist.fit("y ~ 1", {"y": y, "decile": np.arange(1000) % 10}, strata="decile")
    assert_allclose(res.probability(upper=0.5).bse, 0, atol=1e-9)
    probabilities = res.probability(upper=[0.25, 0.75])
    assert_allclose(probabilities.bse, np.sqrt(0.25 / 100) / 10, rtol=0.05)
    band = res.band([0.25, 0.75], kind="pointwise")
    assert_allclose(band[["lower", "upper"]], probabilities.conf_int(), rtol=1e-6)
    assert (res.band()["upper"] - res.band()["lower"]).max() < 0.045  # 0.087 without strata


def test_matched_pairs_equal_the_paired_t_test():
    rng = np.random.default_rng(0)
    y = 3 * rng.normal(size=(40, 1)) + rng.normal(size=(40, 2))
    data = {"y": y.ravel(), "arm": [0, 1] * 40, "pair": np.arange(40).repeat(2)}
    effect = ssdist.compare("y ~ 1", data, group="arm", randomized=True, strata="pair").mean()
    differences = y[:, 1] - y[:, 0]
    assert_allclose([effect.params, effect.bse], [[differences.mean()], [stats.sem(differences)]])


def test_two_phase_replicates_recompute_the_estimator(survey, fixed_learner):
    factors = (survey[["psu"]].to_numpy() != np.arange(20)) * 20 / 19
    replicates = pd.DataFrame(factors * survey[["w"]].to_numpy()).add_prefix("rw")
    options = {"learner": fixed_learner, "grid": [0], "tune": False, "label_prob": "uniform"}
    options |= {"replicate_weights": replicates.columns, "replicate_method": "jackknife"}
    res = ssdist.fit("y ~ x", survey.join(replicates), weights="w", **options)
    unstratified = survey.assign(stratum=0)
    estimates = [estimate_probability(unstratified, w.to_numpy()) for _, w in replicates.items()]
    variance = res.probability(upper=0).bse.iloc[0] ** 2
    assert variance == pytest.approx(19 * np.var(estimates), rel=0.03)
