"""What the options, or a saved model, say about each column of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from rankfill.files.base import INTERVAL, Request
from rankfill.files.names import find_names, named_and_ignored

MARK = "_filled"  # the ending of the column that tells a long table's fills from its observed values


@dataclass(frozen=True)
class Roles:
    names: list[str]
    keys: list[int]  # those of a long table
    named: list[int]  # the only columns to fill, if there are any
    ignored: set[int]
    free: list[int]  # the other columns that are opened if they hold numbers
    known: set[int]  # the columns in which a saved model had numbers

    @classmethod
    def of(cls, names: Sequence[str], request: Request) -> Self:
        names = list(names)
        recipe = request.recipe
        keys = find_names("--index", recipe["keys"] if recipe.get("long") else request.index, names)
        for k, name in zip(keys, recipe.get("keys", ()), strict=False):
            names[k] = name  # in the fitted data's letter case
        if any(name in request.value for name in (*request.index, *(names[k] for k in keys))):
            raise ValueError("--index and --value must name different columns.")
        named, ignored = named_and_ignored(request.value, request.ignore, names)
        named = [k for k in named if k not in keys]
        if request.value and not named:
            raise ValueError("--index and --value must name different columns.")
        named = named or [k for k, name in enumerate(names) if name in recipe.get("written", ())]
        known = {k for k, name in enumerate(names) if name in recipe.get("values", ())}
        labels = {*recipe.get("passed", ()), *recipe.get("keys", ())}
        labels |= {name + ending for name in names for ending in (MARK, *INTERVAL)}  # as from an earlier run
        taken = {*keys, *named, *ignored}
        free = [k for k, name in enumerate(names) if k not in taken and (k in known or name not in labels)]
        if named and request.fitted:
            free = [k for k in free if k in known]
        return cls(names, keys, named, ignored - {*keys}, free, known)
