"""Gross errors: cells that stand apart from the tail of all other misfits, and that nothing beside them bears out."""

from collections.abc import Sequence

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.fibres import Fibres
from rankfill.data.transforms import Transform
from rankfill.observations.cells import CellList

_TAIL = 0.1  # the share of the misfits that make their tail
_FEW = 40
_LEAST_BREAK = np.log(2)
_CHANCE = 1e-3


def gross_errors(cells: CellList, views: Sequence[Array], counts: Sequence[Array]) -> Array:
    """The coordinates of those cells. Each view has every cell's misfit by one measure; `counts` are the slices'."""
    is_far = np.zeros(cells.count, bool)
    for misfits in views:
        is_far |= misfits > _end_of_tail(misfits)
    coords = cells.coords[is_far]
    # Where half of a slice is strange, something happened there.
    for axis, count in enumerate(counts):
        if len(count) > 1:
            slices, places, strange = np.unique(coords[:, axis], return_inverse=True, return_counts=True)
            coords = coords[((2 * strange < count[slices]) | (strange == 1))[places]]
    return coords


def _end_of_tail(misfits: Array) -> float:
    """The misfit above which there is a break too wide for the tail beneath it; infinite if there is none.

    In a tail that falls as a power, ``k log(x[k] / x[k + 1])`` is exponential for the k-th largest (Renyi 1953), with
    a mean that the rest of the tail gives. So true spikes, such as rain, leave no break however high they reach.
    """
    misfits = misfits[misfits > 0]
    if len(misfits) < _FEW:
        return np.inf
    count = max(int(_TAIL * len(misfits)), _FEW // 2)
    tail = np.sort(np.partition(misfits, -count - 1)[-count - 1 :])[::-1]
    breaks = -np.diff(np.log(tail))
    spacings = breaks * np.arange(1, count + 1)
    usual = (spacings.sum() - spacings) / (count - 1)
    wide = np.flatnonzero((breaks > _LEAST_BREAK) & (spacings > -np.log(_CHANCE) * usual))
    return float(tail[wide[-1] + 1]) if len(wide) else np.inf


def spike_heights(fibres: Fibres, robust: Transform) -> Array:
    """How far each cell stands above, or below, both of its neighbours along an ordered axis."""
    neighbours = fibres.own_neighbours()
    scores = robust.forward(fibres.cells.values, fibres.cells.coords)
    steps = scores - scores[neighbours.rows]
    is_peak = neighbours.exist.all(axis=0) & (np.sign(steps[0]) == np.sign(steps[1]))
    heights = np.empty(len(scores))
    heights[fibres.order] = np.abs(steps).min(axis=0) * is_peak
    return heights
