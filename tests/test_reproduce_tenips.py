"""The reproduction of TenIPS at a small size: every experiment runs, and the paper's orderings hold."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from reproductions.output import Table
from reproductions.tenips.__main__ import EXPERIMENTS, main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("figures")


@pytest.fixture(scope="module")
def reports(folder):
    with threadpool_limits(1):  # on a busy machine, BLAS's threads wait for each other far longer than they work
        return main(["--size", "18", "--figures", str(folder)])


def test_every_experiment_reports_and_saves_its_figure(reports, folder):
    assert list(reports) == list(EXPERIMENTS)
    drawn = {f"tenips-{name}.png" for name, report in reports.items() if report.figure}
    assert len(drawn) == 6
    assert {path.name for path in folder.iterdir() if path.read_bytes().startswith(b"\x89PNG")} == drawn


def test_the_square_unfolding_finds_strong_propensities_better(reports):
    for row in reports["unfoldings"].tables[1].rows.values():
        assert row["square"] < row["rectangular"] < row["a constant"]


def test_tenips_beats_the_unfoldings_and_gains_from_more_cells(reports):
    uniform = reports["uniform"].tables[0]
    assert (np.diff(list(uniform.column("TenIPS").values())) < 0).all()
    nonuniform = reports["nonuniform"].tables[0].rows
    for row in (uniform.rows[40], uniform.rows[70], nonuniform["true"], nonuniform["estimated"]):
        assert row["TenIPS"] < row["SqUnfold"] < row["RectUnfold"]
    assert all(row["fit"] < row["TenIPS"] for row in uniform.rows.values())


def test_too_high_a_rank_costs_tenips_least(reports):
    rows = reports["ranks"].tables[0].rows
    assert rows[5]["TenIPS"] < 0.6 * rows[4]["TenIPS"]
    rise = {name: rows[6][name] - error for name, error in rows[5].items()}
    assert rise["TenIPS"] < 0.5 * min(rise["SqUnfold"], rise["RectUnfold"])


def test_convex_pe_is_sensitive_to_tau_and_not_to_gamma(reports):
    table = reports["bounds"].tables[0]
    tau, gamma = (np.ptp(list(table.column(name).values())) for name in table.columns)
    assert tau > 10 * gamma


def test_larger_steps_descend_further_until_they_diverge(reports):
    smallest, small, *_, largest, _ = reports["steps"].tables[0].column("excess loss").values()
    assert small < smallest < 1 < largest


def test_estimated_propensities_mend_the_video(reports):
    rows = reports["video"].tables[0].rows
    assert "synthetic" in reports["video"].tables[0].title
    assert all(rows["estimated"][name] < 0.8 * rows["a constant"][name] for name in ("TenIPS", "P itself"))


def test_weights_help_only_where_the_manual_says(reports):
    rows = reports["weights"].tables[0].rows
    helped = {case for case, row in rows.items() if row["error, weighted"] < 0.95 * row["error, unweighted"]}
    # At this size TenIPS pays in variance about what it gains in bias.
    assert helped - {"TenIPS, bounded P"} == {"fit at too low a rank, bounded P", "fit, P of the noisy value"}
    assert abs(rows["TenIPS, bounded P"]["bias, weighted"]) < 0.1 * rows["TenIPS, bounded P"]["bias, unweighted"]
    assert rows["TenIPS, unbounded P"]["error, weighted"] > 1
    assert all(rows[case]["bias, weighted"] > 0.05 for case in ("fit, P of the noisy value", "fit, detection limit"))


def test_a_named_clip_is_used(tmp_path, capsys):
    np.save(tmp_path / "clip.npy", np.broadcast_to(np.linspace(0, 255, 24).astype(np.uint8), (16, 20, 24)))
    assert list(main(["video", "--video", str(tmp_path / "clip.npy"), "--figures", str(tmp_path)])) == ["video"]
    assert "your clip of 16 x 20 x 24" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["figure9"], "no experiment"),
        (["--size", "4"], "at least"),
        (["--video", "absent.npy"], "No such file"),
        (["--video", "colour.npy"], "grey levels"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("colour.npy", np.zeros((4, 4, 4, 3)))
    with pytest.raises(SystemExit):
        main(words)
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out


def test_a_table_sets_the_authors_figures_beside_ours():
    table = Table("Errors", "rank", {1: {"a": 0.5}, 2: {"a": 0.25, "b": 2.0}}, {2: {"a": "0.20"}})
    assert table.markdown().splitlines()[2:] == [
        "| rank | a | b |",
        "|---|---|---|",
        "| 1 | 0.500 |  |",
        "| 2 | 0.250 (0.20) | 2.00 |",
    ]
