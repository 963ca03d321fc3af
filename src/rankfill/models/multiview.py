"""Two matrices side by side that share their rows, with ranks r1 and r2, and a joint rank.

It is a low-rank matrix in which the first view uses the first r1 components and the second view the last r2.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array, Shape, left_vectors, orthonormal
from rankfill.models.base import Family, Model, Part, whole_numbers
from rankfill.models.cp import CP, MatrixFamily, singular_form
from rankfill.models.tucker import Tucker


@dataclass(frozen=True, eq=False)
class MultiView(CP):
    ranks: tuple[int, int] = (0, 0)

    def canonical(self) -> Self:
        """The shared components, and then each view's own apart from those, in singular form."""
        left, right = (block.copy() for block in self.blocks)
        joint = left.shape[1]
        shared = slice(joint - self.ranks[1], self.ranks[0])
        basis, triangle = orthonormal(left[:, shared])
        left[:, shared], right[:, shared] = basis, right[:, shared] @ triangle.T
        for own in (slice(0, shared.start), slice(shared.stop, joint)):
            overlap = basis.T @ left[:, own]
            left[:, own] -= basis @ overlap
            right[:, shared] += right[:, own] @ overlap.T
        for group in (slice(0, shared.start), shared, slice(shared.stop, joint)):
            if group.stop > group.start:
                used = right[:, group].any(axis=1)
                if used.sum() >= group.stop - group.start:
                    left[:, group], right[used, group] = singular_form(left[:, group], right[used, group])
        return replace(self, blocks=(left, right))

    def _order(self, weights: Array) -> Array:
        return np.arange(len(weights))


@dataclass(frozen=True)
class MultiViewFamily(Family):
    name = "multiview"
    option = "views"
    rank: tuple[int, int, int]
    views: tuple[int, int]

    @classmethod
    def checked(cls, shape: Shape, rank: Any, views: Any = None) -> Self:
        views = cls.of_size(shape, 1, views).views
        r1, r2, joint = whole_numbers("rank", rank, 3, "three positive integers (r1, r2, joint)")
        if not (max(r1, r2) <= joint <= min(shape[0], r1 + r2) and r1 <= views[0] and r2 <= views[1]):
            raise ValueError(
                f"rank={rank} is impossible for views {views} of {shape[0]} rows: r1 and r2 must not exceed their "
                "views' columns, and the joint rank must lie between max(r1, r2) and min(r1 + r2, rows)."
            )
        return cls(shape, (r1, r2, joint), views)

    @classmethod
    def of_size(cls, shape: Shape, size: int, views: Any = None) -> Self:
        first, second = whole_numbers("views", views, 2, "the numbers of columns in the two views, (n1, n2)")
        if len(shape) != 2 or first + second != shape[1]:
            raise ValueError(f"views={views} must add up to the columns of a matrix, but the shape is {shape}.")
        joint = min(size, *shape)
        return cls(shape, (min(joint, first), min(joint, second), joint), (first, second))

    @property
    def dimension(self) -> int:
        (r1, r2, joint), (n1, n2) = self.rank, self.views
        return joint * (self.shape[0] - joint + r1 + r2) + r1 * (n1 - r1) + r2 * (n2 - r2)

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.rank[2],) * 2

    def parts(self, mode: int) -> list[Part]:
        if mode == 0:
            return super().parts(mode)
        (r1, r2, joint), border = self.rank, self.views[0]
        return [Part(slice(0, border), slice(0, r1)), Part(slice(border, self.shape[1]), slice(joint - r2, joint))]

    def keeping(self, slices: Sequence[Array]) -> Self:
        first = int(np.searchsorted(slices[1], self.views[0]))
        return replace(super().keeping(slices), views=(first, len(slices[1]) - first))

    def random(self, rng: np.random.Generator) -> Model:
        return self.trim(self.widened(0).random(rng))

    def from_tucker(self, tucker: Tucker, rng: np.random.Generator) -> Model:
        return self.trim(self.widened(0).from_tucker(tucker, rng))

    def reduced(self) -> Family:
        r1, r2 = (min(r, view, self.rank[2], self.shape[0]) for r, view in zip(self.rank, self.views, strict=False))
        if not (r1 and r2):
            return MatrixFamily(self.shape, r1 + r2)
        return replace(self, rank=(r1, r2, min(self.rank[2], self.shape[0], r1 + r2)))

    def widened(self, surplus: int) -> Family:
        return MatrixFamily.of_size(self.shape, self.rank[2] + surplus)

    def trim(self, wide: Model) -> Model:
        """Find each view's column space; the directions in which the two are closest become the shared ones."""
        r1, r2, joint = self.rank
        basis, triangle = orthonormal(wide.blocks[0])
        scores, parts = triangle @ wide.blocks[1].T, self.parts(1)
        first, second = (left_vectors(scores[:, part.slices])[:, :r] for part, r in zip(parts, (r1, r2), strict=True))
        turn_first, _, turn_second = np.linalg.svd(first.T @ second)
        first, second, shared = first @ turn_first, second @ turn_second.T, r1 + r2 - joint
        left = np.hstack([first[:, shared:], (first[:, :shared] + second[:, :shared]) / 2, second[:, shared:]])
        right = np.zeros((self.shape[1], joint))
        for part in parts:
            right[part] = np.linalg.lstsq(left[:, part.columns], scores[:, part.slices])[0].T
        return MultiView((basis @ left, right), ranks=(r1, r2))
