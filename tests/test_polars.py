"""The DataFrames of polars, and Arrow tables, come back as such."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from filing import GAPPY, GAPS, TRUTH, assert_true
from polars.testing import assert_frame_equal

import rankfill

DAYS = [date(2024, 1, day) for day in range(1, 9)]
WIDE = pl.DataFrame(GAPPY, list("abcde")).fill_nan(None).with_columns(day=pl.Series(DAYS))
LONG = WIDE.unpivot(index="day", variable_name="site").drop_nulls()


def exact(data, **options):
    return rankfill.complete(data, model="matrix", rank=1, **options)


def test_a_wide_frame_keeps_its_other_columns_and_its_types(tmp_path):
    others = pl.DataFrame({"parent": [None, *range(2**60, 2**60 + 7)], "tags": [[1]] * 8, "kind": ["x"] * 8})
    given = WIDE.cast({"a": pl.Int32, "b": pl.Float32}).hstack(others.cast({"kind": pl.Enum(["x", "y"])}))
    result = exact(given)
    assert result.filled.schema == given.cast({"a": pl.Float64}).schema
    assert_frame_equal(result.filled[:, 5:], given[:, 5:])
    for frame in (result.filled, result.interval()[0], result.sample(1)[0], result.transform(given)):
        assert_true(frame.select(list("abcde")))
    result.save(tmp_path / "model")
    assert_frame_equal(rankfill.load(tmp_path / "model").filled, result.filled)


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(list("abcde"))])
def test_a_long_frame_gets_its_absent_rows(kind):
    given = LONG.with_columns(town=pl.col("site") + "!").cast({"site": kind})
    result = exact(given, index=["day", "site"])
    filled = result.filled
    assert_frame_equal(filled[: len(given)], given)
    assert (filled["town"] == filled["site"].cast(pl.String) + "!").sum() == TRUTH.size
    assert_true(filled.sort("day", "town")["value"], TRUTH.ravel())
    assert_true(np.sort(result.predict(filled[len(given) :])), np.sort(TRUTH[GAPS]))


def test_an_absent_day_comes_back_as_a_date():
    filled = rankfill.complete(WIDE.filter(pl.col("day") != DAYS[3]), index="day", effort="quick").filled
    assert filled["day"].sort().to_list() == DAYS


def test_an_arrow_table_comes_back():
    filled = exact(WIDE.to_arrow()).filled
    assert filled.schema == WIDE.to_arrow().schema
    assert_true(filled["a"], TRUTH[:, 0])
