"""`rankfill.certify`: what a pattern of observed cells proves, whatever their values."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.arguments import checked_seed, family_type, model_options, require_room_to_fill
from rankfill.api.notices import name_slices
from rankfill.compute.arrays import Array, Shape
from rankfill.compute.progress import progress
from rankfill.compute.threads import all_cores, spans
from rankfill.containers import Labels, open_pattern
from rankfill.models import Rank
from rankfill.observations.cells import merged_coords
from rankfill.observations.entries import checked_coords
from rankfill.observations.support import shortfalls
from rankfill.rank.numerical import UndecidedError
from rankfill.rank.offenders import Bound, bounds_rank
from rankfill.rank.pattern import Basis, Finding, Pattern

Value = TypeVar("Value")

_BASES = {Basis.COUNTING: "counting", Basis.EXACT: "exact arithmetic", Basis.NUMERICAL: "numerical evidence"}
_WITH_NOISE = (
    "For noisy data this says only whether the cells are placed to pin the model down, not that its rank is right."
)
_QUESTIONS = ("Finitely many completions", "finite"), ("An exact completion bounds the true rank", "bounds_rank")


class Certificate:
    """What a pattern proves at one rank, for generic data. Each answer is computed when it is first asked for.

    An answer that is out of reach raises `UndecidedError`.

    Attributes
    ----------
    model : str
    rank : int or tuple of int
    shape : tuple of int
    observed : int
    evidence : dict
        For each answer so far, what it rests on: ``"counting"`` is a proof, ``"exact arithmetic"`` is one except
        with a chance under 1e-12, and ``"numerical evidence"`` is none.
    """

    def __init__(self, pattern: Pattern, shape: Shape, labels: Labels | None = None) -> None:
        self._labels = labels
        self._pattern, self.shape, self.observed = pattern, shape, len(pattern.coords)
        self.model: str = pattern.family.name
        self.rank: Rank = pattern.family.rank
        self.evidence: dict[str, str] = {}

    @property
    def dimension(self) -> int:
        """The model's degrees of freedom."""
        return self._pattern.dimension

    @property
    def independent(self) -> int:
        """How many of the observed cells are independent: the rank of their Jacobian."""
        return self._answer("independent", lambda: self._pattern.independent)

    @property
    def finite(self) -> bool:
        """Whether data of this rank has only finitely many completions of this rank."""
        return self._answer("finite", lambda: self._pattern.finite)

    @property
    def bounds_rank(self) -> bool:
        """Whether an exact completion of this rank shows that the true rank is no higher, in any component.

        For a vector rank, False means only that this was not shown.
        """
        return self._answer("bounds_rank", lambda: self._bound.finding)

    @property
    def witnesses(self) -> dict[Rank, Array | None]:
        """For each least rank that is not below this one, the observed cells that rule it out, up to the first None."""
        _ = self.bounds_rank
        merged = self._pattern.family.shape
        return {
            rank: None if cells is None else _unmerged(cells, merged, self.shape)
            for rank, cells in self._bound.witnesses.items()
        }

    @property
    def cells_needed(self) -> int:
        """At least this many more cells are needed for `finite`."""
        if self.finite:
            return 0
        counted = "independent" in self.evidence or self._pattern.packed.is_small
        return self.dimension - self.independent if counted else max(self._pattern.lacking, 1)

    @property
    def thin_slices(self) -> list[Array]:
        """For each axis, the slices with fewer cells than parameters. Axes that `split` leaves whole count as one."""
        return list(map(np.flatnonzero, shortfalls(self._pattern.family, self._pattern.counts)))

    def determined(self, coords: ArrayLike | None = None) -> Array:
        """Whether cells can take only finitely many values at this rank: all, or those in an (n, order) array."""
        if coords is not None:
            cells = merged_coords(checked_coords(coords, self.shape), self.shape, len(self._pattern.counts))
            return self._answer("determined", lambda: self._pattern.determines(cells))
        require_room_to_fill(self.shape, np.dtype(bool))
        flat = np.empty(prod(self.shape), bool)
        for span in spans(0, len(flat), 1 << 21):
            flat[span] = self.determined(np.column_stack(np.unravel_index(np.r_[span], self.shape)))
        return flat.reshape(self.shape)

    @cached_property
    def _bound(self) -> Bound:
        return bounds_rank(self._pattern)

    def _answer(self, name: str, find: Callable[[], Finding[Value]]) -> Value:
        with all_cores(), progress("Certifying"):
            value, basis = find()
        self.evidence[name] = _BASES[basis]
        return value

    def __repr__(self) -> str:
        lines = [f"{self.observed:,} observed cells of the shape {self.shape}, under {self.model} of rank {self.rank}"]
        for question, name in _QUESTIONS:
            try:
                answer = getattr(self, name)
                lines.append(f"{question}: {'yes' if answer else 'no'}, by {self.evidence[name]}")
                if not answer:
                    reasons = self._why_not_finite() if name == "finite" else self._why_no_bound()
                    lines += [f"  {reason}" for reason in reasons]
            except UndecidedError as error:
                lines.append(f"{question}: undecided. {error}")
        return "\n".join([*lines, _WITH_NOISE])

    def _why_not_finite(self) -> list[str]:
        labels = self._labels if len(self.thin_slices) == len(self.shape) else None
        reasons = [f"It needs at least {self.cells_needed:,} more, for {self.dimension:,} degrees of freedom"]
        if names := name_slices(self.thin_slices, labels):
            reasons.append(f"Slices with fewer cells than parameters: {names}")
        if (support := self._pattern.support).group_count > 1:
            firsts = np.unique(support.groups[0], return_index=True)[1]
            names = name_slices([np.sort(firsts[support.groups[0][firsts] >= 0])], labels)
            reasons.append(f"No cell connects {support.group_count:,} blocks, which start at {names}")
        return reasons

    def _why_no_bound(self) -> list[str]:
        if np.ndim(self.rank):
            return [f"No cells were found that tell it from the rank {list(self._bound.witnesses)[-1]}"]
        return ["No observed cell is redundant, so data of any rank would fit"]


def certify(
    mask: Any,
    model: str,
    rank: int | Sequence[int],
    *,
    views: Sequence[int] | None = None,
    split: int | None = None,
    seed: int | None = 0,
) -> Certificate:
    """Find what the observed cells can prove at a rank, from their positions alone.

    Parameters
    ----------
    mask : array, or any data that `complete` takes
        True or 1 where a cell is observed. Data stands for its own pattern.
    model, rank, views, split
        As for `fit`.
    seed : int or None
        For the random point at which the Jacobian is taken.

    Returns
    -------
    Certificate

    Examples
    --------
    >>> import rankfill
    >>> proof = rankfill.certify([[1, 1], [1, 0]], "matrix", 1)
    >>> proof.finite, proof.bounds_rank
    (True, False)
    """
    kind, rng = family_type(model), np.random.default_rng(checked_seed(seed))
    with all_cores():
        opened = open_pattern(mask)
        cells = opened.cells
        family = kind.checked(cells.shape, rank, **model_options(kind, views, split))
        coords = cells.as_list().merged(family.shape).coords.astype(np.int32)
        return Certificate(Pattern(family, coords, rng), cells.shape, opened.labels)


def _unmerged(coords: Array, merged: Shape, shape: Shape) -> Array:
    lead = len(shape) - len(merged) + 1
    return np.column_stack([*np.unravel_index(coords[:, 0], shape[:lead]), coords[:, 1:]])
