"""Penalties on a model's parameters. Each offers the solvers a Gaussian prior for the rows of one block.

To add one, write a class with a `prior` method, and give it to a `Problem`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from rankfill.compute.arrays import Array

# With three or more factors a component that is shrunk to nothing cannot grow back, so tensors get more room.
_TENSOR_ROOM = 30.0
# Residuals understate the noise of the cells that pull hardest on the fit. Held-out cells of real arrays ask for this.
_DISPERSION_POWER = 1.5
_STRONGEST = 9.0  # beyond this, shrinkage hides weak components


class Noise(NamedTuple):
    """What the residuals say of the noise, in the unit of the data's mean square."""

    variance: float
    dispersion: float = 1.0  # the variance where the signal is large, over the mean variance
    heat: float = 0.0  # extra damping that fades over the first sweeps


class Block(NamedTuple):
    """Rows of parameters that share a prior."""

    rows: Array
    moment: Array  # the mean outer product of their design rows
    cells: int  # observed in their slices
    order: int  # the model's number of blocks


class Prior(NamedTuple):
    """Adds (x - mean) ridge (x - mean)' to the squared error, for each row x."""

    mean: Array
    ridge: Array

    def penalty(self, rows: Array) -> float:
        offsets = rows - self.mean
        return float(np.vdot(offsets @ self.ridge, offsets))


class Penalty(Protocol):
    def prior(self, block: Block, noise: Noise) -> Prior: ...


@dataclass(frozen=True)
class Shrinkage:
    """A ridge that needs no tuning: each slice is drawn towards the others, as far as the noise warrants.

    The rows of a block are taken as draws from one Gaussian, whose mean and covariance C are estimated from the rows
    themselves: ridge = strength x dispersion^1.5 x variance x inverse(C). So the pull is strong at the start, where it
    keeps weak components from fitting chance, and it vanishes on exact data. It does not depend on how the factors
    are scaled or rotated, which is what makes ill-conditioned arrays no harder than others.
    """

    strength: float

    def prior(self, block: Block, noise: Noise) -> Prior:
        rows = block.rows
        count, width = rows.shape
        strength = max(self.strength, min(self.strength * noise.dispersion**_DISPERSION_POWER, _STRONGEST))
        root = moment_root(block.moment)
        mean = np.ones(count, rows.dtype) @ rows / count
        # In these coordinates a unit of variance is a unit of the data's mean square.
        white = (rows - mean) @ root.astype(rows.dtype)
        invented = max(0, 2 * width - count)  # too few rows cannot fix a covariance, so isotropic ones are added
        covariance = (white.T @ white).astype(float) / (count + invented)
        room = max(strength, 1) if block.order == 2 else _TENSOR_ROOM
        floor = noise.variance * count / max(block.cells, 1) * room + invented / (count + invented) / width
        covariance += np.diag(floor + 1e-6 * covariance.diagonal())
        ridge = max(strength, 1e-6) * noise.variance * root @ np.linalg.solve(covariance, root.T)
        return Prior(mean, ridge.astype(rows.dtype))


@dataclass(frozen=True)
class ComponentNorms:
    """The sum of the CP components' squared norms, which keeps pairs of them from growing and cancelling.

    The measure is that of Phan, Tichavsky and Cichocki's error-preserving correction. Its weight is the fit's
    statistical error, `load` x variance, so the squared bias that it brings is at most a quarter of that error.
    """

    load: float  # parameters for each observed cell

    def prior(self, block: Block, noise: Noise) -> Prior:
        count, width = block.rows.shape
        weight = (self.load * noise.variance + noise.heat) * block.cells / count
        dtype = block.rows.dtype
        return Prior(np.zeros(width, dtype), np.diag(weight * block.moment.diagonal()).astype(dtype))


def joint_prior(penalties: Sequence[Penalty], block: Block, noise: Noise) -> Prior:
    """The product of the penalties' Gaussians."""
    first, *others = (penalty.prior(block, noise) for penalty in penalties)
    if not others:
        return first
    mean, ridge = first.mean, first.ridge.astype(float)
    for other in others:
        ridge += other.ridge
        diagonal = np.einsum("ii->i", ridge)
        diagonal += 1e-6 * diagonal + 1e-300  # more than float32's rounding, so that it has an inverse
        mean = mean + np.linalg.solve(ridge, other.ridge @ (other.mean - mean))
    return Prior(mean.astype(block.rows.dtype), ridge.astype(block.rows.dtype))


def moment_root(moment: Array) -> Array:
    """A Cholesky factor, which exists even if columns of the design are dependent or zero."""
    diagonal = moment.diagonal()
    return np.linalg.cholesky(moment + np.diag(1e-6 * diagonal + 1e-20 * diagonal.sum() + 1e-30))
