import pytest
from hypothesis import settings

import rankfill.solvers.engine

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["grid", "listed"])
def layout(request, monkeypatch):
    """Force each layout in turn, whatever it costs."""
    monkeypatch.setattr(rankfill.solvers.engine, "prefers_grid", lambda *_: request.param == "grid")
    return request.param
