"""TenIPS, and the spectral start: TenIPS with the changes that make it work on few cells."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rankfill.compute.arrays import Array, left_vectors, mode_product, orthonormal, unfold
from rankfill.compute.progress import report
from rankfill.models import Family, Model
from rankfill.models.tucker import Tucker, TuckerFamily
from rankfill.observations.base import Observed, Unfoldable

_KRYLOV_BLOCKS = 3
_SPARE_VECTORS = 6
_CORE_ROW = 256
_EXACT_SHORT = 6  # exact vectors take this many times more products, so a whole Gram matrix pays for longer modes
_RESTARTS = 40
_SETTLED = 1e-6


class Spectrum(NamedTuple):
    values: Array  # largest first
    vectors: Array

    def top(self, count: int) -> "Spectrum":
        return Spectrum(self.values[:count], self.vectors[:, :count])


def spectrum(symmetric: Array) -> Spectrum:
    values, vectors = np.linalg.eigh(symmetric)
    return Spectrum(values[::-1], vectors[:, ::-1])


def hosvd(data: Unfoldable, ranks: Sequence[int], dtype: np.dtype[Any], *, diagonal: bool = True) -> Tucker:
    """The truncated higher-order SVD, with or without the diagonals of the Gram matrices."""
    short = [n for n, size in enumerate(data.shape) if _is_short(size, ranks[n], _EXACT_SHORT * data.short_mode)]
    short = [
        n for n in short if data.shape[n] ** 2 <= max(prod(data.shape) // 8, 1 << 20) or 4 * ranks[n] > data.shape[n]
    ]
    grams, bases = data.grams(short, dtype), []
    for mode, rank in enumerate(ranks):
        report(mode / len(ranks), f"axis {mode}")
        if (gram := grams.get(mode)) is None:
            bases.append(_settled_vectors(data, mode, rank, dtype, diagonal))
        else:
            bases.append(spectrum(gram if diagonal else gram - np.diag(gram.diagonal())).top(rank).vectors)
    return Tucker(tuple(bases), data.project([basis.astype(dtype) for basis in bases]))


def _settled_vectors(data: Unfoldable, mode: int, rank: int, dtype: np.dtype[Any], diagonal: bool) -> Array:
    """Restarted block Lanczos, until the energy that the leading vectors hold stops growing."""
    probes = np.random.default_rng(0).standard_normal((data.shape[mode], rank + _SPARE_VECTORS)).astype(dtype)
    block, squares = data.gram_product(mode, probes, diagonal=True)
    excess, energy = (not diagonal) * squares[:, None], -np.inf
    for _ in range(_RESTARTS):
        values, block = krylov(
            lambda v: data.gram_product(mode, v.astype(dtype))[0] - excess * v, block.astype(float), 4
        )
        if (
            values[:rank].sum() - energy
            <= _SETTLED * abs(values[rank - 1]) + 8 * np.finfo(dtype).eps * abs(values).sum()
        ):
            break
        energy = values[:rank].sum()
    return block[:, :rank]


def spectral_start(data: Observed, family: Family, dtype: np.dtype[Any], rng: np.random.Generator) -> Model:
    ranks, longest = _core_shape(family), int(np.argmax(data.shape))
    # The longest mode is left until the others are projected out: that is quicker, and far less noisy.
    deferred = data.shape[longest] * (prod(ranks) // ranks[longest] - ranks[longest]) <= max(data.count, 1 << 16)
    wanted = {mode: rank for mode, rank in enumerate(ranks) if not (deferred and mode == longest)}
    # A cell meets itself with probability p but another with p squared, so the diagonal is inflated.
    bases = {mode: found.vectors for mode, found in rough_spectra(data, wanted, 1 - data.density, dtype, rng).items()}
    core = data.project([bases[n].astype(dtype) if n in bases else None for n in range(len(ranks))]) / data.density
    if deferred:
        bases[longest] = left_vectors(unfold(core, longest))[:, : ranks[longest]]
        core = mode_product(core, bases[longest].T, longest)
    return family.from_tucker(Tucker(tuple(bases[n] for n in range(len(ranks))), core), rng)


def _core_shape(family: Family) -> list[int]:
    """The family's widths, cut down where projecting on them would cost much more than a sweep."""
    ranks = list(map(min, family.shape, family.widths))
    if not isinstance(family, TuckerFamily):
        while prod(ranks) // max(ranks) > max(_CORE_ROW, max(ranks) ** 2):
            ranks[int(np.argmax(ranks))] -= 1
    return [min(rank, prod(ranks) // rank) for rank in ranks]


def rough_spectra(
    data: Unfoldable, ranks: Mapping[int, int], noise: float, dtype: np.dtype[Any], rng: np.random.Generator
) -> dict[int, Spectrum]:
    """Estimates of the unfoldings' leading left singular vectors, given the share of the Gram diagonal that is noise.

    The values are the Gram matrix's, after its rows and columns are divided by the roots of their noise plus the
    mean diagonal. Without that, heavy slices would take the eigenvectors for themselves.
    """
    grams = data.grams([n for n, rank in ranks.items() if _is_short(data.shape[n], rank, data.short_mode)], dtype)

    def estimate(mode: int, rank: int) -> Spectrum:
        if (gram := grams.get(mode)) is None:
            probes = rng.standard_normal((data.shape[mode], rank + _SPARE_VECTORS)).astype(dtype)
            image, diagonal = data.gram_product(mode, probes, diagonal=True)
        else:
            diagonal = gram.diagonal()
        excess = noise * diagonal[:, None]
        spread = np.sqrt(excess + diagonal.mean() + 1e-30)

        def product(vectors: Array) -> Array:
            vectors = vectors / spread
            return (data.gram_product(mode, vectors.astype(dtype))[0] - excess * vectors) / spread

        if gram is None:
            found = krylov(product, (image - excess * probes) / spread, _KRYLOV_BLOCKS)
        else:
            found = spectrum((gram - np.diagflat(excess)) / spread / spread.T)
        return Spectrum(found.values[:rank], orthonormal(found.vectors[:, :rank] * spread)[0])

    return {mode: estimate(mode, rank) for mode, rank in ranks.items()}


def _is_short(size: int, rank: int, short: int) -> bool:
    return size <= max(short, (_KRYLOV_BLOCKS + 1) * (rank + _SPARE_VECTORS))


def krylov(product: Callable[[Array], Array], start: Array, steps: int) -> Spectrum:
    """The leading eigenpairs of a symmetric operator, by block Lanczos; as many as `start` has columns."""
    blocks, images = [orthonormal(start)[0]], []
    for step in range(steps):
        images.append(block := product(blocks[-1]))
        if step < steps - 1:
            for _ in range(2):  # once is not enough where the operator's range is already spanned
                block = orthonormal(block - sum(known @ (known.T @ block) for known in blocks))[0]
            blocks.append(block)
    basis = np.hstack(blocks)
    values, vectors = spectrum(basis.T @ np.hstack(images)).top(start.shape[1])
    return Spectrum(values, basis @ vectors)
