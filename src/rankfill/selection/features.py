"""What a gap looks like: how far its observed neighbours are, and what else its slices hold."""

from math import prod
from typing import NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.problem import Problem
from rankfill.observations.cells import pick


def gap_features(problem: Problem, coords: Array) -> Array:
    """A row for each cell. NaN stands for the usual value, where the real one would depend on other new slices."""
    shape, size = problem.shape, prod(problem.shape)
    alone = problem.new_axis if problem.has_independent_slices else None
    unknown = np.full(len(coords), np.nan)
    features: list[Array] = []
    for axis, counts in enumerate(problem.counts):
        own = counts[coords[:, axis]]
        is_known = alone in (None, axis)
        features.append(np.log((own + 0.5) / (size / shape[axis])) if is_known else unknown)
        features.append(own == 0 if is_known else unknown)
        if len(shape) > 2:
            shares = pick(problem.fibre_shares[axis], coords) if problem.is_grid and axis != alone else unknown
            features.append(np.log(shares + 0.5 / shape[axis]))
    for axis in problem.ordered:
        distances = np.abs(problem.fibres(axis).around(coords).offsets)
        nearest = np.minimum(distances.min(axis=0), shape[axis])
        is_at_end = np.isinf(distances.max(axis=0))
        furthest = np.where(is_at_end, nearest, distances.max(axis=0))
        features += [np.log(nearest + 0.1), np.log(furthest + 0.1), is_at_end]
    return np.column_stack(features)


class Scaling(NamedTuple):
    """Features as standard scores, kept within what the held-out cells showed."""

    lowest: Array
    highest: Array
    centre: Array
    spread: Array

    @classmethod
    def of(cls, features: Array) -> Self:
        features = np.nan_to_num(features)
        # A rare flag keeps a size of about 1, and a feature that hardly varies is not blown up.
        spread = np.maximum(features.std(axis=0), 0.4)
        return cls(features.min(axis=0), features.max(axis=0), features.mean(axis=0), spread)

    def design(self, features: Array) -> Array:
        """With a first column of ones."""
        scores = np.nan_to_num((features.clip(self.lowest, self.highest) - self.centre) / self.spread)
        return np.column_stack([np.ones(len(scores)), scores])
