"""Weights for the methods' fills, and the factor that turns their spread into an interval."""

from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist
from typing import Self

import numpy as np

from rankfill.completion.gaps import Held, Kind
from rankfill.compute.arrays import Array

_PRICE = 0.005  # the share of the squared error that a further member must remove
_DOUBTFUL = 3
_FEW_GROUPS = 10  # a kind of gap leans on all kinds as on this many held-out groups
_LEVELS = np.linspace(0, 1, 401)


def blend_weights(errors: Array, held: Held, allowed: Array, names: list[str]) -> Array:
    """For each kind of gap, the shares that give the least squared error. `errors` has a row for each member.

    Empty slices are left to the Gaussian model, if it is among the `names`, since it alone knows their neighbours.
    """
    fills_empty = np.array(names) == "gaussian" if "gaussian" in names else allowed
    weighted = errors * np.sqrt(held.weights)
    grams = [(own := weighted[:, held.kinds == kind]) @ own.T for kind in range(Kind.NONE)]
    pooled = _normalised(grams[Kind.SCATTERED] + grams[Kind.OUTAGE])
    members = _simplex(pooled, allowed) > 0
    mixed = [_groups(held, kind) * _normalised(gram) + _FEW_GROUPS * pooled for kind, gram in enumerate(grams)]
    return np.array(list(map(_simplex, mixed, (allowed, allowed, fills_empty), [members] * len(mixed))))


def mixture(weights: Array, means: Array, deviations: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of a mixture. Members run along the first axis.

    A member counts less in a cell where it is far less sure than another.
    """
    surest = np.where(weights > 0, deviations, np.inf).min(axis=0)
    weights = weights * np.minimum((_DOUBTFUL * surest + 1e-300) / (deviations + 1e-300), 1) ** 2
    weights /= weights.sum(axis=0)
    mean = np.sum(weights * means, axis=0)
    return mean, np.hypot.reduce(np.sqrt(weights) * np.hypot(deviations, means - mean), axis=0)


@dataclass(frozen=True, eq=False)
class Calibration:
    """For each kind of gap, the quantiles of held-out errors over the model's own standard deviations."""

    quantiles: Array
    counts: Array  # how many independent errors each row rests on

    @classmethod
    def of(cls, scores: Array, held: Held) -> Self:
        order = np.argsort(scores)
        scores, weights, kinds = scores[order], held.weights[order], held.kinds[order]
        rows, counts = [], []
        for kind in range(Kind.NONE):
            own, count = weights * (kinds == kind), _groups(held, kind)
            shares = count * own / (own.sum() or 1) + weights / weights.sum() * _FEW_GROUPS / 3
            rows.append(np.interp(_LEVELS, (shares.cumsum() - shares / 2) / shares.sum(), scores))
            counts.append(min(shares.sum() ** 2 / (shares @ shares), len(scores)))
        return cls(np.array(rows), np.array(counts))

    @classmethod
    def none(cls) -> Self:
        return cls(np.ones((Kind.NONE, len(_LEVELS))), np.zeros(Kind.NONE))

    def factors(self, level: float) -> Array:
        """Beyond the levels that the errors resolve, the factor grows as an exponential tail would."""
        normal, found = NormalDist().inv_cdf((1 + level) / 2), []
        for row, count in zip(self.quantiles, self.counts, strict=True):
            known = min(level, max(1 - 3 / max(count, 1), 0.5), 0.99)
            factor = np.interp(known * (1 + 0.5 / max(count, 1)), _LEVELS, row) * np.log1p(-level) / np.log1p(-known)
            found.append((count * factor + 2 * normal) / (count + 2))
        return np.array(found)


def _groups(held: Held, kind: int) -> int:
    return len(np.unique(held.groups[held.kinds == kind]))


def _normalised(gram: Array) -> Array:
    return gram / (gram.diagonal().min() + 1e-30 * gram.trace() + 1e-300)


def _simplex(gram: Array, allowed: Array, free: Array | None = None) -> Array:
    """Shares that sum to 1. There are few members, so every subset is tried; those not `free` pay a price."""
    best, least = np.zeros(len(gram)), np.inf
    for size in range(1, len(gram) + 1):
        for subset in map(list, combinations(np.flatnonzero(allowed), size)):
            local = gram[np.ix_(subset, subset)]
            shares = np.linalg.solve(local + np.diag(1e-3 * local.diagonal() + 1e-300), np.ones(size))
            shares /= shares.sum()
            loss = shares @ local @ shares * (1 + _PRICE) ** (size if free is None else 4 * np.sum(~free[subset]))
            if shares.min() > 0 and loss < least:
                best, least = np.zeros(len(gram)), loss
                best[subset] = shares
    return best
