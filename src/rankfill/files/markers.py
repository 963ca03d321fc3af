"""Numbers that stand for gaps, such as -999."""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.files.base import Request

_NINES = re.compile(r"-9{2,}(\.9+)?|9{3,}(\.9+)?|-32768|-?32767|65535|-?(1e\+[23]\d|9\.96921e\+36|3\.402823e\+38)")
_SAMPLE = 1_000_000


def without_markers(values: Array, request: Request, place: Callable[[int], str]) -> Array:
    """NaN for the declared markers, and an error for one that is not. `place` names the cell at a flat position."""
    if values.dtype.kind not in "iuf":
        return values
    for word in request.missing:
        with suppress(ValueError):
            if (marked := values == float(word)).any():
                values = np.where(marked, np.nan, values)
    if not request.exact_values and (suspect := _undeclared(values)) is not None:
        spelled = str(suspect).removesuffix(".0")
        raise ValueError(
            f"{place(int(np.argmax(values == suspect)))}: {spelled} lies far from all other values, and looks like a "
            f"marker for gaps. If it is, pass --missing={spelled}; if it is data, pass --exact-values."
        )
    return values


def obvious_marker(values: Array) -> float | None:
    """A row of nines or the like that stands apart."""
    ends = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    if any(_NINES.fullmatch(f"{float(end):.7g}") for end in ends) and (found := _undeclared(values)) is not None:
        return float(found) if _NINES.fullmatch(f"{float(found):.7g}") else None
    return None


def _undeclared(values: Array) -> np.generic | None:
    """A row of nines or the like that stands apart, or the one negative number, repeated, among positives."""
    if values.size > _SAMPLE:  # a marker lies at an end, so the ends join the sample
        drawn = values[*np.random.default_rng(0).integers(values.shape, size=(_SAMPLE, values.ndim)).T]
        values = np.r_[drawn, np.fmin.reduce(values, None), np.fmax.reduce(values, None)]
    found, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct := found.astype(float)) > 2:
        for end, rest in ((0, distinct[1:]), (-1, distinct[:-1])):
            gap, step = np.abs(rest - distinct[end]).min(), np.median(np.diff(rest))
            nines = _NINES.fullmatch(f"{distinct[end]:.7g}")
            negative = distinct[end] <= -1 and rest[0] >= 0
            if (nines and (negative or gap > np.ptp(rest))) or (negative and counts[end] > 2 and gap > 5 * step):
                return found[end]
    return None
