"""The result of `rankfill.complete`."""

import warnings
from functools import cached_property
from math import prod
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.arguments import axis_number, checked_seed, positive_integer, require_room_to_fill
from rankfill.api.fit import Fit, warn_of_doubts
from rankfill.api.notices import UnderdeterminedWarning
from rankfill.api.summary import summary
from rankfill.completion.filling import Filling
from rankfill.completion.methods import OneFit
from rankfill.completion.outcome import Outcome, best_fill
from rankfill.completion.setting import Setting, Wishes
from rankfill.compute.arrays import Array, Shape, narrowed
from rankfill.compute.progress import progress
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened, open_new
from rankfill.models import Rank
from rankfill.observations.cells import Cells
from rankfill.observations.entries import checked_coords
from rankfill.solvers.engine import Fitted


class Completion:
    """Filled data, with what was chosen and the error to expect. Print it for a summary.

    Attributes
    ----------
    blend : dict
        Each model's share of the fills. It is empty if there was nothing to fill.
    model : str or None
        The model with the largest share: one of `fit`'s, ``"gaussian"``, ``"bayesian"`` or ``"mean"``.
    rank : int, tuple of int or None
        That model's rank: 0 for the mean, and None for the two that have no fixed one.
    fit : Fit or None
        The plain low-rank model in the blend, for its factors.
    expected_error : float
        The RMSE on held-out cells that are shaped like the gaps, in the data's units; NaN if there were none.
    errors : dict
        The same for ``"mean"``, ``"interpolation"`` and each model that was tried to the end.
    missingness : str
        What the fills take the gaps to be: ``"ignorable"``, ``"propensity"`` or ``"value"``.
    shift : float
        How far, on average, a correction for gaps that depend on the value moved the fills.
    ordered : tuple of int
        The axes that were taken as ordered.
    outliers : (n, order) integer array
        Observed cells that were left out of the fit as gross errors.
    unfilled : int
        The number of gaps that stay NaN, since nothing supports them.
    empty_slices : list of arrays
        For each axis, the slices that stay NaN.
    """

    def __init__(self, opened: Opened, wishes: Wishes, outcome: Outcome | None = None) -> None:
        """An `outcome` from an earlier fit to the same cells saves making one."""
        self._wishes, self._wrap, self._labels, self._recipe = wishes, opened.wrap, opened.labels, opened.recipe
        self.shape: Shape = opened.cells.shape
        self.blend: dict[str, float] = {}
        self.model: str | None = None
        self.rank: Rank | None = None
        self.fit: Fit | None = None
        self.expected_error, self.errors = float("nan"), dict[str, float]()
        self.missingness, self.shift = "ignorable", 0.0
        self.ordered: tuple[int, ...] = ()
        self.outliers: Array = np.zeros((0, len(self.shape)), int)
        self.unfilled, self.empty_slices = 0, [np.zeros(0, int) for _ in self.shape]
        has_gaps = opened.cells.count < prod(self.shape)
        if has_gaps or outcome:
            self._outcome = outcome or _solved(opened.cells, wishes)
        self._filling = Filling(opened.cells, opened.dtype, self._outcome if has_gaps else None)
        if has_gaps:
            self._describe(self._outcome)

    @cached_property
    def filled(self) -> Any:
        """The data with its gaps filled. Listed and sparse data give an ndarray, or `MemoryError` if too large."""
        require_room_to_fill(self.shape, self._filling.dtype)
        with all_cores():
            return self._wrap(self._filling.mean())

    def predict(self, coords: ArrayLike) -> Array:
        """The values of `filled` at some cells, without forming it.

        `coords` is an (n, order) array of positions or, for labelled data, a DataFrame with a column of labels for
        each axis.
        """
        with all_cores():
            return self._filling.mean(self._cells(coords))

    def interval(self, level: float = 0.9, coords: ArrayLike | None = None) -> tuple[Any, Any]:
        """Lower and upper ends that hold the value that was not recorded, in the share `level` of the gaps.

        They come in the container of `filled` or, given `coords`, as arrays for those cells. At an observed cell
        both are its value.
        """
        if not isinstance(level, Real) or not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.9; got {level!r}.")
        with all_cores():
            if coords is not None:
                lower, upper = self._filling.interval(level, self._cells(coords))
                return lower, upper
            require_room_to_fill((2, *self.shape), self._filling.dtype)
            lower, upper = map(self._wrap, self._filling.interval(level))
        return lower, upper

    def sample(self, n: int, seed: int | None = 0) -> list[Any]:
        """`n` whole imputations, each like `filled`, that vary as much as the gaps are uncertain."""
        n, rng = positive_integer("n", n), np.random.default_rng(checked_seed(seed))
        require_room_to_fill((n + 16, *self.shape), self._filling.dtype)
        with all_cores():
            return list(map(self._wrap, self._filling.draws(n, rng)))

    def transform(self, new: Any, axis: int | str = 0) -> Any:
        """Fill further slices along `axis`, such as new rows, samples or days, without refitting.

        `new` has the data's shape on the other axes. Each slice is filled from its own cells alone, so the answer
        is the same in any batch. A slice with no observed cell stays NaN.
        """
        mode = axis_number("axis", axis, len(self.shape), self._labels)
        if isinstance(new, np.ndarray | list) and np.ndim(new) == len(self.shape) - 1:
            return self.transform(np.expand_dims(new, mode), mode).squeeze(mode)
        with all_cores():
            opened = open_new(new, self.shape, self._labels, self._recipe, mode)
            shape, others = opened.cells.shape, tuple(n for n in range(len(self.shape)) if n != mode)
            require_room_to_fill((16, *shape), np.dtype(float))
            values = opened.cells.as_array().plain(float).values
            gaps, fills = np.isnan(values), self._outcome.forecast.of_new_slices(values, mode)
            np.copyto(fills, np.nan, where=gaps.all(axis=others, keepdims=True))
            for n in others:
                np.moveaxis(fills, n, 0)[self.empty_slices[n]] = np.nan
        return opened.wrap(narrowed(np.where(gaps, fills, values), opened.dtype))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the whole result, observed cells included, to a file that `rankfill.load` reads."""
        from rankfill.api.saved import save

        save(self, path)

    def report(self, path: str | PathLike[str] | None = None) -> str:
        """One self-contained HTML page on the gaps and their fills. It is also written to `path`, if given."""
        from rankfill.api.report import report

        return report(self, path)

    def __repr__(self) -> str:
        return summary(self, self._labels)

    def _repr_html_(self) -> str:
        from rankfill.api.report import notebook_form

        return notebook_form(self)

    @cached_property
    def _outcome(self) -> Outcome:
        """Data with no gaps is fitted only if new slices come."""
        return _solved(self._filling.observed, self._wishes)

    def _cells(self, coords: Any) -> Array:
        if self._labels and hasattr(coords, "columns"):
            from rankfill.containers.axes import positions

            coords = positions(coords, self._labels)
        return checked_coords(coords, self.shape)

    def _describe(self, outcome: Outcome) -> None:
        for method, share in sorted(zip(outcome.methods, outcome.shares.tolist(), strict=True), key=lambda p: -p[1]):
            self.blend[method.name] = self.blend.get(method.name, 0) + share
        self.model = max(self.blend, key=self.blend.__getitem__)
        self.rank = 0 if self.model == "mean" else None
        for member in outcome.forecast.members:
            if isinstance(member.belief, OneFit):
                fitted = member.belief.in_units(member.scale, self._filling.observed)
                self.fit = Fit(fitted, self._filling.dtype)
                if self.model == self.fit.model:
                    self.rank = self.fit.rank
                    self._warn(fitted)
        self.errors = {name: error for name, (error, _) in outcome.errors.items()}
        self.expected_error = self.errors.pop("fill", self.expected_error)
        self.missingness, self.shift = outcome.cause.kind, outcome.cause.shift[0]
        self.ordered, self.outliers = outcome.ordered, outcome.outliers
        self.unfilled, self.empty_slices = self._filling.unfilled, outcome.support.empty

    def _warn(self, fitted: Fitted) -> None:
        warn_of_doubts(fitted, stacklevel=6)
        if not self._wishes.pinned and any(ladder.is_at_limit(fitted.family) for ladder in self._wishes.ladders):
            message = f"The chosen rank {self.rank} is at the limit of the search. A higher max_rank may fill better."
            warnings.warn(message, UnderdeterminedWarning, stacklevel=5)


def _solved(cells: Cells, wishes: Wishes) -> Outcome:
    with progress("Filling"):
        return best_fill(Setting.of(cells, wishes))
