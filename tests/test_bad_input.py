"""Each error names the argument or the cell."""

import numpy as np
import pytest
import scipy.sparse

from rankfill import Entries, complete, fit

TABLE, CUBE = np.arange(12.0).reshape(3, 4), np.ones((3, 4, 5))


def with_cell(value):
    return np.where(TABLE == 6, value, TABLE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: complete(np.full((3, 3), np.nan)), "Nothing is observed"),
        (lambda: complete(np.zeros((0, 3))), "Nothing is observed"),
        (lambda: complete(Entries([], [], (3, 3))), "Nothing is observed"),
        (lambda: complete(TABLE, weights=0), "Nothing is observed"),
        (lambda: complete(np.ones(())), "at least two axes"),
        (lambda: complete(TABLE + 1j), "data must hold real numbers"),
        (lambda: complete([["a", "b"]]), "data must hold real numbers"),
        (lambda: complete(np.full((2, 2), 2**53 + 1)), r"beyond 2\*\*53"),
        (lambda: complete(with_cell(np.inf)), r"infinite at the cell \(1, 2\)"),
        (lambda: complete(Entries([[0, 0], [2, 1]], [1, -np.inf], (3, 3))), r"infinite at the cell \(2, 1\)"),
        (lambda: complete(TABLE, weights=with_cell(-1)), r"weights is -1.0 at the cell \(1, 2\)"),
        (lambda: complete(TABLE, weights=with_cell(np.nan)), r"weights is nan at the cell \(1, 2\)"),
        (lambda: complete(TABLE, weights=np.ones(5)), "weights must broadcast"),
        (lambda: complete(TABLE, seed=-1), "seed must be"),
        (lambda: complete(TABLE, max_rank=0), "max_rank must be"),
        (lambda: complete(TABLE, rank=9), "use at most 3"),
        (lambda: complete(scipy.sparse.coo_array(([1, 2], ([1, 1], [0, 0])), (2, 2))), r"\(1, 0\) twice"),
        (lambda: Entries([[0, 1], [1, 1], [0, 1]], [1, 2, 3], (2, 2)), r"\(0, 1\) twice, in rows 0 and 2"),
        (lambda: Entries([[0, 1], [2, 1]], [1, 2], (2, 2)), r"Row 1 of coords, \(2, 1\), lies outside"),
        (lambda: Entries([[0, -1]], [1], (2, 2)), "lies outside"),
        (lambda: Entries([[0.5, 1]], [1], (2, 2)), "coords must hold integers"),
        (lambda: Entries([[0, 1]], [1, 2], (2, 2)), "values must hold one number"),
        (lambda: Entries([[0, 1]], [1], (2, 10**12)), "longer than the limit"),
        (lambda: fit(TABLE, "svd", 1), "model must be one of"),
        (lambda: fit(TABLE, "matrix", 4), "use at most 3"),
        (lambda: fit(TABLE, "matrix", 0), "rank must be"),
        (lambda: fit(TABLE, "matrix", 1.5), "rank must be"),
        (lambda: fit(CUBE, "matrix", 1), "needs two axes"),
        (lambda: fit(CUBE, "tucker", (1, 2, 3)), r"nearest possible is \(1, 2, 2\)"),
        (lambda: fit(CUBE, "tucker", (2, 2)), "3 positive integers"),
        (lambda: fit(CUBE, "tucker", 1, split=3), "split=3"),
        (lambda: fit(CUBE, "tt", (4, 2)), r"nearest possible is \(3, 2\)"),
        (lambda: fit(CUBE, "cp", 1, split=1), "belongs to model='tucker'"),
        (lambda: fit(TABLE, "multiview", 1), "views must be"),
        (lambda: fit(TABLE, "multiview", 1, views=(2, 3)), "must add up"),
        (lambda: fit(TABLE, "multiview", (1, 1, 3), views=(2, 2)), "joint rank must lie"),
        (lambda: fit(TABLE, "matrix", 2).predict([[3, 0]]), "lies outside"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
