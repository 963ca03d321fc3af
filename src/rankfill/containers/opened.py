"""Checked cells, with what is needed to name them and to give them back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.observations.cells import Cells
from rankfill.observations.entries import Entries

Labels: TypeAlias = Mapping[str, Sequence[str]]  # each axis's name, and its slices' names
Wrap: TypeAlias = Callable[[Array], Any]


@dataclass(frozen=True, eq=False)
class Opened:
    cells: Cells
    wrap: Wrap = np.asarray  # puts a filled array into the user's kind of container
    source: tuple[Entries, Array | slice] | None = None  # listed data as it came, and which of its cells are observed
    labels: Labels | None = None
    dated: tuple[int, ...] = ()  # the axes whose labels are times, in rising order
    variables: int | None = None  # the axis whose labels name variables, which may be in unlike units
    recipe: Mapping[str, Any] = field(default_factory=dict)  # how a table was read, in JSON's types, for new data
    arrange: Callable[[str, Any], Any] = lambda _, given: given  # brings an argument into the order of `cells`

    @property
    def dtype(self) -> np.dtype[Any]:
        """Floats keep their dtype, and integers become floats."""
        return self.cells.values.dtype if self.cells.values.dtype.kind == "f" else np.dtype(float)


def name_cell(position: Iterable[Any], labels: Labels | None) -> str:
    """For example ``(3, 7)`` or ``(Ohio, 1988)``."""
    axes = list((labels or {}).values())
    return f"({', '.join(axes[n][k] if axes else str(k) for n, k in enumerate(position))})"
