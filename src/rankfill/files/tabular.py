"""A table in a file, wide or long: which cells and rows it gains. The formats only read it and apply the patch."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.compute.threads import spans
from rankfill.containers import Opened, open_data
from rankfill.containers.axes import Axis, listing
from rankfill.containers.frames import FrameWrap, open_new_frame, open_table, value_columns
from rankfill.containers.layout import MOST_ROWS
from rankfill.containers.table import Table
from rankfill.files.base import Answer, Request, Source, counted, only_listed
from rankfill.files.markers import doubts
from rankfill.files.names import plain_name
from rankfill.files.patch import NewRows, Patch
from rankfill.files.roles import MARK, Roles
from rankfill.files.wanted import with_wanted_rows
from rankfill.observations.cells import GappyArray

_BATCH = 1 << 18  # cells


class TableFile(Source):
    _most_rows = MOST_ROWS

    def __init__(self, frame: pd.DataFrame, lines: Array, roles: Roles, request: Request, notes: Sequence[str]) -> None:
        """Only the columns that may be opened have a dtype of numbers. `lines` has each row's place in the file."""
        super().__init__()
        self.names = roles.names
        self.notes = list(notes)
        self._frame = frame
        self._request = request
        try:
            opened = self._open(lines, roles)
        except ValueError as error:
            raise ValueError("\n".join([str(error), *self.notes])) from None
        wrap = cast(FrameWrap, opened.wrap)
        self._layout = wrap.layout
        self._keys = wrap.keys
        self._opened_columns = wrap.values
        self._written = sorted({*roles.named} & {*wrap.values}) or wrap.values
        self._values = frame.iloc[:, self._written].to_numpy(float, na_value=np.nan)
        self._gaps = np.isnan(self._values)
        self._origins: dict[int, int] = {}  # for each column of numbers that is written, the values' own
        self.variables = [self.names[k] for k in self._written]
        self.helpers = [self.names[k] for k in sorted({*wrap.values} - {*self._written})]
        recipe = {**opened.recipe, "written": [self.names[k] for k in roles.named]}
        self.opened = replace(opened, wrap=wrap.without_passed(), recipe=recipe)
        self.notes += doubts(dict(zip(self.variables, self._values.T, strict=True)), request)
        self.notes += self._help_note() if roles.named else self._roles()
        self._spare_locked_cells()

    def plan(self, endings: Sequence[str]) -> None:
        if not self._layout.long:
            self.notes += self._hidden_gaps()
        elif self._request.at is None:
            remedy = "List the rows that you need in a file, and pass it as --at FILE."
            self._layout.require_room(remedy, self._most_rows)
        self._further_columns(endings)

    def write(self, answer: Answer, path: Path) -> None:
        names, further = self._further_columns(answer.endings)
        marks = further.pop(MARK, [])
        layers = [self._written, *further.values()]
        self._origins = {k: own for places in layers for k, own in zip(places, self._written, strict=True)}
        rows = self._layout.rows
        found = np.repeat(self._values[None], len(layers), axis=0)
        gappy = np.flatnonzero(self._gaps.any(axis=1))
        for span in spans(0, len(gappy), self._batch):
            some = gappy[span]
            found[:, some] = np.where(self._gaps[some], self._fills(answer, rows[some]), found[:, some])
        is_filled = self._gaps & ~np.isnan(found[0])
        marked = np.where(np.isnan(found[0]), np.nan, is_filled)
        cells = {}
        for places, values in zip([*layers, marks], [*found, marked], strict=True):
            for j, k in enumerate(places):
                # Columns that were there change only where a gap is filled, so earlier marks are kept.
                at = np.flatnonzero(is_filled[:, j]) if k < len(self.names) else np.arange(len(values))
                cells[k] = at, values[at, j]
        self._save(Patch(names, cells, self._further_rows(answer, layers, marks)), path)

    @abstractmethod
    def _save(self, patch: Patch, path: Path) -> None: ...

    @abstractmethod
    def _as_numbers(self, column: int) -> Array:
        """A column that was not opened, with NaN where it is empty and infinity where it has no number."""

    def _tidy(self, fills: Array, column: int) -> Array:
        """A column's fills as they are written."""
        return self._request.bounds.clipped(fills, self.names[column])

    def _as_labels(self, column: int, texts: Sequence[str]) -> "pd.Index[Any]":
        return pd.Index(texts)

    def _locked(self, column: int) -> Array:
        """The rows whose cell must stay as it is, even if it is a gap."""
        return np.zeros(len(self._frame), bool)

    def _open(self, lines: Array, roles: Roles) -> Opened:
        request = self._request
        frame = self._frame.copy(deep=False)
        for k in roles.ignored:
            frame.isetitem(k, pd.Categorical.from_codes(np.full(len(frame), -1), pd.RangeIndex(0)))
        fitted = request.fitted
        if fitted and fitted.labels:
            return request.open(open_new_frame(frame, fitted.labels, fitted.recipe, fitted.mode, lines))
        values = self._value_columns(Table(frame, lines), roles)
        if not roles.keys:
            request.refuse_at()
        elif request.at is not None:
            frame, unseen = with_wanted_rows(frame, roles.keys, request, self._as_labels)
            self.notes += only_listed(len(frame) - len(lines), unseen, "row", request.at)
        opened = open_table(Table(frame, lines), roles.keys, values)
        return request.open(opened) if fitted else open_data(opened)

    def _value_columns(self, table: Table, roles: Roles) -> list[int]:
        """Other columns help to fill the named ones, unless all gaps are absent rows, which lack those too."""
        found = value_columns(table, roles.keys)
        if not roles.named:
            return found
        if roles.keys and not table.frame.iloc[:, roles.named].isna().any(axis=None):
            return roles.named
        helpers = [k for k in found if k in roles.free and table.column(k).notna().any()]
        return sorted({*roles.named, *helpers})

    def _spare_locked_cells(self) -> None:
        locked = self._gaps & np.column_stack([self._locked(k) for k in self._written])
        if locked.any():
            self.notes.append(f"Left {counted(int(locked.sum()), 'gap')} in formulas or merged cells as they are")
            self._gaps &= ~locked

    @property
    def _batch(self) -> int:
        return max(_BATCH // len(self._written), 1)

    def _limit(self, side: str, columns: Sequence[Array]) -> None:
        count = sum(int(np.count_nonzero(~np.isnan(column))) for column in columns)
        if count:
            limits = np.full((len(self._layout.rows), len(columns)), np.nan)
            limits[: len(self._frame)] = np.column_stack(columns)
            self.limits[side] = GappyArray(self._layout.spread(limits))
            self.notes.append(f"Read {counted(count, 'value')} as {side} a limit")

    def _further_columns(self, endings: Sequence[str]) -> tuple[list[str], dict[str, list[int]]]:
        """The names to add, and for each ending the place of each value column's companion."""
        known = {plain_name(name): k for k, name in enumerate(self.names)}
        names: list[str] = []
        places: dict[str, list[int]] = {ending: [] for ending in [MARK] * self._layout.long + list(endings)}
        for ending, own in places.items():
            for j, k in enumerate(self._written):
                name = self.names[k] + ending
                place = known.get(plain_name(name))
                if place is None:
                    place = len(self.names) + len(names)
                    names.append(name)
                elif not self._is_from_earlier_run(place, j, ending):
                    raise ValueError(
                        f"The table has its own column {self.names[place]!r}, which the output would overwrite. "
                        "Rename it."
                    )
                own.append(place)
        return names, places

    def _is_from_earlier_run(self, column: int, j: int, ending: str) -> bool:
        """Such a column is empty at every gap, so nothing in it is overwritten."""
        if column in self._opened_columns or column in self._keys:
            return False
        numbers = self._as_numbers(column)
        is_given = ~np.isnan(numbers)
        if np.isinf(numbers).any() or (is_given & self._gaps[:, j]).any():
            return False
        if ending == MARK:
            return bool(np.isin(numbers[is_given], (0, 1)).all())
        return bool(2 * np.count_nonzero(numbers == self._values[:, j]) >= is_given.sum())

    def _fills(self, answer: Answer, rows: Array) -> Array:
        """By layer, row and written column."""
        across = self._layout.across
        written = replace(across, codes=across.codes[np.isin(self._opened_columns, self._written)])
        fills = np.array(answer.at(replace(self._layout, across=written).cells(rows)), float)
        fills = fills.reshape(len(fills), len(rows), -1)
        for j, column in enumerate(self._written):
            fills[..., j] = self._tidy(fills[..., j].ravel(), column).reshape(len(fills), -1)
        return fills

    def _further_rows(self, answer: Answer, layers: list[list[int]], marks: list[int]) -> Iterator[NewRows]:
        layout = self._layout
        count = len(self._frame)
        is_listed = self._request.at is not None
        wanted = layout.rows[count:] if is_listed else layout.absent()
        if not len(wanted):
            return
        numeric = {k for places in [*layers, marks] for k in places}
        passed = [k for k in range(len(self.names)) if k not in numeric and k not in self._keys]
        carriers = {k: layout.carrier(self._frame.iloc[:, k]) for k in passed}
        firsts = [axis.first_rows(count) for axis in layout.keys]
        labels = [axis.labels.to_numpy(object) for axis in layout.keys]
        for span in spans(0, len(wanted), self._batch):
            fills = self._fills(answer, wanted[span])
            kept = ~np.isnan(fills[0]).all(axis=1) | is_listed
            rows = wanted[span][kept]
            numbers: dict[int, Array] = {}
            for places, values in zip([*layers, marks], [*fills[:, kept], fills[0, kept] * 0 + 1], strict=True):
                numbers.update(zip(places, values.T, strict=True))
            copies = {k: carrier(rows) for k, carrier in carriers.items()}
            new_labels = {}
            for n, k in enumerate(self._keys):
                copies[k] = firsts[n][rows[:, n]]
                new_labels[k] = labels[n][rows[copies[k] < 0, n]]
            yield NewRows(len(rows), numbers, copies, new_labels)

    def _hidden_gaps(self) -> Iterator[str]:
        """Rows that a table read as wide may lack."""
        keys = self._layout.keys
        is_whole = not (self._request.value or self._request.fitted or self._gaps.any())
        if len(keys) == 1 and keys[0].dated and len(self._keys) == 1:
            name = keys[0].name
            lacking = len(Axis.of(name, keys[0].labels, whole=True)) - len(keys[0])
            if lacking:
                remedy = f"pass --index {name!r}" if name in self.names else "name their column and pass it as --index"
                yield f"Times that have no row: {lacking:,}. To add and fill them, {remedy}"
        elif len(keys) == 1 and is_whole:
            yield "If each row is one cell of a list, such as a rating, name the columns that label it with --index"

    def _help_note(self) -> Iterator[str]:
        if self.helpers:
            yield f"Used but not filled: {listing(self.helpers)}. Their gaps count below; see --ignore"

    def _roles(self) -> Iterator[str]:
        layout = self._layout
        keys = [axis.name for axis in layout.keys]
        known = {*self._opened_columns, *(self._keys if layout.long else ())}
        labels = [name for k, name in enumerate(self.names) if k not in known and any(map(str.isalnum, name))]
        if labels:
            yield f"Passed through as labels: {listing(labels)}"
        if len(keys) > 1 and not layout.long and layout.absent_count:
            yield (
                f"Absent rows on the grid of {' and '.join(keys)}: {layout.absent_count:,}. They count among the gaps "
                f"below, but only --index {','.join(keys)!r} adds them"
            )
