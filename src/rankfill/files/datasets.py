"""The variables of a NetCDF file or a Zarr store. Those of the root group are filled."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, Box
from rankfill.compute.memory import require_memory
from rankfill.containers import name_cell
from rankfill.containers.axes import label_name, listing
from rankfill.containers.packing import RANGES, Packing
from rankfill.files.arrays import ArrayFile
from rankfill.files.base import Answer, Request, Source, parsing
from rankfill.files.markers import declared_numbers, doubts, refuse_undeclared
from rankfill.files.names import named_and_ignored, require_unused
from rankfill.files.stores import NetcdfStore, Store, ZarrStore, copy_contents


class DatasetFile(Source):
    def __init__(self, store: Store, request: Request) -> None:
        super().__init__()
        request.refuse_at()
        self._store = store
        with store.dataset() as raw:
            self._raw = raw
            self.names = list(map(str, raw.variables))
            self.variables = chosen_names(raw, request)
            self._packings = {name: packing_of(store, raw[name], request) for name in self.variables}
            data = import_module("xarray").Dataset({name: self._read(name, request) for name in self.variables})
            if not request.value:
                self._note_other_gaps()
        self.notes += doubts({name: data[name].to_numpy() for name in self.variables}, request)
        self.opened = request.open(data, self.variables)

    def plan(self, endings: Sequence[str]) -> None:
        wanted = [name + ending for name in self.variables for ending in endings]
        require_unused(wanted, [*self.names, *self._store.groups()], "variable")

    def write(self, answer: Answer, path: Path) -> None:
        copy_contents(self._store.path, path)
        filled, *layers = answer.whole()
        for name, packing in self._packings.items():
            like = self._raw[name]
            with self._store.updating(path, name) as variable:
                packing.patch(variable, _whole(like), filled[name].to_numpy())
            attrs = {key: item for key, item in packing.attributes(like.attrs).items() if key not in RANGES}
            for ending, layer in zip(answer.endings, layers, strict=True):
                self._store.add(path, name + ending, like, layer[name].to_numpy(), attrs)

    def _read(self, name: str, request: Request) -> Any:
        packing = self._packings[name]
        require_memory(self._raw[name].size * packing.unpacked.itemsize * 2, f"Loading {name!r}")
        with parsing(self._store.path, "a whole dataset"):
            stored = self._raw[name].to_numpy()
        array = labelled(self._raw, name, packing.unpack(stored))
        refuse_undeclared(array.to_numpy(), request, partial(_place, array), packing)
        return array

    def _note_other_gaps(self) -> None:
        from rankfill.containers.xarrays import measurements

        others = [array for array in measurements(self._raw) if array.name not in self.variables]
        packings = [packing_of(self._store, array, Request()) for array in others]
        gappy = [str(own.name) for own, packing in zip(others, packings, strict=True) if packing.gaps(own.data).any()]
        if gappy:
            self.notes.append(f"Passed through with their gaps: {listing(gappy)}; --value names the variables to fill")


class ZarrArray(ArrayFile):
    def __init__(self, path: Path, array: Array, request: Request) -> None:
        super().__init__(array, request)
        self._path = path
        self._packing = Packing.of(array.dtype, {}, declared_numbers(request.markers("")))

    def write(self, answer: Answer, path: Path) -> None:
        copy_contents(self._path, path)
        variable = import_module("zarr").open_array(path, mode="r+")
        self._packing.patch(variable, _whole(variable), answer.whole()[0])


def open_netcdf(path: Path, request: Request) -> Source:
    return DatasetFile(NetcdfStore(path), request)


def open_zarr(path: Path, request: Request) -> Source:
    import zarr

    with parsing(path, "a Zarr store"):
        node = zarr.open(path, mode="r")
        array = node[...] if isinstance(node, zarr.Array) else None
    if array is None:
        return DatasetFile(ZarrStore(path), request)
    return ZarrArray(path, array, request)


def chosen_names(raw: Any, request: Request) -> list[str]:
    from rankfill.containers.xarrays import chosen_variables

    names = list(map(str, raw.data_vars))
    named, ignored = named_and_ignored(request.value, request.ignore, names, "variable")
    wanted = [names[k] for k in named] or [name for name in request.recipe.get("values", ()) if name in names]
    arrays = chosen_variables(raw.drop_vars([names[k] for k in ignored]), wanted or None)
    for array in arrays:
        if array.dtype.kind not in "iuf":
            raise ValueError(f"The variable {array.name!r} must hold real numbers; its type is {array.dtype}.")
    return [str(array.name) for array in arrays]


def packing_of(store: Store, array: Any, request: Request) -> Packing:
    return Packing.of(array.dtype, store.attributes(array), declared_numbers(request.markers(str(array.name))))


def labelled(raw: Any, name: str, values: Any) -> Any:
    """A variable's values with the labels of its dimensions, and nothing else of the file."""
    dims = raw[name].dims
    coords = {dim: _decoded(raw[dim]) for dim in dims if dim in raw.indexes}
    return import_module("xarray").DataArray(values, coords, dims, name)


def _decoded(coordinate: Any) -> Any:
    """As times if they can be read so. They only label the slices, and are never written."""
    xr = import_module("xarray")
    attrs = {key: item for key, item in coordinate.attrs.items() if key != "bounds"}
    if str(attrs.get("units")).startswith("months since"):
        attrs["calendar"] = "360_day"  # the one calendar in which a month has a length
    variable = xr.Variable(coordinate.dims, coordinate.to_numpy(), attrs)
    with suppress(ValueError, OverflowError):
        return xr.decode_cf(xr.Dataset(coords={coordinate.name: variable}), decode_timedelta=False)[coordinate.name]
    return coordinate.to_numpy()


def _whole(array: Any) -> Box:
    return tuple(slice(0, size) for size in array.shape)


def _place(array: Any, position: int) -> str:
    labels = {str(dim): list(map(label_name, array.get_index(dim))) for dim in array.dims}
    return f"{array.name} at {name_cell(np.unravel_index(position, array.shape), labels)}"
