"""From checked cells to a fitted model in the data's own shape and units."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rankfill.compute.arrays import Array, Box, Shape, tiles
from rankfill.compute.devices import namespace
from rankfill.compute.memory import require_memory
from rankfill.models import Family, Model
from rankfill.models.cp import CP
from rankfill.models.losses import Loss
from rankfill.models.tucker import TuckerFamily
from rankfill.observations.base import Observed, Totals
from rankfill.observations.cells import TILE, CellList, Cells, Where, extent, merged_coords
from rankfill.observations.grid import Grid
from rankfill.observations.layout import lay_out, prefers_grid, prefers_imputing
from rankfill.observations.support import Support, find_support, slice_counts
from rankfill.observations.unfolded import Unfolded
from rankfill.solvers.driver import State, Stop, drive
from rankfill.solvers.methods import ALTERNATING, IMPUTING, solve_by_imputing
from rankfill.solvers.newton import gauss_newton
from rankfill.solvers.penalties import ComponentNorms, Penalty, Shrinkage
from rankfill.solvers.problem import Problem
from rankfill.solvers.reweighted import reweighted_sweeps
from rankfill.solvers.search import Effort, solve
from rankfill.solvers.starts import turned_positive

_LONG_AXIS = 2048
_FEW_CELLS = 100
_MANY_CELLS = 20_000
_SPARSE = 6  # cells over the rank and the root of the size; a spectral start needs about 1
_ROUGH = Effort(max_sweeps=30, restarts=False, exact=IMPUTING.exact)
_TAMED = Effort(max_sweeps=6, tolerance=1.0, restarts=False)
_PARAMETER_BYTES = 96  # the extrapolation keeps several copies of each parameter


@dataclass(frozen=True, eq=False)
class Scaled:
    """A model of the data divided by `scale`. The family's shape may merge the data's leading axes."""

    family: Family
    model: Model
    scale: float
    shape: Shape
    _: KW_ONLY
    loss: Loss | None = None  # other than squares; the model is then of its signal, and predictions are means
    nonnegative: tuple[int, ...] = ()

    def predict(self, coords: Array) -> Array:
        return self._mean(self.scale * self.model.predict(merged_coords(coords, self.shape, len(self.model.shape))))

    def dense(self, dtype: DTypeLike) -> Array:
        array = self.model.dense(self.scale, dtype).reshape(self.shape)
        for box in tiles(self.shape, TILE) if self.loss else ():
            array[box] = self._mean(array[box].astype(float))
        return array

    def factors(self) -> Any:
        if self.nonnegative:
            return self.model.nonnegative_factors(self.scale, self.nonnegative)
        return self.family.export(self.model, self.scale)

    def _mean(self, signal: Array) -> Array:
        return self.loss.mean(signal) if self.loss else signal

    def tile(self, box: Box, dtype: DTypeLike, like: Any = None) -> Array:
        """A box of cells, on the device of `like`."""
        lead = len(self.shape) - len(self.model.shape) + 1
        rows = np.ravel_multi_index(tuple(np.ogrid[box[:lead]]), self.shape[:lead]).ravel()
        signal = self.model.take((rows, *box[lead:])).dense(self.scale, dtype, like)
        return namespace(like).reshape(self._mean(signal), extent(box))


@dataclass(frozen=True, eq=False)
class Fitted(Scaled):
    support: Support
    rmse: float
    stop: Stop
    sweeps: int
    start_rmses: tuple[float, ...]
    _: KW_ONLY
    explained: float = float("nan")  # the share of the observed cells' variance, or deviance, that the fit removes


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
        return self._laid_out(prefers_grid(self._packed, family.keeping(self.kept)))

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self._packed.as_array())

    def _laid_out(self, grid: bool) -> Observed:
        if self._layout is None or self._layout[0] != grid:
            self._layout = None  # frees the old one first
            self._layout = grid, self._grid if grid else lay_out(self._packed, grid)
        return self._layout[1]

    @cached_property
    def support(self) -> Support:
        known = self._layout[1] if self._layout else vars(self).get("_grid")
        support = find_support(self._packed, known.slice_counts if known else slice_counts(self._packed))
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
        *,
        loss: Loss | None = None,
        nonnegative: tuple[int, ...] = (),
    ) -> Fitted:
        """`start` may be a fit of the same kind at a higher rank, or one without some slices of `first_mode`."""
        small, subject = family.keeping(self.kept), f"A fit of rank {family.rank} to the shape {self.cells.shape}"
        parameters = sum(map(prod, zip(family.shape, family.widths, strict=True)))
        require_memory(16 * parameters + _PARAMETER_BYTES * small.dimension, subject, "Try a lower rank.")
        if loss is not None:
            return self._fit_loss(family, strength, effort, seed, loss, nonnegative)
        if start is None and (tamed := self._tamed(small)) is not None:
            start = tamed.fit(family, strength, _TAMED, seed, nonnegative=nonnegative)
        # Beside a core, non-negative columns take very long to find their span, so free ones find it first.
        if start is None and nonnegative and isinstance(family, TuckerFamily):
            start = self.fit(family, strength, _ROUGH, seed)
        # New slices have no rows yet, and only their own systems can find those in one go.
        # Nor can imputing sweeps improve on a start that is nearly exact.
        is_rough = start is None or (start.rmse / start.scale) ** 2 > IMPUTING.exact
        imputes = first_mode == 0 and is_rough and prefers_imputing(self._packed, small)
        data = self._grid if imputes else self.observed(family)
        problem = Problem(data, small, _penalties(small, strength, data.count), first_mode, nonnegative)
        warm = None if start is None else self._resumed(start, family, problem)
        rng = np.random.default_rng(seed)
        if imputes:
            best, errors = solve_by_imputing(
                problem, Unfolded(self._grid, problem.dtype), lambda: self.observed(family), effort, rng, warm
            )
        else:
            best, errors = solve(problem, ALTERNATING, effort, rng, warm)
        # With very few cells, the residuals that shrinkage leaves pass for noise, and keep it up.
        if best.stop != Stop.EXACT and small.dimension <= data.count <= _FEW_CELLS and not nonnegative:
            exact = gauss_newton(small, best.model, self._packed.as_list(), data.scale)
            if exact.stop == Stop.EXACT:
                errors[errors.index(best.error)] = exact.error
                best = replace(exact, sweeps=best.sweeps + exact.sweeps)
        return Fitted(
            family=family,
            model=self._with_empty_slices(best.model, family),
            scale=data.scale,
            shape=self.cells.shape,
            support=self.support,
            rmse=data.scale * best.error**0.5,
            stop=best.stop,
            sweeps=best.sweeps,
            start_rmses=tuple(data.scale * error**0.5 for error in errors),
            nonnegative=nonnegative,
            explained=_explained(best.error, 1 - data.mean**2),
        )

    def _resumed(self, start: Fitted, family: Family, problem: Problem) -> State:
        model = start.model.take(self.kept)
        if start.family != family:
            model = problem.family.trim(model.astype(float))
        model = turned_positive(problem, model)
        model = model.with_block(0, model.blocks[0] * (start.scale / problem.data.scale))
        return State(model, min((start.rmse / problem.data.scale) ** 2, 1))

    def _fit_loss(
        self, family: Family, strength: float, effort: Effort, seed: int, loss: Loss, nonnegative: tuple[int, ...]
    ) -> Fitted:
        """Start from least squares on the loss's expansion about the mean, whose weights are all the same."""
        small = family.keeping(self.kept)
        data = self._laid_out(prefers_grid(self._packed, small, True))
        level = loss.signal(data.mean * data.scale)

        def targets(values: Array, _: Where) -> Array:
            return level + loss.expansion(values.astype(np.float32), np.full(1, level, np.float32)).shift

        engine = Engine(self.cells.mapped(targets, np.float32), self.shape, self._widest)
        rough = Effort(max(effort.max_sweeps // 2, 1), 1.0, effort.restarts, exact=1e-4)
        first = engine.fit(family, strength, rough, seed, nonnegative=nonnegative)
        constant = CP(tuple(np.ones((size, 1), np.float32) for size in data.shape))
        baseline = data.linearised(loss, constant, level)[1]
        # Where events are rare, a cell tells little, and a constant leaves a deviance of well under 1.
        cells = data.count * min(baseline, 1)
        shrinkage = Shrinkage(loss.shrinkage * (small.dimension / max(cells, small.dimension)) ** 0.5)
        problem = Problem(data, small, [shrinkage], nonnegative=nonnegative)
        start = State(first.model.take(self.kept))
        sweeps = reweighted_sweeps(loss, first.scale, problem, start)
        best = drive(start, sweeps, effort.max_sweeps - first.sweeps, effort.tolerance)
        fitted = replace(
            first,
            model=self._with_empty_slices(best.model.astype(float), family),
            stop=best.stop,
            sweeps=first.sweeps + best.sweeps,
            loss=loss,
            explained=_explained(best.error, baseline),
        )
        rmse = _rmse(fitted, self.cells)
        return replace(fitted, rmse=rmse, start_rmses=(rmse,))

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


def _penalties(family: Family, strength: float, cells: int) -> list[Penalty]:
    if family.can_diverge:
        return [Shrinkage(strength), ComponentNorms(min(family.dimension / cells, 1))]
    return [Shrinkage(strength)]


def _explained(error: float, baseline: float) -> float:
    """The share of a constant's error that a fit removes; NaN if the data is that constant."""
    return 1 - error / baseline if baseline > 1e-12 else float("nan")


def _rmse(fitted: Scaled, cells: Cells) -> float:
    totals = Totals()
    for piece in cells.pieces(4 * TILE):
        if piece.count:
            totals.add(Totals.of(piece.values - fitted.predict(piece.coords), piece.weights, piece.count))
    return totals.largest * (totals.squares / totals.weight) ** 0.5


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
