"""Shards regrouped so that each holds whole fibres along a mode, which the Gram matrix of its unfolding needs.

This is the one step in which cells travel. It goes in rounds, each of which fits in memory.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np

from rankfill.compute.arrays import Box, Shape, tiles
from rankfill.compute.cluster import Task, room, task
from rankfill.compute.threads import spans
from rankfill.models.base import index_type
from rankfill.observations.cells import CellList, GappyArray, extent, joined
from rankfill.observations.shards import Shards, placed

GROUP_BYTES = 1 << 27


def cell_bytes(shards: Shards) -> int:
    """What a cell of the grid, or a listed cell in its sorted copies, takes in memory."""
    order, weighted = len(shards.shape), shards.drawn.weights is not None
    if shards.gridded:
        return max(shards.drawn.values.itemsize, 4) + 8 * weighted
    return order * (np.dtype(index_type(shards.shape)).itemsize * (order - 1) + 8 + 4 * weighted)


def stored_bytes(shards: Shards) -> int:
    return cell_bytes(shards) * (prod(shards.shape) if shards.gridded else shards.count)


def has_whole_fibres(shards: Shards, mode: int) -> bool:
    if any(extent(box)[mode] < shards.shape[mode] for box in shards.boxes):
        return False
    firsts = sorted((box[0].start, box[0].stop) for box in shards.boxes)
    return shards.gridded or all(one[1] <= other[0] for one, other in pairwise(firsts))


def whole_fibres(shards: Shards, mode: int) -> list[list[Task]]:
    """Rounds of pieces that span the mode. Their places on the other axes are of no account."""
    return _of_arrays(shards, mode) if shards.gridded else _of_lists(shards, mode)


def _of_arrays(shards: Shards, mode: int) -> list[list[Task]]:
    columns = defaultdict(list)
    for box, piece in zip(shards.boxes, shards.pieces, strict=True):
        across = (*box[:mode], slice(0, 1), *box[mode + 1 :])
        columns[tuple(span.start for span in across), extent(across)].append(piece)
    fibre, most = shards.shape[mode] * cell_bytes(shards), room()
    size = min(GROUP_BYTES, most / 4)
    groups = [
        task(partial(_stacked, mode), *(task(partial(_cut, cut), piece) for piece in pieces))
        for (_, across), pieces in columns.items()
        for cut in tiles(across, int(size // fibre), {mode: slice(None)})
    ]
    # Dask streams the columns one by one, but must hold all the cuts of a column that it is asked for together.
    if fibre * max(prod(across) for _, across in columns) <= most / 4:
        return [groups]
    return [groups[span] for span in spans(0, len(groups), int(most // size))]


def _cut(box: Box, piece: GappyArray) -> GappyArray:
    """A copy, since a view would keep the whole piece alive."""
    return piece if piece.values[box].shape == piece.shape else piece.each(lambda array: array[box].copy())


def _stacked(mode: int, *parts: GappyArray) -> GappyArray:
    def stack(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays, mode)

    hidden = None
    if any(part.hidden is not None for part in parts):
        hidden = stack([np.zeros(part.shape, bool) if part.hidden is None else part.hidden for part in parts])
    return GappyArray(stack([part.values for part in parts]), hidden, stack([part.weights for part in parts]))


def _of_lists(shards: Shards, mode: int) -> list[list[Task]]:
    """The cells of a fibre share their slice on any other axis, so runs of those slices make the groups."""
    axis = max(set(range(len(shards.shape))) - {mode}, key=lambda n: np.count_nonzero(shards.slice_counts[n]))
    most = room(costly=True)
    size, counts = min(GROUP_BYTES, most / 4), shards.slice_counts[axis]
    keys = (np.cumsum(counts) - counts) * cell_bytes(shards) // size
    used = np.flatnonzero(counts)
    edges = [*used[np.unique(keys[used], return_index=True)[1]].tolist(), len(counts)]
    rounds = []
    for span in spans(0, len(edges) - 1, int(most // size)):
        own = edges[span.start : span.stop + 1]
        pairs = zip(shards.boxes, shards.pieces, strict=True)
        dealt = [task(partial(_dealt, axis, own, box, shards.shape), piece) for box, piece in pairs]
        rounds.append([task(_joined, *(task(itemgetter(k), hand) for hand in dealt)) for k in range(len(own) - 1)])
    return rounds


def _dealt(axis: int, edges: Sequence[int], box: Box, shape: Shape, piece: CellList) -> list[CellList]:
    cells = placed(piece, box, shape)
    order = np.argsort(cells.coords[:, axis].astype(index_type(shape)), kind="stable")
    return [cells.select(order[a:b]) for a, b in pairwise(cells.coords[order, axis].searchsorted(edges))]


def _joined(*parts: CellList) -> CellList:
    return joined(list(parts))
