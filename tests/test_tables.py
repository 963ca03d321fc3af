"""Kinds of variable, text columns, and multiple imputation."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import rankfill
from rankfill.api.pooling import pooled
from rankfill.cli import main
from rankfill.sklearn import LowRankImputer


def people(count=300, seed=0):
    rng = np.random.default_rng(seed)
    town, trait = rng.integers(3, size=count), rng.normal(size=count)
    full = pd.DataFrame({"town": pd.Categorical.from_codes(town, ["Ash", "Birch", "Cedar"])})
    full["rent"] = np.array([500, 1400, 900])[town] + rng.normal(0, 30, count)
    full["mood"] = (3 + trait + 0.4 * rng.normal(size=count)).round().clip(1, 5)
    full["visits"] = 1.0 * rng.poisson(np.exp(2 + 0.5 * trait))
    full["smokes"] = pd.array(trait + 0.3 * rng.normal(size=count) > 0, "boolean")
    full["note"] = np.where(town == 1, "tenant", "owner")
    return full, full.mask(rng.random(full.shape) < 0.15)


FULL, GIVEN = people()


@pytest.fixture(scope="module")
def result():
    return rankfill.complete(GIVEN)


def test_kinds_are_found(result):
    assert result.kinds == {"rent": "real", "mood": "ordinal", "visits": "count"} | dict.fromkeys(
        ["town", "smokes", "note"], "category"
    )
    assert result.shape == (300, 3)


def test_text_informs_the_numbers(result):
    told = GIVEN.rent.isna() & GIVEN.town.notna()
    assert (result.filled.rent - FULL.rent)[told].std() < 45


def test_categories_and_booleans_are_filled_in_their_own_dtype(result):
    pd.testing.assert_series_equal(result.filled.dtypes, GIVEN.dtypes)
    pd.testing.assert_frame_equal(result.filled.mask(GIVEN.isna()), GIVEN)
    for name in ("town", "smokes"):
        assert (result.filled[name] == FULL[name])[GIVEN[name].isna()].mean() > 0.7  # chance is 0.5 or less
    chances = result.probabilities("town")
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert (chances.idxmax(axis=1) == result.filled.town).all()


def test_blanks_in_plain_text_are_filled_only_when_named(result):
    assert result.filled.note.isna().equals(GIVEN.note.isna())
    assert "kinds={'note': 'category'}" in str(result)
    named = rankfill.complete(GIVEN, kinds={"note": "category"}, effort="quick").filled.note
    assert (named == FULL.note).mean() > 0.98


def test_names_and_free_text_change_nothing():
    more = GIVEN.assign(remark=[f"words {k}" for k in np.random.default_rng(0).integers(250, size=300)])
    filled, plain = (rankfill.complete(own, effort="quick").filled for own in (more, GIVEN))
    pd.testing.assert_frame_equal(filled[plain.columns], plain)


def test_draws_and_quantiles_could_have_been_recorded(result):
    drawn = pd.concat([*result.sample(3), result.quantile(0.01), result.quantile(0.5)])
    assert drawn.mood.isin(range(1, 6)).all()
    assert drawn.visits.isin(range(200)).all()
    assert drawn.town.notna().all()
    assert result.filled.mood.between(1, 5).all()
    assert not result.filled.mood.isin(range(1, 6)).all()


def test_new_rows_get_their_words_too(result):
    full, given = people(60, seed=1)
    filled = result.transform(given[given.columns[::-1]])
    assert (filled.town == full.town).mean() > 0.93
    assert (filled.rent - full.rent)[given.town.notna()].abs().max() < 150


def test_an_angle_goes_the_short_way_round():
    angles = np.random.default_rng(0).normal(0, 6, 200).cumsum() / 3 % 360
    given = pd.DataFrame(
        {"wind": np.where(np.arange(200) % 5 == 2, np.nan, angles)}, pd.date_range("2025", periods=200)
    )
    filled = rankfill.complete(given, kinds={"wind": "angle"}).filled.wind
    assert np.abs((filled - angles + 180) % 360 - 180).max() < 6
    assert filled.between(0, 360).all()


def test_a_mixture_sees_a_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 500)
    full = np.column_stack([x, x**2, np.sin(2 * x)]) + rng.normal(0, 0.05, (500, 3))
    given = np.where((rng.random((500, 1)) < 0.2) & [False, True, False], np.nan, full)
    curved, straight = (np.nanstd(rankfill.complete(given, model=own).filled - full) for own in (None, "gaussian"))
    assert curved < 0.25 * straight


def test_rubins_rules_on_a_worked_example():
    """Estimates 1, 2 and 3 with variances 0.5: W = 0.5, B = 1, T = 11 / 6, and df = 2 / (8 / 11)^2."""
    found = pooled([(1.0, 0.5), (2.0, 0.5), (3.0, 0.5)], 0.95)
    assert (found.estimate, found.std_error**2, found.df) == pytest.approx((2, 11 / 6, 121 / 32))
    assert found.upper - 2 == pytest.approx(2.841 * (11 / 6) ** 0.5, rel=1e-3)
    fits = [SimpleNamespace(params=pd.Series({"x": own}), bse=[0.5**0.5], df_resid=10, use_t=True) for own in (1, 2, 3)]
    assert pooled(fits, 0.95).df["x"] == pytest.approx(1 / (32 / 121 + 1 / (11 / 13 * 10 * 3 / 11)))


def test_a_quantity_of_the_data_is_pooled_with_its_labels(result):
    found = result.pool(lambda data: data.groupby("town").rent.mean(), n=10, level=0.999)
    truth = FULL.groupby("town").rent.mean()
    assert ((found.lower < truth) & (truth < found.upper) & (found.std_error < 30)).all()
    assert "Birch" in str(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": {"rent": "money"}}, "A kind must be one of"),
        ({"kinds": {"age": "count"}}, "no variable"),
        ({"kinds": {"rent": "angle"}, "rank": 1}, "more than a plain model"),
        ({"covariates": {0: np.ones((7, 2))}}, "a row for each of the 300"),
        ({"max_gap": "soon"}, "number of steps, or a duration"),
        ({"max_gap": 2}, "needs an ordered axis"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        rankfill.complete(GIVEN, effort="quick", **options)


def test_the_imputer_takes_mixed_frames_and_adds_indicators():
    imputer = LowRankImputer(effort="quick", add_indicator=True).fit(GIVEN)
    full, given = people(60, seed=1)
    filled = imputer.transform(given)
    assert list(filled) == list(imputer.get_feature_names_out())
    assert filled.notna().all(axis=None)
    assert (filled.missingindicator_rent == given.rent.isna()).all()
    assert (filled.town == full.town).mean() > 0.9


def test_the_command_line_writes_medians_draws_and_a_model_with_no_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    GIVEN.to_csv("in.csv", index=False)
    options = "--median --draws 2 --save model --kind rent=count --effort quick"
    assert main(f"complete in.csv -o out.csv {options}".split()) == 0
    medians, first, second = (pd.read_csv(f"out{end}.csv") for end in ("", "_draw1", "_draw2"))
    assert medians.mood.isin(range(1, 6)).all()
    assert (medians.rent[GIVEN.rent.isna()] % 1 == 0).all()
    assert (medians.rent - FULL.rent)[GIVEN.town.notna()].std() < 30
    assert (first.visits != second.visits).any()
    with pytest.raises(ValueError, match="--save-data"):
        _ = rankfill.load("model").filled
    assert main(["apply", "model", "in.csv", "-o", "again.csv", "--interval", "0.8"]) == 0
    again = pd.read_csv("again.csv")
    assert (again.rent - FULL.rent)[GIVEN.town.notna()].std() < 30
    assert (again.rent_upper > again.rent_lower).equals(GIVEN.rent.isna())


def test_the_command_line_takes_covariates_and_a_longest_gap(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    places = pd.DataFrame({"name": list("abcdefgh"), "east": np.arange(8) + 0.5})
    log = pd.DataFrame(rng.normal(size=(40, 1)).cumsum(axis=0) + places.east.to_numpy(), columns=places.name).round(2)
    log.insert(0, "time", pd.date_range("2025", periods=40, freq="h"))
    log.assign(d=np.nan).to_csv("log.csv", index=False)
    places[::-1].to_csv("places.csv", index=False)
    assert main(["complete", "log.csv", "-o", "out.csv", "--covariates", "column=places.csv"]) == 0
    assert (pd.read_csv("out.csv").d - log.d).abs().max() < 0.5
    log.assign(d=log.d.mask(log.index.isin([3, 20, 21, 22]))).to_csv("log.csv", index=False)
    assert main(["complete", "log.csv", "-o", "out.csv", "--max-gap", "2h", "--effort", "quick"]) == 0
    assert pd.read_csv("out.csv").d.isna().sum() == 3
