"""What a loss offers to the solver. The low-rank array is its *signal*, and its link turns that into a mean."""

from typing import NamedTuple, Protocol

from rankfill.compute.arrays import Array


class Expansion(NamedTuple):
    """For each cell, the quadratic that stands in for its deviance: weight x (signal + shift - new signal)^2."""

    deviance: Array  # twice the negative log-likelihood, less its least possible value
    shift: Array
    weight: Array  # positive


class Loss(Protocol):
    name: str
    needs_nonnegative: bool  # whether a negative signal has no meaning
    shrinkage: float  # its strength at one parameter for each cell
    domain: str  # the values that it can have, in words

    def allows(self, values: Array) -> Array: ...

    def mean(self, signal: Array) -> Array: ...

    def signal(self, mean: float) -> float:
        """The inverse of `mean`, kept finite."""

    def expansion(self, values: Array, signal: Array) -> Expansion: ...
