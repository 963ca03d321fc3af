"""The memory that is free, and a refusal, made before allocating, in place of the operating system's kill."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_ALWAYS_FITS = 1 << 28
_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


class _Names(NamedTuple):
    limit: str
    usage: str
    cache: str  # counted as used, but given up on demand


# By controller. Version 2 of Linux's control groups names none.
_CONTROLLERS = {
    "": _Names("memory.max", "memory.current", "inactive_file"),
    "memory": _Names("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def require_memory(size: int, subject: str, remedy: str = "") -> None:
    if size <= _ALWAYS_FITS:
        return
    free = free_memory()
    if size > free:
        raise MemoryError(
            f"{subject} would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. {remedy}".strip()
        )


def free_memory() -> int:
    """In bytes: the host's, or less under the limit of a container or a batch job."""
    import psutil

    return min([psutil.virtual_memory().available, *_room_in_groups()])


def _room_in_groups() -> Iterator[int]:
    """The process's own control group may set a limit, and so may each one above it."""
    if not _MEMBERSHIPS.is_file():
        return
    for line in _MEMBERSHIPS.read_text().splitlines():
        _, controller, place = line.split(":", 2)
        if controller not in _CONTROLLERS:
            continue
        own = Path(place.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # it is not mounted here, or its limit is "max"
                yield _room(_GROUPS / controller / group, _CONTROLLERS[controller])


def _room(group: Path, names: _Names) -> int:
    limit = int((group / names.limit).read_text())
    usage = int((group / names.usage).read_text())
    counters = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return max(limit - usage + int(counters.get(names.cache, 0)), 0)
