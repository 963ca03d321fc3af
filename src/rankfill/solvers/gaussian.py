"""The gaps of an array under a Kronecker Gaussian model, and that model learned by stochastic EM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rankfill.compute.arrays import Array, margins, mode_product
from rankfill.models.covariances import Full, Independent
from rankfill.models.kronecker import Kronecker

_DRAW = 0.1, 8  # the last step's share of the whole move, and the most steps
_MEAN = 0.01, 100
_FIBRE_SHARE = 0.02
_SLICE_DRAWS = 4
_OVERRELAXATION = 3


class PseudoObservations(NamedTuple):
    """What is known of each gap's value x beside the model: the factor ``exp(pull x - precision x x / 2)``."""

    precisions: Array
    pulls: Array


@dataclass(frozen=True, eq=False)
class Conditioned:
    """The model, given the cells that are not gaps. Arrays are float32."""

    model: Kronecker
    gaps: Array
    fibres: tuple[int, Array] | None = None  # an axis, and which fibres along it are missing whole
    hints: PseudoObservations | None = None

    @classmethod
    def of(cls, model: Kronecker, gaps: Array, hints: PseudoObservations | None) -> "Conditioned":
        whole = {n: np.asarray(gaps.all(axis=n, keepdims=True)) for n, size in enumerate(gaps.shape) if size > 4}
        cells = {n: np.count_nonzero(fibres) * gaps.shape[n] for n, fibres in whole.items()}
        mode = max(cells, key=cells.__getitem__, default=0)
        are_common = cells.get(mode, 0) > _FIBRE_SHARE * np.count_nonzero(gaps)
        return cls(model, gaps, (mode, whole[mode]) if are_common and not hints else None, hints)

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

    def error_of_mean(self, rng: np.random.Generator) -> Array:
        """A draw of the error in the mean of independent slices, which the model itself takes as known."""
        for mode, axis in enumerate(self.model.axes):
            if isinstance(axis, Independent) and axis.spectra.shape[1] > 1:
                counts = np.maximum(np.sum(~self.gaps, axis=mode, keepdims=True), 1)
                return rng.standard_normal(counts.shape) / np.sqrt(counts * self.diagonal)
        return np.zeros(())

    def of_each_slice(self, array: Array, mode: int) -> tuple[Array, Array]:
        """The means and variances of the gaps, for independent slices along `mode`. `array` has zeros at the gaps.

        No slice's answer depends on another's: each has its own solve, and all share the noise of their draws.
        """
        others = tuple(n for n in range(array.ndim) if n != mode)

        def solved(gradient: Array, tolerance: float) -> Array:
            def dot(left: Array, right: Array) -> Array:
                return np.sum(left * right, axis=others, keepdims=True)

            return _conjugate_gradients(self.model.solve, self._precondition, gradient, dot, tolerance, 1000)

        means = array + solved(-self.model.solve(array.astype(float)), 1e-7)
        rng = np.random.default_rng(0)
        squares = np.zeros(array.shape)
        for _ in range(_SLICE_DRAWS):
            noise = np.sqrt(self.model.precisions) * rng.standard_normal(self.model.precisions.shape)
            deviation = solved(self.model.from_basis(noise) + np.zeros(array.shape), 1e-3)
            squares += (deviation - self.model.solve(deviation) / self.diagonal) ** 2
        return means, 1 / self.diagonal + squares / _SLICE_DRAWS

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
class Chain:
    given: Conditioned
    array: Array  # the observed cells, and a draw of the gaps

    @classmethod
    def of(cls, model: Kronecker, values: Array, start: Array, hints: PseudoObservations | None = None) -> "Chain":
        """`values` has NaN at the gaps, which begin at their values in `start`."""
        gaps = np.isnan(values)
        return cls(Conditioned.of(model, gaps, hints), np.ascontiguousarray(np.where(gaps, start, values), np.float32))

    @cached_property
    def centred(self) -> Array:
        centre = self.given.model.mean(self.array)
        return self.array - centre if centre.ndim else self.array

    def drawn(self, rng: np.random.Generator) -> "Chain":
        """The step is solved roughly, which does little harm as it starts from the last draw."""
        return Chain(
            self.given, self.array + self.given.step(self.given.gradient(self.centred, self.array, rng), *_DRAW)
        )

    def learned(self) -> "Chain":
        counts = margins(~self.given.gaps)
        overrelaxation = min(self.array.size / float(counts[0].sum()), _OVERRELAXATION)
        model = self.given.model.learned(self.centred, overrelaxation, [np.flatnonzero(count == 0) for count in counts])
        return Chain(replace(self.given, model=model), self.array)

    def recentred(self) -> "Chain":
        """Where no independent slice has a cell, their mean would only follow its own draws. It follows the model."""
        model = self.given.model
        for mode, axis in enumerate(model.axes):
            if isinstance(axis, Independent) and (holes := np.asarray(self.given.gaps.all(mode, keepdims=True))).any():
                given, centre = Conditioned(model.of_new_slice(mode), holes), model.mean(self.array)
                return Chain(self.given, self.array + given.step(given.gradient(centre, centre), *_MEAN))
        return self

    def mean(self) -> Array:
        return self.array + self.given.step(self.given.gradient(self.centred, self.array), *_MEAN)

    def expected(self) -> Array:
        """Each cell's mean, given the draw of all the others."""
        return self.array + self.given.gradient(self.centred, self.array) / self.given.diagonal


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
