"""A sheet of typed cells as a table of labels and numbers."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.files.base import Request, counted
from rankfill.files.delimited import TextSheet
from rankfill.files.labels import merge_spellings
from rankfill.files.numbers import Column, ColumnError, Numbers, decimal_mark, gap_words, holds_codes, holds_numbers
from rankfill.files.patch import NewRows, Patch
from rankfill.files.records import find_records
from rankfill.files.roles import Roles
from rankfill.files.sheet import Sheet, Spelling, has_content
from rankfill.files.tabular import TableFile

_NAMED_LINES = 5


class TypedTable(TableFile):
    def __init__(self, sheet: Sheet, request: Request) -> None:
        self._sheet = sheet
        self._most_rows = sheet.most_rows
        roles = Roles.of([name.strip() for name in sheet.header], request)
        self._header = roles.names
        gaps = {k: gap_words(request, roles.names[k]) for k in (*roles.named, *roles.free)}
        found = [k for k in roles.free if k in roles.known or holds_numbers(roles.names[k], sheet.columns[k], gaps[k])]
        if not (roles.named or found):
            raise ValueError(
                f"The table has no column of numbers. Its header seems to be {sheet.header[:20]}, and its separator "
                "must be a comma, semicolon, tab, bar or space."
            )
        deciding = roles.named if roles.keys and roles.named else [*roles.named, *found]
        self._records = find_records(sheet, roles.keys, {k: gaps[k] for k in deciding})
        self._words = [words.take(self._records) for words in sheet.columns]
        found = [k for k in found if k in roles.known or not holds_codes(self._words[k], gaps[k])]
        notes = [*sheet.notes, *self._remarks(request)]
        self._numbers, self._decimal = self._read_numbers(roles.named, found, request, notes)
        columns: dict[int, Any] = {}
        for k, words in enumerate(self._words):
            if k in self._numbers:
                columns[k] = self._numbers[k].values
            elif k in roles.keys and not request.exact_labels:
                columns[k] = self._merged_labels(k, notes)
            else:
                columns[k] = words.labels()
        frame = pd.DataFrame(columns, copy=False).set_axis(roles.names, axis=1)
        super().__init__(frame, sheet.lines[self._records], roles, request, notes)
        for side in ("below", "above"):
            self._limit(side, [getattr(self._numbers[k], side) for k in self._opened_columns])
        flagged = sum(self._numbers[k].flagged for k in self._opened_columns)
        if flagged:
            self.notes.append(f"Read {counted(flagged, 'number')} with a flag, such as p, as numbers")

    def _place(self, column: int, row: int) -> str:
        return f"Line {self._sheet.lines[self._records[row]]}, column {self._header[column]!r}"

    def _read_numbers(
        self, named: Sequence[int], found: Sequence[int], request: Request, notes: list[str]
    ) -> tuple[dict[int, Column], str]:
        """A column that would only help to fill the named ones is left out if it cannot be read."""
        readers = {
            k: Numbers(self._words[k], self._header[k], request, partial(self._place, k)) for k in (*named, *found)
        }
        while True:
            try:
                mark = decimal_mark(readers, self._sheet.separator, request)
                return {k: _column(k, numbers, mark) for k, numbers in readers.items()}, mark
            except ColumnError as error:
                if not named or error.column in named:
                    raise
                del readers[error.column]
                notes.append(f"Did not use {self._header[error.column]!r}. {error}")

    def _merged_labels(self, column: int, notes: list[str]) -> "pd.Categorical":
        words = self._words[column]
        if len(words.forms) == 1:  # they differ only in their digits
            return words.labels()
        names, example = merge_spellings(words.texts, lambda k: self._place(column, int(np.argmax(words.codes == k))))
        if example:
            notes.append("Read {!r} as {!r}, and so on; --exact-labels keeps them apart".format(*example))
        return words.labels(names)

    def _remarks(self, request: Request) -> Iterator[str]:
        sheet = self._sheet
        if request.header is None and not (request.index or request.value) and sheet.header_line != 1:
            found = f"line {sheet.header_line} as the header" if sheet.header_line else "no line as a header"
            yield f"Read {found}; --header names another"
        others = np.delete(np.arange(len(sheet.lines)), self._records)
        is_note = np.any([words.take(others).where(has_content) for words in sheet.columns], axis=0)
        lines = sheet.lines[others[is_note]]
        if len(lines):
            more = f" and {len(lines) - _NAMED_LINES:,} more" if len(lines) > _NAMED_LINES else ""
            yield f"Passed through as notes: line {', '.join(map(str, lines[:_NAMED_LINES]))}{more}"

    def _locked(self, column: int) -> Array:
        return np.isin(self._records, self._sheet.locked.get(column, ()))

    def _as_numbers(self, column: int) -> Array:
        numbers = Numbers(self._words[column], "", Request(), str)
        return numbers.read(self._decimal)[self._words[column].codes]

    def _tidy(self, fills: Array, column: int) -> Array:
        return super()._tidy(self._numbers[column].digits.rounded(fills), column)

    def _save(self, patch: Patch, path: Path) -> None:
        cells = {column: (self._records[rows], values) for column, (rows, values) in patch.cells.items()}
        units = {column: self._numbers[own].unit for column, own in self._origins.items()}
        in_sheet = Patch(patch.names, cells, map(self._in_sheet, patch.rows))
        self._sheet.write(in_sheet, int(self._records[-1]), Spelling(self._decimal, units), path)

    def _in_sheet(self, batch: NewRows) -> NewRows:
        rows = np.append(self._records, -1)
        return batch._replace(copies={column: rows[records] for column, records in batch.copies.items()})


def open_text(path: Path, request: Request) -> TypedTable:
    return TypedTable(TextSheet(path, request), request)


def _column(k: int, numbers: Numbers, mark: str) -> Column:
    try:
        return numbers.column(mark)
    except ValueError as error:
        raise ColumnError(k, error) from None
