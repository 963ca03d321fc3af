"""The conditions of "Rank Determination for Low-Rank Data Completion", as printed.

The paper is by Ashraphijuo, Wang and Aggarwal, JMLR 18 (2017). Its conditions are not sound: they decide neither
finite completability nor a bound on the rank. `rankfill.certify` gives the sound answers.
"""

from collections.abc import Iterable, Sequence
from itertools import islice, product
from math import prod
from operator import le
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rankfill.compute.arrays import Array
from rankfill.compute.memory import require_memory
from rankfill.containers import open_mask
from rankfill.models import Family, Rank
from rankfill.theory.bases import Bases
from rankfill.theory.counts import counts_of
from rankfill.theory.families import Families
from rankfill.theory.limits import MOST_CELLS, Budget, refuse
from rankfill.theory.packing import Packing

WhichBases: TypeAlias = Literal["first", "some", "every"]


class Constraints(NamedTuple):
    """The paper's constraint matrix or tensor.

    Attributes
    ----------
    tensor : (..., k) boolean array
        ``tensor[..., i]`` marks ``cells[i]`` and the base cells of its slice. Its other axes are all but the
        mask's last or, for Tucker, the first `split`.
    cells : (k, order) integer array
        The observed cells outside the base, slice by slice.
    base : (n, order) integer array
        The base that was used.
    needed : int
        K, the number of constraints that Condition B asks for.
    """

    tensor: Array
    cells: Array
    base: Array
    needed: int


def constraints(
    mask: Any,
    model: str,
    rank: int | Sequence[int],
    *,
    views: Sequence[int] | None = None,
    split: int | None = None,
    base: ArrayLike | None = None,
) -> Constraints:
    """The constraint matrix or tensor that `condition_b` examines.

    This is the paper as printed, which is not sound; `rankfill.certify` gives the sound answers.

    Parameters
    ----------
    mask, model, rank, views, split
        As for `condition_a`.
    base : (n, order) integer array, optional
        The observed cells that Condition A reserves. By default the first that will do, in row-major order.

    Returns
    -------
    Constraints

    Raises
    ------
    ValueError
        If Condition A fails, `base` does not meet it, or more than 1,000 cells are observed.
    """
    pattern = _Pattern(mask, model, views, split)
    bases = pattern.bases(pattern.families.checked(rank))
    chosen = next(iter(bases), None) if base is None else bases.checked(base, pattern.families.shape)
    if chosen is None:
        raise ValueError(f"Condition A fails at rank={rank}, so there is no base and no constraint. Try a lower rank.")
    others, supports = bases.constraints(chosen)
    shape = (*bases.counts.leading, len(others))
    require_memory(prod(shape), f"A constraint tensor of shape {shape}")
    tensor, (which, marked) = np.zeros(shape, bool), supports.nonzero()
    tensor[(*pattern.cells[marked, : len(shape) - 1].T, which)] = True
    return Constraints(tensor, pattern.cells[others], pattern.cells[chosen], bases.counts.needed)


def condition_a(
    mask: Any, model: str, rank: int | Sequence[int], *, views: Sequence[int] | None = None, split: int | None = None
) -> bool:
    """Condition A: whether each slice of the last axis has enough observed cells for a base.

    This is the paper as printed, which is not sound; `rankfill.certify` gives the sound answers.

    Tucker's condition alone is repaired. The paper limits the base cells in every *union* of slices of the
    compressed axes, which no base can meet if there are two such axes. Here the limit is on every *box*.

    Parameters
    ----------
    mask : boolean array, or data with gaps
        True or 1 at the observed cells.
    model, rank, views, split
        As for `rankfill.fit`. Tucker needs a `split` of at least 1.

    Returns
    -------
    bool

    Raises
    ------
    ValueError
        If more than 1,000 cells are observed.
    """
    pattern = _Pattern(mask, model, views, split)
    return next(iter(pattern.bases(pattern.families.checked(rank))), None) is not None


def condition_b(
    mask: Any,
    model: str,
    rank: int | Sequence[int],
    *,
    views: Sequence[int] | None = None,
    split: int | None = None,
    base: WhichBases | ArrayLike = "first",
) -> bool:
    """Condition B: whether there are K constraints of which no subset crowds the slices that it touches.

    This is the paper as printed, which is not sound: the verdict can depend on the base, and does not decide
    whether the completions are finitely many. `rankfill.certify` gives the sound answers.

    Parameters
    ----------
    mask, model, rank, views, split
        As for `condition_a`.
    base : {"first", "some", "every"} or (n, order) integer array
        Ask of the first base in row-major order, of at least one, of all, or of the one with these cells.

    Returns
    -------
    bool
        False if Condition A fails, since there are then no constraints. Otherwise true if K is not positive.

    Raises
    ------
    ValueError
        If `base` lists cells that do not meet Condition A. Also past 1,000 observed cells, 16 slices for the
        condition to count, or 100,000 steps of search. It counts a matrix's rows, those of both views, the slices
        of all axes but the last for CP and a tensor train, and the positions in Tucker's whole axes.
    """
    pattern = _Pattern(mask, model, views, split)
    return pattern.passes(pattern.families.checked(rank), base)


def s_omega(
    mask: Any, model: str, *, views: Sequence[int] | None = None, split: int | None = None, base: WhichBases = "first"
) -> list[Rank]:
    """The set S_Omega: the ranks that meet Conditions A and B.

    This is the paper as printed, which is not sound: a completion whose rank is in the set need not bound the
    true rank. `rankfill.certify` gives the sound answers.

    Parameters
    ----------
    mask, model, views, split
        As for `condition_a`.
    base : {"first", "some", "every"}
        As for `condition_b`, whose limits apply, with the steps shared among all ranks.

    Returns
    -------
    list of int, or of tuple of int
        In rising order. Every rank that the shape allows is tried; the set is not taken to be closed downwards.
    """
    if not isinstance(base, str):
        raise TypeError("base must be 'first', 'some' or 'every': a list of cells is a base for one rank only.")
    pattern = _Pattern(mask, model, views, split)
    return [family.rank for family in pattern.all_families() if pattern.passes(family, base)]


def s_hat(mask: Any, *, base: WhichBases = "first") -> list[Rank]:
    """The tensor-train ranks in S_Omega that lie below another with a larger last component.

    This is the paper as printed, which is not sound: a completion whose rank is in the set need not bound the
    true rank. `rankfill.certify` gives the sound answers.

    Parameters
    ----------
    mask, base
        As for `s_omega`.

    Returns
    -------
    list of tuple of int
    """
    ranks: list[Any] = s_omega(mask, "tt", base=base)
    return [low for low in ranks if any(low[-1] < high[-1] and all(map(le, low, high)) for high in ranks)]


class _Pattern:
    """A small mask's cells in row-major order, under one model."""

    def __init__(self, mask: Any, model: str, views: Sequence[int] | None, split: int | None) -> None:
        observed = open_mask(mask)
        self.families, self._budget = Families(observed.shape, model, views, split), Budget()
        if observed.count > MOST_CELLS:
            refuse(f"{observed.count:,} cells are observed, and the limit is {MOST_CELLS:,}")
        self.cells = np.unique(observed.as_list().coords.astype(int), axis=0)

    def bases(self, family: Family) -> Bases:
        self._budget.spend(50 * self.cells.size, steps=2)
        return Bases(self.cells, counts_of(family), self._budget)

    def all_families(self) -> Iterable[Family]:
        top = self.families.of_size(prod(self.families.shape)).rank
        ranges = [range(1, most + 1) for most in np.atleast_1d(top)]
        self._budget.spend(steps=prod(map(len, ranges)))
        return filter(None, map(self.families.if_possible, product(*ranges)))

    def passes(self, family: Family, base: WhichBases | ArrayLike) -> bool:
        bases = self.bases(family)
        packing = Packing(self.cells, bases.counts, self._budget)

        def holds(chosen: Array) -> bool:
            return packing.exists(bases.constraints(chosen)[1])

        if not isinstance(base, str):
            return holds(bases.checked(base, self.families.shape))
        if base not in ("first", "some", "every"):
            raise ValueError(f"base must be 'first', 'some', 'every' or the cells of a base; got {base!r}.")
        verdicts = map(holds, bases if base != "first" and packing.needs_search else islice(bases, 1))
        return next(verdicts, False) and all(verdicts) if base == "every" else any(verdicts)
