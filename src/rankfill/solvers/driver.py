"""The one loop that runs every iterative solver: it owns the limit, the stop reason and the progress bar."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from math import isfinite, log
from typing import Generic, TypeAlias, TypeVar

from rankfill.compute.progress import report
from rankfill.models import Model

Iterate = TypeVar("Iterate")

EXACT = 1e-24  # a relative squared error that only rounding explains


class Stop(StrEnum):
    EXACT = "exact"
    CONVERGED = "converged"
    LIMIT = "sweep limit"
    DIVERGED = "diverged"


@dataclass(frozen=True)
class Step(Generic[Iterate]):
    """A model after some sweeps. Squared errors are per cell, and relative to the data's mean square."""

    model: Iterate
    error: float = 1.0
    remaining: float = float("inf")  # the expected further fall in `error`, over the part that is due to chance
    unevenness: float = float("inf")  # how much the error varies between slices; under 1 for plain noise
    sweeps: int = 0
    stop: Stop = Stop.LIMIT
    dispersion: float = 1.0  # the error where the signal is large, over the mean error


State: TypeAlias = Step[Model]


def drive(
    start: Step[Iterate], steps: Iterator[Step[Iterate]], max_sweeps: int, tolerance: float, exact: float = EXACT
) -> Step[Iterate]:
    """The last finite state, with the number of sweeps made and the reason for making no more."""
    state = start
    for sweep, step in zip(range(1, max_sweeps + 1), steps, strict=False):
        if not isfinite(step.error):
            return replace(state, sweeps=sweep, stop=Stop.DIVERGED)
        state = step
        if state.error <= exact or state.remaining <= tolerance:
            return replace(state, sweeps=sweep, stop=Stop.EXACT if state.error <= exact else Stop.CONVERGED)
        done = max(
            log(state.error) / log(EXACT), 1 - log(state.remaining / max(tolerance, EXACT)) / 16, sweep / max_sweeps
        )
        report(done, f"sweep {sweep}")
    return replace(state, sweeps=max_sweeps, stop=Stop.LIMIT)
