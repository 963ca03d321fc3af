"""Inverse-distance weighting between the slices of an axis that has covariates, such as stations at known places."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array, mode_product
from rankfill.data.problem import Problem
from rankfill.data.transforms import Transform
from rankfill.estimators.base import Budget, Estimator, Posterior, Proposal, Standing, State, carried_over

_MOST_SLICES = 2000
_MOST_FEATURES = 4  # beyond a few, all slices are about equally far apart


@dataclass(frozen=True, eq=False)
class WeightedNeighbours(Posterior):
    key = "neighbours"

    transform: Transform
    problem: Problem
    axis: int

    def moments(self, coords: Array) -> tuple[Array, Array]:
        means, variances = self._grids
        return means[*coords.T], variances[*coords.T]

    def draw(self, coords: Array, rng: np.random.Generator) -> Array:
        means, variances = self.moments(coords)
        return means + np.sqrt(variances) * rng.standard_normal(len(coords))

    def given(self, problem: Problem) -> Self | None:
        if problem.new_axis == self.axis:
            return None
        return replace(self, transform=carried_over(self.transform, problem), problem=problem)

    def state(self) -> State:
        return {"axis": self.axis}

    @classmethod
    def restored(cls, state: State, transform: Transform, problem: Problem) -> Self:
        return cls(transform, problem, state["axis"])

    @cached_property
    def _grids(self) -> tuple[Array, Array]:
        """Shepard's (1968) mean, with weights of one over the squared distance, and the neighbours' scatter."""
        places = self.problem.dimensions[self.axis].covariates
        assert places is not None
        squares = np.sum((places[:, None] - places) ** 2, axis=2)
        usual = squares.mean() + 1e-30
        weights = usual / (squares + 1e-6 * usual) * ~np.eye(len(places), dtype=bool)
        scores = np.nan_to_num(self.transform.rounded(self.problem.cells).as_array().values)
        totals, sums, second = (
            mode_product(own, weights, self.axis) for own in (1.0 * self.problem.seen, scores, scores**2)
        )
        means = sums / (totals + 1e-9)
        scatter = np.maximum((second + 0.1) / (totals + 0.1) - means**2, 0)
        return means, (scatter + np.mean((scores - means)[self.problem.seen] ** 2)) / 2


@dataclass(frozen=True, eq=False, kw_only=True)
class InverseDistance(Estimator):
    posterior = WeightedNeighbours

    name: str = "neighbours"
    axis: int

    @classmethod
    def propose(cls, problem: Problem, standing: Standing) -> list[Proposal]:
        return [
            Proposal([cls(axis=axis)])
            for axis, places in problem.options.covariates.items()
            if problem.is_grid and len(places) <= _MOST_SLICES and places.shape[1] <= _MOST_FEATURES
        ]

    def fit(self, problem: Problem, budget: Budget, rng: np.random.Generator, start: Any) -> WeightedNeighbours:
        return WeightedNeighbours(problem.transform(), problem, self.axis)
