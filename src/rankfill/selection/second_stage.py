"""A learned second stage for series. It is one more member, so it counts only where held-out cells say that it helps.

Observed cells are hidden again in the real gaps' shapes, and the first members fill them. A network learns from each
one's surroundings how that fill should have been moved.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.progress import stage
from rankfill.compute.threads import parallel_map, spans
from rankfill.data.gaps import Gaps
from rankfill.data.problem import Problem
from rankfill.data.targets import time_axis
from rankfill.estimators.base import Guess, Posterior, State
from rankfill.observations.cells import pick
from rankfill.observations.holdout import fold_size
from rankfill.selection.cross_validation import CrossValidation, Trial
from rankfill.selection.network import Lessons, Network, trained
from rankfill.selection.splits import HeldOut, split
from rankfill.selection.surroundings import Partners, Surroundings

NAME = "second stage"

_LEAST_CELLS = 8000
_LEAST_TIMES = 500
_MOST_SERIES = 1000
_LESSONS = 160_000
_MOST_ROUNDS = 8
_FORGETTING = 0.12  # of a full run; a model remembers the cells that it has seen unless it goes on learning
_PASSES = 8
_NETWORKS = 2
_BLOCK = 1 << 15
_DAY = 86_400
_USUAL_PERIOD = 24


@dataclass(frozen=True, eq=False)
class SecondStage:
    axis: int  # of time
    period: int
    centres: Array  # of the series
    partners: Partners
    scaling: Array  # the inputs' means and standard deviations
    networks: Sequence[Network]

    @classmethod
    def learned(cls, validation: CrossValidation, bases: Sequence[Trial], gaps: Gaps | None) -> Self | None:
        """From the first fold. No held-out cell of any fold is a lesson."""
        problem = validation.folds[0].problem
        axis = time_axis(problem)
        if not (bases and validation.budget.is_thorough and axis is not None and _is_table_of_series(problem, axis)):
            return None
        period = problem.dimensions[axis].period or _USUAL_PERIOD
        linear = problem.transform()
        centres = np.broadcast_to(
            linear.centre * linear.spread * linear.unit, (problem.shape[0], 1) if axis else (1, problem.shape[1])
        )
        nobody = Partners(*np.zeros((3, problem.shape[1 - axis], 0), int))
        untrained = cls(axis, period, centres, nobody, np.zeros(0), [])
        fills = untrained._fills(problem, [trial.posteriors[0] for trial in bases])
        untrained = replace(untrained, partners=Partners.of(fills.mean(axis=0), period))

        seed = problem.options.seed
        rounds = min(ceil(_LESSONS / fold_size(problem.cells.count)), _MOST_ROUNDS)
        is_judge = np.zeros(problem.shape, bool)
        is_judge[*validation.held.cells.coords.T] = True

        def lesson(hidden: HeldOut) -> Lessons:
            rest = problem.without(hidden.cells.coords)
            budget, rng = replace(validation.budget, length=_FORGETTING), np.random.default_rng(seed)
            posteriors = [trial.estimator.fit(rest, budget, rng, trial.posteriors[0]) for trial in bases]
            cells = hidden.cells.select(~is_judge[*hidden.cells.coords.T])
            first, lessons = untrained._lessons(rest, untrained._surroundings(rest, posteriors), cells.coords)
            targets = (untrained._scores(rest, cells.values, cells.coords) - first) / lessons.scales
            return lessons._replace(targets=targets.astype(np.float32))

        with stage("Learning a second stage"):
            parts = parallel_map(lesson, split(problem, gaps, rounds, seed + 1))
            lessons = Lessons(*map(np.concatenate, zip(*parts, strict=True)))
            scaling = np.array([lessons.inputs.mean(axis=0), lessons.inputs.std(axis=0) + 1e-3])
            lessons = lessons._replace(
                inputs=(lessons.inputs - scaling[0]) / scaling[1], scales=lessons.scales / lessons.scales.mean()
            )
            steps = max(_PASSES * len(lessons.targets) // 512, 300)

            def train(own: int) -> Network:
                return trained(lessons, problem.shape[1 - axis], steps, np.random.default_rng([seed, own]))

            return replace(untrained, scaling=scaling, networks=parallel_map(train, range(_NETWORKS)))

    def on(self, problem: Problem, bases: Sequence[Posterior]) -> Callable[[Array], Guess]:
        """The function that gives its guesses at the gaps of a problem, which the `bases` have been given."""
        surroundings = self._surroundings(problem, bases)

        def block(coords: Array) -> Array:
            first, lessons = self._lessons(problem, surroundings, coords)
            scaled = lessons._replace(inputs=((lessons.inputs - self.scaling[0]) / self.scaling[1]).clip(-8, 8))
            moves = np.mean([network.moves(scaled) for network in self.networks], axis=0)
            return pick(self.centres, coords) + pick(problem.units, coords) * (first + lessons.scales * moves.T)

        def guess(coords: Array) -> Guess:
            mean, median = np.hstack(parallel_map(block, [coords[span] for span in spans(0, len(coords), _BLOCK)]))
            return Guess(mean, median, np.mean([base.predict(coords).guess().spread for base in bases], axis=0))

        return guess

    def state(self) -> State:
        parts = {"axis": self.axis, "period": self.period, "centres": self.centres, "scaling": self.scaling}
        return parts | {"partners": list(self.partners), "networks": list(map(list, self.networks))}

    @classmethod
    def restored(cls, state: State) -> Self:
        networks = [Network(*arrays) for arrays in state["networks"]]
        return cls(
            state["axis"], state["period"], state["centres"], Partners(*state["partners"]), state["scaling"], networks
        )

    def _scores(self, problem: Problem, values: Array, coords: Array) -> Array:
        return (values - pick(self.centres, coords)) / pick(problem.units, coords)

    def _fills(self, problem: Problem, bases: Sequence[Posterior]) -> Array:
        """Each member's table, with time down the rows and in order."""
        gaps = np.argwhere(~problem.seen)
        fills = np.repeat(problem.cells.values[None], len(bases), axis=0)
        for table, base in zip(fills, bases, strict=True):
            predictive = base.predict(gaps)
            table[*gaps.T] = predictive.transform.values(predictive.centre)
        return self._in_time(problem, ((fills - self.centres) / problem.units).astype(np.float32))

    def _in_time(self, problem: Problem, tables: Array) -> Array:
        return (tables.mT if self.axis else tables).take(problem.dimensions[self.axis].order, axis=-2)

    def _surroundings(self, problem: Problem, bases: Sequence[Posterior]) -> Surroundings:
        dimension = problem.dimensions[self.axis]
        phases = np.zeros((dimension.size, 0))
        if self.axis in problem.options.dated and dimension.coordinates is not None:
            days = dimension.coordinates[dimension.order] / _DAY
            turns = 2 * np.pi * days * (1 if dimension.step < _DAY else 1 / 365.25)
            is_weekend = (np.floor(days) + 3) % 7 >= 5  # 1970 began on a Thursday
            phases = np.column_stack([np.sin(turns), np.cos(turns), np.sin(2 * turns), np.cos(2 * turns), is_weekend])
        return Surroundings(
            self._fills(problem, bases), self._in_time(problem, problem.seen), self.partners, self.period, phases
        )

    def _lessons(self, problem: Problem, surroundings: Surroundings, coords: Array) -> tuple[Array, Lessons]:
        series = coords[:, 1 - self.axis]
        first, scales, rivals, context = surroundings.describe(
            problem.dimensions[self.axis].ranks[coords[:, self.axis]], series
        )
        distances = np.arcsinh((rivals - first) / scales / 8)
        inputs = np.vstack([np.arcsinh((rivals - first) / scales), context]).T
        distances = np.vstack([8 * distances, np.ones_like(first)]).T
        return first, Lessons(np.ascontiguousarray(inputs), np.ascontiguousarray(distances), series, scales, first)


def _is_table_of_series(problem: Problem, axis: int) -> bool:
    is_long = problem.shape[axis] >= _LEAST_TIMES and problem.cells.count >= _LEAST_CELLS
    is_picture = len(problem.ordered) > 1 and axis not in problem.options.dated and problem.options.variables is None
    is_plain = problem.is_grid and problem.cells.weights is None and not problem.options.model
    return (
        len(problem.shape) == 2 and is_long and is_plain and not is_picture and problem.shape[1 - axis] <= _MOST_SERIES
    )
