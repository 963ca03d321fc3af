"""The fills and intervals that a file of format 1 stands for. These formulas are part of that format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from rankfill.completion.model import Distribution
from rankfill.compute.arrays import Array
from rankfill.data.gaps import GapShape
from rankfill.data.transforms import Transform
from rankfill.missingness.mechanism import NEVER, Mechanism, levels_of
from rankfill.models import Model
from rankfill.models.cp import CP
from rankfill.models.multiview import MultiView
from rankfill.models.tt import Train
from rankfill.models.tucker import Tucker
from rankfill.observations.cells import merged_coords, pick

_MODELS: dict[str, Any] = {"cp": CP, "multiview": MultiView, "tucker": Tucker, "tt": Train}
_LEVELS = np.linspace(0, 1, 401)


@dataclass(frozen=True, eq=False)
class ReleasedFills:
    forecast: Any

    def predict(self, coords: Array) -> Distribution:
        forecast = self.forecast
        shapes = np.broadcast_to(pick(forecast.gap_kinds, coords), len(coords))
        weights = forecast.weights.T[:, shapes % GapShape.NONE]
        bounds = [pick(bound, coords) for bound in forecast.bounds]
        moments = [_moments(member.belief, coords) for member in forecast.members]
        transforms = [transform_of(member.scale).at(coords) for member in forecast.members]
        if forecast.record == "blend with selection":
            mean, deviation = _mixture(weights, [(mean, np.sqrt(variance)) for mean, variance in moments])
            offset, slope, stretch = (pick(array, coords) for array in forecast.selection.lines)
            fields = (pick(array, coords) for array in forecast.selection.mechanisms)
            mechanism = Mechanism(
                *(np.where(shapes == GapShape.EMPTY_SLICE, *pair) for pair in zip(NEVER, fields, strict=True))
            )
            return _selected(mechanism, offset + slope * mean, stretch * deviation, transforms[0], bounds)
        mean, deviation = _mixture(
            weights, [_in_units(*pair, own) for pair, own in zip(moments, transforms, strict=True)]
        )
        if forecast.shifts is not None:
            mean = mean + pick(forecast.shifts, coords) * deviation
        mean = mean.clip(*bounds)

        def quantile(scores: Array | float) -> Array:
            factors = [np.interp(np.abs(scores), *self._factors(shape, scores)) for shape in range(GapShape.NONE)]
            return (mean + np.sign(scores) * deviation * np.choose(shapes % GapShape.NONE, factors)).clip(*bounds)

        return Distribution(mean, deviation, quantile)

    def _factors(self, shape: int, scores: Array | float) -> tuple[Array, Array]:
        """Some normal scores, and the calibrated factor for each."""
        calibration = self.forecast.calibration
        count, row = calibration.counts[shape], calibration.quantiles[shape]
        normal = np.abs(np.atleast_1d(scores)) if np.ndim(scores) == 0 else np.linspace(0, 6, 61)
        levels = np.maximum(2 * ndtr(normal) - 1, 1e-9)
        known = np.minimum(levels, min(max(1 - 3 / max(count, 1), 0.5), 0.99))
        factors = np.interp(known * (1 + 0.5 / max(count, 1)), _LEVELS, row) * np.log1p(-levels) / np.log1p(-known)
        return normal, (count * factors + 2 * normal) / (count + 2)


def transform_of(scale: Any) -> Transform:
    one = np.ones(np.broadcast_shapes(scale.unit.shape, scale.centre.shape, np.shape(scale.powered)))
    power = one if scale.powered is None else np.where(scale.powered, scale.power, one)
    shift = 0 if scale.shift is None else np.where(power == 0, scale.shift, 0)
    return Transform(scale.unit * one, power, shift * one, np.exp(40) * one, scale.centre * one, scale.spread * one)


def model_of(old: Any) -> Model:
    return _MODELS[old.record](**{name: own for name, own in vars(old).items() if name != "record"})


def _moments(belief: Any, coords: Array) -> tuple[Array, Array]:
    """The mean and variance of the scores."""
    if belief.record == "constant":
        return np.zeros(len(coords)), np.full(len(coords), belief.noise)
    if belief.record == "gaussian":
        return belief.means[*coords.T], belief.variances[*coords.T]
    if belief.record != "without own hint":
        return _of_factors(belief, coords)
    mean, variance = _moments(belief.belief, coords)
    noise = 0 if belief.belief.record == "gaussian" else belief.belief.noise * belief.belief.unit**2
    precisions, pulls = pick(belief.hints.precisions, coords), pick(belief.hints.pulls, coords)
    precisions, pulls = np.array([precisions, pulls]) / (1 + noise * precisions)
    variance = np.maximum(variance - noise, 0)
    variance = variance / np.maximum(1 - variance * precisions, 0.15)
    return mean + variance * (precisions * mean - pulls), variance + noise


def _of_factors(belief: Any, coords: Array) -> tuple[Array, Array]:
    merged = merged_coords(coords, belief.shape, len(belief.kept_slices))
    pairs = zip(belief.kept_slices, merged.T, strict=True)
    rows = np.column_stack([kept.searchsorted(slices).clip(max=len(kept) - 1) for kept, slices in pairs])
    draws = models = list(map(model_of, belief.models))
    mean = sum(model.predict(rows) for model in models) / len(models)
    if belief.jitters:
        rng, draws = np.random.default_rng(0), []
        for _ in range(16):
            model = models[int(rng.integers(len(models)))]
            for mode, (sizes, directions) in enumerate(belief.jitters):
                model = model.with_block(
                    mode, model.blocks[mode] + (sizes * rng.standard_normal(sizes.shape)) @ directions
                )
            draws.append(model)
    squares = sum((model.predict(rows) - mean) ** 2 for model in draws) / len(draws)
    return belief.unit * mean, belief.unit**2 * (belief.noise + squares)


def _in_units(mean: Array, variance: Array, transform: Transform) -> tuple[Array, Array]:
    deviation = np.sqrt(variance)
    inside = np.where(transform.power < 1, np.maximum(mean, transform.scores(np.zeros(()))), mean)
    width = (transform.values(inside + deviation) - transform.values(inside - deviation)) / 2
    if np.any(transform.power == 0):
        deviation = np.minimum(deviation, 1 / transform.spread)
    low, middle, high = (transform.values(mean + node * 3**0.5 * deviation) for node in (-1, 0, 1))
    return low / 6 + middle / 1.5 + high / 6, width


def _mixture(weights: Array, moments: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    means, deviations = np.stack(moments, axis=1).astype(float)
    surest = np.where(weights > 0, deviations, np.inf).min(axis=0)
    weights = weights * np.minimum((3 * surest + 1e-300) / (deviations + 1e-300), 1) ** 2
    weights /= weights.sum(axis=0)
    mean = np.sum(weights * means, axis=0)
    return mean, np.hypot.reduce(np.sqrt(weights) * np.hypot(deviations, means - mean), axis=0)


def _selected(
    mechanism: Mechanism, centre: Array, deviation: Array, transform: Transform, bounds: Sequence[Array]
) -> Distribution:
    def quantile(scores: Array | float) -> Array:
        return transform.values(mechanism.quantile(levels_of(np.asarray(scores)), centre, deviation))

    if transform.is_linear:
        mean = transform.values(mechanism.moments(centre, deviation)[0])
    else:
        nodes, weights = np.polynomial.hermite_e.hermegauss(7)
        mean = np.average(list(map(quantile, nodes)), axis=0, weights=weights)
    return Distribution(
        mean.clip(*bounds), (quantile(1.0) - quantile(-1.0)) / 2, lambda scores: quantile(scores).clip(*bounds)
    )
