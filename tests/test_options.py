"""The options that real files need, and the care for what is the user's."""

import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from filing import GAPPY, GAPS, TRUTH, assert_true
from hypothesis import given
from hypothesis import strategies as st

import rankfill
from rankfill.cli import main
from rankfill.containers import lazy
from rankfill.files.digits import Digits

pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed:RuntimeWarning")

WIDE = pd.DataFrame(GAPPY, pd.Index([f"r{k}" for k in range(8)], name="name"), ["a1", "a2", "b", "c", "d"])
LONG = WIDE.melt(var_name="site", ignore_index=False).dropna().reset_index()


def read(path):
    return pd.read_csv(path, index_col=0)


def test_named_columns_are_filled_from_the_others(fill, capsys):
    WIDE.assign(broken=[1, 2, 3, "lost", 5, 6, 7, 9]).to_csv("in.csv")
    filled = read(fill("in.csv", "--value=A*", "--bounds=0,80", "--save=model"))
    assert_true(filled[["a1", "a2"]], TRUTH[:, :2])
    pd.testing.assert_frame_equal(filled[["b", "c", "d"]], WIDE[["b", "c", "d"]])
    assert "Did not use 'broken'" in capsys.readouterr().out
    assert main(["apply", "model", "in.csv", "-o", "next.csv"]) == 0
    assert read("next.csv").isna().equals(filled.isna())


def test_ignored_columns_are_neither_used_filled_nor_saved(fill):
    WIDE.assign(b=[np.nan, -999, 1, 2, 3, 1, 2, 3], diagnosis="secret").to_csv("in.csv")
    filled = read(fill("in.csv", "--ignore=b", "--save=model", "--save-data"))
    assert filled.b.equals(read("in.csv").b)
    assert_true(filled[["a1", "a2", "c", "d"]], np.delete(TRUTH, 2, axis=1))
    assert list(rankfill.load("model").filled) == ["name", "a1", "a2", "c", "d"]
    with zipfile.ZipFile("model") as archive:
        assert b"secret" not in archive.read("rankfill.json")
    fill("in.csv", "--value=a1,c", "--ignore=*", "--save=model", "--save-data")
    assert rankfill.load("model").shape == (8, 2)


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_markers_and_bounds_for_one_column(fill, name):
    table = WIDE.fillna({"a1": 15})
    table.to_csv(name) if name == "in.csv" else table.to_parquet(name)
    out = fill(name, "--missing=a1=15", "--bounds=c=0,42.25", "--bounds=0,1000")
    filled = read(out) if name == "in.csv" else pd.read_parquet(out)
    assert_true(filled, np.where(GAPS & (WIDE.columns == "c"), np.minimum(TRUTH, 42.25), TRUTH))


@pytest.mark.parametrize("option", ["--missing=e=15", "--bounds=e=0,1", "--ignore=e", "--value=e*"])
def test_an_option_for_a_column_that_is_not_there(fill, option):
    WIDE.to_csv("in.csv")
    assert "has no column" in fill("in.csv", option)


def test_codes_and_compact_times_pass_through(fill, capsys):
    tickets = ["113803", "PC 17599", "373450", "330877", "A/5 21171", "17463", "349909", "347742"]
    times = pd.date_range("2024-06-01 22:00", periods=9, freq="30min").strftime("%Y%m%d%H%M")
    WIDE.assign(ticket=tickets, start=times.delete(3)).to_csv("in.csv")
    assert_true(read(fill("in.csv"))[WIDE.columns])
    assert "labels: 'name', 'ticket', 'start'" in capsys.readouterr().out
    assert main(["complete", "in.csv", "-o", "out.csv", "--index=start", "--effort=quick"]) == 0
    assert sorted(read("out.csv").start.astype(str)) == list(times)


def test_a_number_may_have_a_flag(fill):
    WIDE.map(lambda value: f"{value:g} p" if value > 50 else ": c" if value != value else value).to_csv("in.csv")
    filled = read(fill("in.csv")).to_numpy(str)
    assert filled[0, 2] == "75 p"
    assert_true(filled[GAPS], TRUTH[GAPS])


def test_fills_have_two_more_digits_than_their_column(fill):
    (WIDE / 7).round(1).assign(d=(WIDE.d / 7e9).map("{:.2e}".format)).to_csv("in.csv")
    filled = pd.read_csv(fill("in.csv"), index_col=0, dtype=str)
    assert max(len(text.partition(".")[2]) for text in filled.iloc[:, :4].to_numpy()[GAPS[:, :4]]) == 3
    assert len(filled.d.iloc[4]) == len("1.7143e-08")


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_added_rows_carry_what_is_fixed_for_their_label(fill, ending):
    write = {"csv": "to_csv", "parquet": "to_parquet", "xlsx": "to_excel"}[ending]
    table = LONG.assign(town=LONG.site + " town", serial=[f"s{k}" for k in range(len(LONG))])
    getattr(table, write)(f"in.{ending}", index=False)
    added = getattr(pd, write.replace("to", "read"))(fill(f"in.{ending}", "--index=name,site"))[len(table) :]
    assert (added.town == added.site + " town").sum() == GAPS.sum()
    assert added.serial.isna().all()


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_at_adds_and_counts_labels_that_the_data_lacks(fill, capsys, ending):
    table = LONG.assign(name=LONG.name.str[1:].astype(int))
    getattr(table, f"to_{ending}")(f"in.{ending}", index=False)
    Path("at.csv").write_text("name,site\n99,b\n0,C\n3,new\n0,b\n")
    added = getattr(pd, f"read_{ending}")(fill(f"in.{ending}", "--index=name,site", "--at=at.csv"))[len(table) :]
    assert (added.name.tolist(), added.site.tolist()) == ([99, 0, 3], ["b", "c", "new"])
    assert_true(added.value.iloc[1], TRUTH[0, 3])
    assert "with a label that the data lacks: 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("table", "advice"),
    [((WIDE * 1e6).fillna(0), "--missing=0"), ((WIDE / 20).fillna({"c": 99}), "--missing=c=99")],
)
def test_a_doubtful_marker_brings_a_word(fill, capsys, table, advice):
    table.to_csv("in.csv")
    fill("in.csv")
    assert advice in capsys.readouterr().out


def test_a_marker_is_found_in_one_column_of_a_frame():
    with pytest.raises(ValueError, match="holds 999"):
        rankfill.complete(WIDE.assign(d=WIDE.d * 100).fillna({"c": 999}))


@pytest.mark.parametrize("small", [0, lazy.SMALL])
def test_a_marker_is_found_in_any_chunk(fill, monkeypatch, small):
    import dask.array

    monkeypatch.setattr(lazy, "SMALL", small)
    monkeypatch.setattr(lazy, "CHUNK", 50)
    monkeypatch.setattr("rankfill.observations.shards.SAMPLE", 20)
    data = np.tile(GAPPY, (8, 1))
    data[-1, -1] = -9999
    with pytest.raises(ValueError, match="holds -9999"):
        rankfill.complete(dask.array.from_array(data, (10, 5)))
    np.save("in.npy", data)
    assert "--missing=-9999" in fill("in.npy")


@pytest.mark.parametrize(
    ("table", "options", "name"),
    [
        (WIDE.assign(b_upper=500.0), ["--interval=0.9"], "b_upper"),
        (WIDE.assign(b_upper=WIDE.b + 1), ["--interval=0.9"], "b_upper"),
        (LONG.assign(value_filled=LONG.value - 3), ["--index=name,site"], "value_filled"),
    ],
)
def test_a_column_of_the_users_is_not_overwritten(fill, table, options, name):
    table.to_csv("in.csv")
    assert f"its own column {name!r}" in fill("in.csv", *options)


def test_a_variable_of_the_users_is_not_overwritten(fill):
    xr.Dataset({"v": (("y", "x"), GAPPY), "v_upper": 1}).to_netcdf("in.nc")
    np.savez("in.npz", v=GAPPY, v_lower=1)
    assert "own variable 'v_upper'" in fill("in.nc", "--interval=0.9")
    assert "own array 'v_lower'" in fill("in.npz", "--interval=0.9")


@pytest.mark.usefixtures("fill")
def test_a_store_that_holds_the_input_is_not_replaced(capsys):
    zarr.open_group("store.zarr", mode="w").create_array("raw", data=GAPPY)
    assert main(["complete", "store.zarr/raw", "-o", "store.zarr"]) == 1
    assert "holds the input" in capsys.readouterr().err
    np.testing.assert_array_equal(zarr.open_array("store.zarr/raw")[...], GAPPY)


@pytest.mark.skipif(sys.platform == "win32", reason="has no such permissions")
@pytest.mark.parametrize(("mode", "made"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644)])
def test_outputs_are_as_private_as_the_input(fill, mode, made):
    WIDE.to_csv("in.csv")
    Path("in.csv").chmod(mode)
    before = os.umask(0o022)
    try:
        fill("in.csv", "--save=model")
    finally:
        os.umask(before)
    assert {Path(name).stat().st_mode & 0o777 for name in ("out.csv", "model")} == {made}


def test_a_failed_write_is_one_message(fill, monkeypatch):
    def fail(*_):
        raise RuntimeError("NetCDF: HDF error")

    xr.Dataset({"v": (("y", "x"), GAPPY)}).to_netcdf("in.nc")
    monkeypatch.setattr("rankfill.containers.packing.Packing.patch", fail)
    assert fill("in.nc") == "Error: out.nc could not be written: NetCDF: HDF error. No file was changed.\n"


def test_an_array_that_is_replaced_is_not_mapped(tmp_path):
    from rankfill.cli.source import Reading

    np.save(path := tmp_path / "in.npy", GAPPY)
    file = Reading().open(path)
    with path.open("r+b") as changed:
        np.save(changed, TRUTH)
    np.testing.assert_array_equal(file.opened.cells.values, GAPPY)


def test_a_truncated_table_is_refused(fill):
    Path("in.csv").write_text(WIDE.to_csv()[:-14])
    assert "cut short" in fill("in.csv")


def test_the_repeated_hour_of_autumn_is_named(fill):
    hours = pd.date_range("2024-10-27", periods=8, freq="h", tz="Europe/Berlin", name="time").tz_localize(None)
    WIDE.set_axis(hours).to_csv("in.csv")
    assert "clocks went back" in fill("in.csv", "--index=time")


@given(st.lists(st.integers(1, 10**9), min_size=1, max_size=5), st.integers(0, 30))
def test_the_digits_of_a_column(numbers, decimals):
    values = np.array([float(f"{10 * number + 1}e-{decimals}") for number in numbers])
    digits = Digits.of(values)
    assert digits == Digits(decimals, len(str(max(numbers))) + 1)
    np.testing.assert_array_equal(digits.rounded(values * (1 + 1e-15)), values)
