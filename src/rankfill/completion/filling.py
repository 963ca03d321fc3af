"""Observed cells and a predictor, put together."""

from functools import cached_property
from typing import Any

import numpy as np

from rankfill.completion.candidates import Predictor
from rankfill.compute.arrays import Array, Box, narrowed, tiles
from rankfill.compute.threads import parallel_map
from rankfill.observations.cells import TILE, CellList, Cells, GappyArray
from rankfill.observations.entries import cell_keys
from rankfill.observations.support import Support


class Filling:
    """Observed cells as they came, predictions at supported gaps, and NaN at the others.

    It keeps no hold on the user's arrays, which may change later: a grid is filled at once, and a list is copied.
    """

    def __init__(self, cells: Cells, predictor: Predictor, support: Support, dtype: np.dtype[Any]) -> None:
        self.predictor, self.support, self.dtype = predictor, support, dtype
        self.array: Array | None = None
        if isinstance(cells, GappyArray):
            array = self.array = self._predicted()

            def restore(box: Box) -> None:
                np.copyto(array[box], cells.values[box], where=cells.seen(box))

            parallel_map(restore, tiles(cells.shape, 4 * TILE))
        else:
            self._listed = CellList(cells.coords.astype(np.int32), cells.values.astype(dtype), cells.shape)

    def _predicted(self) -> Array:
        array = self.predictor.dense(self.dtype)
        if not self.support.is_whole:
            array[~self.support.grid()] = np.nan
        return array

    def dense(self) -> Array:
        if self.array is not None:
            return self.array
        array = self._predicted()
        array[tuple(self._listed.coords.T)] = self._listed.values
        return array

    def at(self, coords: Array) -> Array:
        if self.array is not None:
            return np.asarray(self.array[tuple(coords.T)])
        values = narrowed(np.where(self.support.covers(coords), self.predictor.predict(coords), np.nan), self.dtype)
        order, keys = self._sorted_keys
        rows = order[keys.searchsorted(cell_keys(coords, self._listed.shape)) % len(keys)]
        return np.where((self._listed.coords[rows] == coords).all(axis=1), self._listed.values[rows], values)

    @cached_property
    def _sorted_keys(self) -> tuple[Array, Array]:
        keys = cell_keys(self._listed.coords, self._listed.shape)
        order = np.argsort(keys)
        return order, keys[order]
