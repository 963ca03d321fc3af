"""The limits that ``--bounds`` sets on the fills, for all variables or by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rankfill.compute.arrays import Array
from rankfill.files.names import settings_for, split_name

Pair = tuple[float | None, float | None]


class Bounds:
    def __init__(self, settings: Sequence[str] = ()) -> None:
        """Each is LOWER,UPPER or NAME=LOWER,UPPER."""
        self.settings = settings
        for setting in settings:
            _parsed(split_name(setting)[1])

    def of(self, name: str) -> Pair:
        """A variable's own limits come before those for all."""
        own = settings_for(name, self.settings)
        return _parsed(own[-1]) if own else (None, None)

    def argument(self, variables: Sequence[str], helpers: Sequence[str]) -> tuple[Any, Any]:
        """As `rankfill.complete` takes them. They are not meant for the `helpers`, which are not written."""
        pairs = {name: self.of(name) for name in variables or [""]}
        distinct = set(pairs.values())
        if len(distinct) == 1 and not helpers:
            return distinct.pop()
        lower = {name: low for name, (low, _) in pairs.items() if low is not None}
        upper = {name: high for name, (_, high) in pairs.items() if high is not None}
        return lower or None, upper or None

    def clipped(self, fills: Array, name: str) -> Array:
        return np.clip(fills, *self.of(name))


def _parsed(text: str) -> Pair:
    try:
        lower, upper = (float(part) if part.strip() else None for part in text.split(","))
    except ValueError:
        raise ValueError(
            f"--bounds must be LOWER,UPPER or NAME=LOWER,UPPER, such as 0,100 or 0, or rh=,100; got {text!r}."
        ) from None
    return lower, upper
