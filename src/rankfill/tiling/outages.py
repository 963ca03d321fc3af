"""Widths for outages that are longer than any from which the sample's calibration could learn."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from rankfill.completion.blend import Blend
from rankfill.completion.outcome import FILL, Outcome
from rankfill.compute.arrays import Array
from rankfill.data.problem import Problem
from rankfill.selection.calibration import Calibrated

_BEYOND = 2  # times the sample's longest outage


class Variogram(NamedTuple):
    """Half the mean squared difference of each channel at some lags along an ordered axis."""

    axis: int
    lags: Array
    values: Array  # a row for each channel, in `Problem.units`
    judged: float  # steps; the calibration is trusted for outages up to this length
    unexplained: float  # the share of interpolation's squared error that the model left

    @classmethod
    def of(cls, fitted: Outcome, axis: int, margin: int) -> Self:
        problem = fitted.model.problem
        channels = problem.variables.axis
        series = problem.cells.as_array().values / problem.units
        series = (
            np.moveaxis(series, axis, 0)[None] if channels is None else np.moveaxis(series, (channels, axis), (0, 1))
        )
        lags = 2 ** np.arange(max(problem.shape[axis] // 2, 1).bit_length())
        values = np.zeros((len(series), len(lags)))
        for k, lag in enumerate(lags):
            squares = ((series[:, lag:] - series[:, :-lag]) ** 2).reshape(len(series), -1)
            values[:, k] = np.nansum(squares, axis=1) / np.maximum(np.isfinite(squares).sum(axis=1), 1) / 2
        fibres = problem.fibres(axis)
        steps = np.diff(fibres.cells.coords[:, axis])[np.diff(fibres.labels) == 0]
        judged = min(_BEYOND * int(steps.max(initial=1)), margin)
        unexplained = 1.0
        if "interpolation" in fitted.errors and fitted.errors["interpolation"].relative > fitted.errors[FILL].relative:
            unexplained = (fitted.errors[FILL].relative / fitted.errors["interpolation"].relative) ** 2
        return cls(axis, lags, np.maximum.accumulate(values, axis=1), judged, unexplained)

    def least_deviations(self, problem: Problem, coords: Array) -> Array:
        """Zero in a short outage, and in a long one the error of a straight line, less what the model explains.

        With observed cells a and b steps away and w = b / (a + b), that line's error has the variance
        ``2 w g(a) + 2 (1 - w) g(b) - 2 w (1 - w) g(a + b)`` under the variogram g.
        """
        before, after = np.abs(problem.fibres(self.axis).around(coords).offsets).clip(1e-9, 1e12)
        is_long = np.where(np.maximum(before, after) < 1e12, before + after, np.minimum(before, after)) > self.judged
        coords, before, after = coords[is_long], before[is_long], after[is_long]
        axis = problem.variables.axis
        channels = np.zeros(len(coords), int) if axis is None else coords[:, axis]
        weight = after / (before + after)
        variances = 2 * (
            weight * self._at(channels, before)
            + (1 - weight) * self._at(channels, after)
            - weight * (1 - weight) * self._at(channels, before + after)
        )
        is_blackout = problem.counts[self.axis][coords[:, self.axis]] == 0
        has_no_help = is_blackout & (problem.dimensions[self.axis].period is None)
        variances = variances.clip(0, self.values[channels, -1]) * np.where(has_no_help, 1, self.unexplained)
        deviations = np.zeros(len(is_long))
        deviations[is_long] = np.sqrt(variances) * np.broadcast_to(problem.units, problem.shape)[*coords.T]
        return deviations

    def _at(self, channels: Array, lags: Array) -> Array:
        places = np.interp(lags, self.lags, np.arange(len(self.lags)))
        low = places.astype(int)
        high = np.minimum(low + 1, len(self.lags) - 1)
        return self.values[channels, low] + (places - low) * (self.values[channels, high] - self.values[channels, low])


@dataclass(frozen=True, eq=False, kw_only=True)
class WidenedBlend(Blend):
    variogram: Variogram

    @classmethod
    def of(cls, blend: Blend, variogram: Variogram) -> Self:
        return cls(**{own.name: getattr(blend, own.name) for own in fields(blend)}, variogram=variogram)

    def predict(self, coords: Array) -> Calibrated:
        found = super().predict(coords)
        factors = self._factors(found, coords)
        return found._replace(width=found.width * factors, deviation=found.deviation * factors)

    def scores(self, coords: Array, rng: np.random.Generator) -> Array:
        """A member's draws wander far enough already, even where its variances fall short."""
        return super().scores(coords, rng) / self._factors(super().predict(coords), coords)

    def _factors(self, found: Calibrated, coords: Array) -> Array:
        least = self.variogram.least_deviations(self.problem, coords)
        return np.maximum(least / np.maximum(found.deviation, 1e-12 * least + 1e-300), 1)
