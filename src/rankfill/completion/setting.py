"""What is known before any method is tried: the user's wishes, and what the data shows of itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np

from rankfill.completion.gaps import GapShapes
from rankfill.completion.order import ordered_axes, spikes
from rankfill.completion.survey import Survey, survey
from rankfill.compute.arrays import Array, margins
from rankfill.models import Family
from rankfill.models.covariances import is_short
from rankfill.observations.cells import CellList, Cells, GappyArray
from rankfill.observations.support import Support
from rankfill.solvers.engine import Engine
from rankfill.tuning.ranks import Ladder

LARGEST_GRID = 50_000_000
BLENDED = "gaussian", "bayesian"  # the models that only `complete` has

_SPARSEST_GRID = 25  # cells for each observed one
_SMALL_GRID = 20_000
_WORK = 1000  # products in one change of basis, for each observed cell
_ANY_WORK = 2e8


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

    def bounds_over(self, lowest: Array) -> tuple[Array, Array]:
        """The bounds, with zero as the lower one where none is given and the `lowest` value is not negative."""
        lower, upper = (np.full((1,) * lowest.ndim, np.nan) if bound is None else bound for bound in self.bounds)
        upper = np.where(np.isnan(upper), np.inf, upper)
        return np.where(np.isnan(lower), np.where((lowest >= 0) & (upper.min() > 0), 0, -np.inf), lower), upper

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
        found = survey(cells, wishes.variables, wishes.seed)
        if wishes.limits and np.any(wishes.limits[0] <= 0):
            found = found.allowing_negatives(wishes.limits[0] <= 0)
        support = Engine(cells, wishes.ladders[0].at(1).shape, 1).support
        setting = cls(wishes, cells, found, found.suspects, support)
        setting = setting._on_grid(cells.as_array()) if is_grid else setting
        if wishes.model == "gaussian" and not setting.is_gaussian:
            raise ValueError(
                "model='gaussian' needs a grid that is not too large or sparse, with at most one long axis that is not "
                "ordered. Try 'bayesian'."
            )
        return replace(setting, suspects=_lone(setting.suspects, support))

    def _on_grid(self, cells: GappyArray) -> Self:
        wishes, support, size = self.wishes, self.support, cells.values.size
        scaled = cells.mapped(lambda values, box: self.survey.robust.forward(values, box).clip(-1e6, 1e6), "f4").values
        ordered = wishes.ordered
        if ordered is None:
            ordered = tuple(sorted({*ordered_axes(scaled.clip(-4, 4)), *wishes.dated}))
        doubted = spikes(scaled, ordered)
        doubted[*self.suspects.coords.T] = True
        short = {n: length for n, length in enumerate(cells.shape) if is_short(length, size // length)}
        long = [n for n in range(len(cells.shape)) if n not in ordered and n not in short]
        # With no order to use, it gains too little on a large sparse grid to be worth a pass over every gap.
        is_dear = not (ordered or wishes.model) and size * sum(short.values()) > max(_WORK * cells.count, _ANY_WORK)
        if is_gaussian := wishes.allow("gaussian") and len(long) <= 1 and not is_dear:
            support = support.along([n for n in ordered if n != wishes.variables])
        seen, informed = cells.seen(), None
        if wishes.limits and is_gaussian and support.group_count == 1:  # a known limit says something of its slices
            informed = ~seen & ~(np.isnan(wishes.limits[0]) & np.isnan(wishes.limits[1]))
            groups = [np.where(count > 0, 0, own) for count, own in zip(margins(informed), support.groups, strict=True)]
            support = replace(support, groups=groups)
        wanted, unseen = ~seen if support.is_whole else ~seen & support.grid(), 0
        if wishes.dated and not wishes.fill_unseen and len(wishes.dated) < seen.ndim - 1:
            never = ~seen.any(axis=wishes.dated, keepdims=True) & wanted.any(axis=wishes.dated, keepdims=True)
            wanted, unseen = wanted & ~never, int(never.sum())
        suspects, shapes = replace(cells, hidden=~doubted).as_list(), GapShapes.of(seen, wanted, informed)
        return type(self)(wishes, cells, self.survey, suspects, support, ordered, shapes, is_gaussian, unseen)


def _lone(suspects: CellList, support: Support) -> CellList:
    """Where half of a slice is strange, it is the slice that is strange and not its cells."""
    merged, lone = suspects.merged(tuple(map(len, support.counts))), np.ones(suspects.count, bool)
    for at, counts in zip(merged.coords.T, support.counts, strict=True):
        lone &= 2 * np.bincount(at, minlength=len(counts))[at] < counts[at]
    return suspects.select(lone)
