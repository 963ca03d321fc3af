"""How much each member counts at each gap: a softmax gate, as in a mixture of experts (Jacobs et al. 1991).

Its logit for member k is ``x W[:, k] + V[variable, k] + a u[k] + b d[k]``, where x holds the gap's features, u is the
member's log spread beside the others', and d its distance from them. Gaussian priors on all but W's first row make it
shrink to one set of weights where few cells were held out.
"""

from typing import NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.estimators.base import Guess
from rankfill.selection.features import Scaling
from rankfill.selection.splits import HeldOut

_PRIOR_DEVIATIONS = {"offsets": 4.0, "slopes": 0.6, "variables": 0.8, "reactions": 0.7}
_PRIOR_REACTIONS = -1.0, -0.5
_MOST_CELLS = 12_000
_STEPS = 40


class Panel(NamedTuple):
    """The members' guesses at some cells, in units of each variable, with what those cells look like."""

    guesses: Guess  # each array has a row for each member
    features: Array
    variables: Array

    def members(self, which: Array | list[int]) -> Self:
        return self._replace(guesses=Guess(*(array[which] for array in self.guesses)))

    def cells(self, which: Array) -> Self:
        return type(self)(
            Guess(*(array[:, which] for array in self.guesses)), self.features[which], self.variables[which]
        )

    def signals(self) -> Array:
        """Each member's own u and d."""
        logs = np.log(self.guesses.spread + 1e-150)
        usual = logs.mean(axis=0)
        distances = np.abs(self.guesses.median - np.median(self.guesses.median, axis=0)) / np.exp(usual)
        return np.array([(logs - usual).clip(-4, 4), np.log1p(distances).clip(max=4)])


class Gate(NamedTuple):
    scaling: Scaling
    slopes: Array  # W
    variables: Array  # V
    reactions: Array  # a and b

    def weights(self, panel: Panel) -> Array:
        if len(panel.guesses.mean) == 1:
            return np.ones_like(panel.guesses.mean)
        return _softmax(self.logits(self.scaling.design(panel.features), panel.variables, panel.signals()))

    def logits(self, design: Array, variables: Array, signals: Array) -> Array:
        return self.slopes.T @ design.T + self.variables.T[:, variables] + np.tensordot(self.reactions, signals, 1)

    def members(self, which: Array | list[int]) -> Self:
        return self._replace(slopes=self.slopes[:, which], variables=self.variables[:, which])

    @classmethod
    def even(cls, features: Array, shares: Array, variables: int) -> Self:
        """One set of weights for all gaps."""
        slopes = np.zeros((features.shape[1] + 1, len(shares)))
        slopes[0] = np.log(shares + 1e-12)
        return cls(Scaling.of(features), slopes, np.zeros((variables, len(shares))), np.zeros(2))


def learn_gate(
    panel: Panel, errors: Array, held: HeldOut, variables: int, power: int, start: Gate | None = None
) -> Gate:
    """The gate with the least error to a `power`: 2 for means, 1 for medians. `errors` has a row for each member.

    Each shape of gap has a scale of errors of its own, and counts by the independent trials that it holds.
    """
    from scipy.optimize import minimize

    count = len(errors)
    best = np.argmin(np.abs(errors) @ held.weights)
    even = Gate.even(panel.features, np.where(np.arange(count) == best, 2.0, 1.0), variables)
    if count == 1:
        return even
    if held.cells.count > _MOST_CELLS:
        kept = np.sort(
            np.argsort(np.random.default_rng(0).random(held.cells.count) / held.information**0.5)[:_MOST_CELLS]
        )
        panel, errors, held = panel.cells(kept), errors[:, kept], held.select(kept)
    design, signals = even.scaling.design(panel.features), panel.signals()
    spreads = panel.guesses.spread[best] + 0.5 * np.mean(panel.guesses.spread[best]) + 1e-150
    weights = held.likeness / spreads ** (power / 2)
    softness = 0.0 if power == 2 else 0.1 * np.median(np.abs(errors[best])) + 1e-150
    trials = _trials(weights * np.abs(errors[best]) ** power, held)
    sizes = np.cumsum([even.slopes.size, even.variables.size])

    def unpacked(flat: Array) -> Gate:
        slopes, effects, reactions = np.split(flat, sizes)
        return Gate(even.scaling, slopes.reshape(-1, count), effects.reshape(-1, count), reactions)

    deviations = np.full(even.slopes.shape, _PRIOR_DEVIATIONS["slopes"])
    deviations[0] = _PRIOR_DEVIATIONS["offsets"]
    deviations = np.r_[
        deviations.ravel(), [_PRIOR_DEVIATIONS["variables"]] * even.variables.size, [_PRIOR_DEVIATIONS["reactions"]] * 2
    ]
    prior = np.r_[np.zeros(sizes[-1]), _PRIOR_REACTIONS]
    # A variable's effect rests on few cells, so its steps are scaled up to be found as soon as the others.
    stretch = np.r_[np.ones(sizes[0]), np.full(even.variables.size, min(variables**0.5, 5)), 1, 1]

    def objective(steps: Array) -> tuple[float, Array]:
        flat = steps * stretch
        shares = _softmax(unpacked(flat).logits(design, panel.variables, signals))
        misses = np.sum(shares * errors, axis=0)
        sizes = misses**2 if power == 2 else np.hypot(misses, softness)
        totals = np.bincount(held.shapes, weights * sizes, len(trials)) + 1e-300
        slopes = (trials / totals)[held.shapes] * weights * (misses if power == 2 else misses / sizes)
        pulls = slopes * shares * (errors - misses)
        effects = np.array([np.bincount(panel.variables, pull, variables) for pull in pulls]).T
        gradient = np.r_[(pulls @ design).T.ravel(), effects.ravel(), np.tensordot(signals, pulls, 2)]
        scores = (flat - prior) / deviations
        loss = trials @ np.log(totals) / power + scores @ scores / 2
        return loss, (gradient + scores / deviations) * stretch

    first = even._replace(reactions=np.array(_PRIOR_REACTIONS)) if start is None else start
    flat = np.r_[first.slopes.ravel(), first.variables.ravel(), first.reactions]
    options = {"maxiter": _STEPS if start is None else _STEPS // 2, "ftol": 0, "gtol": 0.05}
    return unpacked(stretch * minimize(objective, flat / stretch, jac=True, method="L-BFGS-B", options=options).x)  # type: ignore[call-overload]


def _trials(losses: Array, held: HeldOut) -> Array:
    """For each shape of gap, how many independent Gaussian errors would measure its loss as well."""
    trials = np.zeros(held.shapes.max() + 1)
    for shape in np.unique(held.shapes):
        sums = np.bincount(held.groups[held.shapes == shape], losses[held.shapes == shape])
        trials[shape] = min(3 * sums.sum() ** 2 / (sums @ sums + 1e-300), 3 * np.count_nonzero(sums))
    return trials


def _softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=0))
    return weights / weights.sum(axis=0)
