"""The choice between the two layouts."""

from math import prod

from rankfill.models import Family
from rankfill.observations.base import Observed
from rankfill.observations.cells import Cells, GappyArray
from rankfill.observations.grid import Grid

_QUICK_SWEEP = 3e6  # nanoseconds; below it, loading the compiler would take longer than the fit
_FREE_BYTES = 1 << 22


def prefers_grid(cells: Cells, family: Family) -> bool:
    """Whether the grid is the quicker layout, unless a change of form would break the promise on memory."""
    size, order, count = prod(cells.shape), len(cells.shape), cells.count
    pairs = [width * (width + 1) / 2 for width in family.widths]
    grid_time = sum(size * (1.5 + 0.02 * p) + 0.5 * p * size / n for n, p in zip(cells.shape, pairs, strict=True))
    list_time = sum(count * (6 + 0.035 * p) for p in pairs)
    grid = grid_time <= max(list_time, _QUICK_SWEEP)
    if isinstance(cells, GappyArray):
        per_cell = 4 * order + 8 + (order + 1) * (4 * order + 4 + 4 * (cells.weights is not None))
        grid |= count * per_cell > max(cells.values.nbytes, _FREE_BYTES)
    else:
        grid &= 8 * size * (1 + (cells.weights is not None)) <= max(16 * order * count, 2 * _FREE_BYTES)
    return grid


def lay_out(cells: Cells, grid: bool) -> Observed:
    if grid:
        return Grid(cells.as_array())
    from rankfill.observations.listed import Listed

    return Listed(cells.as_list())
