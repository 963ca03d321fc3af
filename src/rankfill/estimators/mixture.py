"""A mixture of Gaussians over the rows of a table, with a multinomial in each part for each category.

A row is a fibre along the variables' axis, so it serves arrays of any order. Several chains of stochastic EM (Celeux
and Diebolt 1985) run side by side, each on its own Bayesian bootstrap of the rows (Rubin 1981). Their average is the
fill, and one of them gives a draw that carries the uncertainty of the parameters.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, prod
from typing import Any, NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.progress import report
from rankfill.compute.threads import parallel_map, spans
from rankfill.data.kinds import Category
from rankfill.data.problem import Problem
from rankfill.data.transforms import Transform
from rankfill.estimators.base import Budget, Estimator, Posterior, Proposal, Standing, State, carried_over

_SIZES = 3, 12, 48  # parts in a chain
_LANES = 96  # parts of all chains, in a trial
WIDEST = 80
_MOST_ROWS = 10_000  # that a chain learns from
_SWEEPS = 14
_BLOCK = 2048  # rows
_PRIOR_LEVELS = 2.0  # how many rows a category's overall shares count as in each part
_LEAST_ROWS = 3.0  # a part of fewer would only describe them
_BEHIND = 1.1  # the ratio of squared errors from which larger mixtures are not tried


class Parts(NamedTuple):
    """The last axis of each array runs over the parts of all chains."""

    logs: Array  # of the share, times the root of the precision's determinant
    means: Array
    precisions: Array
    chances: Array  # of each level of each category

    def select(self, which: slice) -> Self:
        return type(self)(*(np.ascontiguousarray(array[..., which]) for array in self))


class _Table(NamedTuple):
    numbers: Array  # scores
    indicators: Array  # of the categories' levels; 0 at a gap

    def select(self, rows: Array | slice) -> Self:
        return type(self)(self.numbers[rows], self.indicators[rows])

    def log_priors(self, parts: Parts) -> Array:
        return parts.logs + self.indicators @ np.log(parts.chances)


@dataclass(frozen=True, eq=False)
class Mixture(Posterior):
    key = "mixture"

    transform: Transform
    problem: Problem
    axis: int  # along which the rows lie
    parts: Parts
    size: int  # parts in a chain

    def moments(self, coords: Array) -> tuple[Array, Array]:
        from rankfill.estimators.mixture_kernels import row_moments

        parts = self.parts
        table, rows = self.rows_of(coords)

        def block(span: slice) -> tuple[Array, Array]:
            own = table.select(span)
            logs = own.log_priors(parts)
            means, variances = row_moments(own.numbers, parts.means, parts.precisions, logs, self.size)
            chances = logs @ parts.chances.T * (self.size / len(parts.logs))
            return np.hstack([means, chances]), np.hstack([variances, chances * (1 - chances)])

        means, variances = map(np.vstack, zip(*parallel_map(block, spans(0, len(table.numbers), _BLOCK)), strict=True))
        columns = self._columns[coords[:, self.axis]]
        return self._scores(means[rows, columns], coords), variances[rows, columns] / self._stretch(coords) ** 2 + 1e-12

    def draw(self, coords: Array, rng: np.random.Generator) -> Array:
        first = self.size * int(rng.integers(len(self.parts.logs) // self.size))
        parts = self.parts.select(slice(first, first + self.size))
        table, rows = self.rows_of(coords)
        chosen, drawn = _drawn(table, parts, self.size, rng)
        chances = parts.chances.T[chosen[0]]
        indicators = chances + np.sqrt(chances * (1 - chances)) * rng.standard_normal(chances.shape)
        return self._scores(np.hstack([drawn[0], indicators])[rows, self._columns[coords[:, self.axis]]], coords)

    def filled(self, numbers: Array) -> Array:
        """Some rows of scores with their gaps filled, for a table with no multinomial channel."""
        from rankfill.estimators.mixture_kernels import row_moments

        logs = np.tile(self.parts.logs, (len(numbers), 1))
        return row_moments(numbers, self.parts.means, self.parts.precisions, logs, self.size)[0]

    def given(self, problem: Problem) -> Self | None:
        if problem.new_axis == self.axis:
            return None
        return replace(self, transform=carried_over(self.transform, problem), problem=problem)

    def state(self) -> State:
        return {"axis": self.axis, "parts": list(self.parts), "size": self.size}

    @classmethod
    def restored(cls, state: State, transform: Transform, problem: Problem) -> Self:
        parts = Parts(*state["parts"])
        width, lanes = np.count_nonzero(~_are_levels(problem, state["axis"], state["size"])), len(parts.logs)
        if (parts.means.shape, parts.precisions.shape, lanes % state["size"]) != (
            (width, lanes),
            (width, width, lanes),
            0,
        ):
            raise ValueError("its parts have different shapes")  # the kernels do not check their indices
        return cls(transform, problem, state["axis"], parts, state["size"])

    @cached_property
    def table(self) -> _Table:
        return _table(self.problem, self.axis, self.size, self.transform)

    @cached_property
    def _columns(self) -> Array:
        """Each channel's place among the numbers, followed by the levels."""
        return np.argsort(np.argsort(_are_levels(self.problem, self.axis, self.size), kind="stable"))

    def rows_of(self, coords: Array) -> tuple[_Table, Array]:
        """The rows that hold some cells, and each cell's among them."""
        others = [n for n in range(coords.shape[1]) if n != self.axis]
        flat = np.ravel_multi_index(tuple(coords[:, others].T), [self.problem.shape[n] for n in others])
        distinct, rows = np.unique(flat, return_inverse=True)
        return self.table.select(distinct), rows

    def _scores(self, values: Array, coords: Array) -> Array:
        """Levels are modelled as chances, and numbers as scores already."""
        return np.where(self._is_level(coords), self.transform.forward(values, coords), values)

    def _stretch(self, coords: Array) -> Array:
        own = self.transform.at(coords)
        return np.where(self._is_level(coords), own.unit * own.spread, 1)

    def _is_level(self, coords: Array) -> Array:
        return _are_levels(self.problem, self.axis, self.size)[coords[:, self.axis]]


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianMixture(Estimator):
    posterior = Mixture

    name: str = "mixture"
    axis: int
    size: int

    @classmethod
    def propose(cls, problem: Problem, standing: Standing) -> Iterator[Proposal]:
        """Ever more parts, for as long as the mixture is near the best and they do no harm."""
        axis = problem.variables.axis
        if axis is None:
            axis = min(range(len(problem.shape)), key=lambda n: (n in problem.ordered, problem.shape[n]))
        width = int(np.count_nonzero(~_are_levels(problem, axis, _SIZES[0])))
        rows = prod(problem.shape) // problem.shape[axis]
        if not problem.is_grid or problem.cells.weights is not None or problem.shape[axis] < 2 or width > WIDEST:
            return
        # Where rows are in order, only a variable's long outages leave the rest of its row much to add.
        is_series = bool({*problem.ordered} - {axis}) and not problem.options.model
        if is_series and (problem.variables.axis is None or width > WIDEST / 4 or not standing.budget.is_thorough):
            return
        sizes = sorted({min(size, max(rows // (10 + width), 2)) for size in _SIZES})
        powers, earlier = standing.powers(problem), np.inf
        if problem.shape[axis] <= WIDEST and not is_series:
            yield Proposal([cls(powers=powers, axis=axis, size=1)])
        for size in sizes if standing.budget.is_thorough else sizes[:1]:
            estimator = cls(powers=powers, axis=axis, size=size)
            yield Proposal([estimator])
            loss = standing.losses.get(estimator, np.inf)
            if loss > min(_BEHIND * standing.best, earlier):
                return
            earlier = loss

    def fit(self, problem: Problem, budget: Budget, rng: np.random.Generator, start: Any) -> Mixture:
        """New chains add more than longer ones, so a `start` only multiplies their number."""
        transform = self.transform(problem, None)
        table = _table(problem, self.axis, self.size, transform)
        rows = np.flatnonzero(~np.isnan(table.numbers).all(axis=1) | table.indicators.any(axis=1))
        owners = (
            problem.variables.owners[_are_levels(problem, self.axis, self.size)] if table.indicators.size else rows[:0]
        )
        chains = max(min(_LANES // self.size, 8), 1)
        sweeps = ceil(_SWEEPS * budget.effort**0.3)

        def run(seed: int) -> Parts:
            own = np.random.default_rng(seed)
            some = rows if len(rows) <= _MOST_ROWS else own.choice(rows, _MOST_ROWS, replace=False)
            return _learned(table.select(some), owners, self.size, chains, sweeps, own)

        groups = parallel_map(run, rng.integers(2**31, size=1 if start is None or self.size == 1 else 4).tolist())
        parts = Parts(*(np.concatenate(arrays, axis=-1) for arrays in zip(*groups, strict=True)))
        return Mixture(transform, problem, self.axis, parts, self.size)


def _are_levels(problem: Problem, axis: int, size: int) -> Array:
    """Which channels are multinomial. A single part takes the indicators as numbers, for their linear effects."""
    if axis != problem.variables.axis or size == 1:
        return np.zeros(problem.shape[axis], bool)
    return np.array([isinstance(kind, Category) for kind in problem.variables.kinds])[problem.variables.owners]


def _table(problem: Problem, axis: int, size: int, transform: Transform) -> _Table:
    cells, are_levels = problem.cells.as_array(), _are_levels(problem, axis, size)
    scores, values = (np.moveaxis(own.values, axis, -1) for own in (transform.rounded(cells), cells))
    numbers = scores.reshape(-1, len(are_levels))[:, ~are_levels]
    indicators = np.nan_to_num(values.reshape(-1, len(are_levels))[:, are_levels])
    return _Table(np.ascontiguousarray(numbers, np.float32), indicators.astype(np.float32))


def _drawn(table: _Table, parts: Parts, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    from rankfill.estimators.mixture_kernels import draw_rows

    uniforms = rng.random((len(table.numbers), len(parts.logs) // size), np.float32)
    noise = rng.standard_normal(table.numbers.shape, np.float32)
    return draw_rows(table.numbers, parts.means, parts.precisions, table.log_priors(parts), size, uniforms, noise)


def _learned(table: _Table, owners: Array, size: int, chains: int, sweeps: int, rng: np.random.Generator) -> Parts:
    """The rows are first filled under one Gaussian, and each chain then splits them by a metric of its own."""
    count = len(table.numbers)
    chosen, drawn = np.zeros((1, count), np.int64), np.nan_to_num(table.numbers)[None]
    for _ in range(sweeps // 2):
        chosen, drawn = _drawn(table, _estimated(table, owners, chosen, drawn, np.ones((1, count)), 1), 1, rng)
    points = np.hstack([np.arcsinh(drawn[0]), table.indicators])
    chosen = np.empty((chains, count), np.int64)
    for chain in range(chains):
        stretched = points * np.exp(0.4 * rng.standard_normal(points.shape[1:], np.float32))
        centres = stretched[rng.choice(count, size, replace=count < size)]
        chosen[chain] = chain * size + np.argmin(np.sum(centres**2, axis=1) - 2 * stretched @ centres.T, axis=1)
    drawn = np.repeat(drawn, chains, axis=0)
    weights = rng.exponential(size=(chains, count))
    for sweep in range(sweeps):
        report(sweep / sweeps, f"sweep {sweep}")
        chosen, drawn = _drawn(table, _estimated(table, owners, chosen, drawn, weights, size), size, rng)
    return _estimated(table, owners, chosen, drawn, weights, size)


def _estimated(table: _Table, owners: Array, chosen: Array, drawn: Array, weights: Array, size: int) -> Parts:
    """The most probable parts. Each covariance has an inverse-Wishart prior about that within all its chain's parts."""
    from rankfill.estimators.mixture_kernels import part_sums

    lanes, width = len(chosen) * size, drawn.shape[2]
    counts = np.bincount(chosen.ravel(), weights.ravel(), lanes)
    sums, products = part_sums(chosen, drawn, weights, lanes)
    means = sums / (counts[:, None] + 0.01)
    scatters = products - sums[:, :, None] * means[:, None]
    pooled = scatters.reshape(len(chosen), size, width, width).sum(axis=1) / weights.sum(axis=1)[:, None, None]
    diagonal = pooled * np.eye(width)
    prior = 0.2 * diagonal if size == 1 else 0.485 * pooled + 0.015 * diagonal
    prior_rows = 1 + width / 2
    scatters += prior_rows * np.repeat(prior + 1e-3 * np.eye(width), size, axis=0)
    covariances = scatters * ((counts + 1) / (counts + prior_rows) / np.maximum(counts, 1))[:, None, None]
    is_large = counts >= np.minimum(_LEAST_ROWS, np.repeat(counts.reshape(-1, size).max(axis=1), size))
    logs = np.where(is_large, np.log(counts + 1e-9) - np.linalg.slogdet(covariances)[1] / 2, -1e9)

    tallies = np.zeros((len(owners), lanes))
    for level, has_it in enumerate(table.indicators.T > 0):
        tallies[level] = np.bincount(chosen[:, has_it].ravel(), weights[:, has_it].ravel(), lanes)
    siblings = owners[:, None] == owners
    shares = table.indicators.sum(axis=0) + 0.1
    tallies = tallies * is_large + _PRIOR_LEVELS * (shares / (siblings @ shares))[:, None]
    arrays = logs, means.T * is_large, np.linalg.inv(covariances).T, tallies / (siblings @ tallies)
    return Parts(*(np.ascontiguousarray(array, np.float32) for array in arrays))
