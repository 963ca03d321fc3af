"""A lazy grid, cut along its longest axis into tiles that are whole on the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.compute.cluster import Task, needed, task
from rankfill.compute.threads import spans
from rankfill.containers.lazy import ArraySource, blocks_of, check_piece, piece_of
from rankfill.observations.shards import on_piece

TILE = 1 << 18  # cells
FEWEST_SLICES = 256  # of a tile, so that its margins are a small part of the work


@dataclass(frozen=True, eq=False)
class Tiles:
    source: ArraySource
    axis: int
    spans: Sequence[slice]
    blocks: Sequence[Task]  # as they are stored

    @classmethod
    def of(cls, source: ArraySource, axis: int) -> Self:
        size = source.shape[axis]
        cuts = spans(0, size, max(TILE * size // prod(source.shape), FEWEST_SLICES))
        chunks: list[Any] = list(source.shape)
        chunks[axis] = tuple(span.stop - span.start for span in cuts)
        return cls(source, axis, cuts, blocks_of(source.array.rechunk(tuple(chunks))))

    @property
    def size(self) -> int:
        return self.source.shape[self.axis]

    def shape(self, span: slice) -> Shape:
        return tuple(span.stop - span.start if n == self.axis else size for n, size in enumerate(self.source.shape))

    def checked(self, k: int) -> Task:
        """One tile's values, unless it holds a marker or an infinity."""
        box = tuple(self.spans[k] if n == self.axis else slice(0, size) for n, size in enumerate(self.source.shape))
        return on_piece(partial(_checked, self.source.refuse_markers, self.source.dtype), box, self.blocks[k])

    def read(self, runs: Sequence[slice]) -> Task:
        """The values of some runs of slices, one after the other, with NaN at the gaps."""
        length = self.spans[0].stop
        parts = []
        for run in runs:
            for k in range(run.start // (length + 1), min(run.stop // length + 1, len(self.spans))):
                span = self.spans[k]
                own = slice(max(run.start, span.start) - span.start, min(run.stop, span.stop) - span.start)
                if own.start < own.stop:
                    parts.append(task(partial(_part, self.axis, own, self.source.dtype), self.blocks[k]))
        return task(partial(_joined, self.axis), *parts)

    def coordinates(self, runs: Sequence[slice]) -> Array:
        """Those of the labels, or else the slices' numbers."""
        known = self.source.coordinates.get(self.axis)
        return _numbers(runs) if known is None else np.concatenate([known[run] for run in runs])

    def on(self, runs: Sequence[slice], work: Callable[..., Any], first: Task) -> Task:
        """`work` on `first`, and on the values and coordinates of some runs.

        The coordinates are no task of their own, since Dask would read far ahead while they wait their turn.
        """
        known = self.coordinates(runs) if self.axis in self.source.coordinates else None
        return task(partial(_on, work, runs, known), first, self.read(runs))

    def assembled(self, answers: Sequence[Task]) -> Any:
        """A Dask array in the data's own chunks, from an array for each tile."""
        da = needed("dask.array")
        pairs = zip(answers, self.spans, strict=True)
        parts = [da.from_delayed(own, self.shape(span), self.source.dtype) for own, span in pairs]
        return da.concatenate(parts, self.axis).rechunk(self.source.chunks)


def along(axis: int, span: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, span)


def _numbers(runs: Sequence[slice]) -> Array:
    return np.concatenate([np.arange(run.start, run.stop, dtype=float) for run in runs])


def _on(work: Callable[..., Any], runs: Sequence[slice], known: Array | None, first: Any, values: Array) -> Any:
    return work(first, values, _numbers(runs) if known is None else known)


def _checked(refuse_markers: Callable[[Array], None] | None, dtype: np.dtype[Any], block: Any) -> Array:
    piece = piece_of(block)
    check_piece(refuse_markers, piece)
    return piece.plain(dtype).values


def _part(axis: int, span: slice, dtype: np.dtype[Any], block: Any) -> Array:
    return piece_of(block[along(axis, span)]).plain(dtype).values


def _joined(axis: int, *parts: Array) -> Array:
    return np.concatenate(parts, axis)
