"""The engine for shards. A pass is costly there, so the search among starts is made on a sample if one will do."""

from dataclasses import replace
from functools import cached_property
from math import prod
from typing import cast

import numpy as np

from rankfill.compute.arrays import Shape
from rankfill.models import Family
from rankfill.models.losses import Loss
from rankfill.observations.base import Observed
from rankfill.observations.cells import Cells
from rankfill.observations.sharded import Sharded
from rankfill.observations.shards import Shards
from rankfill.observations.support import Support
from rankfill.solvers.engine import Engine, Fitted
from rankfill.solvers.search import Effort
from rankfill.solvers.shrinkage import STRENGTH

_CELLS_PER_PARAMETER = 10
_FEWEST_CELLS = 200_000
_ON_SAMPLE = Effort(max_sweeps=600, tolerance=1.0)


class ShardedEngine(Engine):
    def __init__(self, shards: Shards, shape: Shape, widest: int) -> None:
        super().__init__(cast(Cells, shards), shape, widest)
        self._data = Sharded(cast(Shards, self._packed))

    def observed(self, family: Family) -> Observed:
        return self._data

    @cached_property
    def support(self) -> Support:
        return replace(self._data.shards.support(), shape=self.cells.shape)

    def fit(
        self,
        family: Family,
        strength: float,
        effort: Effort,
        seed: int,
        start: Fitted | None = None,
        first_mode: int = 0,
        *,
        loss: Loss | None = None,
        nonnegative: tuple[int, ...] = (),
    ) -> Fitted:
        shards = self._data.shards
        if shards.drawn.values.dtype.kind == "f":  # no pass is spent on fitting the data's own rounding
            effort = replace(effort, exact=max(effort.exact, float(np.finfo(shards.drawn.values.dtype).eps) ** 2))
        # The second term is the number of cells from which a spectral start finds a tensor's components.
        needed = max(_CELLS_PER_PARAMETER * family.dimension, int(2 * max(family.widths) * prod(self.shape) ** 0.5))
        if start is None and shards.drawn.count >= min(needed, shards.count):
            sample = shards.sample(max(4 * needed, _FEWEST_CELLS))
            start = Engine(sample, self.shape, self._widest).fit(
                family, STRENGTH, _ON_SAMPLE, seed, nonnegative=nonnegative
            )
            effort = replace(effort, restarts=False)
        return super().fit(family, strength, effort, seed, start, first_mode, loss=loss, nonnegative=nonnegative)


def engine_for(cells: Cells | Shards, shape: Shape, widest: int) -> Engine:
    return ShardedEngine(cells, shape, widest) if isinstance(cells, Shards) else Engine(cells, shape, widest)
