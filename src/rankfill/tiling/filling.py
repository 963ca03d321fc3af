"""A `Filling` whose answers are Dask arrays. Each tile's come from the model, given that tile's window."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from rankfill.completion.filling import Filling, Question
from rankfill.completion.outcome import Outcome
from rankfill.compute.arrays import Array
from rankfill.compute.cluster import Task, computed, gathered, shared, task
from rankfill.tiling.conditioner import Conditioner, Tally
from rankfill.tiling.survey import Survey
from rankfill.tiling.tiles import Tiles, along
from rankfill.tiling.windows import margin_of, windows


class TiledFilling(Filling):
    """It holds no cells, and reads the data again whenever an answer is computed."""

    def __init__(self, tiles: Tiles, survey: Survey, fitted: Outcome) -> None:
        self.axis = tiles.axis
        self.shape = tiles.source.shape
        self.dtype = tiles.source.dtype
        self.lead = 0
        self.is_model_only = False
        self._tiles = tiles
        self._survey = survey
        margin = margin_of(tiles, fitted.model.problem)
        self._windows = windows(tiles, survey, margin)
        conditioner = Conditioner.of(_with_seen_places(fitted, survey, self.axis), self.axis, margin)
        last = self._last_runs()
        ending = conditioner.given(computed(tiles.read(last)), tiles.coordinates(last))
        self._conditioner = shared(conditioner)
        self._tally = self._tallied(conditioner.outcome)
        self.ending = replace(ending, targets=replace(ending.targets, too_long=self._tally.too_long))
        self.outcome = self.ending if self.gap_count else None

    @property
    def gap_count(self) -> int:
        return prod(self.shape) - int(self._survey.counts.sum())

    @property
    def filled_count(self) -> int:
        return int(self._tally.by_fibre.sum())

    def filled_counts(self, axis: int) -> Array:
        counts = np.expand_dims(self._tally.by_fibre, self.axis)
        return counts.sum(axis=tuple(n for n in range(counts.ndim) if n != axis))

    @property
    def empty_slices(self) -> list[Array]:
        return [self._tally.empty_slices if n == self.axis else own for n, own in enumerate(super().empty_slices)]

    def draws(self, count: int, rng: np.random.Generator) -> Iterator[Any]:
        for _ in range(count):
            seeds = rng.integers(2**63, size=len(self._windows)).tolist()
            parts = zip(self._windows, seeds, self._fillings, strict=True)
            yield self._tiles.assembled(
                [task(partial(_drawn, along(self.axis, window.own), seed), own) for window, seed, own in parts]
            )

    def _completed(self, questions: list[Question], coords: Array | None, anywhere: bool) -> Any:
        if coords is not None:
            return self._at(questions, coords, anywhere)
        pairs = zip(self._windows, self._fillings, strict=True)
        answers = [task(partial(_whole, questions, along(self.axis, window.own)), own) for window, own in pairs]
        return [
            self._tiles.assembled([task(partial(_layer, k), own) for own in answers]) for k in range(len(questions))
        ]

    def _at(self, questions: list[Question], coords: Array, anywhere: bool) -> Array:
        """Only the tiles that hold the cells are conditioned."""
        order = np.argsort(coords[:, self.axis], kind="stable")
        starts = [span.start for span in self._tiles.spans]
        ends = coords[order, self.axis].searchsorted([*starts, self._tiles.size])
        tasks = []
        for k, (first, last) in enumerate(pairwise(ends)):
            if first < last:
                local = coords[order[first:last]].copy()
                local[:, self.axis] += self._windows[k].own.start - starts[k]
                tasks.append(task(partial(_some, questions, local, anywhere), self._fillings[k]))
        values = np.empty((len(questions), len(coords)), self.dtype)
        if tasks:
            values[:, order] = np.hstack(gathered(tasks))
        return values

    @cached_property
    def _fillings(self) -> list[Task]:
        """Answers that are computed together share these."""
        return [self._tiles.on(window.runs, Conditioner.filling, self._conditioner) for window in self._windows]

    def _last_runs(self) -> list[slice]:
        """Those that lead into new slices."""
        size = self._tiles.size
        first, last = self._tiles.coordinates([slice(0, 1), slice(size - 1, size)])
        return self._windows[-1 if first <= last else 0].runs

    def _tallied(self, outcome: Outcome) -> Tally:
        """It takes a pass only if the survey does not tell which gaps stay empty."""
        problem, targets, survey = outcome.model.problem, outcome.targets, self._survey
        has_max_gap = problem.options.max_gap is not None or problem.options.max_duration is not None
        has_empty_slices = self.axis not in problem.ordered and any(own.empty_slices for own in survey.edges)
        has_unseen = targets.unseen is not None and targets.unseen.any()
        if not (has_max_gap or has_empty_slices or has_unseen) and survey.extremes.is_seen.all():
            return Tally(self._tiles.size - survey.counts, 0, np.zeros(0, int))
        works = [(window.runs, partial(Conditioner.tally, own=window.own)) for window in self._windows]
        parts = gathered([self._tiles.on(runs, work, self._conditioner) for runs, work in works])
        empty = [part.empty_slices + span.start for part, span in zip(parts, self._tiles.spans, strict=True)]
        return Tally(
            np.sum([own.by_fibre for own in parts], axis=0), sum(own.too_long for own in parts), np.concatenate(empty)
        )


def _with_seen_places(outcome: Outcome, survey: Survey, axis: int) -> Outcome:
    """A place that the sample never saw may be observed at some other time."""
    unseen = outcome.targets.unseen
    if unseen is None or unseen.shape[axis] > 1:
        return outcome
    is_seen = np.expand_dims(survey.extremes.is_seen, axis).any(outcome.model.problem.options.dated, keepdims=True)
    unseen = unseen & ~outcome.model.problem.variables.stretched(np.asarray(is_seen))
    return replace(outcome, targets=replace(outcome.targets, unseen=unseen))


def _whole(questions: list[Question], own: tuple[slice, ...], filling: Filling) -> Array:
    return filling._completed(questions, None, False)[:, *own]


def _some(questions: list[Question], coords: Array, anywhere: bool, filling: Filling) -> Array:
    return filling._completed(questions, coords, anywhere)


def _layer(k: int, answers: Array) -> Array:
    return answers[k]


def _drawn(own: tuple[slice, ...], seed: int, filling: Filling) -> Array:
    return next(filling.draws(1, np.random.default_rng(seed)))[own]
