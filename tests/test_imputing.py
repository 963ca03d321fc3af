"""Sweeps that fill the gaps, and how a fit behaves on data that no low rank describes."""

import numpy as np
import pytest
import tensorly as tl
from planted import CASES, Case, every_case, hide, relative
from tensorly.decomposition import parafac

import rankfill
import rankfill.solvers.engine
from rankfill.models import FAMILIES
from rankfill.models.cp import CP, CPFamily
from rankfill.observations import unfolded
from rankfill.observations.cells import GappyArray
from rankfill.observations.grid import Grid, solve_full
from rankfill.observations.layout import prefers_imputing


def force(monkeypatch, imputing):
    monkeypatch.setattr(rankfill.solvers.engine, "prefers_imputing", lambda *_: imputing)


def traffic(seed=0):
    """Counts with a spectrum that never ends, and noise that grows with them."""
    rng = np.random.default_rng(seed)
    factors = [rng.gamma(0.8, 1, (size, 30)) for size in (40, 20, 50)]
    return rng.poisson(tl.cp_to_tensor((40 / np.arange(1, 31) ** 1.5, factors))).astype(float)


@pytest.mark.parametrize("small", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("shape", [(9, 5, 4), (4, 9, 5), (3, 4, 2, 9), (300, 4)])
def test_the_sums_are_those_of_the_whole_array(shape, weighted, small, monkeypatch):
    monkeypatch.setattr(unfolded, "_TILE", 40)
    monkeypatch.setattr(unfolded, "SMALL", 10**6 * small)
    rng = np.random.default_rng(0)
    values = hide(rng.normal(size=shape))
    given = rng.uniform(0.2, 2, shape) if weighted else None
    grid = Grid(GappyArray(values, None, given))
    model = CP(tuple(rng.normal(size=(size, 2)) for size in shape))
    data = unfolded.Unfolded(grid, np.dtype(float))
    found = unfolded.Residuals(data, model)

    weights = ~np.isnan(values) * (given if weighted else 1.0)
    weights /= weights.max()
    residuals = np.nan_to_num(values / grid.scale - tl.cp_to_tensor((None, model.blocks)))
    flat = tl.unfold(weights * residuals, data.mode)
    squares = weights * residuals**2
    assert found.error == pytest.approx(squares.sum() / weights.sum())
    np.testing.assert_allclose(found.gradient, flat @ tl.tenalg.khatri_rao(model.blocks, skip_matrix=data.mode))
    np.testing.assert_allclose(found.projected(model.blocks[data.mode]), model.blocks[data.mode].T @ flat, atol=1e-9)
    for mode, sums in enumerate(found.spread()[0]):
        np.testing.assert_allclose(sums, tl.unfold(squares, mode).sum(axis=1), rtol=1e-4, atol=1e-9)


@every_case
def test_products_through_one_block_are_those_of_the_whole_array(case):
    rng = np.random.default_rng(0)
    model = FAMILIES[case.model].checked(case.shape, case.rank, **case.options).random(rng)
    array = rng.normal(size=model.shape)
    for used in range(array.ndim):
        reduced = np.tensordot(model.blocks[used], array, (0, used))
        for mode in {*range(array.ndim)} - {used}:
            wanted = tl.unfold(array, mode) @ model.grid_design(mode).T
            np.testing.assert_allclose(model.products(reduced, used, mode), wanted, atol=1e-8)


@every_case
@pytest.mark.parametrize("weighted", [True, False])
def test_both_kinds_of_sweep_reach_the_same_fit(case, weighted, monkeypatch):
    data = hide(case.truth(), 0.3, noise=0.05)
    weights = np.random.default_rng(1).uniform(0.5, 2, data.shape) if weighted else None
    fits = []
    for imputing in (True, False):
        force(monkeypatch, imputing)
        fits.append(case.fit(data, weights=weights, tolerance=0.002))
    assert fits[0].rmse == pytest.approx(fits[1].rmse, rel=2e-3)
    assert relative(fits[0].to_dense(), fits[1].to_dense()) < 0.005


@pytest.mark.parametrize("name", ["matrix", "multiview", "cp-4", "tucker-4", "tucker-split", "tt"])
def test_imputing_sweeps_hand_over_for_an_exact_fit(name, monkeypatch):
    force(monkeypatch, True)
    truth = CASES[name].truth()
    fit = CASES[name].fit(hide(truth))
    assert fit.stop == "exact"
    assert relative(fit.to_dense(), truth) < 1e-9


def test_the_kind_of_sweep_follows_the_share_of_gaps():
    truth, family = np.ones((100, 80, 60)), CPFamily((100, 80, 60), 15)
    assert prefers_imputing(GappyArray(hide(truth, 0.3)), family)
    assert not prefers_imputing(GappyArray(hide(truth, 0.98)), family)


def test_rough_data_is_fitted_in_few_sweeps_as_well_as_by_tensorly():
    full = traffic()
    data = hide(full, 0.3)
    gaps = np.isnan(data)
    fit = rankfill.fit(data, "cp", 10)
    peer = parafac(np.nan_to_num(data), 10, mask=~gaps, init="random", n_iter_max=100, tol=0, random_state=0)
    assert fit.converged
    assert fit.sweeps < 40
    assert relative(fit.to_dense()[gaps], full[gaps]) < 1.03 * relative(tl.cp_to_tensor(peer)[gaps], full[gaps])


@pytest.mark.filterwarnings("ignore::rankfill.ConvergenceWarning")
def test_a_longer_run_predicts_no_worse():
    full = traffic(1)
    data = hide(full, 0.3)
    gaps = np.isnan(data)
    short, long = (rankfill.fit(data, "cp", 10, tolerance=t, max_sweeps=200).to_dense()[gaps] for t in (0.1, 0))
    assert relative(long, full[gaps]) < 1.03 * relative(short, full[gaps])


@pytest.mark.filterwarnings("ignore::rankfill.ConvergenceWarning")
@pytest.mark.parametrize("imputing", [True, False])
def test_components_do_not_diverge_where_no_best_fit_exists(imputing, monkeypatch):
    """This array of rank 3 is a limit of arrays of rank 2 (de Silva and Lim, 2008)."""
    force(monkeypatch, imputing)
    a, b = np.random.default_rng(0).normal(size=(2, 12, 1))
    truth = sum(tl.cp_to_tensor((None, own)) for own in ([a, a, b], [a, b, a], [b, a, a]))
    data = hide(truth / truth.std(), 0.1, noise=0.2)
    sizes = [rankfill.fit(data, "cp", 2, tolerance=0, max_sweeps=n).factors[0].max() for n in (200, 500)]
    assert sizes[1] < 1.02 * sizes[0]
    assert sizes[1] < 3 * np.sqrt(np.nansum(data**2))


def test_a_weak_component_survives_the_trim_of_a_wider_fit():
    """The strongest component is split in two, each of which is far larger than the weak one."""
    rng = np.random.default_rng(0)
    first, second, third = (rng.normal(size=(size, 3)) for size in (9, 8, 7))
    first *= [1, 1, 1e-3]
    part = rng.normal(size=(9, 1))
    wide = CP((np.hstack([first - part * [1, 0, 0], part]), second[:, [0, 1, 2, 0]], third[:, [0, 1, 2, 0]]))
    assert relative(CPFamily((9, 8, 7), 3).trim(wide).dense(), tl.cp_to_tensor((None, [first, second, third]))) < 1e-6


def test_many_small_systems_are_solved_as_lapack_solves_them():
    rng = np.random.default_rng(0)
    design, right = rng.normal(size=(400, 5, 9)), rng.normal(size=(400, 4))
    gram, ridge = design @ design.mT, 0.1 * np.eye(4)
    wanted = np.linalg.solve(gram[:, 1:, 1:] + ridge, right[:, :, None])[:, :, 0]
    np.testing.assert_allclose(solve_full(gram, slice(1, 5), ridge, right, None), wanted, rtol=1e-8)


def test_negative_data_is_fitted_like_its_opposite():
    data = hide(np.abs(Case("cp", (20, 18, 16), 2).truth()), noise=0.05)
    np.testing.assert_allclose(
        rankfill.fit(-data, "cp", 3).to_dense(), -rankfill.fit(data, "cp", 3).to_dense(), atol=0.1
    )


def test_the_share_of_variance_can_be_recomputed():
    data = hide(CASES["cp"].truth() + 2, noise=0.3)
    fit = rankfill.fit(data, "cp", 4)
    assert fit.explained_variance == pytest.approx(1 - np.nanmean((fit.to_dense() - data) ** 2) / np.nanvar(data), 1e-4)
    assert f"{fit.explained_variance:.2%} of their variance" in repr(fit)
    assert np.isnan(rankfill.fit(np.full((5, 4), 3.0), "matrix", 1).explained_variance)


def test_a_slice_with_few_cells_does_not_keep_its_start(monkeypatch):
    truth = np.abs(Case("matrix", (200, 150), 1).truth()) + Case("matrix", (200, 150), 3).truth(1) / 4
    data = hide(truth, 0.2, noise=0.05)
    data[:5, 8:] = np.nan
    errors = []
    for imputing in (True, False):
        force(monkeypatch, imputing)
        errors.append(relative(rankfill.fit(data, "matrix", 4).to_dense()[:5], truth[:5]))
    assert errors[0] < 1.2 * errors[1]
