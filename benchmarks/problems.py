"""Random low-rank arrays with a known truth."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import tensorly as tl

from rankfill.compute.arrays import Array
from rankfill.models import FAMILIES

TESTS = 20_000


@dataclass(frozen=True)
class Problem:
    model: str
    rank: Any
    shape: tuple[int, ...]
    coords: Array
    values: Array
    tests: Array  # gaps, at which the noise-free truth is known
    truth: Array

    def grid(self) -> Array:
        array = np.full(self.shape, np.nan)
        array[tuple(self.coords.T)] = self.values
        return array

    def error(self, answer: Array) -> float:
        return float(np.linalg.norm(answer - self.truth) / np.linalg.norm(self.truth))


@dataclass(frozen=True)
class Workload:
    model: str
    shape: tuple[int, ...]
    rank: Any
    cells: int
    noise: float = 0.1
    condition: float = 1.0

    @property
    def is_grid(self) -> bool:
        return self.cells > prod(self.shape) / 4

    @property
    def target(self) -> float:
        """15% above the error of least squares in the limit of many cells."""
        parameters = FAMILIES[self.model].checked(self.shape, self.rank).dimension
        return 1.15 * self.noise * (parameters / self.cells) ** 0.5 or 1e-8

    def draw(self, seed: int) -> Problem:
        rng = np.random.default_rng([2718, seed])
        index = np.unravel_index(rng.choice(prod(self.shape), TESTS + self.cells, replace=False), self.shape)
        if self.model == "tucker":
            bases = [rng.normal(size=size) for size in zip(self.shape, self.rank, strict=True)]
            signal = tl.tucker_to_tensor((rng.normal(size=self.rank), bases))[index]
        elif self.model == "tt":
            sizes = zip((1, *self.rank), self.shape, (*self.rank, 1), strict=True)
            signal = tl.tt_to_tensor([rng.normal(size=size) for size in sizes])[index]
        else:
            signal = sum(
                weight * prod(rng.normal(size=size)[at] for size, at in zip(self.shape, index, strict=True))
                for weight in np.geomspace(1, 1 / self.condition, self.rank)
            )
        signal, coords = signal / signal.std(), np.column_stack(index)
        values = signal[TESTS:] + self.noise * rng.normal(size=self.cells)
        return Problem(self.model, self.rank, self.shape, coords[TESTS:], values, coords[:TESTS], signal[:TESTS])


WORKLOADS = {
    "matrix, sparse": Workload("matrix", (30_000, 4_000), 16, 6_000_000),
    "matrix, ill-conditioned": Workload("matrix", (3_000, 1_500), 8, 220_000, noise=0, condition=1000),
    "matrix, tall": Workload("matrix", (250_000, 50), 4, 4_000_000),
    "CP, dense": Workload("cp", (200, 150, 100), 8, 2_000_000),
    "CP, gappy": Workload("cp", (200, 150, 100), 12, 250_000),
    "CP, sparse": Workload("cp", (1_500, 800, 600), 8, 1_800_000),
    "Tucker": Workload("tucker", (150, 120, 100), (10, 8, 6), 200_000),
    "Tucker, uneven": Workload("tucker", (500, 40, 14), (12, 5, 3), 65_000),
    "tensor train": Workload("tt", (24, 20, 20, 18, 16), (4, 4, 4, 4), 200_000),
}
