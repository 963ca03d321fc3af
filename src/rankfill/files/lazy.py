"""Files that are too large to load, read and written a chunk at a time: .npy, Zarr and NetCDF."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, Box
from rankfill.compute.cluster import gathered, needed, task
from rankfill.containers import lazy
from rankfill.containers.homes import box_of
from rankfill.files.output import is_zarr_store, replacing_path

_NETCDF = (".nc", ".nc4")


def needs_streaming(path: Path) -> bool:
    """Whether the file has an array that is too large to load. If it cannot be read, its usual reader says why."""
    try:
        if path.suffix.lower() == ".npy" and path.is_file():
            return np.lib.format.open_memmap(path, "r").size > lazy.SMALL
        if is_zarr_store(path) and not hasattr(store := needed("zarr").open(path, mode="r"), "arrays"):
            return store.size > lazy.SMALL
        if is_zarr_store(path) or path.suffix.lower() in _NETCDF:
            with _dataset(path, None) as dataset:
                return any(array.size > lazy.SMALL for array in dataset.data_vars.values())
    except (ImportError, KeyError, OSError, ValueError):
        pass
    return False


def complete_streaming(
    complete: Callable[..., Any], source: Path, target: Path, scheduler: str | None = None, **options: Any
) -> Any:
    """Fill a file, on the cluster at `scheduler` if one is given, whose workers must see both paths.

    The options are those of `complete`. The output appears only once it is whole.
    """
    source, target = Path(source).absolute(), Path(target).absolute()
    if (kind := target.suffix.lower()) not in (".npy", ".zarr", *_NETCDF):
        raise ValueError(f"Large data is written to .zarr, .npy or .nc, so {target.name} cannot be the output.")
    if source.is_dir() and target.resolve().is_relative_to(source.resolve()):
        raise ValueError(f"The output {target} is the input, or inside it. Name another file.")
    with ExitStack() as stack:
        path = stack.enter_context(replacing_path(target, source))
        stack.enter_context(_own_threads() if scheduler is None else _connected(scheduler))
        data, rest = stack.enter_context(lazily_opened(source, options))
        result = complete(data, **options)
        filled = result.filled
        if kind == ".npy":
            _write_npy(filled if rest is None else filled.data, path)
        elif rest is None and kind == ".zarr":
            _write_zarr(filled, path, source)
        else:
            xr = needed("xarray", "xarray")
            dataset = xr.DataArray(filled).to_dataset(name="values") if rest is None else rest({filled.name: filled})
            _write_dataset(dataset, path, source)
    return result


@contextmanager
def _own_threads() -> Iterator[None]:
    """After an error, Dask's usual threads would go on writing while the output is being removed."""
    config = needed("dask").config
    with ThreadPoolExecutor(config.get("num_workers", needed("dask.system").CPU_COUNT)) as pool, config.set(pool=pool):
        yield


def _connected(address: str) -> Any:
    try:
        return needed("distributed").Client(address)
    except OSError as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from None


@contextmanager
def lazily_opened(path: Path, options: dict[str, Any]) -> Iterator[tuple[Any, Callable[..., Any] | None]]:
    """The lazy data, and for a dataset, the way to put a variable back among the others."""
    if path.suffix.lower() == ".npy":
        yield _read_npy(path), None
    elif is_zarr_store(path) and not hasattr(store := needed("zarr").open(path, mode="r"), "arrays"):
        yield needed("dask.array").from_zarr(store, chunks=_multiples(store.shape, store.chunks)), None
    elif is_zarr_store(path) or path.suffix.lower() in _NETCDF:
        with _dataset(path, {}) as dataset:
            array = dataset[_variable(dataset, options.pop("value", None))]
            stored = array.encoding.get("chunks") or array.encoding.get("chunksizes") or (1,) * array.ndim
            with _dataset(path, dict(zip(array.dims, _multiples(array.shape, stored), strict=True))) as chunked:
                yield chunked[array.name], chunked.assign
    elif lazy.is_lazy(path):
        yield path, None
    else:
        raise ValueError(f"Only .npy, Zarr, NetCDF and folders of Parquet are read in chunks; {path} is none of them.")


def _dataset(path: Path, chunks: dict[Any, Any] | None) -> Any:
    options = {"engine": "zarr", "consolidated": False} if path.is_dir() else {}
    return needed("xarray", "xarray").open_dataset(path, chunks=chunks, **options)


def _variable(dataset: Any, value: Any) -> Any:
    names = [name for name, array in dataset.data_vars.items() if array.dtype.kind in "iuf" and array.ndim > 1]
    if value is None:
        chosen = [name for name in names if dataset[name].size == max(dataset[other].size for other in names)]
    else:
        chosen = list(value) if np.ndim(value) else [value]
    if len(chosen) != 1 or chosen[0] not in names:
        raise ValueError(f"Large data is filled one variable at a time. Name one as the value; the file has {names}.")
    return chosen[0]


def _multiples(shape: tuple[int, ...], stored: tuple[int, ...]) -> tuple[int, ...]:
    """Whole numbers of the file's chunks, so that tasks are neither tiny nor read a chunk twice."""
    sizes, left = [], lazy.CHUNK // int(np.prod(stored))
    for size, step in zip(shape[::-1], stored[::-1], strict=True):
        sizes.append(min(step * max(left, 1), size))
        left //= -(-size // step)
    return tuple(sizes[::-1])


def _read_npy(path: Path) -> Any:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None
    chunks = lazy.slabs(array.shape) if array.flags.c_contiguous else lazy.slabs(array.shape[::-1])[::-1]
    meta = np.empty((0,) * array.ndim, array.dtype.newbyteorder("="))
    name = f"read-npy-{os.urandom(8).hex()}"  # a cluster must not answer with what the file held earlier
    return needed("dask.array").map_blocks(
        partial(_read_box, path), chunks=chunks, meta=meta, dtype=meta.dtype, name=name
    )


def _read_box(path: Path, block_info: Any = None) -> Array:
    """Each task maps the file anew, since the pages of a mapping that stays open count as the process's memory."""
    part = np.lib.format.open_memmap(path, "r")[box_of(block_info)]
    return np.array(part, part.dtype.newbyteorder("="), order="C")


def _write_npy(filled: Any, path: Path) -> None:
    np.lib.format.open_memmap(path, "w+", filled.dtype, filled.shape).flush()
    if hasattr(os, "posix_fallocate"):  # a full disk would otherwise end the process with a bus error
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    pairs = zip(lazy.boxes_of(filled.chunks), filled.to_delayed().flat, strict=True)
    gathered([task(partial(_write_box, path, box), block) for box, block in pairs])


def _write_box(path: Path, box: Box, block: Array) -> None:
    array = np.lib.format.open_memmap(path, "r+")
    array[box] = block
    array.flush()


def _write_zarr(filled: Any, path: Path, source: Path) -> None:
    zarr, chunks = needed("zarr"), filled.chunksize
    attributes = dict(zarr.open(source, mode="r").attrs) if is_zarr_store(source) else {}
    store = zarr.create_array(
        path, shape=filled.shape, chunks=chunks, dtype=filled.dtype, fill_value=np.nan, attributes=attributes
    )
    filled.rechunk(chunks).store(store, lock=False)


def _write_dataset(dataset: Any, path: Path, source: Path) -> None:
    if (source.is_dir(), path.suffix.lower() == ".zarr") not in ((True, True), (False, False)):
        dataset = dataset.drop_encoding()  # one format's compression means nothing to the other
    if path.suffix.lower() == ".zarr":
        is_old = (source / ".zgroup").is_file()
        dataset.to_zarr(path, consolidated=is_old, zarr_format=2 if is_old else 3)
    else:
        dataset.to_netcdf(path)
