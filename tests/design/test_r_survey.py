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
# svrepdesign(data = d, weights = ~w, repweights = rw, combined.weights = TRUE, ...)
REPLICATES = {
    # type = "JK1", scale = 23 / 24
    "jk1": ("jackknife", [0.26241, 0.049735, 5161.5, 0.29222, 0.29549, 3944.1, 3319.5, 0.086838]),
    # type = "JKn", scale = 1, rscales = rep(0.5, 24)
    "jkn": ("jackknife", [0.21118, 0.039192, 4405.2, 0.21474, 0.23146, 3676.8, 2662.1, 0.080199]),
    # type = "JK2"
    "jk2": ("jackknife", [0.1793, 0.035372, 4051.3, 0.17938, 0.20613, 3186.5, 2660, 0.079533]),
    # type = "BRR"
    "brr": ("brr", [0.21364, 0.040178, 4405.2, 0.21477, 0.2373, 3676.8, 2662.1, 0.085175]),
    # type = "Fay", rho = 0.3
    "fay": ("fay", [0.21275, 0.039855, 4405.2, 0.21442, 0.23531, 3676.8, 2662.1, 0.083398]),
    # type = "bootstrap"
    "bootstrap": (
        "bootstrap",
        [0.22781, 0.044611, 3510.9, 0.22828, 0.24841, 3318.7, 2478.7, 0.083227],
    ),
    # type = "successive-difference"
    "sdr": ("sdr", [0.23592, 0.044841, 5249.7, 0.25279, 0.25707, 4015.6, 3085.2, 0.078478]),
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
    assert_allclose(errors[[0, 1, 3, 4]], np.take(expected, [0, 1, 3, 4]), rtol=1e-4)
    # R recomputes totals and refits the regression, where ssdist linearizes.
    assert_allclose(errors[:-1], expected[:-1], rtol=0.01)
    assert errors[-1] == pytest.approx(expected[-1], rel=0.07)


def test_stratum_with_one_cluster_equals_r_adjust():
    # options(survey.lonely.psu = "adjust"), and the design "clusters" without these rows
    survey = make_survey().query("stratum > 1 or psu == 0")
    res = ssdist.fit("y ~ 1", survey, weights="w", strata="stratum", cluster="psu")
    assert res.mean().bse.iloc[0] == pytest.approx(0.2574, rel=1e-4)
    assert "one labeled cluster (2)" in str(res.summary())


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
