"""The choice between the two layouts, and between the two kinds of sweep, by their cost.

Times are rough nanoseconds. Budgets are set in these, so that no result depends on a clock.
"""

from math import inf, prod

import numpy as np

from rankfill.compute.devices import on_device
from rankfill.models import Family
from rankfill.models.tucker import TuckerFamily
from rankfill.observations.base import Observed, Totals
from rankfill.observations.cells import CellList, Cells, GappyArray
from rankfill.observations.grid import Grid, solve_time
from rankfill.observations.unfolded import SMALL

_QUICK_SWEEP = 3e6  # below it, loading the compiler would take longer than the fit
_FREE_BYTES = 1 << 22
_WIDE = 64  # columns, from which the list's solver is several times quicker, and so worth a bounded copy
_COPY_BYTES = 1 << 28  # the bound on a copy that saves most of the time
_IMPUTED_BYTES = 5  # for each cell
_FEW_CELLS = 5000
_STEPS = 1.5  # imputing steps that gain as much as an alternating sweep, where all cells are known
_EXPANSION = 3.0  # of a loss at one cell


def sweep_time(cells: Cells, family: Family) -> float:
    """About how long a sweep of the quicker kind takes."""
    return min(alternating_time(cells, family), _imputing_time(cells, family))


def prefers_imputing(cells: Cells, family: Family) -> bool:
    """Whether sweeps that fill the gaps are quicker than those that solve each slice's own system."""
    return _has_room_to_impute(cells) and _imputing_time(cells, family) < alternating_time(cells, family)


def prefers_grid(cells: Cells, family: Family, reweighted: bool = False) -> bool:
    """Whether the grid is the quicker layout, unless a change of form would break the promise on memory.

    Cells that are `reweighted` for each sweep are copied in either layout.
    """
    if on_device(cells.values):
        return True
    grid_time, list_time = _sum_times(cells, family)
    grid_time += reweighted * _EXPANSION * prod(cells.shape)
    is_quicker = grid_time <= max(list_time, _QUICK_SWEEP)
    if isinstance(cells, CellList):
        return is_quicker and _has_room_for_grid(cells)
    order = len(cells.shape)
    list_bytes = cells.count * (4 * order + 8 + (order + 1) * (4 * order + 4 + 4 * (cells.weights is not None)))
    is_worth_a_copy = reweighted or (max(family.widths) >= _WIDE and list_time > _QUICK_SWEEP)
    return is_quicker or list_bytes > max(cells.values.nbytes, _COPY_BYTES if is_worth_a_copy else _FREE_BYTES)


def lay_out(cells: Cells, grid: bool, whole: Totals | None = None) -> Observed:
    if grid:
        return Grid(cells.as_array(), whole)
    from rankfill.observations.listed import Listed

    return Listed(cells.as_list(), whole)


def _sum_times(cells: Cells, family: Family) -> tuple[float, float]:
    """Those of the normal equations, on the grid and on the list."""
    size = prod(cells.shape)
    pairs = [width * (width + 1) / 2 for width in family.widths]
    grid_time = sum(size * (1.5 + 0.02 * p) + 0.5 * p * size / n for n, p in zip(family.shape, pairs, strict=True))
    return grid_time, sum(cells.count * (6 + 0.035 * p) for p in pairs)


def alternating_time(cells: Cells, family: Family) -> float:
    grid = prefers_grid(cells, family)
    sums = _sum_times(cells, family)[not grid]
    if isinstance(family, TuckerFamily):
        sums *= 2  # for the core
    blocks = [(min(size, cells.count), width) for size, width in zip(family.shape, family.widths, strict=True)]
    solves = sum(solve_time(rows, width) if grid else 2 * rows * width**2 for rows, width in blocks)
    return sums + solves + 2.5e5 * len(cells.shape)


def _imputing_time(cells: Cells, family: Family) -> float:
    """That of the steps which gain as much as one alternating sweep. They gain less, the less of a slice is known."""
    if not _has_room_to_impute(cells):
        return inf
    # On very few cells any model has local minima, and only CP gets surplus components when it imputes.
    if cells.count < _FEW_CELLS and not family.can_diverge:
        return inf
    # Where a slice has a share q as many parameters as cells, its system is (1 - sqrt q)^2 of the shared one at worst.
    load = min(family.dimension / cells.count, 1)
    size = prod(cells.shape)
    known = cells.count / size * _evenness_of_weights(cells) * (1 - load**0.5) ** 2
    if not known:
        return inf
    longest = int(np.argmax(family.shape))
    width = family.widths[longest]
    products = size * (0.6 + 0.08 * width * (1 + width / family.shape[longest]))
    rows = 4 * int(np.dot(family.shape, family.widths))
    step = products * (1 if size <= SMALL else 1.5) + rows + 7e4 * len(cells.shape)
    return _STEPS * step / known**0.5


def _evenness_of_weights(cells: Cells) -> float:
    """The mean weight over the largest."""
    if cells.weights is None:
        return 1.0
    weights = cells.sample(10_000).weights
    return 0.0 if weights is None or not len(weights) else float(weights.mean() / weights.max())


def _has_room_to_impute(cells: Cells) -> bool:
    """Shards and arrays on a device are never copied."""
    if isinstance(cells, CellList):
        return _has_room_for_grid(cells)
    if not isinstance(cells, GappyArray) or on_device(cells.values):
        return False
    return _IMPUTED_BYTES * prod(cells.shape) <= max(cells.values.nbytes, _COPY_BYTES)


def _has_room_for_grid(cells: CellList) -> bool:
    needed = 8 * prod(cells.shape) * (1 + (cells.weights is not None))
    return needed <= max(16 * len(cells.shape) * cells.count, 2 * _FREE_BYTES)
