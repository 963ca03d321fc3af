import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer

import rankfill
from rankfill.cli import main

RNG = np.random.default_rng(0)
WALKS = RNG.normal(size=(150, 1)).cumsum(axis=0) + RNG.normal(0, 0.1, (150, 3)).cumsum(axis=0)
FULL = pd.DataFrame(WALKS * [1, 100, 0.01], pd.date_range("2025", periods=150), list("abc"))
GIVEN = FULL.mask(RNG.random(FULL.shape) < 0.1)


def test_the_rivals_are_scored_on_the_same_hidden_cells():
    seen = []

    def lines(frame):
        seen.append(frame.count().sum())
        return frame.interpolate(limit_direction="both")

    found = rankfill.compare(GIVEN, {"pandas": lines, "simple": SimpleImputer()}, effort="quick")
    errors = found.table.error
    assert (found.winner, found.is_clear) == ("rankfill", True)
    assert (errors["pandas"], errors["simple"]) == pytest.approx((errors["interpolation"], errors["mean"]))
    assert 3 * GIVEN.count().sum() - sum(seen) == found.cells
    assert found.by_variable.b["rankfill"] > 1000 * found.by_variable.c["rankfill"]


def test_it_says_so_when_a_rival_wins():
    assert "oracle wins" in str(rankfill.compare(GIVEN, {"oracle": lambda _: FULL}, effort="quick"))


def test_the_command(tmp_path, capsys):
    GIVEN.to_csv(tmp_path / "log.csv")
    assert main(["compare", str(tmp_path / "log.csv"), "--effort=quick"]) == 0
    assert "chained regressions" in capsys.readouterr().out
