"""From the trials to the final fill: the blend, its calibration, and its members fitted to all cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rankfill.completion.blend import Calibration, blend_weights, mixture
from rankfill.completion.causes import Cause, some_gaps, suspicion
from rankfill.completion.forecast import Forecast, Member
from rankfill.completion.gaps import Kind
from rankfill.completion.interpolation import interpolated
from rankfill.completion.methods import KroneckerGaussian, Mean, Method, Plain
from rankfill.completion.outliers import gross_errors
from rankfill.completion.race import Entrant, Race
from rankfill.completion.scales import Scale
from rankfill.completion.setting import BLENDED, Setting
from rankfill.compute.arrays import Array
from rankfill.compute.progress import stage
from rankfill.compute.threads import parallel_map
from rankfill.observations.cells import Cells, pick
from rankfill.observations.support import Support
from rankfill.tuning.candidates import LowRank
from rankfill.tuning.contest import is_better

_FINAL = 0.25  # of a full run; it goes on from a trial
_FINAL_BAYES = 0.8
_NEAR = 1.35  # the ratio of squared errors within which a method may be blended
_EXACT = 1e-12


@dataclass(frozen=True, eq=False)
class Outcome:
    forecast: Forecast
    methods: Sequence[Method]  # one for each member of the forecast
    shares: Array  # their weights over all gaps
    outliers: Array  # the coordinates of observed cells that were left out of the fit
    errors: dict[str, tuple[float, float]]  # RMSEs in the data's units, and in each variable's standard deviations
    cause: Cause
    support: Support
    kinds: Array | None  # of each cell, where the shape is small enough
    ordered: tuple[int, ...]
    variables: int | None  # the axis whose slices were scaled apart
    unseen: int


def best_fill(setting: Setting) -> Outcome:
    race, wishes = Race(setting), setting.wishes
    entrants = race.entrants() if race.folds else []
    cause = Cause("propensity" if wishes.missingness == "propensity" else "ignorable", wishes.missingness != "auto")
    if not entrants:
        return _outcome(race, *_untried(race), setting.suspects.coords[:0], {}, cause)
    chosen, trial, fills = _blended(race, entrants if wishes.model else [*entrants, race.mean])
    leader = min(chosen, key=lambda entrant: entrant.loss)
    outliers = gross_errors(race, trial, leader)
    cells = setting.cells.without(outliers) if len(outliers) else setting.cells

    # Only noise leaves room for gaps to differ from what a model predicts.
    if leader.loss > _EXACT and wishes.missingness in ("auto", "value") and wishes.model in (None, *BLENDED):
        found = None if wishes.limits else suspicion(race, leader)
        is_open = found or (wishes.limits and len(some_gaps(setting, 100, np.random.default_rng(0))[0]))
        if is_open and (noisy := race.with_noise(entrants)):
            from rankfill.completion.joint import Joint  # SciPy's optimiser is slow to load

            joint = Joint(race, noisy, found, trial)
            if joint.is_telling:
                with stage("Fitting values and gaps together"):
                    selected = joint.fitted(cells)
                methods = [entrant.method for entrant in joint.entrants]
                return _outcome(race, selected, methods, outliers, joint.errors(selected), joint.cause(selected))
            trial = replace(trial, shifts=joint.shifts())
            cause = joint.cause(trial)
    rivals = {"fill": fills, "mean": race.mean.means, **_interpolation(race)}
    rivals |= {entrant.method.name: entrant.means for entrant in sorted(entrants, key=lambda e: -e.loss)}
    errors = {name: _errors(race, guesses) for name, guesses in rivals.items()}
    forecast = replace(trial, members=parallel_map(partial(_final, race, cells), chosen))
    return _outcome(race, forecast, [entrant.method for entrant in chosen], outliers, errors, cause)


def _outcome(
    race: Race,
    forecast: Forecast,
    methods: Sequence[Method],
    outliers: Array,
    errors: dict[str, tuple[float, float]],
    cause: Cause,
) -> Outcome:
    setting, shapes = race.setting, race.setting.shapes
    shares = forecast.weights[Kind.SCATTERED] if shapes is None else shapes.shares @ forecast.weights
    known = setting.support, shapes.kinds if shapes else None, setting.ordered, race.survey.units.axis, setting.unseen
    return Outcome(forecast, methods, shares, outliers, errors, cause, *known)


def _blended(race: Race, field: list[Entrant]) -> tuple[list[Entrant], Forecast, Array]:
    """The members, their forecast from the first fold, and the fills of all held-out cells."""
    held, shapes, weights = race.held, race.setting.shapes, _weights(race, field)
    kept = np.flatnonzero(weights.any(axis=0))
    chosen, weights = [field[k] for k in kept], weights[:, kept]
    fills, deviations = mixture(weights[held.kinds].T, *np.stack([(e.means, e.deviations) for e in chosen], axis=1))
    bounds = _bounds(race.setting, exact=min(entrant.loss for entrant in chosen) < _EXACT)
    fills = fills.clip(*(pick(bound, held.cells.coords) for bound in bounds))
    scores = np.abs(fills - held.cells.values) / np.maximum(
        deviations, 1e-6 * np.abs(fills - held.cells.values) + 1e-300
    )
    kinds = np.zeros((1,) * len(held.cells.shape), np.uint8) if shapes is None else shapes.kinds
    members = [Member(entrant.scale, entrant.beliefs[0]) for entrant in chosen]
    bounds = _within_limits(bounds, race.wishes.limits)
    return chosen, Forecast(members, weights, Calibration.of(scores, held), kinds, bounds), fills


def _final(race: Race, cells: Cells, entrant: Entrant) -> Member:
    length = _FINAL_BAYES
    if isinstance(entrant.method, KroneckerGaussian):
        # A short trial is still learning, and more of that would undo the calibration.
        length = 0 if race.wishes.quick else _FINAL
    rng = np.random.default_rng([race.wishes.seed, len(race.folds)])
    with stage(f"Fitting the {entrant.method.name} model"):
        return Member(
            entrant.scale, entrant.method.fit(race.prepared(cells, entrant.scale), length, rng, entrant.beliefs[0])
        )


def _weights(race: Race, field: list[Entrant]) -> Array:
    """The blend, unless it fails to beat a simple member alone: the mean, or else a plain fit."""
    held, errors = race.held, np.array([race.errors(entrant.means) for entrant in field])
    # A member that is far behind adds little, and where the real gaps are harder it can be far off.
    near = np.array([entrant.loss for entrant in field]) <= _NEAR * min(entrant.loss for entrant in field)
    weights = blend_weights(errors, held, near, [entrant.method.name for entrant in field])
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


def _untried(race: Race) -> tuple[Forecast, list[Method]]:
    """With too few cells to hold any out, only what the user asked for can be preferred to the mean."""
    setting, wishes = race.setting, race.wishes
    method: Method = Mean()
    scale: Scale = race.survey.linear
    if wishes.model not in (None, *BLENDED):
        method, scale = Plain(LowRank(wishes.pinned[0] if wishes.pinned else wishes.ladders[0].at(1))), race.plain_scale
    belief = method.fit(race.prepared(setting.cells, scale), 1, np.random.default_rng(wishes.seed), None)
    kinds = np.zeros((1,) * len(setting.cells.shape), np.uint8)
    bounds = _within_limits(_bounds(setting, exact=True), wishes.limits)
    return Forecast([Member(scale, belief)], np.ones((Kind.NONE, 1)), Calibration.none(), kinds, bounds), [method]


def _bounds(setting: Setting, exact: bool) -> tuple[Array, Array]:
    """A variable that is never negative stays so. In an exact fit, that may be chance unless it holds for all."""
    lowest = setting.survey.lowest
    return setting.wishes.bounds_over(lowest.min(keepdims=True) if exact else lowest)


def _within_limits(bounds: tuple[Array, Array], limits: tuple[Array, ...]) -> tuple[Array, Array]:
    """A gap that may lie beyond either of two limits is bounded by neither."""
    if not limits:
        return bounds
    below, above = (np.where(limits[0] < limits[1], np.nan, limit) for limit in limits)
    return np.fmax(bounds[0], above), np.fmin(bounds[1], below)


def _interpolation(race: Race) -> dict[str, Array]:
    """Along the axis on which it does best."""
    if race.setting.shapes is None:
        return {}
    guesses, folds = [], [(rest.as_array().plain(float).values, held.cells.coords) for rest, held in race.folds]
    for mode in race.setting.ordered or range(len(race.cells.shape)):
        found = np.concatenate([interpolated(values, coords, mode) for values, coords in folds])
        guesses.append(np.where(np.isnan(found), race.mean.means, found))
    return {"interpolation": min(guesses, key=lambda found: _errors(race, found)[1])}


def _errors(race: Race, guesses: Array) -> tuple[float, float]:
    cells = race.held.cells
    roots = np.sqrt(race.held.weights / race.held.weights.sum())
    return float(np.hypot.reduce(roots * (guesses - cells.values))), float(np.linalg.norm(roots * race.errors(guesses)))
