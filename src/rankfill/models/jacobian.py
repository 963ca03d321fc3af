"""The derivatives of some cells in all of a model's parameters, which are flattened into one vector."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.threads import for_each, parallel_map, spans
from rankfill.models.base import Family, Model

_SPAN_ITEMS = 1 << 19


@dataclass(frozen=True, eq=False)
class Jacobian:
    """The model may hold floats or Python integers."""

    family: Family
    model: Model
    coords: Array

    @cached_property
    def free(self) -> Array:
        """Whether each parameter may vary."""
        masks = [np.full(array.shape, k == len(self.model.blocks)) for k, array in enumerate(self.model.parameters)]
        for mode in range(len(self.model.blocks)):
            for part in self.family.parts(mode):
                masks[mode][part] = True
        return np.concatenate([mask.ravel() for mask in masks])

    def split(self, flat: Array) -> list[Array]:
        """Views of a vector, shaped like the model's parameters."""
        arrays = self.model.parameters
        parts = np.split(flat, np.cumsum([array.size for array in arrays[:-1]]))
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]

    def entries(self) -> tuple[Array, Array]:
        """For each cell, the parameters that it depends on, and its derivatives in them."""
        places = self._rows(self.split(np.arange(len(self.free))), slice(None))
        columns = np.hstack([np.broadcast_to(part, (len(self.coords), part.shape[1])) for part in places])
        return columns, np.hstack(self._derivatives(slice(None))) * self.free[columns]

    def dense(self) -> Array:
        matrix = np.zeros((len(self.coords), len(self.free)))
        np.put_along_axis(matrix, *self.entries(), axis=1)
        return matrix

    def times(self, step: Array) -> Array:
        """How fast each cell changes along a step in the parameters."""
        steps = self.split(step * self.free)

        def changes(span: slice) -> Array:
            pairs = zip(self._derivatives(span), self._rows(steps, span), strict=True)
            return reduce(np.add, (np.einsum("ij,ij->i", *pair) for pair in pairs))

        return np.concatenate([np.zeros(0, step.dtype), *parallel_map(changes, self._spans)])

    def transposed_times(self, amounts: Array) -> Array:
        from scipy.sparse import csc_array

        total = np.zeros(len(self.free))

        def sums(span: slice) -> list[tuple[slice, Array]]:
            derivatives = self._derivatives(span)
            starts, found = np.arange(span.stop - span.start + 1, dtype=np.int32), []
            for at, rows in zip(self._axes, derivatives, strict=False):
                used = slice(at[span].min(), at[span].max() + 1)
                gather = csc_array((amounts[span], at[span] - used.start, starts), (used.stop - used.start, len(rows)))
                found.append((used, gather @ rows))
            return found + [(slice(None), amounts[span] @ core) for core in derivatives[len(found) :]]

        def add(found: list[tuple[slice, Array]]) -> None:
            for array, (used, part) in zip(arrays, found, strict=True):
                array[used] += part.reshape(array[used].shape)

        arrays = self.split(total)
        for_each(sums, self._spans, add)
        return total * self.free

    @cached_property
    def _axes(self) -> Array:
        return np.ascontiguousarray(self.coords.T, np.int32)

    @cached_property
    def _spans(self) -> list[slice]:
        width = sum(self.family.widths) + (0 if self.model.core is None else self.model.core.size)
        return spans(0, len(self.coords), max(_SPAN_ITEMS // width, sorted(self.model.shape)[-2]))

    def _rows(self, arrays: list[Array], span: slice) -> list[Array]:
        """Each cell's row of each block, and then the core as one row."""
        rows = [block.take(at[span], axis=0) for block, at in zip(arrays, self._axes, strict=False)]
        return rows + [core.reshape(1, -1) for core in arrays[len(rows) :]]

    def _derivatives(self, span: slice) -> list[Array]:
        return self.model.derivatives(self._rows(list(self.model.blocks), span))
