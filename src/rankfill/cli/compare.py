"""`rankfill compare`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import rankfill
from rankfill.cli.complete import Filling
from rankfill.cli.source import Reading


def compare(
    source: Annotated[Path, Parameter(name="IN")], /, *, reading: Reading | None = None, filling: Filling | None = None
) -> None:
    """Hide known cells of a file, and print how well rankfill and the usual methods fill them.

    Parameters
    ----------
    source
        Any file that rankfill complete takes.
    """
    from rankfill.files.bounds import Bounds

    filling = filling or Filling()
    bounds = Bounds(filling.bounds)
    file = (reading or Reading()).open(source, bounds=bounds)
    options: dict[str, Any] = (
        filling.keywords() | file.limits | {"bounds": bounds.argument(file.variables, file.helpers)}
    )
    comparison = rankfill.compare(file.opened, **options)
    print(*file.notes, comparison, sep="\n")
