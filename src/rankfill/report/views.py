"""Which parts of an array of any order and size are worth drawing. Each has a bounded number of cells."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.report.subject import Subject

LEVEL = 0.9

_CELLS = 70_000
_COLUMNS = 520
_NARROW = 48  # columns, under which a further axis is laid beside them
_PICTURE = 64  # slices, from which two ordered axes are taken for a picture
_SERIES, _VARIABLES = 3, 6
_LINE, _DOTS = 240, 60  # cells in a series, along an ordered axis and along another


@dataclass(frozen=True, eq=False)
class View:
    """A table of cells: slices of one axis down, combinations of one or more axes across, and the rest fixed."""

    subject: Subject
    down: int
    across: tuple[int, ...]
    fixed: dict[int, int]
    rows: Array
    columns: Array  # (count, len(across))

    @property
    def is_ordered(self) -> bool:
        return self.across[-1] in self.subject.ordered

    @property
    def is_picture(self) -> bool:
        sides = len(self.rows), len(self.columns)
        return len(self.across) == 1 and min(sides) >= 16 and max(sides) <= 1.6 * min(sides)

    @cached_property
    def coords(self) -> Array:
        coords = np.empty((len(self.rows), len(self.columns), len(self.subject.shape)), int)
        coords[..., self.down], coords[..., self.across] = self.rows[:, None], self.columns
        coords[..., list(self.fixed)] = list(self.fixed.values())
        return coords.reshape(-1, coords.shape[-1])

    @cached_property
    def given(self) -> Array:
        return self.table(self.subject.filling.known(self.coords))

    @cached_property
    def filled(self) -> Array:
        return self.table(self.subject.filling.mean(self.coords))

    @cached_property
    def interval(self) -> Array:
        return self.table(self.subject.filling.interval(LEVEL, self.coords))

    def table(self, values: Array) -> Array:
        return values.astype(float).reshape(*values.shape[:-1], len(self.rows), len(self.columns))


def overview(subject: Subject) -> View:
    down, across = _axes(subject)
    cells, fixed = subject.sample, {}
    for axis in sorted({*range(len(subject.shape))} - {down, *across}):
        # The slice that best shows both cells and gaps: the nearest to half observed.
        slices, counts = np.unique(cells.coords[:, axis], return_counts=True)
        room = prod(size for n, size in enumerate(subject.shape) if n != axis and n not in fixed)
        shares = counts * (subject.filling.observed.count / subject.sample.count / room)
        fixed[axis] = int(slices[np.argmin(np.abs(shares - 0.5))])
        cells = cells.select(cells.coords[:, axis] == fixed[axis])
    most = int(np.clip(_CELLS // subject.shape[down], _CELLS**0.5, _COLUMNS))
    spans: list[Array] = []
    for axis in reversed(across):
        spans.insert(0, window(subject, axis, max(most // prod(map(len, spans)), 1), cells.coords))
        cells = cells.select(inside) if (inside := np.isin(cells.coords[:, axis], spans[0])).any() else cells
    while len(across) > 1 and len(spans[0]) == 1:
        fixed[across[0]], across = int(spans.pop(0)[0]), across[1:]
    columns = np.stack(np.meshgrid(*spans, indexing="ij"), axis=-1).reshape(-1, len(across))
    return View(subject, down, across, fixed, window(subject, down, _CELLS // len(columns), cells.coords), columns)


def series(view: View) -> list[View]:
    """Rows with gaps to show: one for each of the first variables, or else from much missing to little."""
    subject, variables = view.subject, view.subject.variables
    if variables in view.fixed:
        gappy = np.flatnonzero((subject.missing(variables) > 0) & (subject.counts[variables] > 0))[:_VARIABLES]
        views = [replace(view, fixed={**view.fixed, variables: int(at)}) for at in gappy]
        return [row for each in views for row in _rows(each, 1)]
    return _rows(view, _VARIABLES if variables == view.down else _SERIES)


def window(subject: Subject, axis: int, most: int, coords: Array) -> Array:
    """Up to `most` slices. They are a run if the axis is ordered; else spread out or, in sparse data, the fullest."""
    if (size := subject.shape[axis]) <= most:
        return np.arange(size)
    if axis in subject.ordered:
        return np.arange(most) + _best_start(subject.missing(axis), most)
    if not subject.is_sparse:
        return np.arange(most) * size // most
    slices, counts = np.unique(coords[:, axis], return_counts=True)
    return np.sort(slices[np.argsort(-counts, kind="stable")[:most]])


def _axes(subject: Subject) -> tuple[int, tuple[int, ...]]:
    """The axis that runs down, and those that run across. Time runs across, and variables never do."""
    shape, variables = subject.shape, subject.variables
    free = sorted((n for n in range(len(shape)) if n != variables), key=lambda n: (shape[n], n))
    ordered = [n for n in free if n in subject.ordered and shape[n] > 1]
    if len(ordered) >= 2 and shape[ordered[-2]] >= _PICTURE and abs(ordered[-1] - ordered[-2]) == 1:
        return min(ordered[-2:]), (max(ordered[-2:]),)
    across = sorted(ordered[-2:]) or free[-1:]
    rest = [n for n in free if n not in across]
    if variables is not None and (not rest or shape[rest[-1]] == 1):
        return variables, tuple(across)
    while len(rest) > 1 and prod(shape[n] for n in across) < _NARROW:
        across.insert(0, nearest := min(rest, key=lambda n: (across[0] - n) % len(shape)))
        rest.remove(nearest)
    down = rest.pop() if rest else across.pop(0)
    return down, tuple(across)


def _rows(view: View, count: int) -> list[View]:
    gaps = np.isnan(view.given)
    shares, length = gaps.mean(axis=1), min(_LINE if view.is_ordered else _DOTS, len(view.columns))
    mixed = np.flatnonzero((shares > 0) & (shares < 1))
    mixed = mixed[np.argsort(np.abs(shares[mixed] - 0.4), kind="stable")]
    chosen = mixed[np.arange(min(count, len(mixed))) * max(len(mixed) // (count + 1), 1)]
    starts = {row: _best_start(gaps[row], length) for row in np.sort(chosen)}
    return [replace(view, rows=view.rows[[row]], columns=view.columns[at : at + length]) for row, at in starts.items()]


def _best_start(missing: Array, length: int) -> int:
    """Where a run of this length comes nearest to a third missing, but has both gaps and cells if any has."""
    sums = np.pad(missing.cumsum(), (1, 0))
    shares = (sums[length:] - sums[:-length]) / length
    distances = (np.abs(shares - 1 / 3) + (shares * (1 - shares) < 1e-9)).round(9)
    best = np.flatnonzero(distances == distances.min())
    return int(best[len(best) // 2])  # the middle one of equals has an outage at its centre
