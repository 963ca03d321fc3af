"""Delimited text, read as rows of strings and written back in the same dialect."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from pathlib import Path
from typing import Literal

import charset_normalizer

from rankfill.compute.arrays import Array
from rankfill.files.base import Request
from rankfill.files.sheet import TOP_LINES, Patch, Sheet, Spelling, find_header, numbered

# Commas and spaces also occur inside numbers and words, so they count for less.
_SEPARATORS = {"\t": 1.0, ";": 1.0, "|": 1.0, ",": 0.8, " ": 0.4}


class TextSheet(Sheet):
    def __init__(self, path: Path, request: Request) -> None:
        data = path.read_bytes()
        found = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252", "latin_1"], threshold=99)
        if (best := found.best()) is None or "\0" in (text := str(best)):
            raise ValueError(f"{path} is not a text table. Save it as CSV.")
        self._encoding = "utf_8_sig" if best.bom and best.encoding == "utf_8" else best.encoding
        lines = io.StringIO(text, newline="").readlines()
        self.separator = max(_SEPARATORS, key=lambda separator: _merit(lines, separator))
        top = _top_rows(lines, self.separator)
        start, has_header = find_header(top, request, path)
        reader = csv.reader(islice(lines, start, None), delimiter=self.separator, skipinitialspace=True, strict=True)
        rows, numbers = [], [start + 1]
        try:
            for row in reader:
                rows.append(row)
                numbers.append(start + reader.line_num + 1)
        except csv.Error as error:
            raise ValueError(
                f"Line {numbers[-1]} has a quotation mark out of place, or is too long: {error}."
            ) from None
        self.header, self.header_line = (rows[0], start + 1) if has_header else (numbered(top[start:]), 0)
        self.rows, self.lines = rows[has_header:], numbers[has_header:-1]
        self._title, self._newline = "".join(lines[:start]), re.sub(r"[^\r\n]", "", lines[start]) or "\n"
        self._quotes_all = all(
            line.count('"') >= 2 * sum(map(bool, row))
            for line, row in zip(lines[start : start + 5], top[start:], strict=False)
        )

    def write(self, patch: Patch, last: int, spelling: Spelling, path: Path) -> None:
        with path.open("w", encoding=self._encoding, newline="") as file:
            file.write(self._title)
            quoting: Literal[0, 1] = csv.QUOTE_ALL if self._quotes_all else csv.QUOTE_MINIMAL
            writer = csv.writer(file, delimiter=self.separator, lineterminator=self._newline, quoting=quoting)
            writer.writerows(self._patched(patch, last, spelling))

    def _patched(self, patch: Patch, last: int, spelling: Spelling) -> Iterator[Sequence[str]]:
        own, width = len(self.header), len(self.header) + len(patch.names)
        if self.header_line:
            yield [*self.header, *patch.names]
        rows, is_copy = self.rows.copy(), [False] * len(self.rows)
        for column, (numbers, values) in patch.cells.items():
            for number, text in zip(numbers.tolist(), _spelled(values, column, spelling), strict=True):
                if not is_copy[number]:
                    row = rows[number][:own] if patch.names else rows[number]
                    rows[number], is_copy[number] = row + [""] * (width - len(row)), True
                rows[number][column] = text
        yield from rows[: last + 1]
        for batch in patch.rows:
            columns: list[Iterable[str]] = [repeat("")] * width
            for column, values in batch.items():
                columns[column] = _spelled(values, column, spelling)
            yield from zip(*columns, strict=False)
        yield from rows[last + 1 :]


def _spelled(values: Array, column: int, spelling: Spelling) -> list[str]:
    if values.dtype.kind != "f":
        return values.tolist()
    before, after = spelling.units.get(column, ("", ""))
    texts = (repr(value).removesuffix(".0").replace(".", spelling.decimal) for value in values.tolist())
    return ["" if text == "nan" else before + text + after for text in texts]


def _top_rows(lines: list[str], separator: str) -> list[list[str]]:
    """Line by line, since a title's quotation marks need not pair up."""
    rows = []
    for line in lines[:TOP_LINES]:
        try:
            rows.append(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        except csv.Error:
            rows.append([line])
    return rows


def _merit(lines: list[str], separator: str) -> float:
    """How many lines it splits, and how many of them alike."""
    widths = Counter(len(row) for row in _top_rows(lines, separator) if len(row) > 1)
    return _SEPARATORS[separator] * (widths.total() + max(widths.values(), default=0))
