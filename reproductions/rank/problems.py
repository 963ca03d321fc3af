"""The paper's random arrays, and how much of each experiment to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

ORDER = 6


@dataclass(frozen=True)
class Plan:
    matrix: tuple[int, int] = 300, 15000
    ranks: Sequence[int] = 5, 25, 50
    repeats: int = 1
    side: int = 8  # of the tensors
    rates: Sequence[float] = ()  # for the tensors, in place of each figure's own
    fine: bool = False  # whether to add every rate on the paper's axis
    seed: int = 0

    def rng(self, *case: float) -> np.random.Generator:
        """A stream for each case, so that none depends on which others are run."""
        return np.random.default_rng([2017, self.seed, *(round(1000 * number) for number in case)])


FULL = Plan(ranks=range(1, 51), repeats=5, fine=True)
SMALL = Plan(matrix=(40, 200), ranks=(2, 12), side=4, rates=(0.2, 0.8))


class Count(int):
    """Stays a whole number in a table of floats."""

    def __format__(self, _: str) -> str:
        return str(int(self))


def sampled(rng: np.random.Generator, truth: Array, rate: float) -> Array:
    return np.where(rng.random(truth.shape) < rate, truth, np.nan)


def planted_cp(rng: np.random.Generator, shape: Sequence[int], rank: int) -> Array:
    """A matrix is the case of two axes."""
    product = np.ones(rank)
    for size in shape[:-1]:
        product = product[..., None, :] * rng.random((size, rank))
    return product @ rng.random((rank, shape[-1]))


def planted_tucker(rng: np.random.Generator, shape: Sequence[int], ranks: Sequence[int]) -> Array:
    """The first axis is left whole."""
    array = rng.random((shape[0], *ranks))
    for size, rank in zip(shape[1:], ranks, strict=True):
        array = np.tensordot(array, rng.random((rank, size)), (1, 0))
    return array


def planted_train(rng: np.random.Generator, shape: Sequence[int], ranks: Sequence[int]) -> Array:
    array = np.ones(1)
    for size, (left, right) in zip(shape, pairwise((1, *ranks, 1)), strict=True):
        array = np.tensordot(array, rng.random((left, size, right)), 1)
    return array[..., 0]
