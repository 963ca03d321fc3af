"""`rankfill.complete`: the best fill, with nothing to tune."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.arguments import (
    axis_number,
    checked_seed,
    family_type,
    model_options,
    positive_integer,
    require_room_to_fill,
)
from rankfill.api.completion import Completion
from rankfill.api.propensity import open_propensity
from rankfill.completion.setting import BLENDED, Wishes
from rankfill.compute.arrays import Array, Shape
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened, broadcasting, open_data
from rankfill.containers.lazy import is_lazy
from rankfill.models import FAMILIES, Family
from rankfill.observations.cells import Cells, GappyArray
from rankfill.propensity.chances import weighted
from rankfill.tuning.ranks import MAX_RANK, Ladder

_CAUSES = "auto", "ignorable", "propensity", "value"
_WEIGHT_CAP = 10


def complete(
    data: Any,
    *,
    index: str | Sequence[str] | None = None,
    value: str | Sequence[str] | None = None,
    bounds: tuple[ArrayLike | None, ArrayLike | None] = (None, None),
    missingness: Literal["auto", "ignorable", "propensity", "value"] = "auto",
    below: ArrayLike | None = None,
    above: ArrayLike | None = None,
    ordered: int | str | Sequence[int | str] | None = None,
    fill_unseen: bool = False,
    effort: Literal["full", "quick"] = "full",
    model: str | None = None,
    rank: int | Sequence[int] | None = None,
    max_rank: int = MAX_RANK,
    weights: Any = None,
    views: Sequence[int] | None = None,
    split: int | None = None,
    seed: int | None = 0,
) -> Completion:
    """Fill the gaps, with the blend of models that best predicts held-out cells.

    Observed cells come back unchanged. Gaps that the data says nothing about stay NaN.

    Parameters
    ----------
    data : array, masked array, SciPy sparse array, Entries, DataFrame, DataArray, Dataset or Dask collection
        Gaps are NaN, masked, or not stored. At least two axes.
    index, value : str or sequence of str, optional
        For a long DataFrame: the columns that label the axes, and those that hold the numbers.
    bounds : (lower, upper)
        Limits on fills and intervals: numbers, or arrays that broadcast to the data. With a lower one of None, a
        variable that is never negative stays so; ``-numpy.inf`` lifts that.
    missingness : {"auto", "ignorable", "propensity", "value"}
        Why cells are missing. ``"auto"`` tests whether the chance of a gap depends on the value, and corrects for it
        if the evidence is clear; ``"value"`` does so untested. ``"propensity"`` weights the observed cells by
        their estimated inverse propensities.
    below, above : number or array, optional
        Known limits, such as those of detection: each gap lies below or above its own. They broadcast to the
        data, with NaN where nothing is known.
    ordered : axis or sequence of axes, optional
        The axes on which neighbours are alike, such as time. By default, date labels and the values show them.
    fill_unseen : bool
        Also fill the places that labelled data never observes along its time axes.
    effort : {"full", "quick"}
    model, rank : optional
        Pin the choice: a model of `fit`, ``"gaussian"`` or ``"bayesian"``.
    max_rank : int
        The limit of the search for a rank.
    weights, views, split, seed : optional
        As for `fit`. `views` makes the multi-view model a candidate, and `split` implies the Tucker model.

    Returns
    -------
    Completion

    Warns
    -----
    UnderdeterminedWarning
        If the chosen rank is `max_rank`, or has more parameters than there are observed cells.
    ConvergenceWarning
        If the final fit stopped before it had settled.

    Examples
    --------
    >>> import numpy as np, rankfill
    >>> table = np.outer([1.0, 2, 3, 4], [1, 10, 100, 1000])
    >>> table[2, 2] = np.nan
    >>> result = rankfill.complete(table)
    >>> result.rank, result.filled[2].round(6).tolist()
    (1, [3.0, 30.0, 300.0, 3000.0])
    """
    if is_lazy(data):
        options = dict(locals())
        from rankfill.api.lazy import complete_lazily

        return complete_lazily(**options)
    seed, max_rank = checked_seed(seed), positive_integer("max_rank", max_rank)
    if effort not in ("full", "quick"):
        raise ValueError(f"effort must be 'full' or 'quick'; got {effort!r}.")
    if missingness not in _CAUSES:
        raise ValueError(f"missingness must be one of {', '.join(map(repr, _CAUSES))}; got {missingness!r}.")
    with all_cores():
        opened = open_data(data, weights, index=index, value=value)
        _require_exact_copy(opened)
        shape = opened.cells.shape
        if isinstance(opened.cells, GappyArray):
            require_room_to_fill(shape, opened.dtype)
        model = _checked_model(model, rank)
        kinds = _kinds(None if model in BLENDED else model, shape, views, split)
        ladders = [Ladder(kind, shape, max_rank, model_options(kind, views, split)) for kind in kinds]
        if model is None and (rank is not None or split is not None):
            model = kinds[0].name
        if missingness == "value" and model not in (None, *BLENDED):
            raise ValueError(
                "missingness='value' needs the 'gaussian' or 'bayesian' model. Leave out model= and rank=."
            )
        cells = opened.cells
        if missingness == "propensity" and cells.count < prod(shape):
            cells = weighted(cells, open_propensity(None, opened, seed))
        wishes = Wishes(
            ladders=ladders[:1] if model == "bayesian" else ladders,
            pinned=None if rank is None else _pinned(ladders, rank),
            model=model,
            ordered=_checked_order(ordered, opened),
            dated=opened.dated,
            variables=opened.variables,
            bounds=_checked_bounds(bounds, opened),
            missingness=missingness,
            limits=_checked_limits(below, above, opened),
            fill_unseen=fill_unseen,
            quick=effort == "quick",
            seed=seed,
        )
        return Completion(replace(opened, cells=_with_capped_weights(cells)), wishes)


def _checked_model(model: Any, rank: Any) -> str | None:
    if model is None:
        return None
    if not isinstance(model, str) or (name := model.lower()) not in (*FAMILIES, *BLENDED):
        raise ValueError(f"model must be one of {', '.join(map(repr, (*FAMILIES, *BLENDED)))}; got {model!r}.")
    if name in BLENDED and rank is not None:
        raise ValueError(f"model={name!r} learns its own rank. Leave rank= out.")
    return name


def _checked_order(ordered: Any, opened: Opened) -> tuple[int, ...] | None:
    if ordered is None:
        return None
    axes = ordered if np.ndim(ordered) else [ordered]
    return tuple(sorted({axis_number("ordered", axis, len(opened.cells.shape), opened.labels) for axis in axes}))


def _checked_bounds(bounds: Any, opened: Opened) -> tuple[Array | None, Array | None]:
    if not isinstance(bounds, Sequence | np.ndarray) or len(bounds) != 2:
        raise ValueError(f"bounds must be a pair (lower, upper), with None for no limit; got {bounds!r}.")
    lower, upper = (None if bound is None else broadcasting("bounds", bound, opened) for bound in bounds)
    if lower is not None and upper is not None and np.any(lower > upper):
        raise ValueError(f"bounds must have the lower limit first; got {bounds!r}.")
    return lower, upper


def _checked_limits(below: Any, above: Any, opened: Opened) -> tuple[Array, ...]:
    given = {"below": below, "above": above}
    limits = [broadcasting(name, np.nan if limit is None else limit, opened) for name, limit in given.items()]
    limits = [np.where(np.isinf(limit), np.nan, limit) for limit in limits]
    return () if all(np.isnan(limit).all() for limit in limits) else tuple(limits)


def _kinds(model: str | None, shape: Shape, views: Sequence[int] | None, split: int | None) -> list[type[Family]]:
    if model is None and views is None and split is None:
        return list(map(family_type, ["matrix"] if len(shape) == 2 else ["cp", "tucker", "tt"]))
    return [family_type(model if model is not None else "tucker" if views is None else "multiview")]


def _pinned(ladders: list[Ladder], rank: Any) -> list[Family]:
    """The families that can have this rank, or the first one's reason why it cannot."""
    families = []
    for ladder in ladders:
        with suppress(ValueError):
            families.append(ladder.kind.checked(ladder.shape, rank, **ladder.options))
    return families or [ladders[0].kind.checked(ladders[0].shape, rank, **ladders[0].options)]


def _with_capped_weights(cells: Cells) -> Cells:
    """A few cells of great weight would stall the sweeps, and decide the choice alone."""
    if cells.weights is None or (drawn := cells.sample(100_000).weights) is None:
        return cells
    return replace(cells, weights=np.minimum(cells.weights, _WEIGHT_CAP * np.quantile(drawn, 0.8)))


def _require_exact_copy(opened: Opened) -> None:
    values = opened.cells.values
    if values.dtype.kind in "iu" and values.itemsize == 8:
        seen = opened.cells.seen() if isinstance(opened.cells, GappyArray) else True
        if np.any(((values > 2**53) | (values < -(2**53))) & seen):
            raise ValueError("data holds integers beyond 2**53, which would change as floats. Subtract an offset.")
