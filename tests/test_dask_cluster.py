"""A real cluster of two worker processes on loopback, some of which are killed."""

import os
import signal
import sys

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from lazily import everything_is_large, rows, uneven  # noqa: F401
from planted import Case, hide, relative

import rankfill
from rankfill.compute import cluster as running
from rankfill.files.lazy import complete_streaming
from rankfill.observations import sharded

CASE = Case("tucker", (24, 22, 20), (2, 2, 2))
DATA = np.where(uneven(CASE.shape)[1], hide(CASE.truth(), 0, 0.05), np.nan)
needs_kill = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", silence_logs=50, **options) as own:
        yield own


@pytest.fixture
def client(cluster):
    with Client(cluster) as own:
        own.wait_for_workers(2, 60)
        yield own


def test_a_file_is_filled_by_the_cluster_at_an_address(cluster, tmp_path):
    np.save(tmp_path / "in.npy", DATA)
    before = cluster.scheduler.n_tasks
    complete_streaming(
        rankfill.complete,
        tmp_path / "in.npy",
        tmp_path / "there.npy",
        cluster.scheduler_address,
        model="tucker",
        rank=2,
    )
    assert cluster.scheduler.n_tasks > before
    complete_streaming(rankfill.complete, tmp_path / "in.npy", tmp_path / "here.npy", None, model="tucker", rank=2)
    np.testing.assert_allclose(np.load(tmp_path / "there.npy"), np.load(tmp_path / "here.npy"), atol=1e-9)


def test_tenips_agrees_with_memory(client):
    found = rankfill.tenips(da.from_array(DATA, (12, 11, 20)), 2).to_dense().compute()
    assert relative(found, rankfill.tenips(DATA, 2).to_dense()) < 1e-6


@needs_kill
def test_a_fit_outlives_the_worker_that_holds_its_shards(client, monkeypatch):
    data, total, passes = rows(DATA, 4), sharded._total, []
    undisturbed = CASE.fit(data).to_dense()

    def killing(work, layouts):
        passes.append(work)
        if len(passes) == 3:
            holder = client.who_has(client.futures_of(layouts[0][1])).popitem()[1][0]
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        return total(work, layouts)

    monkeypatch.setattr(sharded, "_total", killing)
    np.testing.assert_array_equal(CASE.fit(data).to_dense(), undisturbed)
    assert len(passes) > 3
    assert relative(undisturbed, CASE.fit(DATA).to_dense()) < 0.003


@needs_kill
def test_a_fit_outlives_a_worker_that_dies_in_the_middle_of_a_pass(client, monkeypatch, tmp_path):
    monkeypatch.setattr(running, "room", lambda **_: 0)  # so that each pass reads again
    array, log, test = da.from_array(DATA, (6, 22, 20)), tmp_path / "reads", os.getpid()

    def read(block, block_id):
        if block_id[0] == 2:
            with log.open("a") as file:
                file.write(f"{os.getpid()}\n")
            if len(log.read_text().split()) == 3 and os.getpid() != test:
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    found = CASE.fit(array.map_blocks(read, meta=array._meta)).to_dense().compute()
    readers = log.read_text().split()
    assert readers[2] not in readers[3:]
    np.testing.assert_array_equal(found, CASE.fit(array).to_dense().compute())
    assert relative(found, CASE.fit(DATA).to_dense()) < 0.003


def test_tiles_are_filled_alike_on_a_cluster(client, monkeypatch):
    monkeypatch.setattr("rankfill.tiling.tiles.TILE", 900)
    data = da.from_array(hide(np.random.default_rng(0).normal(size=(900, 3)).cumsum(axis=0), 0.1), (250, 3))
    result = rankfill.complete(data, ordered=0)
    arrays = result.filled, *result.interval(), *result.sample(1)
    found = np.array(da.compute(*arrays))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found, da.compute(*arrays, scheduler="sync"), atol=1e-4)
