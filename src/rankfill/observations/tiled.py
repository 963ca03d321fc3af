"""Sums over an array that is never held whole: a function makes each tile when it is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

import numpy as np

from rankfill.compute.arrays import Array, Box, Shape, mode_product, tiles, unfold
from rankfill.compute.devices import on_host, operand, row_dots
from rankfill.compute.threads import for_each
from rankfill.observations.cells import TILE

_LARGEST_TILE = 1 << 20
_RUN = 64  # neighbouring cells that make a read from memory worth its latency


@dataclass(frozen=True)
class Tiled:
    short_mode: ClassVar[int] = 400
    shape: Shape
    read: Callable[[Box, np.dtype[Any]], Array]
    scale: float = 1.0
    tile: int = TILE

    def _tiles_spanning(self, modes: Sequence[int], depth: int = 0) -> list[Box]:
        """`depth` asks for that many cells in a tile, if the array is far larger."""
        size = prod(self.shape[mode] for mode in modes)
        run = 1 if len(self.shape) - 1 in modes else min(self.shape[-1], 2 * _RUN)
        cells = max(self.tile, min(depth, prod(self.shape) // 32))
        fibres = max(cells // size, min(max(run, 32 if len(modes) == 1 else 1), prod(self.shape) // (16 * size)))
        return tiles(self.shape, fibres, {mode: slice(0, self.shape[mode]) for mode in modes})

    def gram_product(self, mode: int, vectors: Array, *, diagonal: bool = False) -> tuple[Array, Array]:
        def tile_sums(box: Box) -> tuple[Array, Array]:
            tile = unfold(self.read(box, vectors.dtype), mode)
            squares = on_host(row_dots(tile, tile)) if diagonal else np.zeros(0)
            return on_host(tile @ (tile.T @ operand(vectors, tile))), squares

        product, squares = sum_over(tile_sums, self._tiles_spanning([mode]))
        return product, squares

    def grams(self, modes: Sequence[int], dtype: np.dtype[Any]) -> dict[int, Array]:
        """Modes share a pass over the array for as long as a tile can span them all."""
        found: dict[int, Array] = {}
        waiting, most = sorted(modes), min(_LARGEST_TILE, prod(self.shape) // 16)
        while waiting:
            group = [waiting.pop()]
            run = 1 if group[0] == len(self.shape) - 1 else min(self.shape[-1], _RUN)
            while waiting and run * prod(self.shape[mode] for mode in (*group, waiting[-1])) <= most:
                group.append(waiting.pop())
            found.update(zip(group, self._grams_in_one_pass(group, dtype), strict=True))
        return found

    def _grams_in_one_pass(self, modes: list[int], dtype: np.dtype[Any]) -> list[Array]:
        def tile_sums(box: Box) -> list[Array]:
            tile = self.read(box, dtype)
            return [np.asarray(on_host((flat := unfold(tile, mode)) @ flat.T), float) for mode in modes]

        # A tile with fewer fibres than slices spends its time on adding up the Gram matrix.
        return sum_over(tile_sums, self._tiles_spanning(modes, 2 * max(self.shape[mode] for mode in modes) ** 2))

    def project(self, bases: Sequence[Array | None]) -> Array:
        dtype = next(basis.dtype for basis in bases if basis is not None)
        total = np.zeros([n if basis is None else basis.shape[1] for n, basis in zip(self.shape, bases, strict=True)])

        def tile_sum(box: Box) -> tuple[Box, Array]:
            local = {n: basis[box[n]] for n, basis in enumerate(bases) if basis is not None}
            tile = self.read(box, dtype)
            for n in sorted(local, key=lambda n: local[n].shape[1] / len(local[n])):
                tile = mode_product(tile, local[n].T, n)
            return tuple(slice(None) if n in local else span for n, span in enumerate(box)), on_host(tile)

        def add(found: tuple[Box, Array]) -> None:
            total[found[0]] += found[1]

        for_each(tile_sum, tiles(self.shape, self.tile), add)
        return total


def sum_over(work: Callable[[Any], Sequence[Array]], items: Sequence[Any]) -> list[Array]:
    totals: list[Array] = []

    def add(parts: Sequence[Array]) -> None:
        if not totals:
            totals.extend(parts)
        else:
            for total, part in zip(totals, parts, strict=True):
                total += part

    for_each(work, items, add)
    return totals
