"""Arrays on a device: array-api-strict's second device refuses NumPy's functions, and any mixing with the host."""

import array_api_strict as xp
import numpy as np
import pytest
from lazily import uneven
from planted import CASES, Case, every_case, hide, relative

import rankfill
from rankfill.compute import devices

DEVICE = xp.Device("device1")


def put(array):
    return xp.asarray(array, device=DEVICE)


def fetched(array):
    assert array.device == DEVICE
    return devices.on_host(array)


@every_case
def test_fit_agrees_with_numpy_and_answers_on_the_device(case, alternating):
    data = hide(case.truth(), noise=0.05)
    found, expected = case.fit(put(data)), case.fit(data)
    np.testing.assert_allclose(fetched(found.to_dense()), expected.to_dense(), atol=1e-6)
    cells = np.argwhere(np.isnan(data))
    np.testing.assert_allclose(fetched(found.predict(put(cells))), expected.predict(cells), atol=1e-6)


def test_factors_can_be_nonnegative_but_other_losses_are_refused():
    data = hide(np.abs(Case("cp", (9, 8, 7), 1).truth()), noise=0.05)
    assert min(matrix.min() for matrix in rankfill.fit(put(data), "cp", 2, nonnegative=True).factors[1]) >= 0
    with pytest.raises(ValueError, match="in memory"):
        rankfill.fit(put(data.round()), "cp", 1, loss="poisson")


@pytest.mark.parametrize(("dtype", "result"), [("float32", "float32"), ("int16", "float64"), ("bool", "float64")])
def test_floats_keep_their_dtype_and_the_rest_become_floats(dtype, result):
    data = np.outer([1, 2, 3, 4], [1, 2, 3]).astype(dtype)
    dense = fetched(rankfill.fit(put(data), "matrix", 1).to_dense())
    assert dense.dtype == result
    np.testing.assert_allclose(dense, data, rtol=1e-5)


@pytest.mark.parametrize("place", [put, np.asarray])
def test_weights_and_propensities_may_be_on_either_side(place, alternating):
    case, rng = CASES["tucker"], np.random.default_rng(0)
    chances, seen = uneven(case.shape)
    data, weights = np.where(seen, hide(case.truth(), 0, 0.1), np.nan), rng.integers(1, 4, case.shape[1:])
    found = case.fit(put(data), weights=place(weights), propensity=place(chances))
    expected = case.fit(data, weights=weights, propensity=chances)
    np.testing.assert_allclose(fetched(found.to_dense()), expected.to_dense(), atol=1e-6)


@pytest.mark.parametrize("shape", [(20, 21, 22), (2500, 40)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tenips_agrees_with_numpy(shape, dtype):
    chances, seen = uneven(shape)
    data = np.where(seen, Case("cp", shape, 2).truth(), np.nan).astype(dtype)
    for propensity in (chances, None):
        found, expected = (rankfill.tenips(own, 2, propensity=propensity) for own in (put(data), data))
        assert relative(fetched(found.to_dense()), expected.to_dense()) < 1e-3


@pytest.mark.parametrize("form", [np.asarray, np.float32, lambda seen: np.where(seen, 2.0, np.nan)])
def test_propensities_agree_with_numpy(form):
    seen = uneven((30, 31, 32))[1]
    found, expected = rankfill.estimate_propensity(put(form(seen))), rankfill.estimate_propensity(seen)
    assert found.rank == expected.rank
    np.testing.assert_allclose(fetched(found.to_dense()), expected.to_dense(), atol=1e-4)
    np.testing.assert_allclose(fetched(found.predict([[1, 2, 3]])), expected.predict([[1, 2, 3]]), atol=1e-4)


def test_only_small_sums_and_parts_of_the_mask_leave_the_device(monkeypatch):
    case, sizes, export = Case("cp", (60, 61, 62), 3), [], type(put(0)).__dlpack__
    data = put(np.where(uneven(case.shape)[1], case.truth(), np.nan))

    def watched(array, **options):
        if xp.isdtype(array.dtype, "real floating"):
            sizes.append(array.size)
        return export(array, **options)

    monkeypatch.setattr(type(data), "__dlpack__", watched)
    monkeypatch.setattr(devices, "_TILE_FACTOR", 1)  # several tiles
    assert case.fit(data).rmse < 1e-9
    rankfill.tenips(data, 3).to_dense()
    assert 0 < max(sizes) < data.size / 50


def test_bad_input_is_refused_in_the_usual_words():
    data = np.ones((4, 5))
    with pytest.raises(ValueError, match=r"weights is -1.0 at the cell \(0, 0\)"):
        rankfill.fit(put(data), "matrix", 1, weights=-1)
    with pytest.raises(ValueError, match="must broadcast"):
        rankfill.fit(put(data), "matrix", 1, weights=np.ones(4))
    with pytest.raises(ValueError, match="on the data's device"):
        rankfill.fit(put(data), "matrix", 1, weights=xp.ones(5))
    with pytest.raises(ValueError, match=r"propensity is 2 at the observed cell \(0, 0\)"):
        rankfill.tenips(put(data), 1, propensity=2)
    with pytest.raises(ValueError, match="runs on the host"):
        rankfill.estimate_propensity(put(data), "convex")
    with pytest.raises(ValueError, match="Nothing is observed"):
        rankfill.fit(put(data * np.nan), "matrix", 1)
    with pytest.raises(TypeError, match="real numbers"):
        rankfill.fit(put(data * 1j), "matrix", 1)
    data[2, 3] = np.inf
    with pytest.raises(ValueError, match=r"infinite at the cell \(2, 3\)"):
        rankfill.fit(put(data), "matrix", 1)
