"""The simple methods. They are members like any other, so that the fill is never much worse than either."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.fibres import Fibres, straight_line
from rankfill.data.problem import Problem
from rankfill.data.statistics import slice_sums
from rankfill.data.transforms import Transform
from rankfill.estimators.base import Budget, Estimator, Posterior, Proposal, Standing, State, carried_over
from rankfill.observations.cells import pick

_PRIOR_CELLS = 4
_TRUSTED = 0.25  # of a high weight; a line goes through no reading of less


@dataclass(frozen=True, eq=False)
class Level(Posterior):
    key = "level"

    transform: Transform
    means: Array  # these broadcast to the cells
    variances: Array

    def moments(self, coords: Array) -> tuple[Array, Array]:
        zeros = np.zeros(len(coords))
        return zeros + pick(self.means, coords), zeros + pick(self.variances, coords)

    def draw(self, coords: Array, rng: np.random.Generator) -> Array:
        means, variances = self.moments(coords)
        return means + np.sqrt(variances) * rng.standard_normal(len(coords))

    def given(self, problem: Problem) -> Self:
        axis = problem.new_axis
        if axis is None or self.means.shape[axis] == 1:
            return self
        means = self.means.mean(axis, keepdims=True)
        return type(self)(carried_over(self.transform, problem), means, np.ones_like(means))

    def state(self) -> State:
        return {"means": self.means, "variances": self.variances}

    @classmethod
    def restored(cls, state: State, transform: Transform, problem: Problem) -> Self:
        return cls(transform, state["means"], state["variances"])


@dataclass(frozen=True, eq=False, kw_only=True)
class Mean(Estimator):
    """Each variable's mean."""

    posterior = Level
    is_baseline = True
    is_plain = True

    name: str = "mean"

    @classmethod
    def propose(cls, problem: Problem, standing: Standing) -> list[Proposal]:
        return [Proposal([cls()], is_final=not np.ptp(problem.listed.values))]

    def fit(self, problem: Problem, budget: Budget, rng: np.random.Generator, start: Any) -> Level:
        transform, cells, axis = problem.transform(), problem.listed, problem.variables.axis
        scores = transform.forward(cells.values, cells.coords)
        weights = np.ones(cells.count) if cells.weights is None else cells.weights / cells.weights.mean()
        totals = slice_sums(cells, weights, axis)
        means = slice_sums(cells, weights * scores, axis) / np.maximum(totals, 1e-30)
        squares = slice_sums(cells, weights * (scores - pick(means, cells.coords)) ** 2, axis)
        return Level(transform, means, (squares + np.var(scores)) / (totals + 1))


@dataclass(frozen=True, eq=False)
class Lines(Posterior):
    """Straight lines between neighbours, with the errors of a random walk whose rate is each fibre's own."""

    key = "lines"

    transform: Transform
    problem: Problem
    axis: int
    usual_rate: float | None = None  # of all fibres, where these cells are too few to show it

    def moments(self, coords: Array) -> tuple[Array, Array]:
        means, steps = self._line(coords)
        labels, rates, usual = self._rates
        own = labels.searchsorted(self._fibres.label(coords)).clip(max=len(labels) - 1)
        is_empty = np.isnan(means)
        return np.where(is_empty, 0, means), np.where(is_empty, max(usual, 1), rates[own] * steps)

    def draw(self, coords: Array, rng: np.random.Generator) -> Array:
        means, variances = self.moments(coords)
        return means + np.sqrt(variances) * bridges(self._fibres, coords, rng)

    def given(self, problem: Problem) -> Self:
        return type(self)(carried_over(self.transform, problem), problem, self.axis, self._rates[2])

    def state(self) -> State:
        return {"axis": self.axis, "usual rate": self.usual_rate}

    @classmethod
    def restored(cls, state: State, transform: Transform, problem: Problem) -> Self:
        return cls(transform, problem, state["axis"], state["usual rate"])

    @cached_property
    def _fibres(self) -> Fibres:
        cells = self.problem.listed
        if cells.weights is None:
            return self.problem.fibres(self.axis)
        trusted = cells.select(cells.weights >= _TRUSTED * np.quantile(cells.weights, 0.8))
        return Fibres(trusted, self.axis, self.problem.dimensions[self.axis])

    @cached_property
    def _scores(self) -> Array:
        return self.transform.forward(self._fibres.cells.values, self._fibres.cells.coords)

    def _line(self, coords: Array) -> tuple[Array, Array]:
        neighbours = self._fibres.around(coords)
        return straight_line(self._scores[neighbours.rows], neighbours.offsets)

    @cached_property
    def _rates(self) -> tuple[Array, Array, float]:
        """The fibres with cells, their rates, and the usual one. Cells are left out in turn, so no trend counts."""
        neighbours = self._fibres.own_neighbours()
        means, steps = straight_line(self._scores[neighbours.rows], neighbours.offsets)
        labels, firsts = np.unique(self._fibres.labels, return_index=True)
        squares = np.add.reduceat(np.nan_to_num((means - self._scores) ** 2 / (steps + 0.01)), firsts)
        counts = np.add.reduceat(~np.isnan(means), firsts)
        usual = self.usual_rate
        if usual is None:
            usual = float(np.median(squares[counts > 0] / counts[counts > 0])) if counts.any() else 1.0
        return labels, (squares + _PRIOR_CELLS * usual) / (counts + _PRIOR_CELLS), usual


def bridges(fibres: Fibres, coords: Array, rng: np.random.Generator) -> Array:
    """Standard scores of one random walk along each fibre that is tied down at its observed cells."""
    everywhere = np.vstack([fibres.cells.coords, coords])
    positions = fibres.positions(everywhere)
    order = np.lexsort((positions, fibres.label(everywhere)))
    walk = np.empty(len(order))
    walk[order] = np.cumsum(np.abs(np.diff(positions[order], prepend=0)) ** 0.5 * rng.standard_normal(len(order)))
    neighbours = fibres.around(coords)
    line, steps = straight_line(walk[neighbours.rows], neighbours.offsets)
    return np.where(np.isnan(line), rng.standard_normal(len(coords)), (walk[fibres.cells.count :] - line) / steps**0.5)


@dataclass(frozen=True, eq=False, kw_only=True)
class Interpolation(Estimator):
    """Linear interpolation along one ordered axis, at its real spacing."""

    posterior = Lines
    is_baseline = True

    name: str = "interpolation"
    axis: int

    @classmethod
    def propose(cls, problem: Problem, standing: Standing) -> list[Proposal]:
        return [Proposal([cls(axis=axis) for axis in problem.ordered])] if problem.ordered else []

    def fit(self, problem: Problem, budget: Budget, rng: np.random.Generator, start: Any) -> Lines:
        return Lines(problem.transform(), problem, self.axis)
