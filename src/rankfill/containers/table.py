"""A DataFrame's columns and index levels: found by name, read as labels or numbers, and named in errors."""

import re
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.containers.axes import Axis, label_name, listing

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")


class Table:
    """Columns have places from 0 up, and the levels of the index from -1 down."""

    def __init__(self, data: Any, lines: Array | None = None) -> None:
        self.is_series, self.lines = isinstance(data, pd.Series), lines
        self.frame: pd.DataFrame = data.to_frame(data.name) if self.is_series else data
        self.names = list(map(label_name, self.frame.columns))
        self.levels = [-1 - level for level in range(self.frame.index.nlevels)]
        self._dtypes = list(self.frame.dtypes)

    def name(self, place: int) -> str:
        if place >= 0:
            return self.names[place] or "row"
        name = self.frame.index.names[-1 - place]
        return label_name(name) if name is not None else "row" if len(self.levels) == 1 else f"level_{-1 - place}"

    def column(self, place: int) -> Any:
        return self.frame.iloc[:, place] if place >= 0 else self.frame.index.get_level_values(-1 - place)

    def option(self, name: str) -> str:
        return f"{name}=" if self.lines is None else f"--{name}"

    def rows(self, *rows: int) -> str:
        """For example ``Lines 2 and 43``."""
        names = [label_name(self.frame.index[row]) if self.lines is None else str(self.lines[row]) for row in rows]
        return ("Row" if self.lines is None else "Line") + "s" * (len(rows) > 1) + " " + " and ".join(names)

    def find(self, option: str, given: Any) -> list[int]:
        """The places of the columns or levels with these names."""
        if given is None:
            return []
        is_one = np.ndim(given) == 0 or (isinstance(given, tuple) and given in self.frame.columns)
        known: dict[str, list[int]] = {}
        for place in (*range(len(self.names)), *self.levels):
            known.setdefault(self.name(place), []).append(place)
        places = []
        for name in map(label_name, [given] if is_one else given):
            if name not in known:
                raise ValueError(
                    f"The table has no column {name!r} for {self.option(option)}; it has {listing(self.names)}."
                )
            if (count := sum(place >= 0 for place in known[name])) > 1:
                raise ValueError(f"The table has {count} columns named {name!r}. Rename all but one.")
            places.append(known[name][0])
        return places

    def axis(self, place: int, *, whole: bool) -> Axis:
        if (unnamed := np.asarray(self.column(place).isna())).any():
            row = self.rows(int(unnamed.argmax()))
            raise ValueError(f"{row} has no {self.name(place)!r}. Write the label in, or remove the row.")
        return Axis.of(self.name(place), self.column(place), whole=whole)

    def can_label(self, place: int) -> bool:
        """Lists and the like, which cannot be hashed, only pass through."""
        return pd.api.types.infer_dtype(self.column(place)) not in ("mixed", "mixed-integer", "unknown-array")

    def holds_numbers(self, place: int) -> bool:
        """Measurements with a stray word count too, so that the word is reported and their gaps are not passed over."""
        dtype = self._dtypes[place]
        if dtype.kind in "iufc" or not pd.api.types.is_string_dtype(dtype):
            return dtype.kind in "iufc"
        if (kind := pd.api.types.infer_dtype(column := self.column(place))) in _NUMBERS:
            return True
        if self.lines is not None or kind not in ("string", "mixed", "mixed-integer"):
            return False
        some = column.dropna().iloc[:1000]
        measured = [isinstance(item, Number) or bool(re.fullmatch(r"-?\d+\.\d+", str(item))) for item in some]
        return 2 * sum(measured) > len(some)

    def holds_words(self, place: int) -> bool:
        column = self.column(place)
        if self.holds_numbers(place) or column.dtype.kind != "O":
            return False
        words = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column.dropna().iloc[:1000]
        return (
            bool(pd.to_numeric(words.astype(object), errors="coerce").isna().all())
            or pd.api.types.infer_dtype(words) == "boolean"
        )

    def numbers(self, places: list[int]) -> Array:
        """These columns in floats."""
        frame = self.frame.iloc[:, places]
        for k, place in enumerate(places):
            if self._dtypes[place].kind not in "iufb":
                frame.isetitem(k, self._parsed(place))
        is_single = all(str(dtype).lower() in ("float32", "float[pyarrow]") for dtype in frame.dtypes)
        values = frame.to_numpy(np.float32 if is_single else float, na_value=np.nan)
        for k, place in enumerate(places):
            if self._dtypes[place].kind in "iu" and (np.abs(values[:, k]) >= 2**53).any():
                raise ValueError(
                    f"The column {self.names[place]!r} holds integers beyond 2**53, which would change as floats. "
                    f"Subtract an offset, or name the columns to fill with {self.option('value')}."
                )
        return values

    def matched(self, name: str, given: Any, keys: list[int], values: list[int]) -> Array:
        """The numbers of another table at this one's rows and value columns, with NaN where it has none."""
        other = Table(given)
        found = {other.name(place): place for place in (*other.levels, *range(len(other.names)))}
        if keys and all(self.name(place) in found for place in keys):
            own = pd.MultiIndex.from_arrays([self.column(place) for place in keys])
            theirs: Any = pd.MultiIndex.from_arrays([other.column(found[self.name(place)]) for place in keys])
        else:
            own, theirs = self.frame.index, other.frame.index  # type: ignore[assignment]
        if not (own.equals(theirs) or theirs.is_unique):
            raise ValueError(f"{name} has the row {label_name(theirs[theirs.duplicated()][0])!r} twice.")
        rows = np.arange(len(own)) if own.equals(theirs) else theirs.get_indexer(own)
        columns = np.array([0] if other.is_series else [found.get(self.names[place], -1) for place in values])
        if rows.max() < 0 or columns.max() < 0:
            raise ValueError(f"{name} must have the labels of the data, but shares no row or no column with it.")
        numbers = np.full((len(other.frame) + 1, len(columns)), np.nan)
        numbers[:-1, columns >= 0] = other.numbers(columns[columns >= 0].tolist())
        return numbers[rows]

    def _parsed(self, place: int) -> Array:
        column = self.column(place)
        if column.dtype.kind != "O":
            raise TypeError(f"The column {self.names[place]!r} must hold real numbers; its dtype is {column.dtype}.")
        numbers = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
        if (stray := np.isnan(numbers) & column.notna().to_numpy()).any():
            row = int(stray.argmax())
            remedy = f"Correct it, write NaN for a gap, or name the columns to fill with {self.option('value')}."
            if self.lines is None and (limit := re.match(r"\s*([<>])\s*[-\d.]", str(column.iloc[row]))):
                remedy = f"Write NaN there, and pass the limit as {'below' if limit[1] == '<' else 'above'}=."
            raise ValueError(
                f"{self.rows(row)}, column {self.names[place]!r}: {column.iloc[row]!r} is not a number. {remedy}"
            )
        return numbers
