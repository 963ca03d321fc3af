"""What the order of an axis shows: evidence that it means something, and cells that break it."""

import numpy as np

from rankfill.compute.arrays import Array, unfold

CLEAR = 3.5  # standard errors; one unordered axis in a few thousand reaches it

_RUNS, _RUN = 16, 32  # a long axis is judged on some runs of neighbouring slices
_SPIKE = 3  # times the 95th percentile of the steps
_LEAST_SPIKE = 0.25  # for values that vary by about 1
_FIBRES = 8000
_LAGS = 12  # days of a week and months of a year recur within it
_LAG_PRICE = 0.5  # for trying so many


def evidence(values: Array, mode: int) -> float:
    """By how many standard errors slices at some short distance are more alike than others. Gaps are NaN."""
    size = values.shape[mode]
    picked = np.arange(size)
    if size > _RUNS * _RUN:
        picked = (np.linspace(0, size - _RUN, _RUNS).astype(int)[:, None] + np.arange(_RUN)).ravel()
    rows = unfold(values.take(picked, mode), mode)
    if rows.shape[1] > _FIBRES:
        rows = rows[:, np.sort(np.random.default_rng(0).choice(rows.shape[1], _FIBRES, replace=False))]
    seen = (~np.isnan(rows)).astype(np.float32)
    rows = np.nan_to_num(rows).astype(np.float32)
    rows = (rows - rows.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) * seen
    shared, squares = seen @ seen.T, rows**2 @ seen.T
    known = (shared > 0) & ~np.eye(len(rows), dtype=bool)
    if not known.any():
        return 0.0
    distances = np.maximum(squares + squares.T - 2 * rows @ rows.T, 0) / np.maximum(shared, 1)
    apart = np.log(distances + 1e-3 * distances[known].mean() + 1e-30) * known
    for _ in range(3):  # a slice that is far from all others says nothing about order
        own = apart.sum(axis=1) / np.maximum(known.sum(axis=1), 1)
        apart -= (own[:, None] + own - own.mean()) * known
    scores = [0.0]
    for lag in range(1, min(size, _LAGS + 1)):
        pairs = np.diagonal(apart, lag)[np.diagonal(known, lag) & (picked[lag:] - picked[:-lag] == lag)]
        if len(pairs) >= 4:
            scores.append(-pairs.sum() / (apart[known].std() + 1e-4) / len(pairs) ** 0.5 - _LAG_PRICE * (lag > 1))
    return float(max(scores))


def ordered_axes(values: Array) -> tuple[int, ...]:
    return tuple(mode for mode in range(values.ndim) if evidence(values, mode) > CLEAR)


def spikes(values: Array, ordered: tuple[int, ...]) -> Array:
    """The cells that stand far above, or below, their observed neighbours on every ordered axis."""
    found = np.full(values.shape, bool(ordered))
    for mode in ordered:
        fibres = np.moveaxis(values, mode, -1)
        seen = ~np.isnan(fibres)
        steps, counts = np.diff(fibres[seen], prepend=0, append=0), seen.sum(axis=-1).ravel()
        steps[0] = steps[counts.cumsum()] = 0  # between fibres
        heights = np.minimum(np.abs(steps[:-1]), np.abs(steps[1:])) * (steps[:-1] * steps[1:] < 0)
        np.moveaxis(found, mode, -1)[seen] &= heights > max(_SPIKE * np.quantile(np.abs(steps), 0.95), _LEAST_SPIKE)
    return found & ~np.isnan(values)
