"""Lists of cells: the .tns files of FROSTT and the Tensor Toolbox, and Matrix Market. Unlisted cells are gaps."""

from collections.abc import Callable
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.compute.threads import spans
from rankfill.files.arrays import ArrayFile
from rankfill.files.base import Answer, Request, Source, only_listed, parsing
from rankfill.files.markers import without_markers
from rankfill.observations.entries import Entries, cell_keys, checked_shape, first_repeat

MOST_CELLS = 50_000_000

Save = Callable[[Array, Array, Path], None]  # coordinates and values


class ListFile(Source):
    holds_one_array = True

    def __init__(self, entries: Entries, first: int, request: Request, save: Save) -> None:
        """The file counts from `first`."""
        super().__init__()
        self._coords, self._shape, self._first, self._save = entries.coords, entries.shape, first, save
        values = without_markers(entries.values, request, lambda k: f"Cell {tuple((self._coords[k] + first).tolist())}")
        self.opened = request.open(Entries(entries.coords, values, entries.shape))
        self._listed: Array | None = None

    def plan(self, at: Path | None) -> None:
        if at is not None:
            self._listed = unlisted(self._wanted(at), self._coords, self._shape)
            self.notes.append(only_listed(len(self._listed), "cell", at))
        elif (size := prod(self._shape)) > MOST_CELLS:
            raise ValueError(
                f"The whole array has {size:,} cells, and the limit is {MOST_CELLS:,}. List the cells that you need "
                "in a file, one to a line, and pass it as --at FILE."
            )

    def write(self, answer: Answer, path: Path) -> None:
        if (added := self._listed) is None:
            lacking = np.ones(self._shape, bool)
            lacking[*self._coords.T] = False
            added = np.argwhere(lacking)
        coords = np.concatenate([self._coords, added])
        values = answer.at(coords)[0]
        self._save(coords[kept := ~np.isnan(values)], values[kept], path)

    def _wanted(self, path: Path) -> Array:
        order = len(self._shape)
        with parsing(path, f"a list with {order} whole numbers on each line"):
            coords = np.loadtxt(path, int, comments=("#", "%"), usecols=range(order), ndmin=2) - self._first
        if (outside := ((coords < 0) | (coords >= self._shape)).any(axis=1)).any():
            cell = tuple((coords[outside.argmax()] + self._first).tolist())
            raise ValueError(f"{path} lists {cell}, outside the shape {self._shape}. Cells count from {self._first}.")
        return coords


def unlisted(wanted: Array, listed: Array, shape: Shape) -> Array:
    """The `wanted` cells that are not `listed`, each once and in their order."""
    keys, firsts = np.unique(cell_keys(wanted, shape), return_index=True)
    return wanted[np.sort(firsts[~np.isin(keys, cell_keys(listed, shape))])]


def open_tns(path: Path, request: Request) -> Source:
    with parsing(path, "a .tns file"), path.open(encoding="utf-8-sig") as file:
        head = [line.split() for line in islice(file, 4)]
        kind = head[0][0] if head[0] and head[0][0].isalpha() else None
        if kind not in (None, "sptensor", "tensor", "matrix"):
            raise ValueError(f"it holds a {kind}, and only sptensor, tensor and matrix have cells to fill.")
        skipped = {None: 0, "sptensor": 4}.get(kind, 3)
        shape = tuple(map(int, head[2])) if kind else ()
        file.seek(0)
        rows = np.loadtxt(file, skiprows=skipped, ndmin=2)
        if kind == "sptensor" and rows.shape != (int(head[3][0]), len(shape) + 1):
            raise ValueError(f"its header promises {head[3][0]} cells on {len(shape)} axes.")
        if kind in ("tensor", "matrix"):
            rows = rows.reshape(shape, order="F" if kind == "tensor" else "C")
        elif (rows[:, :-1] % 1 != 0).any():
            raise ValueError("all but the last number on a line must be whole.")
    header = f"{kind}\n{len(shape)}\n{' '.join(map(str, shape))}\n" if kind else ""

    def save_dense(array: Array, target: Path) -> None:
        with target.open("w") as file:
            file.write(header)
            _write_lines(file, np.empty((array.size, 0), int), array.ravel("F" if kind == "tensor" else "C"))

    if kind in ("tensor", "matrix"):
        return ArrayFile(rows, request, save_dense)
    first = int(kind is not None or rows[:, :-1].min(initial=1) > 0)
    coords = rows[:, :-1].astype(np.int64) - first

    def save(coords: Array, values: Array, target: Path) -> None:
        with target.open("w") as file:
            file.write(header + (f"{len(values)}\n" if kind else ""))
            _write_lines(file, coords + first, values)

    shape = checked_shape(shape or coords.max(axis=0) + 1)
    _require_distinct(path, coords, shape, skipped)
    return ListFile(Entries(coords, rows[:, -1], shape), first, request, save)


def open_matrix_market(path: Path, request: Request) -> Source:
    from scipy.io import mminfo, mmread, mmwrite
    from scipy.sparse import coo_array

    with parsing(path, "a Matrix Market file of real numbers"):
        if (field := mminfo(path)[4]) in ("pattern", "complex"):
            raise ValueError(f"its field is {field}.")
        matrix = mmread(path, spmatrix=False)

    def save(whole: Any, target: Path) -> None:
        with target.open("wb") as file:
            mmwrite(file, whole, symmetry="general")

    if isinstance(matrix, np.ndarray):
        return ArrayFile(matrix, request, save)
    coords, shape = np.column_stack(matrix.coords), matrix.shape
    if twice := first_repeat(coords, shape):
        raise ValueError(f"{path} lists the cell {tuple((coords[twice[0]] + 1).tolist())} twice. Keep one of them.")
    entries = Entries(coords, matrix.data, shape)
    return ListFile(
        entries, 1, request, lambda at, values, target: save(coo_array((values, tuple(at.T)), shape), target)
    )


def _require_distinct(path: Path, coords: Array, shape: Shape, skipped: int) -> None:
    if twice := first_repeat(coords, shape):
        with path.open(encoding="utf-8-sig") as file:
            lines = [n for n, line in enumerate(file, 1) if n > skipped and line.partition("#")[0].strip()]
        raise ValueError(f"Lines {lines[twice[0]]} and {lines[twice[1]]} are for the same cell. Keep one of them.")


def _write_lines(file: TextIO, coords: Array, values: Array) -> None:
    line = "%d " * coords.shape[1] + "%r\n"
    for span in spans(0, len(values), 1 << 16):
        file.writelines(line % cell for cell in zip(*coords[span].T.tolist(), values[span].tolist(), strict=True))
