"""Factors with their labels: the tables, the plot and `rankfill fit`."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
import tensorly as tl
import xarray as xr
from matplotlib.figure import Figure
from planted import every_case, hide, relative

import rankfill
from rankfill.cli import main

LABELS = {"site": ["=1+1", "$a^$", "007", "Oslo"], "band": [str(250 + 10 * k) for k in range(6)], "day": list("abcde")}
TRUTH = tl.cp_to_tensor((None, [np.random.default_rng(n).gamma(1, 1, (n, 2)) for n in (4, 6, 5)]))
ARRAY = xr.DataArray(hide(TRUTH, 0.1), LABELS, name="level")


@pytest.fixture
def run(tmp_path):
    ARRAY.to_dataframe().to_csv(tmp_path / "in.csv")
    reading = [str(tmp_path / "in.csv"), "--index", "site,band,day"]
    return lambda output, *options: main(["fit", *reading, "-o", str(tmp_path / output), *options])


def test_loadings_are_the_factors_with_their_labels():
    fit = rankfill.fit(ARRAY, "cp", 2)
    assert {name: list(table.index) for name, table in fit.loadings.items()} == LABELS
    assert relative(tl.cp_to_tensor((fit.factors[0], [t.to_numpy() for t in fit.loadings.values()])), TRUTH) < 1e-8


@every_case
def test_each_model_draws_a_panel_for_each_matrix(case):
    fit = case.fit(hide(case.truth(), noise=0.1))
    panels = fit.plot(Figure()).axes
    assert [len(axes.lines[0].get_ydata()) for axes in panels] == list(case.shape[case.options.get("split", 0) :])
    np.testing.assert_array_equal(panels[-1].lines[1].get_ydata(), fit.loadings[f"axis {len(case.shape) - 1}"][2])


def test_the_plot_places_numbers_and_spells_out_names(tmp_path):
    figure = rankfill.fit(ARRAY, "cp", 2).plot(Figure())
    figure.savefig(tmp_path / "plot.png")  # which fails if "$a^$" is read as a formula
    assert [tick.get_text() for tick in figure.axes[0].get_xticklabels()] == LABELS["site"]
    assert list(figure.axes[1].lines[0].get_xdata()) == [250, 260, 270, 280, 290, 300]


@pytest.mark.parametrize("model", ["cp", "tucker"])
def test_the_written_table_rebuilds_the_data(run, tmp_path, model, capsys):
    assert run("out.csv", "--model", model, "--rank", "2", "--plot", str(tmp_path / "plot.svg")) == 0
    table = pd.read_csv(tmp_path / "out.csv", dtype={"label": str}, index_col=["axis", "label"])
    labels = LABELS | {"site": ["'=1+1", *LABELS["site"][1:]]}
    matrices = [table.xs(name).loc[own].to_numpy() for name, own in labels.items()]
    if model == "cp":
        found = tl.cp_to_tensor((table.xs("(weights)").to_numpy()[0], matrices))
    else:
        found = tl.tucker_to_tensor((table.xs("(core)").to_numpy().reshape(2, 2, 2), matrices))
    assert relative(found, TRUTH) < 1e-6
    assert "100.00% of their variance" in capsys.readouterr().out
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_a_workbook_keeps_labels_as_text(run, tmp_path):
    assert run("out.xlsx", "--rank", "2", "--nonnegative") == 0
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows(min_row=2))
    assert {(row[1].value, row[1].data_type) for row in rows[:4]} == {(name, "s") for name in LABELS["site"]}
    assert min(cell.value for row in rows for cell in row[2:]) >= 0


def test_an_archive_holds_a_train(run, tmp_path):
    assert run("out.npz", "--model", "tt", "--rank", "2,2") == 0
    with np.load(tmp_path / "out.npz") as stored:
        found = tl.tt_to_tensor([stored[f"factor_{k}"] for k in range(3)])
        labels = {name: stored[f"labels_{k}"] for k, name in enumerate(stored["axes"].tolist())}
    assert relative(xr.DataArray(found, labels).sel(LABELS).to_numpy(), TRUTH) < 1e-6


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("out.txt", [], ".csv, .xlsx or .npz"),
        ("in.csv", [], "is an input"),
        ("out.csv", ["--loss", "poisson"], "counts"),
    ],
)
def test_a_failed_command_writes_nothing(run, tmp_path, capsys, output, options, message):
    assert run(output, "--rank", "2", *options) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
