"""survey -> sample -> fit -> condition, and the cases in which tiles do not serve."""

from math import prod
from typing import Any

import numpy as np

from rankfill.completion.outcome import Outcome
from rankfill.compute.arrays import margins
from rankfill.containers.lazy import ArraySource, Source
from rankfill.data.options import Options
from rankfill.models import FAMILIES
from rankfill.tiling.filling import TiledFilling
from rankfill.tiling.sample import fit_on_sample
from rankfill.tiling.survey import Survey
from rankfill.tiling.tiles import Tiles

LARGEST_SLICE = 1 << 13  # cells


class NoTilesError(Exception):
    """Its message is the reason, as a clause."""


def tiled_filling(source: Source, options: Options, weights: Any, *, may_sweep: bool) -> TiledFilling:
    """With `may_sweep`, it also gives way where a low-rank model of all cells should do better."""
    if not isinstance(source, ArraySource):
        raise NoTilesError("its cells are listed")
    if weights is not None or options.missingness == "propensity":
        raise NoTilesError("its cells have weights")
    axis = int(np.argmax(source.shape))
    _require_cuts(source, options, axis)
    tiles = Tiles.of(source, axis)
    survey = Survey.of(tiles)
    if not len(survey.live):
        raise ValueError("Nothing is observed: every cell of data is NaN, masked or of weight 0.")
    if source.array.dtype.kind in "iu" and survey.extremes.values.min() <= -(2**53):
        raise ValueError("data holds integers beyond 2**53, which would change as floats. Subtract an offset.")
    outcome = fit_on_sample(tiles, survey, options)
    _require_fair_sample(outcome, survey, axis)
    if may_sweep and _favours_sweeps(outcome, axis):
        raise NoTilesError("they fill best")
    return TiledFilling(tiles, survey, outcome)


def _require_cuts(source: ArraySource, options: Options, axis: int) -> None:
    if options.keeps_shape:
        raise NoTilesError("one of them is asked for")
    if prod(source.shape) > LARGEST_SLICE * source.shape[axis]:
        raise NoTilesError(f"a slice across its longest axis has more than {LARGEST_SLICE:,} cells")
    if axis in options.covariates or axis == options.variables:
        raise NoTilesError("its longest axis has covariates or kinds")
    if any(own is not None and own.shape[axis] > 1 for own in (*options.bounds, *options.limits)):
        raise NoTilesError("bounds or limits vary along its longest axis")
    steps = np.diff(source.coordinates.get(axis, []))
    if np.any(steps < 0) and np.any(steps > 0):
        raise NoTilesError("the labels of its longest axis are not sorted")


def _require_fair_sample(outcome: Outcome, survey: Survey, axis: int) -> None:
    problem = outcome.model.problem
    if problem.variables.axis == axis:
        raise NoTilesError("the slices along its longest axis are in unlike units")
    for n, counts in enumerate(margins(np.expand_dims(survey.counts, axis))):
        owners = problem.variables.owners if n == problem.variables.axis else slice(None)
        if n != axis and np.any((counts[owners] > 0) & (problem.counts[n] == 0)):
            raise NoTilesError("many slices are observed too briefly for a sample to hold them all")


def _favours_sweeps(outcome: Outcome, axis: int) -> bool:
    """Tiles learn the ties across a slice from the sample alone, and know nothing of unconnected blocks."""
    problem = outcome.model.problem
    is_low_rank = all(member.name in FAMILIES for member in outcome.members)
    is_wide = not problem.ordered and problem.cells.count < (prod(problem.shape) // problem.shape[axis]) ** 2
    return is_low_rank or is_wide or outcome.targets.support.group_count > 1
