"""Values and gaps fitted together, as a layer over the methods.

Each round estimates the mechanism from predictions at held-out cells and gaps. By expectation propagation, what each
gap says of its value then becomes a Gaussian hint, with which the methods go on.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from rankfill.completion.beliefs import Belief, Unhinted
from rankfill.completion.blend import Calibration, blend_weights
from rankfill.completion.causes import Cause, Suspicion, some_gaps
from rankfill.completion.forecast import Forecast, Member
from rankfill.completion.gaps import Kind
from rankfill.completion.mechanisms import Found, from_evidence, from_limits
from rankfill.completion.race import Entrant, Race
from rankfill.completion.scales import Scale
from rankfill.completion.selected import Selected, Selection
from rankfill.compute.arrays import Array
from rankfill.compute.threads import parallel_map
from rankfill.missingness.estimate import Predictions, Sample
from rankfill.observations.cells import Cells, pick
from rankfill.solvers.gaussian import Hints

_SAMPLE = 8000  # of the gaps, and of the held-out cells
_ROUNDS = 3
_ROUND = 0.3  # of a method's full run
_MATTERS = 0.05  # the shift of the fills, in their standard deviations, from which a correction is made
_TELLING = 0.05  # and the share of its variance that a gap must remove for hints to be worth rounds
_FURTHEST_HINT = 2  # standard deviations beyond the gap's mean
_STRONGEST_HINT = 10  # times the precision without it


class Joint:
    """With no `suspicion`, the user's limits are the mechanism. `ignoring` is the fill that ignores it."""

    def __init__(
        self, race: Race, entrants: Sequence[Entrant], suspicion: Suspicion | None, ignoring: Forecast
    ) -> None:
        self.race, self.suspicion, self.ignoring = race, suspicion, ignoring
        self.gaps, self._gap_count = some_gaps(race.setting, _SAMPLE, np.random.default_rng(race.wishes.seed))
        # The gaps of a slice with no observed cell would each count the same wild guess again.
        is_told = np.all(
            [counts[at] for counts, at in zip(race.setting.support.counts, self.gaps.T, strict=True)], axis=0
        )
        if is_told.any():
            self.gaps, self._gap_count = self.gaps[is_told], self._gap_count * is_told.mean()
        self.entrants = [entrant for entrant in entrants if entrant.scale is entrants[0].scale]
        used = self._started(self.entrants)[0].weights[: Kind.EMPTY_SLICE + int(Kind.EMPTY_SLICE in ignoring.kinds)]
        self.entrants = list(compress(self.entrants, used.sum(axis=0)))
        self._folds = self._estimated(self._started(self.entrants))[0]
        before, after = self._moments(self._folds[0])
        self.is_telling = suspicion is None or bool(np.abs(1 - (after[1] / before[1]) ** 2).mean() > _TELLING)
        self._is_hinted = self.is_telling and race.setting.shapes is not None

    def shifts(self) -> Array:
        """For each variable, how far a gap's mean lies from that of a like cell that was seen, in deviations.

        Where a gap tells little of its value, that is all the correction there is to make.
        """
        (before, after), size = self._moments(self._folds[0]), self._folds[0].selection.lines[0].size
        seen = 1 - np.exp(self._folds[0].selection.at(self.gaps).log_gap(*before))
        axis = self.suspicion and self.suspicion.axis
        groups = np.zeros(len(seen), int) if axis is None else self.gaps[:, axis]
        shifts = np.bincount(groups, (after[0] - before[0]) / before[1], size) / (
            np.bincount(groups, seen, size) + 1e-9
        )
        return np.where(np.abs(shifts) > _MATTERS, shifts, 0).reshape(self._folds[0].selection.lines.shape[1:])

    def fitted(self, cells: Cells) -> Selected:
        race, folds = self.race, self._folds
        if self._is_hinted:
            folds = self._on_likeliest_scale()
            for step in range(1 if race.wishes.quick else _ROUNDS):
                folds = self._round(folds, step + 1)[0]
        return self._continued(2 * _ROUND, 0, (folds[0], folds[0].scale.rounded(cells)))

    def errors(self, forecast: Selected) -> dict[str, tuple[float, float]]:
        """No held-out cell is like a gap, so these are the errors that the model itself expects."""
        linear, gaps = self.race.survey.linear, self.gaps
        mean, (lower, upper) = forecast.mean(gaps), forecast.interval(0.9, gaps)
        rivals = {
            "fill": mean,
            "mean": linear.backward(np.zeros(len(gaps)), gaps),
            "ignoring the cause": self.ignoring.mean(gaps),
        }
        units = pick(linear.unit * linear.spread, gaps)
        misses = {
            name: np.hypot(guess - mean, (upper - lower) / 3.29) / len(gaps) ** 0.5 for name, guess in rivals.items()
        }
        return {
            name: (float(np.hypot.reduce(miss)), float(np.linalg.norm(miss / units))) for name, miss in misses.items()
        }

    def cause(self, forecast: Forecast) -> Cause:
        final = forecast if isinstance(forecast, Selected) else self._folds[0]
        gaps, linear = self.gaps, self.race.survey.linear
        moved = forecast.mean(gaps) - self.ignoring.mean(gaps)
        shift = float(moved.mean()), float(np.mean(moved / pick(linear.unit * linear.spread, gaps)))
        chance = final.selection.at(gaps).chance_share(*self._moments(final)[0])
        if self.suspicion is None:
            return Cause("value", is_given=True, is_hard=True, chance=chance, shift=shift)
        axis, sides = self.suspicion
        _, limits, blurs, _ = final.selection.mechanisms
        limits = np.where(
            (blurs > 0) | (not self.is_telling),
            np.nan,
            final.scale.backward(limits.clip(-50, 50), (slice(None),) * limits.ndim),
        )
        limits = limits.ravel() if limits.size == len(sides) else np.full(len(sides), np.nan)
        return Cause("value", False, axis, sides, limits, self.is_telling and not blurs.any(), chance, shift)

    def _started(self, entrants: Sequence[Entrant]) -> list[Selected]:
        race, errors = self.race, np.array([self.race.errors(entrant.means) for entrant in entrants])
        everyone, unknown = np.ones(len(entrants), bool), Selection(np.zeros(0), np.zeros(0))
        weights = blend_weights(errors, race.held, everyone, [entrant.method.name for entrant in entrants])
        return [
            Selected(members, weights, Calibration.none(), self.ignoring.kinds, self.ignoring.bounds, selection=unknown)
            for members in zip(*([Member(e.scale, belief) for belief in e.beliefs] for e in entrants), strict=True)
        ]

    def _on_likeliest_scale(self) -> list[Selected]:
        """The squared error on observed cells says little of the tail that is lost, so the likelihood chooses."""
        race, leader = self.race, self.entrants[0]
        if len(scales := race.survey.scales()) == 1 or race.wishes.quick:
            return self._folds
        pilots = race.run([(leader.method, scale, None) for scale in scales], _ROUND)
        best = max(pilots, key=lambda pilot: self._round(self._estimated(self._started([pilot]))[0], 1)[1]).scale
        if best.power != leader.scale.power:
            self.entrants = race.run([(entrant.method, best, None) for entrant in self.entrants], 1)
            self._folds = self._estimated(self._started(self.entrants))[0]
        return self._folds

    def _round(self, folds: Sequence[Selected], step: int) -> tuple[list[Selected], float]:
        jobs = [(fold, fold.scale.rounded(rest)) for fold, (rest, _) in zip(folds, self.race.folds, strict=True)]
        return self._estimated(parallel_map(partial(self._continued, _ROUND, step), jobs))

    def _estimated(self, folds: Sequence[Selected]) -> tuple[list[Selected], float]:
        """The folds with a new selection, and its likelihood in the data's units."""
        race, scale, sample = self.race, folds[0].scale, self._sample(folds)
        found: Found
        if self.suspicion is None:
            whole = tuple(slice(0, size) for size in race.cells.shape)
            found = from_limits(race.wishes.limits, folds[0], sample, whole)
        else:
            found = from_evidence(self.suspicion, race.survey.sample.mapped(scale.forward, float), sample)
        stretches = _log_slopes(scale, sample)
        if self.suspicion is not None and self.suspicion.axis is not None:
            stretches = stretches[self.suspicion.sides[sample.seen.coords[:, self.suspicion.axis]] != 0]
        return [replace(fold, selection=found.selection) for fold in folds], found.likelihood - stretches.sum()

    def _sample(self, folds: Sequence[Selected]) -> Sample:
        """Each fold predicts its own held-out cells, and a share of the gaps."""
        race, count = self.race, len(folds)
        held = [held.cells.select(held.kinds != Kind.EMPTY_SLICE).sample(_SAMPLE // count) for _, held in race.folds]

        def predicted(parts: Sequence[Array]) -> Predictions:
            moments = np.hstack([fold.predictions(coords) for fold, coords in zip(folds, parts, strict=True)])
            return Predictions(np.vstack(parts), *moments)

        seen = predicted([part.coords for part in held])
        values = folds[0].scale.forward(np.concatenate([part.values for part in held]), seen.coords)
        weight = len(values) / race.cells.count * self._gap_count / len(self.gaps)
        return Sample(values, seen, predicted([self.gaps[k::count] for k in range(count)]), weight)

    def _moments(self, forecast: Selected) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """At the sample of gaps, before and after it is known that they are gaps."""
        before = forecast.selection.unselected(*forecast.predictions(self.gaps), self.gaps)
        return before, forecast.selection.at(self.gaps).moments(*before)

    def _continued(self, length: float, step: int, job: tuple[Selected, Cells]) -> Selected:
        forecast, cells = job
        hints = self._hints(forecast) if self._is_hinted else None

        def fit(k: int) -> Belief:
            last, rng = forecast.members[k].belief, np.random.default_rng([self.race.wishes.seed, step, k])
            belief = self.entrants[k].method.fit(cells, length, rng, getattr(last, "base", last), hints)
            return belief if hints is None else Unhinted(belief, hints)

        beliefs = parallel_map(fit, range(len(forecast.members)))
        return replace(forecast, members=[Member(forecast.scale, belief) for belief in beliefs])

    def _hints(self, forecast: Selected) -> Hints:
        """The Gaussian factors that give each gap's prediction the moments that it has as a gap."""
        wanted = self.ignoring.kinds < Kind.EMPTY_SLICE
        mean, deviation = forecast.predictions(coords := np.argwhere(wanted))
        after, spread = forecast.selection.at(coords).moments(mean, deviation)
        # A pull with no precision would reward the model for growing without end.
        least = np.abs(after - mean) / (_FURTHEST_HINT * deviation)
        precision = ((deviation / spread) ** 2 - 1).clip(least, np.maximum(least, _STRONGEST_HINT)) / deviation**2
        hints = Hints(*np.zeros((2, *wanted.shape), np.float32))
        hints.precisions[wanted], hints.pulls[wanted] = precision, after * precision + (after - mean) / deviation**2
        return hints


def _log_slopes(scale: Scale, sample: Sample) -> Array:
    """Of the value against its scaled form."""
    ends = [scale.backward(sample.values + step, sample.seen.coords) for step in (0, 0.01)]
    return np.log(ends[1] - ends[0])
