"""The mechanism that best explains both the held-out values and where the gaps lie.

A model that was fitted to the observed cells alone is shrunk towards them. So the values are taken as Gaussian
about a line in its predictions, and that line is estimated too.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from rankfill.compute.arrays import Array
from rankfill.missingness.mechanism import Mechanism

_TIES = 0.05  # a lowest value that so many cells share is the end of a scale, and no limit of detection
_STRAYS = 0.04  # a share of gaps by chance that the tails of the errors explain as well
_SHARP = 0.12  # a blur, in standard deviations, that is no more than those tails
_RANGES = [(-5, 5), (0.3, 3), (-2, 2), (-9, 9), (-20, 20), (0.005, 10)]


class Predictions(NamedTuple):
    """At some cells, by models that have not seen them."""

    coords: Array
    means: Array
    deviations: Array

    def select(self, which: Array) -> Self:
        return type(self)(*(array[which] for array in self))


class Sample(NamedTuple):
    values: Array
    seen: Predictions
    gaps: Predictions
    weight: float  # of a gap, so that gaps and seen cells are in their true ratio


class Estimate(NamedTuple):
    line: Array  # the offset and slope of the means, and the factor on the deviations
    mechanism: Mechanism
    likelihood: float


def best(sample: Sample, side: Array, values: Array) -> Estimate:
    """A probit, or a limit at the last of the observed `values`."""
    probit = soft(sample, side)
    if not is_edge(values, side):
        return probit
    limit = hard(sample, side, side * min(np.min(side * values), np.min(side * sample.values)))
    return limit if limit.likelihood > probit.likelihood or probit.mechanism.blur < _SHARP else probit


def soft(sample: Sample, side: Array, origins: tuple[Array | float, Array | float] = (0, 0)) -> Estimate:
    """A probit of the value, less its origin at the seen cells and at the gaps."""
    return _fitted(sample, lambda p: Mechanism(side, -side * p[4] / p[5], 1 / p[5], expit(p[3])), 6, origins)


def hard(sample: Sample, side: Array, limits: Array) -> Estimate:
    """`limits` has one item, or one for each of the sample's gaps."""
    found = _fitted(sample, lambda p: Mechanism(side, limits, np.zeros(()), expit(p[3])), 4)
    offset, slope, stretch = found.line
    if found.mechanism.chance_share(offset + slope * sample.gaps.means, stretch * sample.gaps.deviations) < _STRAYS:
        return found._replace(mechanism=found.mechanism._replace(ceiling=np.ones(())))
    return found


def known(sample: Sample, mechanism: Mechanism) -> Estimate:
    """`mechanism` is that of each of the sample's gaps."""
    return _fitted(sample, lambda _: mechanism, 3)


def is_edge(values: Array, side: Array) -> bool:
    """Whether the last value on that side could be a limit."""
    return bool(np.mean(side * values == np.min(side * values)) < max(_TIES, 2 / len(values)))


def _fitted(
    sample: Sample,
    mechanism: Callable[[Array], Mechanism],
    count: int,
    origins: tuple[Array | float, Array | float] = (0, 0),
) -> Estimate:
    """The parameters are the line's three, the log odds of the ceiling, and a probit's intercept and slope."""
    seen, gaps = sample.seen, sample.gaps

    def loss(p: Array) -> float:
        found, stretch = mechanism(p), np.exp(p[2])
        scores = (sample.values - p[0] - p[1] * seen.means) / (stretch * seen.deviations)
        total = -np.sum(np.minimum(scores**2 / 2, 4 * np.abs(scores)) + np.log(seen.deviations)) - len(scores) * p[2]
        total -= 2 * (p[0] ** 2 + (p[1] - 1) ** 2 + p[2] ** 2)  # with few cells, the line stays where it was
        if count > 3:
            total += np.sum(found.log_seen(sample.values - origins[0]))
        total += sample.weight * found.log_gap(p[0] + p[1] * gaps.means - origins[1], stretch * gaps.deviations).sum()
        return -total / len(scores)

    top = minimize(loss, [0, 1, 0, 2, 0, 1][:count], method="L-BFGS-B", bounds=_RANGES[:count], tol=1e-8)
    return Estimate(np.array([*top.x[:2], np.exp(top.x[2])]), mechanism(top.x), -float(top.fun) * len(sample.values))
