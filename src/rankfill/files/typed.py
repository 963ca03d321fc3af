"""A sheet of typed cells as a table of labels and numbers."""

from pathlib import Path

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.files.base import Request
from rankfill.files.delimited import TextSheet
from rankfill.files.labels import merge_spellings
from rankfill.files.numbers import gap_words, holds_numbers, read_numbers, rounded
from rankfill.files.records import find_records
from rankfill.files.sheet import Patch, Sheet, Spelling
from rankfill.files.tabular import TableFile, added_by_us


class TypedTable(TableFile):
    def __init__(self, sheet: Sheet, request: Request) -> None:
        self._sheet, self._most_rows = sheet, sheet.most_rows
        recipe = request.fitted.recipe if request.fitted else {}
        keys = list(map(sheet.column, recipe["keys"] if recipe.get("long") else request.index))
        if len({*keys, *(values := list(map(sheet.column, request.value)))}) < len(keys) + len(values):
            raise ValueError("--index and --value must name different columns.")
        names, gaps = [name.strip() for name in sheet.header], gap_words(request)
        for k, name in zip(keys, recipe.get("keys", ()), strict=False):
            names[k] = name  # in the fitted data's letter case
        labels = {*added_by_us(names), *recipe.get("passed", ()), *recipe.get("keys", ())}
        values = values or [
            k
            for k, name in enumerate(names)
            if k not in keys
            and name not in labels
            and (
                name in recipe.get("values", ()) or holds_numbers(name, (r[k] for r in sheet.rows if k < len(r)), gaps)
            )
        ]
        if not values:
            raise ValueError(
                f"The table has no column of numbers. Its header seems to be {sheet.header[:20]}, and its separator "
                "must be a comma, semicolon, tab, bar or space."
            )
        self._records = np.array(find_records(sheet, keys, values, gaps))
        rows = [sheet.rows[n] for n in self._records.tolist()]
        lines = [sheet.lines[n] for n in self._records.tolist()]
        texts = {k: [row[k] if k < len(row) else "" for row in rows] for k in range(len(names))}

        def place(column: int, row: int) -> str:
            return f"Line {lines[row]}, column {names[column]!r}"

        notes = [*sheet.notes, *self._remarks(request)]
        for k in () if request.exact_labels else keys:
            texts[k], example = merge_spellings(texts[k], lambda row, k=k: place(k, row))  # type: ignore[misc]
            if example:
                notes.append("Read {!r} as {!r}, and so on; --exact-labels keeps them apart".format(*example))
        self._numbers, self._decimal = read_numbers({k: texts[k] for k in values}, place, sheet.separator, request)
        columns = {
            k: self._numbers[k].values
            if k in self._numbers
            else pd.array(column if k in keys else [text.strip() or None for text in column], "string")
            for k, column in texts.items()
        }
        frame = pd.DataFrame(columns).set_axis(names, axis=1)
        super().__init__(
            frame,
            lines,
            [names[k] for k in keys],
            [sheet.header[k].strip() for k in values if request.value],
            request,
            notes,
        )
        for side in ("below", "above"):
            self._limit(side, [getattr(self._numbers[k], side) for k in self._places])

    def _remarks(self, request: Request) -> list[str]:
        sheet, notes = self._sheet, []
        if request.header is None and not (request.index or request.value) and sheet.header_line != 1:
            found = f"line {sheet.header_line} as the header" if sheet.header_line else "no line as a header"
            notes.append(f"Read {found}; --header names another")
        records = set(self._records.tolist())
        if passed := [
            sheet.lines[n]
            for n, row in enumerate(sheet.rows)
            if n not in records and any(map(str.isalnum, "".join(row)))
        ]:
            more = f" and {len(passed) - 5:,} more" if len(passed) > 5 else ""
            notes.append(f"Passed through as notes: line {', '.join(map(str, passed[:5]))}{more}")
        return notes

    def _tidy(self, fills: Array, column: int) -> Array:
        return rounded(fills, self._numbers[column].digits)

    def _save(self, patch: Patch, path: Path) -> None:
        cells = {column: (self._records[rows], values) for column, (rows, values) in patch.cells.items()}
        units = {column: self._numbers[own].unit for column, own in self._origins.items()}
        self._sheet.write(patch._replace(cells=cells), int(self._records[-1]), Spelling(self._decimal, units), path)


def open_text(path: Path, request: Request) -> TypedTable:
    return TypedTable(TextSheet(path, request), request)
