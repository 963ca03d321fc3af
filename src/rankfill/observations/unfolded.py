"""A copy of a grid, unfolded along its longest mode, for sweeps that are a few matrix products."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from rankfill.compute.arrays import Array, Box, margins, tiles, unfold
from rankfill.compute.threads import for_each, parallel_map
from rankfill.models import Model
from rankfill.observations.grid import Grid

SMALL = 1 << 21  # up to this many cells, memory is spent to save time: 12 bytes a cell in place of 5
_TILE = 1 << 17
_ROWS = 256  # a tile is at least this tall, if the mode is


class _Tile(NamedTuple):
    box: Box
    rows: slice
    columns: slice
    values: Array  # zero at gaps
    weights: Array  # likewise, and at most 1


class Unfolded:
    """Weights are divided by the largest, which is `heaviest` times their mean."""

    def __init__(self, grid: Grid, dtype: np.dtype[Any]) -> None:
        self.shape, self.count = grid.shape, grid.count
        self.mode = int(np.argmax(self.shape))
        self.is_small = prod(self.shape) <= SMALL
        self.is_weighted = grid.array.weights is not None
        self.others = self.shape[: self.mode] + self.shape[self.mode + 1 :]

        def copy(box: Box) -> _Tile:
            values, weights, seen = grid.array.read(box, dtype, grid.scale, grid.weight_scale)
            if weights is None:
                weights = seen.astype(dtype) if self.is_small else seen
            across = box[: self.mode] + box[self.mode + 1 :]
            first = int(np.ravel_multi_index([span.start for span in across], self.others))
            arrays = [np.ascontiguousarray(unfold(array, self.mode)) for array in (values, weights)]
            return _Tile(box, box[self.mode], slice(first, first + arrays[0].shape[1]), *arrays)

        self.tiles = parallel_map(copy, self._boxes())
        self.heaviest = max(float(tile.weights.max()) for tile in self.tiles)
        for tile in self.tiles if self.is_weighted else ():
            tile.weights[...] /= self.heaviest

    def _boxes(self) -> list[Box]:
        length = self.shape[self.mode]
        bands = tiles((length,), max(_ROWS, _TILE // prod(self.others)))
        height = bands[0][0].stop
        return [box for (band,) in bands for box in tiles(self.shape, _TILE // height, {self.mode: band})]


class _Spread(NamedTuple):
    """Sums over observed cells, for weights w, residuals r and the model's values m."""

    squares: list[Array]  # w r r, for each slice of each mode
    energy: float  # w m m
    product: float  # w r r m m


class Residuals:
    """A model's weighted residuals R, with a row for each slice of the longest mode, and zeros at the gaps."""

    def __init__(self, data: Unfolded, model: Model) -> None:
        self._data = data
        self._block = model.blocks[data.mode]
        self._kept: dict[int, tuple[Array, Array]] = {}
        self.design = model.grid_design(data.mode)
        self.gradient = np.zeros_like(self._block)  # R design'
        self.error = 0.0

        def tile_sums(position: int) -> tuple[slice, Array, float]:
            tile = data.tiles[position]
            plain, weighted = self._of(position)
            if data.is_small:
                self._kept[position] = plain, weighted
            return tile.rows, weighted @ self.design[:, tile.columns].T, float(np.vdot(plain, weighted))

        def add(found: tuple[slice, Array, float]) -> None:
            rows, gradient, squares = found
            self.gradient[rows] += gradient
            self.error += squares * data.heaviest / data.count

        for_each(tile_sums, range(len(data.tiles)), add)

    def _of(self, position: int) -> tuple[Array, Array]:
        """A tile's residuals, without and with their weights. Only the second are sure to be zero at gaps."""
        if position in self._kept:
            return self._kept[position]
        tile = self._data.tiles[position]
        plain = self._block[tile.rows] @ self.design[:, tile.columns]
        np.subtract(tile.values, plain, out=plain)
        return plain, np.multiply(plain, tile.weights, out=None if self._data.is_weighted else plain)

    def projected(self, block: Array) -> Array:
        """block' R."""
        total = np.zeros_like(self.design)

        def tile_sum(position: int) -> tuple[slice, Array]:
            tile = self._data.tiles[position]
            return tile.columns, block[tile.rows].T @ self._of(position)[1]

        def add(found: tuple[slice, Array]) -> None:
            total[:, found[0]] += found[1]

        for_each(tile_sum, range(len(self._data.tiles)), add)
        return total

    def spread(self) -> tuple[list[Array], float]:
        """The weighted squares of each slice, and their mean where the model is large over their mean (at least 1)."""
        data = self._data
        found = parallel_map(self._tile_spread, range(len(data.tiles)))
        squares = [np.zeros(size) for size in data.shape]
        for tile, part in zip(data.tiles, found, strict=True):
            for total, span, margin in zip(squares, tile.box, part.squares, strict=True):
                total[span] += margin
        plain = self.error * sum(part.energy for part in found)
        ratio = sum(part.product for part in found) / plain if plain else 1.0
        return squares, max(ratio, 1.0)

    def _tile_spread(self, position: int) -> _Spread:
        tile, mode = self._data.tiles[position], self._data.mode
        plain, weighted = self._of(position)
        squares = plain * weighted
        energies = tile.values - plain  # the model's values where there are weights
        energies *= energies
        across = [span.stop - span.start for n, span in enumerate(tile.box) if n != mode]
        own, *others = margins(squares.reshape(-1, *across))
        energy = np.vdot(energies, tile.weights.astype(energies.dtype, copy=False))
        return _Spread([*others[:mode], own, *others[mode:]], float(energy), float(np.vdot(energies, squares)))
