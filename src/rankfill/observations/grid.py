"""The layout for arrays with many cells observed: BLAS on tiles, which are read in place."""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, Box, margins, mode_products, tiles, unfold
from rankfill.compute.devices import cast, less_product, namespace, on_device, on_host, operand, row_dots, tile_factor
from rankfill.compute.threads import for_each, parallel_map, spans
from rankfill.models import Model
from rankfill.models.losses import Loss
from rankfill.observations.base import Equations, Observed, SliceSums, Totals, diagonal_boost
from rankfill.observations.cells import GappyArray
from rankfill.observations.tiled import Tiled, sum_over

_TILE_SLICES = 512
_PAIRS = 1 << 20  # the most products of design items to hold at once
_NARROW = 12
_SMALL = 1 << 16  # an array of this size keeps its prepared tiles


class Grid(Observed):
    short_mode = Tiled.short_mode

    def __init__(self, array: GappyArray, whole: Totals | None = None) -> None:
        self.array, self._size = array, prod(array.shape)
        self._kept: dict[Any, tuple[Array, Array]] = {}
        if whole is not None:
            super().__init__(array.shape, whole, ())
            return
        totals, counts = Totals(), [np.zeros(size, np.int64) for size in array.shape]

        def survey(box: Box) -> tuple[Box, Totals, list[Array]]:
            values, weights, seen = array.read(box)
            sums = [margin.astype(np.int64) for margin in margins(seen)]
            return box, Totals.of(values, weights, int(sums[0].sum())), sums

        def record(found: tuple[Box, Totals, list[Array]]) -> None:
            totals.add(found[1])
            for count, span, margin in zip(counts, found[0], found[2], strict=True):
                count[span] += margin

        for_each(survey, tiles(array.shape, array.tile), record)
        super().__init__(array.shape, totals, counts)

    def _tiled(self, read: Callable[[Box, np.dtype[Any]], Array]) -> Tiled:
        return Tiled(self.shape, read, tile=self.array.tile)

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
        tile = values, cast(seen, dtype) if weights is None else weights
        if self._size <= _SMALL and len(self._kept) < 4 * len(box) + 4:
            self._kept[key] = tile
        return tile

    def _weighted(self, box: Box, dtype: np.dtype[Any]) -> Array:
        values, weights, _ = self.array.read(box, dtype, self.scale, self.weight_scale)
        return values if weights is None else values * weights

    def normal_equations(self, model: Model, mode: int) -> SliceSums:
        width, tile, factor = model.blocks[mode].shape[1], self.array.tile, tile_factor(self.array.values)

        def tile_sums(box: Box) -> Equations:
            part = model.take(box)
            values, weights = self._read(box, model.dtype, mode)
            design = operand(part.grid_design(mode), values)
            residuals = less_product(values, operand(part.blocks[mode], values), design)
            weighted = residuals * weights
            squares = on_host(row_dots(weighted, residuals))
            return Equations(_weighted_grams(design, weights), on_host(weighted @ design.T), squares)

        def slice_sums(slices: slice) -> Equations:
            pieces = []
            for span in spans(
                slices.start, slices.stop, max(factor * _TILE_SLICES, tile * self.shape[mode] // self._size)
            ):
                count = span.stop - span.start
                fibres = min(tile // count, max(factor * _PAIRS // (width * min(width, count)), 256))
                pieces.append(sum_over(tile_sums, tiles(self.shape, fibres, {mode: span})))
            return Equations(*(pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))))

        return slice_sums

    def solve(self, gram: Array, columns: slice, ridge: Array, right: Array, kicks: Array | None = None) -> Array:
        return solve_full(gram, columns, ridge, right, kicks)

    def linearised(self, loss: Loss, model: Model, unit: float) -> tuple[Observed, float]:
        targets, weights = np.empty((2, *self.shape), model.dtype)

        def expand(box: Box) -> Array:
            values, given, seen = self.array.read(box, model.dtype, weight_scale=self.weight_scale)
            given = seen if given is None else given
            signal = model.take(box).dense(unit, model.dtype)
            deviance, shift, weight = loss.expansion(values, signal)
            np.add(signal, shift, out=targets[box])
            np.multiply(weight, given, out=weights[box])
            return np.array([(deviance * given).sum(), weights[box].sum()], float)

        deviance, weight = np.sum(parallel_map(expand, tiles(self.shape, self.array.tile)), axis=0) / self.count
        local = Grid(GappyArray(targets, None, weights), self.totals)
        local.slice_counts = self.slice_counts
        local.scale = unit
        local.weight_scale = float(weight)
        return local, float(deviance)

    def gram_product(self, mode: int, vectors: Array, *, diagonal: bool = False) -> tuple[Array, Array]:
        return self._tiled(self._weighted).gram_product(mode, vectors, diagonal=diagonal)

    def grams(self, modes: Sequence[int], dtype: np.dtype[Any]) -> dict[int, Array]:
        return self._tiled(self._weighted).grams(modes, dtype)

    def project(self, bases: Sequence[Array | None], core: Array | None = None, *, values: bool = True) -> Array:
        if core is None:
            return self._tiled(self._weighted).project(bases)

        def residuals(box: Box, dtype: np.dtype[Any]) -> Array:
            observed, weights = self._read(box, dtype)
            local = [basis[at] for basis, at in zip(bases, box, strict=True) if basis is not None]
            tile = mode_products(operand(-core, observed), local)
            if values:
                tile += observed
            tile *= weights
            return tile

        return self._tiled(residuals).project(bases)


def full_systems(gram: Array, columns: slice, ridge: Array) -> Array:
    systems = gram[:, columns, columns] + ridge
    np.einsum("sii->si", systems)[...] *= diagonal_boost(gram.dtype)
    return systems


def solve_full(gram: Array, columns: slice, ridge: Array, right: Array, kicks: Array | None) -> Array:
    """`Observed.solve`, for Gram matrices that are stored in full."""
    if kicks is None and _has_many_small_systems(*right.shape):
        return _eliminate(gram[:, columns, columns], ridge, right)
    systems = full_systems(gram, columns, ridge)
    if kicks is not None:
        right = right + (np.linalg.cholesky(systems) @ kicks[:, :, None])[:, :, 0]
    return np.linalg.solve(systems, right[:, :, None])[:, :, 0]


def solve_time(count: int, width: int) -> float:
    """About how many nanoseconds `solve_full` takes."""
    return count * width**2 * (3 if _has_many_small_systems(count, width) else 15)


def _has_many_small_systems(count: int, width: int) -> bool:
    return width <= _NARROW and count >= 32 * width


def _eliminate(gram: Array, ridge: Array, right: Array) -> Array:
    """Gaussian elimination on all systems at once. LAPACK spends longer on taking up a small one than on solving it."""
    width = len(ridge)
    work = np.empty((width, width + 1, len(right)), right.dtype)
    np.add(gram.transpose(1, 2, 0), ridge[:, :, None], out=work[:, :width])
    work[:, width] = right.T
    for pivot in range(width):
        work[pivot, pivot] *= diagonal_boost(gram.dtype)
    for pivot in range(width):
        row = work[pivot, pivot + 1 :] / work[pivot, pivot]
        work[pivot + 1 :, pivot + 1 :] -= work[pivot + 1 :, pivot, None] * row
        work[pivot, pivot + 1 :] = row
    solution = work[:, width]
    for pivot in range(width - 1, 0, -1):
        solution[:pivot] -= work[:pivot, pivot] * solution[pivot]
    return solution.T


def _weighted_grams(design: Array, weights: Array) -> Array:
    """``design * w @ design.T`` for each row w of `weights`."""
    width = design.shape[0]
    if 2 * weights.shape[0] <= width:
        return on_host((design * weights[:, None, :]) @ design.T)
    # All slices share the design, so one matrix product with its packed outer products serves them all.
    return np.take(on_host(weights @ _packed_products(design).T), _packed_places(width), axis=1)


def _packed_products(design: Array) -> Array:
    width = design.shape[0]
    if on_device(design):
        return namespace(design).concat([design[: row + 1, :] * design[row, :] for row in range(width)])
    pairs = np.empty((width * (width + 1) // 2, design.shape[1]), design.dtype)
    for row in range(width):
        first = row * (row + 1) // 2
        np.multiply(design[: row + 1], design[row], out=pairs[first : first + row + 1])
    return pairs


@cache
def _packed_places(width: int) -> Array:
    row, column = np.maximum.outer(range(width), range(width)), np.minimum.outer(range(width), range(width))
    return np.asarray(row * (row + 1) // 2 + column)
