"""`rankfill.complete` for lazy data. What is small is loaded; the rest is filled in tiles, or swept in shards."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.completion import Completion
from rankfill.api.lazy_completion import LazyCompletion
from rankfill.api.lazy_tiles import TiledCompletion
from rankfill.api.options import OWN_MODELS, checked_options
from rankfill.api.propensity import weighted_cells
from rankfill.compute.cluster import needed
from rankfill.compute.progress import progress
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened
from rankfill.containers.lazy import ArraySource, NeedsMemoryError, OpenedShards, Source, source_of
from rankfill.containers.lazy_frames import LabelledRowsError
from rankfill.data.options import Options
from rankfill.files.markers import refuse_unbounded, require_no_marker
from rankfill.observations.cells import Cells
from rankfill.observations.shards import Shards
from rankfill.tiling.pipeline import NoTilesError, tiled_filling
from rankfill.tuning.sharded import choose_on_shards

_NOT_SWEPT = "above", "below", "ordered", "kinds", "covariates", "max_gap"  # options that only tiles honour


def complete_at_scale(complete: Callable[..., Completion], options: dict[str, Any]) -> Any:
    """From `complete` and its arguments, a `Completion` or a `LazyCompletion`; `filled` is lazy in both."""
    try:
        source = source_of(options["data"], options["index"], options["value"])
    except LabelledRowsError as error:
        if not error.is_small():
            raise
        result = complete(**options | {"data": error.frame.compute()})
        return _Loaded(result, lambda frame: needed("dask.dataframe").from_pandas(frame, npartitions=1, sort=False))
    if source.is_small:
        opened = source.load(options["weights"])
        if source.refuse_markers is None:
            require_no_marker(opened, options["bounds"])
        else:
            source.refuse_markers(opened.cells.values)
        loaded = {"data": opened, "index": None, "value": None, "weights": None}
        return _Loaded(complete(**options | loaded), source.lazily)
    with all_cores(), progress("Filling"):
        return _at_scale(source, options)


def _at_scale(source: Source, options: dict[str, Any]) -> Completion | LazyCompletion:
    """Tile by tile where that is possible, unless a plain low-rank model of all cells would do better."""
    described = Opened(cast(Cells, source), source.wrap, labels=source.labels, arrange=source.arrange)
    if isinstance(source, ArraySource):
        described = replace(described, dated=source.dated, coordinates=source.coordinates, recipe=source.recipe)
    checked = checked_options(described, options)
    source.refuse_markers = source.refuse_markers or partial(refuse_unbounded, checked.bounds)
    needs_tiles = [name for name in _NOT_SWEPT if options[name] is not None]
    needs_tiles += ["missingness"] * (checked.missingness == "value") + ["model"] * (checked.model in OWN_MODELS)
    try:
        filling = tiled_filling(source, checked, options["weights"], may_sweep=not needs_tiles)
    except NoTilesError as reason:
        if not needs_tiles:
            return _swept(source, checked, options)
        raise NeedsMemoryError(
            f"{needs_tiles[0]}= needs the data in memory, since data this large gets the plain low-rank models alone "
            f"where {reason}. Leave it out, or call compute() on the data first."
        ) from None
    return TiledCompletion(described.container(()), filling, checked)


def _swept(source: Source, checked: Options, options: dict[str, Any]) -> LazyCompletion:
    shards = source.shards(options["weights"])
    opened = OpenedShards(shards, source, options["weights"])
    assert source.refuse_markers is not None
    source.refuse_markers(shards.drawn.values)  # a shard that holds nothing else cannot tell a marker
    if shards.drawn.values.dtype.kind in "iu" and shards.totals.largest > 2**53:
        raise ValueError("data holds integers beyond 2**53, which would change as floats. Subtract an offset.")
    lower, upper = (np.full((1,) * len(source.shape), np.nan) if own is None else own for own in checked.bounds)
    upper = np.where(np.isnan(upper), np.inf, upper)
    bounds = np.where(np.isnan(lower), 0 if not shards.has_negatives and upper.min() > 0 else -np.inf, lower), upper
    pinned = checked.search.pinned(source.shape)
    choice, is_weighted, ladders = None, checked.missingness == "propensity", checked.search.ladders(source.shape)
    if shards.count < prod(source.shape):
        cells = cast(Shards, weighted_cells(opened, None, checked.seed)) if is_weighted else shards
        choice = choose_on_shards(cells, ladders, pinned, checked.effort == "quick", checked.seed)
    unseen = None if options["fill_unseen"] else source.unseen_places(options["weights"])
    return LazyCompletion(opened, choice, bounds, is_weighted, [] if pinned else ladders, unseen)


class _Loaded(Completion):
    """The completion of lazy data that was small enough to load. Its arrays are made lazy again."""

    def __init__(self, result: Completion, lazily: Callable[[Any], Any]) -> None:
        vars(self).update(vars(result))
        self._result, self._lazily = result, lazily

    @cached_property
    def filled(self) -> Any:
        return self._lazily(self._result.filled)

    def interval(self, level: float = 0.9, coords: ArrayLike | None = None) -> tuple[Any, Any]:
        lower, upper = self._result.interval(level, coords)
        return (self._lazily(lower), self._lazily(upper)) if coords is None else (lower, upper)

    def sample(self, n: int, seed: int | None = 0) -> list[Any]:
        return list(map(self._lazily, self._result.sample(n, seed)))
