"""What a contest scores: low-rank models, and the array of rank 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.models import Family, Rank
from rankfill.solvers.driver import Stop
from rankfill.solvers.engine import Engine, Fitted
from rankfill.solvers.search import Effort
from rankfill.solvers.shrinkage import STRENGTH

_TRIAL = Effort(max_sweeps=24, tolerance=1.0, restarts=False)
_CLOSER_LOOK = Effort(max_sweeps=150, restarts=False)
_RESCUE = Effort(max_sweeps=450, tolerance=1.0)
_NEARLY_EXACT = 0.01  # a relative residual at which further sweeps can still change a score many times over


class Predictor(Protocol):
    def predict(self, coords: Array) -> Array: ...


class Candidate(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def rank(self) -> Rank: ...

    @property
    def parameters(self) -> int:
        """Of two candidates that predict equally well, the one with fewer is chosen."""

    def trials(self, folds: Sequence[Engine], seed: int, larger: Sequence[Any]) -> Sequence[Predictor]:
        """Fits that are good enough to be scored. `larger` has those of a larger candidate of its kind, or Nones."""


@dataclass(frozen=True)
class Zero:
    name = "zero"
    rank = 0
    parameters = 0

    def trials(self, folds: Sequence[Engine], seed: int, larger: Sequence[None]) -> list["Zero"]:
        return [self] * len(folds)

    def predict(self, coords: Array) -> Array:
        return np.zeros(len(coords))


@dataclass(frozen=True)
class LowRank:
    family: Family
    strength: float = STRENGTH

    @property
    def name(self) -> str:
        return self.family.name

    @property
    def rank(self) -> Rank:
        rank: Rank = self.family.rank
        return rank

    @property
    def parameters(self) -> int:
        return self.family.dimension

    def trials(self, folds: Sequence[Engine], seed: int, larger: Sequence[Fitted | None]) -> list[Fitted]:
        fits = [
            engine.fit(self.family, self.strength, _TRIAL, seed, s) for engine, s in zip(folds, larger, strict=True)
        ]
        for k, (engine, fitted) in enumerate(zip(folds, fits, strict=True)):
            if fitted.stop == Stop.LIMIT and fitted.rmse < _NEARLY_EXACT * fitted.scale:
                fits[k] = engine.fit(self.family, self.strength, _CLOSER_LOOK, seed, fitted)
        # Folds share most of their cells, so one that fits far worse than another is in a local minimum.
        usual = max(float(np.quantile([fitted.rmse for fitted in fits], 0.25)), _NEARLY_EXACT * fits[0].scale)
        for k, (engine, fitted) in enumerate(zip(folds, fits, strict=True)):
            if fitted.rmse > 1.4 * usual:
                fits[k] = engine.fit(self.family, self.strength, _RESCUE, seed, fitted)
        return fits
