"""A Gaussian model of a whole array, whose covariance is a sum of two Kronecker products.

The first is a Tucker model with its core integrated out. The second is the noise, which may be uneven and
correlated too. On each axis one basis makes both diagonal, so the inverse costs two products for each axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from math import prod
from typing import Self

import numpy as np

from rankfill.compute.arrays import Array, Shape, margins, mode_product, unfold
from rankfill.compute.threads import parallel_map, spans

_PRIOR_FIBRES = (3.0, 10.0)  # for each slice, how many fibres the plain form counts as: in the signal, in the noise
_PRIOR_CELLS = 10.0
_FLOOR = 1e-6  # the least variance in any direction, over the mean
_START_NOISE = 0.1
_THREADED = 2e7  # products
_SLABS = 4


@dataclass(frozen=True, eq=False)
class Axis(ABC):
    """The two covariances along one axis."""

    spectra: Array  # (2, length): their variances in the basis

    @abstractmethod
    def to_basis(self, array: Array, mode: int) -> Array: ...

    @abstractmethod
    def from_basis(self, array: Array, mode: int) -> Array:
        """The transpose of `to_basis`."""

    @abstractmethod
    def diagonal(self, spectrum: Array, mode: int) -> Array:
        """The diagonal, cell by cell, of the operator that multiplies by `spectrum` in the basis."""

    @abstractmethod
    def learned(self, scatters: Array, fibres: Array, empty: Array) -> Self:
        """MacKay's update, from each term's `scatter` and the number of fibres that inform each direction."""

    def variances(self, spectrum: Array, mode: int) -> Array:
        """Those of the cells, given independent ones in the basis."""
        return self.diagonal(spectrum, mode)

    def scatter(self, array: Array, mode: int) -> Array:
        flat = array.reshape(-1, array.shape[mode], prod(array.shape[mode + 1 :]))
        return np.einsum("aib,aib->i", flat, flat)

    def contrasts(self) -> Array:
        """Each term's variance of a slice about the mean slice."""
        return self.spectra.mean(axis=1)


@dataclass(frozen=True, eq=False)
class Independent(Axis):
    """A long axis with no order. Its slices share a mean, and each has its own variances."""

    def to_basis(self, array: Array, mode: int) -> Array:
        return array

    from_basis = to_basis

    def diagonal(self, spectrum: Array, mode: int) -> Array:
        return spectrum

    def learned(self, scatters: Array, fibres: Array, empty: Array) -> Self:
        squares = scatters * self.spectra
        return replace(
            self, spectra=_shrunk(squares, fibres, squares.sum(axis=1)[:, None] / fibres.sum(axis=1)[:, None])
        )


@dataclass(frozen=True, eq=False)
class Stationary(Axis):
    """A long ordered axis, with a variance for each cosine wave."""

    def to_basis(self, array: Array, mode: int) -> Array:
        from scipy.fft import dct

        return dct(array, axis=mode, norm="ortho")

    def from_basis(self, array: Array, mode: int) -> Array:
        from scipy.fft import idct

        return idct(array, axis=mode, norm="ortho")

    def diagonal(self, spectrum: Array, mode: int) -> Array:
        return spectrum.mean(axis=mode, keepdims=True)

    def learned(self, scatters: Array, fibres: Array, empty: Array) -> Self:
        """Each wave is drawn towards those within a tenth of its frequency."""
        waves = np.arange(fibres.shape[1])
        reach = np.minimum(waves // 2, 2 + waves // 10)
        low, high = waves - reach, np.minimum(waves + reach + 1, len(waves))

        def nearby(items: Array) -> Array:
            sums = np.pad(items[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))  # from the small end
            return np.maximum(sums[:, low] - sums[:, high], items)

        squares = scatters * self.spectra
        return replace(self, spectra=_shrunk(squares, fibres, nearby(squares) / nearby(fibres)))

    def contrasts(self) -> Array:
        return self.spectra[:, 1:].mean(axis=1)


@dataclass(frozen=True, eq=False)
class Full(Axis):
    """A short axis. Each covariance has an inverse-Wishart prior, about a plain form that is learned too.

    That form is stationary if the axis is ordered, and else treats all slices alike.
    """

    basis: Array  # in rows; not orthogonal
    is_ordered: bool

    @cached_property
    def _single(self) -> Array:
        return self.basis.astype(np.float32)

    @cached_property
    def inverse(self) -> Array:
        return np.linalg.inv(self.basis)

    def to_basis(self, array: Array, mode: int) -> Array:
        return _product(array, self._single, mode)

    def from_basis(self, array: Array, mode: int) -> Array:
        return _product(array, self._single.T, mode)

    def diagonal(self, spectrum: Array, mode: int) -> Array:
        return mode_product(spectrum, self._single.T**2, mode)

    def variances(self, spectrum: Array, mode: int) -> Array:
        return mode_product(spectrum, (self.inverse**2).astype(np.float32), mode)

    def scatter(self, array: Array, mode: int) -> Array:
        flat = unfold(array, mode)
        return flat @ flat.T

    def learned(self, scatters: Array, fibres: Array, empty: Array) -> Self:
        waves, covariances = self.basis @ _cosines(len(self.basis)).T, []
        for spectrum, scatter, count, share in zip(self.spectra, scatters, fibres, _PRIOR_FIBRES, strict=True):
            precisions, prior = (1 / spectrum) @ waves**2, share * len(spectrum)
            if not self.is_ordered and len(spectrum) > 1:
                precisions[1:] = precisions[1:].mean()
            variances = 1 / precisions + _FLOOR * np.mean(1 / precisions)
            plain = waves * np.sqrt(variances)
            seen = scatter + np.diag(_FLOOR * scatter.diagonal())
            root = np.sqrt(spectrum)
            total = seen * np.outer(root, root) + prior * (plain @ plain.T)
            covariance = total / np.sqrt(np.outer(count + prior, count + prior))
            covariances.append(self._by_prior(covariance, empty, variances) if len(empty) else covariance)
        return self.rebased(*covariances)

    def _by_prior(self, covariance: Array, empty: Array, variances: Array) -> Array:
        """Empty slices follow the others as the plain form says. Else they would learn from their own draws."""
        cosines, own = _cosines(len(variances)), self.basis[:, empty]
        precision = cosines[:, empty].T / variances @ cosines
        spread = np.linalg.inv(precision[:, empty])
        follow = np.eye(len(variances)) - own @ spread @ precision @ self.inverse
        return follow @ covariance @ follow.T + own @ spread @ own.T

    def rebased(self, signal: Array, noise: Array) -> Self:
        """The axis with these covariances, which are given in its present basis."""
        whiten = np.linalg.inv(np.linalg.cholesky(noise))
        values, vectors = np.linalg.eigh(whiten @ signal @ whiten.T)
        basis = vectors.T @ whiten @ self.basis
        norms = np.linalg.norm(basis, axis=1)
        spectra = np.array([np.maximum(values, 1e-12 * values[-1]), np.ones(len(values))]) / norms**2
        return replace(self, spectra=spectra, basis=basis / norms[:, None])

    def contrasts(self) -> Array:
        return self.spectra @ self.inverse.var(axis=0, ddof=min(1, len(self.basis) - 1))


@dataclass(frozen=True, eq=False)
class Kronecker:
    axes: tuple[Axis, ...]

    @classmethod
    def initial(cls, shape: Shape, ordered: Sequence[int]) -> Self:
        axes = [_initial_axis(size, prod(shape) // size, n in ordered) for n, size in enumerate(shape)]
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
        even = np.maximum(sizes.prod(axis=0) * (growth**haste).clip(0.1, 10), _FLOOR**2) ** (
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


def is_short(size: int, fibres: int) -> bool:
    """Whether an axis has fibres enough for full covariances, and for their cost of its length cubed."""
    return size <= 32 or (size <= 300 and 2 * fibres >= size) or (size <= 1000 and fibres >= 2 * size)


def _initial_axis(size: int, fibres: int, is_ordered: bool) -> Axis:
    """Half of the variance is common to all slices. The rest decays over a tenth of an ordered axis."""
    signal = np.ones(size)
    if is_ordered:
        reach = size / 10 + 1
        signal = 2 * reach / (1 + (np.pi * reach / size * np.arange(size)) ** 2)
    short = is_short(size, fibres)
    if short or is_ordered:
        signal = signal / signal.mean() / 2 + size / 2 * (np.arange(size) == 0)
    spectra = np.array([signal, np.ones(size)])
    return Full(spectra, _cosines(size), is_ordered) if short else (Stationary if is_ordered else Independent)(spectra)


@lru_cache(8)
def _cosines(size: int) -> Array:
    waves = np.cos(np.outer(np.arange(size), np.arange(size) + 0.5) * np.pi / size)
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)


def _product(array: Array, matrix: Array, mode: int) -> Array:
    """A mode product, in slabs that threads can share if it is large."""
    if array.size * len(matrix) < _THREADED:
        return mode_product(array, matrix, mode)
    fibres = array.reshape(-1, len(matrix), prod(array.shape[mode + 1 :]))
    product, by_rows = np.empty_like(fibres), len(fibres) >= _SLABS

    def fill(span: slice) -> None:
        if by_rows and fibres.shape[2] == 1:
            np.matmul(fibres[span, :, 0], matrix.T, out=product[span, :, 0])
        elif by_rows:
            product[span] = mode_product(fibres[span], matrix, 1)
        else:
            np.matmul(matrix, fibres[:, :, span], out=product[:, :, span])

    length = fibres.shape[0 if by_rows else 2]
    parallel_map(fill, spans(0, length, -(-length // _SLABS)))
    return product.reshape(array.shape)


def _shrunk(squares: Array, fibres: Array, pooled: Array) -> Array:
    spectra = (squares + _PRIOR_CELLS * pooled) / (fibres + _PRIOR_CELLS)
    return spectra + _FLOOR**1.5 * spectra.mean(axis=1, keepdims=True) + 1e-30
