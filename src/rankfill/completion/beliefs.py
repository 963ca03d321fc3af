"""What a fitted method believes of the gaps, on the scale on which it was fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Protocol

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.models import Model
from rankfill.models.kronecker import padded
from rankfill.observations.cells import GappyArray, Where, extent, listed, merged_coords, pick
from rankfill.observations.grid import Grid
from rankfill.solvers.gaussian import Conditioned, Hints

_PERTURBED = 16
_LEAST_SHARE = 0.15  # of a precision that is left when a hint is taken out; sampling error could leave none


class Belief(Protocol):
    def mean(self, where: Where) -> Array: ...

    def variance(self, where: Where) -> Array:
        """Of the value that was not recorded, so with the noise."""

    def draw(self, whole: tuple[slice, ...], rng: np.random.Generator) -> Array:
        """All the gaps at once, with the ties between them."""

    def of_new_slices(self, values: Array, mode: int) -> tuple[Array, Array]:
        """The mean and a rough variance for further slices along `mode`, each taken alone. Gaps are NaN."""


@dataclass(frozen=True, eq=False)
class Constant:
    """The centre of the scale, with its unit variance."""

    noise: float

    def mean(self, where: Where) -> Array:
        return np.zeros(extent(where))

    def variance(self, where: Where) -> Array:
        return np.full(extent(where), self.noise)

    def draw(self, whole: tuple[slice, ...], rng: np.random.Generator) -> Array:
        return self.noise**0.5 * rng.standard_normal(extent(whole))

    def of_new_slices(self, values: Array, mode: int) -> tuple[Array, Array]:
        return np.zeros(values.shape), np.full(values.shape, self.noise)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Its arrays may be padded at the far end of an axis."""

    given: Conditioned
    means: Array
    variances: Array
    last: Array  # the draw from which a longer run goes on

    def mean(self, where: Where) -> Array:
        return np.broadcast_to(pick(self.means, where), extent(where))

    def variance(self, where: Where) -> Array:
        return np.broadcast_to(pick(self.variances, where), extent(where))

    def draw(self, whole: tuple[slice, ...], rng: np.random.Generator) -> Array:
        return (self.means + self.given.deviation(rng))[whole]

    def of_new_slices(self, values: Array, mode: int) -> tuple[Array, Array]:
        centre, whole = self.means.mean(axis=mode, keepdims=True, dtype=float), tuple(map(slice, values.shape))
        centred = padded(values, centre.shape, np.nan) - centre
        given, centred = Conditioned(self.given.model.of_new_slice(mode), np.isnan(centred)), np.nan_to_num(centred)
        return (centre + centred + given.each_towards_mean(centred, mode))[whole], 1 / given.diagonal[whole]


@dataclass(frozen=True, eq=False)
class Unhinted:
    """A belief that was fitted with hints, as it would be at each gap without that gap's own."""

    base: Belief
    hints: Hints

    def mean(self, where: Where) -> Array:
        if not isinstance(self.base, Gaussian):
            return self._of_signal(where)[0]
        mean, precisions, pulls = self.base.mean(where), *(pick(array, where) for array in self.hints)
        return mean + self.variance(where) * (precisions * mean - pulls)

    def variance(self, where: Where) -> Array:
        if not isinstance(self.base, Gaussian):
            return self._of_signal(where)[1]
        variance = self.base.variance(where)
        return variance / np.maximum(1 - variance * pick(self.hints.precisions, where), _LEAST_SHARE)

    def draw(self, whole: tuple[slice, ...], rng: np.random.Generator) -> Array:
        scores = (self.base.draw(whole, rng) - self.base.mean(whole)) / np.sqrt(self.base.variance(whole))
        return self.mean(whole) + scores * np.sqrt(self.variance(whole))

    def of_new_slices(self, values: Array, mode: int) -> tuple[Array, Array]:
        return self.base.of_new_slices(values, mode)

    def _of_signal(self, where: Where) -> tuple[Array, Array]:
        """An ensemble's draws are of the signal, which a hint reaches only through the noise."""
        assert isinstance(self.base, Ensemble)
        noise, mean = self.base.noise * self.base.unit**2, self.base.mean(where)
        precisions, pulls = (
            pick(array, where) / (1 + noise * pick(self.hints.precisions, where)) for array in self.hints
        )
        variance = np.maximum(self.base.variance(where) - noise, 0)
        variance /= np.maximum(1 - variance * precisions, _LEAST_SHARE)
        return mean + variance * (precisions * mean - pulls), variance + noise


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Low-rank models and noise. The models hold only the `kept` slices, and may merge the leading axes of `shape`."""

    models: Sequence[Model]  # draws from a posterior, or one fit
    noise: float  # a variance, in the models' unit
    unit: float
    shape: Shape
    kept: Sequence[Array]
    jitters: Sequence[tuple[Array, Array]] = ()  # for one fit: each row's error is its first item times the second

    def mean(self, where: Where) -> Array:
        return self.unit / len(self.models) * reduce(add, (self._values(model, where) for model in self.models))

    def variance(self, where: Where) -> Array:
        mean, rng = self.mean(where) / self.unit, np.random.default_rng(0)
        draws = [self._drawn(rng) for _ in range(_PERTURBED)] if self.jitters else self.models
        squares = reduce(add, ((self._values(model, where) - mean) ** 2 for model in draws))
        return self.unit**2 * (self.noise + squares / len(draws))

    def draw(self, whole: tuple[slice, ...], rng: np.random.Generator) -> Array:
        return self.unit * (self._values(self._drawn(rng), whole) + self.noise**0.5 * rng.standard_normal(self.shape))

    def of_new_slices(self, values: Array, mode: int) -> tuple[Array, Array]:
        """Each slice's row of parameters is drawn towards those of the known slices."""
        if len(self.kept) < len(self.shape):
            raise ValueError("A Tucker model with split above 1 takes no new slices. Fill them with the old ones.")
        data, total = Grid(GappyArray(values)), np.zeros(values.shape)
        rows = [slice(None) if n == mode else self._rows(n, np.arange(size)) for n, size in enumerate(self.shape)]
        for model in self.models:
            known = model.blocks[mode].astype(float) * (self.unit / data.scale)
            start = np.tile(known.mean(axis=0), (values.shape[mode], 1))
            model = model.take(rows).astype(float).with_block(mode, start)
            gram, gradient, _ = data.normal_equations(model, mode)(slice(0, len(start)))
            prior = np.atleast_2d(np.cov(known.T, bias=True)) + 1e-6 * np.diag(np.mean(known**2, axis=0))
            noise = max(self.noise, 1e-13) * (self.unit / data.scale) ** 2 * np.eye(len(prior))
            steps = np.linalg.solve(prior @ gram + noise, prior @ gradient[:, :, None])[:, :, 0]
            total += model.with_block(mode, start + steps).dense(data.scale)
        return total / len(self.models), np.full(values.shape, self.unit**2 * self.noise)

    def _drawn(self, rng: np.random.Generator) -> Model:
        model = self.models[int(rng.integers(len(self.models)))]
        for mode, (sizes, directions) in enumerate(self.jitters):
            model = model.with_block(mode, model.blocks[mode] + (sizes * rng.standard_normal(sizes.shape)) @ directions)
        return model

    def _rows(self, mode: int, slices: Array) -> Array:
        """A slice that was not kept is never filled, so any row will do for it."""
        kept = self.kept[mode]
        return (slices if kept[-1] == len(kept) - 1 else kept.searchsorted(slices)).clip(max=len(kept) - 1)

    def _values(self, model: Model, where: Where) -> Array:
        if not isinstance(where, tuple):
            coords = merged_coords(where, self.shape, len(self.kept))
            return model.predict(np.column_stack([self._rows(n, at) for n, at in enumerate(coords.T)]))
        if len(self.kept) == len(self.shape):
            return model.take([self._rows(n, np.arange(at.start, at.stop)) for n, at in enumerate(where)]).dense()
        return self._values(model, listed(where)).reshape(extent(where))
