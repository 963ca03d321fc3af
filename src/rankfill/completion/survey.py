"""A first look at the values: which axis holds variables in unlike units, and which cells may be gross errors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rankfill.completion.scales import Scale, quantiles
from rankfill.compute.arrays import Array
from rankfill.models.cp import CPFamily
from rankfill.observations.cells import TILE, CellList, Cells, Where, joined, pick
from rankfill.solvers.engine import Engine, Fitted, unknowns
from rankfill.solvers.search import Effort
from rankfill.solvers.shrinkage import STRENGTH

_SAMPLE = 100_000
_UNLIKE = np.log(2)  # the scatter of the slices' log spreads from which they may be in unlike units
_OFFSET = 10  # or the scatter of their centres, in spreads
_PLAINLY_UNLIKE = 20  # the ratio of spreads from which units are unlike beyond doubt
_ROUGH = Effort(max_sweeps=6, tolerance=1.0, restarts=False)
_ROUGH_RANK = 6
_ROUNDS = 3
_FEW_CELLS = 40
_GROSS = 4  # times the 95th percentile of the residuals
_SKEWED = 1.0  # the skewness from which logarithms are tried
_VARIED = 0.1  # and the coefficient of variation from which roots are


@dataclass(frozen=True, eq=False)
class Survey:
    units: Scale  # only divides, so it keeps the rank
    lowest: Array  # the least value of each variable
    suspects: CellList
    sample: CellList  # of the other cells
    robust: Scale

    @cached_property
    def linear(self) -> Scale:
        return self.units.centred(self.sample)

    def allowing_negatives(self, cells: Array) -> "Survey":
        axes = tuple(n for n, size in enumerate(self.lowest.shape) if size == 1)
        return replace(self, lowest=np.where(cells.any(axis=axes, keepdims=True), -np.inf, self.lowest))

    def together(self, small: float = 0.1) -> "Survey | None":
        """The survey with one unit for all variables, unless one dwarfs those at the quantile `small`."""
        units, centres = self.linear.unit * self.linear.spread, self.linear.unit * self.linear.centre
        if self.units.axis is None or max(units.max(), np.ptp(centres)) > _PLAINLY_UNLIKE * np.quantile(units, small):
            return None
        return replace(self, units=Scale.of_units(None, _robust_scale(self.sample, None)[0].unit))

    def scales(self) -> list[Scale]:
        """The linear scale, and those with roots and logarithms where they might help."""
        coords = self.sample.coords
        bent = (self.lowest if self.lowest.shape == self.units.unit.shape else self.lowest.min(keepdims=True)) >= 0
        if not bent.any():
            return [self.linear]
        powers, chosen = [], np.broadcast_to(pick(bent, coords), self.sample.count)
        scores = self.linear.forward(self.sample.values, coords)[chosen]
        if np.any((self.linear.spread > _VARIED * self.linear.centre) & bent):
            powers.append(0.5)
        if powers and len(scores) and (np.mean(scores**3) > _SKEWED or np.ptp(np.log(self.units.unit)) > 2):
            powers.append(0.0)
        bendings = [self.units.bending(power, bent, self.sample) for power in powers]
        return [self.linear, *(scale.centred(self.sample) for scale in bendings)]


def survey(cells: Cells, variables: int | None, seed: int) -> Survey:
    """`variables` is the axis that holds them, where the labels say so."""
    sample = cells.as_list() if cells.count <= 2 * _SAMPLE else cells.sample(_SAMPLE)
    sample = replace(sample, values=sample.values.astype(float))
    axes = [n for n, size in enumerate(cells.shape) if 1 < size <= sample.count // 3]
    unlikeness = {n: _unlikeness(sample, n) for n in (axes if variables is None else [variables])}
    axis = max((n for n in unlikeness if unlikeness[n] > 1), key=unlikeness.__getitem__, default=None)
    rough = _Rough(*_robust_scale(sample, axis))
    before = cells.count
    for _ in range(_ROUNDS):
        rough = rough.refitted(cells, sample, seed)
        suspects = joined([part.select(rough.doubts(part)) for part in cells.pieces(8 * TILE)])
        if not 0 < suspects.count < 0.8 * before:
            break
        before = suspects.count
    if axis is not None and rough.fitted is not None and _has_even_noise(sample, rough):
        axis = None
    sample = sample.select(~rough.doubts(sample))
    units = Scale.of_units(axis, _robust_scale(sample, axis)[0].unit)
    found = Survey(units, _lowest(cells, axis if variables is None else variables), suspects, sample, rough.scale)
    # The longest axis holds samples, which may well differ in size.
    return (found.together(0.5) or found) if variables is None and axis == np.argmax(cells.shape) else found


@dataclass(frozen=True, eq=False)
class _Rough:
    """A quick low-rank fit that follows no cell further than its neighbours lead."""

    scale: Scale
    reach: float
    fitted: Fitted | None = None
    limit: float = np.inf

    def refitted(self, cells: Cells, sample: CellList, seed: int) -> "_Rough":
        def tamed(values: Array, where: Where) -> Array:
            expected = self._expected(where)
            leeway = np.maximum(np.abs(expected), self.reach)
            return self.scale.forward(values, where).clip(expected - leeway, expected + leeway).round(6)

        engine, fitted = Engine(cells.mapped(tamed, "f4"), cells.shape, _ROUGH_RANK), None
        for rank in range(min(_ROUGH_RANK, max(sorted(cells.shape)[-2] // 2, 1)), 0, -1):
            if 4 * unknowns(family := CPFamily.of_size(cells.shape, rank), engine.support) <= cells.count:
                fitted = engine.fit(family, STRENGTH, _ROUGH, seed, self.fitted)
                break
        rough = replace(self, fitted=fitted)
        usual = float(np.quantile(rough.misfits(sample), 0.95)) if sample.count >= _FEW_CELLS else np.inf
        return replace(rough, limit=max(_GROSS * usual, self.reach / 4))

    def misfits(self, cells: CellList) -> Array:
        return np.abs(self.scale.forward(cells.values, cells.coords) - self._expected(cells.coords))

    def doubts(self, cells: CellList) -> Array:
        expected = self._expected(cells.coords)
        return np.abs(self.scale.forward(cells.values, cells.coords) - expected) > self.limit + np.abs(expected) / 2

    def _expected(self, where: Where) -> Array:
        if self.fitted is None:
            return np.zeros(())
        if isinstance(where, tuple):
            return self.fitted.model.take(where).dense(self.fitted.scale)
        return self.fitted.predict(where)


def _robust_scale(sample: CellList, axis: int | None) -> tuple[Scale, float]:
    """A scale that a few wild values cannot move, and the size on it that nearly all values stay under."""
    least, low, middle, high, most = quantiles(sample, sample.values, axis, [0, 0.05, 0.5, 0.95, 1])
    unit = np.where(high > low, high / 3 - low / 3, np.where(most > least, most / 3 - least / 3, np.abs(middle)))
    unit[unit == 0] = np.median(unit[unit > 0]) if unit.any() else 1.0
    scale = Scale(axis, unit, middle / unit, np.ones_like(unit))
    return scale, max(float(np.quantile(np.abs(scale.forward(sample.values, sample.coords)), 0.97)), 2.0)


def _unlikeness(sample: CellList, axis: int) -> float:
    """Above 1 if neighbouring slices differ much in spread or centre. A gradual change is no change of unit."""
    low, middle, high = quantiles(sample, sample.values, axis, [0.1, 0.5, 0.9]).reshape(3, -1)
    counts = np.bincount(sample.coords[:, axis], minlength=len(low))
    if np.count_nonzero(kept := (high > low) & (counts >= 3)) < 2:
        return 0.0
    spreads = high[kept] / 2 - low[kept] / 2
    scatter = np.mean(np.diff(np.log(spreads)) ** 2) / 2 - np.mean(4 / counts[kept])
    offsets = np.mean(np.abs(np.diff(middle[kept] / np.median(spreads))))
    return max(float(max(scatter, 0) ** 0.5 / _UNLIKE), float(offsets / _OFFSET))


def _has_even_noise(sample: CellList, rough: _Rough) -> bool:
    """Whether the slices differ in their signal alone, as those of a low-rank array do, and not in their noise."""
    robust, misfits = rough.scale, rough.misfits(sample)
    units = np.log(robust.unit.ravel())
    noises = np.log(quantiles(sample, misfits, robust.axis, [0.7]).ravel() + 1e-6) + units
    units = units - units.mean()
    offsets = np.ptp(robust.centre * robust.unit) > 3 * _OFFSET * np.median(robust.unit)
    return bool(units @ noises < 0.5 * units @ units) and not offsets


def _lowest(cells: Cells, axis: int | None) -> Array:
    lowest = np.full(1 if axis is None else cells.shape[axis], np.inf)
    for part in cells.pieces(8 * TILE):
        np.minimum.at(
            lowest, np.zeros(part.count, int) if axis is None else part.coords[:, axis], part.values.astype(float)
        )
    return lowest.reshape([-1 if n == axis else 1 for n in range(len(cells.shape))])
