"""`rankfill.complete`: the best fill, with nothing to tune."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rankfill.api.arguments import checked_seed, family_type, model_options, positive_integer, require_room_to_fill
from rankfill.api.fit import Fit, warn_of_doubts
from rankfill.api.notices import Labels, UnderdeterminedWarning, name_slices
from rankfill.completion.candidates import Candidate, LowRank, Mean
from rankfill.completion.contest import Contest, choose
from rankfill.completion.filling import Filling
from rankfill.completion.ranks import MAX_RANK, WIDEST, Ladder, search
from rankfill.compute.arrays import Array, Shape
from rankfill.compute.progress import progress
from rankfill.compute.threads import all_cores
from rankfill.containers import Opened, open_data
from rankfill.models import Family, Rank
from rankfill.observations.cells import Cells, GappyArray
from rankfill.observations.entries import checked_coords
from rankfill.solvers.engine import Engine, Fitted

_WEIGHT_CAP = 10


class Completion:
    """Filled data, with what was chosen and the error to expect. Print it for a summary.

    Attributes
    ----------
    model : str
        The chosen model, or ``"mean"`` if no low-rank model beat the mean or there was nothing to fill.
    rank : int or tuple of int
        0 for the mean.
    expected_error : float
        The RMSE on held-out cells, in the data's units; NaN if none could be held out. It holds for gaps that
        are scattered like the observed cells.
    fit : Fit or None
        The chosen low-rank model, for its factors.
    unfilled : int
        The number of gaps that stay NaN, since they lie in an empty slice or between unconnected blocks.
    empty_slices : list of arrays
        For each axis, the slices with no observed cell.
    """

    def __init__(self, opened: Opened, chosen: Candidate, filling: Filling, errors: dict[Candidate, float]) -> None:
        self._filling, self._wrap, self._errors = filling, opened.wrap, errors
        self.shape: Shape = opened.cells.shape
        self.model: str = chosen.name
        self.rank: Rank = chosen.rank
        self.expected_error = errors.get(chosen, float("nan"))
        self.fit = Fit(filling.predictor, filling.dtype) if isinstance(filling.predictor, Fitted) else None
        self.unfilled = prod(self.shape) - filling.support.size
        self.empty_slices = filling.support.empty
        self._gaps = prod(self.shape) - opened.cells.count

    @cached_property
    def filled(self) -> Any:
        """The data with its gaps filled. Listed and sparse data give an ndarray, or `MemoryError` if too large."""
        if self._filling.array is None:
            require_room_to_fill(self.shape, self._filling.dtype)
        with all_cores():
            return self._wrap(self._filling.dense())

    def predict(self, coords: ArrayLike) -> Array:
        """The values of `filled` at the cells in an (n, order) integer array, without forming it."""
        with all_cores():
            return self._filling.at(checked_coords(coords, self.shape))

    def _summary(self, labels: Labels | None = None) -> str:
        size = " x ".join(f"{length:,}" for length in self.shape)
        if not self._gaps:
            return f"The {size} array has no gaps."
        lines = [f"Filled {self._gaps - self.unfilled:,} of {self._gaps:,} gaps in a {size} array"]
        lines.append(f"Model: {_name(self.model, self.rank)}")
        if self._errors:
            lines.append(f"Expected error: {self.expected_error:.4g} (RMSE on held-out cells)")
        else:
            lines.append("Expected error: unknown, as no cell could be held out")
        ranked = sorted(self._errors.items(), key=lambda item: -item[1])
        best_of_kind = {c.name: f"{_name(c.name, c.rank)}: {e:.4g}" for c, e in ranked if c.name != self.model}
        others = list(reversed(best_of_kind.values()))
        if others:
            lines.append(f"Also tried: {'; '.join(others)}")
        if names := name_slices(self.empty_slices, labels):
            lines.append(f"Left empty, as they have no observed cell: {names}")
        if (blocks := self._filling.support.group_count) > 1:
            lines.append(f"Left empty: the cells between {blocks:,} blocks that no observed cell connects")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self._summary()


def complete(
    data: Any,
    *,
    model: str | None = None,
    rank: int | Sequence[int] | None = None,
    max_rank: int = MAX_RANK,
    weights: Any = None,
    views: Sequence[int] | None = None,
    split: int | None = None,
    seed: int | None = 0,
) -> Completion:
    """Fill the gaps, with the model and rank that best predict held-out cells.

    Observed cells come back unchanged. Gaps that the data says nothing about stay NaN.

    Parameters
    ----------
    data : array, masked array, SciPy sparse array or Entries
        Gaps are NaN, masked, or not stored. At least two axes.
    model, rank : optional
        Pin the choice; see `fit`.
    max_rank : int
        The limit of the search for a rank.
    weights, views, split, seed : optional
        As for `fit`. `views` implies the multi-view model, and `split` the Tucker model.

    Returns
    -------
    Completion

    Warns
    -----
    UnderdeterminedWarning
        If the chosen rank is `max_rank`, or has more parameters than there are observed cells.
    ConvergenceWarning
        If the final fit stopped before it had settled.

    Examples
    --------
    >>> import numpy as np, rankfill
    >>> table = np.outer([1.0, 2, 3, 4], [1, 10, 100, 1000])
    >>> table[2, 2] = np.nan
    >>> result = rankfill.complete(table)
    >>> result.rank, result.filled[2].round(6).tolist()
    (1, [3.0, 30.0, 300.0, 3000.0])
    """
    seed, max_rank = checked_seed(seed), positive_integer("max_rank", max_rank)
    with all_cores(), progress("Filling"):
        opened = open_data(data, weights)
        cells = _with_capped_weights(opened.cells)
        _require_exact_copy(opened)
        if isinstance(cells, GappyArray):
            require_room_to_fill(cells.shape, opened.dtype)
        kinds = _kinds(model, cells.shape, views, split)
        ladders = [Ladder(kind, cells.shape, max_rank, model_options(kind, views, split)) for kind in kinds]
        pinned = None if rank is None else _pinned(ladders, rank)
        widest = max((max(family.widths) for family in pinned or []), default=max(WIDEST, max_rank))
        engine = Engine(cells, ladders[0].at(1).shape, widest)

        chosen: Candidate = Mean()
        errors: dict[Candidate, float] = {}
        trial = None
        if cells.count < prod(cells.shape):
            chosen, trial, errors = _select(Contest(engine, seed), ladders, pinned, model is not None)
        predictor = chosen.final(engine, seed, trial)
        filling = Filling(cells, predictor, engine.support, opened.dtype)
    if isinstance(predictor, Fitted):
        warn_of_doubts(predictor)
        if pinned is None and any(ladder.is_at_limit(predictor.family) for ladder in ladders):
            message = f"The chosen rank {chosen.rank} is at the limit of the search. A higher max_rank may fill better."
            warnings.warn(message, UnderdeterminedWarning, stacklevel=2)
    return Completion(opened, chosen, filling, errors)


def _select(
    contest: Contest, ladders: list[Ladder], pinned: list[Family] | None, model_given: bool
) -> tuple[Candidate, Any, dict[Candidate, float]]:
    """The choice, its trial, and the finalists' errors."""
    if not contest.count:
        return LowRank(pinned[0] if pinned else ladders[0].at(1)) if pinned or model_given else Mean(), None, {}
    mean = contest.score(Mean())
    finalists = [contest.score(LowRank(family)) for family in pinned] if pinned else search(contest, ladders)
    best = choose(finalists if pinned or model_given else [*finalists, mean])
    return best.candidate, best.trials[0], {score.candidate: contest.rmse(score) for score in (*finalists, mean)}


def _kinds(model: str | None, shape: Shape, views: Sequence[int] | None, split: int | None) -> list[type[Family]]:
    if model is None and views is None and split is None:
        return list(map(family_type, ["matrix"] if len(shape) == 2 else ["cp", "tucker", "tt"]))
    return [family_type(model if model is not None else "tucker" if views is None else "multiview")]


def _pinned(ladders: list[Ladder], rank: Any) -> list[Family]:
    """The families that can have this rank, or the first one's reason why it cannot."""
    families = []
    for ladder in ladders:
        with suppress(ValueError):
            families.append(ladder.kind.checked(ladder.shape, rank, **ladder.options))
    return families or [ladders[0].kind.checked(ladders[0].shape, rank, **ladders[0].options)]


def _with_capped_weights(cells: Cells) -> Cells:
    """A few cells of great weight would stall the sweeps, and decide the choice alone."""
    if cells.weights is None or (drawn := cells.sample(100_000).weights) is None:
        return cells
    return replace(cells, weights=np.minimum(cells.weights, _WEIGHT_CAP * np.quantile(drawn, 0.8)))


def _require_exact_copy(opened: Opened) -> None:
    values = opened.cells.values
    if values.dtype.kind in "iu" and values.itemsize == 8:
        seen = opened.cells.seen() if isinstance(opened.cells, GappyArray) else True
        if np.any(((values > 2**53) | (values < -(2**53))) & seen):
            raise ValueError("data holds integers beyond 2**53, which would change as floats. Subtract an offset.")


def _name(model: str, rank: Rank) -> str:
    return f"{model} of rank {rank}" if rank else "the mean"
