"""describe -> split -> evaluate -> combine -> refit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rankfill.completion.blend import Blend
from rankfill.completion.bounds import find_bounds
from rankfill.completion.causes import explain
from rankfill.completion.combine import Combined, combine, untried
from rankfill.completion.model import Model
from rankfill.completion.outcome import FILL, Errors, Expected, Member, Outcome, some_gaps
from rankfill.compute.arrays import Array
from rankfill.compute.progress import stage
from rankfill.compute.threads import parallel_map
from rankfill.data.describe import describe
from rankfill.data.gaps import Gaps, GapShape
from rankfill.data.options import Options
from rankfill.data.problem import Problem
from rankfill.data.targets import Targets
from rankfill.estimators import ESTIMATORS
from rankfill.estimators.base import BUDGETS, Budget, Posterior
from rankfill.observations.cells import Cells, pick
from rankfill.selection.cross_validation import CrossValidation, Trial
from rankfill.selection.splits import fold_count, split

_TELLING = 0.85  # of the mean's squared error
_REFIT = 0.2  # of a full run; it goes on from a trial


def fit_outcome(cells: Cells, options: Options) -> Outcome:
    problem, outliers = describe(cells, options)
    targets = Targets.of(problem, outliers, problem.ordered)
    gaps = None if targets.grid is None else Gaps.of(problem.seen, targets.grid)
    budget = BUDGETS[options.effort]

    held = split(problem, gaps, fold_count(problem, gaps, budget.most_folds), options.seed)
    validation = CrossValidation(problem, held, budget)
    kinds = [kind for kind in ESTIMATORS if options.model is None or kind.is_baseline or kind.answers_to(options.model)]
    if not validation.folds:
        return _without_trials(validation, targets, outliers, untried(validation, kinds))

    trials = validation.evaluate(kinds)
    combined = combine(validation, trials, gaps)
    if not _predicts_empty_slices(validation, combined):
        targets = Targets.of(problem, outliers, options.ordered or options.dated)
    blend = _refitted(combined, problem, budget)
    cause, corrected = explain(validation, trials, targets, gaps)

    sample = some_gaps(targets)
    misses = replace(validation.held.cells, values=combined.held.mean - validation.held.cells.values)
    model = Model(blend, find_bounds(problem, blend, misses, sample))
    members = combined.shares
    if corrected is not None:
        ignoring, model = model, replace(model, correction=corrected[1])
        cause = replace(cause, shift=_shift(model, ignoring, sample))
        members = _with_correction(members, corrected[0].name, model, sample)
    errors = _held_out_errors(validation, trials, combined)
    expected = Expected.of(model, sample)
    return Outcome(
        model=model, targets=targets, members=members, expected=expected, outliers=outliers, errors=errors, cause=cause
    )


def _predicts_empty_slices(validation: CrossValidation, combined: Combined) -> bool:
    """An order that was only inferred may hold a trace of pattern, and still say next to nothing of a whole slice."""
    problem, held = validation.problem, validation.held
    is_empty = held.shapes == GapShape.EMPTY_SLICE
    if not is_empty.any() or problem.options.covariates:
        return True
    truth, guesses = (combined.held.even.scores(own)[is_empty] for own in (held.cells.values, combined.held.median))
    return bool(np.mean((guesses - truth) ** 2) < _TELLING * np.mean(truth**2))


def _refitted(combined: Combined, problem: Problem, budget: Budget) -> Blend:
    """The members fitted to all cells."""

    def refit(trial: Trial) -> Posterior:
        rng = np.random.default_rng([problem.options.seed, len(trial.posteriors)])
        with stage(f"Fitting the {trial.estimator.name} model"):
            return trial.estimator.fit(problem, replace(budget, length=_REFIT), rng, trial.posteriors[0])

    return replace(combined.blend, problem=problem, posteriors=parallel_map(refit, combined.members))


def _without_trials(validation: CrossValidation, targets: Targets, outliers: Array, only: tuple[str, Blend]) -> Outcome:
    name, blend = only
    model = Model(blend, find_bounds(validation.problem, blend, None, outliers))
    return Outcome(
        model=model,
        targets=targets,
        members=[Member(name, 1.0)],
        expected=Expected.of(model, outliers[:0]),
        outliers=outliers,
    )


def _held_out_errors(validation: CrossValidation, trials: Sequence[Trial], combined: Combined) -> dict[str, Errors]:
    """Of several trials with one name, the best."""
    problem, cells = validation.problem, validation.held.cells
    is_number = np.array([kind.is_number for kind in problem.variables.kinds])[problem.variable_of(cells.coords)]
    weights = validation.held.weights * (is_number | ~is_number.any())
    guesses = {trial.estimator.name: trial.guess.mean for trial in sorted(trials, key=lambda trial: -trial.loss)}
    units = pick(problem.units, cells.coords)
    return {
        name: Errors.of(means - cells.values, units, weights)
        for name, means in {FILL: combined.held.mean, **guesses}.items()
    }


def _shift(model: Model, ignoring: Model, gaps: Array) -> tuple[float, float]:
    moved = model.predict(gaps).mean - ignoring.predict(gaps).mean
    return float(moved.mean()), float(np.mean(moved / pick(model.problem.units, gaps)))


def _with_correction(members: Sequence[Member], name: str, model: Model, gaps: Array) -> list[Member]:
    assert model.correction is not None
    share = float(np.mean(pick(model.correction.applies, gaps)))
    others = [member._replace(share=member.share * (1 - share)) for member in members if share < 1]
    return [Member(name, share, float(model.correction.posterior.transform.power.min())), *others]
