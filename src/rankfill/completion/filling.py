"""Observed cells and a forecast, put together."""

from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from rankfill.completion.gaps import Kind
from rankfill.completion.outcome import Outcome
from rankfill.compute.arrays import Array, Box, narrowed, tiles
from rankfill.compute.threads import parallel_map, spans
from rankfill.observations.cells import TILE, CellList, Cells, GappyArray, Where, pick
from rankfill.observations.entries import cell_keys


class Filling:
    """Observed cells as they came, the forecast at supported gaps, and NaN at the others.

    It keeps a copy of the cells, since the user's arrays may change later. With no `outcome`, there are no gaps.
    """

    def __init__(self, cells: Cells, dtype: np.dtype[Any], outcome: Outcome | None) -> None:
        self.outcome, self.dtype, self.shape = outcome, dtype, cells.shape
        if isinstance(cells, GappyArray):
            self.observed: Cells = GappyArray(cells.plain(dtype).values)
        else:
            self.observed = CellList(cells.coords.astype(np.int32), cells.values.astype(dtype), cells.shape)

    @property
    def unfilled(self) -> int:
        if self.outcome is None or self.outcome.kinds is None:
            return prod(self.shape) - self.outcome.support.size if self.outcome else 0
        return int(np.count_nonzero(self.outcome.kinds == Kind.NONE)) - self.observed.count

    def mean(self, coords: Array | None = None) -> Array:
        return self._completed(lambda outcome, where: outcome.forecast.mean(where), 1, coords)[0]

    def interval(self, level: float, coords: Array | None = None) -> Array:
        return self._completed(lambda outcome, where: outcome.forecast.interval(level, where), 2, coords)

    def draws(self, count: int, rng: np.random.Generator) -> list[Array]:
        if self.outcome is None:
            return [self.mean() for _ in range(count)]
        whole = tuple(slice(0, size) for size in self.shape)
        forecast, mean = self.outcome.forecast, self.outcome.forecast.mean(whole)
        draws = (forecast.draw(whole, mean, rng) for _ in range(count))
        return [self._completed(lambda _, where, draw=draw: pick(draw, where), 1)[0] for draw in draws]  # type: ignore[misc]

    def _completed(self, source: Callable[[Outcome, Where], Array], layers: int, coords: Array | None = None) -> Array:
        observed = self.observed
        if coords is not None:
            values = np.empty((layers, len(coords)), self.dtype)

            def fill_cells(span: slice) -> None:
                known = self.known(coords[span])
                values[:, span] = np.where(np.isnan(known), self._guessed(source, coords[span]), known)

            parallel_map(fill_cells, spans(0, len(coords), 4 * TILE))
            return values
        arrays = np.empty((layers, *self.shape), self.dtype)

        def fill(box: Box) -> None:
            arrays[:, *box] = self._guessed(source, box)
            if isinstance(observed, GappyArray):
                np.copyto(arrays[:, *box], observed.values[box], where=observed.seen(box))

        parallel_map(fill, tiles(self.shape, TILE))
        if isinstance(observed, CellList):
            arrays[:, *observed.coords.T] = observed.values
        return arrays

    def _guessed(self, source: Callable[[Outcome, Where], Array], where: Where) -> Array:
        if (outcome := self.outcome) is None:
            return np.full((), np.nan)
        wanted = outcome.support.covers(where) if outcome.kinds is None else pick(outcome.kinds, where) != Kind.NONE
        return narrowed(np.where(wanted, source(outcome, where), np.nan), self.dtype)

    def known(self, coords: Array) -> Array:
        """The observed value of each cell, or NaN."""
        if isinstance(observed := self.observed, GappyArray):
            return pick(observed.values, coords)
        order, keys = self._sorted_keys
        rows = order[keys.searchsorted(cell_keys(coords, self.shape)) % len(keys)]
        return np.where((observed.coords[rows] == coords).all(axis=1), observed.values[rows], np.nan)

    @cached_property
    def _sorted_keys(self) -> tuple[Array, Array]:
        keys = cell_keys(self.observed.as_list().coords, self.shape)
        order = np.argsort(keys)
        return order, keys[order]
