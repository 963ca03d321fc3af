"""Listed cells in a Dask DataFrame or a folder of Parquet files: a row for each cell, with its integer coordinates."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, Box, Shape
from rankfill.compute.cluster import Task, gathered, needed, task
from rankfill.containers import lazy
from rankfill.containers.arrays import open_array, per_cell
from rankfill.containers.homes import HOST, Chunks
from rankfill.containers.opened import Opened
from rankfill.containers.opening import open_data
from rankfill.observations.cells import CellList, extent
from rankfill.observations.entries import Entries, checked_shape, real_array
from rankfill.observations.shards import Shards, corner

_MOST_TASKS = 200_000


class LabelledRowsError(ValueError):
    """The rows have no integer coordinates, so only pandas can make cells of them."""

    frame: Any

    def is_small(self) -> bool:
        return len(self.frame) * len(self.frame.columns) <= lazy.SMALL


class FrameSource(lazy.Source):
    """By default the first column of floats, or else the last column, has the values; those before it, the place."""

    home = HOST

    def __init__(self, data: Any, index: Any, value: Any) -> None:
        partitions = []
        if isinstance(data, str | os.PathLike):
            needed("pyarrow", "parquet")
            partitions = [folder.name.partition("=")[0] for folder in Path(data).rglob("*=*") if folder.is_dir()]
            data = needed("dask.dataframe").read_parquet(os.fspath(data))
        # Dask reads the columns that partition a folder as categories, and puts them last.
        numbered = [name for name, dtype in data.dtypes.items() if _has_whole_categories(dtype)]
        data = data.astype(dict.fromkeys(numbered, np.int64))
        self.frame = data
        self.index, self.value = _columns(data, index, value, {*partitions, *numbered})
        own = np.dtype(getattr(data.dtypes[self.value], "numpy_dtype", data.dtypes[self.value]))
        self.dtype = own if own.kind == "f" else np.dtype(float)
        # Dask may merge partitions when it drops columns, so all later uses must share these.
        self.parts = data.to_delayed()
        found = gathered([task(partial(_reach, self.index), part) for part in self.parts])
        self.parts = [part for part, (rows, _, _) in zip(self.parts, found, strict=True) if rows]
        if not self.parts:
            raise ValueError("Nothing is observed: the data has no rows.")
        rows, lows, highs = map(np.array, zip(*(own for own in found if own[0]), strict=True))
        if lows.min() < 0:
            name = self.index[lows.min(axis=0).argmin()]
            raise ValueError(f"The column {name!r} has a negative coordinate. Coordinates count from 0.")
        self.rows, self.shape = int(rows.sum()), checked_shape((highs.max(axis=0) + 1).tolist())
        whole = tuple(slice(0, size) for size in self.shape[1:])
        self.boxes = [(slice(int(low[0]), int(high[0]) + 1), *whole) for low, high in zip(lows, highs, strict=True)]
        self._entries = partial(_entries, self.index, self.value, self.dtype, self.shape)

    @property
    def is_small(self) -> bool:
        return self.rows <= lazy.SMALL // 4

    @property
    def chunks(self) -> Chunks:
        if prod(self.shape) / lazy.CHUNK * len(self.boxes) > _MOST_TASKS:
            raise MemoryError(
                f"An array of shape {self.shape} has too many cells to fill, even lazily. "
                "Ask for the cells that you need with predict(coords)."
            )
        return lazy.slabs(self.shape)

    def load(self, weights: Any) -> Opened:
        frame = self.frame.compute()
        opened = open_data(self._entries(frame), _column(frame, "weights", weights))
        return replace(opened, arrange=partial(_column, frame))

    def _opened(self, weights: Any) -> list[Task]:
        _column(self.frame._meta, "weights", weights)
        return [task(partial(_open, self._entries, weights), part) for part in self.parts]

    def shards(self, weights: Any) -> Shards:
        pairs = zip(self.boxes, self._opened(weights), strict=True)
        pieces = [task(partial(_piece, box), own) for box, own in pairs]
        return Shards.surveyed(self.shape, False, self.boxes, pieces, partial(_check, self.refuse_markers))

    def per_shard(self, name: str, given: Any, weights: Any) -> list[Task]:
        _column(self.frame._meta, name, given)
        return [task(partial(_per_cell, name, given, self._entries, weights), part) for part in self.parts]

    def laid_over(self, guesses: Any, weights: Any) -> Any:
        da, boxes, opened = needed("dask.array"), lazy.boxes_of(guesses.chunks), self._opened(weights)
        blocks = np.empty(guesses.numblocks, object)
        for place, box, block in zip(np.ndindex(blocks.shape), boxes, guesses.to_delayed().flat, strict=True):
            near = (k for k, own in enumerate(self.boxes) if own[0].start < box[0].stop and box[0].start < own[0].stop)
            cuts = [task(partial(_inside, box), opened[k]) for k in near]
            blocks[place] = da.from_delayed(task(_overlaid, block, *cuts), extent(box), meta=guesses._meta)
        return da.block(blocks.tolist())


def _has_whole_categories(dtype: Any) -> bool:
    return hasattr(dtype, "categories") and dtype.categories.dtype.kind in "iu"


def _check(refuse_markers: Callable[[Array], None] | None, piece: CellList) -> None:
    if refuse_markers is not None:
        refuse_markers(piece.values)


def _columns(frame: Any, index: Any, value: Any, partitions: Collection[Any]) -> tuple[list[Any], Any]:
    names = list(frame.columns)
    index, values = ([] if given is None else list(given) if np.ndim(given) else [given] for given in (index, value))
    if absent := [name for name in (*index, *values) if name not in names]:
        raise ValueError(f"The data has no column {absent[0]!r}; it has {', '.join(map(repr, names))}.")
    others = [name for name in names if name not in index and name not in partitions] or names
    value = values[0] if values else next((name for name in others if frame.dtypes[name].kind == "f"), others[-1])
    before = names[: names.index(value)]
    index = index or [name for name in names if name in before or (name in partitions and name != value)]
    if (
        len(values) > 1
        or len(index) < 2
        or value in index
        or any(frame.dtypes[name].kind not in "iu" for name in index)
    ):
        kinds = ", ".join(f"{name} ({frame.dtypes[name]})" for name in names)
        error = LabelledRowsError(
            f"Lazy rows need two or more columns of integer coordinates, and then one of values; the columns are "
            f"{kinds}. Number the labels from 0, or call compute() and pass the pandas DataFrame."
        )
        error.frame = frame
        raise error
    if frame.dtypes[value].kind not in "biuf":
        raise TypeError(f"The column {value!r} must hold real numbers; its dtype is {frame.dtypes[value]}.")
    return index, value


def _reach(index: Sequence[Any], frame: Any) -> tuple[int, list[int], list[int]]:
    if absent := [name for name in index if frame[name].isna().any()]:
        raise ValueError(f"The column {absent[0]!r} has a row with no coordinate.")
    columns = [frame[name] for name in index if len(frame)]
    return len(frame), [int(column.min()) for column in columns], [int(column.max()) for column in columns]


def _column(frame: Any, name: str, given: Any) -> Any:
    """A number for each row if a column is named, or else an array that broadcasts to the shape."""
    if isinstance(given, str):
        if given not in frame.columns:
            raise ValueError(f"{name} names the column {given!r}, which the data lacks.")
        return frame[given].to_numpy(float, na_value=np.nan)
    if hasattr(given, "dask") or np.ndim(given) == 1:
        raise ValueError(f"For lazy rows, {name} must name a column, or be a NumPy array with the data's axes.")
    return None if given is None else real_array(name, given)


def _entries(index: Sequence[Any], value: Any, dtype: np.dtype[Any], shape: Shape, frame: Any) -> Entries:
    coords = np.empty((len(frame), len(index)), np.int32)
    for axis, name in enumerate(index):
        coords[:, axis] = frame[name]
    return Entries(coords, frame[value].to_numpy(dtype, na_value=np.nan), shape)


def _open(entries: Any, weights: Any, frame: Any) -> Opened:
    return open_array(entries(frame), _column(frame, "weights", weights))


def _per_cell(name: str, given: Any, entries: Any, weights: Any, frame: Any) -> Array:
    return per_cell(name, _column(frame, name, given), _open(entries, weights, frame))


def _piece(box: Box, opened: Opened) -> CellList:
    cells = opened.cells.as_list()
    return replace(cells, coords=cells.coords - corner(box), shape=extent(box))


def _inside(box: Box, opened: Opened) -> CellList:
    cells = opened.cells.as_list()
    for axis, span in enumerate(box):
        cells = cells.select((cells.coords[:, axis] >= span.start) & (cells.coords[:, axis] < span.stop))
    return _piece(box, Opened(cells))


def _overlaid(guesses: Array, *parts: CellList) -> Array:
    block = guesses.copy()
    for part in parts:
        block[tuple(part.coords.T)] = part.values
    return block
