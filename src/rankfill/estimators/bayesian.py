"""Bayesian CP, by Gibbs sampling (Salakhutdinov and Mnih 2008; Xiong et al. 2010)."""

from dataclasses import dataclass
from math import ceil, prod
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.progress import report
from rankfill.data.problem import Problem
from rankfill.estimators.base import Budget, Estimator, Proposal, Standing, candidate_powers
from rankfill.estimators.factors import Factors, with_spare_rows
from rankfill.models import Model
from rankfill.models.cp import CP, CPFamily
from rankfill.observations.cells import Cells, GappyArray
from rankfill.observations.grid import Grid
from rankfill.observations.layout import alternating_time
from rankfill.solvers.engine import Engine
from rankfill.solvers.gaussian import PseudoObservations
from rankfill.solvers.gibbs import balanced, gibbs_sweep
from rankfill.solvers.search import Effort
from rankfill.solvers.shrinkage import STRENGTH

_START = Effort(max_sweeps=8, tolerance=1.0, restarts=False)
_ALLOWANCE = 2e8, 6e3  # nanoseconds in all, and for each cell
_ALONE = 4  # times as much where no other estimator of its standing applies
_SWEEPS = 40, 300
_HIGHEST_RANK = 32
_CLOSE = 1.5  # the ratio of squared errors within which a plain fit shows that it may gain
_MOST_DRAWS = 64
_DRAW_ITEMS = 1 << 26  # the most parameters that the kept draws may hold
_SPARSE = 0.1  # the density under which a matrix's pattern of cells is a feature of its rows and columns
_PATTERN_FEATURES = 24


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesianCP(Estimator):
    posterior = Factors
    takes_hints = True

    name: str = "bayesian"
    components: int
    first_rank: int  # of the plain fit that it starts from
    sweeps: int

    @classmethod
    def propose(cls, problem: Problem, standing: Standing) -> list[Proposal]:
        plain = {estimator: loss for estimator, loss in standing.losses.items() if estimator.rank is not None}
        rivals = [estimator for estimator in standing.losses if estimator.takes_hints]
        is_close = min(plain.values(), default=np.inf) < _CLOSE * standing.best
        is_needed = not rivals or bool(problem.options.covariates and not problem.ordered)
        if max(problem.shape) == prod(problem.shape) or not (is_needed or (is_close and standing.budget.is_thorough)):
            return []
        first_rank = max((int(np.max(estimator.rank or 1)) for estimator in plain), default=2)
        components = max(min(2 * first_rank + 6, _HIGHEST_RANK), first_rank + 2)
        allowance = (_ALLOWANCE[0] + _ALLOWANCE[1] * problem.cells.count) * (_ALONE if is_needed else 1)
        each = (len(standing.folds) + 1) * alternating_time(problem.cells, CPFamily.of_size(problem.shape, components))
        if allowance < _SWEEPS[0] * each / 2 and not is_needed:
            return []
        sweeps = round(np.clip(allowance / each, *_SWEEPS) * standing.budget.effort**0.7)
        powers = [standing.powers(problem)] if rivals else candidate_powers(problem, standing.budget)
        return [
            Proposal([cls(powers=own, components=components, first_rank=first_rank, sweeps=sweeps) for own in powers])
        ]

    def fit(self, problem: Problem, budget: Budget, rng: np.random.Generator, start: Any) -> Factors:
        transform = self.transform(problem, start)
        cells = transform.rounded(problem.cells)
        # Covariates speak of empty slices, so none may be dropped.
        engine = Engine(cells, cells.shape, max(cells.shape) if problem.options.covariates else self.components)
        family = CPFamily.of_size(cells.shape, self.components)
        data = engine.observed(family)
        if start is None:
            fitted = engine.fit(
                CPFamily.of_size(cells.shape, self.first_rank), STRENGTH, _START, int(rng.integers(2**31))
            )
            noise = (fitted.rmse / data.scale) ** 2 + 1e-4
            narrow = CP(fitted.model.take(engine.kept).blocks)
            model = balanced(family.keeping(engine.kept).around(narrow, noise, rng))
        else:
            rows = [old.searchsorted(new) for old, new in zip(start.kept, engine.kept, strict=True)]
            model, noise = _rescaled(start.models[-1].take(rows), start.noise, start.unit / data.scale)
        features = [_features(problem, axis, kept) for axis, kept in enumerate(engine.kept)]

        sweeps = max(ceil(min(2 * budget.length, 1) * self.sweeps), 4)  # draws are worth more than learning steps
        first = sweeps // (3 if start is None else 8)
        room = min(_MOST_DRAWS, max(_DRAW_ITEMS // sum(block.size for block in model.blocks), 4))
        every = ceil((sweeps - first) / room)
        models, noises = [], []
        for sweep in range(sweeps):
            report(sweep / sweeps, f"sweep {sweep}")
            given = (
                data if problem.hints is None else _with_drawn_gaps(cells, problem.hints, model, noise, data.scale, rng)
            )
            model, noise = gibbs_sweep(given, *_rescaled(model, noise, data.scale / given.scale), features, rng)
            model, noise = _rescaled(model, noise, given.scale / data.scale)
            if sweep >= first and (sweeps - 1 - sweep) % every == 0:
                models.append(with_spare_rows(model))
                noises.append(noise)
        errors = [None] * len(cells.shape)
        return Factors(
            transform,
            family,
            models,
            float(np.mean(noises)),
            data.scale,
            cells.shape,
            engine.kept,
            errors,
            problem.hints,
        )


def _features(problem: Problem, axis: int, kept: Array) -> Array | None:
    """An orthonormal, centred basis of what is known of the slices beside their values."""
    known = [problem.dimensions[axis].covariates, _pattern_features(problem, axis)]
    if all(part is None for part in known):
        return None
    features = np.hstack([part[kept] for part in known if part is not None])
    vectors, sizes, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    vectors = vectors[:, sizes > 1e-6 * sizes[0]][:, : len(kept) // 3]
    return vectors.astype(np.float32) if vectors.size else None


def _pattern_features(problem: Problem, axis: int) -> Array | None:
    """Which cells a user has rated says much of their taste (Koren 2008): the pattern's leading directions."""
    if len(problem.shape) != 2 or problem.density > _SPARSE or min(problem.shape) < 8 * _PATTERN_FEATURES:
        return None
    from scipy.sparse import csr_array

    rows, columns = problem.listed.coords[:, axis], problem.listed.coords[:, 1 - axis]
    counts = problem.counts[axis]
    pattern = csr_array((counts[rows] ** -0.5, (rows, columns)), (problem.shape[axis], problem.shape[1 - axis]))
    directions = np.random.default_rng(0).standard_normal((pattern.shape[0], _PATTERN_FEATURES))
    for _ in range(3):  # subspace iteration
        directions = np.linalg.qr(np.asarray(pattern @ (pattern.T @ directions)))[0]
    return np.column_stack([directions, np.log1p(counts)])


def _rescaled(model: Model, noise: float, factor: float) -> tuple[Model, float]:
    return model.with_block(0, model.blocks[0] * factor), noise * factor**2


def _with_drawn_gaps(
    cells: Cells, hints: PseudoObservations, model: Model, noise: float, unit: float, rng: np.random.Generator
) -> Grid:
    """The cells, and a draw of each gap that has a hint."""
    variances = 1 / (1 / (noise * unit**2) + hints.precisions)
    values = variances * (model.dense(1 / (noise * unit), np.float32) + hints.pulls)
    values += np.sqrt(variances) * rng.standard_normal(cells.shape, np.float32)
    is_hinted = hints.pulls != 0
    weights = None if cells.weights is None else np.where(is_hinted, np.mean(cells.weights), cells.weights)
    return Grid(GappyArray(np.where(is_hinted, values, cells.values), None, weights))
