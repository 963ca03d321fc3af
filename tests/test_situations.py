"""Ordinary situations in which the default must be about as good as the simple method, and know how good it is."""

import numpy as np
import pandas as pd
import pytest
from planted import hide
from scipy.interpolate import RBFInterpolator
from scipy.ndimage import gaussian_filter

import rankfill


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def hourly(values):
    return pd.DataFrame(values, pd.date_range("2025-03-01", periods=len(values), freq="h")).add_prefix("s")


def factor_table(rng, rows=250, columns=5, noise=0.3):
    return rng.normal(size=(rows, 2)) @ rng.uniform(0.3, 1, (2, columns)) + rng.normal(0, noise, (rows, columns))


def error(filled, full, given):
    return np.sqrt(
        np.mean(np.square(np.asarray(filled, float) - np.asarray(full, float))[np.isnan(np.asarray(given, float))])
    )


def covered(result, full, given):
    lower, upper = map(np.asarray, result.interval(0.9))
    return np.mean(((lower <= np.asarray(full)) & (np.asarray(full) <= upper))[np.isnan(np.asarray(given))])


def test_a_meters_trend_survives_an_outage(rng):
    full = hourly(9000 + rng.gamma(3, 0.4, (400, 1)).cumsum(axis=0))
    given = full.mask(np.isin(np.arange(400), range(200, 260))[:, None])
    assert error(rankfill.complete(given).filled, full, given) < 1.3 * error(given.interpolate(), full, given)


def test_a_floor_at_zero_yields_to_the_neighbours(rng):
    full = hourly((10 - np.arange(300) / 18)[:, None] + rng.normal(0, 0.2, (300, 4)))
    given = full.assign(s0=full.s0[:140])
    result = rankfill.complete(given)
    assert error(result.filled, full, given) < 0.4
    assert covered(result, full, given) > 0.75


def test_a_concentration_is_never_negative_beside_a_temperature(rng):
    cause = rng.normal(size=300)
    full = pd.DataFrame({"celsius": 5 * cause, "ozone": np.exp(cause + rng.normal(0, 0.2, 300))})
    result = rankfill.complete(full.assign(ozone=full.ozone.mask(cause < -0.8)))
    assert result.interval(0.999)[0].ozone.min() > 0


def test_sorting_by_a_column_makes_no_order(rng):
    values = factor_table(rng)
    values[:40, 0] = np.nan
    assert rankfill.complete(values[np.argsort(values[:, 0])], effort="quick").ordered == ()


def test_constant_and_calendar_columns_change_no_other_fill(rng):
    given = pd.DataFrame(hide(factor_table(rng), 0.1) * [1, 50, 1, 0.1, 3], columns=list("abcde"))
    more = given.assign(depth=7.5, hour=np.arange(250) % 48 / 2)
    more.loc[5, "depth"] = np.nan
    filled = rankfill.complete(more, effort="quick").filled
    alone = rankfill.complete(given, effort="quick").filled
    np.testing.assert_allclose(filled[given.columns] / given.std(), alone / given.std(), atol=2e-3)
    assert filled.depth[5] == 7.5


def test_one_wild_predictor_takes_no_fill_far_beyond_the_range(rng):
    values = factor_table(rng, noise=0.6)
    new = np.array([[np.nan, 80, 0, 0, 0]])
    filled = rankfill.complete(hide(values, 0.1), effort="quick").transform(new)
    assert filled[0, 0] < values[:, 0].max() + 0.15 * np.ptp(values[:, 0])


def test_rain_is_no_gross_error_and_the_wet_day_is_wide(rng):
    storms = (rng.random(900) < 0.05) * rng.exponential(10, 900)
    full = (storms[:, None] * rng.lognormal(0, 0.3, (900, 4))).round(1)
    given = hide(full, 0.2)
    result = rankfill.complete(given)
    widths, gaps = np.ptp(result.interval(0.9), axis=0), np.isnan(given) & ~np.isnan(result.filled)
    assert not len(result.outliers)
    assert np.median(widths[gaps & (full > 3)]) > 20 * np.median(widths[gaps & (full == 0)])


def test_intervals_lean_the_way_of_skewed_data_and_miss_alike_on_each_side(rng):
    full = np.exp(1.2 * factor_table(rng, 400, 6))
    given = hide(full, 0.25)
    result, gaps = rankfill.complete(given), np.isnan(given)
    (lower, upper), median = result.interval(0.8), result.quantile(0.5)
    np.testing.assert_array_equal(upper, result.quantile(0.9))
    assert np.nanmedian((upper - median)[gaps] / (median - lower)[gaps]) > 1.3
    assert (np.mean((full < lower)[gaps]), np.mean((full > upper)[gaps])) == pytest.approx((0.1, 0.1), abs=0.04)


def test_each_variable_has_its_expected_error_in_its_own_units(rng):
    full = pd.DataFrame(factor_table(rng, 500, 4) * [1, 1e3, 1e-2, 30], columns=list("abcd"))
    given = full.mask(rng.random(full.shape) < 0.2)
    result = rankfill.complete(given)
    assert result.expected_errors == pytest.approx((result.filled - full)[given.isna()].std().to_dict(), rel=0.3)


def test_the_seed_and_the_naming_of_defaults_hardly_matter(rng):
    full = rng.normal(size=(200, 4)).cumsum(axis=0)
    given = hide(full, 0.1)
    given[80:120, 0] = np.nan
    result = rankfill.complete(given)
    np.testing.assert_array_equal(
        rankfill.complete(given, ordered=result.ordered, missingness="ignorable").filled, result.filled
    )
    assert error(rankfill.complete(given, seed=5).filled, result.filled, given) < 0.6 * error(
        result.filled, full, given
    )


@pytest.mark.parametrize("options", [{}, {"model": "bayesian"}, {"rank": 1}])
def test_a_named_order_is_honoured(options, rng):
    full = np.sin(np.arange(120)[:, None] / 8 + rng.uniform(0, 6, 5))
    given = full.copy()
    given[[30, 31, 70]] = np.nan
    assert error(rankfill.complete(given, ordered=0, effort="quick", **options).filled, full, given) < 0.05


def test_uneven_times_keep_their_spacing(rng):
    steps = np.where(rng.random(300) < 0.3, 50, 0.2)
    times = pd.Timestamp("2025") + pd.to_timedelta(steps.cumsum(), "h")
    full = pd.DataFrame((np.sqrt(steps)[:, None] * rng.normal(size=(300, 2))).cumsum(axis=0), times, list("ab"))
    given = full.mask(rng.random(full.shape) < 0.15)
    assert error(rankfill.complete(given).filled, full, given) < 0.8 * error(
        given.interpolate(limit_direction="both"), full, given
    )


def test_patients_who_share_their_times_each_have_their_own_series(rng):
    levels = rng.normal(100, 30, 8) + rng.normal(size=(40, 8)).cumsum(axis=0)
    times = pd.Timestamp("2025") + pd.to_timedelta(rng.integers(5, 40, (40, 8)).cumsum(axis=0).ravel(), "min")
    full = pd.DataFrame({"patient": np.tile(list("ABCDEFGH"), 40), "time": times, "level": levels.ravel()})
    given = full.assign(level=full.level.mask(rng.random(320) < 0.2))
    assert error(rankfill.complete(given).filled.level, full.level, given.level) < 1.2


@pytest.mark.parametrize("density", [0.03, 0.1])
def test_a_smooth_field_is_smooth_at_any_density(density, rng):
    full = gaussian_filter(rng.normal(size=(60, 60)), 6)
    given = hide(full, 1 - density)
    seen = ~np.isnan(given)
    spline = RBFInterpolator(np.argwhere(seen), full[seen])(np.argwhere(np.ones(full.shape))).reshape(full.shape)
    assert error(rankfill.complete(given, ordered=(0, 1)).filled, full, given) < 1.2 * error(spline, full, given)


def test_a_lone_series_finds_its_season(rng):
    full = np.tile(rng.normal(0, 3, 17), 15) + np.arange(255) / 20 + rng.normal(0, 0.2, 255)
    given = hide(full, 0.15)
    result = rankfill.complete(given)
    assert result.filled.shape == (255,)
    assert error(result.filled, full, given) < 0.5
    assert "season of 17 steps" in str(result)


@pytest.mark.parametrize("max_gap", [3, "3h", pd.Timedelta(minutes=200)])
def test_longer_gaps_are_left_empty(max_gap, rng):
    given = hourly(rng.normal(size=(100, 1)).cumsum(axis=0)).s0.mask(np.isin(np.arange(100), [5, 6, 7, 40, 41, 42, 43]))
    result = rankfill.complete(given, max_gap=max_gap, effort="quick")
    assert np.flatnonzero(result.filled.isna()).tolist() == [40, 41, 42, 43]
    assert result.unfilled == 4


def test_a_station_with_no_readings_is_filled_from_its_place(rng):
    lattice = np.argwhere(np.ones((4, 4))) / 3 + rng.normal(0, 0.03, (16, 2))
    places = pd.DataFrame(lattice, [f"s{k}" for k in range(16)], ["east", "north"])
    full = hourly(
        rng.normal(size=(100, 3)).cumsum(axis=0) @ np.vstack([np.ones(16), 2 * places.T])
        + rng.normal(0, 0.1, (100, 16))
    )
    given = full.assign(s5=np.nan, s9=np.nan)
    result = rankfill.complete(given, covariates={1: places[::-1]})
    assert error(result.filled, full, given) < 0.6 * error(np.tile(given.mean(axis=1), (16, 1)).T, full, given)
    assert rankfill.complete(given, effort="quick").unfilled == 200


def test_the_next_period_uses_its_neighbours_and_the_end_of_the_last(rng):
    full = hourly(rng.normal(size=(400, 3)).cumsum(axis=0))
    given = full.mask(rng.random(full.shape) < 0.1)
    given.iloc[300:303] = np.nan
    later = rankfill.complete(given[:300]).extend(given[300:])
    assert later.filled.index.equals(full.index[300:])
    assert error(later.filled, full[300:], given[300:]) < 1.2 * error(
        given.interpolate()[300:], full[300:], given[300:]
    )
    assert later.expected_error == pytest.approx(error(later.filled, full[300:], given[300:]), rel=0.4)


def test_the_second_stage_learns_what_a_linear_model_cannot(rng, tmp_path, monkeypatch):
    """Levels that jump, under rare spikes: the median of the neighbours beats any weighted mean."""
    levels = (rng.normal(size=(3000, 4)) * (rng.random((3000, 4)) < 0.03)).cumsum(axis=0)
    full = hourly(
        levels + rng.normal(0, 0.02, levels.shape) + rng.standard_t(3, levels.shape) * (rng.random(levels.shape) < 0.1)
    )
    given = full.mask(rng.random(full.shape) < 0.1)
    result = rankfill.complete(given)
    result.save(tmp_path / "model")
    pd.testing.assert_frame_equal(rankfill.load(tmp_path / "model").filled, result.filled)
    assert np.isfinite(result.transform(given[:200])).all(axis=None)
    monkeypatch.setattr("rankfill.selection.second_stage._LEAST_CELLS", np.inf)
    staged, plain = ((own.quantile(0.5) - full).abs().to_numpy().sum() for own in (result, rankfill.complete(given)))
    assert staged < 0.9 * plain
