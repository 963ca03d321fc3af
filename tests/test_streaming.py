"""Files that are filled a chunk at a time."""

import numpy as np
import pytest
import xarray as xr
import zarr
from lazily import everything_is_large, rows  # noqa: F401
from planted import Case, hide, peak_bytes, relative

import rankfill
from rankfill.compute import cluster
from rankfill.containers import lazy
from rankfill.files.base import Request
from rankfill.files.lazy import complete_streaming, needs_streaming
from rankfill.observations import shards

TRUTH = Case("cp", (50, 42, 40), 2).truth()
DATA = hide(TRUTH).astype("f4")
DATASET = xr.Dataset(
    {"t": (list("abc"), DATA, {"units": "K"}), "height": ("a", np.arange(50.0))}, {"a": np.arange(50) * 3}
)
PINNED = {"model": "cp", "rank": 2}

# netCDF4's wheels were built against an older NumPy.
pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed:RuntimeWarning")

WRITERS = {
    "c.npy": lambda path: np.save(path, DATA),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(DATA).astype(">f4")),
    "array.zarr": lambda path: zarr.create_array(path, data=DATA, chunks=(16, 16, 16)),
    "set.zarr": lambda path: DATASET.chunk(a=16).to_zarr(path, consolidated=False),
    "old.zarr": lambda path: DATASET.chunk(a=16).to_zarr(path, zarr_format=2),
    "set.nc": DATASET.to_netcdf,
}


def read(path, is_dataset):
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".zarr" and not is_dataset:
        return zarr.open_array(path, mode="r")[:]
    dataset = xr.load_dataset(path, **({"engine": "zarr", "consolidated": False} if path.is_dir() else {}))
    if is_dataset:
        xr.testing.assert_identical(dataset.assign(t=dataset.t.copy(data=DATA)), DATASET)
    return dataset["t" if is_dataset else "values"].values


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        *((name, name.split(".")[1]) for name in WRITERS),
        *[("c.npy", "zarr"), ("c.npy", "nc"), ("set.zarr", "npy"), ("set.zarr", "nc"), ("set.nc", "zarr")],
    ],
)
def test_a_file_is_filled_into_any_format(name, suffix, tmp_path, monkeypatch):
    WRITERS[name](source := tmp_path / name)
    assert needs_streaming(source)
    result = complete_streaming(rankfill.complete, source, target := tmp_path / f"out.{suffix}", None, **PINNED)
    filled, seen = read(target, name[:3] in ("set", "old")), ~np.isnan(DATA)
    assert filled.dtype.name == "float32"
    np.testing.assert_array_equal(filled[seen], DATA[seen])
    assert relative(filled, TRUTH) < 1e-5
    assert "cp of rank 2" in repr(result)
    assert set(tmp_path.iterdir()) == {source, target}
    monkeypatch.setattr(lazy, "SMALL", DATA.size)
    assert not needs_streaming(source)


def test_a_folder_of_parquet_files_is_filled_into_an_array(tmp_path):
    rows(DATA, 3).to_parquet(tmp_path / "cells", write_index=False)
    complete_streaming(rankfill.complete, tmp_path / "cells", tmp_path / "out.zarr", None, **PINNED)
    assert relative(read(tmp_path / "out.zarr", False), TRUTH) < 1e-5


@pytest.mark.parametrize("suffix", ["npy", "zarr"])
def test_an_interrupted_run_leaves_the_earlier_output(suffix, tmp_path, monkeypatch):
    np.save(source := tmp_path / "in.npy", DATA)
    target, overlaid, chunks = tmp_path / f"out.{suffix}", lazy._overlaid, []

    def interrupted(*layers):
        chunks.append(target.exists())
        if len(chunks) % 3 == 0:
            raise KeyboardInterrupt
        return overlaid(*layers)

    def run_and_fail():
        with monkeypatch.context() as patch:
            patch.setattr(lazy, "_overlaid", interrupted)
            with pytest.raises(KeyboardInterrupt):
                complete_streaming(rankfill.complete, source, target, None, model="cp", rank=1)

    run_and_fail()
    assert not any(chunks)  # so not even a kill could have left a part under the output's name
    assert list(tmp_path.iterdir()) == [source]
    complete_streaming(rankfill.complete, source, target, None, **PINNED)
    run_and_fail()
    assert relative(read(target, False), TRUTH) < 1e-5


def test_memory_follows_the_chunks_and_not_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "room", lambda **_: 0)
    monkeypatch.setattr(shards, "SAMPLE", 30_000)
    monkeypatch.setattr(lazy, "CHUNK", 120_000)
    data = hide(Case("cp", (200, 200, 200), 1).truth())
    np.save(source := tmp_path / "in.npy", data)
    with cluster.needed("dask").config.set(num_workers=2):
        peak = peak_bytes(
            lambda: complete_streaming(rankfill.complete, source, tmp_path / "out.npy", None, model="cp", rank=1)
        )
    assert peak < data.nbytes / 3


def test_what_cannot_be_streamed_is_refused(tmp_path):
    WRITERS["set.zarr"](source := tmp_path / "in.zarr")
    (tmp_path / "broken.npy").write_text("no")
    assert not any(needs_streaming(tmp_path / name) for name in ("broken.npy", "absent.zarr", "absent.nc", "a.csv"))
    for given, target, options, words in [
        (source, "out.csv", {}, "cannot be the output"),
        (source, "in.zarr", {}, "is an input"),
        (source, "in.zarr/t.zarr", {}, "inside the input"),
        (source, "out.zarr", {"request": Request(value=["height"])}, "one variable at a time"),
        (tmp_path / "broken.npy", "out.npy", {}, "not a whole .npy file"),
        (tmp_path / "a.csv", "out.npy", {}, "is none of them"),
    ]:
        with pytest.raises(ValueError, match=words):
            complete_streaming(rankfill.complete, given, tmp_path / target, None, **options)
