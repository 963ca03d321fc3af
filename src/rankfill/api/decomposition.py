"""A low-rank array in factored form."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.arguments import require_room_to_fill
from rankfill.compute.arrays import Array, Shape, narrowed, unfold
from rankfill.compute.devices import on_host
from rankfill.compute.threads import all_cores
from rankfill.containers import Labels
from rankfill.containers.homes import HOST, Home
from rankfill.models import Rank
from rankfill.observations.entries import checked_coords
from rankfill.solvers.engine import Scaled

if TYPE_CHECKING:
    import pandas as pd


class Decomposition:
    """A low-rank array in factored form.

    Attributes
    ----------
    model : str
    rank : int or tuple of int
    shape : tuple of int
    """

    def __init__(self, scaled: Scaled, dtype: np.dtype[Any], home: Home = HOST, labels: Labels | None = None) -> None:
        self._labels = labels
        self._scaled, self._dtype, self._home = scaled, dtype, home
        self.model: str = scaled.family.name
        self.rank: Rank = scaled.family.rank
        self.shape: Shape = scaled.shape

    @cached_property
    def factors(self) -> Any:
        """The parameters in float64 and TensorLy's layout, in a fixed order and sign.

        ``(weights, matrices)`` for matrix, multi-view and CP; ``(core, matrices)`` for Tucker; a list of
        three-way cores for a tensor train. With a loss other than squares, they build its rates or log-odds.
        """
        return self._scaled.factors()

    @cached_property
    def loadings(self) -> "dict[str, pd.DataFrame]":
        """The matrices of `factors` as tables, by their axes' names: a row for each slice, a column for each component.

        Rows have the input's labels, as text, or else their positions. A tensor train has a column for each pair of
        the bonds on either side. Axes that `split` leaves whole have no table.
        """
        import pandas as pd

        labels: Mapping[str, Any] = self._labels or {
            f"axis {axis}": range(size) for axis, size in enumerate(self.shape)
        }
        matrices = [unfold(car, 1) for car in self.factors] if self.model == "tt" else self.factors[1]
        tables = {}
        for name, matrix in zip(list(labels)[-len(matrices) :], matrices, strict=True):
            components = pd.RangeIndex(1, matrix.shape[1] + 1, name="component")
            tables[name] = pd.DataFrame(matrix, pd.Index(labels[name], name=name), components, copy=True)
        return tables

    def plot(self, figure: Any = None) -> Any:
        """Draw `loadings` on a Matplotlib figure, by default a new one of pyplot's, and return the figure."""
        from rankfill.api.plots import draw_loadings

        return draw_loadings(self.loadings, figure)

    def predict(self, coords: ArrayLike) -> Array:
        """The model's values at the cells in an (n, order) integer array, on the data's device.

        They are means: rates for the Poisson loss, and chances for the Bernoulli loss.
        """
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
