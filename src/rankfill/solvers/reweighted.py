"""Iteratively reweighted least squares (Nelder and Wedderburn, 1972): any loss, by the sweeps of the squared one."""

from collections.abc import Iterator
from dataclasses import replace

from rankfill.models import Model
from rankfill.models.losses import Loss
from rankfill.solvers.alternating import Sweep
from rankfill.solvers.driver import State
from rankfill.solvers.momentum import accelerated, mixed
from rankfill.solvers.problem import Problem
from rankfill.solvers.residuals import Record

_SAFE_LENGTH = 0.25
_MISFIT_DEVIANCE = 1.5  # the right model leaves a mean deviance of under 1.4


def reweighted_sweeps(loss: Loss, unit: float, problem: Problem, start: State) -> Iterator[State]:
    """Endless sweeps for a model of the loss's signal over `unit`. A state's error is the mean deviance."""
    record = Record(shortest=1)
    model = start.model.astype(problem.dtype)
    for point in accelerated(problem, model, lambda at, _: _Reweighted(loss, unit, problem, at), 1.0, _SAFE_LENGTH):
        # The loss says how large the noise is: each parameter removes a deviance of 1 by chance.
        unevenness = point.error / _MISFIT_DEVIANCE
        slack = problem.slack(max(point.error, 1), 1.0, unevenness)
        yield State(point.model, point.error, record.recent_change(point.error) / slack, unevenness)


class _Reweighted:
    def __init__(self, loss: Loss, unit: float, problem: Problem, model: Model) -> None:
        data, self.error = problem.data.linearised(loss, model, unit)
        self.model = model
        self._problem = replace(problem, data=data)
        self._deviance_of_square = data.weight_scale * unit**2

    def penalty(self, model: Model) -> float:
        return self._sweep.penalty(model) * self._deviance_of_square

    def step(self, length: float) -> Model:
        # Counts may vary more than the loss says, but residuals that are smaller than it says are overfitted.
        error = max(self.error, self._problem.freedom) / self._deviance_of_square
        self._sweep = Sweep(self._problem, self.model, error, known_noise=True)
        return mixed(self.model, self._sweep.model, length)
