"""Short seeded simulations of every kind of interval. The long ones are in benchmarks/."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ssdist

RUNS = 200
ERROR = np.sqrt(0.1 * 0.9 / RUNS)  # 0.021
TRUTH = stats.norm(5, np.sqrt(1.25))


def draw(rng, n=150):
    x, noise = rng.normal(size=(2, 6 * n))
    y = np.where(np.arange(6 * n) < n, 5 + x + 0.5 * noise, np.nan)
    return pd.DataFrame({"y": y, "x": 5 + x, "arm": np.arange(6 * n) % 2})


def inside(interval, truth):
    return bool(((interval["lower"] <= truth) & (truth <= interval["upper"])).all())


def holds_everywhere(band):
    return inside(band, TRUTH.cdf(band.index)) and inside(
        band, TRUTH.cdf([*band.index[1:], np.inf])
    )


def one_sample(rng, learner):
    res = ssdist.fit("y ~ x", draw(rng), learner=learner, folds=2, rng=rng)
    levels = np.array([0.25, 0.5, 0.75])
    return {
        "band": holds_everywhere(res.band(alpha=0.1)),
        "studentized": holds_everywhere(res.band(alpha=0.1, kind="studentized")),
        "pointwise": inside(res.band([5], alpha=0.1, kind="pointwise"), 0.5),
        "mean": inside(res.mean().conf_int(0.1), 5),
        "variance": inside(res.var().conf_int(0.1), 1.25),
        "median": inside(res.median().conf_int(0.1), 5),
        "quantile band": inside(res.quantile_band(levels, alpha=0.1), TRUTH.ppf(levels)),
        "Gini": inside(res.gini().conf_int(0.1), np.sqrt(1.25 / np.pi) / 5),
        "CvM": res.cramervonmises(TRUTH).pvalue > 0.1,
        "KS of a family": res.kstest(stats.norm).pvalue > 0.1,
    }


def two_samples(rng, learner):
    row = {}
    for randomized in (False, True):
        options = {"learner": learner, "folds": 2, "rng": rng, "randomized": randomized}
        res = ssdist.compare("y ~ x", draw(rng, 200), group="arm", **options)
        row[f"mean {randomized}"] = inside(res.mean().conf_int(0.1), 0)
        row[f"KS {randomized}"] = res.kstest().pvalue > 0.1
    return row


def clustered(rng, learner):
    frame = draw(rng, 100)
    frame = pd.concat([frame.assign(site=frame.index, w=1 + frame.index % 3)] * 3)
    res = ssdist.fit("y ~ x", frame, learner=learner, folds=2, cluster="site", weights="w", rng=rng)
    return {
        "band": holds_everywhere(res.band(alpha=0.1)),
        "mean": inside(res.mean().conf_int(0.1), 5),
    }


def regression(rng, learner):
    fit = ssdist.regress(
        "y ~ arm", draw(rng), auxiliary="x", learner="location_scale", folds=3, rng=rng
    )
    return {"slope": inside(fit["arm"].conf_int(0.1), 0)}


@pytest.mark.filterwarnings("ignore::ssdist.InferenceWarning")
@pytest.mark.parametrize(
    "study", [one_sample, pytest.param(two_samples, marks=pytest.mark.slow), clustered, regression]
)
def test_coverage_is_nominal(study, fixed_learner):
    rates = pd.DataFrame(
        [study(np.random.default_rng(seed), fixed_learner) for seed in range(RUNS)]
    ).mean()
    assert rates.between(0.9 - 3 * ERROR, 0.9 + 3.5 * ERROR).all(), rates


def test_higher_moments_of_skewed_data_allow_for_the_unseen_tail():
    truth, hits = np.array(stats.lognorm(0.8).stats("vsk")), []
    for seed in range(RUNS):
        res = ssdist.fit("y ~ 1", {"y": np.random.default_rng(seed).lognormal(0, 0.8, 300)})
        limits = ssdist.joint(res.var(), res.skew(), res.kurtosis()).conf_int(0.1)
        hits.append((limits["lower"] <= truth) & (truth <= limits["upper"]))
    assert (np.mean(hits, axis=0) > 0.9 - 3 * ERROR).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "response",
    [stats.poisson(4).ppf, lambda u: np.maximum(u - 0.5, 0), stats.lognorm(0.8).ppf],
    ids=["count", "zero-inflated", "lognormal"],
)
def test_default_curve_bands_hold_through_jumps(response):
    population = response((np.arange(100_000) + 0.5) / 100_000)
    positions = np.arange(5, 96) * 1000 - 1
    quantiles, lorenz = population[positions], population.cumsum()[positions] / population.sum()
    hits = []
    for seed in range(RUNS):
        res = ssdist.fit("y ~ 1", {"y": response(np.random.default_rng(seed).random(100))})
        bands = res.quantile_band(alpha=0.1), res.lorenz_band(alpha=0.1)
        hits.append([inside(bands[0], quantiles), inside(bands[1], lorenz)])
    assert (np.mean(hits, axis=0) > 0.9 - 2 * ERROR).all()


def test_a_poverty_gap_allows_for_poor_that_were_not_seen():
    truth, hits = stats.norm(5).expect(lambda y: 1 - y / 3, ub=3), []  # 2 poor in 100 labels
    for seed in range(RUNS):
        res = ssdist.fit("y ~ 1", {"y": np.random.default_rng(seed).normal(5, 1, 100)})
        hits.append([inside(gap.conf_int(0.1), truth) for gap in map(res.poverty_gap, (3, None))])
    assert (np.mean(hits, axis=0) > 0.9 - 2 * ERROR).all()
