"""What held-out cells say of a propensity estimate."""

from math import erfc
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.propensity.chances import bounded_weights, sigmoid
from rankfill.propensity.patterns import Sample

LEVEL = 0.01  # of the test against uniform gaps
_BINS = 10


class Diagnosis(NamedTuple):
    p_value: float
    calibration: Array  # for bins of rising propensity: the predicted and the observed share
    calibration_error: float


def uniformity_test(logits: Array, held: Sample) -> float:
    """A one-sided rank-sum test: do the observed cells get higher propensities than the gaps?"""
    seen = held.signs > 0
    if seen.all() or not seen.any():
        return 1.0
    _, groups, sizes = np.unique(logits, return_inverse=True, return_counts=True)
    ranks = (sizes.cumsum() - sizes / 2)[groups]
    spread = ranks.std() * seen.std() * len(seen) / (len(seen) - 1) ** 0.5
    return erfc((ranks - ranks.mean())[seen].sum() / spread / 2**0.5) / 2 if spread else 1.0


def diagnose(logits: Array, held: Sample, p_value: float) -> Diagnosis:
    """`logits` are on the sample's scale, and the result on the whole array's."""
    if not len(logits):
        return Diagnosis(p_value, np.zeros((0, 2)), float("nan"))
    edges = np.unique(np.quantile(logits, np.arange(1, _BINS) / _BINS, method="lower"))
    bins = np.unique(edges.searchsorted(logits), return_inverse=True)[1]
    # A sampled gap stands for many cells, and an observed cell for itself.
    stands_for = np.where(held.signs > 0, 1, np.exp(-held.shift))
    cells, seen = np.bincount(bins, stands_for), np.bincount(bins, held.signs > 0)
    expected = np.bincount(bins, stands_for * sigmoid(logits + held.shift))
    error = float(np.abs(seen - expected).sum() / expected.sum())
    return Diagnosis(p_value, np.column_stack([expected, seen]) / cells[:, None], error)


def effective_share(chances: Array) -> float:
    """Kish's effective sample size over the number of cells, for the bounded weights of these observed cells."""
    weights = bounded_weights(chances, float(chances.mean()))
    return float(weights.mean() ** 2 / np.mean(weights**2))
