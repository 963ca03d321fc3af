"""A Gaussian model of a whole array, whose covariance is a sum of two Kronecker products.

The first is a Tucker model with its core integrated out. The second is the noise, which may be uneven and
correlated too. On each axis one basis makes both diagonal, so the inverse costs two products for each axis.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod
from typing import Self

import numpy as np

from rankfill.compute.arrays import Array, Shape, margins, mode_product
from rankfill.models.covariances import AxisCovariance, Independent, Stationary, initial_axis

_START_NOISE = 0.1
_LEAST_SIZE = 1e-12


@dataclass(frozen=True, eq=False)
class Kronecker:
    axes: tuple[AxisCovariance, ...]

    @classmethod
    def initial(cls, shape: Shape, ordered: Sequence[int], covariates: Mapping[int, Array] | None = None) -> Self:
        features = covariates or {}
        axes = [initial_axis(size, prod(shape) // size, n in ordered, features.get(n)) for n, size in enumerate(shape)]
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

    def learned(self, centred: Array, overrelaxation: float, empty: Sequence[Array]) -> "Kronecker":
        """A step towards the most probable covariances for an array with no gaps.

        Where gaps were drawn from this model they hold it back, so each term's size is overrelaxed.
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
        even = np.maximum(sizes.prod(axis=0) * (growth**overrelaxation).clip(0.1, 10), _LEAST_SIZE) ** (
            1 / order
        )  # keeps every product within float32
        return Kronecker(
            tuple(replace(a, spectra=a.spectra * (even / size)[:, None]) for a, size in zip(axes, sizes, strict=True))
        )

    def of_new_slice(self, mode: int) -> "Kronecker":
        """The model of further slices along `mode`, each about the mean slice and apart from the others."""
        new = Independent(np.maximum(self.axes[mode].contrasts(), 1e-12)[:, None])
        return self.with_axis(mode, new)

    def of_length(self, mode: int, length: int) -> "Kronecker":
        """The model of another stretch of an ordered axis.

        Each of its waves takes the mean variance of the old ones in its band of frequencies, which keeps their sum.
        """
        spectra = self.axes[mode].wave_variances()
        sums = np.pad(spectra[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))  # from the small end
        edges = np.linspace(0, spectra.shape[1], length + 1)
        bands = [-np.diff(np.interp(edges, np.arange(len(own)), own)) for own in sums]
        return self.with_axis(mode, Stationary(np.maximum(bands, 1e-30) * length / spectra.shape[1]))

    def with_axis(self, mode: int, axis: AxisCovariance) -> "Kronecker":
        return Kronecker((*self.axes[:mode], axis, *self.axes[mode + 1 :]))

    @property
    def shape(self) -> Shape:
        return tuple(axis.spectra.shape[1] for axis in self.axes)
