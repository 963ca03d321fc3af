"""The Kronecker model and the Gibbs sampler, against dense linear algebra."""

from functools import reduce

import numpy as np
import pytest
from planted import CASES, entries, hide, relative
from scipy.stats import multivariate_normal

from rankfill.containers import open_data
from rankfill.models.covariances import Full, Independent, Stationary
from rankfill.models.cp import CPFamily
from rankfill.models.kronecker import Kronecker
from rankfill.observations.layout import lay_out
from rankfill.solvers.gaussian import Chain, PseudoObservations
from rankfill.solvers.gibbs import balanced, gibbs_sweep


def model_and_covariance(kinds, sizes, rng):
    axes, terms = [], []
    for kind, size in zip(kinds, sizes, strict=True):
        spectra = rng.lognormal(size=(2, size)) * [[1], [0.3]]
        basis = {Full: rng.normal(size=(size, size)) / 4 + np.eye(size), Independent: np.eye(size)}.get(kind)
        if basis is None:
            basis = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
            basis /= np.linalg.norm(basis, axis=1, keepdims=True)
        axes.append(Full(spectra, basis, None) if kind is Full else kind(spectra))
        inverse = np.linalg.inv(basis)
        terms.append([inverse * spectrum @ inverse.T for spectrum in spectra])
    return Kronecker(tuple(axes)), sum(reduce(np.kron, term) for term in zip(*terms, strict=True))


@pytest.mark.parametrize("kinds", [(Full, Full, Full), (Stationary, Independent, Full)])
def test_the_inverse_is_that_of_the_sum_of_products(kinds):
    rng = np.random.default_rng(0)
    model, covariance = model_and_covariance(kinds, (5, 3, 4), rng)
    array = rng.normal(size=(5, 3, 4))
    assert relative(model.solve(array).ravel(), np.linalg.solve(covariance, array.ravel())) < 1e-5


@pytest.mark.parametrize("pattern", ["scattered", "fibres", "hinted"])
def test_gaps_have_the_conditional_mean_and_variance(pattern):
    rng = np.random.default_rng(1)
    model, covariance = model_and_covariance((Full, Full), (5, 6), rng)
    values = hide(rng.multivariate_normal(np.zeros(30), covariance).reshape(5, 6), 0.3)
    if pattern == "fibres":
        values[2] = np.nan
    gaps = np.isnan(values).ravel()
    hints = PseudoObservations(*rng.random((2, 5, 6), np.float32) * np.isnan(values)) if pattern == "hinted" else None
    precisions, pulls = np.zeros((2, 30)) if hints is None else np.reshape(hints, (2, 30))
    precision = np.linalg.inv(covariance) + np.diag(precisions)
    posterior = np.linalg.inv(precision[np.ix_(gaps, gaps)])
    mean = posterior @ (pulls[gaps] - precision[np.ix_(gaps, ~gaps)] @ values.ravel()[~gaps])

    state = Chain.of(model, values.astype("f4"), np.zeros(()), hints)
    assert relative(state.mean().ravel()[gaps], mean) < 0.02
    draws = np.array([state.given.deviation(rng).ravel() for _ in range(1000)])
    assert not draws[:, ~gaps].any()
    assert relative(np.cov(draws[:, gaps].T), posterior) < 0.15


def test_learning_raises_the_likelihood_to_near_the_true_model():
    rng = np.random.default_rng(2)
    _, covariance = model_and_covariance((Full, Full, Full), (12, 10, 9), rng)
    array = (np.linalg.cholesky(covariance) @ rng.normal(size=1080)).reshape(12, 10, 9).astype("f4")

    def likelihood(model):
        logarithm = np.log(model.precisions).sum() / 2
        logarithm += sum(np.linalg.slogdet(axis.basis)[1] * array.size / len(axis.basis) for axis in model.axes)
        return logarithm - np.vdot(array, model.solve(array)) / 2 - array.size * np.log(2 * np.pi) / 2

    first = model = Kronecker.initial(array.shape, ())
    for _ in range(30):
        model = model.learned(array, 1, [[]] * 3)
    truth = multivariate_normal(cov=covariance).logpdf(array.ravel())
    assert likelihood(model) - likelihood(first) > 0.8 * (truth - likelihood(first)) > 0


@pytest.mark.parametrize("grid", [True, False])
def test_noise_gives_draws_with_the_inverse_as_covariance(grid):
    data, rng = lay_out(open_data(entries(hide(np.ones((4, 4))))).cells, grid), np.random.default_rng(3)
    root = rng.normal(size=(3, 3))
    gram, ridge = np.tile(root @ root.T, (3, 1, 1)), np.eye(3)
    draws = data.solve(gram, slice(0, 3), ridge, np.zeros((3, 3)), np.eye(3))
    np.testing.assert_allclose(draws.T @ draws, np.linalg.inv(gram[0] + ridge))


@pytest.mark.parametrize("grid", [True, False])
def test_gibbs_finds_the_signal_and_the_noise(grid):
    truth, rng = CASES["cp"].truth(), np.random.default_rng(4)
    data = lay_out(open_data(hide(truth, noise=0.2)).cells, grid)
    model, noise, draws = balanced(CPFamily(truth.shape, 6).random(rng)), 1.0, []
    for _ in range(200):
        model, noise = gibbs_sweep(data, model, noise, [None] * 3, rng)
        draws.append(model.dense(data.scale))
    assert noise**0.5 * data.scale == pytest.approx(0.2, rel=0.1)
    assert relative(np.mean(draws[100:], axis=0), truth) < 0.1
