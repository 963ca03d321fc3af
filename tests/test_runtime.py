"""Seeds, threads, forks, interrupts, progress and memory."""

import io
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from planted import Case, entries, hide, peak_bytes
from threadpoolctl import threadpool_info, threadpool_limits

import rankfill
from rankfill.compute import progress

CASE = Case("cp", (70, 60, 50), 4)
DATA = hide(CASE.truth(), noise=0.1)


def fitted(_=None):
    return CASE.fit(DATA).to_dense()


def test_a_seed_repeats_and_leaves_the_global_state_alone(layout):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    np.testing.assert_array_equal(fitted(), fitted())
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_seeds_agree():
    for seed in range(1, 5):
        np.testing.assert_allclose(CASE.fit(DATA, seed=seed).to_dense(), fitted(), atol=0.02)


def test_the_order_of_entries_leaves_no_trace(layout):
    listed = entries(DATA)
    order = np.random.default_rng(0).permutation(len(listed.values))
    shuffled = rankfill.Entries(listed.coords[order], listed.values[order], listed.shape)
    np.testing.assert_array_equal(CASE.fit(shuffled).to_dense(), CASE.fit(listed).to_dense())


def test_the_number_of_threads_leaves_no_trace(layout):
    with threadpool_limits(1):
        alone = fitted()
    with threadpool_limits(3):
        np.testing.assert_array_equal(fitted(), alone)


def test_calls_from_several_threads_agree_and_restore_blas(layout):
    expected, before = fitted(), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(fitted, range(8)):
            np.testing.assert_allclose(result, expected, atol=1e-4)
    assert threadpool_info() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_fit(layout):
    expected = fitted()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fitted).get(120), expected)


def test_an_interrupt_ends_the_fit_and_its_threads(layout):
    fitted()
    # A shell starts background jobs with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        rankfill.fit(DATA, "cp", 30, tolerance=0)
    timer.join()
    signal.signal(signal.SIGINT, before)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("rankfill")]


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_terminals_only(terminal, monkeypatch):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda _: terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY", 0)
    fitted()
    assert ("Fitting" in stream.getvalue()) == terminal


@pytest.mark.parametrize("case", [Case("cp", (150,) * 3, 5), Case("tucker", (512, 3, 3, 512), (4, 2, 2, 4))])
def test_a_grid_takes_less_than_one_copy(case):
    data = hide(case.truth(), noise=0.1)
    assert peak_bytes(lambda: case.fit(data)) < data.nbytes


def test_listed_cells_take_less_than_24_bytes_a_mode():
    case = Case("cp", (250,) * 3, 3)
    data = entries(hide(case.truth(), 0.95, noise=0.1))
    assert peak_bytes(lambda: case.fit(data)) < 24 * 3 * len(data.values)


@pytest.mark.filterwarnings("ignore::rankfill.UnderdeterminedWarning", "ignore::rankfill.ConvergenceWarning")
@pytest.mark.parametrize("model", ["cp", "tucker", "tt"])
def test_memory_follows_the_cells_and_not_the_shape(model):
    rng = np.random.default_rng(0)
    data = rankfill.Entries(rng.integers(100_000, size=(10_000, 3)), rng.normal(size=10_000), (100_000,) * 3)
    assert peak_bytes(lambda: rankfill.fit(data, model, 2, max_sweeps=10)) < 50e6


@pytest.mark.skipif(sys.platform == "win32", reason="the cache does not follow HOME")
def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """Files stand in the way of the cache folders, since permissions would not stop a superuser."""
    package = shutil.copytree(
        Path(rankfill.__file__).parent, tmp_path / "rankfill", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocked in (tmp_path / "home", *(source.with_name("__pycache__") for source in package.rglob("*.py"))):
        blocked.touch()
    job = (
        "import numpy as np; from rankfill.observations.kernels import count_keys; "
        "count_keys(np.zeros((3, 1), int), counts := np.zeros(1, int)); print(counts, count_keys.stats.cache_path)"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
    env |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", job], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[3] None\n", "")
