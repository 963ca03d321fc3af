"""Which axis holds variables in unlike units, and the rough fit that tells them from slices that differ in size."""

from collections.abc import Callable

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.statistics import slice_quantiles, slice_sums
from rankfill.data.transforms import Transform
from rankfill.models.cp import CPFamily
from rankfill.observations.cells import CellList, Cells, Where
from rankfill.solvers.engine import Engine, unknowns
from rankfill.solvers.search import Effort
from rankfill.solvers.shrinkage import STRENGTH

_UNLIKE_SPREADS = np.log(2)  # the scatter of the slices' log spreads from which they may be in unlike units
_UNLIKE_CENTRES = 10  # or the scatter of their centres, in spreads
_ROUGH = Effort(max_sweeps=4, tolerance=1.0, restarts=False)
_ROUGH_RANK = 6


def unlike_axis(sample: CellList, named: int | None) -> int | None:
    """The axis whose slices differ most, if they differ much. `named` is the only one to consider, if known."""
    axes = [n for n, size in enumerate(sample.shape) if 1 < size <= sample.count // 3]
    scores = {n: _unlikeness(sample, n) for n in (axes if named is None else [named])}
    return max((n for n in scores if scores[n] > 1), key=scores.__getitem__, default=None)


def _unlikeness(sample: CellList, axis: int) -> float:
    """Above 1 if neighbouring slices differ much in spread or centre. A gradual change is no change of unit."""
    low, middle, high = slice_quantiles(sample, sample.values, axis, [0.1, 0.5, 0.9]).reshape(3, -1)
    counts = slice_sums(sample, None, axis).ravel()
    kept = (high > low) & (counts >= 3)
    if np.count_nonzero(kept) < 2:
        return 0.0
    spreads = high[kept] / 2 - low[kept] / 2
    scatter = np.mean(np.diff(np.log(spreads)) ** 2) / 2 - np.mean(4 / counts[kept])
    offsets = np.mean(np.abs(np.diff(middle[kept] / np.median(spreads))))
    return max(float(max(scatter, 0) ** 0.5 / _UNLIKE_SPREADS), float(offsets / _UNLIKE_CENTRES))


def robust_transform(sample: CellList, axis: int | None) -> Transform:
    """A linear one that a few wild values cannot move."""
    least, low, middle, high, most = slice_quantiles(sample, sample.values, axis, [0, 0.05, 0.5, 0.95, 1])
    unit = np.where(high > low, high / 3 - low / 3, most / 3 - least / 3)
    unit = np.where(unit > 0, unit, np.abs(middle))
    unit[unit == 0] = np.median(unit[unit > 0]) if unit.any() else 1.0
    return Transform.dividing(unit)._replace(centre=middle / unit)


def rough_misfits(cells: Cells, sample: CellList, robust: Transform) -> Callable[[CellList], Array] | None:
    """Cells' distances, on the robust scale, from a quick low-rank fit to clipped values. None for tiny data."""
    reach = max(float(np.quantile(np.abs(robust.forward(sample.values, sample.coords)), 0.97)), 2.0)

    def clipped(values: Array, where: Where) -> Array:
        return robust.forward(values, where).clip(-reach, reach).round(6)

    engine = Engine(cells.mapped(clipped, np.float32), cells.shape, _ROUGH_RANK)
    for rank in range(min(_ROUGH_RANK, max(sorted(cells.shape)[-2] // 2, 1)), 0, -1):
        family = CPFamily.of_size(cells.shape, rank)
        if 4 * unknowns(family, engine.support) <= cells.count:
            fitted = engine.fit(family, STRENGTH, _ROUGH, 0)
            break
    else:
        return None

    def misfits(part: CellList) -> Array:
        scores = robust.forward(part.values, part.coords)
        expected = fitted.predict(part.coords)
        # The fit saw no value beyond the reach, so it vouches for any size where it expects a large one.
        explained = (np.abs(expected) > reach / 2) & (scores * expected > 0)
        return np.abs(np.where(explained, scores.clip(-reach, reach), scores) - expected)

    return misfits


def has_even_noise(sample: CellList, misfits: Array, robust: Transform, axis: int) -> bool:
    """Whether the slices differ in their signal alone, as those of a low-rank array do, and not in their noise."""
    units = np.log(robust.unit.ravel())
    noises = np.log(slice_quantiles(sample, misfits, axis, [0.7]).ravel() + 1e-6) + units
    units = units - units.mean()
    has_offsets = np.ptp(robust.centre * robust.unit) > 3 * _UNLIKE_CENTRES * np.median(robust.unit)
    return bool(units @ noises < 0.5 * units @ units) and not has_offsets


def are_plainly_unlike(robust: Transform, small: float) -> bool:
    """Whether one slice dwarfs those at the quantile `small`, in spread or in offset."""
    largest = max(robust.unit.max(), np.ptp(robust.centre * robust.unit))
    return bool(largest > 2 * _UNLIKE_CENTRES * np.quantile(robust.unit, small))
