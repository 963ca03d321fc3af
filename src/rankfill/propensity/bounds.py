"""The bound on estimated log-odds that TenIPS assumes, chosen on held-out cells.

One observed cell with a propensity that is estimated far too low can outweigh all the others of its slices.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from rankfill.compute.arrays import Array, Box
from rankfill.compute.devices import namespace, on_device
from rankfill.models.losses.bernoulli import Bernoulli, sigmoid
from rankfill.observations.cells import CellList, Cells, GappyArray
from rankfill.observations.holdout import fold_size
from rankfill.observations.shards import Shards
from rankfill.propensity.chances import Chances, bounded_weights
from rankfill.solvers.engine import Scaled

_BOUNDS = (inf, 4.0, 2.0, 1.0, 0.5, 0.0)
_DEVICE_CELLS = 4000
_FEWEST_HELD = 20


@dataclass(frozen=True, eq=False)
class Clipped:
    """Propensities that are kept between two values, and then multiplied by `share`."""

    chances: Chances
    low: float
    high: float
    share: float = 1.0

    def tile(self, box: Box, like: Any = None) -> Array:
        tile = self.chances.tile(box, like)
        return self.share * namespace(tile).clip(tile, self.low, self.high)

    def at(self, coords: Array) -> Array:
        return self.share * self.chances.at(coords).clip(self.low, self.high)

    def take(self, box: Box) -> "Clipped":
        return replace(self, chances=self.chances.take(box))


class ChosenBound(NamedTuple):
    chances: Chances
    bound: float  # on the distance of the log-odds from those of the share of cells observed
    error_ratio: float  # the held-out RMSE over that of the observed cells' mean; NaN if too few cells could be held


def choose_bound(
    cells: Cells | Shards, chances: Chances, complete: Callable[[Cells | Shards, Chances], Scaled]
) -> ChosenBound:
    """The tightest bound that no other beats by a standard error. Held cells are weighted to stand for all."""
    if fold_size(cells.count) < _FEWEST_HELD or cells.count == prod(cells.shape):
        return ChosenBound(chances, inf, float("nan"))
    held = sample_of(cells, int(fold_size(cells.count)))
    rest = cells.without(held.coords)
    own = chances.at(held.coords)
    weights = bounded_weights(own, float(own.mean()))
    unit = float(np.abs(held.values).max()) or 1.0
    truth = held.values.astype(float) / unit
    centre = Bernoulli().signal(cells.count / prod(cells.shape))

    def clipped(bound: float) -> Clipped:
        return Clipped(chances, *sigmoid(np.array([centre - bound, centre + bound])).tolist())

    losses: dict[float, Array] = {}
    for bound in _BOUNDS:
        candidate = clipped(bound)
        if bound < inf and candidate.low <= own.min() and own.max() <= candidate.high:
            continue  # it changes nothing
        guesses = complete(rest, replace(candidate, share=rest.count / cells.count)).predict(held.coords)
        losses[bound] = weights * (guesses / unit - truth) ** 2
    best = min(losses.values(), key=np.sum)
    bound = next(bound for bound in reversed(losses) if not _is_beaten(losses[bound], best))
    plain = np.mean(weights * (truth - truth.mean()) ** 2)
    return ChosenBound(clipped(bound), bound, float(np.sqrt(losses[bound].mean() / plain)) if plain else float("nan"))


def sample_of(cells: Cells | Shards, most: int) -> CellList:
    """Up to `most` cells on the host; far fewer if they have to come from a device."""
    if isinstance(cells, GappyArray) and on_device(cells.values):
        most = min(most, _DEVICE_CELLS)
    return cells.sample(most)


def _is_beaten(losses: Array, best: Array) -> bool:
    """A few wild predictions would hide in their own standard error, so that of the best losses is used."""
    return bool(losses.mean() - best.mean() > min(best.std(), (losses - best).std()) / len(best) ** 0.5)
