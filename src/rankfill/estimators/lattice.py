"""The even grid on which the Kronecker model sees the data: spaced in time, padded, and perhaps folded by season."""

from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.data.problem import Problem
from rankfill.models.covariances import is_short


@dataclass(frozen=True, eq=False)
class Lattice:
    places: tuple[Array | slice, ...]  # of each axis's slices
    lengths: Shape  # of the axes before folding
    ordered: tuple[int, ...]  # likewise
    fold: tuple[int, int] | None  # an axis and its period, which become an axis of cycles and one of phases

    @classmethod
    def of(cls, problem: Problem, fold: tuple[int, int] | None, known: Shape | None = None) -> Self:
        """`known` has the lengths of a fitted model, which hold but along a new axis."""
        from scipy.fft import next_fast_len

        places: list[Array | slice] = []
        lengths = []
        for axis, dimension in enumerate(problem.dimensions):
            period = fold[1] if fold and fold[0] == axis else 1
            own = dimension.lattice + dimension.start % period if dimension.is_ordered else np.arange(dimension.size)
            length = int(own.max()) + 1
            places.append(slice(0, length) if np.array_equal(own, np.arange(dimension.size)) else own)
            cycles = -(-length // period)
            if dimension.is_ordered and not is_short(cycles, prod(problem.shape) // cycles):
                cycles = next_fast_len(cycles, real=True)  # its cosine transform is then many times quicker
            lengths.append(cycles * period if known is None or axis == problem.new_axis else known[axis])
        return cls(tuple(places), tuple(lengths), problem.ordered, fold)

    @property
    def shape(self) -> Shape:
        if self.fold is None:
            return self.lengths
        axis, period = self.fold
        return (*self.lengths[:axis], self.lengths[axis] // period, period, *self.lengths[axis + 1 :])

    def mode(self, axis: int) -> int:
        """The model's own number for an axis; for the folded one, that of its cycles."""
        return axis + int(self.fold is not None and axis > self.fold[0])

    @property
    def ordered_modes(self) -> tuple[int, ...]:
        phases = [] if self.fold is None else [self.fold[0] + 1]
        return tuple(sorted([*map(self.mode, self.ordered), *phases]))

    def spread(self, array: Array, blank: float) -> Array:
        spread = np.full(self.lengths, blank, np.float32)
        spread[self._index] = array
        return spread.reshape(self.shape)

    def gather(self, array: Array) -> Array:
        return np.broadcast_to(array, self.shape).reshape(self.lengths)[self._index]

    @property
    def _index(self) -> tuple[Any, ...]:
        if sum(isinstance(places, np.ndarray) for places in self.places) < 2:
            return self.places
        return np.ix_(*(np.arange(length)[places] for length, places in zip(self.lengths, self.places, strict=True)))


def first_guess(values: Array, ordered: tuple[int, ...]) -> Array:
    """A fill to start from: one effect for each slice, and lines along the longest ordered axis through the rest."""
    seen = ~np.isnan(values)
    residuals = np.where(seen, values, 0)
    total = np.zeros((), values.dtype)
    for mode in 3 * list(range(values.ndim)):
        parts = (array.reshape(-1, array.shape[mode], prod(array.shape[mode + 1 :])) for array in (residuals, seen))
        sums, counts = (part.sum(axis=(0, 2)) for part in parts)
        effect = sums / (counts + 1)
        if mode in ordered and counts.any():
            effect = np.interp(np.arange(len(effect)), np.flatnonzero(counts), effect[counts > 0])
        effect = effect.astype(values.dtype).reshape(-1, *[1] * (values.ndim - mode - 1))
        residuals -= effect * seen
        total = total + effect
    if not ordered:
        return total + residuals
    mode = max(ordered, key=values.shape.__getitem__)
    return total + np.moveaxis(_lines(np.moveaxis(residuals, mode, -1), np.moveaxis(seen, mode, -1)), -1, mode)


def _lines(values: Array, seen: Array) -> Array:
    """Along the last axis, and back to zero past the ends of each fibre."""
    ends = [(0, 0)] * (values.ndim - 1) + [(1, 1)]
    values = np.pad(values, ends)
    known = np.flatnonzero(np.pad(seen, ends, constant_values=True))
    return np.interp(np.arange(values.size), known, values.ravel()[known]).reshape(values.shape)[..., 1:-1]
