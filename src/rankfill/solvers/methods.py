"""The two kinds of sweep for least squares, and how the quicker hands over to the more precise."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from rankfill.observations.base import Observed
from rankfill.observations.unfolded import Unfolded
from rankfill.solvers.alternating import alternating_sweeps
from rankfill.solvers.driver import State, Stop
from rankfill.solvers.imputing import imputing_sweeps
from rankfill.solvers.problem import Problem
from rankfill.solvers.search import Effort, Method, Solution, solve

ALTERNATING = Method(alternating_sweeps, trial=96, wide=30, probe=15)

# What imputing sweeps can do. Their rate is linear, and poor for thin slices, so the last digits are not theirs.
_IMPUTING = Effort(max_sweeps=150, tolerance=1e-3, exact=1e-6)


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
    tolerance = max(effort.tolerance, _IMPUTING.tolerance)
    limit = min(effort.max_sweeps, _IMPUTING.max_sweeps)
    rough = Effort(limit, tolerance, effort.restarts, max(effort.exact, _IMPUTING.exact))
    best, errors = solve(problem, method, rough, rng, start)
    if best.error <= effort.exact or (best.stop == Stop.CONVERGED and tolerance == effort.tolerance):
        return Solution(best, errors)
    if best.sweeps == effort.max_sweeps:
        return Solution(replace(best, stop=Stop.LIMIT), errors)
    restarts = effort.restarts and best.stop != Stop.CONVERGED
    rest = replace(effort, max_sweeps=effort.max_sweeps - best.sweeps, restarts=restarts)
    last, later_errors = solve(replace(problem, data=layout()), ALTERNATING, rest, rng, best)
    errors.remove(best.error)
    return Solution(replace(last, sweeps=best.sweeps + last.sweeps), errors + later_errors)
