"""Small pieces of dense linear algebra."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rankfill.compute.devices import cast, namespace, on_host, operand
from rankfill.compute.threads import spans

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[slice, ...]

_NARROW = 12


def unfold(array: Array, mode: int) -> Array:
    """The matrix with one row for each slice along `mode`."""
    xp, size = namespace(array), array.shape[mode]
    if mode == array.ndim - 1:
        return xp.reshape(array, (-1, size)).T
    return xp.reshape(xp.permute_dims(array, (mode, *range(mode), *range(mode + 1, array.ndim))), (size, -1))


def mode_product(array: Array, matrix: Array, mode: int) -> Array:
    """Multiply every fibre along `mode` by `matrix`."""
    before, size, after = array.shape[:mode], array.shape[mode], array.shape[mode + 1 :]
    xp, matrix, rows = namespace(array), operand(matrix, array), matrix.shape[0]
    fibres = xp.reshape(array, (-1, size, prod(after)))
    if prod(after) < _NARROW and (prod(after) == 1 or size > _NARROW):  # BLAS is slow on many narrow matrices
        flat = xp.reshape(xp.matrix_transpose(fibres), (-1, size))  # the arrays of CuPy 13 have no .mT
        product = xp.matrix_transpose(xp.reshape(flat @ matrix.T, (prod(before), prod(after), rows)))
    else:
        product = matrix @ fibres
    return xp.reshape(product, (*before, rows, *after))


def mode_products(array: Array, matrices: Sequence[Array]) -> Array:
    """One product for each mode, ordered to keep the array small for as long as possible."""
    for mode in sorted(range(array.ndim), key=lambda n: matrices[n].shape[0] / matrices[n].shape[1]):
        array = mode_product(array, matrices[mode], mode)
    return array


def margins(array: Array) -> list[Array]:
    """The sum of each slice along each mode, in float32."""
    xp, rest, sums = namespace(array), cast(array, np.float32), []
    for size in array.shape:
        flat = xp.reshape(rest, (size, -1))
        sums.append(on_host(flat @ xp.ones(flat.shape[1], dtype=flat.dtype, device=flat.device)))
        rest = xp.ones(size, dtype=flat.dtype, device=flat.device) @ flat
    return sums


def orthonormal(matrix: Array) -> tuple[Array, Array]:
    """A QR decomposition. Tall matrices go by two Cholesky steps where they can, which is many times quicker."""
    if matrix.shape[0] > 500 + 2 * matrix.shape[1]:
        with suppress(np.linalg.LinAlgError):
            first = np.linalg.cholesky(matrix.T @ matrix, upper=True)
            rough = matrix @ np.linalg.inv(first)
            gram = rough.T @ rough
            if np.linalg.norm(gram - np.eye(len(gram))) < 1e-3:
                second = np.linalg.cholesky(gram, upper=True)
                return rough @ np.linalg.inv(second), second @ first
    return np.linalg.qr(matrix)


def left_vectors(matrix: Array) -> Array:
    """The left singular vectors, without the cost of the right ones."""
    if matrix.shape[1] > matrix.shape[0]:
        matrix = np.asarray(np.linalg.qr(matrix.T, mode="r")).T
    return np.linalg.svd(matrix, full_matrices=False)[0]


def narrowed(values: Array, dtype: DTypeLike) -> Array:
    """`values` in a dtype of floats. Half precision ends at 65504, which a fill can well pass."""
    return cast(namespace(values).clip(values, -65504, 65504) if np.dtype(dtype).itemsize == 2 else values, dtype)


def unit_columns(matrix: Array) -> tuple[Array, Array]:
    """The columns' norms, and the columns over them. A column of zeros becomes a constant one."""
    norms = np.linalg.norm(matrix, axis=0)
    return norms, np.where(norms > 0, matrix / np.where(norms > 0, norms, 1), len(matrix) ** -0.5)


def nonnegative_basis(matrix: Array) -> Array:
    """Columns with no negative item that span nearly the same space, if any do.

    The successive projections of Araujo and others (2001) find rows of which the rest are nearly positive mixtures.
    The columns are the shares in those mixtures, each lifted along the columns' sum until few are negative.
    """
    basis = orthonormal(matrix)[0]
    rest, corners = basis.copy(), []
    for _ in range(basis.shape[1]):
        squares = np.einsum("ij,ij->i", rest, rest)
        corners.append(int(squares.argmax()))
        rest -= np.outer(rest @ rest[corners[-1]], rest[corners[-1]] / squares.max())
    shares = basis @ np.linalg.pinv(basis[corners])
    total = np.maximum(shares.sum(axis=1, keepdims=True), 0)
    lift = np.quantile(-shares / (total + 0.1 * total.mean()), 0.9, axis=0)
    return np.maximum(shares + np.maximum(lift, 0) * total, 0)


def column_signs(matrix: Array) -> Array:
    """The signs that make each column's largest item positive."""
    largest = matrix[np.abs(matrix).argmax(axis=0), np.arange(matrix.shape[1])]
    return np.where(largest < 0, -1, 1).astype(matrix.dtype)


def tiles(shape: Shape, cells: int, fixed: dict[int, slice] | None = None) -> list[Box]:
    """Cover a grid with boxes of about `cells` cells, long in the last axes, where memory is contiguous.

    The axes in `fixed` take the given span in every box, and do not count towards `cells`.
    """
    boxes: list[Box] = [()]
    for axis in reversed(range(len(shape))):
        if fixed and axis in fixed:
            cuts = [fixed[axis]]
        else:
            cuts = spans(0, shape[axis], cells)
            cells //= shape[axis]
        boxes = [(cut, *box) for cut in cuts for box in boxes]
    return boxes
