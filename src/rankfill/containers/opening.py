"""The way in for every kind of container. pandas and xarray are imported only if the data is theirs."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, Shape
from rankfill.compute.cluster import needed
from rankfill.containers.arrays import mask_cells, open_array
from rankfill.containers.opened import Labels, Opened
from rankfill.observations.cells import Cells, GappyArray
from rankfill.observations.entries import real_array


def open_data(
    data: Any, weights: Any = None, *, index: Any = None, value: Any = None, words: Any = (), may_be_empty: bool = False
) -> Opened:
    if isinstance(data, Opened):
        opened = data
    elif _is_pandas(data):
        from rankfill.containers.frames import open_frame

        opened = open_frame(data, weights, index, value, words)
    elif _is_other_frame(data):
        arrow = _arrow()
        table = arrow.to_arrow(data)
        opened = open_data(arrow.as_frame(table), as_pandas(weights), index=index, value=value, may_be_empty=True)
        opened = arrow.with_arrow_wrap(opened, table, data)
    elif _is_xarray(data) and index is None:
        from rankfill.containers.xarrays import open_xarray

        opened = open_xarray(data, weights, value)
    elif index is None and value is None:
        opened = open_array(data, weights)
    else:
        raise ValueError(f"index= and value= name a DataFrame's columns. Leave them out for a {type(data).__name__}.")
    if opened.cells.count == 0 and not may_be_empty:
        raise ValueError("Nothing is observed: every cell of data is NaN, masked or of weight 0.")
    return opened


def open_new(new: Any, shape: Shape, labels: Labels | None, recipe: Mapping[str, Any], mode: int) -> Opened:
    """Further slices along `mode` for data that had this shape and these labels, lined up with it."""
    if labels and _is_pandas(new):
        from rankfill.containers.frames import open_new_frame

        new = open_new_frame(new, labels, recipe, mode)
    elif labels and _is_other_frame(new):
        arrow = _arrow()
        table = arrow.to_arrow(new)
        new = arrow.with_arrow_wrap(open_new(arrow.as_frame(table), shape, labels, recipe, mode), table, new)
    elif labels and _is_xarray(new):
        from rankfill.containers.xarrays import open_new_xarray

        new = open_new_xarray(new, labels, recipe, mode)
    opened = open_series(new) if is_lone_array(new) and shape[1:] == (1,) else open_data(new, may_be_empty=True)
    found = opened.cells.shape
    if len(found) != len(shape) or any(found[n] != shape[n] for n in range(len(shape)) if n != mode):
        raise ValueError(f"new must have the shape {shape} on all axes but {mode}; its shape is {found}.")
    return opened


def is_lone_array(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and np.ndim(data[0]) == 0
    return isinstance(data, np.ndarray) and data.ndim == 1


def open_series(data: Any, weights: Any = None) -> Opened:
    """An array with one axis, as a table of one column."""

    def column(array: Any) -> Any:
        return np.asanyarray(array)[:, None] if np.ndim(array) == 1 else array

    return replace(
        open_array(column(data), column(weights)), recipe={"lone": True}, arrange=lambda _, given: column(given)
    )


def open_pattern(mask: Any) -> Opened:
    """Cells that are observed where a mask is true or 1. Data with gaps stands for its own pattern."""
    mask = as_pandas(mask)
    if isinstance(mask, Opened) or not (_is_pandas(mask) or _is_xarray(mask)):
        cells = None if isinstance(mask, Opened) else mask_cells(mask)
        return open_data(mask) if cells is None else Opened(cells)
    is_boolean = _is_pandas(mask) and all(dtype.kind == "b" for dtype in np.atleast_1d(mask.dtypes))
    opened = open_data(mask.astype(float) if is_boolean else mask)
    if isinstance(opened.cells, GappyArray) and (cells := mask_cells(opened.cells.values)) is not None:
        return replace(opened, cells=cells)
    return opened


def open_mask(mask: Any) -> Cells:
    return open_pattern(mask).cells


def broadcasting(name: str, given: Any, opened: Opened) -> Array:
    """A copy in floats of a number for each cell or slice, with one axis for each of the data's.

    For labelled data it may be given by variable, or in a container like the data, and is NaN where that says nothing.
    A `GappyArray` is taken to be in the order of the cells already.
    """
    shape = opened.cells.shape
    given = given.values if isinstance(given, GappyArray) else opened.arrange(name, as_pandas(given))
    array = np.array(real_array(name, given), float, ndmin=len(shape))
    if array.ndim > len(shape) or any(size not in (1, whole) for size, whole in zip(array.shape, shape, strict=True)):
        raise ValueError(f"{name} must broadcast to the data's shape {shape}; its shape is {np.shape(given)}.")
    return array


def as_pandas(data: Any) -> Any:
    """The DataFrame of another library as one of pandas, and anything else as it is."""
    if not _is_other_frame(data):
        return data
    arrow = _arrow()
    return arrow.as_frame(arrow.to_arrow(data))


def _is_other_frame(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns") and not _is_pandas(data)


def _arrow() -> Any:
    needed("narwhals", "polars")
    needed("pyarrow", "polars")
    return import_module("rankfill.containers.arrow")


def _is_pandas(data: Any) -> bool:
    return (pd := sys.modules.get("pandas")) is not None and isinstance(data, pd.DataFrame | pd.Series)


def _is_xarray(data: Any) -> bool:
    return (xr := sys.modules.get("xarray")) is not None and isinstance(data, xr.DataArray | xr.Dataset)
