"""Rows of typed cells, as text files and spreadsheets have them, and the search for their header."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import compress, pairwise
from pathlib import Path
from typing import NamedTuple

from rankfill.compute.arrays import Array
from rankfill.containers.layout import MOST_ROWS
from rankfill.files.base import Request
from rankfill.files.names import matches
from rankfill.files.numbers import gap_words, is_number
from rankfill.files.patch import Patch
from rankfill.files.words import Words

TOP_LINES = 200  # in which the header is sought

_CONTENT = re.compile(r"[^\W_]")


class Spelling(NamedTuple):
    decimal: str
    units: Mapping[int, tuple[str, str]]  # by column


class Sheet(ABC):
    header: list[str]
    header_line: int  # 0 if there is none
    columns: list[Words]  # under the header
    lines: Array  # each row's line in the file
    lengths: Array  # each row's number of fields
    overflows: Array  # whether it has content beyond the header's last column
    locked: Mapping[int, Sequence[int]] = {}  # for a column, the rows that must not be written to
    ends_abruptly = False  # with no line break
    separator = ""
    most_rows = MOST_ROWS
    notes: Sequence[str] = ()

    @abstractmethod
    def write(self, patch: Patch, last: int, spelling: Spelling, path: Path) -> None:
        """`last` is the last row of data."""


def has_content(text: str) -> bool:
    return bool(_CONTENT.search(text))


def numbered(rows: Sequence[Sequence[str]]) -> list[str]:
    """Names for the columns of a table with no header."""
    return [str(k + 1) for k in range(max(map(len, rows), default=0))]


def find_header(top: Mapping[int, Sequence[str]], request: Request, path: Path) -> tuple[int, bool]:
    """The line on which the table starts, and whether it is a header. `top` has the first rows, by their line."""
    if not any(has_content("".join(row)) for row in top.values()):
        raise ValueError(f"{path} is empty.")
    if request.header:
        if not has_content("".join(top.get(request.header, ()))):
            raise ValueError(f"--header must be a line with names, among the first {TOP_LINES}; got {request.header}.")
        return request.header, True
    spelled = [name for name in (*request.index, *request.value) if "*" not in name]  # a wildcard fits a title too
    if request.header is None and spelled:
        for line, row in top.items():
            if all(matches(name, row) for name in spelled):
                return line, True
    start, has_header = _by_shape(list(top.values()), request)
    return list(top)[start], has_header


def _by_shape(rows: Sequence[Sequence[str]], request: Request) -> tuple[int, bool]:
    filled = {n: list(compress(range(len(row)), map(_CONTENT.search, row))) for n, row in enumerate(rows)}
    filled = {n: places for n, places in filled.items() if places}
    # Titles and comments are shorter than the table, or have fewer cells.
    ends, counts = sorted(places[-1] for places in filled.values()), sorted(map(len, filled.values()))
    end, count = ends[3 * len(ends) // 4], counts[3 * len(ends) // 4]
    broad = [
        n
        for n, places in filled.items()
        if places[-1] >= end and len(places) + (places[0] == 1) >= min(count, count // 2 + 1)
    ]
    broad = [n for n in broad if not rows[n][0].startswith("# ")] or broad or list(filled)
    start = next((n for n in broad[:5] if n + 1 in filled and not rows[n][0].strip().endswith(":")), broad[0])
    gaps = gap_words(request, "")
    if request.header is None and _is_header(rows[start], rows[start + 1 :], gaps):
        return start, True
    # Empty lines may have parted the header and the first rows from the rest.
    for n in reversed([n for n in filled if n < start]):
        if len(rows[n]) < 2 or not _is_data(rows[n], rows[start], gaps):
            is_as_wide = n in broad and len(rows[n]) == len(rows[start])
            if request.header is None and is_as_wide and _is_header(rows[n], rows[start:], gaps):
                return n, True
            break
        if n + 1 < start and n not in broad:
            break
        start = n
    return start, False


def _is_header(row: Sequence[str], below: Sequence[Sequence[str]], gaps: frozenset[str]) -> bool:
    """A word over numbers makes a header, and so do numbers that rise or fall evenly, as years do."""
    numeric = [k for k in range(len(row)) if any(is_number(other[k]) for other in below if k < len(other))]
    cells = [row[k].strip() for k in numeric]
    if not cells or any(cell.lower() not in gaps and not is_number(cell) for cell in cells):
        return True
    names = cells if cells[0] else cells[1:]
    if len(names) < 2 or not all(re.fullmatch(r"-?\d+([.,]\d{1,3})?", name) for name in names):
        return False
    numbers = [float(name.replace(",", ".")) for name in names]
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    is_monotone = min(steps) > 0 or max(steps) < 0
    is_years = all(re.fullmatch(r"(19|20)\d\d", name) for name in names) and len(set(names)) == len(names)
    return is_years or (is_monotone and (len(names) > 5 or numbers == list(range(len(names)))))


def _is_data(row: Sequence[str], first: Sequence[str], gaps: frozenset[str]) -> bool:
    """Whether a row has numbers or gaps wherever the `first` one of the data does."""
    pairs = zip(row, first, strict=False)
    return any(map(is_number, row)) and all(is_number(a) or a.strip().lower() in gaps for a, b in pairs if is_number(b))
