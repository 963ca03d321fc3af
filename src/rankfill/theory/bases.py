"""Condition A: the bases of a pattern, and the constraints that a base leaves.

A base fills every place in the quotas with a different cell of that slice. For Tucker a cell lies in several
slices, and by Hall's theorem such a matching exists just when no box holds more base cells than its slices' quotas.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from rankfill.compute.arrays import Array, Shape
from rankfill.observations.entries import cell_name, checked_coords
from rankfill.theory.counts import Counts
from rankfill.theory.limits import Budget


class Bases:
    """A base is given by its rows of `cells`, rising. Iteration starts with the base of the earliest rows."""

    def __init__(self, cells: Array, counts: Counts, budget: Budget) -> None:
        self.cells, self.counts, self.budget = cells, counts, budget
        self._slices = np.unique(cells[:, len(counts.leading) :], axis=0, return_inverse=True)[1]

    def __iter__(self) -> Iterator[Array]:
        pending = [(np.arange(len(self.cells)), 0)]
        while pending:
            pool, settled = pending.pop()
            if (base := self._first_within(pool)) is not None:
                yield base
                # Every other base agrees with this one up to some cell, and lacks that cell.
                pending += [(np.append(base[:k], pool[pool > base[k]]), k) for k in range(settled, len(base))]

    def checked(self, given: ArrayLike, shape: Shape) -> Array:
        """The base whose cells a user lists."""
        rows = {cell: row for row, cell in enumerate(map(cell_name, self.cells))}
        names = list(map(cell_name, checked_coords(given, shape)))
        if gap := next((name for name in names if name not in rows), None):
            raise ValueError(f"base lists the cell {gap}, which is not observed.")
        base = self._first_within(np.unique([rows[name] for name in names]))
        if base is None or len(base) != len(names):
            shares = (
                f"{cells} for each of slices {slices[0]} to {slices[-1]} of axis {axis % len(shape)}"
                for axis, slices, cells in self.counts.quotas
            )
            raise ValueError(
                f"base does not meet Condition A: it must list {self.counts.base_size} different cells, "
                f"{' and '.join(shares)}."
            )
        return base

    def constraints(self, base: Array) -> tuple[Array, Array]:
        """The other cells, slice by slice, and a row for each that marks it and the base cells of its slice."""
        in_base = np.zeros(len(self.cells), bool)
        in_base[base] = True
        by_slice = np.argsort(self._slices, kind="stable")
        others = by_slice[~in_base[by_slice]]
        supports = in_base & (self._slices[others, None] == self._slices)
        supports[np.arange(len(others)), others] = True
        self.budget.spend(10 * supports.size)
        return others, supports

    def _first_within(self, pool: Array) -> Array | None:
        """Bases form a matroid, so the one with the least sum of rows is also the earliest."""
        self.budget.spend()
        if len(pool) < self.counts.base_size:
            return None
        fits = np.vstack(
            [self.cells[pool, axis] == np.repeat(slices, cells)[:, None] for axis, slices, cells in self.counts.quotas]
        )
        self.budget.spend(fits.size * (10 + max(quota.cells for quota in self.counts.quotas)))
        try:
            return np.sort(pool[linear_sum_assignment(np.where(fits, pool, np.inf))[1]])
        except ValueError:  # no assignment has a finite cost
            return None
