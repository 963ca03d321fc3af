"""How a value causes a gap, and what a gap therefore says of its value.

A cell is lost by chance with probability ``1 - ceiling``. Otherwise it is lost if its value, blurred by Gaussian
noise, lies beyond a limit. With no blur that is a detection limit, and with much of it a probit of the value.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from rankfill.compute.arrays import Array

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_STANDARD = np.zeros(()), np.ones(())


class Mechanism(NamedTuple):
    """All items broadcast to the cells."""

    side: Array  # 1 if values below the limit are lost, and -1 if those above are
    limit: Array
    blur: Array
    ceiling: Array

    def log_seen(self, values: Array) -> Array:
        inside = log_ndtr(self.side * (values - self.limit) / self.blur) if np.all(self.blur) else 0 * values
        return np.log(self.ceiling) + inside

    def log_gap(self, mean: Array, deviation: Array) -> Array:
        """For a value that is Gaussian."""
        beyond = log_ndtr(self._reach(mean, deviation))
        return np.logaddexp(np.log(np.maximum(1 - self.ceiling, 1e-300)), np.log(self.ceiling) + beyond)

    def chance_share(self, mean: Array, deviation: Array) -> float:
        """The share of such gaps that owe nothing to their value."""
        return float(np.mean((1 - self.ceiling) * np.exp(-self.log_gap(mean, deviation).clip(min=-600))))

    def moments(self, mean: Array, deviation: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of such a value, given that it is a gap."""
        shift, variance = self._blurred_moments(mean, deviation)
        share = deviation / np.hypot(deviation, self.blur)
        return mean + self.side * deviation * share * shift, deviation * np.sqrt(1 - share**2 * (1 - variance))

    def quantile(self, level: float | Array, mean: Array, deviation: Array) -> Array:
        """Exact with no blur, and with much. In between, the skew is scaled as the third cumulant is."""
        reach, chance = self._reach(mean, deviation), np.where(self.side > 0, level, 1 - level)
        logs = np.log(chance) + self.log_gap(mean, deviation)
        upper = (1 - chance) * np.exp(logs) / chance / np.maximum(1 - self.ceiling, 1e-200)
        blurred = np.where(logs <= log_ndtr(reach), ndtri_exp(logs), -ndtri(upper.clip(1e-300, 1 - 1e-16)))
        shift, variance = self._blurred_moments(mean, deviation)
        skewed = (deviation / np.hypot(deviation, self.blur)) ** 3
        score = skewed * (blurred - shift) / np.sqrt(variance) + (1 - skewed) * ndtri(chance)
        centre, spread = self.moments(mean, deviation)
        return centre + self.side * spread * score

    def _reach(self, mean: Array, deviation: Array) -> Array:
        """How far the limit lies inside the mean. A limit that is certain but very far is taken as nearer."""
        reach = self.side * (self.limit - mean) / np.hypot(deviation, self.blur)
        return np.maximum(reach, -30)

    def _blurred_moments(self, mean: Array, deviation: Array) -> tuple[Array, Array]:
        """The mean and variance of the blurred value's standard score, turned so that low ones are lost."""
        reach = self._reach(mean, deviation)
        hazard = self.ceiling * np.exp(-(reach**2) / 2 - _LOG_ROOT_TWO_PI - self.log_gap(mean, deviation))
        return -hazard, np.maximum(1 - hazard * (reach + hazard), 1e-6)


NEVER = Mechanism(*np.array([1, -1e6, 0, 0.5]))  # no value causes a gap


def levels_of(scores: Array) -> Array:
    return ndtr(scores.clip(-7, 7))


class Line(NamedTuple):
    """How values scatter about a prediction of mean m and deviation s, before any is lost.

    A value is ``offset + slope m + stretch s exp(widening tanh(m / 2)) sinh(tail z) / tail`` for a standard normal z.
    """

    offset: Array
    slope: Array
    stretch: Array
    tail: Array
    widening: Array

    def widths(self, means: Array, deviations: Array) -> Array:
        return self.stretch * deviations * np.exp(self.widening * np.tanh(means / 2))

    def log_density(self, values: Array, means: Array, deviations: Array) -> Array:
        widths = self.widths(means, deviations)
        errors = self.tail * (values - self.offset - self.slope * means) / widths
        return log_normal(np.arcsinh(errors) / self.tail) - np.log(widths) - np.log1p(errors**2) / 2


UNCHANGED = Line(*np.array([0, 1, 1, 0.01, 0]))


def log_normal(scores: Array) -> Array:
    """But for a constant, and with wild scores counted linearly."""
    return -np.minimum(scores**2 / 2, 4 * np.abs(scores))


class Lost(NamedTuple):
    """The distribution of values, given that they are gaps."""

    centre: Array
    width: Array
    tail: Array
    mechanism: Mechanism  # in terms of the `Line`'s z

    @classmethod
    def of(cls, line: Line, mechanism: Mechanism, means: Array, deviations: Array) -> "Lost":
        centre = line.offset + line.slope * means
        width = line.widths(means, deviations)
        reach = (mechanism.limit - centre) / width
        limit = np.where(mechanism.blur > 0, reach, np.arcsinh(line.tail * reach) / line.tail)
        return cls(centre, width, line.tail, mechanism._replace(limit=limit, blur=mechanism.blur / width))

    def log_chance(self) -> Array:
        """Of being a gap."""
        return self.mechanism.log_gap(*_STANDARD)

    def chance_share(self) -> float:
        return self.mechanism.chance_share(*_STANDARD)

    def quantile(self, levels: float | Array) -> Array:
        return self._values(self.mechanism.quantile(levels, *_STANDARD))

    def moments(self) -> tuple[Array, Array]:
        """The mean and standard deviation, to first order in the tail."""
        mean, deviation = self.mechanism.moments(*_STANDARD)
        return self._values(mean), self.width * deviation * np.cosh(self.tail * mean)

    def _values(self, scores: Array) -> Array:
        return self.centre + self.width * np.sinh(np.clip(self.tail * scores, -30, 30)) / self.tail
