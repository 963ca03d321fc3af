"""Held-out cells and gaps side by side, each with a prediction by a model that has not seen it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.data.gaps import GapShape
from rankfill.data.transforms import Transform
from rankfill.estimators.base import Posterior
from rankfill.selection.cross_validation import CrossValidation

MOST_CELLS = 6000  # of the gaps, and of the held-out cells


class Predictions(NamedTuple):
    coords: Array
    means: Array
    deviations: Array

    def select(self, which: Array) -> Self:
        return type(self)(*(array[which] for array in self))


class Sample(NamedTuple):
    """All on the scale of one transform."""

    values: Array
    seen: Predictions
    gaps: Predictions
    weight: float  # of a gap, so that gaps and seen cells are in their true ratio

    @classmethod
    def of(
        cls,
        validation: CrossValidation,
        posteriors: Sequence[Posterior],
        transform: Transform,
        gaps: Array,
        count: float,
    ) -> Self:
        """Each fold predicts its own held-out cells, and a share of some `gaps`, which stand for `count`."""
        folds = len(posteriors)
        held = [fold.held.cells.select(fold.held.shapes == GapShape.SCATTERED) for fold in validation.folds]
        most = MOST_CELLS * max(len(validation.problem.variables.kinds) // 4, 1) // folds
        held = [cells.select(np.random.default_rng(0).permutation(cells.count)[:most]) for cells in held]

        def predicted(parts: Sequence[Array]) -> Predictions:
            moments = []
            for posterior, coords in zip(posteriors, parts, strict=True):
                if len(coords):
                    predictive, own = posterior.predict(coords), transform.at(coords)
                    if posterior.transform is transform:
                        moments.append([predictive.centre, predictive.deviation])
                    else:
                        _, median, spread = predictive.guess()
                        moments.append([own.scores(median), own.scores(median + spread) - own.scores(median)])
            means, deviations = np.hstack(moments)
            return Predictions(np.vstack(parts), means.clip(-12, 12), deviations.clip(1e-6, 12))

        seen = predicted([cells.coords for cells in held])
        values = transform.forward(np.concatenate([cells.values for cells in held]), seen.coords)
        weight = len(values) / validation.problem.cells.count * count / len(gaps)
        return cls(values, seen, predicted([gaps[k::folds] for k in range(folds)]), weight)

    def with_measured_widths(self) -> Self:
        """The deviations corrected by a regression of the errors' sizes, so that no account gains by mending them."""

        def design(part: Predictions) -> Array:
            logs, seen = np.log(part.deviations), self.seen
            return np.column_stack(
                [
                    np.ones(len(logs)),
                    logs - np.log(seen.deviations).mean(),
                    part.means.clip(seen.means.min(), seen.means.max()),
                ]
            )

        errors = (self.values - self.seen.means) / self.seen.deviations
        sizes = np.log(np.abs(errors - np.median(errors)) + 0.2 * errors.std() + 1e-9)
        known = design(self.seen)
        slopes = np.linalg.solve(known.T @ known + np.diag([0, 5, 20]), known.T @ sizes) * [0, 1, 1]
        seen, gaps = (
            part._replace(deviations=part.deviations * np.exp(design(part) @ slopes)) for part in (self.seen, self.gaps)
        )
        return self._replace(seen=seen, gaps=gaps)

    def where(self, test: Callable[[Array], Array]) -> Self:
        """The part whose coordinates pass a test."""
        is_kept = test(self.seen.coords)
        return type(self)(
            self.values[is_kept], self.seen.select(is_kept), self.gaps.select(test(self.gaps.coords)), self.weight
        )

    def in_slice(self, axis: int, index: int) -> Self:
        return self.where(lambda coords: coords[:, axis] == index)
