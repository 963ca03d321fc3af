"""DataArrays and Datasets come back with their coordinates, order and attributes."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rankfill
from rankfill.containers import broadcasting, describe, open_data, rebuild

COORDS = {"time": pd.date_range("2024-01-01", periods=8)[::-1], "site": list("abcde"), "depth": [30, 10, 20]}
TRUTH = xr.DataArray(np.einsum("i,j,k", np.arange(1, 9), [1, 3, 2, 5, 4], [1, 2, 3.0]), COORDS, name="heat")
GAPPY = TRUTH.where(np.arange(120).reshape(8, 5, 3) % 7 != 3).assign_attrs(units="K", range=np.array([0, 1]))
GAPPY = GAPPY.assign_coords(height=("site", np.arange(5.0), {"units": "m"}))
BOTH = xr.Dataset(
    {"name": ("site", list("vwxyz")), "heat": GAPPY, "salt": (2 * GAPPY.T).astype("f4"), "crs": 0}, attrs={"by": "us"}
)


def exact(data, **options):
    return rankfill.complete(data, model="cp", rank=1, **options)


def test_a_data_array_comes_back():
    filled = exact(GAPPY).filled
    xr.testing.assert_identical(filled.where(GAPPY.notnull()).assign_attrs(filled.attrs), GAPPY)
    np.testing.assert_allclose(filled, TRUTH, rtol=1e-5)
    opened = open_data(GAPPY)
    assert (opened.dated, opened.labels["time"][0], opened.labels["depth"]) == ((0,), "2024-01-01", ["10", "20", "30"])


def test_the_variables_of_a_dataset_are_filled_together():
    result = exact(BOTH)
    assert (result.shape, list(result.filled), result.filled.salt.dtype) == ((8, 5, 3, 2), list(BOTH), "f4")
    xr.testing.assert_identical(result.filled.drop_vars(["heat", "salt"]), BOTH.drop_vars(["heat", "salt"]))
    np.testing.assert_allclose(result.filled.salt, 2 * TRUTH.T, rtol=1e-4)
    xr.testing.assert_identical(exact(BOTH, value="heat").filled.salt, BOTH.salt)


def test_new_data_is_aligned_by_label():
    result, new = exact(GAPPY), GAPPY[:2]
    shuffled = {"site": list("ecab"), "depth": [10, 20, 30]}
    expected = result.transform(new.where(new.site != "d"), "time").sel(shuffled).T
    xr.testing.assert_allclose(result.transform(new.sel(shuffled).T, "time"), expected)
    assert exact(BOTH).transform(BOTH[["salt"]].isel(time=[0])).salt.notnull().all()
    with pytest.raises(ValueError, match="the label 'z' on the axis 'site'"):
        result.transform(new.assign_coords(site=list("abcdz")))
    with pytest.raises(ValueError, match="must have the dimensions"):
        result.transform(new.rename(site="place"))


def test_arguments_follow_the_labels():
    by_depth = broadcasting("bounds", xr.DataArray([2, 1, 3], {"depth": [20, 10, 30]}), open_data(GAPPY))
    assert by_depth[0, 0].tolist() == [1, 2, 3]
    np.testing.assert_equal(broadcasting("bounds", {"salt": 1}, open_data(BOTH)).ravel(), [np.nan, 1])


def test_errors_name_cells_by_label():
    with pytest.raises(ValueError, match=r"infinite at the cell \(2024-01-01, d, 20\)"):
        rankfill.fit(TRUTH.where(TRUTH < 120, np.inf), "cp", 1)


@pytest.mark.parametrize(
    "data",
    [
        GAPPY,
        BOTH,
        xr.DataArray(np.eye(3)),
        GAPPY.stack(place=["site", "depth"]),
        GAPPY.assign_coords(time=xr.date_range("2024-01-01", periods=8, calendar="noleap", use_cftime=True)),
    ],
)
def test_a_wrap_is_stored_as_json_and_plain_arrays(data):
    opened = open_data(data)
    description, arrays = describe(opened.wrap)
    again = rebuild(json.loads(json.dumps(description, allow_nan=False)), arrays)
    xr.testing.assert_identical(again(opened.cells.values), data)


def test_a_valid_range_is_unpacked_with_its_variable():
    packed = GAPPY.assign_attrs(valid_range=np.int16([0, 2000]))
    packed.encoding = {"dtype": "i2", "scale_factor": 0.1, "add_offset": -50}
    np.testing.assert_allclose(exact(packed).filled.valid_range, [-50, 150], atol=0.1)


def test_flags_and_the_corners_of_cells_are_no_measurements():
    corners = (("site", "depth", "corner"), np.ones((5, 3, 40)))
    data = BOTH.assign(qc=GAPPY.assign_attrs(flag_values=[1, 2]), corners=corners)
    data["depth"].attrs["bounds"] = "corners"
    assert open_data(data).recipe["values"] == ["heat", "salt"]
