"""Observed cells given as a list."""

from collections.abc import Sequence
from math import prod
from numbers import Real
from operator import ge
from operator import index as as_integer

import numpy as np
from numpy.typing import ArrayLike

from rankfill.compute.arrays import Array, Shape
from rankfill.compute.threads import spans

LONGEST_AXIS = 100_000_000
_CACHED_CELLS = 1 << 15  # passes over the columns of this many cells stay in the cache


class Entries:
    """The observed cells of an array; all its other cells are gaps.

    Parameters
    ----------
    coords : (n, order) integer array
        The position of each cell, counted from 0. No cell may be listed twice.
    values : (n,) array
        Zero is an observation like any other; NaN is a gap.
    shape : tuple of int
        The whole array's shape, which may be far larger than memory.

    The arrays are not copied, and are never changed.
    """

    def __init__(self, coords: ArrayLike, values: ArrayLike, shape: Sequence[int]) -> None:
        self.shape = checked_shape(shape)
        self.coords = checked_coords(coords, self.shape)
        self.values = real_array("values", values)
        if self.values.shape != (len(self.coords),):
            raise ValueError(
                f"values must hold one number for each of the {len(self.coords)} rows of coords; "
                f"its shape is {self.values.shape}."
            )
        if repeat := first_repeat(self.coords, self.shape):
            raise ValueError(
                f"coords lists the cell {cell_name(self.coords[repeat[0]])} twice, in rows {repeat[0]} and "
                f"{repeat[1]}. Average repeated readings, and pass their number as weights."
            )

    def __repr__(self) -> str:
        return f"Entries({len(self.values):,} cells of shape {self.shape})"


def cell_name(position: Sequence[int] | Array) -> str:
    return str(tuple(map(int, position)))


def real_array(name: str, given: ArrayLike) -> Array:
    """An array of real numbers, in which masked items and None are NaN."""
    if isinstance(given, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in given):
        given = np.ma.array(given)
    array = np.asarray(given)
    if array.dtype == object and all(item is None or isinstance(item, Real) for item in array.flat):
        array = array.astype(float)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, with NaN or None for gaps; its dtype is {array.dtype}.")
    return np.where(given.mask, np.nan, array) if isinstance(given, np.ma.MaskedArray) else array


def checked_shape(given: Sequence[int]) -> Shape:
    try:
        shape = tuple(map(as_integer, given))
    except TypeError:
        raise TypeError(f"shape must be a tuple of integers; got {given!r}.") from None
    if len(shape) < 2:
        raise ValueError(f"The data needs at least two axes, but its shape is {shape}. Reshape it into a table.")
    if min(shape) < 1:
        raise ValueError(f"Nothing is observed: the shape {shape} has no cells.")
    if max(shape) > LONGEST_AXIS:
        raise ValueError(
            f"The shape {shape} has an axis longer than the limit of {LONGEST_AXIS:,}. "
            "Number the slices that are in use from 0, for example with numpy.unique(..., return_inverse=True)."
        )
    return shape


def checked_coords(given: ArrayLike, shape: Shape) -> Array:
    coords = np.asarray(given)
    if coords.size == 0:
        return np.zeros((0, len(shape)), np.int64)
    if coords.dtype.kind not in "iu":
        raise TypeError(f"coords must hold integers; its dtype is {coords.dtype}.")
    if coords.ndim != 2 or coords.shape[1] != len(shape):
        raise ValueError(
            f"coords must have one row for each cell and {len(shape)} columns; its shape is {coords.shape}."
        )
    parts = (coords[span] for span in spans(0, len(coords), _CACHED_CELLS))
    if any(part.min() < 0 or any(map(ge, map(np.max, part.T), shape)) for part in parts):
        row = int(((coords < 0) | (coords >= shape)).any(axis=1).argmax())
        raise ValueError(
            f"Row {row} of coords, {cell_name(coords[row])}, lies outside the shape {shape}. "
            "Coordinates count from 0 and cannot be negative."
        )
    return coords


def cell_keys(coords: Array, shape: Shape) -> Array:
    """A number for each cell. Different cells can share one only if the shape has more than 2 ** 64 cells."""
    cells = prod(shape)
    keys: Array = np.zeros(len(coords), np.uint32 if cells < 2**32 else np.uint64)
    for span in spans(0, len(coords), _CACHED_CELLS):
        for size, column in zip(shape, coords[span].T, strict=True):
            keys[span] *= size if cells <= 2**64 else 0x9E3779B97F4A7C15
            keys[span] += column.astype(keys.dtype)
    return keys


def first_repeat(coords: Array, shape: Shape) -> tuple[int, int] | None:
    """The rows of the first cell that is listed twice."""
    keys = cell_keys(coords, shape)
    keys.sort()
    shared = keys[1:][keys[1:] == keys[:-1]]
    if len(shared):
        earlier: dict[bytes, int] = {}
        for row in np.flatnonzero(np.isin(cell_keys(coords, shape), shared)).tolist():
            if (first := earlier.setdefault(coords[row].tobytes(), row)) != row:
                return first, row
    return None
