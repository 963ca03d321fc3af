"""Files that are too large to load, read and written a chunk at a time: .npy, Zarr and NetCDF."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, Box, Shape
from rankfill.compute.cluster import Task, gathered, needed, task, worker_count
from rankfill.compute.threads import spans
from rankfill.containers import lazy
from rankfill.containers.axes import listing
from rankfill.containers.homes import box_of
from rankfill.containers.packing import Packing
from rankfill.files.base import INTERVAL, Request
from rankfill.files.datasets import chosen_names, labelled, packing_of
from rankfill.files.formats import require_options
from rankfill.files.markers import declared_numbers, refuse_undeclared
from rankfill.files.names import require_names
from rankfill.files.output import is_zarr_store, replacing_path, writing
from rankfill.files.stores import NetcdfStore, Store, ZarrStore, copy_contents

_KINDS = {".npy": "npy", ".zarr": "zarr", ".nc": "netcdf", ".nc4": "netcdf", ".cdf": "netcdf"}
_BATCH = 2  # chunks for each worker
_LONG = 512  # slices in a chunk, from which it is kept whole across the longest axis
_GATHERED = 4  # chunks that come back at once, where only one process may write

Updater = Callable[[Path], AbstractContextManager[Any]]  # opens the array in a copy of the file


@dataclass(frozen=True, eq=False)
class _Input:
    data: lazy.Source
    name: str = ""
    packing: Packing | None = None  # None if the fills cannot be patched into a copy
    updating: Updater = nullcontext
    store: Store | None = None
    raw: Any = None  # the store's dataset


def needs_streaming(path: Path) -> bool:
    """Whether the file has an array that is too large to load. If it cannot be read, its usual reader says why."""
    try:
        store = _store(path)
        if store is not None:
            with store.dataset() as raw:
                return any(array.size > lazy.SMALL for array in raw.data_vars.values())
        return _kind(path) is not None and _plain_array(path).size > lazy.SMALL
    except (ImportError, KeyError, OSError, ValueError):
        return False


def complete_streaming(
    complete: Callable[..., Any],
    source: Path,
    target: Path,
    scheduler: str | None = None,
    request: Request | None = None,
    *,
    interval: float | None = None,
    median: bool = False,
    **options: Any,
) -> Any:
    """Fill a file, on the cluster at `scheduler` if one is given, whose workers must see both paths.

    The options are those of `complete`. The outputs appear only once all are whole.
    """
    source = Path(source).absolute()
    request = request or Request()
    kind = _KINDS.get(target.suffix.lower())
    if kind is None:
        raise ValueError(f"Large data is written to .zarr, .npy or .nc, so {target.name} cannot be the output.")
    with ExitStack() as stack:
        targets = [target.with_stem(target.stem + ending) for ending in ("", *(INTERVAL if interval else ()))]
        paths = [stack.enter_context(replacing_path(own.absolute(), source)) for own in targets]
        stack.enter_context(_own_threads() if scheduler is None else _connected(scheduler))
        require_options(source, request)
        given = _opened(source, request, stack)
        if interval and given.store:
            raise lazy.NeedsMemoryError("--interval needs a dataset in memory; only plain arrays stream with it.")
        require_names("--missing", request.missing, [given.name])
        require_names("--bounds", request.bounds.settings, [given.name])
        given.data.refuse_markers = partial(
            refuse_undeclared, request=request, place=lambda _: source.name, packing=given.packing
        )
        is_patched = kind == _kind(source) and given.packing is not None
        if given.store and not is_patched and kind != "npy" and given.store.groups():
            raise ValueError(
                f"The groups {listing(given.store.groups())} would be lost in another format. "
                f"End the output's name in {source.suffix}."
            )
        result = complete(given.data, **{"bounds": request.bounds.of(given.name)} | options)
        layers = [result.quantile(0.5) if median else result.filled, *(result.interval(interval) if interval else ())]
        arrays = [layer.data if given.store else layer for layer in layers]
        with writing(target):
            writes = []
            for array, path in zip(arrays, paths, strict=True):
                if is_patched:
                    copy_contents(source, path)
                writes.append(_patch(given, array, path) if is_patched else _convert(given, array, path, kind))
            _run_together(writes)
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


def _kind(path: Path) -> str | None:
    return "zarr" if is_zarr_store(path) else _KINDS.get(path.suffix.lower())


def _store(path: Path) -> Store | None:
    if _kind(path) == "netcdf":
        return NetcdfStore(path)
    if is_zarr_store(path) and hasattr(needed("zarr").open(path, mode="r"), "arrays"):
        return ZarrStore(path)
    return None


def _plain_array(path: Path, mode: str = "r") -> Any:
    if _kind(path) == "zarr":
        return needed("zarr").open_array(path, mode=mode)
    try:
        return np.lib.format.open_memmap(path, mode)
    except ValueError as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None


def _opened(path: Path, request: Request, stack: ExitStack) -> _Input:
    store = _store(path)
    if store is not None:
        return _opened_variable(store, stack.enter_context(store.dataset()), request)
    if _kind(path) is not None:
        return _opened_array(path, request)
    if not lazy.is_lazy(path):
        raise ValueError(f"Only .npy, Zarr, NetCDF and folders of Parquet are read in chunks; {path} is none of them.")
    if request.missing:
        raise ValueError("--missing needs a folder of Parquet files in memory. Leave it or --scheduler out.")
    return _Input(lazy.source_of(path, request.index or None, request.value or None))


def _opened_variable(store: Store, raw: Any, request: Request) -> _Input:
    names = chosen_names(raw, request)
    array = raw[names[0]]
    if len(names) > 1 or array.ndim < 2:
        held = listing([name for name, own in raw.data_vars.items() if own.ndim > 1])
        raise lazy.NeedsMemoryError(
            f"Large data is filled one variable at a time. Name one with --value; the file has {held}."
        )
    encoding = array.encoding
    stored = encoding.get("shards") or encoding.get("chunks") or encoding.get("chunksizes") or (1,) * array.ndim
    chunks = dict(zip(array.dims, _multiples(array.shape, stored), strict=True))
    packing = packing_of(store, array, request)
    needed("dask.array")
    blocks = array.chunk(chunks, token=_token()).data
    values = blocks.map_blocks(packing.unpack, meta=np.empty((0,) * array.ndim, packing.unpacked))
    data = lazy.ArraySource(labelled(raw, names[0], values))
    return _Input(data, names[0], packing, partial(store.updating, name=names[0]), store, raw)


def _opened_array(path: Path, request: Request) -> _Input:
    array = _plain_array(path)
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{path} must hold real numbers; its type is {array.dtype}.")
    chunks: Any
    if _kind(path) == "zarr":
        chunks = _multiples(array.shape, array.shards or array.chunks)
    elif _long_axis(array.shape) is not None:
        chunks = _multiples(array.shape, (1,) * array.ndim)
    else:
        chunks = lazy.slabs(array.shape) if array.flags.c_contiguous else lazy.slabs(array.shape[::-1])[::-1]
    chunks = needed("dask.array.core").normalize_chunks(chunks, array.shape)
    packing = Packing.of(array.dtype, {}, declared_numbers(request.markers("")))
    meta = np.empty((0,) * array.ndim, packing.unpacked)
    read = partial(_read_box, path, packing)
    values = needed("dask.array").map_blocks(read, chunks=chunks, meta=meta, dtype=meta.dtype, name=_token())
    if _kind(path) == "npy" and array.dtype.kind != "f":  # as when loaded, its integers become floats
        return _Input(lazy.ArraySource(values))
    return _Input(lazy.ArraySource(values), "", packing, _updating_array)


def _token() -> str:
    """A new name for each reading, since a cluster must not answer with what the file held earlier."""
    return f"read-{os.urandom(8).hex()}"


def _multiples(shape: Shape, stored: Shape) -> Shape:
    """Whole numbers of the file's chunks, so that tasks are not tiny, and no two read or write the same chunk."""
    sizes = list(shape)
    left = lazy.CHUNK // prod(stored)
    for axis in sorted(range(len(shape)), key=lambda axis: (axis == _long_axis(shape), -axis)):
        sizes[axis] = min(stored[axis] * max(left, 1), shape[axis])
        left //= -(-shape[axis] // stored[axis])
    return tuple(sizes)


def _long_axis(shape: Shape) -> int | None:
    """Tiles are whole across this axis. Were the chunks not, each tile would read many of them."""
    return int(np.argmax(shape)) if 0 < _LONG * prod(shape) <= lazy.CHUNK * max(shape, default=0) else None


def _read_box(path: Path, packing: Packing, block_info: Any = None) -> Array:
    """Each task maps the file anew, since the pages of a mapping that stays open count as the process's memory."""
    return np.ascontiguousarray(packing.unpack(np.asarray(_plain_array(path)[box_of(block_info)])))


@contextmanager
def _updating_array(path: Path) -> Iterator[Any]:
    array = _plain_array(path, "r+")
    yield array
    if isinstance(array, np.memmap):
        array.flush()


def _patch(given: _Input, filled: Any, path: Path) -> list[Task]:
    """The writes that are still to run."""
    assert given.packing is not None
    parts = _parts(filled)
    patch = partial(_patch_box, given.updating, given.packing, path)
    if given.store is None or given.store.takes_many_writers:
        return [task(partial(patch, box), block) for box, block in parts]
    for start in range(0, len(parts), _GATHERED):
        boxes, blocks = zip(*parts[start : start + _GATHERED], strict=True)
        for box, block in zip(boxes, gathered(blocks), strict=True):
            patch(box, block)
    return []


def _run_together(layers: Sequence[Sequence[Task]]) -> None:
    """The layers share each tile's conditioning. A batch at a time, since Dask may otherwise read far ahead."""
    for span in spans(0, len(layers[0]), _BATCH * worker_count()):
        gathered([write for writes in layers for write in writes[span]])


def _parts(filled: Any) -> list[tuple[Box, Task]]:
    """Not optimised, which would rename the tasks that layers share."""
    return list(zip(lazy.boxes_of(filled.chunks), filled.to_delayed(optimize_graph=False).flat, strict=True))


def _patch_box(updating: Updater, packing: Packing, path: Path, box: Box, fills: Array) -> None:
    with updating(path) as variable:
        packing.patch(variable, box, fills)


def _convert(given: _Input, filled: Any, path: Path, kind: str) -> list[Task]:
    """Into another format, as floats. It returns the writes that are still to run."""
    if kind == "npy":
        return _npy_writes(filled, path)
    if kind == "zarr" and given.store is None:
        chunks = filled.chunksize
        array = needed("zarr").create_array(path, shape=filled.shape, chunks=chunks, dtype=filled.dtype)
        filled.rechunk(chunks).store(array, lock=False)
    elif kind == "zarr":
        _as_dataset(given, filled).to_zarr(path, consolidated=False)
    else:
        _as_dataset(given, filled).to_netcdf(path)
    return []


def _as_dataset(given: _Input, filled: Any) -> Any:
    if given.packing is None or given.store is None:
        return needed("xarray", "xarray").DataArray(filled).to_dataset(name="values")
    own = given.raw[given.name]
    dataset = given.raw.assign({given.name: (own.dims, filled, given.packing.attributes(own.attrs))})
    return dataset.drop_encoding()  # one format's compression means nothing to the other


def _npy_writes(filled: Any, path: Path) -> list[Task]:
    np.lib.format.open_memmap(path, "w+", filled.dtype, filled.shape).flush()
    if hasattr(os, "posix_fallocate"):  # a full disk would otherwise end the process with a bus error
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    return [task(partial(_write_box, path, box), block) for box, block in _parts(filled)]


def _write_box(path: Path, box: Box, block: Array) -> None:
    with _updating_array(path) as array:
        array[box] = block
