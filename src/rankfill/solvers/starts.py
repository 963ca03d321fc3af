"""The models from which sweeps begin. Each keeps to its problem's constraints."""

import numpy as np

from rankfill.models import Model
from rankfill.solvers.driver import State
from rankfill.solvers.problem import Problem
from rankfill.solvers.spectral import spectral_start


def first_start(problem: Problem, has_many_cells: bool, rng: np.random.Generator) -> Model:
    """Positive components for data that is mostly of one sign, and the spectral start for other data.

    The spectral start sees gaps as zeros. Beside a large mean those are outliers, and it would spend its weaker
    components on them. Positive components begin as near copies of the mean, and part as the data demands.
    """
    if problem.is_one_sided and (has_many_cells or problem.family.can_diverge or problem.nonnegative):
        model = problem.family.random(rng)
        positive = [rng.random(array.shape) * (array != 0) for array in model.parameters]
        model = _of_unit_size(model.with_parameters(positive))
        return model if problem.nonnegative or problem.data.mean > 0 else model.with_block(0, -model.blocks[0])
    return spectral_start_for(problem, rng)


def spectral_start_for(problem: Problem, rng: np.random.Generator) -> Model:
    return turned_positive(problem, spectral_start(problem.data, problem.family, problem.dtype, rng))


def random_start(problem: Problem, rng: np.random.Generator) -> Model:
    return _of_unit_size(turned_positive(problem, problem.family.random(rng)))


def grown_start(wide: Problem, best: State, rng: np.random.Generator) -> Model | None:
    grown = wide.family.around(best.model, best.error, rng)
    return grown and turned_positive(wide, grown)


def trimmed_start(problem: Problem, wide: Model) -> Model:
    return turned_positive(problem, problem.family.trim(wide.astype(float)))


def turned_positive(problem: Problem, model: Model) -> Model:
    return model.made_nonnegative(problem.nonnegative) if problem.nonnegative else model


def _of_unit_size(model: Model) -> Model:
    """The model with the data's mean square."""
    return model.with_block(0, model.blocks[0] / model.mean_square() ** 0.5)
