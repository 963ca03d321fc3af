"""Files of plain arrays: NumPy's .npy and .npz."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from rankfill.compute.arrays import Array
from rankfill.compute.memory import require_memory
from rankfill.containers import name_cell
from rankfill.files.base import Answer, Request, Source, parsing
from rankfill.files.markers import doubts, without_markers
from rankfill.files.names import named_and_ignored, require_unused
from rankfill.files.zips import patch_zip


class ArrayFile(Source):
    """One array, dense or sparse."""

    holds_one_array = True

    def __init__(self, array: Any, request: Request, name: str = "") -> None:
        super().__init__()
        request.refuse_at()
        self._array = array
        if not isinstance(array, np.ndarray):
            self.opened = request.open(array)
            return
        values = without_markers(array, request, name, self._place)
        self.opened = request.open(values)
        if not request.missing and self.opened.cells.count == array.size and not array.all():
            self.notes.append("No cell is NaN. If 0 marks the gaps, pass --missing=0")
        else:
            self.notes += doubts({name: values}, request)

    def plan(self, endings: Sequence[str]) -> None:
        pass

    def _place(self, position: int) -> str:
        return f"Cell {name_cell(np.unravel_index(position, self._array.shape), None)}"

    def _patched(self, filled: Array) -> Array:
        """In the input's byte order and layout. Integers become floats if any cell changes."""
        if not isinstance(self._array, np.ndarray):
            return filled
        changed = (filled != self._array) & ~np.isnan(filled)
        keeps_type = self._array.dtype.kind == "f" or not changed.any()
        array = self._array.astype(self._array.dtype if keeps_type else float)
        array[changed] = filled[changed]
        return array


class NpyFile(ArrayFile):
    def __init__(self, path: Path, request: Request) -> None:
        require_memory(path.stat().st_size, f"Loading {path}")
        # Not mapped, since Windows would then refuse to replace the file.
        with parsing(path, "a whole .npy file of numbers"), path.open("rb") as file:
            array = npy.read_array(file)
        super().__init__(array, request)

    def write(self, answer: Answer, path: Path) -> None:
        with path.open("wb") as file:
            npy.write_array(file, self._patched(answer.whole()[0]))


class Archive(ArrayFile):
    """Named arrays, of which one is filled."""

    holds_one_array = False

    def __init__(self, arrays: Mapping[str, Any], names: list[str], request: Request) -> None:
        """`names` also has the members that are no arrays."""
        self._name = _chosen(arrays, request)
        if arrays[self._name].dtype.kind == "c":
            raise ValueError(f"The array {self._name!r} is complex, and only real numbers can be filled.")
        super().__init__(arrays[self._name], request, self._name)
        self.names = names
        self.variables = [self._name]
        if len(arrays) > 1 and not request.value:
            self.notes.append(f"Read the array {self._name!r}; --value names another")

    def plan(self, endings: Sequence[str]) -> None:
        require_unused([self._name + ending for ending in endings], self.names, "array")

    def write(self, answer: Answer, path: Path) -> None:
        layers = zip(("", *answer.endings), answer.whole(), strict=True)
        self._save({self._name + ending: self._patched(layer) for ending, layer in layers}, path)

    @abstractmethod
    def _save(self, arrays: Mapping[str, Array], path: Path) -> None:
        """Copy the file, with these arrays replaced or added."""


class NpzFile(Archive):
    def __init__(self, path: Path, request: Request) -> None:
        self._path = path
        arrays = {}
        with parsing(path, "an .npz file"), ZipFile(path) as archive:
            members = archive.namelist()
            for member in members:
                with archive.open(member) as file, suppress(ValueError):  # pickles are copied, and never read
                    arrays[member.removesuffix(".npy")] = npy.read_array(file)
        super().__init__(arrays, [member.removesuffix(".npy") for member in members], request)

    def _save(self, arrays: Mapping[str, Array], path: Path) -> None:
        patch_zip(self._path, path, {f"{name}.npy": _npy_bytes(array) for name, array in arrays.items()})


def _npy_bytes(array: Array) -> bytes:
    buffer = BytesIO()
    npy.write_array(buffer, array)
    return buffer.getvalue()


def _chosen(arrays: Mapping[str, Any], request: Request) -> str:
    """The array that is named, or else the only table of numbers, or the only one with NaN."""
    names = list(arrays)
    named, ignored = named_and_ignored(request.value, request.ignore, names, "array")
    tables = [name for k, name in enumerate(names) if k not in ignored and _is_table(arrays[name])]
    if named:
        tables = [names[k] for k in named]
    elif len(tables) > 1:
        tables = [name for name in tables if not isinstance(arrays[name], np.ndarray) or np.isnan(arrays[name]).any()]
    if len(tables) != 1:
        held = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "no array of numbers"
        raise ValueError(f"Name the one array to fill with --value. The file holds {held}.")
    return tables[0]


def _is_table(array: Any) -> bool:
    return array.dtype.kind in "iufc" and sum(size > 1 for size in array.shape) > 1
