"""The CP model, a sum of outer products of vectors. A low-rank matrix is its case of order two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array, Shape, column_signs, left_vectors, orthonormal, unfold, unit_columns
from rankfill.models.base import Design, Family, Model, following, whole_numbers
from rankfill.models.tucker import Tucker

_CORE_STARTS = 4  # one start in ten confuses two components
_SMALL_RANK = 32
_CORE_SWEEPS = 8
_TRIM_SWEEPS = 4
_SMALL_CORE = 40_000


@dataclass(frozen=True, eq=False)
class CP(Model):
    def grid_design(self, mode: int) -> Array:
        return _khatri_rao(self.blocks[:mode] + self.blocks[mode + 1 :])

    def products(self, reduced: Array, used: int, mode: int) -> Array:
        before = [self.blocks[n] for n in range(mode) if n != used]
        after = [self.blocks[n] for n in range(mode + 1, len(self.blocks)) if n != used]
        rank, size = len(reduced), len(self.blocks[mode])
        if before:
            left = _khatri_rao(before)
            reduced = left[:, None, :] @ reduced.reshape(rank, left.shape[1], -1)
        if after:
            reduced = reduced.reshape(rank, size, -1) @ _khatri_rao(after)[:, :, None]
        return reduced.reshape(rank, size).T

    def cell_design(self, mode: int) -> Design:
        from rankfill.models.rows import Lookup

        others = following(mode, len(self.blocks))
        return Lookup([self.blocks[n] for n in others], range(len(others)))

    def derivatives(self, rows: Sequence[Array]) -> list[Array]:
        return [reduce(np.multiply, [*rows[:mode], *rows[mode + 1 :]]) for mode in range(len(rows))]

    def design_moment(self, mode: int, moments: Sequence[Array]) -> Array:
        return reduce(np.multiply, [moment for n, moment in enumerate(moments) if n != mode])

    def canonical(self) -> Self:
        if len(self.blocks) == 2:
            return replace(self, blocks=singular_form(*self.blocks))
        return self.rescaled()

    def rescaled(self) -> Self:
        norms, units = zip(*map(unit_columns, self.blocks[1:]), strict=True)
        return replace(self, blocks=(self.blocks[0] * np.prod(norms, axis=0), *units))

    def made_nonnegative(self, modes: Sequence[int]) -> Self:
        """Each component is turned so that its columns are mostly positive, and then loses its signs."""
        blocks = list(self.blocks)
        free = [mode for mode in range(len(blocks)) if mode not in modes]
        for mode in modes:
            if free:
                blocks[free[0]] = blocks[free[0]] * np.where((blocks[mode] ** 3).sum(axis=0) < 0, -1, 1)
            blocks[mode] = np.abs(blocks[mode])
        return replace(self, blocks=tuple(blocks))

    def factors(self, scale: float) -> tuple[Array, list[Array]]:
        return self.canonical()._exported(scale, signed_mode=0)

    def nonnegative_factors(self, scale: float, modes: Sequence[int]) -> tuple[Array, list[Array]]:
        free = [mode for mode in range(len(self.blocks)) if mode not in modes]
        return self.rescaled()._exported(scale, signed_mode=min(free, default=0))

    def _exported(self, scale: float, signed_mode: int) -> tuple[Array, list[Array]]:
        """Each column's largest item is made positive, and one mode takes up the signs."""
        weights, first = unit_columns(self.blocks[0])
        blocks = [first, *self.blocks[1:]]
        signs = [column_signs(block) for block in blocks]
        signs[signed_mode] = signs[signed_mode] * np.prod(signs, axis=0)
        order = self._order(weights)
        return scale * weights[order], [(block * sign)[:, order] for block, sign in zip(blocks, signs, strict=True)]

    def _order(self, weights: Array) -> Array:
        return np.argsort(-weights, kind="stable")


@dataclass(frozen=True)
class CPFamily(Family):
    name = "cp"
    can_be_nonnegative = True
    rank: int

    @classmethod
    def checked(cls, shape: Shape, rank: Any) -> Self:
        family = cls.of_size(shape, wanted := whole_numbers("rank", rank, 1, "one positive integer")[0])
        if family.rank < wanted:
            raise ValueError(f"rank={rank} is more than the shape {shape} can have; use at most {family.rank}.")
        return family

    @classmethod
    def of_size(cls, shape: Shape, size: int) -> Self:
        return cls(shape, min(size, prod(shape) // max(shape)))

    @property
    def dimension(self) -> int:
        long = [size for size in self.shape if size > 1]
        redundant = self.rank if len(long) == 2 else len(long) - 1
        return min(self.rank * (sum(long) - redundant), prod(self.shape))

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.rank,) * len(self.shape)

    @property
    def can_diverge(self) -> bool:
        return self.rank > 1 and sum(size > 1 for size in self.shape) > 2

    def random(self, rng: np.random.Generator) -> CP:
        return CP(tuple(rng.standard_normal((size, self.rank)) for size in self.shape))

    def from_tucker(self, tucker: Tucker, rng: np.random.Generator) -> Model:
        small = _decompose(tucker.core, self.rank, rng)
        return CP(tuple(map(np.matmul, tucker.blocks, small.blocks)))

    def reduced(self) -> Family:
        return self.of_size(self.shape, self.rank)

    def widened(self, surplus: int) -> Family:
        return self.of_size(self.shape, self.rank + surplus)

    def around(self, narrow: CP, error: float, rng: np.random.Generator) -> Model:
        count = self.rank - narrow.blocks[0].shape[1]
        first, *others = (rng.standard_normal((size, count)) for size in self.shape)
        first *= 0.3 * (error / max(count, 1)) ** 0.5
        return CP(tuple(map(np.hstack, zip(narrow.blocks, (first, *others), strict=True))))

    def trim(self, wide: CP) -> Model:
        """The closer of two guesses: the components that matter most, or those of the array's compressed core."""
        wide = wide.canonical()
        guesses = [_without_weakest(wide, self.rank)]
        if not self.can_diverge:
            return guesses[0]
        if self.rank <= sorted(self.shape)[-2] and self.rank ** len(self.shape) <= _SMALL_CORE:
            guesses.append(_from_core(wide, self.rank))
        return max((_drawn_to(wide, guess) for guess in guesses), key=lambda found: found[0])[1]


@dataclass(frozen=True)
class MatrixFamily(CPFamily):
    name = "matrix"

    @classmethod
    def of_size(cls, shape: Shape, size: int) -> Self:
        if len(shape) != 2:
            raise ValueError(f"model='matrix' needs two axes, but the shape is {shape}; use 'cp', 'tucker' or 'tt'.")
        return super().of_size(shape, size)


def _without_weakest(model: CP, rank: int) -> CP:
    """Drop, one at a time, the component that the others can best stand in for by changes to one block."""
    blocks = list(model.blocks)
    while (width := blocks[0].shape[1]) > rank:
        grams = [block.T @ block for block in blocks]
        inverses = [np.linalg.inv(_damped(model.design_moment(mode, grams), 1e-9)) for mode in range(len(blocks))]
        costs = [gram.diagonal() / inverse.diagonal() for gram, inverse in zip(grams, inverses, strict=True)]
        mode, k = divmod(int(np.argmin(costs)), width)
        blocks[mode] = blocks[mode] - np.outer(blocks[mode][:, k], inverses[mode][k] / inverses[mode][k, k])
        blocks = [np.delete(block, k, axis=1) for block in blocks]
    return CP(tuple(blocks))


def _from_core(model: CP, rank: int) -> CP:
    """Jennrich's algorithm on the truncated higher-order SVD. It is exact if the array has this rank."""
    grams = [block.T @ block for block in model.blocks]
    bases = []
    for mode, block in enumerate(model.blocks):
        root = np.linalg.cholesky(_damped(model.design_moment(mode, grams), 1e-12))
        bases.append(left_vectors(block @ root)[:, :rank])
    core = CP(tuple(basis.T @ block for basis, block in zip(bases, model.blocks, strict=True))).dense()
    second, first = np.argsort(core.shape, kind="stable")[-2:].tolist()
    rng = np.random.default_rng(0)
    small = _jennrich(core, first, second, CP(tuple(rng.standard_normal((n, rank)) for n in core.shape)), rng)
    for mode in sorted({*range(core.ndim)} - {first, second}) * 2:
        design = small.grid_design(mode)
        block = np.linalg.solve(_damped(design @ design.T, 1e-9), design @ unfold(core, mode).T).T
        small = small.with_block(mode, block)
    return CP(tuple(map(np.matmul, bases, small.blocks)))


def _drawn_to(target: CP, model: CP) -> tuple[float, CP]:
    """Some alternating least squares on another CP model: the squared norm that is then explained, and the model."""
    grams = [block.T @ block for block in model.blocks]
    overlaps = [wide.T @ block for wide, block in zip(target.blocks, model.blocks, strict=True)]
    for mode in [*range(len(grams))] * _TRIM_SWEEPS:
        right = target.blocks[mode] @ model.design_moment(mode, overlaps)
        block = right @ np.linalg.inv(_damped(model.design_moment(mode, grams), 1e-9))
        model = model.with_block(mode, block)
        grams[mode] = block.T @ block
        overlaps[mode] = target.blocks[mode].T @ block
    return float(np.vdot(block, right)), model


def _damped(gram: Array, share: float) -> Array:
    diagonal = gram.diagonal()
    return gram + np.diag(share * (diagonal + 1e-12 * diagonal.max()) + 1e-100)


def _khatri_rao(blocks: Sequence[Array]) -> Array:
    """A row for each component, with the outer product of its columns."""
    rows = [np.ascontiguousarray(block.T) for block in reversed(blocks)]
    return reduce(lambda right, left: (left[:, :, None] * right[:, None]).reshape(len(left), -1), rows)


def singular_form(left: Array, right: Array) -> tuple[Array, Array]:
    """The factors U S and V of the singular value decomposition of ``left @ right.T``."""
    basis, triangle = orthonormal(right)
    left = left @ triangle.T
    rotation = np.linalg.svd(orthonormal(left)[1])[2].T
    return left @ rotation, basis @ rotation


def _decompose(core: Array, rank: int, rng: np.random.Generator) -> CP:
    """A CP model of a small array with no gaps."""
    if core.ndim == 2:
        return CP((core @ np.eye(core.shape[1], rank), np.eye(core.shape[1], rank)))
    unfolded, modes = [unfold(core, mode) for mode in range(core.ndim)], np.argsort(core.shape, kind="stable").tolist()

    def improved(model: CP, sweeps: int) -> tuple[float, CP]:
        """The squared norm that the model explains after some sweeps, and the model."""
        grams = [block.T @ block for block in model.blocks]
        for mode in modes * sweeps:
            gram = model.design_moment(mode, grams)
            gram = gram + (1e-3 * gram.trace() / rank + 1e-30) * np.eye(rank)  # keeps components from diverging
            right = model.grid_design(mode) @ unfolded[mode].T
            block = np.linalg.solve(gram, right).T
            model, grams[mode] = model.with_block(mode, block), block.T @ block
        return float(np.vdot(block, right.T)), model

    def start() -> CP:
        model = CP(tuple(rng.standard_normal((size, rank)) for size in core.shape))
        return _jennrich(core, modes[-2], modes[-1], model, rng) if core.shape[modes[-2]] == rank else model

    starts = [improved(start(), 2) for _ in range(_CORE_STARTS if rank <= _SMALL_RANK else 1)]
    return improved(max(starts, key=lambda found: found[0])[1], _CORE_SWEEPS)[1]


def _jennrich(core: Array, first: int, second: int, model: CP, rng: np.random.Generator) -> CP:
    """Two blocks from the eigenvectors of a pair of random mixtures of slices: exact where there is no noise."""
    rank = core.shape[first]
    slices = np.moveaxis(core, (first, second), (0, 1)).reshape(rank, rank, -1)
    one, other = np.moveaxis(slices @ rng.standard_normal((slices.shape[2], 2)), 2, 0)
    values, vectors = np.linalg.eig(one @ np.linalg.pinv(other))
    block = np.where(values.imag < 0, vectors.imag, vectors.real)  # a conjugate pair spans a real plane
    rest = (np.linalg.pinv(block) @ slices.reshape(rank, -1)).reshape(rank, rank, -1)
    leading = np.linalg.eigh(rest @ rest.mT)[1][:, :, -1]
    return model.with_block(first, block).with_block(second, leading.T)
