"""The work on one window of slices."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from rankfill.completion.bounds import MARGIN
from rankfill.completion.extension import extended, new_problem
from rankfill.completion.filling import Filling
from rankfill.completion.outcome import Outcome
from rankfill.compute.arrays import Array
from rankfill.data.statistics import slice_ranges
from rankfill.data.targets import Targets
from rankfill.observations.cells import GappyArray
from rankfill.tiling.outages import Variogram, WidenedBlend
from rankfill.tiling.tiles import along


class Tally(NamedTuple):
    """Of the gaps that are filled, and of two kinds that are not."""

    by_fibre: Array
    too_long: int
    empty_slices: Array  # along the tiles' axis


class Conditioner(NamedTuple):
    """All that travels to the workers."""

    outcome: Outcome
    axis: int
    variogram: Variogram | None  # if the axis is ordered

    @classmethod
    def of(cls, outcome: Outcome, axis: int, margin: int) -> Self:
        return cls(outcome, axis, Variogram.of(outcome, axis, margin) if margin else None)

    def filling(self, values: Array, coordinates: Array) -> Filling:
        if not np.isnan(values).any():
            return Filling(GappyArray(values), values.dtype, None)
        outcome = self.given(values, coordinates)
        if self.variogram is not None:
            blend = WidenedBlend.of(outcome.model.blend, self.variogram)
            outcome = replace(outcome, model=replace(outcome.model, blend=blend))
        return Filling(GappyArray(values), values.dtype, outcome)

    def given(self, values: Array, coordinates: Array) -> Outcome:
        limits = self.outcome.model.problem.options.limits
        found = extended(self.outcome, values.astype(float), self.axis, coordinates, limits, follows=False)
        assert found is not None
        model = found.outcome.model
        if not model.problem.cells.count:
            return found.outcome
        # The sample's range must not hold back a series that drifts beyond it.
        lowest, highest = slice_ranges(model.problem.listed, model.problem.variables.axis)
        room = MARGIN * (highest - lowest)
        bounds = model.bounds._replace(
            lowest_fill=np.minimum(model.bounds.lowest_fill, lowest - room),
            highest_fill=np.maximum(model.bounds.highest_fill, highest + room),
        )
        return replace(found.outcome, model=replace(model, bounds=bounds))

    def tally(self, values: Array, coordinates: Array, own: slice) -> Tally:
        """Of the slices in `own`. No member is conditioned for it."""
        fitted = self.outcome.model.problem
        limits = fitted.options.limits
        problem, _ = new_problem(fitted, values.astype(float), self.axis, coordinates, limits, follows=False)
        targets = self.outcome.targets.of_new(problem)
        is_filled = self._is_filled(values, targets)[along(self.axis, own)]
        too_long = 0
        if targets.too_long:
            unlimited = replace(problem, options=replace(problem.options, max_gap=None, max_duration=None))
            is_possible = self._is_filled(values, self.outcome.targets.of_new(unlimited))[along(self.axis, own)]
            too_long = int(np.count_nonzero(is_possible & ~is_filled))
        return Tally(
            is_filled.sum(axis=self.axis), too_long, np.flatnonzero(targets.support.groups[self.axis][own] < 0)
        )

    def _is_filled(self, values: Array, targets: Targets) -> Array:
        gaps = Filling(GappyArray(values), values.dtype, replace(self.outcome, targets=targets)).gaps
        is_filled = np.zeros(values.shape, bool)
        is_filled[*gaps.T] = True
        return is_filled
