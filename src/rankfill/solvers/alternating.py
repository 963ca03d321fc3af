"""Alternating least squares with shrinkage, sped up by Anderson extrapolation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, mode_products
from rankfill.compute.threads import parallel_map, spans
from rankfill.models import Family, Model
from rankfill.models.base import Part, following
from rankfill.observations.base import Observed
from rankfill.solvers.driver import EXACT, State
from rankfill.solvers.shrinkage import Prior, learn_prior

_CYCLE = 6  # sweeps between extrapolations
_BATCH_ITEMS = 1 << 18  # Gram items that one batch of slices may hold
_CORE_STEPS = 3
_CORE_CONDITION = 1e18
_CAUTION = 30
_MANY_CELLS = 100_000
_SINGLE_CELLS = 20_000  # from this many cells, float32 saves time
_SINGLE_ERROR = 1e-9  # below this error, or the independence after it, float32 is not precise enough
_SINGLE_INDEPENDENCE = 1e-3


@dataclass(frozen=True)
class Problem:
    data: Observed
    family: Family
    strength: float  # of the shrinkage
    first_mode: int = 0

    @cached_property
    def freedom(self) -> float:
        """The share of the noise that is left in the residuals."""
        return max(1 - self.family.dimension / self.data.count, 0.1)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.data.count >= _SINGLE_CELLS else np.float64)


def batches(slices: slice, width: int) -> list[slice]:
    return spans(slices.start, slices.stop, _BATCH_ITEMS // max(width, 12) ** 2)


def sweeps(problem: Problem, start: State) -> Iterator[State]:
    """Endless sweeps over the blocks, and then the core."""
    data, model, error, dtype = problem.data, start.model, start.error, problem.dtype
    chance = min(problem.family.dimension / data.count, 1) / problem.freedom
    if data.count < _MANY_CELLS:  # a guess that is too high can shrink short slices beyond recovery
        error = min(error, _squared_error(problem, model.astype(dtype)))
    last_gain, jumped = None, False
    while True:
        if error < _SINGLE_ERROR:
            dtype = np.dtype(float)
        model, history = model.astype(float).canonical().astype(dtype), []
        for _ in range(_CYCLE):
            sweep = _Sweep(problem, model, error)
            # Blocks that are shrunk unequally trade scale for ever, which counts as gain but changes no cell.
            gain = min(sweep.gain, abs(error - sweep.error)) / max(chance * sweep.error, EXACT)
            model, error = sweep.model, sweep.error
            rate = min(gain / last_gain, 0.99) if last_gain else 0.99
            # A quick fall may be followed by a slow one, unless many residuals show that only noise is left.
            trusted = sweep.unevenness < 1 and data.count >= _MANY_CELLS and not jumped
            remaining, last_gain = gain * (rate if trusted else _CAUTION) / (1 - rate), gain
            imprecise = dtype == np.float32 and (error < _SINGLE_ERROR or sweep.independence < _SINGLE_INDEPENDENCE)
            yield State(model, error, np.inf if imprecise else remaining, sweep.unevenness)
            if imprecise:
                dtype = np.dtype(float)
                break
            history.append(model)
        else:
            jump = _extrapolate(history)
            if _squared_error(problem, jump) + sweep.penalty(jump) < error + sweep.penalty(model):
                model, jumped = jump, True


class _Sweep:
    """One update of every block. Errors and gains are per cell."""

    def __init__(self, problem: Problem, model: Model, error: float) -> None:
        self.problem, self.model, self.error = problem, model, error
        self.gain = self.unevenness = 0.0
        self.priors: list[tuple[int, Part, Prior]] = []
        moments = [_moment(block) for block in model.blocks]
        for mode in (problem.first_mode, *following(problem.first_mode, len(moments))):
            self._update_block(mode, self.model.design_moment(mode, moments))
            moments[mode] = _moment(self.model.blocks[mode])
        # A block whose design spans the whole core has already made the best change to it.
        if model.core is not None and max(model.core.shape) ** 2 < model.core.size:
            self._update_core(model.core, moments)
        self.independence = min(prior.independence for _, _, prior in self.priors)

    def penalty(self, model: Model) -> float:
        return (
            sum(prior.penalty(model.blocks[mode][part]) for mode, part, prior in self.priors) / self.problem.data.count
        )

    def _update_block(self, mode: int, moment: Array) -> None:
        problem, data = self.problem, self.problem.data
        equations, block = data.normal_equations(self.model, mode), self.model.blocks[mode].copy()
        counts, noise = data.slice_counts[mode], max(self.error, EXACT) / problem.freedom
        squares, jobs = np.empty(len(block)), []
        for part in problem.family.parts(mode):
            cells, local = int(counts[part.slices].sum()), moment[part.columns, part.columns]
            prior = learn_prior(block[part], local, noise, problem.strength, cells, len(data.shape))
            self.priors.append((mode, part, prior))
            jobs += [(Part(slices, part.columns), prior) for slices in batches(part.slices, len(moment))]

        def update(job: tuple[Part, Prior]) -> float:
            part, prior = job
            gram, gradient, before = equations(part.slices)
            gradient = gradient[:, part.columns]
            # Solving for the change corrects the rounding errors of earlier sweeps.
            right = gradient - (block[part] - prior.mean) @ prior.ridge
            step = data.solve(gram, part.columns, prior.ridge, right)
            block[part] += step
            fall = np.einsum("ij,ij->i", step, 2 * gradient - right + step @ prior.ridge)
            squares[part.slices] = np.maximum(before - fall, 1e-6 * before)  # the difference is no more precise
            return float(np.vdot(step, right))

        self.gain += sum(parallel_map(update, jobs)) / data.count
        self.model, self.error = self.model.with_block(mode, block), float(squares.sum()) / data.count
        self.unevenness = max(self.unevenness, _unevenness(squares, counts, self.error))

    def _update_core(self, core: Array, moments: list[Array]) -> None:
        """Conjugate gradients, preconditioned with the normal equations that uniform gaps would give."""
        data, bases = self.problem.data, self.model.blocks
        inverses = [_inverse(moment, len(moments)) for moment in moments]
        gradient = data.project(bases, core) / data.count
        direction, last = np.zeros(core.shape), np.inf
        for _ in range(_CORE_STEPS):
            step = mode_products(gradient, inverses)
            size = float(np.vdot(gradient, step))
            if size <= 0.02 * self.gain:
                break
            direction, last = step + size / last * direction, size
            length = np.linalg.norm(direction)  # float32 could not hold the square of a tiny step
            change = data.project(bases, (direction / length).astype(core.dtype), values=False) * (length / data.count)
            curvature = -float(np.vdot(direction, change))
            if not curvature > 0:
                break
            core, gradient = (
                (core + size / curvature * direction).astype(core.dtype),
                gradient + size / curvature * change,
            )
            self.gain += size**2 / curvature
            self.error = max(self.error - size**2 / curvature, self.error * 1e-6)
        self.model = replace(self.model, core=core)


def _moment(block: Array) -> Array:
    return np.asarray(block.T @ block, float) / len(block)


def _inverse(moment: Array, order: int) -> Array:
    """One mode's part of the core's preconditioner.

    The modes' condition numbers multiply. Unless nearly dependent columns are damped more at a higher order, the
    product magnifies the gradient's rounding into a huge core, whose items cancel.
    """
    ridge, damping = 1e-6 * moment.diagonal() + 1e-20 * moment.trace() + 1e-30, _CORE_CONDITION ** (-1 / order)
    inverse = np.linalg.inv(moment + np.diag(ridge))
    if order > 3 and (inverse.diagonal() * moment.diagonal()).max() * damping > 1:
        return np.linalg.inv(moment + np.diag(ridge + damping * moment.diagonal()))
    return inverse


def _unevenness(squares: Array, counts: Array, error: float) -> float:
    """The slices' chi-square over the most that Gaussian noise is likely to give."""
    deviations = (squares / max(error, EXACT) - counts) ** 2 / np.maximum(2 * counts, 1)
    slices = np.count_nonzero(counts)
    return float(deviations.sum() / (1.5 * slices + 6 * slices**0.5))


def _squared_error(problem: Problem, model: Model) -> float:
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
