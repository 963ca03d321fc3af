"""When the search for a rank is not worth going on with."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.problem import Problem
from rankfill.estimators.base import Standing
from rankfill.observations.layout import sweep_time
from rankfill.solvers.engine import Fitted
from rankfill.tuning.candidates import LowRank
from rankfill.tuning.contest import Score

_ALLOWANCE = 5e7, 200  # nanoseconds in all and for each cell, spent whatever the scores show
_ALONE = 12  # times as much where the user asked for a plain model, or the cells are too sparse for most others
_OVERTIME = 15  # allowances, past which only a steepening fall goes on, and only if it may still overtake the others
_CLOSE = 1.15  # the ratio of squared errors by which a smaller fit ends a climb
_STEEP = 1.0
_FEW_PARAMETERS = 0.02  # for each cell; a better estimate of so few could gain about 1%


class _Rung(NamedTuple):
    parameters: int
    loss: float


class EarlyStopping:
    """Real data loses error as a low power of the parameters, and a low rank shows as a fall that steepens."""

    def __init__(self, problem: Problem, standing: Standing, judge: Callable[[Score], float]) -> None:
        self._judge = judge
        self._rival = standing.best
        self._cells = problem.cells
        self._left = (
            (_ALLOWANCE[0] + _ALLOWANCE[1] * problem.cells.count) * standing.budget.effort * len(standing.folds) ** 0.5
        )
        self._left *= _ALONE if problem.options.model or not problem.is_grid else 1
        self._overdraft = -_OVERTIME * self._left
        self._climbs = defaultdict[str, list[_Rung]](list)

    @property
    def is_settled(self) -> bool:
        """Whether the best fit is small, and higher ranks add nothing to it: only noise is left."""
        climb = min(self._climbs.values(), key=lambda rungs: min(rung.loss for rung in rungs), default=[])
        for k, rung in enumerate(climb[:-2]):
            if all(later.loss > 0.998 * rung.loss for later in climb[k + 1 :]):
                return rung.parameters <= _FEW_PARAMETERS * self._cells.count
        return False

    @property
    def is_promising(self) -> bool:
        """Whether time is left, or the data looks to be of low rank."""
        return self._left > 0 or self.is_settled or any(map(_has_steepened, self._climbs.values()))

    def has_hope(self, score: Score) -> bool:
        assert isinstance(score.candidate, LowRank)
        climb = self._climbs[score.candidate.name]
        rung = _Rung(score.candidate.parameters, score.loss + 1e-300)
        if rung in climb:  # the question is whether to refine it
            return self._left > 0 or (self.is_promising and self._judge(score) < _CLOSE * self._rival)
        climb.append(rung)
        sweeps = sum(trial.sweeps + 10 for trial in score.trials if isinstance(trial, Fitted))
        self._left -= sweeps * sweep_time(self._cells, score.candidate.family)
        best = min((other for rungs in self._climbs.values() for other in rungs), key=lambda other: other.loss)
        if self.is_settled:
            return rung.parameters < best.parameters
        slopes = _slopes(climb[-3:])
        if self._left > 0 or len(slopes) < 2:
            return True
        if rung.parameters > best.parameters and rung.loss > _CLOSE * best.loss:
            return False
        if self._left < self._overdraft:
            is_ahead = self._judge(score) < self._rival
            return bool(slopes[1] > max(slopes[0], _STEEP) or (is_ahead and _has_steepened(climb[-4:])))
        return bool(slopes[1] > max(1.1 * slopes[0], 0) or _has_steepened(climb[-4:]))


def _has_steepened(climb: list[_Rung]) -> bool:
    slopes = _slopes(climb)
    return bool(np.any(slopes[1:] > np.maximum(slopes[:-1], _STEEP)))


def _slopes(climb: list[_Rung]) -> Array:
    """Of the log loss against the log parameters, with falls positive."""
    sizes, losses = np.diff(np.log(climb), axis=0).T
    return -losses / np.maximum(sizes, 1e-9)
