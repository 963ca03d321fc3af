"""The options of `rankfill.complete`, checked."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rankfill.api.arguments import (
    axis_number,
    checked_seed,
    family_type,
    model_options,
    positive_integer,
)
from rankfill.completion.setting import BLENDED, Wishes
from rankfill.compute.arrays import Array, Shape
from rankfill.containers import Opened, broadcasting
from rankfill.models import FAMILIES, Family
from rankfill.tuning.ranks import Ladder

_CAUSES = "auto", "ignorable", "propensity", "value"


def checked_wishes(opened: Opened, options: Mapping[str, Any]) -> Wishes:
    effort, missingness, rank, views, split = map(options.get, ("effort", "missingness", "rank", "views", "split"))
    seed, max_rank = checked_seed(options["seed"]), positive_integer("max_rank", options["max_rank"])
    if effort not in ("full", "quick"):
        raise ValueError(f"effort must be 'full' or 'quick'; got {effort!r}.")
    if missingness not in _CAUSES:
        raise ValueError(f"missingness must be one of {', '.join(map(repr, _CAUSES))}; got {missingness!r}.")
    shape, model = opened.cells.shape, _checked_model(options["model"], rank)
    kinds = _kinds(None if model in BLENDED else model, shape, views, split)
    ladders = [Ladder(kind, shape, max_rank, model_options(kind, views, split)) for kind in kinds]
    if model is None and (rank is not None or split is not None):
        model = kinds[0].name
    if missingness == "value" and model not in (None, *BLENDED):
        raise ValueError("missingness='value' needs the 'gaussian' or 'bayesian' model. Leave out model= and rank=.")
    return Wishes(
        ladders=ladders[:1] if model == "bayesian" else ladders,
        pinned=None if rank is None else _pinned(ladders, rank),
        model=model,
        ordered=_checked_order(options["ordered"], opened),
        dated=opened.dated,
        variables=opened.variables,
        bounds=_checked_bounds(options["bounds"], opened),
        missingness=missingness,
        limits=_checked_limits(options["below"], options["above"], opened),
        fill_unseen=options["fill_unseen"],
        quick=effort == "quick",
        seed=seed,
    )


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
