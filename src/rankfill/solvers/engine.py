"""From checked cells to a fitted model in the data's own shape and units."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from rankfill.compute.arrays import Array, Shape
from rankfill.compute.memory import require_memory
from rankfill.models import Family, Model
from rankfill.observations.cells import CellList, Cells, merged_coords
from rankfill.observations.layout import lay_out
from rankfill.observations.support import Support, find_support
from rankfill.solvers.alternating import Problem
from rankfill.solvers.driver import Stop
from rankfill.solvers.search import Effort, solve

_LONG_AXIS = 2048
_PARAMETER_BYTES = 96  # the extrapolation keeps several copies of each parameter


@dataclass(frozen=True, eq=False)
class Fitted:
    family: Family
    model: Model  # of the data divided by `scale`
    scale: float
    shape: Shape
    support: Support  # in the family's shape
    rmse: float
    stop: Stop
    sweeps: int
    start_rmses: tuple[float, ...]

    def predict(self, coords: Array) -> Array:
        return self.scale * self.model.predict(merged_coords(coords, self.shape, len(self.model.shape)))

    def dense(self, dtype: DTypeLike) -> Array:
        return self.model.dense(self.scale, dtype).reshape(self.shape)

    def supports(self, coords: Array) -> Array:
        return self.support.covers(tuple(merged_coords(coords, self.shape, len(self.model.shape)).T))

    def supported(self) -> Array:
        return self.support.covers(np.indices(self.model.shape, sparse=True)).reshape(self.shape)


def fit_cells(
    cells: Cells, family: Family, strength: float, effort: Effort, seed: int | None, start: Fitted | None = None
) -> Fitted:
    parameters = sum(map(prod, zip(family.shape, family.widths, strict=True)))
    require_memory(16 * parameters, f"The factors of rank {family.rank} for the shape {cells.shape}")
    packed, kept = _without_empty_slices(cells.merged(family.shape), max(family.widths))
    small = family.keeping(kept)
    require_memory(_PARAMETER_BYTES * small.dimension, f"A fit of rank {family.rank} to the shape {cells.shape}")
    data = lay_out(packed, small)
    warm = None
    if start is not None:
        warm = start.model.take(kept)
        warm = warm.with_block(0, warm.blocks[0] * (start.scale / data.scale))
    best, errors = solve(Problem(data, small, strength), effort, np.random.default_rng(seed), warm)

    support = find_support(packed, data.slice_counts)
    counts = [_unpacked(*args, 0) for args in zip(support.counts, kept, family.shape, strict=True)]
    groups = [_unpacked(*args, -1) for args in zip(support.groups, kept, family.shape, strict=True)]
    model = best.model
    for mode, count in enumerate(counts):
        block = _unpacked(model.blocks[mode], kept[mode], len(count), 0)
        for part in family.parts(mode):
            rows, seen = block[part], count[part.slices] > 0
            if not seen.all():
                rows[~seen] = rows[seen].mean(axis=0) if seen.any() else 0
        model = model.with_block(mode, block)
    rmse, *start_rmses = (data.scale * error**0.5 for error in (best.error, *errors))
    support = replace(support, counts=counts, groups=groups)
    return Fitted(family, model, data.scale, cells.shape, support, rmse, best.stop, best.sweeps, tuple(start_rmses))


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
