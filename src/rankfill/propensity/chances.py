"""Propensities in the forms in which they come, and their inverses as weights."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from rankfill.compute.arrays import Array, Box, Shape, mode_products, tiles
from rankfill.compute.threads import parallel_map
from rankfill.models.tucker import Tucker
from rankfill.observations.base import Unfoldable
from rankfill.observations.cells import TILE, CellList, Cells, GappyArray, cleaned
from rankfill.observations.entries import cell_name
from rankfill.observations.layout import lay_out
from rankfill.observations.tiled import Tiled

WEIGHT_BOUND = 10  # no weight is more than this times that of an observed cell of mean propensity
_SMALL_GRID = 1 << 20  # which needs no compiler


class Chances(Protocol):
    def tile(self, box: Box) -> Array: ...

    def at(self, coords: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Tabled:
    array: Array

    def tile(self, box: Box) -> Array:
        return self.array[box]

    def at(self, coords: Array) -> Array:
        return self.array[tuple(coords.T)]


@dataclass(frozen=True, eq=False)
class Logits:
    """Log-odds that are a constant plus a Tucker model."""

    offset: float
    tucker: Tucker

    @classmethod
    def constant(cls, offset: float, shape: Shape) -> "Logits":
        return cls(offset, Tucker(tuple(np.zeros((size, 1)) for size in shape), np.zeros((1,) * len(shape))))

    def logit_tile(self, box: Box, dtype: DTypeLike) -> Array:
        part = self.tucker.take(box).astype(dtype)
        tile = mode_products(part.core, part.blocks)
        tile += self.offset
        return tile

    def logit_at(self, coords: Array) -> Array:
        return self.offset + self.tucker.predict(coords)

    def tile(self, box: Box) -> Array:
        return sigmoid(self.logit_tile(box, np.float32))

    def at(self, coords: Array) -> Array:
        return sigmoid(self.logit_at(coords))


def sigmoid(logits: Array) -> Array:
    """Never zero. It is several times quicker than SciPy's in float32."""
    return 1 / (1 + np.exp(np.minimum(-logits, 80)))


def bounded_weights(chances: Array, mean: float) -> Array:
    return mean / np.maximum(chances, mean / WEIGHT_BOUND)


def weighted(cells: Cells, chances: Chances | Array) -> Cells:
    """The cells, with their weights times bounded inverse propensities. An array has one for each listed cell."""
    if isinstance(cells, CellList):
        own = _of_listed(cells, chances)
        weights = bounded_weights(own, float(own.mean()))
        return replace(cells, weights=weights if cells.weights is None else weights * cells.weights)
    assert not isinstance(chances, np.ndarray)
    weights, boxes = np.empty(cells.shape, np.float32 if cells.weights is None else float), tiles(cells.shape, TILE)

    def gather(box: Box) -> float:
        seen = cells.seen(box)
        weights[box] = cleaned(_of_tile(cells, chances, box), seen, weights.dtype)
        return float(weights[box].sum(dtype=float))

    mean = sum(parallel_map(gather, boxes)) / cells.count

    def invert(box: Box) -> None:
        weights[box] = bounded_weights(weights[box], mean) * (1 if cells.weights is None else cells.weights[box])

    parallel_map(invert, boxes)
    return replace(cells, weights=weights)


def reweighted(cells: Cells, chances: Chances | Array) -> Unfoldable:
    """The observed values over their propensities, with zeros for gaps."""
    if isinstance(cells, CellList):
        values = cells.values / _of_listed(cells, chances)
        return lay_out(replace(cells, values=values), grid=prod(cells.shape) <= _SMALL_GRID)
    assert not isinstance(chances, np.ndarray)
    # Any observed magnitude will do as the unit; it keeps squares from overflowing.
    sizes = (float(np.abs(cells.read(box)[0]).max()) for box in tiles(cells.shape, TILE))
    unit = next(filter(None, sizes), 1.0)
    unit = 1.0 if 1e-6 < unit < 1e6 else unit

    def read(box: Box, dtype: np.dtype[Any]) -> Array:
        own = _of_tile(cells, chances, box)
        return cleaned(cells.values[box], cells.seen(box), dtype, own if unit == 1 else np.float64(unit) * own)

    return Tiled(cells.shape, read, unit)


def dense_pair(cells: Cells, chances: Chances | Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """The values with NaN for gaps, and the propensities, which at gaps are 1 unless they are known."""
    if isinstance(chances, np.ndarray):
        known = replace(cells, values=_of_listed(cells.as_list(), chances)).as_array().values
    else:
        known = _of_tile(cells.as_array(), chances, tuple(slice(0, size) for size in cells.shape))
    grid = cells.as_array()
    return np.where(grid.seen(), grid.values, np.nan).astype(dtype, copy=False), np.where(known > 0, known, 1)


def _of_listed(cells: CellList, chances: Chances | Array) -> Array:
    own = np.asarray(chances if isinstance(chances, np.ndarray) else chances.at(cells.coords), float)
    if (bad := ~((own > 0) & (own <= 1))).any():
        raise _out_of_range(own[bad.argmax()], cells.coords[bad.argmax()])
    return own


def _of_tile(cells: GappyArray, chances: Chances, box: Box) -> Array:
    own = chances.tile(box)
    if not (own.min() > 0 and own.max() <= 1) and (bad := ~((own > 0) & (own <= 1)) & cells.seen(box)).any():
        place = np.argwhere(bad)[0]
        raise _out_of_range(own[tuple(place)], place + [span.start for span in box])
    return own


def _out_of_range(value: float, cell: Array) -> ValueError:
    return ValueError(
        f"propensity is {value:g} at the observed cell {cell_name(cell)}. "
        "It is the chance of being observed, so there it must be above 0 and at most 1."
    )
