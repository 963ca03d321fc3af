"""The choice between the two layouts, and between the two kinds of sweep."""

from math import inf, prod

import numpy as np

from rankfill.compute.devices import on_device
from rankfill.models import Family
from rankfill.observations.base import Observed, Totals
from rankfill.observations.cells import CellList, Cells, GappyArray
from rankfill.observations.grid import Grid

_QUICK_SWEEP = 3e6  # nanoseconds; below it, loading the compiler would take longer than the fit
_FREE_BYTES = 1 << 22
_STEPS = 2
_STEP_CELL = 0.6
_MOST_IMPUTED = 1 << 26  # cells, whose copy takes 5 bytes each
_WIDE = 64  # columns, from which the list's solver is several times quicker, and so worth a bounded copy
_WIDE_BYTES = 1 << 28


def sweep_time(cells: Cells, family: Family) -> float:
    """About how many nanoseconds a sweep takes. Budgets are set in these, so that no result depends on a clock."""
    return min(_alternating_time(cells, family), _imputing_time(cells, family))


def prefers_imputing(cells: Cells, family: Family) -> bool:
    """Whether sweeps that fill the gaps are quicker than those that solve each slice's own system."""
    return _imputing_time(cells, family) < _alternating_time(cells, family)


def _imputing_time(cells: Cells, family: Family) -> float:
    """That of the steps which gain as much as one alternating sweep. They gain less, the less of a slice is known."""
    size, longest = prod(cells.shape), int(np.argmax(family.shape))
    if not isinstance(cells, GappyArray | CellList) or on_device(cells.values) or not _has_room_to_impute(cells):
        return inf
    # Where a slice has a share q as many parameters as cells, its system is (1 - sqrt q)^2 of the shared one at worst.
    load = min(family.dimension / cells.count, 1)
    known = cells.count / size * _even_weight(cells) * (1 - load**0.5) ** 2
    width = family.widths[longest]
    step = size * (_STEP_CELL + 0.08 * width * (1 + width / family.shape[longest])) + 7e4 * len(cells.shape)
    return _STEPS * step / known**0.5 if known else inf


def _even_weight(cells: Cells) -> float:
    """The mean weight over the largest."""
    if cells.weights is None:
        return 1.0
    weights = cells.sample(10_000).weights
    assert weights is not None
    return float(weights.mean() / weights.max())


def _has_room_to_impute(cells: Cells) -> bool:
    size = prod(cells.shape)
    return size <= _MOST_IMPUTED and (isinstance(cells, GappyArray) or _has_room_for_grid(cells))


def _has_room_for_grid(cells: CellList) -> bool:
    needed = 8 * prod(cells.shape) * (1 + (cells.weights is not None))
    return needed <= max(16 * len(cells.shape) * cells.count, 2 * _FREE_BYTES)


def _alternating_time(cells: Cells, family: Family) -> float:
    grid = prefers_grid(cells, family)
    solves = sum(min(n, cells.count) * w * w for n, w in zip(family.shape, family.widths, strict=True))
    return _sum_times(cells, family)[not grid] + solves * (15 if grid else 2) + 2.5e5 * len(cells.shape)


def _sum_times(cells: Cells, family: Family) -> tuple[float, float]:
    """Those of the normal equations, on the grid and on the list."""
    size, pairs = prod(cells.shape), [width * (width + 1) / 2 for width in family.widths]
    grid_time = sum(size * (1.5 + 0.02 * p) + 0.5 * p * size / n for n, p in zip(family.shape, pairs, strict=True))
    return grid_time, sum(cells.count * (6 + 0.035 * p) for p in pairs)


def prefers_grid(cells: Cells, family: Family) -> bool:
    """Whether the grid is the quicker layout, unless a change of form would break the promise on memory."""
    if on_device(cells.values):
        return True
    order, count = len(cells.shape), cells.count
    grid_time, list_time = _sum_times(cells, family)
    grid = grid_time <= max(list_time, _QUICK_SWEEP)
    if isinstance(cells, GappyArray):
        per_cell = 4 * order + 8 + (order + 1) * (4 * order + 4 + 4 * (cells.weights is not None))
        if max(family.widths) >= _WIDE and _QUICK_SWEEP < list_time < grid_time and count * per_cell < _WIDE_BYTES:
            return False
        grid |= count * per_cell > max(cells.values.nbytes, _FREE_BYTES)
    else:
        grid &= _has_room_for_grid(cells)
    return grid


def lay_out(cells: Cells, grid: bool, whole: Totals | None = None) -> Observed:
    if grid:
        return Grid(cells.as_array(), whole)
    from rankfill.observations.listed import Listed

    return Listed(cells.as_list(), whole)
