"""DataFrames come back with their labels, order and types."""

import json
import pickle
from datetime import date, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import rankfill
from rankfill.containers import broadcasting, describe, open_data, rebuild
from rankfill.containers.axes import Axis

DAYS = pd.date_range("2024-01-01", periods=12, name="day")
SITES = ["NA", "007", "Oslo", "Rome", "7"]
TRUTH = pd.DataFrame(np.outer(np.arange(1.0, 13), [1, 2, 4, 3, 5]), DAYS, pd.Index(SITES, name="site"))
WIDE = TRUTH.mask(np.arange(60).reshape(12, 5) % 7 == 3)
LONG = WIDE.melt(value_name="level", ignore_index=False).dropna().reset_index()
KEYS = {"index": ["site", "day"], "value": "level"}


def exact(data, **options):
    return rankfill.complete(data, model="matrix", rank=1, **options)


def ones(opened):
    return np.nan_to_num(opened.cells.as_array().values, nan=1.0)


def test_a_wide_frame_comes_back_in_its_own_order():
    order = np.random.default_rng(0).permutation(12)
    given = WIDE.iloc[order].assign(note="ok", id=np.arange(12) * 977 % 13)
    given.attrs["source"] = ["gauge"]
    before, result = given.copy(), exact(given)
    assert_frame_equal(given, before)
    given.iloc[0, -2] = "changed"
    assert_frame_equal(result.filled, before.fillna(TRUTH), rtol=1e-5)
    assert result.filled.attrs == {"source": ["gauge"]}
    for other in (
        *result.interval(),
        *result.sample(1),
        pickle.loads(pickle.dumps(result._container.wrap))(TRUTH.to_numpy()),
    ):
        assert_frame_equal(other.mask(before.isna()), before)


def test_axes_are_sorted_and_named():
    opened = open_data(WIDE[::-1])
    assert (opened.labels["day"][0], opened.labels["site"], opened.dated, opened.variables) == (
        "2024-01-01", SITES, (0,), 1
    )  # fmt: skip
    years = open_data(pd.DataFrame([["a", 1, 2, 3], ["b", 4, 5, 6]], columns=["name", "2001", "999", "2000"]))
    assert (years.labels, years.dated, years.variables) == (
        {"name": ["a", "b"], "column": ["999", "2000", "2001"]},
        (),
        None,
    )


def test_dtypes_are_kept_where_they_can_hold_the_fills():
    dtypes = ["Int64", "float32", "Float64", "int64[pyarrow]", object]
    given = WIDE.astype(dict(zip(SITES, dtypes, strict=True))).assign(count=np.arange(12) * 3 + 3, flag=True)
    filled = exact(given).filled
    assert list(map(str, filled.dtypes)) == [
        "Float64",
        "float32",
        "Float64",
        "double[pyarrow]",
        "float64",
        "int64",
        "bool",
    ]
    np.testing.assert_allclose(filled[SITES].to_numpy(float), TRUTH, rtol=1e-5)


def test_a_long_frame_gets_its_absent_rows():
    given = LONG.assign(serial=2**60 + np.arange(len(LONG))).astype({"site": "category"})
    filled = exact(given, **KEYS).filled
    assert_frame_equal(filled[: len(given)], given.astype({"serial": "Int64"}))
    assert filled.index.tolist() == list(range(60))
    np.testing.assert_allclose(filled.pivot(index="day", columns="site", values="level")[SITES], TRUTH, rtol=1e-5)


def test_a_series_with_levels_is_a_long_table():
    filled = exact(LONG.set_index(["site", "day"])["level"]).filled
    assert_series_equal(filled.sort_index(), TRUTH.unstack().rename("level").sort_index(), rtol=1e-5)


def test_labels_that_form_a_grid_are_axes():
    table = LONG.assign(twice=2 * LONG.level, city=LONG.site + "!", unit="mm", flag=list("abc") * 17)
    opened = open_data(table)
    assert (list(opened.labels), opened.cells.shape, opened.variables) == (["day", "site", "column"], (12, 5, 2), 2)
    assert_frame_equal(opened.wrap(ones(opened)), table)
    assert open_data(table, index=["site", "day"]).wrap(np.ones((5, 12, 2))).shape == (60, 7)


def test_a_date_and_a_time_of_day_are_one_axis():
    hours = pd.date_range("2024-01-30 20:00", periods=12, freq="4h")
    table = WIDE.assign(at=hours.strftime("%H:%M"), on=hours.strftime("%d/%m/%Y")).reset_index(drop=True)[::-1]
    opened, result = open_data(table), exact(table)
    assert (opened.labels["on"][:2], opened.dated) == (["30/01/2024 20:00", "31/01/2024 00:00"], (0,))
    np.testing.assert_equal(opened.cells.values, WIDE.to_numpy())
    for axis in (0, 1):
        assert_frame_equal(result.transform(table, axis), result.filled, rtol=1e-3)


@pytest.mark.parametrize(
    ("labels", "added"),
    [
        (["2024-01-01", "2024-01-04", "2024-01-02"], ["2024-01-03"]),
        (["30/1/2024", "31/1/2024", "2/2/2024"], ["1/2/2024"]),
        (["01/30/24", "01/31/24", "02/02/24"], ["02/01/24"]),
        (["01.11.2023", "01.12.2023", "01.02.2024"], ["01.01.2024"]),
        (["20240130", "20240131", "20240202"], ["20240201"]),
        (["Nov 2023", "Dec 2023", "Feb 2024"], ["Jan 2024"]),
        (["January 1, 2024", "January 2, 2024", "January 4, 2024"], ["January 3, 2024"]),
        (["2023-12-31", "2024-01-31", "2024-03-31"], ["2024-02-29"]),
        ([f"2024-01-01T0{hour}:00:00+01:00" for hour in (0, 1, 3)], ["2024-01-01T02:00:00+01:00"]),
        (["2024-01-04", "2024-01-05", "2024-01-08", "2024-01-10"], ["2024-01-09"]),
        (
            ["1/13/2024 9:00", "1/13/2024 10:00", "1/14/2024 9:00", "1/15/2024 10:00"],
            ["1/14/2024 10:00", "1/15/2024 9:00"],
        ),
        (["2024-01-01", "2024-01-02", "2024-07-19"], []),
        (["18.00.00", "09.00.00", "10.00.00"], []),
        ([time(3), time(1), time(4)], []),
        ([date(2024, 1, day) for day in (1, 2, 4)], ["2024-01-03"]),
        (pd.PeriodIndex(["2023Q3", "2023Q4", "2024Q2"], freq="Q"), ["2024Q1"]),
        (pd.date_range("2024-03-29", periods=5, tz="Europe/Oslo").delete(3), ["2024-04-01 00:00:00+02:00"]),
    ],
)
def test_a_regular_series_gets_its_absent_times_in_its_own_spelling(labels, added):
    axis = Axis.of("day", labels, whole=True)
    assert axis.dated
    assert [name for k, name in enumerate(axis.names) if k not in axis.codes] == added


@pytest.mark.parametrize(
    "labels", [["1.50", "2.10"], ["10-14", "15-19"], ["01/02/2024", "02/01/2024"], ["1990", "1991"]]
)
def test_labels_that_only_might_be_times_are_not(labels):
    assert not Axis.of("x", labels).dated


def test_new_data_is_aligned_by_label():
    result, new = exact(WIDE), 2 * WIDE.iloc[:3].shift(20, "D")
    assert_frame_equal(result.transform(new[SITES[::-1]]), result.transform(new)[SITES[::-1]])
    assert_frame_equal(result.transform(new[SITES[1:]]), result.transform(new.assign(NA=np.nan))[SITES[1:]])
    column = WIDE[["Rome"]].set_axis(["Bern"], axis=1)
    assert_frame_equal(result.transform(column[::-1], "site"), result.transform(column, 1)[::-1])
    with pytest.raises(ValueError, match="new has the label 'Bern' on the axis 'site'"):
        result.transform(new.assign(Bern=1.0))


def test_a_new_slice_of_a_long_table_gets_all_its_rows():
    new = pd.DataFrame({"level": [3.0, 5.0], "day": DAYS[[2, 4]], "site": "Bern"})
    filled = exact(LONG, **KEYS).transform(new, "site")
    np.testing.assert_allclose(filled.set_index("day").level[DAYS], np.arange(1, 13), rtol=1e-3)


def test_arguments_follow_the_labels():
    opened = open_data(WIDE[::-1])
    np.testing.assert_equal(broadcasting("bounds", {"Oslo": 3}, opened), [[np.nan, np.nan, 3, np.nan, np.nan]])
    for given in (TRUTH[SITES[::-1]], TRUTH[::-1].to_numpy()):
        np.testing.assert_equal(broadcasting("bounds", given, opened), TRUTH.to_numpy())
    np.testing.assert_equal(broadcasting("bounds", TRUTH.max(), opened), [TRUTH.max()])
    weighed = open_data(LONG.assign(n=np.arange(len(LONG))), "n", index=["site", "day"])
    assert (weighed.cells.count, weighed.cells.weights[0, 1]) == (len(LONG) - 1, 1)


def test_other_functions_take_frames():
    assert rankfill.determine_rank(WIDE, "matrix").rank == 1
    np.testing.assert_allclose(rankfill.fit(WIDE, "matrix", 1).to_dense(), TRUTH, rtol=1e-5)
    assert "Rome on axis site" in repr(rankfill.certify(WIDE.notna().assign(Rome=False), "matrix", 1))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (WIDE.replace(8.0, np.inf), {}, r"infinite at the cell \(2024-01-02, Oslo\)"),
        (WIDE.astype(object).replace(8.0, "n.d."), {}, "Row 2024-01-08, column 'NA': 'n.d.' is not a number"),
        (
            pd.concat([LONG, LONG[3:4]], ignore_index=True),
            KEYS,
            "Rows 3 and 51 are both for site 'NA', day '2024-01-05'",
        ),
        (LONG.replace("Oslo", None), KEYS, "Row 21 has no 'site'"),
        (LONG, {"index": ["site", "date"]}, "no column 'date' for index="),
        (LONG, {"index": ["site", "day"], "value": "day"}, "different columns"),
        (LONG[["site"]], {}, "no column of numbers"),
        (LONG[:0], KEYS, "no rows"),
        (WIDE.assign(big=2**60), {}, r"'big' holds integers beyond 2\*\*53"),
        (WIDE, {"bounds": ({"Bern": 0}, None)}, "bounds has the label 'Bern'"),
        (np.eye(3), {"index": "site"}, "name a DataFrame's columns"),
    ],
)
def test_a_bad_frame_is_explained_by_label(data, options, message):
    with pytest.raises(ValueError, match=message):
        rankfill.complete(data, **options)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (WIDE, {}),
        (
            WIDE.tz_localize("Europe/Oslo")
            .convert_dtypes()
            .assign(on=DAYS.date, at=time(1), n=pd.array([None] * 12, "string")),
            {},
        ),
        (WIDE.to_period().set_axis(pd.MultiIndex.from_product([["a"], range(5)]), axis=1), {}),
        (LONG.astype({"site": "category"}).assign(band=pd.cut(LONG.level, 3), lag=pd.Timedelta(1)), KEYS),
        (LONG.set_index(["site", "day"]).level, {}),
    ],
)
def test_a_wrap_is_stored_as_json_and_plain_arrays(data, options):
    opened = open_data(data, **options)
    description, arrays = describe(opened.wrap)
    assert not any(array.dtype.hasobject for array in arrays.values())
    again = rebuild(json.loads(json.dumps(description, allow_nan=False)), arrays)
    assert_frame_equal(pd.DataFrame(again(ones(opened))), pd.DataFrame(opened.wrap(ones(opened))))


def test_predict_takes_a_frame_as_labels():
    rows = pd.DataFrame([(u, f, u * f) for u in range(1, 6) for f in range(1, 6) if u * f != 9], columns=list("ufv"))
    result = rankfill.complete(rows, index=["u", "f"])
    np.testing.assert_allclose(result.predict(pd.DataFrame({"f": [3, 1], "u": [3, 2]})), [9, 2])
    with pytest.raises(ValueError, match="label '0'"):
        result.predict(pd.DataFrame({"u": [0], "f": [1]}))


def test_added_rows_carry_the_columns_that_are_fixed_for_their_label():
    filled = exact(LONG.assign(town=LONG.site + "!", weekday=LONG.day.dt.day_name()), **KEYS).filled
    assert filled.town.tolist() == (filled.site + "!").tolist()
    assert filled.weekday.tolist() == filled.day.dt.day_name().tolist()


@pytest.mark.parametrize("start", ["2024-03-28", "2024-10-24"])
@pytest.mark.parametrize("step", ["30min", "h", "2h", "6h", "24h", "D"])
@pytest.mark.parametrize("by_clock", [False, True])
def test_absent_times_across_a_change_of_the_clocks(start, step, by_clock):
    times = pd.date_range(start, periods=200, freq=step, tz="Europe/Berlin")
    if by_clock and step not in ("30min", "h"):
        times = pd.date_range(start, periods=200, freq=step).tz_localize(times.tz, "NaT", "NaT").dropna()
    assert Axis.of("time", times.delete([20, 74, 75, 148, 149]), whole=True).labels.equals(times)


def test_whole_numbers_may_be_times():
    times = [202406012300, 202406012330, 202406020030]
    assert Axis.of("start", times, whole=True).labels[2] == 202406020000
    assert open_data(WIDE[:3].assign(start=times)).cells.shape == (3, 5)


@pytest.mark.parametrize(
    "index",
    [
        DAYS.tz_localize("dateutil/Europe/Berlin"),
        DAYS.tz_localize(timezone(timedelta(hours=2), "CEST")),
        pd.date_range("2024", periods=12, freq=pd.DateOffset(months=1)),
        pd.bdate_range("2024-01-01", periods=12, freq="C", holidays=["2024-01-10"]),
        pd.Index(map(Decimal, range(12)), pd.ArrowDtype(pa.decimal128(5, 1))),
        pd.Index([timedelta(k) for k in range(12)], object),
    ],
)
def test_what_is_saved_loads_again(index, tmp_path):
    exact(WIDE.set_axis(index)).save(tmp_path / "model")
    loaded = rankfill.load(tmp_path / "model").filled.index
    assert list(loaded) == list(index)
    if isinstance(index, pd.DatetimeIndex):
        assert list(map(str, loaded)) == list(map(str, index))
