"""pandas: wide and long DataFrames, and Series with a MultiIndex."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.containers.arrays import open_array
from rankfill.containers.axes import Axis, by_variable, dated_axes, label_name, labels_of, listing
from rankfill.containers.layout import Layout, guess_keys, is_identifier, repeated_rows, with_one_time_axis
from rankfill.containers.opened import Labels, Opened
from rankfill.containers.table import Table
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

    def _extended(self, absent: Array) -> pd.DataFrame:
        """With further rows that hold only their keys."""
        count, index = len(self.rest), self.rest.index
        levels = pd.DataFrame({-1 - k: index.get_level_values(k) for k in range(index.nlevels)})
        table = pd.concat([levels, self.rest.reset_index(drop=True)], axis=1) if self.rest.shape[1] else levels
        columns = {place: _longer(column, count + len(absent)) for place, column in table.items()}
        for place, axis, codes in zip(self.keys, self.layout.keys, absent.T, strict=True):
            own, added = table[place], pd.Series(axis.labels[codes])
            if isinstance(own.dtype, pd.CategoricalDtype):
                own = own.cat.add_categories(pd.Index(added.unique()).difference(own.cat.categories))
                own = own.cat.reorder_categories(own.cat.categories.sort_values()) if axis.dated else own
            columns[place] = pd.concat([own, added.astype(own.dtype)], ignore_index=True)
        if min(self.keys) >= 0 and index.dtype.kind in "iu":  # a count of the rows goes on
            columns[-1] = pd.Series(np.r_[index, index.max() + 1 + np.arange(len(absent))])
        return pd.DataFrame(columns).set_index(list(levels)).rename_axis(index.names)


def _longer(column: "pd.Series[Any]", count: int) -> "pd.Series[Any]":
    """Integers become nullable, since large ones would change as floats."""
    return (column.convert_dtypes() if column.dtype.kind in "iub" else column).reindex(range(count))


def open_frame(
    data: Any, weights: Any = None, index: Any = None, value: Any = None, lines: Sequence[int] | None = None
) -> Opened:
    """`lines` has each row's line, where the frame was read from a file."""
    table = Table(data, lines)
    if index is None and isinstance(data, pd.Series):
        if data.index.nlevels < 2:
            raise ValueError("A Series needs a MultiIndex, with a level for each axis. Or pass a DataFrame.")
        places = table.levels
    else:
        places = table.find("index", index)
    values = table.find("value", value) if value is not None else _value_columns(table, places, weights)
    if len({*places, *values}) < len(places) + len(values) or min(values, default=0) < 0:
        raise ValueError(f"{table.option('index')} and {table.option('value')} must name different columns.")
    keys = {place: table.axis(place, whole=True) for place in places} or _guessed_keys(table, values)
    return _opened(table, keys, values, _layout(table, keys, values, bool(places), len(values)), weights)


def open_new_frame(
    data: Any, labels: Labels, recipe: Mapping[str, Any], mode: int, lines: Sequence[int] | None = None
) -> Opened:
    if "keys" not in recipe or (isinstance(data, pd.Series) and data.index.nlevels < 2):
        raise TypeError("new must be the same kind of container as the fitted data; one row is frame.iloc[[k]].")
    table, is_long = Table(data, lines), recipe["long"]
    has_new_rows = mode == 0 and not is_long and len(labels) == 2 and len(recipe["values"]) > 1
    places = [] if has_new_rows else table.find("index", recipe["keys"])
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


def _value_columns(table: Table, keys: list[int], weights: Any) -> list[int]:
    taken = {*keys, *(table.find("weights", weights) if isinstance(weights, str) else ())}
    numeric = [place for place in range(len(table.names)) if place not in taken and table.holds_numbers(place)]
    named = [place for place in numeric if isinstance(table.frame.columns[place], str)]
    labels = {place for place in named if is_identifier(table.names[place], table.column(place), place == 0)}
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
        raise ValueError(
            f"{table.rows(*twice)} are both for {cell}. Keep one of them, or add the column that tells them apart "
            f"to {table.option('index')}."
        )
    if not is_long and variables > 1:
        axes = with_one_time_axis(axes)
    rows = Axis("row", table.frame.index if table.lines is None else pd.Index(table.lines), np.arange(len(table.frame)))
    across = Axis.by_position(label_name(table.frame.columns.name or "column"), table.frame.columns[values])
    return Layout(axes or [rows], across, is_long)


def _opened(table: Table, keys: dict[int, Axis], places: list[int], layout: Layout, weights: Any) -> Opened:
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
    recipe = {
        "keys": [axis.name for axis in keys.values()],
        "values": layout.across.names,
        "passed": [table.names[place] for place in others if place not in keys],
        "long": layout.long,
    }
    is_variables = len(layout.across) > 1 and not layout.across.ranked
    return replace(
        opened,
        wrap=wrap,
        dated=dated_axes(layout.axes),
        variables=len(shape) - 1 if is_variables else None,
        recipe=recipe,
        arrange=partial(_arranged, table, wrap),
    )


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
