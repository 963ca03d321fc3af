"""Bayesian CP by Gibbs sampling. The rows of each block share a Gaussian prior, which is drawn too."""

from collections.abc import Sequence

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.threads import parallel_map
from rankfill.models import Model
from rankfill.observations.base import Observed
from rankfill.solvers.alternating import batches

_PRIOR_SCATTER = 0.3  # of the inverse-Wishart hyperprior, for data of mean square 1 and balanced blocks
_PRIOR_ROWS = 2.0  # how many rows of zeros the prior's mean counts
_LEAST_NOISE = 1e-8


def balanced(model: Model) -> Model:
    """The same CP model in float32, with each component equally large in all blocks."""
    sizes = [np.sqrt(np.mean(block**2, axis=0)) + 1e-12 for block in model.blocks]
    even = np.prod(sizes, axis=0) ** (1 / len(sizes))
    return model.with_parameters([b * (even / s) for b, s in zip(model.blocks, sizes, strict=True)]).astype(np.float32)


def gibbs_sweep(
    data: Observed, model: Model, noise: float, features: Sequence[Array | None], rng: np.random.Generator
) -> tuple[Model, float]:
    """The next draw of the model and of the noise's variance. A mode's `features` predict its rows."""
    for mode, own in enumerate(features):
        block, squares = _drawn_block(data, model, mode, noise, own, rng)
        model = model.with_block(mode, block)
        noise = max(squares / rng.chisquare(data.count), _LEAST_NOISE)
    return model, noise


def _drawn_block(
    data: Observed, model: Model, mode: int, noise: float, features: Array | None, rng: np.random.Generator
) -> tuple[Array, float]:
    """A new block, and the sum of squared residuals that the old one left."""
    block = model.blocks[mode].copy()
    equations = data.normal_equations(model, mode)
    count, width = block.shape
    explained = np.zeros_like(block) if features is None else _drawn_regression(block, features, rng)
    mean, precision = _drawn_prior(block - explained, rng)
    means = mean + explained
    ridge = (noise * precision).astype(np.float32)
    jolts = noise**0.5 * rng.standard_normal(block.shape, np.float32)

    def update(slices: slice) -> float:
        gram, gradient, squares = equations(slices)
        right = gradient - (block[slices] - means[slices]) @ ridge
        block[slices] += data.solve(gram, slice(0, width), ridge, right, jolts[slices])
        return float(squares.sum())

    return block, sum(parallel_map(update, batches(slice(0, count), width)))


def _drawn_regression(rows: Array, features: Array, rng: np.random.Generator) -> Array:
    """A draw of what orthonormal, centred features explain of the rows, as in Macau (Simm et al. 2017).

    The slopes share the rows' covariance, and are shrunk by the share of their size that chance would give.
    """
    centred = rows - rows.mean(axis=0)
    slopes = features.T @ centred
    freedom = max(len(rows) - len(slopes) - 1, 1)
    covariance = (centred.T @ centred - slopes.T @ slopes + _PRIOR_SCATTER * np.eye(rows.shape[1])) / freedom
    root = np.linalg.cholesky(covariance)
    scores = np.linalg.solve(root, slopes.T).T
    strengths, directions = np.linalg.eigh(scores.T @ scores / len(scores))
    chance = (1 + (scores.shape[1] / len(scores)) ** 0.5) ** 2  # the largest strength that noise gives
    kept = np.clip(1 - chance / np.maximum(strengths, 1e-9), 0.1, 1)
    drawn = (scores @ directions * kept + np.sqrt(kept) * rng.standard_normal(scores.shape)) @ directions.T
    return features @ (drawn @ root.T).astype(np.float32)


def _drawn_prior(rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """A mean and a precision matrix from their normal-Wishart posterior, by Bartlett's decomposition."""
    count, width = rows.shape
    rows = rows.astype(float)
    mean = rows.sum(axis=0) / (count + _PRIOR_ROWS)
    scatter = _PRIOR_SCATTER * np.eye(width) + rows.T @ rows - (count + _PRIOR_ROWS) * np.outer(mean, mean)
    triangle = np.tril(rng.standard_normal((width, width)), -1)
    np.fill_diagonal(triangle, np.sqrt(rng.chisquare(count + width - np.arange(width))))
    root = np.linalg.solve(np.linalg.cholesky(scatter).T, triangle)
    mean += np.linalg.solve(root.T, rng.standard_normal(width)) / (count + _PRIOR_ROWS) ** 0.5
    return mean.astype(np.float32), root @ root.T
