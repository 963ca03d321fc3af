"""What `fit` finds, and what it says of it."""

import numpy as np
import pytest
import tensorly as tl
from planted import CASES, Case, entries, every_case, hide, relative

import rankfill
from rankfill import ConvergenceWarning, UnderdeterminedWarning


@every_case
def test_exact_data_is_recovered_and_tensorly_rebuilds_it(case, layout):
    truth = case.truth()
    fit = case.fit(hide(truth))
    assert (fit.stop, fit.converged, fit.rank) == ("exact", True, case.rank)
    assert relative(fit.to_dense(), truth) < 1e-9
    assert relative(case.rebuild(fit.factors), truth) < 1e-9


@every_case
def test_noisy_data_reaches_the_statistical_limit(case, layout):
    truth = case.truth()
    data = hide(truth, noise=0.05)
    fit = case.fit(data)
    seen = ~np.isnan(data)
    assert relative(fit.to_dense(), truth) < 1.7 * 0.05 * (fit._fitted.family.dimension / seen.sum()) ** 0.5
    assert fit.rmse == pytest.approx(np.sqrt(np.mean((fit.to_dense() - data)[seen] ** 2)), rel=1e-3)


@pytest.mark.parametrize("case", [Case("matrix", (400, 300), 20), Case("cp", (70, 60, 50), 9)], ids=["matrix", "cp"])
def test_single_precision_sweeps_end_in_double_precision(case, sweeps):
    truth = case.truth()
    assert relative(case.fit(hide(truth)).to_dense(), truth) < 1e-9


def test_a_matrix_without_gaps_gives_its_truncated_svd(sweeps):
    data = np.random.default_rng(0).normal(size=(30, 8)) * np.geomspace(1, 0.01, 8)
    u, s, vt = np.linalg.svd(data, full_matrices=False)
    fit = rankfill.fit(data, "matrix", 3)
    np.testing.assert_allclose(fit.to_dense(), u[:, :3] * s[:3] @ vt[:3], atol=1e-4)
    np.testing.assert_allclose(fit.factors[0], s[:3], rtol=1e-4)


@pytest.mark.parametrize(
    ("case", "share"),
    [
        (Case("cp", (25, 25, 25), 4), 0.9),
        (Case("tucker", (25, 25, 25), (3, 3, 3)), 0.91),
        (Case("tt", (9,) * 4, (3,) * 3), 0.87),
    ],
    ids=["cp", "tucker", "tt"],
)
def test_few_cells_are_enough(case, share):
    for seed in range(3):
        truth = case.truth(seed)
        assert relative(case.fit(hide(truth, share, seed=seed)).to_dense(), truth) < 1e-6


def test_an_ill_conditioned_matrix_is_recovered(sweeps):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(200, 5)) * np.geomspace(1, 1e-4, 5) @ rng.normal(size=(5, 200))
    assert relative(rankfill.fit(hide(truth, 0.8), "matrix", 5).to_dense(), truth) < 1e-9


def test_nearly_collinear_factors_are_recovered():
    rng = np.random.default_rng(0)
    truth = tl.cp_to_tensor((None, [rng.normal(size=(15, 1)) + 0.3 * rng.normal(size=(15, 3)) for _ in range(3)]))
    assert relative(rankfill.fit(hide(truth), "cp", 3).to_dense(), truth) < 1e-6


@every_case
def test_weight_zero_is_a_gap(case, sweeps):
    data = hide(case.truth(), noise=0.1)
    weighted = case.fit(np.nan_to_num(data, nan=1e6), weights=~np.isnan(data))
    np.testing.assert_allclose(weighted.to_dense(), case.fit(data).to_dense(), atol=1e-6)


def test_listed_cells_keep_fractional_weights(sweeps):
    data, weights = hide(CASES["cp"].truth(), noise=0.1), np.random.default_rng(0).uniform(0.1, 2, (12, 13, 14))
    listed = rankfill.fit(entries(data), "cp", 3, weights=weights[~np.isnan(data)])
    np.testing.assert_allclose(listed.to_dense(), rankfill.fit(data, "cp", 3, weights=weights).to_dense(), atol=1e-5)


def test_weight_two_is_a_repeated_reading(sweeps):
    data, weights = hide(CASES["matrix"].truth(), 0, noise=0.3), np.ones((40, 1))
    weights[:10] = 2
    u, s, vt = np.linalg.svd(np.vstack([data, data[:10]]), full_matrices=False)
    fit = rankfill.fit(data, "matrix", 3, weights=weights, tolerance=1e-10)
    np.testing.assert_allclose(fit.to_dense(), (u[:, :3] * s[:3] @ vt[:3])[:40], atol=1e-4)


@every_case
def test_weights_discount_noisy_cells(case, sweeps):
    truth, rng = case.truth(), np.random.default_rng(1)
    noise = rng.choice([0.01, 0.3], truth.shape)
    data = hide(truth + noise * rng.normal(size=truth.shape), 0.1)
    assert relative(case.fit(data, weights=noise**-2).to_dense(), truth) < 0.4 * relative(
        case.fit(data).to_dense(), truth
    )


@every_case
@pytest.mark.parametrize("unit", [1e-8, 1e8, 1e-200, 1e200])
def test_results_scale_with_the_data(case, unit):
    data = hide(case.truth(), noise=0.1)
    np.testing.assert_allclose(case.fit(unit * data).to_dense() / unit, case.fit(data).to_dense(), atol=1e-6)


@every_case
@pytest.mark.parametrize("value", [0.0, -7.0])
def test_constant_data_is_fitted(case, value, sweeps):
    fit = case.fit(hide(np.full(case.shape, value)))
    assert fit.converged
    np.testing.assert_allclose(fit.to_dense(), value, atol=1e-5)
    np.testing.assert_allclose(case.rebuild(fit.factors), value, atol=1e-5)


@every_case
def test_factors_have_a_fixed_order_and_sign(case):
    truth = case.truth()
    first, second = (case.fit(hide(truth, seed=seed), seed=seed).factors for seed in (1, 2))
    flat = (lambda factors: factors) if case.model == "tt" else (lambda factors: [factors[0], *factors[1]])
    for one, other in zip(flat(first), flat(second), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-6)


def test_the_sweep_limit_is_reported():
    with pytest.warns(ConvergenceWarning, match="2 sweeps"):
        fit = CASES["cp"].fit(hide(CASES["cp"].truth()), max_sweeps=2)
    assert (fit.converged, fit.stop, fit.sweeps) == (False, "sweep limit", 2)


def test_too_many_parameters_are_reported():
    with pytest.warns(UnderdeterminedWarning, match="free parameters"):
        rankfill.fit(hide(CASES["matrix"].truth(), 0.6, noise=0.1), "matrix", 15)


def test_empty_and_thin_slices_are_named(sweeps):
    truth = CASES["matrix"].truth()
    data = hide(truth, 0.2)
    data[5], data[7], data[7, 0] = np.nan, np.nan, truth[7, 0]
    with pytest.warns(UnderdeterminedWarning, match="5 on axis 0"):
        fit = rankfill.fit(data, "matrix", 3)
    assert [s.tolist() for s in (*fit.empty_slices, *fit.thin_slices)] == [[5], [], [7], []]
    np.testing.assert_allclose(fit.to_dense()[5], np.delete(fit.to_dense(), 5, 0).mean(axis=0))
    assert relative(fit.to_dense()[8:], truth[8:]) < 1e-6
    assert "Thin slices: 7 on axis 0" in repr(fit)


def test_unconnected_blocks_are_reported():
    data = CASES["matrix"].truth()
    data[:20, 15:] = data[20:, :15] = np.nan
    with pytest.warns(UnderdeterminedWarning, match="2 blocks"):
        rankfill.fit(data, "matrix", 3)


@pytest.mark.filterwarnings("ignore::rankfill.UnderdeterminedWarning")
@pytest.mark.parametrize("name", ["cp-4", "tucker-4", "tt"])
def test_a_shape_past_int64_works_with_listed_cells(name):
    case, rng = CASES[name], np.random.default_rng(0)
    truth = case.truth()
    places = np.column_stack([rng.choice(100_000, 8, replace=False) for _ in range(4)])
    data, everywhere = entries(hide(truth, 0.2)), np.argwhere(np.ones(case.shape))
    fit = case.fit(rankfill.Entries(np.take_along_axis(places, data.coords, 0), data.values, (100_000,) * 4))
    assert relative(fit.predict(np.take_along_axis(places, everywhere, 0)), truth.ravel()) < 1e-6
    with pytest.raises(MemoryError, match=r"800,000,000,000\.0 GB.*predict"):
        fit.to_dense()


def test_a_very_sparse_tensor_is_found():
    rng, shape = np.random.default_rng(0), (500, 500, 500)
    factors = rng.normal(size=(3, 500, 2))
    coords = np.column_stack(np.unravel_index(rng.choice(500**3, 66_000, replace=False), shape))
    values = factors[np.arange(3), coords].prod(axis=1).sum(axis=1)
    fit = rankfill.fit(rankfill.Entries(coords[1000:], values[1000:], shape), "cp", 2)
    assert relative(fit.predict(coords[:1000]), values[:1000]) < 1e-6
