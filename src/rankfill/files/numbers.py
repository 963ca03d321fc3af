"""Columns of numbers as people type them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.containers.dates import are_compact_times
from rankfill.containers.layout import names_a_label
from rankfill.files.base import Request
from rankfill.files.digits import Digits
from rankfill.files.markers import refuse_undeclared
from rankfill.files.words import Words

_DASHES = ("-", "--", "---", "\N{EN DASH}", "\N{EM DASH}")
_GAP_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", ".", "..", "...", "?", ":", *_DASHES})
_SPACES = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_SIGNS = {"<": -1, "\N{LESS-THAN OR EQUAL TO}": -1, ">": 1, "\N{GREATER-THAN OR EQUAL TO}": 1}
_DRESSED = re.compile(rf"(?:([{''.join(_SIGNS)}])=?\s*)?(-?)([$€£¥]\s*)?(.*?)(\s*[%$€£¥])?", re.S)
_ACCOUNTED = re.compile(r"^\((.+)\)$|^(.*\d)-$")  # negatives, as (5) and 5-
_FLAG = " [bcdefinprsuz]{1,3}"  # Eurostat's, such as p for provisional
_FLAGS = re.compile(rf"(?<=\d){_FLAG}$")
_FLAGGED_GAP = re.compile(rf":{_FLAG} *")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_VOTES = 1000


class ColumnError(ValueError):
    def __init__(self, column: int, message: object) -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True)
class Column:
    values: Array  # NaN at gaps
    below: Array  # the limit of a gap such as <0.5, and NaN elsewhere
    above: Array
    unit: tuple[str, str]  # the sign before or after each number, such as $ or %
    flagged: int  # the cells such as 339 p

    @cached_property
    def digits(self) -> Digits:
        return Digits.of(self.values, self.below, self.above)


class _Style:
    """A decimal mark; the other mark, or a space, may group thousands."""

    def __init__(self, decimal: str) -> None:
        groupers = ("," if decimal == "." else ".") + _SPACES
        point = re.escape(decimal)
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{groupers}]\d{{3}})+)"
        self.pattern = re.compile(rf"[-+\N{{MINUS SIGN}}]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?", re.A)
        self.simple = re.compile(rf"[-+]?\d+(?:{point}\d*)?(?:[eE][-+]?\d+)? *", re.A)
        self._plain = str.maketrans(decimal + "\N{MINUS SIGN}", ".-", groupers)

    def read(self, word: str) -> float:
        """Infinity stands for a word that is no number."""
        return float(word.translate(self._plain)) if self.pattern.fullmatch(word) else np.inf


_STYLES = {mark: _Style(mark) for mark in ".,"}


class _Dress(NamedTuple):
    bare: str  # the number itself
    side: int = 0  # on which it is a limit
    unit: tuple[str, str] = ("", "")


def starts_as_number(text: str) -> bool:
    return bool(re.match(r"\W*\d", text))


@lru_cache(1024)  # the columns of a table mostly have the same forms
def is_number(text: str) -> bool:
    word = _undressed(text).bare
    return any(style.pattern.fullmatch(word) for style in _STYLES.values())


def gap_words(request: Request, name: str) -> frozenset[str]:
    return _GAP_WORDS | {word.strip().lower() for word in request.markers(name)}


def holds_numbers(name: str, words: Words, gaps: frozenset[str]) -> bool:
    """By the vote of its distinct words, so that a stray one is reported later. Codes such as 007 are labels."""
    voters = np.flatnonzero(~_are_gaps(words, gaps))[:_VOTES]
    numbers = list(map(str.strip, words.texts[voters[words.texts_where(is_number)[voters]]]))
    if any(text.startswith("0") and text != "0" for text in filter(str.isdigit, numbers)):
        return False
    if not re.search(r"\w", name + "".join(numbers)):
        return False
    is_label = all(map(str.isdigit, numbers)) and (names_a_label(name) or are_compact_times(pd.Index(numbers)))
    return 2 * len(numbers) >= len(voters) and not is_label


def holds_codes(words: Words, gaps: frozenset[str]) -> bool:
    """A complete column of whole numbers and of words with digits, such as ``113803`` and ``PC 17599``."""
    are_numbers = words.texts_where(is_number)
    if are_numbers.all() or _are_gaps(words, gaps).any():
        return False
    are_whole = words.texts_where(lambda form: form.strip().isdigit())
    have_digits = words.texts_where(lambda form: "9" in form)
    return bool(are_whole[are_numbers].all() and have_digits[~are_numbers].mean() > 0.5)


class Numbers:
    """A column's words, read with either decimal mark. `place` names the cell in a row, for errors."""

    def __init__(self, words: Words, name: str, request: Request, place: Callable[[int], str]) -> None:
        self._words = words
        self._request = request
        self._markers = request.markers(name)
        self._place = place
        self._are_gaps = _are_gaps(words, gap_words(request, name))
        self._dresses = list(map(_undressed, words.forms))
        self._readings: dict[str, Array] = {}
        self.has_commas = any("," in dress.bare for dress in self._dresses)

    def cite(self, text: int) -> str:
        return f"{self._place(int(np.argmax(self._words.codes == text)))}: {self._words.texts[text]!r}"

    def read(self, mark: str) -> Array:
        """For each distinct text: its number, NaN for a gap, or infinity if it is neither."""
        if mark not in self._readings:
            self._readings[mark] = self._read(mark)
        return self._readings[mark]

    def column(self, mark: str) -> Column:
        words = self._words
        numbers = self.read(mark)
        unit = self._unit(numbers)
        values = numbers[words.codes]
        sides = np.array([dress.side for dress in self._dresses], np.int8)[words.form_codes][words.codes]
        exact, below, above = (np.where(sides == side, values, np.nan) for side in (0, -1, 1))
        refuse_undeclared(exact, self._request, self._place)
        flagged = words.where(lambda form: _FLAGS.search(form.strip())) & ~np.isnan(values)
        return Column(exact, below, above, unit, int(flagged.sum()))

    def _read(self, mark: str) -> Array:
        words = self._words
        style = _STYLES[mark]
        values = np.where(np.isnan(words.stored), np.inf, words.stored)
        are_typed = np.isnan(words.stored) & ~self._are_gaps
        are_simple = are_typed & words.texts_where(style.simple.fullmatch)
        simple = words.texts[are_simple]
        values[are_simple] = simple if mark == "." else [float(text.replace(mark, ".")) for text in simple]
        are_dressed = are_typed & ~are_simple
        are_dressed &= words.texts_where(lambda form: style.pattern.fullmatch(_undressed(form).bare))
        values[are_dressed] = [style.read(_undressed(text).bare) for text in words.texts[are_dressed]]
        values[self._are_gaps] = np.nan
        for word in self._markers:
            readings = [_STYLES[either].read(word.strip().lower()) for either in mark + "."]
            values[values == next(filter(np.isfinite, readings), np.nan)] = np.nan
        return values

    def _unit(self, numbers: Array) -> tuple[str, str]:
        texts = np.flatnonzero(~np.isnan(numbers))
        forms = self._words.form_codes[texts]
        units: dict[str, int] = {}  # each with a form that has it
        for form in pd.unique(forms).tolist():
            units.setdefault("".join(self._dresses[form].unit).strip(), form)
        if len(units) > 1 and ("%" in units or len(units.keys() - {""}) > 1):
            first, second = (self.cite(texts[np.argmax(forms == form)]) for form in list(units.values())[:2])
            raise ValueError(f"{second} is in another unit than {first[0].lower()}{first[1:]}. Write them alike.")
        return self._dresses[forms[0]].unit if units else ("", "")


def decimal_mark(columns: Mapping[int, Numbers], separator: str, request: Request) -> str:
    """The one that the columns share."""
    has_commas = separator == ";" or any(numbers.has_commas for numbers in columns.values())
    marks = request.decimal or (".," if has_commas else ".")
    failures = {mark: sum(np.isinf(own.read(mark)).sum() for own in columns.values()) for mark in marks}
    mark = min(failures, key=failures.__getitem__)
    rivals = [other for other in marks if other != mark and not failures[other]]
    for k, numbers in columns.items():
        values = numbers.read(mark)
        for text in np.flatnonzero(np.isinf(values))[:1]:
            raise ColumnError(
                k,
                f"{numbers.cite(text)} is not a finite number with the decimal mark {mark!r}. Correct it, "
                "name it as a gap with --missing, or leave its column out with --ignore.",
            )
        for others in map(numbers.read, rivals):
            for text in np.flatnonzero(np.abs(others - values) > 0)[:1]:
                raise ColumnError(
                    k,
                    f"{numbers.cite(text)} could be {values[text]:g} or {others[text]:g}. "
                    "Give the decimal mark with --decimal=. or --decimal=,",
                )
    return mark


def _are_gaps(words: Words, gaps: frozenset[str]) -> Array:
    return words.texts_among(gaps) | words.texts_where(_FLAGGED_GAP.fullmatch)


@lru_cache(1024)
def _undressed(text: str) -> _Dress:
    word = _FLAGS.sub("", text.strip()).lower()
    if word.isascii() and word[:1].isdigit() and word[-1].isdigit():
        return _Dress(word)
    word = _ACCOUNTED.sub(r"-\1\2", word.translate(_FULL_WIDTH))
    parts = _DRESSED.fullmatch(word)
    if not parts:
        return _Dress(word)
    return _Dress(parts[2] + parts[4], _SIGNS.get(parts[1], 0), (parts[3] or "", parts[5] or ""))
