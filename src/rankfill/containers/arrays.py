"""NumPy arrays, masked arrays, SciPy sparse arrays and `Entries`."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, Box, Shape, tiles
from rankfill.compute.threads import parallel_map
from rankfill.containers.opened import Labels, Opened, name_cell
from rankfill.observations.cells import TILE, CellList, Cells, GappyArray
from rankfill.observations.entries import Entries, checked_shape, real_array


def open_array(data: Any, weights: Any = None, labels: Labels | None = None) -> Opened:
    if _is_sparse(data):
        data = _sparse_entries(data)
    if isinstance(data, Entries):
        return _listed(data, weights, labels)
    if isinstance(data, np.ma.MaskedArray):
        return Opened(_gridded(data.data, np.ma.getmaskarray(data), weights, labels), masked, labels=labels)
    return Opened(_gridded(data, None, weights, labels), labels=labels)


def masked(filled: Array) -> Any:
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


def mask_cells(mask: Any) -> Cells | None:
    """The cells at which a mask is true or 1, or None if it is data and no mask."""
    if _is_sparse(mask) and mask.dtype == bool and mask.count_nonzero():
        return open_array(stored := _sparse_entries(mask), stored.values).cells
    if not (_is_sparse(mask) or isinstance(mask, Entries | np.ma.MaskedArray)):
        array = real_array("mask", mask)
        parts = (array[box] for box in tiles(checked_shape(array.shape), TILE))
        if array.dtype == bool or all(((part == 0) | (part == 1)).all() for part in parts):
            if not array.any():
                raise ValueError("Nothing is observed: mask must be true or 1 at the observed cells.")
            return GappyArray(array, None, array)
    return None


def per_cell(name: str, given: Any, opened: Opened) -> Array:
    """A number for each cell of a grid, or for each observed cell of a list."""
    given = opened.arrange(name, given)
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


def _listed(entries: Entries, weights: Any, labels: Labels | None) -> Opened:
    weights = None if weights is None else _per_entry("weights", weights, entries)
    seen = GappyArray(entries.values, None, weights).seen()
    _check(entries.values, weights, seen, lambda place: name_cell(entries.coords[place[0]], labels))
    kept = slice(None) if seen.all() else seen
    cells = CellList(entries.coords, entries.values, entries.shape, weights).select(kept)
    return Opened(cells, source=(entries, kept), labels=labels)


def _gridded(data: Any, hidden: Array | None, weights: Any, labels: Labels | None) -> GappyArray:
    values = real_array("data", data)
    shape = checked_shape(values.shape)
    array = GappyArray(values, hidden, None if weights is None else _per_grid_cell("weights", weights, shape))

    def check(box: Box) -> None:
        if array.weights is not None or np.isinf(values[box]).any():
            local = None if array.weights is None else array.weights[box]
            corner = [span.start for span in box]
            _check(values[box], local, array.seen(box), lambda place: name_cell(place + corner, labels))

    parallel_map(check, tiles(shape, 8 * TILE))
    return array


def _per_grid_cell(name: str, given: Any, shape: Shape) -> Array:
    array = real_array(name, given.toarray() if _is_sparse(given) else given)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(f"{name} must broadcast to the data's shape {shape}; its shape is {array.shape}.") from None


def _check(values: Array, weights: Array | None, seen: Array, locate: Callable[[Array], str]) -> None:
    if (infinite := np.isinf(values) & seen).any():
        cell = locate(np.argwhere(infinite)[0])
        raise ValueError(f"data is infinite at the cell {cell}. Write NaN there to treat it as a gap.")
    if weights is not None and (bad := ~((weights >= 0) & (weights < np.inf)) & seen).any():
        place = np.argwhere(bad)[0]
        raise ValueError(
            f"weights is {weights[tuple(place)]} at the cell {locate(place)}. "
            "Weights must be finite and not negative; 0 makes a cell a gap."
        )
