"""From checked cells and options to a `Problem`."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data import units
from rankfill.data.dimensions import Dimension, usual_step
from rankfill.data.kinds import Category
from rankfill.data.options import Options
from rankfill.data.order import CLEAR, order_evidence, roughness, season
from rankfill.data.outliers import gross_errors, spike_heights
from rankfill.data.problem import SAMPLE, Problem
from rankfill.data.statistics import slice_ranges
from rankfill.data.transforms import Transform, evening_powers
from rankfill.data.variables import Variables, find_variables
from rankfill.observations.cells import CellList, Cells

LARGEST_GRID = 50_000_000

_SPARSEST_GRID = 25  # cells for each observed one
_SMALL_GRID = 20_000
_SLICE_CELLS = 25  # from which a slice's own unit can be told
_SMOOTHER = 0.8  # how much smaller the steps must become for a category to split an axis into series


class Description(NamedTuple):
    problem: Problem  # without the gross errors
    outliers: Array  # their coordinates among the channels


def describe(cells: Cells, options: Options) -> Description:
    cells = in_best_form(cells)
    variables, scaled_axis = _variables(cells, options)
    channels = variables.encode(cells)
    sample = _sample(channels)
    robust = units.robust_transform(sample, scaled_axis)
    dimensions = _dimensions(cells, channels, variables, scaled_axis, options)
    problem = Problem(channels, dimensions, variables, scaled_axis, robust, robust.unit, options)

    misfits = units.rough_misfits(channels, sample, robust)
    views = [spike_heights(problem.fibres(axis), robust) for axis in problem.ordered]
    views = [np.min(views, axis=0)] if views else []  # a spike stands out along every ordered axis
    views.append(
        misfits(problem.listed) if misfits else np.abs(robust.forward(problem.listed.values, problem.listed.coords))
    )
    outliers = gross_errors(problem.listed, [view * _is_continuous(problem) for view in views], problem.counts)
    if len(outliers):
        problem = problem.without(outliers)

    may_be_alike = scaled_axis is not None and variables.are_numbers
    if may_be_alike and misfits and units.has_even_noise(sample, misfits(sample), robust, scaled_axis or 0):
        problem = replace(problem, scaled_axis=None)
    return Description(_with_transforms(problem), outliers)


def in_best_form(cells: Cells) -> Cells:
    """An array with NaN at its gaps or, if that would be far too large or sparse, a list."""
    if prod(cells.shape) <= min(max(_SPARSEST_GRID * cells.count, _SMALL_GRID), LARGEST_GRID):
        return cells.as_array().plain(np.float32 if cells.values.dtype == np.float32 else float)
    return cells.as_list()


def _sample(cells: Cells) -> CellList:
    sample = cells.sample(SAMPLE)
    return replace(sample, values=sample.values.astype(float))


def _variables(cells: Cells, options: Options) -> tuple[Variables, int | None]:
    """The variables, and their axis again if they may be in unlike units."""
    axis = options.variables
    if axis is None:
        sample = _sample(cells)
        axis = units.unlike_axis(sample, None)
        if axis is not None and axis == np.argmax(cells.shape):  # it holds samples, which may well differ in size
            is_known = cells.count >= _SLICE_CELLS * cells.shape[axis]
            axis = axis if is_known and units.are_plainly_unlike(units.robust_transform(sample, axis), 0.5) else None
    variables = find_variables(cells, axis, options)
    if axis is None:
        return variables, None
    if any(kind.width > 1 for kind in variables.kinds) or options.variables is None:
        return variables, axis
    if axis in options.covariates:  # its slices are places of one quantity
        return variables, None
    return variables, units.unlike_axis(_sample(variables.encode(cells)), axis)


def _is_continuous(problem: Problem) -> Array:
    """For each observed cell: a rare level of a discrete scale is no error."""
    has_levels = np.array([len(kind.levels) > 0 for kind in problem.variables.kinds])
    return ~has_levels[problem.variable_of(problem.listed.coords)]


def _dimensions(
    cells: Cells, channels: Cells, variables: Variables, scaled_axis: int | None, options: Options
) -> list[Dimension]:
    listed = channels.as_list()
    robust = units.robust_transform(_sample(channels), variables.axis)
    scores = replace(listed, values=robust.forward(listed.values, listed.coords).clip(-4, 4))
    if not variables.are_numbers:
        is_number = np.array([not isinstance(kind, Category) for kind in variables.kinds])[variables.owners]
        scores = scores.select(is_number[scores.coords[:, variables.axis]]) if is_number.any() else scores

    dimensions = []
    for axis, size in enumerate(channels.shape):
        coordinates = options.coordinates.get(axis) if size == cells.shape[axis] else None
        step = 1.0 if coordinates is None else usual_step(coordinates)
        dimension = Dimension(size, False, coordinates, step, covariates=options.covariates.get(axis))
        if coordinates is not None:
            dimension = replace(dimension, origin=float(coordinates.min()))
        if axis == 0 and coordinates is not None and options.groupings:
            dimension = _in_series(dimension, options.groupings, scores)
        is_named_apart = axis == scaled_axis == options.variables and options.ordered is None
        if not is_named_apart and _is_ordered(scores, axis, dimension, variables, options):
            period = season(scores, axis, dimension, axis in options.dated) if len(channels.shape) == 2 else None
            dimension = replace(dimension, is_ordered=True, period=period)
        dimensions.append(dimension)
    return dimensions


def _is_ordered(scores: CellList, axis: int, dimension: Dimension, variables: Variables, options: Options) -> bool:
    has_keys = prod(scores.shape) < 2**62  # a cell's place along a fibre must fit an integer
    is_possible = has_keys and (axis != variables.axis or all(kind.width <= 1 for kind in variables.kinds))
    if options.ordered is not None:
        if axis in options.ordered and not is_possible:
            raise ValueError(f"ordered= names axis {axis}, which holds categories or angles, or is far too large.")
        return axis in options.ordered
    if not is_possible or dimension.size < 2:
        return False
    if axis in options.dated or axis in options.covariates:  # covariates say better which slices are alike
        return axis in options.dated
    return order_evidence(scores, axis, dimension) > CLEAR


def _in_series(dimension: Dimension, groupings: Sequence[Array], scores: CellList) -> Dimension:
    """The axis split by the grouping, such as the patient, within which the values run most smoothly."""
    assert dimension.coordinates is not None
    best, least = dimension, _SMOOTHER * roughness(scores, 0, dimension)
    for series in groupings:
        split = replace(dimension, series=series.astype(float), step=usual_step(dimension.coordinates, series))
        steps = roughness(scores, 0, split)
        if steps < least:
            best, least = split, steps
    return best


def _with_transforms(problem: Problem) -> Problem:
    order, axis, kinds = len(problem.shape), problem.scaled_axis, problem.variables.kinds
    may_curve = slice_ranges(problem.listed, axis)[0] >= 0
    is_free = problem.variables.per_channel([kind.is_number and not len(kind.levels) for kind in kinds], order)
    may_curve &= is_free if axis is not None else is_free.any()
    if problem.options.limits and np.any(problem.options.limits[0] <= 0):
        may_curve &= False
    powers = evening_powers(problem.sample, axis, may_curve) if may_curve.any() else 1.0
    linear = problem.transform()
    is_number = problem.variables.per_channel([kind.is_number for kind in kinds], order)
    deviations = linear.unit * linear.spread
    units = deviations if axis is None else np.where(is_number, deviations, 1.0)
    return replace(problem, even=Transform.fitted(problem.sample, axis, powers), units=units)
