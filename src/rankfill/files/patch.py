"""What filling changes in a table. Columns are given by position, and NaN is an empty cell."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rankfill.compute.arrays import Array


class NewRows(NamedTuple):
    size: int
    numbers: Mapping[int, Array]
    copies: Mapping[int, Array]  # for a column, the table's row whose cell each new row repeats, or -1
    labels: Mapping[int, Array]  # for a key, those of the rows that have no cell to repeat


class Patch(NamedTuple):
    names: list[str]  # of further columns
    cells: Mapping[int, tuple[Array, Array]]  # for each column, rows and their new values
    rows: Iterable[NewRows]  # in batches
