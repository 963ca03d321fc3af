"""Damped Gauss-Newton steps with no shrinkage, on the whole Jacobian of a few cells."""

from collections.abc import Iterator

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.models import Family, Model
from rankfill.models.jacobian import Jacobian
from rankfill.observations.cells import CellList
from rankfill.solvers.driver import State, drive

_MOST_STEPS = 100
_STALLED = 1e-3  # the share of the error that a step must remove


def gauss_newton(family: Family, start: Model, cells: CellList, scale: float) -> State:
    """Fit the values over `scale`. Weights are left out, since only an exact fit is of use."""
    return drive(
        State(start), _steps(family, start, cells.coords, cells.values.astype(float) / scale), _MOST_STEPS, _STALLED
    )


def _steps(family: Family, model: Model, coords: Array, values: Array) -> Iterator[State]:
    damping, residuals = 1e-3, values - model.predict(coords)
    while True:
        jacobian = Jacobian(family, model, coords)
        matrix, error = jacobian.dense(), float(np.mean(residuals**2))
        norms = np.linalg.norm(matrix, axis=0)
        norms += 1e-9 * norms.max() + 1e-100
        left, singular, right = np.linalg.svd(matrix / norms, full_matrices=False)
        while damping < 1e6:
            step = (residuals @ left * singular / (singular**2 + damping)) @ right / norms * jacobian.free
            moved = model.with_parameters(list(map(np.add, model.parameters, jacobian.split(step))))
            if np.mean((left_over := values - moved.predict(coords)) ** 2) < error:
                model, residuals, damping = moved, left_over, max(damping / 10, 1e-20)
                break
            damping *= 10
        yield State(model, new := float(np.mean(residuals**2)), 1 - new / max(error, 1e-300))
