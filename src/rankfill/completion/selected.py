"""The fill of gaps that depend on the value: a forecast of all cells, turned into one of the cells that were lost."""

from dataclasses import dataclass

import numpy as np

from rankfill.completion.blend import mixture
from rankfill.completion.forecast import Forecast
from rankfill.completion.gaps import Kind
from rankfill.completion.scales import Scale
from rankfill.compute.arrays import Array, Box
from rankfill.missingness.mechanism import NEVER, Mechanism, levels_of
from rankfill.observations.cells import Where, pick

_NODES = np.polynomial.hermite_e.hermegauss(7)


@dataclass(frozen=True, eq=False)
class Selection:
    """Every array broadcasts to the cells, after a first axis that lists the items."""

    lines: Array  # as in an `Estimate`
    mechanisms: Array  # the fields of a `Mechanism`

    def at(self, where: Where) -> Mechanism:
        return Mechanism(*(pick(array, where) for array in self.mechanisms))

    def unselected(self, mean: Array, deviation: Array, where: Where) -> tuple[Array, Array]:
        """A model's prediction as one of the value, before it is known to be a gap."""
        offset, slope, stretch = (pick(array, where) for array in self.lines)
        return offset + slope * mean, stretch * deviation

    def for_new(self, mode: int) -> "Selection":
        """What differs between the slices along `mode` says nothing of a new one."""
        if self.lines.shape[mode + 1] == self.mechanisms.shape[mode + 1] == 1:
            return self
        shape = (-1, *[1] * (self.lines.ndim - 1))
        return Selection(np.reshape([0.0, 1, 1], shape), np.reshape(NEVER, shape))


@dataclass(frozen=True, eq=False, kw_only=True)
class Selected(Forecast):
    """The members share one scale, on which the selection is given."""

    selection: Selection

    @property
    def scale(self) -> Scale:
        return self.members[0].scale

    def predictions(self, where: Where) -> tuple[Array, Array]:
        moments = [(member.belief.mean(where), member.belief.variance(where)) for member in self.members]
        return _blended(self._for_kinds(self.weights, where), moments)

    def mean(self, where: Where) -> Array:
        return self._clipped(_mean(self._mechanism(where), self._unselected(where), self.scale, where), where)

    def interval(self, level: float, where: Where) -> Array:
        moments = self._unselected(where)
        ends = [self._mechanism(where).quantile(0.5 + side * level / 2, *moments) for side in (-1, 1)]
        # A value that is lost by chance or by a limit has two humps, between which the mean may lie.
        lower, upper = self._clipped(self.scale.backward(np.array(ends), where), where)
        mean = self.mean(where)
        return np.array([np.minimum(lower, mean), np.maximum(upper, mean)])

    def draw(self, whole: Box, mean: Array, rng: np.random.Generator) -> Array:
        """One member's draw gives each gap its rank, which keeps the ties between the gaps."""
        belief = self.members[rng.choice(len(self.members), p=self.weights[Kind.SCATTERED])].belief
        levels = levels_of((belief.draw(whole, rng) - belief.mean(whole)) / np.sqrt(belief.variance(whole)))
        scaled = self._mechanism(whole).quantile(levels, *self._unselected(whole))
        return self._clipped(self.scale.backward(scaled, whole), whole)

    def of_new_slices(self, values: Array, mode: int) -> Array:
        whole, scale = tuple(slice(0, size) for size in values.shape), self.scale.for_new(values, mode)
        moments = [member.belief.of_new_slices(scale.forward(values, whole), mode) for member in self.members]
        found = _blended(self.weights[Kind.SCATTERED].reshape(-1, *[1] * values.ndim), moments)
        selection = self.selection.for_new(mode)
        return self._clipped_new(_mean(selection.at(whole), selection.unselected(*found, whole), scale, whole), mode)

    def _unselected(self, where: Where) -> tuple[Array, Array]:
        return self.selection.unselected(*self.predictions(where), where)

    def _mechanism(self, where: Where) -> Mechanism:
        """A slice that is missing whole was not measured, whatever its values."""
        mechanism = self.selection.at(where)
        if not (empty := pick(self.kinds, where) == Kind.EMPTY_SLICE).any():
            return mechanism
        return Mechanism(*(np.where(empty, *pair) for pair in zip(NEVER, mechanism, strict=True)))


def _blended(weights: Array, moments: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    means, variances = np.stack([np.broadcast_arrays(*pair) for pair in moments], axis=1).astype(float)
    return mixture(weights, means, np.sqrt(variances))


def _mean(mechanism: Mechanism, moments: tuple[Array, Array], scale: Scale, where: Where) -> Array:
    if scale.power == 1:
        return scale.backward(mechanism.moments(*moments)[0], where)
    values = [scale.backward(mechanism.quantile(level, *moments), where) for level in levels_of(_NODES[0])]
    return np.average(values, axis=0, weights=_NODES[1])
