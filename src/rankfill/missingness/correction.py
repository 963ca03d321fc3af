"""Values and gaps fitted together, and the distribution of a value given that it was lost.

Each round estimates the mechanism from predictions at held-out cells and gaps. By expectation propagation (Minka 2001),
what each gap says of its value then becomes a Gaussian hint, with which the estimator goes on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.compute.threads import parallel_map
from rankfill.data.problem import Problem
from rankfill.data.transforms import Transform
from rankfill.estimators.base import Estimator, Posterior
from rankfill.missingness.mechanism import UNCHANGED, Lost, levels_of
from rankfill.missingness.sample import Sample
from rankfill.missingness.selection import Selection, from_evidence, from_limits
from rankfill.observations.cells import pick
from rankfill.selection.cross_validation import CrossValidation, Trial
from rankfill.solvers.gaussian import PseudoObservations

_ROUNDS = 3
_ROUND = 0.35  # of an estimator's full run
_TELLING = 0.05  # the share of its variance that a gap must remove for hints to be worth rounds
_FURTHEST_HINT = 2  # standard deviations beyond the gap's mean
_STRONGEST_HINT = 10  # times the precision without it
_CROWD = 3
_FAR = 100  # standard deviations; a limit beyond it is none
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


class Corrected(NamedTuple):
    """The distributions of some gaps, in the data's units."""

    mean: Array
    deviation: Array
    lost: Lost
    transform: Transform

    def quantile(self, scores: Array | float) -> Array:
        return self.transform.values(self.lost.quantile(levels_of(np.asarray(scores))))


@dataclass(frozen=True, eq=False)
class Correction:
    posterior: Posterior
    selection: Selection  # on the scale of its transform
    applies: Array  # where; it broadcasts to the cells
    hints: PseudoObservations | None = None  # those that the posterior was fitted with

    def predict(self, coords: Array) -> Corrected:
        centre, deviation, transform = self.posterior.predict(coords)
        lost = self.selection.lost(coords, centre, deviation)
        values = np.array([transform.values(lost.quantile(level)) for level in levels_of(_NODES)])
        mean = np.average(values, axis=0, weights=_NODE_WEIGHTS)
        unit = transform.unit * transform.spread
        deviation = unit * np.sqrt(np.average(((values - mean) / unit) ** 2, axis=0, weights=_NODE_WEIGHTS))
        return Corrected(mean, deviation, lost, transform)

    def given(self, problem: Problem) -> Self | None:
        axis, posterior = problem.new_axis, self.posterior.given(problem)
        if posterior is None or axis is None or axis == problem.scaled_axis:
            return None
        return type(self)(posterior, self.selection.for_new(axis), self.applies.max(axis=axis, keepdims=True))


class Rounds(NamedTuple):
    estimator: Estimator
    unhinted: Sequence[Posterior]  # one for each fold
    posteriors: Sequence[Posterior]
    selection: Selection


@dataclass(frozen=True, eq=False)
class JointFit:
    """With no `sides`, the user's limits are the mechanism."""

    validation: CrossValidation
    axis: int | None
    sides: Array | None  # for each slice along `axis`: 1 if low values are lost, -1 if high ones, and else 0
    gaps: Array  # some of the gaps that tell of their values
    gap_count: float
    told: Array | None  # all of those, on a grid

    def rounds(self, trials: Sequence[Trial]) -> Rounds:
        """The squared error on observed cells says little of a tail that is lost, so the likelihood picks the trial."""
        starts = []
        for trial in trials:
            posteriors = self._on_one_scale(trial)
            starts.append(self._round(Rounds(trial.estimator, posteriors, posteriors, self._estimated(posteriors)), 0))
        best = max(starts, key=lambda rounds: rounds.selection.likelihood)
        for step in range(1, _ROUNDS if self.validation.budget.is_thorough else 0):
            if self._is_telling(best.posteriors[0], best.selection):
                best = self._round(best, step)
        return best

    def samples(self, rounds: Rounds) -> tuple[Sample, Sample]:
        """With the predictions from before the rounds, and with those from after."""
        before, after = (self._sample(posteriors) for posteriors in (rounds.unhinted, rounds.posteriors))
        return before, after

    def correction(self, rounds: Rounds) -> Correction:
        """Fitted to all cells."""
        hints = self._hints(rounds.posteriors[0], rounds.selection)
        problem = replace(self.validation.problem, hints=hints)
        posterior = self._continued(rounds.estimator, problem, rounds.posteriors[0], 2 * _ROUND, _ROUNDS)
        return Correction(posterior, rounds.selection, self._applies(), hints)

    def _sample(self, posteriors: Sequence[Posterior]) -> Sample:
        return Sample.of(self.validation, posteriors, posteriors[0].transform, self.gaps, self.gap_count)

    def _on_one_scale(self, trial: Trial) -> list[Posterior]:
        transform = self.validation.problem.transform(trial.posteriors[0].transform.power)
        return [replace(posterior, transform=transform) for posterior in trial.posteriors]  # type: ignore[type-var]

    def _round(self, rounds: Rounds, step: int) -> Rounds:
        def go_on(fold: int) -> Posterior:
            start = rounds.posteriors[fold]
            problem = replace(
                self.validation.folds[fold].problem, hints=self._hints(start, rounds.selection, is_first=step == 0)
            )
            return self._continued(rounds.estimator, problem, start, _ROUND, step)

        posteriors = parallel_map(go_on, range(len(rounds.posteriors)))
        return rounds._replace(posteriors=posteriors, selection=self._estimated(posteriors))

    def _continued(
        self, estimator: Estimator, problem: Problem, start: Posterior, length: float, step: int
    ) -> Posterior:
        rng = np.random.default_rng([problem.options.seed, step])
        return estimator.fit(problem, replace(self.validation.budget, length=length), rng, start)

    def _estimated(self, posteriors: Sequence[Posterior]) -> Selection:
        """Its likelihood is in the data's units, so that transforms can be compared."""
        problem, transform = self.validation.problem, posteriors[0].transform
        sample = self._sample(posteriors)
        if self.sides is None:
            selection = from_limits(*self._known_limits(posteriors[0]), sample)
        else:
            selection = from_evidence(self.axis, self.sides, problem.sample.mapped(transform.forward, float), sample)
        own = transform.at(sample.seen.coords)
        stretches = np.log(own.values(sample.values + 0.01) - own.values(sample.values))
        counts = np.broadcast_to(pick(self._applies(), sample.seen.coords), len(stretches)) | (self.sides is None)
        return selection._replace(likelihood=selection.likelihood - stretches[counts].sum())

    def _known_limits(self, posterior: Posterior) -> tuple[Array, Array]:
        """The sides and the limits' scores. A gap with two limits lies beyond the one nearer its prediction."""
        problem = self.validation.problem
        below, above = map(problem.variables.stretched, problem.options.limits)
        has_both = below < above
        if has_both.any() and self.told is not None:
            is_low = np.zeros(problem.shape, bool)
            is_low[self.told] = (
                posterior.predict(np.argwhere(self.told)).guess().median
                < np.broadcast_to(below / 2 + above / 2, problem.shape)[self.told]
            )
            below, above = np.where(has_both & ~is_low, np.nan, below), np.where(has_both & is_low, np.nan, above)
        sides = np.where(np.isnan(below) & ~np.isnan(above), -1, 1)
        return sides, posterior.transform.scores(np.where(np.isnan(below), above, below))

    def _applies(self) -> Array:
        problem = self.validation.problem
        order = len(problem.shape)
        if self.sides is not None:
            return (self.sides != 0).reshape([-1 if axis == self.axis else 1 for axis in range(order)])
        has_limit = problem.variables.stretched(~np.isnan(np.fmin(*problem.options.limits)))
        return np.asarray(
            has_limit.any(axis=tuple(n for n in range(order) if n != problem.variables.axis), keepdims=True)
        )

    def _is_telling(self, posterior: Posterior, selection: Selection) -> bool:
        if self.told is None:
            return False
        centre, deviation, _ = posterior.predict(self.gaps)
        lost = selection.lost(self.gaps, centre, deviation)
        changes = np.abs(1 - (lost.moments()[1] / lost.width) ** 2)[
            np.broadcast_to(pick(self._applies(), self.gaps), len(centre))
        ]
        return self.sides is None or bool(changes.mean() > _TELLING)

    def _hints(self, posterior: Posterior, selection: Selection, is_first: bool = False) -> PseudoObservations | None:
        """The Gaussian factors that give each gap's prediction the moments that it has as a gap, if they tell much."""
        if self.told is None or not self._is_telling(posterior, selection):
            return None
        told = self.told & self._applies()
        coords = np.argwhere(told)
        mean, deviation, _ = posterior.predict(coords)
        lost = selection._replace(lines=np.reshape(UNCHANGED, (-1, *[1] * told.ndim))).lost(coords, mean, deviation)
        after, spread = (_unless_together(lost, coords, told.shape) if is_first else lost).moments()
        # A pull with no precision would reward the model for growing without end.
        least = np.abs(after - mean) / (_FURTHEST_HINT * deviation)
        precision = ((deviation / spread) ** 2 - 1).clip(least, np.maximum(least, _STRONGEST_HINT)) / deviation**2
        hints = PseudoObservations(*np.zeros((2, *told.shape), np.float32))
        hints.precisions[told] = precision
        hints.pulls[told] = after * precision + (after - mean) / deviation**2
        return hints


def _unless_together(lost: Lost, coords: Array, shape: Shape) -> Lost:
    """Gaps that look like chance but crowd one slice are lost by value: replicates do not vouch for each other."""
    mechanism = lost.mechanism
    is_chance = (1 - mechanism.ceiling > np.exp(lost.log_chance()) / 2) & (np.abs(mechanism.limit) < _FAR)
    is_crowded = np.zeros(len(coords), bool)
    for slices, size in zip(coords.T, shape, strict=True):
        counts = np.bincount(slices, is_chance, size)
        is_crowded |= is_chance & (counts[slices] >= _CROWD) & (counts.mean() < 0.1 * _CROWD)
    return lost._replace(mechanism=mechanism._replace(ceiling=np.where(is_crowded, 1, mechanism.ceiling)))
