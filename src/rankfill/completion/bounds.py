"""The limits on the fills: those that the user gave, and those that the data shows."""

from typing import NamedTuple, Self

import numpy as np

from rankfill.completion.blend import Blend
from rankfill.compute.arrays import Array
from rankfill.data.problem import Problem
from rankfill.data.statistics import slice_of, slice_ranges, slice_sums
from rankfill.data.transforms import LINEAR
from rankfill.observations.cells import CellList, pick

MARGIN = 0.08  # of a variable's range: how far beyond it a fill may always lie
_PLAINLY = 4.0  # standard deviations below zero


class Bounds(NamedTuple):
    """All broadcast to the cells."""

    lower: Array  # of every value
    upper: Array
    lowest_fill: Array  # of the mean and the median, which may not stray far on a wild predictor's word
    highest_fill: Array

    def for_new(self, axis: int) -> Self:
        lower, lowest = (own.min(axis=axis, keepdims=True) for own in (self.lower, self.lowest_fill))
        upper, highest = (own.max(axis=axis, keepdims=True) for own in (self.upper, self.highest_fill))
        return type(self)(lower, upper, lowest, highest)


def find_bounds(problem: Problem, blend: Blend, held: CellList | None, gaps: Array) -> Bounds:
    """`held` has the blend's errors at held-out cells, and `gaps` is a sample."""
    axis, order = problem.variables.axis, len(problem.shape)
    lowest, highest = slice_ranges(problem.listed, axis)
    scales = [
        problem.variables.per_channel([kind.scale[end] for kind in problem.variables.kinds], order) for end in (0, 1)
    ]
    is_exact = held is None or np.abs(held.values).max() <= 1e-6 * problem.units.min()
    if is_exact:  # a fit that is exact knows better than the few values that were seen
        scales = [
            np.where(problem.variables.per_channel([k.is_number for k in problem.variables.kinds], order), end, own)
            for end, own in zip((-np.inf, np.inf), scales, strict=True)
        ]
        is_floored = lowest.min(keepdims=True) >= 0
    else:
        is_floored = (lowest >= 0) & ~_passes_zero(problem, blend, gaps, lowest)
    if problem.options.limits:  # a gap that is known to lie below zero shows that the variable has no floor there
        is_negative = problem.variables.stretched(problem.options.limits[0] <= 0)
        is_floored = is_floored & ~is_negative.any(axis=tuple(n for n in range(order) if n != axis), keepdims=True)
    # A skewed variable that was never zero, such as an income, may be wanted in logarithms.
    floor = np.where(problem.even.power == LINEAR, 0, 1e-3 * lowest)
    lower, upper = np.where(is_floored, np.maximum(scales[0], floor), scales[0]), scales[1]
    margin = np.array(np.inf) if is_exact else (highest - lowest) * MARGIN * _trust(problem, held)  # type: ignore[arg-type]
    return with_given_bounds(Bounds(lower, upper, lowest - margin, highest + margin), problem)


def with_given_bounds(bounds: Bounds, problem: Problem) -> Bounds:
    """The user's bounds replace the inferred ones. A gap that may lie beyond either of two limits has neither."""
    options, stretched = problem.options, problem.variables.stretched
    is_number = problem.variables.per_channel([kind.is_number for kind in problem.variables.kinds], len(problem.shape))
    given_lower, given_upper = (
        np.nan if own is None else np.where(is_number, stretched(own), np.nan) for own in options.bounds
    )
    below = above = np.array(np.nan)
    if options.limits:
        below, above = (
            stretched(np.where(options.limits[0] < options.limits[1], np.nan, own)) for own in options.limits
        )
    upper = np.fmin(np.where(np.isnan(given_upper), bounds.upper, given_upper), below)
    inferred = np.where(bounds.lower < upper, bounds.lower, -np.inf)
    lower = np.fmax(np.where(np.isnan(given_lower), inferred, given_lower), above)
    upper = np.where(np.isnan(given_upper) & (upper <= lower) & np.isnan(below), np.inf, upper)
    return bounds._replace(lower=lower, upper=upper)


def _trust(problem: Problem, held: CellList) -> Array:
    """A variable that the others explain almost wholly may follow them far beyond what was seen of it."""
    axis = problem.variables.axis
    squares = slice_sums(held, (held.values / pick(problem.units, held.coords)) ** 2, axis)
    unexplained = (squares + np.mean((held.values / pick(problem.units, held.coords)) ** 2)) / (
        slice_sums(held, None, axis) + 1
    )
    return np.maximum(0.1 / (unexplained + 1e-30), 1) ** 2


def _passes_zero(problem: Problem, blend: Blend, gaps: Array, lowest: Array) -> Array:
    """Whether other cells plainly put some of a variable's gaps below zero, as at the first frost.

    That takes negative values elsewhere, and errors that do not shrink towards zero as a concentration's do.
    """
    if lowest.min() >= 0 or lowest.max() < 0 or not len(gaps):
        return np.zeros(lowest.shape, bool)
    predicted = blend.predict(gaps)
    is_below = (predicted.mean < -_PLAINLY * predicted.deviation) & (predicted.even.power == LINEAR)
    counts = np.bincount(slice_of(gaps, problem.variables.axis), is_below, lowest.size)
    return (counts.reshape(lowest.shape) > 0) & (lowest > 0)
