"""Checked data in the form in which it came, an array or a list. Neither copies or changes the user's arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from rankfill.compute.arrays import Array, Box, Shape, tiles
from rankfill.compute.devices import beside, cast, dtype_of, items_at, namespace, on_device, on_host, tile_factor
from rankfill.compute.threads import parallel_map, spans
from rankfill.observations.entries import cell_keys

TILE = 1 << 17

Where: TypeAlias = Box | Array  # a box of cells, or their coordinates
Change: TypeAlias = Callable[[Array, Where], Array]


@dataclass(frozen=True, eq=False)
class CellList:
    coords: Array
    values: Array
    shape: Shape
    weights: Array | None = None

    @property
    def count(self) -> int:
        return len(self.values)

    def __sizeof__(self) -> int:
        """By this, Dask knows how full a worker is."""
        return sum(array.nbytes for array in (self.coords, self.values, self.weights) if array is not None)

    def pattern(self) -> Self:
        return self

    def merged(self, shape: Shape) -> Self:
        """The same cells, with as many leading axes merged into one as `shape` implies."""
        return replace(self, coords=merged_coords(self.coords, self.shape, len(shape)), shape=shape)

    def select(self, which: Array | slice) -> Self:
        weights = None if self.weights is None else self.weights[which]
        return replace(self, coords=self.coords[which], values=self.values[which], weights=weights)

    def without(self, coords: Array) -> Self:
        return self.select(~np.isin(cell_keys(self.coords, self.shape), cell_keys(coords, self.shape)))

    def mapped(self, change: Change, dtype: DTypeLike) -> Self:
        return replace(self, values=change(self.values, self.coords).astype(dtype))

    def sample(self, most: int) -> "CellList":
        """All the cells, or up to `most` of them at random."""
        return self if self.count <= most else self.select(np.random.default_rng(0).integers(self.count, size=most))

    def pieces(self, cells: int) -> Iterator["CellList"]:
        return map(self.select, spans(0, self.count, cells))

    def as_list(self) -> "CellList":
        return self

    def as_array(self) -> "GappyArray":
        def placed(items: Array, gap: float) -> Array:
            array = np.full(self.shape, gap, float)
            array[tuple(self.coords.T)] = items
            return array

        return GappyArray(placed(self.values, np.nan), None, None if self.weights is None else placed(self.weights, 0))


@dataclass(frozen=True, eq=False)
class GappyArray:
    """A cell is a gap where `values` is NaN, `hidden` is true or its weight is zero.

    The arrays may be on a device. Lists of cells are always on the host.
    """

    values: Array
    hidden: Array | None = None
    weights: Array | None = None

    @property
    def shape(self) -> Shape:
        return tuple(self.values.shape)

    @property
    def tile(self) -> int:
        """The number of cells to work on at once."""
        return TILE * tile_factor(self.values)

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in (self.values, self.hidden, self.weights) if array is not None)

    def each(self, change: Callable[[Array], Array]) -> Self:
        """The same change, such as a cut, to all its arrays."""
        return type(self)(change(self.values), *(a if a is None else change(a) for a in (self.hidden, self.weights)))

    def pattern(self) -> Self:
        """The same cells, for uses that list their places alone. Values on a device are left out, to stay there."""
        return type(self)(gaps := ~self.seen(), gaps) if on_device(self.values) else self

    @cached_property
    def count(self) -> int:
        xp = namespace(self.values)
        return sum(parallel_map(lambda box: int(xp.count_nonzero(self.seen(box))), tiles(self.shape, 8 * self.tile)))

    def merged(self, shape: Shape) -> Self:
        return self if shape == self.shape else self.each(lambda array: namespace(array).reshape(array, shape))

    def without(self, coords: Array) -> Self:
        hidden = np.zeros(self.shape, bool) if self.hidden is None else np.array(on_host(self.hidden))
        hidden[tuple(coords.T)] = True
        return replace(self, hidden=beside(hidden, self.values))

    def mapped(self, change: Change, dtype: DTypeLike) -> Self:
        """The changed values, with NaN at every gap."""
        values = np.empty(self.shape, dtype)

        def fill(box: Box) -> None:
            values[box] = change(np.where(self.seen(box), self.values[box], np.nan), box)

        parallel_map(fill, tiles(self.shape, TILE))
        return type(self)(values, None, self.weights)

    def plain(self, dtype: DTypeLike) -> Self:
        """A copy with NaN at every gap."""
        return self.mapped(lambda values, _: values, dtype)

    def seen(self, box: Box = ()) -> Array:
        box = box or (slice(None),) * self.values.ndim
        values = self.values[box]
        seen: Array = values == values if on_device(values) else np.equal(values, values, order="C")
        if self.hidden is not None:
            seen &= ~self.hidden[box]
        if self.weights is not None:
            seen &= self.weights[box] != 0
        return seen

    def read(
        self, box: Box, dtype: np.dtype[Any] | None = None, scale: float = 1.0, weight_scale: float = 1.0
    ) -> tuple[Array, Array | None, Array]:
        """A tile's values and weights over their scales, with zeros at the gaps, and which cells are seen."""
        seen = self.seen(box)
        values = cleaned(self.values[box], seen, dtype, scale)
        return values, None if self.weights is None else cleaned(self.weights[box], seen, dtype, weight_scale), seen

    def _listed(self, box: Box) -> CellList:
        part = self.each(lambda array: on_host(array[box]))
        seen = part.seen()
        places = np.unravel_index(np.flatnonzero(seen), seen.shape)
        coords = np.empty((len(places[0]), len(box)), np.int32)
        for axis, span in enumerate(box):
            np.add(places[axis], span.start, out=coords[:, axis], casting="unsafe")
        return CellList(coords, part.values[places], self.shape, None if part.weights is None else part.weights[places])

    def pieces(self, cells: int) -> Iterator[CellList]:
        """The observed cells, about `cells` at a time."""
        return map(self._listed, tiles(self.shape, cells * prod(self.shape) // max(self.count, 1)))

    def sample(self, most: int) -> CellList:
        if self.count <= most or 16 * self.count < prod(self.shape):
            return self.as_list().sample(most)
        return self.among(np.random.default_rng(0).integers(self.shape, size=(most, len(self.shape))))

    def among(self, coords: Array) -> CellList:
        """Those of some cells that are observed."""
        drawn = self.each(lambda array: items_at(array, tuple(coords.T)))
        return CellList(coords, drawn.values, self.shape, drawn.weights).select(drawn.seen())

    def as_list(self) -> CellList:
        return joined(parallel_map(self._listed, tiles(self.shape, 4 * TILE)))

    def as_array(self) -> "GappyArray":
        return self


Cells: TypeAlias = CellList | GappyArray


def pick(array: Array, where: Where) -> Array:
    """The items of an array, which may broadcast along some axes, at some cells."""
    index = where if isinstance(where, tuple) else where.T
    whole = slice(None) if isinstance(where, tuple) else 0
    return array[tuple(at if size > 1 else whole for at, size in zip(index, array.shape, strict=True))]


def listed(box: Box) -> Array:
    return np.mgrid[box].reshape(len(box), -1).T


def extent(where: Where) -> Shape:
    return tuple(span.stop - span.start for span in where) if isinstance(where, tuple) else (len(where),)


def joined(lists: list[CellList]) -> CellList:
    coords, values = np.concatenate([part.coords for part in lists]), np.concatenate([part.values for part in lists])
    weights = [part.weights for part in lists if part.weights is not None]
    return CellList(coords, values, lists[0].shape, np.concatenate(weights) if weights else None)


def merged_coords(coords: Array, shape: Shape, order: int) -> Array:
    """Coordinates after the leading axes of `shape` are merged, so that `order` axes remain."""
    lead = len(shape) - order + 1
    if lead == 1:
        return coords
    return np.column_stack([np.ravel_multi_index(tuple(coords.T[:lead]), shape[:lead]), coords[:, lead:].astype(int)])


def cleaned(tile: Array, seen: Array, dtype: np.dtype[Any] | None, scale: float | Array = 1.0) -> Array:
    """`tile` over `scale`, with zeros where it is not `seen`."""
    own = np.dtype(np.float32 if dtype_of(tile) == np.float32 else np.float64)
    if on_device(tile):
        xp, wide = namespace(tile), cast(tile, np.promote_types(own, dtype or own))
        return cast(xp.where(seen, wide / scale, xp.zeros_like(wide)), dtype or own)
    clean = np.empty(tile.shape, dtype or own)
    with np.errstate(all="ignore"):  # a gap may hold anything
        np.divide(tile, scale, out=clean, dtype=np.promote_types(own, clean.dtype), casting="unsafe")
    # Multiplying the bits clears NaN too, and unlike np.where it has no branch to mispredict.
    bits = clean.view(f"i{clean.itemsize}")
    bits *= seen
    return clean
