import inspect
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import ThreadpoolController

import ssdist
from ssdist.api.inputs import prepare_inputs
from ssdist.design.domain import Domain
from ssdist.design.groups import make_group_domains
from ssdist.design.influence import Influence
from ssdist.estimation.control_variate import ControlVariate
from ssdist.estimation.stacking import compute_stack_weights


class FirstCovariate(ControlVariate):
    def evaluate(self, block, fold):
        return block.X[:, :1]


@dataclass
class DifferenceEstimand:
    """The mean of y, with the first covariate as its own control variate."""

    y: np.ndarray
    domains: list

    def fit_control(self, fitter):
        control = FirstCovariate(width=1, unbounded_width=1)
        return control, fitter.evaluate_out_of_fold(control.evaluate)

    def estimate(self, fit):
        return [
            means.estimate(self.y[means.domain.rows, None], np.eye(1))
            for means in fit.semi_supervised
        ]


def test_unlabeled_outlier_enters_the_variance(frame):
    frame.loc[900, "x"] = 500
    inputs = prepare_inputs("y ~ x", frame, {}, {})
    estimand = DifferenceEstimand(inputs.dataset.y, [Domain.from_all_rows(200)])
    (((value, influence),),), _, _ = inputs.run([estimand])
    x, residual = frame["x"], frame["y"] - frame["x"]
    terms = (x - x.mean()) / 1000 + (residual - residual.mean()).fillna(0) / 200
    assert_allclose(value, x.mean() + residual.mean())
    assert_allclose(influence.variance, (terms**2).sum(), rtol=0.01)


def test_groups_with_one_control_variate_are_independent(frame):
    inputs = prepare_inputs("y ~ x", frame, {}, {}, groups=["region"], models_groups=False)
    domains = make_group_domains(inputs.dataset.labeled.group)
    (results,), _, _ = inputs.run([DifferenceEstimand(inputs.dataset.y, domains)])
    values, influences = zip(*results[:-1], strict=True)
    means = frame.assign(residual=frame["y"] - frame["x"]).groupby("region").mean()
    assert_allclose(np.ravel(values), means["x"] + means["residual"])
    variances = np.ravel([influence.variance for influence in influences])
    assert_allclose(Influence.join(influences).covariance, np.diag(variances), atol=1e-12)


def test_stack_weights_shrink_to_zero_on_noise():
    rng = np.random.default_rng(0)
    weights = [
        compute_stack_weights(y, [noise], np.ones(50))[0]
        for y, noise in rng.normal(size=(400, 2, 50, 1))
    ]
    assert np.count_nonzero(weights) < 0.07 * 400  # about a quarter without shrinkage


@pytest.mark.parametrize("function", [ssdist.fit, ssdist.compare, ssdist.regress, ssdist.conformal])
def test_shared_options_are_visible_and_checked(function):
    assert inspect.signature(function).parameters["tune"].default is True
    assert "\nlabel_prob : str" in function.__doc__
    required = {ssdist.compare: {"group": "g"}, ssdist.regress: {"auxiliary": "1"}}
    with pytest.raises(TypeError, match="unexpected keyword argument 'weight'"):
        function("y ~ 1", {}, weight="w", **required.get(function, {}))


def test_concurrent_fits_restore_the_blas_thread_count(frame):
    controller = ThreadpoolController().select(user_api="blas")
    with controller.limit(limits=2), ThreadPoolExecutor(4) as executor:
        expected = controller.info()
        list(executor.map(lambda _: ssdist.fit("y ~ x", frame, folds=2), range(12)))
        assert controller.info() == expected
