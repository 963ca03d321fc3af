"""Delimited text. The output is the input's bytes, with the fills spliced in."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.files.base import Request
from rankfill.files.fields import Fields, Spans, interleaved
from rankfill.files.patch import NewRows, Patch
from rankfill.files.sheet import TOP_LINES, Sheet, Spelling, find_header, has_content, numbered

# Commas and spaces also occur inside numbers and words, so they count for less.
_SEPARATORS = {"\t": 1.0, ";": 1.0, "|": 1.0, ",": 0.8, " ": 0.4}
_JUDGED_ROWS = 5  # for whether all fields are quoted


class TextSheet(Sheet):
    def __init__(self, path: Path, request: Request) -> None:
        encodings = ["utf_8", "utf_16", "cp1252", "latin_1"]
        best = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=99).best()
        if best is None or "\0" in str(best):
            raise ValueError(f"{path} is not a text table. Save it as CSV.")
        self._encoding = "utf_8_sig" if best.bom and best.encoding == "utf_8" else best.encoding
        data = str(best).encode()
        lines = list(islice(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), TOP_LINES))
        self.separator = max(_SEPARATORS, key=lambda separator: _merit(lines, separator))
        top = _top_rows(lines, self.separator)
        line, has_header = find_header(top, request, path)
        self._fields = Fields(data, self.separator, len("".join(lines[: line - 1]).encode()), line)
        self._skipped = int(has_header)
        self.header_line = line if has_header else 0
        self.header = self._row(0) if has_header else numbered([row for n, row in top.items() if n >= line])
        rows = np.arange(self._skipped, len(self._fields.lines))
        self.columns = [self._fields.words(rows, k) for k in range(len(self.header))]
        self.lines = self._fields.lines[rows]
        self.lengths = self._fields.lengths[rows]
        self.overflows = self._overflows(rows)
        self.ends_abruptly = not data.endswith((b"\n", b"\r"))
        after_first = data[self._fields.spans(np.zeros(1, int), self._fields.lengths[0])[1][0] :][:2]
        self._newline = "\r\n" if after_first == b"\r\n" else after_first[:1].decode() or "\n"
        self._quotes_all = all(map(self._is_quoted, range(min(_JUDGED_ROWS, len(self._fields.lines)))))

    def write(self, patch: Patch, last: int, spelling: Spelling, path: Path) -> None:
        fields = self._fields
        pool = _Pool(fields, self.separator, self._quotes_all)
        old, new = self._edits(patch, spelling, pool)
        end = fields.spans(np.array([last + self._skipped]), fields.lengths.max())[1][0]
        order = np.argsort(old[0], kind="stable")
        kept = np.r_[0, old[1][order]], np.r_[old[0][order], end]
        inserted = np.r_[new[0][order], 0], np.r_[new[1][order], 0]
        width = len(self.header) + len(patch.names)
        with path.open("w", encoding=self._encoding, newline="") as file:
            file.write(pool.text(interleaved([kept, inserted])))
            for batch in patch.rows:
                file.write(self._new_rows(batch, width, spelling))
            file.write(fields.data[end:].tobytes().decode())

    def _row(self, row: int) -> list[str]:
        columns = np.arange(self._fields.lengths[row])
        words = self._fields.words(np.full(len(columns), row), columns)
        return words.texts[words.codes].tolist()

    def _is_quoted(self, row: int) -> bool:
        columns = np.arange(self._fields.lengths[row])
        starts, stops = self._fields.spans(np.full(len(columns), row), columns)
        return bool((self._fields.data[starts[starts < stops]] == ord('"')).all())

    def _overflows(self, rows: Array) -> Array:
        found = np.zeros(len(rows), bool)
        for column in range(len(self.header), self.lengths.max(initial=0)):
            longer = self.lengths > column
            found[longer] |= self._fields.words(rows[longer], column).where(has_content)
        return found

    def _edits(self, patch: Patch, spelling: Spelling, pool: "_Pool") -> tuple[Spans, Spans]:
        """The spans that go, and those that take their places. Edits at one place come in the order of the columns."""
        fields = self._fields
        cells = {
            column: (rows + self._skipped, pool.numbers(values, column, spelling))
            for column, (rows, values) in patch.cells.items()
        }
        for column, name in enumerate(patch.names if self.header_line else (), len(self.header)):
            rows, spans = cells[column]
            cells[column] = np.r_[0, rows], _chained([pool.texts([name]), spans])
        reach = np.zeros(len(fields.lines), int)  # the fields that each row must have
        for column in sorted(cells):
            reach[cells[column][0]] = column + 1
        old, new = [], []
        blank = pool.texts([""])
        for column in range(reach.max()):
            rows, (starts, stops) = cells.get(column, (reach[:0], (reach[:0], reach[:0])))
            is_padded = (fields.lengths <= column) & (reach > column)
            is_padded[rows] = False
            padded = np.flatnonzero(is_padded)
            old += [fields.spans(rows, column), fields.spans(padded, column)]
            # A field that a short row lacks brings its separator.
            new.append((starts - (fields.lengths[rows] <= column), stops))
            new.append((blank[0].repeat(len(padded)) - 1, blank[1].repeat(len(padded))))
        return _chained(old), _chained(new)

    def _new_rows(self, batch: NewRows, width: int, spelling: Spelling) -> str:
        pool = _Pool(self._fields, self.separator, self._quotes_all)
        blank = pool.texts([""])
        parts = []
        for column in range(width):
            starts, stops = (end.repeat(batch.size) for end in blank)
            if column in batch.numbers:
                starts, stops = pool.numbers(batch.numbers[column], column, spelling)
            elif column in batch.copies:
                rows = batch.copies[column]
                is_copy = rows >= 0
                starts[is_copy], stops[is_copy] = self._fields.spans(rows[is_copy] + self._skipped, column)
                if column in batch.labels:
                    starts[~is_copy], stops[~is_copy] = pool.texts(map(str, batch.labels[column]))
            parts += [pool.literal(self.separator if column else self._newline), (starts, stops)]
        return pool.text(interleaved(parts))


class _Pool:
    """New text. Each field in it comes right after a separator."""

    def __init__(self, fields: Fields, separator: str, quotes_all: bool) -> None:
        self._fields = fields
        self._separator = separator
        self._bytes = bytearray()
        # Between spaces, an empty field would vanish.
        special = f'[{re.escape(separator)}"\r\n]' + ("|^$" if separator == " " else "")
        self._needs_quotes = re.compile("" if quotes_all else special).search

    def literal(self, text: str) -> Spans:
        start = len(self._bytes)
        self._bytes += text.encode()
        return self._fields.pooled(start, len(self._bytes))

    def texts(self, texts: Iterable[str]) -> Spans:
        quoted = ['"' + text.replace('"', '""') + '"' if self._needs_quotes(text) else text for text in texts]
        block = "\0".join(["", *quoted]).encode()
        marks = np.r_[np.flatnonzero(np.frombuffer(block, np.uint8) == 0), len(block)] + len(self._bytes)
        self._bytes += block.replace(b"\0", self._separator.encode())
        return self._fields.pooled(marks[:-1] + 1, marks[1:])

    def numbers(self, values: Array, column: int, spelling: Spelling) -> Spans:
        codes, distinct = pd.factorize(values)
        before, after = spelling.units.get(column, ("", ""))
        bare = "".join(map("{!r}\0".format, distinct.tolist())).replace(".0\0", "\0").replace(".", spelling.decimal)
        texts = [before + text + after for text in bare.split("\0")[:-1]]
        starts, stops = self.texts([*texts, ""])  # NaN has the code -1
        return starts[codes], stops[codes]

    def text(self, spans: Spans) -> str:
        return self._fields.joined(spans, bytes(self._bytes)).decode()


def _chained(parts: list[Spans]) -> Spans:
    nothing = np.zeros(0, np.int64)
    return np.concatenate([nothing, *(own[0] for own in parts)]), np.concatenate([nothing, *(own[1] for own in parts)])


def _top_rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """By their first line. A quoted cell may go on over several, but a title's quotation marks need not pair up."""
    rows = {}
    start = 0
    while start < len(lines):
        reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True, strict=True)
        row, length = lines[start].rstrip("\r\n").split(separator), 1
        with suppress(csv.Error):
            row, length = next(reader), reader.line_num
        rows[start + 1] = row
        start += length
    return rows


def _merit(lines: list[str], separator: str) -> float:
    """How many rows it splits, and how many of them alike."""
    widths = Counter(len(row) for row in _top_rows(lines, separator).values() if len(row) > 1)
    return _SEPARATORS[separator] * (widths.total() + max(widths.values(), default=0))
