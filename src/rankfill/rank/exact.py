"""The Jacobian at a random point modulo a prime.

Its rank can only be lower than the generic one, and the chance of that is at most the degree of a minor over the prime.
"""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.models import Family
from rankfill.models.jacobian import Jacobian
from rankfill.models.tucker import TuckerFamily

PRIME = 2**61 - 1
MOST_PARAMETERS = 1600  # about a second


def parameter_count(family: Family) -> int:
    blocks = sum(map(prod, zip(family.shape, family.widths, strict=True)))
    return blocks + isinstance(family, TuckerFamily) * prod(family.widths)


def random_jacobian(family: Family, coords: Array, rng: np.random.Generator) -> Jacobian:
    shaped = Jacobian(family, family.random(rng), coords)
    return replace(
        shaped, model=shaped.model.with_parameters(shaped.split(_residues(len(shaped.free), rng) * shaped.free))
    )


class Span:
    """The span of the rows of some cells. Only as many rows are eliminated as it takes to reach the others."""

    def __init__(self, family: Family, coords: Array, rng: np.random.Generator) -> None:
        self._jacobian = random_jacobian(family, coords, rng)
        size, chosen = len(self._jacobian.free), _spread_cells(family, coords, rng)
        while True:
            kernel, nullity = _matrix(replace(self._jacobian, coords=coords[chosen])).nullspace()
            mixture = type(kernel)(size, 1, _residues(size, rng).tolist(), PRIME)
            self._flex = np.array(list(map(int, (kernel * mixture).entries())), object)
            self.rank: int = size - nullity
            if self.rank == family.dimension or len(chosen) == len(coords):
                break
            if not len(outside := np.flatnonzero(~self.holds(coords))):
                break
            chosen = np.append(chosen, outside[_spread_cells(family, coords[outside], rng)])

    def holds(self, coords: Array) -> Array:
        """A cell's row is in the span if a random step that moves none of the span's cells does not move it."""
        return (replace(self._jacobian, coords=coords).times(self._flex) % PRIME == 0).astype(bool)


def greedy_basis(jacobian: Jacobian) -> Array:
    """The positions of the cells that are independent of those before them."""
    echelon, rank = _matrix(jacobian).transpose().rref()
    pivots, column = [], 0
    for row in range(rank):
        while echelon[row, column] == 0:
            column += 1
        pivots.append(column)
    return np.array(pivots, int)


def _spread_cells(family: Family, coords: Array, rng: np.random.Generator) -> Array:
    """The positions of a few more cells in each slice than it has parameters, and of some for the core."""
    shuffled = rng.permutation(len(coords))
    chosen = np.zeros(len(coords), bool)
    chosen[shuffled[: isinstance(family, TuckerFamily) * prod(family.widths)]] = True
    for at, width in zip(coords.T, family.widths, strict=True):
        rest = shuffled[~chosen[shuffled]]
        rest = rest[np.argsort(at[rest], kind="stable")]
        chosen[rest[np.arange(len(rest)) - at[rest].searchsorted(at[rest]) <= width]] = True
    return np.flatnonzero(chosen)


def _matrix(jacobian: Jacobian) -> Any:
    from flint import nmod_mat

    matrix, (columns, values) = nmod_mat(len(jacobian.coords), len(jacobian.free), PRIME), jacobian.entries()
    for row, items in enumerate(map(zip, columns.tolist(), (values % PRIME).tolist())):
        for column, value in items:
            matrix[row, column] = value
    return matrix


def _residues(count: int, rng: np.random.Generator) -> Array:
    return rng.integers(PRIME, size=count).astype(object)
