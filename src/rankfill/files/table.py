"""Delimited text, read as rows of strings and written back in the same dialect."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import charset_normalizer

SEPARATORS = ",;\t|"
_TITLE_LINES = 100


@dataclass(frozen=True)
class Table:
    title: str  # the text above the header
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # each row's line in the file
    separator: str
    newline: str
    encoding: str

    def column(self, name: str) -> int:
        """An exact match of the name comes before one in another case."""
        found = [k for k, cell in enumerate(self.header) if cell.strip() == name]
        found = found or [k for k, cell in enumerate(self.header) if plain_name(cell) == plain_name(name)]
        if len(found) > 1:
            raise ValueError(f"The header has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0]

    def write(self, rows: Iterable[Sequence[str]], file: BinaryIO) -> None:
        text = io.TextIOWrapper(file, self.encoding, newline="")
        text.write(self.title)
        csv.writer(text, delimiter=self.separator, lineterminator=self.newline).writerows(rows)
        text.detach()


def plain_name(name: str) -> str:
    return " ".join(name.casefold().split())


def read_table(path: Path, names: Sequence[str]) -> Table:
    """The header is the first line that holds all the `names`, which also settles the separator."""
    decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252", "latin_1"], threshold=99)
    if (best := decoded.best()) is None or "\0" in (text := str(best)):
        raise ValueError(f"{path} is not a text table. Save it as CSV.")
    lines = io.StringIO(text, newline="").readlines()
    start, separator = _find_header(lines, names, path)
    reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True, strict=True)
    rows, numbers = [], [start + 1]
    try:
        for row in reader:
            rows.append(row)
            numbers.append(start + reader.line_num + 1)
    except csv.Error as error:
        raise ValueError(f"Line {numbers[-1]} has a quotation mark out of place, or is too long: {error}.") from None
    newline = re.sub(r"[^\r\n]", "", lines[start]) or "\n"
    encoding = "utf_8_sig" if best.bom and best.encoding == "utf_8" else best.encoding
    return Table("".join(lines[:start]), rows[0], rows[1:], numbers[1:-1], separator, newline, encoding)


def _find_header(lines: list[str], names: Sequence[str], path: Path) -> tuple[int, str]:
    wanted, nearest, most = set(map(plain_name, names)), [], (-1, 0)
    for start, line in enumerate(lines[:_TITLE_LINES]):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            found = len(wanted & set(map(plain_name, cells)))
            if found == len(wanted):
                return start, separator
            if (found, len(cells)) > most:
                nearest, most = cells, (found, len(cells))
    if not "".join(nearest).strip():
        raise ValueError(f"{path} is empty.")
    absent = [name for name in names if plain_name(name) not in map(plain_name, nearest)]
    raise ValueError(
        f"{path} has no column {' or '.join(map(repr, absent))}. Its header seems to be "
        f"{', '.join(repr(cell[:40]) for cell in nearest[:20])}, "
        "and its separator must be a comma, semicolon, tab or bar."
    )
