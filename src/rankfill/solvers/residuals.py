"""What the residuals of a fit say: how they are spread over the slices, and whether sweeps still lower them."""

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.models import Model
from rankfill.solvers.driver import EXACT

_CLEAR = 50  # local minima of planted arrays reach about 30
_WINDOW = 4  # progress is judged over the last of this many parts of a run


def unevenness(squares: Array, counts: Array, load: float) -> float:
    """The slices' chi-square over the most that Gaussian noise is likely to give.

    A fit with `load` parameters for each cell absorbs that share of the noise, and more in some slices than others.
    """
    error = max(float(squares.sum() / counts.sum()), EXACT)
    deviations = (squares / error - counts) ** 2 / np.maximum(2 * counts + (load * counts / 2) ** 2, 1)
    slices = np.count_nonzero(counts)
    return float(deviations.sum() / (1.5 * slices + 6 * slices**0.5))


def dispersion(squares: Array, counts: Array, block: Array, moment: Array) -> float:
    """The slices' mean squared residual, weighted by their signal's energy, over its plain mean.

    Cells of a large signal have the most say in the parameters, so it is their noise that a fit has to resist, as
    in White's sandwich estimate. The modes' ratios multiply. Counts and readings commonly give 3 to 7 in all.
    """
    energies = np.einsum("ij,ij->i", block @ moment.astype(block.dtype), block)
    plain = float(squares.sum()) * float(energies @ counts) / float(counts.sum())
    return float(energies @ squares) / plain if plain > 0 else 1.0


def weakest_component(model: Model) -> float:
    """The least rise in the mean squared error from dropping a column of a block, and refitting the rest of it."""
    moments = model.moments()
    rises = []
    for mode, moment in enumerate(moments):
        design = model.design_moment(mode, moments)
        inverse = np.linalg.inv(design + np.diag(1e-6 * design.diagonal() + 1e-30))
        rises.append((moment.diagonal() / inverse.diagonal()).min())
    return float(min(rises))


def stands_clear(model: Model, error: float) -> bool:
    """Whether each component explains so much more than is left that none could give way to a better one."""
    return weakest_component(model) > _CLEAR * error


class Record:
    """The error after each sweep.

    Real data makes a fit crawl: its error falls like a power of the sweeps, and no geometric rate foretells the end.
    What the last quarter of a run changed is then about what running a third as long again would gain.
    """

    def __init__(self, shortest: int) -> None:
        self._shortest = shortest
        self._errors: list[float] = []

    def recent_change(self, error: float) -> float:
        self._errors.append(error)
        window = max(len(self._errors) // _WINDOW, self._shortest)
        if len(self._errors) <= window:
            return np.inf
        recent = self._errors[-1 - window :]
        return max(recent) - min(recent)
