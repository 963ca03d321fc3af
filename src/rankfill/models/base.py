"""What every low-rank model offers to the solvers.

A model has one *block* of parameters for each mode, with a row for each slice. It is linear in each block: a
cell's value is its slice's row times the cell's *design row*, which depends on the other blocks alone.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from operator import index as as_integer
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from rankfill.compute.arrays import Array, Shape, narrowed, tiles, unfold
from rankfill.compute.devices import beside, empty, namespace, tile_factor
from rankfill.compute.threads import parallel_map, spans

if TYPE_CHECKING:
    from rankfill.models.tucker import Tucker

Rank: TypeAlias = int | tuple[int, ...]
Design: TypeAlias = Callable[[Array], Array]

_TILE = 1 << 18
_DENSE_SPEED_UP = 8  # how many cells of a whole grid cost as much as one listed cell


class Part(NamedTuple):
    """Slices of one mode that use the same columns of their block; their other columns stay zero."""

    slices: slice
    columns: slice


def following(mode: int, order: int) -> list[int]:
    """The other modes, counted on from `mode`: the order of a listed cell's coordinates within its slice."""
    return [(mode + step) % order for step in range(1, order)]


def row_kronecker(left: Array, right: Array) -> Array:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])


def row_moment(block: Array) -> Array:
    """The mean outer product of the rows, in float64."""
    return np.divide(block.T @ block, len(block), dtype=float)


def index_type(shape: Shape) -> type[np.integer[Any]]:
    """The type of the coordinates that the kernels read."""
    return np.uint16 if max(shape) <= 1 << 16 else np.int32


@dataclass(frozen=True, eq=False)
class Model(ABC):
    blocks: tuple[Array, ...]
    core: Array | None = None  # parameters that all slices share

    @abstractmethod
    def grid_design(self, mode: int) -> Array:
        """The design rows of one whole slice, as columns in C order. All slices have the same."""

    @abstractmethod
    def cell_design(self, mode: int) -> Design:
        """A function from cells, by their coordinates in the `following` modes, to padded design rows."""

    @abstractmethod
    def derivatives(self, rows: Sequence[Array]) -> list[Array]:
        """From each cell's row of each block, its derivatives in those rows and in the core, in any kind of number."""

    @abstractmethod
    def design_moment(self, mode: int, moments: Sequence[Array]) -> Array:
        """The mean outer product of the design rows, given that of each block's rows."""

    @abstractmethod
    def canonical(self) -> Self:
        """The same array in a well-conditioned form, with its scale in the first block."""

    @abstractmethod
    def factors(self, scale: float) -> Any:
        """The parameters of `scale` times the array, in TensorLy's layout, in a fixed order and sign."""

    def nonnegative_factors(self, scale: float, modes: Sequence[int]) -> Any:
        """As `factors`, but with the blocks of these modes kept as they are, apart from order and scale."""
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.blocks))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.blocks[0].dtype

    @property
    def parameters(self) -> tuple[Array, ...]:
        return self.blocks if self.core is None else (*self.blocks, self.core)

    def with_parameters(self, parameters: Sequence[Array]) -> Self:
        order = len(self.blocks)
        return self._with(blocks=tuple(parameters[:order]), core=None if self.core is None else parameters[order])

    def with_block(self, mode: int, block: Array) -> Self:
        return self._with(blocks=(*self.blocks[:mode], block, *self.blocks[mode + 1 :]))

    def _with(self, **changes: Any) -> Self:
        """`dataclasses.replace`, which would take a twentieth of a small fit's time."""
        new = object.__new__(type(self))
        vars(new).update(vars(self), **changes)
        return new

    def astype(self, dtype: DTypeLike) -> Self:
        return self.with_parameters([np.ascontiguousarray(array, dtype) for array in self.parameters])

    def take(self, slices: Sequence[slice | Array]) -> Self:
        return replace(self, blocks=tuple(block[which] for block, which in zip(self.blocks, slices, strict=True)))

    def moments(self) -> list[Array]:
        return list(map(row_moment, self.blocks))

    def products(self, reduced: Array, used: int, mode: int) -> Array:
        """For each slice along `mode` of a whole array, the sum of its values times their design rows.

        `reduced` is the array times the transposed block of the mode `used`, whose axis is moved to the front.
        """
        rest = self.with_block(used, np.eye(len(reduced), dtype=reduced.dtype))
        return unfold(np.moveaxis(reduced, 0, used), mode) @ rest.grid_design(mode).T

    def rescaled(self) -> Self:
        """As `canonical`, but by positive factors on the columns alone, so that no sign changes."""
        raise NotImplementedError

    def made_nonnegative(self, modes: Sequence[int]) -> Self:
        """A model near this one, to start from, with no negative number in these blocks; nor in the core, if all."""
        raise NotImplementedError

    def mean_square(self) -> float:
        moments = self.moments()
        return float(np.vdot(moments[0], self.design_moment(0, moments)))

    def dense(self, scale: float = 1.0, dtype: DTypeLike = np.float64, like: Any = None) -> Array:
        """All cells, on the device of `like`."""
        xp, array = namespace(like), empty(self.shape, dtype, like)

        def fill(box: tuple[slice, ...]) -> None:
            part = self.take(box)
            mode = int(np.argmax(part.shape))  # the longest mode has the fewest design rows
            others = part.shape[:mode] + part.shape[mode + 1 :]
            values = xp.matmul(beside(scale * part.blocks[mode], like), beside(part.grid_design(mode), like))
            array[box] = xp.moveaxis(xp.reshape(narrowed(values, dtype), (-1, *others)), 0, mode)

        parallel_map(fill, tiles(self.shape, _TILE * tile_factor(like)))
        return array

    def predict(self, coords: Array) -> Array:
        if prod(self.shape) <= max(_TILE, _DENSE_SPEED_UP * len(coords)):
            return self.dense()[tuple(coords.T)]
        design, block = self.cell_design(0), self.blocks[0]
        values = np.empty(len(coords))

        def fill(cells: slice) -> None:
            rows = design(coords[cells, 1:].astype(index_type(self.shape), order="C"))[:, : block.shape[1]]
            values[cells] = np.einsum("ij,ij->i", rows, block.take(coords[cells, 0], axis=0))

        parallel_map(fill, spans(0, len(coords), _TILE // max(block.shape[1], 16)))
        return values


@dataclass(frozen=True)
class Family(ABC):
    """All the models of one kind, shape and rank. The shape may merge the data's leading axes into one."""

    name: ClassVar[str]
    can_be_nonnegative: ClassVar[bool] = False
    option: ClassVar[str | None] = None  # the keyword that `checked` and `of_size` also take
    shape: Shape
    rank: Any

    @classmethod
    @abstractmethod
    def checked(cls, shape: Shape, rank: Any) -> Self:
        """The family that a user asks for, or an error that says why there is none."""

    @classmethod
    @abstractmethod
    def of_size(cls, shape: Shape, size: int) -> Self:
        """The family whose ranks are all as near to `size` as the shape allows."""

    @property
    @abstractmethod
    def dimension(self) -> int:
        """The number of parameters, less those that only restate the same array."""

    @property
    @abstractmethod
    def widths(self) -> tuple[int, ...]:
        """The number of columns in each block."""

    @abstractmethod
    def random(self, rng: np.random.Generator) -> Model: ...

    @abstractmethod
    def from_tucker(self, tucker: Tucker, rng: np.random.Generator) -> Model:
        """A member that is close to a Tucker model, whose ranks are at most `widths`."""

    @abstractmethod
    def widened(self, surplus: int) -> Family:
        """A family with more components, in which the solvers meet fewer local minima."""

    @abstractmethod
    def trim(self, wide: Any) -> Model:
        """A member that is close to a member of a `widened` family."""

    @abstractmethod
    def reduced(self) -> Family:
        """The same arrays, with each rank lowered to what the shape and the other ranks allow."""

    @property
    def can_diverge(self) -> bool:
        """Whether components can grow without bound as they cancel, because no member is the best fit."""
        return False

    def parts(self, mode: int) -> list[Part]:
        return [Part(slice(0, self.shape[mode]), slice(0, self.widths[mode]))]

    def keeping(self, slices: Sequence[Array]) -> Self:
        """The family for some slices of each mode, given in rising order."""
        return replace(self, shape=tuple(map(len, slices)))

    def around(self, narrow: Any, error: float, rng: np.random.Generator) -> Model | None:
        """A member that adds new components to a narrower model, for families whose components can die out."""
        return None

    def export(self, model: Model, scale: float) -> Any:
        return model.factors(scale)


def whole_numbers(name: str, given: Any, count: int, meaning: str) -> tuple[int, ...]:
    """`count` positive integers; a lone integer stands for all of them."""
    try:
        numbers = tuple(map(as_integer, given)) if np.ndim(given) else (as_integer(given),) * count
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be {meaning}; got {given!r}.") from None
    if len(numbers) != count or min(numbers) < 1:
        raise ValueError(f"{name} must be {meaning}; got {given!r}.")
    return numbers
