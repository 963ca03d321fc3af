"""The layout for arrays with many cells observed: BLAS on tiles, which are read in place."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, Box, margins, mode_products, tiles, unfold
from rankfill.compute.threads import for_each, spans
from rankfill.models import Model
from rankfill.observations.base import Equations, Observed, SliceSums, Totals, diagonal_boost
from rankfill.observations.cells import TILE, GappyArray
from rankfill.observations.tiled import Tiled, sum_over

_TILE_SLICES = 512
_PAIRS = 1 << 20  # the most products of design items to hold at once
_SMALL = 1 << 16  # an array of this size keeps its prepared tiles


class Grid(Observed):
    short_mode = Tiled.short_mode

    def __init__(self, array: GappyArray) -> None:
        self.array = array
        totals, counts = Totals(), [np.zeros(size, np.int64) for size in array.shape]

        def survey(box: Box) -> tuple[Box, Totals, list[Array]]:
            values, weights, seen = array.read(box)
            sums = [margin.astype(np.int64) for margin in margins(seen)]
            return box, Totals.of(values, weights, int(sums[0].sum())), sums

        def record(found: tuple[Box, Totals, list[Array]]) -> None:
            totals.add(found[1])
            for count, span, margin in zip(counts, found[0], found[2], strict=True):
                count[span] += margin

        for_each(survey, tiles(array.shape, TILE), record)
        super().__init__(array.shape, totals, counts)
        self._kept: dict[Any, tuple[Array, Array]] = {}

    def _read(self, box: Box, dtype: np.dtype[Any], mode: int | None = None) -> tuple[Array, Array]:
        """A tile's scaled values and weights, both zero at gaps; unfolded if a mode is given."""
        key = (tuple((span.start, span.stop) for span in box), dtype, mode)
        if key in self._kept:
            return self._kept[key]
        values, weights, seen = self.array.read(box, dtype, self.scale, self.weight_scale)
        if mode is not None:
            values, weights, seen = (
                unfold(values, mode),
                weights if weights is None else unfold(weights, mode),
                unfold(seen, mode),
            )
        tile = values, seen.astype(dtype) if weights is None else weights
        if self.array.values.size <= _SMALL and len(self._kept) < 4 * len(box) + 4:
            self._kept[key] = tile
        return tile

    def _weighted(self, box: Box, dtype: np.dtype[Any]) -> Array:
        values, weights, _ = self.array.read(box, dtype, self.scale, self.weight_scale)
        return values if weights is None else values * weights

    def normal_equations(self, model: Model, mode: int) -> SliceSums:
        width = model.blocks[mode].shape[1]

        def tile_sums(box: Box) -> Equations:
            part = model.take(box)
            design, (values, weights) = part.grid_design(mode), self._read(box, model.dtype, mode)
            residuals = np.matmul(part.blocks[mode], design, out=np.empty_like(values))
            np.subtract(values, residuals, out=residuals)
            weighted = residuals * weights
            squares = np.einsum("ij,ij->i", weighted, residuals)
            return Equations(_weighted_grams(design, weights), weighted @ design.T, squares)

        def slice_sums(slices: slice) -> Equations:
            pieces = []
            for span in spans(
                slices.start, slices.stop, max(_TILE_SLICES, TILE * self.shape[mode] // self.array.values.size)
            ):
                count = span.stop - span.start
                fibres = min(TILE // count, max(_PAIRS // (width * min(width, count)), 256))
                pieces.append(sum_over(tile_sums, tiles(self.shape, fibres, {mode: span})))
            return Equations(*(pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))))

        return slice_sums

    def solve(self, gram: Array, columns: slice, ridge: Array, right: Array, kicks: Array | None = None) -> Array:
        systems = gram[:, columns, columns] + ridge
        np.einsum("sii->si", systems)[...] *= diagonal_boost(gram.dtype)
        if kicks is not None:
            right = right + (np.linalg.cholesky(systems) @ kicks[:, :, None])[:, :, 0]
        return np.linalg.solve(systems, right[:, :, None])[:, :, 0]

    def gram_product(self, mode: int, vectors: Array, *, diagonal: bool = False) -> tuple[Array, Array]:
        return Tiled(self.shape, self._weighted).gram_product(mode, vectors, diagonal=diagonal)

    def grams(self, modes: Sequence[int], dtype: np.dtype[Any]) -> dict[int, Array]:
        return Tiled(self.shape, self._weighted).grams(modes, dtype)

    def project(self, bases: Sequence[Array | None], core: Array | None = None, *, values: bool = True) -> Array:
        if core is None:
            return Tiled(self.shape, self._weighted).project(bases)

        def residuals(box: Box, dtype: np.dtype[Any]) -> Array:
            tile = mode_products(-core, [basis[at] for basis, at in zip(bases, box, strict=True) if basis is not None])
            observed, weights = self._read(box, dtype)
            if values:
                tile += observed
            tile *= weights
            return tile

        return Tiled(self.shape, residuals).project(bases)


def _weighted_grams(design: Array, weights: Array) -> Array:
    """``design * w @ design.T`` for each row w of `weights`."""
    width = len(design)
    if 2 * len(weights) <= width:
        return np.matmul(design * weights[:, None], design.T)
    # All slices share the design, so one matrix product with its packed outer products serves them all.
    pairs = np.empty((width * (width + 1) // 2, design.shape[1]), design.dtype)
    for row in range(width):
        first = row * (row + 1) // 2
        np.multiply(design[: row + 1], design[row], out=pairs[first : first + row + 1])
    return np.take(weights @ pairs.T, _packed_places(width), axis=1)


@cache
def _packed_places(width: int) -> Array:
    row, column = np.maximum.outer(range(width), range(width)), np.minimum.outer(range(width), range(width))
    return np.asarray(row * (row + 1) // 2 + column)
