"""In every format, the output differs from the input only at the gaps."""

import csv
import io
import re
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import xarray as xr
import zarr
from filing import GAPPY, GAPS, TRUTH, assert_true, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io.matlab import varmats_from_mat

from rankfill.cli import main
from rankfill.containers import lazy
from rankfill.containers.packing import Packing
from rankfill.files.fields import Fields

# netCDF4's wheels were built against an older NumPy.
pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed:RuntimeWarning")
seeded = pytest.mark.parametrize("seed", range(3))


@pytest.fixture(params=["loaded", "streamed"])
def _either_way(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(lazy, "SMALL", 0)
        monkeypatch.setattr(lazy, "CHUNK", 200)


@pytest.fixture
def netcdf():
    import netCDF4

    return netCDF4


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {info.filename: (archive.read(info), info.compress_type) for info in archive.infolist()}


def rewrite(path, part, change):
    parts = members(path)
    with zipfile.ZipFile(path, "w") as archive:
        for name, (data, _) in parts.items():
            archive.writestr(name, change(data) if name == part else data)


@settings(max_examples=300)
@given(st.text('a1é ,"\r\n', max_size=14), st.sampled_from(", "))
def test_fields_are_those_of_the_csv_module(text, separator):
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        expected = [row or [""] for row in reader]
    except csv.Error:
        with pytest.raises(ValueError, match="quotation mark"):
            Fields(text.encode(), separator, 0, 1)
        return
    fields = Fields(text.encode(), separator, 0, 1)
    rows = np.arange(len(fields.lines))
    assert [[fields.words(rows, k)[row] for k in range(fields.lengths[row])] for row in rows] == expected


@pytest.mark.parametrize("seed", range(8))
def test_text_keeps_every_byte_outside_the_gaps(fill, seed):
    rng = np.random.default_rng(seed)
    truth, gaps = sample(seed)
    separator = ",;\t|"[seed % 4]
    text = 'A "title\n' + separator.join(['"site\nname"', "a", '"b\n(mm)"', "c", " d", "e"])
    for k, (row, hidden) in enumerate(zip(truth, gaps, strict=True)):
        label = rng.choice(["  item {}", '"x{}"', '"a ""b""\r\n{}"', '5" pipe {}', "Zürich {} "]).format(k)
        cells = [rng.choice(["{:.9f}", '"{:.12f}"', " {:.8e}", "+{:.10f} "]).format(value) for value in row]
        text += rng.choice(["\n", "\r\n", "\n\n"]) + separator.join([label, *np.where(hidden, "@", cells)])
    text += rng.choice(["", "\n", "\nSource:  a gauge\n"])
    encoding = ["utf-8", "utf-8-sig", "utf-16", "cp1252"][seed // 2]
    Path("in.csv").write_bytes(text.replace("@", "NA").encode(encoding))
    found = re.fullmatch(re.escape(text).replace("@", r"([\d.]+)"), fill("in.csv").read_bytes().decode(encoding))
    assert_true(found.groups(), truth[gaps])


@pytest.mark.parametrize("separator", [",", " "])
def test_short_rows_are_padded_up_to_their_new_cells(fill, separator):
    text = "day a b c note\n1 1 2 4 x\n2 2 4 8\n3 3\n4 4 8 16 y\n".replace(" ", separator)
    Path("in.csv").write_text(text)
    rows = list(csv.reader(fill("in.csv", "--index=day").read_text().splitlines(), delimiter=separator))
    assert rows[3] == ["3", "3", "6", "12", "", "0", "1", "1"]


def write_netcdf(netcdf, stored, form="NETCDF4", **attributes):
    with netcdf.Dataset("in.nc", "w", format=form) as file:
        for name, size in zip(("time", "y", "x"), (None, *stored.shape[1:]), strict=True):
            file.createDimension(name, size)
        file.history = "made today"
        variable = file.createVariable("v", stored.dtype, ("time", "y", "x"), fill_value=attributes.pop("fill", None))
        variable.set_auto_maskandscale(False)
        variable.setncatts({"ancillary_variables": "spread", **attributes})
        variable[:] = stored
        file.createVariable("time", "f8", ("time",))[:] = np.arange(len(stored))
        file["time"].units = "months since 1960-01-01"
        file.createVariable("spread", "f4", variable.dimensions)[1:] = 1
        file.createVariable("qc", "i1", variable.dimensions, fill_value=-1)[1:] = 1
        file["qc"].flag_values = np.int8([0, 1])
        if form == "NETCDF4":
            file.createGroup("more").createVariable("id", "i8", fill_value=-1)[...] = 2**60 + 1


def contents(netcdf, path):
    with netcdf.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        groups = [file, *file.groups.values()]
        found = {name: (own[...], own.dtype, vars(own)) for group in groups for name, own in group.variables.items()}
        return found, (file.data_model, vars(file), file.dimensions["time"].isunlimited())


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(
    ("dtype", "marker", "attributes"),
    [
        ("f4", np.nan, {"form": "NETCDF3_CLASSIC"}),
        ("f8", 255, {"valid_range": [0.0, 50.0], "form": "NETCDF3_64BIT_DATA"}),
        ("f4", -888, {"fill": -999, "missing_value": np.float32(-888)}),
        ("i2", -32767, {"scale_factor": 0.001, "add_offset": 3.0}),
        ("i2", 12000, {"fill": 0, "scale_factor": 0.001, "valid_range": np.int16([500, 9000])}),
        ("i2", -1, {"fill": -1, "scale_factor": 0.00015, "_Unsigned": "true", "form": "NETCDF3_64BIT_OFFSET"}),
    ],
)
def test_netcdf_changes_only_at_the_gaps_and_not_on_land(fill, netcdf, dtype, marker, attributes):
    truth, gaps = sample(0, (12, 8, 6))
    is_land = np.broadcast_to(np.arange(48).reshape(8, 6) == 9, gaps.shape)
    packed = (truth - attributes.get("add_offset", 0)) / attributes.get("scale_factor", 1)
    stored = np.where(gaps | is_land, marker, packed)
    write_netcdf(netcdf, (stored if dtype[0] == "f" else stored.round().astype(int)).astype(dtype), **attributes)
    before, after = contents(netcdf, "in.nc"), contents(netcdf, fill("in.nc", model="cp"))
    filled = gaps & ~is_land
    after[0]["v"][0][filled] = before[0]["v"][0][filled]
    np.testing.assert_equal(after, before)
    with netcdf.Dataset("out.nc") as file:
        np.testing.assert_allclose(file["v"][:].filled(np.nan)[filled], truth[filled], atol=0.01)


def test_a_marker_in_a_packed_variable_is_named_by_its_value(fill, netcdf):
    truth, gaps = sample(0, (12, 8, 6))
    write_netcdf(netcdf, np.where(gaps, -9999, truth * 1000).astype("i2"), scale_factor=0.5)
    assert "pass --missing=-4999.5;" in fill("in.nc", model="cp")
    with netcdf.Dataset(fill("in.nc", "--missing=-4999.5", model="cp")) as file:
        np.testing.assert_allclose(file["v"][:], truth * 500, atol=2)
    assert Packing.of("i2", {"scale_factor": 0.1}, [99]).gaps(np.int16([99, 990])).tolist() == [False, True]


@given(
    st.sampled_from(["i1", "u1", "i2", "i4", "f4"]),
    st.sampled_from([1, 0.25, -2]),
    st.lists(st.integers(0, 127), max_size=3),
    st.sampled_from([{}, {"valid_min": 0}, {"valid_range": [0, 127]}]),
)
def test_no_fill_is_packed_into_a_gap(dtype, scale, markers, limits):
    packing = Packing.of(dtype, {"scale_factor": scale, "missing_value": markers, **limits})
    values = np.arange(-600, 600, 0.25)
    back = packing.unpack(packing.pack(values))
    assert not np.isnan(back).any()
    is_inside = (values / scale >= 0) & (values / scale <= 127)
    assert np.abs(back - values)[is_inside].max() <= abs(scale) * (len(markers) + 0.5)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_a_truncated_netcdf_file_is_refused(fill, netcdf, form):
    write_netcdf(netcdf, sample(0, (12, 8, 6))[0], form)
    Path("in.nc").write_bytes(Path("in.nc").read_bytes()[:-8])
    assert "cannot be read" in fill("in.nc", model="cp")


def files_of(store):
    return {path.relative_to(store): path.read_bytes() for path in Path(store).rglob("*") if path.is_file()}


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("version", [2, 3])
def test_zarr_changes_only_the_chunks_with_gaps(fill, version):
    truth, gaps = sample(version, (12, 8, 6))
    data = xr.Dataset({"v": (list("tyx"), np.where(gaps, np.nan, truth)), "edges": (list("te"), np.ones((12, 2)))})
    options = {"zarr_format": version, "consolidated": version == 2}
    data.to_zarr("in.zarr", encoding={"v": {"chunks": (1, 8, 6)}}, **options)
    xr.Dataset({"gain": 2}).to_zarr("in.zarr", group="more", mode="a", **options)
    before, after = files_of("in.zarr"), files_of(fill("in.zarr", model="cp"))
    assert after.keys() == before.keys()
    assert sum(after[name] != before[name] for name in before) == gaps.any(axis=(1, 2)).sum()
    filled = zarr.open_array("out.zarr/v")[...]
    np.testing.assert_array_equal(filled[~gaps], truth[~gaps])
    assert_true(filled, truth)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(("dtype", "order"), [("<f8", "C"), (">f4", "F")])
def test_npy_keeps_its_layout_and_the_markers_that_it_cannot_fill(fill, dtype, order):
    truth, gaps = sample(1, (12, 8, 6))
    gaps[5] = True
    np.save("in.npy", given := np.where(gaps, -999, truth).astype(dtype, order))
    filled = np.load(fill("in.npy", "--missing=-999", model="cp"))
    assert (filled.dtype, filled.strides) == (given.dtype, given.strides)
    gaps[5] = False
    np.testing.assert_array_equal(filled[~gaps], given[~gaps])
    assert_true(filled[gaps], truth[gaps])


@seeded
def test_npz_keeps_its_other_members(fill, seed):
    truth, gaps = sample(seed)
    np.savez_compressed("in.npz", notes=np.array([{"a": 1}]), x=np.where(gaps, np.nan, truth), z=[1j])
    before, after = members("in.npz"), members(fill("in.npz"))
    assert (list(after), after["x.npy"][1]) == (list(before), zipfile.ZIP_DEFLATED)
    assert [name for name in before if before[name] != after[name]] == ["x.npy"]
    with np.load("out.npz") as archive:
        np.testing.assert_array_equal(archive["x"][~gaps], truth[~gaps])
        assert_true(archive["x"], truth)


@seeded
def test_mat_keeps_the_bytes_of_its_other_variables(fill, seed):
    truth, gaps = sample(seed)
    others = {"z": [[1 + 2j]], "s": {"h": 5j}, "nothing": {}, "yes": np.eye(3, dtype=bool), "text": "hi"}
    scipy.io.savemat("in.mat", {"first": 1, "x": np.where(gaps, np.nan, truth), **others}, do_compression=seed % 2)
    before, after = (
        {name: own.getvalue() for name, own in varmats_from_mat(io.BytesIO(path.read_bytes()))}
        for path in (Path("in.mat"), fill("in.mat"))
    )
    assert (list(after), [name for name in before if before[name] != after[name]]) == (list(before), ["x"])
    np.testing.assert_array_equal(scipy.io.loadmat("out.mat")["x"][~gaps], truth[~gaps])
    assert_true(scipy.io.loadmat("out.mat")["x"], truth)


def test_mat_still_points_to_the_data_of_its_objects(fill):
    scipy.io.savemat("in.mat", {"x": GAPPY})
    data = bytearray(Path("in.mat").read_bytes())
    scipy.io.savemat(last := io.BytesIO(), {"objects": np.uint8([7])})
    data[116:124] = len(data).to_bytes(8, "little")
    Path("in.mat").write_bytes(data + last.getvalue()[128:])
    after = fill("in.mat", "--interval=0.9").read_bytes()
    assert after[int.from_bytes(after[116:124], "little") :] == last.getvalue()[128:]


def test_mat_files_that_are_old_complex_or_cut_short(fill):
    scipy.io.savemat("in.mat", {"x": GAPPY, "z": [[1j]]}, format="4")
    after = scipy.io.loadmat(fill("in.mat"))
    assert_true(after["x"])
    assert after["z"] == 1j
    scipy.io.savemat("in.mat", {"x": GAPPY * 1j, "y": 1})
    assert "'x' is complex" in fill("in.mat")
    Path("in.mat").write_bytes(Path("in.mat").read_bytes()[:-8])
    assert "cut short" in fill("in.mat")


@seeded
def test_parquet_keeps_its_cells_types_and_compression(fill, seed):
    truth, gaps = sample(seed)
    columns = {name: pa.array(truth[:, k], mask=gaps[:, k]) for k, name in enumerate("abcd")}
    amounts = [Decimal(f"{value:.20f}") for value in truth[:, 4]]
    columns["amount"] = pa.array(amounts, pa.decimal128(30, 20), mask=gaps[:, 4])
    columns["parent"] = pa.array(2**60 + np.arange(9), mask=gaps[:, 4])
    columns["tags"] = pa.array([[k] for k in range(9)])
    columns["at"] = pa.array(np.arange(9), pa.timestamp("ns", "Europe/Oslo"))
    pq.write_table(before := pa.table(columns, metadata={"by": "us"}), "in.parquet", compression="zstd")
    after = pq.read_table(fill("in.parquet"))
    assert after.schema.equals(pq.read_schema("in.parquet"), check_metadata=True)
    assert pq.read_metadata("out.parquet").row_group(0).column(0).compression == "ZSTD"
    for name in columns:
        assert after[name].filter(before[name].is_valid()).equals(before[name].drop_null())
    assert after["parent"].equals(before["parent"])
    assert_true(np.transpose([column.to_pylist() for column in after.columns[:5]]), truth)


def workbook(values):
    book = openpyxl.Workbook()
    for row in [["name", *"abcde"], *([f"r{k}", *row] for k, row in enumerate(values.tolist()))]:
        book.active.append([cell if cell == cell else None for cell in row])
    return book


def read_workbook(path):
    return [row[1:6] for row in openpyxl.load_workbook(path).worksheets[0].values][1:]


@seeded
def test_a_workbook_keeps_its_other_parts_and_cells(fill, seed):
    truth, gaps = sample(seed)
    book, chart = workbook(np.where(gaps, np.nan, truth)), openpyxl.chart.LineChart()
    chart.add_data(openpyxl.chart.Reference(book.active, min_col=2, min_row=2, max_row=9))
    book.active.add_chart(chart, "J2")
    book.create_sheet("notes")["A1"] = "ok"
    book.save("in.xlsx")
    part = "xl/worksheets/sheet1.xml"
    if seed:  # as other programs write it, with a prefix
        rewrite("in.xlsx", part, lambda xml: re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x="))
    before, after = members("in.xlsx"), members(fill("in.xlsx"))
    assert [name for name in before if before[name] != after[name]] == [part]
    old, new = (set(re.findall(rb"<(?:x:)?c .*?c>", parts[part][0])) for parts in (before, after))
    assert (old - new, len(new - old)) == (set(), gaps.sum())
    assert_true(read_workbook("out.xlsx"), truth)


def test_a_workbook_keeps_formulas_and_merged_cells_that_are_gaps(fill, capsys):
    book = workbook(GAPPY)
    book.active["B4"] = "=NA()"
    book.active.merge_cells("D2:E2")
    book.save("in.xlsx")
    rewrite(
        "in.xlsx",
        "xl/worksheets/sheet1.xml",
        lambda xml: re.sub(rb'"B4">(.*?</f>)<v ?(/>|></v>)', rb'"B4" t="e">\1<v>#N/A</v>', xml),
    )
    rewrite("in.xlsx", "xl/workbook.xml", lambda xml: re.sub(rb"<calcPr[^>]*>", b"", xml))
    sheet = openpyxl.load_workbook(fill("in.xlsx")).active
    assert (sheet["B4"].value, str(sheet.merged_cells), sheet["D5"].value) == ("=NA()", "D2:E2", TRUTH[3, 2])
    assert "Left 2 gaps in formulas or merged cells" in capsys.readouterr().out
    assert b'<calcPr fullCalcOnLoad="1"/>' in members("out.xlsx")["xl/workbook.xml"][0]


def test_further_columns_do_not_overwrite_a_formula_that_shows_nothing(fill):
    book = workbook(GAPPY)
    book.active["H3"] = '=""'
    book.save("in.xlsx")
    rewrite("in.xlsx", "xl/worksheets/sheet1.xml", lambda xml: xml.replace(b'"H3"', b'"H3" t="str"'))
    assert "needs the cell H3" in fill("in.xlsx", "--interval=0.9")


def test_a_typed_comma_does_not_change_the_numbers_of_a_workbook(fill):
    truth = TRUTH / 8 * 1.2
    book = workbook(np.where(GAPS, np.nan, truth))
    book.active["B3"] = "1,5"
    book.save("in.xlsx")
    assert_true(np.array(read_workbook(fill("in.xlsx")), object)[GAPS], truth[GAPS])


@seeded
@pytest.mark.parametrize("ending", ["tns", "mtx"])
def test_a_list_keeps_its_lines_and_gains_the_absent_ones(fill, seed, ending):
    truth, gaps = sample(seed)
    cells = np.random.default_rng(seed).permutation(np.argwhere(~gaps))
    lines = [f"{i + 1}  {j + 1}\t{truth[i, j]:.20f} \r\n" for i, j in cells]
    lines.insert(5, "9 5 -999\r\n")
    head = f"%%MatrixMarket matrix coordinate real general\r\n% by us\r\n9 5 {len(lines)}\r\n"
    head = head if ending == "mtx" else "# by us\r\n"
    Path(f"in.{ending}").write_bytes((head + "".join(lines)).encode())
    after = fill(f"in.{ending}", "--missing=-999").read_bytes().decode().splitlines(keepends=True)
    start = head.count("\n")
    assert "".join(after[:start]) == head.replace(f"5 {len(lines)}", "5 45")
    assert [k for k, line in enumerate(lines) if after[start + k] != line] == [5]
    rows = np.loadtxt(after[start:])
    assert_true(rows[np.lexsort(rows.T[1::-1]), 2], truth.ravel())


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize(("symmetry", "sign"), [("symmetric", 1), ("skew-symmetric", -1)])
def test_a_symmetric_matrix_stays_so(fill, symmetry, sign, is_dense):
    rng = np.random.default_rng(0)
    half = np.outer(*rng.uniform(1, 2, (2, 12)))
    truth = half + sign * half.T
    cells = np.argwhere(np.tri(12, k=min(sign, 0)).T)[:, ::-1]
    values = np.where(np.arange(len(cells)) % 5 == 3, np.nan, truth[*cells.T])
    lines = [f"{i + 1} {j + 1} {value}" for (i, j), value in zip(cells, values, strict=True) if value == value]
    head = f"coordinate real {symmetry}\n12 12 {len(lines)}"
    if is_dense:
        head, lines = f"array real {symmetry}\n12 12", list(map(str, values))
    Path("in.mtx").write_text("\n".join([f"%%MatrixMarket matrix {head}", *lines]))
    assert main(["complete", "in.mtx", "-o", "out.mtx", "--model=matrix", "--rank=2"]) == 0
    assert scipy.io.mminfo("out.mtx")[5] == symmetry
    filled = scipy.io.mmread("out.mtx", spmatrix=False)
    np.testing.assert_allclose(filled if is_dense else filled.toarray(), truth, atol=0.02)
