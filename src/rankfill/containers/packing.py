"""How a variable's numbers are stored, by the CF conventions (sections 2.5.1 and 8.1) and the NetCDF User's Guide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rankfill.compute.arrays import Array, Box

RANGES = ("valid_range", "valid_min", "valid_max")
PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


@dataclass(frozen=True)
class Packing:
    """value = stored * scale + offset. A stored number is a gap if it is a marker, or outside the valid range."""

    stored: np.dtype[Any]
    unpacked: np.dtype[Any]
    scale: float
    offset: float
    markers: tuple[Any, ...]
    lowest: Any
    highest: Any

    @classmethod
    def of(cls, dtype: Any, attrs: Mapping[Any, Any], declared: Sequence[float] = ()) -> Self:
        """Markers that a user has `declared` are values, or stored numbers if no value can be so."""
        own = np.dtype(dtype).newbyteorder("=")
        stored = own
        if own.kind in "iu" and "_Unsigned" in attrs:
            stored = np.dtype(f"{'u' if str(attrs['_Unsigned']).lower() == 'true' else 'i'}{own.itemsize}")
        scale = float(np.ravel(attrs.get("scale_factor", 1))[0])
        offset = float(np.ravel(attrs.get("add_offset", 0))[0])

        def numbers(name: str) -> list[Any]:
            given = np.ravel(attrs.get(name, ()))
            if given.dtype.kind not in "iuf":
                return []
            is_signed_form = given.dtype.kind == own.kind != stored.kind
            with np.errstate(over="ignore"):
                return list(given.astype(stored) if is_signed_form or stored.kind == "f" else given)

        def limits(name: str) -> list[Any]:
            """Against the rules, many packed files give their range in floats, as values."""
            found = numbers(name)
            if stored.kind != "f" and found and found[0].dtype.kind == "f" and (scale, offset) != (1, 0):
                return [np.rint((float(limit) - offset) / scale) for limit in found]
            return found

        whole = np.finfo(stored) if stored.kind == "f" else np.iinfo(stored)
        ends = sorted(limits("valid_range"))
        if len(ends) != 2:
            widest = (-np.inf, np.inf) if stored.kind == "f" else (whole.min, whole.max)
            ends = [[*limits("valid_min"), widest[0]][0], [*limits("valid_max"), widest[1]][0]]
        markers = [*numbers("_FillValue"), *numbers("missing_value")]
        for marker in declared:
            packed = (marker - offset) / scale
            if stored.kind != "f" and (scale, offset) != (1, 0):
                packed = np.rint(packed)
            markers.append(packed if float(whole.min) <= packed <= float(whole.max) else marker)
        is_single = stored.itemsize <= 2 and np.asarray(attrs.get("scale_factor", 1.0)).dtype == np.float32
        unpacked = stored if stored.kind == "f" else np.dtype(np.float32 if is_single else float)
        return cls(stored, unpacked, scale, offset, tuple(markers), *ends)

    def unpack(self, raw: Array) -> Array:
        """The values, with NaN for gaps."""
        values = raw.astype(self.stored).astype(self.unpacked, copy=False)
        values[self.gaps(raw)] = np.nan
        if (self.scale, self.offset) != (1, 0):
            return values * self.scale + self.offset
        return values

    def gaps(self, raw: Array) -> Array:
        stored = raw.astype(self.stored, copy=False)
        return ~((stored >= self.lowest) & (stored <= self.highest)) | self._is_marker(stored)

    def as_stored(self, values: Array) -> Array:
        """In floats, so that NaN stays."""
        if (self.scale, self.offset) != (1, 0):
            values = (values.astype(float) - self.offset) / self.scale
        return values if self.stored.kind == "f" else np.rint(values)

    def pack(self, values: Array) -> Array:
        """The nearest stored numbers that no reader takes for gaps."""
        lowest, highest = self.lowest, self.highest
        if self.stored.kind != "f":
            lowest = max(np.ceil(lowest), np.iinfo(self.stored).min)
            highest = min(np.floor(highest), np.iinfo(self.stored).max)
        stored = np.clip(self.as_stored(values), lowest, highest).astype(self.stored)
        rises = stored <= 0 if lowest == -np.inf else stored < lowest / 2 + highest / 2
        for _ in self.markers:
            taken = self._is_marker(stored)
            stored[taken] = self._next(stored[taken], rises[taken])
        return stored

    def patch(self, variable: Any, box: Box, fills: Array) -> None:
        """Write the fills into the gaps of a part of a file's variable, which gives and takes stored numbers."""
        raw = np.array(variable[box])
        gaps = self.gaps(raw) & ~np.isnan(fills)
        if gaps.any():
            raw[gaps] = self.pack(fills[gaps]).astype(raw.dtype)
            variable[box] = raw

    def attributes(self, attrs: Mapping[Any, Any]) -> dict[Any, Any]:
        """For the variable once it is unpacked: its valid range is then one of values."""
        kept = {key: item for key, item in attrs.items() if key not in PACKING}
        if (self.scale, self.offset) == (1, 0) or not kept.keys() & set(RANGES):
            return kept
        # Half a step wider, so that rounding leaves the outermost values inside.
        margin = 0.5 * (self.stored.kind != "f")
        ends = np.array([float(self.lowest) - margin, float(self.highest) + margin]) * self.scale + self.offset
        ends = np.sort(ends).astype(self.unpacked)
        ranges = dict(zip(RANGES, [ends, *ends], strict=True))
        return {key: ranges.get(key, item) for key, item in kept.items()}

    def _is_marker(self, stored: Array) -> Array:
        found = np.zeros(stored.shape, bool)
        with np.errstate(over="ignore"):
            for marker in self.markers:
                found |= stored == marker
        return found

    def _next(self, stored: Array, rises: Array) -> Array:
        if self.stored.kind == "f":
            return np.nextafter(stored, np.where(rises, np.inf, -np.inf).astype(self.stored))
        return np.where(rises, stored + 1, stored - 1)
