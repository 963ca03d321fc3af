"""NetCDF files and Zarr groups: their stored numbers, and copies of them that are opened for update."""

import shutil
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.files.base import parsing


class Store(ABC):
    takes_many_writers: bool

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def dataset(self) -> Any:
        """The root group in xarray, with nothing decoded or loaded yet."""

    @abstractmethod
    def groups(self) -> list[str]: ...

    @abstractmethod
    def updating(self, copy: Path, name: str) -> AbstractContextManager[Any]:
        """A variable of the copy, which gives and takes stored numbers."""

    @abstractmethod
    def add(self, copy: Path, name: str, like: Any, values: Array, attrs: Mapping[str, Any]) -> None:
        """A further variable of floats, on the dimensions of the DataArray `like`."""

    def attributes(self, variable: Any) -> dict[str, Any]:
        """With those that the format implies."""
        return dict(variable.attrs)

    def _opened(self, **options: Any) -> Any:
        return import_module("xarray").open_dataset(self.path, decode_cf=False, chunks=None, cache=False, **options)


class NetcdfStore(Store):
    takes_many_writers = False

    def dataset(self) -> Any:
        import_module("xarray")
        library = self._library
        with parsing(self.path, "NetCDF"):
            with library.Dataset(self.path) as file:
                if file.disk_format == "NETCDF3" and self.path.stat().st_size < _classic_size(file):
                    raise ValueError("it is cut short.")  # the library would give zeros for the rest
            return self._opened(engine="netcdf4")

    def groups(self) -> list[str]:
        with self._library.Dataset(self.path) as file:
            return list(file.groups)

    def attributes(self, variable: Any) -> dict[str, Any]:
        """Cells that were never written hold their type's default, except in bytes, which use all 256 numbers."""
        if variable.dtype.itemsize == 1:
            return dict(variable.attrs)
        default = variable.dtype.type(self._library.default_fillvals[variable.dtype.str[1:]])
        return {"_FillValue": default, **variable.attrs}

    @contextmanager
    def updating(self, copy: Path, name: str) -> Iterator[Any]:
        with self._library.Dataset(copy, "a") as file:
            file.set_auto_maskandscale(False)
            yield file[name]

    def add(self, copy: Path, name: str, like: Any, values: Array, attrs: Mapping[str, Any]) -> None:
        with self._library.Dataset(copy, "a") as file:
            is_compressed = like.encoding.get("zlib", False)
            variable = file.createVariable(name, values.dtype, like.dims, zlib=is_compressed, fill_value=np.nan)
            variable.setncatts(attrs)
            variable[...] = values

    @property
    def _library(self) -> Any:
        return import_module("netCDF4")


class ZarrStore(Store):
    takes_many_writers = True

    def dataset(self) -> Any:
        import_module("xarray")
        with parsing(self.path, "a Zarr store from xarray"):
            return self._opened(engine="zarr", consolidated=False)

    def groups(self) -> list[str]:
        return list(self._group(self.path, "r").group_keys())

    def updating(self, copy: Path, name: str) -> AbstractContextManager[Any]:
        return nullcontext(self._group(copy, "r+")[name])

    def add(self, copy: Path, name: str, like: Any, values: Array, attrs: Mapping[str, Any]) -> None:
        zarr = import_module("zarr")
        is_consolidated = zarr.open_group(copy, mode="r").metadata.consolidated_metadata is not None
        group = self._group(copy, "r+")
        options: dict[str, Any] = {"attributes": {key: np.asarray(item).tolist() for key, item in attrs.items()}}
        if group.metadata.zarr_format == 2:
            options["attributes"]["_ARRAY_DIMENSIONS"] = list(like.dims)
        else:
            options["dimension_names"] = like.dims
        group.create_array(name, data=values, chunks=like.encoding["chunks"], fill_value=np.nan, **options)
        if is_consolidated:
            with warnings.catch_warnings(action="ignore"):  # that version 3 does not specify it
                zarr.consolidate_metadata(copy)

    def _group(self, path: Path, mode: str) -> Any:
        return import_module("zarr").open_group(path, mode=mode, use_consolidated=False)


def copy_contents(source: Path, target: Path) -> None:
    """Without the permissions, since the copy of a read-only input must be patched."""
    if not source.is_dir():
        shutil.copyfile(source, target)
        return
    target.mkdir()
    for entry in source.iterdir():
        copy_contents(entry, target / entry.name)


def _classic_size(file: Any) -> int:
    """The least size of a whole file, by the specification of the classic formats."""
    count = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4
    offset = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def padded(size: int) -> int:
        return -(-size // 4) * 4

    def named(name: str) -> int:
        return count + padded(len(name.encode()))

    def attributes(owner: Any) -> int:
        items = {name: owner.getncattr(name) for name in owner.ncattrs()}
        sizes = {name: len(item) if isinstance(item, str | bytes) else item.nbytes for name, item in items.items()}
        return 4 + count + sum(named(name) + 4 + count + padded(size) for name, size in sizes.items())

    size = 12 + 3 * count + attributes(file) + sum(named(name) + count for name in file.dimensions)
    for name, variable in file.variables.items():
        size += named(name) + count * (variable.ndim + 2) + attributes(variable) + 4 + offset
        size += int(variable.size) * variable.dtype.itemsize
    return size
