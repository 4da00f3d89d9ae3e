import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ssdist

DESIGN = {"weights": "w", "strata": "stratum", "folds": 3}


@pytest.fixture
def census():
    rng = np.random.default_rng(0)
    x = rng.integers(-4, 5, 4000) / 2
    stratum = (rng.random(4000) < 0.25).astype(int)
    frame = pd.DataFrame({"x": x, "stratum": stratum, "y": x + 0.5 * rng.normal(size=4000)})
    return frame.assign(w=frame.groupby("stratum")["x"].transform("size") / 100)


@pytest.fixture
def survey(census):
    return census.groupby("stratum").sample(100, random_state=0)


def test_difference_estimator_has_the_variance_of_its_residuals(survey, census, fixed_learner):
    options = {"learner": fixed_learner, "grid": [0], "tune": False}
    res = ssdist.fit("y ~ x", survey, population=census[["x"]], **options, **DESIGN)
    residual = (survey["y"] <= 0) - stats.norm.cdf(0, survey["x"], 0.5)
    shares = census["stratum"].value_counts(normalize=True)
    by_stratum = residual.groupby(survey["stratum"])
    expected = stats.norm.cdf(0, census["x"], 0.5).mean() + shares @ by_stratum.mean()
    result = res.probability(upper=0)
    assert float(result) == pytest.approx(expected)
    assert result.bse.iloc[0] ** 2 == pytest.approx(shares**2 @ by_stratum.var() / 100, rel=0.03)
    assert (res.n_labeled, res.n_unlabeled) == (200, 3800)
    assert float(res.total()) == pytest.approx(4000 * float(res.mean()))


def test_frames_cells_streams_and_dask_agree(survey, census):
    def estimate(population):
        mean = ssdist.fit("y ~ x", survey, population=population, **DESIGN).mean()
        return [float(mean), mean.bse.iloc[0]]

    rows = census[["x"]]
    expected = estimate(rows)
    assert estimate(census) == expected  # its w is each unit's design weight, and y is not read
    assert_allclose(estimate(iter([rows[:900], rows[900:]])), expected)
    for population in (rows.value_counts().rename("w").reset_index(), dd.from_pandas(rows, 2)):
        assert_allclose(estimate(population), expected, atol=0.03 * expected[1])


def test_groups_take_their_sizes_from_the_census(survey, census):
    census["group"] = np.where(census.index.isin([*survey.index[:2], *range(40)]), "few", "many")
    survey = census.loc[survey.index]
    cells = census[["x", "group"]].value_counts().rename("w").reset_index()
    res = ssdist.fit("y ~ x", survey, population=cells, by="group", **DESIGN)
    sizes = census["group"].value_counts().sort_index()
    assert_allclose(res.total().params / res.mean().params, sizes)
    assert [group.n_labeled + group.n_unlabeled for group in res.groups.values()] == sizes.tolist()


def test_model_that_memorizes_its_labels_does_not_count_them_twice(census):
    class MemorizingLearner:
        def fit(self, X, y):
            self.responses = pd.Series(y, X[:, 0])
            return self

        def cdf(self, X, grid):
            return (self.responses.reindex(X[:, 0]).fillna(0).to_numpy()[:, None] <= grid) * 1.0

    census = census.assign(id=np.arange(4000.0), y=census["y"] + 9).sample(frac=1, random_state=0)
    options = {"learner": MemorizingLearner(), "tune": False, "grid": [4], "folds": 3}
    res = ssdist.fit("y ~ id", census[:2000], population=census, **options)
    assert res.cdf(4, rearrange=False) == pytest.approx(0, abs=0.02)  # -1/3 if counted twice


def test_nonrespondents_are_reweighted_within_strata(survey, census):
    survey.loc[survey.index[:60], "y"] = np.nan
    result = ssdist.fit("y ~ x", survey, population=census, **DESIGN).labeled_only.mean()
    shares = census["stratum"].value_counts(normalize=True)
    assert float(result) == pytest.approx(shares @ survey.groupby("stratum")["y"].mean())


def test_selection_from_a_census_can_be_estimated(census):
    volunteers = census[np.random.default_rng(0).random(4000) < 0.1 * np.exp(census["x"] / 2)]
    with pytest.raises(ValueError, match="differ in x"):
        ssdist.fit("y ~ x", volunteers, population=census)
    res = ssdist.fit("y ~ x", volunteers, population=census, label_prob="estimate", folds=3)
    assert res.labeled_only.mean().test(census["y"].mean()).pvalue > 0.05


@pytest.mark.parametrize("as_cells", [False, True])
def test_census_as_unlabeled_rows_raises(survey, census, as_cells):
    pool = census[["x"]].assign(w=1)
    pool = pool.groupby("x", as_index=False).sum() if as_cells else pool
    with pytest.raises(ValueError, match=r"(census|counted twice).*population="):
        ssdist.fit("y ~ x", survey, unlabeled=pool, weights="w")


@pytest.mark.parametrize(
    ("make_options", "message"),
    [
        (lambda c: {"population": c[["x"]].drop_duplicates()}, "put their counts"),
        (lambda c: {"population": iter([c])}, "Drop that column"),
        (lambda c: {"population": c[:0]}, "population has no rows"),
        (lambda c: {"population": c[["y"]]}, r"in population: the covariates \['x'\]"),
        (lambda c: {"population": c, "unlabeled": c}, "unlabeled must be None"),
        (lambda c: {"population": c, "weights": None}, "each stratum's sampling rate"),
        (lambda c: {"population": 4000}, "population must be one of"),
        (lambda c: {"population": "finite"}, "expands them to 4,000"),
        (lambda c: {"fpc": "w"}, "a stratum with 100 sampled units"),
        (lambda c: {"fpc": "w", "strata": None}, "constant within each stratum"),
        (lambda c: {"replicate_weights": "rw"}, "list of column names"),
        (lambda c: {"replicate_weights": list("abcd")}, "replicate_method must be one of"),
        (lambda c: {"unlabeled": c[["x", "w"]].assign(stratum=7)}, r"strata \[7\].*no labeled"),
    ],
)
def test_inconsistent_survey_options_raise(survey, census, make_options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ssdist.fit("y ~ x", survey, **DESIGN | make_options(census))
