"""How a table's rows and columns lie in an array. DataFrames and all tabular files share it."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array, Shape
from rankfill.compute.memory import require_memory
from rankfill.containers.axes import Axis
from rankfill.containers.dates import are_compact_times, is_time_of_day
from rankfill.observations.entries import first_repeat

MOST_ROWS = 50_000_000

_MOST_CANDIDATES = 12
_LABEL_WORD = re.compile(
    r"(?i:(.*[ _.])?(id|code|no\.|nr|key)|index|row|unnamed: \d+|year|quarter|month|week|day|hour|date|time(stamp)?"
    r"|step|station|site|zip|fips|#|)|.*[a-z](Id|ID)"
)


@dataclass(frozen=True, eq=False)
class Layout:
    """Key columns give the first axes, and the value columns the last, unless one of them lies on a grid of keys."""

    keys: list[Axis]
    across: Axis
    long: bool  # whether absent rows come back

    @property
    def axes(self) -> list[Axis]:
        return self.keys if len(self.across) == 1 < len(self.keys) else [*self.keys, self.across]

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.axes))

    @property
    def rows(self) -> Array:
        """Each row's place on the keys' axes."""
        return np.column_stack([axis.codes for axis in self.keys])

    @property
    def absent_count(self) -> int:
        return prod(map(len, self.keys)) - len(self.keys[0].codes)

    def require_room(self, remedy: str, most: int = MOST_ROWS) -> None:
        if self.long and (size := prod(map(len, self.keys))) > most:
            raise ValueError(
                f"With its absent rows the table would have {size:,} rows, and the limit is {most:,}. {remedy}"
            )

    def absent(self) -> Array:
        """The places of the rows that a long table lacks."""
        if not self.long:
            return self.rows[:0]
        self.require_room("Ask for the cells that you need with predict(coords).")
        lacking = np.ones(tuple(map(len, self.keys)), bool)
        lacking[*self.rows.T] = False
        return np.argwhere(lacking)

    def carrier(self, column: "pd.Series[Any]") -> Callable[[Array], Array]:
        """For a column that is fixed for a label, such as a country's name: which row has its cell for a new row.

        The function takes the new rows' places, and gives -1 where no row has it.
        """
        tables = {}
        with suppress(TypeError):  # lists and the like cannot be compared
            codes = pd.factorize(column)[0]
            if codes.min() == codes.max():
                return lambda rows: np.zeros(len(rows), int)
            for n, axis in enumerate(self.keys):
                firsts = axis.first_rows(len(codes))
                labels_repeat = len(codes) >= 2 * np.count_nonzero(firsts >= 0)
                if labels_repeat and (codes == codes[firsts[axis.codes[: len(codes)]]]).all():
                    tables[n] = firsts
        return partial(_carried, tables)

    def cells(self, rows: Array) -> Array:
        """The coordinates of these rows' values, row after row."""
        if len(self.axes) == len(self.keys):
            return rows
        return np.column_stack([rows.repeat(len(self.across.codes), axis=0), np.tile(self.across.codes, len(rows))])

    def take(self, array: Array, rows: Array) -> Array:
        """These rows of the table, from an array."""
        return array.reshape(*map(len, self.keys), -1)[*rows.T][:, self.across.codes]

    def spread(self, values: Array) -> Array:
        """The table's values in an array, with NaN where it has none."""
        require_memory(prod(self.shape) * values.itemsize, f"An array of shape {self.shape}")
        array = np.full((*map(len, self.keys), len(self.across)), np.nan, values.dtype)
        array[*self.rows.T[..., None], self.across.codes] = values
        return array.reshape(self.shape)


def _carried(tables: dict[int, Array], rows: Array) -> Array:
    return np.max([np.full(len(rows), -1), *(firsts[rows[:, n]] for n, firsts in tables.items())], axis=0)


def repeated_rows(keys: Sequence[Axis]) -> tuple[int, int] | None:
    return first_repeat(np.column_stack([axis.codes for axis in keys]), tuple(map(len, keys)))


def with_one_time_axis(keys: Sequence[Axis]) -> list[Axis]:
    """A date and a time of day as one axis, so that midnight is next to the hour before it."""
    clocks = [axis for axis in keys if axis.dated and is_time_of_day(axis.labels)]
    days = [axis for axis in keys if axis.dated and axis not in clocks]
    if len(clocks) != 1 or len(days) != 1:
        return list(keys)
    [day], [clock] = days, clocks
    pairs, codes = np.unique(day.codes * len(clock) + clock.codes, return_inverse=True)
    labels = pd.Index([f"{day.names[k // len(clock)]} {clock.names[k % len(clock)]}" for k in pairs.tolist()])
    joined = Axis(day.name, labels, codes, dated=True, ranked=True)
    return [joined if axis is day else axis for axis in keys if axis is not clock]


def names_a_label(name: str) -> bool:
    return bool(_LABEL_WORD.fullmatch(name.strip()))


def is_identifier(name: str, column: "pd.Series[Any]", is_first: bool) -> bool:
    """Whether a column of numbers only names the rows, as ``id``, ``year`` or a leading count does."""
    if column.dtype.kind in "iu" and not column.hasnans and are_compact_times(pd.Index(column)):
        return True
    if not (names_a_label(name) or is_first) or column.hasnans:
        return False
    if column.dtype.kind == "O":  # a stray word is reported later, with its row
        column = pd.to_numeric(column.astype(object), errors="coerce")
    numbers = column.to_numpy(float)
    if not np.array_equal(numbers, numbers.round()):
        return False
    return names_a_label(name) or (len(numbers) >= 10 and bool((np.diff(numbers) == 1).all()))


def guess_keys(candidates: Sequence[Axis], count: int) -> list[Axis]:
    """The fewest columns of labels that form a mostly full grid, or else one that names each of the `count` rows."""
    candidates = sorted((axis for axis in candidates if not axis.labels.hasnans), key=lambda axis: not axis.dated)
    repeating = [axis for axis in candidates if 1 < len(axis) < count][:_MOST_CANDIDATES]
    for size in (2, 3):
        for keys in combinations(repeating, size):
            if count <= prod(map(len, keys)) <= 2 * count and not repeated_rows(keys):
                return list(keys)
    return [axis for axis in candidates if len(axis) == count][:1]
