"""The warnings that rankfill gives, and the words that they share with printed results."""

from collections.abc import Callable, Sequence

from rankfill.compute.arrays import Array

_NAMED = 5


class ConvergenceWarning(UserWarning):
    """A fit stopped before it had settled."""


class UnderdeterminedWarning(UserWarning):
    """The observed cells do not determine some cells, or the rank."""


def name_slices(slices: Sequence[Array], axis_name: Callable[[int], str] = "axis {}".format) -> str:
    """For example ``3, 7 on axis 0; 2 on axis 1``, or nothing if there are none."""
    return "; ".join(f"{name_some(found)} on {axis_name(axis)}" for axis, found in enumerate(slices) if len(found))


def name_some(items: Sequence[object] | Array) -> str:
    more = f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
    return ", ".join(map(str, items[:_NAMED])) + more
