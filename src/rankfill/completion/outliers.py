"""The verdict on cells that looked like gross errors."""

from dataclasses import replace

import numpy as np

from rankfill.completion.forecast import Forecast, Member
from rankfill.completion.race import Entrant, Race
from rankfill.compute.arrays import Array
from rankfill.compute.threads import parallel_map
from rankfill.observations.cells import joined

_RETRIAL = 0.2
_HARMLESS = 1.02
_ABSURD = 10  # times the range of the other cells
_GROSS = 3  # times the error that one held-out cell in a hundred exceeds


def gross_errors(race: Race, trial: Forecast, leader: Entrant) -> Array:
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
