"""One set of checks that every estimator passes, and each one against an independent answer where there is one."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from problems import described, gaps_of
from scipy.stats import multivariate_t

from rankfill.data.dimensions import Dimension
from rankfill.estimators import ESTIMATORS, POSTERIORS
from rankfill.estimators.base import Budget
from rankfill.estimators.baselines import Interpolation
from rankfill.estimators.forest import Forest
from rankfill.estimators.kriging import Kriged
from rankfill.estimators.low_rank import ObviousLowRank
from rankfill.estimators.mixture_kernels import row_moments
from rankfill.observations.cells import GappyArray
from rankfill.saving.trees import Encoder, decoded
from rankfill.selection.cross_validation import CrossValidation
from rankfill.selection.splits import split

RNG = np.random.default_rng(0)
PLACES = np.linspace(0, 1, 6)
TIMES = np.arange(240)[:, None]
FULL = 10 + np.sin(TIMES * np.pi / 6 + PLACES) + np.sin(TIMES / 15) * (1 + PLACES) + RNG.normal(0, 0.15, (240, 6))
GIVEN = np.where(RNG.random(FULL.shape) < 0.2, np.nan, FULL)
GAPS = np.argwhere(np.isnan(GIVEN))
PROBLEM = described(GIVEN, ordered=(0,), variables=1, covariates={1: PLACES[:, None]})
# A forest is for rows in no order, and gets them here in the same table.
UNORDERED = described(GIVEN, ordered=(), variables=1)
KINDS = [kind for kind in ESTIMATORS if kind is not ObviousLowRank]  # it is another's first look at large data

every_estimator = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


@cache
def fitted(kind):
    problem = UNORDERED if kind is Forest else PROBLEM
    validation = CrossValidation(problem, split(problem, gaps_of(problem), 1, 0), Budget())
    estimator = next(
        iter(kind.propose(problem, validation.standing([])._replace(losses={Interpolation(axis=0): 1})))
    ).variants[0]
    return estimator, estimator.fit(PROBLEM, Budget(), np.random.default_rng(1), None)


def errors(posterior, coords=GAPS, truth=FULL):
    guess = posterior.predict(coords).guess()
    return guess.mean - truth[*coords.T], guess.spread


@every_estimator
def test_it_predicts_and_knows_roughly_how_well(kind):
    misses, spreads = errors(fitted(kind)[1])
    assert misses.std() < (1.05 if fitted(kind)[0].name == "mean" else 0.5) * FULL.std()
    assert 0.4 < np.std(misses / spreads) < 2.5


@every_estimator
def test_the_same_seed_gives_the_same_fit(kind):
    estimator, posterior = fitted(kind)
    again = estimator.fit(PROBLEM, Budget(), np.random.default_rng(1), None)
    np.testing.assert_array_equal(again.moments(GAPS), posterior.moments(GAPS))


@every_estimator
def test_a_cell_is_predicted_alike_alone_and_among_others(kind):
    posterior = fitted(kind)[1]
    np.testing.assert_allclose(
        np.ravel(posterior.moments(GAPS[7:8])), np.array(posterior.moments(GAPS))[:, 7], rtol=1e-4
    )


@every_estimator
def test_draws_have_its_mean_and_variance(kind):
    rng = np.random.default_rng(2)
    scores = np.array([fitted(kind)[1].scores(GAPS, rng) for _ in range(12)])
    assert abs(scores.mean()) < 0.15
    assert scores.std() == pytest.approx(1, abs=0.25)


@every_estimator
def test_its_state_is_all_that_it_needs(kind):
    posterior, encode = fitted(kind)[1], Encoder()
    restored = POSTERIORS[posterior.key].restored(
        decoded(encode(posterior.state()), encode.arrays), posterior.transform, PROBLEM
    )
    np.testing.assert_array_equal(restored.moments(GAPS), posterior.moments(GAPS))


@every_estimator
def test_it_fills_another_stretch_about_as_well(kind):
    posterior, later = fitted(kind)[1], GIVEN[120:]
    dimension = replace(PROBLEM.dimensions[0], size=120, coordinates=np.arange(120.0, 240))
    problem = replace(PROBLEM, cells=GappyArray(later), dimensions=[dimension, PROBLEM.dimensions[1]], new_axis=0)
    misses, _ = errors(posterior.given(problem), np.argwhere(np.isnan(later)), FULL[120:])
    assert misses.std() < 1.4 * errors(posterior)[0].std()


def test_interpolation_is_numpys_at_the_real_spacing():
    times = np.random.default_rng(0).exponential(size=240).cumsum()
    problem = described(GIVEN, ordered=(0,), coordinates={0: times})
    lines = np.column_stack([np.interp(times, times[own == own], own[own == own]) for own in GIVEN.T])
    posterior = Interpolation(axis=0).fit(problem, Budget(), RNG, None)
    np.testing.assert_allclose(posterior.predict(GAPS).guess().mean, lines[*GAPS.T], rtol=1e-6)


def test_kriging_a_noiseless_random_walk_is_interpolation():
    problem = replace(PROBLEM, dimensions=[Dimension(240, is_ordered=True), Dimension(6)])
    kriged = Kriged(problem.transform(), problem, np.log([1e-9, 1e6, 1, 1, 1, 1]))
    lines = Interpolation(axis=0).fit(problem, Budget(), RNG, None)
    np.testing.assert_allclose(kriged.moments(GAPS)[0], lines.moments(GAPS)[0], atol=1e-4)


def test_the_mixtures_kernel_matches_dense_algebra():
    rng = np.random.default_rng(3)
    roots, means = rng.normal(size=(3, 5, 5)), rng.normal(size=(3, 5))
    covariances = roots @ roots.mT + np.eye(5)
    row = np.array([0.3, np.nan, -1, np.nan, 2])
    lost = np.isnan(row)
    fills, logs = [], []
    for mean, covariance in zip(means, covariances, strict=True):
        own, residual = covariance[np.ix_(~lost, ~lost)], (row - mean)[~lost]
        fills.append(mean[lost] + covariance[np.ix_(lost, ~lost)] @ np.linalg.solve(own, residual))
        logs.append(multivariate_t(shape=own, df=12).logpdf(residual))
    shares = np.exp(logs) / np.exp(logs).sum()
    arrays = row[None], means.T, np.linalg.inv(covariances).T, -np.linalg.slogdet(covariances)[1][None] / 2
    found, _ = row_moments(*(np.ascontiguousarray(array, np.float32) for array in arrays), 3)
    np.testing.assert_allclose(found[0, lost], shares @ fills, rtol=1e-3)
