"""The result of `rankfill.complete` for lazy data that one plain low-rank model fills, by sweeps over all shards."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.completion import _require_share
from rankfill.api.fit import Fit, warn_of_doubts
from rankfill.api.notices import UnderdeterminedWarning, name_slices
from rankfill.compute.arrays import Array, Shape, narrowed
from rankfill.compute.threads import all_cores
from rankfill.containers.homes import Home
from rankfill.containers.lazy import OpenedShards
from rankfill.models import Rank
from rankfill.observations.cells import Where, extent, pick
from rankfill.observations.entries import checked_coords
from rankfill.observations.support import Support
from rankfill.solvers.engine import Fitted
from rankfill.tuning.ranks import Ladder
from rankfill.tuning.sharded import Choice

_BINS = 8  # of the fills' size, since errors often grow with it
_BIN_CELLS = 2000


@dataclass(frozen=True, eq=False)
class _Guesses:
    """The model within its bounds, and NaN where nothing supports it. This is all that travels to the workers."""

    fitted: Fitted | None
    bounds: tuple[Array | None, Array | None]
    dtype: np.dtype[Any]
    edges: Array
    offsets: Array | None = None  # for an interval's end: what to add to a fill, between each two edges
    unseen: Array | None = None  # the places that stay empty, as they are observed at no time

    def __call__(self, where: Where, like: None = None) -> Array:
        if (fitted := self.fitted) is None:
            return np.full(extent(where), np.nan, self.dtype)
        values = fitted.tile(where, float) if isinstance(where, tuple) else fitted.predict(where)
        if self.offsets is not None:
            values += self.offsets[self.edges.searchsorted(values)]
        for limit, bound in zip((np.maximum, np.minimum), self.bounds, strict=True):
            if bound is not None:
                limit(values, pick(bound, where), out=values)
        if not fitted.support.is_whole:
            values[~fitted.support.covers(where)] = np.nan
        if self.unseen is not None:
            np.copyto(values, np.nan, where=pick(self.unseen, where))
        return narrowed(values, self.dtype)


class LazyCompletion:
    """Like a `Completion`, from one plain low-rank model. It reads the data again when its arrays are computed.

    Attributes
    ----------
    model, rank, blend, fit, expected_error, errors, missingness, unfilled, empty_slices
        As for `Completion`.
    """

    def __init__(
        self,
        opened: OpenedShards,
        choice: Choice | None,
        bounds: tuple[Array | None, Array | None],
        is_weighted: bool,
        ladders: Sequence[Ladder],
        unseen: Array | None,
    ) -> None:
        self._opened, self._choice, self._labels = opened, choice, opened.source.labels
        self._guesses = _Guesses(None, bounds, opened.dtype, np.zeros(0), unseen=unseen)
        self._unseen_count = 0
        self.shape: Shape = opened.cells.shape
        self.blend: dict[str, float] = {}
        self.model: str | None = None
        self.rank: Rank | None = None
        self.fit: Fit | None = None
        self.expected_error, self.errors = float("nan"), dict[str, float]()
        self.missingness = "propensity" if is_weighted else "ignorable"
        self.unfilled, self.empty_slices = 0, [np.zeros(0, int) for _ in self.shape]
        if choice is None:
            return
        fitted, held, bins = choice.fitted, choice.held, min(len(choice.guesses) // _BIN_CELLS, _BINS)
        edges = np.unique(np.quantile(choice.guesses, np.arange(1, bins) / max(bins, 1), method="lower"))
        self._guesses = replace(self._guesses, fitted=fitted, edges=edges[edges < choice.guesses.max()])
        self.fit = Fit(fitted, opened.dtype, opened.source.home)
        self.model, self.rank, self.blend = self.fit.model, self.fit.rank, {self.fit.model: 1.0}
        guesses = {"mean": opened.cells.drawn.values.mean(dtype=float), self.model: self._guesses(held.coords)}
        for name, guess in guesses.items():
            squares = ((np.asarray(guess, float) - held.values) / fitted.scale) ** 2
            self.errors[name] = fitted.scale * float(np.average(np.nan_to_num(squares), weights=held.weights)) ** 0.5
        self.expected_error = self.errors[self.model]
        stranded = int(np.count_nonzero(~fitted.support.covers(held.coords)))  # observed, though outside the fit
        self.unfilled, self.empty_slices = prod(self.shape) - fitted.support.size - stranded, fitted.support.empty
        if unseen is not None:
            self._count_unseen(fitted.support, unseen)
        warn_of_doubts(fitted, stacklevel=6)
        if any(ladder.is_at_limit(fitted.family) for ladder in ladders):
            message = f"The chosen rank {self.rank} is at the limit of the search. A higher max_rank may fill better."
            warnings.warn(message, UnderdeterminedWarning, stacklevel=5)

    @cached_property
    def filled(self) -> Any:
        """The data with its gaps filled, as a Dask array or in a DataArray like the data."""
        return self._everywhere(self._guesses)

    def predict(self, coords: ArrayLike) -> Array:
        """The values of `filled` at the cells in an (n, order) integer array. It reads the chunks that hold them."""
        return self._at(coords, [self._guesses])[0]

    def interval(self, level: float = 0.9, coords: ArrayLike | None = None) -> tuple[Any, Any]:
        """Ends that hold the share `level` of the held-out cells with fills of a like size; see `Completion`."""
        _require_share("level", level)
        offsets = np.minimum(self._offsets((1 - level) / 2), 0), np.maximum(self._offsets((1 + level) / 2), 0)
        ends = [replace(self._guesses, offsets=own) for own in offsets]
        lower, upper = map(self._everywhere, ends) if coords is None else self._at(coords, ends)
        return lower, upper

    def quantile(self, q: float, coords: ArrayLike | None = None) -> Any:
        """The value under which lies the share `q` of the held-out cells with fills of a like size."""
        _require_share("q", q)
        guesses = replace(self._guesses, offsets=self._offsets(q))
        return self._everywhere(guesses) if coords is None else self._at(coords, [guesses])[0]

    def _offsets(self, share: float) -> Array:
        """A quantile of the held-out errors, for each size of fill."""
        choice = self._choice
        if choice is None:
            return np.zeros(1)
        errors = choice.held.values - choice.guesses
        bins = self._guesses.edges.searchsorted(choice.guesses)
        return np.array([np.quantile(errors[bins == k], share) for k in range(bins.max() + 1)])

    def _count_unseen(self, support: Support, unseen: Array) -> None:
        """Without the places and times in empty slices, which are counted already."""
        used = [groups >= 0 for groups in support.groups]
        if len(used) != unseen.ndim or support.group_count > 1:
            return
        places = [own if size > 1 else [True] for own, size in zip(used, unseen.shape, strict=True)]
        times = prod(int(own.sum()) for own, size in zip(used, unseen.shape, strict=True) if size == 1)
        self._unseen_count = int(unseen[np.ix_(*places)].sum())
        self.unfilled += self._unseen_count * times

    def _everywhere(self, guesses: _Guesses) -> Any:
        source = self._opened.source
        array = Home(chunks=source.chunks).dense(guesses, self.shape, source.dtype)
        return source.wrap(source.laid_over(array, self._opened.weights))

    def _at(self, coords: ArrayLike, layers: Sequence[_Guesses]) -> list[Array]:
        cells = checked_coords(coords, self.shape)
        with all_cores():
            known = self._opened.cells.at(cells)
            return [np.where(np.isnan(known), layer(cells), known).astype(layer.dtype) for layer in layers]

    def __getattr__(self, name: str) -> Any:
        if name in ("sample", "pool", "probabilities", "extend", "transform", "save", "save_model", "report"):
            raise AttributeError(f"{name} is not offered for a low-rank model of lazy data this large. Use result.fit.")
        raise AttributeError(f"'LazyCompletion' object has no attribute {name!r}")

    def __repr__(self) -> str:
        size = " x ".join(f"{length:,}" for length in self.shape)
        if (choice := self._choice) is None:
            return f"The {size} array has no gaps."
        gaps = prod(self.shape) - self._opened.cells.count
        lines = [
            f"Filled {gaps - self.unfilled:,} of {gaps:,} gaps in the {size} array, lazily",
            f"Model: {self.model} of rank {self.rank}"
            + ", weighted by propensity" * (self.missingness == "propensity"),
            "The data is too large to load, so it was swept by one of the models that scale: the plain low-rank ones",
            f"Expected error: {self.expected_error:.4g} (RMSE on {choice.held.count:,} scattered held-out cells)",
            f"Beside it: the mean {self.errors['mean']:.4g}",
        ]
        if names := name_slices(self.empty_slices, self._labels):
            lines.append(f"Left empty, as they have no observed cell: {names}")
        if self._unseen_count:
            lines.append(f"Left empty: {self._unseen_count:,} places that are observed at no time; see fill_unseen")
        if (blocks := choice.fitted.support.group_count) > 1:
            lines.append(f"Left empty: the cells between {blocks:,} blocks that no observed cell connects")
        return "\n".join(lines)
