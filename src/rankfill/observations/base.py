"""The few sums over observed cells through which the solvers see the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from sys import float_info
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.compute.devices import namespace
from rankfill.models import Model
from rankfill.models.losses import Loss


class Equations(NamedTuple):
    """For each slice, sums over its cells with weights w, design rows d and residuals r."""

    gram: Array  # w d d'; laid out as the layout's own `solve` needs it
    gradient: Array  # w r d
    squares: Array  # w r r


SliceSums: TypeAlias = Callable[[slice], Equations]


@dataclass
class Totals:
    """The size of some observed cells, kept apart from their largest value so that no square overflows."""

    count: int = 0
    weight: float = 0.0
    largest: float = 0.0
    squares: float = 0.0  # the weighted sum of (value / largest) ** 2
    total: float = 0.0  # and of value / largest

    @classmethod
    def of(cls, values: Array, weights: Array | None, count: int) -> Self:
        """Gaps in `values` and `weights` must hold zeros."""
        xp = namespace(values)
        largest = max(float(xp.max(values)), -float(xp.min(values)))
        scaled = xp.reshape(values / (largest or 1.0), (-1,))
        if weights is None:
            return cls(count, count, largest, float(scaled @ scaled), _sum(scaled))
        weighted = scaled * xp.reshape(weights, (-1,))
        weight = float(xp.sum(weights, dtype=xp.float64))
        return cls(count, weight, largest, float(xp.matmul(weighted, scaled)), _sum(weighted))

    def add(self, other: Self) -> None:
        largest = max(self.largest, other.largest)
        if largest:
            self.squares = sum(part.squares * (part.largest / largest) ** 2 for part in (self, other))
            self.total = sum(part.total * (part.largest / largest) for part in (self, other))
        self.count, self.weight, self.largest = self.count + other.count, self.weight + other.weight, largest


def _sum(flat: Array) -> float:
    """NumPy's own sum spends longer, on a precision that a mean does not need."""
    return float(np.einsum("i->", flat) if isinstance(flat, np.ndarray) else namespace(flat).sum(flat))


class Unfoldable(Protocol):
    """An array divided by `scale`, seen through its unfoldings A."""

    @property
    def short_mode(self) -> int:
        """Up to this length, a mode's whole Gram matrix is cheaper than products with it."""

    @property
    def shape(self) -> Shape: ...

    @property
    def scale(self) -> float: ...

    def gram_product(self, mode: int, vectors: Array, *, diagonal: bool = False) -> tuple[Array, Array]:
        """A A' `vectors` and, if asked for, the diagonal of A A'."""

    def grams(self, modes: Sequence[int], dtype: np.dtype[Any]) -> dict[int, Array]:
        """All of A A', for some short modes."""

    def project(self, bases: Sequence[Array | None]) -> Array:
        """The array, multiplied by each basis's transpose; one mode's may be None."""


class Observed(ABC):
    """Observed cells in a layout that suits the solvers.

    All sums see the values divided by `scale`, which gives them a mean square of 1, and weights with a mean of 1.
    A shard is given the `totals` of the whole, so that the sums of all shards add up.
    """

    short_mode: int

    def __init__(self, shape: Shape, totals: Totals, slice_counts: Sequence[Array]) -> None:
        self.shape, self.count, self.slice_counts = shape, totals.count, slice_counts
        self.totals = totals
        self.density = totals.count / prod(shape)
        self.is_zero = totals.squares == 0
        size = 1.0 if self.is_zero else totals.largest * (totals.squares / totals.weight) ** 0.5
        self.scale = max(size, float_info.min)  # so that its inverse is finite
        self.mean = 0.0 if self.is_zero else totals.total / totals.squares**0.5 / totals.weight**0.5  # over `scale`
        self.weight_scale = totals.weight / totals.count if totals.count else 1.0

    @abstractmethod
    def normal_equations(self, model: Model, mode: int) -> SliceSums:
        """A function that gives the sums for a span of slices, in the model's dtype."""

    @abstractmethod
    def solve(self, gram: Array, columns: slice, ridge: Array, right: Array, kicks: Array | None = None) -> Array:
        """For each slice, the solution of ``(gram[columns, columns] + ridge) x = right``.

        `kicks` times the system's Cholesky factor is added to `right`, so that normal ones give a posterior draw.
        """

    def linearised(self, loss: Loss, model: Model, unit: float) -> tuple["Observed", float]:
        """The weighted values whose squared error stands in for a loss near the signal `unit` x `model`.

        Their scale is `unit`. The second result is the mean deviance.
        """
        raise NotImplementedError

    @abstractmethod
    def gram_product(self, mode: int, vectors: Array, *, diagonal: bool = False) -> tuple[Array, Array]:
        """As for `Unfoldable`, of the weighted values with zeros for gaps."""

    @abstractmethod
    def grams(self, modes: Sequence[int], dtype: np.dtype[Any]) -> dict[int, Array]: ...

    @abstractmethod
    def project(self, bases: Sequence[Array | None], core: Array | None = None, *, values: bool = True) -> Array:
        """The weighted residuals, multiplied by each basis's transpose; one mode's may be None.

        The residuals are the values, or zeros if `values` is false, less the Tucker model of `bases` and `core`.
        """


def symmetric(gram: Array, width: int) -> Array:
    """Either layout's Gram matrices in full. The kernels pad them, and fill one triangle."""
    gram = gram[:, :width, :width]
    return np.where(np.tri(width, dtype=bool), gram, np.matrix_transpose(gram))


def diagonal_boost(dtype: np.dtype[Any]) -> float:
    """The factor on a Gram matrix's diagonal that keeps it positive definite in spite of rounding."""
    return 1 + 64 * float(np.finfo(dtype).eps)
