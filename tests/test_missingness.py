"""Gaps that depend on the value."""

import json

import numpy as np
import pandas as pd
import pytest
from planted import Case, hide
from scipy.special import expit, ndtr

import rankfill
from rankfill.api.inspection import in_words, inspection
from rankfill.containers import open_data
from rankfill.missingness.mechanism import Mechanism

FULL = hide(Case("cp", (24, 20, 16), 2).truth(), 0, noise=0.5)
DRAWS = np.random.default_rng(5).random((2, *FULL.shape))


def fill(gaps, full=FULL, **options):
    result = rankfill.complete(np.where(gaps, np.nan, full), **options)
    return result, result.filled - full


@pytest.mark.parametrize("fields", [(1, 0.3, 0, 1), (-1, 0.5, 0, 0.8), (1, -0.2, 0.7, 0.9), (-1, 2, 4, 1)])
def test_moments_and_quantiles_match_quadrature(fields):
    side, limit, blur, ceiling = mechanism = Mechanism(*np.array(fields, float))
    values, mean, deviation = np.linspace(-12, 12, 200_001), np.array(0.4), np.array(1.3)
    prior = np.exp(-(((values - mean) / deviation) ** 2) / 2)
    density = prior * (1 - ceiling * ndtr(side * (values - limit) / (blur + 1e-12))) / prior.sum()
    assert np.exp(mechanism.log_gap(mean, deviation)) == pytest.approx(density.sum(), rel=1e-3)
    centre = np.average(values, weights=density)
    spread = np.average((values - centre) ** 2, weights=density) ** 0.5
    np.testing.assert_allclose(mechanism.moments(mean, deviation), [centre, spread], atol=1e-3)
    for level in (0.05, 0.5, 0.95):
        expected = np.interp(level, density.cumsum() / density.sum(), values)
        assert mechanism.quantile(level, mean, deviation) == pytest.approx(expected, abs=0.1 if blur else 2e-3)


@pytest.mark.parametrize(
    ("gaps", "words"),
    [
        (DRAWS[0] > expit(3 * FULL), "low values are lost more often"),
        (FULL < -0.3, "values below -0.2"),
        (FULL > 0.5, "values above 0.4"),
        ((FULL < -0.3) | (DRAWS[0] < 0.2), "other causes"),
    ],
)
def test_the_bias_is_removed_and_intervals_cover_the_gaps(gaps, words):
    (result, errors), (_, ignoring) = fill(gaps), fill(gaps, missingness="ignorable", effort="quick")
    assert abs(errors[gaps].mean()) < 0.1 < 0.3 < abs(ignoring[gaps].mean())
    lower, upper = result.interval(0.9)
    assert np.mean(((lower <= FULL) & (upper >= FULL))[gaps]) == pytest.approx(0.9, abs=0.04)
    assert result.missingness == "value"
    assert 0.5 < -result.shift / ignoring[gaps].mean() < 1.2  # the quick fill is a little more biased
    assert words in str(result)
    assert result.sample(1)[0][gaps].std() == pytest.approx(FULL[gaps].std(), rel=0.15)


def test_each_variable_has_its_own_cause():
    units = 10.0 ** np.array([0, 3, -2, 1, 5, 2])
    full = hide(Case("matrix", (600, 6), 1).truth() / Case("matrix", (600, 6), 1).truth().std(axis=0), 0, noise=0.6)
    gaps = np.random.default_rng(1).random(full.shape) < 0.2
    gaps[:, 1], gaps[:, 4] = full[:, 1] < -0.4, full[:, 4] > 0.6
    result, errors = fill(gaps, full * units)
    assert np.abs((errors / units).sum(axis=0) / gaps.sum(axis=0)).max() < 0.15
    assert "lost in column 1; values above" in str(result)


def test_known_limits_are_respected_and_lift_the_floor():
    full = FULL + 0.3
    chance = DRAWS[0] < 0.1
    gaps = (full < 0) & ~chance
    result, errors = fill(gaps | chance, full, below=np.where(gaps, 0, np.nan))
    assert max(result.interval(0.999)[1][gaps].max(), result.sample(1)[0][gaps].max()) <= 0
    assert np.abs([errors[gaps].mean(), errors[chance].mean()]).max() < 0.15


def test_limits_on_both_sides_send_each_gap_to_the_nearer():
    gaps = np.abs(FULL) > 1.5
    result, errors = fill(gaps, below=-1.5, above=1.5, effort="quick")
    assert np.abs(result.filled[gaps]).min() >= 1.5
    assert np.median(np.abs(errors[gaps])) < 0.4


def test_new_slices_are_corrected_too():
    data = np.where(FULL < -0.3, np.nan, FULL)
    filled = rankfill.complete(data[:20], effort="quick").transform(data[20:])
    assert abs((filled - FULL[20:])[np.isnan(data[20:])].mean()) < 0.15


def ignorable_gaps(kind, shape, rng):
    if kind == "uniform":
        return rng.random(shape) < 0.4
    if kind == "slices":
        return rng.random(shape) < expit(sum(np.ix_(*(rng.normal(size=n) for n in shape))) - 1)
    if kind == "low rank":
        return rng.random(shape) < expit(2 * rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1])) - 1)
    starts = rng.integers(shape[0], size=shape[1])
    return (np.arange(shape[0])[:, None] - starts) % shape[0] < shape[0] // 5


@pytest.mark.filterwarnings("ignore::rankfill.ConvergenceWarning")
def test_ignorable_gaps_are_rarely_corrected():
    rng, switched = np.random.default_rng(0), 0
    for kind in 5 * ["uniform", "slices", "low rank", "outages"]:
        rows = rng.normal(size=(100, 2))
        full = (rows.cumsum(axis=0) / 5 if kind == "outages" else rows + 1) @ rng.normal(0.5, size=(2, 16))
        full += 0.5 * rng.normal(size=full.shape)
        switched += fill(ignorable_gaps(kind, full.shape, rng), full, effort="quick")[0].missingness == "value"
    assert switched <= 1


def test_on_uniform_gaps_the_test_changes_nothing():
    gaps = DRAWS[0] < 0.4
    np.testing.assert_allclose(fill(gaps)[1], fill(gaps, missingness="ignorable")[1], atol=0.05)


def test_propensities_weight_the_cells():
    """The columns that are mostly lost lie higher, which a plain mean cannot know."""
    rng = np.random.default_rng(0)
    is_rare = np.arange(40) < 20
    full = is_rare + rng.normal(0, 0.1, (60, 40))
    gaps = rng.random(full.shape) < np.where(is_rare, 0.8, 0.1)
    errors = {
        own: fill(gaps, full, missingness=own, effort="quick")[0].errors["mean"] for own in ("propensity", "ignorable")
    }
    assert errors["propensity"] < 0.8 * errors["ignorable"]


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, 2)) @ rng.uniform(0.3, 1, (2, 5)) + rng.normal(0, 0.6, (rows, 5)), rng


def test_gaps_that_another_cell_drives_are_named_and_left_alone():
    full, _ = table(400)
    frame = pd.DataFrame(full, columns=list("xyabc"))
    result = rankfill.complete(frame.assign(x=frame.x.mask(frame.y > 0.3)))
    assert result.missingness == "ignorable"
    assert "x is missing when y is high" in str(result)
    assert "missingness='value' would move" in str(result)
    seen, lost = (frame.x[(frame.y > 0.3) == is_lost].mean() for is_lost in (False, True))
    assert result.filled.x[frame.y > 0.3].mean() == pytest.approx(lost, abs=0.3 * (lost - seen))


def test_dropping_out_after_a_high_reading_is_ignorable():
    rng = np.random.default_rng(0)
    full = rng.normal(50, 8, (300, 1)) + rng.normal(0, 4, (300, 6))
    gaps = np.pad((rng.random(full.shape) < expit((full - 60) / 3)).cumsum(axis=1)[:, :-1] > 0, ((0, 0), (1, 0)))
    result, errors = fill(gaps, full)
    assert result.missingness == "ignorable"
    assert abs(errors[gaps].mean()) < 1.5


def test_a_rating_scale_is_corrected_only_when_asked():
    full, rng = table(300)
    stars = (3 + full).round().clip(1, 5)
    gaps = rng.random(stars.shape) > expit(1.5 * (stars - 2.5))
    (default, _), (asked, _) = fill(gaps, stars, effort="quick"), fill(gaps, stars, effort="quick", missingness="value")
    assert (default.missingness, default.shift) == ("ignorable", 0)
    assert asked.shift < -0.1
    assert np.nanmin(asked.filled) >= 1


def test_a_gap_in_a_plainly_high_row_is_a_failed_run():
    full = hide(np.tile(np.random.default_rng(1).normal(size=(300, 1)), 10), 0, noise=0.15)
    failed = (np.random.default_rng(2).random(full.shape) < 0.03) & (full > 0.7)
    result, errors = fill((full < -0.5) | failed, full)
    assert result.missingness == "value"
    assert np.abs(errors[failed]).max() < 0.7


def test_inspection_describes_the_gaps():
    data = np.where((DRAWS[0][:, :, :1] < 0.2) | (DRAWS[1] < 0.05), np.nan, FULL)
    data[3] = np.nan
    found = json.loads(json.dumps(inspection(open_data(data), 0)))
    assert found["gaps"] == np.isnan(data).sum()
    assert found["axes"][0]["empty"] == {"count": 1, "first": ["3"]}
    assert found["gap_shapes"]["fibres"] + found["gap_shapes"]["blocks"] == pytest.approx(0.7, abs=0.08)
    assert not found["value"]["depends"]
    assert 2 <= found["rank"]["finite"] <= found["rank"]["by_counting"] == found["observed"] // (23 + 20 + 16 - 2)
    assert "in whole fibres" in "\n".join(in_words(found))
    assert inspection(open_data(np.where(FULL < 0, np.nan, FULL).reshape(-1, 16)[:200]), 0)["value"]["depends"]
    assert len(list(in_words(inspection(open_data(FULL[0]), 0)))) == 3
