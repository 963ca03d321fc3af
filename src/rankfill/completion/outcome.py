"""A fitted model, with what is to be said of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rankfill.completion.causes import Cause
from rankfill.completion.model import Model, Predictor
from rankfill.compute.arrays import Array
from rankfill.data.targets import Targets
from rankfill.observations.cells import pick

FILL = "fill"

_SAMPLE = 20_000


class Member(NamedTuple):
    name: str
    share: float  # of the weight over all gaps
    power: float = 1.0  # the lowest of its transform


class Errors(NamedTuple):
    """Root mean squared errors."""

    absolute: float  # in the data's units
    relative: float  # in each variable's standard deviations

    @classmethod
    def of(cls, errors: Array, units: Array, weights: Array | None = None) -> "Errors":
        roots = np.sqrt(np.ones(len(errors)) / len(errors) if weights is None else weights / weights.sum())
        return cls(float(np.hypot.reduce(roots * errors)), float(np.linalg.norm(roots * errors / units)))


class Expected(NamedTuple):
    """The errors to expect at the real gaps."""

    overall: Errors
    by_variable: Array  # in each one's own units; NaN where it has no gaps, or is no number

    @classmethod
    def of(cls, model: Model, gaps: Array) -> "Expected":
        problem = model.problem
        is_number = np.array([kind.is_number for kind in problem.variables.kinds])
        gaps = gaps[is_number[problem.variable_of(gaps)]]
        if not len(gaps):
            return cls(Errors(np.nan, np.nan), np.full(len(is_number), np.nan))
        deviations, units = model.predict(gaps).deviation, np.broadcast_to(pick(problem.units, gaps), len(gaps))
        variables = problem.variable_of(gaps)
        counts, sizes, squares = (
            np.bincount(variables, own, len(is_number)) for own in (None, units, (deviations / units) ** 2)
        )
        counts = np.where(counts > 0, counts, np.nan)
        return cls(Errors.of(deviations, units), np.sqrt(squares / counts) * sizes / counts)


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome:
    model: Model
    targets: Targets
    members: Sequence[Member]
    expected: Expected
    outliers: Array  # the coordinates, among the channels, of observed cells that were left out of the fit
    errors: Mapping[str, Errors] = field(
        default_factory=dict
    )  # at the same held-out cells: of `FILL`, and of each trial
    cause: Cause = field(default_factory=Cause)
    released: Predictor | None = None  # the fills of an older format, which stand in for the model's own

    @property
    def predictor(self) -> Predictor:
        return self.released or self.model


def some_gaps(targets: Targets) -> Array:
    return targets.sample(_SAMPLE, np.random.default_rng(0))[0]
