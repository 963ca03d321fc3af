"""Which observed cells are independent under a model: by counting if possible, then exactly, then numerically."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from math import prod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.models import Family
from rankfill.models.cp import CPFamily
from rankfill.models.jacobian import Jacobian
from rankfill.models.tucker import TuckerFamily
from rankfill.observations.cells import CellList
from rankfill.observations.support import Support, find_support, shortfalls, slice_counts
from rankfill.rank.exact import MOST_PARAMETERS, Span, parameter_count
from rankfill.rank.numerical import NullSpaces, UndecidedError

Value = TypeVar("Value")

_LARGEST_CP = 5000  # parameters, for a dimension that has to be computed
_PLENTY = 10  # cells for each parameter
_WORTH_PEELING = 1e-3  # the share of a large pattern that a round must remove


class Basis(IntEnum):
    """What an answer rests on, the firmest first."""

    COUNTING = 0
    EXACT = 1
    NUMERICAL = 2


class Finding(NamedTuple, Generic[Value]):
    value: Value
    basis: Basis


@dataclass(frozen=True, eq=False)
class Pattern:
    family: Family
    coords: Array
    rng: np.random.Generator

    @cached_property
    def counts(self) -> list[Array]:
        return slice_counts(self._cells)

    @cached_property
    def support(self) -> Support:
        return find_support(self._cells, self.counts)

    @property
    def _cells(self) -> CellList:
        return CellList(self.coords, np.broadcast_to(1.0, len(self.coords)), self.family.shape)

    @property
    def is_small(self) -> bool:
        return parameter_count(self.family) <= MOST_PARAMETERS

    @cached_property
    def packed(self) -> "Pattern":
        """The same cells in the box of the slices that have any."""
        if all(counts.all() for counts in self.counts):
            return self
        used = list(map(np.flatnonzero, self.counts))
        return Pattern(self.family.keeping(used).reduced(), renumbered(self.coords, used), self.rng)

    def select(self, which: Array) -> "Pattern":
        return replace(self, coords=self.coords[which])

    @cached_property
    def dimension(self) -> int:
        """The family's formula, which for CP is only an upper bound unless Kruskal's condition holds."""
        family = self.family
        if not isinstance(family, CPFamily):
            return family.dimension
        rank, shape = family.rank, tuple(min(size, family.rank) for size in family.shape)
        if sum(size > 1 for size in shape) <= 2 or sum(shape) >= 2 * rank + len(shape) - 1:
            return family.dimension
        # Each slice beyond the rank only adds its own row.
        small = CPFamily(shape, rank)
        if parameter_count(small) > _LARGEST_CP:
            raise UndecidedError(
                f"The dimension of CP rank {rank} for the shape {family.shape} has no proven formula, "
                "and is too large to compute."
            )
        places = self.rng.choice(prod(shape), min(prod(shape), 100_000), replace=False)
        cells = np.column_stack(np.unravel_index(places, shape))
        return Span(small, cells, self.rng).rank + rank * (sum(family.shape) - sum(shape))

    @cached_property
    def lacking(self) -> int:
        """A lower bound, from counts alone, on the further cells that finite completability needs."""
        thin = max(int(short.sum()) for short in shortfalls(self.family, self.counts))
        return max(thin, self.support.group_count - 1, self.dimension - len(self.coords))

    @cached_property
    def core(self) -> "Pattern | None":
        """What is left after peeling. The cells of a CP slice with no more than the rank depend on no others."""
        rest = self
        while isinstance(self.family, CPFamily):
            thick = np.all(
                [(n > self.family.rank)[at] for n, at in zip(rest.counts, rest.coords.T, strict=True)], axis=0
            )
            if not thick.any():
                return None
            if thick.all():
                break
            rest = rest.select(thick)
            if len(thick) > 10_000 and thick.mean() > 1 - _WORTH_PEELING:
                break
        return rest.packed

    @cached_property
    def independent(self) -> Finding[int]:
        if self.core is None:
            return Finding(len(self.coords), Basis.COUNTING)
        values, bases = zip(*(block._rank for block in self.core._blocks()), strict=True)
        return Finding(len(self.coords) - len(self.core.coords) + sum(values), max(bases))

    @cached_property
    def finite(self) -> Finding[bool]:
        if self.lacking or self.core is None:
            return Finding(not self.lacking, Basis.COUNTING)
        core = self.core
        surplus = len(self.coords) - len(core.coords) + core.dimension - self.dimension
        if surplus < 0:
            return Finding(False, Basis.COUNTING)
        if surplus == 0 and not core.is_small and not core._is_rigid_by_part:
            return Finding(core._seems_rigid, Basis.NUMERICAL)
        return Finding(self.independent.value == self.dimension, self.independent.basis)

    @cached_property
    def redundant(self) -> Finding[bool]:
        """Whether some cell depends on the others."""
        if len(self.coords) > self.family.dimension or (core := self.core) is None:
            return Finding(len(self.coords) > self.family.dimension, Basis.COUNTING)
        if any(len(block.coords) > block.family.dimension for block in (core, *core._blocks())):
            return Finding(True, Basis.COUNTING)
        if not all(block.is_small for block in core._blocks()):
            return Finding(core._null_spaces.redundancy(1) > 0, Basis.NUMERICAL)
        return Finding(self.independent.value < len(self.coords), Basis.EXACT)

    def determines(self, coords: Array) -> Finding[Array]:
        packed, covered = self.packed, self.support.covers(coords)
        if packed.finite.value:
            return Finding(covered, packed.finite.basis)
        inside = renumbered(coords[covered], self.support.used)
        covered[covered] = (packed._span if packed.is_small else packed._null_spaces).holds(inside)
        return Finding(covered, Basis.EXACT if packed.is_small else Basis.NUMERICAL)

    def _blocks(self) -> list["Pattern"]:
        """Groups of cells that share no parameter."""
        if self.is_small or isinstance(self.family, TuckerFamily) or self.support.group_count == 1:
            return [self]
        groups = self.support.groups[0][self.coords[:, 0]]
        order = np.argsort(groups, kind="stable")
        return [self.select(part).packed for part in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)]

    @cached_property
    def _rank(self) -> Finding[int]:
        if self.is_small:
            return Finding(self._span.rank, Basis.EXACT)
        if self._is_rigid_by_part:
            return Finding(self.family.dimension, Basis.EXACT)
        if not self.lacking and self._seems_rigid:
            return Finding(self.dimension, Basis.NUMERICAL)
        if len(self.coords) < self.dimension:
            return Finding(len(self.coords) - self._null_spaces.redundancy(), Basis.NUMERICAL)
        return Finding(self.dimension - self._null_spaces.freedom(), Basis.NUMERICAL)

    @cached_property
    def _is_rigid_by_part(self) -> bool:
        """For CP with one long mode: its fullest slices fix the other blocks, and each further slice adds a row."""
        if not isinstance(self.family, CPFamily):
            return False
        rank, mode = self.family.rank, int(np.argmax(self.family.shape))
        counts, others = self.counts[mode], sum(self.family.shape) - self.family.shape[mode]
        order = np.argsort(self.rng.random(len(counts)) - counts)
        enough = int(np.searchsorted(np.cumsum(np.maximum(counts[order] - rank, 0)), 6 * rank * others)) + rank
        taken = min(enough, MOST_PARAMETERS // rank - others)
        if taken < rank:
            return False
        part = self.select(np.isin(self.coords[:, mode], order[:taken])).packed
        return bool(part._span.rank + np.minimum(counts[order[taken:]], rank).sum() == self.family.dimension)

    @cached_property
    def _seems_rigid(self) -> bool:
        """What a part of the cells holds fast, all of them do, and a part is far quicker to test."""
        if len(self.coords) > 4 * (wanted := _PLENTY * self.family.dimension):
            part = self.select(self.rng.random(len(self.coords)) < wanted / len(self.coords))
            with suppress(UndecidedError):
                if not part.lacking and part._null_spaces.freedom(1) == 0:
                    return True
        return self._null_spaces.freedom(1) == 0

    @cached_property
    def _span(self) -> Span:
        return Span(self.family, self.coords, self.rng)

    @cached_property
    def _null_spaces(self) -> NullSpaces:
        # In this order the largest block is read from front to back, which is several times quicker.
        coords = self.coords[np.argsort(self.coords[:, np.argmax(self.family.shape)])]
        return NullSpaces(Jacobian(self.family, self.family.random(self.rng), coords), self.rng)


def in_box(coords: Array, slices: Sequence[Array]) -> Array:
    return np.all([np.isin(at, kept, kind="table") for at, kept in zip(coords.T, slices, strict=True)], axis=0)


def renumbered(coords: Array, slices: Sequence[Array]) -> Array:
    """Coordinates within a box of slices, which are in rising order."""
    return np.column_stack([kept.searchsorted(at).astype(np.int32) for kept, at in zip(slices, coords.T, strict=True)])
