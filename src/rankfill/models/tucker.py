"""The Tucker model: a small core, multiplied by a matrix in each mode."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from operator import index as as_integer
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import (
    Array,
    Shape,
    column_signs,
    left_vectors,
    mode_product,
    mode_products,
    nonnegative_basis,
    orthonormal,
    unfold,
    unit_columns,
)
from rankfill.models.base import Design, Family, Model, following, row_kronecker, whole_numbers

_TABLE = 1 << 20  # the most items in a table of partial products


@dataclass(frozen=True, eq=False)
class Tucker(Model):
    core: Array

    def grid_design(self, mode: int) -> Array:
        design = np.moveaxis(self.core, mode, 0)
        for axis, block in enumerate(self.blocks[:mode] + self.blocks[mode + 1 :], start=1):
            design = mode_product(design, block, axis)
        return design.reshape(len(design), -1)

    def cell_design(self, mode: int) -> Design:
        from rankfill.models.rows import Transform, kronecker_lookup

        others = following(mode, len(self.blocks))
        blocks, columns = [self.blocks[n] for n in others], list(range(len(others)))
        core, width = self.core.transpose(*others, mode), self.core.shape[mode]
        # Multiplying one block into the core beforehand divides each cell's work by that block's rank.
        column = min(columns, key=lambda n: len(blocks[n]) / blocks[n].shape[1])
        if len(others) == 1 or len(blocks[column]) * core.size > _TABLE * core.shape[column]:
            matrices, key = core.reshape(1, -1, width), None
        else:
            table = mode_product(np.moveaxis(core, column, 0), blocks.pop(column), 0)
            matrices, key = table.reshape(len(table), -1, width), columns.pop(column)
        lookup, transform = kronecker_lookup(blocks, columns), Transform(matrices, key)
        return lambda index: transform(lookup(index), index)

    def derivatives(self, rows: Sequence[Array]) -> list[Array]:
        others = [reduce(row_kronecker, [*rows[:mode], *rows[mode + 1 :]]) for mode in range(len(rows))]
        return [*(other @ unfold(self.core, n).T for n, other in enumerate(others)), row_kronecker(rows[0], others[0])]

    def design_moment(self, mode: int, moments: Sequence[Array]) -> Array:
        weighted = self.core
        for n in following(mode, len(moments)):
            weighted = mode_product(weighted, moments[n], n)
        return np.matmul(unfold(weighted, mode), unfold(self.core, mode).T)

    def orthogonal(self) -> Self:
        """The higher-order singular value decomposition: orthonormal blocks, the strongest column first."""
        bases, triangles = zip(*map(orthonormal, self.blocks), strict=True)
        core = mode_products(self.core, triangles)
        turns = [left_vectors(unfold(core, mode)) for mode in range(core.ndim)]
        return replace(self, blocks=tuple(map(np.matmul, bases, turns)), core=mode_products(core, [t.T for t in turns]))

    def leading(self, ranks: Sequence[int]) -> Self:
        blocks = tuple(block[:, :r] for block, r in zip(self.blocks, ranks, strict=True))
        return replace(self, blocks=blocks, core=self.core[tuple(map(slice, ranks))])

    def canonical(self) -> Self:
        model = self.orthogonal()
        # The core's rows are made orthonormal, so that they stay in use even where the array is zero.
        rows, triangle = orthonormal(unfold(model.core, 0).T)
        return replace(model.with_block(0, model.blocks[0] @ triangle.T), core=rows.T.reshape(model.core.shape))

    def rescaled(self) -> Self:
        norms, units = zip(*map(unit_columns, self.blocks), strict=True)
        return replace(self, blocks=units, core=self.core * reduce(np.multiply.outer, norms))

    def products(self, reduced: Array, used: int, mode: int) -> Array:
        array = np.moveaxis(reduced, 0, used)
        for other in sorted({*range(array.ndim)} - {used, mode}, key=lambda n: self.core.shape[n] / self.shape[n]):
            array = mode_product(array, self.blocks[other].T, other)
        return unfold(array, mode) @ unfold(self.core, mode).T

    def made_nonnegative(self, modes: Sequence[int]) -> Self:
        """Each block gives way to a non-negative one of nearly the same span, and the core follows."""
        blocks, core = list(self.blocks), self.core
        for mode in modes:
            if (blocks[mode] < 0).any():
                corners = nonnegative_basis(blocks[mode])
                core = mode_product(core, np.linalg.pinv(corners) @ blocks[mode], mode)
                blocks[mode] = corners
        if len(modes) == len(blocks):
            core = np.maximum(core, 0.1 * np.abs(core))
        return replace(self, blocks=tuple(blocks), core=core)

    def factors(self, scale: float) -> tuple[Array, list[Array]]:
        return self.orthogonal()._exported(scale)

    def nonnegative_factors(self, scale: float, modes: Sequence[int]) -> tuple[Array, list[Array]]:
        model = self.rescaled()
        orders = [
            np.argsort(-np.linalg.norm(unfold(model.core, n), axis=1), kind="stable") for n in range(self.core.ndim)
        ]
        blocks = tuple(block[:, order] for block, order in zip(model.blocks, orders, strict=True))
        return replace(self, blocks=blocks, core=model.core[np.ix_(*orders)])._exported(scale)

    def _exported(self, scale: float) -> tuple[Array, list[Array]]:
        signs = [column_signs(block) for block in self.blocks]
        return mode_products(scale * self.core, list(map(np.diag, signs))), list(map(np.multiply, self.blocks, signs))


@dataclass(frozen=True)
class TuckerFamily(Family):
    """Leaving the first modes whole is the same as merging them into one mode of full rank."""

    name = "tucker"
    option = "split"
    can_be_nonnegative = True
    rank: tuple[int, ...]
    whole: Shape = ()

    @classmethod
    def checked(cls, shape: Shape, rank: Any, split: Any = 0) -> Self:
        family = cls.of_size(shape, 1, split)
        count = len(shape) - split
        wanted = whole_numbers("rank", rank, count, f"{count} positive integers, one for each compressed axis")
        family = family.capped(wanted)
        if family.rank != wanted:
            raise ValueError(
                f"rank={rank} is impossible for the shape {shape}: no Tucker rank can exceed its axis's length, or "
                f"the product of the other ranks. The nearest possible is {family.rank}."
            )
        return family

    @classmethod
    def of_size(cls, shape: Shape, size: int, split: Any = 0) -> Self:
        if not 0 <= as_integer(split) < len(shape):
            raise ValueError(f"split={split} must be between 0 and {len(shape) - 1} for the shape {shape}.")
        merged = (prod(shape[:split]), *shape[split:]) if split else shape
        return cls(merged, (), shape[:split]).capped((size,) * (len(shape) - split))

    def capped(self, rank: tuple[int, ...]) -> Self:
        ranks = list(map(min, self.shape, (self.shape[0], *rank) if self.whole else rank))
        ranks = [min(r, prod(ranks) // r) for r in ranks]  # only the largest can be too large
        return replace(self, rank=tuple(ranks[bool(self.whole) :]))

    @property
    def widths(self) -> tuple[int, ...]:
        return (min(self.shape[0], prod(self.rank)), *self.rank) if self.whole else self.rank

    @property
    def dimension(self) -> int:
        return prod(self.widths) + sum(r * (size - r) for size, r in zip(self.shape, self.widths, strict=True))

    def random(self, rng: np.random.Generator) -> Model:
        blocks = tuple(map(rng.standard_normal, zip(self.shape, self.widths, strict=True)))
        return Tucker(blocks, rng.standard_normal(self.widths))

    def from_tucker(self, tucker: Tucker, rng: np.random.Generator) -> Model:
        return tucker

    def reduced(self) -> Family:
        return self.capped(self.rank)

    def widened(self, surplus: int) -> Family:
        return self.capped(tuple(r + (surplus + 1) // 2 for r in self.rank))

    def trim(self, wide: Tucker) -> Model:
        return wide.orthogonal().leading(self.widths)

    def export(self, model: Model, scale: float) -> tuple[Array, list[Array]]:
        core, blocks = model.factors(scale)
        if not self.whole:
            return core, blocks
        return mode_product(core, blocks[0], 0).reshape(*self.whole, *self.rank), blocks[1:]
