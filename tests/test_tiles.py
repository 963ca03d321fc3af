"""Lazy grids that the ordinary pipeline fills tile by tile."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from lazily import everything_is_large  # noqa: F401
from planted import Case, hide, relative
from scipy.signal import lfilter

import rankfill
from rankfill.containers import lazy
from rankfill.files import lazy as files
from rankfill.files.lazy import complete_streaming
from rankfill.tiling import conditioner, pipeline, sample, tiles

ROWS, TILE = 6000, 1000
BORDERS = np.arange(TILE, ROWS, TILE)


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "TILE", 4 * TILE)
    monkeypatch.setattr(sample, "SAMPLE", 4 * 1600)


def log(seed=0):
    """Four sensors that drift, partly together, and the same with a tenth of the readings lost."""
    rng = np.random.default_rng(seed)
    drift = lfilter([1], [1, -0.995], 0.1 * rng.standard_normal((ROWS, 5)), axis=0)
    truth = 20 + drift[:, :1] + drift[:, 1:]
    return truth, np.where(rng.random(truth.shape) < 0.1, np.nan, truth)


def chunked(data):
    return da.from_array(data, (700, 3))


def dated(data):
    labels = {"time": pd.date_range("2020", periods=ROWS, freq="h"), "sensor": list("abcd")}
    return xr.DataArray(data, labels, name="heat").chunk(time=700)


def rmse(filled, truth, where):
    return np.sqrt(np.mean((np.asarray(filled) - truth)[where] ** 2))


def lines(data):
    return pd.DataFrame(data).interpolate(limit_direction="both").to_numpy()


def test_a_long_log_is_filled_better_than_by_interpolation_and_with_honest_intervals():
    truth, data = log()
    gaps = np.isnan(data)
    result = rankfill.complete(chunked(data.astype("f4")))
    assert isinstance(result, rankfill.Completion)
    assert result.filled.chunks == chunked(data).chunks
    arrays = da.compute(result.filled, *result.interval(0.8), result.quantile(0.9), *result.sample(2))
    filled, lower, upper, high, draw, other = arrays
    for array in arrays:
        assert array.dtype == np.float32
        np.testing.assert_array_equal(array[~gaps], data.astype("f4")[~gaps])
    error = rmse(filled, truth, gaps)
    assert error < 0.92 * rmse(lines(data), truth, gaps)
    assert result.expected_error == pytest.approx(error, rel=0.2)
    assert 0.72 < np.mean(((lower <= truth) & (truth <= upper))[gaps]) < 0.88
    np.testing.assert_allclose(high, upper)
    assert rmse(draw, other, gaps) == pytest.approx(2**0.5 * error, rel=0.25)
    cells = np.random.default_rng(0).permutation(np.argwhere(gaps))[:200]
    np.testing.assert_allclose(result.predict(cells), filled[*cells.T], rtol=1e-6)
    np.testing.assert_allclose(result.interval(0.8, cells)[0], lower[*cells.T], rtol=1e-6)
    assert f"Filled {gaps.sum():,} of {gaps.sum():,} gaps" in repr(result)
    assert (result.ordered, result.unfilled, result.fit) == ((0,), 0, None)


@pytest.mark.parametrize("half", [3, 200])
def test_no_seam_shows_in_outages_across_borders(half):
    """The longer ones reach beyond the usual margin."""
    _, data = log()
    for k, border in enumerate(BORDERS):
        data[border - half : border + half, k % 4] = np.nan
    filled = rankfill.complete(chunked(data)).filled.compute()
    steps = np.abs(np.diff(filled, axis=0))
    assert np.max(steps[BORDERS - 1, np.arange(len(BORDERS)) % 4]) < 0.35  # the readings' own steps average 0.11


@pytest.mark.parametrize("lost", [np.s_[900:4100, 1], np.s_[900:4100], np.s_[2900:3100]])
def test_an_outage_that_the_sample_cannot_hold_gets_wide_intervals(lost):
    truth, data = log()
    data[lost] = np.nan
    result = rankfill.complete(chunked(data), ordered=0)
    filled, lower, upper = da.compute(result.filled, *result.interval(0.9))
    assert np.isfinite(filled).all()
    assert np.mean(((lower <= truth) & (truth <= upper))[lost]) > 0.7


def test_the_sample_keeps_the_phase_of_a_season():
    rng = np.random.default_rng(0)
    truth = np.tile(rng.normal(size=(24, 4)), (ROWS // 24, 1)) + 0.1 * rng.normal(size=(ROWS, 4))
    data = truth.copy()
    data[np.repeat(rng.random(ROWS // 5) < 0.1, 5)] = np.nan
    result = rankfill.complete(dated(data))
    assert "season of 24" in repr(result)
    assert rmse(result.filled, truth, np.isnan(data)) < 0.11  # the noise is 0.1


def test_a_sensor_that_is_seen_briefly_and_a_late_frost_get_into_the_sample():
    truth, data = log()
    data[:10, 0] = data[60:, 0] = np.nan
    data[-60:, 1] -= np.linspace(0, 30, 60)
    data[-5, 1] = np.nan
    filled = rankfill.complete(chunked(data)).filled.compute()
    assert np.isfinite(filled).all()
    assert filled[-5, 1] == pytest.approx(truth[-5, 1] - 28, abs=2)


def test_max_gap_and_bounds_hold_across_tiles():
    _, data = log()
    data[1990:2010, 0] = data[:, 3] = np.nan
    data[[1989, 2010], 0] = 20
    result = rankfill.complete(dated(data), max_gap="12h", bounds=(19.5, 20.5))
    filled = result.filled.to_numpy()
    assert result.filled.dims == ("time", "sensor")
    assert np.isnan(filled[1990:2010, 0]).all()
    assert np.isnan(filled).sum() == result.unfilled == 20 + ROWS
    assert (np.nanmin(filled[np.isnan(data)]), np.nanmax(filled[np.isnan(data)])) == (19.5, 20.5)
    assert "20 cells in gaps that are longer than max_gap" in repr(result)
    assert "sensor d" in repr(result)


def test_kinds_hold_in_a_table_with_no_order():
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=ROWS)
    truth = np.c_[rng.normal(np.array([[0, 5, 0], [5, 0, 0], [0, 0, 5]])[group]), np.array([7, 1, 4])[group]]
    data = hide(truth, 0.1)
    data[4321] = np.nan
    result = rankfill.complete(chunked(data), kinds={3: "category"})
    filled, gaps = result.filled.compute(), np.isnan(data[:, 3])
    assert np.mean(filled[gaps, 3] == truth[gaps, 3]) > 0.9
    assert 4321 in result.empty_slices[0]
    assert np.isnan(filled).sum() == result.unfilled == 4 * len(result.empty_slices[0])


def test_the_long_axis_may_be_the_last():
    truth, data = log()
    result = rankfill.complete(da.from_array(data.T, (4, 900)))
    assert rmse(result.filled.T, truth, np.isnan(data)) < 0.92 * rmse(lines(data), truth, np.isnan(data))
    with pytest.raises(ValueError, match="Pass axis=1"):
        result.extend(data.T[:2])


def test_new_slices_follow_the_end_of_the_data(tmp_path):
    _, data = log()
    data[-30:] = 16 + np.arange(4) + 0.1 * np.random.default_rng(0).normal(size=(30, 4))
    result = rankfill.complete(chunked(data))
    result.save_model(tmp_path / "log.rankfill")
    for model in (result, rankfill.load(tmp_path / "log.rankfill")):
        np.testing.assert_allclose(model.transform(np.full(4, np.nan)), data[-1], atol=0.6)
    for member in (result.save, result.report, result.probabilities):
        with pytest.raises(ValueError, match=r"in memory|too large"):
            member(tmp_path / "no")


def test_data_of_exact_low_rank_is_swept_unless_an_option_needs_tiles():
    truth = Case("matrix", (ROWS, 8), 2).truth()
    data = da.from_array(hide(truth, 0.1), (700, 8))
    result = rankfill.complete(data)
    assert result.fit.shape == truth.shape
    assert relative(result.filled.compute(), truth) < 1e-3
    assert rankfill.complete(data, model="gaussian").model == "gaussian"


def test_an_option_that_only_tiles_honour_is_refused_with_the_reason(monkeypatch):
    data = log()[1]
    shuffled = dated(data).assign_coords(time=np.random.default_rng(0).permutation(ROWS))
    for given, options, words in [
        (chunked(data), {"rank": 2}, "one of them is asked for"),
        (chunked(data), {"weights": np.ones(4)}, "weights"),
        (chunked(data), {"bounds": (np.arange(ROWS)[:, None], None)}, "vary along"),
        (shuffled, {}, "not sorted"),
    ]:
        with pytest.raises(ValueError, match=f"max_gap= needs the data in memory.*{words}"):
            rankfill.complete(given, max_gap=3, **options)
    monkeypatch.setattr(pipeline, "LARGEST_SLICE", 3)
    with pytest.raises(ValueError, match=r"ordered= needs the data in memory.*more than 3 cells"):
        rankfill.complete(chunked(data), ordered=0)


def test_a_file_streams_with_intervals_and_each_tile_is_conditioned_once(tmp_path, monkeypatch):
    truth, data = log()
    np.save(tmp_path / "in.npy", data)
    calls, filling = [], conditioner.Conditioner.filling
    monkeypatch.setattr(conditioner.Conditioner, "filling", lambda *given: calls.append(1) or filling(*given))
    complete_streaming(rankfill.complete, tmp_path / "in.npy", tmp_path / "out.npy", interval=0.8, median=True)
    median, lower, upper = (np.load(tmp_path / f"out{ending}.npy") for ending in ("", "_lower", "_upper"))
    gaps = np.isnan(data)
    assert ((lower < median) & (median < upper))[gaps].all()
    assert 0.72 < np.mean(((lower <= truth) & (truth <= upper))[gaps]) < 0.88
    assert len(calls) == ROWS // TILE


def test_a_file_is_read_only_a_little_ahead_of_the_writing(tmp_path, monkeypatch):
    """Each sensor is a row, so chunks in the file's own order would cross every tile."""
    monkeypatch.setattr(lazy, "CHUNK", 4 * 512)
    monkeypatch.setattr(tiles, "TILE", 4 * 256)
    np.save(tmp_path / "in.npy", np.ascontiguousarray(np.vstack([log(0)[1], log(1)[1]]).T))
    read, waiting = [], []

    def complete(*arguments, **options):
        result = rankfill.complete(*arguments, **options)
        read.clear()
        return result

    def read_box(path, packing, block_info=None, original=files._read_box):
        block = original(path, packing, block_info)
        read.append(block.size)
        return block

    def patch_box(*arguments, original=files._patch_box):
        waiting.append(sum(read))
        read.clear()
        original(*arguments)

    monkeypatch.setattr(files, "_read_box", read_box)
    monkeypatch.setattr(files, "_patch_box", patch_box)
    with dask.config.set(num_workers=1):
        complete_streaming(complete, tmp_path / "in.npy", tmp_path / "out.npy")
    assert np.isfinite(np.load(tmp_path / "out.npy")).all()
    assert max(waiting) <= 4 * lazy.CHUNK
