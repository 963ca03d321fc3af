"""A ridge that needs no tuning: each slice is drawn towards the others, as far as the noise warrants.

The rows of a block are taken as draws from one Gaussian, whose mean and covariance are estimated from the rows
themselves. The pull is in proportion to the residual variance. So it is strong at the start, where it keeps weak
components from fitting chance, and it vanishes on exact data. It does not depend on how the factors are scaled
or rotated, which is what makes ill-conditioned arrays no harder than others.
"""

from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array

# A joint mode ignores the other blocks' uncertainty, and so shrinks too little at the nominal strength of 1.
STRENGTH = 3.0
# With three or more factors a component that is shrunk to nothing cannot grow back, so tensors get more room.
_TENSOR_ROOM = 30.0


class Prior(NamedTuple):
    mean: Array
    ridge: Array
    independence: float  # the smallest share of a design column that the columns before it do not explain

    def penalty(self, rows: Array) -> float:
        offsets = rows - self.mean
        return float(np.vdot(offsets @ self.ridge, offsets))


def learn_prior(rows: Array, moment: Array, noise: float, strength: float, cells: int, order: int) -> Prior:
    """The prior for `rows`, which hold `cells` observed cells whose design rows have the given `moment`."""
    count, width = rows.shape
    spread = moment.diagonal() * (1 + 1e-6) + 1e-20 * moment.trace() + 1e-30
    root = np.linalg.cholesky(moment + np.diag(spread - moment.diagonal()))
    mean = rows.mean(axis=0)
    # In these coordinates a unit of variance is a unit of the data's mean square.
    white = (rows - mean) @ root.astype(rows.dtype)
    invented = max(0, 2 * width - count)  # too few rows cannot fix a covariance, so isotropic ones are added
    covariance = (white.T @ white).astype(float) / (count + invented)
    floor = (
        noise * count / max(cells, 1) * (max(strength, 1) if order == 2 else _TENSOR_ROOM)
        + invented / (count + invented) / width
    )
    covariance += np.diag(floor + 1e-6 * covariance.diagonal())
    ridge = max(strength, 1e-6) * noise * root @ np.linalg.solve(covariance, root.T)
    return Prior(mean, ridge.astype(rows.dtype), float((root.diagonal() ** 2 / spread).min()))
