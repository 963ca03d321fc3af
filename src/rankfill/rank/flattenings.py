"""The ranks that a whole array has, read from the matrices into which it flattens."""

from collections.abc import Sequence
from itertools import combinations, islice
from math import comb

import numpy as np

from rankfill.compute.arrays import Array, unfold
from rankfill.models import Family, Rank
from rankfill.models.multiview import MultiViewFamily
from rankfill.models.tt import TrainFamily
from rankfill.models.tucker import TuckerFamily
from rankfill.propensity.convex import matricised

_MOST_FLATTENINGS = 16
_MOST_SUBSETS = 5000


def flattening_rank(family: Family, array: Array, cut: float) -> Rank:
    """The array's rank in the family's kind of model; for CP, a lower bound. `cut` is relative to the array's norm."""
    array = array / (np.abs(array).max() or 1)  # so that no square overflows
    least = cut * float(np.linalg.norm(array))

    def rank(matrix: Array) -> int:
        return int(np.linalg.matrix_rank(matrix, least)) if matrix.size else 0

    if isinstance(family, MultiViewFamily):
        return (*map(rank, np.hsplit(array, family.views[:1])), rank(array))
    if isinstance(family, TrainFamily):
        return tuple(rank(matricised(array, range(n))) for n in range(1, array.ndim))
    if isinstance(family, TuckerFamily):
        return tuple(rank(unfold(array, n)) for n in range(bool(family.whole), array.ndim))
    choices = (modes for count in range(1, array.ndim // 2 + 1) for modes in combinations(range(array.ndim), count))
    return max(rank(matricised(array, modes)) for modes in islice(choices, 1 if array.ndim == 2 else _MOST_FLATTENINGS))


def meets_kruskal(blocks: Sequence[Array], cut: float) -> bool:
    """Whether Kruskal's condition shows that a CP model has no fewer components than it is written with."""
    norms = [np.linalg.norm(block, axis=0) for block in blocks]
    weights = np.prod(norms, axis=0)
    if weights.min() <= cut**0.5 * weights.max():
        return False
    ranks = [_kruskal_rank(block / norm, cut**0.5) for block, norm in zip(blocks, norms, strict=True)]
    return sum(ranks) >= 2 * len(weights) + len(blocks) - 1


def _kruskal_rank(block: Array, least: float) -> int:
    """A number k for which every k columns are independent."""
    for k in range(min(block.shape), 1, -1):
        if comb(block.shape[1], k) <= _MOST_SUBSETS:
            subsets = block.T[np.array(list(combinations(range(block.shape[1]), k)))]
            if np.linalg.svdvals(subsets).min() > least:
                return k
    return 1
