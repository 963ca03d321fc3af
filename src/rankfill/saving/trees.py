"""Nested dicts, lists, numbers and arrays, as JSON that refers to the arrays by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isfinite
from types import SimpleNamespace
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array

_FLOATS: dict[str, Any] = {"float": float, "float32": np.float32, "float64": np.float64}


@dataclass
class Encoder:
    arrays: dict[str, Array] = field(default_factory=dict)
    _keys: dict[int, str] = field(default_factory=dict)  # an array that is shared is stored once

    def __call__(self, item: Any) -> Any:
        match item:
            case np.ndarray():
                key = self._keys.setdefault(id(item), f"arrays/{len(self._keys)}")
                self.arrays[key] = item
                return {"array": key}
            case np.integer() | np.bool_():
                return item.item()
            case np.floating() | float() if type(item) is not float or not isfinite(item):
                return {type(item).__name__: repr(float(item))}  # its type decides that of the arrays that it meets
            case None | int() | float() | str():
                return item
            case tuple() | list():
                return list(map(self, item))
            case Mapping():
                return {"mapping": {key: self(value) for key, value in item.items()}}
        raise TypeError(f"A result that holds a {type(item).__name__} cannot be saved.")


def decoded(item: Any, arrays: Mapping[str, Array]) -> Any:
    """The reverse of an `Encoder`, with tuples for lists. A record of format 1 becomes a namespace."""
    if isinstance(item, list):
        return tuple(decoded(each, arrays) for each in item)
    if not isinstance(item, dict):
        return item
    [(name, parts)] = item.items()
    if name == "array":
        return arrays[parts]
    if name in _FLOATS:
        return _FLOATS[name](parts)
    values = {key: decoded(part, arrays) for key, part in parts.items()}
    return values if name == "mapping" else SimpleNamespace(record=name, **values)
