"""A low-rank array in factored form."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.arguments import require_room_to_fill
from rankfill.compute.arrays import Array, Shape, narrowed
from rankfill.compute.devices import on_host
from rankfill.compute.threads import all_cores
from rankfill.containers.homes import HOST, Home
from rankfill.models import Rank
from rankfill.observations.entries import checked_coords
from rankfill.solvers.engine import Scaled


class Decomposition:
    """A low-rank array in factored form.

    Attributes
    ----------
    model : str
    rank : int or tuple of int
    shape : tuple of int
    """

    def __init__(self, scaled: Scaled, dtype: np.dtype[Any], home: Home = HOST) -> None:
        self._scaled, self._dtype, self._home = scaled, dtype, home
        self.model: str = scaled.family.name
        self.rank: Rank = scaled.family.rank
        self.shape: Shape = scaled.shape

    @cached_property
    def factors(self) -> Any:
        """The parameters in float64 and TensorLy's layout, in a fixed order and sign.

        ``(weights, matrices)`` for matrix, multi-view and CP; ``(core, matrices)`` for Tucker; a list of
        three-way cores for a tensor train.
        """
        return self._scaled.factors()

    def predict(self, coords: ArrayLike) -> Array:
        """The model's values at the cells in an (n, order) integer array, on the data's device."""
        with all_cores():
            values = self._scaled.predict(checked_coords(on_host(coords), self.shape))
        return self._home.cells(narrowed(values, self._dtype))

    def to_dense(self) -> Array:
        """The model's values at all cells, observed ones too. Raises `MemoryError` if they would not fit.

        They are on the data's device, or in a lazy Dask array if the data was one.
        """
        with all_cores():
            if not self._home.is_host:
                return self._home.dense(partial(self._scaled.tile, dtype=self._dtype), self.shape, self._dtype)
            require_room_to_fill(self.shape, self._dtype)
            return self._scaled.dense(self._dtype)

    def __repr__(self) -> str:
        return f"{self.model} of rank {self.rank} for the shape {self.shape}"
