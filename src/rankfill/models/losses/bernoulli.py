"""Zeros and ones whose log-odds are the low-rank array."""

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.devices import at_least, namespace
from rankfill.models.losses.base import Expansion

_LEAST_CHANCE = 1e-6
_WIDEST = 60.0  # log-odds whose odds float32 can hold
_LONGEST_SHIFT = 50.0


def sigmoid(logits: Array) -> Array:
    """Never zero. It is several times quicker than SciPy's in float32."""
    return 1 / (1 + namespace(logits).exp(-at_least(logits, -80)))


class Bernoulli:
    name = "bernoulli"
    needs_nonnegative = False
    shrinkage = 5.0
    domain = "0 and 1"

    def allows(self, values: Array) -> Array:
        return (values == 0) | (values == 1)

    def mean(self, signal: Array) -> Array:
        return sigmoid(signal)

    def signal(self, mean: float) -> float:
        chance = min(max(mean, _LEAST_CHANCE), 1 - _LEAST_CHANCE)
        return float(np.log(chance / (1 - chance)))

    def expansion(self, values: Array, signal: Array) -> Expansion:
        """Newton's method for the deviance 2 (log(1 + exp(s)) - x s).

        A cell that is confidently wrong has almost no curvature. It is given more, which leaves its slope as it is.
        """
        sign = 2 * values - 1
        odds_against = np.exp(np.clip(-sign * signal, -_WIDEST, _WIDEST))
        total = 1 + odds_against
        miss = odds_against / total
        weight = miss * np.maximum(1 / total, 1 / _LONGEST_SHIFT)
        return Expansion(2 * np.log(total), sign * miss / weight, weight)
