"""Columns of numbers as people type them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.containers.layout import names_a_label
from rankfill.files.base import Request
from rankfill.files.markers import without_markers

_DASHES = ("-", "--", "---", "\N{EN DASH}", "\N{EM DASH}")
_GAP_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", ".", "..", "...", "?", *_DASHES})
_SPACES = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_SIGNS = {"<": -1, "\N{LESS-THAN OR EQUAL TO}": -1, ">": 1, "\N{GREATER-THAN OR EQUAL TO}": 1}
_DRESSED = re.compile(rf"(?:([{''.join(_SIGNS)}])=?\s*)?(-?)([$€£¥]\s*)?(.*?)(\s*[%$€£¥])?", re.S)
_ACCOUNTED = re.compile(r"^\((.+)\)$|^(.*\d)-$")  # negatives, as (5) and 5-
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_VOTES = 1000


@dataclass(frozen=True)
class Column:
    values: Array  # NaN at gaps
    below: Array  # the limit of a gap such as <0.5, and NaN elsewhere
    above: Array
    unit: tuple[str, str]  # the sign before or after each number, such as $ or %

    @cached_property
    def digits(self) -> int:
        """For fills: ten significant ones, and more where the values are large but differ little."""
        observed = self.values[~np.isnan(self.values)]
        spread, size = (np.ptp(observed), np.abs(observed).max()) if len(observed) else (1, 1)
        return min(10 + int(np.log10(max(size / spread, 1))), 17) if spread else 17


class _Style:
    """A decimal mark; the other mark, or a space, may group thousands."""

    def __init__(self, decimal: str) -> None:
        groupers, point = ("," if decimal == "." else ".") + _SPACES, re.escape(decimal)
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{groupers}]\d{{3}})+)"
        self.pattern = re.compile(rf"[-+\N{{MINUS SIGN}}]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?", re.A)
        self.plain = str.maketrans(decimal + "\N{MINUS SIGN}", ".-", groupers)

    def read(self, word: str) -> float:
        """Infinity stands for a word that is no number."""
        return float(word.translate(self.plain)) if self.pattern.fullmatch(word) else np.inf


_STYLES = {mark: _Style(mark) for mark in ".,"}


def starts_as_number(text: str) -> bool:
    return bool(re.match(r"\W*\d", text))


def is_number(text: str) -> bool:
    word = _undressed(text.strip().lower())[0]
    return any(style.pattern.fullmatch(word) for style in _STYLES.values())


def gap_words(request: Request) -> frozenset[str]:
    return _GAP_WORDS | {word.strip().lower() for word in request.missing}


def holds_numbers(name: str, texts: Iterable[str], gaps: frozenset[str]) -> bool:
    """By the vote of its distinct words, so that a stray one is reported later. Codes such as 007 are labels."""
    words = set(islice((word for text in texts if (word := text.strip().lower()) not in gaps), _VOTES))
    numbers = list(filter(is_number, words))
    if any(re.fullmatch(r"0\d+", word) for word in numbers) or not re.search(r"\w", name + "".join(numbers)):
        return False
    return 2 * len(numbers) >= len(words) and not (names_a_label(name) and all(map(str.isdigit, numbers)))


def read_numbers(
    texts: Mapping[int, Sequence[str]], place: Callable[[int, int], str], separator: str, request: Request
) -> tuple[dict[int, Column], str]:
    """The columns, and the decimal mark that they share. `place` names a column's cell, for errors."""
    columns = {k: _Words(column, gap_words(request), partial(place, k)) for k, column in texts.items()}
    has_commas = separator == ";" or any("," in word for words in columns.values() for word in words.bare)
    readings = {
        mark: {k: words.read(mark, request.missing) for k, words in columns.items()}
        for mark in request.decimal or (".," if has_commas else ".")
    }
    failures = {mark: sum(np.count_nonzero(np.isinf(v)) for v in found.values()) for mark, found in readings.items()}
    mark = min(failures, key=failures.__getitem__)
    for k, words in columns.items():
        values, others = readings[mark][k], [readings[other][k] for other in readings if not failures[other]]
        if (bad := np.isinf(values)).any():
            raise ValueError(
                f"{words.cite(int(bad.argmax()))} is not a finite number with the decimal mark {mark!r}. Correct it, "
                "name it as a gap with --missing, or name the columns of numbers with --value."
            )
        if others and (differs := np.abs(others[-1] - values) > 0).any():
            at = int(differs.argmax())
            raise ValueError(
                f"{words.cite(at)} could be {values[at]:g} or {others[-1][at]:g}. "
                "Give the decimal mark with --decimal=. or --decimal=,"
            )
    return {k: words.column(readings[mark][k], request) for k, words in columns.items()}, mark


def rounded(fills: Array, digits: int) -> Array:
    return np.array((f"%.{digits}g " * len(fills) % tuple(fills.tolist())).split(), float)


def _undressed(word: str) -> tuple[str, int, tuple[str, str]]:
    """The bare number, the side on which it is a limit, and its unit."""
    if word.isascii() and word[:1].isdigit() and word[-1].isdigit():
        return word, 0, ("", "")
    word = _ACCOUNTED.sub(r"-\1\2", word.translate(_FULL_WIDTH))
    if not (parts := _DRESSED.fullmatch(word)):
        return word, 0, ("", "")
    return parts[2] + parts[4], _SIGNS.get(parts[1], 0), (parts[3] or "", parts[5] or "")


class _Words:
    """A column's distinct words, each of which is read once."""

    def __init__(self, texts: Sequence[str], gaps: frozenset[str], place: Callable[[int], str]) -> None:
        self._codes, self._texts = pd.factorize(np.array(texts, object))
        words = [text.strip().lower() for text in self._texts]
        self._place, self._is_gap = place, np.array([word in gaps for word in words])
        self.bare, self._sides, self._units = zip(*map(_undressed, words), strict=True)

    def cite(self, word: int) -> str:
        return f"{self._place(int(np.argmax(self._codes == word)))}: {self._texts[word]!r}"

    def read(self, mark: str, missing: Sequence[str]) -> Array:
        values = np.where(self._is_gap, np.nan, list(map(_STYLES[mark].read, self.bare)))
        for word in missing:
            with suppress(StopIteration):
                marker = next(
                    filter(np.isfinite, (_STYLES[either].read(word.strip().lower()) for either in mark + "."))
                )
                values[values == marker] = np.nan
        return values

    def column(self, values: Array, request: Request) -> Column:
        units: dict[str, int] = {}
        for word in np.flatnonzero(~np.isnan(values)).tolist():
            units.setdefault("".join(self._units[word]).strip(), word)
        if len(units) > 1 and ("%" in units or len(units.keys() - {""}) > 1):
            first, second = (self.cite(word) for word in list(units.values())[:2])
            raise ValueError(f"{second} is in another unit than {first[0].lower()}{first[1:]}. Write them alike.")
        values, sides = values[self._codes], np.array(self._sides)[self._codes]
        exact, below, above = (np.where(sides == side, values, np.nan) for side in (0, -1, 1))
        unit = self._units[min(units.values())] if units else ("", "")
        return Column(without_markers(exact, request, self._place), below, above, unit)
