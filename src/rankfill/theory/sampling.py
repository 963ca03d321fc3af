"""The sampling thresholds of "Rank Determination for Low-Rank Data Completion", as printed.

They promise only that a rank is in S_Omega, and the paper's step from there to the true rank is not sound.
`rankfill.certify` gives the sound answers, for the cells that were in fact observed.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rankfill.models import Family, Rank
from rankfill.theory.families import Families
from rankfill.theory.lemmas import lemma_of

_ENOUGH = "p > threshold"


class Guarantee(NamedTuple):
    """The paper's claim that sampling above `threshold` puts `rank` in S_Omega, with at least this `probability`.

    It claims nothing if a precondition is `unmet`; the numbers are then merely what its formulas give.
    """

    rank: Rank
    threshold: float
    epsilon: float
    probability: float
    unmet: tuple[str, ...]


def sampling_threshold(
    shape: Sequence[int],
    model: str,
    rank: int | Sequence[int],
    *,
    epsilon: float,
    views: Sequence[int] | None = None,
    split: int | None = None,
) -> Guarantee:
    """The chance of observing each cell, independently, above which the paper puts a rank in S_Omega.

    This is the paper as printed, which is not sound; `rankfill.certify` gives the sound answers.

    Parameters
    ----------
    shape : tuple of int
    model, rank, views, split
        As for `rankfill.fit`. Tucker needs a `split` of at least 1.
    epsilon : float
        Between 0 and 1. A lower one raises both the threshold and the probability.

    Returns
    -------
    Guarantee
        Its threshold can exceed 1, and then no sampling meets it.
    """
    return _guarantee(Families(shape, model, views, split).checked(rank), _checked_epsilon(epsilon))


def column_threshold(
    shape: Sequence[int], model: str, rank: int | Sequence[int], *, epsilon: float, views: Sequence[int] | None = None
) -> Guarantee:
    """The number of uniform samples in each column above which the paper puts a rank in S_Omega.

    This is the paper as printed, which is not sound; `rankfill.certify` gives the sound answers.

    Parameters
    ----------
    model : {"matrix", "multiview"}
    shape, rank, epsilon, views
        As for `sampling_threshold`.

    Returns
    -------
    Guarantee
        Its threshold is a number of cells, and its probability is ``1 - epsilon``.
    """
    if str(model).lower() not in ("matrix", "multiview"):
        raise ValueError(f"The paper counts samples by column only for 'matrix' and 'multiview'; got model={model!r}.")
    family = Families(shape, model, views, None).checked(rank)
    lemma = lemma_of(family)
    return Guarantee(family.rank, lemma.samples(_checked_epsilon(epsilon)), epsilon, 1 - epsilon, lemma.unmet)


def best_probability(
    shape: Sequence[int],
    model: str,
    rank: int | Sequence[int],
    *,
    p: float,
    views: Sequence[int] | None = None,
    split: int | None = None,
) -> Guarantee:
    """`sampling_threshold`, solved for the least epsilon and so the highest probability that `p` allows.

    This is the paper as printed, which is not sound; `rankfill.certify` gives the sound answers.

    Parameters
    ----------
    shape, model, rank, views, split
        As for `sampling_threshold`.
    p : float
        The chance that each cell is observed.

    Returns
    -------
    Guarantee
        If no epsilon will do, its probability is 0, its threshold is the lowest there is, and ``"p > threshold"``
        is unmet.
    """
    family = Families(shape, model, views, split).checked(rank)
    lemma = lemma_of(family)
    if (epsilon := lemma.least_epsilon(_checked_rate(p))) == 1:
        return _guarantee(family, epsilon)._replace(unmet=(*lemma.unmet, _ENOUGH))
    return Guarantee(family.rank, p, epsilon, lemma.probability(epsilon), lemma.unmet)


def largest_rank(
    shape: Sequence[int],
    model: str,
    *,
    p: float,
    epsilon: float,
    step: int | Sequence[int] = 1,
    views: Sequence[int] | None = None,
    split: int | None = None,
) -> Guarantee:
    """`sampling_threshold`, solved for the largest rank that meets its preconditions with a threshold below `p`.

    This is the paper as printed, which is not sound; `rankfill.certify` gives the sound answers.

    Parameters
    ----------
    shape, model, epsilon, views, split
        As for `sampling_threshold`.
    p : float
        The chance that each cell is observed.
    step : int or tuple of int
        A rank, whose multiples are tried, since tuples have no one largest. By default all components are equal.

    Returns
    -------
    Guarantee
        If no multiple will do, it is the one for `step` itself, and `unmet` says why.
    """
    families, p, epsilon = Families(shape, model, views, split), _checked_rate(p), _checked_epsilon(epsilon)

    def at_p(family: Family) -> Guarantee:
        found = _guarantee(family, epsilon)
        return found if p > found.threshold else found._replace(unmet=(*found.unmet, _ENOUGH))

    least = at_p(families.checked(step))

    def multiple(times: int) -> Guarantee | None:
        family = families.if_possible(np.multiply(least.rank, times))
        return at_p(family) if family else None

    def is_too_large(times: int) -> bool:
        # Some preconditions fail only at low ranks, so it takes a new failure to show that a rank is too large.
        return (found := multiple(times)) is None or not set(found.unmet) <= set(least.unmet)

    best = multiple(bisect_left(range(1, max(families.shape) + 1), True, key=is_too_large))
    return best if best and not best.unmet else least


def _guarantee(family: Family, epsilon: float) -> Guarantee:
    lemma = lemma_of(family)
    return Guarantee(family.rank, lemma.rate(epsilon), epsilon, lemma.probability(epsilon), lemma.unmet)


def _checked_epsilon(epsilon: float) -> float:
    if not 0 < epsilon < 1:
        raise ValueError(f"epsilon must lie strictly between 0 and 1; got {epsilon!r}.")
    return epsilon


def _checked_rate(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"p must be a chance between 0 and 1; got {p!r}.")
    return p
