"""What the residuals of a fit say: how they are spread over the slices, and whether sweeps still lower them."""

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.solvers.driver import EXACT

_WINDOW = 4  # progress is judged over the last of this many parts of a run


def unevenness(squares: Array, counts: Array) -> float:
    """The slices' chi-square over the most that Gaussian noise is likely to give."""
    error = max(float(squares.sum() / counts.sum()), EXACT)
    deviations = (squares / error - counts) ** 2 / np.maximum(2 * counts, 1)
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
