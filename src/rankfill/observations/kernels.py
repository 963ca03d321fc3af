"""Compiled loops over cells that are sorted by slice.

Slice `s` holds the cells from ``starts[s]`` up to ``starts[s + 1]``. Empty `weights` stand for ones.
"""

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.simd import kernel, lanes, load, splat, spread, store, total
from rankfill.models.rows import Tables, gather

TILE = 4  # rows of a Gram matrix that are summed together, in registers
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
    tables: Tables,
    index: Array,
    values: Array,
    unit: float,
    weights: Array,
    block: Array,
    rows: Array,
    scratch: Array,
    gram: Array,
    gradient: Array,
    squares: Array,
) -> None:
    """Add each slice's sums of w r r, w r d and w d d', for design rows d and residuals r.

    Only the lower triangle of `gram` is complete. `rows` and `scratch` have room for `BLOCK` + 1 cells.
    """
    step, width, zero = lanes(rows), rows.shape[1], splat(rows, 0)
    for s in range(len(starts) - 1):
        for first in range(starts[s], starts[s + 1], BLOCK):
            count = min(BLOCK, starts[s + 1] - first)
            gather(tables, index, first, count, rows)
            square = 0.0
            for k in range(count):
                products = load(rows, (k, 0)) * load(block, (s, 0))
                for lane in range(step, width, step):
                    products += load(rows, (k, lane)) * load(block, (s, lane))
                residual = values[np.uintp(first + k)] * unit - total(products)
                if len(weights):
                    root = np.sqrt(weights[np.uintp(first + k)])
                    residual *= root
                    for lane in range(0, width, step):
                        store(rows, (k, lane), load(rows, (k, lane)) * splat(rows, root))
                square += residual * residual
                scratch[np.uintp(k)] = residual
            squares[s] += square
            # Cells go two at a time, to keep the processor's pipelines full; a blank one evens out their number.
            scratch[count] = 0
            for lane in range(0, width, step):
                store(rows, (count, lane), zero)
            for lane in range(0, width, step):
                even, odd = load(gradient, (s, lane)), zero
                for k in range(0, count, 2):
                    even += spread(scratch, (k,)) * load(rows, (k, lane))
                    odd += spread(scratch, (k + 1,)) * load(rows, (k + 1, lane))
                store(gradient, (s, lane), even + odd)
                for top in range(lane, gram.shape[1], TILE):
                    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
                    for k in range(0, count, 2):
                        a, b = load(rows, (k, lane)), load(rows, (k + 1, lane))
                        a0 += a * spread(rows, (k, top))
                        a1 += a * spread(rows, (k, top + 1))
                        a2 += a * spread(rows, (k, top + 2))
                        a3 += a * spread(rows, (k, top + 3))
                        b0 += b * spread(rows, (k + 1, top))
                        b1 += b * spread(rows, (k + 1, top + 1))
                        b2 += b * spread(rows, (k + 1, top + 2))
                        b3 += b * spread(rows, (k + 1, top + 3))
                    for i, part in enumerate((a0 + b0, a1 + b1, a2 + b2, a3 + b3)):
                        store(gram, (s, top + i, lane), load(gram, (s, top + i, lane)) + part)


@kernel
def signals(starts: Array, rows: Array, block: Array, out: Array) -> None:
    """Each cell's design row times its slice's row of `block`."""
    for s in range(len(starts) - 1):
        for cell in range(np.uintp(starts[s]), np.uintp(starts[s + 1])):
            products = splat(rows, 0)
            for lane in range(0, rows.shape[1], lanes(rows)):
                products += load(rows, (cell, lane)) * load(block, (s, lane))
            out[cell] = total(products)


@kernel
def gram_product(
    starts: Array,
    index: Array,
    values: Array,
    unit: float,
    weights: Array,
    vectors: Array,
    amounts: Array,
    product: Array,
    diagonal: Array,
) -> None:
    """Add A A' `vectors` and, unless it is empty, the `diagonal` of A A', for the unfolding A along `index[:, 0]`.

    The cells of a fibre, which differ in that column alone, must be neighbours. `amounts` has room for a fibre.
    """
    one = np.uintp(1)
    for s in range(len(starts) - 1):
        first, end = np.uintp(starts[s]), np.uintp(starts[s + 1])
        while first < end:
            after = end
            for column in range(1, index.shape[1]):
                for cell in range(first + one, after):
                    if index[cell, column] != index[first, column]:
                        after = np.uintp(cell)
                        break
            for cell in range(first, after):
                amounts[cell - first] = values[cell] * unit * (weights[cell] if len(weights) else 1.0)
            if len(diagonal):
                for cell in range(first, after):
                    diagonal[np.uintp(index[cell, 0])] += amounts[cell - first] ** 2
            for lane in range(0, vectors.shape[1], lanes(vectors)):
                fibre = splat(vectors, 0)
                for cell in range(first, after):
                    fibre += spread(amounts, (cell - first,)) * load(vectors, (index[cell, 0], lane))
                for cell in range(first, after):
                    at = (index[cell, 0], lane)
                    store(product, at, load(product, at) + spread(amounts, (cell - first,)) * fibre)
            first = after


@kernel
def solve(
    gram: Array, skip: int, ridge: Array, boost: float, right: Array, kicks: Array, work: Array, out: Array
) -> None:
    """Solve each slice's symmetric system, one slice in each lane, by Gaussian elimination.

    The system is `gram` from row and column `skip` on, with its diagonal times `boost`, plus `ridge`.
    `kicks` may be empty.
    """
    count, width = right.shape
    for first in range(0, count, lanes(work)):
        for lane in range(lanes(work)):
            s = np.uintp(min(first + lane, count - 1))
            for i in range(np.uintp(width)):
                for j in range(i, np.uintp(width)):
                    work[i, j, lane] = gram[s, np.uintp(skip) + j, np.uintp(skip) + i] + ridge[i, j]
                work[i, i, lane] *= boost
                work[i, np.uintp(width), lane] = right[s, i]
        for pivot in range(width):
            inverse = splat(work, 1) / load(work, (pivot, pivot, 0))
            for i in range(pivot + 1, width):
                factor = load(work, (pivot, i, 0)) * inverse
                for j in range(i, width + 1):
                    store(work, (i, j, 0), load(work, (i, j, 0)) - factor * load(work, (pivot, j, 0)))
        for lane in range(min(lanes(work), len(kicks) - first)):
            for i in range(width):
                work[i, width, lane] += np.sqrt(abs(work[i, i, lane])) * kicks[first + lane, i]
        for i in range(width - 1, -1, -1):
            rest = load(work, (i, width, 0))
            for j in range(i + 1, width):
                rest -= load(work, (i, j, 0)) * load(work, (j, width, 0))
            store(work, (i, width, 0), rest / load(work, (i, i, 0)))
        for lane in range(min(lanes(work), count - first)):
            for i in range(width):
                out[first + lane, i] = work[i, width, lane]
