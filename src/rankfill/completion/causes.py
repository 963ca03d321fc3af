"""Whether the gaps depend on the value, and in which variables."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rankfill.completion.beliefs import Ensemble
from rankfill.completion.gaps import Kind
from rankfill.completion.race import Entrant, Race
from rankfill.completion.setting import Setting
from rankfill.compute.arrays import Array
from rankfill.missingness.evidence import association
from rankfill.observations.cells import GappyArray, pick

_CELLS = 10_000
_MOST_VARIABLES = 64  # that each get a mechanism of their own
_FEW_GAPS = 8
_LONG_FIBRE = 8


class Suspicion(NamedTuple):
    axis: int | None  # of the variables, if they are to be told apart
    sides: Array  # for each of them: 1 if low values seem to be lost, -1 if high ones, and else 0


@dataclass(frozen=True, eq=False)
class Cause:
    """What was found, or given, about why cells are missing."""

    kind: str  # "ignorable", "propensity" or "value"
    is_given: bool = False
    axis: int | None = None  # as in a `Suspicion`
    sides: Array = field(default_factory=lambda: np.zeros(0))
    limits: Array = field(default_factory=lambda: np.zeros(0))  # for each side; NaN if soft, or uneven
    is_hard: bool = False
    chance: float = 1.0  # the share of the gaps that owe nothing to their value
    shift: tuple[float, float] = 0.0, 0.0  # of the fills' mean: in the data's units, and in standard deviations


def some_gaps(setting: Setting, most: int, rng: np.random.Generator) -> tuple[Array, float]:
    """A random sample of the gaps that are to be filled, and the number of all."""
    cells, support = setting.cells, setting.support
    if setting.shapes is not None:
        places = np.flatnonzero(setting.shapes.kinds < Kind.EMPTY_SLICE)
        chosen = places if len(places) <= most else np.sort(rng.choice(places, most, replace=False))
        return np.column_stack(np.unravel_index(chosen, cells.shape)), len(places)
    coords = np.column_stack([rng.choice(used, most) for used in support.used])
    coords = coords[support.covers(coords)]
    if isinstance(cells, GappyArray):  # a list has so few cells that they may pass for gaps
        coords = coords[~cells.seen(tuple(coords.T))]
    return coords, support.size - cells.count


def suspicion(race: Race, leader: Entrant) -> Suspicion | None:
    """What the permutation test finds or, if the user insists on a dependence, the side to which it leans."""
    setting, rng, cells = race.setting, np.random.default_rng(race.wishes.seed), race.cells
    (gaps, count), lost = some_gaps(setting, _CELLS, rng), _lost_fibres(setting)
    if len(gaps := gaps[~np.broadcast_to(pick(lost, gaps), len(gaps))]) < _FEW_GAPS:
        return None
    known = race.survey.units.axis if race.wishes.variables is None else race.wishes.variables
    shortest = min(reversed(range(len(cells.shape))), key=lambda n: cells.shape[n] if cells.shape[n] > 1 else np.inf)
    variables = shortest if known is None and cells.shape[shortest] <= _MOST_VARIABLES else known
    # The rarer of gaps and observed cells tells more.
    marked, sign = (gaps, -1) if count <= cells.count else (cells.sample(2 * _CELLS).coords, 1)

    belief = leader.beliefs[0]
    if isinstance(belief, Ensemble):  # a few draws tell as much
        belief = replace(belief, models=belief.models[:: -(-len(belief.models) // 3)])

    def predict(coords: Array) -> Array:
        means = belief.mean(coords)
        if not leader.scale.is_centred:
            means = race.survey.linear.forward(leader.scale.backward(means, coords), coords)
        return np.where(pick(lost, coords), np.nan, means.clip(-4, 4))

    found = association(predict, marked, setting.support.used, setting.ordered, variables, rng)
    sides, clear = sign * np.sign(found.effects), found.is_clear | (race.wishes.missingness == "value")
    if variables is not None and (size := cells.shape[variables]) <= _MOST_VARIABLES:
        enough = np.bincount(gaps[:, variables], minlength=size) >= _FEW_GAPS
        own = np.pad(sides[1:] * clear[1:], (0, size + 1 - len(sides))) * enough
        alike = np.mean(np.sign(found.effects[0]) * found.effects[1:] > abs(found.effects[0]) / 4) > 0.9
        if own.any() and (known is not None or not (clear[0] and alike)):
            return Suspicion(variables, own)
    return Suspicion(None, sides[:1]) if clear[0] and sides[0] else None


def _lost_fibres(setting: Setting) -> Array:
    """A long fibre with no observed cell is an outage, and its predictions are too loose to be evidence."""
    lost = np.zeros((1,) * len(setting.cells.shape), bool)
    if isinstance(setting.cells, GappyArray) and setting.shapes is not None:
        gaps = ~setting.cells.seen()
        for mode in np.flatnonzero(np.array(gaps.shape) >= _LONG_FIBRE).tolist():
            lost = lost | gaps.all(axis=mode, keepdims=True)
    return lost
