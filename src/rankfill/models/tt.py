"""The tensor-train model: a cell is a product of matrices, one for each of its coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array, Shape, column_signs, left_vectors, orthonormal
from rankfill.models.base import Design, Family, Model, following, row_kronecker, whole_numbers
from rankfill.models.tucker import Tucker


@dataclass(frozen=True, eq=False)
class Train(Model):
    """A row of block n is a matrix of shape ``bonds[n : n + 2]``, flattened."""

    bonds: tuple[int, ...] = ()

    @classmethod
    def of(cls, cars: Sequence[Array]) -> Self:
        blocks = tuple(car.transpose(1, 0, 2).reshape(car.shape[1], -1) for car in cars)
        return cls(blocks, bonds=(*map(len, cars), 1))

    @property
    def cars(self) -> list[Array]:
        """The blocks with the axes (bond before, slice, bond after)."""
        pairs = zip(self.blocks, pairwise(self.bonds), strict=True)
        return [block.reshape(-1, *bonds).transpose(1, 0, 2) for block, bonds in pairs]

    def grid_design(self, mode: int) -> Array:
        cars = self.cars
        left = right = np.ones((1, 1), self.dtype)
        for car in cars[:mode]:
            left = (left @ car.reshape(len(car), -1)).reshape(-1, car.shape[2])
        for car in cars[:mode:-1]:
            right = (car.reshape(-1, car.shape[2]) @ right).reshape(len(car), -1)
        design = np.multiply(left.T[:, None, :, None], right[None, :, None, :], order="C")
        return design.reshape(self.blocks[mode].shape[1], -1)

    def cell_design(self, mode: int) -> Design:
        from rankfill.models.rows import chain, kronecker

        cars, order = self.cars, len(self.blocks)
        column = {n: k for k, n in enumerate(following(mode, order))}
        sides = [
            [(cars[n].transpose(1, 0, 2), column[n]) for n in range(mode)],
            [(cars[n].transpose(1, 2, 0), column[n]) for n in range(order - 1, mode, -1)],
        ]
        if not all(sides):
            return chain(sides[0] or sides[1])
        left, right = map(chain, sides)
        return lambda index: kronecker(left(index), self.bonds[mode], right(index), self.bonds[mode + 1])

    def derivatives(self, rows: Sequence[Array]) -> list[Array]:
        matrices = [row.reshape(len(row), *bonds) for row, bonds in zip(rows, pairwise(self.bonds), strict=True)]
        one = np.ones((len(rows[0]), 1, 1), self.dtype)
        lefts = accumulate(matrices[:-1], np.matmul, initial=one)
        rights = list(accumulate(matrices[:0:-1], lambda right, matrix: matrix @ right, initial=one))
        return [row_kronecker(left[:, 0], right[:, :, 0]) for left, right in zip(lefts, rights[::-1], strict=True)]

    def design_moment(self, mode: int, moments: Sequence[Array]) -> Array:
        squares = [moment.reshape(bonds * 2) for moment, bonds in zip(moments, pairwise(self.bonds), strict=True)]
        left = right = np.ones((1, 1))
        for square in squares[:mode]:
            left = np.einsum("ac,abcd->bd", left, square)
        for square in squares[:mode:-1]:
            right = np.einsum("abcd,bd->ac", square, right)
        return np.reshape(left[:, None, :, None] * right[None, :, None, :], moments[mode].shape)

    def rounded(self, bonds: Sequence[int]) -> Self:
        """The tensor-train singular value decomposition, cut to `bonds`. Its scale is in the first block."""
        cars = self.cars
        for n in range(len(cars) - 1):
            basis, triangle = orthonormal(cars[n].reshape(-1, cars[n].shape[2]))
            cars[n], cars[n + 1] = basis.reshape(*cars[n].shape[:2], -1), np.tensordot(triangle, cars[n + 1], 1)
        for n in range(len(cars) - 1, 0, -1):
            flat = cars[n].reshape(len(cars[n]), -1)
            rows = left_vectors(flat.T)[:, : bonds[n]]
            rows = rows * column_signs(rows)
            cars[n - 1], cars[n] = cars[n - 1] @ (flat @ rows), rows.T.reshape(-1, *cars[n].shape[1:])
        return self.of(cars)

    def canonical(self) -> Self:
        return self.rounded(self.bonds)

    def factors(self, scale: float) -> list[Array]:
        first, *others = self.canonical().cars
        return [np.ascontiguousarray(car) for car in (scale * first, *others)]


@dataclass(frozen=True)
class TrainFamily(Family):
    name = "tt"
    rank: tuple[int, ...]

    @classmethod
    def checked(cls, shape: Shape, rank: Any) -> Self:
        count = len(shape) - 1
        if np.shape(rank) == (count + 2,) and rank[0] == rank[-1] == 1:  # as TensorLy writes it
            rank = rank[1:-1]
        wanted = whole_numbers("rank", rank, count, f"{count} positive integers, one between each two axes")
        family = cls(shape, wanted).reduced()
        if family.rank != wanted:
            raise ValueError(
                f"rank={rank} is impossible for the shape {shape}: no tensor-train rank can exceed its neighbour "
                f"times the length of the axis between them. The nearest possible is {family.rank}."
            )
        return family

    @classmethod
    def of_size(cls, shape: Shape, size: int) -> Self:
        return cls(shape, (size,) * (len(shape) - 1)).reduced()

    def reduced(self) -> Self:
        bonds = list(self.bonds)
        for n in range(1, len(self.shape)):
            bonds[n] = min(bonds[n], bonds[n - 1] * self.shape[n - 1])
        for n in range(len(self.shape) - 1, 0, -1):
            bonds[n] = min(bonds[n], bonds[n + 1] * self.shape[n])
        return replace(self, rank=tuple(bonds[1:-1]))

    @property
    def bonds(self) -> tuple[int, ...]:
        return (1, *self.rank, 1)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(before * after for before, after in pairwise(self.bonds))

    @property
    def dimension(self) -> int:
        return sum(n * width for n, width in zip(self.shape, self.widths, strict=True)) - sum(r * r for r in self.rank)

    def random(self, rng: np.random.Generator) -> Train:
        return Train(tuple(map(rng.standard_normal, zip(self.shape, self.widths, strict=True))), bonds=self.bonds)

    def from_tucker(self, tucker: Tucker, rng: np.random.Generator) -> Model:
        # Faint random cars supply the directions that a small core lacks.
        cars = [1e-3 * car / np.linalg.norm(car) for car in self.random(rng).cars]
        rest = tucker.core.reshape(1, -1)
        for car, basis in zip(cars, tucker.blocks, strict=True):
            before, rest = len(rest), rest.reshape(len(rest) * basis.shape[1], -1)
            if car is cars[-1]:
                car *= np.linalg.norm(rest)
                small = rest
            else:
                small = left_vectors(rest)[:, : car.shape[2]]
                rest = small.T @ rest
            car[:before, :, : small.shape[1]] += basis @ small.reshape(before, basis.shape[1], -1)
        return Train.of(cars)

    def widened(self, surplus: int) -> Family:
        return replace(self, rank=tuple(r + (surplus + 1) // 2 for r in self.rank)).reduced()

    def trim(self, wide: Train) -> Model:
        return wide.rounded(self.bonds)
