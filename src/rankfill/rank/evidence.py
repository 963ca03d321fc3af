"""What noisy data says of each rank: how well it predicts, and whether its components can be trusted."""

from typing import NamedTuple

import numpy as np

from rankfill.compute.progress import stage
from rankfill.models import Family, Rank
from rankfill.observations.holdout import halves
from rankfill.rank.neighbours import standard_errors_behind
from rankfill.rank.search import Search
from rankfill.rank.stability import agreement, core_consistency
from rankfill.solvers.engine import Engine, Fitted, unknowns
from rankfill.solvers.search import Effort
from rankfill.solvers.shrinkage import STRENGTH

AGREEING = 0.9
CONSISTENT = 0.9

_EFFORT = Effort(max_sweeps=300)
_FEWEST_CELLS = 32  # with fewer, a half could be empty
_EVERY_SIZE = 12  # up to here; the ladder's rungs after it
_BEYOND = 2  # sizes above the best


class Row(NamedTuple):
    rank: Rank
    held_out_error: float
    standard_error: float
    behind_best: float  # in standard errors of the difference, which is known better than either error
    agreement: float
    core_consistency: float
    stable: bool


def evidence(search: Search, chosen: Family | None) -> list[Row]:
    """A row for the `chosen` family and for those around it, the smallest first."""
    contest = search.contest
    if not contest.count or search.cells.count < _FEWEST_CELLS:
        return []
    families = _families(search, chosen)
    losses = [contest.losses_of(family) for family in families]
    best = min(losses, key=np.sum)
    engines = [search.engine.without(half) for half in halves(search.cells, search.seed)]
    rows = []
    for family, own in zip(families, losses, strict=True):
        with stage(f"Comparing halves at rank {family.rank}"):
            # Each half has its own start, so that components which owe their shape to a start disagree.
            fits = [engine.fit(family, STRENGTH, _EFFORT, search.seed + k) for k, engine in enumerate(engines)]
            match = agreement(family, *(fitted.model for fitted in fits))
            consistency = min(map(_consistency, engines, fits))
        error = float(own.mean()) ** 0.5
        standard_error = float(own.std()) / len(own) ** 0.5 / (2 * error) if error else 0.0
        behind = standard_errors_behind(own, best)
        stable = match >= AGREEING and not consistency < CONSISTENT
        unit = contest.unit
        rows.append(Row(family.rank, unit * error, unit * standard_error, behind, match, consistency, stable))
    return rows


def _families(search: Search, chosen: Family | None) -> list[Family]:
    ladder, support = search.ladder, search.engine.support
    top = min((0 if chosen is None else int(np.max(chosen.rank))) + _BEYOND, ladder.max_rank)
    sizes = list(range(1, min(top, _EVERY_SIZE) + 1))
    while (size := ladder.after(sizes[-1], support)) is not None and size < top:
        sizes.append(size)
    families = [family for family in map(ladder.at, [*sizes, top]) if unknowns(family, support) <= support.observed]
    unique = dict.fromkeys([ladder.at(1), *families, *filter(None, [chosen])])
    return sorted(unique, key=lambda family: family.dimension)


def _consistency(engine: Engine, fitted: Fitted) -> float:
    if fitted.family.name != "cp" or len(fitted.shape) < 3:
        return float("nan")
    return core_consistency(fitted.model.take(engine.kept), engine.observed(fitted.family))
