"""A small network that says how far to move from a first fill towards each of some rival guesses.

Two hidden layers give a weight for each rival, once for the mean and once for the median. It is trained by Adam
(Kingma and Ba 2015) with decoupled weight decay, and is written in NumPy so that it saves as plain arrays.
"""

from typing import NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.compute.progress import report

_WIDTH = 96
_BATCH = 512
_RATE = 5e-3
_DECAY = 0.1
_GAIN = np.float32(0.1)


class Lessons(NamedTuple):
    """A row for each cell. Distances and targets are from the first fill, in units of `scales`."""

    inputs: Array
    distances: Array  # of the rivals
    series: Array
    scales: Array
    targets: Array

    def select(self, rows: Array | slice) -> Self:
        return type(self)(*(array[rows] for array in self))


class Network(NamedTuple):
    first: Array
    embedding: Array  # a row for each series
    second: Array
    second_bias: Array
    last: Array
    last_bias: Array

    def moves(self, lessons: Lessons) -> Array:
        """For each cell, to its mean and to its median."""
        return self._forward(lessons)[-1]

    def _forward(self, lessons: Lessons) -> tuple[Array, Array, Array]:
        inner = np.maximum(lessons.inputs @ self.first + self.embedding[lessons.series], 0)
        outer = np.maximum(inner @ self.second + self.second_bias, 0)
        weights = (outer @ self.last + self.last_bias).reshape(len(outer), 2, -1)
        return inner, outer, _GAIN * np.einsum("nhr,nr->nh", weights, lessons.distances)

    def gradient(self, lessons: Lessons) -> "Network":
        """Of the mean's squared error and the median's absolute one, up to a common factor."""
        inner, outer, moves = self._forward(lessons)
        errors = moves - lessons.targets[:, None]
        errors[:, 0] = errors[:, 0].clip(-10, 10) * np.minimum(lessons.scales, 3) / 3
        errors[:, 1] /= np.sqrt(errors[:, 1] ** 2 + np.float32(0.01))
        errors *= lessons.scales[:, None]
        at_last = (errors[:, :, None] * lessons.distances[:, None]).reshape(len(errors), -1)
        at_second = at_last @ self.last.T * (outer > 0)
        at_first = at_second @ self.second.T * (inner > 0)
        is_own = np.arange(len(self.embedding))[:, None] == lessons.series
        at_embedding = is_own.astype(np.float32) @ at_first
        return Network(
            lessons.inputs.T @ at_first,
            at_embedding,
            inner.T @ at_second,
            at_second.sum(axis=0),
            outer.T @ at_last,
            at_last.sum(axis=0),
        )


def trained(lessons: Lessons, series: int, steps: int, rng: np.random.Generator) -> Network:
    """It starts with no move at all."""
    inputs, outputs = lessons.inputs.shape[1], 2 * lessons.distances.shape[1]
    shapes = [(inputs, _WIDTH), (series, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH,), (_WIDTH, outputs), (outputs,)]
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    flat, velocity, squares = np.zeros((3, ends[-1]), np.float32)
    network = Network(*(part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)))
    for matrix in (network.first, network.second):
        matrix[:] = rng.standard_normal(matrix.shape) / len(matrix) ** 0.5
    for step in range(steps):
        report(step / steps, "second stage")
        batch = lessons.select(rng.integers(len(lessons.targets), size=_BATCH))
        gradient = np.concatenate([part.ravel() for part in network.gradient(batch)])
        velocity += 0.1 * (gradient - velocity)
        squares += 0.005 * (gradient**2 - squares)
        rate = _RATE * min(1, (step + 1) / 50) * (1 - step / steps)
        flat -= rate * (velocity / (np.sqrt(squares / (1 - 0.995 ** (step + 1))) + 1e-6) + _DECAY * flat)
    return network
