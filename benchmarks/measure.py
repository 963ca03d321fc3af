"""Time and peak memory, each taken in a process of its own. Peak memory is read from Linux's /proc."""

import ctypes
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=_silence) as pool:
        return pool.submit(function, *arguments).result()


def _silence() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # some peers draw progress bars whatever they are told


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def peak_bytes(job: Callable[[], Any]) -> int:
    """How far the job raises the resident memory."""
    ctypes.CDLL(None).malloc_trim(0)  # memory that was freed earlier would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = _high_water()
    job()
    return _high_water() - before


def _high_water() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
