"""What is known before any method is tried: the user's wishes, and what the data shows of itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from rankfill.completion.gaps import GapShapes
from rankfill.completion.order import ordered_axes
from rankfill.completion.survey import Survey, survey
from rankfill.compute.arrays import Array
from rankfill.models import Family
from rankfill.models.kronecker import is_short
from rankfill.observations.cells import CellList, Cells, GappyArray
from rankfill.observations.support import Support
from rankfill.solvers.engine import Engine
from rankfill.tuning.ranks import Ladder

LARGEST_GRID = 50_000_000
BLENDED = "gaussian", "bayesian"  # the models that only `complete` has

_SPARSEST_GRID = 25  # cells for each observed one
_SMALL_GRID = 20_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Wishes:
    ladders: Sequence[Ladder]
    pinned: Sequence[Family] | None = None
    model: str | None = None  # the only method to try
    ordered: tuple[int, ...] | None = None
    dated: tuple[int, ...] = ()  # the axes whose labels are times
    variables: int | None = None  # the axis whose labels name variables
    bounds: tuple[Array | None, Array | None] = (None, None)
    missingness: str = "auto"
    limits: tuple[Array, ...] = ()  # if known: gaps lie below the first, or above the second; NaN for no limit
    fill_unseen: bool = False
    quick: bool = False
    seed: int = 0

    def allow(self, method: str) -> bool:
        return self.model in (None, method)


@dataclass(frozen=True, eq=False)
class Setting:
    wishes: Wishes
    cells: Cells  # in the form that suits the methods
    survey: Survey
    suspects: CellList  # held back until the methods have had their say
    support: Support
    ordered: tuple[int, ...] = ()
    shapes: GapShapes | None = None  # None where the shape is too large to look at every gap
    is_gaussian: bool = False  # whether the Gaussian model applies
    unseen: int = 0  # places that are left empty, as they are never observed in time

    @classmethod
    def of(cls, cells: Cells, wishes: Wishes) -> Self:
        size = prod(cells.shape)
        if is_grid := size <= min(max(_SPARSEST_GRID * cells.count, _SMALL_GRID), LARGEST_GRID):
            cells = cells.as_array().plain(np.float32 if cells.values.dtype == np.float32 else float)
        found, support = (
            survey(cells, wishes.variables, wishes.seed),
            Engine(cells, wishes.ladders[0].at(1).shape, 1).support,
        )
        if wishes.limits and np.any(wishes.limits[0] <= 0):
            found = found.allowing_negatives(wishes.limits[0] <= 0)
        suspects = _lone(found.suspects, support)
        if not (is_grid and isinstance(cells, GappyArray)):
            if wishes.model == "gaussian":
                raise ValueError("The data is too large or too sparse for model='gaussian'. Try 'bayesian'.")
            return cls(wishes, cells, found, suspects, support)
        ordered = wishes.ordered
        if ordered is None:
            shown = ordered_axes(cells.mapped(lambda v, box: found.robust.forward(v, box).clip(-4, 4), "f4").values)
            ordered = tuple(sorted({*shown, *wishes.dated} - {wishes.variables}))
        independent = [
            n for n, length in enumerate(cells.shape) if n not in ordered and not is_short(length, size // length)
        ]
        if is_gaussian := wishes.allow("gaussian") and len(independent) <= 1:
            support = support.along(ordered)
        elif wishes.model == "gaussian":
            raise ValueError("model='gaussian' takes at most one long axis that is not ordered. Try 'bayesian'.")
        seen = cells.seen()
        wanted, unseen = ~seen if support.is_whole else ~seen & support.grid(), 0
        if wishes.dated and not wishes.fill_unseen and len(wishes.dated) < seen.ndim - 1:
            never = ~seen.any(axis=wishes.dated, keepdims=True) & wanted.any(axis=wishes.dated, keepdims=True)
            wanted, unseen = wanted & ~never, int(never.sum())
        return cls(wishes, cells, found, suspects, support, ordered, GapShapes.of(seen, wanted), is_gaussian, unseen)


def _lone(suspects: CellList, support: Support) -> CellList:
    """Where half of a slice is strange, it is the slice that is strange and not its cells."""
    merged, lone = suspects.merged(tuple(map(len, support.counts))), np.ones(suspects.count, bool)
    for at, counts in zip(merged.coords.T, support.counts, strict=True):
        lone &= 2 * np.bincount(at, minlength=len(counts))[at] < counts[at]
    return suspects.select(lone)
