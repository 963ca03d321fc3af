"""Which gaps are to be filled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rankfill.compute.arrays import Array, margins
from rankfill.data.problem import Problem
from rankfill.observations.cells import pick
from rankfill.observations.support import Support
from rankfill.solvers.engine import Engine

_STRAY = 0.01  # of the observed cells


@dataclass(frozen=True, eq=False)
class Targets:
    """A gap is filled if observed cells say something of it, and the user has not ruled it out."""

    support: Support
    grid: Array | None = None  # those gaps; None where the shape is too large to look at each
    unseen: Array | None = None  # the places that are left empty, as they are observed at no time
    too_long: int = 0  # gaps that are left empty by `max_gap`

    @classmethod
    def of(cls, problem: Problem, outliers: Array, linked: Sequence[int]) -> Self:
        """Along the `linked` axes, an empty slice is filled from its neighbours."""
        support = _support(problem, linked)
        if not problem.is_grid:
            if problem.options.max_gap is not None or problem.options.max_duration is not None:
                raise ValueError("max_gap needs data that is not far too sparse for a grid. Leave it out.")
            return cls(support)
        options = problem.options
        seen = problem.seen.copy()
        seen[*outliers.T] = True
        wanted = ~seen if support.is_whole else ~seen & support.grid()
        wanted &= _is_asked_for(problem)
        unseen = None
        if options.dated and not options.fill_unseen and len(options.dated) < seen.ndim - 1 and not options.covariates:
            unseen = ~seen.max(axis=options.dated, keepdims=True) & wanted.max(axis=options.dated, keepdims=True)
            wanted &= ~unseen
        return cls._within_max_gap(problem, support, wanted, unseen)

    def of_new(self, problem: Problem) -> Self:
        """New slices are filled where the fitted ones were, but for one that is empty and has no neighbours."""
        axis = problem.new_axis
        assert axis is not None
        is_known = (problem.counts[axis] > 0) | (axis in problem.ordered and axis != problem.options.variables)
        groups = [
            np.where(is_known, 0, -1) if n == axis else np.minimum(own, 0) for n, own in enumerate(self.support.groups)
        ]
        support = Support(problem.shape, problem.counts, groups, 1)
        unseen = self.unseen if self.unseen is not None and self.unseen.shape[axis] == 1 else None
        wanted = ~problem.seen & support.grid() & _is_asked_for(problem)
        return self._within_max_gap(problem, support, wanted if unseen is None else wanted & ~unseen, unseen)

    @classmethod
    def _within_max_gap(cls, problem: Problem, support: Support, wanted: Array, unseen: Array | None) -> Self:
        if problem.options.max_gap is None and problem.options.max_duration is None:
            return cls(support, wanted, unseen)
        coords = np.argwhere(wanted)
        coords = coords[is_too_long(problem, coords)]
        wanted[*coords.T] = False
        return cls(support, wanted, unseen, len(coords))

    @cached_property
    def loose_slices(self) -> list[Array]:
        """For each axis, those that are empty, or share cells only with a few stray others."""
        support = self.support
        sizes = np.bincount(support.groups[0] + 1, support.counts[0], max(own.max() for own in support.groups) + 2)
        sizes[0] = 0
        return [sizes[groups + 1] < _STRAY * support.observed for groups in support.groups]

    def includes(self, coords: Array) -> Array:
        return self.support.covers(coords) if self.grid is None else pick(self.grid, coords)

    def sample(self, most: int, rng: np.random.Generator) -> tuple[Array, int]:
        """Some of the gaps, and the number of all. A list has so few cells that they may pass for gaps."""
        if self.grid is None:
            coords = np.column_stack([rng.choice(used, most) for used in self.support.used])
            return coords[self.support.covers(coords)], self.support.size - self.support.observed
        places = np.flatnonzero(self.grid)
        chosen = places if len(places) <= most else np.sort(rng.choice(places, most, replace=False))
        return np.column_stack(np.unravel_index(chosen, self.grid.shape)), len(places)


def _is_asked_for(problem: Problem) -> Array:
    is_filled = [variable not in problem.options.predictors for variable in range(len(problem.variables.kinds))]
    return problem.variables.per_channel(is_filled, len(problem.shape))


def is_too_long(problem: Problem, coords: Array) -> Array:
    options, axis = problem.options, time_axis(problem)
    if axis is None:
        raise ValueError("max_gap needs an ordered axis, and none was found. Name it with ordered=.")
    if options.max_duration is None:
        return gap_lengths(problem, coords).round() > options.max_gap  # months are uneven steps
    return gap_lengths(problem, coords).round(6) > options.max_duration / problem.dimensions[axis].step


def gap_lengths(problem: Problem, coords: Array) -> Array:
    """Of each gap's run along the time axis, in steps."""
    axis = time_axis(problem)
    assert axis is not None
    fibres, everywhere = problem.fibres(axis), problem.dimensions[axis].positions
    before, after = fibres.around(coords).offsets
    before = np.maximum(before, everywhere.min() - 1 - fibres.positions(coords))
    after = np.minimum(after, everywhere.max() + 1 - fibres.positions(coords))
    return after - before - 1


def time_axis(problem: Problem) -> int | None:
    """The longest dated axis, or else the longest ordered one."""
    return max(problem.ordered, key=lambda axis: (axis in problem.options.dated, problem.shape[axis]), default=None)


def _support(problem: Problem, linked: Sequence[int]) -> Support:
    """Neighbours on an ordered axis, covariates and known limits all say something of an empty slice."""
    options = problem.options
    support = Engine(problem.cells, options.search.merged_shape(problem.shape), 1).support
    if options.keeps_shape and (not options.ordered or len(support.groups) < len(problem.shape)):
        return support
    linked = [axis for axis in linked if axis != options.variables]
    support = support.along([*linked, *options.covariates])
    if options.limits and problem.is_grid and support.group_count == 1:
        has_limit = problem.variables.stretched(~(np.isnan(options.limits[0]) & np.isnan(options.limits[1])))
        counts = margins(~problem.seen & has_limit)
        groups = [np.where(count > 0, 0, own) for count, own in zip(counts, support.groups, strict=True)]
        support = replace(support, groups=groups)
    return support
