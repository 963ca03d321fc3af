"""Excel workbooks. The gaps of one sheet are patched, and the other parts of the file are copied."""

import re
import warnings
from collections import defaultdict
from contextlib import closing
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import to_excel

from rankfill.containers.axes import listing
from rankfill.files.base import Request, parsing
from rankfill.files.patch import NewRows, Patch
from rankfill.files.sheet import TOP_LINES, Sheet, Spelling, find_header, numbered
from rankfill.files.typed import TypedTable
from rankfill.files.words import Words
from rankfill.files.worksheet import Worksheet
from rankfill.files.zips import patch_zip

_MOST_COLUMNS = 16_384
_CALCULATION = re.compile(r"<(?:\w+:)?calcPr\b")
_BEFORE_CALCULATION = re.compile(r".*</(\w+:|)(?:sheets|functionGroups|externalReferences|definedNames)>", re.S)

Rows = list[tuple[Any, ...]]


class ExcelSheet(Sheet):
    most_rows = 1_048_576 - TOP_LINES

    def __init__(self, path: Path, request: Request) -> None:
        self._path = path
        # openpyxl warns of the parts that it would not write back, but it is only used to read.
        with parsing(path, "an Excel workbook"), warnings.catch_warnings(action="ignore"):
            reader = ExcelReader(path, read_only=True, data_only=True)
            with closing(reader.archive):
                reader.read()
                sheets = {sheet.title: _values(sheet) for sheet in reader.wb.worksheets}
                parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        title = _chosen(sheets, request.sheet)
        self._part = parts[title]
        self._book_part = reader.parser.workbook_part_name
        self._epoch = reader.wb.epoch
        with ZipFile(path) as archive:
            self._xml = Worksheet(archive.read(self._part).decode())
        if len(sheets) > 1 and request.sheet is None:
            self.notes = [f"Read the sheet {title!r}; --sheet names another"]
        rows = sheets[title]
        top = {line: list(map(_text, row)) for line, row in enumerate(rows[:TOP_LINES], 1)}
        self._taken = [*self._formulas(), *self._xml.hidden_by_merging()]
        line, has_header = find_header(top, request, path)
        self.header = top[line] if has_header else numbered([top[line]])
        self.header_line = line if has_header else 0
        first = line + has_header
        self._rows = rows[first - 1 :]
        self.lines = np.arange(first, len(rows) + 1)
        self.columns = [Words.of_cells([row[k] for row in self._rows], _text) for k in range(len(self.header))]
        self.lengths = np.full(len(self._rows), len(self.header))
        self.overflows = np.zeros(len(self._rows), bool)
        by_column = defaultdict(list)
        for line, column in self._taken:
            by_column[column - 1].append(line - first)
        self.locked = by_column

    def write(self, patch: Patch, last: int, spelling: Spelling, path: Path) -> None:
        width = len(self.header)
        if width + len(patch.names) > _MOST_COLUMNS:
            raise ValueError(f"A sheet holds at most {_MOST_COLUMNS:,} columns. Save the input as CSV.")
        edits: dict[int, dict[int, tuple[Any, str]]] = defaultdict(dict)
        for column, name in enumerate(patch.names if self.header_line else (), width + 1):
            edits[self.header_line][column] = name, self._xml.styles(self.header_line).get(width, "")
        styles = self._xml.styles(int(self.lines[last]))
        for column, (rows, values) in patch.cells.items():
            for line, value in zip(self.lines[rows].tolist(), values.tolist(), strict=True):
                if value == value:
                    edits[line][column + 1] = value, ""
        # Further rows go under any notes, since moving those would break the references of formulas.
        end = max([int(self.lines[-1]), *(line for line, _ in self._taken)])
        for batch in patch.rows:
            for column, values in self._new_cells(batch, last).items():
                for line, value in enumerate(values, end + 1):
                    if not pd.isna(value):
                        edits[line][column + 1] = self._stored(value), styles.get(column + 1, "")
            end += batch.size
        for line, column in self._taken:
            if column in edits.get(line, ()):
                raise ValueError(
                    f"The output needs the cell {get_column_letter(column)}{line}, which holds a formula or is "
                    "merged. Clear it."
                )
        parts = {self._part: self._xml.patched(edits).encode(), **self._recalculating()} if edits else {}
        patch_zip(self._path, path, parts)

    def _formulas(self) -> list[tuple[int, int]]:
        formulas = dict(self._xml.formulas())
        for (line, column), has_value in formulas.items():
            if not has_value:
                raise ValueError(
                    f"The formula in {get_column_letter(column)}{line} has no stored value. Open the workbook in a "
                    "spreadsheet program, and save it."
                )
        if formulas:
            self.notes = [*self.notes, "Formulas keep their old values until a spreadsheet program opens the output"]
        return list(formulas)

    def _new_cells(self, batch: NewRows, last: int) -> dict[int, Any]:
        cells = {column: values.tolist() for column, values in batch.numbers.items()}
        for column, rows in batch.copies.items():
            like = self._rows[last][column]
            labels = (_like(text, like) for text in batch.labels.get(column, ()))
            cells[column] = [self._rows[row][column] if row >= 0 else next(labels, None) for row in rows.tolist()]
        return cells

    def _stored(self, value: Any) -> Any:
        if isinstance(value, date | time | timedelta):
            return to_excel(value, self._epoch)  # type: ignore[no-untyped-call]
        return value

    def _recalculating(self) -> dict[str, bytes]:
        """The workbook's own part, with the request to calculate on opening, if any sheet has a formula."""
        with ZipFile(self._path) as archive:
            sheets = [name for name in archive.namelist() if "worksheets/" in name]
            if not any(re.search(rb"<(?:\w+:)?f[ >]", archive.read(name)) for name in sheets):
                return {}
            xml = re.sub(r"\sfullCalcOnLoad=[\"']\w*[\"']", "", archive.read(self._book_part).decode())
        if not _CALCULATION.search(xml):
            xml = _BEFORE_CALCULATION.sub(r"\g<0><\1calcPr/>", xml, count=1)
        return {self._book_part: _CALCULATION.sub(r'\g<0> fullCalcOnLoad="1"', xml).encode()}


def open_workbook(path: Path, request: Request) -> TypedTable:
    return TypedTable(ExcelSheet(path, request), request)


def _values(sheet: Any) -> Rows:
    """Up to the last row and column that hold one."""
    sheet.reset_dimensions()  # some programs state them wrongly
    rows = list(sheet.iter_rows(values_only=True))
    while rows and all(value is None for value in rows[-1]):
        rows.pop()
    width = max((k + 1 for row in rows for k, value in enumerate(row) if value is not None), default=0)
    return [(*row[:width], *[None] * (width - len(row))) for row in rows]


def _chosen(sheets: dict[str, Rows], name: str | None) -> str:
    """By default, the sheet with the most numbers."""
    if name is None:
        return max(sheets, key=lambda title: sum(isinstance(v, int | float) for row in sheets[title] for v in row))
    if name not in sheets:
        raise ValueError(f"The workbook has no sheet {name!r}; it has {listing(list(sheets))}.")
    return name


def _text(value: Any) -> str:
    text = "" if value is None else str(value)
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime) else text


def _like(label: str, like: Any) -> Any:
    """A new label in the type of its column's cells, if it has that form."""
    try:
        if isinstance(like, datetime):
            return datetime.fromisoformat(label)
        return type(like)(label) if type(like) in (int, float) else label
    except ValueError:
        return label
