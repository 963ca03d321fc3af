"""The stress test: a box of cells on which an exact completion must equal a generic truth, of whatever rank.

Every stress of the completion is one of the truth. The models are closed under linear maps on each mode, so each
slice of the truth, like each of the completion, is annihilated by the stresses' flattenings. A gap whose value then
follows from its slice's known cells is known too. Each threshold below errs towards knowing less.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import ceil, prod

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.models import Family, Model
from rankfill.models.jacobian import Jacobian
from rankfill.rank.exact import parameter_count
from rankfill.rank.numerical import NullSpaces, UndecidedError
from rankfill.rank.pattern import Pattern, in_box, renumbered

_LARGEST_BOX = 2e7
_MOST_FIBRES = 4000
_DENSE_WORK = 2e9  # for a dense decomposition of the Jacobian
_MOST_SOLVES = 60
_OVERSAMPLING = (1.5, 2.5, 4, 8)
_FELT = 1e-11  # a smaller singular value of the Jacobian is rounding
_CLEAR = 1e-4  # a smaller one of the stresses, or of a slice's known cells, is not relied on
_FOLLOWS = 1e-7


def known_boxes(pattern: Pattern, model: Model) -> Iterator[list[Array]]:
    """For ever larger parts of the pattern, the slices of a box in which every cell is known."""
    for slices, coords in _dense_parts(pattern):
        known = np.zeros(tuple(map(len, slices)), bool)
        known[tuple(coords.T)] = True
        with suppress(UndecidedError):
            _grow(pattern.family.keeping(slices), model.take(slices), known, pattern.rng)
        yield [kept[full] for kept, full in zip(slices, _full_box(known), strict=True)]


def _dense_parts(pattern: Pattern) -> Iterator[tuple[list[Array], Array]]:
    """Boxes of the fullest slices, with their cells, at rising ratios of cells to parameters."""
    family, ratios, scale = pattern.family, list(_OVERSAMPLING), 1.0
    while ratios:
        slices = [_fullest(family, mode, counts, scale) for mode, counts in enumerate(pattern.counts)]
        if prod(map(len, slices)) > _LARGEST_BOX:
            return
        inside = in_box(pattern.coords, slices)
        ratio = np.count_nonzero(inside) / family.keeping(slices).reduced().dimension
        if ratio >= ratios[0] or inside.all():
            yield slices, renumbered(pattern.coords[inside], slices)
            ratios = [] if inside.all() else [higher for higher in ratios if higher > ratio]
        scale *= 1.25


def _fullest(family: Family, mode: int, counts: Array, scale: float) -> Array:
    chosen, most = [], ceil(scale * (np.max(family.rank) + 2))
    for part in family.parts(mode):
        order = part.slices.start + np.argsort(-counts[part.slices], kind="stable")
        chosen.append(order[counts[order] > 0][:most])
    return np.sort(np.concatenate(chosen))


def _grow(family: Family, model: Model, known: Array, rng: np.random.Generator) -> None:
    """Mark the cells that follow, mode after mode, until no more do."""
    waiting = modes = sorted(range(known.ndim), key=lambda mode: -known.shape[mode])
    while waiting and not known.all():
        mode, before = waiting[0], np.count_nonzero(known)
        for part in family.parts(mode):
            _grow_slices(Jacobian(family, model, np.argwhere(known)), known, mode, part.slices, rng)
        waiting = waiting[1:] if np.count_nonzero(known) == before else [*(n for n in modes if n != mode), mode]


def _grow_slices(jacobian: Jacobian, known: Array, mode: int, slices: slice, rng: np.random.Generator) -> None:
    view = np.moveaxis(known, mode, 0)[slices]
    fibres = view.any(axis=0)
    local = view[:, fibres]
    if local.all() or local.shape[1] > _MOST_FIBRES:
        return
    # With this many stresses, even a fibre with a single known cell is in several equations.
    count = ceil(2 * local.shape[1] / len(local)) + 2
    gram = np.zeros((local.shape[1],) * 2)
    for stress in _stresses(jacobian, count, rng):
        array = np.zeros(known.shape)
        array[known] = stress
        flat = np.moveaxis(array, mode, 0)[slices][:, fibres]
        gram += flat.T @ flat
    values, vectors = np.linalg.eigh(gram)
    room = vectors[:, values < _CLEAR**2]  # every slice of the truth, and of the completion, is in its span
    for row in local:
        if row.any() and not row.all():
            _, singular, right = np.linalg.svd(room[row], full_matrices=False)
            span = right[singular > _CLEAR]
            row |= np.linalg.norm(room - room @ span.T @ span, axis=1) <= _FOLLOWS * np.linalg.norm(room, axis=1)
    view[:, fibres] = local


def _stresses(jacobian: Jacobian, count: int, rng: np.random.Generator) -> Sequence[Array]:
    cells, parameters = len(jacobian.coords), parameter_count(jacobian.family)
    if cells * parameters * min(cells, parameters) > _DENSE_WORK * max(count / 4, 1):
        spaces = NullSpaces(jacobian, rng)
        return [spaces.stress() for _ in range(count if count <= _MOST_SOLVES else 0)]
    matrix = jacobian.dense()
    left, singular, _ = np.linalg.svd(matrix / (np.linalg.norm(matrix, axis=0) + 1e-300), full_matrices=False)
    image, values = left[:, singular > _FELT], rng.standard_normal((count, cells))
    return list(values - values @ image @ image.T)


def _full_box(known: Array) -> list[Array]:
    """Greedily, the slices of a box with no unknown cell: drop those with the largest share of such cells."""
    slices = [np.arange(size) for size in known.shape]
    while not known.all():
        shares = [1 - known.mean(axis=tuple(n for n in range(known.ndim) if n != mode)) for mode in range(known.ndim)]
        mode = int(np.argmax([share.max() for share in shares]))
        worst = np.argsort(-shares[mode])[: max(np.count_nonzero(shares[mode]) // 20, 1)]
        known, slices[mode] = np.delete(known, worst, mode), np.delete(slices[mode], worst)
    return slices
