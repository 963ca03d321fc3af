"""Problems with a nuclear norm, by ADMM on partial singular value decompositions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeAlias

import numpy as np

from rankfill.compute.arrays import Array, orthonormal
from rankfill.solvers.driver import EXACT, Step, Stop, drive
from rankfill.solvers.spectral import spectrum

Level: TypeAlias = Callable[[Array], float]  # from falling singular values, the amount to take off each
Unfolding: TypeAlias = tuple[Callable[[Array], Array], Callable[[Array], Array]]  # to a matrix, and back

_SPARE = 12
_ALWAYS_WHOLE = 150
_OVERSHOOT = 0.6  # over-relaxation by 1.6
_AGILITY = 0.2  # the power of the residuals' ratio by which the threshold moves
_AGILE_SWEEPS = 100


def fixed_level(amount: float) -> Level:
    """The level that minimises `amount` times the nuclear norm, plus half the squared distance."""
    return lambda _: amount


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


def least_nuclear_norm(
    values: Array, unfoldings: Sequence[Unfolding], max_sweeps: int, tolerance: float
) -> Step[Array]:
    """Fills the NaNs so that the unfoldings' nuclear norms have the least sum. `tolerance` is a relative change."""
    gaps, known = np.isnan(values), np.nan_to_num(values).astype(float, order="C")
    if not gaps.any() or not known.any():
        return Step(known, 0.0, 0.0, stop=Stop.EXACT)
    unit = float(np.abs(known).max())  # first, so that no square overflows
    unit *= float(np.linalg.norm(known / unit))
    known /= unit
    last = drive(Step(known), _consensus(known, gaps, unfoldings), max_sweeps, tolerance**2)
    return replace(last, model=np.where(gaps, unit * last.model, values))


def _consensus(known: Array, gaps: Array, unfoldings: Sequence[Unfolding]) -> Iterator[Step[Array]]:
    """ADMM with a low-rank copy for each unfolding, all drawn to one completion. `known` has norm 1."""
    shrinkers, share = [Shrinker() for _ in unfoldings], gaps / len(unfoldings)
    targets, copies = [known.copy() for _ in unfoldings], [np.zeros_like(known) for _ in unfoldings]
    threshold = float(np.mean([min(unfold(known).shape) for unfold, _ in unfoldings])) ** -0.5
    for sweep in count():
        filled, moved, apart = np.zeros_like(known), 0.0, 0.0
        for k, (unfold, fold) in enumerate(unfoldings):
            before, copies[k] = copies[k], fold(shrinkers[k](unfold(targets[k]), fixed_level(threshold)))
            before -= copies[k]
            moved += float(np.linalg.norm(before)) ** 2
            targets[k] -= copies[k]  # which leaves the dual variable, times the threshold
            filled += copies[k]
            filled -= targets[k]
        filled *= share
        filled += known
        for target, copy in zip(targets, copies, strict=True):
            residual = filled - copy
            apart += float(np.linalg.norm(residual)) ** 2
            residual *= _OVERSHOOT
            target += residual
        yield Step(filled, remaining=(moved + apart) / len(unfoldings))
        # Convergence is quickest with both residuals alike. It is assured because the adjustments have a finite sum.
        factor = float(np.clip(moved / max(apart, EXACT), 0.04, 25)) ** (
            _AGILITY / 2 / (1 + (sweep / _AGILE_SWEEPS) ** 2)
        )
        threshold *= factor
        for target in targets:
            target *= factor
            target += filled
