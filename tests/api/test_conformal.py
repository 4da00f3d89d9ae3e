import numpy as np
import pytest
from numpy.testing import assert_allclose

import ssdist


def test_labeled_only_equals_split_conformal(frame):
    res = ssdist.conformal("y ~ region", frame, prediction="x")
    errors = np.sort((frame["y"] - frame["x"]).abs().dropna())
    new_scores = np.array([0, errors[50], 1.0, 99])
    counts = (
        (errors >= new_scores[:, None]).sum(axis=1),
        (errors <= new_scores[:, None]).sum(axis=1),
    )
    for tail, count in zip(("upper", "lower"), counts, strict=True):
        assert_allclose(res.pvalues(new_scores, tail=tail)["labeled_pvalue"], (1 + count) / 201)
    interval = res.predict(frame[500:505], alpha=0.1)
    assert_allclose(
        interval["labeled_upper"], frame["x"][500:505] + errors[int(np.ceil(0.9 * 201)) - 1]
    )
    assert np.isinf(res.threshold(0.004)).all()


def test_pvalues_use_the_estimated_distribution(frame):
    res = ssdist.conformal("y ~ x + region", frame)
    result = res.pvalues([0.3, 2.0])
    assert_allclose(result["pvalue"], (1 + 200 * res.scores.sf([0.3, 2.0])) / 201)
    assert not np.allclose(result["pvalue"], result["labeled_pvalue"])
    threshold = res.threshold(0.1)["threshold"]
    inside, outside = res.pvalues([threshold, threshold + 1e-9])["pvalue"]
    assert outside <= 0.1 < inside
    assert "valid exactly" in repr(res)
    with pytest.raises(ValueError, match="need prediction="):
        res.predict(frame)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("formula", "prediction"), [("score ~ 1", None), ("abs(y - p) ~ 1", None), ("y ~ 1", "p")]
)
def test_tied_scores_keep_their_ranks(dtype, formula, prediction):
    rng = np.random.default_rng(0)
    y, p = (rng.choice(values, 200).astype(dtype) for values in ([7.1, 7.3, 7.7], [7.0, 7.2]))
    scores = np.abs(y - p)
    data = {"y": y, "p": p, "score": scores}
    res = ssdist.conformal(formula, data, prediction=prediction)
    for tail, compare in (("upper", np.less_equal), ("lower", np.greater_equal)):
        expected = (1 + compare.outer(scores, scores).sum(axis=1)) / 201
        for given in (scores, scores.tolist()):
            assert res.pvalues(given, tail=tail)["pvalue"].to_numpy() == pytest.approx(expected)
    assert (scores.astype(float) <= res.threshold()["threshold"]).all()
    if prediction:
        limits = res.predict(data)
        assert ((limits["lower"] <= y) & (y <= limits["upper"])).all()
