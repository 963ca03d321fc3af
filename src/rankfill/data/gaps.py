"""The shapes of the gaps: scattered cells, outages and empty slices."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array

_CHANCE = 0.002  # the share of scattered gaps that may pass for an outage
_COMMON = 0.03  # the share of the gaps from which runs along an axis count


class GapShape(IntEnum):
    SCATTERED = 0
    OUTAGE = 1  # in a run along some axis, or a whole fibre
    EMPTY_SLICE = 2
    NONE = 3  # observed, or not to be filled


@dataclass(frozen=True, eq=False)
class Gaps:
    shapes: Array  # each cell's `GapShape`
    corners: Array  # for each gap, the flat position at which its outage starts
    runs: dict[int, Array]  # the axes along which gaps come in runs, with the gaps that do

    @classmethod
    def of(cls, seen: Array, wanted: Array) -> Self:
        """`wanted` marks the gaps that are to be filled."""
        shapes = np.where(wanted, GapShape.SCATTERED, GapShape.NONE).astype(np.uint8)
        corners = np.arange(seen.size, dtype=np.int32).reshape(seen.shape)
        runs = {}
        for axis in range(seen.ndim):
            found = _long_runs(seen, wanted, axis)
            if found is not None:
                runs[axis], steps = found
                shapes[runs[axis]] = GapShape.OUTAGE
                corners -= steps * prod(seen.shape[axis + 1 :])
        for axis in range(seen.ndim):
            if seen.shape[axis] == seen.size:  # the slices of a lone series are only cells
                continue
            empty = np.flatnonzero(~seen.any(axis=tuple(n for n in range(seen.ndim) if n != axis)))
            for run in np.split(empty, np.flatnonzero(np.diff(empty) > 1) + 1) if len(empty) else ():
                at: tuple[Any, ...] = (*[slice(None)] * axis, run)
                shapes[at] = np.where(wanted[at], GapShape.EMPTY_SLICE, GapShape.NONE)
                corners[at] = run[0] * prod(seen.shape[axis + 1 :])
        return cls(shapes, corners, runs)

    @cached_property
    def shares(self) -> Array:
        """Of each shape among the gaps. With no gaps, later ones are taken to be scattered."""
        counts = np.bincount(self.shapes.ravel(), minlength=len(GapShape))[: GapShape.NONE]
        return counts / counts.sum() if counts.any() else np.eye(GapShape.NONE)[GapShape.SCATTERED]

    def boxes(self, shape: GapShape) -> tuple[Array, Array]:
        """The first corner and the lengths of the box around each outage of one shape."""
        places = np.flatnonzero(self.shapes == shape)
        places = places[np.argsort(self.corners.ravel()[places], kind="stable")]
        _, firsts = np.unique(self.corners.ravel()[places], return_index=True)
        coords = np.column_stack(np.unravel_index(places, self.shapes.shape))
        starts = np.minimum.reduceat(coords, firsts)
        return starts, np.maximum.reduceat(coords, firsts) + 1 - starts


def _long_runs(seen: Array, wanted: Array, axis: int) -> tuple[Array, Array] | None:
    """The gaps in runs too long for chance and their steps from the start, if there are more than chance gives."""
    size = seen.shape[axis]
    if size < 2:
        return None
    seen = np.moveaxis(seen, axis, -1)
    gaps = np.moveaxis(wanted, axis, -1)
    rate = (np.count_nonzero(seen[..., :-1] & gaps[..., 1:]) + 1) / (np.count_nonzero(seen[..., :-1]) + 2)
    edges = np.flatnonzero(np.diff(np.pad(gaps.reshape(-1, size), ((0, 0), (1, 0))).ravel(), append=False))
    lengths = edges[1::2] - edges[::2]
    possible = np.arange(size + 1)
    chances = rate ** np.maximum(possible - 1, 0) * np.where(possible == size, 1, possible * (1 - rate) + rate)
    is_long = (chances < _CHANCE)[lengths]
    if lengths @ is_long <= _COMMON * lengths.sum():
        return None
    long = np.zeros(gaps.shape, bool)
    long[gaps] = np.repeat(is_long, lengths)
    steps = np.zeros(gaps.shape, np.int32)
    steps[gaps] = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return np.moveaxis(long, -1, axis), np.moveaxis(steps * long, -1, axis)
