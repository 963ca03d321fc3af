"""Counts whose rates are the low-rank array itself (Chi and Kolda, 2012)."""

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.models.losses.base import Expansion

_OFFSET = 1e-2


class Poisson:
    name = "poisson"
    needs_nonnegative = True
    shrinkage = 1.0  # weak, since a Gaussian prior biases the large rows of skewed factors
    domain = "counts: whole numbers that are not negative"

    def allows(self, values: Array) -> Array:
        return (values >= 0) & (values % 1 == 0)

    def mean(self, signal: Array) -> Array:
        return signal

    def signal(self, mean: float) -> float:
        return mean

    def expansion(self, values: Array, signal: Array) -> Expansion:
        """Fisher scoring for the deviance 2 (x log(x / m) - x + m).

        A small offset on both x and m keeps it finite at a rate of zero. Its slope is then (m - x) / (m + offset),
        which is still zero on average at the true rate.
        """
        counts = values + _OFFSET
        weight = 1 / (signal + _OFFSET)
        shift = values - signal
        return Expansion(2 * (counts * np.log(counts * weight) - shift), shift, weight)
