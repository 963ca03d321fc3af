"""The choice of a model for shards: a contest on a sample, then higher ranks on all cells for as long as they gain.

A sample supports fewer components than the whole does, but trying each rank on the whole would take many passes.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.progress import stage
from rankfill.models import Family
from rankfill.observations.cells import CellList
from rankfill.observations.holdout import fold_size
from rankfill.observations.shards import Shards
from rankfill.solvers.driver import Stop
from rankfill.solvers.engine import Engine, Fitted
from rankfill.solvers.search import Effort
from rankfill.solvers.sharded import ShardedEngine
from rankfill.solvers.shrinkage import STRENGTH
from rankfill.tuning.candidates import LowRank
from rankfill.tuning.contest import Contest, choose, is_better
from rankfill.tuning.ranks import WIDEST, Ladder, search

_CONTEST_CELLS = 400_000
_TRIAL = Effort(max_sweeps=6, tolerance=1.0, restarts=False)
_FEWEST_CELLS = 30
_FINISH = Effort(max_sweeps=24, tolerance=1.0, restarts=False)


class Choice(NamedTuple):
    fitted: Fitted  # to all cells but the held ones
    held: CellList
    guesses: Array  # at the held cells


def choose_on_shards(
    shards: Shards, ladders: Sequence[Ladder], pinned: Sequence[Family] | None, quick: bool, seed: int
) -> Choice:
    held = _held_out(shards)
    rest, widest = shards.without(held.coords), max(WIDEST, ladders[0].max_rank)
    family = _on_sample(rest.sample(_CONTEST_CELLS // (4 if quick else 1)), ladders, pinned, widest, seed)
    engine, strength = ShardedEngine(rest, family.shape, widest), STRENGTH * (1 - rest.count / prod(rest.shape))
    unit = rest.totals.largest or 1.0

    def tried(family: Family, effort: Effort, start: Fitted | None = None) -> Choice:
        with stage(f"Trying {family.name} of rank {family.rank}"):
            fitted = engine.fit(family, strength, effort, seed, start)
        return Choice(fitted, held, fitted.predict(held.coords))

    def losses(choice: Choice) -> Array:
        return (1 if held.weights is None else held.weights) * ((choice.guesses - held.values) / unit) ** 2

    best = tried(family, _TRIAL)
    ladder, size = next(own for own in ladders if own.kind is type(family)), int(np.max(family.rank))
    while not (pinned or quick or best.fitted.stop == Stop.EXACT) and (larger := ladder.after(size, engine.support)):
        size = ladder.after(larger, engine.support) or larger  # two rungs double the rank
        if not is_better(losses(trial := tried(ladder.at(size), _TRIAL)), losses(best)):
            break
        best = trial
    if best.fitted.stop == Stop.LIMIT:
        last = tried(best.fitted.family, _FINISH, best.fitted)
        best = last._replace(fitted=replace(last.fitted, sweeps=last.fitted.sweeps + best.fitted.sweeps))
    return best


def _held_out(shards: Shards) -> CellList:
    """At most one cell in a hundred, since the fit goes without them; and if possible none that a slice needs."""
    if shards.count < _FEWEST_CELLS:
        raise ValueError(f"The data has only {shards.count} observed cells. Pass them as rankfill.Entries.")
    held = shards.sample(max(int(min(fold_size(shards.count), shards.count / 100)), 1))
    spare = np.all([counts[at] > 2 for counts, at in zip(shards.slice_counts, held.coords.T, strict=True)], axis=0)
    return held.select(spare) if spare.any() else held


def _on_sample(
    sample: CellList, ladders: Sequence[Ladder], pinned: Sequence[Family] | None, widest: int, seed: int
) -> Family:
    first = pinned[0] if pinned else ladders[0].at(1)
    if (pinned and len(pinned) == 1) or not (contest := Contest(Engine(sample, first.shape, widest), seed)).folds:
        return first
    scores = [contest.score(LowRank(family)) for family in pinned] if pinned else search(contest, ladders)
    winner = choose(scores).candidate
    assert isinstance(winner, LowRank)
    return winner.family
