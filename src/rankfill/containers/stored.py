"""A wrap as JSON and plain arrays, so that a saved result gives its container back with no pickle.

JSON's own scalars and lists stand for themselves. Anything else is ``{"kind": parts}``.
"""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from importlib import import_module
from typing import Any, cast
from zoneinfo import available_timezones

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.containers.arrays import masked
from rankfill.containers.opened import Wrap

_CLASSES = {"Axis": "axes", "Layout": "layout", "FrameWrap": "frames", "XarrayWrap": "xarrays", "ArrowWrap": "arrow"}
_PLAIN: dict[str, Wrap] = {"ndarray": np.asarray, "masked": masked}
_ENCODING = ("units", "calendar", "dtype", "_FillValue", "coordinates", "zlib", "complevel")


def describe(wrap: Wrap) -> tuple[dict[str, Any], dict[str, Array]]:
    """Objects of unknown types, among labels or attributes, are stored as their text."""
    arrays: dict[str, Array] = {}

    def stored(item: Any) -> Any:
        if item is None or type(item) in (bool, int, str):
            return item
        if isinstance(item, list):
            return list(map(stored, item))
        if isinstance(item, np.ndarray) and item.dtype.kind in "biufcmMSU":
            arrays[key := f"wrap{len(arrays)}"] = item
            return {"array": key}
        kind, parts = _taken_apart(item)
        return {kind: stored(parts)}

    plain = [name for name, function in _PLAIN.items() if function is wrap]
    description = {"plain": plain[0]} if plain else stored(wrap)
    try:
        rebuild(description, arrays)
    except Exception as error:  # better now than when the file is all that is left
        raise TypeError(f"The data's labels or attributes cannot be saved in a form that loads: {error}") from error
    return description, arrays


def rebuild(description: Mapping[str, Any], arrays: Mapping[str, Array]) -> Wrap:
    def built(item: Any) -> Any:
        if not isinstance(item, Mapping):
            return list(map(built, item)) if isinstance(item, list) else item
        [(kind, parts)] = item.items()
        return arrays[parts] if kind == "array" else _builder(kind)(*built(parts))

    return _PLAIN[description["plain"]] if "plain" in description else built(description)


def _taken_apart(item: Any) -> tuple[str, list[Any]]:
    import pandas as pd

    if (kind := type(item).__name__) in _CLASSES:
        return kind, [getattr(item, field.name) for field in fields(item)]
    if "xarray" in sys.modules and isinstance(item, sys.modules["xarray"].Dataset):
        return "dataset", _dataset_parts(item)
    match item:
        case np.generic() if item.dtype.kind in "biufcmM":
            return "scalar", [np.asarray(item)]
        case float():
            return "float", [repr(item)]
        case tuple():
            return "tuple", list(item)
        case dict():
            return "dict", [list(pair) for pair in item.items()]
        case np.ndarray():
            return "objects", [item.ravel().tolist(), list(item.shape)]
        case pd.DataFrame():
            return "frame", [
                item.index,
                list(item.columns),
                [pd.Index(column, cast(Any, column.dtype)) for _, column in item.items()],
            ]
        case pd.MultiIndex():
            return "levels", [[item.get_level_values(k) for k in range(item.nlevels)]]
        case pd.RangeIndex():
            return "range", [item.start, item.stop, item.step, item.name]
        case pd.CategoricalIndex():
            return "categories", [item.codes, item.categories, item.ordered, item.name]
        case pd.DatetimeIndex():
            instants = item if item.tz is None else item.tz_convert(None)
            return "times", [instants.to_numpy(), item.tz and _zone(item.tz), _step(item), item.name]
        case timezone():
            return "offset", [item.utcoffset(None).total_seconds(), item.tzname(None)]
        case pd.Index():
            values = (
                item.to_numpy()
                if isinstance(item.dtype, np.dtype)
                else np.where(item.isna(), np.array(None), item.to_numpy(object))
            )
            return "index", [values, _dtype_name(item.dtype), item.name]
        case Decimal():
            return "decimal", [str(item)]
        case timedelta():
            return "duration", [pd.Timedelta(item).isoformat()]
        case pd.Interval():
            return "interval", [item.left, item.right, item.closed]
        case datetime() | date() | time():
            return ("timestamp" if isinstance(item, datetime) else type(item).__name__), [item.isoformat()]
        case _ if hasattr(item, "calendar"):
            return "calendar", [item.calendar, *item.timetuple()[:6]]
    return ("na", []) if item is pd.NA else ("text", [str(item)])


def _zone(zone: tzinfo) -> str | timezone:
    """A name that pandas reads, or a fixed offset. Any other zone becomes UTC, which keeps the instants."""
    offset = zone.utcoffset(None)
    if offset is not None:
        return "UTC" if str(zone) == "UTC" else timezone(offset, zone.tzname(None) or "")
    name = re.sub(r".*zoneinfo/|^tzfile\('|'\)$", "", str(zone))  # dateutil's zones give only their file
    if name not in available_timezones():
        return "UTC"
    return f"dateutil/{name}" if type(zone).__module__.startswith("dateutil") else name


def _step(times: Any) -> str | None:
    """The name of the frequency, if that says all of it, as it does not of holidays."""
    from pandas.tseries.frequencies import to_offset

    with suppress(ValueError):
        if times.freq is not None and to_offset(times.freqstr) == times.freq:
            return times.freqstr
    return None


def _dtype_name(dtype: Any) -> str:
    """Items of a dtype that pandas cannot make from its name come back as objects."""
    from pandas.api.types import pandas_dtype

    try:
        pandas_dtype(str(dtype))
    except (TypeError, ValueError, NotImplementedError):
        return "object"
    return str(dtype)


def _dataset_parts(dataset: Any) -> list[Any]:
    stacked = {
        dim: list(index.names) for dim, index in dataset.indexes.items() if index.nlevels > 1 and dim in dataset.dims
    }
    flat = dataset.reset_index(list(stacked))
    variables = {
        name: (
            own.dims,
            own.to_numpy(),
            own.attrs,
            {key: own.encoding[key] for key in _ENCODING if key in own.encoding},
        )
        for name, own in flat.variables.items()
    }
    return [variables, list(flat.coords), stacked, dataset.attrs]


def _builder(kind: str) -> Callable[..., Any]:
    import pandas as pd

    if kind in _CLASSES:
        return getattr(import_module(f"rankfill.containers.{_CLASSES[kind]}"), kind)

    def times(values: Array, zone: Any, step: str | None, name: Any) -> Any:
        index = pd.DatetimeIndex(values, name=name)
        return pd.DatetimeIndex(index.tz_localize("UTC").tz_convert(zone) if zone else index, freq=step)  # type: ignore[arg-type]

    def frame(index: Any, names: list[Any], columns: list[Any]) -> Any:
        series = (pd.Series(column, dtype=column.dtype) for column in columns)
        return pd.DataFrame(dict(zip(names, series, strict=True)), pd.RangeIndex(len(index))).set_axis(index)

    def dataset(variables: Any, coords: list[Any], stacked: Any, attrs: Any) -> Any:
        return import_module("xarray").Dataset(variables, attrs=attrs).set_coords(coords).set_index(stacked)

    builders: dict[str, Callable[..., Any]] = {
        "scalar": lambda array: array[()],
        "float": float,
        "tuple": lambda *items: items,
        "dict": lambda *pairs: dict(pairs),
        "objects": lambda items, shape: np.fromiter(items, object).reshape(shape),
        "frame": frame,
        "levels": pd.MultiIndex.from_arrays,
        "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
        "categories": lambda *parts: pd.CategoricalIndex(pd.Categorical.from_codes(*parts[:3]), name=parts[3]),
        "times": times,
        "index": lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
        "interval": pd.Interval,
        "timestamp": pd.Timestamp,
        "date": date.fromisoformat,
        "time": time.fromisoformat,
        "calendar": lambda calendar, *parts: import_module("cftime").datetime(*parts, calendar=calendar),
        "dataset": dataset,
        "na": lambda: pd.NA,
        "text": str,
        "offset": lambda seconds, name: timezone(timedelta(seconds=seconds), name),
        "decimal": Decimal,
        "duration": pd.Timedelta,
    }
    return builders[kind]
