"""The mechanism of each cell: estimated for all variables at once or for each, or taken from known limits."""

from typing import NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.statistics import slice_quantiles, slice_shape, slice_sums
from rankfill.missingness import estimate
from rankfill.missingness.estimate import Estimate
from rankfill.missingness.mechanism import NEVER, UNCHANGED, Line, Lost, Mechanism
from rankfill.missingness.sample import Sample
from rankfill.observations.cells import CellList, pick

_FEW_HELD = 5
_SLICE_CELLS = 10  # from which a slice's last value says where its limit is
_SOFT = 2  # a blur, in standard deviations
_PRICE = 5  # in log likelihood, of limits that differ between slices; and 3 more for each slice


class Selection(NamedTuple):
    """Every array broadcasts to the cells, after a first axis that lists the fields of a `Line` or a `Mechanism`."""

    lines: Array
    mechanisms: Array
    likelihood: float = 0.0

    @classmethod
    def of(cls, found: Estimate, limits: Array, price: float = 0) -> Self:
        mechanisms = np.array(np.broadcast_arrays(*found.mechanism._replace(limit=limits)))
        return cls(np.reshape(found.line, (-1, *[1] * limits.ndim)), mechanisms, found.likelihood - price)

    def lost(self, coords: Array, means: Array, deviations: Array) -> Lost:
        line = Line(*(pick(array, coords) for array in self.lines))
        return Lost.of(line, Mechanism(*(pick(array, coords) for array in self.mechanisms)), means, deviations)

    def for_new(self, axis: int) -> Self:
        """What differs between the slices along `axis` says nothing of a new one."""
        if self.lines.shape[axis + 1] == self.mechanisms.shape[axis + 1] == 1:
            return self
        shape = (-1, *[1] * (self.lines.ndim - 1))
        return type(self)(np.reshape(UNCHANGED, shape), np.reshape(NEVER, shape))


def from_limits(sides: Array, limits: Array, sample: Sample) -> Selection:
    """The limits are scores, and NaN where none is known."""
    is_free = np.isnan(limits)
    parts = sides, np.where(is_free, NEVER.limit * sides, limits), 0, np.where(is_free, NEVER.ceiling, 1)
    mechanisms = np.array(np.broadcast_arrays(*parts))
    found = estimate.known(sample, Mechanism(*(pick(array, sample.gaps.coords) for array in mechanisms)))
    return Selection(np.reshape(found.line, (-1, *[1] * limits.ndim)), mechanisms, found.likelihood)


def from_evidence(axis: int | None, sides: Array, observed: CellList, sample: Sample) -> Selection:
    """`sides` has 0 for a slice along `axis` whose gaps are ignorable. `observed` is on the scale of the sample."""
    if axis is None:
        return _for_all(sides[0], observed, sample)
    estimates = []
    for index, side in enumerate(sides):
        own = sample.in_slice(axis, index)
        if side and len(own.values) >= _FEW_HELD and len(own.gaps.means):
            estimates.append(estimate.best(own, side, observed.values[observed.coords[:, axis] == index]))
        else:
            estimates.append(Estimate(UNCHANGED, NEVER, 0))
    lines, mechanisms, likelihoods = zip(*estimates, strict=True)
    shape = (-1, *slice_shape(observed.shape, axis))
    return Selection(np.transpose(lines).reshape(shape), np.transpose(mechanisms).reshape(shape), sum(likelihoods))


def _for_all(side: Array, observed: CellList, sample: Sample) -> Selection:
    """One mechanism, though each slice of some axis may have its own limit.

    A sharp one lies at the slice's last value. A soft one moves with its mean, as when people rate what they like.
    """
    best = estimate.best(sample, side, observed.values)
    choices = [Selection.of(best, np.reshape(best.mechanism.limit, [1] * len(observed.shape)))]
    for axis in np.flatnonzero(_SLICE_CELLS * np.array(observed.shape) <= observed.count).tolist():
        if best.mechanism.blur >= _SOFT:
            means = slice_sums(observed, observed.values, axis) / (slice_sums(observed, None, axis) + _SLICE_CELLS / 3)
            own = estimate.soft(sample, side, (pick(means, sample.seen.coords), pick(means, sample.gaps.coords)))
            choices.append(Selection.of(own, own.mechanism.limit + means))
        elif not best.is_hard and estimate.is_edge(observed.values, side):
            limits = side * slice_quantiles(observed, side * observed.values, axis, [0])[0]
            price = _PRICE + 3 * limits.size * len(sample.values) / observed.count
            choices.append(Selection.of(estimate.hard(sample, side, pick(limits, sample.gaps.coords)), limits, price))
    return max(choices, key=lambda choice: choice.likelihood)
