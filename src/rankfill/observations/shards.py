"""Checked cells in pieces that Dask holds or reads again. Only a survey of them is known here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array, Box, Shape
from rankfill.compute.cluster import Task, gathered, task
from rankfill.observations.base import Totals
from rankfill.observations.cells import CellList, Cells, GappyArray, extent, joined
from rankfill.observations.entries import cell_keys, cell_name
from rankfill.observations.grid import Grid
from rankfill.observations.support import Support, find_support, linked_by, slice_counts

SAMPLE = 2_000_000  # the most cells that the survey brings back


@dataclass(frozen=True, eq=False)
class Shards:
    """Each piece gives the cells of its box, counted from the box's corner.

    The boxes of arrays tile the shape. Those of lists may overlap, and are whole on all axes but the first.
    """

    shape: Shape
    gridded: bool
    boxes: Sequence[Box]
    pieces: Sequence[Task]
    counts: Sequence[int]  # the observed cells of each piece
    totals: Totals
    has_negatives: bool
    slice_counts: Sequence[Array]
    drawn: CellList  # a uniform sample of the observed cells, in random order

    @classmethod
    def surveyed(
        cls,
        shape: Shape,
        gridded: bool,
        boxes: Sequence[Box],
        pieces: Sequence[Task],
        check: Callable[[Any], object] | None = None,
    ) -> Self:
        """One pass, in which `check` may refuse a piece."""
        sizes = [prod(extent(box)) if gridded else 1 for box in boxes]
        per_size = SAMPLE / sum(sizes)
        works = [partial(_survey, check, per_size * size, seed) for seed, size in enumerate(sizes)]
        found: list[_Survey] = gathered(list(map(on_piece, works, boxes, pieces)))
        totals, counts = Totals(), [np.zeros(size, np.int64) for size in shape]
        rng, rate, drawn = np.random.default_rng(0), min(part.rate for part in found), []
        for box, part in zip(boxes, found, strict=True):
            totals.add(part.totals)
            for count, span, own in zip(counts, box, part.slice_counts, strict=True):
                count[span] += own
            drawn.append(placed(part.drawn.select(rng.random(part.drawn.count) * part.rate < rate), box, shape))
        sample = joined(drawn)
        sample = sample.select(rng.permutation(sample.count))
        has_negatives, sizes = any(part.has_negatives for part in found), [part.totals.count for part in found]
        return cls(shape, gridded, boxes, pieces, sizes, totals, has_negatives, counts, sample)

    @property
    def count(self) -> int:
        return self.totals.count

    def sample(self, most: int) -> CellList:
        return self.drawn.select(slice(most))

    def pattern(self) -> Self:
        return self

    def changed(self, change: Callable[..., Cells], arguments: Sequence[Task]) -> Self:
        """Each piece after `change`, which also takes that piece's argument. The survey stays as it was."""
        inputs = zip(self.boxes, self.pieces, arguments, strict=True)
        return replace(self, pieces=[on_piece(change, *own) for own in inputs])

    def resurveyed(self) -> Self:
        return self.surveyed(self.shape, self.gridded, self.boxes, self.pieces)

    def merged(self, shape: Shape) -> Self:
        if shape == self.shape:
            return self
        lead = len(self.shape) - len(shape) + 1
        if any(extent(box)[1:lead] != self.shape[1:lead] for box in self.boxes):
            raise ValueError(f"split={lead} needs chunks that are whole on the axes 1 to {lead - 1}. Rechunk the data.")
        rows = prod(self.shape[1:lead])
        boxes = [(slice(box[0].start * rows, box[0].stop * rows), *box[lead:]) for box in self.boxes]
        pieces = [task(partial(_merged, extent(box)), piece) for box, piece in zip(boxes, self.pieces, strict=True)]
        return self.surveyed(shape, self.gridded, boxes, pieces)

    def without(self, coords: Array) -> Self:
        pieces = list(self.pieces)
        for k, _, local in self._shared_out(coords):
            pieces[k] = task(partial(_without, local), pieces[k])
        return replace(self, pieces=pieces).resurveyed()

    def at(self, coords: Array) -> Array:
        """The values of some cells, and NaN for gaps. Only the pieces that may hold them are read."""
        values, asked = np.full(len(coords), np.nan), list(self._shared_out(coords))
        found = gathered([task(partial(_values_at, local), self.pieces[k]) for k, _, local in asked])
        for (_, rows, _), own in zip(asked, found, strict=True):
            values[rows] = np.fmax(values[rows], own)
        return values

    def support(self) -> Support:
        def links() -> Iterator[Array]:
            """The sample usually links all slices, which saves a pass."""
            yield from (piece.coords for piece in self.drawn.pieces(max(2 * sum(self.shape), 4096)))
            live = np.flatnonzero(self.counts).tolist()
            skeletons = gathered([task(_skeleton, self.pieces[k]) for k in live])
            yield np.concatenate([own + corner(self.boxes[k]) for k, own in zip(live, skeletons, strict=True)])

        return linked_by(links(), self.shape, self.slice_counts)

    def _shared_out(self, coords: Array) -> Iterator[tuple[int, Array, Array]]:
        """Each piece whose box holds some of the cells, their rows, and their places in it."""
        order = np.argsort(coords[:, 0], kind="stable")
        columns = np.ascontiguousarray(coords[order].T, np.int32)
        for k, box in enumerate(self.boxes):
            rows = np.arange(*columns[0].searchsorted(np.array([box[0].start, box[0].stop], np.int32)))
            for column, span in zip(columns[1:], box[1:], strict=True):
                rows = rows[((at := column[rows]) >= span.start) & (at < span.stop)]
            if len(rows) and self.counts[k]:
                yield k, order[rows], columns[:, rows].T - corner(box)


def corner(box: Box) -> Array:
    return np.array([span.start for span in box], np.int32)


def placed(cells: CellList, box: Box, shape: Shape) -> CellList:
    """The cells of a piece, as cells of the whole."""
    return replace(cells, coords=cells.coords + corner(box), shape=shape)


def on_piece(work: Callable[..., Any], box: Box, *inputs: Task) -> Task:
    return task(partial(locating, work, box), *inputs)


def locating(work: Callable[..., Any], box: Box, *inputs: Any) -> Any:
    """Work on a box of cells, whose complaints about one of them say where the box lies."""
    try:
        return work(*inputs)
    except ValueError as error:
        if not corner(box).any():
            raise
        raise ValueError(f"Counting from the chunk that starts at {cell_name(corner(box))}: {error}") from None


class _Survey(NamedTuple):
    totals: Totals
    has_negatives: bool
    slice_counts: Sequence[Array]
    drawn: CellList
    rate: float  # each cell's chance of being drawn


def _survey(check: Callable[[Any], object] | None, quota: float, seed: int, piece: Cells) -> _Survey:
    if check is not None:
        check(piece)
    negative = piece.values < 0
    if isinstance(piece, GappyArray):
        grid = Grid(piece)
        totals, counts, has_negatives = grid.totals, grid.slice_counts, bool((negative & piece.seen()).any())
    else:
        weights = None if piece.weights is None else piece.weights.astype(float)
        totals = Totals.of(piece.values.astype(float), weights, piece.count) if piece.count else Totals()
        counts, has_negatives = slice_counts(piece), bool(negative.any())
    rate = min(quota / totals.count, 1) if totals.count else 1
    places = drawn_places(piece.values.size, rate if totals.count else 0, seed)
    if isinstance(piece, CellList):
        return _Survey(totals, has_negatives, counts, piece.select(places), rate)
    coords = np.column_stack(np.unravel_index(places, piece.shape)).astype(np.int32)
    return _Survey(totals, has_negatives, counts, piece.among(coords), rate)


def drawn_places(size: int, rate: float, seed: int) -> Array:
    """Each of `size` places with the chance `rate`, in rising order."""
    rng = np.random.default_rng(seed)
    return np.sort(rng.choice(size, rng.binomial(size, rate), replace=False, shuffle=False))


def _merged(shape: Shape, piece: Cells) -> Cells:
    return piece.merged(shape)


def _without(coords: Array, piece: Cells) -> Cells:
    return piece.without(coords)


def _skeleton(piece: Cells) -> Array:
    return find_support(piece, slice_counts(piece)).skeleton()


def _values_at(coords: Array, piece: Cells) -> Array:
    if isinstance(piece, GappyArray):
        drawn = piece.each(lambda array: array[tuple(coords.T)])
        return np.where(drawn.seen(), drawn.values, np.nan)
    keys = cell_keys(piece.coords, piece.shape)
    order = np.argsort(keys)
    rows = order[keys[order].searchsorted(cell_keys(coords, piece.shape)) % len(keys)]
    return np.where((piece.coords[rows] == coords).all(axis=1), piece.values[rows], np.nan)
