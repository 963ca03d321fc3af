"""Which rows of a sheet are data. Empty rows, notes, units and repeats of the header only pass through."""

import re
from collections import Counter
from collections.abc import Sequence

from rankfill.files.numbers import is_number, starts_as_number
from rankfill.files.sheet import Sheet, has_content

_NOTE = re.compile(r"\s*(?:[#*]|.*: |(?:sources?|notes?)\b|(?:\S+ ){7})", re.I)
_TOTAL = re.compile(r"\s*(?:grand )?(?:totals?|sum|average|mean)\W*", re.I)


def find_records(sheet: Sheet, keys: Sequence[int], values: Sequence[int], gaps: frozenset[str]) -> list[int]:
    """`keys` and `values` are columns. A wide table has no keys."""
    width, numeric, others = len(sheet.header), list[int](), list[int]()
    rows = [row if len(row) >= width else row + [""] * (width - len(row)) for row in sheet.rows]
    for n, row in enumerate(rows):
        if row[values[0]] == sheet.header[values[0]] and row[:width] == sheet.header:
            continue
        if not any(starts_as_number(row[k]) for k in values) or _is_remark(row):
            others.append(n)
            continue
        if len(row) > width and has_content("".join(row[width:])):
            raise ValueError(
                f"Line {sheet.lines[n]} has {len(row)} fields, and the header {width}. "
                f"Put quotes around any field that holds a {sheet.separator!r}."
            )
        if not numeric and not any(is_number(row[k]) for k in values) and len(values) > 1:  # units, as 1000 t
            continue
        for k in keys:
            if not row[k].strip():
                raise ValueError(
                    f"Line {sheet.lines[n]} has a value but no {sheet.header[k].strip()!r}. "
                    "Write the label in, or remove the line."
                )
        numeric.append(n)
    if not keys and len(numeric) > 2 and _TOTAL.fullmatch(rows[numeric[-1]][0]):
        numeric.pop()
    judge = _Judge(sheet, rows, numeric, others, keys, values, gaps)
    records = sorted([*numeric, *filter(judge.is_record, others)])
    if not records:
        raise ValueError("Nothing is observed: the table has no rows of data under its header.")
    return records


def _is_remark(row: Sequence[str]) -> bool:
    """A line of prose, which may start with a number or hold the separator."""
    return row[0].startswith("# ") or (not any(row[1:]) and " " in row[0].strip() and not is_number(row[0]))


class _Judge:
    """Tells a row whose values are all gaps from a note."""

    def __init__(
        self,
        sheet: Sheet,
        rows: list[list[str]],
        numeric: list[int],
        others: list[int],
        keys: Sequence[int],
        values: Sequence[int],
        gaps: frozenset[str],
    ) -> None:
        self._sheet, self._rows, self._values, self._gaps = sheet, rows, values, gaps
        self._body = range(numeric[0], numeric[-1] + 1) if numeric else range(len(rows))
        sample = [rows[n] for n in numeric[:100] or others[:100]]
        texts = sorted({*range(len(sheet.header))} - {*values})
        self._labels = sorted(keys) or [k for k in texts if all(has_content(row[k]) for row in sample)][:1]
        self._counts = [Counter(row[k] for row in rows) for k in self._labels if others]
        self._is_dated = bool(self._labels) and all(starts_as_number(row[self._labels[0]]) for row in sample)
        self._end = next((n for n in others if n >= self._body.stop and not any(rows[n])), len(rows))

    def is_record(self, n: int) -> bool:
        row, length = self._rows[n], len(self._sheet.rows[n])
        is_inside, is_short = n in self._body, length < len(self._sheet.header)
        has_words = any(row[k].strip().lower() not in self._gaps for k in self._values)
        if not self._labels:
            return is_inside and length > 1 and (not has_words or (any(row[1:]) and not _is_remark(row)))
        if not all(row[k].strip() for k in self._labels):
            return False
        label = row[self._labels[0]]
        is_own = [counts[row[k]] == 1 for k, counts in zip(self._labels, self._counts, strict=True)]
        if has_words:  # units, or a stray word that will be reported
            return not ((all(is_own) and not is_inside) or (is_own[0] and is_short) or label.startswith("#"))
        if self._is_dated:
            return starts_as_number(label) and not re.search(r"[^\W\d]{4} \w+ ", label)
        return not (is_own[0] and (_NOTE.match(label) or n > self._end or (is_short and not is_inside)))
