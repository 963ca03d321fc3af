"""A table's text columns as further variables: after the numbers on the last axis, and as the codes of their words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.containers import Opened
from rankfill.containers.opened import TextColumn
from rankfill.data.options import Options
from rankfill.observations.cells import Cells, GappyArray

_MOST_LEVELS = 50  # of one column
_ALL_LEVELS = 250


def usable_texts(opened: Opened, options: Options) -> list[TextColumn]:
    """Each level is a channel of the array, so the columns with the fewest come first."""
    if options.keeps_shape or options.covariates.keys() & {len(opened.cells.shape) - 1}:
        return []
    if not isinstance(opened.cells, GappyArray) or len(opened.cells.shape) - 1 in (options.ordered or ()):
        return []
    columns = [
        own for own in opened.texts if len(own.levels) <= _MOST_LEVELS and (own.is_filled or len(own.levels) > 1)
    ]
    columns.sort(key=lambda own: len(own.levels))
    chosen = [
        own
        for own, total in zip(columns, np.cumsum([len(own.levels) for own in columns]), strict=True)
        if total <= _ALL_LEVELS
    ]
    return sorted(chosen, key=lambda own: own.place)


def with_codes(cells: Cells, columns: Sequence[TextColumn]) -> Cells:
    if not columns:
        return cells
    array = cells.as_array()
    codes = np.stack([column.codes for column in columns], axis=-1)
    values = np.concatenate([array.plain(np.result_type(array.values, np.float32)).values, codes], axis=-1)
    if array.weights is None:
        return GappyArray(values)
    row_weights = np.broadcast_to(array.weights.max(axis=-1, keepdims=True), codes.shape)
    return GappyArray(values, None, np.concatenate([array.weights, row_weights], axis=-1))


def with_text_options(options: Options, opened: Opened, columns: Sequence[TextColumn]) -> Options:
    shape = opened.cells.shape
    complete = [own.codes for own in opened.texts if own.codes.ndim == 1 and not np.isnan(own.codes).any()]
    options = replace(options, groupings=complete)
    if not columns:
        return options
    numbered = dict(enumerate(columns, shape[-1]))
    return replace(
        options,
        variables=len(shape) - 1,
        names=[*opened.recipe.get("values", [""] * shape[-1]), *(column.name for column in columns)],
        kinds={**options.kinds, **dict.fromkeys(numbered, "category")},
        predictors=[variable for variable, column in numbered.items() if not column.is_filled],
        bounds=(
            widened(options.bounds[0], shape[-1], len(columns)),
            widened(options.bounds[1], shape[-1], len(columns)),
        ),
        limits=tuple(widened(limit, shape[-1], len(columns)) for limit in options.limits),  # type: ignore[misc]
    )


def widened(array: Array | None, numbers: int, texts: int) -> Array | None:
    """An array that broadcasts to the numbers, with NaN for the text columns."""
    if array is None or not texts:
        return array
    whole = np.broadcast_to(array, (*array.shape[:-1], numbers))
    return np.concatenate([whole, np.full((*array.shape[:-1], texts), np.nan)], axis=-1)
