"""A fitted model, given further slices along one axis."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rankfill.completion.bounds import with_given_bounds
from rankfill.completion.outcome import Expected, Outcome, some_gaps
from rankfill.compute.arrays import Array
from rankfill.data.dimensions import Dimension
from rankfill.data.kinds import Real
from rankfill.data.problem import Problem
from rankfill.data.variables import Variables
from rankfill.observations.cells import GappyArray

_TAIL = 48  # steps of the fitted data that lead into new ones, or two seasons if that is more


class Extended(NamedTuple):
    outcome: Outcome
    lead: int  # the fitted slices that come before the new ones in its problem


def extended(
    outcome: Outcome,
    values: Array,
    axis: int,
    coordinates: Array | None,
    limits: tuple[Array, ...] = (),
    *,
    follows: bool = True,
) -> Extended | None:
    """None if no member says anything of such slices. Without `follows`, no fitted slices lead into them."""
    problem, lead = new_problem(outcome.model.problem, values, axis, coordinates, limits, follows=follows)
    model = outcome.model.given(problem)
    if model is None:
        return None
    model = replace(model, bounds=with_given_bounds(model.bounds, problem))
    targets = outcome.targets.of_new(problem)
    assert targets.grid is not None
    np.moveaxis(targets.grid, axis, 0)[:lead] = False
    parts = {"model": model, "targets": targets, "outliers": outcome.outliers[:0], "released": None}
    return Extended(replace(outcome, **parts), lead)  # type: ignore[arg-type]


def new_problem(
    fitted: Problem, values: Array, axis: int, coordinates: Array | None, limits: tuple[Array, ...], *, follows: bool
) -> tuple[Problem, int]:
    """That of further slices, and the number of fitted ones that lead into them."""
    variables = fitted.variables
    if axis == variables.axis:
        variables = Variables(axis, [Real()] * values.shape[axis])
    channels = variables.encode(GappyArray(values)).values
    dimension, tail = _continued(fitted, axis, channels.shape[axis], coordinates, follows)
    if len(tail):
        channels = np.concatenate([fitted.cells.as_array().values.take(tail, axis), channels], axis)
        before = [(len(tail) * (n == axis), 0) for n in range(values.ndim)]
        limits = tuple(np.pad(np.broadcast_to(own, values.shape), before, constant_values=np.nan) for own in limits)
    return _new_problem(fitted, channels, axis, dimension, variables, limits), len(tail)


def handed_on(outcome: Outcome, axis: int) -> Outcome | None:
    """A model with nothing of the slices along `axis`, but for the last few steps of a series."""
    fitted = outcome.model.problem
    shape = [len(fitted.variables.kinds) if n == fitted.variables.axis else size for n, size in enumerate(fitted.shape)]
    shape[axis] = int(not fitted.dimensions[axis].is_ordered)
    found = extended(outcome, np.full(shape, np.nan), axis, None)
    return found and found.outcome


def with_expected_errors(outcome: Outcome) -> Outcome:
    return replace(outcome, expected=Expected.of(outcome.model, some_gaps(outcome.targets)))


def _continued(
    fitted: Problem, axis: int, size: int, coordinates: Array | None, follows: bool
) -> tuple[Dimension, Array]:
    """The new axis, and the fitted slices that lead into it. Slices with no coordinates follow on at once."""
    old = fitted.dimensions[axis]
    if not old.is_ordered or axis == fitted.variables.axis:
        return Dimension(size, old.is_ordered), np.zeros(0, int)
    known = np.arange(old.size, dtype=float) if old.coordinates is None else old.coordinates
    if coordinates is None or old.coordinates is None:
        coordinates = known.max() + old.step * np.arange(1, size + 1)
    length = max(_TAIL, 2 * (old.period or 0))
    tail = old.order[-(length if fitted.new_axis == axis else max(min(length, old.size // 4), 1)) :]
    steps = (coordinates.min(initial=np.inf) - known.max()) / old.step
    if size and not (follows and 0 < steps <= len(tail) + size and old.series is None):
        tail = tail[:0]
    coordinates = np.concatenate([known[tail], coordinates])
    return replace(old, size=len(coordinates), coordinates=coordinates, series=None, covariates=None), tail


def _new_problem(
    fitted: Problem, channels: Array, axis: int, dimension: Dimension, variables: Variables, limits: tuple[Array, ...]
) -> Problem:
    options = replace(
        fitted.options,
        coordinates={},
        groupings=(),
        covariates={n: own for n, own in fitted.options.covariates.items() if n != axis},
        bounds=(None, None),
        limits=limits,
    )
    dimensions = [dimension if n == axis else own for n, own in enumerate(fitted.dimensions)]
    problem = replace(
        fitted,
        cells=GappyArray(channels),
        dimensions=dimensions,
        variables=variables,
        options=options,
        new_axis=axis,
        hints=None,
    )
    if axis != fitted.scaled_axis:
        return problem
    linear = problem.transform()
    return replace(problem, even=linear, units=linear.unit * linear.spread)
