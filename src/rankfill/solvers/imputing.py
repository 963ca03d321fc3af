"""Sweeps that fill the gaps from the model, so that all slices of a mode share one small system.

With weights W of at most 1 and zero at gaps, the array Z = M + W (X - M) makes |Z - M'|^2 a bound from above on
the weighted error of any model M' (Kiers, 1997). A step lowers that bound by alternating least squares. It costs
three matrix products, or the rank for each cell, where solving each slice's own system costs the rank squared.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from rankfill.compute.arrays import Array, mode_products
from rankfill.models import Model
from rankfill.models.base import Part, following, row_moment
from rankfill.observations.unfolded import Residuals, Unfolded
from rankfill.solvers.alternating import core_inverse
from rankfill.solvers.driver import EXACT, State
from rankfill.solvers.momentum import accelerated
from rankfill.solvers.nonnegative import descend_columns, descend_core
from rankfill.solvers.penalties import Noise, Prior
from rankfill.solvers.problem import Problem
from rankfill.solvers.residuals import Record, stands_clear, unevenness

_STEPS = 4  # make one sweep, and share its priors
_GOOD_START = 0.05
_HEAT = 0.3  # times the first error
_HOTTEST = 16  # times the present error
_COOLING = 0.4  # for each sweep
_COLD = 0.2  # times the present error
_PASSES = 2  # over the columns of a non-negative block
_STABLE_LENGTH = 1.35  # momentum is stable below this, whatever the gaps


def imputing_sweeps(unfolded: Unfolded, problem: Problem, start: State) -> Iterator[State]:
    """Endless sweeps."""
    run = _Run(unfolded, problem)
    record = Record(shortest=1)
    # A step of the inverse density suits evenly spread components, but overshoots on those that sit on few cells.
    length = unfolded.heaviest / problem.data.density
    if problem.is_one_sided:
        length = min(length, _STABLE_LENGTH)
    points = accelerated(problem, start.model.astype(problem.dtype), run.surrogate_at, length, 1.0)
    point = next(points)
    record.recent_change(point.error)
    heat = _first_heat(problem, start, point.error)
    run.learn(point.error, 1.0, heat)
    while True:
        for _ in range(_STEPS):
            point = next(points)
        heat *= _COOLING
        if heat > _COLD * point.error and stands_clear(point.model, point.error):
            heat = 0.0
        squares, dispersion = point.residuals.spread()
        modes = zip(squares, problem.data.slice_counts, strict=True)
        uneven = max(unevenness(*mode, problem.load) for mode in modes)
        run.learn(point.error, dispersion, heat)
        remaining = record.recent_change(point.error) / problem.slack(point.error, dispersion, uneven)
        if heat > _COLD * point.error:  # it may be holding a component down, and the error still
            remaining = np.inf
        yield State(point.model, point.error, remaining, uneven, dispersion=dispersion)


def _first_heat(problem: Problem, start: State, error: float) -> float:
    """Damping lets smooth components form before any can fit a few outliers. A good start needs none."""
    error = min(error, start.error)
    return _HEAT * error if problem.family.can_diverge and error > _GOOD_START else 0.0


class _Run:
    """What the steps of a run share."""

    def __init__(self, unfolded: Unfolded, problem: Problem) -> None:
        self.unfolded = unfolded
        self.problem = problem
        self.priors: dict[int, list[tuple[Part, Prior]]] = {}

    def surrogate_at(self, model: Model, is_restart: bool) -> "_Imputed":
        if is_restart:
            self.priors = {}
        return _Imputed(self, model)

    def learn(self, error: float, dispersion: float, heat: float) -> None:
        """Take a new measure of the noise, and forget the priors that rested on the last."""
        self.noise = Noise(max(error, EXACT) / self.problem.freedom, dispersion, min(heat, _HOTTEST * error))
        self.priors = {}


class _Imputed:
    """The squared distance to the filled array."""

    def __init__(self, run: _Run, model: Model) -> None:
        self._run = run
        self.residuals = Residuals(run.unfolded, model)
        self.model = model
        self.error = self.residuals.error

    def penalty(self, model: Model) -> float:
        pairs = ((model.blocks[mode], parts) for mode, parts in self._run.priors.items())
        total = sum(prior.penalty(block[part]) for block, parts in pairs for part, prior in parts)
        return total / self._run.problem.data.count

    def step(self, length: float) -> Model:
        """Towards the array M + length W (X - M), which is never formed."""
        unfolded, residuals, model = self._run.unfolded, self.residuals, self.model
        long, size = unfolded.mode, prod(unfolded.shape)
        weight = unfolded.heaviest / length  # of a cell of the filled array, beside the priors
        moments = model.moments()
        moment = model.design_moment(long, moments)
        block = self._solved(long, moment, weight * size, unfolded.heaviest * residuals.gradient)
        # The other blocks and the core see the filled array only through its product with this block.
        reduced = residuals.projected(length * block)
        reduced += (block.T @ model.blocks[long]) @ residuals.design
        reduced = reduced.reshape(-1, *unfolded.others)
        model = model.with_block(long, block)
        moments[long] = row_moment(block)
        for mode in following(long, len(moments)):
            moment = model.design_moment(mode, moments)
            own = model.blocks[mode] @ (moment * (size / unfolded.shape[mode]))
            block = self._solved(mode, moment, weight * size, weight * (model.products(reduced, long, mode) - own))
            model = model.with_block(mode, block)
            moments[mode] = row_moment(block)
        if model.core is None:
            return model
        bases = model.with_block(long, np.eye(len(reduced), dtype=model.dtype)).blocks
        pull = mode_products(np.moveaxis(reduced, 0, long), [basis.T for basis in bases]) / size
        return replace(model, core=self._solved_core(model.core, moments, pull).astype(model.dtype))

    def _solved(self, mode: int, moment: Array, total_weight: float, gradient: Array) -> Array:
        run, block = self._run, self.model.blocks[mode].copy()
        if mode not in run.priors:
            run.priors[mode] = run.problem.priors(mode, block, moment, run.noise)
        for part, prior in run.priors[mode]:
            rows = block[part]
            system = moment[part.columns, part.columns] * (total_weight / len(block)) + prior.ridge
            # This hides the rounding of float32. It slows a step, but does not change where the steps end.
            diagonal = np.einsum("ii->i", system)
            diagonal += 1e-6 * diagonal + (1e-12 * diagonal.max() + 1e-30)
            right = gradient[part] - (rows - prior.mean) @ prior.ridge
            if mode in run.problem.nonnegative:
                rows[...] = descend_columns(rows, system, right, _PASSES)
            else:
                rows += right @ np.linalg.inv(system)
        return block

    def _solved_core(self, core: Array, moments: list[Array], pull: Array) -> Array:
        gradient = pull - mode_products(core, moments)
        if self._run.problem.has_nonnegative_core:
            return descend_core(core, moments, gradient)
        return core + mode_products(gradient, [core_inverse(moment, len(moments)) for moment in moments])
