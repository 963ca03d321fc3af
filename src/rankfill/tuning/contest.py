"""Candidates scored on the same held-out cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.progress import stage
from rankfill.observations.cells import CellList, joined
from rankfill.observations.holdout import held_out
from rankfill.solvers.engine import Engine
from rankfill.tuning.candidates import Candidate, Predictor

_ROUNDING = 1e-20  # a squared error, relative to the largest value, that counts as none
_WORTH = 0.005  # the least share of the squared error that more parameters must remove


@dataclass(frozen=True, eq=False)
class Score:
    candidate: Candidate
    trials: Sequence[Predictor]  # one for each fold
    losses: Array  # each held-out cell's weighted squared error, in the contest's unit

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @property
    def is_exact(self) -> bool:
        return self.loss <= _ROUNDING

    def beats(self, other: "Score") -> bool:
        return other.loss - self.loss > _ROUNDING and is_better(self.losses, other.losses)


def is_better(losses: Array, others: Array, groups: Array | None = None) -> bool:
    """Whether the gain is larger than its own standard error, and large enough to matter. Groups err together."""
    gains = others - losses if groups is None else np.bincount(groups, others - losses)
    return bool(gains.sum() > max(gains.std() * len(gains) ** 0.5, _WORTH * others.sum()))


class Contest:
    def __init__(self, engine: Engine, seed: int, held: Sequence[CellList] | None = None) -> None:
        self.seed, self.support = seed, engine.support
        self.folds: list[tuple[Engine, CellList]] = []
        for test in held_out(engine.cells, seed) if held is None else held:
            rest = engine.without(test.coords)
            # A cell that was the last of its slice would not be filled, so it is not scored.
            if (test := test.select(rest.support.covers(test.coords))).count:
                self.folds.append((rest, test))
        self.count = sum(test.count for _, test in self.folds)
        if self.folds:
            tests = joined([test for _, test in self.folds])
            self._truth = tests.values.astype(float)
            self.unit = float(np.abs(self._truth).max()) or 1.0
            self._weights = 1.0 if tests.weights is None else tests.weights / tests.weights.mean(dtype=float)

    def score(self, candidate: Candidate, larger: Score | None = None) -> Score:
        engines, tests = zip(*self.folds, strict=True)
        with stage(f"Trying {candidate.name} of rank {candidate.rank}"):
            trials = candidate.trials(engines, self.seed, larger.trials if larger else [None] * len(engines))
        guesses = [trial.predict(test.coords) for trial, test in zip(trials, tests, strict=True)]
        errors = np.concatenate(guesses) / self.unit - self._truth / self.unit
        return Score(candidate, trials, self._weights * errors**2)


def choose(scores: list[Score]) -> Score:
    """The simplest candidate that the best does not beat."""
    best = min(scores, key=lambda score: score.loss)
    return min((score for score in scores if not best.beats(score)), key=lambda score: score.candidate.parameters)
