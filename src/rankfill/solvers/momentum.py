"""Nesterov's momentum for steps that each minimise a quadratic stand-in for the objective."""

import sys
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from rankfill.models import Model
from rankfill.solvers.problem import Problem

_MOMENTUM = 0.8
_RAMP = 2
_RISE = 1.002  # a smaller rise of the objective may come from the priors, which are learned as the model moves
_LONGEST_RUN = 16
_RETREAT = 0.75


class Surrogate(Protocol):
    """A quadratic that touches the objective at `model`."""

    model: Model
    error: float

    def penalty(self, model: Model) -> float:
        """By the priors of the last step."""

    def step(self, length: float) -> Model: ...


Point = TypeVar("Point", bound=Surrogate)


def accelerated(
    problem: Problem, model: Model, surrogate_at: Callable[[Model, bool], Point], length: float, safe_length: float
) -> Iterator[Point]:
    """The surrogate at the start, and after each step that is kept.

    Where the objective rises, the momentum is dropped (O'Donoghue and Candes's adaptive restart), and later steps
    are shorter, down to `safe_length`. `surrogate_at` is told of restarts, since they put the model in a new form.
    """
    # CP's components can only trade scale. Other models' can also mix, and so drift into a badly conditioned form.
    longest_run = sys.maxsize if problem.family.can_diverge or problem.nonnegative else _LONGEST_RUN
    here = surrogate_at(problem.conditioned(model), True)
    yield here
    while True:
        model = here.model
        for run in range(longest_run):
            new = here.step(length)
            push = min(_MOMENTUM, run / (run + _RAMP))
            there = surrogate_at(problem.feasible(mixed(model, new, 1 + push)), False)
            if _has_risen(here, there) and (run or length > safe_length):
                length = max(safe_length, _RETREAT * length)
                break
            here = there
            model = new
            yield here
        here = surrogate_at(problem.conditioned(model), True)


def _has_risen(here: Surrogate, there: Surrogate) -> bool:
    rise = there.error - _RISE * here.error
    return not (rise <= 0 or rise <= here.penalty(here.model) - here.penalty(there.model))


def mixed(old: Model, new: Model, share: float) -> Model:
    """old + share (new - old)."""
    return new.with_parameters([a + share * (b - a) for a, b in zip(old.parameters, new.parameters, strict=True)])
