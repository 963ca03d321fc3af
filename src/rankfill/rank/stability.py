"""Whether a model's components mean anything: do other cells give the same ones, and do they act one by one?"""

from functools import reduce

import numpy as np
from scipy.optimize import linear_sum_assignment

from rankfill.compute.arrays import Array, left_vectors, mode_products, unfold, unit_columns
from rankfill.models import Family, Model
from rankfill.models.tt import Train
from rankfill.models.tucker import Tucker
from rankfill.observations.base import Observed

_LARGEST_CORE = 1 << 20


def agreement(family: Family, one: Model, other: Model) -> float:
    """From 0 to 1, for the component on which two models agree least.

    CP's components are unique, so they are paired, and scored by the product over the modes of Tucker's congruence.
    Other models fix only subspaces, and are scored by the cosine of the largest angle between those.
    """
    if family.can_diverge:
        pairs = zip(one.blocks, other.blocks, strict=True)
        congruence = reduce(np.multiply, [unit_columns(a)[1].T @ unit_columns(b)[1] for a, b in pairs])
        return max(float(congruence[linear_sum_assignment(congruence, maximize=True)].min()), 0.0)
    if isinstance(one, Train) and isinstance(other, Train):
        return _train_agreement(one, other)
    pairs = zip(one.blocks, other.blocks, strict=True)
    return min(_least_cosine(left_vectors(a).T @ left_vectors(b)) for a, b in pairs)


def _train_agreement(one: Train, other: Train) -> float:
    """The subspaces are those that the cars after each bond span, which are orthonormal in the canonical form."""
    overlap = np.ones((1, 1))
    cosines = []
    for a, b in zip(one.canonical().cars[:0:-1], other.canonical().cars[:0:-1], strict=True):
        overlap = unfold(a @ overlap, 0) @ unfold(b, 0).T
        cosines.append(_least_cosine(overlap))
    return min(cosines)


def _least_cosine(overlap: Array) -> float:
    return min(float(np.linalg.svdvals(overlap).min()), 1.0)


def core_consistency(model: Model, data: Observed) -> float:
    """Bro and Kiers's (2003) diagnostic for a CP model of the data over its scale: 1 - |G - I|^2 / rank.

    G is the best Tucker core for the model's blocks, and I the diagonal one that CP assumes. With gaps, G takes the
    step that is best if they are uniform. The result is NaN if G would be too large.
    """
    rank, order = model.blocks[0].shape[1], len(model.blocks)
    if rank**order > _LARGEST_CORE:
        return float("nan")
    diagonal = np.zeros((rank,) * order)
    diagonal[(np.arange(rank),) * order] = 1
    norms, units = zip(*map(unit_columns, model.blocks), strict=True)
    even = np.prod(norms, axis=0) ** (1 / order)
    bases, triangles = zip(*(np.linalg.qr(unit * even) for unit in units), strict=True)
    own = Tucker(bases, mode_products(diagonal, triangles))
    best = own.core + data.project(own.blocks, own.core) / data.density
    core = mode_products(best, [np.linalg.pinv(triangle) for triangle in triangles])
    return 1 - float(np.sum((core - diagonal) ** 2)) / rank
