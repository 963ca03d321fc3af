"""A table in a file, wide or long: which cells and rows it gains. The formats only read it and apply the patch."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.compute.threads import spans
from rankfill.containers import open_data
from rankfill.containers.axes import Axis, label_name, listing
from rankfill.containers.frames import FrameWrap, open_frame, open_new_frame
from rankfill.containers.layout import MOST_ROWS
from rankfill.files.base import ENDINGS, Answer, Request, Source, only_listed
from rankfill.files.sheet import Patch, plain_name
from rankfill.files.wanted import wanted_rows
from rankfill.observations.cells import GappyArray

_MARK = "_filled"
_BATCH = 1 << 18  # cells


class TableFile(Source):
    _most_rows = MOST_ROWS

    def __init__(
        self,
        frame: pd.DataFrame,
        lines: Sequence[int],
        index: Sequence[str],
        value: Sequence[str],
        request: Request,
        notes: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._frame, self._names, self.notes = frame, list(map(label_name, frame.columns)), list(notes)
        try:
            if (fitted := request.fitted) and fitted.labels:
                self.opened = request.open(open_new_frame(frame, fitted.labels, fitted.recipe, fitted.mode, lines))
            else:
                opened = open_frame(frame, None, index or None, value or None, lines)
                self.opened = request.open(opened) if fitted else open_data(opened)
        except ValueError as error:
            raise ValueError("\n".join([str(error), *notes])) from None
        wrap = cast(FrameWrap, self.opened.wrap)
        self._layout, self._keys, self._places = wrap.layout, wrap.keys, wrap.values
        self._values = frame.iloc[:, self._places].to_numpy(float, na_value=np.nan)
        self._origins = dict(zip(self._places, self._places, strict=True))  # the value column behind each of numbers
        self._listed: Array | None = None
        self._is_whole = not (value or request.fitted or np.isnan(self._values).any())
        if not value:
            self.notes += self._roles()

    def plan(self, at: Path | None) -> None:
        layout = self._layout
        if not layout.long:
            super().plan(at)
            self.notes += self._hidden_gaps()
        elif at is not None:
            self._listed = wanted_rows(at, layout)
            self.notes.append(only_listed(len(self._listed), "row", at))
        else:
            layout.require_room("List the rows that you need in a file, and pass it as --at FILE.", self._most_rows)

    def write(self, answer: Answer, path: Path) -> None:
        names = self._names.copy()

        def columns(ending: str) -> list[int]:
            """A table that was filled before has them already."""
            known = {plain_name(name): k for k, name in enumerate(names)}
            wanted = [names[k] + ending for k in self._places]
            places = []
            for name in wanted:
                places.append(known.get(plain_name(name), len(names)))
                names.extend([name] * (places[-1] == len(names)))
            return places

        marks = columns(_MARK) if self._layout.long else []
        layers = [self._places, *map(columns, ENDINGS[1 : answer.layers])]
        self._origins = {k: own for places in layers for k, own in zip(places, self._places, strict=True)}
        gaps, rows = np.isnan(self._values), self._layout.rows
        found = np.repeat(self._values[None], answer.layers, axis=0)
        for span in spans(0, len(gappy := np.flatnonzero(gaps.any(axis=1))), self._batch):
            found[:, gappy[span]] = np.where(
                gaps[gappy[span]], self._fills(answer, rows[gappy[span]]), found[:, gappy[span]]
            )
        is_filled, cells = gaps & ~np.isnan(found[0]), {}

        def put(places: Sequence[int], values: Array) -> None:
            for j, k in enumerate(places):
                # Columns that were there change only where a gap is filled, so earlier marks are kept.
                at = np.flatnonzero(is_filled[:, j]) if k < len(self._names) else np.arange(len(rows))
                cells[k] = at, values[at, j]

        for places, values in zip(layers, found, strict=True):
            put(places, values)
        put(marks, np.where(np.isnan(found[0]), np.nan, is_filled))
        self._save(Patch(names[len(self._names) :], cells, self._further_rows(answer, layers, marks)), path)

    @abstractmethod
    def _save(self, patch: Patch, path: Path) -> None: ...

    def _tidy(self, fills: Array, column: int) -> Array:
        """A column's fills as they are written."""
        return fills

    @property
    def _batch(self) -> int:
        return max(_BATCH // len(self._places), 1)

    def _limit(self, side: str, columns: Sequence[Array]) -> None:
        if count := int(np.count_nonzero(~np.isnan(columns))):
            self.limits[side] = GappyArray(self._layout.spread(np.column_stack(columns)))
            self.notes.append(f"Read {count:,} value{'s' * (count > 1)} as {side} a limit")

    def _fills(self, answer: Answer, rows: Array) -> Array:
        fills = np.array(answer.at(self._layout.cells(rows)), float).reshape(answer.layers, len(rows), -1)
        for j, column in enumerate(self._places):
            fills[..., j] = self._tidy(fills[..., j].ravel(), column).reshape(answer.layers, -1)
        return fills

    def _further_rows(self, answer: Answer, layers: list[list[int]], marks: list[int]) -> Iterator[dict[int, Array]]:
        wanted = self._layout.absent() if self._listed is None else self._listed
        labels = [axis.labels.to_numpy(object) for axis in self._layout.keys] if len(wanted) else []
        for span in spans(0, len(wanted), self._batch):
            fills = self._fills(answer, wanted[span])
            kept = ~np.isnan(fills[0]).all(axis=1) | (self._listed is not None)
            batch = {k: own[codes] for k, own, codes in zip(self._keys, labels, wanted[span][kept].T, strict=True)}
            for places, values in zip([*layers, marks], [*fills[:, kept], fills[0, kept] * 0 + 1], strict=True):
                batch.update(zip(places, values.T, strict=True))
            yield batch

    def _hidden_gaps(self) -> Iterator[str]:
        """Rows that a table read as wide may lack."""
        keys = self._layout.keys
        if len(keys) == 1 and keys[0].dated and len(self._keys) == 1:
            name = keys[0].name
            if lacking := len(Axis.of(name, keys[0].labels, whole=True)) - len(keys[0]):
                remedy = f"pass --index {name!r}" if name in self._names else "name their column and pass it as --index"
                yield f"Times that have no row: {lacking:,}. To add and fill them, {remedy}"
        elif len(keys) == 1 and self._is_whole:
            yield "If each row is one cell of a list, such as a rating, name the columns that label it with --index"

    def _roles(self) -> Iterator[str]:
        layout, keys = self._layout, [axis.name for axis in self._layout.keys]
        known = {*self._places, *(self._keys if layout.long else ())}
        if labels := [name for k, name in enumerate(self._names) if k not in known and any(map(str.isalnum, name))]:
            yield f"Passed through as labels: {listing(labels)}"
        if len(keys) > 1 and not layout.long and layout.absent_count:
            yield (
                f"Absent rows on the grid of {' and '.join(keys)}: {layout.absent_count:,}. They count among the gaps "
                f"below, but only --index {','.join(keys)!r} adds them"
            )


def added_by_us(names: Sequence[str]) -> set[str]:
    """The marks and interval ends of an earlier run."""
    return set(names) & {name + ending for name in names for ending in (_MARK, *ENDINGS[1:])}
