"""The blended fill of the gaps, in the data's own units, with its intervals and draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rankfill.completion.beliefs import Belief
from rankfill.completion.blend import Calibration, mixture
from rankfill.completion.gaps import Kind
from rankfill.completion.scales import Scale
from rankfill.compute.arrays import Array, Box
from rankfill.observations.cells import Where, extent, pick

_ONE_DEVIATION = 0.8, 1.2816  # a level, and the normal factor for it


@dataclass(frozen=True, eq=False)
class Member:
    scale: Scale
    belief: Belief

    def mean(self, where: Where) -> Array:
        return self.scale.backward(self.belief.mean(where), where) if self.scale.power == 1 else self.moments(where)[0]

    def moments(self, where: Where) -> tuple[Array, Array]:
        return self.scale.moments(self.belief.mean(where), self.belief.variance(where), where)


@dataclass(frozen=True, eq=False)
class Forecast:
    members: Sequence[Member]
    weights: Array  # for each kind of gap and each member
    calibration: Calibration
    kinds: Array  # of each cell, broadcasting
    bounds: tuple[Array, Array]
    shifts: Array | None = None  # of each gap's mean, in its deviations, where gaps depend weakly on the value

    def mean(self, where: Where) -> Array:
        if len(self.members) == 1 and self.shifts is None:
            return self._clipped(self.members[0].mean(where), where)
        return self._moments(where)[0]

    def interval(self, level: float, where: Where) -> Array:
        """The lower and the upper ends, along a new first axis."""
        mean, deviation = self._moments(where)
        reach = deviation * self._for_kinds(self.calibration.factors(level), where)
        return self._clipped(np.array([mean - reach, mean + reach]), where)

    def draw(self, whole: Box, mean: Array, rng: np.random.Generator) -> Array:
        """One member's draw for each kind of gap, stretched about the `mean` to the errors that were measured."""
        chosen = (self.weights.cumsum(axis=1)[:, :-1] <= rng.random()).sum(axis=1)
        which, values = self._for_kinds(chosen, whole), np.zeros(mean.shape)
        for k in np.unique(which):
            member = self.members[k]
            np.copyto(values, member.scale.backward(member.belief.draw(whole, rng), whole), where=which == k)
        centre = mean if self.shifts is None else replace(self, shifts=None).mean(whole)
        stretch = self.calibration.factors(_ONE_DEVIATION[0]) / _ONE_DEVIATION[1]
        return self._clipped(mean + self._for_kinds(stretch, whole) * (values - centre), whole)

    def of_new_slices(self, values: Array, mode: int) -> Array:
        """The fill of further slices along `mode`, each taken alone. Gaps are NaN."""
        whole, total = tuple(slice(0, size) for size in values.shape), np.zeros(values.shape)
        shifts = 0 if self.shifts is None or self.shifts.shape[mode] > 1 else self.shifts
        for weight, member in zip(self.weights[Kind.SCATTERED], self.members, strict=True):
            if weight:
                scale = member.scale.for_new(values, mode)
                mean, deviation = scale.moments(*member.belief.of_new_slices(scale.forward(values, whole), mode), whole)
                total += weight * (mean + shifts * deviation)
        return self._clipped_new(total, mode)

    def _clipped_new(self, values: Array, mode: int) -> Array:
        return values.clip(self.bounds[0].min(axis=mode, keepdims=True), self.bounds[1].max(axis=mode, keepdims=True))

    def _moments(self, where: Where) -> tuple[Array, Array]:
        means, deviations = np.stack([member.moments(where) for member in self.members], axis=1)
        mean, deviation = mixture(self._for_kinds(self.weights, where), means, deviations)
        if self.shifts is not None:
            mean = mean + pick(self.shifts, where) * deviation
        return self._clipped(mean, where), deviation

    def _for_kinds(self, table: Array, where: Where) -> Array:
        """A table's row for each cell, with the table's columns first."""
        kinds = np.broadcast_to(pick(self.kinds, where) % Kind.NONE, extent(where))
        return table.T[..., kinds]

    def _clipped(self, values: Array, where: Where) -> Array:
        return values.clip(pick(self.bounds[0], where), pick(self.bounds[1], where))
