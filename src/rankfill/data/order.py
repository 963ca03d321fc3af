"""Evidence that the order of an axis means something, and the length of its seasons."""

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.dimensions import Dimension
from rankfill.data.fibres import Fibres
from rankfill.observations.cells import CellList

CLEAR = 3.5  # standard errors; one unordered axis in a few thousand reaches it

_RUNS, _RUN = 16, 32  # a long axis is judged on some runs of neighbouring slices
_FIBRES = 2000
_LAGS = 12  # days of a week and months of a year recur within it
_LAG_PRICE = 0.5  # for trying so many
_CYCLES = 86_400, 7 * 86_400, 365.25 * 86_400  # seconds
_SEASON_FIBRES = 24
_LEAST_CYCLES = 4
_LEAST_RECURRENCE = 0.1  # for a period that no calendar vouches for


def order_evidence(cells: CellList, axis: int, dimension: Dimension) -> float:
    """By how many standard errors slices at some short distance are more alike than others. Values are scores."""
    picked = np.arange(dimension.size if dimension.size <= _RUNS * _RUN else 0)
    if not len(picked):
        picked = (np.linspace(0, dimension.size - _RUN, _RUNS).astype(int)[:, None] + np.arange(_RUN)).ravel()
    slices = picked if dimension.coordinates is None and dimension.series is None else dimension.order[picked]
    apart, known = _distances(_without_sort_key(_table(cells, axis, slices)))
    scores = [0.0]
    for lag in range(1, min(len(picked), _LAGS + 1)):
        pairs = np.diagonal(apart, lag)[np.diagonal(known, lag) & (picked[lag:] - picked[:-lag] == lag)]
        if len(pairs) >= 4:
            scores.append(-pairs.sum() / (apart[known].std() + 1e-4) / len(pairs) ** 0.5 - _LAG_PRICE * (lag > 1))
    return float(max(scores))


def _table(cells: CellList, axis: int, slices: Array, most: int = _FIBRES) -> Array:
    """A row for each of some slices, and a column for each of the fullest fibres. Gaps are NaN."""
    cells = cells.select(np.isin(cells.coords[:, axis], slices))
    labels = np.zeros(cells.count, np.int64)
    for other, size in enumerate(cells.shape):
        if other != axis:
            labels = labels * size + cells.coords[:, other]
    _, columns, counts = np.unique(labels, return_inverse=True, return_counts=True)
    places = np.argsort(np.argsort(-counts, kind="stable"))[columns]
    sorter = np.argsort(slices)
    rows = sorter[slices.searchsorted(cells.coords[:, axis], sorter=sorter)]
    table = np.full((len(slices), min(len(counts), most)), np.nan, np.float32)
    table[rows[places < most], places[places < most]] = cells.values[places < most]
    return table


def _without_sort_key(table: Array) -> Array:
    """If one column of several only rises or falls, the rows were sorted by it. What follows from it shows no order."""
    if table.shape[1] < 2 or len(table) < _RUN:
        return table
    seen = ~np.isnan(table)
    only_rises = ((table >= np.fmax.accumulate(table)) | ~seen).all(axis=0)
    only_falls = ((table <= np.fmin.accumulate(table)) | ~seen).all(axis=0)
    keys = np.flatnonzero((only_rises != only_falls) & (2 * seen.sum(axis=0) > len(table)))
    if len(keys) != 1:
        return table
    has_key = seen[:, keys[0]]
    key = np.nan_to_num(table[:, keys[0]])
    design = np.column_stack([np.vander(key, 4), ~has_key])
    residuals = np.delete(table, keys[0], axis=1)
    for column, known in zip(residuals.T, ~np.isnan(residuals.T), strict=True):
        column -= design @ np.linalg.lstsq(design[known], column[known])[0]
    return residuals


def _distances(table: Array) -> tuple[Array, Array]:
    """The log distances between rows, less each row's own, and where they are known."""
    seen = (~np.isnan(table)).astype(np.float32)
    rows = np.nan_to_num(table)
    rows = (rows - rows.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) * seen
    shared = seen @ seen.T
    known = (shared > 0) & ~np.eye(len(rows), dtype=bool)
    if not known.any():
        return shared, known
    squares = rows**2 @ seen.T
    distances = np.maximum(squares + squares.T - 2 * rows @ rows.T, 0) / np.maximum(shared, 1)
    apart = np.log(distances + 1e-3 * distances[known].mean() + 1e-30) * known
    for _ in range(3):  # a slice that is far from all others says nothing about order
        own = apart.sum(axis=1) / np.maximum(known.sum(axis=1), 1)
        apart -= (own[:, None] + own - own.mean()) * known
    return apart, known


def roughness(cells: CellList, axis: int, dimension: Dimension) -> float:
    """The mean size of the steps between neighbours."""
    fibres = Fibres(cells, axis, dimension)
    steps = np.abs(np.diff(fibres.cells.values))[np.diff(fibres.labels) == 0]
    return float(steps.mean()) if len(steps) else np.inf


def season(cells: CellList, axis: int, dimension: Dimension, is_dated: bool) -> int | None:
    """The period, in steps, after which the values clearly recur: a day, a week, a year, or the spectrum's peak."""
    length = int(dimension.lattice.max()) + 1
    if length < _LEAST_CYCLES * 4 or dimension.series is not None:
        return None
    series = np.full((length, min(cells.count, _SEASON_FIBRES)), np.nan)
    table = _table(cells, axis, np.arange(dimension.size), _SEASON_FIBRES)
    series = series[:, : table.shape[1]]
    series[dimension.lattice] = table
    for column in series.T:
        known = np.flatnonzero(~np.isnan(column))
        column[:] = np.interp(np.arange(length), known, column[known])
    named = [round(cycle / dimension.step) for cycle in _CYCLES if is_dated]
    best, strongest = None, 0.0
    for period in (*named, round(_peak_period(series)), _echo_period(series)):
        if 4 <= period <= length / _LEAST_CYCLES:
            strength = _recurrence(series, period) - CLEAR / length**0.5
            if strength > strongest + (0 if period in named else _LEAST_RECURRENCE):
                best, strongest = period, 1.2 * strength  # the calendar and the shorter season come first
    return best


def _peak_period(series: Array) -> float:
    """That of the wave that stands highest over its surroundings."""
    from scipy.ndimage import median_filter

    steps = np.diff(series, axis=0)
    size = 4 * len(steps)
    power = np.sum(np.abs(np.fft.rfft(steps - steps.mean(axis=0), size, axis=0)) ** 2, axis=1)
    waves = np.arange(len(power))
    surroundings = np.repeat(median_filter(power[::4], 31), 4)[: len(power)]
    is_peak = (power > (7 + np.log2(len(steps))) * surroundings) & (waves >= 4 * _LEAST_CYCLES)
    return size / waves[np.argmax(is_peak * power / (waves + 1))] if is_peak.any() else 0


def _echo_period(series: Array) -> int:
    """The first lag at which the steps recur about as well as at any. A season of sharp features has no one wave."""
    steps = np.diff(series, axis=0)
    power = np.sum(np.abs(np.fft.rfft(steps - steps.mean(axis=0), 2 * len(steps), axis=0)) ** 2, axis=1)
    echoes = np.fft.irfft(power)[4 : len(series) // _LEAST_CYCLES + 1]
    return 4 + int(np.argmax(echoes >= 0.8 * echoes.max()))


def _recurrence(series: Array, period: int) -> float:
    """The correlation a period apart, of what a moving average over one period leaves."""
    from scipy.ndimage import uniform_filter1d

    rest = series - uniform_filter1d(series, period, axis=0)
    rest -= rest.mean(axis=0)
    return float(np.mean(np.sum(rest[period:] * rest[:-period], axis=0) / (np.sum(rest**2, axis=0) + 1e-30)))
