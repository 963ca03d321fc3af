"""Problems with a nuclear norm, by ADMM on partial singular value decompositions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from rankfill.compute.arrays import Array, orthonormal
from rankfill.solvers.driver import Step
from rankfill.solvers.spectral import spectrum

Level: TypeAlias = Callable[[Array], float]  # from falling singular values, the amount to take off each

_SPARE = 12
_ALWAYS_WHOLE = 150


def ball_level(radius: float) -> Level:
    """The level that projects on the matrices with a nuclear norm of at most `radius`."""
    return lambda values: max(float(((values.cumsum() - radius) / np.arange(1, len(values) + 1)).max()), 0.0)


class Shrinker:
    """Soft-thresholds singular values, in a sequence of matrices that change little from one to the next.

    It follows the leading subspace with one power step a call, so its error vanishes as the sequence settles.
    """

    def __init__(self) -> None:
        self.basis: Array | None = None
        self.values = np.zeros(0)  # the last result's singular values
        self.rng = np.random.default_rng(0)

    def __call__(self, matrix: Array, level: Level) -> Array:
        if matrix.shape[0] > matrix.shape[1]:
            return self(matrix.T, level).T
        width = len(self.values) + _SPARE
        while True:
            whole = len(matrix) <= max(_ALWAYS_WHOLE, 4 * width)
            basis = None if whole else self._followed(matrix, width)
            small = matrix if basis is None else basis.T @ matrix
            squares, turn = spectrum(small @ small.T)
            values = np.sqrt(np.maximum(squares, 0, dtype=float))
            amount = level(values)
            kept = np.count_nonzero(values > amount)
            self.basis = turn if basis is None else basis @ turn
            if whole or kept <= width - _SPARE // 3:
                break
            width *= 2
        self.values = values[:kept] - amount
        left = self.basis[:, :kept] * (self.values / values[:kept]).astype(matrix.dtype)
        return left @ (np.ascontiguousarray(turn[:, :kept]).T @ small)

    def _followed(self, matrix: Array, width: int) -> Array:
        known = np.zeros((len(matrix), 0), matrix.dtype) if self.basis is None else self.basis[:, :width]
        basis = np.hstack([known, self.rng.standard_normal((len(matrix), width - known.shape[1]), matrix.dtype)])
        for _ in range(1 if 4 * known.shape[1] > 3 * width else 3):
            basis = orthonormal((matrix @ (matrix.T @ basis)).astype(float))[0].astype(matrix.dtype)
        return basis


@dataclass
class Splitting:
    """Minimises a sum over cells plus a function of the singular values. It keeps its state for a warm start."""

    matrix: Array

    def __post_init__(self) -> None:
        self.cellwise, self.dual, self.shrinker = self.matrix.copy(), np.zeros_like(self.matrix), Shrinker()

    def steps(self, proximal: Callable[[Array, Array], Array], level: Level) -> Iterator[Step[Array]]:
        """`proximal` takes a target and its own last answer. `remaining` is a mean squared change."""
        while True:
            self.cellwise = proximal(self.matrix - self.dual, self.cellwise)
            self.dual += self.cellwise
            before, self.matrix = self.matrix, self.shrinker(self.dual, level)
            self.dual -= self.matrix
            change = sum(float(np.linalg.norm(self.matrix - other)) ** 2 for other in (before, self.cellwise))
            yield Step(self.matrix, 1.0 if np.isfinite(change) else change, change / self.matrix.size)
