"""The shapes of the gaps, and observed cells that are held out in the same shapes."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.observations.cells import CellList, Cells, GappyArray, joined
from rankfill.observations.holdout import fold_size, held_out
from rankfill.observations.support import Support

_CHANCE = 0.002  # the share of scattered gaps that may pass for an outage
_COMMON = 0.03  # the share of the gaps from which runs along an axis count
_WEIGHT_CAP = 5
_LARGEST_OUTAGE = 2.5  # in folds


class Kind(IntEnum):
    SCATTERED = 0
    OUTAGE = 1  # in a run along some axis, or a whole fibre
    EMPTY_SLICE = 2
    NONE = 3  # observed, or not to be filled


@dataclass(frozen=True, eq=False)
class Held:
    """Held-out cells. Their weights make them stand for the gaps."""

    cells: CellList
    kinds: Array
    groups: Array  # the cells of one outage share a number, since their errors go together

    @property
    def weights(self) -> Array:
        return np.ones(self.cells.count) if self.cells.weights is None else self.cells.weights

    def select(self, which: Array) -> Self:
        return type(self)(self.cells.select(which), self.kinds[which], self.groups[which])

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        offsets = np.cumsum([0, *(part.groups.max(initial=0) + 1 for part in parts)])
        groups = np.concatenate([part.groups + offset for part, offset in zip(parts, offsets, strict=False)])
        return cls(joined([part.cells for part in parts]), np.concatenate([part.kinds for part in parts]), groups)


@dataclass(frozen=True, eq=False)
class GapShapes:
    kinds: Array
    corners: Array  # for each gap, the flat position at which its outage starts
    runs: dict[int, Array]  # the axes along which gaps come in runs, with the gaps that do

    @classmethod
    def of(cls, seen: Array, wanted: Array, informed: Array | None = None) -> Self:
        """`wanted` marks the gaps that are to be filled, and `informed` those with a known limit."""
        kinds = np.where(wanted, Kind.SCATTERED, Kind.NONE).astype(np.uint8)
        corners, runs = np.arange(seen.size, dtype=np.int32).reshape(seen.shape), {}
        for mode in range(seen.ndim):
            if (found := _long_runs(seen, wanted, mode)) is not None:
                long, steps = found
                kinds[long], runs[mode] = Kind.OUTAGE, long
                corners -= steps * prod(seen.shape[mode + 1 :])
        known = seen if informed is None else seen | informed
        for mode in range(seen.ndim):
            empty = np.flatnonzero(~known.any(axis=tuple(n for n in range(seen.ndim) if n != mode)))
            for run in np.split(empty, np.flatnonzero(np.diff(empty) > 1) + 1) if len(empty) else ():
                at: tuple[Any, ...] = (*[slice(None)] * mode, run)
                kinds[at] = np.where(wanted[at], Kind.EMPTY_SLICE, Kind.NONE)
                corners[at] = run[0] * prod(seen.shape[mode + 1 :])
        return cls(kinds, corners, runs)

    @cached_property
    def shares(self) -> Array:
        counts = np.bincount(self.kinds.ravel(), minlength=len(Kind))[: Kind.NONE]
        return counts / counts.sum() if counts.any() else np.eye(Kind.NONE)[Kind.SCATTERED]

    def copies(self, kind: Kind, cells: GappyArray, wanted: float, rng: np.random.Generator) -> Held:
        """About `wanted` observed cells, under gaps of one kind that are moved whole to random places."""
        places = np.flatnonzero(self.kinds == kind)
        places = places[np.argsort(self.corners.ravel()[places], kind="stable")]
        _, starts, sizes = np.unique(self.corners.ravel()[places], return_index=True, return_counts=True)
        density = cells.count / cells.values.size
        most = int(_LARGEST_OUTAGE * fold_size(cells.count) / density)
        sizes = np.minimum(sizes, most)
        drawn = rng.integers(len(sizes), size=int(2 * wanted / density / max(sizes.mean(), 1)) + 1)
        drawn = drawn[: 1 + np.searchsorted(sizes[drawn].cumsum(), wanted / density)]
        groups = np.repeat(np.arange(len(drawn)), sizes[drawn])
        places = places[(starts[drawn] - sizes[drawn].cumsum() + sizes[drawn])[groups] + np.arange(len(groups))]
        shifts = rng.integers(cells.shape, size=(len(drawn), len(cells.shape)))
        moved = np.ravel_multi_index(np.unravel_index(places, cells.shape) + shifts[groups].T, cells.shape, "wrap")
        distinct, firsts = np.unique(moved, return_index=True)
        at = np.unravel_index(distinct, cells.shape)
        weights = None if cells.weights is None else cells.weights[at]
        listed = CellList(np.column_stack(at).astype(np.int32), cells.values[at], cells.shape, weights)
        return Held(listed, np.full(len(distinct), kind, np.uint8), groups[firsts]).select(cells.seen()[at])


def hold_out(
    cells: Cells, shapes: GapShapes | None, support: Support, folds: int, seed: int, by_odds: bool
) -> list[Held]:
    """Each kind of gap gets cells by the root of its share, so that a rare one is measured too."""
    shares = np.eye(Kind.NONE)[Kind.SCATTERED] if shapes is None else shapes.shares
    parts, rng = np.sqrt(shares) / np.sqrt(shares).sum(), np.random.default_rng(seed)
    held = []
    for scattered in held_out(cells, seed, folds, max(parts[Kind.SCATTERED], 0.1)):
        pieces = [Held(scattered, np.zeros(scattered.count, np.uint8), np.arange(scattered.count))]
        if shapes is not None and isinstance(cells, GappyArray):
            for kind in (Kind.OUTAGE, Kind.EMPTY_SLICE):
                if shares[kind]:
                    pieces.append(shapes.copies(kind, cells, parts[kind] * fold_size(cells.count), rng))
        fold = Held.joined(pieces[::-1])
        if len(pieces) > 1:  # a cell that is drawn twice counts as the larger kind
            fold = fold.select(np.unique(np.ravel_multi_index(fold.cells.coords.T, cells.shape), return_index=True)[1])
        if fold.cells.count < cells.count:
            held.append(_weighted(fold, shares, support if by_odds else None))
    return held


def _weighted(fold: Held, shares: Array, support: Support | None) -> Held:
    """A cell counts by the odds of a gap in its slices, and each kind by its share of the gaps."""
    cells, odds = fold.cells, np.ones(fold.cells.count)
    if support is not None and len(support.counts) == len(cells.shape):
        total = float(prod(len(used) for used in support.used))
        for at, counts, used in zip(cells.coords.T, support.counts, support.used, strict=True):
            usual = total / support.observed - 1 + 1e-9
            odds *= (total / len(used) - counts[at] + 4 * usual) / (counts[at] + 4) / usual
    odds = np.minimum(odds, _WEIGHT_CAP * odds.mean()) * (1.0 if cells.weights is None else cells.weights)
    sums = np.bincount(fold.kinds, odds, len(shares))
    weights = odds * np.maximum(shares, 1e-3)[fold.kinds] / sums[fold.kinds] * len(odds)
    return Held(CellList(cells.coords, cells.values, cells.shape, weights), fold.kinds, fold.groups)


def _long_runs(seen: Array, wanted: Array, mode: int) -> tuple[Array, Array] | None:
    """The gaps in runs too long for chance and their steps from the start, if there are more than chance gives."""
    seen, gaps, size = np.moveaxis(seen, mode, -1), np.moveaxis(wanted, mode, -1), seen.shape[mode]
    if size < 2:
        return None
    rate = (np.count_nonzero(seen[..., :-1] & gaps[..., 1:]) + 1) / (np.count_nonzero(seen[..., :-1]) + 2)
    edges = np.flatnonzero(np.diff(np.pad(gaps.reshape(-1, size), ((0, 0), (1, 0))).ravel(), append=False))
    lengths = edges[1::2] - edges[::2]
    possible = np.arange(size + 1)
    chances = rate ** np.maximum(possible - 1, 0) * np.where(possible == size, 1, possible * (1 - rate) + rate)
    is_long = (chances < _CHANCE)[lengths]
    if lengths @ is_long <= _COMMON * lengths.sum():
        return None
    long, steps = np.zeros(gaps.shape, bool), np.zeros(gaps.shape, np.int32)
    long[gaps] = np.repeat(is_long, lengths)
    steps[gaps] = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return np.moveaxis(long, -1, mode), np.moveaxis(steps * long, -1, mode)
