import io
import os
import tracemalloc
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import ssdist


@pytest.fixture(scope="module")
def study():
    frame = ssdist.datasets.linear(300, 10**6, p=2).data
    return frame[:300], frame[300:].drop(columns="y")


def estimate_mean(labeled, unlabeled, **options):
    res = ssdist.fit("y ~ x1 + x2", labeled, unlabeled=unlabeled, **options)
    return float(res.mean()), res.mean().bse.iloc[0], res.n_unlabeled


def split_frame(frame, size):
    return (frame[start : start + size] for start in range(0, len(frame), size))


def test_streams_give_the_frames_numbers(study):
    labeled, pool_rows = study[0], study[1][:5000]
    text = io.StringIO(pool_rows.to_csv(index=False))
    expected = estimate_mean(labeled, pool_rows)
    for stream in (
        split_frame(pool_rows, 777),
        pd.read_csv(text, chunksize=999),
        pa.table(pool_rows).to_batches(2000),
    ):
        assert_allclose(estimate_mean(labeled, stream), expected, rtol=1e-9)


def test_clusters_may_span_blocks(study):
    labeled, pool_rows = (
        part.assign(site=part.index % 900) for part in (study[0], study[1][:300_000])
    )
    options = {"cluster": "site", "grid": [-1, 0, 1]}
    assert_allclose(
        estimate_mean(labeled, split_frame(pool_rows, 70_000), **options),
        estimate_mean(labeled, pool_rows, **options),
    )


def test_results_do_not_depend_on_n_jobs(study):
    assert estimate_mean(*study, n_jobs=2) == estimate_mean(*study)


def test_a_stream_is_not_held_in_memory(study):
    tracemalloc.start()
    *_, rows = estimate_mean(
        study[0], (study[1][:100_000] for _ in range(100)), learner="location_scale"
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 10**7
    assert peak < 60e6  # the covariates alone would take 160 MB


def test_a_bad_block_is_named(study):
    labeled, pool_rows = study
    with pytest.raises(ValueError, match="in block 3 of unlabeled: column 'x1' has 10 infinite"):
        estimate_mean(labeled, [pool_rows[:10], pool_rows[:10], pool_rows[:10].assign(x1=np.inf)])
    with pytest.raises(ValueError, match="read only once"):
        estimate_mean(labeled, iter([]))
    with pytest.raises(TypeError, match="unlabeled must be a data frame"):
        estimate_mean(labeled, "pool.csv")


def test_an_interrupt_stops_the_pass(study):
    requested = []

    def stream():
        for number in range(100):
            requested.append(number)
            if number == 2:
                raise KeyboardInterrupt
            yield study[1][:200_000]

    with pytest.raises(KeyboardInterrupt):
        estimate_mean(study[0], stream(), n_jobs=2)
    assert len(requested) == 3


def test_progress_is_shown_on_request(study, capsys):
    estimate_mean(study[0], study[1][:1000])
    assert not capsys.readouterr().err
    estimate_mean(study[0], study[1][:1000], progress=True)
    assert "unlabeled rows" in capsys.readouterr().err


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.xdist_group("dask")
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Sending large graph")
@pytest.mark.usefixtures("client")
class TestDask:
    @pytest.mark.parametrize("layout", ["sorted", "periodic"])
    def test_agrees_with_the_frame(self, study, layout):
        labeled, pool_rows = study
        order = np.argsort(pool_rows["x1"].to_numpy())
        pool_rows = pool_rows.take(order if layout == "sorted" else order.reshape(10, -1).T.ravel())
        expected, se, rows = estimate_mean(labeled, study[1])
        for source in (pool_rows, dd.from_pandas(pool_rows.reset_index(drop=True), npartitions=11)):
            actual, _, count = estimate_mean(labeled, source)
            assert count == rows
            assert abs(actual - expected) < 0.05 * se

    def test_a_killed_worker_changes_nothing(self, study, tmp_path):
        marker = str(tmp_path / "killed")

        def exit_once(part, partition_info=None):
            if partition_info["number"] == 3 and not os.path.exists(marker):
                Path(marker).touch()
                os._exit(1)
            return part

        pool = dd.from_pandas(study[1][:60_000], npartitions=6)
        failing = pool.map_partitions(exit_once, meta=study[1][:0])
        assert estimate_mean(study[0], failing) == estimate_mean(study[0], pool)
        assert os.path.exists(marker)

    def test_a_bad_partition_is_named(self, study):
        pool_rows = study[1][:400].copy()
        pool_rows.iloc[250, 0] = np.inf
        with pytest.raises(ValueError, match="in partition 2 of unlabeled"):
            estimate_mean(study[0], dd.from_pandas(pool_rows, npartitions=4))
