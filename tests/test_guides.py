"""The guides' code runs as it is printed, and does what they say."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rankfill
from rankfill.cli import main

GUIDES = Path(__file__).parents[1] / "docs" / "guides"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    program, *arguments = shlex.split(command)
    assert program == "rankfill"
    assert main(arguments) == 0


def follow(guide):
    """The names that its Python blocks leave."""
    names = {}
    text = (GUIDES / f"{guide}.md").read_text(encoding="utf-8")
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(code, guide, "exec"), names)
        else:
            for command in code.splitlines():
                run(command)
    return names


def rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def test_sensors():
    names = follow("sensors")
    truth, readings = names["truth"], names["readings"]
    gaps = readings.isna().to_numpy()
    written = pd.read_csv("filled.csv", index_col="time", parse_dates=True).sort_index()
    assert written.index.equals(truth.index)
    assert (written["lab_filled"] == readings["lab"].isna()).all()
    interpolated = rmse((readings.interpolate(limit_direction="both") - truth).to_numpy()[gaps])
    for filled in (written[truth.columns], names["filled"]):
        errors = (filled - truth).to_numpy()
        assert not errors[~gaps].any()
        assert rmse(errors[gaps]) < interpolated / 2
    assert 0.8 < ((names["lower"] <= truth) & (truth <= names["upper"])).to_numpy()[gaps].mean() < 0.99
    assert names["width"]["2026-03-10 03:00"] > 1.5 * names["width"]["2026-03-05 12:00"]
    assert "<html" in Path("log.html").read_text(encoding="utf-8")


def test_assay():
    names = follow("assay")
    truth, filled = names["truth"], names["filled"]
    low = names["undetected"].to_numpy()
    fills = filled.to_numpy()[low]
    assert ((fills > 0) & (fills < 0.5)).all()
    assert rmse(fills - truth.to_numpy()[low]) < 0.7 * rmse(0.25 - truth.to_numpy()[low])
    told = low & names["numbers"].mask(names["undetected"]).notna().any(axis=1).to_numpy()[:, None]
    assert rmse((filled - truth).to_numpy()[told]) < 0.6 * rmse(0.25 - truth.to_numpy()[told])  # half the limit
    written = pd.read_csv("filled.csv", index_col="sample", dtype=str)[truth.columns]
    np.testing.assert_allclose(written.astype(float), filled, rtol=1e-4, atol=1e-5)
    logs = np.log(truth)
    assert np.mean(names["correlations"]) == pytest.approx(logs["As"].corr(logs["Cd"]), abs=0.05)


def test_ratings(capsys):
    names = follow("ratings")
    assert "Added 1,000 rows from wanted.csv" in capsys.readouterr().out
    truth, written = names["truth"], pd.read_csv("filled.csv")
    assert len(written) == 201_000
    added = truth.merge(written[written["stars_filled"] == 1], on=["user", "film"], suffixes=("_true", ""))
    np.testing.assert_allclose(added["stars"], names["stars"], atol=0.0051)
    assert added["stars"].between(1, 5).all()
    error = rmse(names["stars"] - truth["stars"])
    assert error < 0.7 * truth["stars"].std()
    assert error == pytest.approx(names["result"].expected_error, rel=0.15)
    assert len(names["best"]) == 5


def test_a_wide_log_is_told_of_its_absent_times(capsys):
    days = pd.date_range("2026-03-01", periods=30, name="day")
    pd.DataFrame(np.outer(np.arange(30) + 0.5, [1, 2, 3]), days, list("abc")).drop(days[10:12]).to_csv("log.csv")
    run("rankfill complete log.csv -o filled.csv")
    assert "Times that have no row: 2. To add and fill them, pass --index 'day'" in capsys.readouterr().out


def test_a_list_read_as_wide_is_told_of_index(capsys):
    Path("ratings.csv").write_text("user,film,stars\n7,3,5\n7,9,1\n2,3,4\n5,4,2\n5,9,2\n")
    run("rankfill complete ratings.csv -o filled.csv")
    assert "with --index" in capsys.readouterr().out


@pytest.mark.parametrize(("text", "option"), [("<0.5", "below="), (">9", "above=")])
def test_a_limit_in_a_frame_names_its_option(text, option):
    with pytest.raises(ValueError, match=option):
        rankfill.complete(pd.DataFrame({"a": ["1.5", text, "2.5"], "b": [1.0, 2.0, np.nan]}))


def test_survey():
    names = follow("survey")
    assert "x is missing when outcome is high" in str(names["result"])
    assert names["draw"]["mood"].isin(range(1, 6)).all()
    assert ((names["pooled"].lower < [0.5, 0.8]) & (names["pooled"].upper > [0.5, 0.8])).all()


def test_counterfactual():
    lower, upper = np.quantile(follow("counterfactual")["effects"], [0.025, 0.975])
    assert -10 < lower < -6 < upper < -2
