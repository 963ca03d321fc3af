"""NetCDF files and Zarr stores. Variables of the root group are filled, and all else passes through."""

from abc import abstractmethod
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rankfill.compute.arrays import Array
from rankfill.containers import name_cell
from rankfill.containers.axes import label_name, listing
from rankfill.containers.xarrays import chosen_variables
from rankfill.files.arrays import ArrayFile
from rankfill.files.base import ENDINGS, Answer, Request, Source, parsing
from rankfill.files.markers import without_markers

_RANGES = ("valid_range", "valid_min", "valid_max")


class _Groups(Source):
    def __init__(self, tree: xr.DataTree, request: Request) -> None:
        super().__init__()
        self._tree, data = tree, tree.to_dataset()
        fitted = request.fitted.recipe.get("values", ()) if request.fitted else ()
        arrays = chosen_variables(data, request.value or [name for name in fitted if name in data] or None)
        self._names = [str(array.name) for array in arrays]
        for array in arrays:
            values = without_markers(array.to_numpy(), request, lambda k, array=array: _place(array, k))  # type: ignore[misc]
            data[array.name] = array.copy(data=values)
            if "scale_factor" in array.encoding:  # these are in the packed units, and the output is not packed
                data[array.name].attrs = {key: item for key, item in array.attrs.items() if key not in _RANGES}
        self.opened = request.open(data, self._names)
        gappy = [str(name) for name, own in data.data_vars.items() if name not in self._names and own.isnull().any()]
        if gappy and not request.value:
            self.notes.append(f"Passed through with their gaps: {listing(gappy)}; --value names the variables to fill")

    def write(self, answer: Answer, path: Path) -> None:
        data, *ends = answer.whole()
        for ending, end in zip(ENDINGS[1:], ends, strict=False):
            data = data.assign({name + ending: end[name].variable for name in self._names})
        tree = self._tree.copy()
        tree.dataset = data
        for node in tree.subtree:
            for own in node.variables.values():
                own.encoding.setdefault("_FillValue", None)  # or xarray would add one
                if own.encoding["_FillValue"] is None and own.dtype.kind == "f" and own.isnull().any():
                    del own.encoding["_FillValue"]
        self._dump(tree, path)

    @abstractmethod
    def _dump(self, tree: xr.DataTree, path: Path) -> None: ...


class NetcdfFile(_Groups):
    def __init__(self, path: Path, request: Request) -> None:
        import_module("netCDF4")
        with parsing(path, "NetCDF"), xr.open_datatree(path, engine="netcdf4", decode_timedelta=False) as tree:
            tree.load()
        super().__init__(tree, request)

    def _dump(self, tree: xr.DataTree, path: Path) -> None:
        tree.to_netcdf(path, engine="netcdf4")


class ZarrGroup(_Groups):
    def __init__(self, path: Path, request: Request, version: Any) -> None:
        self._version = version
        with parsing(path, "a Zarr store from xarray"):
            tree = xr.open_datatree(path, engine="zarr", consolidated=False, decode_timedelta=False).load()
        super().__init__(tree, request)

    def _dump(self, tree: xr.DataTree, path: Path) -> None:
        tree.to_zarr(path, zarr_format=self._version, consolidated=self._version == 2)


def open_zarr(path: Path, request: Request) -> Source:
    import zarr

    with parsing(path, "a Zarr store"):
        node = zarr.open(path, mode="r")
        array = node[...] if isinstance(node, zarr.Array) else None
    version = node.metadata.zarr_format
    if array is None:
        return ZarrGroup(path, request, version)

    def save(filled: Array, target: Path) -> None:
        options = {"chunks": node.chunks, "attributes": dict(node.attrs), "zarr_format": version}
        zarr.create_array(target, shape=filled.shape, dtype=filled.dtype, **options)[...] = filled

    return ArrayFile(array, request, save)


def _place(array: xr.DataArray, position: int) -> str:
    labels = {str(dim): list(map(label_name, array.get_index(dim))) for dim in array.dims}
    return f"{array.name} at {name_cell(np.unravel_index(position, array.shape), labels)}"
