"""Excel workbooks. One sheet is filled in place, so styles and the other sheets stay."""

from copy import copy
from datetime import datetime
from pathlib import Path
from typing import Any

import openpyxl

from rankfill.containers.axes import listing
from rankfill.files.base import Request, parsing
from rankfill.files.sheet import TOP_LINES, Patch, Sheet, Spelling, find_header, numbered
from rankfill.files.typed import TypedTable

_MOST_COLUMNS = 16_384


class ExcelSheet(Sheet):
    most_rows = 1_048_576 - TOP_LINES

    def __init__(self, path: Path, request: Request) -> None:
        with parsing(path, "an Excel workbook"):
            self._book = openpyxl.load_workbook(path, rich_text=True)
        self._sheet = _chosen(self._book, request.sheet)
        self.notes = [f"Read the sheet {self._sheet.title!r}; --sheet names another"] * (
            len(self._book.worksheets) > 1 and request.sheet is None
        )
        cells = list(self._sheet.iter_rows())
        if any(cell.data_type == "f" for row in cells for cell in row):
            results = list(openpyxl.load_workbook(path, data_only=True)[self._sheet.title].iter_rows())
            _require_results(cells, results)
            self.notes.append("Formulas are kept, and have no values until a spreadsheet program opens the output")
            cells = results
        values = [[cell.value for cell in row] for row in cells]
        while values and all(value is None for value in values[-1]):
            values.pop()
        width = max((k + 1 for row in values for k, value in enumerate(row) if value is not None), default=0)
        rows = [list(map(_text, row[:width])) for row in values]
        start, has_header = find_header(rows[:TOP_LINES], request, path)
        self.header, self.header_line = (rows[start], start + 1) if has_header else (numbered(rows), 0)
        start += has_header
        self.rows, self._values, self.lines = rows[start:], values[start:], range(start + 1, len(rows) + 1)

    def write(self, patch: Patch, last: int, spelling: Spelling, path: Path) -> None:
        width, end = len(self.header), self.lines[-1]
        if width + len(patch.names) > _MOST_COLUMNS:
            raise ValueError(f"A sheet holds at most {_MOST_COLUMNS:,} columns. Save the input as CSV.")
        for k, name in enumerate(patch.names if self.header_line else ()):
            self._put(self.header_line, width + k, name, self._sheet.cell(self.header_line, width))
        for column, (rows, values) in patch.cells.items():
            for row, value in zip(rows.tolist(), values.tolist(), strict=True):
                self._put(self.lines[row], column, value)
        # Further rows go under any notes, since moving those would break the references of formulas.
        labels: dict[int, dict[str, Any]] = {}
        for batch in patch.rows:
            for column, values in batch.items():
                like, items = self._sheet.cell(self.lines[last], column + 1), values.tolist()
                if values.dtype == object:
                    known = labels.get(column) or labels.setdefault(column, self._labels(column))
                    is_date = isinstance(self._values[last][column], datetime)
                    items = [known.get(text, datetime.fromisoformat(text) if is_date else text) for text in items]
                for line, item in enumerate(items, end + 1):
                    self._put(line, column, item, like)
            end += len(items)
        self._book.save(path)

    def _labels(self, column: int) -> dict[str, Any]:
        return {row[column].strip(): values[column] for row, values in zip(self.rows, self._values, strict=True)}

    def _put(self, line: int, column: int, value: Any, like: Any = None) -> None:
        cell = self._sheet.cell(line, column + 1)
        cell.value = value if value == value else None
        if isinstance(value, str):
            cell.data_type = "s"  # a label that starts with = is no formula
        if like is not None and like.has_style:
            cell.number_format, cell.font = like.number_format, copy(like.font)


def open_workbook(path: Path, request: Request) -> TypedTable:
    return TypedTable(ExcelSheet(path, request), request)


def _chosen(book: Any, name: str | None) -> Any:
    """By default, the sheet with the most numbers."""
    if name is None:
        return max(book.worksheets, key=lambda s: sum(isinstance(v, int | float) for row in s.values for v in row))
    if name not in (titles := [sheet.title for sheet in book.worksheets]):
        raise ValueError(f"The workbook has no sheet {name!r}; it has {listing(titles)}.")
    return book[name]


def _require_results(formulas: list[Any], results: list[Any]) -> None:
    for row, other in zip(formulas, results, strict=True):
        for cell, result in zip(row, other, strict=True):
            if cell.data_type == "f" and result.value is None and result.data_type == "n":
                raise ValueError(
                    f"The formula in {cell.coordinate} has no stored value. Open the workbook in a spreadsheet "
                    "program, and save it."
                )


def _text(value: Any) -> str:
    text = "" if value is None else str(value)
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime) else text
