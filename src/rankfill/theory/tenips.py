"""The error bounds of TenIPS. They show a rate, and at practical sizes are too loose to be error bars."""

from collections.abc import Sequence
from math import e, exp, inf, log, prod, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rankfill.compute.arrays import Shape, unfold
from rankfill.models.tucker import TuckerFamily
from rankfill.observations.entries import checked_shape, real_array
from rankfill.propensity.convex import matricised, square_modes


class Bound(NamedTuple):
    """An error is at most `value`, with at least this `probability`, provided that nothing is `unmet`."""

    value: float
    probability: float
    unmet: tuple[str, ...] = ()


def logit_norms(logits: ArrayLike) -> tuple[float, float]:
    """(theta, alpha): the square unfolding's nuclear norm over the root of its size, and the largest magnitude."""
    array = real_array("logits", logits).astype(float)
    matrix = matricised(array, square_modes(checked_shape(array.shape)))
    return float(np.linalg.norm(matrix, "nuc")) / sqrt(array.size), float(np.abs(array).max())


def propensity_bound(shape: Sequence[int], tau: float, *, c1: float) -> Bound:
    """Lemma 2: the mean squared error of ConvexPE's propensities, if tau >= theta and gamma >= alpha.

    `c1` is the universal constant in the probability, which the paper leaves open.
    """
    rows, columns = _square_sides(checked_shape(shape))
    return Bound(4 * e * tau * (rows**-0.5 + columns**-0.5), max(1 - c1 / (rows + columns), 0.0))


def completion_bound(
    tensor: ArrayLike,
    rank: int | Sequence[int],
    *,
    alpha: float,
    epsilon: float,
    tau: float | None = None,
    gamma: float | None = None,
    c1: float | None = None,
) -> Bound:
    """Theorem 5: the relative Frobenius error of TenIPS on the whole `tensor`, for log-odds within +-`alpha`.

    `epsilon` trades the bound against its probability. With `tau`, `gamma` and `c1` the propensities are
    ConvexPE's, and without them the true ones. Two slips of the paper are mended: its factor 12 is 16, and the
    Bernstein variance takes the longer side of each unfolding.
    """
    array = real_array("tensor", tensor).astype(float)
    ranks = TuckerFamily.checked(checked_shape(array.shape), rank).rank
    if not 0 < (norm := float(np.linalg.norm(array))) < inf:
        raise ValueError("tensor must be the whole truth: finite, with no gaps, and not all zero.")
    peak, rarest = float(np.abs(array).max()) / norm, 1 / (1 + exp(alpha))
    distance, failure, unmet = epsilon, 0.0, []
    if tau is not None and gamma is not None and c1 is not None:
        lemma = propensity_bound(array.shape, tau, c1=c1)
        distance += peak * sqrt(array.size * lemma.value) * (1 + exp(gamma)) / rarest
        failure, unmet = 1 - lemma.probability, ["gamma >= alpha"] * (gamma < alpha)
    elif (tau, gamma, c1) != (None, None, None):
        raise ValueError("Give all of tau, gamma and c1 for estimated propensities, or none for the true ones.")
    squared = min(ranks) * distance**2
    for mode, r in enumerate(ranks):
        values = np.append(np.linalg.svdvals(unfold(array, mode)) / norm, 0)
        gap = values[r - 1] ** 2 - values[r] ** 2
        turn = (2 * values[0] + distance) * distance / gap if gap > 1e-14 else inf
        squared += 16 * r * (values[0] * turn) ** 2 + np.sum(values[r:] ** 2)
        sides = array.shape[mode], array.size // array.shape[mode]
        failure += sum(sides) * exp(-(epsilon**2) * rarest / 2 / (max(sides) * peak**2 + epsilon * peak / 3))
    return Bound(sqrt(squared), max(1 - failure, 0.0), tuple(unmet))


def cubical_bound(size: int, order: int, rank: int, *, c: float) -> Bound:
    """Theorem 4: the relative error for equal sizes and equal, true ranks. `c` depends on the condition number."""
    needs = {
        "rank < size": rank < size,
        "size >= rank * order * log(size)": size >= rank * order * log(size),
        "order >= 4": order >= 4,
    }
    return Bound(
        c * order * sqrt(rank * log(size) / size), 1 - 1 / size, tuple(name for name, met in needs.items() if not met)
    )


def _square_sides(shape: Shape) -> tuple[int, int]:
    rows = prod(shape[n] for n in square_modes(shape))
    return rows, prod(shape) // rows
