"""Numbers that stand for gaps, such as -999. One check finds them in files, arrays, frames and chunks."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.containers import Opened, broadcasting
from rankfill.containers.packing import Packing
from rankfill.files.base import Request
from rankfill.observations.cells import GappyArray

_NINES = re.compile(r"-9{2,}(\.9+)?|9{3,}(\.9+)?|-32768|-?32767|65535|-?(1e\+[23]\d|9\.96921e\+36|3\.402823e\+38)")
_SHORT_NINES = re.compile(r"99(\.9+)?")  # too often data to stop for
_SAMPLE = 1_000_000
_FEWEST_REPEATS = 3
_MANY_ZEROS = 0.02
_HUGE = 1000


def find_marker(values: Array) -> float | None:
    """A row of nines or the like that stands apart, or the one negative whole number, repeated, among positives."""
    if not values.size:
        return None
    lowest, highest = _ends(values)
    if _is_only_negative(lowest, values):
        rest = _others(lowest, values)
        is_repeated = np.count_nonzero(values == lowest) >= _FEWEST_REPEATS
        if len(rest) > 1 and (_is_like(_NINES, lowest) or (is_repeated and _steps(lowest, rest) > 5)):
            return lowest
    return next((end for end in (lowest, highest) if _is_like(_NINES, end) and _stands_apart(end, values)), None)


def declared_numbers(words: Sequence[str]) -> list[float]:
    """Of the words that mark gaps, those that are numbers."""
    numbers = []
    for word in words:
        with suppress(ValueError):
            numbers.append(float(word))
    return numbers


def marked(values: Array, words: Sequence[str]) -> Array:
    found = np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        for number in declared_numbers(words):
            found |= values == number
    return found


def without_markers(values: Array, request: Request, name: str, place: Callable[[int], str]) -> Array:
    """NaN for the declared markers, and an error for one that is not. `place` names the cell at a flat position."""
    if values.dtype.kind not in "iuf":
        return values
    gaps = marked(values, request.markers(name))
    if gaps.any():
        values = np.where(gaps, np.nan, values)
    refuse_undeclared(values, request, place)
    return values


def refuse_undeclared(
    values: Array, request: Request, place: Callable[[int], str], packing: Packing | None = None
) -> None:
    """With a `packing`, the marker is sought among the numbers as they are stored."""
    stored = values if packing is None else packing.as_stored(values)
    marker = None if request.exact_values else find_marker(stored)
    if marker is not None:
        position = int(np.argmax(stored == marker))
        spelled = str(values.flat[position]).removesuffix(".0")
        raise ValueError(
            f"{place(position)}: {spelled} lies far from all other values, and looks like a "
            f"marker for gaps. If it is, pass --missing={spelled}; if it is data, pass --exact-values."
        )


def require_no_marker(opened: Opened, bounds: Sequence[Any]) -> None:
    """For data from Python, a variable at a time. The user's `bounds` may take a value in as data."""
    for values in _by_variable(opened):
        if find_marker(values) is not None:
            refuse_unbounded([None if own is None else broadcasting("bounds", own, opened) for own in bounds], values)


def refuse_unbounded(bounds: Sequence[Array | None], values: Array) -> None:
    marker = find_marker(values)
    if marker is None:
        return
    bound = bounds[marker > 0]
    if bound is None or not np.any(np.sign(marker) * (bound - marker) >= 0):
        raise ValueError(
            f"data holds {marker:g}, which lies far from all other values and looks like a marker for gaps. If it is, "
            f"replace it with NaN; if it is data, say so with bounds={(-np.inf, np.inf)}."
        )


def doubts(variables: Mapping[str, Array], request: Request) -> Iterator[str]:
    """Values that may be markers, though they are taken as data. An array with no name has the name ``""``."""
    if request.exact_values:
        return
    for name, values in variables.items():
        highest = _ends(values)[1]
        if _is_like(_SHORT_NINES, highest) and _stands_apart(highest, values):
            option = f"{name}={highest:g}" if name else f"{highest:g}"
            yield f"{highest:g} lies far above the other values. If it marks gaps, pass --missing={option}"
    huge = {name: values for name, values in variables.items() if _has_stray_zeros(values)}
    zeros = sum(np.count_nonzero(values == 0) for values in huge.values())
    if zeros >= max(_FEWEST_REPEATS, _MANY_ZEROS * sum(values.size for values in huge.values())):
        where = f" in {next(iter(huge))!r}" if len(huge) == 1 < len(variables) else ""
        yield f"Many cells{where} are 0 among far larger values. If 0 marks gaps, pass --missing=0"


def _by_variable(opened: Opened) -> Iterable[Array]:
    cells = opened.cells
    if isinstance(cells, GappyArray):
        is_plain = cells.hidden is None and cells.weights is None
        values = cells.values if is_plain else cells.plain(opened.dtype).values
        return [values] if opened.variables is None else np.moveaxis(values, opened.variables, 0)
    if opened.variables is None:
        return [cells.values]
    codes = cells.coords[:, opened.variables]
    return np.split(cells.values[np.argsort(codes)], np.bincount(codes).cumsum()[:-1])


def _ends(values: Array) -> tuple[float, float]:
    return float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))


def _is_like(pattern: re.Pattern[str], value: float) -> bool:
    return bool(pattern.fullmatch(f"{value:.7g}"))


def _is_only_negative(lowest: float, values: Array) -> bool:
    is_round = lowest.is_integer() or _is_like(_NINES, lowest)
    return is_round and lowest <= -1 and np.count_nonzero(values < 0) == np.count_nonzero(values == lowest)


def _sample(values: Array) -> Array:
    """The finite values, or some of them."""
    if values.size > _SAMPLE:
        values = values.flat[np.random.default_rng(0).integers(values.size, size=_SAMPLE)]
    return values[np.isfinite(values)].astype(float)


def _others(end: float, values: Array) -> Array:
    distinct = np.unique(_sample(values))
    return distinct[distinct != end]


def _steps(end: float, rest: Array) -> float:
    """Its distance from the other values, in their usual steps."""
    return float(np.abs(rest - end).min() / np.median(np.diff(rest)))


def _stands_apart(end: float, values: Array) -> bool:
    rest = _others(end, values)
    return len(rest) > 1 and bool(np.abs(rest - end).min() > np.ptp(rest))


def _has_stray_zeros(values: Array) -> bool:
    if values.all():
        return False
    rest = _others(0, values)
    return len(rest) > 1 and bool(rest[0] >= _HUGE)
