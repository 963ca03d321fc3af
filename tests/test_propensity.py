"""Propensity estimates: their gradients, their constraints, and what they recover."""

import cvxpy
import numpy as np
import pytest
from planted import Case, peak_bytes, relative
from scipy.special import expit

import rankfill
from rankfill.models.tucker import Tucker
from rankfill.propensity.chances import Logits
from rankfill.propensity.convex import square_modes
from rankfill.propensity.likelihood import Likelihood, shifted
from rankfill.propensity.patterns import Mask, Sample
from rankfill.solvers.nuclear import Shrinker, ball_level


def drawn(chance, seed=0):
    return np.random.default_rng([6, seed]).random(chance.shape) < chance


@pytest.mark.parametrize("shape", [(5, 4, 6), (4, 5, 3, 4), (3, 4, 3, 2, 4)])
@pytest.mark.parametrize("sampled", [False, True])
def test_gradients_match_finite_differences(shape, sampled):
    rng = np.random.default_rng(0)
    signs, ranks = rng.choice([-1, 1], shape).astype(np.int8), (2, 3, 2, 2, 3)[: len(shape)]
    pattern = Sample(np.argwhere(signs), signs.ravel(), shape) if sampled else Mask(signs)
    blocks = tuple(rng.normal(size=size) / 2 for size in zip(shape, ranks, strict=True))
    logits = Logits(0.3, Tucker(blocks, rng.normal(size=ranks)))
    assert pattern.loss(logits).value == pytest.approx(np.logaddexp(0, -signs * (0.3 + logits.tucker.dense())).sum())
    for loss in (pattern.loss, Likelihood(pattern)):
        gradient = np.concatenate([part.ravel() for part in loss(logits).gradient])
        steps = 1e-6 * np.eye(len(gradient))
        slopes = [(loss(shifted(logits, step)).value - loss(shifted(logits, -step)).value) / 2e-6 for step in steps]
        np.testing.assert_allclose(gradient, slopes, atol=1e-5)


@pytest.mark.parametrize(("tau", "gamma"), [(1.2, 0.8), (0.5, 5.0), (9.0, 1.0)])
def test_the_convex_method_agrees_with_a_generic_solver(tau, gamma):
    mask = drawn(expit(2 * Case("cp", (2, 3, 4, 3), 1).truth()))
    square = mask.transpose(0, 2, 1, 3).reshape(8, 9)
    logits = cvxpy.Variable(square.shape)
    loss = cvxpy.sum(cvxpy.logistic(logits) - cvxpy.multiply(square, logits))
    bounds = [cvxpy.normNuc(logits) <= tau * 72**0.5, cvxpy.abs(logits) <= gamma]
    cvxpy.Problem(cvxpy.Minimize(loss), bounds).solve("CLARABEL")
    found = rankfill.estimate_propensity(mask, "convex", tau=tau, gamma=gamma).to_dense().astype(float)
    found = np.log(found / (1 - found)).transpose(0, 2, 1, 3).reshape(8, 9)
    np.testing.assert_allclose(found, logits.value, atol=0.01)
    assert np.abs(found).max() <= gamma + 1e-5
    assert np.linalg.norm(found, "nuc") <= tau * 72**0.5 + 1e-4


def test_a_followed_subspace_settles_on_the_projection():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(300, 20)) @ rng.normal(size=(20, 250)) + rng.normal(size=(300, 250))
    shrinker, (left, values, right) = Shrinker(), np.linalg.svd(matrix, full_matrices=False)
    kept = np.maximum(values - 50, 0)
    for _ in range(6):
        found = shrinker(matrix, ball_level(kept.sum()))
    assert relative(found, left * kept @ right) < 1e-8


def test_the_square_unfolding_may_join_axes_that_are_apart():
    assert square_modes((2, 3, 30, 20)) == (0, 2)


@pytest.mark.parametrize(("method", "share"), [("nonconvex", 0.2), ("convex", 0.75)])
def test_planted_propensities_are_found_untuned(method, share):
    chance = expit(Case("tucker", (18, 18, 18, 18), (2, 2, 2, 2)).truth() - 0.5)
    found = rankfill.estimate_propensity(drawn(chance), method)
    assert relative(found.to_dense(), chance) < share * relative(chance.mean(), chance)
    assert not found.is_uniform
    assert found.calibration_error < 0.15
    np.testing.assert_allclose(found.predict([[1, 2, 3, 4]]), found.to_dense()[1, 2, 3, 4], rtol=1e-5)
    weights = 1 / found.to_dense()[drawn(chance)]
    weights = np.minimum(weights, 10 / np.mean(1 / weights))
    assert found.effective_size == pytest.approx(weights.sum() ** 2 / np.sum(weights**2), rel=1e-3)


def test_the_factors_rebuild_the_estimate():
    case = Case("tucker", (20, 20, 20), (2, 2, 2))
    found = rankfill.estimate_propensity(drawn(expit(case.truth())), rank=2)
    offset, factors = found.factors
    assert found.rank == (2, 2, 2)
    np.testing.assert_allclose(expit(offset + case.rebuild(factors)), found.to_dense(), atol=1e-5)


@pytest.mark.parametrize("method", ["nonconvex", "convex"])
def test_uniform_gaps_get_a_constant(method):
    masks = [drawn(np.full((12, 11, 10), 0.3), seed) for seed in range(20)]
    found = [rankfill.estimate_propensity(mask, method) for mask in masks]
    assert sum(estimate.is_uniform for estimate in found) >= 19
    np.testing.assert_allclose(found[0].to_dense(), masks[0].mean(), rtol=1e-3)
    assert "No evidence against uniform gaps" in str(found[0])


def test_a_huge_shape_is_sampled_and_the_offset_corrected():
    rng, shape, count = np.random.default_rng(0), (200, 3000, 3000), 60_000
    shares = np.repeat([1, 4], 100) / 500
    coords = np.unique(np.column_stack([rng.choice(200, count, p=shares), rng.integers(3000, size=(count, 2))]), axis=0)
    data = rankfill.Entries(coords, np.ones(len(coords)), shape)
    found = rankfill.estimate_propensity(data)
    cells = rng.integers(shape, size=(2000, 3))
    ratios = found.predict(cells) / (count * shares[cells[:, 0]] / 3000**2)
    assert np.quantile(ratios, [0.1, 0.5, 0.9]) == pytest.approx([1, 1, 1], abs=0.2)
    assert peak_bytes(lambda: rankfill.estimate_propensity(data)) < 1e8
    with pytest.raises(MemoryError, match="needs a grid"):
        rankfill.estimate_propensity(rankfill.Entries(coords, data.values, (10**5,) * 3), "convex")


@pytest.mark.parametrize("method", ["nonconvex", "convex"])
@pytest.mark.parametrize("mask", [[[1, 0], [0, 0]], [[1, 1], [1, 1]], [[1, 0, 1, 1]], np.eye(9), np.ones((3, 1, 2))])
def test_tiny_masks_get_valid_propensities(mask, method):
    chance = rankfill.estimate_propensity(mask, method).to_dense()
    assert ((chance > 0) & (chance <= 1)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": "x"}, "method"), ({"tau": 1}, "belongs to"), ({"method": "convex", "gamma": -1}, "positive")],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        rankfill.estimate_propensity(np.eye(3), **options)
