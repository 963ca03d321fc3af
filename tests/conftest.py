from pathlib import Path

import pytest
from hypothesis import settings

import rankfill.solvers.engine
from rankfill.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def alternating(monkeypatch):
    """Force the sweeps that devices and shards use too."""
    monkeypatch.setattr(rankfill.solvers.engine, "prefers_imputing", lambda *_: False)


@pytest.fixture(params=["grid", "listed"])
def layout(request, monkeypatch, alternating):
    """Force each layout in turn, whatever it costs."""
    monkeypatch.setattr(rankfill.solvers.engine, "prefers_grid", lambda *_: request.param == "grid")
    return request.param


@pytest.fixture
def fill(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def fill(name, *options, model="matrix"):
        """The output's path, or the error."""
        target = Path(name).with_stem("out")
        before = set(tmp_path.iterdir())
        if main(["complete", name, "-o", str(target), f"--model={model}", "--rank=1", *options]):
            assert set(tmp_path.iterdir()) == before
            return capsys.readouterr().err
        return target

    return fill


@pytest.fixture(params=["imputing", "grid", "listed"])
def sweeps(request, monkeypatch):
    """Force imputing sweeps, and then alternating ones on each layout."""
    monkeypatch.setattr(rankfill.solvers.engine, "prefers_imputing", lambda *_: request.param == "imputing")
    monkeypatch.setattr(rankfill.solvers.engine, "prefers_grid", lambda *_: request.param != "listed")
