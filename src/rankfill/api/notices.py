"""The warnings that rankfill gives, and the words that they share with printed results."""

from collections.abc import Sequence

from rankfill.compute.arrays import Array
from rankfill.containers import Labels, name_cell

_NAMED = 5


class ConvergenceWarning(UserWarning):
    """A fit stopped before it had settled."""


class UnderdeterminedWarning(UserWarning):
    """The observed cells do not determine some cells, or the rank."""


def name_slices(slices: Sequence[Array], labels: Labels | None = None) -> str:
    """For example ``3, 7 on axis 0; 2 on axis 1``, or nothing if there are none."""
    axes = list((labels or {}).items())
    phrases = []
    for axis, found in enumerate(slices):
        if len(found):
            names = [axes[axis][1][k] if axes else str(k) for k in found[:_NAMED]]
            more = f" and {len(found) - _NAMED:,} more" if len(found) > _NAMED else ""
            phrases.append(f"{', '.join(names)}{more} on axis {axes[axis][0] if axes else axis}")
    return "; ".join(phrases)


def name_cells(coords: Array, labels: Labels | None = None) -> str:
    """For example ``(3, 7), (4, 0) and 12 more``."""
    more = f" and {len(coords) - _NAMED:,} more" if len(coords) > _NAMED else ""
    return ", ".join(name_cell(cell, labels) for cell in coords[:_NAMED]) + more
