"""The columns of a table that hold a few repeated words. They inform the fill, and some are filled themselves."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.containers.axes import label_name
from rankfill.containers.layout import Layout
from rankfill.containers.opened import TextColumn
from rankfill.containers.table import Table

_REPEATS = 3  # how often its words recur, on average, for a column to be more than names or free text
_LOOKED_AT = 5000  # rows that show whether it is


def text_columns(table: Table, layout: Layout, places: Sequence[int], named: Collection[int]) -> list[TextColumn]:
    """Those among some `places`. Blanks in plain text often mean "none", so only `named` columns of it are filled."""
    if len(layout.axes) == len(layout.keys) or layout.across.ranked:
        return []
    columns = []
    for place in places:
        column = table.column(place)
        is_typed = isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(column) == "boolean"
        if not (is_typed or pd.api.types.infer_dtype(column) == "string" or place in named):
            continue
        if not is_typed and place not in named and column.iloc[:_LOOKED_AT].nunique() > _LOOKED_AT // 2:
            continue
        codes, levels = pd.factorize(column, sort=is_typed)
        if len(levels) and (is_typed or place in named or _REPEATS * len(levels) <= np.count_nonzero(codes >= 0)):
            is_filled = table.lines is None and (is_typed or place in named)  # a file's text stays as it is
            names = list(map(label_name, levels))
            columns.append(TextColumn(table.names[place], place, names, is_filled, _spread(layout, codes)))
    return columns


def matching_columns(table: Table, layout: Layout, fitted: Sequence[TextColumn]) -> list[TextColumn]:
    """The fitted columns in new data. A word that is new, or a column that is absent, says nothing."""
    columns = []
    for known in fitted:
        if known.name not in table.names:
            columns.append(replace(known, is_filled=False, codes=_spread(layout, np.full(len(table.frame), -1))))
            continue
        place = table.names.index(known.name)
        codes, levels = pd.factorize(table.column(place))
        among_known = np.append(pd.Index(known.levels).get_indexer(pd.Index(list(map(label_name, levels)))), -1)
        is_filled = known.is_filled and table.lines is None
        columns.append(replace(known, place=place, is_filled=is_filled, codes=_spread(layout, among_known[codes])))
    return columns


def with_words(frame: pd.DataFrame, layout: Layout, column: TextColumn, codes: Array) -> None:
    """Write the words for some codes into a column's blanks, in its own dtype."""
    own = frame.iloc[:, column.place].copy()
    codes = codes[*layout.rows.T]
    rows = np.flatnonzero(own.isna().to_numpy()[: len(codes)] & ~np.isnan(codes))
    if not len(rows):
        return
    words = _words(own, column.levels)[codes[rows].astype(int)]
    if isinstance(own.dtype, pd.CategoricalDtype):
        own = own.cat.add_categories(pd.Index(list(words)).unique().difference(own.cat.categories, sort=False))
    elif own.dtype.kind == "f":  # new data in which the column is wholly blank
        own = own.astype(object)
    own.iloc[rows] = list(words)
    frame.isetitem(column.place, own.array)


def _words(column: "pd.Series[Any]", levels: Sequence[str]) -> Array:
    """The levels as the column's own kind of object."""
    own = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column.dropna().unique()
    known: dict[str, Any] = {"True": True, "False": False} if {*levels} <= {"True", "False"} else {}
    known |= {label_name(word): word for word in own}
    return np.fromiter((known.get(level, level) for level in levels), object)


def _spread(layout: Layout, codes: Array) -> Array:
    array = np.full(tuple(map(len, layout.keys)), np.nan, np.float32)
    array[*layout.rows.T] = np.where(codes < 0, np.nan, codes)
    return array
