"""The labels of one axis, in the order in which the models see its slices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from rankfill.compute.arrays import Array
from rankfill.containers.dates import absent_times, read_times
from rankfill.containers.opened import Labels
from rankfill.containers.opening import as_pandas


@dataclass(frozen=True, eq=False)
class Axis:
    name: str
    labels: "pd.Index[Any]"  # one for each slice
    codes: Array  # the slice of each of the user's rows, columns or positions
    dated: bool = False
    ranked: bool = False  # whether the labels are times or numbers

    @classmethod
    def of(cls, name: str, column: Any, *, whole: bool = False) -> Self:
        """A slice for each distinct label. Times and numbers rise; `whole` adds the times that a series lacks."""
        codes, labels = pd.Index(column, tupleize_cols=False).factorize(use_na_sentinel=False)
        keys: Any = None
        if isinstance(labels, pd.CategoricalIndex):
            keys, labels = labels.codes if labels.ordered else None, pd.Index(labels.to_numpy())
        if labels.empty or isinstance(labels, pd.MultiIndex) or labels.hasnans:
            return cls(name, labels, codes)
        calendar = hasattr(labels[0], "calendar")  # the dates of climate models
        if times := read_times(labels):
            keys = times.stamps
            if whole and times.spell and len(absent := absent_times(keys)):
                keys, labels = keys.append(absent), labels.append(pd.Index(times.spell(absent), labels.dtype))
        elif calendar:
            keys = labels
        elif keys is None and (keys := _numbers(labels)) is None:
            return cls(name, labels, codes)
        order = np.argsort(keys, kind="stable")
        return cls(name, labels[order], np.argsort(order)[codes], bool(times or calendar), ranked=True)

    @classmethod
    def by_position(cls, name: str, labels: "pd.Index[Any]") -> Self:
        """A slice for each item, so repeated labels stay apart."""
        return cls.of(name, labels) if labels.is_unique else cls(name, labels, np.arange(len(labels)))

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def names(self) -> list[str]:
        if pd.api.types.infer_dtype(self.labels, skipna=False) in ("string", "integer"):  # there may be millions
            return list(map(str, self.labels.tolist()))
        return list(map(label_name, self.labels))

    def first_rows(self, count: int) -> Array:
        """For each slice, the first that has it among the top `count` rows, or -1."""
        firsts = np.full(len(self), count)
        np.minimum.at(firsts, self.codes[:count], np.arange(count))
        return np.where(firsts < count, firsts, -1)

    def find(self, names: Sequence[str], subject: str) -> Array:
        """The slice that has each name."""
        if list(names) == self.names:
            return np.arange(len(self))
        own = pd.Index(self.names)
        if not own.is_unique:
            raise ValueError(f"{subject} cannot be matched by label, as {own[own.duplicated()][0]!r} occurs twice.")
        if ((places := own.get_indexer(pd.Index(names))) < 0).any():
            raise ValueError(
                f"{subject} has the label {names[int(places.argmin())]!r} on the axis {self.name!r}, where the "
                f"data has only {listing(self.names)}."
            )
        return places

    def aligned(self, known: Sequence[str], name: str) -> Self:
        """The axis with the slices of fitted data. Labels that it lacks take the type of its own."""
        places = Axis(name, pd.Index(known), self.codes).find(self.names, "new")
        lacking = np.setdiff1d(np.arange(len(known)), places)
        labels: Any = self.labels
        added: Any = pd.Index(known)[lacking]
        if len(added):
            if labels.dtype.kind in "iufM" or isinstance(labels, pd.PeriodIndex):
                added = pd.Index(list(added), labels.dtype) if labels.dtype.kind not in "iuf" else pd.to_numeric(added)
            labels = labels.to_flat_index().append(added)
        aligned = replace(self, name=name, labels=labels[np.argsort(np.r_[places, lacking])], codes=places[self.codes])
        vars(aligned)["names"] = list(known)
        return aligned


def label_name(label: Any) -> str:
    """The same text for a label whatever its company, so 1988.0 is 1988 and a midnight is its date."""
    if isinstance(label, tuple):
        return " ".join(map(label_name, label))
    if isinstance(label, float | np.floating):
        return (
            f"{label:.7g}"
            if -1e7 < float(label) < 1e7 and float(label) == float(np.float32(label))
            else str(label).removesuffix(".0")
        )
    return str(label).removesuffix(" 00:00:00") if isinstance(label, datetime) else str(label)


def listing(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def labels_of(axes: Iterable[Axis]) -> Labels:
    labels: dict[str, Sequence[str]] = {}
    for axis in axes:
        labels[unused(axis.name, labels)] = axis.names
    return labels


def unused(name: str, taken: Iterable[str]) -> str:
    return unused(name + "_", taken) if name in taken else name


def dated_axes(axes: Iterable[Axis]) -> tuple[int, ...]:
    return tuple(n for n, axis in enumerate(axes) if axis.dated)


def by_variable(name: str, given: Any, axis: Axis, order: int) -> Array:
    """A dict or Series along the last of `order` axes, with NaN for the variables that it leaves out."""
    numbers = np.full(len(axis), np.nan)
    numbers[axis.find(list(map(label_name, given.keys())), name)] = [value for _, value in given.items()]
    return numbers.reshape(*[1] * (order - 1), -1)


def _numbers(labels: Any) -> Array | None:
    """Labels that are numbers, or the same words around a year or a quarter, such as ``Y1990`` and ``1990-Q1``."""
    if pd.api.types.is_any_real_numeric_dtype(labels):
        return labels.to_numpy()
    if pd.api.types.infer_dtype(labels) != "string":
        return None
    if (numbers := pd.to_numeric(labels, errors="coerce")).notna().all():
        return numbers.to_numpy()
    if labels.str.replace(r"(?:19|20)\d\d(?:\W?[QMW]\d\d?)?", "\n", regex=True).nunique() == 1 < len(labels):
        return labels.str.replace(r"(?<=[QMW])(\d)\b", r"0\1", regex=True).to_numpy()
    return None


def positions(frame: pd.DataFrame, labels: Labels) -> Array:
    """The cells that the rows of a table name, in a column for each axis."""
    frame = as_pandas(frame)
    if absent := [name for name in labels if name not in map(str, frame.columns)]:
        raise ValueError(f"coords needs a column of labels for each axis, and has none for {absent[0]!r}.")
    columns = []
    for name, names in labels.items():
        codes, asked = pd.factorize(frame.rename(columns=str)[name], use_na_sentinel=False)
        axis = Axis(name, pd.Index(names), np.arange(len(names)))
        columns.append(axis.find(list(map(label_name, asked)), "coords")[codes])
    return np.column_stack(columns)
