"""Compiled loops over cells that are sorted by slice.

Slice `s` holds the cells from ``starts[s]`` up to ``starts[s + 1]``. Empty `weights` stand for ones.
"""

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.simd import kernel, lanes, load, splat, spread, store, total

TILE = 8  # rows of a Gram matrix that are summed together, in registers
BLOCK = 128  # cells whose design rows stay in the first-level cache


@kernel
def count_keys(index: Array, counts: Array) -> None:
    for cell in range(len(index)):
        counts[np.uintp(index[cell, 0])] += 1


@kernel
def scatter(
    first_slice: int,
    starts: Array,
    index: Array,
    values: Array,
    weights: Array,
    places: Array,
    new_index: Array,
    new_values: Array,
    new_weights: Array,
) -> None:
    """Move each cell to the next place of its first coordinate, which it trades for its old slice."""
    kept = index.shape[1] - 1
    for s in range(len(starts) - 1):
        for cell in range(np.uintp(starts[s]), np.uintp(starts[s + 1])):
            key = np.uintp(index[cell, 0])
            place = np.uintp(places[key])
            places[key] += 1
            for column in range(new_index.shape[1]):
                new_index[place, column] = index[cell, column + 1] if column < kept else first_slice + s
            new_values[place] = values[cell]
            if len(weights):
                new_weights[place] = weights[cell]


@kernel
def accumulate(
    starts: Array,
    rows: Array,
    values: Array,
    unit: float,
    weights: Array,
    block: Array,
    scratch: Array,
    gram: Array,
    gradient: Array,
    squares: Array,
) -> None:
    """Add each slice's sums of w r r, w r d and w d d', for design rows d and residuals r.

    Only the upper triangle of `gram` is complete. `scratch` holds `BLOCK` items.
    """
    step, width = lanes(rows), rows.shape[1]
    for s in range(len(starts) - 1):
        for first in range(starts[s], starts[s + 1], BLOCK):
            last = min(first + BLOCK, starts[s + 1])
            square = 0.0
            for cell in range(np.uintp(first), np.uintp(last)):
                products = load(rows, (cell, 0)) * load(block, (s, 0))
                for lane in range(step, width, step):
                    products += load(rows, (cell, lane)) * load(block, (s, lane))
                residual = values[cell] * unit - total(products)
                weighted = residual * weights[cell] if len(weights) else residual
                square += weighted * residual
                scratch[cell - np.uintp(first)] = weighted
            squares[s] += square
            for lane in range(0, width, step):
                summed = load(gradient, (s, lane))
                for cell in range(first, last):
                    summed += spread(scratch, (cell - first,)) * load(rows, (cell, lane))
                store(gradient, (s, lane), summed)
                for top in range(0, min(gram.shape[1], lane + step), TILE):
                    g0 = g1 = g2 = g3 = g4 = g5 = g6 = g7 = splat(rows, 0)
                    for cell in range(first, last):
                        row = load(rows, (cell, lane))
                        if len(weights):
                            row *= splat(rows, weights[cell])
                        g0 += row * spread(rows, (cell, top))
                        g1 += row * spread(rows, (cell, top + 1))
                        g2 += row * spread(rows, (cell, top + 2))
                        g3 += row * spread(rows, (cell, top + 3))
                        g4 += row * spread(rows, (cell, top + 4))
                        g5 += row * spread(rows, (cell, top + 5))
                        g6 += row * spread(rows, (cell, top + 6))
                        g7 += row * spread(rows, (cell, top + 7))
                    for k, part in enumerate((g0, g1, g2, g3, g4, g5, g6, g7)):
                        store(gram, (s, top + k, lane), load(gram, (s, top + k, lane)) + part)


@kernel
def gram_product(
    starts: Array,
    index: Array,
    values: Array,
    unit: float,
    weights: Array,
    vectors: Array,
    product: Array,
    diagonal: Array,
) -> None:
    """Add A A' `vectors` and the diagonal of A A', for the unfolding A along `index`'s first column.

    The cells of a fibre, which differ in that column alone, must be neighbours.
    """
    for s in range(len(starts) - 1):
        first, end = np.uintp(starts[s]), np.uintp(starts[s + 1])
        for after in range(first + np.uintp(1), end + np.uintp(1)):
            same = after < end
            for column in range(1, index.shape[1]):
                same = same and index[after, column] == index[first, column]
            if same:
                continue
            for cell in range(first, after):
                amount = values[cell] * unit * (weights[cell] if len(weights) else 1.0)
                diagonal[np.uintp(index[cell, 0])] += amount * amount
            for lane in range(0, vectors.shape[1], lanes(vectors)):
                fibre = splat(vectors, 0)
                for cell in range(first, after):
                    amount = values[cell] * unit * (weights[cell] if len(weights) else 1.0)
                    fibre += splat(vectors, amount) * load(vectors, (index[cell, 0], lane))
                for cell in range(first, after):
                    amount = values[cell] * unit * (weights[cell] if len(weights) else 1.0)
                    at = (index[cell, 0], lane)
                    store(product, at, load(product, at) + splat(vectors, amount) * fibre)
            first = after


@kernel
def solve(gram: Array, skip: int, ridge: Array, boost: float, right: Array, work: Array, out: Array) -> None:
    """Solve each slice's symmetric system, one slice in each lane, by Gaussian elimination.

    The system is `gram` from row and column `skip` on, with its diagonal times `boost`, plus `ridge`.
    """
    count, width = right.shape
    for first in range(0, count, lanes(work)):
        for lane in range(lanes(work)):
            s = np.uintp(min(first + lane, count - 1))
            for i in range(np.uintp(width)):
                for j in range(i, np.uintp(width)):
                    work[i, j, lane] = gram[s, np.uintp(skip) + i, np.uintp(skip) + j] + ridge[i, j]
                work[i, i, lane] *= boost
                work[i, np.uintp(width), lane] = right[s, i]
        for pivot in range(width):
            inverse = splat(work, 1) / load(work, (pivot, pivot, 0))
            for i in range(pivot + 1, width):
                factor = load(work, (pivot, i, 0)) * inverse
                for j in range(i, width + 1):
                    store(work, (i, j, 0), load(work, (i, j, 0)) - factor * load(work, (pivot, j, 0)))
        for i in range(width - 1, -1, -1):
            rest = load(work, (i, width, 0))
            for j in range(i + 1, width):
                rest -= load(work, (i, j, 0)) * load(work, (j, width, 0))
            store(work, (i, width, 0), rest / load(work, (i, i, 0)))
        for lane in range(min(lanes(work), count - first)):
            for i in range(width):
                out[first + lane, i] = work[i, width, lane]
