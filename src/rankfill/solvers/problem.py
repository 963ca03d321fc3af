"""What the sweeps minimise: a family's squared error on some cells, with penalties and constraints."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.models import Family, Model
from rankfill.models.base import Part
from rankfill.observations.base import Observed
from rankfill.solvers.driver import EXACT
from rankfill.solvers.penalties import Block, Noise, Penalty, Prior, joint_prior

_SINGLE_CELLS = 20_000  # from this many cells, float32 saves time
_MEAN_SHARE = 0.1  # of the mean square. Centred factors give about one over the number of cells.
_MISFIT = 0.2  # at the default tolerance, gains of under 1% in the RMSE then end a fit


@dataclass(frozen=True)
class Problem:
    data: Observed
    family: Family
    penalties: Sequence[Penalty]
    first_mode: int = 0
    nonnegative: tuple[int, ...] = ()  # the modes whose blocks may not be negative

    @cached_property
    def load(self) -> float:
        """The number of parameters for each cell, up to 1."""
        return min(self.family.dimension / self.data.count, 1)

    @cached_property
    def freedom(self) -> float:
        """The share of the noise that is left in the residuals."""
        return max(1 - self.load, 0.1)

    @cached_property
    def chance(self) -> float:
        """The fit's own squared error, over that of its residuals, if those are plain noise."""
        return self.load / self.freedom

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.data.count >= _SINGLE_CELLS else np.float64)

    @property
    def has_nonnegative_core(self) -> bool:
        return len(self.nonnegative) == len(self.family.shape)

    @property
    def is_one_sided(self) -> bool:
        """Whether the values are mostly of one sign, as those of counts, images and most readings are."""
        return self.data.mean**2 > _MEAN_SHARE

    def slack(self, error: float, dispersion: float, unevenness: float) -> float:
        """The squared error that is beyond any fit's control, beside which further gains are weighed.

        That is the fit's statistical error, if the residuals are plain noise. If they are not, they are also what
        the model cannot express. That is as large at the gaps, and no sweep will remove it.
        """
        share = min(self.chance * dispersion, max(self.chance, _MISFIT))
        return max(error * (share if unevenness < 1 else max(share, _MISFIT)), EXACT)

    def priors(self, mode: int, block: Array, moment: Array, noise: Noise) -> list[tuple[Part, Prior]]:
        """For each part of a block whose design rows have the given `moment`."""
        priors = []
        for part in self.family.parts(mode):
            cells = int(self.data.slice_counts[mode][part.slices].sum())
            rows = Block(block[part], moment[part.columns, part.columns], cells, len(self.family.shape))
            priors.append((part, joint_prior(self.penalties, rows, noise)))
        return priors

    def conditioned(self, model: Model) -> Model:
        """The same array in the best-conditioned form that keeps to the constraints."""
        wide = model.astype(float)
        return (wide.rescaled() if self.nonnegative else wide.canonical()).astype(model.dtype)

    def feasible(self, model: Model) -> Model:
        """The model with zeros for the negative numbers that it may not have."""
        if not self.nonnegative:
            return model
        bound = [*self.nonnegative, len(model.blocks)] if self.has_nonnegative_core else self.nonnegative
        return model.with_parameters([np.maximum(a, 0) if n in bound else a for n, a in enumerate(model.parameters)])
