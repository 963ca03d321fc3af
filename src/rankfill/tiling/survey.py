"""What one pass over the tiles shows: where their observed cells begin and end, and the range of each fibre."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.cluster import combined, computed, task
from rankfill.tiling.tiles import Tiles


class Edges(NamedTuple):
    """Of one tile. A fibre with no observed cell in it does not count."""

    observed: int  # cells
    all_begun: int  # the slice by which each fibre has had its first observed cell
    none_ended: int  # the slice before which none has had its last
    empty_slices: int


class Extremes(NamedTuple):
    """For each fibre along the tiles' axis: its least and its negated greatest value, and the slices that hold them."""

    values: Array  # infinite for a fibre with no observed cell
    places: Array

    @classmethod
    def of(cls, values: Array, axis: int, start: int = 0) -> Self:
        fibres = np.ascontiguousarray(np.moveaxis(values, axis, -1))
        signed = np.fmin(np.stack([fibres, -fibres]), np.inf)
        return cls(signed.min(axis=-1), start + signed.argmin(axis=-1))

    @property
    def is_seen(self) -> Array:
        return np.isfinite(self.values[0])


class Survey(NamedTuple):
    edges: Sequence[Edges]
    extremes: Extremes
    counts: Array  # of each fibre's observed cells

    @classmethod
    def of(cls, tiles: Tiles) -> "Survey":
        parts = [task(partial(_survey, tiles.axis, own.start), tiles.checked(k)) for k, own in enumerate(tiles.spans)]
        return computed(combined(parts, _joined))

    @property
    def live(self) -> Array:
        """The tiles that have an observed cell."""
        return np.flatnonzero([own.observed for own in self.edges])


def _survey(axis: int, start: int, values: Array) -> Survey:
    seen = np.ascontiguousarray(np.moveaxis(~np.isnan(values), axis, -1))
    counts = seen.sum(axis=-1)
    fibres = seen[counts > 0]
    last = start + values.shape[axis] - 1
    edges = Edges(
        observed=int(counts.sum()),
        all_begun=start + int(fibres.argmax(axis=1).max(initial=0)),
        none_ended=last - int(fibres[:, ::-1].argmax(axis=1).max(initial=0)),
        empty_slices=int(np.count_nonzero(~fibres.any(axis=0))),
    )
    return Survey([edges], Extremes.of(values, axis, start), counts)


def _joined(*parts: Survey) -> Survey:
    values = np.array([part.extremes.values for part in parts])
    places = np.array([part.extremes.places for part in parts])
    extremes = Extremes(values.min(axis=0), np.take_along_axis(places, values.argmin(axis=0)[None], 0)[0])
    edges = [own for part in parts for own in part.edges]
    return Survey(edges, extremes, np.sum([part.counts for part in parts], axis=0))
