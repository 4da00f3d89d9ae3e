import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ssdist
from ssdist.learners import Forest, Index, LocationScale
from ssdist.learners.adapters import clone_estimator
from ssdist.learners.registry import LEARNER_REGISTRY


def make_frame(draw_response, labeled_count=300):
    rng = np.random.default_rng(0)
    x = rng.normal(size=10 * labeled_count)
    y = np.where(np.arange(len(x)) < labeled_count, draw_response(rng, x), np.nan)
    return pd.DataFrame({"y": y, "x": x})


def compute_effective_n(frame, learner):
    return ssdist.fit("y ~ x", frame, learner=learner, folds=3).effective_n


@pytest.mark.filterwarnings("error")
def test_fitted_estimator_does_not_leak_its_training_labels():
    frame = make_frame(lambda rng, x: rng.normal(size=len(x)))
    forest = RandomForestRegressor(3, warm_start=True, bootstrap=False)
    forest.fit(frame[["x"]].to_numpy()[:300], frame["y"][:300])
    assert compute_effective_n(frame, forest) < 310


@pytest.mark.parametrize(
    "wrap", [lambda x: x, Index, lambda x: ["auto", make_pipeline(StandardScaler(), x)]]
)
def test_frozen_estimator_raises(wrap):
    frozen = FrozenEstimator(Ridge().fit([[0], [1]], [0, 1]))
    with pytest.raises(TypeError, match="prediction as a covariate"):
        compute_effective_n(make_frame(lambda rng, x: x), wrap(frozen))


@pytest.mark.parametrize("names", [["no", "yes"], ["a", "b", "c"], [1, 2, 5]])
def test_class_weight_is_keyed_by_class(names):
    frame = make_frame(lambda rng, x: np.floor(len(names) * ndtr(x + rng.normal(size=len(x)))))
    frame["y"] = frame["y"].map(dict(enumerate(names)))
    weights = dict.fromkeys(names, 1) | {names[1]: 1e6}
    learner = make_pipeline(StandardScaler(), LogisticRegression(class_weight=weights))
    res = ssdist.fit("y ~ x", frame, learner=learner, folds=3)
    assert list(learner[-1].class_weight) == names
    if len(names) == 2 or names[0] == 1:
        assert res.models["Pipeline"][0].model.predict([[0]]) == 1
    else:
        assert res.effective_n > 0


def test_scikit_learn_configuration_reaches_the_threads():
    by_name = make_column_transformer((StandardScaler(), ["x0"]))
    learner = make_pipeline(StandardScaler(), by_name, Ridge())
    frame = make_frame(lambda rng, x: x + rng.normal(size=len(x)))
    with config_context(transform_output="pandas"):
        fits = [ssdist.fit("y ~ x", frame, learner=["auto", learner], n_jobs=n) for n in (1, 2)]
    assert float(fits[0].mean()) == float(fits[1].mean())


def test_clone_seeds_nested_estimators_and_splitters():
    pipeline = make_pipeline(StandardScaler(), RandomForestRegressor())
    search = GridSearchCV(pipeline, {}, cv=KFold(shuffle=True))
    copy = clone_estimator(search)
    assert (copy.estimator[-1].random_state, copy.cv.random_state) == (0, 0)
    assert (search.estimator[-1].random_state, search.cv.random_state) == (None, None)
    assert clone_estimator(RandomForestRegressor(random_state=7)).random_state == 7


@pytest.mark.parametrize("classifier", [LogisticRegression(), RidgeClassifier()])
def test_classifier_gains_where_its_hard_labels_are_constant(classifier):
    frame = make_frame(lambda rng, x: 0.5 * (rng.random(len(x)) < expit(1.2 * x - 3)), 2000)
    assert compute_effective_n(frame, classifier) > 1.07 * 2000


def test_classifier_refuses_a_continuous_response():
    with pytest.raises(ValueError, match=r"at most 100 values.*Pass a regressor"):
        compute_effective_n(make_frame(lambda rng, x: x), LogisticRegression())


def test_classifier_accepts_a_training_set_with_one_class():
    X, y = np.arange(30.0)[:, None], 1.0 * (np.arange(30) == 29)
    assert Index(LogisticRegression()).fit(X, y).cdf(X[:1], np.array([0.5])) > 0.9


class OverwritingLearner:
    def __init__(self, overwrites):
        self.overwrites = overwrites

    def fit(self, X, y):
        return self.overwrite(self, X, y)

    def cdf(self, X, grid):
        return self.overwrite(ndtr(grid - X), X, grid)

    def sum_cdf(self, X, grid, weights):
        return self.overwrite(weights @ ndtr(grid - X), X, grid, weights)

    def overwrite(self, result, *arrays):
        for array in arrays if self.overwrites else ():
            array[:] = -1
        return result


def test_learners_that_overwrite_their_inputs_change_no_result():
    frame = make_frame(lambda rng, x: np.exp(x + rng.normal(size=len(x))))
    means = []
    for overwrites in (False, True):
        learners = [
            OverwritingLearner(overwrites),
            make_pipeline(StandardScaler(copy=not overwrites), Ridge(copy_X=not overwrites)),
            LocationScale(transform=(lambda y: np.log(y, out=y)) if overwrites else np.log),
        ]
        res = ssdist.fit("y ~ x", frame, learner=learners, folds=3, tune=False)
        means.append(res.mean().summary_frame())
    pd.testing.assert_frame_equal(*means)


@pytest.mark.parametrize("learner_class", LEARNER_REGISTRY.values())
def test_builtin_learner_can_be_cloned(learner_class):
    assert repr(clone(learner_class())) == f"{learner_class.__name__}()"


def test_parameters_are_nested_validated_and_shown():
    learner = Index(Ridge()).set_params(regressor__alpha=2)
    assert learner.get_params()["regressor__alpha"] == 2
    assert repr(learner) == "Index(regressor=Ridge(alpha=2))"
    assert repr(Forest().set_params(trees=7)) == "Forest(trees=7)"
    with pytest.raises(ValueError, match="trees"):
        Forest().set_params(trees=0)
    with pytest.raises(ValueError, match="no parameter 'depth'"):
        Forest().set_params(depth=3)
