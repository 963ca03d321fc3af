"""What `determine_rank` shows of noisy data, and the minors that bound an exact rank from below."""

import json

import numpy as np
import pytest
import tensorly as tl
from matplotlib.figure import Figure
from planted import CASES, Case, every_case, hide

import rankfill
from rankfill.cli import main
from rankfill.models import FAMILIES
from rankfill.models.cp import CP, CPFamily
from rankfill.models.tt import Train, TrainFamily
from rankfill.observations.cells import GappyArray
from rankfill.observations.grid import Grid
from rankfill.rank import stress
from rankfill.rank.minors import ranks_shown_by_minors
from rankfill.rank.neighbours import settle
from rankfill.rank.search import Search
from rankfill.rank.stability import agreement, core_consistency
from rankfill.tuning.ranks import Ladder


@pytest.fixture(scope="module")
def found():
    return rankfill.determine_rank(hide(CASES["cp"].truth(), 0.2, noise=0.2), "cp")


def test_the_table_shows_why(found):
    table = found.table
    assert (found.rank, found.stable_rank, list(table.index)) == (3, 3, [1, 2, 3, 4, 5])
    assert list(table["stable"].loc[3:]) == [True, False, False]
    assert table.loc[3, "held_out_error"] == pytest.approx(0.2, rel=0.1)
    # The RMSE of n Gaussian errors has a standard error of itself over the root of 2 n.
    assert table.loc[3, "standard_error"] == pytest.approx(0.2 / (2 * 0.8 * 12 * 13 * 14) ** 0.5, rel=0.2)
    assert table.loc[2, "behind_best"] > 10
    assert "stable is 3" in repr(found)
    assert "core_consistency" in repr(found)


def test_the_plot_draws_the_table(found):
    errors, trust = found.plot(Figure()).axes
    np.testing.assert_array_equal(errors.lines[0].get_ydata(), found.table["held_out_error"])
    np.testing.assert_array_equal(trust.lines[0].get_ydata(), found.table["agreement"])


@pytest.mark.filterwarnings("ignore:.*limit of the search")
def test_components_that_only_help_to_predict_are_not_stable():
    """Two substances, whose peaks shift a little from one sample to the next."""
    rng = np.random.default_rng(0)
    place, shifts = np.linspace(0, 1, 24)[:, None], 0.015 * rng.normal(size=(8, 1, 2))
    first = np.exp(-(((place - [0.2, 0.7] - shifts) / 0.2) ** 2))
    second = np.exp(-(((place - [0.8, 0.3]) / 0.2) ** 2))
    data = np.einsum("sr,sir,jr->sij", rng.random((8, 2)), first, second) + 0.003 * rng.normal(size=(8, 24, 24))
    found = rankfill.determine_rank(data, "cp", max_rank=6)
    assert found.rank > found.stable_rank == 2


def test_the_command_gives_the_table_of_a_vector_rank(tmp_path, capsys):
    np.save(tmp_path / "in.npy", hide(Case("tucker", (12, 11, 10), (2, 2, 2)).truth(), 0.1, noise=0.05))
    options = ["--model", "tucker", "--json", "--plot", str(tmp_path / "rank.png")]
    assert main(["rank", str(tmp_path / "in.npy"), *options]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer["rank"] == answer["stable_rank"] == answer["table"][1]["rank"] == [2, 2, 2]
    assert (tmp_path / "rank.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("start", [(2, 2, 2), (3, 3, 3)])
def test_a_rank_that_is_off_by_one_is_mended(start):
    case = CASES["tt"]
    ladder = Ladder(TrainFamily, case.shape, 10)
    search = Search(GappyArray(hide(case.truth(), 0.2, noise=0.1)), ladder, 1e-10, 0)
    assert settle(search.contest, ladder, TrainFamily(case.shape, start)).candidate.rank == case.rank


@every_case
def test_agreement_is_of_arrays_and_not_of_their_form(case):
    family = FAMILIES[case.model].checked(case.shape, case.rank, **case.options)
    one, other = (family.random(np.random.default_rng(seed)) for seed in (0, 1))
    assert agreement(family, one, one.canonical()) == pytest.approx(1)
    assert agreement(family, one, other) < 0.6


def test_agreement_pairs_the_components():
    family = CPFamily((9, 8, 7), 3)
    model = family.random(np.random.default_rng(0))
    turned = CP(tuple(sign * block[:, ::-1] for sign, block in zip((-1, 2, -1), model.blocks, strict=True)))
    assert agreement(family, model, turned) == pytest.approx(1)


def test_core_consistency_is_that_of_the_least_squares_core():
    rng = np.random.default_rng(0)
    blocks = [block / np.linalg.norm(block, axis=0) for block in rng.normal(size=(3, 6, 2))]
    change = 0.2 * rng.normal(size=(2, 2, 2))
    data = tl.cp_to_tensor((None, blocks)) + tl.tucker_to_tensor((change, blocks))
    grid = Grid(GappyArray(data))
    model = CP((blocks[0] / grid.scale, *blocks[1:]))
    assert core_consistency(model, grid) == pytest.approx(1 - np.sum(change**2) / 2)


def test_certify_says_what_it_means_for_noisy_data():
    assert "For noisy data" in repr(rankfill.certify(np.ones((4, 4), bool), "matrix", 1))


def test_minors_never_show_more_than_the_true_rank():
    case = Case("tt", (5, 5, 5, 5), (2, 3, 1))
    model = Train.of(tl.decomposition.tensor_train(case.truth(), [1, 3, 4, 2, 1]).factors)
    family = TrainFamily(case.shape, (3, 4, 2))
    shown = [
        ranks_shown_by_minors(family, model, np.argwhere(~np.isnan(hide(case.truth(), share))), 1e-7).tolist()
        for share in (0.3, 0.9, 0.99)
    ]
    assert shown[0] == [2, 3, 1]
    assert np.all(np.less_equal(shown, case.rank))


def test_a_train_is_proved_exact_where_the_stress_test_cannot_run(monkeypatch):
    monkeypatch.setattr(stress, "_MOST_FIBRES", 0)
    case = Case("tt", (7, 7, 7, 7), (1, 3, 1))
    found = rankfill.determine_rank(hide(case.truth(), 0.6), "tt", completion=case.truth())
    assert (found.rank, found.status) == (case.rank, "exact")
