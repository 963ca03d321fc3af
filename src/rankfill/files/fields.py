"""Where the fields of delimited text lie among its bytes, by RFC 4180.

The csv module and pandas give fields but not their places, and only with those can all else be copied unchanged.
"""

import re
from collections.abc import Sequence

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.simd import kernel
from rankfill.files.words import Words

_QUOTE, _SPACE, _CR, _LF = b'" \r\n'
_QUOTED = re.compile(r'(?<![^\0])"([^\0]*)"(?=\0)')

Spans = tuple[Array, Array]  # starts and stops


class Fields:
    """The records from the byte `start` on, which lies on the line `line`. `data` is UTF-8, with no NUL."""

    def __init__(self, data: bytes, separator: str, start: int, line: int) -> None:
        self.data = np.frombuffer(data, np.uint8)
        most_rows = data.count(b"\n") + data.count(b"\r") + 2
        self._stops = np.empty(most_rows + data.count(separator.encode()), np.int64)
        starts, firsts, lines = np.empty((3, most_rows), np.int64)
        count, is_sound = _scan(self.data, ord(separator), start, line, self._stops, starts, firsts, lines)
        if not is_sound:
            raise ValueError(
                f"Line {lines[count]} has a quotation mark out of place, or one that is never closed. "
                "Put quotes around the whole field, and double those inside it."
            )
        self._starts = starts[:count]
        self._firsts = firsts[:count]
        self.lines = lines[:count]
        self.lengths = np.diff(firsts[: count + 1])

    def spans(self, rows: Array, column: int | Array) -> Spans:
        """Without leading spaces. A field that a row lacks is empty, and lies at the row's end."""
        starts, stops = np.empty((2, len(rows)), np.int64)
        columns = np.full(len(rows), column)
        _locate(self.data, self._stops, self._starts, self._firsts, self.lengths, rows, columns, starts, stops)
        return starts, stops

    def words(self, rows: Array, column: int | Array) -> Words:
        starts, stops = self.spans(rows, column)
        codes = np.empty(len(rows), np.intp)
        slots = np.full(1 << (2 * len(rows)).bit_length(), -1, np.int32)
        firsts = _distinct(self.data, starts, stops, slots, codes)
        joined = self.joined(interleaved([(starts[firsts], stops[firsts]), self.pooled(0, 1)]), b"\0").decode()
        if '"' in joined:
            joined = _QUOTED.sub(lambda match: match[1].replace('""', '"'), joined)
        return Words.of(codes, joined)

    def pooled(self, start: int | Array, stop: int | Array) -> Spans:
        """Spans of the `pool` that `joined` takes."""
        return np.asarray(start) + len(self.data), np.asarray(stop) + len(self.data)

    def joined(self, spans: Spans, pool: bytes) -> bytes:
        """Spans of the data, and of a `pool` of new text that is counted as lying after it."""
        starts, stops = spans
        out = np.empty(int(stops.sum() - starts.sum()), np.uint8)
        _gather(self.data, np.frombuffer(pool, np.uint8), starts, stops, out)
        return out.tobytes()


def interleaved(parts: Sequence[Spans]) -> Spans:
    """The first span of each part, then the second of each, and so on. A single span is repeated."""
    starts, stops = (np.stack(np.broadcast_arrays(*ends), axis=-1).ravel() for ends in zip(*parts, strict=True))
    return starts, stops


@kernel
def _scan(
    data: Array, separator: int, at: int, line: int, stops: Array, starts: Array, firsts: Array, lines: Array
) -> tuple[int, bool]:
    """Note each field's stop, and each row's start, first field and line. Return the number of sound rows."""
    size = len(data)
    row = field = 0
    while at < size:
        starts[row] = at
        firsts[row] = field
        lines[row] = line
        while True:
            while at < size and data[at] == _SPACE:
                at += 1
            if at < size and data[at] == _QUOTE:
                while at < size and data[at] == _QUOTE:  # a doubled quote closes and opens again
                    at += 1
                    while at < size and data[at] != _QUOTE:
                        line += data[at] == _LF
                        at += 1
                    at += 1
                if at > size or (at < size and data[at] != separator and data[at] != _CR and data[at] != _LF):
                    return row, False
            while at < size and data[at] != separator and data[at] != _CR and data[at] != _LF:
                at += 1
            stops[field] = at
            field += 1
            at += 1
            if at > size or data[at - 1] != separator:
                break
        if at < size and data[at - 1] == _CR and data[at] == _LF:
            at += 1
        row += 1
        line += 1
    firsts[row] = field
    return row, True


@kernel
def _locate(
    data: Array,
    field_stops: Array,
    row_starts: Array,
    firsts: Array,
    lengths: Array,
    rows: Array,
    columns: Array,
    starts: Array,
    stops: Array,
) -> None:
    for k, row in enumerate(rows):
        field = firsts[row] + min(columns[k], lengths[row] - 1)
        stop = start = field_stops[field]
        if columns[k] == 0:
            start = row_starts[row]
        elif columns[k] < lengths[row]:
            start = field_stops[field - 1] + 1
        while start < stop and data[start] == _SPACE:
            start += 1
        starts[k] = start
        stops[k] = stop


@kernel
def _distinct(data: Array, starts: Array, stops: Array, slots: Array, codes: Array) -> Array:
    """Number the distinct spans, in a hash table with FNV-1a and linear probing. Return the first of each."""
    firsts = np.empty(len(starts), np.int64)
    count = 0
    for k in range(len(starts)):
        length = stops[k] - starts[k]
        key = 0
        for at in range(starts[k], stops[k]):
            key = (key ^ data[at]) * 0x100000001B3
        slot = (key ^ (key >> 32)) & (len(slots) - 1)
        while slots[slot] >= 0:
            other = slots[slot]
            if stops[other] - starts[other] == length:
                same = 0
                while same < length and data[starts[other] + same] == data[starts[k] + same]:
                    same += 1
                if same == length:
                    break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot] = k
            firsts[count] = k
            codes[k] = count
            count += 1
        else:
            codes[k] = codes[slots[slot]]
    return firsts[:count]


@kernel
def _gather(data: Array, pool: Array, starts: Array, stops: Array, out: Array) -> None:
    filled = 0
    for k in range(len(starts)):
        for at in range(starts[k], stops[k]):
            out[filled] = data[at] if at < len(data) else pool[at - len(data)]
            filled += 1
