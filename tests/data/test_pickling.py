import pickle
import sys
from types import ModuleType

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ssdist
from ssdist.data.dataset import build_dataset

SCRIPT = """
import ssdist
def shift(values):
    return values - data["x"].mean()
res = ssdist.fit("y ~ shift(x)", data)
"""


@pytest.mark.parametrize("analyze", [ssdist.fit, ssdist.regress, ssdist.conformal])
@pytest.mark.parametrize("convert", [lambda f: f, lambda f: f.to_dict("list"), np.asarray])
def test_pickle_holds_no_rows_of_a_closure(frame, analyze, convert):
    table = convert(frame.assign(note="private text"))

    def shift(values):
        return values - len(table)

    payload = pickle.dumps(analyze("y ~ shift(x)", frame))
    assert b"private text" not in payload
    assert len(pickle.loads(payload).summary_frame())


def test_function_that_uses_data_is_found_again_or_only_predict_fails(frame, monkeypatch):
    script = ModuleType("__main__")
    script.data = frame.assign(note="private text")
    monkeypatch.setitem(sys.modules, "__main__", script)
    exec(SCRIPT, vars(script))
    payload = pickle.dumps(script.res)
    assert b"private text" not in payload
    assert_allclose(pickle.loads(payload).predict(frame[:3]), script.res.predict(frame[:3]))

    del script.shift
    loaded = pickle.loads(payload)
    assert float(loaded.mean()) == float(script.res.mean())
    with pytest.raises(ValueError, match="'shift' was not saved in the pickle"):
        loaded.predict(frame[:3])


def test_dask_workers_get_the_whole_function(frame):
    dask = pytest.importorskip("dask")
    pool = pytest.importorskip("dask.dataframe").from_pandas(frame[200:].drop(columns="y"), 2)

    def run_after_pickling(graph, keys, **options):
        return dask.get(cloudpickle.loads(cloudpickle.dumps(graph.__dask_graph__())), keys)

    namespace = {"shift": lambda values: values - frame["x"].mean()}
    dataset = build_dataset("y ~ shift(x)", frame[:200], namespace=namespace, unlabeled=pool)
    with dask.config.set(scheduler=run_after_pickling):
        total = dataset.pool.reduce(lambda block: block.X.sum()).sums
    assert total == pytest.approx(namespace["shift"](frame["x"][200:]).sum())
