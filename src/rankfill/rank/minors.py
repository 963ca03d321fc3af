"""Lower bounds on a rank that assume nothing: submatrices of a flattening in which every cell is observed."""

from collections.abc import Sequence
from math import prod

import numpy as np
from scipy.sparse import csc_array

from rankfill.compute.arrays import Array
from rankfill.models import Family, Model
from rankfill.models.tt import TrainFamily
from rankfill.models.tucker import TuckerFamily

_TRIES = 64
_LONGEST_SIDE = 1 << 62


def ranks_shown_by_minors(family: Family, completion: Model, coords: Array, cut: float) -> Array:
    """For each component of a Tucker or tensor-train rank, the most that an observed submatrix shows.

    `completion` stands for the values at the observed `coords`. `cut` is relative to their root mean square.
    """
    order = len(family.shape)
    if isinstance(family, TrainFamily):
        sides = [list(range(bond)) for bond in range(1, order)]
    elif isinstance(family, TuckerFamily):
        sides = [[mode] for mode in range(bool(family.whole), order)]
    else:
        return np.zeros_like(family.rank)
    if prod(family.shape) > _LONGEST_SIDE:
        return np.zeros_like(family.rank)
    values = completion.predict(coords)
    least = cut * float(np.sqrt(np.mean(values**2)))
    shown = []
    for side, rank in zip(sides, family.rank, strict=True):
        columns = _fibre_numbers(coords, side, family.shape)
        rows = _fibre_numbers(coords, [mode for mode in range(order) if mode not in side], family.shape)
        if rows.max() < columns.max():
            rows, columns = columns, rows
        cells = csc_array((np.arange(1, len(values) + 1), (rows, columns)))
        shown.append(_largest_minor(cells, values, rank, least))
    return np.array(shown)


def _fibre_numbers(coords: Array, modes: Sequence[int], shape: Sequence[int]) -> Array:
    keys = np.ravel_multi_index(tuple(coords.T[modes]), [shape[mode] for mode in modes])
    return np.unique(keys, return_inverse=True)[1]


def _largest_minor(cells: csc_array, values: Array, wanted: int, least: float) -> int:
    """Grow sets of columns, each by the column that shares most rows with it. `cells` numbers the values from 1."""
    by_row = cells.tocsr()
    best = 0
    for first in np.argsort(-np.diff(cells.indptr), kind="stable")[:_TRIES]:
        columns = [first]
        part = by_row[cells.indices[cells.indptr[first] : cells.indptr[first + 1]]]
        while part.shape[0] >= len(columns):
            minor = values[part[:, columns].toarray() - 1]
            best = max(best, int(np.linalg.matrix_rank(minor, least * minor.size**0.5)))
            if best >= wanted:
                return best
            if len(columns) == min(wanted, cells.shape[1]):
                break
            shared = np.bincount(part.indices, minlength=cells.shape[1])
            shared[columns] = -1
            columns.append(shared.argmax())
            part = part[np.flatnonzero(part[:, columns[-1:]].toarray())]
    return best
