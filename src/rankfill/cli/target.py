"""The files that a command writes. None of them appears until all are whole."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from rankfill.files.formats import format_of
from rankfill.files.output import is_same, replacing_path


class Outputs(ExitStack):
    def __init__(self, *inputs: Path | None) -> None:
        super().__init__()
        self._inputs, self._targets = [path for path in inputs if path], list[Path]()

    def add(self, target: Path, may_replace: Path | None = None) -> Path:
        """The path to write to for now."""
        if any(is_same(target, path) for path in self._inputs if path != may_replace):
            raise ValueError(f"The output {target} is an input. Name another file, or pass --in-place instead of -o.")
        if any(is_same(target, path) for path in self._targets):
            raise ValueError(f"{target} is named for two outputs.")
        self._targets.append(target)
        return self.enter_context(replacing_path(target))


def chosen_output(source: Path, output: Path | None, in_place: bool) -> Path:
    if (output is None) != in_place:
        raise ValueError("Name the output with -o FILE, or overwrite the input with --in-place, but not both.")
    if output is not None and output.suffix and format_of(output) != format_of(source):
        raise ValueError(f"The output has the input's format, so end its name in {source.suffix or '.csv'}.")
    return output or source


def tell(lines: Iterable[object], output: Path) -> None:
    """Where the data itself goes to a pipe or the terminal, the summary keeps out of it."""
    print(*lines, sep="\n", file=sys.stdout if output.is_file() or output.is_dir() else sys.stderr)
