"""The Jacobian's two null spaces in floating point, without forming it: evidence, where a proof would cost too much.

A *flex* is a step in the parameters that moves no observed cell. A *stress* is a vector on the observed cells that is
orthogonal to every change that the model can make to them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.progress import report
from rankfill.models.jacobian import Jacobian
from rankfill.observations.cells import CellList
from rankfill.observations.layout import lay_out, prefers_grid

NOTHING = 1e-6  # the relative size under which a flex or a stress is only rounding

_PRECISION = 1e-12
_WORK = 1e10  # products for one solve, beyond `_FEWEST_STEPS`
_FEWEST_STEPS = 200
_MOST_COUNTED = 50


class UndecidedError(RuntimeError):
    """The pattern is too large for exact arithmetic, and floating point gave no clear answer."""


class NullSpaces:
    def __init__(self, jacobian: Jacobian, rng: np.random.Generator) -> None:
        self.jacobian, self.rng = jacobian, rng

    def flex(self) -> Array:
        """A random flex, in units in which a step that is none moves a cell by about 1."""
        start = self.rng.standard_normal(len(self.jacobian.free))
        changes = self.jacobian.times(self._scaled(start))
        return self._scaled(start - self._least_squares(changes)) / (float(changes.std()) or 1.0)

    def stress(self) -> Array:
        """What is left of standard normal values, once the model has explained all that it can."""
        values = self.rng.standard_normal(len(self.jacobian.coords))
        return values - self.jacobian.times(self._scaled(self._least_squares(values)))

    def freedom(self, most: int | None = None) -> int:
        """The number of independent ways in which the whole array can move while the observed cells stay."""
        model, count = self.jacobian.model, _MOST_COUNTED + 10
        # A random mixture of the slices in each mode makes one cell that feels a change in any other.
        mixtures = [self.rng.standard_normal((count, size)) / size**0.5 for size in model.shape]

        def mixed(arrays: list[Array]) -> list[Array]:
            return [*map(np.matmul, mixtures, arrays), *arrays[len(mixtures) :]]

        def felt() -> Array:
            steps = mixed(self.jacobian.split(self.flex() * self.jacobian.free))
            slopes = model.derivatives(mixed(list(model.blocks)))
            return np.sum(
                [np.vecdot(s, step.reshape(-1, s.shape[1])) for s, step in zip(slopes, steps, strict=True)], 0
            )

        return _dimension(felt, most)

    def redundancy(self, most: int | None = None) -> int:
        """The number of independent stresses."""
        return _dimension(self.stress, most)

    def holds(self, coords: Array) -> Array:
        """Whether no flex moves the cells. One that is moved little by chance is not so twice."""
        other = replace(self.jacobian, coords=coords)
        return np.all([np.abs(other.times(flex)) < NOTHING for flex in self._two_flexes], axis=0)

    @cached_property
    def _two_flexes(self) -> tuple[Array, Array]:
        return self.flex(), self.flex()

    def _least_squares(self, values: Array) -> Array:
        from scipy.sparse.linalg import LinearOperator, lsqr

        jacobian, made = self.jacobian, 0
        limit = max(int(_WORK / (len(values) * sum(jacobian.family.widths) + 1e5)), _FEWEST_STEPS)

        def forward(step: Array) -> Array:
            nonlocal made
            report((made := made + 1) / limit, f"step {made}")
            return jacobian.times(self._scaled(step))

        shape = len(values), len(jacobian.free)
        operator = LinearOperator(shape, forward, lambda v: self._scaled(jacobian.transposed_times(v)), dtype=float)
        solution, reason, *_ = lsqr(operator, values, atol=_PRECISION / 30, btol=_PRECISION, conlim=0, iter_lim=limit)
        if reason == 7:
            raise UndecidedError(
                f"The numerical test had not settled after {limit:,} steps: "
                "the pattern is barely connected, or near the sampling limit."
            )
        return solution

    def _scaled(self, step: Array) -> Array:
        """The preconditioner, which is symmetric."""
        scaled = step * self._core_scale
        for roots, block, out in zip(
            self._inverse_roots, self.jacobian.split(step), self.jacobian.split(scaled), strict=False
        ):
            np.einsum("sij,sj->si", roots, block, out=out)
        return scaled

    @cached_property
    def _core_scale(self) -> float:
        blocks = self.jacobian.model.blocks
        return float(len(self.jacobian.coords) * np.prod([np.mean(block**2) for block in blocks])) ** -0.5

    @cached_property
    def _inverse_roots(self) -> list[Array]:
        """Of each slice's Gram matrix. A direction that the slice's cells do not feel is given a usual length."""
        family, model, coords = self.jacobian.family, self.jacobian.model, self.jacobian.coords
        cells = CellList(coords, np.ones(len(coords)), model.shape)
        data, found = lay_out(cells, prefers_grid(cells, family)), []
        for mode, free in enumerate(self.jacobian.split(self.jacobian.free)[: len(model.shape)]):
            count, width = free.shape
            grams = data.normal_equations(model, mode)(slice(0, count)).gram[:, :width, :width]
            values, vectors = np.linalg.eigh(grams * free[:, :, None] * free[:, None, :], "L")
            values = np.where(values > 1e-12 * values[:, -1:], values, values[:, -1].mean())
            found.append(vectors / np.sqrt(values)[:, None] @ vectors.mT)
        return found


def _dimension(draw: Callable[[], Array], most: int | None) -> int:
    """Of the space from which `draw` takes random vectors; `most` ends the count early."""
    basis: list[Array] = []
    while len(basis) != most:
        vector = draw()
        for known in basis * 2:
            vector = vector - known * (known @ vector)
        if (norm := np.linalg.norm(vector)) < NOTHING * 10:
            break
        if len(basis) == _MOST_COUNTED:
            raise UndecidedError(
                f"The pattern is too large for exact arithmetic, and is more than {_MOST_COUNTED} cells away "
                "from being independent or finitely completable, so they were not counted."
            )
        basis.append(vector / norm)
    return len(basis)
