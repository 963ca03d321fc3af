"""Whether an exact completion of some rank bounds the true rank.

An *offender* is a least rank that does not lie below the given one. The bound holds if each has a *witness*: observed
cells of which more are independent at the offender's rank than at the given one.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice
from math import prod
from typing import NamedTuple

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.models import Family, Rank
from rankfill.models.cp import CPFamily
from rankfill.models.multiview import MultiViewFamily
from rankfill.models.tt import TrainFamily
from rankfill.models.tucker import TuckerFamily
from rankfill.rank.exact import greedy_basis, random_jacobian
from rankfill.rank.numerical import UndecidedError
from rankfill.rank.pattern import Basis, Finding, Pattern, in_box

_FEW_CELLS = 400
_SHUFFLED_CELLS = 2000  # all the shuffles of a small pattern together
_MOST_CHOICES = 64  # of modes to narrow
_MOST_TRIES = 6


class Bound(NamedTuple):
    finding: Finding[bool]
    witnesses: dict[Rank, Array | None]  # up to the first offender that has none


class _Box(NamedTuple):
    cells: int
    slices: list[Array]


def bounds_rank(pattern: Pattern) -> Bound:
    witnesses: dict[Rank, Array | None] = {}
    basis, boxes = Basis.COUNTING, _boxes(pattern) if np.ndim(pattern.family.rank) else []
    for offender in offenders(pattern.family):
        witnesses[offender.rank], own = _witness(pattern, offender, boxes)
        basis = max(basis, own)
        if witnesses[offender.rank] is None:
            return Bound(Finding(False, own), witnesses)
    return Bound(Finding(True, basis), witnesses)


def lies_below(rank: Rank, other: Rank) -> bool:
    return bool(np.all(np.less_equal(rank, other)))


def offenders(family: Family) -> list[Family]:
    found = [other for rank in set(_just_above(family)) if (other := replace(family, rank=rank)).reduced() == other]
    least = [a for a in found if not any(b is not a and lies_below(b.rank, a.rank) for b in found)]
    return sorted(least, key=lambda other: other.rank)


def _just_above(family: Family) -> Iterator[Rank]:
    """Ranks with one component raised by 1, and the others as low as that allows. Some may be impossible."""
    if isinstance(family, MultiViewFamily):
        r1, r2, joint = (r + 1 for r in family.rank)
        yield from ((r1, 1, r1), (1, r2, r2), *((k, joint - k, joint) for k in range(1, joint)))
    elif isinstance(family, TrainFamily):
        for n, r in enumerate(family.rank):
            bonds = [r + 1] * len(family.rank)
            for k in range(n + 1, len(bonds)):
                bonds[k] = -(-bonds[k - 1] // family.shape[k])
            for k in reversed(range(n)):
                bonds[k] = -(-bonds[k + 1] // family.shape[k + 1])
            yield tuple(bonds)
    elif isinstance(family, TuckerFamily):
        for n, r in enumerate(family.rank):
            for others in _factors(-(-(r + 1) // prod(family.whole)), len(family.rank) - 1):
                yield (*others[:n], r + 1, *others[n:])
    else:
        yield family.rank + 1


def _factors(product: int, count: int) -> Iterator[tuple[int, ...]]:
    """Tuples whose product is at least `product`, with all the least ones among them."""
    if count <= 1:
        yield (product,) * count
        return
    for first in {-(-product // rest) for rest in range(1, product + 1)}:
        yield from ((first, *others) for others in _factors(-(-product // first), count - 1))


def _witness(pattern: Pattern, offender: Family, boxes: list[_Box]) -> Finding[Array | None]:
    if isinstance(offender, CPFamily):  # one more component gains on any cells that are not independent
        return Finding(pattern.coords if pattern.redundant.value else None, pattern.redundant.basis)

    def promise(box: _Box) -> int:
        own, other = (family.keeping(box.slices).reduced().dimension for family in (pattern.family, offender))
        return min(box.cells, other) - own

    basis, tries = Basis.COUNTING, 0
    for box in (box for box in boxes if tries < _MOST_TRIES and promise(box) > 0):
        cells = pattern.coords[in_box(pattern.coords, box.slices)]
        own, other = (Pattern(family, cells, pattern.rng).packed for family in (pattern.family, offender))
        # To count the independent cells of a large box takes a solve for each one that is lacking.
        if other.is_small or not other.lacking:
            with suppress(UndecidedError):
                tries, basis = tries + 1, max(basis, rests_on := Basis.EXACT if other.is_small else Basis.NUMERICAL)
                if (other.is_small or other.finite.value) and other.independent.value > own.family.dimension:
                    return Finding(cells, rests_on)
    if len(pattern.coords) <= _FEW_CELLS and pattern.packed.is_small:
        return Finding(_witness_among_prefixes(pattern, offender), Basis.EXACT)
    return Finding(None, basis)


def _boxes(pattern: Pattern) -> list[_Box]:
    """The whole, each view, and the fullest 1, 2, 4... slices of some modes; those with the fewest cells first."""
    used, coords = pattern.support.used, pattern.coords
    boxes = [_Box(len(coords), used)]
    for part in pattern.family.parts(1):
        columns = used[1][(part.slices.start <= used[1]) & (used[1] < part.slices.stop)]
        if 0 < len(columns) < len(used[1]):
            boxes.append(_Box(int(pattern.counts[1][columns].sum()), [used[0], columns]))
    fullest = [np.argsort(-counts, kind="stable") for counts in pattern.counts]
    depths = [np.argsort(order)[at] for order, at in zip(fullest, coords.T, strict=True)]
    choices = (modes for count in range(1, len(used)) for modes in combinations(range(len(used)), count))
    for modes in islice(choices, _MOST_CHOICES if len(pattern.family.parts(1)) == 1 else 0):
        inside = np.bincount(np.max([depths[n] for n in modes], axis=0)).cumsum()
        for kept in 2 ** np.arange((len(inside) - 1).bit_length()):
            slices = [
                np.sort(fullest[n][: min(kept, len(used[n]))]) if n in modes else used[n] for n in range(len(used))
            ]
            boxes.append(_Box(int(inside[kept - 1]), slices))
    return sorted(boxes, key=lambda box: box.cells)


def _witness_among_prefixes(pattern: Pattern, offender: Family) -> Array | None:
    """One elimination gives the rank of every prefix of an order: slice by slice, or at random."""
    coords, rng = pattern.coords, pattern.rng
    jacobians = []
    for family in (pattern.family, offender):
        packed = Pattern(family, coords, rng).packed
        jacobians.append(random_jacobian(packed.family, packed.coords, rng))
    orders = [np.argsort(sign * at.astype(int), kind="stable") for at in coords.T for sign in (1, -1)]
    for order in (*orders, *(rng.permutation(len(coords)) for _ in range(_SHUFFLED_CELLS // max(len(coords), 20)))):
        own, other = (greedy_basis(replace(jacobian, coords=jacobian.coords[order])) for jacobian in jacobians)
        ahead = np.arange(len(other)) >= own.searchsorted(other, "right")
        if ahead.any():
            return coords[np.sort(order[: other[ahead.argmax()] + 1])]
    return None
