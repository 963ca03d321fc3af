"""What a pattern proves, against computed vectors and against finite differences of TensorLy's models."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import tensorly as tl
from hypothesis import assume, given
from hypothesis import strategies as st
from planted import entries, every_case, hide

import rankfill
import rankfill.rank.pattern
from rankfill.models import FAMILIES
from rankfill.rank.offenders import offenders

VECTORS = json.loads((Path(__file__).parent / "rank_vectors.json").read_text())["vectors"]


@pytest.fixture(params=["exact", "numerical"])
def tier(request, monkeypatch):
    if request.param == "numerical":
        monkeypatch.setattr(rankfill.rank.pattern, "MOST_PARAMETERS", 0)
    return request.param


def jacobian(model, shape, rank, rng):
    """Of every cell. The models are linear in each array, so a unit difference is exact."""
    if model == "tt":
        bonds = (1, *rank, 1)
        sizes, build = [(bonds[k], n, bonds[k + 1]) for k, n in enumerate(shape)], tl.tt_to_tensor
    elif model == "tucker":
        sizes, build = [rank, *zip(shape, rank, strict=True)], lambda p: tl.tenalg.multi_mode_dot(p[0], p[1:])
    else:
        sizes, build = [(n, rank) for n in shape], lambda p: tl.cp_to_tensor((None, p))
    point = [rng.normal(size=size) for size in sizes]
    units = [(k, unit.reshape(array.shape)) for k, array in enumerate(point) for unit in np.eye(array.size)]
    return np.column_stack([build([*point[:k], unit, *point[k + 1 :]]).ravel() for k, unit in units])


def possible(model, shape, count, **options):
    for rank in itertools.product(range(1, 7), repeat=count):
        try:
            yield FAMILIES[model].checked(shape, rank, **options)
        except ValueError:
            continue


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["id"])
def test_the_computed_vectors(vector):
    shape, options, want = vector["shape"], {"split": vector["split_j"]} if vector["split_j"] else {}, vector["exact"]
    if vector["model"] == "multiview":
        shape, options = (shape[0], sum(shape[1:])), {"views": shape[1:]}
    seen = np.zeros(shape, bool)
    seen[tuple(np.transpose(vector["observed"]))] = True
    proof = rankfill.certify(seen, vector["model"], vector["rank"], **options)
    assert (proof.dimension, proof.independent, proof.finite) == (want["dim"], want["rho"], want["finite"])
    assert proof.bounds_rank == want["upper_bound_certified"]
    assert np.argwhere(proof.determined() & ~seen).tolist() == sorted(want["determined_missing"])
    assert proof.cells_needed == want["dim"] - want["rho"]
    for rank, cells in proof.witnesses.items():
        if cells is not None:
            part = rankfill.Entries(cells, np.ones(len(cells)), shape)
            higher, own = (rankfill.certify(part, vector["model"], r, **options) for r in (rank, vector["rank"]))
            assert seen[tuple(cells.T)].all()
            assert higher.independent > own.independent


@pytest.mark.parametrize(
    ("model", "shape", "rank"),
    [
        ("matrix", (7, 9), 2),
        ("cp", (3, 4, 5), 2),
        ("cp", (3, 3, 3), 4),
        ("tucker", (4, 4, 3), (2, 3, 2)),
        ("tt", (3, 3, 2, 3), (2, 2, 2)),
    ],
)
def test_random_patterns_agree_with_the_dense_jacobian(model, shape, rank, tier):
    rng = np.random.default_rng(0)
    rows = jacobian(model, shape, rank, rng)
    for share in np.linspace(0.25, 0.95, 12):
        seen = rng.random(shape) < share
        kernel, proof = scipy.linalg.null_space(rows[seen.ravel()], 1e-10), rankfill.certify(seen, model, rank)
        determined = np.linalg.norm(rows @ kernel, axis=1) < 1e-8
        assert proof.finite == determined.all()
        assert proof.dimension == np.linalg.matrix_rank(rows, 1e-8)
        assert proof.independent == len(kernel) - kernel.shape[1]
        np.testing.assert_array_equal(proof.determined().ravel(), determined)
        if model in ("matrix", "cp"):
            assert proof.bounds_rank == (proof.independent < seen.sum())


@pytest.mark.parametrize(("shape", "rank", "dimension"), [((3, 3, 3), 4, 26), ((2,) * 4, 3, 14), ((40, 3, 3), 6, 258)])
def test_defective_cp_dimensions_are_computed(shape, rank, dimension):
    assert rankfill.certify(np.ones(shape), "cp", rank).dimension == dimension


@given(st.lists(st.integers(1, 4), min_size=3, max_size=4), st.sampled_from([-1, 0, 1]), st.integers(0, 999))
def test_offenders_are_the_least_ranks_that_do_not_lie_below(shape, split, pick):
    assume(split >= 0 or np.prod(shape) <= 48)
    model, options = ("tt", {}) if split < 0 else ("tucker", {"split": split})
    check_offenders(list(possible(model, tuple(shape), len(shape) - abs(split), **options)), pick)


@given(st.integers(1, 6), st.integers(1, 4), st.integers(1, 4), st.integers(0, 999))
def test_offenders_of_two_views(rows, first, second, pick):
    check_offenders(list(possible("multiview", (rows, first + second), 3, views=(first, second))), pick)


def check_offenders(families, pick):
    family = families[pick % len(families)]
    above = [other.rank for other in families if np.greater(other.rank, family.rank).any()]
    least = [a for a in above if not any(b != a and np.less_equal(b, a).all() for b in above)]
    assert [other.rank for other in offenders(family)] == least


@every_case
def test_a_well_sampled_array_is_finitely_completable(case, tier):
    data = hide(case.truth())
    proof = rankfill.certify(entries(data), case.model, case.rank, **case.options)
    assert proof.finite
    assert proof.independent == proof.dimension
    assert proof.evidence["finite"] == ("exact arithmetic" if tier == "exact" else "numerical evidence")
    assert proof.determined(np.argwhere(np.isnan(data))).all()


def test_a_long_table_is_proved_from_its_fullest_rows():
    proof = rankfill.certify(np.random.default_rng(0).random((5000, 20)) < 0.8, "matrix", 3)
    assert (proof.finite, proof.bounds_rank) == (True, True)
    assert proof.evidence == {"finite": "exact arithmetic", "bounds_rank": "counting"}


def test_large_blocks_that_share_too_few_rows_are_not_finite():
    seen = np.zeros((600, 600), bool)
    seen[:301, :300] = seen[299:, 300:] = True
    seen &= np.random.default_rng(0).random(seen.shape) < 0.3
    proof = rankfill.certify(seen, "matrix", 3)
    assert not proof.finite
    assert proof.dimension - proof.independent == 3  # of the nine mixtures of components, two rows fix six
    assert proof.determined([[0, 0], [300, 599], [0, 599]]).tolist() == [True, True, False]
    assert set(proof.evidence.values()) == {"numerical evidence"}


def test_a_huge_thin_pattern_is_answered_by_counting():
    coords = np.random.default_rng(0).integers(10**5, size=(10_000, 3))
    proof = rankfill.certify(rankfill.Entries(coords, np.ones(len(coords)), (10**5,) * 3), "cp", 3)
    assert (proof.finite, proof.bounds_rank, proof.independent) == (False, False, 10_000)
    assert set(proof.evidence.values()) == {"counting"}


def test_a_no_says_why():
    seen = scipy.linalg.block_diag(np.ones((4, 4)), np.ones((3, 3)))
    seen[1, 1:] = 0
    text = str(rankfill.certify(seen, "matrix", 2))
    assert "at least 5 more" in text
    assert "fewer cells than parameters: 1 on axis 0" in text
    assert "2 blocks, which start at 0, 4 on axis 0" in text
