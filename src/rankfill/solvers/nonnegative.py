"""Least-squares updates that keep parameters from being negative."""

from collections.abc import Sequence

import numpy as np

from rankfill.compute.arrays import Array, mode_products

_PASSES = 3
_CORE_STEPS = 12


def descend_columns(rows: Array, system: Array, right: Array, passes: int = 1) -> Array:
    """New rows x >= 0 that lower (x - rows) system (x - rows)' / 2 - (x - rows) right'.

    Each column in turn moves to its own minimum: Cichocki and Phan's hierarchical alternating least squares.
    `system` is one matrix for all rows, or one for each.
    """
    columns = np.array(rows.T, order="C")
    if system.ndim == 2:
        diagonal = system.diagonal()[:, None]
        targets = (right + rows @ system).T / diagonal
        couplings = system / diagonal
        np.fill_diagonal(couplings, 0)
        for _ in range(passes):
            for column, target, coupling in zip(columns, targets, couplings, strict=True):
                np.maximum(target - coupling @ columns, 0, out=column)
        return np.ascontiguousarray(columns.T)
    slopes = np.array(right.T, order="C")
    couplings = np.ascontiguousarray(system.transpose(1, 2, 0))
    for _ in range(passes):
        for k, column in enumerate(columns):
            step = np.maximum(slopes[k] / couplings[k, k], -column)
            column += step
            slopes -= couplings[k] * step
    return np.ascontiguousarray(columns.T)


def solve_rows(rows: Array, systems: Array, right: Array) -> Array:
    """As `descend_columns`, with a system for each row, but exact once the columns have shown where the zeros are."""
    moved = descend_columns(rows, systems, right, _PASSES)
    free = moved > 0
    slopes = right - np.einsum("sij,sj->si", systems, moved - rows)
    reduced = np.where(free[:, :, None] & free[:, None, :], systems, np.eye(rows.shape[1], dtype=rows.dtype))
    step = np.linalg.solve(reduced, (slopes * free)[:, :, None])[:, :, 0]
    # Newton's step on the free columns goes as far as the first of them to reach zero.
    overshoot = np.max(-step / np.where(free, moved, 1), axis=1, keepdims=True, initial=1)
    return np.maximum(moved + step / overshoot, 0)


def descend_core(core: Array, moments: Sequence[Array], right: Array) -> Array:
    """As `descend_columns`, for a Tucker core, whose system is the Kronecker product of non-negative `moments`.

    These are accelerated projected gradient steps. The system's row sums bound it from above, and give their length.
    """
    bound = mode_products(np.ones(core.shape), moments) + 1e-30
    target = right + mode_products(core, moments)
    last = ahead = core
    for step in range(_CORE_STEPS):
        new = np.maximum(ahead + (target - mode_products(ahead, moments)) / bound, 0)
        ahead = new + step / (step + 3) * (new - last)
        last = new
    return last
