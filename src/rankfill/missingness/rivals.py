"""Accounts of the gaps in which the value itself plays no part. Each gives a log likelihood to compare with."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_ndtr

from rankfill.compute.arrays import Array
from rankfill.missingness.estimate import LINE_RANGES, TAIL_RANGE, WIDENING_RANGE, line_prior
from rankfill.missingness.mechanism import Line
from rankfill.missingness.sample import Sample


def by_chance(sample: Sample) -> float:
    seen, gaps = len(sample.values), sample.weight * len(sample.gaps.means)
    return float(seen * np.log(seen / (seen + gaps)) + gaps * np.log(gaps / (seen + gaps)))


def associations(sample: Sample, features: Array) -> Array:
    """For each column, the signed root of twice its rough gain over chance; positive if gaps go with high values.

    `features` has the seen cells' rows, and then the gaps'.
    """
    is_gap, weights = _outcomes(sample)
    centred = features - np.average(features, axis=0, weights=weights)
    share = np.average(is_gap, weights=weights)
    return (weights * is_gap) @ centred / np.sqrt(share * (1 - share) * (weights @ centred**2) + 1e-12)


def by_features(sample: Sample, features: Array) -> float:
    """A cell is seen with the chance ``ceiling * Phi(features @ slopes)``, which is the form of a selection too."""
    is_gap, weights = _outcomes(sample)
    scores = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9)
    design = np.column_stack([np.ones(len(features)), scores])

    def loss(parameters: Array) -> tuple[float, Array]:
        ceiling, probits = parameters[0], design @ parameters[1:]
        log_seen = log_expit(ceiling) + log_ndtr(probits)
        log_gap = np.logaddexp(log_expit(-ceiling), log_expit(ceiling) + log_ndtr(-probits))
        logs, signed = np.where(is_gap, log_gap, log_seen), np.where(is_gap, -weights, weights)
        densities = np.exp(log_expit(ceiling) - probits**2 / 2 - logs) / np.sqrt(2 * np.pi)
        gradient = np.r_[signed @ np.exp(log_seen - logs) * expit(-ceiling), (signed * densities) @ design]
        return -weights @ logs, -gradient

    start = np.r_[2, np.zeros(design.shape[1])]
    return -float(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-30, 30)] * len(start), tol=1e-6).fun)


def of_plain_values(sample: Sample) -> float:
    """A lower bound on `of_values` that needs no search: Gaussian errors about the least-squares line."""
    _, means, deviations = sample.seen
    slope, offset = np.polyfit(means, sample.values, 1, w=1 / deviations) if np.ptp(means) > 1e-6 else (1, 0)
    stretch = np.sqrt(np.mean(((sample.values - offset - slope * means) / deviations) ** 2)) + 1e-9
    line = Line(*np.array([offset, slope, stretch, TAIL_RANGE[0], 0]))
    return float(
        line.log_density(sample.values, means, deviations).sum()
        + line_prior(offset, slope, np.log(stretch), TAIL_RANGE[0])
    )


def of_values(sample: Sample, has_tails: bool) -> tuple[float, float]:
    """The seen values alone, with errors that may be skewed (Azzalini 1985) of their own accord.

    In the second account their mean may also curve, and their skew may change with the prediction.
    """
    values, (_, means, deviations) = sample.values, sample.seen
    level = ((means - means.mean()) / (means.std() + 1e-9)).clip(-3, 3)

    def loss(parameters: Array) -> float:
        offset, slope, log_stretch, tail, widening, skew, curve, skewing = parameters
        line = Line(offset + curve * level**2, slope, np.exp(log_stretch), tail, widening)
        errors = (values - line.offset - slope * means) / line.widths(means, deviations)
        total = np.sum(
            line.log_density(values, means, deviations) + log_ndtr((skew + skewing * level) * errors.clip(-6, 6))
        )
        return float(-(total + line_prior(*parameters[:4])) / len(values) - np.log(2))

    tails = TAIL_RANGE if has_tails else (TAIL_RANGE[0],) * 2
    residuals = (values - means) / deviations
    side = np.sign(np.mean((residuals - np.median(residuals)).clip(-4, 4) ** 3)) or 1
    start = [-0.5 * side * np.median(deviations), 1, 0.2, tails[0], 0, side, 0, 0]
    bounds = [*LINE_RANGES, tails, WIDENING_RANGE if has_tails else (0, 0), (-12, 12)]
    plain = minimize(loss, start, method="L-BFGS-B", bounds=bounds + [(0, 0)] * 2, tol=3e-7)
    varying = minimize(loss, plain.x, method="L-BFGS-B", bounds=bounds + [(-3, 3)] * 2, tol=3e-7)
    return -float(plain.fun) * len(values), -float(varying.fun) * len(values)


def _outcomes(sample: Sample) -> tuple[Array, Array]:
    is_gap = np.arange(len(sample.values) + len(sample.gaps.means)) >= len(sample.values)
    return is_gap, np.where(is_gap, sample.weight, 1.0)
