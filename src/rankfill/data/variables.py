"""The variables of the data, each with its kind, and the array of their channels that the estimators see."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.data.kinds import NAMED_KINDS, Calendar, Constant, Real, found_kind
from rankfill.data.options import Options
from rankfill.data.statistics import slice_of
from rankfill.observations.cells import CellList, Cells, GappyArray, joined

_CALENDAR_WORD = re.compile(r"\W*(y+|yr|year|mm?|mo|month|dd?|day|doy|hh?|hr|hour|mn|min|minute|week|weekday)\W*", re.I)
_SURE = 10  # equal values from which a variable counts as constant
_OWN_KINDS = 50  # cells, from which a variable of a wide table shows its own kind


@dataclass(frozen=True, eq=False)
class Variables:
    axis: int | None  # with None, all cells are one variable
    kinds: Sequence[Real]

    @cached_property
    def widths(self) -> Array:
        return np.array([kind.width for kind in self.kinds])

    @cached_property
    def starts(self) -> Array:
        """Each variable's first channel."""
        return self.widths.cumsum() - self.widths

    @cached_property
    def owners(self) -> Array:
        """Each channel's variable."""
        return np.repeat(np.arange(len(self.kinds)), self.widths)

    @cached_property
    def are_numbers(self) -> bool:
        """Whether the channels are simply the variables."""
        return all(kind.is_number for kind in self.kinds)

    def per_channel(self, items: Sequence[object], order: int) -> Array:
        """An item of each variable as an array that broadcasts to the channels."""
        return np.array(items)[self.owners].reshape([-1 if n == self.axis else 1 for n in range(order)])

    def stretched(self, array: Array) -> Array:
        """An array that broadcasts to the cells as one that broadcasts to the channels."""
        if self.axis is None or array.shape[self.axis] == 1:
            return array
        return array.take(self.owners, self.axis)

    def channels(self, coords: Array) -> tuple[Array, Array]:
        """The coordinates of all channels of some cells, cell after cell, and the cell of each."""
        if self.are_numbers:
            return coords, np.arange(len(coords))
        variables = coords[:, self.axis]
        widths = self.widths[variables]
        cells = np.repeat(np.arange(len(coords)), widths)
        channels = coords[cells]
        channels[:, self.axis] = (self.starts[variables] - widths.cumsum() + widths)[cells] + np.arange(len(cells))
        return channels, cells

    def encode(self, cells: Cells) -> Cells:
        if self.are_numbers:
            return cells
        assert self.axis is not None
        if isinstance(cells, GappyArray):
            columns = np.moveaxis(cells.plain(float).values, self.axis, 0)
            parts = [kind.encode(column.ravel()).T for kind, column in zip(self.kinds, columns, strict=True)]
            values = np.moveaxis(np.concatenate(parts).reshape(len(self.owners), *columns.shape[1:]), 0, self.axis)
            weights = None if cells.weights is None else cells.weights.take(self.owners, self.axis)
            return GappyArray(np.ascontiguousarray(values), None, weights)
        lists = []
        for kind, own in zip(self.kinds, by_variable(cells, self.axis), strict=True):
            coords, origins = self.channels(own.coords)
            part = replace(own.select(origins), coords=coords, values=kind.encode(own.values).ravel())
            lists.append(part.select(~np.isnan(part.values)))
        return replace(joined(lists), shape=self._encoded_shape(cells.shape))

    def _encoded_shape(self, shape: Shape) -> Shape:
        return tuple(len(self.owners) if n == self.axis else size for n, size in enumerate(shape))


def by_variable(cells: CellList, axis: int | None) -> list[CellList]:
    variables = slice_of(cells.coords, axis)
    order = np.argsort(variables, kind="stable")
    counts = np.bincount(variables, minlength=1 if axis is None else cells.shape[axis])
    return [cells.select(rows) for rows in np.split(order, counts.cumsum()[:-1])]


def find_variables(cells: Cells, axis: int | None, options: Options) -> Variables:
    listed = cells.as_list()
    if axis is None:
        return Variables(
            None, [NAMED_KINDS[options.kinds[0]].of(listed.values) if options.kinds else found_kind(listed.values)]
        )
    columns = by_variable(listed, axis)
    rows = prod(cells.shape) // len(columns)
    shared = found_kind(listed.values)
    kinds = []
    for variable, column in enumerate(columns):
        name = options.names[variable] if variable < len(options.names) else ""
        if variable in options.kinds and column.count:
            kinds.append(NAMED_KINDS[options.kinds[variable]].of(column.values))
        elif column.count < _OWN_KINDS and len(shared.levels):
            kinds.append(shared)
        elif column.count >= _SURE and not np.ptp(column.values) and not options.limits:
            kinds.append(Constant.of(column.values))
        elif column.count == rows and _CALENDAR_WORD.fullmatch(name) and _only_counts(column.values):
            kinds.append(Calendar.of(column.values))
        else:
            kinds.append(found_kind(column.values))
    if options.keeps_shape or not any(kind.width for kind in kinds):
        kinds = [kind if kind.is_number else Real() for kind in kinds]
    return Variables(axis, kinds)


def _only_counts(values: Array) -> bool:
    """Whether nearly every row stays or goes on by one same step, as a clock does."""
    steps = np.diff(values)
    rises = steps[steps > 0]
    return bool(len(rises)) and np.mean((steps == 0) | np.isclose(steps, np.median(rises))) > 0.8
