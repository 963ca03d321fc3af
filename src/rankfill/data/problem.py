"""Observed cells with their description: all that an estimator is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.data.dimensions import Dimension
from rankfill.data.fibres import Fibres
from rankfill.data.options import Options
from rankfill.data.transforms import Transform
from rankfill.data.variables import Variables
from rankfill.observations.cells import CellList, Cells, GappyArray
from rankfill.observations.entries import cell_keys
from rankfill.observations.support import slice_counts
from rankfill.solvers.gaussian import PseudoObservations

SAMPLE = 50_000


@dataclass(frozen=True, eq=False)
class Problem:
    cells: Cells  # of the variables' channels; an array, unless it would be far too large or sparse
    dimensions: Sequence[Dimension]
    variables: Variables
    scaled_axis: int | None  # the axis whose slices each get their own transform
    even: Transform  # under which the values look most Gaussian
    units: Array  # in which errors are compared between variables
    options: Options
    new_axis: int | None = None  # along which the slices are not those that were fitted
    hints: PseudoObservations | None = None
    _fibres: dict[int, Fibres] = field(default_factory=dict, init=False)

    @property
    def shape(self) -> Shape:
        return self.cells.shape

    @property
    def is_grid(self) -> bool:
        return isinstance(self.cells, GappyArray)

    @property
    def density(self) -> float:
        return self.cells.count / prod(self.shape)

    @property
    def ordered(self) -> tuple[int, ...]:
        return tuple(axis for axis, dimension in enumerate(self.dimensions) if dimension.is_ordered)

    @property
    def has_independent_slices(self) -> bool:
        """Whether the slices are new ones in no order, so that each must be filled alone."""
        return self.new_axis is not None and not self.dimensions[self.new_axis].is_ordered

    @cached_property
    def listed(self) -> CellList:
        return self.cells.as_list()

    @cached_property
    def sample(self) -> CellList:
        sample = self.listed.sample(SAMPLE)
        return replace(sample, values=sample.values.astype(float))

    @cached_property
    def seen(self) -> Array:
        return self.cells.as_array().seen()

    @cached_property
    def counts(self) -> list[Array]:
        """For each axis, the observed cells in each slice."""
        return slice_counts(self.listed)

    @cached_property
    def fibre_shares(self) -> list[Array]:
        """For each axis, the share of each fibre along it that is observed."""
        return [self.seen.mean(axis=axis, keepdims=True, dtype=np.float32) for axis in range(len(self.shape))]

    def listed_rows(self, coords: Array) -> Array:
        """The places in `listed` of some observed cells."""
        keys = cell_keys(self.listed.coords, self.shape)
        order = np.argsort(keys, kind="stable")
        return order[keys.searchsorted(cell_keys(coords, self.shape), sorter=order)]

    def fibres(self, axis: int) -> Fibres:
        if axis not in self._fibres:
            self._fibres[axis] = Fibres(self.listed, axis, self.dimensions[axis])
        return self._fibres[axis]

    def transform(self, powers: Array | float = 1.0) -> Transform:
        """One that is fitted to these cells alone."""
        return Transform.fitted(self.sample, self.scaled_axis, powers)

    def without(self, coords: Array) -> Self:
        cells = self.cells.without(coords)
        return replace(self, cells=cells.plain(cells.values.dtype) if isinstance(cells, GappyArray) else cells)

    def variable_of(self, coords: Array) -> Array:
        if self.variables.axis is None:
            return np.zeros(len(coords), np.intp)
        return self.variables.owners[coords[:, self.variables.axis]]
