"""The scale on which an estimator sees the values: a unit, a root or logarithm, and a centre, for each variable."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.statistics import slice_means, slice_quantiles, slice_sums
from rankfill.observations.cells import CellList, Cells, Where, pick

Function: TypeAlias = Callable[[Array], Array]

LINEAR, ROOT, LOG = 1.0, 0.5, 0.0

_GRAIN = 2.0**-20  # values are rounded to it, so that a change of unit cannot change a random walk
_PRIOR_CELLS = 4.0
_CLEAR = 4.0  # the gain in log likelihood for which a variable leaves the power of the others


class Transform(NamedTuple):
    """``(g(value / unit + shift) - centre) / spread``, where g is the identity, the square root or the logarithm.

    Past its knee g goes on as its tangent, so that a wild score cannot become an astronomical value.
    All items broadcast to the cells.
    """

    unit: Array
    power: Array
    shift: Array
    knee: Array
    centre: Array
    spread: Array

    @classmethod
    def dividing(cls, unit: Array) -> Self:
        """One that only divides, and so keeps the rank."""
        one = np.ones_like(unit)
        return cls(unit, one, 0 * one, one, 0 * one, one)

    @classmethod
    def fitted(cls, sample: CellList, axis: int | None, power: Array | float = LINEAR) -> Self:
        """One that gives each slice along `axis` a mean of 0 and a variance of 1."""
        sizes = np.abs(sample.values)
        unit = slice_quantiles(sample, sizes, axis, [1])[0]
        unit[unit == 0] = unit.max() or 1.0
        plain = cls.dividing(unit)._replace(power=power * np.ones_like(unit), knee=np.full_like(unit, 2.0))
        if np.any(power == LOG):
            plain = plain._replace(shift=np.where(power == LOG, _log_shift(sample, unit, axis), 0))
        values = plain.forward(sample.values, sample.coords)
        centre = slice_means(sample, values, axis)
        squares = slice_sums(sample, (values - pick(centre, sample.coords)) ** 2, axis)
        return plain._replace(centre=centre, spread=_spreads(squares, slice_sums(sample, None, axis)))

    @property
    def is_linear(self) -> bool:
        return bool(np.all(self.power == LINEAR))

    def at(self, where: Where) -> Self:
        """The transform of some cells, for their values alone."""
        return type(self)(*(pick(item, where) for item in self))

    def forward(self, values: Array, where: Where) -> Array:
        return self.at(where).scores(values)

    def scores(self, values: Array) -> Array:
        values = values / self.unit
        if not self.is_linear:
            inside = np.clip(values + self.shift, 1e-300, self.knee)
            curved = _by_power(self.power, np.sqrt, np.log, inside)
            curved += np.maximum(values + self.shift - self.knee, 0) * self._knee_slope
            values = np.where(self.power == LINEAR, values, curved)
        return (values - self.centre) / self.spread

    def values(self, scores: Array) -> Array:
        values = scores * self.spread + self.centre
        if not self.is_linear:
            top = _by_power(self.power, np.sqrt, np.log, self.knee)
            straight = _by_power(self.power, lambda root: np.maximum(root, 0) ** 2, np.exp, np.minimum(values, top))
            straight += np.maximum(values - top, 0) / self._knee_slope - self.shift
            values = np.where(self.power == LINEAR, values, straight)
        return values * self.unit

    def rounded(self, cells: Cells) -> Cells:
        """The cells on this scale, in float32."""

        def change(values: Array, where: Where) -> Array:
            return np.round(self.forward(values, where).clip(-1e6, 1e6) / _GRAIN) * _GRAIN

        return cells.mapped(change, np.float32)

    def log_slopes(self, values: Array, resolution: Array | float) -> Array:
        """Of the scores against the values. They are secants, since a tangent at a recorded zero is infinite."""
        width = np.maximum(resolution, 1e-6 * np.abs(values))
        return np.log((self.scores(values + width) - self.scores(values)) / width + 1e-300)

    @property
    def _knee_slope(self) -> Array:
        return np.where(self.power == ROOT, 0.5 / np.sqrt(self.knee), 1 / self.knee)


def _by_power(power: Array, of_roots: Function, of_logs: Function, values: Array) -> Array:
    if not np.any(power == LOG):
        return of_roots(values)
    if not np.any(power == ROOT):
        return of_logs(values)
    return np.where(power == ROOT, of_roots(values), of_logs(values))


def evening_powers(sample: CellList, axis: int | None, may_curve: Array) -> Array:
    """For each slice, the power under which its values look most Gaussian (Box and Cox 1964).

    The log likelihood of a power is ``sum(log slope)``, as the scores have a unit variance under each.
    """
    powers = np.array([LINEAR, ROOT, LOG])
    positive = sample.select(sample.values > 0)
    resolution = pick(slice_quantiles(positive, positive.values, axis, [0])[0], sample.coords) * (sample.values == 0)
    likelihoods = []
    for power in powers:
        transform = Transform.fitted(sample, axis, np.where(may_curve, power, LINEAR)).at(sample.coords)
        slopes = transform.log_slopes(sample.values, resolution + 1e-9 * transform.unit * transform.spread)
        likelihoods.append(slice_sums(sample, slopes, axis))
    gains = np.array(likelihoods) - likelihoods[0]
    gains[1:] -= _CLEAR + 0.02 * slice_sums(sample, None, axis)  # a slight skew is no reason, however certain
    common = np.argmax(gains.reshape(3, -1).sum(axis=1))
    gains[common] += _CLEAR
    return np.where(may_curve, powers[gains.argmax(axis=0)], LINEAR)


def _log_shift(sample: CellList, unit: Array, axis: int | None) -> Array:
    """What keeps the logarithm off zero: half of a low value where zeros occur, and next to nothing elsewhere."""
    values = sample.values / pick(unit, sample.coords)
    low = slice_quantiles(sample.select(values > 0), values[values > 0], axis, [0.02])[0]
    has_zeros = slice_quantiles(sample, values, axis, [0])[0] <= 1e-4 * low
    return low * np.where(has_zeros, 0.5, 1e-6)


def _spreads(squares: Array, counts: Array) -> Array:
    """Standard deviations. That of a slice with very few cells leans on the others'."""
    variances = squares / np.maximum(counts - 1, 1)
    usual = np.median(variances[variances > 0]) if variances.any() else 1.0
    prior = _PRIOR_CELLS / np.maximum(counts, 1) ** 2
    leaning = (variances + prior * np.minimum(usual, 100 * variances)) / (1 + prior)
    return np.sqrt(np.where(variances > 0, leaning, usual))
