"""The observed cells in the order of one axis, so that any cell's neighbours along it are found by bisection."""

from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.dimensions import Dimension
from rankfill.observations.cells import CellList


class Neighbours(NamedTuple):
    """Each array has a row for each place around the cells that were asked about, from the earliest."""

    rows: Array  # in `Fibres.cells`
    offsets: Array  # in steps; negative before the cell, and infinite where the fibre has no such neighbour

    @property
    def exist(self) -> Array:
        return np.isfinite(self.offsets)


class Fibres:
    def __init__(self, cells: CellList, axis: int, dimension: Dimension) -> None:
        self.axis = axis
        self._dimension = dimension
        self._shape = cells.shape
        keys = self._keys(cells.coords)
        self.order = np.argsort(keys, kind="stable")
        self.cells = cells.select(self.order)
        self._sorted = keys[self.order]
        self.labels = self._sorted // dimension.size  # of each cell's fibre
        self._positions = self.positions(self.cells.coords)

    def positions(self, coords: Array) -> Array:
        return self._dimension.positions[coords[:, self.axis]]

    def label(self, coords: Array) -> Array:
        """The number of the fibre through each cell."""
        labels = np.zeros(len(coords), np.int64)
        for axis, size in enumerate(self._shape):
            if axis != self.axis:
                labels = labels * size + coords[:, axis]
        return labels

    def around(self, coords: Array, count: int = 1) -> Neighbours:
        """The `count` nearest observed cells on each side. A cell is not its own neighbour."""
        keys = self._keys(coords)
        after = self._sorted.searchsorted(keys, side="right")
        before = after - 1 - (self._sorted[after - 1] == keys)
        rows = np.concatenate([before - np.arange(count)[::-1, None], after + np.arange(count)[:, None]])
        return self._neighbours(coords, rows, np.repeat([-np.inf, np.inf], count)[:, None])

    def own_neighbours(self) -> Neighbours:
        """Those of the observed cells themselves, which need no search."""
        steps = np.where(np.diff(self.labels) == 0, np.diff(self._positions), np.inf)
        rows = np.arange(self.cells.count) + np.array([[-1], [1]])
        return Neighbours(rows.clip(0, self.cells.count - 1), np.array([np.r_[-np.inf, -steps], np.r_[steps, np.inf]]))

    def near(self, coords: Array, shifts: Array) -> Neighbours:
        """For each shift, the first observed cell that lies at least that many steps away."""
        dimension = self._dimension
        wanted = self.positions(coords) + shifts[:, None] - 0.5
        ranks = dimension.positions[dimension.order].searchsorted(wanted)
        rows = self._sorted.searchsorted(self.label(coords) * dimension.size + ranks)
        return self._neighbours(coords, rows, np.array(np.inf))

    def _neighbours(self, coords: Array, rows: Array, absent: Array) -> Neighbours:
        inside = rows.clip(0, len(self._sorted) - 1)
        exist = (inside == rows) & (self.labels[inside] == self.label(coords))
        offsets = self._positions[inside] - self.positions(coords)
        return Neighbours(inside, np.where(exist, offsets, absent))

    def _keys(self, coords: Array) -> Array:
        return self.label(coords) * self._dimension.size + self._dimension.ranks[coords[:, self.axis]]


def straight_line(values: Array, offsets: Array) -> tuple[Array, Array]:
    """Linear interpolation between the neighbours before and after, and its variance under a unit random walk.

    With distances a and b, that is ``(b before + a after) / (a + b)`` and ``a b / (a + b)``. Past the last neighbour
    the line is level. With no neighbour, the value is NaN.
    """
    pulls = 1 / (np.abs(offsets) + 1e-9)
    total = pulls.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sum(pulls * values, axis=0) / total, 1 / total
