"""One estimand by different routes has the same estimate and standard error, in every design."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import ssdist

from .designs import OPTIONS, draw_study

# Each tolerance is the difference of estimates in standard errors, and the relative difference of
# standard errors.
EXACT = 1e-9, 1e-9
# Routes fit different working models to the same covariates.
DIFFERENT_MODELS = 0.5, 0.15
# overall weights groups by their size, and a fit without by= by their count of labels.
POST_STRATIFIED = 0.25, 0.03

UNGROUPED_OPTIONS = [name for name, option in OPTIONS.items() if "by" not in option.keywords]
for_each_design = pytest.mark.parametrize("option", ["none", *UNGROUPED_OPTIONS])


@cache
def get_study(option):
    return draw_study(
        [] if option == "none" else [OPTIONS[option]], "data", np.random.default_rng(0)
    )


@cache
def fit_study(option, formula):
    study = get_study(option)
    return ssdist.fit(formula, study.data, **study.keywords)


def assert_agreement(actual, expected, tolerance):
    std_err = expected.bse.iloc[0]
    assert float(actual) == pytest.approx(float(expected), abs=tolerance[0] * std_err)
    assert actual.bse.iloc[0] == pytest.approx(std_err, rel=tolerance[1])


@for_each_design
def test_intercept_agrees_with_mean(option):
    study = get_study(option)
    mean = fit_study(option, "continuous ~ x + u").mean()
    intercept = ssdist.regress("continuous ~ 1", study.data, auxiliary="x + u", **study.keywords)
    assert_agreement(intercept.labeled_only, mean.labeled_only, EXACT)
    assert_agreement(intercept, mean, EXACT)


def test_intercept_agrees_with_skewed_mean():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(5000, 2)), columns=["x", "u"])
    data["y"] = np.exp(data["x"] + data["u"] + rng.normal(0, 0.05, 5000)).where(data.index < 300)
    intercept = ssdist.regress("y ~ 1", data, auxiliary="x + u", population="finite")
    mean = ssdist.fit("y ~ x + u", data, population="finite").mean()
    assert_agreement(intercept, mean, EXACT)


@for_each_design
def test_overall_mean_agrees_with_mean(option):
    study = get_study(option)
    mean = fit_study(option, "continuous ~ x + u").mean()
    data = study.data.assign(group=study.data["unit"] % 3)
    overall = ssdist.fit("continuous ~ x + u", data, by="group", **study.keywords).overall.mean()
    assert_agreement(overall.labeled_only, mean.labeled_only, POST_STRATIFIED)
    assert_agreement(overall, mean, DIFFERENT_MODELS)


@for_each_design
def test_overall_mean_of_one_group_equals_mean(option):
    study = get_study(option)
    mean = fit_study(option, "continuous ~ x + u").mean()
    data = study.data.assign(group="all")
    overall = ssdist.fit("continuous ~ x + u", data, by="group", **study.keywords).overall.mean()
    assert_agreement(overall.labeled_only, mean.labeled_only, EXACT)
    # Post-stratifying rescales the probabilities, which also weight the rows in tuning.
    assert_agreement(overall, mean, (0.01, 0.01))


@for_each_design
def test_binary_mean_agrees_with_proportions(option):
    study = get_study(option)
    result = fit_study(option, "binary ~ x + u + predicted_class")
    mean, proportion = result.mean(), result.proportions()[[1]]
    assert_agreement(proportion, mean, EXACT)
    np.testing.assert_allclose(proportion.conf_int(), mean.conf_int(), rtol=1e-9)

    evaluation = ssdist.evaluate(
        "binary ~ x + u", study.data, prediction="predicted_class", **study.keywords
    )
    prevalence = evaluation.proportions()[[1]]
    assert_agreement(prevalence.labeled_only, mean.labeled_only, EXACT)
    assert_agreement(prevalence, mean, DIFFERENT_MODELS)


@for_each_design
@pytest.mark.parametrize("point", [-2.0, 0.5])
def test_pointwise_band_equals_probability(option, point):
    result = fit_study(option, "continuous ~ x + u")
    for version in (result, result.labeled_only):
        band = version.band([point], kind="pointwise")
        probability = version.probability(upper=point)
        assert band["estimate"].iloc[0] == pytest.approx(float(probability), rel=1e-9)
        np.testing.assert_allclose(band[["lower", "upper"]], probability.conf_int(), atol=1e-7)
