"""The compiled loops of the forest. `features` has a row for each feature, and may hold NaN."""

import numpy as np
from numba import njit

from rankfill.compute.arrays import Array

_compiled = njit(cache=True, nogil=True, error_model="numpy")


@_compiled  # type: ignore[untyped-decorator]
def _goes_left(value: float, cut: float, takes_gaps: bool) -> bool:
    return (value <= cut) | (takes_gaps & (value != value))


@_compiled  # type: ignore[untyped-decorator]
def grow(
    features: Array,
    outputs: Array,
    targets: Array,
    width: int,
    trees: int,
    tries: int,
    leaf: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Extremely randomised trees (Geurts et al. 2006). Row i's target is `targets[i]` in the channel `outputs[i]`.

    It returns the nodes of all trees, with the roots first. Each has links, a cut and a mean. Its links are its left
    child or 0, its feature, and whether gaps go left. The right child follows the left.
    """
    count = features.shape[1]
    most = trees * (2 * count // leaf + 1)
    links = np.zeros((most, 3), np.int32)
    cuts = np.zeros(most, np.float32)
    means = np.zeros((most, width), np.float32)
    stack = np.zeros((count + 1, 3), np.int64)
    whole = np.zeros(width)
    left = np.zeros(width)
    rows = np.arange(count)
    used = trees
    for tree in range(trees):
        stack[0] = tree, 0, count
        top = 1
        while top:
            top -= 1
            node, start, stop = stack[top]
            size = stop - start
            whole[:] = 0
            for row in rows[start:stop]:
                whole[outputs[row]] += targets[row]
            for channel in range(width):
                means[node, channel] = whole[channel] / size
            best = 1e-9
            for _ in range(tries if size >= 2 * leaf else 0):
                feature = int(rng.random() * len(features))
                values = features[feature]
                first = values[rows[start + int(rng.random() * size)]]
                second = values[rows[start + int(rng.random() * size)]]
                first, second = np.fmin(first, second), np.fmax(first, second)
                cut = np.float32(first + (second - first) * rng.random())
                takes_gaps = rng.random() < 0.5
                lefts = 0
                left[:] = 0
                for row in rows[start:stop]:
                    goes = _goes_left(values[row], cut, takes_gaps)
                    lefts += goes
                    left[outputs[row]] += goes * targets[row]
                if min(lefts, size - lefts) < leaf:
                    continue
                gain = 0.0
                for channel in range(width):
                    gain += (left[channel] - whole[channel] * lefts / size) ** 2 * size / (lefts * (size - lefts))
                if gain > best:
                    best = gain
                    links[node] = used, feature, np.int64(takes_gaps)
                    cuts[node] = cut
            if links[node, 0]:
                middle = start
                for place in range(start, stop):
                    if _goes_left(features[links[node, 1], rows[place]], cuts[node], links[node, 2] > 0):
                        rows[place], rows[middle] = rows[middle], rows[place]
                        middle += 1
                stack[top] = used, start, middle
                stack[top + 1] = used + 1, middle, stop
                top += 2
                used += 2
    return links[:used].copy(), cuts[:used].copy(), means[:used].copy()


@_compiled  # type: ignore[untyped-decorator]
def leaves(features: Array, links: Array, cuts: Array, trees: int) -> Array:
    """For each tree and row, the leaf that it reaches."""
    found = np.empty((trees, features.shape[1]), np.int32)
    for tree in range(trees):
        for row in range(features.shape[1]):
            node = tree
            while links[node, 0]:
                node = links[node, 0] + 1 - _goes_left(features[links[node, 1], row], cuts[node], links[node, 2] > 0)
            found[tree, row] = node
    return found
