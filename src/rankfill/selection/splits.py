"""Observed cells that are held out in the shapes of the real gaps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.gaps import Gaps, GapShape
from rankfill.data.problem import Problem
from rankfill.observations.cells import CellList, joined
from rankfill.observations.holdout import fold_size, held_out

_ENOUGH_CELLS = 2500
_ENOUGH_OUTAGES = 60
_FOLD_CELLS = 200_000  # of all folds together; beyond it, further ones are too dear
_LARGEST_OUTAGE = 1.5  # in folds
_WEIGHT_CAP = 5
_TRIES = 8


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Held-out cells. Their weights make them stand for the gaps."""

    cells: CellList
    shapes: Array  # each one's `GapShape`
    groups: Array  # the cells of one outage share a number, since their errors go together

    @property
    def weights(self) -> Array:
        return np.ones(self.cells.count) if self.cells.weights is None else self.cells.weights

    @property
    def information(self) -> Array:
        """How much of an independent trial each cell is."""
        return np.bincount(self.groups)[self.groups] ** -0.7

    @property
    def likeness(self) -> Array:
        """How far each cell stands for the gaps of its shape. A noisy reading hardly does."""
        usual = np.bincount(self.shapes, self.weights) / np.maximum(np.bincount(self.shapes), 1)
        return self.weights / usual[self.shapes]

    def select(self, which: Array) -> Self:
        return type(self)(self.cells.select(which), self.shapes[which], self.groups[which])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        offsets = np.cumsum([0, *(part.groups.max(initial=0) + 1 for part in parts)])
        groups = np.concatenate([part.groups + offset for part, offset in zip(parts, offsets, strict=False)])
        return cls(joined([part.cells for part in parts]), np.concatenate([part.shapes for part in parts]), groups)


def fold_count(problem: Problem, gaps: Gaps | None, most: int) -> int:
    """Small data takes further folds until enough cells are scored, and so do few outages."""
    size = fold_size(problem.cells.count)
    count = ceil(_ENOUGH_CELLS / size)
    if gaps is not None:
        long = gaps.shapes[(gaps.shapes == GapShape.OUTAGE) | (gaps.shapes == GapShape.EMPTY_SLICE)].size
        outages = len(np.unique(gaps.corners[gaps.shapes != GapShape.NONE])) - np.count_nonzero(gaps.shapes == 0)
        if outages > 0:
            needed = ceil(_ENOUGH_OUTAGES * (1 - gaps.shares[0]) * long / outages * problem.density / size)
            count = max(count, min(needed, _FOLD_CELLS // prod(problem.shape)))
    return min(count, most)


def split(problem: Problem, gaps: Gaps | None, folds: int, seed: int) -> list[HeldOut]:
    """Each shape of gap gets cells by the root of its share, so that a rare one is measured too."""
    shares = np.eye(GapShape.NONE)[GapShape.SCATTERED] if gaps is None else gaps.shares
    parts = np.sqrt(shares) / np.sqrt(shares).sum()
    rng = np.random.default_rng(seed)
    boxes = {shape: gaps.boxes(shape) for shape in (GapShape.EMPTY_SLICE, GapShape.OUTAGE) if gaps and shares[shape]}
    held = []
    for scattered in held_out(_first_channels(problem), seed, folds, max(parts[GapShape.SCATTERED], 0.25)):
        pieces = [_outages(problem, shape, *own, parts[shape], rng) for shape, own in boxes.items()]
        pieces.append(HeldOut(scattered, np.zeros(scattered.count, np.uint8), np.arange(scattered.count)))
        fold = _whole_variables(problem, HeldOut.joined(pieces))
        if 0 < fold.cells.count < problem.cells.count:
            held.append(_weighted(problem, fold, shares))
    return held


def _first_channels(problem: Problem) -> CellList:
    cells, variables = problem.listed, problem.variables
    if variables.are_numbers:
        return cells
    is_judged = (variables.widths > 0) & ~np.isin(np.arange(len(variables.kinds)), problem.options.predictors)
    return cells.select(np.isin(cells.coords[:, variables.axis], variables.starts[is_judged]))


def _whole_variables(problem: Problem, fold: HeldOut) -> HeldOut:
    """Each cell once, as part of its largest gap, and with all the channels of its variable."""
    if not problem.is_grid and problem.variables.are_numbers:
        return fold
    coords = fold.cells.coords.copy()
    if not problem.variables.are_numbers:
        coords[:, problem.variables.axis] = problem.variable_of(coords)
    keys = np.ravel_multi_index(tuple(coords.T), np.maximum(problem.shape, coords.max(axis=0, initial=0) + 1))
    firsts = np.unique(keys, return_index=True)[1]
    if problem.options.predictors:
        firsts = firsts[~np.isin(coords[firsts, problem.variables.axis], problem.options.predictors)]
    coords, origins = problem.variables.channels(coords[firsts])
    rows = problem.listed_rows(coords)
    return HeldOut(problem.listed.select(rows), fold.shapes[firsts][origins], fold.groups[firsts][origins])


def _outages(
    problem: Problem, shape: GapShape, starts: Array, lengths: Array, part: float, rng: np.random.Generator
) -> HeldOut:
    """Copies of real outages, moved to where cells are observed, until they hold their `part` of a fold."""
    seen, size = problem.seen, fold_size(problem.cells.count)
    groups = np.full(problem.shape, -1, np.int32)
    left = part * size
    for group in range(int(_TRIES * (1 + left / problem.density / lengths.prod(axis=1).mean()))):
        chosen = rng.integers(len(starts))
        box = _moved(problem, starts[chosen], lengths[chosen], _LARGEST_OUTAGE * size / problem.density, rng)
        is_new = seen[box] & (groups[box] < 0)
        groups[box][is_new] = group
        left -= np.count_nonzero(is_new)
        if left <= 0:
            break
    cells = problem.cells.as_array().among(np.argwhere(groups >= 0).astype(np.int32))
    return HeldOut(cells, np.full(cells.count, shape, np.uint8), groups[*cells.coords.T])


def _moved(problem: Problem, start: Array, lengths: Array, most: float, rng: np.random.Generator) -> tuple[slice, ...]:
    """An outage's box in another place. It keeps to its variable as a rule, and to the end of a series always."""
    start, lengths, shape = start.copy(), lengths.copy(), np.array(problem.shape)
    at_end = {
        axis: start[axis] > 0
        for axis in problem.ordered
        if (start[axis] == 0) != (start[axis] + lengths[axis] == shape[axis])
    }
    axis = problem.variables.axis
    # Along the variables only, there is nowhere to go but to another variable.
    keeps_variable = axis is not None and np.any(np.delete(lengths < shape, axis)) and rng.random() < 0.75
    if keeps_variable:
        most = min(most, problem.counts[axis][start[axis] : start[axis] + lengths[axis]].sum() / 3)  # type: ignore[index]
    longest = int(lengths.argmax())
    real = start[longest], start[longest] + lengths[longest]
    lengths[longest] = np.clip(most * lengths[longest] // lengths.prod(), 1, lengths[longest])
    moved = rng.integers(shape - lengths + 1)
    if keeps_variable:
        moved[axis] = start[axis]
    for own, is_last in at_end.items():
        first, last = real if own == longest else (start[own], start[own] + lengths[own])
        beside = first - lengths[own] if is_last else last  # where the observed cells end
        moved[own] = np.clip(rng.choice([beside, 0, shape[own] - lengths[own]]), 0, shape[own] - lengths[own])
    return tuple(map(slice, moved, moved + lengths))


def _weighted(problem: Problem, fold: HeldOut, shares: Array) -> HeldOut:
    """A cell counts by its weight and the odds of a gap in its slices, and each shape by its share of the gaps."""
    cells = fold.cells
    odds = np.ones(cells.count)
    total = float(prod(np.count_nonzero(counts) for counts in problem.counts))
    usual = total / problem.cells.count - 1 + 1e-9
    for slices, counts in zip(cells.coords.T, problem.counts, strict=True):
        odds *= (total / np.count_nonzero(counts) - counts[slices] + 4 * usual) / (counts[slices] + 4) / usual
    odds = np.minimum(odds, _WEIGHT_CAP * odds.mean()) * (1.0 if cells.weights is None else cells.weights)
    weights = odds * np.maximum(shares, 1e-3)[fold.shapes] / np.bincount(fold.shapes, odds)[fold.shapes]
    return replace(fold, cells=replace(cells, values=cells.values.astype(float), weights=weights / weights.mean()))
