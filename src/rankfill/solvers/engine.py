"""From checked cells to a fitted model in the data's own shape and units."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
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
from rankfill.observations.base import Observed, Totals
from rankfill.observations.cells import TILE, CellList, Cells, Where, extent, merged_coords
from rankfill.observations.grid import Grid
from rankfill.observations.layout import lay_out, prefers_grid, prefers_imputing
from rankfill.observations.support import Support, find_support, slice_counts
from rankfill.observations.unfolded import Unfolded
from rankfill.solvers.alternating import alternating_sweeps
from rankfill.solvers.driver import State, Stop, drive
from rankfill.solvers.imputing import imputing_sweeps
from rankfill.solvers.newton import gauss_newton
from rankfill.solvers.problem import Problem
from rankfill.solvers.reweighted import reweighted_sweeps
from rankfill.solvers.search import Effort, Method, Solution, solve
from rankfill.solvers.starts import trimmed_start

_ALTERNATING = Method(alternating_sweeps, trial=96, wide=20)
_IMPUTING_SWEEPS = 150
_IMPUTING_ERROR = 1e-6  # a relative squared error below which data may be exact
_IMPUTING_TOLERANCE = 1e-3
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

    def _laid_out(self, grid: bool) -> Observed:
        if self._layout is None or self._layout[0] != grid:
            self._layout = None  # frees the old one first
            self._layout = grid, lay_out(self._packed, grid)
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
        # New slices have no rows yet, and only their own systems can find those in one go.
        imputes = first_mode == 0 and prefers_imputing(self._packed, small)
        data = self._grid if imputes else self.observed(family)
        problem = Problem(data, small, strength, first_mode, nonnegative)
        warm = None if start is None else self._resumed(start, family, problem)
        rng = np.random.default_rng(seed)
        best, errors = (
            self._imputed(problem, effort, rng, warm) if imputes else solve(problem, _ALTERNATING, effort, rng, warm)
        )
        # With very few cells, the residuals that shrinkage leaves pass for noise, and keep it up.
        if best.stop != Stop.EXACT and small.dimension <= data.count <= _FEW_CELLS and not nonnegative:
            exact = gauss_newton(small, best.model, self._packed.as_list(), data.scale)
            if exact.stop == Stop.EXACT:
                errors[errors.index(best.error)] = exact.error
                best = replace(exact, sweeps=best.sweeps + exact.sweeps)
        rmse, *start_rmses = (data.scale * error**0.5 for error in (best.error, *errors))
        model = self._with_empty_slices(best.model, family)
        return Fitted(
            *(family, model, data.scale, self.cells.shape, self.support, rmse, best.stop, best.sweeps),
            tuple(start_rmses),
            nonnegative=nonnegative,
            explained=_explained(best.error, 1 - data.mean**2),
        )

    def _resumed(self, start: Fitted, family: Family, problem: Problem) -> State:
        model = start.model.take(self.kept)
        if start.family != family:
            model = trimmed_start(problem, model)
        model = model.with_block(0, model.blocks[0] * (start.scale / problem.data.scale))
        return State(model, min((start.rmse / problem.data.scale) ** 2, 1))

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self._packed.as_array())

    def _imputed(self, problem: Problem, effort: Effort, rng: np.random.Generator, warm: State | None) -> Solution:
        """Imputing sweeps, and alternating ones for what those cannot finish: exact fits, and the last digits."""
        method = Method(
            partial(imputing_sweeps, Unfolded(self._grid, problem.dtype)), trial=24, wide=3, has_many_cells=True
        )
        limit = min(effort.max_sweeps, _IMPUTING_SWEEPS)
        tolerance = max(effort.tolerance, _IMPUTING_TOLERANCE)
        rough = Effort(limit, tolerance, effort.restarts, max(effort.exact, _IMPUTING_ERROR))
        best, errors = solve(problem, method, rough, rng, warm)
        if best.error <= effort.exact or (best.stop == Stop.CONVERGED and tolerance == effort.tolerance):
            return Solution(best, errors)
        if best.sweeps == effort.max_sweeps:
            return Solution(replace(best, stop=Stop.LIMIT), errors)
        data = self._laid_out(prefers_grid(self._packed, problem.family))
        rest = replace(
            effort, max_sweeps=effort.max_sweeps - best.sweeps, restarts=effort.restarts and best.stop == Stop.EXACT
        )
        last, later = solve(replace(problem, data=data), _ALTERNATING, rest, rng, best)
        errors.remove(best.error)
        return Solution(replace(last, sweeps=best.sweeps + last.sweeps), errors + later)

    def _fit_loss(
        self, family: Family, strength: float, effort: Effort, seed: int, loss: Loss, nonnegative: tuple[int, ...]
    ) -> Fitted:
        """Start from least squares on the loss's expansion about the mean, which has no weights of its own."""
        data = self.observed(family)
        level = loss.signal(data.mean * data.scale)

        def targets(values: Array, _: Where) -> Array:
            return level + loss.expansion(values.astype(float), np.full(values.shape, level)).shift

        engine = Engine(self.cells.mapped(targets, np.float32), self.shape, self._widest)
        rough = replace(effort, max_sweeps=effort.max_sweeps // 2 or 1, tolerance=1.0, exact=_IMPUTING_ERROR)
        first = engine.fit(family, strength, rough, seed, nonnegative=nonnegative)
        problem = Problem(data, family.keeping(self.kept), strength, nonnegative=nonnegative)
        start = State(first.model.take(self.kept))
        sweeps = reweighted_sweeps(loss, first.scale, problem, start)
        best = drive(start, sweeps, max(effort.max_sweeps - first.sweeps, 1), effort.tolerance)
        constant = CP(tuple(np.ones((size, 1)) for size in data.shape))
        fitted = replace(
            first,
            model=self._with_empty_slices(best.model.astype(float), family),
            stop=best.stop,
            sweeps=first.sweeps + best.sweeps,
            loss=loss,
            explained=_explained(best.error, data.linearised(loss, constant, level)[1]),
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
