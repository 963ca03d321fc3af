"""`rankfill.complete` for lazy data. What is small is loaded; the rest gets the plain low-rank models."""

from collections.abc import Callable, Sequence
from functools import cached_property
from inspect import signature
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.arguments import checked_seed, model_options, positive_integer
from rankfill.api.completion import Completion
from rankfill.api.lazy_completion import LazyCompletion
from rankfill.api.propensity import weighted_cells
from rankfill.completion.setting import BLENDED
from rankfill.compute.cluster import needed
from rankfill.compute.progress import progress
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened
from rankfill.containers.lazy import OpenedShards, Source, is_lazy, source_of
from rankfill.containers.lazy_frames import LabelledRowsError
from rankfill.observations.cells import Cells
from rankfill.observations.shards import Shards
from rankfill.tuning.ranks import Ladder
from rankfill.tuning.sharded import choose_on_shards

__all__ = ["complete_lazily", "is_lazy"]

_AT_SCALE = {"bounds", "effort", "max_rank", "missingness", "model", "rank", "seed", "split", "views"}


def complete_lazily(data: Any, *, index: Any = None, value: Any = None, weights: Any = None, **options: Any) -> Any:
    """Takes the options of `complete`, and gives a `Completion` or a `LazyCompletion`; `filled` is lazy in both."""
    from rankfill.api.complete import complete

    defaults = {name: own.default for name, own in signature(complete).parameters.items()}
    if unknown := options.keys() - defaults.keys():
        raise TypeError(f"complete() got an unexpected keyword argument {min(unknown)!r}")
    try:
        source = source_of(data, index, value)
    except LabelledRowsError as error:
        if not error.is_small():
            raise
        result = complete(error.frame.compute(), index=index, value=value, weights=weights, **options)
        return _Loaded(result, lambda frame: needed("dask.dataframe").from_pandas(frame, npartitions=1, sort=False))
    if source.is_small:
        return _Loaded(complete(source.load(weights), **options), source.lazily)
    asked = [name for name in options.keys() - _AT_SCALE if options[name] is not defaults[name]]
    asked += ["missingness"] * (options.get("missingness") == "value")
    asked += ["model"] * (str(options.get("model")).lower() in BLENDED)
    if asked:
        raise ValueError(
            f"{min(asked)}={options[min(asked)]!r} needs the data in memory, and data this large gets the plain "
            "low-rank models alone. Leave it out, or call compute() on the data first."
        )
    with all_cores(), progress("Filling"):
        return _at_scale(source, weights, **{name: options.get(name, defaults[name]) for name in _AT_SCALE})


def _at_scale(
    source: Source,
    weights: Any,
    *,
    bounds: Any,
    effort: str,
    max_rank: int,
    missingness: str,
    model: str | None,
    rank: int | Sequence[int] | None,
    seed: int,
    split: int | None,
    views: Sequence[int] | None,
) -> LazyCompletion:
    from rankfill.api.complete import _checked_bounds, _checked_model, _kinds, _pinned

    seed, max_rank, shape = checked_seed(seed), positive_integer("max_rank", max_rank), source.shape
    if effort not in ("full", "quick") or missingness not in ("auto", "ignorable", "propensity"):
        raise ValueError(f"effort={effort!r} with missingness={missingness!r} is not among the choices of complete.")
    kinds = _kinds(_checked_model(model, rank), shape, views, split)
    ladders = [Ladder(kind, shape, max_rank, model_options(kind, views, split)) for kind in kinds]
    pinned = None if rank is None else _pinned(ladders, rank)
    opened = OpenedShards(shards := source.shards(weights), source, weights)
    if shards.drawn.values.dtype.kind in "iu" and shards.totals.largest > 2**53:
        raise ValueError("data holds integers beyond 2**53, which would change as floats. Subtract an offset.")
    lower, upper = _checked_bounds(bounds, Opened(cast(Cells, shards), arrange=source.arrange))
    if lower is None and not shards.has_negatives:
        lower = np.zeros((1,) * len(shape))
    choice, is_weighted = None, missingness == "propensity"
    if shards.count < np.prod(shape, dtype=object):
        cells = cast(Shards, weighted_cells(opened, None, seed)) if is_weighted else shards
        choice = choose_on_shards(cells, ladders, pinned, effort == "quick", seed)
    return LazyCompletion(opened, choice, (lower, upper), is_weighted, [] if pinned else ladders)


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
