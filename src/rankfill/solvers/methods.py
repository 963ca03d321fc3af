"""The two kinds of sweep for least squares, and how the quicker hands over to the more precise."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from rankfill.observations.base import Observed
from rankfill.observations.unfolded import Unfolded
from rankfill.solvers.alternating import Sweep, alternating_sweeps
from rankfill.solvers.driver import State, Stop
from rankfill.solvers.imputing import imputing_sweeps
from rankfill.solvers.problem import Problem
from rankfill.solvers.search import Effort, Method, Solution, solve
from rankfill.solvers.starts import random_start

ALTERNATING = Method(alternating_sweeps, trial=96, wide=30, probe=15)

# What imputing sweeps can do. Their rate is linear, and poor for thin slices, so the last digits are not theirs.
IMPUTING = Effort(max_sweeps=150, tolerance=1e-3, exact=1e-6)
_MOST_STARTS = 4
_AGREEING = 1.05
_THIN = 0.15  # a slice whose system may be under this share of the mean one is left behind


def solve_by_imputing(
    problem: Problem,
    unfolded: Unfolded,
    layout: Callable[[], Observed],
    effort: Effort,
    rng: np.random.Generator,
    start: State | None,
) -> Solution:
    """Imputing sweeps, and then alternating ones on the `layout`, for whatever more is asked."""
    method = Method(partial(imputing_sweeps, unfolded), trial=30, wide=10, probe=2, has_many_cells=True)
    tolerance = max(effort.tolerance, IMPUTING.tolerance)
    limit = min(effort.max_sweeps, IMPUTING.max_sweeps)
    rough = Effort(limit, tolerance, effort.restarts, max(effort.exact, IMPUTING.exact))
    if start is None and not problem.is_one_sided and not problem.family.can_diverge:
        best, errors = _from_several_starts(problem, method, rough, rng)
    else:
        best, errors = solve(problem, method, rough, rng, start)
    position = errors.index(best.error)
    if best.error <= effort.exact:
        return Solution(best, errors)
    has_converged = best.stop == Stop.CONVERGED and tolerance == effort.tolerance
    if has_converged or best.sweeps == effort.max_sweeps:
        best = _with_thin_slices_solved(problem, best)
        errors[position] = best.error
        return Solution(replace(best, stop=Stop.CONVERGED if has_converged else Stop.LIMIT), errors)
    restarts = effort.restarts and best.stop != Stop.CONVERGED
    rest = replace(effort, max_sweeps=effort.max_sweeps - best.sweeps, restarts=restarts)
    last, later_errors = solve(replace(problem, data=layout()), ALTERNATING, rest, rng, best)
    del errors[position]
    return Solution(replace(last, sweeps=best.sweeps + last.sweeps), errors + later_errors)


def _from_several_starts(problem: Problem, method: Method, effort: Effort, rng: np.random.Generator) -> Solution:
    """The spectral start, and then random ones until only noise is left or two fits agree.

    The spectral start is the quicker, but it spends the components that it cannot see on a few large cells, and
    imputing sweeps do not undo that. So a fit that may have only one start has a random one.
    """
    fits: list[State] = []
    for attempt in range(_MOST_STARTS if effort.restarts else 1):
        start = None if effort.restarts and attempt == 0 else State(random_start(problem, rng))
        spent = sum(fit.sweeps for fit in fits)
        fits.append(solve(problem, method, replace(effort, max_sweeps=effort.max_sweeps - spent), rng, start).best)
        best, *others = sorted(fits, key=lambda fit: fit.error)
        spent += fits[-1].sweeps
        agree = bool(others) and others[0].error < _AGREEING * best.error
        if agree or best.stop == Stop.EXACT or best.unevenness < 1 or spent == effort.max_sweeps:
            break
    return Solution(replace(best, sweeps=spent), [fit.error for fit in fits])


def _with_thin_slices_solved(problem: Problem, state: State) -> State:
    """A slice with few cells is mostly imputed, so it hardly moves from its start. Its own system places it at once."""
    modes = []
    for mode, counts in enumerate(problem.data.slice_counts):
        fewest = counts[counts > 0].min()
        # The least eigenvalue of a random Gram matrix, by Marchenko and Pastur.
        least = max(fewest**0.5 - problem.family.widths[mode] ** 0.5, 0) ** 2
        if least < _THIN * counts.mean():
            modes.append(mode)
    if not modes:
        return state
    model = problem.conditioned(state.model).astype(problem.dtype)
    sweep = Sweep(problem, model, state.error, state.dispersion, only=modes)
    return replace(state, model=sweep.model.astype(float), error=sweep.error)
