"""The strongest patterns along each axis."""

from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.report.subject import Subject
from rankfill.report.views import window

SHOWN = 3

_SLICES = 300
_CELLS = 60_000


class Patterns(NamedTuple):
    axis: int
    slices: Array
    vectors: Array  # a row for each of the slices, and the strongest column first
    shares: Array | None = None  # of the variance, where the vectors are orthogonal


def of_factors(subject: Subject, matrices: list[Array]) -> list[Patterns]:
    """The first components of a matrix or CP model."""
    slices = [_slices(subject, axis) for axis in range(len(matrices))]
    return [Patterns(axis, at, matrices[axis][at, :SHOWN]) for axis, at in enumerate(slices) if len(at) > 1]


def directions(subject: Subject) -> list[Patterns]:
    """The leading singular vectors of a sample of each axis's fibres, once filled."""
    found, cells, rng = [], subject.sample.coords, np.random.default_rng(0)
    for axis in range(len(subject.shape)):
        if len(slices := _slices(subject, axis)) < 2:
            continue
        fibres = np.unique(np.delete(cells[rng.permutation(len(cells))[:20_000]], axis, axis=1), axis=0)
        fibres = rng.permutation(fibres)[: _CELLS // len(slices)]
        coords = np.insert(np.tile(fibres, (len(slices), 1)), axis, slices.repeat(len(fibres)), axis=1)
        vectors, sizes, _ = np.linalg.svd(_scaled(subject, coords).reshape(len(slices), -1), full_matrices=False)
        if kept := min(SHOWN, int(np.count_nonzero(sizes > 1e-5 * sizes[0]))):
            vectors = vectors[:, :kept] * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(len(sizes))])[:kept]
            found.append(Patterns(axis, slices, vectors, sizes[:kept] ** 2 / (sizes @ sizes)))
    return found


def _scaled(subject: Subject, coords: Array) -> Array:
    return np.nan_to_num(subject.scale.forward(subject.filling.mean(coords, anywhere=True), coords))


def _slices(subject: Subject, axis: int) -> Array:
    slices = window(subject, axis, _SLICES, subject.sample.coords)
    return slices if axis in subject.ordered else slices[subject.counts[axis][slices] > 0]
