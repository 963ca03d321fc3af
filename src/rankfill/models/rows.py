"""Compiled steps from which the models build design rows for listed cells.

Rows and tables are padded with zeros to whole vectors. `index` has one row of coordinates for each cell.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.simd import empty_rows, kernel, lanes, load, padded, splat, spread, store


class Tables(NamedTuple):
    """Tables from `offsets` on in one array, each read at a column of `index`. With no columns, it has the rows."""

    stacked: Array
    offsets: Array = np.zeros(0, np.int64)
    columns: Array = np.zeros(0, np.int64)


class Lookup:
    """The product, item by item, of one row from each table; a column of `index` says which row."""

    def __init__(self, tables: Sequence[Array], columns: Sequence[int]) -> None:
        self.width = tables[0].shape[1]
        offsets = np.cumsum([0, *map(len, tables[:-1])])
        self.tables = Tables(padded(np.concatenate(tables)), offsets, np.array(columns))

    def __call__(self, index: Array) -> Array:
        rows = empty_rows((len(index), self.width), self.tables.stacked.dtype)
        gather(self.tables, index, 0, len(index), rows)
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


def kronecker_lookup(tables: Sequence[Array], columns: Sequence[int]) -> Callable[[Array], Array]:
    """The Kronecker product of one row from each table."""
    *others, last = (Lookup([table], [column]) for table, column in zip(tables, columns, strict=True))

    def product(index: Array) -> Array:
        rows, width = last(index), last.width
        for lookup in reversed(others):
            rows, width = kronecker(lookup(index), lookup.width, rows, width), lookup.width * width
        return rows

    return product if others else last


@kernel
def gather(tables: Tables, index: Array, first: int, count: int, out: Array) -> None:
    """The rows of `count` cells, from the `first` on."""
    stacked, offsets, columns = tables
    start = np.uintp(first)
    for lane in range(0, out.shape[1], lanes(out)):
        if len(columns) == 0:
            for k in range(np.uintp(count)):
                store(out, (k, lane), load(stacked, (start + k, lane)))
        for table in range(len(columns)):
            offset, column = offsets[table], np.uintp(columns[table])
            for k in range(np.uintp(count)):
                row = load(stacked, (offset + index[start + k, column], lane))
                store(out, (k, lane), row * load(out, (k, lane)) if table else row)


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
