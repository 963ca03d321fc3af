"""Long tables: a row for each cell, with a column of labels for each axis and one of values."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.threads import spans
from rankfill.files.labels import Axis, merge_spellings, number_labels
from rankfill.files.numbers import GAP_WORDS, Spelling, read_numbers, starts_as_number
from rankfill.files.table import plain_name, read_table
from rankfill.observations.entries import Entries, first_repeat

MOST_ROWS = 50_000_000


class LongFile:
    def __init__(self, path: Path, index: Sequence[str], value: str, spelling: Spelling, exact_labels: bool) -> None:
        table = self._table = read_table(path, [*index, value])
        self._index, self._value = list(map(table.column, index)), table.column(value)
        if len(index) < 2 or len({*self._index, self._value}) <= len(index):
            raise ValueError("--index must name two or more different columns, and --value another.")
        self._records = self._find_records()
        self.notes: list[str] = []
        texts = self._texts(self._value)
        values, self._decimal = read_numbers(texts, self._place(self._value), table.separator, spelling)
        axes = [number_labels(self._texts(column)) for column in self._index]
        if twice := _first_repeat(axes):
            first, second = (table.lines[self._records[k]] for k in twice)
            cell = ", ".join(
                f"{name} {axis.names[axis.codes[twice[0]]]!r}" for name, axis in zip(index, axes, strict=True)
            )
            raise ValueError(
                f"Lines {first} and {second} are both for {cell}. Keep one of them, or add the column that tells "
                "them apart to --index."
            )
        if not exact_labels:
            axes = self._merge_spellings(axes)
        shape = tuple(len(axis.names) for axis in axes)
        if prod(shape) > MOST_ROWS:
            raise ValueError(
                f"With its absent rows the table would have {prod(shape):,} rows, and the limit is {MOST_ROWS:,}. "
                "For chosen cells, use rankfill.complete(...).predict(coords) in Python."
            )
        self.labels = {table.header[column].strip(): axis.names for column, axis in zip(self._index, axes, strict=True)}
        self.data = Entries(np.column_stack([axis.codes for axis in axes]), values, shape)

    def _find_records(self) -> list[int]:
        """The rows that stand for cells. Empty rows, notes, units and repeats of the header only pass through."""
        table, records = self._table, []
        width, columns = len(table.header), [*self._index, self._value]
        doubtful = []
        for number, row in enumerate(table.rows):
            if len(row) != width:
                if "".join(row[width:]).strip() and not row[0].startswith("#"):
                    raise ValueError(
                        f"Line {table.lines[number]} has {len(row)} fields, and the header {width}. "
                        f"Put quotes around any field that holds a {table.separator!r}."
                    )
                row += [""] * (width - len(row))
                doubtful.append(number)
            for column in self._index:
                if not row[column].strip():
                    if starts_as_number(row[self._value]) and "".join(row[1:]).strip():
                        raise ValueError(
                            f"Line {table.lines[number]} has a value but no {table.header[column].strip()!r}. "
                            "Write the label in, or remove the line."
                        )
                    break
            else:
                if row[self._value] != table.header[self._value] or any(row[k] != table.header[k] for k in columns):
                    records.append(number)
        if notes := self._notes_among(records, doubtful):
            records = [number for number in records if number not in notes]
        if not records:
            raise ValueError("Nothing is observed: the table has no rows of data under its header.")
        return records

    def _notes_among(self, records: list[int], ragged: list[int]) -> set[int]:
        """Rows with no number and with labels of their own: units under the header, or a note with a separator."""
        rows = self._table.rows
        units = [n for n in records[:1] if rows[n][self._value].strip().lower() not in GAP_WORDS]
        suspects = {n for n in (*units, *ragged) if not starts_as_number(rows[n][self._value])}
        if not suspects:
            return suspects
        counts = {column: Counter(rows[n][column] for n in records) for column in self._index}
        own = {n: [counts[column][rows[n][column]] == 1 for column in sorted(self._index)] for n in suspects}
        return {n for n in suspects if (all(own[n]) if n in units else own[n][0])}

    def _texts(self, column: int) -> list[str]:
        rows = self._table.rows
        return [rows[number][column] for number in self._records]

    def _place(self, column: int) -> Callable[[int], str]:
        table = self._table
        return lambda k: f"Line {table.lines[self._records[k]]}, column {table.header[column].strip()!r}"

    def _merge_spellings(self, axes: list[Axis]) -> list[Axis]:
        for k, column in enumerate(self._index):
            merged, example = merge_spellings(axes[k], self._place(column))
            if example:
                axes = [*axes[:k], merged, *axes[k + 1 :]]
                if twice := _first_repeat(axes):
                    first, second = (self._table.rows[self._records[at]][column] for at in twice)
                    raise ValueError(
                        f"{self._place(column)(twice[1])}: {second!r} and {first!r} on line "
                        f"{self._table.lines[self._records[twice[0]]]} name the same cell. Keep one of the lines or, "
                        "if the labels differ on purpose, pass --exact-labels."
                    )
                self.notes.append("Read {!r} as {!r}, and so on; --exact-labels keeps them apart".format(*example))
        return axes

    def write(self, filled: Array, file: BinaryIO) -> None:
        self._table.write(self._rows(filled), file)

    def _rows(self, filled: Array) -> Iterator[Sequence[str]]:
        """The file's rows with their gaps filled, and the absent ones after the last of them."""
        table, known = self._table, tuple(self.data.coords.T)
        mark = f"{table.header[self._value].strip()}_filled"
        # A table that was filled before has the column, and its marks are kept.
        added = [] if plain_name(mark) in map(plain_name, table.header) else [mark]
        width, marks = len(table.header), len(table.header) if added else table.column(mark)
        spell = partial(_spell, self._decimal, _digits(self.data.values))
        yield [*table.header, *added]

        # NaN stands for an observed cell, and None for a gap that stays empty.
        gaps, fills = np.isnan(self.data.values), filled[known]
        fills = np.where(np.isnan(fills), np.array(None), np.where(gaps, fills, np.nan)).tolist()
        cells, end = dict(zip(self._records, fills, strict=True)), self._records[-1] + 1
        for number, row in enumerate(table.rows[:end]):
            if number in cells:
                row = row[:width] + ["" if cells[number] is None else "0"] * len(added)
                if (fill := cells[number]) is not None and fill == fill:
                    row[self._value], row[marks] = spell([fill])[0], "1"
            yield row if any(row) else []

        absent = ~np.isnan(filled)
        absent[known] = False
        places, names = np.flatnonzero(absent), [np.array(names, object) for names in self.labels.values()]
        for span in spans(0, len(places), 1 << 16):
            coords = np.unravel_index(places[span], filled.shape)
            columns: list[Iterable[str]] = [repeat("")] * (width + len(added))
            columns[self._value], columns[marks] = spell(filled[coords].tolist()), repeat("1")
            for column, axis_names, at in zip(self._index, names, coords, strict=True):
                columns[column] = axis_names[at].tolist()
            yield from zip(*columns, strict=False)
        yield from (row if any(row) else [] for row in table.rows[end:])


def _first_repeat(axes: list[Axis]) -> tuple[int, int] | None:
    return first_repeat(np.column_stack([axis.codes for axis in axes]), tuple(len(axis.names) for axis in axes))


def _digits(values: Array) -> int:
    """Ten significant digits, and more where the values are large but differ little."""
    spread, size = np.nanmax(values) - np.nanmin(values), np.nanmax(np.abs(values))
    return min(10 + int(np.log10(max(size / spread, 1))), 17) if spread else 17


def _spell(decimal: str, digits: int, values: list[float]) -> list[str]:
    return (f"%.{digits}g " * len(values) % tuple(values)).replace(".", decimal).split()
