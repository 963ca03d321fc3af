"""The search for a family's rank: up a ladder while scores improve, then between its rungs, then down by trimming."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rankfill.compute.arrays import Shape
from rankfill.models import Family
from rankfill.observations.support import Support
from rankfill.solvers.engine import unknowns
from rankfill.solvers.shrinkage import STRENGTH
from rankfill.tuning.candidates import LowRank
from rankfill.tuning.contest import Contest, Score, choose

MAX_RANK = 100
WIDEST = 150  # the most columns in a block that a search tries unasked; a sweep costs their square

_PATIENCE = 2  # rungs that may bring no gain
_FEW_CELLS = 1000
_HOPELESS = 3  # a ladder ends if it is still behind with this many times the parameters


@dataclass(frozen=True)
class Ladder:
    """One kind of model, at each size up to a limit."""

    kind: type[Family]
    shape: Shape
    max_rank: int
    options: dict[str, Any] = field(default_factory=dict)
    strength: float = STRENGTH

    def at(self, size: int) -> Family:
        return self.kind.of_size(self.shape, size, **self.options)

    def after(self, size: int, support: Support) -> int | None:
        """1, 2, 3, 4, 6, 8, 11, 15..., for as long as the families grow and the cells can fix their parameters."""
        for larger in range(min(max(size + 1, round(size * 1.4)), self.max_rank), size, -1):
            family = self.at(larger)
            if unknowns(family, support) <= support.observed and max(family.widths) <= max(WIDEST, self.max_rank):
                return larger if family != self.at(size) else None
        return None

    def is_at_limit(self, family: Family) -> bool:
        return family == self.at(self.max_rank) != self.at(self.max_rank + 1)


@dataclass
class _Climb:
    ladder: Ladder
    size: int | None = 1  # the next to try
    scores: dict[int, Score] = field(default_factory=dict)
    idle: int = 0

    @property
    def chosen(self) -> Score:
        return choose(list(self.scores.values()))

    def step(self, size: int, contest: Contest) -> Score:
        score = contest.score(LowRank(self.ladder.at(size), self.ladder.strength))
        self.idle = 0 if not self.scores or score.beats(self.chosen) else self.idle + 1
        self.scores[size] = score
        self.size = None if self.idle == _PATIENCE else self.ladder.after(size, contest.support)
        return score


def search(
    contest: Contest, ladders: Sequence[Ladder], has_hope: Callable[[Score], bool] = lambda _: True
) -> list[Score]:
    """The best score of each ladder. They are climbed together, the fewest parameters first.

    A climb ends at a score without hope, and such a score is not refined.
    """
    climbs = [_Climb(ladder) for ladder in ladders]
    # With only a few cells in each slice, full shrinkage can hide a weak component even in exact data.
    if contest.support.observed < _FEW_CELLS:
        climbs += [_Climb(replace(ladder, strength=STRENGTH / 10)) for ladder in ladders[:1]]
    while steps := [(c.ladder.at(c.size).dimension, k, c.size) for k, c in enumerate(climbs) if c.size]:
        _, k, size = min(steps)
        if (score := climbs[k].step(size, contest)).is_exact:
            break
        if not has_hope(score):
            climbs[k].size = None
        for ended in (climb.chosen for climb in climbs if climb.size is None):
            if ended.beats(score) and score.candidate.parameters > _HOPELESS * ended.candidate.parameters:
                climbs[k].size = None
    climbs = [climb for climb in climbs if climb.scores]
    finalists = [climb.chosen for climb in climbs]
    # Refining a rank saves parameters more than error, so it can only help those that the best does not beat.
    best = min(finalists, key=lambda score: score.loss)
    for k, climb in enumerate(climbs):
        if not best.beats(finalists[k]) and (finalists[k].is_exact or has_hope(finalists[k])):
            finalists[k] = _trim(contest, climb.ladder, _bisect(contest, climb.ladder, climb.scores))
    return finalists


def _bisect(contest: Contest, ladder: Ladder, scores: dict[int, Score]) -> Score:
    while True:
        chosen = choose(list(scores.values()))
        size = next(size for size, score in scores.items() if score is chosen)
        below = max((other for other in scores if other < size), default=size)
        above = min((other for other in scores if other > size), default=size)
        # A gap is worth halving if it is wide for the rank, or if the error falls steeply across it.
        gaps = [other for other in (below, above) if abs(other - size) > 1]
        gaps = [other for other in gaps if abs(other - size) > size / 3 or scores[other].loss > 1.2 * chosen.loss]
        if not gaps:
            return chosen
        middle = (size + gaps[0]) // 2
        scores[middle] = contest.score(LowRank(ladder.at(middle), ladder.strength), scores[max(size, gaps[0])])


def _trim(contest: Contest, ladder: Ladder, chosen: Score) -> Score:
    """Lower each rank in turn. A surplus is often what led out of a local minimum, so fits start from `chosen`."""
    scores, rank = [chosen], np.atleast_1d(chosen.candidate.rank).tolist()
    for axis in range(len(rank)):
        step = (rank[axis] + 1) // 2 if len(rank) > 1 else max(rank[axis] // 6, 1)
        while step > (0 if chosen.is_exact else rank[axis] // 12):
            lower, family = [*rank[:axis], rank[axis] - step, *rank[axis + 1 :]], None
            with suppress(ValueError):  # not every tuple is a possible rank
                family = ladder.kind.checked(ladder.shape, lower, **ladder.options)
            if family is not None:
                scores.append(contest.score(LowRank(family, ladder.strength), chosen))
            if family is not None and choose(scores) is scores[-1]:
                rank, chosen = lower, scores[-1]
            else:
                step //= 2
    return choose(scores)
