"""pandas: wide and long DataFrames, and Series with a MultiIndex."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.containers.arrays import open_array
from rankfill.containers.axes import Axis, by_variable, dated_axes, label_name, labels_of, listing
from rankfill.containers.coordinates import coordinates_of, seconds
from rankfill.containers.dates import may_be_clock_change
from rankfill.containers.layout import Layout, guess_keys, is_identifier, repeated_rows, with_one_time_axis
from rankfill.containers.opened import Labels, Opened
from rankfill.containers.table import Table
from rankfill.containers.texts import matching_columns, text_columns
from rankfill.observations.entries import Entries, real_array

_SPARSEST_GRID = 4  # cells for each one that has a row


@dataclass(frozen=True, eq=False)
class FrameWrap:
    """Puts an array back into a table. Its fields are part of the format of saved models."""

    layout: Layout
    rest: pd.DataFrame  # the index, and the columns that pass through, named by position
    columns: "pd.Index[Any]"
    keys: list[int]  # the position of each key; levels of the index count from -1 down
    values: list[int]
    dtypes: list[Any]  # by name
    attrs: dict[Any, Any]
    is_series: bool

    def __call__(self, array: Array) -> Any:
        rows, rest = self.layout.rows, self.rest
        absent = self.layout.absent()
        if len(absent := absent[~np.isnan(self.layout.take(array, absent)).all(axis=1)]):
            rows, rest = np.concatenate([rows, absent]), self._extended(absent)
        values, parts = self.layout.take(array, rows), [rest.reset_index(drop=True)] if rest.shape[1] else []
        for dtype in dict.fromkeys(self.dtypes):
            chosen = np.flatnonzero(np.array(self.dtypes) == dtype)
            parts.append(pd.DataFrame(values[:, chosen], columns=np.take(self.values, chosen)).astype(dtype))
        frame = pd.concat(parts, axis=1).sort_index(axis=1).set_axis(rest.index).set_axis(self.columns, axis=1)
        frame.attrs = self.attrs
        return frame.iloc[:, 0] if self.is_series else frame

    def without_passed(self) -> Self:
        """With only the keys and the values, so that a saved model holds nothing that it did not use."""
        keys = [place for place in self.keys if place >= 0]
        kept = sorted([*keys, *self.values])
        moved = {place: k for k, place in enumerate(kept)}
        return replace(
            self,
            rest=self.rest[keys].rename(columns=moved),
            columns=self.columns[kept],
            keys=[moved.get(place, place) for place in self.keys],
            values=[moved[place] for place in self.values],
        )

    def _extended(self, absent: Array) -> pd.DataFrame:
        """With further rows that hold their keys, and the columns that are fixed for a key's label."""
        index = self.rest.index
        levels = pd.DataFrame({-1 - k: index.get_level_values(k) for k in range(index.nlevels)})
        table = pd.concat([levels, self.rest.reset_index(drop=True)], axis=1) if self.rest.shape[1] else levels
        others = [place for place in table if place not in self.keys]
        columns = {place: _longer(table[place], self.layout.carrier(table[place])(absent)) for place in others}
        for place, axis, codes in zip(self.keys, self.layout.keys, absent.T, strict=True):
            own, added = table[place], pd.Series(axis.labels[codes])
            if isinstance(own.dtype, pd.CategoricalDtype):
                own = own.cat.add_categories(pd.Index(added.unique()).difference(own.cat.categories))
                own = own.cat.reorder_categories(own.cat.categories.sort_values()) if axis.dated else own
            columns[place] = pd.concat([own, added.astype(own.dtype)], ignore_index=True)
        if min(self.keys) >= 0 and index.dtype.kind in "iu":  # a count of the rows goes on
            columns[-1] = pd.Series(np.r_[index, index.max() + 1 + np.arange(len(absent))])
        return pd.DataFrame(columns).set_index(list(levels)).rename_axis(index.names)


def _longer(column: "pd.Series[Any]", repeated: Array) -> "pd.Series[Any]":
    """With some rows again, and an empty one for each -1. Integers then become nullable, to keep their digits."""
    if column.dtype.kind in "iub" and (repeated < 0).any():
        column = column.convert_dtypes()
    return column.reindex(np.r_[column.index, repeated]).reset_index(drop=True)


def open_frame(data: Any, weights: Any = None, index: Any = None, value: Any = None, words: Any = ()) -> Opened:
    """`words` names text columns to fill, as `value` may too."""
    table = Table(data)
    if index is None and isinstance(data, pd.Series) and data.index.nlevels > 1:
        places = table.levels
    else:
        places = table.find("index", index)
    values = table.find("value", value)
    named = [place for place, name in enumerate(table.names) if place in values or name in map(label_name, words)]
    named = [place for place in named if table.holds_words(place)]
    values = [place for place in values if place not in named] or value_columns(table, places, weights)
    return open_table(table, places, values, weights, named)


def open_table(
    table: Table, places: list[int], values: list[int], weights: Any = None, named: Sequence[int] = ()
) -> Opened:
    """With its keys at `places`; a wide table has none. `named` has the text columns that are to be filled."""
    if len({*places, *values}) < len(places) + len(values) or min(values, default=0) < 0:
        raise ValueError(f"{table.option('index')} and {table.option('value')} must name different columns.")
    keys = {place: table.axis(place, whole=True) for place in places} or _guessed_keys(table, [*values, *named])
    return _opened(table, keys, values, _layout(table, keys, values, bool(places), len(values)), weights, named)


def open_new_frame(
    data: Any, labels: Labels, recipe: Mapping[str, Any], mode: int, lines: Array | None = None
) -> Opened:
    is_lone = len(labels) == 2 and len(recipe.get("values", ())) == 1
    if "keys" not in recipe or (isinstance(data, pd.Series) and data.index.nlevels < 2 and not is_lone):
        raise TypeError("new must be the same kind of container as the fitted data; one row is frame.iloc[[k]].")
    table, is_long = Table(data, lines), recipe["long"]
    has_new_rows = mode == 0 and not is_long and len(labels) == 2
    has_times = recipe.get("dated") and {*recipe["keys"]} <= {
        table.name(k) for k in (*range(len(table.names)), *table.levels)
    }
    places = [] if has_new_rows and not has_times else table.find("index", recipe["keys"])
    keys = {place: table.axis(place, whole=is_long and n == mode) for n, place in enumerate(places)}
    expected, passed = set(recipe["values"]), {*recipe["passed"], *recipe["keys"]}
    values = [
        place
        for place, name in enumerate(table.names)
        if name in expected or (name not in passed and table.holds_numbers(place))
    ]
    own = _layout(table, keys, values, is_long, len(expected))
    known = [*labels.items(), ("column", recipe["values"])]
    axes = [
        axis if n == mode else axis.aligned(names, name)
        for n, (axis, (name, names)) in enumerate(zip([*own.keys, own.across], known, strict=False))
    ]
    if len(axes[-1]) == 1 < len(own.keys) == len(labels) - 1:
        raise ValueError("new must have two or more columns of numbers, or be an array.")
    return _opened(table, keys, values, Layout(axes[:-1], axes[-1], is_long), None)


def value_columns(table: Table, keys: list[int], weights: Any = None) -> list[int]:
    taken = {*keys, *(table.find("weights", weights) if isinstance(weights, str) else ())}
    numeric = [place for place in range(len(table.names)) if place not in taken and table.holds_numbers(place)]
    named = [place for place in numeric if isinstance(table.frame.columns[place], str)]
    columns = [column for _, column in table.frame.items()]
    labels = {place for place in named if is_identifier(table.names[place], columns[place], place == 0)}
    return [place for place in numeric if place not in labels] or numeric


def _guessed_keys(table: Table, values: list[int]) -> dict[int, Axis]:
    others = sorted({*range(len(table.names))} - {*values})
    has_index = any(table.frame.index.names) or table.frame.index.dtype.kind not in "iu"
    places = [*table.levels, *others] if has_index else [*others, *table.levels]  # a bare count comes last
    candidates = {place: Axis.of(table.name(place), table.column(place)) for place in places if table.can_label(place)}
    keys = guess_keys(list(candidates.values()), len(table.frame))
    return {place: axis for place, axis in candidates.items() if axis in keys}


def _layout(table: Table, keys: dict[int, Axis], values: list[int], is_long: bool, variables: int) -> Layout:
    """`variables` is the number of value columns in the data that is fitted."""
    if table.frame.empty or not values:
        raise ValueError(
            f"Nothing is observed: the table has no {'rows' if values else 'column of numbers'}. "
            f"Its columns are {listing(table.names) or 'none'}."
        )
    axes = list(keys.values())
    if axes and (twice := repeated_rows(axes)):
        cell = ", ".join(f"{axis.name} {axis.names[axis.codes[twice[0]]]!r}" for axis in axes)
        remedy = f"Keep one of them, or add the column that tells them apart to {table.option('index')}."
        if any(axis.dated and may_be_clock_change(axis.labels[axis.codes[twice[0]]]) for axis in axes):
            remedy = "If the clocks went back then, write the times in UTC or with their time zone. If not, keep one."
        raise ValueError(f"{table.rows(*twice)} are both for {cell}. {remedy}")
    if not is_long and variables > 1:
        axes = with_one_time_axis(axes)
    rows = Axis("row", table.frame.index if table.lines is None else pd.Index(table.lines), np.arange(len(table.frame)))
    across = Axis.by_position(label_name(table.frame.columns.name or "column"), table.frame.columns[values])
    return Layout(axes or [rows], across, is_long)


def _opened(
    table: Table, keys: dict[int, Axis], places: list[int], layout: Layout, weights: Any, named: Sequence[int] = ()
) -> Opened:
    values, labels, shape = table.numbers(places), labels_of(layout.axes), layout.shape
    is_whole = weights is None and not (layout.long and layout.absent_count)
    if weights is not None:
        weights = np.broadcast_to(_per_row(table, list(keys), places, "weights", weights), values.shape).astype(float)
    if prod(shape) <= _SPARSEST_GRID * values.size:
        opened = open_array(layout.spread(values), None if weights is None else layout.spread(weights), labels)
    else:
        entries = Entries(layout.cells(layout.rows), values.ravel(), shape)
        opened = open_array(entries, None if weights is None else weights.ravel(), labels)
    others, dtypes = sorted({*range(len(table.names))} - {*places}), table.frame.dtypes.iloc[places]
    wrap = FrameWrap(
        layout=layout,
        rest=table.frame.iloc[:, others].set_axis(others, axis=1).copy(),
        columns=table.frame.columns,
        keys=list(keys),
        values=places,
        dtypes=list(map(_filled_dtype, dtypes, np.ravel(~np.isnan(values).any(axis=0) & is_whole))),
        attrs=table.frame.iloc[:0].attrs,  # a deep copy
        is_series=table.is_series,
    )
    passed = [place for place in others if place not in keys]
    recipe = {
        "keys": [axis.name for axis in keys.values()],
        "values": layout.across.names,
        "passed": [table.names[place] for place in passed],
        "long": layout.long,
        "dated": layout.keys[0].dated,
    }
    is_variables = len(layout.across) > 1 and not layout.across.ranked
    return replace(
        opened,
        wrap=wrap,
        dated=dated_axes(layout.axes),
        variables=len(shape) - 1 if is_variables else None,
        recipe=recipe,
        arrange=partial(_arranged, table, wrap),
        coordinates=coordinates_of(layout.axes) | _row_times(table, layout, passed),
        texts=text_columns(table, layout, passed, named),
        match_texts=partial(matching_columns, table, layout),
    )


def _row_times(table: Table, layout: Layout, passed: list[int]) -> dict[int, Array]:
    """Times that repeat, as those of several patients do, name no row. They still say where each row lies."""
    if len(layout.keys) == 1 and not layout.keys[0].dated and not layout.absent_count:
        for place in passed:
            column = table.column(place)
            if column.dtype.kind == "M" and not column.hasnans:
                return {0: seconds(pd.DatetimeIndex(column))[np.argsort(layout.keys[0].codes)]}
    return {}


def _filled_dtype(dtype: Any, has_no_gap: np.bool) -> str:
    if dtype.kind == "f" or (has_no_gap and dtype.kind in "iub"):
        return str(dtype)
    if isinstance(dtype, pd.ArrowDtype):
        return "double[pyarrow]"
    return "Float64" if dtype.kind in "iub" and not isinstance(dtype, np.dtype) else "float64"


def _arranged(table: Table, wrap: FrameWrap, name: str, given: Any) -> Any:
    layout = wrap.layout
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and _names_columns(given, table)):
        return by_variable(name, given, layout.across, len(layout.axes))
    if not isinstance(given, str | pd.Series | pd.DataFrame) and np.ndim(given) > 2:
        return given
    values = _per_row(table, wrap.keys, wrap.values, name, given).astype(float)
    if values.size == 1:
        return values.reshape(())
    return values[:, np.argsort(layout.across.codes)] if len(values) == 1 else layout.spread(values)


def _names_columns(given: "pd.Series[Any]", table: Table) -> bool:
    return not given.index.equals(table.frame.index) and bool(given.index.isin(table.frame.columns).any())


def _per_row(table: Table, keys: list[int], values: list[int], name: str, given: Any) -> Array:
    """An argument as an array that broadcasts to the table's values."""
    frame, shape = table.frame, (len(table.frame), len(values))
    if isinstance(given, str):
        return table.numbers(table.find(name, given))
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and _names_columns(given, table)):
        return by_variable(name, given, Axis("column", frame.columns[values], np.arange(len(values))), 2)
    if isinstance(given, pd.Series | pd.DataFrame):
        return table.matched(name, given, keys, values)
    array = real_array(name, given)
    array = array[:, None] if array.shape == shape[:1] != shape[1:] else np.atleast_2d(array)
    if array.shape == frame.shape:
        return array[:, values]
    if array.ndim > 2 or any(size not in (1, whole) for size, whole in zip(array.shape, shape, strict=True)):
        raise ValueError(f"{name} must broadcast to the table's values, {shape}; its shape is {np.shape(given)}.")
    return array
