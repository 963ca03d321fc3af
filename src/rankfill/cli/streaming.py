"""`rankfill complete` for arrays that are too large to load, and on clusters."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import rankfill
from rankfill.cli.source import Reading, names
from rankfill.completion.setting import BLENDED
from rankfill.files import lazy
from rankfill.files.base import Request
from rankfill.files.markers import without_markers


def is_streamed(source: Path, scheduler: str | None, reading: Reading, options: Mapping[str, Any]) -> bool:
    """A large file is still loaded if an option needs it in memory."""
    given = {name for name, own in {**asdict(reading), **options}.items() if own not in (None, False, ())}
    needs = given & {"missing", "ordered", "fill_unseen", "interval", "at", "save", "report", "in_place"}
    needs |= {name for name in ("model", "missingness") if options.get(name) in (*BLENDED, "value")}
    if scheduler is None:
        return not needs and lazy.needs_streaming(source)
    if needs:
        raise ValueError(f"--{min(needs).replace('_', '-')} needs the data in memory. Leave it or --scheduler out.")
    return True


def streamed(source: Path, output: Path, scheduler: str | None, reading: Reading, options: Mapping[str, Any]) -> Any:
    source.stat()
    columns = {name: given for name in ("index", "value") if (given := list(names(getattr(reading, name))))}
    with lazy.lazily_opened(source, dict(columns)) as (data, _):
        if not isinstance(data, Path):  # markers are sought in the first chunk, since a whole pass is dear
            array = getattr(data, "data", data)
            first = np.asarray(array.blocks[(0,) * array.ndim])
            without_markers(first, Request(exact_values=reading.exact_values), lambda _: str(source))
    return lazy.complete_streaming(rankfill.complete, source, output, scheduler, **columns, **options)
