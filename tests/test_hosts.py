"""Containers' limits, devices' streams and processors' vectors."""

import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_limits

from rankfill.compute import memory, threads


@pytest.mark.parametrize(
    ("membership", "root", "names", "unlimited"),
    [
        ("0::/job/step", "", ["memory.max", "memory.current", "inactive_file"], "max"),
        (
            "4:memory:/job/step",
            "memory",
            ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"],
            2**62,
        ),
    ],
)
def test_free_memory_follows_the_limit_of_a_group_above(tmp_path, monkeypatch, membership, root, names, unlimited):
    (tmp_path / "cgroup").write_text(f"2:cpu:/\n{membership}\n")
    for group, limit in (("job", 9000), ("job/step", unlimited)):
        (folder := tmp_path / root / group).mkdir(parents=True)
        (folder / names[0]).write_text(f"{limit}\n")
        (folder / names[1]).write_text("5000\n")
        (folder / "memory.stat").write_text(f"anon 3000\n{names[2]} 2000\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_memory() == 6000
    with pytest.raises(MemoryError):
        memory.require_memory(1 << 29, "It")


def test_the_threads_of_the_pool_take_the_callers_device_and_stream(monkeypatch):
    current = threading.local()
    current.device, current.stream = 1, "mine"

    def setting(name):
        value = getattr(current, name)
        return SimpleNamespace(use=lambda: setattr(current, name, value))

    cuda = SimpleNamespace(
        is_available=lambda: True, Device=lambda: setting("device"), get_current_stream=lambda: setting("stream")
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    both = threading.Barrier(2, timeout=60)

    def work(_):
        both.wait()
        return dict(vars(current))

    with threadpool_limits(2), threads.all_cores():
        assert threads.parallel_map(work, [0, 1]) == [{"device": 1, "stream": "mine"}] * 2


def test_the_width_of_vectors_follows_the_target_of_numba():
    job = [sys.executable, "-c", "from rankfill.compute.simd import VECTOR_BYTES; print(VECTOR_BYTES)"]
    targets = [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_CPU_FEATURES": "+avx512f"}]
    assert [int(subprocess.check_output(job, env=os.environ | target)) for target in targets] == [32, 64]
