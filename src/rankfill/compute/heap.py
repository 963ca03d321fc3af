"""Dask starts its workers with glibc told to give freed memory back at once.

Each tile's scratch arrays then come as fresh pages, whose faults cost several times the arithmetic on them.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_TRIM, _MMAP = -1, -3  # the thresholds' numbers in malloc.h
_KEPT, _LARGEST, _USUAL_LARGEST = 1 << 26, 1 << 24, 1 << 17


class _Users:
    lock, count = threading.Lock(), 0


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed scratch memory for reuse, until the last such block of this process ends."""
    _count(1)
    try:
        yield
    finally:
        _count(-1)


def _count(change: int) -> None:
    if (trim := os.environ.get("MALLOC_TRIM_THRESHOLD_", "")).isdigit() and (libc := _glibc()) is not None:
        with _Users.lock:
            _Users.count += change
            libc.mallopt(_TRIM, _KEPT if _Users.count else int(trim))
            libc.mallopt(_MMAP, _LARGEST if _Users.count else _USUAL_LARGEST)


@cache
def _glibc() -> Any:
    return (
        ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_THRESHOLD_" not in os.environ else None
    )
