"""TenIPS, its baselines and its bounds, against the definitions in plain NumPy."""

import cvxpy
import numpy as np
import pytest
import tensorly as tl
from hypothesis import given
from hypothesis import strategies as st
from planted import CASES, Case, entries, every_case, peak_bytes, relative, unfolded

import rankfill
from rankfill import baselines, theory


def sampled(truth, seed=0, low=0.2):
    rng = np.random.default_rng([5, seed])
    chance = rng.uniform(low, 0.9, truth.shape)
    return np.where(rng.random(truth.shape) < chance, truth, np.nan), chance


def hosvd(array, ranks, diagonal=True):
    projectors = []
    for mode, rank in enumerate(ranks):
        gram = unfolded(array, mode) @ unfolded(array, mode).T
        basis = np.linalg.eigh(gram if diagonal else gram - np.diag(gram.diagonal()))[1][:, -rank:]
        projectors.append(basis @ basis.T)
    return tl.tenalg.multi_mode_dot(array, projectors)


def truncated(matrix, rank):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left[:, :rank] * values[:rank] @ right[:rank]


@given(st.lists(st.integers(4, 8), min_size=2, max_size=5), st.integers(1, 2), st.booleans(), st.integers(0, 999))
def test_tenips_is_the_hosvd_of_the_reweighted_array(shape, rank, listed, seed):
    data, chance = sampled(np.random.default_rng(seed).normal(size=shape), seed, low=0.8)
    found = rankfill.tenips(entries(data) if listed else data, rank, propensity=chance).to_dense()
    np.testing.assert_allclose(found, hosvd(np.nan_to_num(data / chance), [rank] * len(shape)), atol=1e-8)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("shape", [(2600, 30, 20), (110, 100, 105)])
def test_long_axes_and_many_tiles_change_nothing(shape, listed):
    data, chance = sampled(Case("tucker", shape, (3, 2, 2)).truth())
    given = (entries(data), chance[~np.isnan(data)]) if listed else (data, chance)
    array = np.nan_to_num(data / chance)
    bases = [np.linalg.svd(unfolded(array, n), full_matrices=False)[0][:, :r] for n, r in enumerate((3, 2, 2))]
    expected = tl.tenalg.multi_mode_dot(tl.tenalg.multi_mode_dot(array, bases, transpose=True), bases)
    assert relative(rankfill.tenips(given[0], (3, 2, 2), propensity=given[1]).to_dense(), expected) < 1e-4


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_tenips_scales_with_the_data(unit):
    data, chance = sampled(CASES["tucker"].truth())
    scaled = rankfill.tenips((unit * data).astype("f4"), 2, propensity=chance).to_dense()
    assert relative(scaled.astype(float) / unit, rankfill.tenips(data, 2, propensity=chance).to_dense()) < 1e-4


def test_tenips_copies_neither_the_array_nor_an_unfolding():
    data, chance = sampled(np.ones((50, 50, 50, 50)))
    assert peak_bytes(lambda: rankfill.tenips(data, 2, propensity=chance)) < 0.3 * data.nbytes


def test_estimated_propensities_remove_the_bias_of_uneven_gaps():
    truth = np.einsum("i,j,k->ijk", *np.random.default_rng(1).choice([-1.0, 1.0], (3, 50)))
    chance = np.linspace(0.2, 0.9, len(truth))[:, None, None]
    data = np.where(np.random.default_rng(0).random(truth.shape) < chance, truth, np.nan)
    estimated, constant = (rankfill.tenips(data, 1, propensity=p).to_dense() for p in (None, 0.5))
    assert relative(estimated, truth) < 0.6 * relative(constant, truth)


@every_case
def test_a_fit_is_weighted_by_bounded_inverse_propensities(case):
    data, chance = sampled(case.truth() + 0.1 * np.random.default_rng(0).normal(size=case.shape), low=0.4)
    chance[tuple(np.argwhere(~np.isnan(data))[0])] = 1e-9
    weights = 1 / np.maximum(chance, chance[~np.isnan(data)].mean() / 10)
    expected = case.fit(data, weights=weights).to_dense()
    for form in (data, entries(data)):
        assert relative(case.fit(form, propensity=chance).to_dense(), expected) < 1e-3


@pytest.mark.parametrize("bad", [0, -0.1, 1.5, np.nan])
@pytest.mark.parametrize("form", [np.asarray, entries])
def test_a_bad_propensity_is_named_only_at_an_observed_cell(bad, form):
    data, chance = sampled(CASES["cp"].truth())
    chance[np.isnan(data)], data[1, 2, 3] = bad, 1
    chance[1, 2, 3] = 0.5
    assert np.isfinite(rankfill.tenips(form(data), 2, propensity=chance).to_dense()).all()
    chance[1, 2, 3] = bad
    with pytest.raises(ValueError, match=r"observed cell \(1, 2, 3\)"):
        rankfill.tenips(form(data), 2, propensity=chance)
    with pytest.raises(ValueError, match=r"observed cell \(1, 2, 3\)"):
        rankfill.fit(form(data), "cp", 2, propensity=chance)


def test_an_empty_slice_is_reported():
    data, chance = sampled(CASES["cp"].truth())
    data[:, 4] = np.nan
    with pytest.warns(rankfill.UnderdeterminedWarning, match="4 on axis 1"):
        rankfill.tenips(data, 2, propensity=chance)


def test_the_baselines_follow_their_definitions():
    shape, ranks = (3, 4, 9, 10), (2, 2, 2, 3)
    data, chance = sampled(Case("tucker", shape, ranks).truth())
    array, roots = np.nan_to_num(data / chance), np.sqrt(chance)
    square = truncated(array.transpose(0, 3, 1, 2).reshape(30, 36), 4).reshape(3, 10, 4, 9).transpose(0, 2, 3, 1)
    for method, expected in {
        baselines.hosvd_w: hosvd(array * roots, ranks) / roots,
        baselines.so_hosvd: hosvd(array, ranks, diagonal=False),
        baselines.sq_unfold: square,
        baselines.rect_unfold: truncated(unfolded(array, 0), 2).reshape(shape),
    }.items():
        for form in (data, entries(data))[: 1 if method is baselines.hosvd_w else 2]:
            assert relative(method(form, ranks, propensity=chance), expected) < 1e-8


@pytest.mark.parametrize(
    ("shape", "ranks"), [((30, 20), (3, 3)), ((40, 4, 5), (4, 2, 2)), ((6, 7, 8), (1, 3, 3)), ((4, 5, 6), (4, 5, 6))]
)
def test_rect_unfold_is_a_truncated_svd_at_any_shape_and_keeps_float32(shape, ranks):
    data, chance = sampled(np.random.default_rng(0).normal(size=shape).astype("f4"), low=0.8)
    found = baselines.rect_unfold(data, ranks, propensity=chance)
    assert found.dtype == np.float32
    assert relative(found, truncated(unfolded(np.nan_to_num(data / chance), 0), ranks[0]).reshape(shape)) < 1e-4


def test_lstsq_agrees_with_a_generic_solver():
    data, chance = sampled(Case("cp", (6, 4, 3), 2).truth())
    matrix, weights = cvxpy.Variable((6, 12)), unfolded(~np.isnan(data) / chance, 0)
    loss = cvxpy.sum(cvxpy.multiply(weights, cvxpy.square(matrix - unfolded(np.nan_to_num(data), 0)))) / 2
    cvxpy.Problem(cvxpy.Minimize(loss + 1.5 * cvxpy.normNuc(matrix))).solve("CLARABEL")
    assert relative(baselines.lstsq(data, 1.5, propensity=chance), matrix.value.reshape(data.shape)) < 1e-3


def test_fixed_steps_descend_if_small_and_diverge_if_large():
    mask = ~np.isnan(sampled(np.ones((10, 10, 10)))[0])
    small, large = (baselines.gradient_descent_pe(mask, 2, step, 30).losses for step in (1e-3, 1.0))
    assert (np.diff(small) < 0).all()
    assert large[-1] > large[0]


@pytest.mark.parametrize("seed", range(5))
def test_measured_errors_lie_under_theorem_5(seed):
    rng = np.random.default_rng(seed)
    truth = np.einsum("i,j,k,l->ijkl", *rng.choice([-1.0, 1.0], (4, 30)))
    logits = rng.uniform(-0.5, 0.5, truth.shape)
    chance = 1 / (1 + np.exp(-logits))
    data = np.where(rng.random(truth.shape) < chance, truth, np.nan)
    bound = theory.completion_bound(truth, 1, alpha=theory.logit_norms(logits)[1], epsilon=1.8)
    assert bound.probability > 0.9
    assert relative(rankfill.tenips(data, 1, propensity=chance).to_dense(), truth) < bound.value < np.inf


def test_the_bounds_at_known_points():
    assert theory.cubical_bound(100, 4, 5, c=1)[:2] == pytest.approx((1.92, 0.99), abs=0.005)
    assert theory.cubical_bound(100, 3, 5, c=1).unmet == ("order >= 4",)
    assert theory.propensity_bound((10, 2, 10, 2), 1.0, c1=4)[:2] == pytest.approx((8 * np.e / 20**0.5, 0.9))
    assert theory.logit_norms(np.full((3, 4, 5), -2.0)) == pytest.approx((2, 2))
    assert theory.completion_bound(np.ones((4, 4, 4)), 2, alpha=1, epsilon=0.1).value == np.inf


def self_selected():
    """Ratings of which some are observed against long odds."""
    rng = np.random.default_rng(0)
    truth = 3 + np.outer(rng.normal(size=200), rng.normal(size=150)) / 2
    chance = 1 / (1 + np.exp(2 - 1.5 * rng.normal(size=(200, 1)) - 1.5 * rng.normal(size=150)))
    seen = (rng.random(truth.shape) < chance) | np.eye(200, 150, dtype=bool) | np.eye(200, 150, -50, dtype=bool)
    return truth, chance, np.where(seen, truth, np.nan)


def test_its_own_estimates_are_bounded_and_given_ones_are_not():
    truth, _, data = self_selected()
    with pytest.warns(rankfill.UnderdeterminedWarning, match="as much as their mean"):
        own = rankfill.tenips(data, 2)
    given = rankfill.tenips(data, 2, propensity=rankfill.estimate_propensity(data))
    assert (np.isfinite(own.bound), given.bound) == (True, np.inf)
    assert np.linalg.norm(own.to_dense() - truth) < 0.7 * np.linalg.norm(given.to_dense() - truth)


def test_the_effective_sample_size_is_kishs():
    _, chance, data = self_selected()
    weights = 1 / chance[~np.isnan(data)]
    wanted = weights.sum() ** 2 / np.sum(weights**2)
    assert f"Effective sample size: {wanted:,.0f} cells" in repr(rankfill.tenips(data, 1, propensity=chance))
