"""Propensities for shards. The descent needs too many steps to give each a pass, so one pass brings back enough.

That is the whole mask if it is small. Otherwise a sample of cells chooses the rank, and for an array, a regular
part of each shard's mask then refines the factors: a cell of a grid costs far less than a sampled one.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from math import log, prod

import numpy as np

from rankfill.compute.arrays import Array, Box
from rankfill.compute.cluster import Task, gathered, shared, task
from rankfill.observations.cells import CellList, GappyArray, extent
from rankfill.observations.entries import cell_keys
from rankfill.observations.sharded import Sharded
from rankfill.observations.shards import Shards, corner, drawn_places, on_piece
from rankfill.propensity.chances import Chances, Logits, divided, total_chance, weighted
from rankfill.propensity.nonconvex import Estimate, estimate_nonconvex
from rankfill.propensity.patterns import Mask, Patches, Sample

MASK_CELLS = 1 << 26  # the most cells of a mask to bring back, where the chunks allow it

_SAMPLED = 600_000  # observed cells, and as many gaps
_COVER = 4  # each slice stays in this many patches


def estimate_on_shards(shards: Shards, rank: Sequence[int] | None, max_rank: int, rng: np.random.Generator) -> Estimate:
    size = prod(shards.shape)
    if size <= MASK_CELLS:
        return estimate_nonconvex(whole_mask(shards), rank, max_rank, rng)
    gaps, patches = _gaps_and_patches(shards, rng) if shards.gridded else (_gaps_of_list(shards, rng), None)
    seen = shards.sample(_SAMPLED).coords
    shift = log(max(len(gaps), 1) / (size - shards.count) * shards.count / len(seen))
    signs = np.repeat(np.array([1, -1], np.int8), [len(seen), len(gaps)])
    sample = Sample(np.concatenate([seen, gaps]), signs, shards.shape, shift)
    found = estimate_nonconvex(sample, rank, max_rank, rng, patches)
    if any(found.rank):
        return found
    return found._replace(logits=Logits.constant(log(shards.count / (size - shards.count)), shards.shape))


def whole_mask(shards: Shards) -> Mask:
    signs = np.full(shards.shape, -1, np.int8)
    if not shards.gridded:
        for box, coords in zip(shards.boxes, gathered([task(_places, piece) for piece in shards.pieces]), strict=True):
            signs[box][tuple(coords.T)] = 1
        return Mask(signs)
    for box, mask in zip(shards.boxes, gathered([task(Mask.of, piece) for piece in shards.pieces]), strict=True):
        signs[box] = mask.signs
    return Mask(signs)


def _places(piece: CellList) -> Array:
    return piece.coords


def _gaps_of_list(shards: Shards, rng: np.random.Generator) -> Array:
    coords = rng.integers(shards.shape, size=(2 * _SAMPLED, len(shards.shape)), dtype=np.int32)
    coords = coords[np.unique(cell_keys(coords, shards.shape), return_index=True)[1]]
    return coords[np.isnan(shards.at(coords))]


def _gaps_and_patches(shards: Shards, rng: np.random.Generator) -> tuple[Array, Patches]:
    """Gaps are drawn at a rate that gives about `_SAMPLED` of them, or from one cell in 16 if they are rare."""
    rate = min(_SAMPLED / (prod(shards.shape) - shards.count), 1 / 16)
    cuts, seeds = _thinning(shards, rng), rng.integers(2**63, size=len(shards.boxes)).tolist()
    works = [partial(_gaps_and_patch, rate, seed, cut) for seed, cut in zip(seeds, cuts, strict=True)]
    gaps, masks = zip(*gathered(list(map(task, works, shards.pieces))), strict=True)
    patches = [
        (tuple(slice(span.start + own.start, span.stop, own.step) for span, own in zip(box, cut, strict=True)), mask)
        for box, cut, mask in zip(shards.boxes, cuts, masks, strict=True)
        if mask.signs.size
    ]
    coords = np.concatenate([own + corner(box) for own, box in zip(gaps, shards.boxes, strict=True)])
    return coords, Patches(patches, shards.shape)


def _gaps_and_patch(rate: float, seed: int, cut: Box, piece: GappyArray) -> tuple[Array, Mask]:
    at = np.unravel_index(drawn_places(prod(piece.shape), rate, seed), piece.shape)
    gaps = np.column_stack(at).astype(np.int32)[~piece.each(lambda array: array[at]).seen()]
    return gaps, Mask(2 * piece.seen(cut).astype(np.int8) - 1)


def _thinning(shards: Shards, rng: np.random.Generator) -> list[Box]:
    """For each shard, every so many slices of each axis. Shards that share slices keep different ones."""
    order = len(shards.shape)
    sharers = [defaultdict[int, list[int]](list) for _ in range(order)]
    for k, box in enumerate(shards.boxes):
        for axis, span in enumerate(box):
            sharers[axis][span.start].append(k)
    widths, steps = np.max([extent(box) for box in shards.boxes], axis=0), np.ones(order, int)
    limits = np.minimum([len(shards.boxes) // len(own) // _COVER for own in sharers], widths)
    while prod(shards.shape) / steps.prod() > MASK_CELLS and (steps < limits).any():
        steps[np.argmax(np.where(steps < limits, widths / steps, 0))] += 1
    starts = np.zeros((len(shards.boxes), order), int)
    for axis, own in enumerate(sharers):
        for members in own.values():
            starts[members, axis] = rng.permutation(len(members)) % steps[axis]
    return [tuple(map(slice, row, widths.tolist(), steps.tolist())) for row in starts.tolist()]


def shared_out(chances: Chances, shards: Shards) -> list[Task]:
    whole = shared(chances)
    return [task(partial(_taken, box), whole) for box in shards.boxes]


def _taken(box: Box, chances: Chances) -> Chances:
    return chances.take(box)


def weighted_shards(shards: Shards, chances: Sequence[Task]) -> Shards:
    parts = zip(shards.boxes, shards.pieces, chances, strict=True)
    mean = sum(gathered([on_piece(total_chance, *part) for part in parts])) / shards.count
    return shards.changed(partial(weighted, mean=mean), chances).resurveyed()


def reweighted_shards(shards: Shards, chances: Sequence[Task]) -> Sharded:
    """Any unit will do, so the survey is not made again."""
    return Sharded(shards.changed(divided, chances))
