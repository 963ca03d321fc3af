"""The mechanism that best explains both the held-out values and where the gaps lie (Heckman 1979).

A model that was fitted to the observed cells alone is shrunk towards them. So the values are taken to scatter about a
line in its predictions, and that line is estimated too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from rankfill.compute.arrays import Array
from rankfill.missingness.mechanism import Line, Lost, Mechanism
from rankfill.missingness.sample import Sample

_TIES = 0.05  # a lowest value that so many cells share is the end of a scale, and no limit of detection
_SHARP = 0.12  # a blur, in standard deviations, that is no more than the errors' own tails
_SOFT = 1.5  # and one that no limit could be mistaken for
LINE_RANGES = [(-5.0, 5.0), (0.3, 3.0), (-2.0, 2.0)]
TAIL_RANGE = 0.01, 0.8
WIDENING_RANGE = -1.5, 1.5
_TAIL_PRICE = 15.0
_CHANCE_PRICE = 6.0  # in log likelihood


class _Parameter(NamedTuple):
    start: float
    lowest: float
    highest: float


_CEILING = _Parameter(2, -9, 12)  # its log odds


class Estimate(NamedTuple):
    line: Line
    mechanism: Mechanism
    likelihood: float

    @property
    def is_hard(self) -> bool:
        return not np.any(self.mechanism.blur)


def best(sample: Sample, side: Array, values: Array) -> Estimate:
    """A probit, or a limit at the last of the observed `values`."""
    probit = soft(sample, side)
    if probit.mechanism.blur > _SOFT or not is_edge(values, side):
        return probit
    limit = hard(sample, side, side * min(np.min(side * values), np.min(side * sample.values)))
    return limit if limit.likelihood > probit.likelihood or probit.mechanism.blur < _SHARP else probit


def soft(sample: Sample, side: Array, origins: tuple[Array | float, Array | float] = (0, 0)) -> Estimate:
    """A probit of the value, less its origin at the seen cells and at the gaps. Its errors are Gaussian."""

    def mechanism(ceiling: float, intercept: float, slope: float) -> Mechanism:
        return Mechanism(side, -side * intercept / slope, np.array(1 / slope), np.array(expit(ceiling)))

    free = [_CEILING, _Parameter(0, -20, 20), _Parameter(1, 0.005, 10)]
    return _fitted(sample, mechanism, free, has_tails=False, origins=origins)


def hard(sample: Sample, side: Array, limits: Array) -> Estimate:
    """`limits` has one item, or one for each of the sample's gaps.

    Some gaps are taken to be by chance only if long tails in the errors do not explain them about as well.
    """
    alone = known(sample, Mechanism(side, limits, np.zeros(()), np.ones(())))
    mixed = _fitted(sample, lambda ceiling: Mechanism(side, limits, np.zeros(()), np.array(expit(ceiling))), [_CEILING])
    return mixed if mixed.likelihood > alone.likelihood + _CHANCE_PRICE else alone


def known(sample: Sample, mechanism: Mechanism) -> Estimate:
    """`mechanism` is that of each of the sample's gaps."""
    return _fitted(sample, lambda: mechanism, [])


def is_edge(values: Array, side: Array) -> bool:
    """Whether the last value on that side could be a limit."""
    return bool(np.mean(side * values == np.min(side * values)) < max(_TIES, 2 / len(values)))


def line_prior(offset: float, slope: float, log_stretch: float, tail: float) -> float:
    """With few cells, the line stays where it was, and the tails Gaussian."""
    return -2 * (offset**2 + (slope - 1) ** 2 + log_stretch**2) - _TAIL_PRICE * tail


def _fitted(
    sample: Sample,
    mechanism: Callable[..., Mechanism],
    free: list[_Parameter],
    *,
    has_tails: bool = True,
    origins: tuple[Array | float, Array | float] = (0, 0),
) -> Estimate:
    """`free` has the mechanism's parameters."""
    seen, gaps = sample.seen, sample.gaps

    def line_of(parameters: Array) -> Line:
        offset, slope, log_stretch, tail, widening = parameters[:5]
        return Line(offset, slope, np.exp(log_stretch), tail, widening)

    def loss(parameters: Array) -> float:
        line, found = line_of(parameters), mechanism(*parameters[5:])
        total = line.log_density(sample.values, seen.means, seen.deviations).sum() + line_prior(*parameters[:4])
        if free:
            total += np.sum(found.log_seen(sample.values - origins[0]))
        shifted = line._replace(offset=line.offset - origins[1])
        total += sample.weight * Lost.of(shifted, found, gaps.means, gaps.deviations).log_chance().sum()
        return float(-total / len(sample.values))

    start = [0, 1, 0, 0.2 if has_tails else TAIL_RANGE[0], 0, *(own.start for own in free)]
    shape = [TAIL_RANGE, WIDENING_RANGE] if has_tails else [(TAIL_RANGE[0], TAIL_RANGE[0]), (0, 0)]
    top = minimize(loss, start, method="L-BFGS-B", bounds=[*LINE_RANGES, *shape, *(own[1:] for own in free)], tol=3e-7)
    return Estimate(line_of(top.x), mechanism(*top.x[5:]), -float(top.fun) * len(sample.values))
