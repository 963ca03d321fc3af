"""The selection of each cell, estimated for all variables at once or for each, or taken from known limits."""

from typing import NamedTuple

import numpy as np

from rankfill.completion.causes import Suspicion
from rankfill.completion.scales import quantiles
from rankfill.completion.selected import Selected, Selection
from rankfill.compute.arrays import Array
from rankfill.missingness import estimate
from rankfill.missingness.estimate import Estimate, Sample
from rankfill.missingness.mechanism import NEVER, Mechanism
from rankfill.observations.cells import CellList, pick

_FEW_HELD = 5
_SLICE_CELLS = 10  # from which a slice's last value says where its limit is
_SOFT = 2  # a blur, in standard deviations
_PRICE = 5  # in log likelihood, of limits that differ between slices; and 3 more for each slice


class Found(NamedTuple):
    selection: Selection
    likelihood: float


def from_limits(given: tuple[Array, ...], forecast: Selected, sample: Sample, whole: tuple[slice, ...]) -> Found:
    """A gap with a limit on each side is taken to lie beyond the one that is nearer to its prediction."""
    below, above = given
    if (both := below < above).any():
        is_low = forecast.predictions(whole)[0] < forecast.scale.forward(
            np.where(both, below / 2 + above / 2, 0), whole
        )
        below, above = np.where(both & ~is_low, np.nan, below), np.where(both & is_low, np.nan, above)
    limits = forecast.scale.forward(np.where(np.isnan(below), above, below), whole)
    free, sides = np.isnan(limits), np.where(np.isnan(below) & ~np.isnan(above), -1, 1)
    mechanisms = np.array(
        np.broadcast_arrays(sides, np.where(free, NEVER.limit, limits), 0, np.where(free, NEVER.ceiling, 1))
    )
    best = estimate.known(sample, Mechanism(*(pick(array, sample.gaps.coords) for array in mechanisms)))
    return Found(Selection(best.line.reshape(3, *[1] * len(whole)), mechanisms), best.likelihood)


def from_evidence(suspicion: Suspicion, observed: CellList, sample: Sample) -> Found:
    """`observed` is on the scale of the sample."""
    if suspicion.axis is None:
        return _for_all(suspicion.sides[0], observed, sample)
    scores = np.abs(sample.values - sample.seen.means) / sample.seen.deviations
    usual = Estimate(np.array([0, 1, np.quantile(scores, 0.9) / 1.645]), NEVER, 0)
    estimates = []
    for variable, side in enumerate(suspicion.sides):
        seen, gaps, known = (
            part.coords[:, suspicion.axis] == variable for part in (sample.seen, sample.gaps, observed)
        )
        own = Sample(sample.values[seen], sample.seen.select(seen), sample.gaps.select(gaps), sample.weight)
        is_open = side and seen.sum() >= _FEW_HELD and gaps.any()
        estimates.append(estimate.best(own, side, observed.values[known]) if is_open else usual)
    shape = [-1 if n == suspicion.axis else 1 for n in range(len(observed.shape))]
    lines, mechanisms = np.transpose([e.line for e in estimates]), np.transpose([e.mechanism for e in estimates])
    return Found(
        Selection(lines.reshape(3, *shape), mechanisms.reshape(4, *shape)), sum(e.likelihood for e in estimates)
    )


def _for_all(side: Array, observed: CellList, sample: Sample) -> Found:
    """One mechanism, though each slice of some axis may have its own limit.

    A sharp one lies at the slice's last value. A soft one moves with its mean, as when people rate what they like.
    """
    best = estimate.best(sample, side, observed.values)
    options = [_found(best, np.reshape(best.mechanism.limit, [1] * len(observed.shape)), 0)]
    for axis in np.flatnonzero(_SLICE_CELLS * np.array(observed.shape) <= observed.count).tolist():
        if best.mechanism.blur < _SOFT and estimate.is_edge(observed.values, side):
            limits = side * quantiles(observed, side * observed.values, axis, [0])[0]
            price = _PRICE + 3 * limits.size * len(sample.values) / observed.count
            options.append(_found(estimate.hard(sample, side, pick(limits, sample.gaps.coords)), limits, price))
        elif best.mechanism.blur >= _SOFT:
            at, size = observed.coords[:, axis], observed.shape[axis]
            means = np.bincount(at, observed.values, size) / (np.bincount(at, minlength=size) + _SLICE_CELLS / 3)
            means = means.reshape([-1 if n == axis else 1 for n in range(len(observed.shape))])
            own = estimate.soft(sample, side, (pick(means, sample.seen.coords), pick(means, sample.gaps.coords)))
            options.append(_found(own, own.mechanism.limit + means, 0))
    return max(options, key=lambda option: option.likelihood)


def _found(best: Estimate, limits: Array, price: float) -> Found:
    mechanisms = np.array(np.broadcast_arrays(*best.mechanism._replace(limit=limits)))
    return Found(Selection(best.line.reshape(3, *[1] * limits.ndim), mechanisms), best.likelihood - price)
