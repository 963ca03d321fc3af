"""Compiled steps from which the models build design rows for listed cells.

Rows and tables are padded with zeros to whole vectors. `index` has one row of coordinates for each cell.
"""

from collections.abc import Callable, Sequence

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.simd import empty_rows, kernel, lanes, load, padded, splat, spread, store


class Lookup:
    """The product, item by item, of one row from each table; a column of `index` says which row."""

    def __init__(self, tables: Sequence[Array], columns: Sequence[int]) -> None:
        self.width = tables[0].shape[1]
        self.stacked = padded(np.concatenate(tables))
        self.offsets = np.cumsum([0, *map(len, tables[:-1])])
        self.columns = np.array(columns)

    def __call__(self, index: Array) -> Array:
        rows = empty_rows((len(index), self.width), self.stacked.dtype)
        _multiply(self.stacked, self.offsets, self.columns, index, rows)
        return rows


class Transform:
    """Each row times one matrix of a stack; a column of `index` says which, unless there is only one."""

    def __init__(self, matrices: Array, column: int | None) -> None:
        self.matrices, self.column = padded(matrices), -1 if column is None else column

    def __call__(self, rows: Array, index: Array) -> Array:
        products = empty_rows((len(rows), self.matrices.shape[2]), rows.dtype)
        _transform(rows, self.matrices, index, self.column, products)
        return products


def chain(links: Sequence[tuple[Array, int]]) -> Callable[[Array], Array]:
    """The product of one matrix from each stack, picked by a column of `index`. The first ones are rows."""
    (first, column), *others = links
    lookup, transforms = Lookup([first[:, 0]], [column]), [Transform(*link) for link in others]

    def product(index: Array) -> Array:
        rows = lookup(index)
        for transform in transforms:
            rows = transform(rows, index)
        return rows

    return product


def kronecker(left: Array, left_width: int, right: Array, right_width: int) -> Array:
    """The Kronecker product of each pair of rows."""
    rows = empty_rows((len(left), left_width * right_width), left.dtype)
    _kronecker(left, left_width, right, right_width, rows)
    return rows


class KroneckerLookup:
    """The Kronecker product of one row from each table."""

    def __init__(self, tables: Sequence[Array], columns: Sequence[int]) -> None:
        self.lookups = [Lookup([table], [column]) for table, column in zip(tables, columns, strict=True)]

    def __call__(self, index: Array) -> Array:
        rows, width = self.lookups[-1](index), self.lookups[-1].width
        for lookup in reversed(self.lookups[:-1]):
            rows, width = kronecker(lookup(index), lookup.width, rows, width), lookup.width * width
        return rows


@kernel
def _multiply(stacked: Array, offsets: Array, columns: Array, index: Array, out: Array) -> None:
    # The first two tables are taken out of the inner loop, since most arrays have two or three axes.
    count = len(columns)
    first, second = np.uintp(columns[0]), np.uintp(columns[min(1, count - 1)])
    offset = offsets[min(1, count - 1)]
    for lane in range(0, out.shape[1], lanes(out)):
        for cell in range(len(out)):
            product = load(stacked, (index[cell, first], lane))
            if count > 1:
                product *= load(stacked, (offset + index[cell, second], lane))
                for table in range(2, count):
                    product *= load(stacked, (offsets[table] + index[cell, columns[table]], lane))
            store(out, (cell, lane), product)


@kernel
def _transform(rows: Array, matrices: Array, index: Array, column: int, out: Array) -> None:
    for cell in range(len(out)):
        which = index[cell, column] if column >= 0 else 0
        for lane in range(0, out.shape[1], lanes(out)):
            product = splat(out, 0)
            for item in range(matrices.shape[1]):
                product += spread(rows, (cell, item)) * load(matrices, (which, item, lane))
            store(out, (cell, lane), product)


@kernel
def _kronecker(left: Array, left_width: int, right: Array, right_width: int, out: Array) -> None:
    # A store may run past its place with `right`'s zeros, which the next store overwrites.
    for cell in range(len(out)):
        store(out, (cell, out.shape[1] - lanes(out)), splat(out, 0))
        for item in range(left_width):
            factor = spread(left, (cell, item))
            for lane in range(0, right_width, lanes(out)):
                store(out, (cell, item * right_width + lane), factor * load(right, (cell, lane)))
