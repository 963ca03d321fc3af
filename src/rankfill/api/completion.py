"""The result of `rankfill.complete`."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.arguments import axis_number, checked_seed, positive_integer, require_room_to_fill
from rankfill.api.fit import Fit, warn_of_doubts
from rankfill.api.notices import UnderdeterminedWarning
from rankfill.api.options import checked_limits
from rankfill.api.pooling import Pooled, pooled
from rankfill.api.summary import summary
from rankfill.api.texts import widened, with_codes
from rankfill.completion.extension import extended, with_expected_errors
from rankfill.completion.filling import Filling
from rankfill.completion.outcome import FILL, Outcome
from rankfill.completion.pipeline import fit_outcome
from rankfill.compute.arrays import Array, Shape
from rankfill.compute.progress import progress
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened, open_new
from rankfill.containers.opened import Container
from rankfill.data.kinds import Binary, Category
from rankfill.data.options import Options
from rankfill.models import Rank
from rankfill.observations.cells import Cells
from rankfill.observations.entries import checked_coords


class Completion:
    """Filled data, with what was chosen and the error to expect. Print it for a summary.

    Attributes
    ----------
    expected_error : float
        The RMSE to expect of the fills of numbers, in the data's units; NaN if no cell could be held out.
    expected_errors : dict
        The same for each variable that has gaps, by its name or number, in its own units.
    errors : dict
        The RMSE on held-out cells of ``"mean"``, ``"interpolation"`` and each other model that was tried to the end.
    kinds : dict
        Each variable's kind, by its name or number.
    blend : dict
        Each model's share of the fills. It is empty if there was nothing to fill.
    model : str or None
        The model with the largest share.
    rank : int, tuple of int or None
        That model's rank: 0 for the mean, and None for those that have no fixed one.
    fit : Fit or None
        The plain low-rank model in the blend, for its factors.
    missingness : str
        What the fills take the gaps to be: ``"ignorable"``, ``"propensity"`` or ``"value"``.
    shift : float
        How far, on average, a correction for gaps that depend on the value moved the fills.
    ordered : tuple of int
        The axes that were taken as ordered.
    outliers : (n, order) integer array
        Observed cells that were left out of the fit as gross errors.
    unfilled : int
        The number of gaps that stay NaN, since nothing supports them or they are longer than `max_gap`.
    empty_slices : list of arrays
        For each axis, the slices that stay NaN.
    """

    def __init__(self, container: Container, filling: Filling, options: Options) -> None:
        """The filling's cells have the codes of the text columns after the numbers."""
        self._container = container
        self._filling = filling
        self._options = options
        self._stored: bytes | None = None  # the file of an older format that it was read from
        self.shape: Shape = (*filling.shape[:-1], filling.shape[-1] - len(container.texts))
        self.blend: dict[str, float] = {}
        self.model: str | None = None
        self.rank: Rank | None = None
        self.fit: Fit | None = None
        self.expected_error = float("nan")
        self.expected_errors: dict[str | int, float] = {}
        self.errors: dict[str, float] = {}
        self.kinds: dict[str | int, str] = {}
        self.missingness = "ignorable"
        self.shift = 0.0
        self.ordered: tuple[int, ...] = ()
        self.outliers: Array = np.zeros((0, len(self.shape)), int)
        self.unfilled = 0
        self.empty_slices = [np.zeros(0, int) for _ in self.shape]
        if filling.outcome is not None:
            self._outcome = filling.outcome
            self._describe(filling.outcome)

    @cached_property
    def filled(self) -> Any:
        """The data with its gaps filled: by the mean for numbers, and by the likeliest value for categories.

        Listed and sparse data give an ndarray, or `MemoryError` if too large.
        """
        self._require_room(1)
        with all_cores():
            return self._container.wrapped(self._filling.mean())

    def predict(self, coords: ArrayLike) -> Array:
        """The values of `filled` at some cells, without forming it. A cell of an empty slice gets an answer too.

        `coords` is an (n, order) array of positions or, for labelled data, a DataFrame with a column of labels for
        each axis.
        """
        with all_cores():
            return self._filling.mean(self._cells(coords), anywhere=True)

    def interval(self, level: float = 0.9, coords: ArrayLike | None = None) -> tuple[Any, Any]:
        """Lower and upper ends that hold the value that was not recorded, in the share `level` of the gaps.

        As many values lie below as above. The ends come in the container of `filled` or, given `coords`, as arrays for
        those cells. At an observed cell both are its value.
        """
        _require_share("level", level)
        with all_cores():
            if coords is not None:
                lower, upper = self._filling.interval(level, self._cells(coords), anywhere=True)
                return lower, upper
            self._require_room(2)
            lower, upper = (self._container.wrapped(end, words=False) for end in self._filling.interval(level))
        return lower, upper

    def quantile(self, q: float, coords: ArrayLike | None = None) -> Any:
        """Like `filled`, with the value under which the share `q` of each gap's distribution lies.

        0.5 gives the median, which has the least absolute error. A discrete variable takes only its possible values.
        """
        _require_share("q", q)
        with all_cores():
            if coords is not None:
                return self._filling.quantile(q, self._cells(coords), anywhere=True)
            self._require_room(1)
            quantiles = self._filling.quantile(q)
            if self._container.texts:  # words have no order, so each gap takes its likeliest
                quantiles[..., self.shape[-1] :] = self._filling.mean()[..., self.shape[-1] :]
            return self._container.wrapped(quantiles)

    def probabilities(self, column: str | int) -> Any:
        """Of a category or a binary variable: a row for each of the data's, and a column for each level."""
        names = self._variable_names
        if column not in names and str(column) not in names:
            raise ValueError(
                f"The data has no variable {column!r} that was used; it has {', '.join(map(repr, names))}."
            )
        variable = names.index(column if column in names else str(column))
        kind = self._outcome.model.problem.variables.kinds[variable]
        if not isinstance(kind, Binary | Category):
            raise ValueError(
                f"{column!r} is of the kind {kind.name!r}. Only categories and binary variables have levels."
            )
        values = self._filling.observed.as_array().values[..., variable]
        chances = 1.0 * (values[..., None] == kind.levels)
        gaps = np.argwhere(np.isnan(values))
        if len(gaps):
            with all_cores():
                chances[*gaps.T] = kind.probabilities(
                    self._filling.channel_means(np.c_[gaps, np.full(len(gaps), variable)])
                )
        return self._container.by_level(variable - self.shape[-1], kind.levels, chances)

    def sample(self, n: int, seed: int | None = 0) -> list[Any]:
        """`n` whole imputations, each like `filled`, that vary as much as the gaps are uncertain."""
        self._require_room(positive_integer("n", n) + 16)
        return list(self._draws(n, seed))

    def pool(self, analysis: Callable[[Any], Any], n: int = 20, level: float = 0.95, seed: int | None = 0) -> Pooled:
        """Run an analysis on each of `n` draws, and join the answers by Rubin's rules.

        `analysis` takes data like `filled`. It returns a tuple of estimates and their variances, a result of
        statsmodels, or a plain quantity of the data itself, such as monthly means, which only the gaps make uncertain.
        """
        _require_share("level", level)
        if positive_integer("n", n) < 2:
            raise ValueError("n must be at least 2, since the spread between draws is what measures the gaps.")
        self._require_room(16)
        return pooled(map(analysis, self._draws(n, seed)), level)

    def extend(self, new: Any, axis: int | str = 0, *, below: Any = None, above: Any = None) -> "Completion":
        """A whole result for further slices along `axis`, such as new rows, samples or days, without refitting.

        `new` has the data's shape on the other axes. Along an ordered axis, a gap is filled from its neighbours too,
        the end of the fitted data among them, so empty rows are forecast. Along any other, each slice stands alone,
        and one with no observed cell stays NaN. `below` and `above` are known limits of the new gaps.
        """
        mode = axis_number("axis", axis, len(self.shape), self._container.labels)
        with all_cores():
            opened = self._open_new(new, mode)
            texts = len(opened.texts)
            require_room_to_fill((16, *opened.cells.shape), np.dtype(float))
            cells = with_codes(opened.cells, opened.texts).as_array().plain(float)
            limits = tuple(widened(own, opened.cells.shape[-1], texts) for own in checked_limits(below, above, opened))
            arguments = cells.values, mode, opened.coordinates.get(mode), limits
            found = extended(self._outcome, *arguments) or extended(self._for_any_axis, *arguments)  # type: ignore[arg-type]
            assert found is not None
            filling = Filling(cells, opened.dtype, with_expected_errors(found.outcome), found.lead)
            return Completion(opened.container(opened.texts), filling, found.outcome.model.problem.options)

    def transform(self, new: Any, axis: int | str = 0) -> Any:
        """The `filled` of `extend`. An array with one axis fewer than the data is one new slice."""
        mode = axis_number("axis", axis, len(self.shape), self._container.labels)
        if isinstance(new, np.ndarray | list) and np.ndim(new) == len(self.shape) - 1 and not self._container.is_lone:
            return self.transform(np.expand_dims(new, mode), mode).squeeze(mode)
        return self.extend(new, mode).filled

    def save(self, path: str | PathLike[str]) -> None:
        """Write the whole result, observed cells included, to a file that `rankfill.load` reads."""
        from rankfill.api.saved import save

        save(self, path)

    def save_model(self, path: str | PathLike[str], axis: int | str | None = None) -> None:
        """Write only what `extend` and `transform` need along one axis: by default the first of dates, or the first.

        The file holds parameters, the names of the other axes' slices, and the last few steps of a series.
        """
        from rankfill.api.saved import save

        save(self._handed_on(axis), path)

    def report(self, path: str | PathLike[str] | None = None) -> str:
        """One self-contained HTML page on the gaps and their fills. It is also written to `path`, if given."""
        from rankfill.api.report import report

        self._require_data()
        return report(self, path)

    def __repr__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        from rankfill.api.report import notebook_form

        return notebook_form(self)

    @cached_property
    def _outcome(self) -> Outcome:
        """Data with no gaps is fitted only if new slices come."""
        return solved(self._filling.observed, self._options)

    @cached_property
    def _for_any_axis(self) -> Outcome:
        """Some models say nothing of new slices along some axis, as a mixture of rows does of a new column."""
        self._require_data()
        return solved(self._filling.observed, replace(self._options, model="gaussian"))

    @property
    def _default_axis(self) -> int:
        if self._filling.is_model_only:
            return self._outcome.model.problem.new_axis or 0
        return min(self._options.dated, default=0)

    @property
    def _variable_names(self) -> list[str | int]:
        variables = self._outcome.model.problem.variables
        if variables.axis is None:
            return []
        labels = (
            list(self._container.labels.values())[variables.axis]
            if self._container.labels
            else range(self.shape[variables.axis])
        )
        return [*labels, *(column.name for column in self._container.texts)]

    def _handed_on(self, axis: int | str | None) -> "Completion":
        from rankfill.completion.extension import handed_on

        mode = (
            self._default_axis if axis is None else axis_number("axis", axis, len(self.shape), self._container.labels)
        )
        with all_cores():
            outcome = handed_on(self._outcome, mode) or handed_on(self._for_any_axis, mode)
        assert outcome is not None
        filling = Filling.of_model(
            tuple(1 if n == mode else size for n, size in enumerate(self._filling.shape)), outcome
        )
        return Completion(self._container.without_slices(mode), filling, outcome.model.problem.options)

    def _open_new(self, new: Any, mode: int) -> Opened:
        container = self._container
        if self._filling.is_model_only and mode != self._default_axis:
            raise ValueError(
                f"This model holds no data, and takes new slices along axis {self._default_axis} alone. "
                "For another axis, save the whole result, as --save-data does."
            )
        if container.texts and mode == len(self.shape) - 1:
            raise ValueError(
                "A table with text columns takes new rows, but no new columns. Fill them with the old ones."
            )
        return open_new(new, self.shape, container.labels, container.recipe, mode).with_texts(container.texts)

    def _draws(self, count: int, seed: int | None) -> Iterator[Any]:
        draws = self._filling.draws(count, np.random.default_rng(checked_seed(seed)))
        for _ in range(count):
            with all_cores():
                draw = next(draws)
            yield self._container.wrapped(draw)

    def _cells(self, coords: Any) -> Array:
        self._require_data()
        if self._container.labels and hasattr(coords, "columns"):
            from rankfill.containers.axes import positions

            coords = positions(coords, self._container.labels)
        return checked_coords(coords, self.shape)

    def _require_room(self, copies: int) -> None:
        self._require_data()
        require_room_to_fill((copies, *self.shape) if copies > 1 else self.shape, self._filling.dtype)

    def _require_data(self) -> None:
        if self._filling.is_model_only:
            raise ValueError(
                "This model holds no data, so it can only fill new slices, with extend or transform. To keep a whole "
                "result, write it with result.save, or with --save-data on the command line."
            )

    def _describe(self, outcome: Outcome) -> None:
        problem = outcome.model.problem
        for member in sorted(outcome.members, key=lambda own: -own.share):
            self.blend[member.name] = self.blend.get(member.name, 0) + member.share
        self.model = max(self.blend, key=self.blend.__getitem__)
        self.rank = 0 if self.model == "mean" else None
        for fitted in filter(None, (posterior.low_rank_fit() for posterior in outcome.model.blend.posteriors)):
            if fitted.family.name == self.model:
                self.rank = fitted.family.rank
            if problem.variables.are_numbers:  # else its slices are not the data's
                self.fit = Fit(fitted, self._filling.dtype)
        self.errors = {name: errors.absolute for name, errors in outcome.errors.items() if name != FILL}
        self.expected_error = outcome.expected.overall.absolute
        names = self._variable_names
        self.expected_errors = {
            name: float(own) for name, own in zip(names, outcome.expected.by_variable, strict=False) if own == own
        }
        self.kinds = {name: kind.name for name, kind in zip(names, problem.variables.kinds, strict=False)}
        self.missingness = outcome.cause.kind
        self.shift = outcome.cause.shift[0]
        self.ordered = problem.ordered
        self.outliers = self._filling.outliers
        self.unfilled = self._filling.gap_count - self._filling.filled_count
        self.empty_slices = self._filling.empty_slices

    def _warn_of_doubts(self) -> None:
        if self.fit is None or self.fit.model != self.model:
            return
        fitted, search = self.fit._fitted, self._options.search
        warn_of_doubts(fitted, stacklevel=4)
        if search.rank is None and any(ladder.is_at_limit(fitted.family) for ladder in search.ladders(self.shape)):
            message = f"The chosen rank {self.rank} is at the limit of the search. A higher max_rank may fill better."
            warnings.warn(message, UnderdeterminedWarning, stacklevel=3)


def solved(cells: Cells, options: Options) -> Outcome:
    with all_cores(), progress("Filling"):
        return fit_outcome(cells, options)


def _require_share(name: str, given: Any) -> None:
    if not isinstance(given, Real) or not 0 < float(given) < 1:
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.9; got {given!r}.")
