"""The gaps of an array under a Kronecker Gaussian model, and that model learned by stochastic EM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rankfill.compute.arrays import Array, margins, mode_product
from rankfill.models.covariances import Full, Independent
from rankfill.models.kronecker import Kronecker

_DRAW = 0.1, 20  # the last step's share of the whole move, and the most steps
_MEAN = 0.01, 100
_FIBRE_SHARE = 0.02
_HASTE = 3


class Hints(NamedTuple):
    """What is known of each gap's value x beside the model: the factor ``exp(pull x - precision x x / 2)``."""

    precisions: Array
    pulls: Array


@dataclass(frozen=True, eq=False)
class Conditioned:
    """The model, given the cells that are not gaps. Arrays are float32."""

    model: Kronecker
    gaps: Array
    fibres: tuple[int, Array] | None = None  # an axis, and which fibres along it are missing whole
    hints: Hints | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Conditioned, (self.model, self.gaps, self.fibres, self.hints)  # without what is cached

    @cached_property
    def diagonal(self) -> Array:
        """One over each cell's variance, given all other cells."""
        return self.model.diagonal() + (0 if self.hints is None else self.hints.precisions)

    def gradient(self, centred: Array, array: Array, rng: np.random.Generator | None = None) -> Array:
        """That of the log density. With `rng` it is disturbed, so that the top it points to is a draw."""
        slope = self.model.to_basis(centred) * self.model.precisions
        if rng is not None:
            slope += np.sqrt(self.model.precisions) * rng.standard_normal(array.shape, np.float32)
        slope = -self.model.from_basis(slope)
        if self.hints is not None:
            slope += self.hints.pulls - self.hints.precisions * array
            if rng is not None:
                slope += np.sqrt(self.hints.precisions) * rng.standard_normal(array.shape, np.float32)
        return slope

    def step(self, gradient: Array, tolerance: float, most: int) -> Array:
        """The change to the gaps that goes to the top."""

        def curvature(array: Array) -> Array:
            image = self.model.solve(array)
            return image if self.hints is None else image + self.hints.precisions * array

        return _conjugate_gradients(curvature, self._precondition, gradient, np.vdot, tolerance, most)

    def deviation(self, rng: np.random.Generator) -> Array:
        """A new draw of the gaps, less their mean."""
        zeros = np.zeros(self.gaps.shape, np.float32)
        return self.step(self.gradient(zeros, zeros, rng) - (0 if self.hints is None else self.hints.pulls), *_MEAN)

    def least_variances(self) -> Array:
        """Rough draws move too little in fibres and slices that are missing whole, but these have a closed form."""
        order, least = self.gaps.ndim, np.zeros((), np.float32)
        unknown = self.gaps if self.hints is None else self.gaps & (self.hints.precisions == 0)
        for modes in {span for n in range(order) for span in ((n,), (*range(n), *range(n + 1, order)))}:
            if (whole := unknown.all(axis=modes, keepdims=True)).any():
                least = np.maximum(least, whole * self.model.variances_if_lost(modes))
        return least

    def each_towards_mean(self, array: Array, mode: int) -> Array:
        """The change that takes the gaps to their mean, found for each independent slice along `mode` alone."""
        others = tuple(n for n in range(array.ndim) if n != mode)
        return _conjugate_gradients(
            self.model.solve,
            self._precondition,
            -self.model.solve(array.astype(float)),
            lambda a, b: np.sum(a * b, axis=others, keepdims=True),
            1e-8,
            1000,
        )

    @cached_property
    def _precondition(self) -> Callable[[Array], Array]:
        """The inverse diagonal, at the gaps alone. Whole fibres take it in their own basis, where they are not tied."""
        cells = self.gaps / self.diagonal
        if self.fibres is None or not isinstance(axis := self.model.axes[self.fibres[0]], Full):
            return lambda residual: residual * cells
        mode, whole = self.fibres
        cells *= ~whole
        fibres, inverse = whole / self.model.diagonal([mode]), axis.inverse.astype(np.float32)
        return lambda r: r * cells + mode_product(mode_product(r, inverse.T, mode) * fibres, inverse, mode)


@dataclass(frozen=True, eq=False)
class State:
    given: Conditioned
    array: Array  # the observed cells, and a draw of the gaps

    @classmethod
    def of(cls, model: Kronecker, values: Array, earlier: Array | None = None, hints: Hints | None = None) -> "State":
        """`values` has NaN at the gaps, which start from `earlier` or else from the sums of slices' effects."""
        gaps = np.isnan(values)
        whole = {n: np.asarray(gaps.all(axis=n, keepdims=True)) for n, size in enumerate(gaps.shape) if size > 4}
        cells = {n: np.count_nonzero(fibres) * gaps.shape[n] for n, fibres in whole.items()}
        mode = max(cells, key=cells.__getitem__, default=0)
        fibres = (mode, whole[mode]) if cells.get(mode, 0) > _FIBRE_SHARE * np.count_nonzero(gaps) else None
        array = np.where(gaps, main_effects(values) if earlier is None else earlier, values)
        return cls(Conditioned(model, gaps, None if hints else fibres, hints), np.ascontiguousarray(array, np.float32))

    @cached_property
    def centred(self) -> Array:
        centre = self.given.model.mean(self.array)
        return self.array - centre if centre.ndim else self.array

    def drawn(self, rng: np.random.Generator) -> "State":
        """The step is solved roughly, which does little harm as it starts from the last draw."""
        return State(
            self.given, self.array + self.given.step(self.given.gradient(self.centred, self.array, rng), *_DRAW)
        )

    def learned(self) -> "State":
        counts = margins(~self.given.gaps)
        haste = min(self.array.size / float(counts[0].sum()), _HASTE)
        model = self.given.model.learned(self.centred, haste, [np.flatnonzero(count == 0) for count in counts])
        return State(replace(self.given, model=model), self.array)

    def recentred(self) -> "State":
        """Where no independent slice has a cell, their mean would only follow its own draws. It follows the model."""
        model = self.given.model
        for mode, axis in enumerate(model.axes):
            if isinstance(axis, Independent) and (holes := np.asarray(self.given.gaps.all(mode, keepdims=True))).any():
                given, centre = Conditioned(model.of_new_slice(mode), holes), model.mean(self.array)
                return State(self.given, self.array + given.step(given.gradient(centre, centre), *_MEAN))
        return self

    def mean(self) -> Array:
        return self.array + self.given.step(self.given.gradient(self.centred, self.array), *_MEAN)

    def expected(self) -> Array:
        """Each cell's mean, given the draw of all the others."""
        return self.array + self.given.gradient(self.centred, self.array) / self.given.diagonal


def main_effects(values: Array) -> Array:
    """A sum of one effect for each slice, fitted to the cells that are not NaN."""
    seen = ~np.isnan(values)
    residuals, total = np.where(seen, values, 0), np.zeros((), values.dtype)
    for mode in 3 * list(range(values.ndim)):
        sums, counts = (a.reshape(-1, a.shape[mode], prod(a.shape[mode + 1 :])).sum((0, 2)) for a in (residuals, seen))
        effect = (sums / (counts + 1)).astype(values.dtype).reshape(-1, *[1] * (values.ndim - mode - 1))
        residuals -= effect * seen
        total = total + effect
    return total


def _conjugate_gradients(
    apply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    residual: Array,
    dot: Callable[[Array, Array], Array],
    tolerance: float,
    most: int,
) -> Array:
    """It stops on the size of a step. The residual's would say little of the broad errors, which matter most."""
    solution, direction = np.zeros_like(residual), precondition(residual)
    size, tiny = dot(residual, direction), np.finfo(residual.dtype).tiny
    for _ in range(most):
        image = apply(direction)
        length = size / np.maximum(dot(direction, image), tiny)
        step = length * direction
        solution += step
        if np.all(dot(step, step) <= tolerance**2 * dot(solution, solution)):
            break
        image *= length
        residual -= image
        fresh, last = precondition(residual), size
        size = dot(residual, fresh)
        direction *= size / np.maximum(last, tiny)
        direction += fresh
    return solution
