"""The whole fit: a start, sweeps, and further starts for as long as they can pay."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np

from rankfill.solvers.driver import EXACT, State, Stop, drive
from rankfill.solvers.problem import Problem
from rankfill.solvers.residuals import stands_clear, weakest_component
from rankfill.solvers.starts import first_start, grown_start, random_start, spectral_start_for, trimmed_start

TOLERANCE = 0.1
MAX_SWEEPS = 3000

_SURPLUS = 4
_TRIAL_TOLERANCE = 1.0
_MOST_FAILURES = 6
_TRIAL_WORK = 4e7  # the work of one sweep, in products, at which a single failed start is affordable
_CLEAR_GAIN = 0.25  # surplus components that remove this share of the error have surely found something

Sweeps: TypeAlias = Callable[[Problem, State], Iterator[State]]


@dataclass(frozen=True)
class Effort:
    max_sweeps: int = MAX_SWEEPS  # over all starts
    tolerance: float = TOLERANCE
    restarts: bool = True
    exact: float = EXACT  # the relative squared error that counts as none


class Method(NamedTuple):
    """A kind of sweep, and how many of them a trial gets."""

    sweeps: Sweeps
    trial: int
    wide: int  # with surplus components
    probe: int  # of those, before it is asked whether they have found anything
    has_many_cells: bool = False  # for each parameter, so that a model is about as good at gaps as at observed cells


class Solution(NamedTuple):
    best: State  # its model is in float64, and its sweeps are those of all starts
    start_errors: list[float]


def solve(
    problem: Problem, method: Method, effort: Effort, rng: np.random.Generator, start: State | None = None
) -> Solution:
    if problem.data.is_zero:
        model = problem.conditioned(random_start(problem, rng))
        return Solution(State(model.with_block(0, 0 * model.blocks[0]), error=0.0, stop=Stop.EXACT), [0.0])
    wide = replace(problem, family=problem.family.widened(_SURPLUS))
    left = effort.max_sweeps

    def descend(run: Iterator[State], state: State, limit: int, tolerance: float) -> State:
        nonlocal left
        state = drive(state, run, min(limit, left), tolerance, effort.exact)
        left -= state.sweeps
        return state

    start = start or State(first_start(problem, method.has_many_cells, rng))
    best_run = method.sweeps(problem, start)
    best = descend(best_run, start, method.trial, effort.tolerance)
    errors = [best.error]
    finished = best.stop != Stop.LIMIT
    patience = _patience(problem) if effort.restarts else 0
    if method.has_many_cells:
        patience = min(patience, 2)
    failures = 0
    for attempt in count():
        if failures >= patience or left < 2 * (method.wide + method.trial) or _is_settled(best, problem, method):
            break
        # Surplus components open ways out of a minimum. They are added to the best model and to a new one in turn.
        if attempt % 2 == 0 and (grown := grown_start(wide, best, rng)):
            state = replace(best, model=grown)
        else:
            state = State(spectral_start_for(wide, rng) if attempt < 2 else random_start(wide, rng))
        run = method.sweeps(wide, state)
        state = descend(run, state, method.probe, _TRIAL_TOLERANCE)
        if attempt == 0 and not _has_found_more(state, best, problem):
            break
        if state.stop == Stop.LIMIT:
            state = descend(run, state, method.wide - method.probe, _TRIAL_TOLERANCE)
        state = replace(state, model=trimmed_start(problem, state.model))
        run = method.sweeps(problem, state)
        state = descend(run, state, method.trial, _TRIAL_TOLERANCE)
        errors.append(state.error)
        failures = 0 if state.error < 0.98 * best.error else failures + 1
        if state.error < best.error:
            best = state
            best_run = run
            finished = state.stop in (Stop.EXACT, Stop.DIVERGED)
    if not finished and left:
        position = errors.index(best.error)
        best = descend(best_run, best, left, effort.tolerance)
        errors[position] = best.error
    return Solution(replace(best, model=best.model.astype(float), sweeps=effort.max_sweeps - left), errors)


def _is_settled(best: State, problem: Problem, method: Method) -> bool:
    """Whether another start could not pay."""
    # A component that a fit has missed is strong in some slices and weak in others, unlike noise.
    if best.stop == Stop.EXACT or (best.stop == Stop.CONVERGED and best.unevenness < 1):
        return True
    if not method.has_many_cells:
        return False
    # With many cells, surplus components help only CP.
    return not problem.family.can_diverge or stands_clear(best.model, best.error)


def _has_found_more(wide: State, best: State, problem: Problem) -> bool:
    """Whether surplus components gained more than they always do on real data.

    There the spectrum never ends, and each new component is worth nearly as much as the weakest that the fit has.
    """
    if problem.chance > _CLEAR_GAIN:  # with so few cells, a short trial shows nothing
        return True
    if wide.unevenness < 1 <= best.unevenness:
        return True
    usual = problem.chance * best.dispersion + _SURPLUS * weakest_component(best.model) / best.error
    return 1 - wide.error / best.error > min(usual, _CLEAR_GAIN)


def _patience(problem: Problem) -> int:
    """How many starts in a row may bring no gain: more for small jobs, and none for large matrices."""
    work = problem.data.count * sum(width * width + 50 for width in problem.family.widths)
    return min(max(int(_TRIAL_WORK / work), 0 if len(problem.data.shape) == 2 else 1), _MOST_FAILURES)
