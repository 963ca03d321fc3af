"""`rankfill inspect`."""

import json as json_format
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rankfill.cli.source import Reading


def inspect(
    source: Annotated[Path, Parameter(name="IN")],
    /,
    *,
    reading: Reading | None = None,
    json: bool = False,
    seed: int = 0,
) -> None:
    """Describe the gaps in a file: where they lie, their shapes and causes, and the rank that they allow.

    Parameters
    ----------
    source
        Any file that rankfill complete takes.
    json
        Print one JSON object.
    seed
        The same seed gives the same answer.
    """
    from rankfill.api.inspection import in_words, inspection

    file = (reading or Reading()).open(source)
    found = inspection(file.opened, seed, **file.limits)
    print(json_format.dumps(found, indent=2) if json else "\n".join([*file.notes, *in_words(found)]))
