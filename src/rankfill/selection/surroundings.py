"""What lies around each gap of a table of series: rival guesses at its value, and the context to weigh them by."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from rankfill.compute.arrays import Array

_PARTNERS = 6
_CYCLES = -7, -3, -2, -1, 1, 2, 3, 7
_WINDOWS = 7, 31, 201  # steps, over which the roughness is measured


class Partners(NamedTuple):
    """For each series, those that move most like it, with their correlations and its slope on each."""

    series: Array
    correlations: Array
    slopes: Array

    @classmethod
    def of(cls, filled: Array, period: int) -> Self:
        moves = filled - _average(filled, 2 * period + 1) + 2 * (filled - _average(filled, 9))
        sizes = moves.std(axis=0) + 1e-9
        correlations = (moves / sizes).T @ (moves / sizes) / len(moves)
        np.fill_diagonal(correlations, 0)
        series = np.argsort(-np.abs(correlations), axis=1)[:, : min(_PARTNERS, len(sizes) - 1)]
        correlations = np.take_along_axis(correlations, series, axis=1)
        return cls(series, correlations, np.clip(1.15 * correlations, -1, 1) * sizes[:, None] / sizes[series])


class Surroundings:
    """Arrays have a row for each time and a column for each series. `fills` are members' tables with no gaps."""

    def __init__(self, fills: Array, seen: Array, partners: Partners, period: int, phases: Array) -> None:
        self._fills = fills
        self._filled = fills.mean(axis=0)
        self._seen = seen
        self._partners = partners
        self._period = period
        self._phases = phases  # for each time, its place in the day and the like

    def describe(self, times: Array, series: Array) -> tuple[Array, Array, Array, Array]:
        """For some gaps: the first fill, a local scale, the rivals (one in each row), and the context likewise."""
        filled, length = self._filled, len(self._filled)
        before, after = (ends[times, series] for ends in self._ends)
        back, ahead = np.abs(times - before), np.abs(after - times)
        progress = (back / np.maximum(back + ahead, 1)).astype(np.float32)

        def at(table: Array, rows: Array, columns: Array = series) -> Array:
            return table.ravel()[rows.clip(0, length - 1) * table.shape[1] + columns]

        def bridged(early: Array, late: Array) -> Array:
            return (1 - progress) * early + progress * late

        first, start, end = at(filled, times), at(filled, before), at(filled, after)
        roughness = [at(table, times) for table in self._roughness]
        scale = np.mean(roughness, axis=0) * (1 + np.log(np.minimum(back, ahead).clip(1), dtype=np.float32) / 2)
        nearby = [at(filled, times + shift) for shift in range(-4, 5)]
        rivals = [bridged(start, end), start, end, nearby[3], nearby[5], _median(nearby), 0 * first]
        rivals += [at(filled, rows) for rows in (before - 1, after + 1, before - 2, after + 2)]
        rivals += [at(table, times) for table in (*self._levels, *self._fills[1:])]
        rivals += [first + at(self._bumps, before), first + at(self._bumps, after)]

        shifts = [cycle * self._period for cycle in _CYCLES]
        cycles = np.array([at(filled, (times + shift) % length) for shift in shifts])
        offsets = [
            bridged(start - at(filled, (before + shift) % length), end - at(filled, (after + shift) % length))
            for shift in shifts
        ]
        rivals += [_median(cycles), _median(cycles + offsets), np.mean(cycles + offsets, axis=0)]

        context = [
            np.arcsinh(first),
            np.log(back.clip(1)),
            np.log(ahead.clip(1)),
            progress,
            (before > times) | (after < times),
        ]
        context += [
            np.log(scale),
            *(np.log(own / scale) for own in roughness),
            np.log(cycles.std(axis=0) / scale + 0.1),
        ]
        context += [self._row_shares[rows] for rows in (times, before, after)]
        context += [self._row_roughness[times], *self._phases[times].T]

        moved, theirs = [], []
        for partner, correlation, slope in zip(*(array[series].T for array in self._partners), strict=True):
            theirs.append(at(filled, times, partner))
            follows = slope * theirs[-1]
            moved.append(
                follows + bridged(start - slope * at(filled, before, partner), end - slope * at(filled, after, partner))
            )
            apart = [
                at(self._smooth, rows) - slope * at(self._smooth, rows, partner) for rows in (before - 2, after + 2)
            ]
            rivals += [
                moved[-1],
                follows + (apart[0] + apart[1]) / 2,
                theirs[-1],
                first + slope * at(self._bumps, times, partner),
            ]
            context += [
                at(self._seen, times, partner),
                correlation,
                np.log(at(self._roughness[1], times, partner) / scale),
            ]
        if moved:
            rivals += [_median(moved), _median(theirs)]
            context.append(np.log(np.std(moved, axis=0) / scale + 0.1))
        return first, scale, np.array(rivals, np.float32), np.array(context, np.float32)

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        """The times of the observed cells before and after each cell. At the end of a series they are the same."""
        length = len(self._seen)
        times = np.arange(length, dtype=np.int32)[:, None]
        before = np.maximum.accumulate(np.where(self._seen, times, -1))
        after = np.minimum.accumulate(np.where(self._seen, times, length)[::-1])[::-1]
        ends = np.where(before < 0, after, before), np.where(after == length, before, after)
        return ends[0].clip(0, length - 1), ends[1].clip(0, length - 1)

    @cached_property
    def _bumps(self) -> Array:
        """How far each observed cell lies from the line through the cells beside it."""
        padded = np.pad(self._filled, ((1, 1), (0, 0)), mode="reflect")
        return (self._filled - (padded[2:] + padded[:-2]) / 2) * self._seen

    @cached_property
    def _usual_bumps(self) -> Array:
        return ((np.abs(self._bumps).sum(axis=0) + 0.1) / (self._seen.sum(axis=0) + 1)).astype(np.float32)

    @cached_property
    def _roughness(self) -> list[Array]:
        sizes, counts = np.abs(self._bumps), self._seen.astype(np.float32)
        return [(np.abs(_average(sizes, n)) + self._usual_bumps / n) / (_average(counts, n) + 1 / n) for n in _WINDOWS]

    @cached_property
    def _levels(self) -> list[Array]:
        weights = self._seen + np.float32(0.02)
        return [_average(self._filled * weights, n) / _average(weights, n) for n in (13, 49)]

    @cached_property
    def _smooth(self) -> Array:
        return _average(self._filled, 5)

    @cached_property
    def _row_shares(self) -> Array:
        return self._seen.mean(axis=1)

    @cached_property
    def _row_roughness(self) -> Array:
        return np.log(np.sum(np.abs(self._bumps) / self._usual_bumps, axis=1) / self._seen.sum(axis=1).clip(1) + 0.1)


def _average(table: Array, steps: int) -> Array:
    return uniform_filter1d(table, steps, axis=0)


def _median(rows: Array | list[Array]) -> Array:
    """Sorting a few rows is many times quicker than NumPy's median."""
    ordered = np.sort(np.transpose(rows), axis=1)
    return (ordered[:, len(rows) // 2] + ordered[:, (len(rows) - 1) // 2]) / 2
