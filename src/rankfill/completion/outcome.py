"""From the trials to the final fill: the blend, its calibration, and its members fitted to all cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill.completion.beliefs import Belief
from rankfill.completion.blend import Calibration, blend_weights, mixture
from rankfill.completion.forecast import Forecast, Member
from rankfill.completion.gaps import Kind
from rankfill.completion.interpolation import interpolated
from rankfill.completion.methods import KroneckerGaussian, Mean, Method, Plain
from rankfill.completion.race import Entrant, Race
from rankfill.completion.scales import Scale
from rankfill.completion.setting import BLENDED, Setting
from rankfill.compute.arrays import Array
from rankfill.compute.progress import stage
from rankfill.compute.threads import parallel_map
from rankfill.observations.cells import joined, pick
from rankfill.observations.support import Support
from rankfill.tuning.candidates import LowRank
from rankfill.tuning.contest import is_better

_FINAL = 0.25  # of a full run; it goes on from a trial
_FINAL_BAYES = 0.8
_NEAR = 1.35  # the ratio of squared errors within which a method may be blended
_RETRIAL = 0.2
_HARMLESS = 1.02
_ABSURD = 10  # times the range of the other cells
_GROSS = 3  # times the error that one held-out cell in a hundred exceeds


@dataclass(frozen=True, eq=False)
class Outcome:
    forecast: Forecast
    methods: Sequence[Method]  # one for each member of the forecast
    shares: Array  # their weights over all gaps
    outliers: Array  # the coordinates of observed cells that were left out of the fit
    errors: dict[str, tuple[float, float]]  # RMSEs in the data's units, and in each variable's standard deviations
    support: Support
    kinds: Array | None  # of each cell, where the shape is small enough
    ordered: tuple[int, ...]
    variables: int | None  # the axis whose slices were scaled apart
    unseen: int

    @classmethod
    def of(cls, race: Race, *found: Any) -> "Outcome":
        setting = race.setting
        kinds = setting.shapes and setting.shapes.kinds
        return cls(*found, setting.support, kinds, setting.ordered, race.survey.units.axis, setting.unseen)  # type: ignore[call-arg]


def best_fill(setting: Setting) -> Outcome:
    race = Race(setting)
    entrants = race.entrants() if race.folds else []
    if not entrants:
        return _untried(race)
    held, mean = race.held, race.mean
    field = entrants if setting.wishes.model else [*entrants, mean]
    weights = _weights(race, field)
    kept = np.flatnonzero(weights.any(axis=0))
    chosen, weights = [field[k] for k in kept], weights[:, kept]
    fills, deviations = mixture(weights[held.kinds].T, *np.stack([(e.means, e.deviations) for e in chosen], axis=1))
    bounds = _bounds(setting, exact=min(entrant.loss for entrant in chosen) < 1e-12)
    fills = fills.clip(*(pick(bound, held.cells.coords) for bound in bounds))
    scores = np.abs(fills - held.cells.values) / np.maximum(deviations, np.finfo(float).tiny * 1e20)
    calibration = Calibration.of(scores.clip(max=1e6), held)
    kinds = np.zeros((1,) * len(held.cells.shape), np.uint8) if setting.shapes is None else setting.shapes.kinds

    trial = Forecast([Member(e.scale, e.beliefs[0]) for e in chosen], weights, calibration, kinds, bounds)
    outliers = _outliers(race, trial, min(chosen, key=lambda entrant: entrant.loss))
    cells = setting.cells.without(outliers) if len(outliers) else setting.cells

    def final(entrant: Entrant) -> Belief:
        length = _FINAL if isinstance(entrant.method, KroneckerGaussian) else _FINAL_BAYES
        rng = np.random.default_rng([setting.wishes.seed, len(race.folds)])
        with stage(f"Fitting the {entrant.method.name} model"):
            return entrant.method.fit(race.prepared(cells, entrant.scale), length, rng, entrant.beliefs[0])

    members = list(map(Member, [entrant.scale for entrant in chosen], parallel_map(final, chosen)))
    rivals = {"fill": fills, "mean": mean.means, **_interpolation(race)}
    rivals |= {entrant.method.name: entrant.means for entrant in sorted(entrants, key=lambda e: -e.loss)}
    errors = {name: _errors(race, guesses) for name, guesses in rivals.items()}
    shares = np.average(weights[held.kinds], axis=0, weights=held.weights)
    return Outcome.of(
        race,
        Forecast(members, weights, calibration, kinds, bounds),
        [e.method for e in chosen],
        shares,
        outliers,
        errors,
    )


def _weights(race: Race, field: list[Entrant]) -> Array:
    """The blend, unless it fails to beat a simple member alone: the mean, or else a plain fit."""
    held, errors = race.held, np.array([race.errors(entrant.means) for entrant in field])
    fills_empty = np.array([isinstance(entrant.method, KroneckerGaussian) for entrant in field])
    # A member that is far behind adds little, and where the real gaps are harder it can be far off.
    near = np.array([entrant.loss for entrant in field]) <= _NEAR * min(entrant.loss for entrant in field)
    weights = blend_weights(errors, held, near, fills_empty if fills_empty.any() else near)
    losses = held.weights * (held.kinds != Kind.EMPTY_SLICE) * np.sum(weights[held.kinds].T * errors, axis=0) ** 2
    losses *= 1 + 2 * np.count_nonzero(near) / len(np.unique(held.groups))  # its weights were fitted to these cells
    for k in reversed(range(len(field))):
        if isinstance(field[k].method, Mean | Plain) and not (
            field[k].loss > 1e-20 and is_better(losses, field[k].losses, held.groups)
        ):
            weights[: Kind.EMPTY_SLICE] = np.arange(len(field)) == k
            break
    shares = np.ones(1) if race.setting.shapes is None else race.setting.shapes.shares
    for kind in (Kind.OUTAGE, Kind.EMPTY_SLICE):
        if kind >= len(shares) or not shares[kind]:
            weights[kind] = weights[Kind.SCATTERED]
    return weights


def _untried(race: Race) -> Outcome:
    """With too few cells to hold any out, only what the user asked for can be preferred to the mean."""
    setting, wishes = race.setting, race.wishes
    method: Method = Mean()
    scale: Scale = race.survey.linear
    if wishes.model not in (None, *BLENDED):
        method, scale = Plain(LowRank(wishes.pinned[0] if wishes.pinned else wishes.ladders[0].at(1))), race.plain_scale
    belief = method.fit(race.prepared(setting.cells, scale), 1, np.random.default_rng(wishes.seed), None)
    kinds = np.zeros((1,) * len(setting.cells.shape), np.uint8)
    forecast = Forecast(
        [Member(scale, belief)], np.ones((Kind.NONE, 1)), Calibration.none(), kinds, _bounds(setting, True)
    )
    return Outcome.of(race, forecast, [method], np.ones(1), setting.suspects.coords[:0], {})


def _bounds(setting: Setting, exact: bool) -> tuple[Array, Array]:
    """A variable that is never negative stays so. In an exact fit, that may be chance unless it holds for all."""
    lowest, (lower, upper) = setting.survey.lowest, setting.wishes.bounds
    upper = np.full((1,) * lowest.ndim, np.inf) if upper is None else upper
    if lower is None:
        lower = np.where((lowest.min(keepdims=True) if exact else lowest) >= 0, 0, -np.inf)
        lower = np.where(upper.min() > 0, lower, -np.inf)
    return lower, upper


def _outliers(race: Race, trial: Forecast, leader: Entrant) -> Array:
    """The suspects that the blend, which has not seen them, cannot account for, if taking them in does harm."""
    setting, linear = race.setting, race.survey.linear
    if (strange := setting.suspects).count:
        lower, upper = trial.interval(0.99, strange.coords)
        leeway = _GROSS * (upper - lower) / 2 + 1e-6 * np.abs(strange.values)
        strange = strange.select(np.abs(strange.values - trial.mean(strange.coords)) > leeway)
    usual = np.ptp(linear.forward(setting.survey.sample.values, setting.survey.sample.coords))
    absurd = np.abs(linear.forward(strange.values, strange.coords)) > _ABSURD * usual
    if absurd.all():
        return strange.coords
    # True spikes recur, so half of them help to predict the rest. Errors only mislead their neighbours.
    tried, held = ~absurd & (np.cumsum(~absurd) % 2 == 1), race.folds[0][1]
    others = strange.select(~absurd & ~tried)
    weights = np.concatenate([held.weights * race.cells.count / held.weights.sum(), np.full(others.count, 2)])
    test, hidden = joined([replace(held.cells, weights=None), replace(others, weights=None)]), strange.coords[~tried]

    def loss(withheld: Array) -> float:
        cells = race.prepared(setting.cells.without(np.vstack([held.cells.coords, withheld])), leader.scale)
        belief = leader.method.fit(cells, _RETRIAL, np.random.default_rng(setting.wishes.seed), leader.beliefs[0])
        guesses = Member(leader.scale, belief).mean(test.coords)
        return float(weights @ (linear.forward(guesses, test.coords) - linear.forward(test.values, test.coords)) ** 2)

    taking, leaving = parallel_map(loss, [hidden, strange.coords])
    return strange.coords[absurd] if taking <= _HARMLESS * leaving else strange.coords


def _interpolation(race: Race) -> dict[str, Array]:
    """Along the axis on which it does best."""
    if race.setting.shapes is None:
        return {}
    guesses = []
    for mode in race.setting.ordered or range(len(race.cells.shape)):
        found = np.concatenate(
            [interpolated(rest.as_array().plain(float).values, held.cells.coords, mode) for rest, held in race.folds]
        )
        guesses.append(np.where(np.isnan(found), race.mean.means, found))
    return {"interpolation": min(guesses, key=lambda found: _errors(race, found)[1])}


def _errors(race: Race, guesses: Array) -> tuple[float, float]:
    cells = race.held.cells
    roots = np.sqrt(race.held.weights / race.held.weights.sum())
    return float(np.hypot.reduce(roots * (guesses - cells.values))), float(np.linalg.norm(roots * race.errors(guesses)))
