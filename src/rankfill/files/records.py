"""Which rows of a sheet are data. Empty rows, notes, units and repeats of the header only pass through."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.files.numbers import is_number, starts_as_number
from rankfill.files.sheet import Sheet, has_content

_NOTE = re.compile(r"\s*(?:[#*]|.*: |(?:sources?|notes?)\b|(?:\S+ ){7})", re.I)
_TOTAL = re.compile(r"\s*(?:grand )?(?:totals?|sum|average|mean)\W*", re.I)
_PROSE = re.compile(r"[^\W\d]{4} \w+ ")
_JUDGED_ROWS = 100


def find_records(sheet: Sheet, keys: Sequence[int], gaps: Mapping[int, frozenset[str]]) -> Array:
    """`keys` are columns, of which a wide table has none. `gaps` has the words for gaps in each column of values."""
    rows = _Rows(sheet, keys, gaps)
    records = np.flatnonzero(rows.numeric | rows.with_only_gaps())
    if not len(records):
        raise ValueError("Nothing is observed: the table has no rows of data under its header.")
    last = records[-1]
    is_short = len(records) > 1 and sheet.lengths[last] < min(sheet.lengths[records[:-1]].min(), len(sheet.header))
    if sheet.ends_abruptly and last == len(sheet.lines) - 1 and is_short:
        raise ValueError(
            f"Line {sheet.lines[last]} stops after {sheet.lengths[last]} of {len(sheet.header)} fields, so the file "
            "seems cut short. Copy it again or, if it is whole, end that line with a line break."
        )
    return records


class _Rows:
    """Each test gives an answer for every row."""

    def __init__(self, sheet: Sheet, keys: Sequence[int], gaps: Mapping[int, frozenset[str]]) -> None:
        self._sheet = sheet
        self._keys = keys
        self._gaps = gaps
        self._count = len(sheet.lines)
        is_own = ~self._repeats_header()
        self.numeric = self._any(gaps, starts_as_number) & ~self._is_remark & is_own
        self._others = is_own & ~self.numeric
        self._require_header_width()
        if len(gaps) > 1:  # units such as 1000 t, above the first number
            self.numeric &= np.logical_or.accumulate(self.numeric & self._any(gaps, is_number))
        self._require_keys()
        numeric = np.flatnonzero(self.numeric)
        if not keys and len(numeric) > 2 and _TOTAL.fullmatch(sheet.columns[0][numeric[-1]]):
            self.numeric[numeric[-1]] = False

    def with_only_gaps(self) -> Array:
        """Tells a row that has no number from a note."""
        sheet = self._sheet
        if not self._others.any():
            return self._others
        places = np.arange(self._count)
        body = np.flatnonzero(self.numeric) if self.numeric.any() else places
        is_inside = (places >= body[0]) & (places <= body[-1])
        is_short = sheet.lengths < len(sheet.header)
        has_words = self._has_words()
        sample = np.flatnonzero(self.numeric if self.numeric.any() else self._others)[:_JUDGED_ROWS]
        labels = sorted(self._keys) or self._first_label(sample)
        if not labels:
            is_row = ~has_words | (self._has_more_cells & ~self._is_remark)
            return self._others & is_inside & (sheet.lengths > 1) & is_row
        label = sheet.columns[labels[0]]
        is_unique = [np.bincount(sheet.columns[k].codes)[sheet.columns[k].codes] == 1 for k in labels]
        # A row with words holds units, or else a stray word that will be reported.
        holds_units = (np.all(is_unique, axis=0) & ~is_inside) | (is_unique[0] & is_short)
        holds_units |= label.where(lambda text: text.startswith("#"))
        is_dated = label.where(starts_as_number)
        if is_dated[sample].all():
            is_note = ~is_dated | label.where(_PROSE.search)
        else:
            is_empty = ~self._has_more_cells & ~sheet.columns[0].where(bool)
            is_footer = np.logical_or.accumulate(is_empty & (places > body[-1]))
            is_note = is_unique[0] & (label.where(_NOTE.match) | is_footer | (is_short & ~is_inside))
        has_labels = ~self._any(labels, lambda text: not text.strip())
        return self._others & has_labels & ~np.where(has_words, holds_units, is_note)

    def _any(self, columns: Iterable[int], test: Callable[[str], object]) -> Array:
        found = np.zeros(self._count, bool)
        for k in columns:
            found |= self._sheet.columns[k].where(test)
        return found

    @cached_property
    def _has_more_cells(self) -> Array:
        """Than the first."""
        return self._any(range(1, len(self._sheet.header)), bool) | self._sheet.overflows

    @cached_property
    def _is_remark(self) -> Array:
        """A line of prose, which may start with a number or hold the separator."""
        first = self._sheet.columns[0]
        is_phrase = first.where(lambda text: " " in text.strip() and not is_number(text))
        return first.where(lambda text: text.startswith("# ")) | (is_phrase & ~self._has_more_cells)

    def _repeats_header(self) -> Array:
        found = np.ones(self._count, bool)
        for name, words in zip(self._sheet.header, self._sheet.columns, strict=True):
            if found.any():
                found &= (words.texts == name)[words.codes]
        return found

    def _has_words(self) -> Array:
        found = np.zeros(self._count, bool)
        for k, gaps in self._gaps.items():
            words = self._sheet.columns[k]
            found |= ~words.texts_among(gaps)[words.codes]
        return found

    def _first_label(self, sample: Array) -> list[int]:
        texts = (k for k in range(len(self._sheet.header)) if k not in self._gaps)
        return [k for k in texts if self._sheet.columns[k].where(has_content)[sample].all()][:1]

    def _require_header_width(self) -> None:
        sheet = self._sheet
        for row in np.flatnonzero(self.numeric & sheet.overflows)[:1]:
            raise ValueError(
                f"Line {sheet.lines[row]} has {sheet.lengths[row]} fields, and the header {len(sheet.header)}. "
                f"Put quotes around any field that holds a {sheet.separator!r}."
            )

    def _require_keys(self) -> None:
        sheet = self._sheet
        for k in self._keys:
            for row in np.flatnonzero(self.numeric & ~sheet.columns[k].where(str.strip))[:1]:
                raise ValueError(
                    f"Line {sheet.lines[row]} has a value but no {sheet.header[k].strip()!r}. "
                    "Write the label in, or remove the line."
                )
