"""NumPy arrays, masked arrays, SciPy sparse arrays and `Entries`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from rankfill.compute.arrays import Array, Box, Shape, tiles
from rankfill.compute.threads import parallel_map
from rankfill.observations.cells import TILE, CellList, Cells, GappyArray
from rankfill.observations.entries import Entries, cell_name, checked_shape, real_array

Labels: TypeAlias = Mapping[str, Sequence[str]]  # each axis's name, and its slices' names


@dataclass(frozen=True, eq=False)
class Opened:
    cells: Cells
    wrap: Callable[[Array], Any] = np.asarray  # puts a filled array into the user's kind of container
    source: tuple[Entries, Array | slice] | None = None  # listed data as it came, and which of its cells are observed
    labels: Labels | None = None
    dated: tuple[int, ...] = ()  # the axes whose labels are times, in rising order
    variables: int | None = None  # the axis whose labels name variables, which may be in unlike units
    recipe: Mapping[str, Any] = field(default_factory=dict)  # how a table was read, in JSON's types, for new data

    @property
    def dtype(self) -> np.dtype[Any]:
        """Floats keep their dtype, and integers become floats."""
        return self.cells.values.dtype if self.cells.values.dtype.kind == "f" else np.dtype(float)


def open_data(
    data: Any, weights: Any = None, *, index: Any = None, value: Any = None, may_be_empty: bool = False
) -> Opened:
    if _is_sparse(data):
        data = _sparse_entries(data)
    if isinstance(data, Entries):
        opened = _listed(data, weights)
    elif isinstance(data, np.ma.MaskedArray):
        opened = Opened(_gridded(data.data, np.ma.getmaskarray(data), weights), _masked)
    else:
        opened = Opened(_gridded(data, None, weights))
    if opened.cells.count == 0 and not may_be_empty:
        raise ValueError("Nothing is observed: every cell of data is NaN, masked or of weight 0.")
    return opened


def open_new(new: Any, shape: Shape, labels: Labels | None, recipe: Mapping[str, Any], mode: int) -> Opened:
    """Further slices along `mode` for data that had this shape and these labels, lined up with it."""
    opened = open_data(new, may_be_empty=True)
    found = opened.cells.shape
    if len(found) != len(shape) or any(found[n] != shape[n] for n in range(len(shape)) if n != mode):
        raise ValueError(f"new must have the shape {shape} on all axes but {mode}; its shape is {found}.")
    return opened


def broadcasting(name: str, given: Any, opened: Opened) -> Array:
    """A copy in floats of a number for each cell or slice, with one axis for each of the data's."""
    shape = opened.cells.shape
    array = np.array(real_array(name, given), float, ndmin=len(shape))
    if array.ndim > len(shape) or any(size not in (1, whole) for size, whole in zip(array.shape, shape, strict=True)):
        raise ValueError(f"{name} must broadcast to the data's shape {shape}; its shape is {np.shape(given)}.")
    return array


def _masked(filled: Array) -> Any:
    return np.ma.MaskedArray(filled, np.isnan(filled))


def _is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def _sparse_entries(matrix: Any) -> Entries:
    """Every stored cell, zeros too."""
    if matrix.format == "dia":  # its conversion drops zeros, so places are converted in their stead
        places = np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape)
        stored = type(matrix)((places, matrix.offsets), shape=matrix.shape).tocoo()
        return Entries(np.column_stack(stored.coords), matrix.data.ravel()[stored.data - 1], matrix.shape)
    stored = matrix.tocoo(copy=False)
    return Entries(np.column_stack(stored.coords), stored.data, matrix.shape)


def open_mask(mask: Any) -> Cells:
    """Cells that are observed where a mask is true or 1. Data with gaps stands for its own pattern."""
    if _is_sparse(mask) and mask.dtype == bool:
        return open_data(stored := _sparse_entries(mask), stored.values).cells
    if not (_is_sparse(mask) or isinstance(mask, Entries | np.ma.MaskedArray)):
        array = real_array("mask", mask)
        parts = (array[box] for box in tiles(checked_shape(array.shape), TILE))
        if array.dtype == bool or all(((part == 0) | (part == 1)).all() for part in parts):
            if not array.any():
                raise ValueError("Nothing is observed: mask must be true or 1 at the observed cells.")
            return GappyArray(array, None, array)
    return open_data(mask).cells


def per_cell(name: str, given: Any, opened: Opened) -> Array:
    """A number for each cell of a grid, or for each observed cell of a list."""
    if opened.source is None:
        return _per_grid_cell(name, given, opened.cells.shape)
    entries, kept = opened.source
    return _per_entry(name, given, entries)[kept]


def _per_entry(name: str, given: Any, entries: Entries) -> Array:
    if _is_sparse(given) and given.shape == entries.shape:
        given = np.ravel(given.tocsr()[tuple(entries.coords.T)])
    array = real_array(name, given)
    if array.ndim != 1:
        if array.ndim == 0:
            return np.full(len(entries.values), array)
        return _per_grid_cell(name, array, entries.shape)[tuple(entries.coords.T)]
    if len(array) != len(entries.values):
        raise ValueError(f"{name} must have one number for each of the {len(entries.values)} cells; got {len(array)}.")
    return array


def _listed(entries: Entries, weights: Any) -> Opened:
    weights = None if weights is None else _per_entry("weights", weights, entries)
    seen = GappyArray(entries.values, None, weights).seen()
    _check(entries.values, weights, seen, lambda place: entries.coords[place[0]])
    kept = slice(None) if seen.all() else seen
    return Opened(CellList(entries.coords, entries.values, entries.shape, weights).select(kept), source=(entries, kept))


def _gridded(data: Any, hidden: Array | None, weights: Any) -> GappyArray:
    values = real_array("data", data)
    shape = checked_shape(values.shape)
    array = GappyArray(values, hidden, None if weights is None else _per_grid_cell("weights", weights, shape))

    def check(box: Box) -> None:
        if array.weights is not None or np.isinf(values[box]).any():
            local = None if array.weights is None else array.weights[box]
            _check(values[box], local, array.seen(box), lambda place: place + [span.start for span in box])

    parallel_map(check, tiles(shape, 8 * TILE))
    return array


def _per_grid_cell(name: str, given: Any, shape: Shape) -> Array:
    array = real_array(name, given.toarray() if _is_sparse(given) else given)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(f"{name} must broadcast to the data's shape {shape}; its shape is {array.shape}.") from None


def _check(values: Array, weights: Array | None, seen: Array, locate: Callable[[Array], Array]) -> None:
    if (infinite := np.isinf(values) & seen).any():
        cell = cell_name(locate(np.argwhere(infinite)[0]))
        raise ValueError(f"data is infinite at the cell {cell}. Write NaN there to treat it as a gap.")
    if weights is not None and (bad := ~((weights >= 0) & (weights < np.inf)) & seen).any():
        place = np.argwhere(bad)[0]
        raise ValueError(
            f"weights is {weights[tuple(place)]} at the cell {cell_name(locate(place))}. "
            "Weights must be finite and not negative; 0 makes a cell a gap."
        )
