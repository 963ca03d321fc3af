"""The two covariances of a Kronecker model along one axis, in three forms."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod
from typing import Self

import numpy as np

from rankfill.compute.arrays import Array, mode_product, unfold
from rankfill.compute.threads import parallel_map, spans

_PRIOR_FIBRES = (3.0, 10.0)  # for each slice, how many fibres the plain form counts as: in the signal, in the noise
_PRIOR_CELLS = 10.0
_FLOOR = 1e-6  # the least variance in any direction, over the mean
_THREADED = 2e7  # products
_SLABS = 4


@dataclass(frozen=True, eq=False)
class AxisCovariance(ABC):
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

    def wave_variances(self) -> Array:
        """Each term's variance of each cosine wave, on an ordered axis."""
        return self.spectra


@dataclass(frozen=True, eq=False)
class Independent(AxisCovariance):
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
class Stationary(AxisCovariance):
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
class Full(AxisCovariance):
    """A short axis. Each covariance has an inverse-Wishart prior, about a plain form that is learned too.

    That form has a variance for each of some `waves`: cosines if the axis is ordered, and smooth functions of the
    covariates if it has any. With no waves, it treats all slices alike.
    """

    basis: Array  # in rows; not orthogonal
    waves: Array | None  # in rows; orthonormal, with the constant first

    @property
    def _waves(self) -> Array:
        return cosines(len(self.basis)) if self.waves is None else self.waves

    def wave_variances(self) -> Array:
        return self.spectra @ ((self._waves @ self.inverse) ** 2).T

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
        waves, covariances = self.basis @ self._waves.T, []
        for spectrum, scatter, count, share in zip(self.spectra, scatters, fibres, _PRIOR_FIBRES, strict=True):
            precisions, prior = (1 / spectrum) @ waves**2, share * len(spectrum)
            if self.waves is None and len(spectrum) > 1:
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
        own = self.basis[:, empty]
        precision = self._waves[:, empty].T / variances @ self._waves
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


def is_short(size: int, fibres: int) -> bool:
    """Whether an axis has fibres enough for full covariances, and for their cost of its length cubed."""
    return size <= 32 or (size <= 300 and 2 * fibres >= size) or (size <= 1000 and fibres >= 2 * size)


def initial_axis(size: int, fibres: int, is_ordered: bool, covariates: Array | None = None) -> AxisCovariance:
    """Half of the variance is common to all slices. The rest decays over a tenth of an ordered axis."""
    signal = np.ones(size)
    short = is_short(size, fibres)
    if is_ordered or (short and covariates is not None):
        reach = size / 10 + 1
        signal = 2 * reach / (1 + (np.pi * reach / size * np.arange(size)) ** 2)
    if short or is_ordered:
        signal = signal / signal.mean() / 2 + size / 2 * (np.arange(size) == 0)
    spectra = np.array([signal, np.ones(size)])
    if not short:
        return Stationary(spectra) if is_ordered else Independent(spectra)
    if covariates is not None and not is_ordered:
        waves = _smooth_functions(covariates)
        return Full(spectra, waves, waves)
    return Full(spectra, cosines(size), cosines(size) if is_ordered else None)


def _smooth_functions(covariates: Array) -> Array:
    """The eigenvectors of an exponential kernel on the covariates, from the smoothest."""
    squares = np.sum(covariates**2, axis=1)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * covariates @ covariates.T, 0))
    constant = 1e3  # makes the first of them the mean
    return np.linalg.eigh(np.exp(-distances / (distances.mean() + 1e-12)) + constant)[1].T[::-1].copy()


@lru_cache(8)
def cosines(size: int) -> Array:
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
