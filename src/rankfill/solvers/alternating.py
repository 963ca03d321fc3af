"""Alternating least squares with shrinkage, sped up by Anderson extrapolation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rankfill.compute.arrays import Array, mode_products
from rankfill.compute.threads import parallel_map, spans
from rankfill.models import Model
from rankfill.models.base import Part, following, row_moment
from rankfill.observations.base import symmetric
from rankfill.observations.grid import full_systems
from rankfill.solvers.driver import EXACT, State
from rankfill.solvers.nonnegative import descend_core, solve_rows
from rankfill.solvers.penalties import Noise, Prior, moment_root
from rankfill.solvers.problem import Problem
from rankfill.solvers.residuals import Record, dispersion, unevenness

_CYCLE = 6  # sweeps between extrapolations
_BATCH_ITEMS = 1 << 18  # Gram items that one batch of slices may hold
_CORE_STEPS = 3
_CORE_CONDITION = 1e18
_CAUTION = 30
_HEAVY_LOAD = 0.125
_FAST_FALL = 0.1  # the share of the error that a sweep removes
_MANY_CELLS = 100_000
_SINGLE_ERROR = 1e-9  # below this error, or the independence after it, float32 is not precise enough
_SINGLE_INDEPENDENCE = 1e-3


def batches(slices: slice, width: int) -> list[slice]:
    return spans(slices.start, slices.stop, _BATCH_ITEMS // max(width, 12) ** 2)


def alternating_sweeps(problem: Problem, start: State) -> Iterator[State]:
    """Endless sweeps over the blocks, and then the core."""
    data, model, error, dtype = problem.data, start.model, start.error, problem.dtype
    if data.count < _MANY_CELLS:  # a guess that is too high can shrink short slices beyond recovery
        error = min(error, squared_error(problem, model.astype(dtype)))
    record = Record(shortest=_CYCLE)
    spread = start.dispersion
    last_gain: float | None = None
    jumped = False
    while True:
        if error < _SINGLE_ERROR:
            dtype = np.dtype(float)
        model = problem.conditioned(model).astype(dtype)
        history = []
        for _ in range(_CYCLE):
            sweep = Sweep(problem, model, error, spread)
            statistical = max(problem.chance * sweep.error, EXACT)
            # Blocks that are shrunk unequally trade scale for ever, which counts as gain but changes no cell.
            gain = min(sweep.gain, abs(error - sweep.error)) / statistical
            model, error, spread = sweep.model, sweep.error, sweep.dispersion
            rate = min(gain / last_gain, 0.99) if last_gain else 0.99
            # The first gain on data with a large mean is that of the mean, which says nothing of the rate.
            last_gain = 0.0 if last_gain is None and problem.is_one_sided else gain
            # A quick fall may be followed by a slow one, unless many residuals show that only noise is left.
            trusted = sweep.unevenness < 1 and data.count >= _MANY_CELLS and not jumped
            # With few cells for each parameter evenness shows little, and an error that falls fast may fall to zero.
            if problem.load > _HEAVY_LOAD and gain * problem.chance > _FAST_FALL:
                trusted = False
            remaining = gain * (rate if trusted else _CAUTION) / (1 - rate)
            slack = problem.slack(error, spread, sweep.unevenness)
            remaining = min(remaining, max(record.recent_change(error), gain * statistical) / slack)
            imprecise = dtype == np.float32 and (error < _SINGLE_ERROR or sweep.independence < _SINGLE_INDEPENDENCE)
            yield State(model, error, np.inf if imprecise else remaining, sweep.unevenness, dispersion=spread)
            if imprecise:
                dtype = np.dtype(float)
                break
            history.append(model)
        else:
            jump = problem.feasible(_extrapolate(history))
            if squared_error(problem, jump) + sweep.penalty(jump) < error + sweep.penalty(model):
                model = jump
                jumped = True


class Sweep:
    """One update of every block, and of the core. Errors and gains are per cell."""

    def __init__(
        self,
        problem: Problem,
        model: Model,
        error: float,
        spread: float = 1.0,
        *,
        known_noise: bool = False,
        only: Sequence[int] | None = None,
    ) -> None:
        """The priors rest on `error` and `spread`. The first is measured anew after each block, unless it is known.

        `only` names some modes, whose blocks alone are then updated.
        """
        self.problem = problem
        self.model = model
        self.error = error
        self.gain = self.unevenness = 0.0
        self.dispersion = self.independence = 1.0
        self.priors: list[tuple[int, Part, Prior]] = []
        moments = model.moments()
        for mode in only or (problem.first_mode, *following(problem.first_mode, len(moments))):
            noise = Noise(max(error if known_noise else self.error, EXACT) / problem.freedom, spread)
            self._update_block(mode, self.model.design_moment(mode, moments), noise)
            moments[mode] = row_moment(self.model.blocks[mode])
        self.dispersion = max(self.dispersion, 1.0)
        if model.core is None or only:
            return
        if problem.has_nonnegative_core:
            self._update_nonnegative_core(model.core, moments)
        # A free block whose design spans the whole core has already made the best change to it.
        elif problem.nonnegative or max(model.core.shape) ** 2 < model.core.size:
            self._update_core(model.core, moments)

    def penalty(self, model: Model) -> float:
        total = sum(prior.penalty(model.blocks[mode][part]) for mode, part, prior in self.priors)
        return total / self.problem.data.count

    def _update_block(self, mode: int, moment: Array, noise: Noise) -> None:
        problem, data = self.problem, self.problem.data
        equations = data.normal_equations(self.model, mode)
        block = self.model.blocks[mode].copy()
        squares = np.empty(len(block))
        jobs = []
        for part, prior in problem.priors(mode, block, moment, noise):
            self.priors.append((mode, part, prior))
            self.independence = min(self.independence, _independence(moment[part.columns, part.columns]))
            jobs += [(Part(slices, part.columns), prior) for slices in batches(part.slices, len(moment))]

        def update(job: tuple[Part, Prior]) -> float:
            part, prior = job
            gram, gradient, before = equations(part.slices)
            gradient = gradient[:, part.columns]
            # Solving for the change corrects the rounding errors of earlier sweeps.
            right = gradient - (block[part] - prior.mean) @ prior.ridge
            if mode in problem.nonnegative:
                systems = full_systems(symmetric(gram, len(moment)), part.columns, prior.ridge)
                step = solve_rows(block[part], systems, right) - block[part]
                image = np.einsum("sij,sj->si", systems, step)
            else:
                step = data.solve(gram, part.columns, prior.ridge, right)
                image = right
            block[part] += step
            fall = np.einsum("ij,ij->i", step, 2 * gradient - image + step @ prior.ridge)
            squares[part.slices] = np.maximum(before - fall, 1e-6 * before)  # the difference is no more precise
            return float(np.vdot(step, right))

        self.gain += sum(parallel_map(update, jobs)) / data.count
        self.model = self.model.with_block(mode, block)
        self.error = float(squares.sum()) / data.count
        self.unevenness = max(self.unevenness, unevenness(squares, data.slice_counts[mode], problem.load))
        self.dispersion *= dispersion(squares, data.slice_counts[mode], block, moment)

    def _update_nonnegative_core(self, core: Array, moments: list[Array]) -> None:
        """A line search towards the core that would be best if the gaps were uniform."""
        data = self.problem.data
        gradient = data.project(self.model.blocks, core) / data.count
        direction = descend_core(core, moments, gradient) - core
        slope = float(np.vdot(direction, gradient))
        if not slope > 0 or not (curvature := -float(np.vdot(direction, self._change(direction)))) > 0:
            return
        length = min(slope / curvature, 1)
        self._record_fall(length * (2 * slope - length * curvature))
        self.model = replace(self.model, core=np.maximum(core + length * direction, 0).astype(core.dtype))

    def _change(self, direction: Array) -> Array:
        """Of the core's gradient, after a step in this direction."""
        data = self.problem.data
        length = np.linalg.norm(direction)  # float32 could not hold the square of a tiny step
        unit = (direction / length).astype(self.model.dtype)
        return data.project(self.model.blocks, unit, values=False) * (length / data.count)

    def _record_fall(self, fall: float) -> None:
        self.gain += fall
        self.error = max(self.error - fall, self.error * 1e-6)

    def _update_core(self, core: Array, moments: list[Array]) -> None:
        """Conjugate gradients, preconditioned with the normal equations that uniform gaps would give."""
        data, bases = self.problem.data, self.model.blocks
        inverses = [core_inverse(moment, len(moments)) for moment in moments]
        gradient = data.project(bases, core) / data.count
        direction, last = np.zeros(core.shape), np.inf
        for _ in range(_CORE_STEPS):
            step = mode_products(gradient, inverses)
            size = float(np.vdot(gradient, step))
            if size <= 0.02 * self.gain:
                break
            direction, last = step + size / last * direction, size
            change = self._change(direction)
            curvature = -float(np.vdot(direction, change))
            if not curvature > 0:
                break
            core = (core + size / curvature * direction).astype(core.dtype)
            gradient = gradient + size / curvature * change
            self._record_fall(size**2 / curvature)
        self.model = replace(self.model, core=core)


def core_inverse(moment: Array, order: int) -> Array:
    """One mode's part of the core's preconditioner.

    The modes' condition numbers multiply. Unless nearly dependent columns are damped more at a higher order, the
    product magnifies the gradient's rounding into a huge core, whose items cancel.
    """
    ridge, damping = 1e-6 * moment.diagonal() + 1e-20 * moment.trace() + 1e-30, _CORE_CONDITION ** (-1 / order)
    inverse = np.linalg.inv(moment + np.diag(ridge))
    if order > 3 and (inverse.diagonal() * moment.diagonal()).max() * damping > 1:
        return np.linalg.inv(moment + np.diag(ridge + damping * moment.diagonal()))
    return inverse


def _independence(moment: Array) -> float:
    """The smallest share of a design column that the columns before it do not explain."""
    root = moment_root(moment)
    return float((root.diagonal() ** 2 / np.einsum("ij,ij->i", root, root)).min())


def squared_error(problem: Problem, model: Model) -> float:
    equations, width = problem.data.normal_equations(model, 0), model.blocks[0].shape[1]
    jobs = batches(slice(0, model.shape[0]), width)
    return sum(parallel_map(lambda slices: float(equations(slices).squares.sum()), jobs)) / problem.data.count


def _extrapolate(history: list[Model]) -> Model:
    """The mixture of the latest models whose steps come closest to cancelling."""
    overlaps = np.zeros((len(history) - 1,) * 2)
    tracks = list(zip(*(model.parameters for model in history), strict=True))
    for track in tracks:
        steps = np.diff(track, axis=0).reshape(len(overlaps), -1).astype(float)
        overlaps += steps @ steps.T / max(float(np.vdot(track[-1], track[-1])), 1e-30)
    overlaps += (1e-10 * overlaps.trace() + 1e-100) * np.eye(len(overlaps))
    shares = np.linalg.solve(overlaps, np.ones(len(overlaps)))
    shares = (shares / shares.sum()).tolist()
    mixed = [track[-1] + sum(s * (a - track[-1]) for s, a in zip(shares, track[1:], strict=True)) for track in tracks]
    return history[-1].with_parameters(mixed)
