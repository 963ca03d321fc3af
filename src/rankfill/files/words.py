"""A column of typed cells, held so that millions of them are judged in a few steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array

_NINES = str.maketrans("012345678", "9" * 9)


@dataclass(frozen=True, eq=False)
class Words:
    """Rows point to distinct texts, and those to their forms: ``$12.50`` and ``$37.25`` have the form ``$99.99``."""

    codes: Array  # each row's text
    texts: Array
    form_codes: Array  # each text's form
    forms: Array
    stored: Array  # for each text, the number of a spreadsheet's cell that holds one, and otherwise NaN

    @classmethod
    def of(cls, codes: Array, joined: str) -> Self:
        """`joined` has a NUL after each text."""
        texts = np.array(joined.split("\0")[:-1], object)
        form_codes, forms = pd.factorize(np.array(joined.translate(_NINES).split("\0")[:-1], object))
        return cls(codes, texts, form_codes, forms, np.full(len(texts), np.nan))

    @classmethod
    def of_cells(cls, cells: Sequence[Any], spell: Callable[[Any], str]) -> Self:
        """The number 2.011 and the text "2.011" stay apart, since only the text has a decimal mark to choose."""
        distinct: dict[tuple[str, bool], int] = {}
        pairs = [(spell(cell), type(cell) in (int, float)) for cell in cells]
        codes = np.array([distinct.setdefault(pair, len(distinct)) for pair in pairs], np.intp)
        stored = np.array([float(text) if is_number else np.nan for text, is_number in distinct])
        return replace(cls.of(codes, "".join(text + "\0" for text, _ in distinct)), stored=stored)

    def __getitem__(self, row: int) -> str:
        return self.texts[self.codes[row]]

    def take(self, rows: Array) -> Self:
        """With only the texts of these rows."""
        if len(rows) == len(self.codes):
            return self
        used, codes = _compacted(self.codes[rows], len(self.texts))
        used_forms, form_codes = _compacted(self.form_codes[used], len(self.forms))
        return type(self)(codes, self.texts[used], form_codes, self.forms[used_forms], self.stored[used])

    def texts_where(self, test: Callable[[str], object]) -> Array:
        """The test sees only forms, so it must not tell one digit from another."""
        return np.array([bool(test(form)) for form in self.forms], bool)[self.form_codes]

    def where(self, test: Callable[[str], object]) -> Array:
        """The same for each row."""
        return self.texts_where(test)[self.codes]

    def texts_among(self, words: frozenset[str]) -> Array:
        """Whether each text, stripped and in lower case, is one of these."""
        forms = _forms(words)
        found = self.texts_where(lambda form: form.strip().lower() in forms)
        found[found] = [text.strip().lower() in words for text in self.texts[found]]
        return found

    def labels(self, names: Sequence[str] | None = None) -> "pd.Categorical":
        """Each text as its name, by default without the spaces around it. An empty one is no label."""
        spelled = np.array([text.strip() for text in self.texts] if names is None else names, object)
        codes, distinct = pd.factorize(np.where(spelled == "", np.array(None), spelled))
        return pd.Categorical.from_codes(codes[self.codes], pd.Index(distinct))


@lru_cache(16)
def _forms(words: frozenset[str]) -> set[str]:
    return {word.translate(_NINES) for word in words}


def _compacted(codes: Array, count: int) -> tuple[Array, Array]:
    is_used = np.bincount(codes, minlength=count) > 0
    return is_used, (is_used.cumsum() - 1)[codes]
