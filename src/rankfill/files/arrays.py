"""Files of plain arrays: NumPy's .npy and .npz, and MATLAB's .mat."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.containers import name_cell
from rankfill.files.base import ENDINGS, Answer, Request, Source, parsing
from rankfill.files.markers import without_markers


class ArrayFile(Source):
    """One array, with the function that writes another in its format."""

    holds_one_array = True

    def __init__(self, array: Any, request: Request, save: Callable[[Array, Path], None]) -> None:
        super().__init__()
        self._save = save
        if isinstance(array, np.ndarray):
            array = without_markers(
                array, request, lambda k: f"Cell {name_cell(np.unravel_index(k, array.shape), None)}"
            )
        self.opened = request.open(array)
        if (
            not request.missing
            and isinstance(array, np.ndarray)
            and self.opened.cells.count == array.size
            and not array.all()
        ):
            self.notes.append("No cell is NaN. If 0 marks the gaps, pass --missing=0")

    def write(self, answer: Answer, path: Path) -> None:
        self._save(answer.whole()[0], path)


class NpyFile(ArrayFile):
    def __init__(self, path: Path, request: Request) -> None:
        with parsing(path, "a whole .npy file of numbers"):
            array = np.lib.format.open_memmap(path, "r")
        super().__init__(array, request, _save_npy)


class _Archive(ArrayFile):
    """Named arrays, of which one is filled and the others pass through."""

    holds_one_array = False

    def __init__(self, arrays: dict[str, Any], request: Request) -> None:
        self._arrays, self._name = arrays, _chosen(arrays, request)
        super().__init__(arrays[self._name], request, _save_npy)
        if len(arrays) > 1 and not request.value:
            self.notes.append(f"Read the array {self._name!r}; --value names another")

    def write(self, answer: Answer, path: Path) -> None:
        filled = {self._name + ending: array for ending, array in zip(ENDINGS, answer.whole(), strict=False)}
        with path.open("wb") as file:
            self._dump(self._arrays | filled, file)

    @abstractmethod
    def _dump(self, arrays: dict[str, Any], file: Any) -> None: ...


class NpzFile(_Archive):
    def __init__(self, path: Path, request: Request) -> None:
        with parsing(path, "an .npz file of plain arrays"), path.open("rb") as file, np.load(file) as archive:
            arrays = dict(archive)
        super().__init__(arrays, request)

    def _dump(self, arrays: dict[str, Any], file: Any) -> None:
        np.savez(file, **arrays)


class MatFile(_Archive):
    def __init__(self, path: Path, request: Request) -> None:
        from scipy.io import loadmat

        with parsing(path, "a MATLAB file of version 7 or older, as from save -v7"):
            arrays = loadmat(path, mat_dtype=True, spmatrix=False)
        super().__init__({name: array for name, array in arrays.items() if not name.startswith("__")}, request)

    def _dump(self, arrays: dict[str, Any], file: Any) -> None:
        from scipy.io import savemat

        savemat(file, arrays, long_field_names=True)


def _save_npy(array: Array, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, array)


def _chosen(arrays: dict[str, Any], request: Request) -> str:
    """The array that is named, or else the only table of numbers, or the only one with NaN."""
    tables = [name for name, a in arrays.items() if a.dtype.kind in "iuf" and sum(size > 1 for size in a.shape) > 1]
    gappy = [name for name in tables if not isinstance(arrays[name], np.ndarray) or np.isnan(arrays[name]).any()]
    names = request.value or (tables if len(tables) == 1 else gappy)
    if len(names) != 1 or names[0] not in arrays:
        held = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "nothing"
        raise ValueError(f"Name the one array to fill with --value. The file holds {held}.")
    return names[0]
