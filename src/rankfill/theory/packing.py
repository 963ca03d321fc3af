"""Condition B: a search for enough constraints that crowd no set of slices.

An allowance never falls as its set grows, so checking each set of slices checks each subset of the constraints.
"""

from functools import cached_property

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.theory.counts import Counts
from rankfill.theory.limits import MOST_SLICES, Budget, refuse


class Packing:
    def __init__(self, cells: Array, counts: Counts, budget: Budget) -> None:
        self._cells, self._counts, self._budget = cells, counts, budget
        self.needs_search = 0 < counts.needed <= len(cells) - counts.base_size  # or else all bases fare alike

    def exists(self, supports: Array) -> bool:
        """Whether enough of the constraints, each a row that marks its cells, pass together."""
        if not self.needs_search:
            return self._counts.needed <= 0
        room = self._room
        spans, kinds = np.unique(np.bitwise_or.reduce(supports * self._touched, axis=1), return_inverse=True)
        self._budget.spend(2 * len(spans) * len(room), steps=2)
        sets = np.arange(len(room))
        inside = np.array([sets & span == span for span in spans])
        pending = [(room, kinds, self._counts.needed)]
        while pending:
            room, left, needed = pending.pop()
            if not self._might_fit(inside[left], room, needed):
                continue
            for place, kind in enumerate(left):
                self._budget.spend(len(room))
                if (rest := room - inside[kind]).min() < 0:
                    continue
                if not self._counts.is_matroid:  # in a matroid, the greedy choice is never wrong
                    pending.append((room, left[place:][left[place:] != kind], needed))
                room, needed = rest, needed - 1
                if needed == 0:
                    return True
        return False

    def _might_fit(self, inside: Array, room: Array, needed: int) -> bool:
        """Bound how many constraints fit, by charging those in the most crowded set no more than its room."""
        while len(inside) >= needed:
            self._budget.spend(inside.size)
            excess = inside.sum(axis=0, dtype=room.dtype) - room
            if excess[crowded := excess.argmax()] <= 0:
                return True
            inside, needed = inside[~inside[:, crowded]], needed - int(room[crowded])
        return False

    @cached_property
    def _touched(self) -> Array:
        return self._counts.touched(self._cells)

    @cached_property
    def _room(self) -> Array:
        """For every set of slices, how many constraints it may hold."""
        if (slices := sum(self._counts.sizes)) > MOST_SLICES:
            refuse(f"Condition B would count {slices:,} slices, and the limit is {MOST_SLICES}")
        self._budget.spend(50 << slices)
        return self._counts.allowance(np.arange(1 << slices)).clip(0, self._counts.needed).astype(np.int16)
