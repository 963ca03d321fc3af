"""Work spread over a thread pool that lives for one call.

Results are combined in the order of the items, so no answer depends on the number of threads. Numba's own
``parallel=True`` is avoided: its threading layers survive either a fork or concurrent callers, not both.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from rankfill.compute.devices import device_settings

Item = TypeVar("Item")
Result = TypeVar("Result")


class _BlasHold:
    """Holds BLAS to one thread. The setting is the process's, so of concurrent calls only the first takes it.

    That call also gives it back, since threadpoolctl ignores any thread but the one that set the limit.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.threads = 1
        self.limit: Any = None

    @contextmanager
    def held(self) -> Iterator[int]:
        with self.lock:
            if first := self.limit is None:
                # Following BLAS's limit honours CPU affinity, OMP_NUM_THREADS, threadpoolctl and joblib.
                self.threads = min((blas["num_threads"] for blas in _blas().info()), default=os.cpu_count() or 1)
                self.limit = _blas().limit(limits=1)
        try:
            yield self.threads
        finally:
            if first:
                with self.lock:
                    self.release()

    def release(self) -> None:
        if self.limit is not None:
            self.limit.restore_original_limits()
        self.limit = None

    def reset(self) -> None:
        """The calls that ran at a fork do not go on in the child."""
        self.lock = threading.Lock()
        self.release()


class _Caller(threading.local):
    pool: ThreadPoolExecutor | None = None
    helpers = 0  # stays 0 inside a parallel loop, so that loops nested in it run serially


_hold = _BlasHold()
_caller = _Caller()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.reset)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def all_cores() -> Iterator[None]:
    """Let the loops of this module use every core, until the block ends."""
    if _caller.pool is not None:
        yield
        return
    with _hold.held() as threads, ThreadPoolExecutor(threads, "rankfill", _adopt, (device_settings(),)) as pool:
        _caller.pool, _caller.helpers = pool, threads - 1
        try:
            yield
        finally:
            _caller.pool, _caller.helpers = None, 0


def _adopt(settings: Sequence[Callable[[], object]]) -> None:
    for setting in settings:
        setting()


def thread_count() -> int:
    return _caller.helpers + 1


def for_each(work: Callable[[Item], Result], items: Sequence[Item], use: Callable[[Result], object]) -> None:
    """Run `work` on the items in parallel, and hand the results to `use` one at a time, in order."""
    pool, helpers = _caller.pool, _caller.helpers
    if pool is None or helpers == 0 or len(items) < 2:
        for item in items:
            use(work(item))
        return

    waiting = list(reversed(range(len(items))))
    ready: dict[int, Result] = {}
    lock = threading.Lock()
    used = 0

    def drain() -> None:
        nonlocal used
        try:
            while True:
                try:
                    position = waiting.pop()
                except IndexError:
                    return
                ready[position] = work(items[position])
                with lock:
                    while used in ready:
                        use(ready.pop(used))
                        used += 1
        finally:
            waiting.clear()  # after an error or Ctrl-C, the other threads stop at their next item

    futures = [pool.submit(drain) for _ in range(min(helpers, len(items) - 1))]
    _caller.helpers = 0
    try:
        drain()
    finally:
        _caller.helpers = helpers
        futures = [future for future in futures if not future.cancel()]
        wait(futures)
    for future in futures:
        future.result()


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    results: list[Result] = []
    for_each(work, items, results.append)
    return results


def spans(start: int, stop: int, longest: int) -> list[slice]:
    """Cut a range into the fewest nearly equal parts of at most `longest`."""
    length = stop - start
    count = -(-length // max(longest, 1))
    return [slice(start + length * k // count, start + length * (k + 1) // count) for k in range(count)]
