"""Nuclear-norm completion, against a general convex solver and against planted data."""

import cvxpy as cp
import numpy as np
import pytest

import rankfill
from rankfill.baselines import nuclear_norm


def planted(shape, rank, rate, low=-1.0):
    rng = np.random.default_rng(0)
    truth = np.ones(rank)
    for size in shape:
        truth = truth[..., None, :] * rng.uniform(low, 1, (size, rank))
    truth = truth.sum(axis=-1)
    return truth, np.where(rng.random(shape) < rate, truth, np.nan)


def error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize(
    ("shape", "unfoldings", "row_axes"),
    [
        ((7, 9), "square", [(0,)]),
        ((9, 7), "axes", [(0,)]),
        ((7, 9), "sequential", [(0,)]),
        ((2, 3, 4, 3), "square", [(0, 2)]),
        ((4, 3, 4), "axes", [(0,), (1,), (2,)]),
        ((2, 3, 3, 2), "sequential", [(0,), (0, 1), (0, 1, 2)]),
    ],
)
def test_the_minimum_is_that_of_cvxpy(shape, unfoldings, row_axes):
    _, data = planted(shape, 6, 0.6)
    flat, places, norms = cp.Variable(data.size), np.arange(data.size).reshape(shape), 0
    for axes in row_axes:
        matrix = np.moveaxis(places, axes, range(len(axes))).reshape(np.prod([shape[n] for n in axes]), -1)
        norms += cp.normNuc(cp.reshape(flat[matrix.ravel()], matrix.shape, order="C"))
    seen = ~np.isnan(data)
    least = cp.Problem(cp.Minimize(norms), [flat[places[seen]] == data[seen]]).solve(cp.CLARABEL)
    found = nuclear_norm(data, unfoldings)
    np.testing.assert_array_equal(found[seen], data[seen])
    np.testing.assert_allclose(found.ravel(), flat.value, atol=2e-3)
    flat.value = found.ravel()
    assert norms.value == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize(
    ("shape", "unfoldings", "model", "rank"),
    [
        ((40, 60), "square", "matrix", 2),
        ((260, 200), "square", "matrix", 2),  # large enough for partial decompositions
        ((6, 6, 6, 6), "square", "cp", 2),
        ((14, 14, 14), "axes", "tucker", (2, 2, 2)),
        ((8, 8, 8, 8), "sequential", "tt", (2, 2, 2)),
    ],
)
def test_low_ranks_are_recovered_well_enough_to_be_read(shape, unfoldings, model, rank):
    truth, data = planted(shape, 2, 0.7)
    found = nuclear_norm(data, unfoldings)
    assert error(found, truth) < 1e-6
    finding = rankfill.determine_rank(data, model, completion=found)
    assert (finding.rank, finding.status) == (rank, "exact")


@pytest.mark.parametrize("low", [-1.0, 0.0, 0.9])
def test_few_sweeps_suffice_whatever_the_spread_of_singular_values(low):
    truth, data = planted((60, 300), 5, 0.6, low)
    assert error(nuclear_norm(data, max_sweeps=200), truth) < 1e-6


@pytest.mark.parametrize("scale", [1e-200, -3.0, 1e200])
def test_the_scale_does_not_matter(scale):
    _, data = planted((12, 15), 6, 0.6)
    assert error(nuclear_norm(scale * data) / scale, nuclear_norm(data)) < 1e-9


def test_single_precision_is_kept_and_its_rounding_is_not_chased():
    truth, data = planted((40, 60), 2, 0.7)
    found = nuclear_norm(data.astype(np.float32), max_sweeps=100)
    assert found.dtype == np.float32
    assert error(found, truth) < 1e-6


def test_the_limit_warns_and_keeps_the_observed_cells():
    _, data = planted((12, 15), 2, 0.6)
    with pytest.warns(rankfill.ConvergenceWarning, match="3 sweeps"):
        found = nuclear_norm(data, max_sweeps=3)
    np.testing.assert_array_equal(np.where(np.isnan(data), np.nan, found), data)


@pytest.mark.parametrize("data", [[[1.0, 2], [3, 4]], [[0, 0], [0, np.nan]], [[1, 2], [np.nan, np.nan]]])
def test_gaps_with_nothing_to_go_on_are_zero(data):
    np.testing.assert_allclose(nuclear_norm(np.array(data)), np.nan_to_num(data), atol=1e-12)


@pytest.mark.parametrize("options", [{"unfoldings": "tucker"}, {"tolerance": 0}, {"max_sweeps": 0}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        nuclear_norm(np.eye(3), **options)
