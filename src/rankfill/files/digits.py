"""How many digits a column is written with, and fills that have a few more."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.compute.arrays import Array

_FURTHER = 2
_JUDGED = 200  # values
_ALL = 17  # the significant digits of a float
_EXACT_POWERS = 22  # of ten, in a float


@dataclass(frozen=True)
class Digits:
    decimals: int
    significant: int

    @classmethod
    def of(cls, *columns: Array) -> Self:
        """The most that some of the values need."""
        known = [column[np.abs(column) > 0] for column in columns]
        values = np.abs(np.concatenate([own[:: len(own) // _JUDGED + 1] for own in known]))
        if not len(values):
            return cls(0, _ALL)
        sizes = _sizes(values)
        shifted = (values / 10.0**sizes)[:, None] * 10.0 ** np.arange(_ALL)
        needed = 1 + np.argmax(np.abs(shifted - np.rint(shifted)) <= 4 * np.spacing(shifted), axis=1)
        needed = np.maximum(needed, np.minimum(sizes + 1, _ALL))  # the zeros of 1000 are written too
        return cls(int((needed - 1 - sizes).max()), int(needed.max()))

    def rounded(self, fills: Array) -> Array:
        """To a few more decimals, or to a few more significant digits if those are fewer."""
        places = np.minimum(self.decimals, self.significant - 1 - _sizes(fills)) + _FURTHER
        scales = 10.0 ** np.clip(places, 0, _EXACT_POWERS)
        rounded = np.rint(fills * scales) / scales
        for k in np.flatnonzero((places < 0) | (places > _EXACT_POWERS)):
            rounded[k] = round(float(fills[k]), int(places[k]))
        return rounded + 0.0  # which turns -0 into 0


def _sizes(values: Array) -> Array:
    """The power of ten of each one's first digit."""
    return np.floor(np.log10(np.where(np.abs(values) > 0, np.abs(values), 1)))
