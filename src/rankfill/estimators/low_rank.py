"""One plain low-rank model, at the rank that held-out cells choose."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from rankfill.data.problem import Problem
from rankfill.data.transforms import Transform
from rankfill.estimators.base import Budget, Estimator, Proposal, Standing, State
from rankfill.estimators.early_stopping import EarlyStopping
from rankfill.estimators.factors import (
    Factors,
    family_state,
    restored_family,
    row_covariance,
    row_errors,
    with_spare_rows,
)
from rankfill.models import FAMILIES, Family
from rankfill.observations.cells import Cells
from rankfill.observations.support import Support
from rankfill.solvers.driver import Stop
from rankfill.solvers.engine import Engine, Fitted, unknowns
from rankfill.solvers.search import Effort
from rankfill.solvers.shrinkage import STRENGTH
from rankfill.tuning.candidates import LowRank
from rankfill.tuning.contest import Contest, Score, choose
from rankfill.tuning.ranks import WIDEST, search

_FINAL = Effort(tolerance=1.0, restarts=False)
_LARGE = 300_000  # cells


@dataclass(frozen=True, eq=False, kw_only=True)
class PlainFactors(Factors):
    key = "plain factors"

    fitted: Fitted  # to the values over their units

    @classmethod
    def of(cls, fitted: Fitted, transform: Transform) -> Self:
        support = fitted.support
        model = with_spare_rows(fitted.model.take(support.used))
        freedom = max(1 - unknowns(fitted.family, support) / support.observed, 0.1)
        noise = (fitted.rmse / fitted.scale) ** 2 / freedom + 1e-30
        errors = [
            row_errors(model, mode, row_covariance(block[:-1]), np.append(counts[used], 0), noise)
            for mode, (block, counts, used) in enumerate(zip(model.blocks, support.counts, support.used, strict=True))
        ]
        return cls(
            transform, fitted.family, [model], noise, fitted.scale, fitted.shape, support.used, errors, fitted=fitted
        )

    def low_rank_fit(self) -> Fitted:
        """In the data's own units."""
        units, fitted = self.transform.unit, self.fitted
        axis, largest = int(np.argmax(units.shape)), float(units.max())
        model = fitted.model
        if units.size > 1:
            model = model.with_block(axis, model.blocks[axis] * units.reshape(-1, 1) / largest)
        typical = largest * float(np.mean((units / largest) ** 2)) ** 0.5
        errors = {"rmse": typical * fitted.rmse, "start_rmses": tuple(typical * rmse for rmse in fitted.start_rmses)}
        return replace(fitted, model=model, scale=fitted.scale * largest, **errors)

    def state(self) -> State:
        fitted, support = self.fitted, self.fitted.support
        return {
            "family": family_state(self.family),
            "parameters": fitted.model.parameters,
            "scale": fitted.scale,
            "support": [support.counts, support.groups, support.group_count],
            "run": [fitted.rmse, str(fitted.stop), fitted.sweeps, fitted.start_rmses, fitted.explained],
        }

    @classmethod
    def restored(cls, state: State, transform: Transform, problem: Problem) -> Self:
        family = restored_family(state["family"])
        form = family.random(np.random.default_rng(0))
        if [array.shape for array in form.parameters] != [array.shape for array in state["parameters"]]:
            raise ValueError("its parts have different shapes")  # the kernels do not check their indices
        rmse, stop, sweeps, start_rmses, explained = state["run"]
        support = Support(problem.shape, *state["support"])
        model = form.with_parameters(state["parameters"])
        return cls.of(
            Fitted(
                family,
                model,
                state["scale"],
                problem.shape,
                support,
                rmse,
                Stop(stop),
                sweeps,
                start_rmses,
                explained=explained,
            ),
            transform,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class PlainLowRank(Estimator):
    posterior = PlainFactors
    is_plain = True

    family: Family
    strength: float = STRENGTH

    @classmethod
    def answers_to(cls, model: str) -> bool:
        return model in FAMILIES

    @classmethod
    def propose(cls, problem: Problem, standing: Standing) -> list[Proposal]:
        options = problem.options
        if max(problem.shape) == prod(problem.shape) and not options.model:
            return []
        transform = _dividing(problem)
        contest = _contest(problem, standing, transform)
        pinned = options.search.pinned(problem.shape)
        if contest is None:
            family = pinned[0] if pinned else options.search.ladders(problem.shape)[0].at(1)
            return [Proposal([cls.of(LowRank(family))])] if options.model else []

        def fits(score: Score) -> list[PlainFactors]:
            return [PlainFactors.of(trial, transform) for trial in score.trials if isinstance(trial, Fitted)]

        stopping = EarlyStopping(problem, standing, lambda score: standing.judge(fits(score)))
        scores = (
            [contest.score(LowRank(family)) for family in pinned]
            if pinned
            else cls._searched(problem, contest, stopping)
        )
        best = choose(scores)
        assert isinstance(best.candidate, LowRank)
        leaves_only_noise = stopping.is_settled and not (problem.ordered or options.covariates)
        return [Proposal([cls.of(best.candidate)], fits(best), is_final=best.is_exact or leaves_only_noise)]

    @staticmethod
    def _searched(problem: Problem, contest: Contest, stopping: EarlyStopping) -> list[Score]:
        """The first family shows whether the data is of low rank at all. Only then are the others worth a search."""
        first, *others = problem.options.search.ladders(problem.shape)
        scores = search(contest, [first], stopping.has_hope)
        if others and not scores[0].is_exact and stopping.is_promising:
            scores += search(contest, others, stopping.has_hope)
        return scores

    @classmethod
    def of(cls, candidate: LowRank) -> Self:
        return cls(name=candidate.name, rank=candidate.rank, family=candidate.family, strength=candidate.strength)

    def fit(self, problem: Problem, budget: Budget, rng: np.random.Generator, start: Any) -> PlainFactors:
        # Starting from the trial, with no restarts, keeps the fit that the held-out cells vouched for.
        transform = start.transform if start else _dividing(problem)
        engine = Engine(_divided(problem.cells, transform), self.family.shape, max(self.family.widths))
        seed = int(rng.integers(2**31))
        return PlainFactors.of(engine.fit(self.family, self.strength, _FINAL, seed, start and start.fitted), transform)


@dataclass(frozen=True, eq=False, kw_only=True)
class ObviousLowRank(PlainLowRank):
    """A first look at large data, which spares the dearer estimators if one small fit leaves nothing but noise."""

    @classmethod
    def propose(cls, problem: Problem, standing: Standing) -> list[Proposal]:
        if problem.cells.count < _LARGE or problem.options.model or not problem.is_grid:
            return []
        return [proposal for proposal in super().propose(problem, standing) if proposal.is_final]


def _contest(problem: Problem, standing: Standing, transform: Transform) -> Contest | None:
    """On the folds of the cross-validation, if each has cells to score."""
    wanted = problem.options.search
    pinned = wanted.pinned(problem.shape) or []
    widest = max((max(family.widths) for family in pinned), default=max(WIDEST, wanted.max_rank))
    if not standing.folds:
        return None
    held = [_divided(cells, transform).as_list() for _, cells in standing.folds]
    engine = Engine(_divided(problem.cells, transform), wanted.merged_shape(problem.shape), widest)
    contest = Contest(engine, problem.options.seed, held)
    return contest if len(contest.folds) == len(held) else None


def _dividing(problem: Problem) -> Transform:
    """Each variable is divided by its unit, which keeps the rank. One unit for all matters only if squares overflow."""
    is_merged = problem.options.search.merged_shape(problem.shape) != problem.shape
    if problem.scaled_axis is not None and not is_merged:
        return Transform.dividing(problem.units)
    unit = float(problem.even.unit.max())
    return Transform.dividing(np.full((1,) * len(problem.shape), 1.0 if 1e-100 < unit < 1e100 else unit))


def _divided(cells: Cells, transform: Transform) -> Cells:
    return cells if np.all(transform.unit == 1) else cells.mapped(transform.forward, float)
