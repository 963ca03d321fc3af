"""A column of numbers as people type them."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array

_DASHES = ("-", "--", "---", "\N{EN DASH}", "\N{EM DASH}")
GAP_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", ".", "..", "?", *_DASHES})

_NINES = re.compile(r"-9{2,}(\.9+)?|9{3,}(\.9+)?")
_SPACES = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"


class Numbers(NamedTuple):
    values: Array  # NaN at gaps
    decimal: str


class Spelling(NamedTuple):
    """What a user has said about the numbers in a file."""

    decimal: str | None = None
    missing: Sequence[str] = ()
    exact: bool = False  # values that look like markers are data


def starts_as_number(text: str) -> bool:
    return bool(re.match(r"\W*\d", text))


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


def read_numbers(texts: Sequence[str], place: Callable[[int], str], separator: str, spelling: Spelling) -> Numbers:
    """`place` names the cell at a position, for errors."""
    words = [text.strip().lower() for text in texts]
    decimal, missing = spelling.decimal, {word.strip().lower() for word in spelling.missing}
    markers = GAP_WORDS | missing

    def read(mark: str) -> Array:
        style = _Style(mark)
        values = np.array([np.nan if word in markers else style.read(word) for word in words])
        for word in missing:
            if np.isfinite(marker := min(_Style(either).read(word) for either in (mark, "."))):
                values[values == marker] = np.nan
        return values

    readings = {mark: read(mark) for mark in decimal or (".," if "," in "".join(words) or separator == ";" else ".")}
    mark = min(readings, key=lambda mark: np.count_nonzero(np.isinf(readings[mark])))
    values = readings[mark]
    if (bad := np.isinf(values)).any():
        at = int(bad.argmax())
        raise ValueError(
            f"{place(at)}: {texts[at]!r} is not a finite number with the decimal mark {mark!r}. "
            "Correct it, or name it as a gap with --missing."
        )
    for other in readings.values():
        if not np.isinf(other).any() and (differs := np.abs(other - values) > 0).any():
            at = int(differs.argmax())
            raise ValueError(
                f"{place(at)}: {texts[at]!r} could be {values[at]:g} or {other[at]:g}. "
                "Give the decimal mark with --decimal=. or --decimal=,"
            )
    if not spelling.exact and (suspect := _undeclared_marker(values)) is not None:
        raise ValueError(
            f"{place(suspect)}: {texts[suspect]!r} lies far from all other values, and looks like a marker for "
            f"gaps. If it is, pass --missing={texts[suspect].strip()}; if it is data, pass --exact-values."
        )
    return Numbers(values, mark)


def _undeclared_marker(values: Array) -> int | None:
    """The position of a row of nines that stands apart, or of the one negative number, repeated, among positives."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) > 2:
        for end, rest in ((0, distinct[1:]), (-1, distinct[:-1])):
            gap, step = np.abs(rest - distinct[end]).min(), np.median(np.diff(rest))
            nines = _NINES.fullmatch(f"{distinct[end]:.15g}")
            negative = distinct[end] <= -1 and rest[0] >= 0
            if (nines and (negative or gap > np.ptp(rest))) or (negative and counts[end] > 2 and gap > 5 * step):
                return int(np.argmax(values == distinct[end]))
    return None
