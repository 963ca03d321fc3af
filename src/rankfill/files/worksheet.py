"""The XML of one worksheet (ECMA-376, part 1, 18.3), edited as text so that all other cells keep their bytes.

A parser would write it back with other prefixes, and without the namespaces that only Excel's attributes name.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from xml.sax.saxutils import escape

from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries

_DATA = re.compile(r"<(\w+:|)sheetData\b[^>]*>(.*)</\1sheetData>", re.S)
_ROW = re.compile(r"<((?:\w+:)?row)\b([^>]*?)(?:/>|>(.*?)</\1>)", re.S)
_CELL = re.compile(r"<((?:\w+:)?c)\b([^>]*?)(?:/>|>(.*?)</\1>)", re.S)
_FORMULA = re.compile(r"<(?:\w+:)?f\b")
_VALUE = re.compile(r"<(?:\w+:)?v>[^<]")
_MERGED = re.compile(r"<(?:\w+:)?mergeCell\b([^>]*)>")
_DIMENSION = re.compile(r"(<(?:\w+:)?dimension\b[^>]*?\bref=[\"'])([^\"']*)")

Place = tuple[int, int]  # a cell's row and column, counted from 1


class Worksheet:
    def __init__(self, xml: str) -> None:
        data = _DATA.search(xml)
        self._xml = xml
        self._prefix = data[1] if data else ""
        self._end = data.end(2) if data else 0
        self._rows = dict(_numbered(_ROW.finditer(xml, *data.span(2)))) if data else {}

    def formulas(self) -> Iterator[tuple[Place, bool]]:
        """Each with whether its value is stored."""
        for line, row in self._rows.items():
            if _FORMULA.search(row[0]):
                for column, cell in self._cells(line).items():
                    if _FORMULA.search(cell[0]):
                        yield (line, column), bool(_VALUE.search(cell[0])) or _attribute("t", cell[2]) == "str"

    def hidden_by_merging(self) -> Iterator[Place]:
        for merged in _MERGED.finditer(self._xml, self._end):
            left, top, right, bottom = _boundaries(_attribute("ref", merged[1]))
            for line in range(top, min(bottom, max(self._rows, default=0)) + 1):
                yield from ((line, column) for column in range(left + (line == top), right + 1))

    def styles(self, line: int) -> dict[int, str]:
        return {column: _attribute("s", cell[2]) for column, cell in self._cells(line).items()}

    def patched(self, edits: Mapping[int, Mapping[int, tuple[Any, str]]]) -> str:
        """`edits` has, by row and column, a value and the style to give a cell that has none."""
        rows = {line: row[0] for line, row in self._rows.items()}
        rows |= {line: self._patched_row(line, cells) for line, cells in edits.items()}
        start = min(row.start() for row in self._rows.values())
        head = _DIMENSION.sub(lambda match: match[1] + _grown(match[2], edits), self._xml[:start])
        return head + "".join(rows[line] for line in sorted(rows)) + self._xml[self._end :]

    def _cells(self, line: int) -> dict[int, re.Match[str]]:
        return dict(_numbered(_CELL.finditer(self._rows[line][3] or ""))) if line in self._rows else {}

    def _patched_row(self, line: int, edits: Mapping[int, tuple[Any, str]]) -> str:
        old = self._cells(line)
        cells = {column: cell[0] for column, cell in old.items()}
        for column, (value, style) in edits.items():
            own = _attribute("s", old[column][2]) if column in old else ""
            cells[column] = self._cell(f"{get_column_letter(column)}{line}", value, own or style)
        attributes = self._rows[line][2] if line in self._rows else f' r="{line}"'
        attributes = re.sub(r"\sspans=[\"'][^\"']*[\"']", "", attributes)  # a hint that may no longer hold
        return f"<{self._prefix}row{attributes}>{''.join(cells[k] for k in sorted(cells))}</{self._prefix}row>"

    def _cell(self, name: str, value: Any, style: str) -> str:
        """Text is an inline string, which is never taken for a formula."""
        p = self._prefix
        start = f'<{p}c r="{name}"' + (f' s="{style}"' if style else "")
        if isinstance(value, str):
            return f'{start} t="inlineStr"><{p}is><{p}t xml:space="preserve">{escape(value)}</{p}t></{p}is></{p}c>'
        if isinstance(value, bool):
            return f'{start} t="b"><{p}v>{value:d}</{p}v></{p}c>'
        return f"{start}><{p}v>{repr(value).removesuffix('.0')}</{p}v></{p}c>"


def _attribute(name: str, attributes: str) -> str:
    found = re.search(rf"\s{name}=[\"']([^\"']*)", attributes)
    return found[1] if found else ""


def _numbered(elements: Iterator[re.Match[str]]) -> Iterator[tuple[int, re.Match[str]]]:
    """A row or cell that does not give its place follows the one before it."""
    number = 0
    for element in elements:
        place = _attribute("r", element[2])
        if place.isdigit():
            number = int(place)
        elif place:
            number = column_index_from_string(place.rstrip("0123456789"))
        else:
            number += 1
        yield number, element


def _boundaries(reference: str) -> tuple[int, ...]:
    return tuple(end or 1 for end in range_boundaries(reference))


def _grown(reference: str, edits: Mapping[int, Mapping[int, Any]]) -> str:
    left, top, right, bottom = _boundaries(reference)
    right = max([right, *(column for cells in edits.values() for column in cells)])
    return f"{get_column_letter(left)}{top}:{get_column_letter(right)}{max([bottom, *edits])}"
