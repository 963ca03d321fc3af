"""The layout for few observed cells: one sorted copy for each mode, summed by compiled kernels."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array, Shape, unfold
from rankfill.compute.simd import empty_rows, padded
from rankfill.compute.threads import for_each, parallel_map, spans, thread_count
from rankfill.models import Model
from rankfill.models.base import Design, following, index_type
from rankfill.models.losses import Loss
from rankfill.models.rows import Lookup, Tables, kronecker_lookup
from rankfill.observations import kernels
from rankfill.observations.base import Equations, Observed, SliceSums, Totals, diagonal_boost
from rankfill.observations.cells import CellList

_SHARD_ITEMS = 1 << 19  # the most design items in one shard
_SORT_CELLS = 1 << 15  # the fewest cells that are worth a thread
_GRAM_SHARDS = 16
_NO_WEIGHTS = np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Sorted:
    """Cells in the order of one mode's slices; `index` holds their coordinates in the following modes."""

    starts: Array
    index: Array
    values: Array
    weights: Array

    def shard(self, cells: slice) -> tuple[int, Self]:
        """Some neighbouring cells, and the number of their first slice."""
        first = int(self.starts.searchsorted(cells.start, "right")) - 1
        starts = self.starts[first : self.starts.searchsorted(cells.stop) + 1] - cells.start
        starts[0], starts[-1] = 0, cells.stop - cells.start
        return first, type(self)(starts, self.index[cells], self.values[cells], self.weights[cells])

    def by_next_mode(self, size: int, shape: Shape) -> Self:
        """A stable counting sort on the first column of `index`."""
        count = len(self.values)
        pieces = spans(0, count, max(-(-count // thread_count()), _SORT_CELLS, size))
        counts = np.zeros((len(pieces), size), np.int64)
        parallel_map(lambda k: kernels.count_keys(self.index[pieces[k]], counts[k]), range(len(pieces)))
        starts = np.concatenate([[0], counts.sum(axis=0).cumsum()])
        places = counts.cumsum(axis=0) - counts + starts[:-1]
        new = np.empty((count, len(shape) - 1), index_type(shape)), np.empty(count), np.empty_like(self.weights)

        def scatter(k: int) -> None:
            first, part = self.shard(pieces[k])
            kernels.scatter(first, part.starts, part.index, part.values, part.weights, places[k], *new)

        parallel_map(scatter, range(len(pieces)))
        return type(self)(starts, *new)


class Listed(Observed):
    short_mode = 48

    def __init__(self, listed: CellList, whole: Totals | None = None) -> None:
        coords, values, weights, shape = listed.coords, listed.values, listed.weights, listed.shape
        order = len(shape)
        if weights is not None:
            weights = (weights / (weights.max() if whole is None else whole.weight / whole.count)).astype(np.float32)
        cells = Sorted(
            np.array([0, len(values)]),
            np.require(coords, np.int64 if coords.itemsize == 8 else np.int32, ["C", "W"]),
            np.require(values, np.float64, ["C", "W"]),
            _NO_WEIGHTS if weights is None else weights,
        )
        # This is a radix sort: from the end of its first round, each pass leaves the cells fully ordered. So the
        # cells of a fibre are neighbours, and the order in which cells came leaves no trace.
        self.sorted: dict[int, Sorted] = {}
        for step in range(2 * order - 1):
            cells = cells.by_next_mode(shape[step % order], shape)
            if step >= order - 1:
                self.sorted[step % order] = cells
        totals = Totals()

        def survey(span: slice) -> Totals:
            return Totals.of(
                cells.values[span], None if weights is None else cells.weights[span], span.stop - span.start
            )

        if whole is None:
            for_each(survey, spans(0, len(values), 1 << 16), totals.add)
        super().__init__(shape, whole or totals, [np.diff(self.sorted[mode].starts) for mode in range(order)])
        self._shard_items = min(_SHARD_ITEMS, max(self.count * order // 2, _SHARD_ITEMS // 4))
        for cells in self.sorted.values() if whole is None else ():
            cells.weights[...] /= self.weight_scale

    def __sizeof__(self) -> int:
        """By this, Dask knows how full a worker is."""
        return sum(array.nbytes for cells in self.sorted.values() for array in vars(cells).values())

    def _sums(self, mode: int, slices: slice, design: Design, block: Array, unit: float, gram: bool) -> Equations:
        """The sums for some slices, whose rows of parameters are `block`."""
        cells, (count, width), block = self.sorted[mode], block.shape, padded(block)
        height = -(-width // kernels.TILE) * kernels.TILE if gram else 0

        def zeros(count: int) -> Equations:
            sums = empty_rows((count, height, width), block.dtype), empty_rows((count, width), block.dtype)
            sums[0][...] = sums[1][...] = 0
            return Equations(*sums, np.zeros(count))

        def shard_sums(span: slice) -> tuple[int, Equations]:
            first, part = cells.shard(span)
            first -= slices.start
            sums = zeros(len(part.starts) - 1)
            scratch = empty_rows((kernels.BLOCK + 1, width), block.dtype), np.empty(kernels.BLOCK + 1, block.dtype)
            tables = design.tables if isinstance(design, Lookup) else Tables(design(part.index))
            kernels.accumulate(
                part.starts, tables, part.index, part.values, unit, part.weights, block[first:], *scratch, *sums
            )
            return first, sums

        def add(found: tuple[int, Equations]) -> None:
            for total, part in zip(totals, found[1], strict=True):
                total[found[0] : found[0] + len(part)] += part

        totals = zeros(count)
        # The kernel looks up plain rows itself, so their shards need no memory, and can be longer.
        longest = self._shard_items * (4 if isinstance(design, Lookup) else 1) // block.shape[1]
        for_each(shard_sums, spans(int(cells.starts[slices.start]), int(cells.starts[slices.stop]), longest), add)
        return Equations(totals.gram, totals.gradient[:, :width], totals.squares)

    def normal_equations(self, model: Model, mode: int) -> SliceSums:
        design = model.cell_design(mode)
        return lambda slices: self._sums(mode, slices, design, model.blocks[mode][slices], 1 / self.scale, gram=True)

    def solve(self, gram: Array, columns: slice, ridge: Array, right: Array, kicks: Array | None = None) -> Array:
        right, width = np.ascontiguousarray(right), len(ridge)
        solution, work = np.empty_like(right), empty_rows((width, width + 1, 1), gram.dtype)
        kicks = right[:0] if kicks is None else kicks
        kernels.solve(gram, columns.start, ridge, diagonal_boost(gram.dtype), right, kicks, work, solution)
        return solution

    def linearised(self, loss: Loss, model: Model, unit: float) -> tuple[Observed, float]:
        local, last = copy(self), len(self.shape) - 1
        cells, deviance, local.weight_scale = self._expanded(loss, model, unit, last)
        local.scale = unit
        local.sorted = {last: cells}
        for mode in range(last):
            cells = local.sorted[mode] = cells.by_next_mode(self.shape[mode], self.shape)
        return local, deviance

    def _expanded(self, loss: Loss, model: Model, unit: float, mode: int) -> tuple[Sorted, float, float]:
        """One copy of the cells with weights of mean 1, its mean deviance, and what the mean weight was."""
        cells, design = self.sorted[mode], model.cell_design(mode)
        block = padded(unit * model.blocks[mode])
        targets = np.empty(self.count)
        weights = np.empty(self.count, np.float32)

        def expand(span: slice) -> float:
            first, part = cells.shard(span)
            signal = np.empty(len(part.values), model.dtype)
            kernels.signals(part.starts, design(part.index), block[first:], signal)
            deviance, shift, weight = loss.expansion(part.values.astype(model.dtype), signal)
            given = part.weights if len(part.weights) else 1
            targets[span] = signal + shift
            weights[span] = weight * given
            return float(np.sum(deviance * given))

        deviance = sum(parallel_map(expand, spans(0, self.count, _SHARD_ITEMS // 2 // block.shape[1]))) / self.count
        mean_weight = float(weights.mean(dtype=float))
        weights /= mean_weight
        return Sorted(cells.starts, cells.index, targets, weights), deviance, mean_weight

    def gram_product(self, mode: int, vectors: Array, *, diagonal: bool = False) -> tuple[Array, Array]:
        cells, rows = self.sorted[(mode - 1) % len(self.shape)], padded(vectors)
        total, squares = np.zeros(rows.shape, rows.dtype), np.zeros(len(rows) * diagonal)

        def shard_sums(slices: slice) -> tuple[Array, Array]:
            sums = padded(np.zeros_like(vectors)), np.zeros_like(squares)
            starts, amounts = cells.starts[slices.start : slices.stop + 1], np.empty(len(rows), rows.dtype)
            kernels.gram_product(starts, cells.index, cells.values, 1 / self.scale, cells.weights, rows, amounts, *sums)
            return sums

        def add(sums: tuple[Array, Array]) -> None:
            total[...] += sums[0]
            squares[...] += sums[1]

        size, shards = len(cells.starts) - 1, 2 + min(len(cells.values) // max(16 * len(rows), 1 << 17), _GRAM_SHARDS)
        for_each(shard_sums, spans(0, size, -(-size // shards)), add)
        return total[:, : vectors.shape[1]], squares

    def grams(self, modes: Sequence[int], dtype: np.dtype[Any]) -> dict[int, Array]:
        return {mode: self.gram_product(mode, np.eye(self.shape[mode], dtype=dtype))[0] for mode in modes}

    def project(self, bases: Sequence[Array | None], core: Array | None = None, *, values: bool = True) -> Array:
        order = len(self.shape)
        given = {n: basis for n, basis in enumerate(bases) if basis is not None}
        # The slices of the widest mode are summed first, which leaves the shortest Kronecker rows.
        mode = max(range(order), key=lambda n: given[n].shape[1] if n in given else np.inf)
        others = following(mode, order)
        design = kronecker_lookup([given[n] for n in others], range(order - 1))
        ranks, dtype = [given[n].shape[1] for n in others], given[others[0]].dtype
        total = np.zeros((given[mode].shape[1] if mode in given else self.shape[mode], prod(ranks)))

        def batch_sum(slices: slice) -> tuple[slice, Array]:
            if core is None:
                block = np.zeros((slices.stop - slices.start, prod(ranks)), dtype)
            else:
                block = given[mode][slices] @ unfold(core.transpose(mode, *others), 0)
            gradient = self._sums(mode, slices, design, block, values / self.scale, gram=False).gradient
            return (slice(None), given[mode][slices].T @ gradient) if mode in given else (slices, gradient)

        def add(found: tuple[slice, Array]) -> None:
            total[found[0]] += found[1]

        for_each(batch_sum, spans(0, self.shape[mode], _SHARD_ITEMS // max(prod(ranks), 16)), add)
        return total.reshape(-1, *ranks).transpose(np.argsort([mode, *others]))
