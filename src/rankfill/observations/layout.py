"""The choice between the two layouts."""

from math import prod

from rankfill.compute.devices import on_device
from rankfill.models import Family
from rankfill.observations.base import Observed, Totals
from rankfill.observations.cells import Cells, GappyArray
from rankfill.observations.grid import Grid

_QUICK_SWEEP = 3e6  # nanoseconds; below it, loading the compiler would take longer than the fit
_FREE_BYTES = 1 << 22
_WIDE = 64  # columns, from which the list's solver is several times quicker, and so worth a bounded copy
_WIDE_BYTES = 1 << 28


def sweep_time(cells: Cells, family: Family) -> float:
    """About how many nanoseconds a sweep takes. Budgets are set in these, so that no result depends on a clock."""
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
    size, order, count = prod(cells.shape), len(cells.shape), cells.count
    grid_time, list_time = _sum_times(cells, family)
    grid = grid_time <= max(list_time, _QUICK_SWEEP)
    if isinstance(cells, GappyArray):
        per_cell = 4 * order + 8 + (order + 1) * (4 * order + 4 + 4 * (cells.weights is not None))
        if max(family.widths) >= _WIDE and _QUICK_SWEEP < list_time < grid_time and count * per_cell < _WIDE_BYTES:
            return False
        grid |= count * per_cell > max(cells.values.nbytes, _FREE_BYTES)
    else:
        grid &= 8 * size * (1 + (cells.weights is not None)) <= max(16 * order * count, 2 * _FREE_BYTES)
    return grid


def lay_out(cells: Cells, grid: bool, whole: Totals | None = None) -> Observed:
    if grid:
        return Grid(cells.as_array(), whole)
    from rankfill.observations.listed import Listed

    return Listed(cells.as_list(), whole)
