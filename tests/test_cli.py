"""`rankfill complete`, on files as people save them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import CASES, hide, relative

from rankfill.cli import main

SITES = ["NA", "007", "Zürich", "St. Ives, Cornwall", "7", "Oslo"]
TRUTH = {(site, f"2024-01-{day:02}"): 1000.5 * (k + 1) * day for k, site in enumerate(SITES) for day in range(1, 8)}
ABSENT, BLANK = ("007", "2024-01-03"), ("NA", "2024-01-05")
COLUMNS = ["--index", "site,day", "--value", "level"]


def table(separator=";", number=str, gap=""):
    rows = [["site", "day", "level", "note"]]
    rows += [[*key, gap if key == BLANK else number(value), "ok"] for key, value in TRUTH.items() if key != ABSENT]
    return "".join(separator.join(f'"{c}"' if separator in c else c for c in row) + "\n" for row in rows)


@pytest.fixture
def run(tmp_path, capsys):
    def run(text, *options, encoding="utf-8", columns=COLUMNS):
        (tmp_path / "in.csv").write_bytes(text.encode(encoding))
        status = main(["complete", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv"), *columns, *options])
        if status:
            assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
            return capsys.readouterr().err
        return (tmp_path / "out.csv").read_bytes().decode(encoding)

    return run


def test_a_long_table_gets_its_gaps_and_absent_rows(run, capsys):
    given, lines = table().splitlines(), run(table()).splitlines()
    assert lines[0] == "site;day;level;note;level_filled"
    assert lines[1:-1] == [line + ";0" if ";;" not in line else "NA;2024-01-05;5002.5;ok;1" for line in given[1:]]
    assert lines[-1] == "007;2024-01-03;6003;ok;1"
    assert "Filled 2 of 2 gaps" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "row"),
    [
        (table(","), "007,2024-01-03,6003,ok,1\n"),
        (table("\t"), "007\t2024-01-03\t6003\tok\t1\n"),
        (table().replace("\n", "\r\n"), "007;2024-01-03;6003;ok;1\r\n"),
        (table(number=lambda v: str(v).replace(".", ",")), "NA;2024-01-05;5002,5;ok;1\n"),
        (table(",", number="{:,.1f}".format), "007,2024-01-03,6003,ok,1\n"),
        (table(gap="N/A"), "NA;2024-01-05;5002.5;ok;1\n"),
        ("Levels, by site\n\n" + table().replace("\nOslo", "\n\n;;;\nOslo") + "Source: a gauge\n", "6003;ok;1\nSource"),
        (table().replace("site;day;level", " Site ;DAY;Level"), "007;2024-01-03;6003;ok;1\n"),
        (table().replace("Oslo;2024-01-02", "OSLO ;2024-1-2"), "OSLO ;2024-1-2;12006.0;ok;0\n"),
        (table().replace("note\n", "note\n;;mm;\n"), "\n;;mm;\n"),
        (table().replace("note\n", "note\n;;m3;\n"), "\n;;m3;\n"),
        (table().replace("note\n", "note\nname;date;kg;\n"), "\nname;date;kg;\n"),
        (table(",") + "Source: a gauge, 2024-01-01\n", "6003,ok,1\nSource: a gauge, 2024-01-01\n"),
        (table(gap="\N{EN DASH}"), "NA;2024-01-05;5002.5;ok;1\n"),
        (table() + "site;day;level;note\n", "007;2024-01-03;6003;ok;1\n"),
    ],
    ids=lambda text: text[-20:],
)
def test_other_spellings_give_the_same_fills(run, text, row):
    out = run(text)
    assert row in out
    assert sum(line.endswith((";1", ",1", "\t1")) for line in out.splitlines()) == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_encoding_is_kept(run, encoding):
    assert run(table(), encoding=encoding) == run(table())


@pytest.mark.parametrize("negative", ["-{}", "({})", "{}-", "\N{MINUS SIGN}{}"])
def test_negatives_as_accountants_write_them(run, negative):
    assert "007;2024-01-03;-6003;ok;1" in run(table(number=negative.format))


def test_a_filled_table_passes_through(run):
    assert run(once := run(table())) == once


def test_a_declared_marker_is_a_gap(run):
    assert "NA;2024-01-05;5002.5;ok;1" in run(table(gap="-999.0"), "--missing", "-999", "--missing=lost")


def test_an_undeclared_marker_is_never_data_unless_asked(run):
    ratings = table(number=lambda value: str(int(value) % 5 + 1), gap="-999")
    assert "--missing=-999" in run(ratings)
    assert "--missing=-999" in run(ratings, "--missing=lost")
    assert "NA;2024-01-05;-999;ok;0" in run(ratings, "--exact-values")


def test_a_gap_that_stays_empty_is_not_marked_as_observed(run):
    assert "Rome;2024-01-01;;;\n" in run(table() + "Rome;2024-01-01;;\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("site;day;level\n", "Nothing is observed"),
        (table().replace("level", "height"), "no column 'level'"),
        (table(gap="broken"), "Line 6, column 'level': 'broken'"),
        (table(gap="inf"), "Line 6, column 'level': 'inf'"),
        (table(gap="-999"), "--missing=-999"),
        (table() + "NA;2024-01-01;5;\n", "Lines 2 and 43 are both for site 'NA', day '2024-01-01'"),
        (table() + "oslo;2024-01-01;5;\n", "--exact-labels"),
        (table() + ";2024-01-09;5;\n", "Line 43 has a value but no 'site'"),
        (table(",") + "NA,2024-01-09,5,5,ok\n", "Line 43 has 5 fields"),
        (table() + '"Rome;2024-01-09;5;\n', "Line 43 has a quotation mark"),
        (table().replace("Oslo;2024-01-02", "Oslo;01/02/2024"), "written in another way"),
        (table(number=lambda v: f"{int(v):,}"), "'1,000' could be 1000 or 1"),
        ("site;day;level\n" + "".join(f"{k};{k};1\n" for k in range(8000)), "64,000,000 rows"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_bad_table_is_explained_and_nothing_is_written(run, text, message):
    assert message in run(text)


def test_without_options_a_long_table_gains_no_rows_and_says_so(run, capsys):
    assert run(table(), columns=[]) == table(gap="5002.5")
    assert "--index 'site,day' adds them" in capsys.readouterr().out


def test_a_whole_day_comes_back(run):
    text = "".join(line for line in table().splitlines(True) if "2024-01-04" not in line).replace(
        "2024-01-0", "2024/1/"
    )
    assert run(text).count(";2024/1/4;") == len(SITES)


def test_a_value_beyond_a_limit_is_a_gap_that_keeps_to_it(run, capsys):
    row = next(line for line in run(table(gap="<4000")).splitlines() if line.startswith("NA;2024-01-05"))
    assert (float(row.split(";")[2]) <= 4000, row[-1]) == (True, "1")
    assert "Read 1 value as below a limit" in capsys.readouterr().out


def test_an_interval_gets_columns_of_its_own(run):
    header, first, *_, last = run(table(), "--interval", "0.9", "--bounds", "0,6000").splitlines()
    assert header.endswith("note;level_filled;level_lower;level_upper")
    assert first == "NA;2024-01-01;1000.5;ok;0;1000.5;1000.5"
    assert re.fullmatch(r"007;2024-01-03;6000;ok;1;[\d.]+;6000", last)


def test_only_the_listed_rows_are_added(run, tmp_path_factory):
    at = tmp_path_factory.mktemp("at") / "at.csv"
    sparse = table().replace("Oslo;2024-01-02;12006.0;ok\n", "")
    at.write_text("day,site\n2024-01-02,\n")
    assert "line 2 has no 'site'" in run(sparse, "--at", str(at))
    at.write_text("day,site\n2024-01-02,oslo\n2024-01-01,NA\n2024-01-02,Oslo\n")
    assert run(sparse, "--at", str(at)).endswith("42021.0;ok;0\nOslo;2024-01-02;12006;ok;1\n")


def test_a_saved_model_fills_a_new_day(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run(table(gap="lost"), "--missing=lost", "--save", "model.rf", "--report", "page.html")
    assert "Zürich" in Path("page.html").read_text("utf-8")
    Path("new.csv").write_text("level,Day,site\n48024,2024-01-08,Oslo\nlost,2024-01-08,NA\n40020,2024-01-08,7\n")
    assert main(["apply", "model.rf", "new.csv", "-o", "next.csv"]) == 0
    filled = pd.read_csv("next.csv", keep_default_na=False).set_index("site").level
    np.testing.assert_allclose(filled[SITES], 8004 * np.arange(1, 7), rtol=1e-3)
    Path("new.csv").write_text("level,day,site\n1,2024-01-08,Bern\n")
    assert main(["apply", "model.rf", "new.csv", "-o", "next.csv"]) == 1
    assert "the label 'Bern' on the axis 'site'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--interval", "90"], "between 0 and 1"),
        (["--bounds", "5"], "LOWER,UPPER"),
        (["--ordered", "month"], "'site', 'day'"),
        (["--sheet", "a"], "--sheet does not apply"),
        (["--in-place"], "not both"),
        (["--save", "in.csv"], "is an input"),
        (["--report", "out.csv"], "two outputs"),
        (["--save", "no/model"], "does not exist"),
    ],
)
def test_a_bad_option_is_explained_and_nothing_is_written(run, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    assert message in run(table(), *options)


def test_npy_files_and_the_safety_of_the_input(tmp_path, capsys):
    truth, source, target = CASES["cp"].truth(), tmp_path / "in.npy", tmp_path / "out.npy"
    np.save(source, hide(truth).astype("f4"))
    assert main(["complete", str(source), "-o", str(target), "--model", "tucker", "--rank", "3,3,3"]) == 0
    assert np.load(target).dtype == "f4"
    assert relative(np.load(target), truth) < 1e-5
    before = source.read_bytes(), target.read_bytes()
    assert main(["complete", str(source), "-o", str(source)]) == 1
    assert main(["complete", str(source), "-o", str(target), "--rank", "999"]) == 1
    assert main(["complete", str(tmp_path / "none.npy"), "-o", str(target)]) == 1
    assert (source.read_bytes(), target.read_bytes()) == before
    assert "No such file" in capsys.readouterr().err
    assert main(["complete", str(source), "--in-place", "--model", "cp", "--rank", "3"]) == 0
    assert not np.isnan(np.load(source)).any()


def test_the_example_is_what_its_script_makes(tmp_path):
    examples = Path(__file__).parent.parent / "examples"
    subprocess.run([sys.executable, shutil.copy(examples / "make_sensors.py", tmp_path)], check=True)
    assert (tmp_path / "sensors.csv").read_text() == (examples / "sensors.csv").read_text()
    command = [
        "complete",
        tmp_path / "sensors.csv",
        "-o",
        tmp_path / "out.csv",
        "--index=room,day,hour",
        "--value=celsius",
    ]
    subprocess.run([sys.executable, "-m", "rankfill", *command], check=True)
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + 8 * 14 * 24


def test_help_loads_no_numerical_library():
    code = "import sys, rankfill.cli; rankfill.cli.main(['complete', '--help']); sys.exit('numpy' in sys.modules)"
    assert "--index" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
