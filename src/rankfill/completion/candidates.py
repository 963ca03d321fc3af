"""The ways to fill an array that `complete` chooses among. A new one needs only the `Candidate` protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from rankfill.compute.arrays import Array, Shape
from rankfill.models import Family, Rank
from rankfill.observations.cells import TILE, CellList
from rankfill.solvers.driver import Stop
from rankfill.solvers.engine import Engine, Fitted
from rankfill.solvers.search import Effort
from rankfill.solvers.shrinkage import STRENGTH

_TRIAL = Effort(max_sweeps=24, tolerance=1.0, restarts=False)
_CLOSER_LOOK = Effort(max_sweeps=150, restarts=False)
_RESCUE = Effort(max_sweeps=450, tolerance=1.0)
_FINAL = Effort(tolerance=1.0, restarts=False)
_NEARLY_EXACT = 0.01  # a relative residual at which further sweeps can still change a score many times over


class Predictor(Protocol):
    def predict(self, coords: Array) -> Array: ...

    def dense(self, dtype: DTypeLike) -> Array: ...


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

    def final(self, engine: Engine, seed: int, trial: Any) -> Predictor:
        """The fit to all the cells, given a trial on most of them or None."""


@dataclass(frozen=True)
class Constant:
    value: float
    shape: Shape

    def predict(self, coords: Array) -> Array:
        return np.full(len(coords), self.value)

    def dense(self, dtype: DTypeLike) -> Array:
        return np.full(self.shape, self.value, dtype)


@dataclass(frozen=True)
class Mean:
    """What is left where the data has no low-rank structure."""

    name = "mean"
    rank = 0
    parameters = 0

    def trials(self, folds: Sequence[Engine], seed: int, larger: Sequence[None]) -> list[Constant]:
        return [self.final(engine, seed, None) for engine in folds]

    def final(self, engine: Engine, seed: int, trial: Constant | None) -> Constant:
        pieces = [piece for piece in map(_mean_and_weight, engine.cells.pieces(4 * TILE)) if piece[1]]
        means, weights = np.transpose(pieces)
        return Constant(float(means[0] + np.average(means - means[0], weights=weights)), engine.cells.shape)


@dataclass(frozen=True)
class Zero(Mean):
    """The array of rank 0."""

    name = "zero"

    def final(self, engine: Engine, seed: int, trial: Constant | None) -> Constant:
        return Constant(0.0, engine.cells.shape)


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

    def final(self, engine: Engine, seed: int, trial: Fitted | None) -> Fitted:
        # Starting from the trial, with no restarts, keeps the fit that the held-out cells vouched for.
        return engine.fit(self.family, self.strength, _FINAL, seed, trial)


def _mean_and_weight(cells: CellList) -> tuple[float, float]:
    """Means are taken about the first value, so that a constant comes back exactly."""
    if not cells.count:
        return 0.0, 0.0
    values = cells.values.astype(float)
    weight = cells.count if cells.weights is None else float(cells.weights.sum(dtype=float))
    return float(values[0] + np.average(values - values[0], weights=cells.weights)), weight
