"""The distribution of each gap about the blend's median, learned from the errors at held-out cells.

On the scale that evens the values, a gap is ``centre + width * error``. The log width is the members' own, plus a
linear function of what the gap looks like. The error's quantiles are those of the held-out cells with a like centre.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_ndtr, ndtr

from rankfill.compute.arrays import Array
from rankfill.data.transforms import Transform
from rankfill.selection.features import Scaling
from rankfill.selection.splits import HeldOut

SCORES = np.linspace(-3.6, 3.6, 49)  # the normal scores at which the errors' quantiles are kept

_MEAN_SIZE = 0.8  # of a standard normal error
_PRIOR_DEVIATIONS = {"offset": 0.7, "slopes": 0.2, "variables": 0.3}
_STEPS = 12
_MOST_BANDS = 6
_BAND_CELLS = 150
_TAIL_CELLS = 2.0  # how many errors beyond a quantile count as much as its prior
_PRIOR_CELLS = 20


class Blended(NamedTuple):
    """What the members say together of some cells, in the data's units."""

    mean: Array
    median: Array
    spread: Array  # their own, with their disagreement
    disagreement: Array  # its share of the squared spread
    features: Array
    variables: Array
    even: Transform


class Calibrated(NamedTuple):
    """The distributions of some gaps."""

    mean: Array
    deviation: Array  # the root of the expected squared error of the mean
    centre: Array
    width: Array
    even: Transform
    bands: Array  # each gap's place among the rows of `errors`, which may lie between two
    errors: Array

    def quantile(self, scores: Array | float) -> Array:
        """At the levels that have these normal scores. Past the last of `SCORES`, it goes on in a line."""
        places = (scores - SCORES[0]) / (SCORES[1] - SCORES[0])
        column = np.clip(np.floor(places), 0, len(SCORES) - 2).astype(int)
        errors = np.zeros(len(self.mean))
        for row in np.floor(self.bands) + np.array([[0], [1]]):
            own = row.astype(int).clip(max=len(self.errors) - 1)
            low, high = self.errors[own, column], self.errors[own, column + 1]
            errors += (1 - np.abs(self.bands - row)) * (low + (places - column) * (high - low))
        return self.even.values(self.centre + self.width * errors)


class Calibration(NamedTuple):
    scaling: Scaling
    slopes: Array
    doubts: Array  # their covariance
    variables: Array  # each one's effect on the log width
    extremes: Array  # of the whole effect, among the held-out cells
    centres: Array  # of the bands
    errors: Array  # for each band, the quantiles at `SCORES`
    excess: Array  # for each variable, the RMSE over the root mean squared width

    @classmethod
    def learned(cls, blended: Blended, held: HeldOut, variables: int) -> Self:
        centre, prior_width = _centre_and_width(blended)
        errors = blended.even.scores(held.cells.values) - centre
        features = _features(blended, centre, prior_width)
        scaling = Scaling.of(features)
        design = scaling.design(features)
        weights = held.information * held.likeness
        slopes, doubts, effects = _log_widths(
            design, blended.variables, variables, np.abs(errors) / prior_width, weights
        )
        logs = design @ slopes + effects[blended.variables]
        extremes = np.quantile(logs, [0.002, 0.998])
        width = prior_width * np.exp(logs.clip(*extremes))
        centres, quantiles = _error_quantiles(errors / width, centre, weights)
        found = cls(scaling, slopes, doubts, effects, extremes, centres, quantiles, np.ones(variables))

        calibrated = found.applied(blended)
        unit = blended.even.unit * blended.even.spread
        squares = [
            held.weights * (part / unit) ** 2 for part in (blended.mean - held.cells.values, calibrated.deviation)
        ]
        missed, expected = (np.bincount(blended.variables, part, variables) for part in squares)
        pooled = missed.sum() / (expected.sum() + 1e-300)
        counts = np.bincount(blended.variables, held.information, variables)
        ratios = (counts * missed / (expected + 1e-300) + _PRIOR_CELLS * pooled) / (counts + _PRIOR_CELLS)
        return found._replace(excess=np.sqrt(ratios))

    @classmethod
    def unlearned(cls, features: int, variables: int) -> Self:
        """The members' own word, where no cell could be held out."""
        scaling = Scaling.of(np.zeros((1, features + 4)))
        slopes = np.r_[np.log(_MEAN_SIZE), np.zeros(features + 4)]
        doubts, ones = np.zeros((len(slopes),) * 2), np.ones(variables)
        return cls(
            scaling,
            slopes,
            doubts,
            0 * ones,
            slopes[[0, 0]],
            np.zeros(1),
            _logistic_quantiles()[None],
            ones / _MEAN_SIZE,
        )

    def applied(self, blended: Blended) -> Calibrated:
        centre, prior_width = _centre_and_width(blended)
        design = self.scaling.design(_features(blended, centre, prior_width))
        # A width that few held-out cells vouch for is taken wider, as Student's t is.
        doubt = np.sum(design @ self.doubts * design, axis=1)
        logs = design @ self.slopes + self.variables[blended.variables]
        factors = np.exp(logs.clip(*self.extremes) + np.minimum(doubt, 1))
        width = factors * prior_width
        even = blended.even
        deviation = self.excess[blended.variables] * factors * blended.spread
        bands = np.interp(centre, self.centres, np.arange(len(self.centres)))
        return Calibrated(blended.mean, deviation, centre, width, even, bands, self.errors)


def _centre_and_width(blended: Blended) -> tuple[Array, Array]:
    centre = blended.even.scores(blended.median)
    return centre, np.maximum(blended.even.scores(blended.median + blended.spread) - centre, 1e-14)


def _features(blended: Blended, centre: Array, width: Array) -> Array:
    level = np.arcsinh(centre)
    return np.column_stack([np.log(width), 3 * blended.disagreement, level, np.abs(level), blended.features])


def _log_widths(
    design: Array, variables: Array, count: int, sizes: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """The most probable slopes, their covariance, and the variables' effects, for Laplace errors of these sizes.

    The log likelihood of a cell is ``-size exp(-s) - s`` for the log width s, and Fisher scoring climbs it.
    """
    precisions = np.r_[_PRIOR_DEVIATIONS["offset"], [_PRIOR_DEVIATIONS["slopes"]] * (design.shape[1] - 1)] ** -2.0
    prior = np.r_[np.log(_MEAN_SIZE), np.zeros(design.shape[1] - 1)]
    doubts = np.linalg.inv(design.T * weights @ design + np.diag(precisions))
    slopes = np.r_[np.log(np.average(sizes, weights=weights) + 1e-3), prior[1:]]
    effects, precision = np.zeros(count), _PRIOR_DEVIATIONS["variables"] ** -2

    def pulls() -> Array:
        # One wild error says that the tail is long, and not that all cells like it are wide.
        return weights * (np.minimum(sizes * np.exp(-design @ slopes - effects[variables]), 8) - 1)

    for _ in range(_STEPS):
        slopes += 0.7 * doubts @ (design.T @ pulls() - precisions * (slopes - prior))
        effects += (
            0.7
            * (np.bincount(variables, pulls(), count) - precision * effects)
            / (np.bincount(variables, weights, count) + precision)
        )
    return slopes, doubts, effects


def _error_quantiles(errors: Array, centres: Array, weights: Array) -> tuple[Array, Array]:
    """The bands' centres, and each one's quantiles. Where few errors lie beyond a quantile, it leans on a prior."""
    count = int(np.clip(weights.sum() / _BAND_CELLS, 1, _MOST_BANDS))
    lowest, highest = np.quantile(centres, [0.005, 0.995])
    knots = np.unique(np.linspace(lowest, highest, count))
    order = np.argsort(errors)
    errors, weights = errors[order], weights[order]
    places = np.interp(centres[order], knots, np.arange(len(knots)))
    levels, rows = ndtr(SCORES), []
    for band in range(len(knots)):
        shares = weights * np.maximum(1 - np.abs(places - band), 0) + 1e-9
        beyond = shares.sum() * np.minimum(levels, 1 - levels)
        own = np.interp(levels, (shares.cumsum() - shares / 2) / shares.sum(), errors)
        trust = beyond / (beyond + _TAIL_CELLS)
        # Steps are blended, and not quantiles, so that the tails go on from where the measured ones end.
        steps = np.diff(own) * np.minimum(trust[1:], trust[:-1]) + np.diff(_logistic_quantiles()) * (
            1 - np.minimum(trust[1:], trust[:-1])
        )
        row, middle = np.r_[0, steps.cumsum()], len(SCORES) // 2
        rows.append(row - row[middle] + trust[middle] * own[middle])
    return knots, np.array(rows)


def _logistic_quantiles() -> Array:
    """Those of errors with a mean size of 1, and tails between the Gaussian's and Laplace's."""
    return (log_ndtr(SCORES) - log_ndtr(-SCORES)) / np.log(4)
