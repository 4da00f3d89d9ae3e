import numpy as np
import pytest
from scipy import stats

import ssdist


@pytest.fixture(scope="module")
def y():
    return np.random.default_rng(3).lognormal(1, 0.5, size=400)


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_ks_equals_scipys(y, alternative):
    null = stats.lognorm(0.55, scale=2.8)
    found = ssdist.fit("y ~ 1", {"y": y}).kstest(null.cdf, alternative=alternative)
    expected = stats.kstest(y, null.cdf, alternative=alternative)
    assert found.statistic == pytest.approx(expected.statistic)
    assert found.pvalue == pytest.approx(expected.pvalue, abs=0.04)


def test_cramer_von_mises_equals_scipys(y):
    null = stats.lognorm(0.55, scale=2.8)
    found, expected = (
        ssdist.fit("y ~ 1", {"y": y}).cramervonmises(null),
        stats.cramervonmises(y, null.cdf),
    )
    assert found.statistic == pytest.approx(expected.statistic)
    assert found.pvalue == pytest.approx(expected.pvalue, abs=0.04)


@pytest.mark.parametrize("loc", [0, 100])
def test_a_discrete_null(loc):
    counts, null = loc + np.random.default_rng(0).poisson(3, 500), stats.poisson(3, loc=loc)
    res, support = ssdist.fit("y ~ 1", {"y": counts}), loc + np.arange(40)
    gaps = stats.ecdf(counts).cdf.evaluate(support) - null.cdf(support)
    assert res.kstest(null).statistic == pytest.approx(np.abs(gaps).max())
    assert res.cramervonmises(null).statistic == pytest.approx(
        500 * null.pmf(support) @ gaps**2, rel=0.01
    )
    assert res.kstest(null).pvalue > 0.05


def test_families_are_fitted(y):
    res = ssdist.fit("y ~ 1", {"y": y})
    test = res.kstest(stats.lognorm)
    assert test.parameters == pytest.approx({"s": 0.5, "loc": 0, "scale": np.e}, rel=0.07)
    assert 0.05 < test.pvalue < res.kstest(stats.lognorm(**test.parameters)).pvalue
    assert "H0: y follows some lognorm distribution" in repr(test)
    assert res.cramervonmises("norm").pvalue == 1 / 2001
    assert res.kstest("lognorm", fixed={"loc": 0, "s": 1}).pvalue < 0.01
    counts = ssdist.fit("y ~ 1", {"y": np.random.default_rng(0).negative_binomial(3, 0.3, 600)})
    assert counts.kstest("poisson").pvalue < 0.01 < counts.kstest("nbinom").pvalue


def test_the_test_rejects_just_when_the_band_does(frame):
    res = ssdist.fit("y ~ x + region", frame)
    test = res.kstest(stats.norm(0.9, 1.2))
    assert res.band(alpha=test.pvalue)["upper"].iloc[0] == pytest.approx(test.statistic, rel=0.02)


def test_what_is_not_a_cdf(y):
    res = ssdist.fit("y ~ 1", {"y": y})
    with pytest.raises(ValueError, match="must not decrease"):
        res.kstest(stats.norm(3).pdf)
    with pytest.raises(ValueError, match="one probability"):
        res.kstest(np.exp)


def test_regular_families_get_scipys_estimates(y):
    fitted = ssdist.fit("y ~ 1", {"y": y}).kstest("gamma").parameters
    assert list(fitted.values()) == pytest.approx(stats.gamma.fit(y, floc=0), rel=1e-3)


@pytest.mark.parametrize("family", ["uniform", "laplace", "t", "expon", "weibull_min"])
def test_a_family_is_accepted_on_its_own_data_and_not_with_a_gap(family):
    y = getattr(stats, family)(*{"t": [5], "weibull_min": [2]}.get(family, [])).rvs(
        400, random_state=1
    )
    assert ssdist.fit("y ~ 1", {"y": y}).kstest(family).pvalue > 0.02
    assert ssdist.fit("y ~ 1", {"y": y + 3 * (y > np.median(y))}).kstest(family).pvalue < 0.01


LATTICE_NULLS = {
    "Binomial": stats.Binomial(n=10, p=0.3),
    "Binomial.cdf": stats.Binomial(n=10, p=0.3).cdf,
    "frozen": stats.binom(10, 0.3),
    "table": stats.rv_discrete(values=(np.arange(11), stats.binom.pmf(np.arange(11), 10, 0.3))),
}


@pytest.mark.parametrize("null", LATTICE_NULLS.values(), ids=LATTICE_NULLS)
def test_every_class_of_binomial_null_gives_the_exact_statistic(null):
    counts, support = np.random.default_rng(3).binomial(10, 0.3, 300), np.arange(11)
    differences = stats.ecdf(counts).cdf.evaluate(support) - stats.binom.cdf(support, 10, 0.3)
    result = ssdist.fit("y ~ 1", {"y": counts}).kstest(null)
    assert result.statistic == pytest.approx(np.abs(differences).max())


@pytest.mark.parametrize(
    ("null", "fixed"),
    [
        (stats.hypergeom(30, 12, 6), None),
        (stats.yulesimon(5), None),
        (stats.poisson(3, loc=0.1), None),
        (stats.binom(1000, 0.93), {"n": 1000}),
        (stats.nbinom(5, 0.5), {"n": 5}),
    ],
)
def test_true_discrete_nulls_are_not_rejected(null, fixed):
    res = ssdist.fit("y ~ 1", {"y": null.ppf(np.random.default_rng(1).random(300))})
    for test in (res.kstest, res.cramervonmises):
        assert test(null.dist if fixed else null, fixed=fixed).pvalue > 0.02


def test_histogram_null_is_not_fitted():
    rng = np.random.default_rng(0)
    null = stats.rv_histogram(np.histogram(rng.normal(size=5000), 40))
    assert ssdist.fit("y ~ 1", {"y": rng.normal(10, 3, 300)}).kstest(null).statistic > 0.9
    assert ssdist.fit("y ~ 1", {"y": rng.normal(size=300)}).kstest(null).pvalue > 0.02


def test_nulls_that_cannot_be_fitted_raise(y):
    res = ssdist.fit("y ~ 1", {"y": y.round()})
    with pytest.raises(ValueError, match="whole-number parameters"):
        res.kstest(stats.binom)
    with pytest.raises(TypeError, match="pass an instance"):
        res.kstest(stats.Normal)


def test_cdf_that_modifies_its_argument_leaves_the_result_unchanged(y):
    def evaluate_in_place(values):
        values -= 3
        return stats.norm.cdf(values)

    res = ssdist.fit("y ~ 1", {"y": y})
    res.kstest(evaluate_in_place)
    assert float(res.mean()) == pytest.approx(y.mean())
