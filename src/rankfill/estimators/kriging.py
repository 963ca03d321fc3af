"""Kriging from each gap's nearest observed cells, at their real coordinates along the ordered axes.

Its cost follows the gaps, whatever the size or density of the grid. The variogram is a sum of a smooth Matern term, a
random walk, a season that changes slowly, and noise; leaving observed cells out one at a time chooses its parameters.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.threads import parallel_map, spans
from rankfill.data.problem import Problem
from rankfill.data.transforms import Transform
from rankfill.estimators.base import Budget, Estimator, Posterior, Proposal, Standing, State, carried_over
from rankfill.estimators.baselines import bridges
from rankfill.observations.cells import CellList

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_EACH_SIDE = 5  # neighbours along a single axis
_CYCLES = -3, -2, -1, 1, 2, 3  # in which a season's neighbours are sought
_NEAREST = 20  # neighbours among several axes
_LEFT_OUT = 300
_BLOCK = 2048
_SPARSE = 0.08
_CLOSE = 0.6  # it is tried unless another estimator has cut the simple methods' squared error to this share
_APART = 1e9  # steps between fibres


class _Neighbourhoods(NamedTuple):
    """A row for each cell, and a column for each of its neighbours."""

    scores: Array
    noises: Array  # one over the weight; infinite where there is no neighbour
    lags: Array  # for each ordered axis, the steps between each two of the cell and its neighbours
    places: Array | None = None  # if `lags` has only the distinct ones: those of each pair among them

    def with_distinct_lags(self) -> Self:
        """Worth its cost where the variogram is taken many times."""
        flat = np.abs(self.lags).reshape(len(self.lags), -1)
        keys = np.random.default_rng(0).random(len(flat)) @ flat
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        return self._replace(lags=flat[:, firsts], places=places.reshape(self.lags.shape[1:]))


@dataclass(frozen=True, eq=False)
class Kriged(Posterior):
    key = "kriging"

    transform: Transform
    problem: Problem
    parameters: Array  # logs: of the noise, the walk, the season's size, memory and sharpness, and each axis's range
    size: float = 1.0  # of the variogram

    def moments(self, coords: Array) -> tuple[Array, Array]:
        def block(span: slice) -> Array:
            near = self.neighbourhoods(coords[span])
            means, variances = self.kriged(near, self.parameters)
            return np.where(np.isfinite(near.noises).any(axis=1), [means, self.size * variances], [[0], [1]])

        means, variances = np.hstack(parallel_map(block, spans(0, len(coords), _BLOCK)))
        return means, variances

    def draw(self, coords: Array, rng: np.random.Generator) -> Array:
        """The ties between gaps are those of a random walk along each ordered axis."""
        means, variances = self.moments(coords)
        walks = [bridges(self.problem.fibres(axis), coords, rng) for axis in self.problem.ordered]
        return means + np.sqrt(variances / len(walks)) * np.sum(walks, axis=0)

    def given(self, problem: Problem) -> Self:
        return replace(self, transform=carried_over(self.transform, problem), problem=problem)

    def state(self) -> State:
        return {"parameters": self.parameters, "size": self.size}

    @classmethod
    def restored(cls, state: State, transform: Transform, problem: Problem) -> Self:
        return cls(transform, problem, state["parameters"], state["size"])

    def neighbourhoods(self, coords: Array) -> _Neighbourhoods:
        """A cell is not its own neighbour."""
        cells, rows, offsets = self._along_fibres(coords) if len(self.problem.ordered) == 1 else self._nearest(coords)
        exist = np.isfinite(offsets).all(axis=0) & offsets.any(axis=0)
        near = cells.select(rows.ravel())
        scores = self.transform.forward(near.values, near.coords).reshape(rows.shape)
        noises = 1.0 if cells.weights is None else np.quantile(cells.weights, 0.8) / cells.weights[rows]
        points = np.pad(np.where(exist, offsets, 0), ((0, 0), (0, 0), (1, 0)))
        return _Neighbourhoods(scores, np.where(exist, noises, np.inf), points[..., :, None] - points[..., None, :])

    def kriged(self, near: _Neighbourhoods, parameters: Array) -> tuple[Array, Array]:
        """Ordinary kriging. With C the covariance of the neighbours' differences from the cell, the weights are
        proportional to ``inverse(C) 1``, and the variance is one over their sum."""
        noise = np.exp(parameters[0])
        variogram = self._variogram(near.lags, parameters)
        variogram = variogram if near.places is None else variogram[near.places]
        to_cell, between = variogram[:, 0, 1:], variogram[:, 1:, 1:]
        covariances = to_cell[:, :, None] + to_cell[:, None, :] - between
        diagonal = np.arange(to_cell.shape[1])
        covariances[:, diagonal, diagonal] += np.minimum(noise * near.noises, _APART**2) + 1e-9 * to_cell
        weights = np.linalg.solve(covariances, np.ones((*to_cell.shape, 1)))[..., 0]
        totals = weights.sum(axis=1)
        return np.sum(weights * near.scores, axis=1) / totals, np.abs(1 / totals) + noise

    def _variogram(self, offsets: Array, parameters: Array) -> Array:
        _, walk, season, memory, sharpness, *ranges = np.exp(parameters)
        distances = np.sqrt(sum((own / reach) ** 2 for own, reach in zip(offsets, ranges, strict=True)))
        smooth = 1 - (1 + distances + distances**2 / 3) * np.exp(-distances)
        variogram = smooth * ranges[0] ** 2 + walk * ranges[0] * distances
        if self.period:
            cycles = np.abs(offsets[0]) / self.period
            variogram += season * (1 - np.exp(-cycles / memory - sharpness * np.abs(np.sin(np.pi * cycles))))
        return variogram

    @property
    def period(self) -> int | None:
        ordered = self.problem.ordered
        return self.problem.dimensions[ordered[0]].period if len(ordered) == 1 else None

    def _along_fibres(self, coords: Array) -> tuple[CellList, Array, Array]:
        fibres = self.problem.fibres(self.problem.ordered[0])
        rows, offsets = fibres.around(coords, _EACH_SIDE if self.period is None else 3)
        if self.period:
            seasonal = fibres.near(coords, np.add.outer(np.multiply(_CYCLES, self.period), [-1, 0, 1]).ravel())
            rows, offsets = np.vstack([rows, seasonal.rows]), np.vstack([offsets, seasonal.offsets])
            for later in range(1, len(rows)):
                offsets[later, (offsets[:later] == offsets[later]).any(axis=0)] = np.inf
        return fibres.cells, rows.T, offsets.T[None]

    def _nearest(self, coords: Array) -> tuple[CellList, Array, Array]:
        cells, count = self.problem.listed, len(self.problem.ordered)
        points = self._points(coords)
        distances, rows = self._tree.query(points, range(1, _NEAREST + 1), distance_upper_bound=_APART / 2)
        rows = rows.clip(max=cells.count - 1)
        offsets = np.moveaxis(self._tree.data[rows, :count] - points[:, None, :count], -1, 0)
        return cells, rows, np.where(np.isfinite(distances), offsets, np.inf)

    @cached_property
    def _tree(self) -> "KDTree":
        from scipy.spatial import KDTree

        return KDTree(self._points(self.problem.listed.coords))

    def _points(self, coords: Array) -> Array:
        dimensions, ordered = self.problem.dimensions, self.problem.ordered
        others = [_APART * coords[:, axis] for axis in range(len(dimensions)) if axis not in ordered]
        return np.column_stack([*(dimensions[axis].positions[coords[:, axis]] for axis in ordered), *others])


@dataclass(frozen=True, eq=False, kw_only=True)
class Kriging(Estimator):
    posterior = Kriged

    name: str = "kriging"
    parameters: Array
    size: float

    @classmethod
    def propose(cls, problem: Problem, standing: Standing) -> list[Proposal]:
        is_open = standing.best > _CLOSE * standing.baseline and standing.budget.is_thorough
        is_alone = problem.density < _SPARSE or max(problem.shape) == prod(problem.shape)
        if not (problem.ordered and standing.folds and (is_alone or (is_open and len(problem.ordered) == 1))):
            return []
        powers, first = standing.powers(problem), standing.folds[0][0]
        unjudged = first.listed.without(np.vstack([held.coords for _, held in standing.folds]))
        parameters, size = _variogram_of(first, first.transform(powers), unjudged)
        return [Proposal([cls(powers=powers, parameters=parameters, size=size)])]

    def fit(self, problem: Problem, budget: Budget, rng: np.random.Generator, start: Any) -> Kriged:
        return Kriged(self.transform(problem, start), problem, self.parameters, self.size)


def _variogram_of(problem: Problem, transform: Transform, cells: CellList) -> tuple[Array, float]:
    """The parameters and the size under which some `cells` are best predicted from their neighbours."""
    from scipy.optimize import minimize

    first = np.log([0.3, 0.3, 1, 10, 1, *[6] * len(problem.ordered)])
    kriged = Kriged(transform, problem, first)
    cells = cells.select(np.random.default_rng(0).permutation(cells.count)[:_LEFT_OUT])
    if cells.count:
        cells = cells.select(np.isfinite(kriged.neighbourhoods(cells.coords).noises.min(axis=1)))
    if not cells.count:
        return first, 1.0
    near = kriged.neighbourhoods(cells.coords).with_distinct_lags()
    truth = transform.forward(cells.values, cells.coords)
    extra_noises = 0 if cells.weights is None else np.maximum(np.quantile(cells.weights, 0.8) / cells.weights - 1, 0)

    def misses(parameters: Array) -> tuple[Array, Array]:
        means, variances = kriged.kriged(near, parameters)
        variances += extra_noises * np.exp(parameters[0])
        return np.sqrt((means - truth) ** 2 / variances + 1e-14), variances

    def loss(parameters: Array) -> float:
        """Under Laplace errors of the likeliest size, which a few wild cells sway less than Gaussian ones."""
        errors, variances = misses(parameters)
        prior = np.sum((parameters - first) ** 2) / 50
        return float(len(truth) * (np.log(errors.mean()) + np.log(variances).mean() / 2) + prior)

    reach = np.full(len(first), 10.0)
    reach[2:5] *= bool(kriged.period)
    options: Any = {"maxiter": 15, "eps": 1e-4, "ftol": 1e-4}
    bounds = list(zip(first - reach, first + reach, strict=True))
    parameters = minimize(loss, first, method="L-BFGS-B", bounds=bounds, options=options).x
    return parameters, float(np.mean(misses(parameters)[0] ** 2))
