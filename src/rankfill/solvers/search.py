"""The whole fit: a spectral start, sweeps, and further starts for as long as the result looks like a local minimum."""

from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from rankfill.models import Model
from rankfill.solvers.alternating import Problem, sweeps
from rankfill.solvers.driver import EXACT, State, Stop, drive
from rankfill.solvers.spectral import spectral_start

TOLERANCE = 0.1
MAX_SWEEPS = 3000

_SURPLUS = 4
_TRIAL_SWEEPS = 96
_WIDE_SWEEPS = 30
_TRIAL_TOLERANCE = 1.0
_MOST_FAILURES = 6
_TRIAL_WORK = 4e7  # the work of one sweep, in products, at which a single failed start is affordable


@dataclass(frozen=True)
class Effort:
    max_sweeps: int = MAX_SWEEPS  # over all starts
    tolerance: float = TOLERANCE
    restarts: bool = True
    exact: float = EXACT  # the relative squared error that counts as none


class Solution(NamedTuple):
    best: State  # its model is in float64, and its sweeps are those of all starts
    start_errors: list[float]


def solve(problem: Problem, effort: Effort, rng: np.random.Generator, start: State | None = None) -> Solution:
    data, family = problem.data, problem.family
    if data.is_zero:
        model = family.random(rng).canonical()
        return Solution(State(model.with_block(0, 0 * model.blocks[0]), error=0.0, stop=Stop.EXACT), [0.0])
    wide = replace(problem, family=family.widened(_SURPLUS))
    left = effort.max_sweeps

    def descend(problem: Problem, state: State, limit: int, tolerance: float) -> State:
        nonlocal left
        state = drive(state, sweeps(problem, state), min(limit, left), tolerance, effort.exact)
        left -= state.sweeps
        return state

    start = start or State(spectral_start(data, family, problem.dtype, rng))
    best = descend(problem, start, _TRIAL_SWEEPS, effort.tolerance)
    errors, failures, finished = [best.error], 0, best.stop != Stop.LIMIT
    patience = _patience(problem) if effort.restarts else 0
    for attempt in count():
        # A component that a fit has missed is strong in some slices and weak in others, unlike noise.
        settled = best.stop == Stop.EXACT or (best.stop == Stop.CONVERGED and best.unevenness < 1)
        if settled or failures >= patience or left < 2 * (_WIDE_SWEEPS + _TRIAL_SWEEPS):
            break
        # Surplus components open ways out of a minimum. They are added to the best model and to a new one in turn.
        if attempt % 2 == 0 and (grown := wide.family.around(best.model, best.error, rng)):
            state = State(grown, best.error)
        else:
            state = State(spectral_start(data, wide.family, problem.dtype, rng) if attempt < 2 else _random(wide, rng))
        state = descend(wide, state, _WIDE_SWEEPS, _TRIAL_TOLERANCE)
        state = State(family.trim(state.model.astype(float)), state.error)
        state = descend(problem, state, _TRIAL_SWEEPS, _TRIAL_TOLERANCE)
        errors.append(state.error)
        failures = 0 if state.error < 0.98 * best.error else failures + 1
        if state.error < best.error:
            best, finished = state, state.stop == Stop.EXACT
    if not finished and left:
        position = errors.index(best.error)
        best = descend(problem, best, left, effort.tolerance)
        errors[position] = best.error
    return Solution(replace(best, model=best.model.astype(float), sweeps=effort.max_sweeps - left), errors)


def _patience(problem: Problem) -> int:
    """How many starts in a row may bring no gain: more for small jobs, and none for large matrices."""
    work = problem.data.count * sum(width * width + 50 for width in problem.family.widths)
    return min(max(int(_TRIAL_WORK / work), 0 if len(problem.data.shape) == 2 else 1), _MOST_FAILURES)


def _random(problem: Problem, rng: np.random.Generator) -> Model:
    """A random model with the data's mean square."""
    model = problem.family.random(rng)
    return model.with_block(0, model.blocks[0] / model.mean_square() ** 0.5)
