"""A column of labels, which name the slices of one axis."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){{1,2}}"
    rf"|\d\d?[- ]{_MONTH}[- ]\d+|{_MONTH} \d\d?,? \d+)\b"
)


class Axis(NamedTuple):
    codes: Array  # each row's slice; slices are numbered as they first appear
    names: list[str]  # as first typed


def number_labels(texts: Sequence[str]) -> Axis:
    codes: dict[str, int] = {}
    return Axis(np.array([codes.setdefault(text, len(codes)) for text in texts], np.int32), list(codes))


def merge_spellings(axis: Axis, place: Callable[[int], str]) -> tuple[Axis, tuple[str, str] | None]:
    """The axis on which ``Ohio`` and ``OHIO`` are one slice, and an example of such a pair."""
    plain = number_labels(list(map(_plain, axis.names)))
    _require_one_date_style(axis, plain, place)
    firsts = np.unique(plain.codes, return_index=True)[1]
    later = np.flatnonzero(firsts[plain.codes] != np.arange(len(plain.codes)))
    example = (axis.names[later[0]], axis.names[firsts[plain.codes[later[0]]]]) if len(later) else None
    return Axis(plain.codes[axis.codes], [axis.names[first] for first in firsts]), example


def _plain(label: str) -> str:
    label = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
    if _DATE.match(label):
        return re.sub(r"(?<![\d.])0(?=\d)|(?<=^\d\d\.)0|[ t]0?0:00(:00)?$", "", label)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label)


def _require_one_date_style(axis: Axis, plain: Axis, place: Callable[[int], str]) -> None:
    """Which of 2024-02-01 and 2024-01-02 is 01/02/2024 cannot be told, and a wrong guess would move data."""
    styles: dict[str, int] = {}
    for code, label in enumerate(plain.names):
        if date := _DATE.match(label):
            styles.setdefault(re.sub(r"\d\d?", "n", re.sub(r"\d{4}", "y", re.sub(_MONTH, "m", date[0]))), code)
    if len(styles) > 1:
        first, second = (int(np.argmax(plain.codes[axis.codes] == code)) for code in list(styles.values())[:2])
        raise ValueError(
            f"{place(second)}: the date {axis.names[axis.codes[second]]!r} is written in another way than "
            f"{axis.names[axis.codes[first]]!r} above it. Write all dates alike, or pass --exact-labels."
        )
