"""Observed cells and a model's answers, put together in the user's variables."""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import prod
from statistics import NormalDist
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.special import ndtr

from rankfill.completion.model import Distribution
from rankfill.completion.outcome import Outcome
from rankfill.compute.arrays import Array, Shape, narrowed, tiles
from rankfill.compute.threads import spans
from rankfill.data.kinds import Real
from rankfill.data.statistics import slice_of
from rankfill.observations.cells import CellList, Cells, GappyArray, listed, pick
from rankfill.observations.entries import cell_keys

_BATCH = 1 << 19  # gaps


class _Answers:
    """The distributions of some gaps' channels, read through each variable's kind."""

    def __init__(self, outcome: Outcome, coords: Array) -> None:
        self._outcome = outcome
        self._variables = outcome.model.problem.variables
        self._coords = coords
        self.channels, self._cells = self._variables.channels(coords)

    @cached_property
    def _distribution(self) -> Distribution:
        if not len(self.channels):
            return Distribution(np.zeros(0), np.zeros(0), lambda _: np.zeros(0))
        return self._outcome.predictor.predict(self.channels)

    def mean(self) -> Array:
        means = self._distribution.mean
        return self._by_kind(means, lambda kind, rows: kind.fill(means[rows]), discrete=False)

    def end(self, score: float) -> Array:
        means, quantiles, levels = self._at(score)
        return self._by_kind(
            quantiles, lambda kind, rows: kind.end(means[rows], quantiles[rows], levels[rows]), discrete=False
        )

    def quantile(self, scores: Array | float) -> Array:
        means, quantiles, levels = self._at(scores)
        return self._by_kind(
            quantiles, lambda kind, rows: kind.quantile(means[rows], quantiles[rows], levels[rows]), discrete=True
        )

    def channel_means(self) -> Array:
        return self._distribution.mean.reshape(len(self._coords), -1)

    def _at(self, scores: Array | float) -> tuple[Array, Array, Array]:
        distribution = self._distribution
        return distribution.mean, distribution.quantile(scores), np.broadcast_to(ndtr(scores), len(self.channels))

    def _by_kind(self, plain: Array, read: Callable[[Real, Array], Array], discrete: bool) -> Array:
        """`plain` serves the numbers, but for the `discrete` ones if so asked."""
        kinds = self._variables.kinds
        special = [k for k, kind in enumerate(kinds) if not kind.is_number or (discrete and kind.is_discrete)]
        if not special:
            return plain
        values = np.zeros(len(self._coords))
        values[self._cells] = plain
        variables = slice_of(self._coords, self._variables.axis)
        order = np.argsort(variables, kind="stable")
        edges = variables.searchsorted(np.arange(len(kinds) + 1), sorter=order)
        for variable in special:
            cells = order[edges[variable] : edges[variable + 1]]
            rows = self._cells.searchsorted(cells)[:, None] + np.arange(kinds[variable].width)
            values[cells] = read(kinds[variable], rows)
        return values


Question: TypeAlias = Callable[[_Answers], Array]


class Filling:
    """Observed cells as they came, the model's answers at the gaps that are to be filled, and NaN at the others.

    It keeps a copy of the cells, since the user's arrays may change later. With no `outcome`, there are no gaps.
    The model's problem may begin with `lead` earlier slices along its new axis.
    """

    def __init__(self, cells: Cells, dtype: np.dtype[Any], outcome: Outcome | None, lead: int = 0) -> None:
        self.outcome = outcome
        self.dtype = dtype
        self.shape = cells.shape
        self.lead = lead
        self.is_model_only = False
        if isinstance(cells, GappyArray):
            self.observed: Cells = GappyArray(cells.plain(dtype).values)
        else:
            self.observed = CellList(cells.coords.astype(np.int32), cells.values.astype(dtype), cells.shape)

    @classmethod
    def of_model(cls, shape: Shape, outcome: Outcome) -> Self:
        """With no data, and so only for new slices."""
        filling = cls(GappyArray(np.full(shape, np.nan)), np.dtype(float), outcome)
        filling.is_model_only = True
        return filling

    @property
    def gap_count(self) -> int:
        """Blanks in a column that only informs the fill do not count."""
        predictors = [] if self.outcome is None else list(self.outcome.model.problem.options.predictors)
        blanks = np.isnan(self.observed.as_array().values[..., predictors]).sum() if predictors else 0
        return prod(self.shape) - self.observed.count - int(blanks)

    @property
    def filled_count(self) -> int:
        if self.outcome is None or self.is_model_only:
            return 0
        if self.outcome.targets.grid is None:
            return self.outcome.targets.support.size - self.observed.count
        return len(self.gaps)

    def filled_counts(self, axis: int) -> Array:
        """For each slice along an axis."""
        return np.bincount(self.gaps[:, axis], minlength=self.shape[axis])

    @property
    def outliers(self) -> Array:
        assert self.outcome is not None
        variables, coords = self.outcome.model.problem.variables, self.outcome.outliers.copy()
        if variables.axis is not None:
            coords[:, variables.axis] = variables.owners[coords[:, variables.axis]]
        return coords

    @property
    def empty_slices(self) -> list[Array]:
        assert self.outcome is not None
        problem, empty = self.outcome.model.problem, self.outcome.targets.support.empty
        if not problem.variables.are_numbers and problem.variables.axis is not None:
            empty[problem.variables.axis] = np.unique(problem.variables.owners[empty[problem.variables.axis]])
        return [own - self.lead * (axis == problem.new_axis) for axis, own in enumerate(empty)]

    @cached_property
    def gaps(self) -> Array:
        """The coordinates of all those that are filled."""
        if isinstance(self.observed, GappyArray):
            coords = np.argwhere(np.isnan(self.observed.values))
        else:
            coords = np.argwhere(np.isnan(self.observed.as_array().values))
        return coords[self._is_filled(coords)]

    def mean(self, coords: Array | None = None, *, anywhere: bool = False) -> Array:
        return self._completed([_Answers.mean], coords, anywhere)[0]

    def interval(self, level: float, coords: Array | None = None, *, anywhere: bool = False) -> Array:
        score = NormalDist().inv_cdf((1 + level) / 2)
        return self._completed(
            [lambda answers: answers.end(-score), lambda answers: answers.end(score)], coords, anywhere
        )

    def quantile(self, level: float, coords: Array | None = None, *, anywhere: bool = False) -> Array:
        score = NormalDist().inv_cdf(level)
        return self._completed([lambda answers: answers.quantile(score)], coords, anywhere)[0]

    def draws(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        observed = self.observed.as_array().values
        for _ in range(count):
            draw = observed.astype(self.dtype)
            if self.outcome is not None and len(self.gaps):
                answers = self._at_all_gaps
                scores = self.outcome.model.scores(answers.channels, rng) if len(answers.channels) else 0.0
                draw[*self.gaps.T] = narrowed(answers.quantile(scores), self.dtype)
            yield draw

    def channel_means(self, coords: Array) -> Array:
        """A row for each of some gaps of one variable."""
        return self._answers(coords).channel_means()

    def known(self, coords: Array) -> Array:
        """The observed value of each cell, or NaN."""
        observed = self.observed
        if isinstance(observed, GappyArray):
            return np.broadcast_to(pick(observed.values, coords), len(coords))
        order, keys = self._sorted_keys
        rows = order[keys.searchsorted(cell_keys(coords, self.shape)) % len(keys)]
        return np.where((observed.coords[rows] == coords).all(axis=1), observed.values[rows], np.nan)

    def _completed(self, questions: list[Question], coords: Array | None, anywhere: bool) -> Array:
        """With `anywhere`, cells in empty slices are answered too, from the other axes."""
        if coords is not None:
            values = np.repeat(self.known(coords)[None], len(questions), axis=0).astype(self.dtype)
            is_asked = np.isnan(values[0]) & (self._is_filled(coords) | (anywhere and self._is_in_empty_slice(coords)))
            rows = np.flatnonzero(is_asked)
            for span in spans(0, len(rows), _BATCH):
                values[:, rows[span]] = self._asked(questions, self._answers(coords[rows[span]]))
            return values
        arrays = np.empty((len(questions), *self.shape), self.dtype)
        if isinstance(self.observed, GappyArray) and 0 < len(self.gaps) <= 4 * _BATCH:
            arrays[:] = self.observed.values
            arrays[:, *self.gaps.T] = self._asked(questions, self._at_all_gaps)
            return arrays
        for box in tiles(self.shape, _BATCH):
            arrays[:, *box] = self._completed(questions, listed(box), False).reshape(arrays[:, *box].shape)
        return arrays

    def _asked(self, questions: list[Question], answers: _Answers) -> Array:
        return narrowed(np.array([question(answers) for question in questions]), self.dtype)

    @cached_property
    def _at_all_gaps(self) -> _Answers:
        return self._answers(self.gaps)

    def _answers(self, coords: Array) -> _Answers:
        assert self.outcome is not None
        return _Answers(self.outcome, self.in_problem(coords))

    def in_problem(self, coords: Array) -> Array:
        if not self.lead or self.outcome is None:
            return coords
        return coords + self.lead * (np.arange(len(self.shape)) == self.outcome.model.problem.new_axis)

    def _is_filled(self, coords: Array) -> Array:
        if self.outcome is None:
            return np.zeros(len(coords), bool)
        problem = self.outcome.model.problem
        channels, cells = problem.variables.channels(self.in_problem(coords))
        is_filled = np.ones(len(coords), bool)  # a constant has no channel
        is_filled[cells] = self.outcome.targets.includes(channels)
        if problem.options.predictors:
            is_filled &= ~np.isin(coords[:, problem.variables.axis], problem.options.predictors)
        return is_filled

    def _is_in_empty_slice(self, coords: Array) -> Array:
        is_empty = np.zeros(len(coords), bool)
        if self.outcome is not None and len(self.outcome.targets.support.groups) == len(self.shape):
            channels, cells = self.outcome.model.problem.variables.channels(self.in_problem(coords))
            pairs = zip(self.outcome.targets.loose_slices, channels.T, strict=True)
            is_empty[cells] = np.any([is_loose[slices] for is_loose, slices in pairs], axis=0)
        return is_empty

    @cached_property
    def _sorted_keys(self) -> tuple[Array, Array]:
        keys = cell_keys(self.observed.as_list().coords, self.shape)
        order = np.argsort(keys)
        return order, keys[order]

    def __getstate__(self) -> dict[str, Any]:
        return {name: own for name, own in vars(self).items() if name != "_at_all_gaps"}  # it holds functions
