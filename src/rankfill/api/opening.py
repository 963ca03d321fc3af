"""The way in for `fit`, `tenips` and `estimate_propensity`, which also take lazy data and arrays on a device."""

from typing import Any

from rankfill.compute.devices import on_device
from rankfill.containers import Opened, open_data, open_mask
from rankfill.containers.devices import open_mask_on_device, open_on_device
from rankfill.containers.homes import HOST, Home
from rankfill.containers.lazy import ArraySource, OpenedShards, Source, is_lazy, source_of
from rankfill.observations.cells import Cells
from rankfill.observations.shards import Shards


def open_anywhere(data: Any, weights: Any = None) -> tuple[Opened | OpenedShards, Home]:
    """The checked cells, and the place for dense results."""
    if is_lazy(data):
        return _open_source(source := source_of(data), weights), source.home
    if on_device(data):
        return (opened := open_on_device(data, weights)), opened.home
    return open_data(data, weights), HOST


def open_mask_anywhere(mask: Any) -> tuple[Cells | Shards, Home]:
    if is_lazy(mask):
        if isinstance(source := source_of(mask), ArraySource):
            if source.is_small:
                return open_mask(mask.compute()), source.home
            source = ArraySource(source.masked())
        return _open_source(source, None).cells, source.home
    if on_device(mask):
        return (opened := open_mask_on_device(mask)).cells, opened.home
    return open_mask(mask), HOST


def _open_source(source: Source, weights: Any) -> Opened | OpenedShards:
    return source.load(weights) if source.is_small else OpenedShards(source.shards(weights), source, weights)
