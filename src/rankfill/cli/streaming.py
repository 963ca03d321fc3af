"""Whether `rankfill complete` works a chunk at a time: for arrays that are too large to load, and on clusters."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rankfill.api.options import OWN_MODELS
from rankfill.files.lazy import needs_streaming

_IN_MEMORY = {
    "ordered",
    "fill_unseen",
    "interval",
    "at",
    "save",
    "report",
    "in_place",
    "median",
    "draws",
    "kinds",
    "covariates",
    "max_gap",
}


def is_streamed(source: Path, scheduler: str | None, options: Mapping[str, Any]) -> bool:
    """A large file is still loaded if an option needs it in memory."""
    needs = {name for name in _IN_MEMORY if options.get(name) not in (None, False)}
    needs |= {name for name in ("model", "missingness") if options.get(name) in (*OWN_MODELS, "value")}
    if scheduler is None:
        return not needs and needs_streaming(source)
    if needs:
        raise ValueError(f"--{min(needs).replace('_', '-')} needs the data in memory. Leave it or --scheduler out.")
    return True
