"""Writing that loses nothing: neither the input, nor an earlier output if the work fails."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(target: Path, source: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `target` only once the block has ended well."""
    if target.exists() and target.samefile(source):
        raise ValueError(f"The output {target} is the input. Name another file.")
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    if not target.parent.is_dir():
        raise ValueError(f"The folder {target.parent} does not exist.")
    partial = target.with_name(f".rankfill-{os.urandom(6).hex()}.part")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
