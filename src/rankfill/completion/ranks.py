"""The search for a family's rank: up a ladder while scores improve, then between its rungs, then down by trimming."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rankfill.completion.candidates import LowRank
from rankfill.completion.contest import Contest, Score, choose
from rankfill.compute.arrays import Shape
from rankfill.models import Family

MAX_RANK = 100
WIDEST = 150  # the most columns in a block that a search tries unasked; a sweep costs their square

_PATIENCE = 2  # rungs that may bring no gain


@dataclass(frozen=True)
class Ladder:
    """One kind of model, at each size up to a limit."""

    kind: type[Family]
    shape: Shape
    max_rank: int
    options: dict[str, Any] = field(default_factory=dict)

    def at(self, size: int) -> Family:
        return self.kind.of_size(self.shape, size, **self.options)

    def sizes(self, cells: int) -> Iterator[int]:
        """1, 2, 3, 4, 6, 8, 11, 15..., for as long as the families grow and `cells` can fix their parameters."""
        size = 1
        while True:
            yield size
            family, size = self.at(size), min(max(size + 1, round(size * 1.4)), self.max_rank)
            while self.at(size) != family and not self._allows(self.at(size), cells):
                size -= 1
            if self.at(size) == family:
                return

    def _allows(self, family: Family, cells: int) -> bool:
        return family.dimension <= cells and max(family.widths) <= max(WIDEST, self.max_rank)

    def is_at_limit(self, family: Family) -> bool:
        return family == self.at(self.max_rank) != self.at(self.max_rank + 1)


def search(contest: Contest, ladders: Sequence[Ladder], cells: int) -> list[Score]:
    """The best score of each ladder. Only the leader's rank is refined, and an exact fit ends the search."""
    climbs = []
    for ladder in ladders:
        climbs.append((ladder, scores := _climb(contest, ladder, cells)))
        if any(score.is_exact for score in scores.values()):
            break
    finalists = [choose(list(scores.values())) for _, scores in climbs]
    leader = finalists.index(choose(finalists))
    ladder, scores = climbs[leader]
    finalists[leader] = _trim(contest, ladder, _bisect(contest, ladder, scores))
    return finalists


def _climb(contest: Contest, ladder: Ladder, cells: int) -> dict[int, Score]:
    scores: dict[int, Score] = {}
    best, idle = None, 0
    for size in ladder.sizes(cells):
        score = scores[size] = contest.score(LowRank(ladder.at(size)))
        best, idle = (score, 0) if best is None or score.beats(best) else (best, idle + 1)
        if score.is_exact or idle == _PATIENCE:
            break
    return scores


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
        scores[middle] = contest.score(LowRank(ladder.at(middle)), scores[max(size, gaps[0])])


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
                scores.append(contest.score(LowRank(family), chosen))
            if family is not None and choose(scores) is scores[-1]:
                rank, chosen = lower, scores[-1]
            else:
                step //= 2
    return choose(scores)
