"""Each format comes back as it came, with its gaps filled."""

import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
import zarr
from filing import GAPPY, GAPS, TRUTH, assert_true

import rankfill.files.lazy
from rankfill.cli import main

DAYS = pd.date_range("2024-01-01", periods=8, name="day")
FRAME = pd.DataFrame(GAPPY, DAYS, list("abcde"))
LONG = FRAME.melt(var_name="site", ignore_index=False).dropna().reset_index()


def wide(gap="", header="name,a,b,c,d,e\n", label="r{},".format, number="{:g}".format):
    """With the `gap` "filled", the table that is to come out."""
    cells = [
        [gap if hidden and gap != "filled" else number(x) for x, hidden in zip(*row, strict=True)]
        for row in zip(TRUTH, GAPS, strict=True)
    ]
    return header + "".join(label(k) + ",".join(row) + "\n" for k, row in enumerate(cells))


@pytest.mark.parametrize(
    "form",
    [
        wide,
        lambda gap: wide(gap, "", lambda _: ""),
        lambda gap: wide(gap, ",1990,1991,1992,1993,1994\n"),
        lambda gap: wide(gap, "id,a,b,c,d,e\n", lambda k: f"{k * 7919 % 1000},"),
        lambda gap: wide(gap, label="00{},".format),
        lambda gap: wide(gap, number="${:g}".format),
        lambda gap: wide(gap, number=lambda x: f"{x / 100:g}").replace(",", ";").replace(".", ","),
        lambda gap: wide(gap or "NA").replace(",", " "),
        lambda gap: 'The "levels", by day\nUpdated,2024\n\n' + wide(gap) + "\nSource: a gauge,,,,,\n",
        lambda gap: wide(gap, "name,a,b,c,d,e\n,m,m,kg,m3,%\n") + "Total,1,2,3,4,5\n",
        lambda gap: wide(gap, label="2024-01-1{},".format) + "Checked,,,,,\n",
        lambda gap: "".join('"' + line.replace(",", '","') + '"\r\n' for line in wide(gap).splitlines()),
    ],
)
def test_a_wide_table_needs_no_options_and_only_its_gaps_change(fill, form):
    Path("in.csv").write_bytes(form("").encode())
    filled = fill("in.csv").read_bytes().decode()
    assert filled == form("filled")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (wide().replace("r3,20", "r3,twenty"), "Line 5, column 'a': 'twenty'"),
        (wide("-999"), "Line 4, column 'a': -999 lies far"),
        (wide().replace("r3,20", "r3,20%"), "in another unit"),
        ("name,city\nx,y\n", "no column of numbers"),
    ],
)
def test_a_bad_wide_table_is_explained(fill, text, message):
    Path("in.csv").write_text(text)
    assert message in fill("in.csv")


def test_a_saved_model_matches_the_columns_of_a_wide_table_by_name(fill):
    Path("in.csv").write_text(wide())
    fill("in.csv", "--save=model")
    Path("new.csv").write_text("e,name,a,c\n200,x,,250\n")
    assert main(["apply", "model", "new.csv", "--in-place"]) == 0
    assert_true(pd.read_csv("new.csv").a, [100])


def test_a_workbook_keeps_its_other_sheets_its_styles_and_its_text(fill):
    with pd.ExcelWriter("in.xlsx") as book:
        pd.DataFrame(["About"]).to_excel(book, sheet_name="about")
        LONG[LONG.day != DAYS[4]].replace("d", "=d").to_excel(book, sheet_name="data", index=False, startrow=2)
        for cell in book.sheets["data"]["B"][2:]:
            cell.data_type = "s"
        book.sheets["data"]["C4"].number_format = "0.00"
    book = openpyxl.load_workbook(fill("in.xlsx", "--index=site,day"))
    assert (book.sheetnames, book["data"]["C4"].number_format) == (["about", "data"], "0.00")
    assert {cell.data_type for cell in book["data"]["B"][2:]} == {"s"}
    assert all(isinstance(cell.value, datetime) for cell in book["data"]["A"][3:])
    filled = pd.read_excel("out.xlsx", "data", skiprows=2).pivot(index="day", columns="site", values="value")
    assert_true(filled.drop(DAYS[4], errors="ignore")[["a", "b", "c", "=d", "e"]], np.delete(TRUTH, 4, 0))


def test_a_formula_with_no_value_is_not_taken_for_a_gap(fill):
    FRAME.astype(object).replace(20, "=4*5").to_excel("in.xlsx")
    assert "has no stored value" in fill("in.xlsx")


def test_parquet_keeps_its_index_and_types(fill):
    FRAME.astype({"a": "Int64", "b": "float32"}).fillna({"c": -1}).assign(note="ok").to_parquet("in.parquet")
    filled = pd.read_parquet(fill("in.parquet", "--missing=-1"))
    assert (filled.index.tolist(), filled.b.dtype, filled.note.iloc[0]) == (DAYS.tolist(), "float32", "ok")
    assert_true(filled[list("abcde")])
    LONG.astype({"site": "category", "value": int}).assign(day=LONG.day.dt.date, n=7).to_parquet("in.parquet")
    filled = pd.read_parquet(fill("in.parquet", "--index=day,site", "--value=value", "--interval=0.9"))
    assert (filled.site.dtype, filled.value_filled.sum(), filled.n.count()) == ("category", GAPS.sum(), TRUTH.size)
    assert_true(filled.pivot(index="day", columns="site", values="value_upper"))


def test_npy_gets_the_ends_of_an_interval_in_files_of_their_own(fill):
    np.save("in.npy", np.nan_to_num(GAPPY, nan=-999))
    assert "Cell (0, 3): -999 lies far" in fill("in.npy")
    fill("in.npy", "--missing=-999", "--interval=0.9")
    for name in ("out", "out_lower", "out_upper"):
        assert_true(np.load(f"{name}.npy"))


@pytest.mark.parametrize(
    ("name", "save", "load"),
    [
        ("in.npz", lambda name, arrays: np.savez(name, **arrays), np.load),
        ("in.mat", scipy.io.savemat, scipy.io.loadmat),
    ],
)
def test_an_archive_keeps_its_other_arrays(fill, name, save, load):
    save(name, {"x": GAPPY, "y": np.nan_to_num(GAPPY).astype("u2"), "z": GAPPY})
    assert "x (8, 5), y (8, 5)" in fill(name)
    with fill(name, "--value=y", "--missing=0", "--interval=0.5").open("rb") as file:
        arrays = load(file)
        assert_true([arrays["y"], arrays["y_lower"]], [TRUTH, TRUTH])
        np.testing.assert_equal(arrays["x"], GAPPY)


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")  # from the import of netCDF4
@pytest.mark.parametrize("name", ["in.nc", "in.zarr"])
def test_a_dataset_keeps_its_attributes_and_groups(fill, name):
    heat = xr.DataArray(GAPPY, {"day": DAYS, "site": np.arange(5.0)}, attrs={"units": "K"})
    heat.encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    tree = xr.DataTree.from_dict(
        {"/": xr.Dataset({"heat": heat, "crs": 0}, attrs={"by": "us"}), "/more": xr.Dataset({"n": 1})}
    )
    tree.to_netcdf(name) if name == "in.nc" else tree.to_zarr(name, zarr_format=2)
    for _ in range(2):
        with xr.open_datatree(fill(name, "--interval=0.9"), engine="netcdf4" if name == "in.nc" else "zarr") as filled:
            assert (filled.attrs, filled.heat.attrs, filled["more/n"].item()) == ({"by": "us"}, {"units": "K"}, 1)
            assert_true([filled.heat, filled.heat_lower], [TRUTH, TRUTH])


def test_a_large_array_is_streamed_unless_an_option_needs_it_in_memory(fill, monkeypatch):
    streamed, stream = [], rankfill.files.lazy.complete_streaming

    def counted(*arguments, **options):
        streamed.append(stream(*arguments, **options))
        return streamed[-1]

    monkeypatch.setattr("rankfill.containers.lazy.SMALL", 10)
    monkeypatch.setattr("rankfill.cli.streaming.complete_streaming", counted)
    np.save("in.npy", GAPPY)
    assert_true(np.load(fill("in.npy")))
    np.save("in.npy", np.nan_to_num(GAPPY, nan=-999))
    assert "--missing=-999" in fill("in.npy")
    assert_true(np.load(fill("in.npy", "--missing=-999")))
    assert len(streamed) == 2
    assert "--draws needs the data in memory" in fill("in.npy", "--draws=2", "--scheduler=unused")
    fill("in.npy", "--missing=-999", "--draws=2")
    assert_true(np.load(fill("in.npy", "--missing=-999", "--ordered=none")))
    assert len(streamed) == 2


def test_a_plain_zarr_array(fill):
    zarr.save_array("in.zarr", GAPPY)
    assert_true(zarr.open(fill("in.zarr"))[...])


@pytest.mark.parametrize("header", ["", "# from FROSTT\n", f"sptensor\n2\n8 5\n{np.sum(~GAPS)}\n"])
def test_a_list_of_cells_is_expanded_or_filled_at_some(fill, header):
    Path("in.tns").write_text(header + "".join(f"{i + 1} {j + 1} {TRUTH[i, j]}\n" for i, j in np.argwhere(~GAPS)))
    skipped = 4 * header.startswith("sptensor")
    rows = np.loadtxt(fill("in.tns"), skiprows=skipped)
    assert_true(rows[np.lexsort(rows.T[1::-1]), 2], TRUTH.ravel())
    Path("at.tns").write_text("1 4\n1 1\n")
    assert_true(np.loadtxt(fill("in.tns", "--at=at.tns"), skiprows=skipped)[np.sum(~GAPS) :], [[1, 4, 45]])


def test_a_dense_tns_file(fill):
    Path("in.tns").write_text("tensor\n2\n8 5\n" + "\n".join(map(str, GAPPY.ravel("F"))))
    assert_true(np.loadtxt(fill("in.tns"), skiprows=3), TRUTH.ravel("F"))


def test_matrix_market(fill):
    scipy.io.mmwrite("in.mtx", scipy.sparse.coo_array(np.nan_to_num(GAPPY)))
    assert_true(scipy.io.mmread(fill("in.mtx"), spmatrix=False).toarray())
    scipy.io.mmwrite("in.mtx", GAPPY)
    assert_true(scipy.io.mmread(fill("in.mtx")))


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
@pytest.mark.parametrize("ending", ["xlsx", "parquet", "npy", "npz", "mat", "nc", "zarr", "tns", "mtx"])
@pytest.mark.parametrize("content", [b"", b"\x93 not what its name says\n" * 20])
def test_a_damaged_file_is_named(fill, ending, content):
    Path(f"in.{ending}").write_bytes(content)
    assert f"in.{ending} cannot be read as" in fill(f"in.{ending}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 1 5\n# again\n2 1 3\n1 1 4\n", "Lines 1 and 4"),
        ("1 1 5\n9000 9000 1\n", "--at FILE"),
        ("1.5 1 5\n", "whole"),
        ("1 1 1\n1 1 2\n", "lacks its column of values"),
    ],
)
def test_a_bad_list_is_explained(fill, text, message):
    Path("in.tns").write_text(text)
    assert message in fill("in.tns")


def test_a_missing_extra_is_named(fill, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl.reader.excel", None)
    monkeypatch.delitem(sys.modules, "rankfill.files.excel", raising=False)
    Path("in.xlsx").touch()
    assert "pip install '.[excel]'" in fill("in.xlsx")
