"""The methods' trials on held-out cells, in which losers are dropped early."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from rankfill.completion.beliefs import Belief
from rankfill.completion.forecast import Member
from rankfill.completion.gaps import Held, Kind, hold_out
from rankfill.completion.methods import BayesianCP, KroneckerGaussian, Mean, Method, OneFit, Plain
from rankfill.completion.pacer import Pacer
from rankfill.completion.scales import Scale
from rankfill.completion.setting import BLENDED, Setting
from rankfill.completion.survey import Survey
from rankfill.compute.arrays import Array
from rankfill.compute.progress import stage
from rankfill.compute.threads import parallel_map
from rankfill.models.cp import CPFamily
from rankfill.observations.cells import Cells
from rankfill.observations.holdout import fold_count
from rankfill.observations.layout import sweep_time
from rankfill.solvers.engine import Engine, Fitted
from rankfill.tuning.candidates import LowRank
from rankfill.tuning.contest import Contest, Score, choose
from rankfill.tuning.ranks import WIDEST, search

_PILOT = 0.25  # of a full run
_CLOSE = 1.15  # the ratio of squared errors within which a loser goes on
_BAYES_CLOSE = 2.0  # the same for the plain fit that stands in for the Bayesian one
_LADDER_TIME = 2e8, 1.5e3  # nanoseconds in all and for each cell, spent on plain fits however far behind they are
_BAYES_TIME = 6e8, 8e3
_OVERTIME = 4
_BAYES_RANK = 32
_FEWEST_SWEEPS = 50
_MOST_FOLDS = 5
_FOLD_CELLS = 250_000
_THREADED = 20_000  # cells; smaller jobs would only wait for the interpreter


@dataclass(frozen=True, eq=False)
class Entrant:
    method: Method
    scale: Scale
    beliefs: Sequence[Belief]  # one for each fold
    means: Array  # at the held-out cells
    deviations: Array
    losses: Array

    @property
    def loss(self) -> float:
        return float(self.losses.mean())


class Race:
    def __init__(self, setting: Setting) -> None:
        self.setting, self.wishes = setting, setting.wishes
        self.cells = setting.cells.without(setting.suspects.coords) if setting.suspects.count else setting.cells
        self.folds: list[tuple[Cells, Held]] = []
        count = fold_count(self.cells.count)
        if setting.shapes is not None:  # outages are few, and so take more folds where those are cheap
            count = max(count, min(int(8 * setting.shapes.shares[Kind.OUTAGE]), _FOLD_CELLS // prod(self.cells.shape)))
        count = min(count, 2 if self.wishes.quick else _MOST_FOLDS)
        by_odds = self.wishes.missingness not in ("ignorable", "propensity")  # the second has its own weights
        for held in hold_out(self.cells, setting.shapes, setting.support, count, self.wishes.seed, by_odds):
            rest = self.cells.without(held.cells.coords)
            # A cell that was the last of its slice would not be filled, so it is not scored.
            covered = Engine(rest, rest.shape, 1).support.covers(held.cells.coords)
            if (held := held.select(covered | (held.kinds == Kind.EMPTY_SLICE))).cells.count:
                self.folds.append((rest, held))
        budget = self._time(_LADDER_TIME) * len(self.folds) ** 0.5
        self._pacer = Pacer(self.cells, budget, self._against_gaussian, 1 if self.wishes.quick else _OVERTIME)
        self.survey = setting.survey
        if self.folds and self.wishes.model in (None, *BLENDED):
            self.survey = self._better_units()

    @cached_property
    def plain_scale(self) -> Scale:
        """A plain fit takes the values as they are, or with each variable divided by its unit."""
        if self.survey.units.axis is not None and self.wishes.ladders[0].at(1).shape == self.cells.shape:
            return self.survey.units
        unit = float(self.survey.units.unit.max())  # a copy is worth making only if squares would overflow
        return Scale.of_units(None, np.full((1,) * len(self.cells.shape), 1.0 if 1e-100 < unit < 1e100 else unit))

    @cached_property
    def held(self) -> Held:
        return Held.joined([held for _, held in self.folds])

    def errors(self, guesses: Array, unit: Scale | None = None) -> Array:
        """In standard deviations of each variable."""
        linear, cells = unit or self.survey.linear, self.held.cells
        return linear.forward(guesses, cells.coords) - linear.forward(cells.values, cells.coords)

    def entrants(self) -> list[Entrant]:
        """Those worth blending. A low-rank fit that is exact ends the race."""
        if self.wishes.model == "gaussian":
            return self._gaussians
        if self.wishes.model is None and not (self.setting.suspects.count or np.ptp(self.survey.sample.values)):
            return [self.mean]
        plain = [self._from_score(choose(self._scores))] if self._scores else []
        if self.wishes.model is not None:
            return self._bayesians if self.wishes.model == "bayesian" else plain
        # A climb also settles where it has found nothing, and noise may be smooth along an ordered axis.
        is_enough = plain and self._pacer.is_settled and plain[0].loss < self.mean.loss / 2 and not self.setting.ordered
        if is_enough or (plain and choose(self._scores).is_exact):
            return plain + (self._gaussians[:1] if (self.held.kinds == Kind.EMPTY_SLICE).any() else [])
        if self._gaussians and (
            self.wishes.quick or (plain and plain[0].loss > _BAYES_CLOSE * self._gaussians[0].loss)
        ):
            return plain + self._gaussians
        return plain + self._gaussians + self._bayesians

    def with_noise(self, entrants: Sequence[Entrant]) -> list[Entrant]:
        """Those that can take hints, the best first. Where a plain fit sufficed, they are tried only now."""
        found = [entrant for entrant in entrants if entrant.method.name in BLENDED]
        return sorted(found or self._bayesians or self._gaussians, key=lambda entrant: entrant.loss)

    def prepared(self, cells: Cells, scale: Scale) -> Cells:
        if scale.is_centred:
            return scale.rounded(cells)
        return cells if np.all(scale.unit == 1) else cells.mapped(scale.forward, float)

    def run(self, jobs: Sequence[tuple[Method, Scale, Entrant | None]], length: float) -> list[Entrant]:
        """Start or continue some methods on every fold. The best comes first."""

        def fit(job: tuple[int, int]) -> Belief:
            (method, scale, earlier), fold = jobs[job[0]], job[1]
            rng = np.random.default_rng([self.wishes.seed, fold, earlier is not None])
            with stage(f"Trying the {method.name} model"):
                return method.fit(
                    self.prepared(self.folds[fold][0], scale), length, rng, earlier and earlier.beliefs[fold]
                )

        pairs, count = [(k, fold) for k in range(len(jobs)) for fold in range(len(self.folds))], len(self.folds)
        beliefs = parallel_map(fit, pairs) if prod(self.cells.shape) > _THREADED else list(map(fit, pairs))
        found = [self._scored(job[0], job[1], beliefs[k * count : (k + 1) * count]) for k, job in enumerate(jobs)]
        return sorted((entrant for entrant in found if np.isfinite(entrant.loss)), key=lambda entrant: entrant.loss)

    @cached_property
    def mean(self) -> Entrant:
        return self.run([(Mean(), self.survey.linear, None)], 1)[0]

    @cached_property
    def _gaussians(self) -> list[Entrant]:
        return self._on_best_scales(self._gaussian(), self.survey.scales(), 2) if self.setting.is_gaussian else []

    def _gaussian(self) -> KroneckerGaussian:
        steps = 18 + 36 * (1 - self.cells.count / prod(self.cells.shape))  # gaps slow EM down
        return KroneckerGaussian(self.setting.ordered, round(steps / (3 if self.wishes.quick else 1)))

    def _better_units(self) -> Survey:
        """Slices may differ in size and yet share a unit. Errors are judged both as they are and in each's own."""
        if (together := self.survey.together()) is None:
            return self.survey
        method = self._gaussian() if self.setting.is_gaussian else self._bayesian(2)
        pilots = self.run([(method, survey.linear, None) for survey in (self.survey, together)], _PILOT)
        losses = {e.scale: e.loss * self._losses(e.means, together.linear).mean() for e in pilots}

        return (
            self.survey
            if _CLOSE * losses.get(self.survey.linear, np.inf) < losses.get(together.linear, 0)
            else together
        )

    @cached_property
    def _bayesians(self) -> list[Entrant]:
        ranks = (np.max(score.candidate.rank) for score in self._scores if score.candidate.name in ("cp", "matrix"))
        method = self._bayesian(int(next(ranks, 1)))
        if method.rank > _BAYES_RANK and method.sweeps <= _FEWEST_SWEEPS and self.wishes.model is None:
            return []  # at such a rank it would take longer than all else, and gain little
        is_scaled = "_gaussians" in vars(self) and self._gaussians
        return self._on_best_scales(method, [self._gaussians[0].scale] if is_scaled else self.survey.scales(), 1)

    def _bayesian(self, plain_rank: int) -> BayesianCP:
        rank = max(min(2 * plain_rank + 6, _BAYES_RANK), plain_rank + 2)
        each = (len(self.folds) + 1) * sweep_time(self.cells, CPFamily.of_size(self.cells.shape, rank))
        sweeps = np.clip(self._time(_BAYES_TIME) / each, _FEWEST_SWEEPS / (3 if self.wishes.quick else 1), 300)
        return BayesianCP(rank, plain_rank, round(sweeps))

    def _on_best_scales(self, method: Method, scales: list[Scale], most: int) -> list[Entrant]:
        if self.wishes.quick:  # logarithms fail too often to be taken untried
            sample = self.survey.sample
            scales = [min(scales[:2], key=lambda scale: abs(np.mean(scale.forward(sample.values, sample.coords) ** 3)))]
        if len(scales) == 1:
            return self.run([(method, scales[0], None)], 1)
        pilots = self.run([(method, scale, None) for scale in scales], _PILOT)[:most]
        return self.run([(method, e.scale, e) for e in pilots if e.loss <= _CLOSE * pilots[0].loss], 1 - _PILOT)

    @cached_property
    def _scores(self) -> list[Score]:
        wishes, tests = self.wishes, []
        for _, held in self.folds:
            tests.append(self.prepared(held.cells.select(held.kinds != Kind.EMPTY_SLICE), self.plain_scale).as_list())
        widest = max(
            (max(family.widths) for family in wishes.pinned or []), default=max(WIDEST, wishes.ladders[0].max_rank)
        )
        engine = Engine(self.prepared(self.cells, self.plain_scale), wishes.ladders[0].at(1).shape, widest)
        contest = Contest(engine, wishes.seed, tests)
        if len(contest.folds) < len(self.folds):
            return []
        if wishes.pinned:
            return [contest.score(LowRank(family)) for family in wishes.pinned]
        return search(contest, wishes.ladders, self._pacer.has_hope)

    def _against_gaussian(self, score: Score) -> tuple[float, float] | None:
        """The losses of a plain fit and of the Gaussian model, if that applies."""
        return (self._from_score(score, spread=False).loss, self._gaussians[0].loss) if self._gaussians else None

    def _time(self, allowance: tuple[float, float]) -> float:
        return (allowance[0] + allowance[1] * self.cells.count) / (5 if self.wishes.quick else 1)

    def _from_score(self, score: Score, spread: bool = True) -> Entrant:
        assert isinstance(score.candidate, LowRank)
        fits = [OneFit.of(trial) for trial in score.trials if isinstance(trial, Fitted)]
        return self._scored(Plain(score.candidate), self.plain_scale, fits, spread)

    def _scored(self, method: Method, scale: Scale, beliefs: Sequence[Belief], spread: bool = True) -> Entrant:
        members = [(Member(scale, b), held.cells.coords) for b, (_, held) in zip(beliefs, self.folds, strict=True)]
        means, deviations = np.hstack([m.moments(at) if spread else (m.mean(at),) * 2 for m, at in members])
        return Entrant(method, scale, beliefs, means, deviations, self._losses(means))

    def _losses(self, guesses: Array, unit: Scale | None = None) -> Array:
        return self.held.weights * (self.held.kinds != Kind.EMPTY_SLICE) * self.errors(guesses, unit) ** 2
