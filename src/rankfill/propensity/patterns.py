"""The pattern of gaps as labelled cells, and the logistic loss on them.

A cell's sign is 1 if it is observed, -1 if it is a gap, and 0 if it is held out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import log, prod
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from rankfill.compute.arrays import Array, Box, Shape, margins, mode_product, tiles, unfold
from rankfill.compute.devices import (
    at_least,
    beside,
    cast,
    dtype_of,
    empty,
    in_place,
    items_at,
    namespace,
    on_device,
    on_host,
    operand,
    tile_factor,
)
from rankfill.compute.threads import for_each, parallel_map, spans
from rankfill.models.base import following, index_type
from rankfill.observations.base import Unfoldable
from rankfill.observations.cells import TILE, CellList, Cells
from rankfill.observations.entries import cell_keys
from rankfill.observations.layout import lay_out
from rankfill.observations.tiled import Tiled, sum_over
from rankfill.propensity.chances import Logits, sigmoid

_HELD_SHARE = 1 / 8
_MOST_HELD = 300_000
_GAPS_PER_CELL = 4
_FEWEST_GAPS = 200_000
_GRID_CELLS_PER_SAMPLE = 12  # this many cells of a grid cost as much as one sampled cell


class Loss(NamedTuple):
    value: float
    gradient: list[Array]  # for each block, then the core, then the offset


def logistic(logits: Array, signs: Array) -> tuple[float, Array]:
    """The loss, in which a held-out cell counts log 2, and its derivative in each cell."""
    signs = cast(signs, dtype_of(logits))
    odds = in_place("exp", in_place("negative", at_least(logits * signs, -80, overwrite=True)))
    total = odds + 1
    odds /= total
    odds *= signs
    return float(namespace(total).sum(in_place("log", total))), in_place("negative", odds)


def tucker_gradient(slopes: Array, bases: Sequence[Array], core: Array) -> list[Array]:
    """The chain rule: from derivatives in the cells of a Tucker model to those in its blocks and its core."""
    modes = sorted(range(core.ndim), key=lambda n: bases[n].shape[1] / len(bases[n]))
    # Only the first product is costly, and all modes but one can share it.
    firsts = {n: mode_product(slopes, bases[n].T, n) for n in modes[:2]}
    gradient = []
    for mode in range(core.ndim):
        first, *others = (n for n in modes if n != mode)
        part = firsts[first]
        for n in others:
            part = mode_product(part, bases[n].T, n)
        gradient.append(on_host(unfold(part, mode) @ operand(unfold(core, mode).T, part)))
    return [*gradient, on_host(mode_product(part, bases[-1].T, core.ndim - 1))]


@dataclass(frozen=True, eq=False)
class Sample:
    """Some cells, in which gaps were drawn at the rate ``exp(shift)``. Adding `shift` corrects their log-odds."""

    coords: Array
    signs: Array
    shape: Shape
    shift: float = 0.0

    def select(self, which: Array) -> Self:
        return replace(self, coords=self.coords[which], signs=self.signs[which])

    def split(self, rng: np.random.Generator) -> tuple[Self, "Sample"]:
        held = rng.random(len(self.signs)) < min(_HELD_SHARE, _MOST_HELD / len(self.signs))
        return self.select(~held), self.select(held)

    def counts(self) -> list[tuple[Array, Array]]:
        """For each mode, the observed cells and all cells in each slice."""
        pairs = zip(self.coords.T, self.shape, strict=True)
        return [(np.bincount(at, self.signs > 0, size), np.bincount(at, None, size)) for at, size in pairs]

    def residuals(self, logits: Logits) -> Unfoldable:
        slopes = logistic(logits.logit_at(self.coords), self.signs)[1]
        return lay_out(CellList(self.coords, -slopes, self.shape), grid=False)

    def loss(self, logits: Logits) -> Loss:
        from scipy.sparse import csc_array

        from rankfill.models.rows import kronecker_lookup

        tucker, order = logits.tucker, len(self.shape)
        designs = [tucker.cell_design(mode) for mode in range(order)]
        kronecker = kronecker_lookup(tucker.blocks[1:], range(order - 1))
        core_row = tucker.core[0].size

        def sums(span: slice) -> list[Array]:
            coords = self.coords[span]
            index = [coords[:, following(mode, order)].astype(index_type(self.shape), "C") for mode in range(order)]
            rows, first = (
                [design(at) for design, at in zip(designs, index, strict=True)],
                tucker.blocks[0][coords[:, 0]],
            )
            own = logits.offset + np.einsum("ij,ij->i", first, rows[0][:, : first.shape[1]])
            value, slopes = logistic(own, self.signs[span])
            starts = np.arange(len(slopes) + 1, dtype=np.int32)
            blocks = [
                (csc_array((slopes, at, starts), (len(block), len(slopes))) @ design)[:, : block.shape[1]]
                for at, block, design in zip(np.ascontiguousarray(coords.T), tucker.blocks, rows, strict=True)
            ]
            core = ((first.T * slopes) @ kronecker(index[0]))[:, :core_row].reshape(tucker.core.shape)
            return [np.array(value), *blocks, core, np.array([slopes.sum()])]

        value, *gradient = sum_over(
            sums, spans(0, len(self.signs), max((1 << 19) // max(core_row, 16), max(self.shape)))
        )
        return Loss(float(value), gradient)


@dataclass(frozen=True, eq=False)
class Mask:
    """Every cell of a grid."""

    signs: Array
    shift = 0.0

    @classmethod
    def of(cls, cells: Cells) -> Self:
        if isinstance(cells, CellList):
            signs = np.full(cells.shape, -1, np.int8)
            signs[tuple(cells.coords.T)] = 1
            return cls(signs)
        signs = empty(cells.shape, np.int8, cells.values)

        def fill(box: Box) -> None:
            signs[box] = 2 * cast(cells.seen(box), np.int8) - 1

        parallel_map(fill, tiles(cells.shape, 4 * cells.tile))
        return cls(signs)

    @property
    def shape(self) -> Shape:
        return tuple(self.signs.shape)

    @property
    def _tile(self) -> int:
        return TILE * tile_factor(self.signs)

    def split(self, rng: np.random.Generator) -> tuple[Self, Sample]:
        size, kept = prod(self.shape), np.ones(self.shape, np.int8)
        places = np.sort(rng.choice(size, min(int(_HELD_SHARE * size), _MOST_HELD), replace=False))
        kept[at := np.unravel_index(places, self.shape)] = 0
        rest = beside(kept, self.signs)
        rest *= self.signs
        return type(self)(rest), Sample(np.column_stack(at), items_at(self.signs, at), self.shape)

    def counts(self) -> list[tuple[Array, Array]]:
        totals = [np.zeros((2, size)) for size in self.shape]

        def add(found: tuple[Box, list[Array], list[Array]]) -> None:
            for total, span, *sums in zip(totals, *found, strict=True):
                total[:, span] += sums

        signs = self.signs
        boxes = tiles(self.shape, self._tile)
        for_each(lambda box: (box, margins(signs[box] > 0), margins(signs[box] != 0)), boxes, add)
        return [(seen, cells) for seen, cells in totals]

    def residuals(self, logits: Logits) -> Unfoldable:
        def read(box: Box, dtype: np.dtype[Any]) -> Array:
            signs = cast(self.signs[box], dtype)
            return signs * sigmoid(-signs * logits.logit_tile(box, dtype, signs))

        return Tiled(self.shape, read, tile=self._tile)

    def loss(self, logits: Logits) -> Loss:
        dtype = np.float32 if prod(self.shape) > TILE else np.float64

        def tile_sums(box: Box) -> tuple[Box, Loss]:
            part = logits.tucker.take(box).astype(dtype)
            value, slopes = logistic(logits.logit_tile(box, dtype, self.signs), self.signs[box])
            return box, Loss(
                value, [*tucker_gradient(slopes, part.blocks, part.core), on_host(namespace(slopes).sum(slopes))]
            )

        return _summed_loss(logits, tile_sums, tiles(self.shape, 2 * self._tile))


@dataclass(frozen=True, eq=False)
class Patches:
    """Some boxes of a grid, which may skip slices. They can refine a model, but not start one."""

    masks: Sequence[tuple[Box, Mask]]
    shape: Shape
    shift = 0.0

    def counts(self) -> list[tuple[Array, Array]]:
        totals = [np.zeros((2, size)) for size in self.shape]
        for box, mask in self.masks:
            for total, span, sums in zip(totals, box, mask.counts(), strict=True):
                total[:, span] += sums
        return [(seen, cells) for seen, cells in totals]

    def loss(self, logits: Logits) -> Loss:
        return _summed_loss(logits, lambda patch: (patch[0], patch[1].loss(logits.take(patch[0]))), self.masks)


def _summed_loss(logits: Logits, work: Callable[[Any], tuple[Box, Loss]], items: Sequence[Any]) -> Loss:
    gradient = [np.zeros(array.shape) for array in (*logits.tucker.parameters, np.zeros(1))]
    values: list[float] = []

    def add(found: tuple[Box, Loss]) -> None:
        values.append(found[1].value)
        for total, span, part in zip(gradient, (*found[0], slice(None), slice(None)), found[1].gradient, strict=True):
            total[span] += part

    for_each(work, items, add)
    return Loss(sum(values), gradient)


Pattern: TypeAlias = Mask | Sample


def pattern_of(cells: Cells, rng: np.random.Generator) -> Pattern:
    """The whole grid or, where that is much larger, the observed cells and a sample of the gaps."""
    size, draws = prod(cells.shape), max(_GAPS_PER_CELL * cells.count, _FEWEST_GAPS)
    if on_device(cells.values) or size <= _GRID_CELLS_PER_SAMPLE * (cells.count + draws):
        return Mask.of(cells)
    seen = cells.as_list().coords.astype(np.int32)
    coords = np.concatenate([seen, rng.integers(cells.shape, size=(draws, len(cells.shape)), dtype=np.int32)])
    # This drops repeats and draws that hit an observed cell, and forgets the order in which the cells came.
    firsts = np.unique(cell_keys(coords, cells.shape), return_index=True)[1]
    rate = (len(firsts) - len(seen)) / (size - len(seen))
    return Sample(coords[firsts], np.where(firsts < len(seen), 1, -1).astype(np.int8), cells.shape, log(rate))
