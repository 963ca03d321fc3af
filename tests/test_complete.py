"""What `complete` chooses, and what it hands back."""

import pickle
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import CASES, Case, entries, hide, relative

import rankfill

MATRIX = CASES["matrix"].truth()
quickly = partial(rankfill.complete, effort="quick")


@pytest.mark.parametrize("name", ["matrix", "cp", "tucker", "tt"])
def test_exact_data_is_filled_exactly(name):
    truth = CASES[name].truth()
    assert relative(rankfill.complete(hide(truth)).filled, truth) < 1e-8


@pytest.mark.parametrize("case", [CASES["matrix"], CASES["cp"], CASES["tt"], Case("tucker", (20, 20, 20), (5, 4, 4))])
def test_the_planted_model_and_rank_are_chosen(case):
    result = rankfill.complete(hide(case.truth(), noise=0.05))
    assert (result.model, result.rank) == (case.model, case.rank)


def test_views_are_used():
    case = CASES["multiview"]
    result = rankfill.complete(hide(case.truth(), noise=0.05), **case.options)
    assert (result.model, result.rank) == ("multiview", case.rank)


def test_the_choice_does_not_depend_on_the_limit():
    data = hide(MATRIX, noise=0.1)
    assert [quickly(data, max_rank=limit).rank for limit in (5, 10, 20)] == [3, 3, 3]
    with pytest.warns(rankfill.UnderdeterminedWarning, match="limit"):
        assert rankfill.complete(data, model="matrix", max_rank=2).rank == 2


@pytest.mark.parametrize("shape", [(50, 40), (12, 13, 14)])
def test_noise_has_rank_zero(shape):
    data = hide(np.zeros(shape), noise=1)
    result = rankfill.complete(data)
    assert (result.model, result.rank, result.fit) == ("mean", 0, None)
    np.testing.assert_allclose(result.filled[np.isnan(data)], np.nanmean(data))


def test_model_and_rank_can_be_pinned():
    data = hide(CASES["cp"].truth(), noise=0.1)
    assert rankfill.complete(data, model="tt").model == "tt"
    assert rankfill.complete(data, model="cp", rank=2).fit.rank == 2
    assert rankfill.complete(data, rank=(3, 3, 3)).model == "tucker"


def test_the_expected_error_is_the_error_on_the_gaps():
    full = hide(Case("matrix", (150, 100), 4).truth(), 0, noise=0.3, seed=1)
    data = hide(full)
    result = rankfill.complete(data)
    assert result.expected_error == pytest.approx(
        np.sqrt(np.mean((result.filled - full)[np.isnan(data)] ** 2)), rel=0.1
    )
    assert f"{result.expected_error:.4g}" in str(result)


def test_every_container_gives_the_same_fill():
    data = hide(MATRIX, noise=0.1)
    data[0, 0] = 0
    expected, gaps, listed = quickly(data).filled, np.isnan(data), entries(data)
    filler = np.resize([0, -999, np.inf], data.shape)
    masked = quickly(np.ma.MaskedArray(np.where(gaps, filler, data), gaps)).filled
    assert isinstance(masked, np.ma.MaskedArray)
    np.testing.assert_array_equal(masked, expected)
    sparse = scipy.sparse.coo_array((listed.values, tuple(listed.coords.T)), data.shape)
    for form in (
        listed,
        sparse,
        sparse.tocsr(),
        scipy.sparse.csc_matrix(sparse),
        np.asfortranarray(data),
        data.tolist(),
        np.where(gaps, None, data).tolist(),
        list(np.ma.MaskedArray(np.where(gaps, filler, data), gaps)),
    ):
        filled = quickly(form).filled
        np.testing.assert_allclose(filled, expected, atol=1e-9)
        assert filled[0, 0] == 0


@pytest.mark.parametrize(
    ("dtype", "returned"), [("f2", "f2"), ("f4", "f4"), (">f8", ">f8"), ("i4", "f8"), ("u1", "f8")]
)
def test_floats_keep_their_dtype_and_integers_become_floats(dtype, returned):
    values = (20 * np.abs(MATRIX)).astype(dtype)
    values.flags.writeable = False
    gaps = np.isnan(hide(MATRIX))
    for data in (np.ma.MaskedArray(values, gaps), rankfill.Entries(np.argwhere(~gaps), values[~gaps], gaps.shape)):
        filled = quickly(data).filled
        assert filled.dtype == returned
        np.testing.assert_array_equal(filled[~gaps], values[~gaps])


def test_half_precision_does_not_overflow():
    data = np.outer([64, 128, 192, 256], [64, 128, 192, 320]).astype(float)
    data[3, 3] = np.nan
    assert rankfill.complete(data.astype("f2"), rank=1).filled[3, 3] == np.finfo("f2").max


def test_a_result_can_be_pickled():
    result = rankfill.complete(np.ma.masked_invalid(hide(MATRIX)))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).filled, result.filled)


def test_as_many_cells_as_parameters_are_fitted_exactly():
    filled = rankfill.complete([[1, 2, 3], [2, None, None], [3, None, None]], rank=1).filled
    np.testing.assert_allclose(filled[1:, 1:], [[4, 6], [6, 9]])


def test_a_gap_far_larger_than_the_observed_cells_is_reached():
    data = np.outer([1.0, 2, 3, 300], [1, 2, 3, 300])
    data[3, 3] = np.nan
    assert rankfill.complete(data, rank=1).filled[3, 3] == pytest.approx(90_000)


@pytest.mark.parametrize("model", [None, "matrix", "gaussian", "bayesian"])
def test_weights_count_in_every_model(model):
    rng = np.random.default_rng(0)
    noise = np.where(rng.random(MATRIX.shape) < 0.3, 2.0, 0.05)
    data = hide(MATRIX + noise * rng.normal(size=MATRIX.shape), 0.2)
    gaps = np.isnan(data)
    weighted, plain = (rankfill.complete(data, model=model, weights=own).filled for own in (noise**-2, None))
    assert relative(weighted[gaps], MATRIX[gaps]) < 0.5 * relative(plain[gaps], MATRIX[gaps])


def test_weights_count_when_the_fitted_data_has_no_gaps():
    rng = np.random.default_rng(0)
    noise = np.where(rng.random((30, 30)) < 0.3, 2.0, 0.05)
    data, new = MATRIX[:30] + noise * rng.normal(size=noise.shape), hide(MATRIX[30:], 0.3)
    weighted, plain = (rankfill.complete(data, weights=own, effort="quick").transform(new) for own in (noise**-2, None))
    assert relative(weighted, MATRIX[30:]) < 0.5 * relative(plain, MATRIX[30:])


def test_cells_that_nothing_supports_stay_empty(layout):
    data = MATRIX.copy()
    data[:20, 15:] = data[20:, :15] = data[3] = data[0, 0] = np.nan
    result = rankfill.complete(data)
    assert result.filled[0, 0] == pytest.approx(MATRIX[0, 0], abs=1e-6)
    assert result.unfilled == np.isnan(result.filled).sum() == np.isnan(data).sum() - 1
    assert "row 3" in str(result)
    assert "2 blocks" in str(result)


def test_complete_input_passes_through():
    result = rankfill.complete(MATRIX)
    np.testing.assert_array_equal(result.filled, MATRIX)
    assert not np.shares_memory(result.filled, MATRIX)


def test_later_changes_to_the_input_do_not_reach_the_result():
    data = entries(hide(MATRIX))
    result = rankfill.complete(data)
    data.values[:], data.coords[:] = 9, 0
    assert relative(result.filled, MATRIX) < 1e-8


def test_a_huge_shape_is_predicted_but_not_filled():
    truth = CASES["cp"].truth()
    data = entries(hide(truth))
    result = rankfill.complete(rankfill.Entries(data.coords * 7000, data.values, (100_000,) * 3))
    assert relative(result.predict(np.argwhere(np.ones(truth.shape)) * 7000), truth.ravel()) < 1e-8
    np.testing.assert_array_equal(result.predict(data.coords * 7000), data.values)
    assert np.isfinite(result.predict([[1, 1, 1]])).all()  # empty slices are answered when asked for
    with pytest.raises(MemoryError, match=r"8,000,000\.0 GB"):
        _ = result.filled


@pytest.mark.filterwarnings("ignore::rankfill.UnderdeterminedWarning", "ignore::rankfill.ConvergenceWarning")
@settings(max_examples=10)
@given(st.lists(st.integers(1, 5), min_size=2, max_size=4), st.floats(0, 0.9), st.booleans(), st.integers(0, 999))
def test_any_small_input_keeps_its_observed_cells(shape, share, listed, seed):
    rng = np.random.default_rng(seed)
    data = hide(rng.integers(-2, 3, shape) * rng.choice([1, 1e6], shape[-1]), share, seed=seed)
    data.flat[0] = 1
    before, seen = data.copy(), ~np.isnan(data)
    result = rankfill.complete(entries(data) if listed else data)
    np.testing.assert_array_equal(data, before)
    np.testing.assert_array_equal(result.filled[seen], data[seen])
    assert np.count_nonzero(~np.isfinite(result.filled)) == result.unfilled
    filled = np.isfinite(result.filled)
    np.testing.assert_allclose(result.predict(np.argwhere(filled)), result.filled[filled], atol=1e-6)
