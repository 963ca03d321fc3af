"""ConvexPE: the logistic loss on an unfolding, with bounds on its nuclear norm and on its largest item."""

from collections.abc import Sequence
from itertools import combinations
from math import log, prod
from typing import NamedTuple, TypeAlias

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.propensity.chances import sigmoid
from rankfill.propensity.diagnostics import LEVEL, Diagnosis, diagnose, uniformity_test
from rankfill.propensity.patterns import Mask, Sample
from rankfill.solvers.driver import Step, Stop, drive
from rankfill.solvers.nuclear import Splitting, ball_level

Bounds: TypeAlias = tuple[float, float]  # tau and gamma

CELL_BYTES = 48

_TOLERANCE = 1e-7  # on the mean squared change of the log-odds
_TRIAL_TOLERANCE = 2e-5
_MOST_STEPS = 1000
_TRIAL_STEPS = 40
_GROWTH = 1.7
_CLEAR = 5  # a rise in the held-out squared error that ends the path at once


class Estimate(NamedTuple):
    logits: Array
    tau: float
    gamma: float
    diagnosis: Diagnosis
    settled: bool


def square_modes(shape: Shape) -> tuple[int, ...]:
    """The modes that make the rows of the most nearly square unfolding."""
    others = range(1, len(shape))
    choices = ((0, *rest) for count in range(len(others)) for rest in combinations(others, count))
    return min(choices, key=lambda modes: max(rows := prod(shape[n] for n in modes), prod(shape) // rows))


def matricised(array: Array, modes: Sequence[int]) -> Array:
    return np.moveaxis(array, modes, range(len(modes))).reshape(prod(array.shape[n] for n in modes), -1)


def folded(matrix: Array, modes: Sequence[int], shape: Shape) -> Array:
    order = [*modes, *(n for n in range(len(shape)) if n not in modes)]
    return np.moveaxis(matrix.reshape([shape[n] for n in order]), range(len(modes)), modes)


class ConvexProblem:
    """Solves the problem for one pair of bounds after another, each from the last solution."""

    def __init__(self, mask: Mask, modes: Sequence[int]) -> None:
        self.shape, self.modes = mask.shape, modes
        signs = matricised(mask.signs, modes)
        self.rate = float(np.count_nonzero(signs > 0) + 0.5) / float(np.count_nonzero(signs) + 1)
        self.offset = log(self.rate / (1 - self.rate))
        self.splitting = Splitting(np.full(signs.shape, self.offset, np.float32 if signs.size > 1 << 16 else float))
        self.settled = True

    def solve(
        self, mask: Mask, tau: float, gamma: float, tolerance: float = _TOLERANCE, steps: int = _MOST_STEPS
    ) -> Array:
        """Log-odds that meet both bounds."""
        signs = matricised(mask.signs, self.modes).astype(self.splitting.matrix.dtype)
        stiffness, radius = self.rate * (1 - self.rate), tau * signs.size**0.5

        def proximal(target: Array, last: Array) -> Array:
            """A guarded Newton step in each cell; the steps add up as the iteration settles."""
            doubt = sigmoid(-signs * last)
            slope = stiffness * (last - target) - signs * doubt
            return np.clip(last - np.clip(slope / (doubt * (1 - doubt) * signs**2 + stiffness), -1, 1), -gamma, gamma)

        last = drive(Step(self.splitting.matrix), self.splitting.steps(proximal, ball_level(radius)), steps, tolerance)
        self.settled = last.stop != Stop.LIMIT
        # What is left of the excess is scaled away, which can only lower the nuclear norm.
        scale = min(1.0, gamma / max(float(np.abs(last.model).max()), 1e-30))
        return folded(scale * last.model, self.modes, self.shape)


def estimate_convex(
    mask: Mask, modes: Sequence[int], tau: float | None, gamma: float | None, rng: np.random.Generator
) -> Estimate:
    rest, held = mask.split(rng)
    problem, trials = ConvexProblem(rest, modes), dict[Bounds, _Trial]()

    def risk(bounds: Bounds) -> float:
        if bounds not in trials:
            trials[bounds] = _Trial.of(problem.solve(rest, *bounds, _TRIAL_TOLERANCE, _TRIAL_STEPS), rest, held)
        return trials[bounds].risk

    # The path starts where the constant has just been shrunk by the largest component of noise.
    centre, box = abs(problem.offset), gamma or log(mask.signs.size) + 1
    noise = sum(side**-0.5 for side in problem.splitting.matrix.shape) / (problem.rate * (1 - problem.rate)) ** 0.5
    path = [(tau, box)] if tau else [(max(centre - noise, 0) + noise / 8 * _GROWTH**k, box) for k in range(24)]
    best = path[0]
    for k, bounds in enumerate(path):
        best = min(best, bounds, key=risk)
        if k >= path.index(best) + (1 if risk(bounds) > risk(best) + _CLEAR else 2):
            break
    # The test takes the best of several trials, so it pays Bonferroni's price.
    p_value = min(uniformity_test(trials[best].logits, held) * len(trials), 1.0)
    if tau is None and gamma is None and p_value >= LEVEL:
        rate = float(np.mean(mask.signs > 0).clip(0.5 / mask.signs.size, 1 - 0.5 / mask.signs.size))
        offset, diagnosis = log(rate / (1 - rate)), diagnose(np.full(len(held.signs), problem.offset), held, p_value)
        return Estimate(np.full(mask.shape, offset, np.float32), abs(offset), abs(offset), diagnosis, settled=True)
    if gamma is None and (reach := float(np.abs(trials[best].logits).max(initial=0)) - centre) > 0:
        for share in (0.7, 0.5, 0.3):
            if risk(tighter := (best[0], centre + share * reach)) >= risk(best):
                break
            best = tighter
    logits = problem.solve(mask, *best)
    return Estimate(logits, best[0], best[1], diagnose(trials[best].logits, held, p_value), problem.settled)


class _Trial(NamedTuple):
    logits: Array  # at the held-out cells
    risk: float

    @classmethod
    def of(cls, logits: Array, rest: Mask, held: Sample) -> "_Trial":
        """The held-out squared error, plus that of the pull that each fitted cell has on its own estimate.

        A loose bound can predict held-out cells well and yet give every observed cell a propensity near 1.
        """
        own = logits[tuple(held.coords.T)].astype(float)
        outside = float(np.sum(sigmoid(-held.signs * own) ** 2))
        inside = float(np.mean(sigmoid(-rest.signs * logits) ** 2, where=rest.signs != 0, dtype=float)) * len(own)
        return cls(own, outside + max(outside**0.5 - inside**0.5, 0) ** 2)
