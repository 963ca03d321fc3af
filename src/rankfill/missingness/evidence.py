"""A permutation test: do the gaps lie where the values are predicted to be low, or high?

Shuffling the slices of the pattern of gaps keeps its uneven slices, outages and low-rank structure, and breaks only
its tie to the values. So none of those passes for evidence.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array

_SHUFFLES = 100
_CLEAR = 2.75  # standard deviations of the shuffled statistic
_CLEAR_AMONG_MANY = 4.5


class Evidence(NamedTuple):
    """For all cells, and then for each variable."""

    effects: Array  # the mean prediction at the marked cells, less that at the same pattern elsewhere
    scores: Array  # the same in standard deviations

    @property
    def is_clear(self) -> Array:
        return np.abs(self.scores) > np.where(np.arange(len(self.scores)), _CLEAR_AMONG_MANY, _CLEAR)


def association(
    predict: Callable[[Array], Array],
    marked: Array,
    used: Sequence[Array],
    ordered: Sequence[int],
    variables: int | None,
    rng: np.random.Generator,
) -> Evidence:
    """`marked` has some of the gaps, or of the observed cells; `used` has each axis's slices that hold data.

    `predict` gives NaN at cells that are not to be counted. The slices of `variables` stay in place.
    """
    places = [np.searchsorted(slices, at).clip(max=len(slices) - 1) for slices, at in zip(used, marked.T, strict=True)]
    groups = np.zeros(len(marked), int) if variables is None else marked[:, variables]
    size = 1 if variables is None else used[variables][-1] + 1

    def means(coords: Array) -> Array:
        values = predict(coords)
        sums, counts = (np.bincount(groups, part, size)[:size] for part in (np.nan_to_num(values), ~np.isnan(values)))
        return np.append(sums.sum(), sums) / np.maximum(np.append(counts.sum(), counts), 1)

    def shuffled(mode: int) -> Array:
        if mode == variables:
            return marked[:, mode]
        if mode in ordered:  # a shift keeps the runs, which a smooth signal would otherwise make look telling
            return np.roll(used[mode], rng.integers(len(used[mode])))[:: rng.choice([-1, 1])][places[mode]]
        return rng.permutation(used[mode])[places[mode]]

    chance = np.array([means(np.column_stack(list(map(shuffled, range(len(used)))))) for _ in range(_SHUFFLES)])
    effects = means(marked) - chance.mean(axis=0)
    return Evidence(effects, effects / (chance.std(axis=0) + 0.001))
