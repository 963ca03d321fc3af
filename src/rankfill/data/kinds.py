"""The kinds of variable. A kind says how a value becomes numbers for the estimators, and how their answers return.

Those numbers are its *channels*: one for most kinds, two for an angle, and one for each level of a category.
Arrays of channels have a row for each cell.
"""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from rankfill.compute.arrays import Array

_MOST_LEVELS = 12
_REPEATS = 5  # how often its levels recur, on average, before a variable is taken to have no others


@dataclass(frozen=True, eq=False)
class Real:
    """Any number. The other kinds differ from it where they must."""

    name: ClassVar[str] = "real"
    is_discrete: ClassVar[bool] = False
    is_number: ClassVar[bool] = True  # whether its one channel is the value itself

    levels: Array = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls()

    @property
    def width(self) -> int:
        return 1

    @property
    def scale(self) -> tuple[float, float]:
        """The ends between which its channels lie."""
        return -np.inf, np.inf

    def encode(self, values: Array) -> Array:
        return values[:, None]

    def fill(self, means: Array) -> Array:
        return means[:, 0]

    def end(self, means: Array, quantiles: Array, levels: Array) -> Array:
        """An interval's end, from the channels' quantiles at some `levels`."""
        return quantiles[:, 0]

    def quantile(self, means: Array, quantiles: Array, levels: Array) -> Array:
        """The same as a value that could have been recorded. At uniform levels, it is a draw."""
        return self.end(means, quantiles, levels)


class Count(Real):
    """Whole numbers."""

    name = "count"
    is_discrete = True

    def quantile(self, means: Array, quantiles: Array, levels: Array) -> Array:
        return quantiles[:, 0].round() + 0.0  # and no negative zero


class Ordinal(Real):
    """A few numbers in order, such as the steps of a rating scale."""

    name = "ordinal"
    is_discrete = True

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(np.unique(values).astype(float))

    @property
    def scale(self) -> tuple[float, float]:
        return float(self.levels[0]), float(self.levels[-1])

    def quantile(self, means: Array, quantiles: Array, levels: Array) -> Array:
        return self.levels[(self.levels[1:] / 2 + self.levels[:-1] / 2).searchsorted(quantiles[:, 0])]


class Binary(Ordinal):
    """Two numbers, so that the mean settles the whole distribution."""

    name = "binary"

    def probabilities(self, means: Array) -> Array:
        low, high = self.scale
        chance = np.clip((means[:, 0] - low) / (high - low or 1), 0, 1)
        return np.column_stack([1 - chance, chance])

    def quantile(self, means: Array, quantiles: Array, levels: Array) -> Array:
        return np.where(levels[:, 0] > self.probabilities(means)[:, 0], self.levels[-1], self.levels[0])


class Category(Ordinal):
    """Codes in no order. Each has a channel that is 1 where it occurs."""

    name = "category"
    is_number = False

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def scale(self) -> tuple[float, float]:
        return 0.0, 1.0

    def encode(self, values: Array) -> Array:
        """A level that is not known counts as a gap."""
        indicators = values[:, None] == self.levels
        return np.where(indicators.any(axis=1, keepdims=True), indicators, np.nan)

    def probabilities(self, means: Array) -> Array:
        chances = np.maximum(means, 1e-9)
        return chances / chances.sum(axis=1, keepdims=True)

    def fill(self, means: Array) -> Array:
        return self.levels[means.argmax(axis=1)]

    def end(self, means: Array, quantiles: Array, levels: Array) -> Array:
        return self.quantile(means, quantiles, levels)

    def quantile(self, means: Array, quantiles: Array, levels: Array) -> Array:
        passed = self.probabilities(means).cumsum(axis=1)[:, :-1] < levels[:, -1:]
        return self.levels[passed.sum(axis=1)]


class Angle(Real):
    """A direction, as its cosine and sine. Its `levels` are where a turn starts and ends."""

    name = "angle"
    is_number = False

    @classmethod
    def of(cls, values: Array) -> Self:
        turn = 360.0 if np.abs(values).max(initial=0) > 2 * np.pi + 0.01 else 2 * np.pi
        start = -turn / 2 if values.min(initial=0) < 0 else 0.0
        return cls(np.array([start, start + turn]))

    @property
    def width(self) -> int:
        return 2

    def encode(self, values: Array) -> Array:
        radians = values * 2 * np.pi / np.ptp(self.levels)
        return np.column_stack([np.cos(radians), np.sin(radians)])

    def fill(self, means: Array) -> Array:
        return self._wrapped(np.arctan2(means[:, 1], means[:, 0]))

    def end(self, means: Array, quantiles: Array, levels: Array) -> Array:
        """The channels' errors across the mean direction turn it; those along it do not."""
        direction = np.arctan2(means[:, 1], means[:, 0])
        errors = quantiles - means
        across = np.hypot(errors[:, 0] * np.sin(direction), errors[:, 1] * np.cos(direction))
        turn = np.minimum(across / (np.hypot(*means.T) + 1e-9), 2 * np.pi * np.abs(levels[:, 0] - 0.5))
        return self._wrapped(direction + np.sign(levels[:, 0] - 0.5) * turn)

    def _wrapped(self, radians: Array) -> Array:
        turn = np.ptp(self.levels)
        return (radians * turn / (2 * np.pi) - self.levels[0]) % turn + self.levels[0]


class Constant(Ordinal):
    """A variable that never varies. It has no channel, so it changes no other fill."""

    name = "constant"
    is_number = False

    @property
    def width(self) -> int:
        return 0

    def encode(self, values: Array) -> Array:
        return np.zeros((len(values), 0))

    def fill(self, means: Array) -> Array:
        return np.full(len(means), self.levels[0])

    def end(self, means: Array, quantiles: Array, levels: Array) -> Array:
        return self.fill(means)

    quantile = end


class Calendar(Constant):
    """A complete column that only counts hours, days or years. A gap in later data stays empty."""

    name = "calendar"

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(np.array([np.nan]))


NAMED_KINDS = {kind.name: kind for kind in (Real, Count, Ordinal, Binary, Category, Angle)}
KINDS = NAMED_KINDS | {kind.name: kind for kind in (Constant, Calendar)}


def found_kind(values: Array) -> Real:
    """The kind of number that some observed values show."""
    levels = np.unique(values)
    if 2 <= len(levels) <= min(_MOST_LEVELS, len(values) / _REPEATS):
        return Binary.of(levels) if len(levels) == 2 else Ordinal.of(levels)
    return Count() if len(values) and np.array_equal(levels, levels.round()) else Real()
