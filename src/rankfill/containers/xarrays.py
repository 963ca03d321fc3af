"""xarray: a DataArray, or the variables of a Dataset that share their dimensions."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rankfill.compute.arrays import Array
from rankfill.containers.arrays import open_array
from rankfill.containers.axes import Axis, by_variable, dated_axes, label_name, labels_of, listing, unused
from rankfill.containers.coordinates import coordinates_of
from rankfill.containers.opened import Labels, Opened
from rankfill.containers.packing import PACKING, Packing
from rankfill.observations.entries import real_array

_POINTERS = ("bounds", "climatology", "coordinates", "grid_mapping", "cell_measures", "ancillary_variables")
_FLAGS = {"flag_values", "flag_masks", "flag_meanings"}


@dataclass(frozen=True, eq=False)
class XarrayWrap:
    """Puts an array back among its coordinates. Its fields are part of the format of saved models."""

    rest: xr.Dataset  # the coordinates, the attributes and the variables that pass through
    dims: list[Any]  # in the order of the array's axes
    codes: list[Array]  # for each, the slice at each of the user's positions
    variables: list[dict[str, Any]]  # each one's name, slice, dims, dtype, attrs and encoding
    order: list[Any] | None  # all of a Dataset's variables; None for a DataArray

    def __call__(self, array: Array) -> Any:
        layers = array.reshape(*array.shape[: len(self.dims)], -1)
        for axis, codes in enumerate(self.codes):
            if not np.array_equal(codes, np.arange(layers.shape[axis])):
                layers = layers.take(codes, axis)
        rest, filled = self.rest.copy(deep=True), {}
        for own in self.variables:
            values = layers[..., own["slice"]].astype(own["dtype"], copy=False)
            variable = xr.Variable(self.dims, values, deepcopy(own["attrs"])).transpose(*own["dims"])
            variable.encoding = dict(own["encoding"])
            filled[own["name"]] = variable
        if self.order is None:
            result = xr.DataArray(variable, rest.coords, name=own["name"], attrs=variable.attrs)
            result.encoding = variable.encoding
            return result
        both = {**rest.data_vars.variables, **filled}
        return rest.drop_vars(list(rest.data_vars)).assign({name: both[name] for name in self.order})


def axes_of(array: xr.DataArray) -> list[Axis]:
    """The labels of a DataArray. Its values are not loaded."""
    return [Axis.by_position(str(dim), array.get_index(dim)) for dim in array.dims]


def open_xarray(data: Any, weights: Any = None, value: Any = None) -> Opened:
    arrays = chosen_variables(data, value)
    return _opened(data, arrays, list(arrays[0].dims), axes_of(arrays[0]), _across(arrays), weights)


def open_new_xarray(data: Any, labels: Labels, recipe: Mapping[str, Any], mode: int) -> Opened:
    known, values = list(labels.items()), recipe.get("values", [None])
    count = len(known) - (len(values) > 1 and "keys" not in recipe)  # the axes that are dimensions
    if isinstance(data, xr.Dataset) and mode < count:
        passed = recipe.get("passed", ())
        usable = {*values, *(array.name for array in measurements(data))}
        arrays = chosen_variables(data, [name for name in data.data_vars if name in usable and str(name) not in passed])
    else:
        arrays = chosen_variables(data, None)
    dims = {str(dim): dim for dim in arrays[0].dims}
    if set(dims) != set(names := list(labels)[:count]):
        raise ValueError(f"new must have the dimensions {listing(names)}; it has {listing(list(dims))}.")
    order = [dims[name] for name in names]
    own = [*axes_of(arrays[0].transpose(*order)), _across(arrays)]
    axes = [axis if n in (mode, len(known)) else axis.aligned(*known[n][::-1]) for n, axis in enumerate(own)]
    return _opened(data, arrays, order, axes[:-1], axes[-1], None)


def chosen_variables(data: Any, value: Any) -> list[xr.DataArray]:
    """By default, the measurements on the dimensions that hold the most cells."""
    if isinstance(data, xr.DataArray):
        if value is not None:
            raise ValueError("value= picks the variables of a Dataset. Leave it out for a DataArray.")
        return [data]
    if value is None:
        numeric = measurements(data)
        sizes = Counter[frozenset[Any]]()
        for array in numeric:
            sizes[frozenset(array.dims)] += array.size
        arrays = [array for array in numeric if set(array.dims) == max(sizes, key=sizes.__getitem__)]
    else:
        names = list(value) if np.ndim(value) else [value]
        if absent := [name for name in names if name not in data.data_vars]:
            raise ValueError(f"The data has no variable {absent[0]!r}; it has {listing(list(data.data_vars))}.")
        arrays = [data[name] for name in dict.fromkeys(names)]
    if not arrays:
        raise ValueError("Nothing is observed: the data has no variable of numbers.")
    for array in arrays:
        if set(array.dims) != set(arrays[0].dims):
            raise ValueError(
                f"Variables that are filled together must share their dimensions, but {arrays[0].name!r} has "
                f"{arrays[0].dims} and {array.name!r} has {array.dims}. Fill them one after the other."
            )
    return arrays


def measurements(data: xr.Dataset) -> list[xr.DataArray]:
    """The variables of numbers, without those that by the CF conventions describe others, and without long ids."""
    described = [own.encoding | own.attrs for own in data.variables.values()]
    helpers = {name for attrs in described for key in _POINTERS for name in str(attrs.get(key, "")).split()}
    numeric = [array for array in data.data_vars.values() if array.dtype.kind in "iuf" and array.ndim]
    return [array for array in numeric if array.name not in helpers and not _holds_codes(array)]


def _holds_codes(array: xr.DataArray) -> bool:
    if array.attrs.keys() & _FLAGS or " since " in str(array.attrs.get("units")):
        return True
    if array.dtype.kind == "f" or array.dtype.itemsize < 8:
        return False
    some = array[tuple(slice(10) for _ in array.dims)].to_numpy()
    some = some[some != array.attrs.get("_FillValue")]
    return bool(some.size) and bool(((some > 2**53) & (some < 2**63 - 2)).all())


def _across(arrays: list[xr.DataArray]) -> Axis:
    names = pd.Index([label_name(array.name) for array in arrays])
    return Axis(unused("variable", list(map(str, arrays[0].dims))), names, np.arange(len(arrays)))


def _opened(
    data: Any, arrays: list[xr.DataArray], dims: list[Any], axes: list[Axis], across: Axis, weights: Any
) -> Opened:
    every = [*axes, across] if len(across) > 1 else axes
    layers = [real_array(str(array.name or "data"), array.transpose(*dims).to_numpy()) for array in arrays]
    arrange = partial(_arranged, arrays, dims, axes, across)
    weights = None if weights is None else arrange("weights", weights)
    opened = open_array(_spread(layers, axes, across), weights, labels_of(every))
    is_dataset, names = isinstance(data, xr.Dataset), [array.name for array in arrays]
    variables = [
        {
            "name": array.name,
            "slice": int(code),
            "dims": list(array.dims),
            "dtype": str(array.dtype if array.dtype.kind == "f" else "float64"),
            "attrs": deepcopy(unpacked_attrs(array)),
            "encoding": unpacked_encoding(array),
        }
        for array, code in zip(arrays, across.codes, strict=True)
    ]
    rest = (data.drop_vars(names) if is_dataset else data.coords.to_dataset()).copy(deep=True)
    wrap = XarrayWrap(
        rest, dims, [axis.codes for axis in axes], variables, list(data.data_vars) if is_dataset else None
    )
    return replace(
        opened,
        wrap=wrap,
        dated=dated_axes(axes),
        variables=len(axes) if len(across) > 1 else None,
        recipe={"values": across.names, "passed": list(map(str, rest.data_vars))},
        arrange=arrange,
        coordinates=coordinates_of(axes),
    )


def unpacked_encoding(array: xr.DataArray) -> dict[Any, Any]:
    """Without the packing into integers, in which a fill would be rounded or could overflow."""
    dropped = ("dtype", "filters", *PACKING) if _is_packed(array) else ()
    return {key: item for key, item in array.encoding.items() if key not in dropped}


def unpacked_attrs(array: xr.DataArray) -> dict[Any, Any]:
    """xarray leaves a valid range in the packed units, where it would hide all values of an unpacked file."""
    if not _is_packed(array) or not array.encoding.keys() & {"scale_factor", "add_offset"}:
        return array.attrs
    packing = Packing.of(array.encoding["dtype"], array.encoding | array.attrs)
    return replace(packing, unpacked=np.result_type(array.dtype, np.float32)).attributes(array.attrs)


def _is_packed(array: xr.DataArray) -> bool:
    return np.dtype(array.encoding.get("dtype", float)).kind in "iu"


def _spread(layers: list[Array], axes: list[Axis], across: Axis) -> Array:
    """The variables in one array, with their slices in the axes' order. One that is in order is not copied."""
    if len(across) == 1 and all(np.array_equal(axis.codes, np.arange(len(axis))) for axis in axes):
        return layers[0]
    array = np.full((*map(len, axes), len(across)), np.nan, np.result_type(np.float32, *layers))
    for layer, code in zip(layers, across.codes, strict=True):
        array[*np.ix_(*(axis.codes for axis in axes)), code] = layer
    return array if len(across) > 1 else array[..., 0]


def _arranged(
    arrays: list[xr.DataArray], dims: list[Any], axes: list[Axis], across: Axis, name: str, given: Any
) -> Any:
    if isinstance(given, dict | pd.Series):
        return by_variable(name, given, across, len(axes) + (len(across) > 1))
    like = arrays[0]
    if not isinstance(given, xr.DataArray | xr.Dataset):
        if np.ndim(given) in (0, like.ndim + 1):
            return given
        try:
            given = like.copy(data=np.broadcast_to(real_array(name, given), like.shape))
        except ValueError:
            raise ValueError(
                f"{name} must broadcast to the shape {like.shape}; its shape is {np.shape(given)}."
            ) from None
    if strange := set(given.dims) - set(dims):
        raise ValueError(f"{name} has the dimension {strange.pop()!r}, which the data lacks.")
    nothing = xr.DataArray(np.nan)
    parts = [given.get(array.name, nothing) if isinstance(given, xr.Dataset) else given for array in arrays]
    layers = [part.reindex_like(like).broadcast_like(like).transpose(*dims).to_numpy() for part in parts]
    return _spread(layers, axes, across)
