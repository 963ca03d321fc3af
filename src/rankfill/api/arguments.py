"""Checks on the arguments that several public functions take."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from rankfill.compute.arrays import Shape
from rankfill.compute.memory import require_memory
from rankfill.containers import Labels
from rankfill.models import FAMILIES, Family
from rankfill.models.base import whole_numbers


def family_type(model: str) -> type[Family]:
    if not isinstance(model, str) or model.lower() not in FAMILIES:
        raise ValueError(f"model must be one of {', '.join(map(repr, FAMILIES))}; got {model!r}.")
    return FAMILIES[model.lower()]


def model_options(kind: type[Family], views: Sequence[int] | None, split: int | None) -> dict[str, Any]:
    given = {name: value for name, value in (("views", views), ("split", split)) if value is not None}
    for name in given.keys() - {kind.option}:
        owner = next(other.name for other in FAMILIES.values() if other.option == name)
        raise ValueError(f"{name}= belongs to model={owner!r}, not to model={kind.name!r}. Leave it out.")
    return given


def positive_integer(name: str, given: Any) -> int:
    return whole_numbers(name, given, 1, "a positive integer")[0]


def checked_seed(seed: Any) -> int:
    if seed is None:
        return int(np.random.default_rng().integers(2**63))
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be an integer that is not negative, or None for a new one; got {seed!r}.")
    return int(seed)


def axis_number(name: str, given: Any, order: int, labels: Labels | None) -> int:
    """An axis, given by its number or its name."""
    names = list(labels or ())
    if isinstance(given, str) and given in names:
        return names.index(given)
    if isinstance(given, int | np.integer) and not isinstance(given, bool) and -order <= given < order:
        return int(given) % order
    named = f", or one of {', '.join(map(repr, names))}" if names else ""
    raise ValueError(f"{name} must name an axis from 0 to {order - 1}{named}; got {given!r}.")


def require_room_to_fill(shape: Shape, dtype: np.dtype[Any]) -> None:
    subject = f"An array of shape {shape} and dtype {dtype}"
    require_memory(prod(shape) * dtype.itemsize, subject, "Ask for the cells that you need with predict(coords).")
