"""Labels-only results against R's survey 4.5, frozen beside the calls that gave them.

In R, ``d`` is `make_survey` and ``rw`` is `make_replicate_weights`, each read from a CSV file.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

import ssdist

STRATUM_COUNT = 12


def make_survey():
    """12 strata, each with 2 clusters whose identifiers repeat between strata."""
    rng = np.random.default_rng(0)
    stratum, psu = rng.integers(STRATUM_COUNT, size=480), rng.integers(2, size=480)
    x = rng.normal(size=480)
    y = 20 + stratum / 3 + rng.normal(size=(STRATUM_COUNT, 2))[stratum, psu] + 2 * x
    return pd.DataFrame(
        {
            "y": y + rng.normal(size=480),
            "x": x,
            "group": rng.choice(["a", "b"], 480),
            "w": rng.uniform(5, 15, 480),
            "stratum": stratum,
            "psu": psu,
            "psu_count": 4 + stratum,
            "row_count": 100 + 20 * stratum,
            "fraction": 0.2 + stratum / 20,
        }
    )


def make_replicate_weights(survey, scheme):
    stratum, psu = survey["stratum"].to_numpy(), survey["psu"].to_numpy()
    sign, cluster = (2 * psu - 1)[:, None], 2 * stratum + psu
    half_samples = hadamard(16)[1 + stratum] * sign
    is_deleted = cluster[:, None] == np.arange(24)
    draws = np.random.default_rng(1).choice([-1, 1], (STRATUM_COUNT, 50))
    differences = hadamard(32)[1 + cluster] - hadamard(32)[1 + (cluster + 1) % 24]
    factors = {
        "jk1": ~is_deleted * 24 / 23,
        "jkn": 1 + (stratum[:, None] == np.arange(24) // 2) - 2 * is_deleted,
        "jk2": 1 + (stratum[:, None] == np.arange(STRATUM_COUNT)) * sign,
        "brr": 1 + half_samples,
        "fay": 1 + 0.7 * half_samples,
        "bootstrap": 1 + draws[stratum] * sign,
        "sdr": 1 + differences / 2**1.5,
    }[scheme]
    return pd.DataFrame(factors * survey[["w"]].to_numpy()).add_prefix("rw")


def collect_estimates(frame, **options):
    """Estimates and standard errors: the mean, P(y <= 22), the total, group means, a slope."""
    res = ssdist.fit("y ~ 1", frame, by="group", **options)
    parts = [res.overall.mean(), res.overall.probability(upper=22), res.overall.total(), res.mean()]
    parts += [res.total(), ssdist.regress("y ~ x", frame, auxiliary="1", **options)["x"]]
    return np.hstack([[part.params, part.bse] for part in parts])


# For each design: svymean(~y), svymean(~as.numeric(y <= 22)), svytotal(~y), svyby(~y, ~group) with
# svymean and with svytotal, and the slope of svyglm(y ~ x)
ESTIMATES = [
    21.312556,
    0.60975934,
    98303.254,
    21.333516,
    21.289932,
    51079.183,
    47224.071,
    1.8421532,
]
DESIGNS = {
    # svydesign(~1, strata = ~stratum, weights = ~w, fpc = ~row_count, data = d)
    "rows": (
        {"strata": "stratum", "fpc": "row_count"},
        [0.093008, 0.019553, 1280.6, 0.13541, 0.13552, 2239.7, 2115.6, 0.071261],
    ),
    # svydesign(~psu, strata = ~stratum, weights = ~w, nest = TRUE, data = d)
    "clusters": (
        {"strata": "stratum", "cluster": "psu"},
        [0.21111, 0.039183, 4405.2, 0.21452, 0.23135, 3676.8, 2662.1, 0.080126],
    ),
    # The same with fpc = ~psu_count
    "sizes": (
        {"strata": "stratum", "cluster": "psu", "fpc": "psu_count"},
        [0.18702, 0.035199, 3678.7, 0.18883, 0.20494, 3269.8, 2255.8, 0.0705],
    ),
    # The same with fpc = ~fraction
    "fractions": (
        {"strata": "stratum", "cluster": "psu", "fpc": "fraction"},
        [0.14742, 0.025707, 3454.6, 0.14886, 0.16425, 2416.1, 1956.5, 0.05681],
    ),
    # svydesign(~stratum, weights = ~w, data = d)
    "unstratified": (
        {"cluster": "stratum"},
        [0.30655, 0.058636, 5876.5, 0.35049, 0.34926, 4216.4, 3912.6, 0.089876],
    ),
}
# svrepdesign(data = d, weights = ~w, repweights = rw, combined.weights = TRUE, ...),
# with mse = TRUE except for the bootstrap
REPLICATES = {
    # type = "JK1", scale = 23 / 24
    "jk1": ("jackknife", [0.26241, 0.049735, 5161.5, 0.29223, 0.29549, 3944.1, 3319.5, 0.086843]),
    # type = "JKn", scale = 1, rscales = rep(0.5, 24)
    "jkn": ("jackknife", [0.21118, 0.039192, 4405.2, 0.21475, 0.23147, 3676.8, 2662.1, 0.080205]),
    # type = "JK2"
    "jk2": ("jackknife", [0.21161, 0.039204, 4405.2, 0.21209, 0.2335, 3676.8, 2662.1, 0.079841]),
    # type = "BRR"
    "brr": ("brr", [0.21364, 0.040178, 4405.2, 0.21485, 0.23735, 3676.8, 2662.1, 0.085249]),
    # type = "Fay", rho = 0.3
    "fay": ("fay", [0.21275, 0.039855, 4405.2, 0.21446, 0.23533, 3676.8, 2662.1, 0.083434]),
    # type = "bootstrap"
    "bootstrap": (
        "bootstrap",
        [0.22781, 0.044611, 3510.9, 0.22828, 0.24841, 3318.7, 2478.7, 0.083227],
    ),
    # type = "successive-difference"
    "sdr": ("sdr", [0.23592, 0.044841, 5249.7, 0.25283, 0.25707, 4015.6, 3085.2, 0.078485]),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_linearized_standard_errors_equal_r(name):
    options, expected = DESIGNS[name]
    estimates, errors = collect_estimates(make_survey(), weights="w", **options)
    assert_allclose(estimates, ESTIMATES, rtol=1e-6)
    assert_allclose(errors[:-1], expected[:-1], rtol=1e-4)
    assert errors[-1] == pytest.approx(expected[-1], rel=0.002)  # HC1's (n - 1) / (n - k)


@pytest.mark.parametrize("scheme", REPLICATES)
def test_replicate_standard_errors_equal_r(scheme):
    (method, expected), survey = REPLICATES[scheme], make_survey()
    replicates = make_replicate_weights(survey, scheme)
    options = {"replicate_weights": replicates.columns, "replicate_method": method}
    estimates, errors = collect_estimates(survey.join(replicates), weights="w", **options)
    assert_allclose(estimates, ESTIMATES, rtol=1e-6)
    assert_allclose(errors[:-1], expected[:-1], rtol=1e-4)
    # R refits the regression, where ssdist linearizes.
    assert errors[-1] == pytest.approx(expected[-1], rel=0.07)


def test_stratum_with_one_cluster_equals_r_adjust():
    # options(survey.lonely.psu = "adjust"), and the design "clusters" without these rows
    survey = make_survey().query("stratum > 1 or psu == 0")
    res = ssdist.fit("y ~ 1", survey, weights="w", strata="stratum", cluster="psu")
    assert res.mean().bse.iloc[0] == pytest.approx(0.2574, rel=1e-4)
    assert "one labeled cluster (2)" in str(res.summary())


def test_totals_with_lonely_clusters_equal_r_adjust():
    survey = make_survey().query("stratum > 3 or psu == 0")
    _, errors = collect_estimates(survey, weights="w", strata="stratum", cluster="psu")
    expected = [0.27638, 0.051909, 4050.2, 0.27071, 0.30518, 3514.2, 2349.6, 0.080673]
    assert_allclose(errors, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.13407, 0.032778, 2540.9, 0.20077, 0.17948, 2152.2, 2191.6, 0.15003]),
        (
            {"strata": "stratum", "fpc": "row_count"},
            [0.11054, 0.02728, 2060.5, 0.17425, 0.15054, 1854.9, 1892.7, 0.13252],
        ),
        (
            {"strata": "stratum", "cluster": "psu"},
            [0.29263, 0.059435, 5740.2, 0.31484, 0.30911, 3147.7, 3193.7, 0.10094],
        ),
        (
            {"cluster": "stratum"},
            [0.34516, 0.084747, 7326.6, 0.33964, 0.39293, 3999.2, 4468.4, 0.15534],
        ),
    ],
)
def test_rows_of_weight_zero_stay_as_sampled_units(options, expected):
    """R's designs are as above. Whole clusters and a whole stratum have no weight."""
    survey = make_survey()
    survey["w"] *= survey.eval("x > -0.5 and (stratum > 2 or psu == 0) and stratum != 11")
    survey.loc[(survey["w"] == 0) & (survey["group"] == "a"), "y"] = np.nan
    assert_allclose(collect_estimates(survey, weights="w", **options)[1], expected, rtol=0.005)


def test_median_standard_error_equals_r():
    # svyquantile(~y, design, 0.5, qrule = "math") for the design "unstratified"
    median = ssdist.fit("y ~ 1", make_survey(), weights="w", cluster="stratum").median()
    assert median.bse.iloc[0] == pytest.approx(0.37521, rel=1e-4)


def fit_replicates(survey, replicates, method, **options):
    options |= {"replicate_weights": replicates.columns, "replicate_method": method}
    return ssdist.fit("y ~ 1", survey.join(replicates), weights="w", **options)


def test_rounded_jackknife_weights_keep_their_scale():
    survey = make_survey()
    replicates = make_replicate_weights(survey, "jkn").round(1)
    se = fit_replicates(survey, replicates, "jackknife").mean().bse.iloc[0]
    assert se == pytest.approx(REPLICATES["jkn"][1][0], rel=0.005)


@pytest.mark.parametrize("method", ["bootstrap", "jackknife"])
def test_weights_that_do_not_settle_the_scale_need_replicate_scale(method):
    survey, rng = make_survey(), np.random.default_rng(2)
    w, y, scale = survey[["w"]].to_numpy(), survey["y"].to_numpy(), np.linspace(0.9, 1, 12)
    # Calibration moves every weight a little.
    replicates = make_replicate_weights(survey, "jk2") * rng.normal(1, 0.05, (480, 12))
    if method == "bootstrap":  # R's draws 2 of 2 clusters, so that factors have variance 1/2
        counts = rng.multinomial(2, [0.5, 0.5], (STRATUM_COUNT, 100))
        replicates = pd.DataFrame(counts[survey["stratum"], :, survey["psu"]] * w).add_prefix("rw")
        scale = 2 / 99
    with pytest.raises(ValueError, match="replicate_scale"):
        fit_replicates(survey, replicates, method)
    totals = y @ replicates.to_numpy()
    center = totals.mean() if method == "bootstrap" else y @ w
    total = fit_replicates(survey, replicates, method, replicate_scale=scale).total()
    assert total.bse.iloc[0] ** 2 == pytest.approx(np.sum(scale * (totals - center) ** 2))


@pytest.mark.parametrize("scale", [0, -1, np.nan, "0.05", [1, 1]])
def test_invalid_replicate_scale_raises(scale):
    survey = make_survey()
    with pytest.raises(ValueError, match="replicate_scale must be a positive number"):
        fit_replicates(survey, make_replicate_weights(survey, "brr"), "brr", replicate_scale=scale)


def test_fpc_alone_gives_the_weights():
    # svytotal(~y, svydesign(~1, strata = ~stratum, fpc = ~row_count, data = d))
    total = ssdist.fit("y ~ 1", make_survey(), strata="stratum", fpc="row_count").total()
    assert_allclose([float(total), total.bse.iloc[0]], [54188.553, 242.08575], rtol=1e-5)


@pytest.mark.parametrize(
    ("scheme", "method"),
    [("fay", "brr"), ("jk1", "bootstrap"), ("brr", "jackknife"), ("sdr", "fay"), ("brr", "sdr")],
)
def test_wrong_replicate_method_raises(scheme, method):
    survey = make_survey()
    replicates = make_replicate_weights(survey, scheme)
    options = {"replicate_weights": replicates.columns, "replicate_method": method}
    with pytest.raises(ValueError, match=f"pattern of replicate_method='{method}'"):
        ssdist.fit("y ~ 1", survey.join(replicates), weights="w", **options)
