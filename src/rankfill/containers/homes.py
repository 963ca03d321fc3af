"""Where dense results go: to the host, to the device that holds the data, or into Dask's chunks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from rankfill.compute.arrays import Array, Box, Shape, tiles
from rankfill.compute.cluster import needed, shared
from rankfill.compute.devices import beside, empty, tile_factor
from rankfill.compute.heap import reusing_memory
from rankfill.compute.threads import parallel_map
from rankfill.observations.cells import extent

Chunks: TypeAlias = tuple[tuple[int, ...], ...]
TileMaker: TypeAlias = Callable[..., Array]  # takes a box, and `like` for the device

_TILE = 1 << 18


@dataclass(frozen=True, eq=False)
class Home:
    like: Any = None  # an empty array on the device
    chunks: Chunks | None = None

    @property
    def is_host(self) -> bool:
        return self.like is None and self.chunks is None

    def cells(self, values: Array) -> Any:
        return beside(values, self.like)

    def dense(self, tile: TileMaker, shape: Shape, dtype: np.dtype[Any]) -> Any:
        if self.chunks is not None:
            work, meta = partial(_chunk, dtype), np.empty((0,) * len(shape), dtype)
            return needed("dask.array").map_blocks(work, shared(tile), chunks=self.chunks, dtype=dtype, meta=meta)
        return _filled(tile, tuple(slice(0, size) for size in shape), dtype, self.like)


HOST = Home()


def box_of(block_info: Any) -> Box:
    """The place of the chunk that `map_blocks` asks for."""
    return tuple(slice(int(start), int(stop)) for start, stop in block_info[None]["array-location"])


def _chunk(dtype: np.dtype[Any], tile: TileMaker, block_info: Any = None) -> Array:
    with reusing_memory():
        return _filled(tile, box_of(block_info), dtype, None)


def _filled(tile: TileMaker, box: Box, dtype: np.dtype[Any], like: Any) -> Array:
    array = empty(extent(box), dtype, like)

    def fill(part: Box) -> None:
        place = tuple(slice(span.start + own.start, span.start + own.stop) for span, own in zip(box, part, strict=True))
        array[part] = tile(place, like=like)

    parallel_map(fill, tiles(extent(box), _TILE * tile_factor(like)))
    return array
