"""Statistics of each slice along one axis. With no axis, all cells are one slice."""

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.observations.cells import CellList, Cells


def slice_of(coords: Array, axis: int | None) -> Array:
    return np.zeros(len(coords), np.intp) if axis is None else coords[:, axis]


def slice_shape(shape: Shape, axis: int | None) -> Shape:
    """That of an array with one item for each slice, which broadcasts to the cells."""
    return tuple(size if n == axis else 1 for n, size in enumerate(shape))


def slice_sums(cells: CellList, values: Array | None, axis: int | None) -> Array:
    """With no values, the counts."""
    shape = slice_shape(cells.shape, axis)
    return np.bincount(slice_of(cells.coords, axis), values, max(shape)).reshape(shape)


def slice_means(cells: CellList, values: Array, axis: int | None) -> Array:
    """An empty slice takes the median of the others."""
    counts = slice_sums(cells, None, axis)
    means = slice_sums(cells, values, axis) / np.maximum(counts, 1)
    return np.where(counts > 0, means, np.median(means[counts > 0]))


def slice_quantiles(cells: CellList, values: Array, axis: int | None, levels: list[float]) -> Array:
    """One array for each level. An empty slice takes the median of the others."""
    shape = slice_shape(cells.shape, axis)
    if not len(values):
        return np.ones((len(levels), *shape))
    slices = slice_of(cells.coords, axis).astype(np.min_scalar_type(max(shape)))  # short keys sort by radix
    order = np.argsort(values)
    order = order[np.argsort(slices[order], kind="stable")]
    counts = np.bincount(slices, minlength=max(shape))
    places = counts.cumsum() - counts + np.round(np.outer(levels, counts - 1)).astype(int)
    found = values[order[places % len(values)]].astype(float)
    found[:, counts == 0] = np.median(found[:, counts > 0], axis=1)[:, None]
    return found.reshape(len(levels), *shape)


def slice_ranges(cells: Cells, axis: int | None) -> Array:
    """The lowest and the highest values, of all cells and not of a sample. An empty slice takes those of all."""
    shape = slice_shape(cells.shape, axis)
    lowest = np.full(max(shape), np.inf)
    highest = np.full(max(shape), -np.inf)
    for part in cells.pieces(1 << 20):
        np.minimum.at(lowest, slice_of(part.coords, axis), part.values.astype(float))
        np.maximum.at(highest, slice_of(part.coords, axis), part.values.astype(float))
    is_empty = lowest > highest
    lowest[is_empty] = lowest.min()
    highest[is_empty] = highest.max()
    return np.reshape([lowest, highest], (2, *shape))
