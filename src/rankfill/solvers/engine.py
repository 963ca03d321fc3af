"""From checked cells to a fitted model in the data's own shape and units."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rankfill.compute.arrays import Array, Box, Shape
from rankfill.compute.devices import namespace
from rankfill.compute.memory import require_memory
from rankfill.models import Family, Model
from rankfill.observations.base import Observed
from rankfill.observations.cells import CellList, Cells, extent, merged_coords
from rankfill.observations.layout import lay_out, prefers_grid
from rankfill.observations.support import Support, find_support, slice_counts
from rankfill.solvers.alternating import Problem
from rankfill.solvers.driver import State, Stop
from rankfill.solvers.newton import gauss_newton
from rankfill.solvers.search import Effort, solve

_LONG_AXIS = 2048
_FEW_CELLS = 100
_MANY_CELLS = 20_000
_SPARSE = 6  # cells over the rank and the root of the size; a spectral start needs about 1
_TAMED = Effort(max_sweeps=6, tolerance=1.0, restarts=False)
_PARAMETER_BYTES = 96  # the extrapolation keeps several copies of each parameter


@dataclass(frozen=True, eq=False)
class Scaled:
    """A model of the data divided by `scale`. The family's shape may merge the data's leading axes."""

    family: Family
    model: Model
    scale: float
    shape: Shape

    def predict(self, coords: Array) -> Array:
        return self.scale * self.model.predict(merged_coords(coords, self.shape, len(self.model.shape)))

    def dense(self, dtype: DTypeLike) -> Array:
        return self.model.dense(self.scale, dtype).reshape(self.shape)

    def tile(self, box: Box, dtype: DTypeLike, like: Any = None) -> Array:
        """A box of cells, on the device of `like`."""
        lead = len(self.shape) - len(self.model.shape) + 1
        rows = np.ravel_multi_index(tuple(np.ogrid[box[:lead]]), self.shape[:lead]).ravel()
        return namespace(like).reshape(self.model.take((rows, *box[lead:])).dense(self.scale, dtype, like), extent(box))


@dataclass(frozen=True, eq=False)
class Fitted(Scaled):
    support: Support
    rmse: float
    stop: Stop
    sweeps: int
    start_rmses: tuple[float, ...]


class Engine:
    """Fits any number of families to the same cells, which it lays out once.

    The families share a `shape`, in which leading axes may be merged, and no block is wider than `widest`.
    """

    _is_tame = False

    def __init__(self, cells: Cells, shape: Shape, widest: int) -> None:
        self.cells, self.shape, self._widest = cells, shape, widest
        self._packed, self.kept = _without_empty_slices(cells.merged(shape), widest)
        self._layout: tuple[bool, Observed] | None = None

    def without(self, coords: Array) -> "Engine":
        return Engine(self.cells.without(coords), self.shape, self._widest)

    def observed(self, family: Family) -> Observed:
        grid = prefers_grid(self._packed, family.keeping(self.kept))
        if self._layout is None or self._layout[0] != grid:
            self._layout = None  # frees the old one first
            self._layout = grid, lay_out(self._packed, grid)
        return self._layout[1]

    @cached_property
    def support(self) -> Support:
        support = find_support(
            self._packed, self._layout[1].slice_counts if self._layout else slice_counts(self._packed)
        )
        counts = [_unpacked(*args, 0) for args in zip(support.counts, self.kept, self.shape, strict=True)]
        groups = [_unpacked(*args, -1) for args in zip(support.groups, self.kept, self.shape, strict=True)]
        return Support(self.cells.shape, counts, groups, support.group_count)

    def fit(
        self,
        family: Family,
        strength: float,
        effort: Effort,
        seed: int,
        start: Fitted | None = None,
        first_mode: int = 0,
    ) -> Fitted:
        """`start` may be a fit of the same kind at a higher rank, or one without some slices of `first_mode`."""
        small, subject = family.keeping(self.kept), f"A fit of rank {family.rank} to the shape {self.cells.shape}"
        parameters = sum(map(prod, zip(family.shape, family.widths, strict=True)))
        require_memory(16 * parameters + _PARAMETER_BYTES * small.dimension, subject, "Try a lower rank.")
        data, warm = self.observed(family), None
        if start is None and (tamed := self._tamed(small)) is not None:
            start = tamed.fit(family, strength, _TAMED, seed)
        if start is not None:
            model = start.model.take(self.kept)
            model = model if start.family == family else small.trim(model)
            model = model.with_block(0, model.blocks[0] * (start.scale / data.scale))
            warm = State(model, min((start.rmse / data.scale) ** 2, 1))
        best, errors = solve(Problem(data, small, strength, first_mode), effort, np.random.default_rng(seed), warm)
        # With very few cells, the residuals that shrinkage leaves pass for noise, and keep it up.
        if best.stop != Stop.EXACT and small.dimension <= data.count <= _FEW_CELLS:
            exact = gauss_newton(small, best.model, self._packed.as_list(), data.scale)
            if exact.stop == Stop.EXACT:
                errors[errors.index(best.error)], best = exact.error, replace(exact, sweeps=best.sweeps + exact.sweeps)
        rmse, *start_rmses = (data.scale * error**0.5 for error in (best.error, *errors))
        model = self._with_empty_slices(best.model, family)
        return Fitted(
            family, model, data.scale, self.cells.shape, self.support, rmse, best.stop, best.sweeps, tuple(start_rmses)
        )

    def _tamed(self, family: Family) -> "Engine | None":
        """The cells with their values clipped, if so few share a fibre that large ones would swamp the start."""
        cells, widest = self.cells, max(np.atleast_1d(family.rank))
        if self._is_tame or not isinstance(cells, CellList) or len(family.shape) < 3:
            return None
        size = prod(family.shape)
        if not _MANY_CELLS <= cells.count < min(_SPARSE * widest * size**0.5, size / 1000):
            return None
        if not (limit := np.quantile(np.abs(cells.sample(_MANY_CELLS).values), 0.7)):
            return None
        tamed = Engine(replace(cells, values=cells.values.clip(-limit, limit)), self.shape, self._widest)
        tamed._is_tame = True
        return tamed

    def _with_empty_slices(self, model: Model, family: Family) -> Model:
        """The model in its whole shape, in which an empty slice is the mean of the others."""
        for mode, count in enumerate(self.support.counts):
            block = _unpacked(model.blocks[mode], self.kept[mode], len(count), 0)
            for part in family.parts(mode):
                rows, seen = block[part], count[part.slices] > 0
                if not seen.all():
                    rows[~seen] = rows[seen].mean(axis=0) if seen.any() else 0
            model = model.with_block(mode, block)
        return model


def unknowns(family: Family, support: Support) -> int:
    """The free parameters of the slices that have cells."""
    return family.keeping(support.used).dimension


def _without_empty_slices(cells: Cells, spare: int) -> tuple[Cells, list[Array]]:
    """Renumber long axes that are mostly empty, so that time follows the cells and not the shape.

    A few slices stay at each end, so that the rank remains possible.
    """
    kept = [np.arange(size) for size in cells.shape]
    if not isinstance(cells, CellList):
        return cells, kept
    coords = cells.coords
    for axis, size in enumerate(cells.shape):
        if size > _LONG_AXIS:
            used = np.zeros(size, bool)
            used[coords[:, axis]] = used[:spare] = used[-spare:] = True
            if np.count_nonzero(used) < 0.8 * size:
                coords = coords.astype(np.int32, order="C") if coords is cells.coords else coords
                kept[axis] = np.flatnonzero(used)
                coords[:, axis] = (np.cumsum(used, dtype=np.int32) - 1)[coords[:, axis]]
    return replace(cells, coords=coords, shape=tuple(map(len, kept))), kept


def _unpacked(rows: Array, kept: Array, size: int, blank: int) -> Array:
    full = np.full((size, *rows.shape[1:]), blank, rows.dtype)
    full[kept] = rows
    return full
