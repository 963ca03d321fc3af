"""The sums over shards: each shard's own layout makes its part, and Dask adds the parts up.

Each sum is one pass. The factors go to the workers, and one total comes back.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rankfill.compute.arrays import Array, Box
from rankfill.compute.cluster import Task, combined, computed, kept, shared, task
from rankfill.compute.memory import require_memory
from rankfill.models import Model
from rankfill.observations.base import Equations, Observed, SliceSums, symmetric
from rankfill.observations.fibres import has_whole_fibres, stored_bytes, whole_fibres
from rankfill.observations.grid import Grid, solve_full
from rankfill.observations.layout import lay_out
from rankfill.observations.shards import Shards


class _Rows(NamedTuple):
    """Sums for the slices from `start` on."""

    start: int
    arrays: Sequence[Array]


_Work: TypeAlias = Callable[[Observed, Box], _Rows]


class Sharded(Observed):
    def __init__(self, shards: Shards) -> None:
        super().__init__(shards.shape, shards.totals, shards.slice_counts)
        self.shards, self.short_mode = shards, Grid.short_mode
        if not shards.gridded:
            from rankfill.observations.listed import Listed

            self.short_mode = Listed.short_mode
        self._live = np.flatnonzero(shards.counts).tolist()
        self._regrouped: dict[int, list[list[Task]]] = {}

    def _laid_out(self, pieces: Sequence[Task]) -> list[Task]:
        return [task(partial(lay_out, grid=self.shards.gridded, whole=self.totals), piece) for piece in pieces]

    @cached_property
    def _layouts(self) -> list[Task]:
        """A grid is read in place, but sorting a list is worth keeping."""
        layouts = self._laid_out([self.shards.pieces[k] for k in self._live])
        return layouts if self.shards.gridded else kept(layouts, stored_bytes(self.shards), costly=True)

    def _summed(self, work: _Work, mode: int | None) -> Sequence[Array]:
        """A sum with a row for each slice of `mode`, or one with no such rows."""
        self._regrouped.clear()
        # Shards that share slices are added first, which keeps the partial sums short.
        pairs = zip((self.shards.boxes[k] for k in self._live), self._layouts, strict=True)
        total = _total(work, sorted(pairs, key=lambda pair: pair[0][mode or 0].start))
        if mode is None:
            return total.arrays
        nothing = [array[:0] for array in total.arrays]
        return _added(_Rows(0, nothing), total, _Rows(self.shape[mode], nothing)).arrays

    def normal_equations(self, model: Model, mode: int) -> SliceSums:
        block = model.blocks[mode]
        require_memory(2 * block.nbytes * block.shape[1], f"The normal equations of axis {mode}", "Try a lower rank.")
        sums = self._summed(partial(_equations, model, mode), mode)
        return lambda slices: Equations(*(array[slices] for array in sums))

    def solve(self, gram: Array, columns: slice, ridge: Array, right: Array, kicks: Array | None = None) -> Array:
        return solve_full(gram, columns, ridge, right, kicks)

    def project(self, bases: Sequence[Array | None], core: Array | None = None, *, values: bool = True) -> Array:
        free = next((mode for mode, basis in enumerate(bases) if basis is None), None)
        return np.moveaxis(self._summed(partial(_projection, bases, core, values, free), free)[0], 0, free or 0)

    def gram_product(self, mode: int, vectors: Array, *, diagonal: bool = False) -> tuple[Array, Array]:
        product, squares = self._over_fibres(partial(_gram_product, mode, vectors, diagonal), mode, again=True)
        return product, squares

    def grams(self, modes: Sequence[int], dtype: np.dtype[Any]) -> dict[int, Array]:
        """The modes that no shard cuts share a pass."""
        whole = [mode for mode in modes if has_whole_fibres(self.shards, mode)]
        found: dict[int, Array] = {}
        for group in filter(None, [whole, *([mode] for mode in modes if mode not in whole)]):
            found.update(zip(group, self._over_fibres(partial(_grams, group, dtype), group[0]), strict=True))
        return found

    def _over_fibres(self, work: _Work, mode: int, again: bool = False) -> Sequence[Array]:
        if has_whole_fibres(self.shards, mode):
            return self._summed(work, None)
        if mode not in self._regrouped:
            self._regrouped.clear()
            rounds = list(map(self._laid_out, whole_fibres(self.shards, mode)))
            if again and len(rounds) == 1:
                rounds = [kept(rounds[0], stored_bytes(self.shards), costly=not self.shards.gridded)]
            self._regrouped[mode] = rounds
        return reduce(_added, (_total(work, [((), own) for own in group]) for group in self._regrouped[mode])).arrays


def _total(work: _Work, layouts: Sequence[tuple[Box, Task]]) -> _Rows:
    job = shared(work)
    return computed(combined([task(partial(_sums, box), job, layout) for box, layout in layouts], _added))


def _sums(box: Box, work: _Work, data: Observed) -> _Rows:
    return work(data, box)


def _added(*parts: _Rows) -> _Rows:
    start, totals = min(part.start for part in parts), []
    firsts = [part.start - start for part in parts]
    for arrays in zip(*(part.arrays for part in parts), strict=True):
        length = max(first + len(array) for first, array in zip(firsts, arrays, strict=True))
        totals.append(np.zeros((length, *arrays[0].shape[1:]), arrays[0].dtype))
        for first, array in zip(firsts, arrays, strict=True):
            totals[-1][first : first + len(array)] += array
    return _Rows(start, totals)


def _equations(model: Model, mode: int, data: Observed, box: Box) -> _Rows:
    width = model.blocks[mode].shape[1]
    gram, gradient, squares = data.normal_equations(model.take(box), mode)(slice(0, data.shape[mode]))
    return _Rows(box[mode].start, [symmetric(gram, width), gradient, squares])


def _projection(
    bases: Sequence[Array | None], core: Array | None, values: bool, free: int | None, data: Observed, box: Box
) -> _Rows:
    local = [basis if basis is None else basis[span] for basis, span in zip(bases, box, strict=True)]
    total = data.project(local, core, values=values)
    return _Rows(0, [total]) if free is None else _Rows(box[free].start, [np.moveaxis(total, free, 0)])


def _gram_product(mode: int, vectors: Array, diagonal: bool, data: Observed, _: Box) -> _Rows:
    return _Rows(0, data.gram_product(mode, vectors, diagonal=diagonal))


def _grams(modes: Sequence[int], dtype: np.dtype[Any], data: Observed, _: Box) -> _Rows:
    found = data.grams(modes, dtype)
    return _Rows(0, [found[mode] for mode in modes])
