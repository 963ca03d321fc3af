"""Both layouts' sums and every model's design rows, against brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import every_case, hide, unfolded
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rankfill.models import FAMILIES
from rankfill.observations.cells import GappyArray
from rankfill.observations.layout import lay_out
from rankfill.observations.support import find_support, slice_counts

shapes = st.lists(st.integers(1, 7), min_size=2, max_size=4).map(tuple)
seeds = st.integers(0, 1000)


def weighted_cells(shape, rng):
    values = hide(rng.normal(size=shape), seed=rng.integers(99))
    values.flat[0] = 1
    return GappyArray(values, None, rng.integers(1, 5, shape).astype(float))


def scaled(cells, data):
    return np.nan_to_num(cells.values) / data.scale, cells.seen() * cells.weights / cells.weights[cells.seen()].mean()


@pytest.mark.parametrize("grid", [True, False])
@given(shapes, st.sampled_from(["cp", "tucker", "tt"]), st.sampled_from([1, 2, 3, 5, 19]), seeds)
def test_normal_equations_match_brute_force(grid, shape, name, size, seed):
    rng = np.random.default_rng(seed)
    cells = weighted_cells(shape, rng)
    data, model = (
        lay_out(cells, grid),
        FAMILIES[name].of_size(shape, size if name == "cp" else min(size, 3)).random(rng),
    )
    values, weights = scaled(cells, data)
    for mode, block in enumerate(model.blocks):
        width, everything = block.shape[1], slice(0, len(block))
        # The model is linear in the block, so unit rows read out the design.
        design = unfolded(model.with_block(mode, np.eye(width)).dense(), mode)
        w, r = unfolded(weights, mode), unfolded(values - model.dense(), mode)
        gram, gradient, squares = data.normal_equations(model, mode)(everything)
        np.testing.assert_allclose(squares, (w * r * r).sum(axis=1), rtol=1e-5, atol=1e-9)
        np.testing.assert_allclose(gradient, (w * r) @ design.T, atol=1e-5 * np.abs(gradient).max() + 1e-9)
        right, ridge = rng.normal(size=block.shape), np.eye(width) * (1 + (design**2).mean())
        expected = np.linalg.solve(np.einsum("ac,sc,bc->sab", design, w, design) + ridge, right[:, :, None])[:, :, 0]
        np.testing.assert_allclose(data.solve(gram, slice(0, width), ridge, right), expected, atol=1e-5)


@pytest.mark.parametrize("grid", [True, False])
@given(shapes, seeds)
def test_gram_matrices_and_projections_match_brute_force(grid, shape, seed):
    rng = np.random.default_rng(seed)
    cells = weighted_cells(shape, rng)
    data = lay_out(cells, grid)
    values, weights = scaled(cells, data)
    bases, core = [rng.normal(size=(n, 2)) for n in shape], rng.normal(size=(2,) * len(shape))
    model = core
    for mode, basis in enumerate(bases):
        flat = unfolded(values * weights, mode)
        product, diagonal = data.gram_product(mode, basis, diagonal=True)
        np.testing.assert_allclose(data.grams(range(len(shape)), np.dtype(float))[mode], flat @ flat.T, atol=1e-4)
        np.testing.assert_allclose(product, flat @ flat.T @ basis, atol=1e-3)
        np.testing.assert_allclose(diagonal, (flat**2).sum(axis=1), atol=1e-4)
        model = np.tensordot(model, basis, (0, 1))
    expected = weights * (values - model)
    for basis in bases:
        expected = np.tensordot(expected, basis, (0, 0))
    np.testing.assert_allclose(data.project(bases, core), expected, atol=1e-5 * np.abs(expected).max() + 1e-9)


@every_case
def test_dimension_is_the_rank_of_the_jacobian(case):
    family = FAMILIES[case.model].checked(case.shape, case.rank, **case.options)
    model, columns = family.random(np.random.default_rng(0)), []
    for k, array in enumerate(model.parameters):
        free = np.full(array.shape, array is model.core)
        for part in [] if array is model.core else family.parts(k):
            free[part] = True
        for place in np.argwhere(free):
            unit = np.zeros(array.shape)
            unit[tuple(place)] = 1
            columns.append(
                model.with_parameters([*model.parameters[:k], unit, *model.parameters[k + 1 :]]).dense().ravel()
            )
    assert np.linalg.matrix_rank(np.array(columns)) == family.dimension


@given(shapes, st.floats(0.01, 0.4), seeds)
def test_support_matches_connected_components(shape, share, seed):
    seen = np.random.default_rng(seed).random(shape) < share
    seen.flat[0] = True
    cells, offsets = GappyArray(np.where(seen, 1.0, np.nan)), np.cumsum([0, *shape])
    nodes = np.argwhere(seen) + offsets[:-1]
    edges = nodes[:, :-1].ravel(), nodes[:, 1:].ravel()
    groups = connected_components(coo_array((np.ones(len(edges[0])), edges), shape=(offsets[-1],) * 2), directed=False)[
        1
    ]
    of_cells = groups[np.argwhere(np.ones(shape)) + offsets[:-1]]
    expected = (of_cells == of_cells[:, :1]).all(axis=1).reshape(shape)
    for form in (cells, cells.as_list()):
        support = find_support(form, slice_counts(form))
        np.testing.assert_array_equal(support.grid(), expected)
        assert support.size == expected.sum()
