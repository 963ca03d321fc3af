"""When the plain models should stop climbing their ranks."""

from collections import defaultdict
from collections.abc import Callable
from itertools import chain

import numpy as np

from rankfill.observations.cells import Cells
from rankfill.observations.layout import sweep_time
from rankfill.solvers.engine import Fitted
from rankfill.tuning.candidates import LowRank
from rankfill.tuning.contest import Score

_CLOSE = 1.15  # the ratio of squared errors within which a loser goes on
_OUTCLASSED = 3  # and that by which a smaller plain fit ends a climb
_NEARLY_EXACT = 1e-3  # a squared error, relative to the variance, that hints at an exactly low rank
_STEEP = 1.5
_FEW_PARAMETERS = 0.02  # for each cell; a better estimate of so few could gain about 1%


class Pacer:
    """`budget` is in estimated nanoseconds. `rival` starts another method, so it waits until that is spent."""

    def __init__(
        self, cells: Cells, budget: float, rival: Callable[[Score], tuple[float, float] | None], overtime: int
    ) -> None:
        self._cells, self._budget, self._rival, self._spent = cells, budget, rival, 0.0
        self._overtime = overtime  # in budgets, for a climb that is close
        self._climbs = defaultdict[str, list[tuple[int, float]]](list)  # each rung's parameters and loss

    @property
    def is_settled(self) -> bool:
        """Whether the best fit is small, and higher ranks add nothing to it: only noise is left."""
        climb = min(self._climbs.values(), key=lambda rungs: min(loss for _, loss in rungs), default=[])
        for k, (size, loss) in enumerate(climb[:-2]):
            if all(later > 0.998 * loss for _, later in climb[k + 1 :]):
                return size <= _FEW_PARAMETERS * self._cells.count
        return False

    def has_hope(self, score: Score) -> bool:
        """Once the budget is spent, a fit must be near its rival, or be gaining on it ever faster."""
        assert isinstance(score.candidate, LowRank)
        climb, rung = self._climbs[score.candidate.name], (score.candidate.parameters, score.loss + 1e-300)
        if is_new := rung not in climb:
            climb.append(rung)
            sweeps = sum(trial.sweeps + 4 for trial in score.trials if isinstance(trial, Fitted))
            self._spent += sweeps * sweep_time(self._cells, score.candidate.family)
        size, least = min(chain(*self._climbs.values()), key=lambda other: other[1])
        if self.is_settled:
            return not is_new or rung[0] < size
        if is_new and self._spent < self._budget:
            return True
        if rung[0] > size and rung[1] > _OUTCLASSED * least:
            return False
        # Real data loses error as a low power of the parameters, and a low rank shows as a steepening fall.
        sizes, losses = np.diff(np.log(climb[-3:]), axis=0).T
        slopes, has_time = -losses / np.maximum(sizes, 1e-9), self._spent < self._overtime * self._budget
        if is_new and (len(slopes) < 2 or slopes[1] > min(max(1.1 * slopes[0], 0), 1 if has_time else _STEEP)):
            return True
        if is_new and len(slopes) == 2 and max(slopes) > _STEEP and rung[1] < _CLOSE * least:
            return True  # just past such a fall, to see whether it is settled
        if (found := self._rival(score)) is None:
            return not is_new or has_time
        own, other = found
        if not is_new:
            return own < _CLOSE * other
        return own < other or (has_time and (own < _CLOSE * other or other < _NEARLY_EXACT))
