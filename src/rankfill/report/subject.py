"""What a report is about: the cells, their fills and their names."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from rankfill.completion.filling import Filling
from rankfill.compute.arrays import Array, Shape
from rankfill.containers import Labels
from rankfill.data.transforms import Transform
from rankfill.observations.cells import CellList
from rankfill.observations.support import slice_counts

_SAMPLE = 100_000


@dataclass(frozen=True, eq=False)
class Subject:
    filling: Filling
    labels: Labels | None
    ordered: tuple[int, ...]
    variables: int | None  # the axis whose slices are in unlike units

    @property
    def shape(self) -> Shape:
        return self.filling.shape

    @property
    def gaps(self) -> int:
        return self.filling.gap_count

    @property
    def is_sparse(self) -> bool:
        return self.gaps > 19 * self.filling.observed.count

    @cached_property
    def counts(self) -> list[Array]:
        """For each axis, the observed cells in each slice."""
        return slice_counts(self.filling.observed)

    @cached_property
    def sample(self) -> CellList:
        return self.filling.observed.sample(_SAMPLE).mapped(lambda values, _: values, float)

    @cached_property
    def scale(self) -> Transform:
        """Gives each variable a mean of 0 and a variance of 1."""
        return Transform.fitted(self.sample, self.variables)

    @property
    def units(self) -> Array:
        """Each variable's standard deviation, shaped to broadcast."""
        return self.scale.unit * self.scale.spread

    def missing(self, axis: int) -> Array:
        """The share of gaps in each slice."""
        return 1 - self.counts[axis] / float(prod(self.shape) // self.shape[axis])

    def axis_name(self, axis: int) -> str:
        return str(list(self.labels)[axis]) if self.labels else f"axis {axis}"

    def slice_name(self, axis: int, at: int) -> str:
        return str(list(self.labels.values())[axis][int(at)]) if self.labels else str(at)

    def place_name(self, places: dict[int, int]) -> str:
        """For example ``room: attic, day: 3``."""
        return ", ".join(f"{self.axis_name(n)}: {self.slice_name(n, at)}" for n, at in sorted(places.items()))
