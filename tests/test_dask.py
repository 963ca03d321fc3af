"""Lazy data against the same data in memory, on Dask's local scheduler."""

import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from lazily import counted, everything_is_large, rows, uneven  # noqa: F401
from planted import CASES, Case, entries, hide, relative

import rankfill
from rankfill.containers import lazy
from rankfill.containers.lazy import is_lazy
from rankfill.models import FAMILIES
from rankfill.observations import fibres, shards
from rankfill.observations.cells import GappyArray
from rankfill.observations.layout import lay_out
from rankfill.observations.sharded import Sharded
from rankfill.propensity import sharded

CASE = Case("cp", (24, 22, 20), 2)
TRUTH = CASE.truth()
DATA = hide(TRUTH, noise=0.1)
FORMS = {
    "slabs": lambda data: da.from_array(data, (7, *data.shape[1:])),
    "boxes": lambda data: da.from_array(data, [-(-size // 2) for size in data.shape]),
    "sorted rows": lambda data: rows(data, 3),
    "shuffled rows": lambda data: rows(data, 3, shuffled=True),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
both_layouts = pytest.mark.parametrize("form", [FORMS["boxes"], FORMS["shuffled rows"]], ids=["grid", "listed"])


@every_form
@pytest.mark.parametrize("room", [1 << 30, 40_000])
def test_sums_over_shards_are_those_in_memory(form, room, monkeypatch):
    monkeypatch.setattr(fibres, "room", lambda **_: room)  # the smaller one cuts the chunks, and takes rounds
    data, rng, weights = DATA.copy(), np.random.default_rng(0), np.arange(1.0, 21)[None, None]
    data[:7] = np.nan
    found, expected = (
        Sharded(lazy.source_of(form(data)).shards(weights)),
        lay_out(GappyArray(data, None, weights + 0 * TRUTH), True),
    )
    model = FAMILIES["tucker"].of_size(data.shape, 2).random(rng)

    def same(sums):
        for one, other in zip(sums(found), sums(expected), strict=True):
            np.testing.assert_allclose(one, other, atol=1e-5 * np.abs(other).max())

    for n, block in enumerate(model.blocks):
        same(lambda own, n=n, block=block: own.normal_equations(model, n)(slice(0, len(block))))
        same(lambda own, n=n, block=block: own.gram_product(n, block, diagonal=True))
        same(lambda own, n=n: [own.project([None if k == n else own for k, own in enumerate(model.blocks)])])
    same(lambda own: [own.grams(range(3), np.dtype(float))[n] for n in range(3)])
    same(lambda own: [own.project(model.blocks, model.core), *own.slice_counts, np.array(own.scale)])


@pytest.mark.parametrize("name", ["matrix", "multiview", "cp", "tucker", "tucker-split", "tt"])
@pytest.mark.parametrize("form", ["slabs", "shuffled rows"])
def test_every_model_agrees_with_memory(name, form):
    case = CASES[name]
    data = hide(case.truth(), noise=0.02)
    assert relative(np.asarray(case.fit(FORMS[form](data)).to_dense()), case.fit(data).to_dense()) < 0.003


@both_layouts
def test_a_sample_that_is_too_thin_leaves_the_start_to_the_shards(form, monkeypatch):
    monkeypatch.setattr(shards, "SAMPLE", 10)
    assert relative(np.asarray(CASE.fit(form(DATA)).to_dense()), CASE.fit(DATA).to_dense()) < 0.003


@pytest.mark.parametrize(("noise", "most"), [(0, 6), (0.1, 14)])
def test_a_fit_takes_few_passes(noise, most, monkeypatch):
    monkeypatch.setattr(shards, "SAMPLE", 50_000)
    case = Case("tucker", (80, 81, 82), (3, 3, 3))
    data, passes = counted(hide(truth := case.truth(), noise=noise).astype("f4"), monkeypatch)
    fit = case.fit(data)
    assert passes() <= most
    assert fit.converged
    assert isinstance(dense := fit.to_dense(), da.Array)
    assert relative(dense.compute(), truth) < 1e-6 + noise / 15


def test_shards_that_fit_are_read_once(monkeypatch):
    data, passes = counted(DATA, None)
    CASE.fit(data)
    assert passes() == 1


@every_form
def test_tenips_agrees_with_memory(form):
    chances, seen = uneven(CASE.shape)
    data = np.where(seen, TRUTH, np.nan)
    for propensity in (chances, 0.5, rankfill.estimate_propensity(seen, "convex")):
        found, expected = (rankfill.tenips(own, 2, propensity=propensity) for own in (form(data), data))
        assert relative(np.asarray(found.to_dense()), expected.to_dense()) < 1e-6
    # Lazy data holds out other cells, so it may choose another bound.
    found = rankfill.tenips(form(data), 2)
    odds = seen.mean() / (1 - seen.mean()) * np.exp([-found.bound, found.bound])
    bounded = rankfill.estimate_propensity(seen).to_dense().clip(*(1 - 1 / (1 + odds)))
    assert relative(np.asarray(found.to_dense()), rankfill.tenips(data, 2, propensity=bounded).to_dense()) < 1e-4


def test_weights_and_propensities_may_be_lazy_or_name_columns(tmp_path):
    chances, seen = uneven(CASE.shape)
    data, weights = np.where(seen, hide(TRUTH, 0, 0.3), np.nan), np.random.default_rng(0).integers(4, size=CASE.shape)
    expected = CASE.fit(data, weights=weights, propensity=chances, tolerance=1e-3).to_dense()
    rows(data, 3, w=weights, p=chances).to_parquet(tmp_path / "cells", write_index=False)
    named = xr.DataArray(data, dims=list("abc")).chunk(a=9)
    for own, w, p in [
        (FORMS["boxes"](data), da.from_array(weights, 9), chances),
        (named, named.copy(data=weights).transpose("c", "a", "b"), named.copy(data=chances).chunk(b=5)),
        (tmp_path / "cells", "w", "p"),
    ]:
        assert relative(np.asarray(CASE.fit(own, weights=w, propensity=p, tolerance=1e-3).to_dense()), expected) < 0.003


@pytest.mark.parametrize("method", ["nonconvex", "convex"])
def test_a_small_mask_gives_the_propensities_of_memory(method):
    seen = uneven(CASE.shape)[1]
    expected = rankfill.estimate_propensity(seen, method).to_dense()
    for mask in (da.from_array(seen, 9), da.from_array(seen * 1.0, 9), rows(np.where(seen, 3.0, np.nan), 2)):
        np.testing.assert_allclose(rankfill.estimate_propensity(mask, method).to_dense(), expected, atol=1e-5)


@pytest.mark.parametrize("listed", [False, True])
def test_a_large_mask_is_sampled(listed, monkeypatch):
    monkeypatch.setattr(sharded, "MASK_CELLS", 100_000)
    monkeypatch.setattr(sharded, "_SAMPLED", 20_000)
    chances, seen = uneven((64, 72, 80))
    found = rankfill.estimate_propensity(rows(np.where(seen, 1.0, np.nan), 2) if listed else da.from_array(seen, 20))
    assert not found.is_uniform
    assert relative(np.asarray(found.to_dense()), chances) < (0.12 if listed else 0.07)
    even = np.random.default_rng(0).random(seen.shape) < 0.3
    found = rankfill.estimate_propensity(rows(np.where(even, 1.0, np.nan), 2) if listed else da.from_array(even, 40))
    np.testing.assert_allclose(found.predict([[1, 2, 3]]), even.mean())


@both_layouts
def test_complete_keeps_observed_cells_and_is_lazy(form):
    truth = np.maximum(Case("cp", (50, 51, 52), 1).truth() + 0.2, 0)
    data = hide(truth, noise=0.05).clip(0).astype("f4")
    data[3] = np.nan
    result = rankfill.complete(form(data), model="cp", rank=3)
    assert isinstance(result.filled, da.Array)
    filled, (lower, upper), seen = result.filled.compute(), da.compute(*result.interval(0.8)), ~np.isnan(data)
    assert filled.dtype == np.float32
    for array in (filled, lower, upper):
        np.testing.assert_array_equal(array[seen], data[seen])
        assert np.nanmin(array) == 0
        assert np.isnan(array).sum() == np.isnan(array[3]).sum() == result.unfilled == 51 * 52
    gaps = np.isnan(data) & ~np.isnan(filled)
    unrecorded = hide(truth, 0, 0.05, seed=1).clip(0)[gaps]
    assert 0.75 < np.mean((lower[gaps] <= unrecorded) & (unrecorded <= upper[gaps])) < 0.92
    assert result.expected_error == pytest.approx(np.std(filled[gaps] - unrecorded), rel=0.25)
    cells = np.random.default_rng(0).integers(50, size=(500, 3))
    np.testing.assert_allclose(result.predict(cells), filled[tuple(cells.T)], atol=1e-6)
    np.testing.assert_allclose(result.interval(0.8, cells)[1], upper[tuple(cells.T)], atol=1e-6)
    assert "models that scale" in repr(result)
    assert "3 on axis 0" in repr(result)


def test_complete_finds_on_all_cells_the_rank_that_a_sample_hides(monkeypatch):
    monkeypatch.setattr(shards, "SAMPLE", 1200)
    truth = Case("matrix", (300, 200), 4).truth()
    result = rankfill.complete(da.from_array(hide(truth, noise=0.1), (150, 200)), bounds=(-3, None))
    assert 4 <= result.rank <= 8
    assert relative(result.filled.compute(), truth) < 0.15


@both_layouts
def test_gaps_between_unlinked_blocks_stay_empty(form, monkeypatch):
    monkeypatch.setattr(shards, "SAMPLE", 200)
    data = np.outer(np.arange(1.0, 41), np.arange(1.0, 31))
    data[:15, 10:] = data[15:, :10] = np.nan
    result = rankfill.complete(form(data), rank=1)
    np.testing.assert_array_equal(result.filled.compute(), data)
    assert "2 blocks" in repr(result)


@pytest.mark.parametrize("small", [False, True])
def test_a_data_array_comes_back_lazy_with_its_labels(small, monkeypatch):
    monkeypatch.setattr(lazy, "SMALL", 10**6 * small)
    data = xr.DataArray(DATA, {"a": np.arange(24)[::-1] * 2}, list("abc"), name="t", attrs={"units": "K"}).chunk(a=9)
    result = rankfill.complete(data, rank=2)
    assert isinstance(result, rankfill.Completion) == small
    assert result.filled.chunks == result.interval()[0].chunks == data.chunks
    xr.testing.assert_identical(result.filled.where(data.notnull()).assign_attrs(result.filled.attrs), data)
    assert relative(result.filled.values, TRUTH) < 0.1


def test_data_with_no_gaps_comes_back_as_it_is():
    result = rankfill.complete(da.from_array(TRUTH, 11))
    for array in (result.filled, *result.interval()):
        np.testing.assert_array_equal(array.compute(), TRUTH)
    assert "no gaps" in repr(result)


def test_small_data_is_loaded(monkeypatch):
    monkeypatch.setattr(lazy, "SMALL", 10**6)
    expected = rankfill.complete(DATA, rank=2).filled
    np.testing.assert_array_equal(rankfill.complete(FORMS["boxes"](DATA), rank=2).filled.compute(), expected)
    np.testing.assert_array_equal(CASE.fit(rows(DATA, 2)).to_dense(), CASE.fit(entries(DATA)).to_dense())
    table = pd.DataFrame({"shop": list("aabbc"), "item": list("xyxyx"), "sold": [1.0, 2, 2, 4, 3]})
    filled = rankfill.complete(dd.from_pandas(table, 2), index=["shop", "item"], value="sold", rank=1).filled
    assert isinstance(filled, dd.DataFrame)
    assert filled["sold"].max().compute() == pytest.approx(6)


def test_bad_input_is_refused():
    data = DATA.copy()
    data[8, 1, 2] = np.inf
    frame = pd.DataFrame({"i": [0, 1, 1], "j": [0, 1, 1], "value": 1.0})
    for given, options, words in [
        (FORMS["slabs"](data), {}, r"infinite at the cell \(8, 1, 2\)"),
        (FORMS["slabs"](data), {"rank": 2}, r"starts at \(7, 0, 0\).*infinite at the cell \(1, 1, 2\)"),
        (FORMS["slabs"](data * np.nan), {}, "Nothing is observed"),
        (da.from_array(DATA[:3, :3, :3]), {"rank": 1}, "Pass them as rankfill.Entries"),
        (FORMS["slabs"](DATA), {"weights": np.ones(3)}, "must broadcast"),
        (rows(DATA, 2), {"model": "gaussian"}, "needs the data in memory"),
        (rows(DATA, 2), {"ordered": 0}, "needs the data in memory"),
        (FORMS["boxes"](DATA), {"split": 2, "rank": 2}, "Rechunk"),
        (dd.from_pandas(frame, 1), {}, "twice"),
        (dd.from_pandas(frame, 1), {"weights": "w"}, "lacks"),
        (dd.from_pandas(frame.assign(i=-1), 1), {}, "negative"),
        (dd.from_pandas(frame.assign(i="a"), 1), {}, "integer coordinates"),
    ]:
        with pytest.raises(ValueError, match=words):
            rankfill.complete(given, **options)


def test_dask_is_imported_only_for_lazy_data(tmp_path):
    assert not is_lazy(tmp_path)
    (tmp_path / "part.parquet").touch()
    script = """if True:
        import sys, numpy, rankfill, rankfill.api.lazy, rankfill.files.lazy
        rankfill.fit(numpy.ones((3, 3)), "matrix", 1)
        assert not {"dask", "xarray", "array_api_compat"} & sys.modules.keys()
        sys.modules["dask"] = None
        rankfill.fit(sys.argv[1], "matrix", 1)"""
    ended = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=False)
    assert "pip install '.[dask]'" in ended.stderr
