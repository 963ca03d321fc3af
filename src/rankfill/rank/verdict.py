"""What an exact completion proves about the true rank."""

from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.models import Family, Model, Rank
from rankfill.models.cp import CPFamily
from rankfill.rank.flattenings import flattening_rank, meets_kruskal
from rankfill.rank.minors import ranks_shown_by_minors
from rankfill.rank.numerical import UndecidedError
from rankfill.rank.offenders import bounds_rank, lies_below, offenders
from rankfill.rank.pattern import Pattern
from rankfill.rank.stress import known_boxes

_CUT = 1000  # a singular value counts if it is this many times the rounding error


class Status(StrEnum):
    EXACT = "exact"
    UPPER_BOUND = "upper bound"
    ESTIMATE = "estimate"


class Verdict(NamedTuple):
    rank: Rank
    status: Status
    reason: str
    lower_bound: Rank | None = None


def judge(pattern: Pattern, completion: Model, rounding: float) -> Verdict:
    """`completion` has at most the pattern's rank, and fits the observed cells to a relative error of `rounding`."""
    family, cut = pattern.family, _CUT * rounding
    lower = np.zeros_like(family.rank)
    for slices in known_boxes(pattern, completion):
        if not all(map(len, slices)):
            continue
        part = completion.take(slices)
        shown = flattening_rank(family.keeping(slices), part.dense(), cut)
        if family.name == "cp" and shown != family.rank and meets_kruskal(part.blocks, cut):
            shown = family.rank
        lower = np.maximum(lower, shown)
        # A box that shows a lower rank is not believed: no fit of that rank is at hand, so the data may not be generic.
        if shown == family.rank and _has_room(family, slices):
            box = " x ".join(str(len(kept)) for kept in slices)
            return Verdict(
                shown,
                Status.EXACT,
                f"The observed cells fix every cell of a {box} box, which shows this rank and has room for more",
                shown,
            )
        if lies_below(family.rank, _as_rank(lower)):
            break
    bounded = False
    with suppress(UndecidedError):
        bounded = bounds_rank(pattern).finding.value
    if not bounded:
        return Verdict(
            family.rank,
            Status.ESTIMATE,
            "This rank fits exactly, but the observed cells are not shown to rule out others",
            _as_rank(lower),
        )
    reason = "This rank fits exactly, which it would not if the true rank were higher"
    if not lies_below(family.rank, _as_rank(lower)):
        lower = np.maximum(lower, ranks_shown_by_minors(family, completion, pattern.coords, cut))
    if lies_below(family.rank, _as_rank(lower)):
        return Verdict(
            family.rank,
            Status.EXACT,
            f"{reason}, and cells that are observed or fixed show that it is no lower",
            family.rank,
        )
    return Verdict(family.rank, Status.UPPER_BOUND, reason, _as_rank(lower))


def _has_room(family: Family, slices: list[Array]) -> bool:
    """Whether any rank that is not below the family's would show in the flattenings of this box."""
    if isinstance(family, CPFamily) and len(slices) > 2:
        return False
    boxed = [offender.keeping(slices).reduced() for offender in offenders(family)]
    return not any(lies_below(other.rank, family.rank) for other in boxed)


def _as_rank(array: Array) -> Rank:
    return tuple(array.tolist()) if array.ndim else int(array)
