"""Arrays as text: the .tns files of FROSTT and the Tensor Toolbox, and Matrix Market. Unlisted cells are gaps."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.compute.threads import spans
from rankfill.files.arrays import ArrayFile
from rankfill.files.base import Answer, Request, Source, only_listed, parsing
from rankfill.files.markers import doubts, marked, without_markers
from rankfill.observations.entries import Entries, cell_keys, checked_shape, first_repeat

MOST_CELLS = 50_000_000

_MIRRORS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}
_LAST_NUMBER = re.compile(r"\d+(?=\s*$)")


@dataclass(frozen=True)
class _Text:
    """A file of numbers under a header, and where its cells lie among them."""

    path: Path
    header: list[str]  # its lines, as they are to be written
    coords: Array  # of the cells, in the file's order
    first: int = 1  # the number from which it counts
    mirror: int = 0  # cell (j, i) is this multiple of cell (i, j), and only one of them is written

    def fills(self, answer: Answer, coords: Array) -> Array:
        values = answer.at(coords)[0]
        if self.mirror:
            return (values + self.mirror * answer.at(coords[:, ::-1])[0]) / 2
        return values

    def _patched(self, file: TextIO, numbers: Mapping[int, float]) -> Iterator[str]:
        """The lines under the header, with the numbers at some positions replaced."""
        count = 0
        for line in islice(file, len(self.header), None):
            data = re.split("[#%]", line, maxsplit=1)[0]
            places = range(count, count + len(data.split()))
            count = places.stop
            if not numbers.keys().isdisjoint(places):
                words = list(zip(places, re.finditer(r"\S+", data), strict=True))
                for place, word in reversed(words):
                    if place in numbers:
                        line = line[: word.start()] + repr(numbers[place]) + line[word.end() :]
            yield line

    def write(self, path: Path, numbers: Mapping[int, float], added: Array, values: Array) -> None:
        header = self.header.copy()
        if header and len(added):
            header[-1] = _LAST_NUMBER.sub(str(len(self.coords) + len(added)), header[-1])
        with _as_bytes(self.path, "r") as source, _as_bytes(path, "w") as target:
            target.writelines(header)
            line = "\n"
            for line in self._patched(source, numbers):
                target.write(line)
            newline = "\r\n" if source.newlines == "\r\n" else "\n"
            if len(added) and not line.endswith("\n"):
                target.write(newline)
            form = "%d " * added.shape[1] + "%r" + newline
            for span in spans(0, len(added), 1 << 16):
                columns = (added[span] + self.first).T.tolist()
                target.writelines(form % cell for cell in zip(*columns, values[span].tolist(), strict=True))

    def require_plain_layers(self, endings: Sequence[str]) -> None:
        if endings and self.mirror < 0:
            raise ValueError("An interval's ends are not skew-symmetric. Save the matrix as a general one.")


class DenseFile(ArrayFile):
    def __init__(self, array: Array, text: _Text, request: Request) -> None:
        super().__init__(array, request)
        self._text = text
        values = array[*text.coords.T]
        self._gaps = np.flatnonzero(np.isnan(values) | marked(values, request.markers("")))

    def plan(self, endings: Sequence[str]) -> None:
        self._text.require_plain_layers(endings)

    def write(self, answer: Answer, path: Path) -> None:
        fills = self._text.fills(answer, self._text.coords[self._gaps])
        self._text.write(path, _by_place(self._gaps, fills), self._text.coords[:0], fills[:0])


class ListFile(Source):
    holds_one_array = True

    def __init__(self, text: _Text, values: Array, shape: Shape | None, request: Request) -> None:
        """A file that states no `shape` ends at its largest coordinates, or at those that are asked for."""
        super().__init__()
        self._text = text
        coords = text.coords
        values = without_markers(values, request, "", lambda k: f"Cell {tuple((coords[k] + text.first).tolist())}")
        self.notes += doubts({"": values}, request)
        self._gaps = np.flatnonzero(np.isnan(values))
        if text.mirror:
            apart = coords[:, 0] != coords[:, 1]
            coords = np.concatenate([coords, coords[apart, ::-1]])
            values = np.concatenate([values, text.mirror * values[apart]])
        wanted = coords[:0] if request.at is None else self._read_wanted(request.at, shape)
        self._shape = checked_shape(shape or np.concatenate([coords, wanted]).max(axis=0) + 1)
        self._known = coords
        self._wanted = None
        if request.at is not None:
            self._wanted = self._written(unlisted(wanted, coords, self._shape))
            seen = [np.isin(own, known) for own, known in zip(self._wanted.T, coords.T, strict=True)]
            unseen = int(np.count_nonzero(~np.all(seen, axis=0)))
            self.notes += only_listed(len(self._wanted), unseen, "cell", request.at)
        self.opened = request.open(Entries(coords, values, self._shape))

    def plan(self, endings: Sequence[str]) -> None:
        self._text.require_plain_layers(endings)
        size = prod(self._shape)
        if self._wanted is None and size > MOST_CELLS:
            raise ValueError(
                f"The whole array has {size:,} cells, and the limit is {MOST_CELLS:,}. List the cells that you need "
                "in a file, one to a line, and pass it as --at FILE."
            )

    def write(self, answer: Answer, path: Path) -> None:
        added = self._wanted
        if added is None:
            lacking = np.ones(self._shape, bool)
            lacking[*self._known.T] = False
            added = self._written(np.argwhere(np.tril(lacking) if self._text.mirror else lacking))
        values = self._text.fills(answer, added)
        kept = ~np.isnan(values)
        order = len(self._shape)
        fills = self._text.fills(answer, self._text.coords[self._gaps])
        self._text.write(path, _by_place(self._gaps * (order + 1) + order, fills), added[kept], values[kept])

    def _written(self, coords: Array) -> Array:
        """Of mirrored cells, the format lists those below the diagonal, and those on it unless they must be 0."""
        if self._text.mirror < 0:
            return coords[coords[:, 0] != coords[:, 1]]
        return coords

    def _read_wanted(self, path: Path, shape: Shape | None) -> Array:
        order = self._text.coords.shape[1]
        first = self._text.first
        with parsing(path, f"a list with {order} whole numbers on each line"):
            coords = np.loadtxt(path, int, comments=("#", "%"), usecols=range(order), ndmin=2) - first
        outside = ((coords < 0) | (coords >= (shape or np.inf))).any(axis=1)
        if outside.any():
            cell = tuple((coords[outside.argmax()] + first).tolist())
            limits = f"the shape {shape}" if shape else "the array"
            raise ValueError(f"{path} lists {cell}, outside {limits}. Cells count from {first}.")
        return np.sort(coords)[:, ::-1] if self._text.mirror else coords


def unlisted(wanted: Array, listed: Array, shape: Shape) -> Array:
    """The `wanted` cells that are not `listed`, each once and in their order."""
    keys, firsts = np.unique(cell_keys(wanted, shape), return_index=True)
    return wanted[np.sort(firsts[~np.isin(keys, cell_keys(listed, shape))])]


def open_tns(path: Path, request: Request) -> Source:
    with parsing(path, "a .tns file"), path.open(encoding="utf-8-sig") as file:
        head = [line.split() for line in islice(file, 4)]
        if not head:
            raise ValueError("it is empty.")
        kind = head[0][0] if head[0] and head[0][0].isalpha() else None
        if kind not in (None, "sptensor", "tensor", "matrix"):
            raise ValueError(f"it holds a {kind}, and only sptensor, tensor and matrix have cells to fill.")
        skipped = {None: 0, "sptensor": 4}.get(kind, 3)
        shape = tuple(map(int, head[2])) if kind else ()
        file.seek(0)
        rows = np.loadtxt(file, skiprows=skipped, ndmin=2)
        if kind == "sptensor" and rows.shape != (int(head[3][0]), len(shape) + 1):
            raise ValueError(f"its header promises {head[3][0]} cells on {len(shape)} axes.")
        order: Any = "F" if kind == "tensor" else "C"
        if kind in ("tensor", "matrix"):
            rows = rows.reshape(shape, order=order)
        elif (rows[:, :-1] % 1 != 0).any():
            raise ValueError("all but the last number on a line must be whole.")
    with _as_bytes(path, "r") as file:
        header = list(islice(file, skipped))
    if kind in ("tensor", "matrix"):
        coords = np.column_stack(np.unravel_index(np.arange(rows.size), shape, order))
        return DenseFile(rows, _Text(path, header, coords), request)
    first = int(kind is not None or rows[:, :-1].min(initial=1) > 0)
    coords = rows[:, :-1].astype(np.int64) - first
    _require_distinct(path, rows, coords, skipped)
    return ListFile(_Text(path, header, coords, first), rows[:, -1], shape or None, request)


def open_matrix_market(path: Path, request: Request) -> Source:
    from scipy.io import mminfo, mmread

    with parsing(path, "a Matrix Market file of real numbers"):
        *_, count, _, field, symmetry = mminfo(path)
        if field in ("pattern", "complex"):
            raise ValueError(f"its field is {field}.")
        matrix = mmread(path, spmatrix=False)
    header = _matrix_market_header(path)
    mirror = _MIRRORS[symmetry]
    if isinstance(matrix, np.ndarray):
        is_written = np.tri(*matrix.shape, min(mirror, 0), bool) if mirror else np.ones(matrix.shape, bool)
        return DenseFile(matrix, _Text(path, header, np.argwhere(is_written.T)[:, ::-1], mirror=mirror), request)
    coords = np.column_stack(matrix.coords)
    twice = first_repeat(coords, matrix.shape)
    if twice:
        raise ValueError(f"{path} lists the cell {tuple((coords[twice[0]] + 1).tolist())} twice. Keep one of them.")
    # SciPy puts the mirror images after the cells that are listed.
    return ListFile(_Text(path, header, coords[:count], mirror=mirror), matrix.data[:count], matrix.shape, request)


def _matrix_market_header(path: Path) -> list[str]:
    """Up to the line of sizes. Fills need not be whole, so the field becomes real."""
    with _as_bytes(path, "r") as file:
        header = [re.sub(r"(?i)(unsigned-)?integer", "real", next(file))]
        while header[-1].lstrip()[:1] in ("%", ""):
            header.append(next(file))
    return header


def _as_bytes(path: Path, mode: str) -> Any:
    """Latin-1 gives each byte back as it was, whatever the comments are written in."""
    return path.open(mode, encoding="latin-1", newline="")


def _by_place(places: Array, fills: Array) -> dict[int, float]:
    kept = ~np.isnan(fills)
    return dict(zip(places[kept].tolist(), fills[kept].tolist(), strict=True))


def _require_distinct(path: Path, rows: Array, coords: Array, skipped: int) -> None:
    twice = first_repeat(coords, checked_shape(coords.max(axis=0, initial=0) + 1))
    if twice:
        with path.open(encoding="utf-8-sig") as file:
            lines = [n for n, line in enumerate(file, 1) if n > skipped and line.partition("#")[0].strip()]
        remedy = "Keep one of them."
        if not skipped and not (rows[:, -1] % 1).any():
            remedy += " If the last column is a coordinate too, the file lacks its column of values: add one."
        raise ValueError(f"Lines {lines[twice[0]]} and {lines[twice[1]]} are for the same cell. {remedy}")
