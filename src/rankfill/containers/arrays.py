"""NumPy arrays, masked arrays, SciPy sparse arrays and `Entries`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, Box, Shape, tiles
from rankfill.compute.threads import parallel_map
from rankfill.observations.cells import TILE, CellList, Cells, GappyArray
from rankfill.observations.entries import Entries, cell_name, checked_shape, real_array


@dataclass(frozen=True, eq=False)
class Opened:
    cells: Cells
    wrap: Callable[[Array], Any] = np.asarray  # puts a filled array into the user's kind of container

    @property
    def dtype(self) -> np.dtype[Any]:
        """Floats keep their dtype, and integers become floats."""
        return self.cells.values.dtype if self.cells.values.dtype.kind == "f" else np.dtype(float)


def open_data(data: Any, weights: Any = None) -> Opened:
    if _is_sparse(data):
        data = _sparse_entries(data)
    if isinstance(data, Entries):
        opened = Opened(_listed(data, weights))
    elif isinstance(data, np.ma.MaskedArray):
        opened = Opened(
            _gridded(data.data, np.ma.getmaskarray(data), weights),
            lambda filled: np.ma.MaskedArray(filled, np.isnan(filled)),
        )
    else:
        opened = Opened(_gridded(data, None, weights))
    if opened.cells.count == 0:
        raise ValueError("Nothing is observed: every cell of data is NaN, masked or of weight 0.")
    return opened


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


def _listed(entries: Entries, weights: Any) -> CellList:
    cells = CellList(entries.coords, entries.values, entries.shape)
    if _is_sparse(weights) and weights.shape == cells.shape:
        weights = np.ravel(weights.tocsr()[tuple(cells.coords.T)])
    if weights is not None:
        weights = real_array("weights", weights)
        if weights.ndim != 1:
            weights = _broadcast(weights, cells.shape)[tuple(cells.coords.T)]
        elif len(weights) != cells.count:
            raise ValueError(f"weights must have one number for each of the {cells.count} cells; got {len(weights)}.")
        cells = replace(cells, weights=weights)
    seen = GappyArray(cells.values, None, weights).seen()
    _check(cells.values, weights, seen, lambda place: cells.coords[place[0]])
    return cells if seen.all() else cells.select(seen)


def _gridded(data: Any, hidden: Array | None, weights: Any) -> GappyArray:
    values = real_array("data", data)
    shape = checked_shape(values.shape)
    array = GappyArray(values, hidden, None if weights is None else _broadcast(real_array("weights", weights), shape))

    def check(box: Box) -> None:
        if array.weights is not None or np.isinf(values[box]).any():
            local = None if array.weights is None else array.weights[box]
            _check(values[box], local, array.seen(box), lambda place: place + [span.start for span in box])

    parallel_map(check, tiles(shape, 8 * TILE))
    return array


def _broadcast(weights: Array, shape: Shape) -> Array:
    try:
        return np.broadcast_to(weights, shape)
    except ValueError:
        raise ValueError(f"weights must broadcast to the data's shape {shape}; its shape is {weights.shape}.") from None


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
