"""The paper's random arrays and gaps, and its measure of error."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Array: TypeAlias = NDArray[Any]

PAPER_SIZE = 100
ORDER = 4
RANK = 5
NOISE = 0.1
SPREAD = 0.25  # the root mean square that the authors' cores give their arrays


@dataclass(frozen=True)
class Options:
    size: int = PAPER_SIZE
    seed: int = 0
    full: bool = False
    clip: Array | None = None

    def rng(self) -> np.random.Generator:
        """The same stream for each experiment, so that none depends on which others are run."""
        return np.random.default_rng([2021, self.seed])


class Planted(NamedTuple):
    signal: Array
    noisy: Array


def planted(
    rng: np.random.Generator,
    size: int,
    order: int = ORDER,
    rank: int = RANK,
    spread: float = SPREAD,
    noise: float = NOISE,
) -> Planted:
    """A Gaussian core times orthonormalised uniform factors, with the root mean square `spread`, in float32."""
    core = rng.standard_normal((rank,) * order)
    signal = (core * spread * size ** (order / 2) / np.linalg.norm(core)).astype(np.float32)
    for basis in np.linalg.qr(rng.uniform(-1, 1, (order, size, rank))).Q.astype(np.float32):
        signal = np.tensordot(signal, basis, (0, 1))
    return Planted(signal, signal + noise * spread * rng.standard_normal(signal.shape, np.float32))


def paper_chances(rng: np.random.Generator, size: int) -> Array:
    return expit(planted(rng, size).noisy)


def sampled(rng: np.random.Generator, shape: tuple[int, ...], chances: Array | float) -> Array:
    return rng.random(shape, np.float32) < chances


def with_gaps(rng: np.random.Generator, array: Array, chances: Array | float) -> Array:
    return np.where(sampled(rng, array.shape, chances), array, np.nan)


def observed_share(data: Array) -> float:
    return 1 - float(np.isnan(data).mean())


def error(estimate: Array | float, truth: Array) -> float:
    """The relative Frobenius error over all cells. It goes by slices, to sum in float64 without a whole copy."""
    pairs = zip(np.broadcast_to(estimate, truth.shape), truth, strict=True)
    wrong, whole = np.sum([[np.square(part).sum(dtype=float) for part in (e - t, t)] for e, t in pairs], axis=0)
    return float(np.sqrt(wrong / whole))
