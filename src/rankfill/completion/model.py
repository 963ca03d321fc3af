"""All that `complete` has fitted, and the distribution that it gives each gap."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from rankfill.completion.blend import Blend
from rankfill.completion.bounds import Bounds
from rankfill.compute.arrays import Array
from rankfill.data.problem import Problem
from rankfill.missingness.correction import Correction
from rankfill.observations.cells import pick


class Distribution(NamedTuple):
    """Of the values at some gaps."""

    mean: Array
    deviation: Array  # the root of the mean's expected squared error
    quantile: Callable[[Array | float], Array]  # at the levels that have these normal scores


class Predictor(Protocol):
    def predict(self, coords: Array) -> Distribution: ...


@dataclass(frozen=True, eq=False)
class Model:
    blend: Blend
    bounds: Bounds
    correction: Correction | None = None

    @property
    def problem(self) -> Problem:
        return self.blend.problem

    def predict(self, coords: Array) -> Distribution:
        lower, upper, lowest, highest = (pick(bound, coords) for bound in self.bounds)
        blended = self.blend.predict(coords)
        mean, deviation = blended.mean.clip(lowest, highest), blended.deviation
        median = blended.even.values(blended.centre)
        blended = blended._replace(
            centre=np.where(
                (lowest <= median) & (median <= highest),
                blended.centre,
                blended.even.scores(median.clip(lowest, highest)),
            )
        )
        is_corrected = self._is_corrected(coords)
        corrected = self.correction.predict(coords[is_corrected]) if self.correction and is_corrected.any() else None
        if corrected is not None:
            mean[is_corrected], deviation[is_corrected] = corrected.mean, corrected.deviation

        def quantile(scores: Array | float) -> Array:
            values = blended.quantile(scores)
            if corrected is not None:
                values[is_corrected] = corrected.quantile(np.broadcast_to(scores, len(coords))[is_corrected])
            return values.clip(lower, upper)

        return Distribution(mean.clip(lower, upper), deviation, quantile)

    def scores(self, coords: Array, rng: np.random.Generator) -> Array:
        """Normal scores for one joint draw of all these gaps."""
        scores = self.blend.scores(coords, rng)
        if self.correction is None:
            return scores
        return np.where(self._is_corrected(coords), self.correction.posterior.scores(coords, rng), scores)

    def given(self, problem: Problem) -> "Model | None":
        """For new slices; None if no member says anything of them."""
        assert problem.new_axis is not None
        blend = self.blend.given(problem)
        correction = self.correction and self.correction.given(problem)
        if blend is None:
            return None
        return replace(self, blend=blend, bounds=self.bounds.for_new(problem.new_axis), correction=correction)

    def _is_corrected(self, coords: Array) -> Array:
        if self.correction is None:
            return np.zeros(len(coords), bool)
        is_corrected = np.broadcast_to(pick(self.correction.applies, coords), len(coords))
        if self.problem.options.limits or self.problem.new_axis is not None:
            return is_corrected
        for slices, counts in zip(coords.T, self.problem.counts, strict=True):  # an empty slice was not measured
            is_corrected = is_corrected & (
                (counts[slices] > 0) | (len(counts) == np.prod(self.problem.shape, dtype=float))
            )
        return is_corrected
