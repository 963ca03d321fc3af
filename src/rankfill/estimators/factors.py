"""The posterior of the low-rank estimators: one or many sets of factors, and noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.data.problem import Problem
from rankfill.data.transforms import Transform
from rankfill.estimators.base import Posterior, State, carried_over
from rankfill.models import FAMILIES, Family, Model
from rankfill.observations.cells import merged_coords, pick
from rankfill.observations.grid import Grid
from rankfill.solvers.gaussian import PseudoObservations

_PERTURBED = 12
_LEAST_SHARE = 0.15  # of a precision that is left when a hint is taken out; sampling error could leave none


class RowErrors(NamedTuple):
    """The error of each row of a block is its `sizes`, times standard noise, times the `directions`."""

    sizes: Array
    directions: Array


@dataclass(frozen=True, eq=False)
class Factors(Posterior):
    """Each block has a row for each `kept` slice, and a last one that stands for any other slice."""

    key = "factors"

    transform: Transform
    family: Family
    models: Sequence[Model]  # draws from a posterior, or one fit; they may merge the leading axes of `shape`
    noise: float  # a variance, in the models' unit
    unit: float
    shape: Shape
    kept: Sequence[Array]
    errors: Sequence[RowErrors | None]  # for each block, where the models do not vary as its rows might
    hints: PseudoObservations | None = None
    priors: tuple[Array, Array] | None = None  # for new slices: each model's mean and covariance of the fitted rows

    def moments(self, coords: Array) -> tuple[Array, Array]:
        rows = self._rows(coords)
        mean = reduce(add, (model.predict(rows) for model in self.models)) / len(self.models)
        rng = np.random.default_rng(0)
        draws = self.models[:: max(len(self.models) // _PERTURBED, 1)]
        if any(self.errors):
            draws = [self._drawn(rng, shared=True) for _ in range(_PERTURBED)]
        variance = reduce(add, ((model.predict(rows) - mean) ** 2 for model in draws)) / len(draws)
        mean, variance, noise = self.unit * mean, self.unit**2 * variance, self.unit**2 * self.noise
        if self.hints is not None:  # a hint reaches the signal only through the noise
            precisions, pulls = (pick(array, coords) for array in self.hints)
            precisions, pulls = np.array([precisions, pulls]) / (1 + noise * precisions)
            variance /= np.maximum(1 - variance * precisions, _LEAST_SHARE)
            mean += variance * (precisions * mean - pulls)
        return mean, variance + noise

    def draw(self, coords: Array, rng: np.random.Generator) -> Array:
        signal = self._drawn(rng, shared=False).predict(self._rows(coords))
        values = self.unit * (signal + self.noise**0.5 * rng.standard_normal(len(coords)))
        if self.hints is None:
            return values
        return values + self.moments(coords)[0] - replace(self, hints=None).moments(coords)[0]

    def given(self, problem: Problem) -> "Factors":
        """Along a new axis, each slice's row is drawn towards those of the fitted slices."""
        mode = problem.new_axis
        if mode is None:
            return replace(self, hints=None)
        if len(self.kept) < len(self.shape):
            raise ValueError("A Tucker model with split above 1 takes no new slices. Fill them with the old ones.")
        transform = carried_over(self.transform, problem)
        priors = self.priors or self._row_priors(mode)
        size = problem.shape[mode]
        data = Grid(problem.cells.as_array().mapped(transform.forward, float))
        ratio = self.unit / data.scale
        rows = [self._slices(n, np.arange(length)) for n, length in enumerate(problem.shape)]
        models = []
        for model, mean, covariance in zip(self.models, *priors, strict=True):
            start = np.tile(mean * ratio, (size, 1))
            whole = model.take([slice(0) if n == mode else own for n, own in enumerate(rows)]).astype(float)
            gram, gradient, _ = data.normal_equations(whole.with_block(mode, start), mode)(slice(0, size))
            noise = max(self.noise, 1e-13) * np.eye(len(covariance))
            steps = np.linalg.solve(covariance @ gram + noise, covariance @ gradient[:, :, None])[:, :, 0]
            models.append(model.with_block(mode, np.vstack([(start + steps) / ratio, mean]).astype(model.dtype)))
        errors = [*self.errors]
        errors[mode] = row_errors(models[-1], mode, priors[1][-1], np.append(problem.counts[mode], 0), self.noise)
        kept = [np.arange(size) if n == mode else own for n, own in enumerate(self.kept)]
        return Factors(transform, self.family, models, self.noise, self.unit, problem.shape, kept, errors, None, priors)

    def state(self) -> State:
        family = self.family
        return {
            "family": family_state(family),
            "parameters": [
                np.array(arrays) for arrays in zip(*(model.parameters for model in self.models), strict=True)
            ],
            "noise": self.noise,
            "unit": self.unit,
            "kept": list(self.kept),
            "errors": [own and list(own) for own in self.errors],
            "priors": self.priors,
        }

    @classmethod
    def restored(cls, state: State, transform: Transform, problem: Problem) -> Self:
        family = restored_family(state["family"])
        form = family.random(np.random.default_rng(0))
        models = [form.with_parameters(arrays) for arrays in zip(*state["parameters"], strict=True)]
        found = [(len(block) - 1, block.shape[1]) for block in models[0].blocks]
        if found != [(len(kept), width) for kept, width in zip(state["kept"], family.widths, strict=True)]:
            raise ValueError("its parts have different shapes")  # the kernels do not check their indices
        errors = [own and RowErrors(*own) for own in state["errors"]]
        parts = state["noise"], state["unit"], problem.shape, state["kept"], errors, problem.hints, state["priors"]
        return cls(transform, family, models, *parts)

    def _row_priors(self, mode: int) -> tuple[Array, Array]:
        blocks = [model.blocks[mode][:-1].astype(float) for model in self.models]
        return np.mean(blocks, axis=1), np.array(list(map(row_covariance, blocks)))

    def _drawn(self, rng: np.random.Generator, shared: bool) -> Model:
        """With `shared` noise, a cell's variance does not depend on which other slices there are."""
        model = self.models[int(rng.integers(len(self.models)))]
        for mode, errors in enumerate(self.errors):
            if errors is not None:
                noise = rng.standard_normal(errors.sizes.shape[shared:])
                model = model.with_block(mode, model.blocks[mode] + (errors.sizes * noise) @ errors.directions)
        return model

    def _slices(self, mode: int, slices: Array) -> Array:
        kept = self.kept[mode]
        if kept[-1] == len(kept) - 1:
            return np.minimum(slices, len(kept))
        rows = kept.searchsorted(slices)
        return np.where(kept[rows % len(kept)] == slices, rows, len(kept))

    def _rows(self, coords: Array) -> Array:
        merged = merged_coords(coords, self.shape, len(self.kept))
        return np.column_stack([self._slices(mode, slices) for mode, slices in enumerate(merged.T)])


def with_spare_rows(model: Model) -> Model:
    """The model with a last row in each block: their mean."""
    for mode, block in enumerate(model.blocks):
        model = model.with_block(mode, np.vstack([block, block.mean(axis=0)]))
    return model


def row_covariance(rows: Array) -> Array:
    return np.atleast_2d(np.cov(rows.T, bias=True)) + 1e-6 * np.diag(np.mean(rows**2, axis=0))


def row_errors(model: Model, mode: int, prior: Array, counts: Array, noise: float) -> RowErrors:
    """The rows' posterior errors under a `prior` covariance, as if each slice's cells were a fair sample."""
    moment = model.design_moment(mode, [block.T @ block / len(block) for block in model.astype(float).blocks])
    spreads, vectors = np.linalg.eigh(prior)
    root = vectors * np.sqrt(np.maximum(spreads, 0))
    strengths, turn = np.linalg.eigh(root.T @ moment @ root)
    spare = np.where(counts >= len(prior), counts - len(prior) + 0.5, 0)
    return RowErrors((1 + np.outer(spare, np.maximum(strengths, 0)) / noise) ** -0.5, (root @ turn).T)


def family_state(family: Family) -> State:
    settings: dict[str, Any] = {name: getattr(family, name) for name in ("views", "whole") if hasattr(family, name)}
    return {"name": family.name, "shape": family.shape, "rank": family.rank, "settings": settings}


def restored_family(state: State) -> Family:
    return FAMILIES[state["name"]](state["shape"], state["rank"], **state["settings"])
