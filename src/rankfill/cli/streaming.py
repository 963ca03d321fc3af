"""Whether `rankfill complete` works a chunk at a time: for arrays that are too large to load, and on clusters."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import rankfill
from rankfill.api.options import OWN_MODELS
from rankfill.containers.lazy import NeedsMemoryError
from rankfill.files.base import Request
from rankfill.files.lazy import complete_streaming, needs_streaming

_IN_MEMORY = {"at", "save", "report", "in_place", "draws"}
_NOT_ALWAYS_STREAMED = {"ordered", "fill_unseen", "interval", "median", "kinds", "covariates", "max_gap"}


def is_streamed(source: Path, scheduler: str | None, options: Mapping[str, Any]) -> bool:
    """A large file is still loaded if an option needs it in memory."""
    needs = _given(_IN_MEMORY, options)
    if scheduler is None:
        return not needs and needs_streaming(source)
    if needs:
        raise ValueError(f"--{min(needs).replace('_', '-')} needs the data in memory. Leave it or --scheduler out.")
    return True


def streamed(source: Path, output: Path, scheduler: str | None, request: Request, options: Mapping[str, Any]) -> Any:
    """The result; or None if the file is to be loaded after all, since an option cannot be streamed for this data."""
    source.stat()
    try:
        return complete_streaming(rankfill.complete, source, output, scheduler, request, **options)
    except NeedsMemoryError:
        is_pinned = options.get("model") in OWN_MODELS or options.get("missingness") == "value"
        if scheduler is None and (is_pinned or _given(_NOT_ALWAYS_STREAMED, options)):
            return None
        raise


def _given(names: set[str], options: Mapping[str, Any]) -> set[str]:
    return {name for name in names if options.get(name) not in (None, False)}
