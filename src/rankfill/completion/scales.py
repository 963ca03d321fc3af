"""The scale on which a method sees the values: a unit, a root or logarithm, and a centre, for each variable."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.observations.cells import CellList, Cells, Where, pick

POWER_NAMES = {1.0: "", 0.5: "square roots", 0.0: "logarithms"}

_GRAIN = 2.0**-20  # values are rounded to it, so that a change of unit cannot change a random walk
_FEW = 4.0  # a variable's statistics lean on those of all variables as on this many cells
_WIDEST_LOG = 1.0  # the mean of a log-normal is not trusted beyond this standard deviation


@dataclass(frozen=True, eq=False)
class Scale:
    """``(bend(value / unit) - centre) / spread``. Each array has one item, or one for each slice along `axis`."""

    axis: int | None
    unit: Array
    centre: Array
    spread: Array
    is_centred: bool = True
    power: float = 1.0  # 0 stands for the logarithm
    bent: Array | None = None  # the variables that take the power
    shift: Array | None = None  # keeps the logarithm off zero

    @classmethod
    def of_units(cls, axis: int | None, unit: Array) -> Self:
        return cls(axis, unit, np.zeros_like(unit), np.ones_like(unit), is_centred=False)

    def bending(self, power: float, bent: Array, sample: CellList) -> Self:
        shift = None
        if power == 0:
            values = sample.values / pick(self.unit, sample.coords)
            low = quantiles(sample.select(values > 0), values[values > 0], self.axis, [0.02])[0]
            shift = low * np.where(quantiles(sample, values, self.axis, [0])[0] > 1e-4 * low, 1e-6, 0.5)
        return self if power == 1 else replace(self, power=power, bent=bent, shift=shift)

    def centred(self, sample: CellList) -> Self:
        """With a mean of 0 and a variance of 1, in each variable."""
        values = self._bent(sample.values, sample.coords)
        if self.axis is not None:
            groups, size = sample.coords[:, self.axis], sample.shape[self.axis]
            counts = np.bincount(groups, minlength=size)
            centre = np.bincount(groups, values, size) / np.maximum(counts, 1)
            centre[counts == 0] = np.median(centre[counts > 0])
            squares = np.bincount(groups, (values - centre[groups]) ** 2, size)
            usual = np.median((squares / np.maximum(counts - 1, 1))[counts > 0]) or 1.0
            spread = np.sqrt((squares + usual * _FEW / (counts + 1)) / np.maximum(counts - 1 + _FEW / (counts + 1), 1))
            return replace(
                self, centre=centre.reshape(self.unit.shape), spread=spread.reshape(self.unit.shape), is_centred=True
            )
        ones, centre = np.ones((1,) * len(sample.shape)), values[0] + np.mean(values - values[0])
        return replace(self, centre=centre * ones, spread=(np.std(values - centre) or 1.0) * ones, is_centred=True)

    def for_new(self, values: Array, mode: int) -> "Scale":
        """The scale for further slices along `mode`. If they are variables, each has its own unit."""
        if mode != self.axis:
            return self
        others = tuple(n for n in range(values.ndim) if n != mode)
        known = np.ma.masked_invalid(values)
        unit = known.std(axis=others, keepdims=True).filled(0)
        unit[unit == 0] = np.median(self.unit)
        centre = known.mean(axis=others, keepdims=True).filled(0) / unit * self.is_centred
        return Scale(mode, unit, centre, np.ones_like(unit), self.is_centred)

    def forward(self, values: Array, where: Where) -> Array:
        return (self._bent(values, where) - pick(self.centre, where)) / pick(self.spread, where)

    def rounded(self, cells: Cells) -> Cells:
        """The cells on this scale, in float32."""
        return cells.mapped(lambda v, where: np.round(self.forward(v, where).clip(-1e6, 1e6) / _GRAIN) * _GRAIN, "f4")

    def backward(self, scaled: Array, where: Where) -> Array:
        values = scaled * pick(self.spread, where) + pick(self.centre, where)
        if self.bent is not None:
            if self.shift is None:
                straight = np.maximum(values, 0) ** 2
            else:
                straight = np.exp(np.minimum(values, 40)) - pick(self.shift, where)
            values = np.where(pick(self.bent, where), straight, values)
        return values * pick(self.unit, where)

    def moments(self, mean: Array, variance: Array, where: Where) -> tuple[Array, Array]:
        """The mean and standard deviation, in the data's units, of a Gaussian on this scale."""
        deviation = np.sqrt(variance)
        if self.bent is None:
            return self.backward(mean, where), deviation * pick(self.spread, where) * pick(self.unit, where)
        inside = np.where(pick(self.bent, where), np.maximum(mean, self.forward(np.zeros(()), where)), mean)
        width = (self.backward(inside + deviation, where) - self.backward(inside - deviation, where)) / 2
        if self.shift is not None:
            deviation = np.minimum(deviation, _WIDEST_LOG / pick(self.spread, where))
        low, middle, high = (self.backward(mean + node * 3**0.5 * deviation, where) for node in (-1, 0, 1))
        return low / 6 + middle / 1.5 + high / 6, width  # Gauss-Hermite

    def _bent(self, values: Array, where: Where) -> Array:
        values = values / pick(self.unit, where)
        if self.bent is None:
            return values
        positive = np.maximum(values, 0)
        bent = np.sqrt(positive) if self.shift is None else np.log(positive + pick(self.shift, where))
        return np.where(pick(self.bent, where), bent, values)


def quantiles(cells: CellList, values: Array, axis: int | None, levels: list[float]) -> Array:
    """For each level, the quantile of `values` in each slice along `axis`, shaped to broadcast.

    An empty slice takes the median of the others.
    """
    shape = [size if n == axis else 1 for n, size in enumerate(cells.shape)]
    if not len(values):
        return np.ones((len(levels), *shape))
    order, counts = np.argsort(values), np.array([len(values)])
    if axis is not None:
        groups = cells.coords[:, axis].astype(np.min_scalar_type(shape[axis]))  # short keys sort by radix
        order, counts = order[np.argsort(groups[order], kind="stable")], np.bincount(groups, minlength=shape[axis])
    places = counts.cumsum() - counts + np.round(np.outer(levels, counts - 1)).astype(int)
    found = values[order[places % len(values)]].astype(float)
    found[:, counts == 0] = np.median(found[:, counts > 0], axis=1)[:, None]
    return found.reshape(len(levels), *shape)
