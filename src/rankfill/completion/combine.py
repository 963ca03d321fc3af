"""From the trials to a blend: which members earn a place, how they are weighed, and how wide the errors are."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rankfill.completion.blend import Blend, panel_of
from rankfill.completion.outcome import Member
from rankfill.compute.arrays import Array
from rankfill.data.gaps import Gaps
from rankfill.data.kinds import Category
from rankfill.data.options import Options
from rankfill.data.statistics import slice_ranges
from rankfill.estimators.base import Estimator, Guess
from rankfill.observations.cells import pick
from rankfill.selection import second_stage
from rankfill.selection.calibration import Blended, Calibration
from rankfill.selection.combiner import Gate, Panel, learn_gate
from rankfill.selection.cross_validation import CrossValidation, Trial
from rankfill.selection.features import gap_features
from rankfill.selection.second_stage import SecondStage
from rankfill.selection.splits import HeldOut
from rankfill.tuning.contest import is_better

_LEAST_SHARE = 0.05
_BULKY_GAIN = 0.005
_NEAR = 1.03  # in heavy tails a larger gain may not be clear, and is still worth having
_EXACT = 1e-20


class Combined(NamedTuple):
    blend: Blend  # of the first fold's posteriors
    members: list[Trial]
    held: Blended  # its answers at the held-out cells of all folds
    shares: list[Member]


def combine(validation: CrossValidation, trials: Sequence[Trial], gaps: Gaps | None) -> Combined:
    problem, held = validation.problem, validation.held
    trials = _allowed(trials, problem.options)
    by_loss = sorted(range(len(trials)), key=lambda k: -trials[k].loss)
    bases = sorted({type(trials[k].estimator): k for k in by_loss if trials[k].estimator.fills_series}.values())
    stage = SecondStage.learned(validation, [trials[k] for k in bases], gaps)
    guesses = [trial.guess for trial in trials]
    if stage is not None:
        guesses.append(_staged(validation, stage, [trials[k] for k in bases]))
    features = np.vstack([gap_features(fold.problem, fold.held.cells.coords) for fold in validation.folds])
    panel = panel_of(problem, guesses, held.cells.coords, features)
    truth = held.cells.values / pick(problem.units, held.cells.coords)
    variables = len(problem.variables.kinds)

    gate = learn_gate(panel, panel.guesses.mean - truth, held, variables, 2)
    kept = _plain_alone(validation, trials, panel, gate) or _earning(trials, panel, gate, truth, held)
    if problem.options.model:
        kept = sorted({*kept, len(trials) - 1})
    if len(trials) in kept:
        kept = sorted({*kept, *bases})
    else:
        stage = None
    panel = panel.members(kept)
    mean_gate = learn_gate(panel, panel.guesses.mean - truth, held, variables, 2, gate.members(kept))
    median_gate = learn_gate(panel, panel.guesses.median - truth, held, variables, 1, mean_gate)

    members = [trials[k] for k in kept if k < len(trials)]
    bases = [kept.index(k) for k in bases] if stage else []
    shares = mean_gate.weights(panel) @ held.weights / held.weights.sum()
    names = [(trial.estimator.name, float(trial.posteriors[0].transform.power.min())) for trial in members]
    named = [
        Member(name, float(share), power)
        for (name, power), share in zip([*names, (second_stage.NAME, 1.0)], shares, strict=False)
    ]
    if stage is not None:
        shares[bases] += shares[-1] / len(bases)
    lowest = slice_ranges(problem.listed, problem.scaled_axis)[0]
    unlearned = Calibration.unlearned(features.shape[1], variables)
    posteriors = [trial.posteriors[0] for trial in members]
    blend = Blend(
        validation.folds[0].problem,
        posteriors,
        mean_gate,
        median_gate,
        unlearned,
        lowest,
        shares[: len(members)],
        stage,
        bases,
    )
    blended = blend.blended(panel, held.cells.coords)
    # A category's distribution is its probabilities, so its channels say nothing of widths.
    has_width = ~np.array([isinstance(kind, Category) for kind in problem.variables.kinds])[panel.variables]
    if has_width.any():
        numbers = blend.blended(panel.cells(has_width), held.cells.coords[has_width])
        blend = replace(blend, calibration=Calibration.learned(numbers, held.select(has_width), variables))
    return Combined(blend, members, blended, named)


def untried(validation: CrossValidation, kinds: Sequence[type[Estimator]]) -> tuple[str, Blend]:
    """With too few cells to hold any out, only what the user asked for can be preferred to the simple methods."""
    problem, standing = validation.problem, validation.standing([])
    wanted = [kind for kind in kinds if kind.is_baseline or problem.options.model]
    estimator = [proposal.variants[0] for kind in wanted for proposal in kind.propose(problem, standing)][-1]
    posterior = estimator.fit(problem, validation.budget, np.random.default_rng(problem.options.seed), None)
    return estimator.name, Blend.fixed(problem, [posterior], np.ones(1))


def _allowed(trials: Sequence[Trial], options: Options) -> list[Trial]:
    """If a model is pinned, it alone; but for interpolation, if it has no use for an order that the user named."""
    if options.model is None:
        return list(trials)
    pinned = [trial for trial in trials if trial.estimator.answers_to(options.model)]
    if not pinned:
        raise ValueError(f"model={options.model!r} does not apply to data of this shape or density. Leave model= out.")
    needs_order = options.ordered and not pinned[0].estimator.fills_series
    return [
        trial for trial in trials if needs_order and trial.estimator.is_baseline and not trial.estimator.is_plain
    ] + pinned


def _staged(validation: CrossValidation, stage: SecondStage, bases: Sequence[Trial]) -> Guess:
    guesses = []
    for k, fold in enumerate(validation.folds):
        guesses.append(stage.on(fold.problem, [trial.posteriors[k] for trial in bases])(fold.held.cells.coords))
    return Guess(*np.hstack(guesses))


def _plain_alone(validation: CrossValidation, trials: Sequence[Trial], panel: Panel, gate: Gate) -> list[int]:
    """The first plain member that the blend does not clearly beat, on either scale, if there is one."""
    problem, held = validation.problem, validation.held
    units, even = pick(problem.units, held.cells.coords), problem.even.at(held.cells.coords)
    weights = gate.weights(panel)
    optimism = 1 + 2 * len(weights) / len(np.unique(held.groups))  # the blend's weights were fitted to these cells

    def losses(mean: Array, median: Array) -> Array:
        uneven = (even.scores(units * median) - even.scores(held.cells.values)).clip(-4, 4)
        return held.weights * np.array([mean - held.cells.values / units, uneven]) ** 2

    blend = optimism * losses(*(np.sum(weights * own, axis=0) for own in panel.guesses[:2]))
    for k, trial in enumerate(trials):
        if trial.estimator.is_plain:
            alone = losses(panel.guesses.mean[k], panel.guesses.median[k])
            is_beaten = np.any(alone.sum(axis=1) > _NEAR * blend.sum(axis=1)) or is_better(
                blend[0], alone[0], held.groups
            )
            # A few long outages may swamp those sums. A trial's loss gives each shape of gap its say.
            is_outdone = trial.loss > _NEAR * optimism * min(other.loss for other in trials)
            if trial.loss < _EXACT or not (is_beaten or is_outdone):
                return [k]
    return []


def _earning(trials: Sequence[Trial], panel: Panel, gate: Gate, truth: Array, held: HeldOut) -> list[int]:
    """The members that count in some shape of gap, or where the errors are largest."""
    weights = gate.weights(panel)
    views = [held.weights * (held.shapes == shape) for shape in np.unique(held.shapes)]
    views.append(held.weights * np.sum(weights * panel.guesses.spread, axis=0) ** 2 + 1e-300)
    shares = np.max([weights @ view / view.sum() for view in views], axis=0)
    kept = np.flatnonzero(shares >= _LEAST_SHARE).tolist()

    def loss(members: list[int]) -> float:
        means = np.sum(weights[members] * panel.guesses.mean[members], axis=0) / (weights[members].sum(axis=0) + 1e-300)
        return float(held.weights @ (means - truth) ** 2)

    for k in [k for k in kept if k < len(trials) and trials[k].estimator.is_bulky]:
        others = [other for other in kept if other != k]
        kept = others if others and loss(others) < (1 + _BULKY_GAIN) * loss(kept) else kept
    return kept
