"""The compiled loops of the mixture. The last axis of every array runs over the parts, so that they vectorise.

The parts of several chains lie side by side, `size` to a chain.
"""

import numpy as np
from numba import njit

from rankfill.compute.arrays import Array

_FREEDOM = 12.0  # of the Student's t that weighs the parts, so that an odd row does not belong to the widest alone

_compiled = njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "arcp", "nsz", "afn"}, error_model="numpy")


@_compiled  # type: ignore[untyped-decorator]
def _condition(
    row: Array, means: Array, precisions: Array, lost: Array, root: Array, solved: Array, distances: Array, logs: Array
) -> int:
    """Each part's view of one row, whose gaps are NaN. It returns the number of gaps, and lists them in `lost`.

    With P the precision, r the residuals of the observed cells and ``L L' = P[lost, lost]``, it leaves L in `root`
    with its diagonal inverted, and ``t = inverse(L) P[lost, :] r`` in `solved`. The gaps' mean is their part's less
    ``inverse(L') t``. It adds the row's log likelihood to `logs`, but for the determinant of P.
    """
    width, parts = means.shape
    count = 0
    residuals = root[width]
    for p in range(width):
        if np.isnan(row[p]):
            lost[count] = p
            count += 1
        else:
            for k in range(parts):
                residuals[p, k] = row[p] - means[p, k]
    distances[:] = 0
    total = solved[width]
    gap = 0
    for p in range(width):
        is_lost = np.isnan(row[p])
        total[:] = 0
        for q in range(width if is_lost else p):
            if not np.isnan(row[q]):
                for k in range(parts):
                    total[k] += precisions[p, q, k] * residuals[q, k]
        if is_lost:
            for k in range(parts):
                solved[gap, k] = total[k]
            gap += 1
        else:
            for k in range(parts):
                distances[k] += residuals[p, k] * (total[k] + total[k] + precisions[p, p, k] * residuals[p, k])
    determinants = np.ones(parts)
    for p in range(count):
        for q in range(p + 1):
            for k in range(parts):
                total[k] = precisions[lost[p], lost[q], k]
            for r in range(q):
                for k in range(parts):
                    total[k] -= root[p, r, k] * root[q, r, k]
            if q < p:
                for k in range(parts):
                    root[p, q, k] = total[k] * root[q, q, k]
                    solved[p, k] -= root[p, q, k] * solved[q, k]
        for k in range(parts):
            root[p, p, k] = np.float32(1) / np.sqrt(max(total[k], np.float32(1e-6)))
            solved[p, k] *= root[p, p, k]
            distances[k] -= solved[p, k] * solved[p, k]
            determinants[k] *= root[p, p, k]
    for k in range(parts):
        distances[k] = max(distances[k], np.float32(0))
        tail = 0.5 * (_FREEDOM + width - count) * np.log(np.float32(1 + distances[k] / _FREEDOM))
        logs[k] += np.log(determinants[k]) - tail
    return count


@_compiled  # type: ignore[untyped-decorator]
def _weigh(logs: Array, size: int) -> None:
    """Turn log likelihoods into each chain's posterior shares."""
    for first in range(0, len(logs), size):
        own = logs[first : first + size]
        top = own.max()
        for k in range(size):
            own[k] = np.exp(own[k] - top) if own[k] > top - 12 else 0
        own /= own.sum()


@_compiled  # type: ignore[untyped-decorator]
def draw_rows(
    rows: Array, means: Array, precisions: Array, logs: Array, size: int, uniforms: Array, noise: Array
) -> tuple[Array, Array]:
    """For each chain, a draw of every row's part and of its gaps. `logs` has each row's log prior of each part."""
    width, parts = means.shape
    lost = np.empty(width, np.int64)
    root = np.empty((width + 1, width, parts), np.float32)
    solved = np.empty((width + 1, parts), np.float32)
    distances = np.empty(parts, np.float32)
    errors = np.empty(width, np.float32)
    chosen = np.empty((parts // size, len(rows)), np.int64)
    drawn = np.empty((parts // size, len(rows), width), np.float32)
    for i in range(len(rows)):
        count = _condition(rows[i], means, precisions, lost, root, solved, distances, logs[i])
        _weigh(logs[i], size)
        for chain in range(parts // size):
            k = chain * size
            left = uniforms[i, chain] - logs[i, k]
            while left > 0 and k + 1 < (chain + 1) * size:
                k += 1
                left -= logs[i, k]
            chosen[chain, i] = k
            for p in range(width):
                drawn[chain, i, p] = rows[i, p]
            spread = np.sqrt((_FREEDOM + distances[k]) / (_FREEDOM + width - count))
            for p in range(count - 1, -1, -1):
                total = spread * noise[(i + chain * 131) % len(noise), p] - solved[p, k]
                for q in range(p + 1, count):
                    total -= root[q, p, k] * errors[q]
                errors[p] = total * root[p, p, k]
                drawn[chain, i, lost[p]] = means[lost[p], k] + errors[p]
    return chosen, drawn


@_compiled  # type: ignore[untyped-decorator]
def part_sums(chosen: Array, drawn: Array, weights: Array, parts: int) -> tuple[Array, Array]:
    """Each part's weighted sum of its rows, and of their outer products."""
    width = drawn.shape[2]
    sums = np.zeros((parts, width))
    products = np.zeros((parts, width, width))
    for chain in range(len(chosen)):
        for i in range(chosen.shape[1]):
            k = chosen[chain, i]
            for p in range(width):
                weighted = weights[chain, i] * drawn[chain, i, p]
                sums[k, p] += weighted
                for q in range(width):
                    products[k, p, q] += weighted * drawn[chain, i, q]
    return sums, products


@_compiled  # type: ignore[untyped-decorator]
def row_moments(rows: Array, means: Array, precisions: Array, logs: Array, size: int) -> tuple[Array, Array]:
    """The mean and variance of each gap over all chains. It leaves each chain's shares of the parts in `logs`."""
    width, parts = means.shape
    lost = np.empty(width, np.int64)
    root = np.empty((width + 1, width, parts), np.float32)
    solved = np.empty((width + 1, parts), np.float32)
    distances = np.empty(parts, np.float32)
    column = np.empty((width, parts), np.float32)
    fills = np.empty(parts, np.float32)
    squares = np.empty(parts, np.float32)
    centres = rows.copy()
    variances = np.zeros_like(rows)
    for i in range(len(rows)):
        count = _condition(rows[i], means, precisions, lost, root, solved, distances, logs[i])
        _weigh(logs[i], size)
        for p in range(count):  # column p of the inverse of L gives gap p
            for k in range(parts):
                column[p, k] = root[p, p, k]
                fills[k] = means[lost[p], k] - column[p, k] * solved[p, k]
                squares[k] = column[p, k] * column[p, k]
            for q in range(p + 1, count):
                column[q] = 0
                for r in range(p, q):
                    for k in range(parts):
                        column[q, k] -= root[q, r, k] * column[r, k]
                for k in range(parts):
                    column[q, k] *= root[q, q, k]
                    fills[k] -= column[q, k] * solved[q, k]
                    squares[k] += column[q, k] * column[q, k]
            mean = np.float32(0)
            for k in range(parts):
                mean += logs[i, k] * fills[k]
            mean *= size / parts
            variance = np.float32(0)
            for k in range(parts):
                stretch = (np.float32(_FREEDOM) + distances[k]) / np.float32(_FREEDOM + width - count)
                variance += logs[i, k] * (stretch * squares[k] + (fills[k] - mean) ** 2)
            centres[i, lost[p]] = mean
            variances[i, lost[p]] = variance * size / parts
    return centres, variances
