"""Fitted members, the gates that weigh them, and the calibration of the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.problem import Problem
from rankfill.data.statistics import slice_ranges
from rankfill.data.transforms import LOG
from rankfill.estimators.base import Guess, Posterior
from rankfill.observations.cells import pick
from rankfill.selection.calibration import Blended, Calibrated, Calibration
from rankfill.selection.combiner import Gate, Panel
from rankfill.selection.features import gap_features
from rankfill.selection.second_stage import SecondStage


@dataclass(frozen=True, eq=False)
class Blend:
    """The gates have a column for each posterior, and a last one for the second stage if there is one."""

    problem: Problem
    posteriors: Sequence[Posterior]
    mean_gate: Gate
    median_gate: Gate
    calibration: Calibration
    lowest: Array  # the least value that was observed, broadcasting to the cells
    shares: Array  # each posterior's weight over all gaps, with that of the second stage given to its bases
    stage: SecondStage | None = None
    bases: Sequence[int] = ()  # the posteriors that it builds on

    @classmethod
    def fixed(cls, problem: Problem, posteriors: Sequence[Posterior], shares: Array) -> Self:
        """With one set of weights, and the members' own word for the widths."""
        features = gap_features(problem, np.zeros((1, len(problem.shape)), int))
        variables = len(problem.variables.kinds)
        gate = Gate.even(features, shares, variables)
        lowest = slice_ranges(problem.listed, problem.scaled_axis)[0]
        return cls(problem, posteriors, gate, gate, Calibration.unlearned(features.shape[1], variables), lowest, shares)

    def predict(self, coords: Array) -> Calibrated:
        return self.calibration.applied(self.blended(self.panel(coords), coords))

    def panel(self, coords: Array) -> Panel:
        guesses = [posterior.predict(coords).guess() for posterior in self.posteriors]
        if self.stage is not None:
            guesses.append(self._second_stage(coords))
        return panel_of(self.problem, guesses, coords, gap_features(self.problem, coords))

    def blended(self, panel: Panel, coords: Array) -> Blended:
        units, even = pick(self.problem.units, coords), self.problem.even.at(coords)
        means, medians, spreads = panel.guesses
        mean = np.sum(self.mean_gate.weights(panel) * means, axis=0)
        weights = self.median_gate.weights(panel)
        median = np.sum(weights * medians, axis=0)
        apart = np.sum(weights * (medians - median) ** 2, axis=0)
        squares = np.sum(weights * spreads, axis=0) ** 2 + apart + 1e-300
        # A member on a straight scale may pass zero, of which there is no logarithm.
        median = np.maximum(units * median, np.where(even.power == LOG, pick(self.lowest, coords) / 2, -np.inf))
        return Blended(
            units * mean, median, units * np.sqrt(squares), apart / squares, panel.features, panel.variables, even
        )

    def scores(self, coords: Array, rng: np.random.Generator) -> Array:
        """Normal scores that have the ties between the gaps in one member's draw."""
        posterior = self.posteriors[rng.choice(len(self.posteriors), p=self.shares / self.shares.sum())]
        return posterior.scores(coords, rng)

    def given(self, problem: Problem) -> Self | None:
        """None if no member says anything of new slices along that axis."""
        posteriors = [posterior.given(problem) for posterior in self.posteriors]
        kept = [k for k, posterior in enumerate(posteriors) if posterior is not None]
        if not kept:
            return None
        has_stage = (
            self.stage is not None and problem.new_axis in (None, self.stage.axis) and len(kept) == len(posteriors)
        )
        columns = [*kept, len(posteriors)] if has_stage else kept
        mean_gate, median_gate = self.mean_gate, self.median_gate
        if self.stage is not None and not has_stage:  # its first base stands in
            columns = [len(posteriors) if k == self.bases[0] else k for k in kept]
        mean_gate, median_gate = mean_gate.members(columns), median_gate.members(columns)
        calibration, lowest = self.calibration, self.lowest
        if problem.new_axis is not None:
            lowest = lowest.min(axis=problem.new_axis, keepdims=True)
        if problem.new_axis is not None and problem.new_axis == problem.variables.axis:
            count = len(problem.variables.kinds)
            mean_gate, median_gate = (
                gate._replace(variables=np.zeros((count, len(columns)))) for gate in (mean_gate, median_gate)
            )
            calibration = calibration._replace(
                variables=np.zeros(count), excess=np.full(count, calibration.excess.mean())
            )
        members = [posterior for posterior in posteriors if posterior is not None]
        blend = type(self)(problem, members, mean_gate, median_gate, calibration, lowest, self.shares[kept] + 1e-9)
        return replace(blend, stage=self.stage, bases=self.bases) if has_stage else blend

    @cached_property
    def _second_stage(self) -> Callable[[Array], Guess]:
        assert self.stage is not None
        return self.stage.on(self.problem, [self.posteriors[k] for k in self.bases])


def panel_of(problem: Problem, guesses: Sequence[Guess], coords: Array, features: Array) -> Panel:
    scaled = np.array(guesses).swapaxes(0, 1) / pick(problem.units, coords)
    return Panel(Guess(*scaled), features, problem.variable_of(coords))
