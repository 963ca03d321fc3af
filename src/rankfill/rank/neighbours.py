"""The last step of an estimate: each component of the rank is tried one higher and one lower."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.models import Family
from rankfill.solvers.engine import unknowns
from rankfill.tuning.candidates import LowRank
from rankfill.tuning.contest import Contest, Score
from rankfill.tuning.ranks import Ladder

_SURPLUS = 4
_STANDARD_ERRORS = 2.0  # by which a higher rank must predict better


def settle(contest: Contest, ladder: Ladder, family: Family) -> Score:
    """Walk to a rank that predicts clearly better than those just below it, and not clearly worse than those above."""
    visited = {family}
    wider = family.widened(_SURPLUS)
    wide = contest.score(LowRank(wider))

    @cache
    def score(candidate: Family) -> Score:
        # Fits that are trimmed from the same wider one differ by their rank, and not by the luck of a start.
        is_inside = np.all(np.less_equal(candidate.widths, wider.widths))
        return contest.score(LowRank(candidate), wide if is_inside else None)

    def lead(higher: Family, lower: Family) -> float:
        return standard_errors_behind(score(lower).losses, score(higher).losses)

    while True:
        moves = {}
        for other in _neighbours(ladder, family):
            if other in visited or unknowns(other, contest.support) > contest.support.observed:
                continue
            if other.dimension > family.dimension:
                moves[other] = lead(other, family) - _STANDARD_ERRORS
            else:
                moves[other] = _STANDARD_ERRORS - lead(family, other)
        if max(moves.values(), default=0) <= 0:
            return score(family)
        family = max(moves, key=moves.__getitem__)
        visited.add(family)


def standard_errors_behind(losses: Array, others: Array) -> float:
    """The paired t statistic of the cells' absolute errors. Squared ones would let one wild cell hide any gain."""
    differences = np.sqrt(losses) - np.sqrt(others)
    spread = float(differences.std()) / len(differences) ** 0.5
    return float(differences.mean()) / spread if spread else 0.0


def _neighbours(ladder: Ladder, family: Family) -> Iterator[Family]:
    ranks = np.atleast_1d(family.rank)
    for step in np.vstack([-np.eye(len(ranks), dtype=int), np.eye(len(ranks), dtype=int)]):
        if (ranks + step).max() <= ladder.max_rank:
            with suppress(ValueError):  # not every tuple is a possible rank
                yield ladder.kind.checked(ladder.shape, (ranks + step).tolist(), **ladder.options)
