"""The ways to fill an array that `complete` blends. A new one needs only the `Method` protocol and a `Belief`."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Protocol

import numpy as np

from rankfill.completion.beliefs import Belief, Constant, Ensemble, Gaussian
from rankfill.completion.scales import Scale
from rankfill.compute.arrays import Array
from rankfill.compute.progress import report
from rankfill.models import Model
from rankfill.models.cp import CP, CPFamily
from rankfill.models.kronecker import Kronecker, padded, quick_shape
from rankfill.observations.cells import TILE, Cells, GappyArray
from rankfill.observations.grid import Grid
from rankfill.solvers.engine import Engine, Fitted, unknowns
from rankfill.solvers.gaussian import Hints, State
from rankfill.solvers.gibbs import balanced, gibbs_sweep
from rankfill.solvers.search import Effort
from rankfill.solvers.shrinkage import STRENGTH
from rankfill.tuning.candidates import LowRank

_FINAL = Effort(tolerance=1.0, restarts=False)
_START = Effort(max_sweeps=8, tolerance=1.0, restarts=False)
_MOST_DRAWS = 48
_DRAW_ITEMS = 1 << 26  # the most parameters that the kept draws may hold
_VARIANCE_DRAWS = 10


class Method(Protocol):
    @property
    def name(self) -> str: ...

    def fit(
        self, cells: Cells, length: float, rng: np.random.Generator, start: Any, hints: Hints | None = None
    ) -> Belief:
        """`length` is the share of a full run to make, and `start` None or the belief that an earlier one left.

        Only the Gaussian and Bayesian models are given `hints`, and only with a start.
        """


@dataclass(frozen=True)
class Mean:
    name = "mean"

    def fit(
        self, cells: Cells, length: float, rng: np.random.Generator, start: None, hints: Hints | None = None
    ) -> Constant:
        return Constant(float(np.mean(next(cells.pieces(TILE)).values ** 2)) if cells.count <= TILE else 1.0)


@dataclass(frozen=True)
class KroneckerGaussian:
    name = "gaussian"
    ordered: tuple[int, ...]
    steps: int

    def fit(
        self, cells: Cells, length: float, rng: np.random.Generator, start: Gaussian | None, hints: Hints | None = None
    ) -> Gaussian:
        values = padded(cells.values, shape := quick_shape(cells.shape, self.ordered), np.nan)
        if start is None:
            state = State.of(Kronecker.initial(shape, self.ordered), values)
        else:
            hints = hints and Hints(*(padded(array, shape, 0) for array in hints))
            state = State.of(start.given.model, values, start.last, hints)
        learning, expected = ceil(length * self.steps), []
        steps = max(learning, 4 if start else 3)
        for step in range(steps):
            report(step / steps, f"step {step}")
            state = state.recentred().drawn(rng)
            if steps - step <= min(_VARIANCE_DRAWS, steps - (1 if start else steps // 2)):
                expected.append(state.expected()[state.given.gaps])
            state = state.learned() if step < learning or not start else state
        state = state.recentred()
        means, given = state.mean(), state.given
        # A gap's variance is that given all other cells, plus that of its mean as the other gaps vary.
        excess = np.zeros_like(means)
        excess[given.gaps] = np.mean((np.array(expected) - means[given.gaps]) ** 2, axis=0)
        variances = (1 + _smoothed(excess * given.diagonal, given.gaps, self.ordered)) / given.diagonal
        return Gaussian(given, means, np.maximum(variances, given.least_variances()), state.array)


@dataclass(frozen=True)
class BayesianCP:
    name = "bayesian"
    rank: int
    first_rank: int  # of the plain fit that it starts from
    sweeps: int

    def fit(
        self, cells: Cells, length: float, rng: np.random.Generator, start: Ensemble | None, hints: Hints | None = None
    ) -> Ensemble:
        engine, family = Engine(cells, cells.shape, self.rank), CPFamily.of_size(cells.shape, self.rank)
        data = engine.observed(family)
        if start is None:
            fitted = engine.fit(
                CPFamily.of_size(cells.shape, self.first_rank), STRENGTH, _START, int(rng.integers(2**31))
            )
            noise, narrow = (fitted.rmse / data.scale) ** 2 + 1e-4, CP(fitted.model.take(engine.kept).blocks)
            model = balanced(family.keeping(engine.kept).around(narrow, noise, rng))
        else:
            rows = [old.searchsorted(new) % len(old) for old, new in zip(start.kept, engine.kept, strict=True)]
            model, noise = _rescaled(start.models[-1].take(rows), start.noise, start.unit / data.scale)
        sweeps = max(ceil(length * self.sweeps), 4)
        first = sweeps // (3 if start is None else 8)
        room = min(_MOST_DRAWS, max(_DRAW_ITEMS // sum(block.size for block in model.blocks), 4))
        every, models, noises = ceil((sweeps - first) / room), [], []
        for sweep in range(sweeps):
            report(sweep / sweeps, f"sweep {sweep}")
            given = data if hints is None else _with_drawn_gaps(cells, hints, model, noise, data.scale, rng)
            model, noise = gibbs_sweep(given, *_rescaled(model, noise, data.scale / given.scale), rng)
            model, noise = _rescaled(model, noise, given.scale / data.scale)
            if sweep >= first and (sweeps - 1 - sweep) % every == 0:
                models.append(model)
                noises.append(noise)
        return Ensemble(models, float(np.mean(noises)), data.scale, cells.shape, engine.kept)


@dataclass(frozen=True, eq=False, kw_only=True)
class OneFit(Ensemble):
    fitted: Fitted

    @classmethod
    def of(cls, fitted: Fitted) -> "OneFit":
        family, support = fitted.family, fitted.support
        model = fitted.model.take(support.used)
        freedom = max(1 - unknowns(family, support) / support.observed, 0.1)
        noise = (fitted.rmse / fitted.scale) ** 2 / freedom + 1e-30
        moments = [block.T @ block / len(block) for block in model.blocks]
        jitters = [
            _jitter(model, mode, model.design_moment(mode, moments), counts[used], noise)
            for mode, (counts, used) in enumerate(zip(support.counts, support.used, strict=True))
        ]
        return cls([model], noise, fitted.scale, fitted.shape, support.used, jitters, fitted=fitted)

    def in_units(self, scale: Scale, cells: Cells) -> Fitted:
        """The fit to `cells` as they came, where it was made with each variable divided by its unit."""
        if np.all(scale.unit == 1):
            return self.fitted
        axis, model, unit = scale.axis or 0, self.fitted.model, float(scale.unit.max())
        model = model.with_block(axis, model.blocks[axis] * scale.unit.reshape(-1, 1) / unit)
        fitted = replace(self.fitted, model=model, scale=self.fitted.scale * unit)
        norms = [np.hypot.reduce(fitted.predict(part.coords) - part.values) for part in cells.pieces(8 * TILE)]
        rmse = float(np.hypot.reduce(norms)) / cells.count**0.5
        return replace(fitted, rmse=rmse, start_rmses=(rmse,))


@dataclass(frozen=True)
class Plain:
    candidate: LowRank

    @property
    def name(self) -> str:
        return self.candidate.name

    def fit(
        self, cells: Cells, length: float, rng: np.random.Generator, start: OneFit | None, hints: Hints | None = None
    ) -> OneFit:
        # Starting from the trial, with no restarts, keeps the fit that the held-out cells vouched for.
        family, seed = self.candidate.family, int(rng.integers(2**31))
        engine = Engine(cells, family.shape, max(family.widths))
        return OneFit.of(engine.fit(family, self.candidate.strength, _FINAL, seed, start.fitted if start else None))


def _rescaled(model: Model, noise: float, factor: float) -> tuple[Model, float]:
    return model.with_block(0, model.blocks[0] * factor), noise * factor**2


def _with_drawn_gaps(
    cells: Cells, hints: Hints, model: Model, noise: float, unit: float, rng: np.random.Generator
) -> Grid:
    """The cells, and a draw of each gap that has a hint."""
    variances = 1 / (1 / (noise * unit**2) + hints.precisions)
    values = variances * (model.dense(1 / (noise * unit), np.float32) + hints.pulls)
    values += np.sqrt(variances) * rng.standard_normal(cells.shape, np.float32)
    return Grid(GappyArray(np.where(hints.pulls != 0, values, cells.values), None, cells.weights))


def _jitter(model: Model, mode: int, moment: Array, counts: Array, noise: float) -> tuple[Array, Array]:
    """The rows' posterior errors, as if each slice's cells were a fair sample and the prior that of all rows."""
    rows = model.blocks[mode]
    spreads, vectors = np.linalg.eigh(np.atleast_2d(np.cov(rows.T, bias=True)) + rows.T @ rows / len(rows) ** 2)
    root = vectors * np.sqrt(np.maximum(spreads, 0))
    strengths, turn = np.linalg.eigh(root.T @ moment @ root)
    spare = np.where(counts >= rows.shape[1], counts - rows.shape[1] + 0.5, 0)
    return (1 + np.outer(spare, np.maximum(strengths, 0)) / noise) ** -0.5, (root @ turn).T


def _smoothed(values: Array, gaps: Array, ordered: tuple[int, ...]) -> Array:
    """The mean over each gap and those beside it, since a few draws leave a variance rough."""
    pair = np.stack([values, gaps], dtype=np.float32)
    for mode in ordered:
        before, after = np.moveaxis(pair.copy(), mode + 1, 0), np.moveaxis(pair, mode + 1, 0)
        after[1:] += before[:-1]
        after[:-1] += before[1:]
    return pair[0] / np.maximum(pair[1], 1)
