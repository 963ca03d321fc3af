"""Propensities in the forms in which they come, and their inverses as weights."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from rankfill.compute.arrays import Array, Box, Shape, mode_products, tiles
from rankfill.compute.devices import at_least, beside, cast, dtype_of, empty, items_at, namespace, on_host
from rankfill.compute.threads import parallel_map
from rankfill.models.losses.bernoulli import sigmoid as sigmoid
from rankfill.models.tucker import Tucker
from rankfill.observations.base import Unfoldable
from rankfill.observations.cells import CellList, Cells, GappyArray, cleaned
from rankfill.observations.entries import cell_name
from rankfill.observations.layout import lay_out
from rankfill.observations.tiled import Tiled

WEIGHT_BOUND = 10  # no weight is more than this times that of an observed cell of mean propensity
_LEAST_MEAN = 1e-36  # a grid's weights may be in float32
_SMALL_GRID = 1 << 20  # which needs no compiler


class Chances(Protocol):
    def tile(self, box: Box, like: Any = None) -> Array:
        """A box of cells, on the device of `like`."""

    def at(self, coords: Array) -> Array: ...

    def take(self, box: Box) -> "Chances": ...


@dataclass(frozen=True, eq=False)
class Tabled:
    array: Array

    def tile(self, box: Box, like: Any = None) -> Array:
        return beside(self.array[box], like)

    def at(self, coords: Array) -> Array:
        return items_at(self.array, tuple(coords.T))

    def take(self, box: Box) -> "Tabled":
        return Tabled(self.array[box])


@dataclass(frozen=True, eq=False)
class Logits:
    """Log-odds that are a constant plus a Tucker model."""

    offset: float
    tucker: Tucker

    @classmethod
    def constant(cls, offset: float, shape: Shape) -> "Logits":
        return cls(offset, Tucker(tuple(np.zeros((size, 1)) for size in shape), np.zeros((1,) * len(shape))))

    def logit_tile(self, box: Box, dtype: DTypeLike, like: Any = None) -> Array:
        part = self.tucker.take(box).astype(dtype)
        tile = mode_products(beside(part.core, like), part.blocks)
        tile += float(self.offset)
        return tile

    def logit_at(self, coords: Array) -> Array:
        return self.offset + self.tucker.predict(coords)

    def take(self, box: Box) -> "Logits":
        return Logits(self.offset, self.tucker.take(box))

    def tile(self, box: Box, like: Any = None) -> Array:
        return sigmoid(self.logit_tile(box, np.float32, like))

    def at(self, coords: Array) -> Array:
        return sigmoid(self.logit_at(coords))


def bounded_weights(chances: Array, mean: float) -> Array:
    return mean / at_least(chances, mean / WEIGHT_BOUND)


def weighted(cells: Cells, chances: Chances | Array, mean: float | None = None) -> Cells:
    """The cells, with their weights times bounded inverse propensities. An array has one for each listed cell.

    `mean` is that of the observed cells' propensities, if these cells are only some of them.
    """
    if isinstance(cells, CellList):
        own = _of_listed(cells, chances)
        weights = bounded_weights(own, mean or float(own.mean()))
        return replace(cells, weights=weights if cells.weights is None else weights * cells.weights)
    assert not isinstance(chances, np.ndarray)
    weights, total = _of_grid(cells, chances)
    centre = max(mean or total / cells.count, _LEAST_MEAN)

    def invert(box: Box) -> None:
        weights[box] = bounded_weights(weights[box], centre) * (1 if cells.weights is None else cells.weights[box])

    parallel_map(invert, tiles(cells.shape, cells.tile))
    return replace(cells, weights=weights)


def total_chance(cells: Cells, chances: Chances | Array) -> float:
    """The sum of the observed cells' propensities."""
    if isinstance(cells, CellList):
        return float(_of_listed(cells, chances).sum())
    assert not isinstance(chances, np.ndarray)
    return _of_grid(cells, chances)[1]


def divided(cells: Cells, chances: Chances | Array) -> Cells:
    """A copy with the values over their propensities."""
    if isinstance(cells, CellList):
        return replace(cells, values=cells.values / _of_listed(cells, chances))
    assert not isinstance(chances, np.ndarray)
    values = np.empty(cells.shape, np.float32 if cells.values.dtype == np.float32 else float)
    with np.errstate(all="ignore"):  # a gap may hold anything
        for box in tiles(cells.shape, cells.tile):
            np.divide(cells.values[box], _of_tile(cells, chances, box), out=values[box], dtype=values.dtype)
    return replace(cells, values=values)


def reweighted(cells: Cells, chances: Chances | Array) -> Unfoldable:
    """The observed values over their propensities, with zeros for gaps."""
    if isinstance(cells, CellList):
        return lay_out(divided(cells, chances), grid=prod(cells.shape) <= _SMALL_GRID)
    assert not isinstance(chances, np.ndarray)
    # Any observed magnitude will do as the unit; it keeps squares from overflowing.
    xp = namespace(cells.values)
    sizes = (float(xp.max(xp.abs(cells.read(box)[0]))) for box in tiles(cells.shape, cells.tile))
    unit = next(filter(None, sizes), 1.0)
    unit = 1.0 if 1e-6 < unit < 1e6 else unit

    def read(box: Box, dtype: np.dtype[Any]) -> Array:
        own = _of_tile(cells, chances, box, least=float(np.finfo(dtype).max) ** -0.25)  # so that squares stay finite
        return cleaned(cells.values[box], cells.seen(box), dtype, own if unit == 1 else unit * cast(own, float))

    return Tiled(cells.shape, read, unit, cells.tile)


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


def _of_grid(cells: GappyArray, chances: Chances) -> tuple[Array, float]:
    """The propensities with zeros at the gaps, and their sum."""
    xp, own = namespace(cells.values), empty(cells.shape, np.float32 if cells.weights is None else float, cells.values)

    def gather(box: Box) -> float:
        own[box] = cleaned(_of_tile(cells, chances, box), cells.seen(box), dtype_of(own))
        return float(xp.sum(own[box], dtype=xp.float64))

    return own, sum(parallel_map(gather, tiles(cells.shape, cells.tile)))


def _of_tile(cells: GappyArray, chances: Chances, box: Box, least: float = 0) -> Array:
    xp, own = namespace(cells.values), chances.tile(box, cells.values)
    if not (xp.min(own) > least and xp.max(own) <= 1) and xp.any(
        bad := ~((own > least) & (own <= 1)) & cells.seen(box)
    ):
        place = np.argwhere(on_host(bad))[0]
        raise _out_of_range(on_host(own)[tuple(place)], place + [span.start for span in box], least)
    return own


def _out_of_range(value: float, cell: Array, least: float = 0) -> ValueError:
    return ValueError(
        f"propensity is {value:g} at the observed cell {cell_name(cell)}. "
        f"It is the chance of being observed, so there it must be above {least if 0 < value <= 1 else 0:.2g} "
        "and at most 1."
    )
