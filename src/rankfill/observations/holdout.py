"""Observed cells that are set aside, to measure the error of a fit to the others."""

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.threads import spans
from rankfill.observations.cells import TILE, CellList, Cells, joined
from rankfill.observations.entries import cell_keys

_FOLDS = 8  # each fold holds out one part in this many
_ENOUGH = 1000  # small data takes further folds until this many cells are scored
_MOST = 200_000


def fold_count(count: int, enough: int = _ENOUGH) -> int:
    return min(-(-enough * _FOLDS // count), _FOLDS)


def fold_size(count: int) -> float:
    return min(count / _FOLDS, _MOST)


def held_out(cells: Cells, seed: int, folds: int | None = None, part: float = 1.0) -> list[CellList]:
    """Disjoint random folds, which depend on neither the order of the cells nor their container.

    Each has `part` of the usual size.
    """
    folds = folds or fold_count(cells.count)
    share = part * folds * fold_size(cells.count) / cells.count
    pool = joined([piece.select(_draws(piece, seed) < share) for piece in cells.pieces(4 * TILE)])
    pool = pool.select(np.argsort(_draws(pool, seed)))
    parts = [pool.select(span) for span in spans(0, pool.count, -(-pool.count // folds))]
    return [fold for fold in parts if fold.count < cells.count]


def halves(cells: Cells, seed: int) -> list[Array]:
    """The coordinates of two random halves of the cells."""
    listed = cells.as_list()
    first = _draws(listed, seed + 1) < 0.5
    return [listed.coords[first], listed.coords[~first]]


def _draws(cells: CellList, seed: int) -> Array:
    """A uniform number in [0, 1) for each cell, from the SplitMix64 hash of its position."""
    bits = cell_keys(cells.coords, cells.shape).astype(np.uint64) * 0x9E3779B97F4A7C15
    bits += np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= factor
    return (bits >> 11) / 2.0**53
