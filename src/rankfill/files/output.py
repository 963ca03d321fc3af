"""Writing that loses nothing: neither the input, nor an earlier output if the work fails."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")


@contextmanager
def replacing(target: Path, *sources: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `target` only once the block has ended well."""
    with replacing_path(target, *sources) as path, path.open("wb") as file:
        yield file


@contextmanager
def replacing_path(target: Path, *sources: Path, in_place: bool = False) -> Iterator[Path]:
    """The same for libraries that open the path themselves. It may become a file or a Zarr store.

    It is as private as the `sources` that it is made from, and may take the place of one only if `in_place`.
    """
    for source in sources:
        if not (in_place and is_same(target, source)):
            _require_apart(target, source)
    if target.is_dir() and not is_zarr_store(target):
        raise ValueError(f"The output {target} is a folder. Name a file.")
    if target.exists() and not (target.is_file() or target.is_dir()):  # a device or a pipe must not be replaced
        yield target
        return
    target = target.resolve()
    if not target.parent.is_dir():
        raise ValueError(f"The folder {target.parent} does not exist.")
    folder = target.with_name(f".rankfill-{os.urandom(6).hex()}.part")
    folder.mkdir(0o700)
    try:
        partial = folder / target.name
        yield partial
        if target.exists() and target.is_dir() != partial.is_dir():
            raise ValueError(f"The output {target} exists, and is of another kind. Name another file.")
        if target.exists():
            _inherit(partial, target)
        _restrict(partial, sources)
        if target.is_dir():  # a folder cannot be replaced in one step
            target.rename(folder / f"{target.name}.old")
        partial.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """One message for a full disk and the like, which netCDF4 reports as a RuntimeError."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise OSError(f"{target} could not be written: {reason}. No file was changed.") from None


def _require_apart(target: Path, source: Path) -> None:
    if is_same(target, source):
        raise ValueError(f"The output {target} is an input. Name another file, or pass --in-place instead of -o.")
    if any(is_same(target, folder) for folder in source.resolve().parents):
        raise ValueError(f"The output {target} holds the input {source}, which would be lost. Name another file.")
    if any(is_same(source, folder) for folder in target.resolve().parents):
        raise ValueError(f"The output {target} lies inside the input {source}. Name another file.")


def _inherit(partial: Path, earlier: Path) -> None:
    shutil.copymode(earlier, partial)
    if hasattr(os, "chown"):
        with suppress(OSError):  # only a group's members may give a file to it
            os.chown(partial, -1, earlier.stat().st_gid)


def _restrict(partial: Path, sources: Sequence[Path]) -> None:
    """Shut out whoever may not read one of the sources."""
    own = partial.stat()
    mode = stat.S_IMODE(own.st_mode)
    for source in map(Path.stat, sources):
        if not source.st_mode & stat.S_IROTH:
            mode &= ~stat.S_IRWXO
            if not source.st_mode & stat.S_IRGRP or source.st_gid != own.st_gid:
                mode &= ~stat.S_IRWXG
    if mode != stat.S_IMODE(own.st_mode):
        partial.chmod(mode)


def is_same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def is_zarr_store(path: Path) -> bool:
    return any((path / mark).is_file() for mark in _ZARR_MARKS)
