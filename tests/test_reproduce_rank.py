"""The reproduction of the rank paper at a small size."""

import pytest
from threadpoolctl import threadpool_limits

from reproductions.rank.__main__ import main
from reproductions.rank.gaps import ERROR, NUCLEAR, OURS
from reproductions.rank.thresholds import LARGEST


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    with threadpool_limits(1):
        return main(["1", "3", "7", "--small", "--figures", str(tmp_path_factory.mktemp("figures"))])


def test_the_largest_ranks_are_the_authors(reports):
    largest = reports["1"].tables[0].column(LARGEST)
    assert (largest[0.5], largest[0.54], largest[0.58]) == (0, 44, 50)


def test_the_nuclear_norm_overshoots_a_high_rank_and_finds_a_low_one(reports):
    rows = reports["3"].tables[0].rows
    assert rows[12][NUCLEAR] > rows[2][NUCLEAR] >= rows[2][OURS] == 0


def test_more_cells_close_the_gap(reports):
    rows = reports["7"].tables[0].rows
    assert rows[0.2][NUCLEAR] >= rows[0.8][NUCLEAR] == rows[0.8][OURS] == 0
    assert rows[0.8][ERROR] < 1e-6
