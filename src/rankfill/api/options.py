"""The arguments of `rankfill.complete`, checked."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from rankfill.api.arguments import axis_number, checked_seed, family_type, model_options, positive_integer
from rankfill.compute.arrays import Array, Shape
from rankfill.containers import Opened, broadcasting
from rankfill.data.kinds import NAMED_KINDS
from rankfill.data.options import Options, RankSearch
from rankfill.estimators.base import BUDGETS
from rankfill.models import FAMILIES

OWN_MODELS = "gaussian", "bayesian", "mixture"  # those that only `complete` has

_CAUSES = "auto", "ignorable", "propensity", "value"


def checked_options(opened: Opened, given: Mapping[str, Any]) -> Options:
    """The variables are the columns of numbers, followed by the text columns that are used."""
    effort, missingness = given["effort"], given["missingness"]
    if effort not in BUDGETS:
        raise ValueError(f"effort must be 'full' or 'quick'; got {effort!r}.")
    if missingness not in _CAUSES:
        raise ValueError(f"missingness must be one of {', '.join(map(repr, _CAUSES))}; got {missingness!r}.")
    model = _checked_model(given["model"], given["rank"])
    search = _search(opened.cells.shape, model, given)
    if model is None and (given["rank"] is not None or given["split"] is not None):
        model = search.families[0]
    if missingness == "value" and model not in (None, "gaussian", "bayesian"):
        raise ValueError("missingness='value' needs the 'gaussian' or 'bayesian' model. Leave out model= and rank=.")
    max_gap, max_duration = _checked_max_gap(given["max_gap"], opened)
    variables, names, kinds = _variables(opened, given["kinds"] or {})
    if (model in FAMILIES or search.settings) and {*kinds.values()} & {"angle", "category"}:
        raise ValueError("Angles and categories need more than a plain model. Leave out model=, rank= and views=.")
    return Options(
        search=search,
        model=model,
        ordered=_checked_order(given["ordered"], opened),
        dated=opened.dated,
        coordinates=opened.coordinates,
        covariates=_checked_covariates(given["covariates"] or {}, opened),
        variables=variables,
        names=names,
        kinds=kinds,
        bounds=_checked_bounds(given["bounds"], opened),
        missingness=missingness,
        limits=checked_limits(given["below"], given["above"], opened),
        fill_unseen=given["fill_unseen"],
        max_gap=max_gap,
        max_duration=max_duration,
        effort=effort,
        seed=checked_seed(given["seed"]),
    )


def checked_limits(below: Any, above: Any, opened: Opened) -> tuple[Array, ...]:
    given = {"below": below, "above": above}
    limits = [broadcasting(name, np.nan if limit is None else limit, opened) for name, limit in given.items()]
    limits = [np.where(np.isinf(limit), np.nan, limit) for limit in limits]
    return () if all(np.isnan(limit).all() for limit in limits) else tuple(limits)


def _checked_model(model: Any, rank: Any) -> str | None:
    if model is None:
        return None
    if not isinstance(model, str) or model.lower() not in (*FAMILIES, *OWN_MODELS):
        raise ValueError(f"model must be one of {', '.join(map(repr, (*FAMILIES, *OWN_MODELS)))}; got {model!r}.")
    if model.lower() in OWN_MODELS and rank is not None:
        raise ValueError(f"model={model.lower()!r} learns its own rank. Leave rank= out.")
    return model.lower()


def _search(shape: Shape, model: str | None, given: Mapping[str, Any]) -> RankSearch:
    views, split = given["views"], given["split"]
    if model in FAMILIES:
        families = [model]
    elif views is not None or split is not None:
        families = ["tucker" if views is None else "multiview"]
    else:
        families = ["matrix"] if len(shape) == 2 else ["cp", "tucker", "tt"]
    settings = model_options(family_type(families[0]), views, split)
    max_rank = positive_integer("max_rank", given["max_rank"])
    search = RankSearch(families=families, rank=given["rank"], max_rank=max_rank, settings=settings)
    search.pinned(shape)  # it raises if the rank is impossible
    return search


def _variables(opened: Opened, kinds: Any) -> tuple[int | None, list[str], dict[int, str]]:
    """Their axis, their names, and the kinds that were named. Naming one makes the last axis that of the variables."""
    if not isinstance(kinds, Mapping):
        raise TypeError(f"kinds must map variables to kinds, such as {{'wind': 'angle'}}; got {kinds!r}.")
    shape, axis = opened.cells.shape, opened.variables
    names = list(opened.recipe.get("values", ()))
    if kinds and axis is None and len(names) == 1 and shape[-1] > 1:  # a long table or a DataArray of one variable
        if "angle" in kinds.values() or "category" in kinds.values():
            raise ValueError("An angle or a category needs an axis of variables. Pass it as a column beside others.")
    elif kinds:
        axis = len(shape) - 1
    numbers = {}
    for variable, kind in kinds.items():
        if kind not in NAMED_KINDS:
            raise ValueError(f"A kind must be one of {', '.join(map(repr, NAMED_KINDS))}; got {kind!r}.")
        if any(str(variable) == column.name for column in opened.texts):
            continue
        if str(variable) in names:
            numbers[names.index(str(variable))] = kind
        elif isinstance(variable, int | np.integer) and 0 <= variable < shape[-1]:
            numbers[int(variable)] = kind
        else:
            raise ValueError(f"kinds names {variable!r}, which is no variable of the data.")
    return axis, names if axis is not None else [], numbers


def _checked_covariates(covariates: Any, opened: Opened) -> dict[int, Array]:
    if not isinstance(covariates, Mapping):
        raise TypeError("covariates must map an axis, by name or number, to a table with a row for each of its slices.")
    found = {}
    for name, table in covariates.items():
        from rankfill.containers.coordinates import covariate_array
        from rankfill.containers.opening import as_pandas

        axis = axis_number("covariates", name, len(opened.cells.shape), opened.labels)
        labels = list(opened.labels.values())[axis] if opened.labels else None
        found[axis] = covariate_array(as_pandas(table), opened.cells.shape[axis], labels, f"covariates[{name!r}]")
    return found


def _checked_max_gap(given: Any, opened: Opened) -> tuple[float | None, float | None]:
    """In steps, or in seconds."""
    if given is None:
        return None, None
    if isinstance(given, Real) and not isinstance(given, bool) and float(given) >= 0:
        return float(given), None
    import pandas as pd

    message = f"max_gap must be a number of steps, or a duration such as '3h'; got {given!r}."
    if not isinstance(given, str | timedelta | np.timedelta64):
        raise ValueError(message)
    try:
        duration = pd.Timedelta(given).total_seconds()
    except ValueError:
        raise ValueError(message) from None
    if not duration >= 0:
        raise ValueError(message)
    if not any(axis in opened.coordinates for axis in opened.dated):
        raise ValueError(f"max_gap={given!r} needs times as labels. Give it as a number of steps.")
    return None, duration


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
