"""The files that a command writes. None of them appears until all are whole."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rankfill.files.base import Answer, Source
from rankfill.files.formats import format_of
from rankfill.files.output import is_same, replacing_path, writing


class Outputs(ExitStack):
    def __init__(self, *inputs: Path | None) -> None:
        super().__init__()
        self._inputs = [path for path in inputs if path]
        self._paths: dict[Path, Path] = {}

    def add(self, target: Path, *, in_place: bool = False) -> Path:
        """The path to write to for now."""
        if any(is_same(target, path) for path in self._paths):
            raise ValueError(f"{target} is named for two outputs.")
        self._paths[target] = self.enter_context(replacing_path(target, *self._inputs, in_place=in_place))
        return self._paths[target]

    def write(self, target: Path, write: Callable[[Path], object]) -> None:
        with writing(target):
            write(self._paths[target])

    def plan(self, file: Source, target: Path, endings: Sequence[str]) -> None:
        """Make room for an answer's further layers, or refuse before the fit."""
        file.plan(endings)
        if file.holds_one_array:
            for ending in endings:
                self.add(_beside(target, ending))

    def write_answer(self, file: Source, target: Path, answer: Answer) -> None:
        if not file.holds_one_array:
            self.write(target, partial(file.write, answer))
            return
        for k, path in enumerate([target, *(_beside(target, ending) for ending in answer.endings)]):
            self.write(path, partial(file.write, answer.layer(k)))


def _beside(target: Path, ending: str) -> Path:
    return target.with_stem(target.stem + ending)


def chosen_output(source: Path, output: Path | None, in_place: bool) -> Path:
    if (output is None) != in_place:
        raise ValueError("Name the output with -o FILE, or overwrite the input with --in-place, but not both.")
    if output is not None and output.suffix and format_of(output) != format_of(source):
        raise ValueError(f"The output has the input's format, so end its name in {source.suffix or '.csv'}.")
    return output or source


def tell(lines: Iterable[object], output: Path) -> None:
    """Where the data itself goes to a pipe or the terminal, the summary keeps out of it."""
    print(*lines, sep="\n", file=sys.stdout if output.is_file() or output.is_dir() else sys.stderr)
