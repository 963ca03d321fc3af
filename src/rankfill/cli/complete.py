"""`rankfill complete`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import rankfill
from rankfill.cli.source import ModelName, Reading, integers, is_npy
from rankfill.files.output import replacing


def complete(
    source: Annotated[Path, Parameter(name="IN")],
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    reading: Reading | None = None,
    model: ModelName | None = None,
    rank: str | None = None,
    max_rank: int = 100,
    views: str | None = None,
    seed: int = 0,
) -> None:
    """Fill the gaps in a file, and print the error to expect.

    Parameters
    ----------
    source
        A .npy array with NaN in its gaps, or a long table (CSV), in which absent rows are gaps too.
    output
        The file to write, in the same format.
    model
        Pin the model.
    rank
        Pin the rank, such as 4 or 5,5,3.
    max_rank
        The limit of the search for a rank.
    views
        For the multi-view model: the columns in the two views, such as 60,40.
    seed
        The same seed gives the same answer.
    """
    if is_npy(source) != is_npy(output) and output.suffix:
        raise ValueError(f"The output has the input's format, so end its name in {source.suffix or '.csv'}.")
    from rankfill.api.summary import summary

    ranks, widths = integers("--rank", rank), integers("--views", views)
    with replacing(output, source) as file:
        opened = (reading or Reading()).open(source)
        pinned = ranks[0] if ranks and len(ranks) == 1 else ranks
        result = rankfill.complete(opened.data, model=model, rank=pinned, max_rank=max_rank, views=widths, seed=seed)
        opened.write(result.filled, file)
    # Where the data itself goes to a pipe or the terminal, the summary keeps out of it.
    print(*opened.notes, summary(result, opened.labels), sep="\n", file=sys.stdout if output.is_file() else sys.stderr)
