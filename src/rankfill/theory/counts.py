"""What Conditions A and B count in each model, as printed.

A set of slices is an integer with a bit for each slice that Condition B counts.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.models import Family
from rankfill.models.cp import CPFamily
from rankfill.models.multiview import MultiViewFamily
from rankfill.models.tt import TrainFamily
from rankfill.models.tucker import TuckerFamily


class Quota(NamedTuple):
    """Each of these slices of an axis reserves `cells` of its observed cells for the base."""

    axis: int
    slices: range
    cells: int


class Counts(ABC):
    leading: Shape  # the axes that a constraint keeps; the others name its slice
    sizes: Shape  # Condition B counts the slices touched in groups of these sizes
    quotas: list[Quota]
    needed: int  # K
    is_matroid = False  # whether the sets of constraints that pass are a matroid's independent sets

    @property
    def base_size(self) -> int:
        return sum(len(quota.slices) * quota.cells for quota in self.quotas)

    @abstractmethod
    def allowance(self, sets: Array) -> Array:
        """b: the most constraints that may lie within each set of slices. It never falls as a set grows."""

    def touched(self, cells: Array) -> Array:
        """The set of slices that each cell lies in."""
        return np.left_shift(1, cells[:, : len(self.sizes)] + self._starts).sum(axis=1)

    @property
    def _starts(self) -> list[int]:
        return [0, *accumulate(self.sizes[:-1])]

    def _groups(self, sets: Array) -> Iterator[Array]:
        return ((sets >> start) % (1 << size) for start, size in zip(self._starts, self.sizes, strict=True))


class CPCounts(Counts):
    """At order two these are the matrix's counts."""

    def __init__(self, family: CPFamily) -> None:
        self.rank, self.spare = family.rank, len(family.shape) - 2
        self.leading = self.sizes = family.shape[:-1]
        self.quotas = [Quota(-1, range(family.shape[-1]), self.rank)]
        self.needed = self.rank * (sum(self.sizes) - self.rank - self.spare)
        self.is_matroid = self.spare == 0  # r (f - r) is then modular on sets of more than r rows

    def allowance(self, sets: Array) -> Array:
        f = np.array([_size(group) for group in self._groups(sets)])
        return self.rank * (f.sum(axis=0) - np.minimum(f.max(axis=0), self.rank) - self.spare)


class MultiViewCounts(Counts):
    def __init__(self, family: MultiViewFamily) -> None:
        (rows, columns), self.border, self.rank = family.shape, family.views[0], family.rank
        self.leading, self.sizes = (rows,), (rows, rows)
        self.quotas = [Quota(1, range(self.border), self.rank[0]), Quota(1, range(self.border, columns), self.rank[1])]
        self.needed = family.dimension - self.base_size

    def touched(self, cells: Array) -> Array:
        return 1 << (cells[:, 0] + self.leading[0] * (cells[:, 1] >= self.border))

    def allowance(self, sets: Array) -> Array:
        (r1, r2, joint), (first, second) = self.rank, self._groups(sets)
        shared = r1 + r2 - joint
        terms = (joint - r2, first, r1), (joint - r1, second, r2), (shared, first | second, shared)
        return np.sum([weight * np.maximum(_size(rows) - free, 0) for weight, rows, free in terms], axis=0)


class TuckerCounts(Counts):
    def __init__(self, family: TuckerFamily) -> None:
        self.rank, self.leading, self.sizes = sorted(family.rank, reverse=True), family.whole, family.shape[:1]
        axes = enumerate(zip(family.shape[1:], family.rank, strict=True), start=len(family.whole))
        self.quotas = [Quota(axis, range(size), rank) for axis, (size, rank) in axes]
        self.needed = family.shape[0] * prod(self.rank) - sum(m * m for m in self.rank)

    def touched(self, cells: Array) -> Array:
        return 1 << np.asarray(np.ravel_multi_index(tuple(cells.T[: len(self.leading)]), self.leading))

    def allowance(self, sets: Array) -> Array:
        f = _size(sets)
        return prod(self.rank) * f - sum(m * np.clip(f - sum(self.rank[:i]), 0, m) for i, m in enumerate(self.rank))


class TrainCounts(Counts):
    def __init__(self, family: TrainFamily) -> None:
        self.bonds = family.bonds
        self.leading = self.sizes = family.shape[:-1]
        self.quotas = [Quota(-1, range(family.shape[-1]), family.rank[-1])]
        self.needed = family.dimension - self.base_size

    def allowance(self, sets: Array) -> Array:
        cars = zip(self.bonds, self._groups(sets), self.bonds[1:], strict=False)
        return np.sum([after * np.maximum(before * _size(group) - after, 0) for before, group, after in cars], axis=0)


def counts_of(family: Family) -> Counts:
    match family:
        case CPFamily():
            return CPCounts(family)
        case MultiViewFamily():
            return MultiViewCounts(family)
        case TuckerFamily():
            return TuckerCounts(family)
        case TrainFamily():
            return TrainCounts(family)
    raise ValueError(f"The paper does not treat model={family.name!r}.")


def _size(sets: Array) -> Array:
    return np.bitwise_count(sets).astype(int)  # unsigned counts would wrap below zero
