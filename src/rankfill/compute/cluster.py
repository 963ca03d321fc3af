"""Work spread by Dask: on the current client, or on Dask's local scheduler if there is none.

Every task is a pure function of its inputs, and nothing is scattered, so Dask can redo whatever a lost worker held.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias
from uuid import uuid4

from rankfill.compute.heap import reusing_memory
from rankfill.compute.memory import free_memory

Task: TypeAlias = Any  # a dask.delayed value

_FAN_IN = 4
_LOCAL_ROOM = 1 << 30
_WORKER_SHARE = 0.4  # workers start to spill at 0.6


def needed(module: str, extra: str = "dask") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"This needs {module}. In rankfill's folder, run: pip install '.[{extra}]'") from error


def task(work: Callable[..., Any], *inputs: Task) -> Task:
    """`work` on the results of other tasks. Bind plain arguments with `partial`, which Dask does not look into."""
    name = f"{getattr(getattr(work, 'func', work), '__name__', 'task').strip('_')}-{uuid4().hex}"
    return needed("dask").delayed(partial(_run, work), pure=False, traverse=False)(*inputs, dask_key_name=name)


def _run(work: Callable[..., Any], *inputs: Any) -> Any:
    with reusing_memory():
        return work(*inputs)


def shared(item: Any) -> Task:
    """An input that travels once to each worker, however many tasks use it."""
    return task(partial(_same, item))


def _same(item: Any) -> Any:
    return item


def combined(tasks: Sequence[Task], combine: Callable[..., Any]) -> Task:
    """Neighbours are combined on the workers, in a tree whose order no timing changes."""
    while len(tasks) > 1:
        tasks = [task(combine, *tasks[k : k + _FAN_IN]) for k in range(0, len(tasks), _FAN_IN)]
    return tasks[0]


def computed(last: Task) -> Any:
    with _quietly():
        return last.compute()


def gathered(tasks: Sequence[Task]) -> list[Any]:
    return computed(task(_listed, *tasks))


def _listed(*items: Any) -> list[Any]:
    return list(items)


def kept(tasks: Sequence[Task], size: float, *, costly: bool = False) -> list[Task]:
    """The same tasks, whose results stay in memory if `size` bytes fit. Otherwise each use makes them again."""
    if size > room(costly=costly):
        return list(tasks)
    with _quietly():
        return list(needed("dask").persist(*tasks))


def room(*, costly: bool = False) -> float:
    """The bytes that may be held. With no cluster, only what is `costly` to make again may take much of the machine."""
    free = free_memory()
    if (client := _client()) is None:
        return free / 2 if costly else min(free / 4, _LOCAL_ROOM)
    workers = client.sync(client.scheduler.identity)["workers"].values()
    return max(_WORKER_SHARE * sum(worker["memory_limit"] or free / len(workers) for worker in workers), 1)


def worker_count() -> int:
    """The tasks that can run at once."""
    client = _client()
    if client is None:
        return needed("dask").config.get("num_workers", None) or needed("dask.system").CPU_COUNT
    return max(sum(client.nthreads().values()), 1)


def _client() -> Any:
    owner = getattr(needed("dask.base").get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def _quietly() -> Any:
    """Dask would advise to scatter large factors, but scattered data is lost with its worker."""
    if _client() is None:  # if `distributed` were first imported inside the block, its defaults would go with it
        return nullcontext()
    return needed("dask").config.set({"distributed.admin.large-graph-warning-threshold": "4GB"})
