"""A column of labels as people type them, in which ``Ohio`` and ``OHIO`` name one slice."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from rankfill.containers.dates import MONTH

_MONTH = MONTH + r"\.?"
_DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){{1,2}}"
    rf"|\d\d?[- ]{_MONTH}[- ]\d+|{_MONTH} \d\d?,? \d+)\b"
)


def merge_spellings(typed: Iterable[str], place: Callable[[int], str]) -> tuple[list[str], tuple[str, str] | None]:
    """Each label as it was first typed, and an example of one that was typed in two ways."""
    texts = list(typed)
    firsts: dict[str, str] = {}
    merged = {text: firsts.setdefault(plain_label(text), text) for text in dict.fromkeys(texts)}
    _require_one_date_style(firsts, lambda text: place(texts.index(text)))
    example = next(((text, first) for text, first in merged.items() if text.strip() != first.strip()), None)
    names = {text: first.strip() for text, first in merged.items()}
    return [names[text] for text in texts], example


def plain_label(label: str) -> str:
    label = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
    if _DATE.match(label):
        return re.sub(r"(?<![\d.])0(?=\d)|(?<=^\d\d\.)0|[ t]0?0:00(:00)?$", "", label)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label)


def _require_one_date_style(typed: dict[str, str], place: Callable[[str], str]) -> None:
    """Which of 2024-02-01 and 2024-01-02 is 01/02/2024 cannot be told, and a wrong guess would move data."""
    styles: dict[str, str] = {}
    for label, text in typed.items():
        if date := _DATE.match(label):
            styles.setdefault(re.sub(r"\d\d?", "n", re.sub(r"\d{4}", "y", re.sub(_MONTH, "m", date[0]))), text)
    if len(styles) > 1:
        first, second = list(styles.values())[:2]
        raise ValueError(
            f"{place(second)}: the date {second!r} is written in another way than {first!r} above it. "
            "Write all dates alike, or pass --exact-labels."
        )
