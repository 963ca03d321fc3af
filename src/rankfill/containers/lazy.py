"""Data that is read only when needed: Dask arrays, DataArrays that hold one, Dask DataFrames and Parquet folders."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from math import isnan, prod
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array, Box, Shape
from rankfill.compute.cluster import Task, kept, needed, task
from rankfill.compute.threads import spans
from rankfill.containers.arrays import open_array
from rankfill.containers.homes import Chunks, Home
from rankfill.containers.opened import Labels, Opened
from rankfill.containers.opening import open_data
from rankfill.observations.cells import GappyArray
from rankfill.observations.entries import checked_shape, real_array
from rankfill.observations.shards import Shards

SMALL = 1 << 25  # an array of up to this many cells is simply loaded
CHUNK = 1 << 22  # the cells in a chunk, where the choice is ours


class NeedsMemoryError(ValueError):
    """What was asked cannot be done a chunk at a time, but can be once the data is loaded."""


def is_lazy(data: Any) -> bool:
    """It imports nothing: whoever has made such data has imported its library."""
    if isinstance(data, str | os.PathLike):
        return Path(data).is_dir() and any(any(Path(data).rglob(name)) for name in ("*.parquet", "*.parq", "*.pq"))
    return isinstance(data, Source) or _is_dask_array(data) or _is(data, "dask.dataframe", "DataFrame")


def _is(data: Any, module: str, name: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _is_dask_array(data: Any) -> bool:
    return _is(data, "dask.array", "Array") or (_is(data, "xarray", "DataArray") and data.chunks is not None)


class Source(ABC):
    """Lazy data, and the ways to bring an argument that has a number for each cell into line with it."""

    shape: Shape
    dtype: np.dtype[Any]  # of the results
    home: Home
    labels: Labels | None = None
    refuse_markers: Callable[[Array], None] | None = None  # sees the values of each shard, as it is first read

    @property
    @abstractmethod
    def is_small(self) -> bool: ...

    @property
    @abstractmethod
    def chunks(self) -> Chunks:
        """Those of a filled array."""

    @abstractmethod
    def load(self, weights: Any) -> Opened: ...

    @abstractmethod
    def shards(self, weights: Any) -> Shards: ...

    @abstractmethod
    def per_shard(self, name: str, given: Any, weights: Any) -> list[Task]:
        """For each shard, a number for each cell of its grid, or for each of its observed cells."""

    @abstractmethod
    def laid_over(self, guesses: Any, weights: Any) -> Any:
        """A Dask array of the observed cells, with those of the Dask array `guesses` between them."""

    def wrap(self, array: Any) -> Any:
        return array

    def unseen_places(self, weights: Any) -> Array | None:
        """Where data with axes of time and of place is never observed, such as land among sea temperatures."""
        return None

    def lazily(self, loaded: Any) -> Any:
        """A result for the loaded data, in chunks again."""
        if _is(loaded, "xarray", "DataArray"):
            return loaded.chunk(dict(zip(loaded.dims, self.chunks, strict=True)))
        return needed("dask.array").from_array(loaded, self.chunks, name=False, asarray=False)

    def arrange(self, name: str, given: Any) -> Any:
        """An argument with its axes in the data's order."""
        return given


@dataclass(frozen=True, eq=False)
class OpenedShards:
    cells: Shards
    source: Source
    weights: Any = None

    def __post_init__(self) -> None:
        if self.cells.count == 0:
            raise ValueError("Nothing is observed: every cell of data is NaN, masked or of weight 0.")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype


def source_of(data: Any, index: Any = None, value: Any = None) -> Source:
    if isinstance(data, Source):
        return data
    if not _is_dask_array(data):
        from rankfill.containers.lazy_frames import FrameSource

        return FrameSource(data, index, value)
    if index is not None or value is not None:
        raise ValueError(f"index= and value= name a DataFrame's columns. Leave them out for a {type(data).__name__}.")
    return ArraySource(data)


class ArraySource(Source):
    def __init__(self, data: Any) -> None:
        self.data, self.labelled = data, _is(data, "xarray", "DataArray")
        array = data.data if self.labelled else data
        if any(map(isnan, array.shape)):
            raise ValueError("The sizes of the data's chunks are unknown. Call its compute_chunk_sizes() first.")
        self.shape = checked_shape(array.shape)
        self.dtype = np.dtype(array.dtype if real_array("data", np.empty(0, array.dtype)).dtype.kind == "f" else float)
        chunks = tuple(tuple(filter(None, sizes)) for sizes in array.chunks)
        self.array, self.home = array.rechunk(chunks), Home(chunks=chunks)
        self.dated: tuple[int, ...] = ()
        self.coordinates: dict[int, Array] = {}
        self.recipe: dict[str, Any] = {}
        if self.labelled:
            from rankfill.containers.axes import dated_axes, label_name, labels_of
            from rankfill.containers.coordinates import coordinates_of
            from rankfill.containers.xarrays import axes_of

            # Shards keep the user's order of slices, which may not be that of the sorted labels.
            pairs = zip(axes := axes_of(data), labels_of(axes).items(), strict=True)
            self.labels = {name: [names[k] for k in axis.codes] for axis, (name, names) in pairs}
            self.dated = dated_axes(axes)
            self.coordinates = {n: own[axes[n].codes] for n, own in coordinates_of(axes).items()}
            self.recipe = {"values": [label_name(data.name)], "passed": []}

    @property
    def is_small(self) -> bool:
        return prod(self.shape) <= SMALL

    @property
    def chunks(self) -> Chunks:
        return self.array.chunks

    def load(self, weights: Any) -> Opened:
        return open_data(self.data.compute(), weights)

    def shards(self, weights: Any) -> Shards:
        size = self.array.nbytes + 8 * prod(self.shape) * (weights is not None)
        pieces = kept(
            [task(piece_of, *blocks) for blocks in zip(*map(blocks_of, self._layers(weights)), strict=True)], size
        )
        return Shards.surveyed(
            self.shape, True, boxes_of(self.chunks), pieces, partial(check_piece, self.refuse_markers)
        )

    def unseen_places(self, weights: Any) -> Array | None:
        if not 0 < len(self.dated) < len(self.shape) - 1:
            return None
        meta = np.empty((0,) * len(self.shape), bool)
        seen = needed("dask.array").map_blocks(_seen, *self._layers(weights), dtype=bool, meta=meta)
        return ~seen.any(axis=self.dated, keepdims=True).compute()

    def _layers(self, weights: Any) -> list[Any]:
        return [self.array] if weights is None else [self.array, self._per_cell("weights", weights)]

    def per_shard(self, name: str, given: Any, weights: Any) -> list[Task]:
        return blocks_of(self._per_cell(name, given))

    def _per_cell(self, name: str, given: Any) -> Any:
        da, given, shape = needed("dask.array"), self.arrange(name, given), self.shape
        array: Any = given if _is_dask_array(given) else real_array(name, given)
        array = array[(None,) * (len(shape) - array.ndim)]
        if array.ndim > len(shape) or any(size not in (1, n) for size, n in zip(array.shape, shape, strict=True)):
            raise ValueError(f"{name} must broadcast to the data's shape {shape}; its shape is {np.shape(given)}.")
        chunks = tuple(own if size > 1 else (1,) for own, size in zip(self.chunks, array.shape, strict=True))
        array = array.rechunk(chunks) if _is_dask_array(array) else da.from_array(array, chunks, name=False)
        return da.broadcast_to(array, shape, self.chunks)

    def arrange(self, name: str, given: Any) -> Any:
        if not _is(given, "xarray", "DataArray"):
            return given
        if not self.labelled:
            return given.data
        if strange := set(given.dims) - set(self.data.dims):
            raise ValueError(f"{name} has the dimension {strange.pop()!r}, which the data lacks.")
        absent = [dim for dim in self.data.dims if dim not in given.dims]
        return given.reindex_like(self.data).expand_dims(absent).transpose(*self.data.dims).data

    def laid_over(self, guesses: Any, weights: Any) -> Any:
        layers = self._layers(weights)
        return needed("dask.array").map_blocks(_overlaid, guesses, *layers, dtype=self.dtype, meta=guesses._meta)

    def wrap(self, array: Any) -> Any:
        if not self.labelled:
            return array
        from rankfill.containers.xarrays import unpacked_attrs, unpacked_encoding

        wrapped = self.data.copy(data=array)
        wrapped.attrs = unpacked_attrs(self.data)
        wrapped.encoding = unpacked_encoding(self.data)
        return wrapped

    def masked(self) -> Any:
        """The array, with its zeros as gaps if it holds only zeros and ones. The first chunk mostly tells."""
        parts = () if self.array.dtype == bool else (self.array.blocks[(0,) * len(self.shape)], self.array)
        if not all(((part == 0) | (part == 1)).all().compute() for part in parts):
            return self.array
        return needed("dask.array").ma.masked_array(self.array, self.array == 0)


def slabs(shape: Shape) -> Chunks:
    """Chunks that are contiguous in C order."""
    sizes, cells = [], CHUNK
    for size in reversed(shape):
        sizes.append(tuple(span.stop - span.start for span in spans(0, size, cells)))
        cells //= size
    return tuple(sizes[::-1])


def boxes_of(chunks: Chunks) -> list[Box]:
    return list(product(*([slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))] for sizes in chunks)))


def blocks_of(array: Any) -> list[Task]:
    return array.to_delayed().ravel().tolist()


def piece_of(block: Any, weights: Any = None) -> GappyArray:
    hidden = np.ma.getmaskarray(block) if isinstance(block, np.ma.MaskedArray) else None
    return GappyArray(np.asarray(block), hidden, None if weights is None else real_array("weights", weights))


def _seen(*layers: Any) -> Array:
    return piece_of(*layers).seen()


def check_piece(refuse_markers: Callable[[Array], None] | None, piece: GappyArray) -> None:
    open_array(piece.values if piece.hidden is None else np.ma.MaskedArray(piece.values, piece.hidden), piece.weights)
    if refuse_markers is not None:
        is_plain = piece.hidden is None and piece.weights is None
        refuse_markers(piece.values if is_plain else piece.values[piece.seen()])


def _overlaid(guesses: Array, *layers: Any) -> Array:
    return np.where((piece := piece_of(*layers)).seen(), piece.values, guesses).astype(guesses.dtype, copy=False)
