"""Described problems, for tests of the parts of `complete`."""

from rankfill.data.describe import describe
from rankfill.data.gaps import Gaps
from rankfill.data.options import Options, RankSearch
from rankfill.observations.cells import GappyArray


def described(values, **options):
    search = RankSearch(families=["matrix" if values.ndim == 2 else "cp"], max_rank=6)
    return describe(GappyArray(values), Options(search=search, **options)).problem


def gaps_of(problem):
    return Gaps.of(problem.seen, ~problem.seen)
