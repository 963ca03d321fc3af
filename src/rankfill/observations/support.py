"""Which cells the observed ones say anything about."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.models import Family
from rankfill.observations.cells import Cells, GappyArray, Where, extent, listed, merged_coords
from rankfill.observations.grid import Grid


@dataclass(frozen=True, eq=False)
class Support:
    """An observed cell links its slices. A gap is supported if all its slices are in one linked group."""

    shape: Shape  # the data's; the modes below may merge its leading axes
    counts: Sequence[Array]  # for each mode, the observed cells in each slice
    groups: Sequence[Array]  # for each mode, each slice's group; -1 for an empty slice
    group_count: int

    @property
    def empty(self) -> list[Array]:
        return [np.flatnonzero(groups < 0) for groups in self.groups]

    @cached_property
    def used(self) -> list[Array]:
        return list(map(np.flatnonzero, self.counts))

    @property
    def observed(self) -> int:
        return int(self.counts[0].sum())

    @property
    def is_whole(self) -> bool:
        return self.group_count == 1 and not any(map(len, self.empty))

    @property
    def size(self) -> int:
        """The number of supported cells, observed ones included."""
        sizes = [np.unique(groups[groups >= 0], return_counts=True)[1].tolist() for groups in self.groups]
        return sum(map(prod, zip(*sizes, strict=True)))

    def along(self, ordered: Sequence[int]) -> "Support":
        """The support if neighbours along some axes are alike, which links all slices and fills the empty ones."""
        groups = [np.where((counts > 0) | (mode in ordered), 0, -1) for mode, counts in enumerate(self.counts)]
        return replace(self, groups=groups, group_count=1) if ordered else self

    def skeleton(self) -> Array:
        """The coordinates of one cell for each slice in use. These few cells link the same groups."""
        firsts = []
        for groups, used in zip(self.groups, self.used, strict=True):
            names, first = np.unique(groups[used], return_index=True)
            firsts.append(used[first])
        cells = []
        for mode, used in enumerate(self.used):
            cells.append(np.column_stack(firsts)[names.searchsorted(self.groups[mode][used])])
            cells[-1][:, mode] = used
        return np.concatenate(cells)

    def covers(self, where: Where) -> Array:
        if not isinstance(where, tuple):
            return self._covers(tuple(merged_coords(where, self.shape, len(self.groups)).T))
        if len(self.groups) == len(self.shape):
            return self._covers(np.ogrid[where])
        return self.covers(listed(where)).reshape(extent(where))

    def grid(self) -> Array:
        """Whether each cell of the whole shape is supported."""
        return self._covers(np.indices(tuple(map(len, self.groups)), sparse=True)).reshape(self.shape)

    def _covers(self, index: Sequence[Array]) -> Array:
        first, *others = (groups[at] for groups, at in zip(self.groups, index, strict=True))
        covered: Array = first >= 0
        for groups in others:
            covered = covered & (groups == first)
        return covered


def slice_counts(cells: Cells) -> list[Array]:
    if isinstance(cells, GappyArray):
        return list(Grid(cells).slice_counts)
    return [np.bincount(at.astype(np.intp), minlength=n) for at, n in zip(cells.coords.T, cells.shape, strict=True)]


def shortfalls(family: Family, counts: Sequence[Array]) -> list[Array]:
    """For each mode, how many fewer cells than parameters each slice has."""
    needed = [np.zeros(len(count), int) for count in counts]
    for mode, need in enumerate(needed):
        for part in family.parts(mode):
            need[part.slices] = part.columns.stop - part.columns.start
    return [np.maximum(need - count, 0) for need, count in zip(needed, counts, strict=True)]


def find_support(cells: Cells, counts: Sequence[Array]) -> Support:
    # Two slices whose cells add up to more than one holds must share a fibre. If a whole mode is linked, all are.
    size = prod(cells.shape)
    if any(count.any() and int(count.max() + count[count > 0].min()) * len(count) > size for count in counts):
        return _one_group(cells.shape, counts)
    longest = max(cells.shape)  # its slices need no links of their own, once the others are linked
    pieces = cells.pattern().pieces(max(2 * (sum(cells.shape) - longest) + longest // 8, 4096))
    return linked_by((piece.coords for piece in pieces), cells.shape, counts)


def linked_by(pieces: Iterable[Array], shape: Shape, counts: Sequence[Array]) -> Support:
    """The support, from as few of the pieces of coordinates as settle it."""
    offsets = np.cumsum([0, *shape])
    roots = np.arange(offsets[-1])
    for coords in pieces:
        roots = _link(roots, coords.T + offsets[:-1, None])
        # Once the slices of all modes but one are linked, those of the last one can only join them.
        found = [roots[offset + np.flatnonzero(count)] for offset, count in zip(offsets, counts, strict=False)]
        uniform = [part[0] for part in found if (part == part[0]).all()]
        if len(uniform) >= len(counts) - 1 and len(set(uniform)) == 1:
            return _one_group(shape, counts)
    groups = np.where(np.concatenate(counts) > 0, roots, -1)
    return Support(shape, counts, np.split(groups, offsets[1:-1]), len(np.unique(groups[groups >= 0])))


def _one_group(shape: Shape, counts: Sequence[Array]) -> Support:
    return Support(shape, counts, [np.where(count > 0, 0, -1) for count in counts], 1)


def _link(roots: Array, links: Array) -> Array:
    """Merge the groups of the slices in each column of `links`, by hooking each root to a lower one."""
    while links.size:
        links = roots[links]
        lowest = links.min(axis=0)
        apart = links.max(axis=0) > lowest
        links, lowest = links[:, apart], lowest[apart]
        for row in links:
            np.minimum.at(roots, row, lowest)
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
    return roots
