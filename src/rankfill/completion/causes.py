"""The step that asks why cells are missing, and corrects the fills where the answer is their own value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.progress import stage
from rankfill.data.gaps import Gaps
from rankfill.data.problem import Problem
from rankfill.data.targets import Targets
from rankfill.estimators import ESTIMATORS
from rankfill.estimators.base import Estimator
from rankfill.missingness.correction import Correction, JointFit
from rankfill.missingness.evidence import Evidence, Finding, on_appeal, weigh_evidence
from rankfill.missingness.sample import MOST_CELLS, Sample
from rankfill.selection.cross_validation import CrossValidation, Trial

_EXACT = 1e-12
_CLOSE = 1.5  # the ratio of squared errors within which a trial may yet explain the gaps best
_FEW_GAPS = 8


@dataclass(frozen=True, eq=False)
class Cause:
    """What was found, or given, about why cells are missing."""

    kind: str = "ignorable"  # or "propensity" or "value"
    is_given: bool = False
    evidence: Evidence = Evidence(None, ())  # noqa: RUF009
    limits: Array = field(default_factory=lambda: np.zeros(0))  # for each finding; NaN if soft, or uneven
    is_hard: bool = False
    chance: float = 1.0  # the share of the corrected gaps that owe nothing to their value
    shift: tuple[float, float] = 0.0, 0.0  # of the fills' mean: in the data's units, and in standard deviations


def explain(
    validation: CrossValidation, trials: Sequence[Trial], targets: Targets, gaps: Gaps | None
) -> tuple[Cause, tuple[Estimator, Correction] | None]:
    problem = validation.problem
    options = problem.options
    cause = Cause("propensity" if options.missingness == "propensity" else "ignorable", options.missingness != "auto")
    kinds = [
        kind for kind in ESTIMATORS if kind.takes_hints and (options.model is None or kind.answers_to(options.model))
    ]
    leader = min(trials, key=lambda trial: trial.loss)
    # Only noise leaves room for gaps to differ from what a model predicts.
    if leader.loss < _EXACT or options.missingness not in ("auto", "value") or not kinds:
        return cause, None
    told = _telling_gaps(validation, targets)
    some, count = told.sample(
        MOST_CELLS * max(len(problem.variables.kinds) // 4, 1), np.random.default_rng(options.seed)
    )
    if len(some) < (1 if options.limits else _FEW_GAPS):
        return cause, None

    evidence = Evidence(None, ())
    if not options.limits:
        sample = Sample.of(validation, _straight_leader(trials, problem).posteriors, problem.even, some, count)
        evidence = weigh_evidence(problem, gaps, sample, problem.even)
    insists = options.missingness == "value"
    sides = _sides(
        evidence, lambda own: own.cause == "value" or insists or (own.is_open and validation.budget.is_thorough)
    )
    candidates = _candidates(validation, trials, kinds) if options.limits or sides.any() else []
    if not candidates:
        return replace(cause, evidence=evidence), None

    with stage("Fitting values and gaps together"):
        joint = JointFit(validation, evidence.axis, None if options.limits else sides, some, count, told.grid)
        rounds = joint.rounds(candidates)
        if not insists and any(own and own.is_open for own in evidence.findings):
            evidence = on_appeal(problem, gaps, evidence, *joint.samples(rounds))
            settled = _sides(evidence, lambda own: own.cause == "value")
            if not settled.any():
                return replace(cause, evidence=evidence), None
            if not np.array_equal(settled, sides):
                joint = replace(joint, sides=settled)
                rounds = joint.rounds(candidates)
        correction = joint.correction(rounds)
    cause = _described(replace(cause, evidence=evidence), correction, some, bool(options.limits))
    return cause, (rounds.estimator, correction)


def _sides(evidence: Evidence, is_lost: Callable[[Finding], bool]) -> Array:
    return np.array([own.side if own and is_lost(own) else 0 for own in evidence.findings])


def _straight_leader(trials: Sequence[Trial], problem: Problem) -> Trial:
    """The best that is linear on the even scale. One that bends would hide the very bend that selection leaves."""
    straight = [trial for trial in trials if trial.estimator.takes_hints or trial.estimator.rank is not None]
    evened = [trial for trial in straight if np.all(trial.posteriors[0].transform.power == problem.even.power)]
    return min(evened or straight or trials, key=lambda trial: trial.loss)


def _telling_gaps(validation: CrossValidation, targets: Targets) -> Targets:
    """A slice that is missing whole was not measured, whatever its values, unless limits say otherwise."""
    problem = validation.problem
    if targets.grid is None or problem.options.limits:
        return targets
    grid = targets.grid.copy()
    for axis, counts in enumerate(problem.counts):
        if len(counts) < grid.size:
            np.moveaxis(grid, axis, 0)[counts == 0] = False
    return replace(targets, grid=grid)


def _candidates(validation: CrossValidation, trials: Sequence[Trial], kinds: Sequence[type[Estimator]]) -> list[Trial]:
    """The best estimators that take hints, and the very best on each scale."""
    able = [trial for trial in trials if trial.estimator.takes_hints] or validation.evaluate(kinds, trials)[
        len(trials) :
    ]
    if not able:
        return []
    best = min(able, key=lambda trial: trial.loss)
    if not validation.budget.is_thorough:
        return [best]
    found = [trial for trial in able if trial.loss < _CLOSE * best.loss]
    even = validation.problem.even.power
    # A lost tail makes what is left look skewed, so the values as they are must be tried too.
    for powers in (even, np.ones_like(even)):
        if not any(np.all(trial.estimator.powers == powers) for trial in found):
            found += validation.run([replace(best.estimator, powers=powers)], 1)
    return found


def _described(cause: Cause, correction: Correction, gaps: Array, is_given: bool) -> Cause:
    _, limits, blurs, _ = correction.selection.mechanisms
    limits = np.where(blurs > 0, np.nan, correction.posterior.transform.values(limits)).ravel()
    corrected = gaps[
        np.broadcast_to(correction.applies, np.maximum(correction.applies.shape, gaps.max(axis=0) + 1))[*gaps.T]
    ]
    is_hard = not np.any(blurs * correction.applies)
    limits = limits if len(limits) == len(cause.evidence.findings) else np.full(len(cause.evidence.findings), np.nan)
    chance = correction.predict(corrected).lost.chance_share() if len(corrected) else 1.0
    return replace(cause, kind="value", is_given=is_given, limits=limits, is_hard=is_hard, chance=chance)
