"""A forest for each variable of a table, on the rest of its row.

Its features are the row as it is, and the row as one Gaussian fills it. For learning, the variable itself is hidden
before that fill is made, so that a row looks the same as at a real gap.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.threads import parallel_map
from rankfill.data.kinds import Category
from rankfill.data.problem import Problem
from rankfill.data.transforms import Transform
from rankfill.estimators.base import Budget, Estimator, Posterior, Proposal, Standing, State
from rankfill.estimators.mixture import WIDEST, GaussianMixture, Mixture

_TREES = 24, 64  # in a trial, and in the end
_MOST_ROWS = 5000
_FEW_ROWS = 100
_LEAF = 3


class Trees(NamedTuple):
    links: Array
    cuts: Array
    means: Array


@dataclass(frozen=True, eq=False)
class Forests(Posterior):
    key = "forest"

    transform: Transform
    linear: Mixture
    forests: Sequence[Trees | None]  # for each group of channels; None where it has too few cells
    count: int  # of the trees in each

    def moments(self, coords: Array) -> tuple[Array, Array]:
        from rankfill.estimators.forest_kernels import leaves

        means, variances = self.linear.moments(coords)
        table, rows = self.linear.rows_of(coords)
        features = _features(self.linear, table.numbers)
        channels = coords[:, 1]
        for group, trees in zip(_groups(self.linear.problem), self.forests, strict=True):
            cells = np.flatnonzero((group.start <= channels) & (channels < group.stop))
            if trees is not None and len(cells):
                reached = leaves(features.take(rows[cells], axis=1), trees.links, trees.cuts, self.count)
                votes = trees.means[reached, channels[cells] - group.start]
                votes = self.transform.forward(votes, coords[cells]) if _is_category(group) else votes
                means[cells] = votes.mean(axis=0)
                variances[cells] = variances[cells] / 2 + votes.var(axis=0)
        return means, variances

    def draw(self, coords: Array, rng: np.random.Generator) -> Array:
        """The ties between gaps are the Gaussian's."""
        means, variances = self.moments(coords)
        return means + np.sqrt(variances) * self.linear.scores(coords, rng)

    def given(self, problem: Problem) -> Self | None:
        linear = self.linear.given(problem)
        return None if linear is None else replace(self, linear=linear)

    def state(self) -> State:
        return {"linear": self.linear.state(), "forests": self.forests, "count": self.count}

    @classmethod
    def restored(cls, state: State, transform: Transform, problem: Problem) -> Self:
        forests = [own and Trees(*own) for own in state["forests"]]
        for links, cuts, _ in filter(None, forests):  # the kernels do not check their indices
            children, features, _ = links.T
            leads_on = (children == 0) | ((children > np.arange(len(links))) & (children < len(links) - 1))
            is_known = (features >= 0) & (features < 2 * problem.shape[1])
            if not (leads_on.all() and is_known.all() and state["count"] <= len(links) == len(cuts)):
                raise ValueError("its parts have different shapes")
        return cls(transform, Mixture.restored(state["linear"], transform, problem), forests, state["count"])


@dataclass(frozen=True, eq=False, kw_only=True)
class Forest(Estimator):
    posterior = Forests
    is_bulky = True

    name: str = "forest"

    @classmethod
    def propose(cls, problem: Problem, standing: Standing) -> list[Proposal]:
        is_table = len(problem.shape) == 2 and problem.variables.axis in (1, None) and problem.is_grid
        is_long = problem.shape[0] >= _FEW_ROWS and 2 <= problem.shape[1] <= WIDEST and 0 not in problem.ordered
        if not (is_table and is_long and standing.budget.is_thorough and problem.cells.weights is None):
            return []
        return [Proposal([cls(powers=np.ones_like(problem.even.power))])]

    def fit(self, problem: Problem, budget: Budget, rng: np.random.Generator, start: Any) -> Forests:
        from rankfill.estimators.forest_kernels import grow

        linear = GaussianMixture(powers=self.powers, axis=1, size=1).fit(problem, budget, rng, None)
        numbers, count = linear.table.numbers, _TREES[start is not None]
        tries = int(np.clip(numbers.shape[1], 8, 24))

        def forest(job: tuple[_Group, int]) -> Trees | None:
            group, own = job[0], np.random.default_rng(job[1])
            channels = slice(group.start, group.stop)
            rows = own.permutation(np.flatnonzero(~np.isnan(numbers[:, group.start])))[:_MOST_ROWS]
            if len(rows) < 4 * _LEAF:
                return None
            table = numbers[rows]
            outputs, targets = table[:, channels].argmax(axis=1), table[:, group.start].copy()
            table[:, group.hidden] = np.nan
            targets = np.ones_like(targets) if _is_category(group) else targets
            return Trees(
                *grow(_features(linear, table), outputs, targets, group.stop - group.start, count, tries, _LEAF, own)
            )

        groups = _groups(problem)
        jobs = list(zip(groups, rng.integers(2**31, size=len(groups)).tolist(), strict=True))
        return Forests(linear.transform, linear, parallel_map(forest, jobs), count)


class _Group(NamedTuple):
    """The channels that one forest predicts: all those of a category, or else one."""

    start: int
    stop: int
    hidden: slice  # all the channels of its variable


def _groups(problem: Problem) -> list[_Group]:
    variables = problem.variables
    if variables.axis is None:
        return [_Group(channel, channel + 1, slice(channel, channel + 1)) for channel in range(problem.shape[1])]
    groups = []
    for kind, start in zip(variables.kinds, variables.starts.tolist(), strict=True):
        hidden = slice(start, start + kind.width)
        if isinstance(kind, Category):
            groups.append(_Group(hidden.start, hidden.stop, hidden))
        else:
            groups += [_Group(channel, channel + 1, hidden) for channel in range(hidden.start, hidden.stop)]
    return groups


def _is_category(group: _Group) -> bool:
    return group.stop - group.start > 1


def _features(linear: Mixture, numbers: Array) -> Array:
    return np.ascontiguousarray(np.hstack([linear.filled(numbers), numbers]).T)
