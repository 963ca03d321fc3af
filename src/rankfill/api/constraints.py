"""Checks on the `loss` and `nonnegative` arguments of `fit`."""

from typing import Any

import numpy as np

from rankfill.api.arguments import axis_number
from rankfill.compute.arrays import Shape
from rankfill.compute.devices import on_device
from rankfill.containers import Labels
from rankfill.containers.opened import name_cell
from rankfill.models import FAMILIES, Family
from rankfill.models.losses import LOSSES, Loss
from rankfill.observations.cells import TILE, Cells
from rankfill.observations.shards import Shards


def loss_named(name: Any) -> Loss | None:
    """None for the squared loss, which is the solvers' own."""
    names = ["squared", *LOSSES]
    if not isinstance(name, str) or name.lower() not in names:
        raise ValueError(f"loss must be one of {', '.join(map(repr, names))}; got {name!r}.")
    return LOSSES.get(name.lower())


def nonnegative_modes(
    given: Any, family: Family, shape: Shape, labels: Labels | None, loss: Loss | None
) -> tuple[int, ...]:
    every = tuple(range(len(shape)))
    if isinstance(given, bool | np.bool_):
        modes = every if given else ()
    elif np.iterable(given) and not isinstance(given, str):
        modes = tuple(sorted({axis_number("nonnegative", axis, len(shape), labels) for axis in given}))
    else:
        raise TypeError(f"nonnegative must be True, False or a list of axes, such as [0, 2]; got {given!r}.")
    subject = "nonnegative="
    if loss is not None and loss.needs_nonnegative:
        if modes not in ((), every):
            raise ValueError(f"loss={loss.name!r} makes the factors of all axes non-negative. Leave nonnegative= out.")
        modes = every
        subject = f"loss={loss.name!r}, whose factors are non-negative,"
    if modes and not family.can_be_nonnegative:
        able = ", ".join(repr(name) for name, kind in FAMILIES.items() if kind.can_be_nonnegative)
        raise ValueError(f"{subject} does not go with model={family.name!r}. Use one of {able}.")
    if modes and getattr(family, "whole", ()):
        raise ValueError(f"{subject} does not go with split=. Give the leading axes their lengths as ranks instead.")
    return modes


def require_values_for(loss: Loss, cells: Cells | Shards, labels: Labels | None) -> None:
    if isinstance(cells, Shards) or on_device(cells.values):
        raise ValueError(f"loss={loss.name!r} needs the data in memory. Pass a NumPy array, or rankfill.Entries.")
    for piece in cells.pieces(4 * TILE):
        wrong = np.flatnonzero(~loss.allows(piece.values))
        if len(wrong):
            cell = name_cell(piece.coords[wrong[0]], labels)
            raise ValueError(
                f"The cell {cell} is {piece.values[wrong[0]]:g}, but loss={loss.name!r} takes only {loss.domain}. "
                "Make it a gap, or use loss='squared'."
            )
