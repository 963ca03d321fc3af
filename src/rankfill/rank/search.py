"""The lowest rank that fits exactly or, where none does, the one that best predicts held-out cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.progress import stage
from rankfill.models import Family
from rankfill.observations.cells import CellList, Cells, joined
from rankfill.observations.holdout import fold_count, held_out
from rankfill.rank.flattenings import flattening_rank
from rankfill.rank.neighbours import settle
from rankfill.solvers.engine import Engine, Fitted, unknowns
from rankfill.solvers.search import Effort
from rankfill.solvers.shrinkage import STRENGTH
from rankfill.tuning.candidates import Candidate, LowRank, Zero
from rankfill.tuning.contest import Contest, Score, choose
from rankfill.tuning.ranks import WIDEST, Ladder, search

_PROBE_CELLS = 150_000
_CLOSE_CELLS = 2500
_CLIMB_WORK = 1e7  # the products in one sweep, up to which ranks above the estimate are tried on all cells
_THOROUGH = Effort(max_sweeps=800)
_WARM = Effort(max_sweeps=200, restarts=False)


class RankContest(Contest):
    """Remembers each family's best held-out losses, so that a table can show what the search saw."""

    def __init__(self, engine: Engine, seed: int, held: Sequence[CellList] | None = None) -> None:
        super().__init__(engine, seed, held)
        self._losses: dict[Family, Array] = {}

    def score(self, candidate: Candidate, larger: Score | None = None) -> Score:
        score = super().score(candidate, larger)
        if isinstance(candidate, LowRank):
            known = self._losses.get(candidate.family, score.losses)
            self._losses[candidate.family] = min(known, score.losses, key=np.sum)
        return score

    def losses_of(self, family: Family) -> Array:
        if family not in self._losses:
            self.score(LowRank(family))
        return self._losses[family]


@dataclass(frozen=True)
class Search:
    cells: Cells
    ladder: Ladder
    rounding: float  # the relative error of a fit that counts as exact
    seed: int

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.cells, self.ladder.at(1).shape, max(WIDEST, self.ladder.max_rank))

    @cached_property
    def _first_contest(self) -> RankContest:
        return RankContest(self.engine, self.seed)

    @cached_property
    def contest(self) -> RankContest:
        """For telling neighbouring ranks apart, which on small data takes more folds than the search has."""
        folds = fold_count(self.cells.count, _CLOSE_CELLS)
        if folds == fold_count(self.cells.count):
            return self._first_contest
        return RankContest(self.engine, self.seed, held_out(self.cells, self.seed, folds))

    def is_exact(self, fitted: Fitted) -> bool:
        return fitted.rmse <= self.rounding * fitted.scale

    def estimate(self) -> Fitted | None:
        """The fit at the rank that held-out cells choose, or None for rank 0."""
        if (probed := self._exact_from_a_part()) is not None:
            return probed
        contest = self._first_contest
        if not contest.count:
            return self._fit(self.ladder.at(1))
        best = choose([*search(contest, [self.ladder]), contest.score(Zero())])
        if not isinstance(best.candidate, LowRank):
            return None
        if not best.is_exact and not self.is_exact(_first_trial(best)):
            best = settle(self.contest, self.ladder, best.candidate.family)
        trial = _first_trial(best)
        return self._fit(trial.family, trial)

    def climb(self) -> Fitted | None:
        """An exact fit to all cells. Near the sampling limit there may be one that held-out cells do not show."""
        last, size = None, 1
        while (family := self.ladder.at(min(size, self.ladder.max_rank))) != last and self._work(family) <= _CLIMB_WORK:
            if self.is_exact(fitted := self._fit(family)):
                return fitted
            if unknowns(family, self.engine.support) >= self.cells.count:
                break
            last, size = family, self.ladder.after(size, self.engine.support) or size + 1
        return None

    def trimmed(self, exact: Fitted) -> Fitted:
        """Lower each component of the rank for as long as the fit stays exact."""
        for axis in range(np.size(exact.family.rank)):
            while (ranks := np.atleast_1d(exact.family.rank).tolist())[axis] > 1:
                ranks[axis] -= 1
                lower = replace(exact.family, rank=tuple(ranks) if np.ndim(exact.family.rank) else ranks[0]).reduced()
                if self._work(lower) > _CLIMB_WORK or not self.is_exact(fitted := self._fit(lower, exact)):
                    break
                exact = fitted
        return exact

    def adopt(self, completion: Cells, cut: float) -> Fitted | None:
        """A model of another tool's completion, at the rank that it has, refined on the observed cells."""
        whole, family = replace(self, cells=completion, rounding=10 * cut), self.ladder.at(1)
        rank = flattening_rank(family, completion.values.reshape(family.shape).astype(float), cut)
        if not np.all(rank):
            return None
        fitted = whole._fit(replace(family, rank=rank).reduced())
        # Flattenings bound a CP rank from below only.
        while family.name == "cp" and not whole.is_exact(fitted) and fitted.family.rank < self.ladder.max_rank:
            if (higher := self.ladder.at(fitted.family.rank + 1)) == fitted.family:
                break
            fitted = whole._fit(higher)
        return self.engine.fit(fitted.family, 0.0, _WARM, self.seed, fitted)

    def _exact_from_a_part(self) -> Fitted | None:
        """Where one mode is very long, a share of its slices finds an exact fit, which then only has to be extended."""
        cells = self.cells.merged(self.ladder.at(1).shape)
        mode = int(np.argmax(cells.shape))
        stride = min(cells.count // _PROBE_CELLS, cells.shape[mode] // (3 * (sum(cells.shape) - cells.shape[mode])))
        if stride < 3 or cells.shape != self.cells.shape:
            return None
        part: CellList = joined([piece.select(piece.coords[:, mode] % stride == 0) for piece in cells.pieces(1 << 20)])
        if not part.count or (probe := replace(self, cells=part).estimate()) is None or not self.is_exact(probe):
            return None
        fitted = self.engine.fit(probe.family, STRENGTH, replace(_WARM, max_sweeps=30), self.seed, probe, mode)
        return fitted if self.is_exact(fitted) else None

    def _fit(self, family: Family, start: Fitted | None = None) -> Fitted:
        with stage(f"Fitting rank {family.rank}"):
            return self.engine.fit(family, STRENGTH, _THOROUGH, self.seed, start)

    def _work(self, family: Family) -> int:
        return self.cells.count * sum(width**2 for width in family.widths)


def _first_trial(score: Score) -> Fitted:
    trial = score.trials[0]
    assert isinstance(trial, Fitted)
    return trial
