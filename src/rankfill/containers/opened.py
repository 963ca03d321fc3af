"""Checked cells, with what is needed to name them and to give them back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.observations.cells import Cells
from rankfill.observations.entries import Entries

Labels: TypeAlias = Mapping[str, Sequence[str]]  # each axis's name, and its slices' names
Wrap: TypeAlias = Callable[[Array], Any]


@dataclass(frozen=True, eq=False)
class TextColumn:
    name: str
    place: int  # among the table's columns
    levels: Sequence[str]
    is_filled: bool
    codes: Array  # on the table's axes of keys; NaN for a blank


@dataclass(frozen=True, eq=False)
class Container:
    """The way back from an array, with any text columns' codes after its numbers, to the user's kind of data."""

    wrap: Wrap
    labels: Labels | None
    recipe: Mapping[str, Any]
    texts: Sequence[TextColumn] = ()

    @property
    def is_lone(self) -> bool:
        """Whether the data came as an array with one axis."""
        return bool(self.recipe.get("lone"))

    @property
    def takes_words(self) -> bool:
        return hasattr(self.wrap, "rest") and "written" not in self.recipe

    def wrapped(self, array: Array, *, words: bool = True) -> Any:
        first = array.shape[-1] - len(self.texts)
        data = self.wrap(array[..., 0] if self.is_lone else array[..., :first])
        for k, column in enumerate(self.texts, first):
            if words and column.is_filled:
                from rankfill.containers.texts import with_words

                with_words(data, self.wrap.layout, column, array[..., k])  # type: ignore[attr-defined]
        return data

    def by_level(self, text: int, levels: Array, chances: Array) -> Any:
        """A variable's probabilities: for a DataFrame, as one too. `text` is negative for a column of numbers."""
        wrap: Any = getattr(self.wrap, "places", self.wrap)
        if not hasattr(wrap, "layout"):
            return chances
        import pandas as pd

        names = [self.texts[text].levels[int(code)] for code in levels] if text >= 0 else levels
        rows = chances[*wrap.layout.rows.T]
        return pd.DataFrame(rows, wrap.rest.index if len(wrap.rest) == len(rows) else None, names)

    def without_slices(self, axis: int) -> Self:
        """All that new data is matched by, and nothing of the slices along `axis`."""
        labels = self.labels and {name: [""] if n == axis else own for n, (name, own) in enumerate(self.labels.items())}
        texts = [replace(column, codes=np.zeros(0)) for column in self.texts]
        return type(self)(np.asarray, labels, self.recipe, texts)


@dataclass(frozen=True, eq=False)
class Opened:
    cells: Cells
    wrap: Wrap = np.asarray  # puts a filled array into the user's kind of container
    source: tuple[Entries, Array | slice] | None = None  # listed data as it came, and which of its cells are observed
    labels: Labels | None = None
    dated: tuple[int, ...] = ()  # the axes whose labels are times, in rising order
    variables: int | None = None  # the axis whose labels name variables, which may be in unlike units
    recipe: Mapping[str, Any] = field(default_factory=dict)  # how a table was read, in JSON's types, for new data
    arrange: Callable[[str, Any], Any] = lambda _, given: given  # brings an argument into the order of `cells`
    coordinates: Mapping[int, Array] = field(default_factory=dict)  # by axis; times are in seconds
    texts: Sequence[TextColumn] = ()
    match_texts: Callable[[Sequence[TextColumn]], Sequence[TextColumn]] | None = None  # finds fitted ones in a table

    @property
    def dtype(self) -> np.dtype[Any]:
        """Floats keep their dtype, and integers become floats."""
        return self.cells.values.dtype if self.cells.values.dtype.kind == "f" else np.dtype(float)

    def container(self, texts: Sequence[TextColumn]) -> Container:
        return Container(self.wrap, self.labels, self.recipe, texts)

    def with_texts(self, fitted: Sequence[TextColumn]) -> Self:
        """With the text columns of fitted data. An array has only blanks in them."""
        if self.match_texts is not None:
            found = self.match_texts(fitted)
            can_fill = self.container(()).takes_words
            return replace(self, texts=[replace(own, is_filled=own.is_filled and can_fill) for own in found])
        blanks = np.full(self.cells.shape[:-1], np.nan)
        return replace(self, texts=[replace(own, is_filled=False, codes=blanks) for own in fitted])


def name_cell(position: Iterable[Any], labels: Labels | None) -> str:
    """For example ``(3, 7)`` or ``(Ohio, 1988)``."""
    axes = list((labels or {}).values())
    return f"({', '.join(axes[n][k] if axes else str(k) for n, k in enumerate(position))})"
