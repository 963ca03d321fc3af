"""The spectral start: TenIPS, with the changes that make it work on few cells."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, left_vectors, mode_product, orthonormal, top_vectors, unfold
from rankfill.models import Family, Model
from rankfill.models.tucker import Tucker, TuckerFamily
from rankfill.observations.base import Observed

_KRYLOV_BLOCKS = 3
_SPARE_VECTORS = 6
_CORE_ROW = 256


def spectral_start(data: Observed, family: Family, dtype: np.dtype[Any], rng: np.random.Generator) -> Model:
    ranks, longest = _core_shape(family), int(np.argmax(data.shape))
    # The longest mode is left until the others are projected out: that is quicker, and far less noisy.
    deferred = data.shape[longest] * (prod(ranks) // ranks[longest] - ranks[longest]) <= max(data.count, 1 << 16)
    bases = [
        None if deferred and mode == longest else _leading_basis(data, mode, rank, dtype, rng)
        for mode, rank in enumerate(ranks)
    ]
    core = data.project([None if basis is None else basis.astype(dtype) for basis in bases]) / data.density
    if deferred:
        basis = bases[longest] = left_vectors(unfold(core, longest))[:, : ranks[longest]]
        core = mode_product(core, basis.T, longest)
    return family.from_tucker(Tucker(tuple(basis for basis in bases if basis is not None), core), rng)


def _core_shape(family: Family) -> list[int]:
    """The family's widths, cut down where projecting on them would cost much more than a sweep."""
    ranks = list(map(min, family.shape, family.widths))
    if not isinstance(family, TuckerFamily):
        while prod(ranks) // max(ranks) > max(_CORE_ROW, max(ranks) ** 2):
            ranks[int(np.argmax(ranks))] -= 1
    return [min(rank, prod(ranks) // rank) for rank in ranks]


def _leading_basis(data: Observed, mode: int, rank: int, dtype: np.dtype[Any], rng: np.random.Generator) -> Array:
    """An estimate of the leading left singular vectors that the unfolding would have with no gaps."""
    size = data.shape[mode]
    if rank == size:
        return np.eye(size)
    if short := size <= max(data.short_mode, (_KRYLOV_BLOCKS + 1) * (rank + _SPARE_VECTORS)):
        diagonal = (gram := data.gram(mode, dtype)).diagonal()
    else:
        probes = rng.standard_normal((size, rank + _SPARE_VECTORS)).astype(dtype)
        image, diagonal = data.gram_product(mode, probes, diagonal=True)
    # A cell meets itself with probability p but another with p squared, so the diagonal is inflated.
    excess = (1 - data.density) * diagonal[:, None]
    # Heavy slices are noisier, and would take the eigenvectors for themselves.
    spread = np.sqrt(excess + diagonal.mean() + 1e-30)
    if short:
        vectors = top_vectors((gram - np.diagflat(excess)) / spread / spread.T, rank)
    else:

        def product(vectors: Array) -> Array:
            vectors = vectors / spread
            return np.asarray((data.gram_product(mode, vectors.astype(dtype))[0] - excess * vectors) / spread)

        vectors = krylov_vectors(product, (image - excess * probes) / spread, _KRYLOV_BLOCKS)[:, :rank]
    return orthonormal(vectors * spread)[0]


def krylov_vectors(product: Callable[[Array], Array], start: Array, steps: int) -> Array:
    """The leading eigenvectors of a symmetric operator, by block Lanczos; as many as `start` has columns."""
    blocks, images = [orthonormal(start)[0]], []
    for step in range(steps):
        images.append(block := product(blocks[-1]))
        if step < steps - 1:
            for _ in range(2):  # once is not enough where the operator's range is already spanned
                block = orthonormal(block - sum(known @ (known.T @ block) for known in blocks))[0]
            blocks.append(block)
    basis = np.hstack(blocks)
    return np.matmul(basis, top_vectors(basis.T @ np.hstack(images), start.shape[1]))
