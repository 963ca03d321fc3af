"""What is known of the slices along one axis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfill.compute.arrays import Array


@dataclass(frozen=True, eq=False)
class Dimension:
    size: int
    is_ordered: bool = False  # whether neighbours are alike
    coordinates: Array | None = None  # in any order; None counts the slices
    step: float = 1.0  # the usual distance between neighbours, in the coordinates' unit
    series: Array | None = None  # if the axis holds several series, such as one for each patient: each slice's
    origin: float = 0.0  # the coordinate at which the fitted data began, from which seasons are counted
    period: int | None = None  # the length of a season, in steps
    covariates: Array | None = None  # a row for each slice

    @cached_property
    def positions(self) -> Array:
        """Of the slices, in steps. Different series lie further apart than any two slices of one."""
        if self.coordinates is None:
            positions = np.arange(self.size, dtype=float)
        else:
            positions = (self.coordinates - self.coordinates.min()) / self.step
        if self.series is None:
            return positions
        return positions + self.series * 3 * (positions.max() + 1)

    @property
    def start(self) -> int:
        """The steps from the origin to the first slice."""
        return 0 if self.coordinates is None else round((self.coordinates.min() - self.origin) / self.step)

    @cached_property
    def order(self) -> Array:
        """The slices, from the first to the last."""
        return np.argsort(self.positions, kind="stable")

    @cached_property
    def ranks(self) -> Array:
        """Each slice's place in that order."""
        ranks = np.empty(self.size, np.int64)
        ranks[self.order] = np.arange(self.size)
        return ranks

    @cached_property
    def lattice(self) -> Array:
        """Each slice's place on an even grid, with room for the steps that have no slice.

        The longest breaks are shortened, so that the grid is at most twice as long as the axis.
        """
        steps = np.maximum(np.diff(self.positions[self.order]).round(), 1)
        while steps.sum() > 2 * len(steps):
            steps = np.minimum(steps, np.ceil(steps.max() / 2))
        return np.concatenate([[0], steps.cumsum()]).astype(np.int64)[self.ranks]


def usual_step(coordinates: Array, series: Array | None = None) -> float:
    """The usual distance between neighbours of one series."""
    series = np.zeros(len(coordinates)) if series is None else series
    order = np.lexsort((coordinates, series))
    steps = np.diff(coordinates[order])[np.diff(series[order]) == 0]
    steps = steps[steps > 0]
    if not len(steps):
        return 1.0
    median = np.quantile(steps, 0.5, method="lower")
    return float(steps[np.abs(steps / median - 1) < 0.15].mean())  # months differ a little
