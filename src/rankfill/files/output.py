"""Writing that loses nothing: neither the input, nor an earlier output if the work fails."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")


@contextmanager
def replacing(target: Path, source: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `target` only once the block has ended well."""
    with replacing_path(target, source) as path, path.open("wb") as file:
        yield file


@contextmanager
def replacing_path(target: Path, source: Path | None = None) -> Iterator[Path]:
    """The same for libraries that open the path themselves. It may become a file or a Zarr store."""
    if source is not None and is_same(target, source):
        raise ValueError(f"The output {target} is the input. Name another file.")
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
        yield (partial := folder / target.name)
        if target.exists() and target.is_dir() != partial.is_dir():
            raise ValueError(f"The output {target} exists, and is of another kind. Name another file.")
        if target.exists():
            shutil.copymode(target, partial)
        if target.is_dir():  # a folder cannot be replaced in one step
            target.rename(folder / f"{target.name}.old")
        partial.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def is_same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def is_zarr_store(path: Path) -> bool:
    return any((path / mark).is_file() for mark in _ZARR_MARKS)
