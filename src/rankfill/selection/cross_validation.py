"""Estimators' trials on the same held-out cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.progress import stage
from rankfill.compute.threads import parallel_map
from rankfill.data.problem import Problem
from rankfill.estimators.base import Budget, Estimator, Guess, Posterior, Proposal, Standing
from rankfill.observations.cells import pick
from rankfill.selection.splits import HeldOut

_PILOT = 0.2  # of a full run
_THREADED = 20_000  # cells; smaller jobs would only wait for the interpreter


class Fold(NamedTuple):
    problem: Problem  # without the held-out cells
    held: HeldOut


@dataclass(frozen=True, eq=False)
class Trial:
    estimator: Estimator
    posteriors: Sequence[Posterior]  # one for each fold
    guess: Guess  # at the held-out cells of all folds
    loss: float


class CrossValidation:
    def __init__(self, problem: Problem, held: Sequence[HeldOut], budget: Budget) -> None:
        self.problem = problem
        self.budget = budget
        folds = [_fold(problem, own) for own in held]
        self.folds = [fold for fold in folds if fold.held.cells.count]

    @cached_property
    def held(self) -> HeldOut:
        return HeldOut.joined([fold.held for fold in self.folds])

    def evaluate(self, kinds: Sequence[type[Estimator]], earlier: Sequence[Trial] = ()) -> list[Trial]:
        """Try what each kind of estimator proposes, given how the earlier ones did."""
        trials = list(earlier)
        losses = {trial.estimator: trial.loss for trial in trials}
        standing = self.standing([])._replace(losses=losses)
        for kind in kinds:
            for proposal in kind.propose(self.problem, standing):
                for trial in self._tried(proposal):
                    if np.isfinite(trial.loss):
                        trials.append(trial)
                        losses[trial.estimator] = trial.loss
                if proposal.is_final:
                    return trials
        return trials

    def standing(self, trials: Sequence[Trial]) -> Standing:
        folds = [(fold.problem, fold.held.cells) for fold in self.folds]
        return Standing(
            folds,
            self.budget,
            {trial.estimator: trial.loss for trial in trials},
            lambda posteriors: self._judged(posteriors)[1],
        )

    def run(self, estimators: Sequence[Estimator], length: float, earlier: Trial | None = None) -> list[Trial]:
        """Start some estimators on every fold, or go on with one."""

        def fit(job: tuple[Estimator, int]) -> Posterior:
            estimator, fold = job
            rng = np.random.default_rng([self.problem.options.seed, fold, earlier is not None])
            start = earlier.posteriors[fold] if earlier else None
            with stage(f"Trying the {estimator.name} model"):
                return estimator.fit(self.folds[fold].problem, replace(self.budget, length=length), rng, start)

        count = len(self.folds)
        jobs = [(estimator, fold) for estimator in estimators for fold in range(count)]
        fits = parallel_map(fit, jobs) if prod(self.problem.shape) * count > _THREADED else list(map(fit, jobs))
        return [self.scored(estimator, fits[k * count : (k + 1) * count]) for k, estimator in enumerate(estimators)]

    def scored(self, estimator: Estimator, posteriors: Sequence[Posterior]) -> Trial:
        return Trial(estimator, posteriors, *self._judged(posteriors))

    def _judged(self, posteriors: Sequence[Posterior]) -> tuple[Guess, float]:
        pairs = zip(posteriors, self.folds, strict=True)
        guess = Guess(*np.hstack([posterior.predict(fold.held.cells.coords).guess() for posterior, fold in pairs]))
        return guess, self._loss(self._evening * self.errors(guess.mean))

    def errors(self, guesses: Array) -> Array:
        """In each variable's own unit."""
        cells = self.held.cells
        units = pick(self.problem.units, cells.coords)
        return guesses / units - cells.values / units

    def _tried(self, proposal: Proposal) -> list[Trial]:
        if proposal.fits is not None:
            return [self.scored(proposal.variants[0], proposal.fits)]
        if proposal.keeps_all or len(proposal.variants) == 1:
            return self.run(proposal.variants, 1)
        best = min(self.run(proposal.variants, _PILOT), key=lambda pilot: pilot.loss)
        return self.run([best.estimator], 1 - _PILOT, best)

    @cached_property
    def _evening(self) -> Array:
        """Weights that take errors halfway to the even scale, since in skewed data a few cells would decide alone."""
        cells = self.held.cells
        even = self.problem.even.at(cells.coords)
        level = even.scores(cells.values).clip(0)  # small values are not magnified
        return (
            (even.values(level + 0.5) - even.values(level)) / (even.values(0 * level + 0.5) - even.values(0 * level))
        ) ** -0.5

    def _loss(self, errors: Array) -> float:
        """A geometric mean over the shapes of gap, so that long outages do not choose for short gaps."""
        totals = np.bincount(self.held.shapes, self.held.weights)
        squares = np.bincount(self.held.shapes, self.held.weights * errors**2)[totals > 0] / totals[totals > 0]
        return float(np.exp(np.average(np.log(squares + 1e-300), weights=totals[totals > 0])))


def _fold(problem: Problem, held: HeldOut) -> Fold:
    """A cell that was the last of its slice is scored only if some real gaps are like that."""
    rest = problem.without(held.cells.coords)
    is_like_gaps = np.ones(held.cells.count, bool)
    for axis, slices in enumerate(held.cells.coords.T):
        if axis not in problem.ordered and problem.counts[axis].all():
            is_like_gaps &= rest.counts[axis][slices] > 0
    return Fold(rest, held.select(is_like_gaps))
