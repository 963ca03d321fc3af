"""The default on data that is not simply of low rank: its scale, order, intervals, draws and new slices."""

import pickle

import numpy as np
import pytest
from planted import CASES, Case, entries, hide

import rankfill


def walks(length=240, sensors=8, seed=0):
    rng = np.random.default_rng(seed)
    return np.cumsum(rng.normal(size=(length, sensors)) @ rng.normal(size=(sensors, sensors)), axis=0)


def rmse(filled, full, data):
    return np.sqrt(np.mean((filled - full)[np.isnan(data)] ** 2))


def by_interpolation(data):
    times = np.arange(len(data))
    return np.column_stack([np.interp(times, times[column == column], column[column == column]) for column in data.T])


def coverage(result, full, data, level=0.9):
    lower, upper = result.interval(level)
    return np.mean(((lower <= full) & (full <= upper))[np.isnan(data)])


@pytest.fixture(scope="module")
def series():
    full = walks(600)
    data = hide(full, 0.3)
    return full, data, rankfill.complete(data)


def test_smooth_series_beat_interpolation(series):
    full, data, result = series
    assert result.ordered == (0,)
    assert rmse(result.filled, full, data) < 0.8 * rmse(by_interpolation(data), full, data)
    assert result.expected_error < result.errors["interpolation"] < result.errors["mean"]
    assert "interpolation" in str(result)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_intervals_cover_their_level(series, level):
    full, data, result = series
    assert coverage(result, full, data, level) == pytest.approx(level, abs=0.1 * (1 - level) ** 0.5)


def test_intervals_hold_the_fill_and_close_on_observed_cells(series):
    _, data, result = series
    lower, upper = result.interval()
    assert np.all((lower <= result.filled) & (result.filled <= upper))
    np.testing.assert_array_equal(lower == upper, ~np.isnan(data))
    np.testing.assert_allclose(result.interval(0.9, [[5, 1], [9, 0]])[1], upper[[5, 9], [1, 0]])


def test_intervals_widen_in_an_outage_and_in_a_thin_row():
    data = hide(walks(), 0.1)
    data[100:130, :4] = np.nan
    width = np.ptp(rankfill.complete(data).interval(), axis=0)
    assert width[115, :4].mean() > 2 * np.median(width[:100][np.isnan(data[:100])])
    data = hide(Case("matrix", (80, 40), 3).truth(), noise=0.1)
    data[0, 2:] = np.nan
    width = np.ptp(rankfill.complete(data).interval(), axis=0)
    assert width[0, 2:].mean() > 2 * width[1:][np.isnan(data[1:])].mean()


def test_samples_vary_as_the_errors_do(series):
    full, data, result = series
    samples = np.array(result.sample(20))
    np.testing.assert_array_equal(samples.std(axis=0) > 1e-9, np.isnan(data))
    assert rmse(samples[0], result.filled, data) == pytest.approx(rmse(result.filled, full, data), rel=0.25)
    np.testing.assert_array_equal(result.sample(1)[0], samples[0])


@pytest.mark.parametrize("factor", [1e8, 1e-8])
def test_the_answer_scales_with_the_data(series, factor):
    _, data, result = series
    scaled = rankfill.complete(data * factor)
    np.testing.assert_allclose(scaled.filled / factor, result.filled, atol=1e-8)
    np.testing.assert_allclose(scaled.interval()[0] / factor, result.interval()[0], atol=1e-8)


def test_a_large_offset_hides_nothing():
    full = 1e10 + CASES["matrix"].truth()
    data = hide(full, noise=0.05)
    assert rmse(rankfill.complete(data).filled, full, data) < 0.15


def test_variables_in_unlike_units_are_all_filled_well():
    units = 10.0 ** np.array([0, 6, -3, 2, -5, 0, 4, 1, -1, 3])
    full = hide(Case("matrix", (300, 10), 2).truth(), 0, noise=0.1)
    data = hide(full, 0.2, seed=1)
    errors = rankfill.complete((data + 3) * units).filled / units - 3 - full
    assert np.sqrt((errors**2).sum(axis=0) / np.isnan(data).sum(axis=0)).max() < 0.4


def test_skewed_data_is_filled_on_a_bent_scale_and_stays_positive():
    full = np.exp(hide(Case("matrix", (150, 20), 2).truth(), 0, noise=0.1))
    data = hide(full, 0.3, seed=1)
    result = rankfill.complete(data)
    assert "on logarithms" in str(result)
    assert result.interval(0.999)[0].min() >= 0
    assert np.median(np.abs(np.log(result.filled / full))[np.isnan(data)]) < 0.12


def test_bounds_hold_for_fills_intervals_and_samples():
    data = hide(walks().clip(-5, 5), 0.3)
    result = rankfill.complete(data, bounds=(-5, np.full(8, 5)), effort="quick")
    assert np.abs([result.filled, *result.interval(0.99), *result.sample(2)]).max() == 5


@pytest.mark.parametrize(("size", "count"), [(1e9, 1), (1e3, 12), (60, 8)])
def test_gross_errors_are_kept_but_do_not_spoil_the_fills(series, size, count):
    full, data, clean = series
    cells = np.random.default_rng(0).permutation(np.argwhere(~np.isnan(data)))[:count]
    spoilt = data.copy()
    spoilt[*cells.T] += size
    result = rankfill.complete(spoilt)
    assert rmse(result.filled, full, data) < 1.1 * rmse(clean.filled, full, data)
    assert set(map(tuple, cells)) <= set(map(tuple, result.outliers))
    np.testing.assert_array_equal(result.filled[*cells.T], spoilt[*cells.T])


def test_a_marker_is_refused_unless_the_bounds_take_it_in():
    data = hide(walks(40))
    data[::5, 2] = -999
    with pytest.raises(ValueError, match="looks like a marker"):
        rankfill.complete(data)
    assert rankfill.complete(data, bounds=(-np.inf, None), effort="quick").filled[0, 2] == -999


def test_a_missing_day_is_filled_only_where_the_axis_is_ordered():
    full = walks()
    data = hide(full, 0.1)
    data[50] = np.nan
    assert np.abs(rankfill.complete(data).filled[50] - full[50]).mean() < 0.2 * full.std()
    for result in (rankfill.complete(data, ordered=()), rankfill.complete(np.random.default_rng(0).permutation(data))):
        assert result.unfilled == 8 == np.isnan(result.filled).sum()


@pytest.mark.parametrize("series", [12, 400])
@pytest.mark.parametrize("year", [20, 39])
def test_a_year_that_all_series_lack_follows_their_common_trend(series, year):
    rng = np.random.default_rng(0)
    full = np.cumsum(1 + rng.normal(size=(series, 40)), axis=1) + 20 * rng.normal(size=(series, 1))
    data = hide(full, 0.1)
    data[:, year] = np.nan
    result = rankfill.complete(data)
    assert np.sqrt(np.mean((result.filled - full)[:, year] ** 2)) < 3
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).filled, result.filled)


def test_the_expected_error_holds_for_whole_missing_days():
    rng = np.random.default_rng(0)
    full = np.cumsum(rng.normal(size=(12, 40, 24)), axis=2) + 3 * rng.normal(size=(1, 40, 24))
    data = np.where(rng.random((12, 40, 1)) < 0.3, np.nan, full)
    result = rankfill.complete(data)
    assert result.expected_error == pytest.approx(rmse(result.filled, full, data), rel=0.15)
    assert coverage(result, full, data) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("model", [None, "gaussian", "bayesian"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_new_slices_are_filled_alike_alone_and_in_a_batch(model, axis):
    full = np.moveaxis(Case("cp", (25, 10, 9), 2).truth(), 0, axis)
    old, new = np.split(hide(full, noise=0.05), [20], axis)
    result = rankfill.complete(old, model=model, effort="quick")
    batch = result.transform(new, axis)
    assert rmse(batch, np.split(full, [20], axis)[1], new) < 0.15
    np.testing.assert_array_equal(batch[~np.isnan(new)], new[~np.isnan(new)])
    np.testing.assert_allclose(result.transform(new.take(3, axis), axis), batch.take(3, axis), atol=1e-5)


def test_data_with_no_gaps_can_fill_new_rows():
    full = CASES["matrix"].truth()
    new = np.vstack([hide(full[30:]), np.full(30, np.nan)])
    filled = rankfill.complete(full[:30]).transform(new)
    np.testing.assert_allclose(filled[:-1], full[30:], atol=1e-4)
    assert np.isnan(filled[-1]).all()


def test_a_new_sensor_is_filled_along_a_long_axis():
    full = walks(401)
    filled = rankfill.complete(hide(full[:, :7], 0.2), effort="quick").transform(new := hide(full[:, 7:]), axis=1)
    assert rmse(filled, full[:, 7:], new) < 1.5 * rmse(by_interpolation(new), full[:, 7:], new)


def test_sparse_lists_get_the_bayesian_model_and_intervals():
    full = hide(Case("matrix", (700, 500), 2).truth(), 0, noise=0.5)
    data = hide(full, 0.975, seed=1)
    result = rankfill.complete(entries(data))
    assert result.errors["bayesian"] < 0.75 * result.errors["mean"]
    assert coverage(result, full, data) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (1, 0)}, "lower limit first"),
        ({"bounds": 3}, "must be a pair"),
        ({"bounds": (np.zeros(7), None)}, "must broadcast"),
        ({"ordered": 2}, "axis from 0 to 1"),
        ({"effort": "fast"}, "'full' or 'quick'"),
        ({"model": "gaussian", "rank": 2}, "its own rank"),
        ({"missingness": "mnar"}, "must be one of"),
        ({"missingness": "value", "rank": 2}, "Leave out"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        rankfill.complete(hide(CASES["matrix"].truth()), **options)
