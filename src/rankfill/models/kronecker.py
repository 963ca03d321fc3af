"""A Gaussian model of a whole array, whose covariance is a sum of two Kronecker products.

The first is a Tucker model with its core integrated out. The second is the noise, which may be uneven and
correlated too. On each axis one basis makes both diagonal, so the inverse costs two products for each axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod
from typing import Self

import numpy as np

from rankfill.compute.arrays import Array, Shape, margins, mode_product
from rankfill.models.covariances import Axis, Independent, initial_axis, is_short

_START_NOISE = 0.1
_LEAST_SIZE = 1e-12


@dataclass(frozen=True, eq=False)
class Kronecker:
    axes: tuple[Axis, ...]

    @classmethod
    def initial(cls, shape: Shape, ordered: Sequence[int]) -> Self:
        axes = [initial_axis(size, prod(shape) // size, n in ordered) for n, size in enumerate(shape)]
        return cls((replace(axes[0], spectra=axes[0].spectra * [[1], [_START_NOISE]]), *axes[1:]))

    def term(self, which: int, power: float = 1.0) -> Array:
        """The variances of the signal (0) or the noise (1), in the basis."""
        return reduce(np.multiply.outer, [(axis.spectra[which] ** power).astype(np.float32) for axis in self.axes])

    @cached_property
    def precisions(self) -> Array:
        total = self.term(0)
        total += self.term(1)
        return np.reciprocal(total, out=total)

    def to_basis(self, array: Array) -> Array:
        for mode, axis in enumerate(self.axes):
            array = axis.to_basis(array, mode)
        return array

    def from_basis(self, array: Array) -> Array:
        for mode, axis in enumerate(self.axes):
            array = axis.from_basis(array, mode)
        return array

    def solve(self, array: Array) -> Array:
        """The inverse of the covariance, times `array`."""
        return self.from_basis(self.to_basis(array) * self.precisions)

    def diagonal(self, skip: Sequence[int] = ()) -> Array:
        """The diagonal of that inverse. The axes in `skip` stay in their bases."""
        array = self.precisions
        for mode, axis in enumerate(self.axes):
            array = array if mode in skip else axis.diagonal(array, mode)
        return array

    def variances_if_lost(self, modes: Sequence[int]) -> Array:
        """Each cell's variance given all cells but the fibre or slice through it that spans `modes`."""
        array = 1 / self.diagonal(modes)
        for mode in modes:
            array = self.axes[mode].variances(array, mode)
        return array

    def mean(self, array: Array) -> Array:
        """The mean slice along an independent axis, or zero."""
        for mode, axis in enumerate(self.axes):
            if isinstance(axis, Independent):
                weights = 1 / axis.spectra[0]
                return mode_product(array, (weights / weights.sum()).astype(array.dtype)[None], mode)
        return np.zeros((), array.dtype)

    def learned(self, centred: Array, haste: float, empty: Sequence[Array]) -> "Kronecker":
        """A step towards the most probable covariances for an array with no gaps.

        Where gaps were drawn from this model they hold it back, so each term's size moves `haste` times as far.
        `empty` has each axis's slices that were drawn whole.
        """
        solved, order = self.to_basis(centred) * self.precisions, len(self.axes)
        scatters, fibres, growth = [], [], np.ones(2)
        for which in (0, 1):
            root = self.term(which, 0.5)
            weighted, shares = solved * root, np.multiply(root, root, out=root)
            shares *= self.precisions
            fibres.append(margins(shares))
            # All axes move at once, so the error in the overall size is taken out, and corrected only once.
            growth[which] = float(np.vdot(weighted, weighted)) / (float(fibres[-1][0].sum()) + 1e-12) + 1e-6
            scatters.append([a.scatter(weighted, n).astype(float) / growth[which] for n, a in enumerate(self.axes)])
        pairs = zip(self.axes, zip(*scatters, strict=True), zip(*fibres, strict=True), empty, strict=True)
        axes = [
            axis.learned(np.array(scatter), np.array(count, float) + 1e-12, none)
            for axis, scatter, count, none in pairs
        ]
        sizes = np.array([axis.spectra.mean(axis=1) for axis in axes])
        even = np.maximum(sizes.prod(axis=0) * (growth**haste).clip(0.1, 10), _LEAST_SIZE) ** (
            1 / order
        )  # keeps every product within float32
        return Kronecker(
            tuple(replace(a, spectra=a.spectra * (even / size)[:, None]) for a, size in zip(axes, sizes, strict=True))
        )

    def of_new_slice(self, mode: int) -> "Kronecker":
        """The model of further slices along `mode`, each about the mean slice and apart from the others."""
        new = Independent(np.maximum(self.axes[mode].contrasts(), 1e-12)[:, None])
        return Kronecker((*self.axes[:mode], new, *self.axes[mode + 1 :]))


def quick_shape(shape: Shape, ordered: Sequence[int]) -> Shape:
    """The shape, with long ordered axes padded to lengths whose cosine transform is many times quicker."""
    if not (long := [n for n in ordered if not is_short(shape[n], prod(shape) // shape[n])]):
        return shape
    from scipy.fft import next_fast_len

    return tuple(next_fast_len(size, real=True) if n in long else size for n, size in enumerate(shape))


def padded(array: Array, shape: Shape, fill: float) -> Array:
    return np.pad(
        array, [(0, max(n - own, 0)) for n, own in zip(shape, array.shape, strict=True)], constant_values=fill
    )
